//! Draws every host as one character, so that the map says the same without colour.

use std::{cmp::Reverse, collections::BTreeMap};

use crate::{
    cli::layout::{AnsiColor, BAD, BOLD, DIM, DOUBTFUL, GOOD, Layout, Span, Style},
    planner::report::{HostReport, HostState, Pool, ShapeReport, Title},
};

/// The hosts in a cube. Larger pools are drawn in runs of as many.
const RUN: usize = 16;
/// Every pool is named, as long as that takes no more lines than this.
const NAMED_LINES: usize = 8;
const SHORTEST_NAME: usize = 10;
const INDENT: usize = 2;
const WIDTH_IN_A_PIPE: usize = 80;
const COLOURS: [AnsiColor; 3] = [AnsiColor::Cyan, AnsiColor::Magenta, AnsiColor::BrightBlue];

/// A host that has no letter.
#[derive(Clone, Copy, PartialEq)]
struct Mark(&'static str, Style, &'static str);

const FREE: Mark = Mark(".", GOOD, "free");
const RESERVED: Mark = Mark("=", DOUBTFUL, "reserved");
const KEPT: Mark = Mark("-", DOUBTFUL, "kept for a waiting gang");
const DRAINING: Mark = Mark("_", DOUBTFUL, "draining");
const BUSY: Mark = Mark("#", DIM, "in use by others");
const IDLE: Mark = Mark("+", DIM, "held empty by others");
const STRANDED: Mark = Mark("~", DOUBTFUL, "in a broken slice");
const DOWN: Mark = Mark("!", BAD, "down");
const MISSING: Mark = Mark("?", BAD, "missing");

/// The letters of the listed workloads that have the most hosts.
pub(super) struct Keys(BTreeMap<Title, (char, Style)>);

impl Keys {
    pub(super) fn new(shapes: &[ShapeReport], namespace: Option<&str>) -> Self {
        let mut sizes = BTreeMap::<_, usize>::new();
        let held = hosts(shapes).filter(|host| host.state != HostState::Kept);
        for holder in held.filter_map(|host| host.holder.as_ref()) {
            if namespace.is_none_or(|namespace| *namespace == *holder.namespace) {
                *sizes.entry(holder).or_default() += 1;
            }
        }
        let mut holders: Vec<_> = sizes.keys().copied().collect();
        holders.sort_by_key(|holder| Reverse(sizes[holder]));
        holders.truncate(26);
        holders.sort();
        let keys = ('A'..='Z').zip(COLOURS.into_iter().map(AnsiColor::on_default).cycle());
        Self(holders.into_iter().cloned().zip(keys).collect())
    }

    pub(super) fn of(&self, title: &Title) -> Span {
        let (key, style) = self.0.get(title).copied().unwrap_or(('#', DIM));
        if self.0.is_empty() { Span::default() } else { Span::new(key.to_string(), style) }
    }

    pub(super) fn titles(&self) -> impl Iterator<Item = &Title> {
        self.0.keys()
    }

    /// The host's letter, or else its mark.
    fn draw(&self, host: &HostReport) -> Result<(char, Style), Mark> {
        let key = host.holder.as_ref().and_then(|holder| self.0.get(holder)).copied();
        match host.state {
            HostState::Busy => key.ok_or(BUSY),
            HostState::Idle => key.map(|(key, it)| (key.to_ascii_lowercase(), it)).ok_or(IDLE),
            HostState::Kept => Err(KEPT),
            HostState::Free => Err(FREE),
            HostState::Reserved => Err(RESERVED),
            HostState::Draining => Err(DRAINING),
            HostState::Stranded => Err(STRANDED),
            HostState::Down => Err(DOWN),
        }
    }
}

impl From<Mark> for Span {
    fn from(Mark(symbol, style, _): Mark) -> Self {
        Self::new(symbol, style)
    }
}

fn hosts(shapes: &[ShapeReport]) -> impl Iterator<Item = &HostReport> {
    shapes.iter().flat_map(|shape| &shape.pools).flat_map(|pool| &pool.hosts)
}

pub(in crate::cli) fn shape_name(shape: &ShapeReport) -> String {
    let topology = if shape.dynamic { "cubes".to_owned() } else { shape.topology.to_string() };
    match shape.chips_per_host {
        chips if chips > 4 => format!("{} {topology}, {chips} a host", shape.accelerator),
        _ => format!("{} {topology}", shape.accelerator),
    }
}

pub(super) fn draw(out: &mut Layout, shapes: &[ShapeReport], keys: &Keys) {
    let width = out.width.unwrap_or(WIDTH_IN_A_PIPE).saturating_sub(INDENT);
    out.section();
    for shape in shapes {
        for pools in shape.pools.chunk_by(|a, b| a.block == b.block) {
            let block = pools[0].block.as_ref().map(|block| format!(", block {block}"));
            out.line(&[Span::new(shape_name(shape) + &block.unwrap_or_default(), BOLD)]);
            let pools: Vec<_> = pools.iter().map(|pool| Drawing::new(pool, keys)).collect();
            for line in every_name(&pools, width).unwrap_or_else(|| first_names(&pools, width)) {
                out.line(&[vec![Span::blank(INDENT)], line].concat());
            }
        }
    }
    legend(out, shapes, keys);
}

