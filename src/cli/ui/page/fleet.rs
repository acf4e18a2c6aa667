//! The fleet: a card for each pool or cube, on which a host's area stands for its chips.

use std::collections::BTreeSet;

use maud::{Markup, html};

use super::marks::{address, facets, facets_of, hues, link, prose};
use crate::{
    cli::{
        layout::listing,
        status::{reservation_terms, shape_name},
        ui::scene::{Scene, Subject},
    },
    planner::report::{AlertKind, GangReport, HostReport, HostState, Pool, ShapeReport},
};

/// A mislabelled host can claim to be part of a vast slice.
const MOST_MISSING: usize = 64;
const MOST_NAMES: usize = 2;
const MOST_ALERTS: usize = 12;

/// In the order of the legend.
const STATES: [HostState; 8] = [
    HostState::Busy,
    HostState::Idle,
    HostState::Kept,
    HostState::Reserved,
    HostState::Draining,
    HostState::Stranded,
    HostState::Down,
    HostState::Free,
];

fn word(state: HostState) -> &'static str {
    match state {
        HostState::Busy => "in use",
        HostState::Idle => "held empty",
        HostState::Kept => "kept for a waiting gang",
        HostState::Reserved => "reserved",
        HostState::Draining => "draining",
        HostState::Stranded => "in a broken slice",
        HostState::Down => "down",
        HostState::Free => "free",
    }
}

pub(super) fn draw(scene: &Scene) -> Markup {
    let chips: u64 = scene.shapes.iter().map(|shape| shape.chips.total()).sum();
    let scale = match chips {
        _ if !scene.sees_all() => "near",
        0..=192 => "close",
        193..=768 => "near",
        769..=3_072 => "middle",
        _ => "far",
    };
    html! {
        section #fleet .(scale) {
            div .heading {
                h2 { "Fleet" }
                select name="colour" aria-label="Colour" hidden[scene.teams().is_empty()] {
                    @let by_team = html! { option value="team" { "Colour by " @if scene.has_queues() { "queue" } @else { "namespace" } } };
                    @let by_holder = html! { option value="holder" { "Colour by holder" } };
                    @if scene.teams().len() > 1 { (by_team) (by_holder) } @else { (by_holder) (by_team) }
                }
            }
            @if let Some(namespace) = &scene.only_namespace {
                (own_slices(scene, namespace))
            } @else if scene.shapes.is_empty() {
                p .empty {
                    "Slices appear here once the cluster has a TPU node pool. If it should have one, "
                    code { "slicekeeper doctor" } " says what is wrong."
                }
            } @else {
                (totals(scene))
                div .shapes { @for shape in &scene.shapes { (pools(scene, shape)) } }
                (remarks(scene))
            }
        }
    }
}

/// A bar of all chips, and the legend.
fn totals(scene: &Scene) -> Markup {
    let count = |state| (state, scene.shapes.iter().map(|it| it.chips_in(&[state])).sum::<u64>());
    let counts: Vec<_> = STATES.map(count).into_iter().filter(|(_, chips)| *chips > 0).collect();
    let pools = || scene.shapes.iter().flat_map(|shape| &shape.pools);
    html! {
        div .totals aria-hidden="true" {
            @for (state, chips) in &counts { i .(state) style={ "flex-grow:" (chips) } {} }
        }
        ul .legend {
            @for (state, chips) in &counts { li { i .(state) {} b { (chips) } " " (word(*state)) } }
            @if pools().any(|pool| pool.missing_hosts > 0) { li { i .missing {} "missing" } }
            @if !scene.alerts.is_empty() { li { i .free .alert {} "has a note below" } }
        }
    }
}

fn pools(scene: &Scene, shape: &ShapeReport) -> Markup {
    html! {
        div .shape data-facets=(facets([("accelerator", &*shape.accelerator)])) {
            h3 {
                (shape_name(shape))
                small {
                    (shape.chips.free) " of " (shape.chips.total()) " chips free"
                    @if let Some(topology) = shape.largest_free { "; " (topology) " fits" }
                }
            }
            @for block in shape.pools.chunk_by(|a, b| a.block == b.block) {
                @if let Some(name) = block[0].block.as_ref().filter(|_| block.len() < shape.pools.len()) {
                    h4 { "block " (name) }
                }
                div .cards { @for pool in block { (card(scene, shape, pool)) } }
            }
        }
    }
}

