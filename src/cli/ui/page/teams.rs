//! Each team's chips against its guarantee and limit, and its chip-hours day by day.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Range,
    time::Duration,
};

use maud::{Markup, html};

use super::{
    lanes::WEEK,
    marks::{facets, format_time, team_hue},
};
use crate::{
    cli::ui::scene::{Scene, Source},
    model::{Name, Time, chip_hours, share},
    record::usage::{self, Sum},
};

const DAY: Duration = Duration::from_hours(24);
/// A longer replay has several days in a column.
const MOST_COLUMNS: u64 = 14;

/// One team's chips of one accelerator.
#[derive(Default)]
struct Gauge {
    used: u64,
    waiting: u64,
    /// Unknown without queues, and to a tenant for whom nothing waits.
    guaranteed: Option<u64>,
    limit: Option<u64>,
}

#[derive(Default)]
struct Team<'a> {
    gauges: BTreeMap<Name, Gauge>,
    namespaces: BTreeSet<&'a str>,
    notes: Vec<String>,
    /// In chip-seconds, for each column.
    columns: Vec<u64>,
    total: Sum,
}

/// The periods of the chart's columns, which begin at midnight in UTC.
fn columns(scene: &Scene) -> Vec<Range<Time>> {
    let period = match &scene.source {
        Source::Cluster(_) => scene.now() - WEEK + DAY..scene.now(),
        Source::Replay(period) => period.clone(),
    };
    let first = period.start.floor(DAY);
    let days = period.end.since(first).as_secs() / DAY.as_secs() + 1;
    let step = Duration::from_secs(days.div_ceil(MOST_COLUMNS) * DAY.as_secs());
    let starts = std::iter::successors(Some(first), |&start| Some(start + step));
    starts.take_while(|&start| start <= period.end).map(|start| start..start + step).collect()
}

fn teams<'a>(scene: &'a Scene, columns: &[Range<Time>]) -> BTreeMap<String, Team<'a>> {
    let mut teams = BTreeMap::<String, Team>::new();
    let queues = if scene.sees_all() { scene.forecast.queues() } else { Vec::new() };
    for gang in scene.gangs.iter().filter(|_| queues.is_empty()) {
        let Some(accelerator) = gang.accelerator.clone() else { continue };
        let team = teams.entry(scene.subject_of_gang(gang).team.to_owned()).or_default();
        let gauge = team.gauges.entry(accelerator).or_default();
        for pod in gang.pods.iter().filter(|pod| pod.is_live()) {
            *if pod.is_bound() { &mut gauge.used } else { &mut gauge.waiting } +=
                u64::from(pod.chips);
        }
    }
    for gang in scene.gangs.iter().filter(|_| queues.is_empty()) {
        // The decider counts the queue's other namespaces too.
        let Some((quota, accelerator)) = gang.told.quota.zip(gang.accelerator.clone()) else {
            continue;
        };
        let team = teams.entry(scene.subject_of_gang(gang).team.to_owned()).or_default();
        let gauge = team.gauges.entry(accelerator).or_default();
        (gauge.used, gauge.guaranteed, gauge.limit) =
            (quota.used, Some(quota.guaranteed), quota.limit);
    }
    for queue in queues {
        let team = teams.entry(queue.name.to_string()).or_default();
        let (used, waiting, limit) = (queue.used, queue.waiting, queue.limit);
        let gauge = Gauge { used, waiting, guaranteed: Some(queue.guaranteed), limit };
        team.gauges.extend(queue.accelerator.map(|accelerator| (accelerator, gauge)));
        team.notes.extend(queue.notes);
    }
    // A column is what was used from its start on, less what was used from the next one's on.
    let team_of = |run: &_| scene.subject_of_run(run).team.to_owned();
    for (nth, column) in columns.iter().enumerate().rev() {
        for (name, sum) in usage::sums(scene.runs(), column.start, scene.known_until, team_of) {
            let team = teams.entry(name).or_default();
            team.columns.resize(columns.len(), 0);
            team.columns[nth] = sum.chip_time.used.saturating_sub(team.total.chip_time.used);
            team.total = sum;
        }
    }
    for subject in scene.subjects() {
        if let Some(team) = teams.get_mut(subject.team) {
            team.namespaces.insert(subject.namespace);
        }
    }
    teams
}

