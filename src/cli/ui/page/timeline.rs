//! The timeline. Each bar states its times and the style places it, so zooming needs no new page.

use std::{ops::Range, time::Duration};

use maud::{Markup, html};

use super::{
    fleet::pool_name,
    lanes::{Bar, Kind, Lane, Lanes, WEEK},
    marks::{address, facets, facets_of, format_time, hues},
};
use crate::{
    cli::{
        history::Row,
        ui::scene::{Scene, Source},
    },
    model::{RunCause, Time, format_roughly},
};

const DAY: Duration = Duration::from_hours(24);
/// The minutes between two ticks of an axis.
const STEPS: [u64; 12] = [1, 2, 5, 15, 30, 60, 180, 360, 720, 1_440, 2_880, 10_080];
const MOST_TICKS: u32 = 9;
/// With more lanes than this, they are drawn thin.
const FEW_LANES: usize = 24;

struct Zoom {
    name: &'static str,
    period: Range<Time>,
}

/// Seconds since the scene's midnight. Those since 1970 are too many for a browser's arithmetic.
#[derive(Clone, Copy)]
struct Axis(Time);

impl Axis {
    fn at(self, time: Time) -> i64 {
        const FAR: i64 = 100_000_000;
        (time.0.saturating_sub(self.0.0) / 1000).clamp(-FAR, FAR)
    }

    fn window(self, period: &Range<Time>) -> String {
        let span = period.end.since(period.start).as_secs().max(1);
        format!("--start:{};--span:{span}", self.at(period.start))
    }
}

/// The periods that a reader can choose, and the one that is shown first.
fn zooms(scene: &Scene, lanes: &Lanes) -> (Vec<Zoom>, usize) {
    let now = scene.now();
    let around = |name, back: Duration| Zoom { name, period: now - back..now + back / 2 };
    let mut zooms = vec![
        around("Minutes", Duration::from_mins(8)),
        around("Hours", Duration::from_hours(2)),
        around("Day", DAY * 2 / 3),
    ];
    if let Source::Replay(period) = &scene.source {
        let period = lanes.cut_at.unwrap_or(period.start)..period.end;
        zooms.insert(0, Zoom { name: "All", period });
        return (zooms, 0);
    }
    let shows_all = |zoom: &Zoom| lanes.bars().all(|bar| zoom.period.contains(&bar.from));
    let first = zooms.iter().position(shows_all).unwrap_or(zooms.len() - 1);
    zooms.push(Zoom { name: "Week", period: now - WEEK..now + DAY });
    (zooms, first)
}

/// Those next to the present have no label, since the present's own would cover it.
fn ticks(period: &Range<Time>, now: Time) -> impl Iterator<Item = (Time, String)> {
    let least = period.end.since(period.start) / MOST_TICKS;
    let step = STEPS.map(Duration::from_mins).into_iter().find(|&step| step >= least);
    let step = step.unwrap_or(DAY * u32::try_from(least.as_secs() / 86_400 + 1).unwrap_or(1));
    let times = std::iter::successors(Some(period.start.floor(step)), move |&it| Some(it + step));
    let label =
        |time: Time| format_time(time, if time.floor(DAY) == time { "%b %-d" } else { "%R" });
    let times = times.skip(1).take(MOST_TICKS as usize).filter(|&time| time < period.end);
    let covered = now - least / 2..now + least / 5;
    times.map(move |time| (time, if covered.contains(&time) { String::new() } else { label(time) }))
}