struct Drawing<'a> {
    name: &'a str,
    hosts: Vec<Span>,
}

impl<'a> Drawing<'a> {
    fn new(pool: &'a Pool, keys: &Keys) -> Self {
        let draw = |host| {
            keys.draw(host).map_or_else(Span::from, |(key, it)| Span::new(key.to_string(), it))
        };
        // A mislabelled host can claim to be part of a vast slice.
        let missing = std::iter::repeat_n(MISSING.into(), pool.missing_hosts.min(4 * RUN));
        Self { name: &pool.name, hosts: pool.hosts.iter().map(draw).chain(missing).collect() }
    }
}

/// The longest name, and the most hosts.
fn extent(pools: &[Drawing]) -> (usize, usize) {
    let most = |measure: fn(&Drawing) -> usize| pools.iter().map(measure).max().unwrap_or(1);
    (most(|pool| pool.name.chars().count()), most(|pool| pool.hosts.len()))
}

/// A name in exactly this width and a space. Names that GKE's tools make differ at their ends.
fn label(name: &str, width: usize) -> Span {
    let text = match name.chars().count().checked_sub(width) {
        Some(excess @ 1..) => format!("…{} ", name.chars().skip(excess + 1).collect::<String>()),
        _ => format!("{name:width$} "),
    };
    Span::new(text, DIM)
}

/// A grid of pools, each with its name, if they are few and small enough.
fn every_name(pools: &[Drawing], width: usize) -> Option<Vec<Vec<Span>>> {
    const GAP: usize = 3;
    let (name, hosts) = extent(pools);
    let across = (width + GAP) / (name + 1 + hosts + GAP);
    let cell = |pool: &Drawing| {
        let gap = Span::blank(hosts - pool.hosts.len() + GAP);
        [vec![label(pool.name, name)], pool.hosts.clone(), vec![gap]].concat()
    };
    (hosts <= RUN && pools.len() <= across * NAMED_LINES)
        .then(|| pools.chunks(across).map(|line| line.iter().flat_map(cell).collect()).collect())
}

/// Full lines of hosts, each with the name of the pool that starts it.
fn first_names(pools: &[Drawing], width: usize) -> Vec<Vec<Span>> {
    let (name, hosts) = extent(pools);
    let run = hosts.min(RUN);
    let across = (width.saturating_sub(name.min(SHORTEST_NAME)) / (run + 1)).max(1);
    // A power of two keeps slices of several cubes in line.
    let across = 1 << across.ilog2();
    let name = name.min(width.saturating_sub(across * (run + 1))).max(1);
    let mut lines = Vec::new();
    for group in pools.chunks(if hosts > RUN { 1 } else { across }) {
        let runs: Vec<_> = group.iter().flat_map(|pool| pool.hosts.chunks(run)).collect();
        for (nth, runs) in runs.chunks(across).enumerate() {
            let mut line = vec![label(if nth == 0 { group[0].name } else { "" }, name)];
            for hosts in runs {
                line.extend(hosts.iter().cloned().chain([Span::blank(run + 1 - hosts.len())]));
            }
            lines.push(line);
        }
    }
    lines
}

/// Explains the symbols that the map has.
fn legend(out: &mut Layout, shapes: &[ShapeReport], keys: &Keys) {
    let drawn: Vec<_> = hosts(shapes).map(|host| keys.draw(host)).collect();
    let has_letter = |case: fn(&char) -> bool| drawn.iter().flatten().any(|(key, _)| case(key));
    let is_short = shapes.iter().flat_map(|shape| &shape.pools).any(|pool| pool.missing_hosts > 0);
    let marks = [BUSY, IDLE, FREE, KEPT, RESERVED, DRAINING, STRANDED, DOWN]
        .map(|it| (it, drawn.contains(&Err(it))));
    let letters = [
        (Mark("A-Z", Style::new(), "in use"), has_letter(char::is_ascii_uppercase)),
        (Mark("a-z", Style::new(), "held empty"), has_letter(char::is_ascii_lowercase)),
    ];
    let entries = letters.into_iter().chain(marks).chain([(MISSING, is_short)]);

    let width = out.width.unwrap_or(WIDTH_IN_A_PIPE);
    let mut line: Vec<Span> = Vec::new();
    for (mark, _) in entries.filter(|(_, is_drawn)| *is_drawn) {
        let entry = [mark.into(), Span::new(format!(" {}", mark.2), DIM)];
        if line.iter().chain(&entry).map(Span::width).sum::<usize>() > width {
            out.line(&std::mem::take(&mut line));
        }
        line.extend(entry.into_iter().chain([Span::blank(3)]));
    }
    if !line.is_empty() {
        out.line(&line);
    }
}