fn card(scene: &Scene, shape: &ShapeReport, pool: &Pool) -> Markup {
    let missing = pool.missing_hosts.min(MOST_MISSING);
    let subject = |title| scene.subject(title, &shape.accelerator);
    let holders: BTreeSet<_> = pool.hosts.iter().filter_map(|it| it.holder.as_ref()).collect();
    let cell = |host: &HostReport, holder: Option<Subject>| {
        let alert = scene.alerts.iter().find(|alert| alert.name == host.name);
        let words = [
            Some(format!("{}: {}", host.name, word(host.state))),
            host.holder.as_ref().map(ToString::to_string),
            alert.map(|alert| alert.message.clone()),
        ];
        let words = words.into_iter().flatten().collect::<Vec<_>>().join("; ");
        let is_marked = alert.is_some() && host.state != HostState::Draining;
        html! {
            @if let Some(holder) = holder {
                a .(host.state) .alert[is_marked] href=(address(holder)) title=(words) tabindex="-1" {}
            } @else {
                i .(host.state) .alert[is_marked] title=(words) {}
            }
        }
    };
    html! {
        figure .card style=(grid(pool.hosts.len() + missing, shape.chips_per_host)) {
            div .hosts {
                @for hosts in pool.hosts.chunk_by(|a, b| a.holder == b.holder) {
                    @if let Some(holder) = hosts[0].holder.as_ref().map(subject) {
                        span data-facets=(facets_of(holder)) style=(hues(scene, holder)) {
                            @for host in hosts { (cell(host, Some(holder))) }
                        }
                    } @else {
                        @for host in hosts { (cell(host, None)) }
                    }
                }
                @for _ in 0..missing { i .missing title="This host is missing" {} }
            }
            figcaption {
                (pool_name(&pool.name))
                @for holder in holders.iter().take(MOST_NAMES).copied().map(subject) {
                    span data-facets=(facets_of(holder)) { (name(holder)) }
                }
                @if holders.len() > MOST_NAMES { span { "and " (holders.len() - MOST_NAMES) " more" } }
            }
        }
    }
}

/// Names that GKE's tools make differ at their ends, so the style cuts off their beginnings.
pub(super) fn pool_name(name: &str) -> Markup {
    html! { span .pool title=(name) { bdi { (name) } } }
}

/// Without its kind, for which a card has no room.
fn name(subject: Subject) -> Markup {
    let name = subject.workload.split_once('/').map_or(subject.workload, |(_, name)| name);
    html! { a href=(address(subject)) title=(subject.title()) { (name) } }
}

/// A style that lays hosts out as a square, or twice as wide as high. One unit is four chips.
fn grid(hosts: usize, chips_per_host: u32) -> String {
    let columns = 1_usize << hosts.next_power_of_two().ilog2().div_ceil(2);
    let side = (f64::from(chips_per_host) / 4.0).sqrt();
    format!("--columns:{columns};--side:{side:.2}")
}

/// A tenant can't tell which hosts are free, so only their own gangs are drawn.
fn own_slices(scene: &Scene, namespace: &str) -> Markup {
    let holding: Vec<_> = scene.gangs.iter().filter(|gang| gang.bound_pods > 0).collect();
    let card = |gangs: &[&GangReport]| {
        let subject = scene.subject_of_gang(gangs[0]);
        let hosts: Vec<_> =
            gangs.iter().flat_map(|it| &it.pods).filter_map(|it| it.node()).collect();
        let run = scene.runs_of(&gangs[0].title).last().filter(|it| it.status.phase.is_open());
        let slices = run.iter().flat_map(|run| &run.status.slices).map(ToString::to_string);
        html! {
            figure .card style=(grid(hosts.len(), gangs[0].lead.chips)) data-facets=(facets_of(subject)) {
                div .hosts style=(hues(scene, subject)) {
                    @for host in hosts { a .busy href=(address(subject)) title=(host) tabindex="-1" {} }
                }
                figcaption { (pool_name(&listing(slices, 1))) span { (name(subject)) } }
            }
        }
    };
    html! {
        p .aside { "Your rights show only the hosts that " (namespace) " uses." }
        div .cards { @for gangs in holding.chunk_by(|a, b| a.title == b.title) { (card(gangs)) } }
        @if holding.is_empty() { p .empty { "Nothing runs in " (namespace) "." } }
    }
}

/// Reservations, and the hosts that need attention. Hosts that stand alike share a line.
fn remarks(scene: &Scene) -> Markup {
    let alike: Vec<_> =
        scene.alerts.chunk_by(|a, b| (&a.message, &a.holder) == (&b.message, &b.holder)).collect();
    html! {
        ul .remarks {
            @for it in scene.forecast.reservations() {
                li {
                    i .reserved {}
                    span {
                        "Reservation " b { (it.name) } " is " (it.phase.to_lowercase()) ", with "
                        (it.used) " of " (it.count) " in use: " (reservation_terms(&it))
                    }
                }
            }
            @for hosts in alike.iter().take(MOST_ALERTS) {
                li {
                    i .(if hosts[0].state == AlertKind::Draining { "draining" } else { "free alert" }) {}
                    span {
                        b { (listing(hosts.iter().map(|it| it.name.to_string()), 1)) } ": "
                        (prose(&hosts[0].message))
                        @if let Some(holder) = &hosts[0].holder { ", under " (link(scene, scene.subject(holder, ""))) }
                    }
                }
            }
            @if alike.len() > MOST_ALERTS { li { span { code { "slicekeeper status" } " lists the other hosts." } } }
        }
    }
}