pub(super) fn draw(scene: &Scene, lanes: &Lanes) -> Markup {
    let (axis, (zooms, first)) = (Axis(scene.now().floor(DAY)), zooms(scene, lanes));
    let is_replay = matches!(scene.source, Source::Replay(_));
    let is_empty = lanes.all.iter().all(|it| it.bars.is_empty() && it.maintenance.is_empty());
    html! {
        section #timeline {
            div .heading {
                h2 { "Timeline" }
                ul .legend hidden[is_empty] {
                    li { i .past {} "ended" }
                    li { i .past .stopped {} "preempted or moved" }
                    @if !is_replay {
                        li { i .busy {} "running" }
                        li { i .limit {} "until its max-run" }
                        li { i .expected {} "expected" }
                        li { i .maintenance {} "maintenance or drain" }
                    }
                }
                select name="zoom" aria-label="Period" hidden[is_empty] {
                    @for (nth, zoom) in zooms.iter().enumerate() {
                        option value=(zoom.name.to_lowercase()) data-window=(axis.window(&zoom.period))
                            selected[nth == first] { (zoom.name) }
                    }
                }
            }
            @if is_empty {
                p .empty { "No run of the last week is known." }
            } @else {
                div .lanes .thin[lanes.all.len() > FEW_LANES] tabindex="0" role="group" aria-label="Runs on each slice"
                    style={ (axis.window(&zooms[first].period)) ";--now:" (axis.at(scene.now())) } {
                    @for (nth, zoom) in zooms.iter().enumerate() {
                        div .lane .axis data-zoom=(zoom.name.to_lowercase()) hidden[nth != first] {
                            span { "UTC" }
                            div .track {
                                @for (time, label) in ticks(&zoom.period, scene.now()) {
                                    span style={ "--from:" (axis.at(time)) } { (label) }
                                }
                                b { @if is_replay { "busiest" } @else { "now" } }
                            }
                        }
                    }
                    @for it in &lanes.all { (lane(scene, axis, it)) }
                }
                @if let Some(time) = lanes.cut_at {
                    p .aside { "There are too many runs to draw those that ended before " (time.to_the_minute()) "." }
                }
            }
        }
    }
}

fn lane(scene: &Scene, axis: Axis, lane: &Lane) -> Markup {
    html! {
        div .lane .crowded[lane.rows > 8] style={ "--rows:" (lane.rows) }
            data-facets=(facets(lane.accelerator.map(|it| ("accelerator", it)))) {
            (pool_name(&lane.name))
            div .track {
                @for it in &lane.bars { (bar(scene, axis, it)) }
                @for &(time, alert) in lane.maintenance.values() {
                    i .maintenance style={ "--from:" (axis.at(time)) } title={ (alert.name) ": " (alert.message) } {}
                }
            }
        }
    }
}

/// The tables have the same workloads for the keyboard, which need not visit thousands of bars.
fn bar(scene: &Scene, axis: Axis, &Bar { subject, ref kind, from, to, row }: &Bar) -> Markup {
    let name = subject.workload.split_once('/').map_or(subject.workload, |(_, name)| name);
    let draw = |class: &str, period: Range<Time>, words: String, label: &str| {
        let [from, to] = [period.start, period.end].map(|time| axis.at(time));
        html! {
            a class=(class) href=(address(subject)) title={ (subject.title()) ": " (words) } tabindex="-1"
                style={ (hues(scene, subject)) ";--from:" (from) ";--to:" (to) ";--row:" (row) }
                data-facets=(facets_of(subject)) { (label) }
        }
    };
    let length = format_roughly(to.since(from));
    match *kind {
        Kind::Past(run) => {
            let was_stopped = run.status.cause.is_some_and(RunCause::is_interruption);
            let words = format!("ran {length}; {}", Row::new(run, to).outcome());
            draw(if was_stopped { "past stopped" } else { "past" }, from..to, words, name)
        }
        Kind::Holder(limit) => html! {
            // The name goes where there is more room for it.
            @let is_young = limit.is_some_and(|limit| limit.since(to) > to.since(from));
            (draw("busy", from..to, format!("has run for {length}"), if is_young { "" } else { name }))
            @if let Some(limit) = limit {
                @let words = format!("may run for {} more", format_roughly(limit.since(to)));
                (draw("limit", to..limit, words, if is_young { name } else { "" }))
            }
        },
        Kind::Expected(gang) => {
            draw("expected", from..to, gang.outlook().unwrap_or_default(), name)
        }
    }
}