pub(super) fn draw(scene: &Scene) -> Markup {
    let columns = columns(scene);
    let teams = teams(scene, &columns);
    let gauges = teams.values().flat_map(|team| team.gauges.values());
    let widest = gauges.map(|it| it.used.max(it.guaranteed.max(it.limit).unwrap_or(0))).max();
    let tallest = teams.values().flat_map(|team| &team.columns).max().copied();
    html! {
        section #teams {
            div .heading {
                h2 { "Teams" }
                ul .legend hidden[!scene.has_queues()] {
                    li { i .busy {} "in use" }
                    li { i .borrowed {} "borrowed" }
                    li { i .guarantee {} "guarantee" }
                    li { i .ceiling {} "limit" }
                }
            }
            @if teams.is_empty() { p .empty { "No team has used a chip in the last week." } }
            @for (name, team) in &teams {
                @let namespaces = team.namespaces.iter().map(|&it| ("namespace", it));
                div .team style={ "--hue:" (team_hue(scene, name)) }
                    data-facets=(facets(namespaces.chain([("namespace", ""), ("queue", name)]))) {
                    div {
                        h3 { (name) }
                        @for (accelerator, it) in &team.gauges { (gauge(accelerator, it, widest.unwrap_or(0))) }
                        @if team.gauges.is_empty() { p .aside { "It uses no chips." } }
                        @for note in &team.notes { p .problem { (note) } }
                    }
                    (chart(team, &columns, tallest.unwrap_or(0)))
                }
            }
        }
    }
}

fn percent(part: u64, whole: u64) -> String {
    let tenths = share(1_000, part, whole);
    format!("{}.{}%", tenths / 10, tenths % 10)
}

fn gauge(
    accelerator: &str,
    &Gauge { used, waiting, guaranteed, limit }: &Gauge,
    widest: u64,
) -> Markup {
    let borrowed = used.saturating_sub(guaranteed.unwrap_or(used));
    html! {
        div data-facets=(facets([("accelerator", accelerator)])) {
            div .gauge aria-hidden="true" {
                i .busy style={ "width:" (percent(used - borrowed, widest)) } {}
                i .borrowed style={ "width:" (percent(borrowed, widest)) } {}
                @if let Some(chips @ 1..) = guaranteed { i .guarantee style={ "left:" (percent(chips, widest)) } {} }
                @if let Some(chips) = limit { i .ceiling style={ "left:" (percent(chips, widest)) } {} }
            }
            p .aside {
                b { (used) } " " (accelerator) " chips"
                @if let Some(chips) = guaranteed { ", " (chips) " guaranteed" }
                @if borrowed > 0 { ", " (borrowed) " borrowed" }
                @if let Some(chips) = limit { ", limit " (chips) }
                @if waiting > 0 { "; waits for " (waiting) }
            }
        }
    }
}

fn hours(chip_seconds: u64) -> String {
    let hours = chip_hours(chip_seconds);
    format!("{hours:.*}", usize::from(hours < 100.0))
}

fn chart(team: &Team, columns: &[Range<Time>], tallest: u64) -> Markup {
    let Sum { chip_time, interrupted } = team.total;
    let pattern = if columns.len() > 7 { "%-d" } else { "%a" };
    html! {
        figure .chart {
            ol {
                @for (nth, column) in columns.iter().enumerate() {
                    @let used = team.columns.get(nth).copied().unwrap_or(0);
                    @let words = format!("{}: {} chip-hours", format_time(column.start, "%b %-d"), hours(used));
                    li title=(words) aria-label=(words) {
                        i style={ "height:" (percent(used, tallest)) } {}
                        span { (format_time(column.start, pattern).chars().take(2).collect::<String>()) }
                    }
                }
            }
            figcaption .aside title={ (hours(chip_time.borrowed)) " borrowed, and " (hours(interrupted)) " interrupted" } {
                b { (hours(chip_time.used)) } " chip-hours"
            }
        }
    }
}
