//! The tables of workloads: those that wait, those that hold a slice, and those that have just ended.

use std::cmp::Reverse;

use maud::{Markup, html};

use super::marks::{facets_of, format_time, link};
use crate::{
    cli::{
        history::Row,
        layout::roughly,
        status::{details, place, shape_of},
        ui::scene::{Scene, Subject},
    },
    model::{Run, format_roughly},
    planner::report::{GangReport, GangState},
};

const MOST_ENDED: usize = 50;

/// The newest first.
pub(super) fn ended_lately(scene: &Scene) -> Vec<&Run> {
    let has_ended = |run: &&Run| {
        run.status.cause.is_some() && run.status.ended.is_some_and(|ended| ended <= scene.now())
    };
    let mut runs: Vec<_> = scene.runs().filter(has_ended).collect();
    runs.sort_by_key(|run| Reverse(run.status.ended));
    runs.truncate(MOST_ENDED);
    runs
}

pub(super) fn draw(scene: &Scene) -> Markup {
    let alike = scene.gangs.chunk_by(GangReport::is_like);
    let (waiting, holding): (Vec<_>, Vec<_>) = alike.partition(|gangs| gangs[0].is_queued());
    let waiting = waiting.into_iter().map(|gangs| waiter(scene, gangs));
    let between_pods = scene.between_pods.iter().map(|it| {
        row(
            scene,
            scene.subject(&it.title, ""),
            &html! { td {} td {} td {} td .wide { (it.message) } },
        )
    });
    let holding = holding.into_iter().map(|gangs| holder(scene, gangs)).chain(between_pods);
    let ended = ended_lately(scene).into_iter().map(|run| ending(scene, run));
    let headings = ["#", "Workload", "Shape", "Waited", "Why", "Start"];
    html! {
        section #queue {
            div .heading { h2 { "Queue" } }
            (table("waiting", &headings, waiting.collect(), "Nothing waits."))
            (fold("holders", "Holding a slice", &["Workload", "Shape", "State", "Age", "Slice"], holding.collect()))
            (fold("ended", "Ended lately", &["Workload", "Chips", "Ended (UTC)", "Ran", "Outcome"], ended.collect()))
        }
    }
}

fn fold(id: &str, name: &str, headings: &[&str], rows: Vec<Markup>) -> Markup {
    html! {
        details hidden[rows.is_empty()] {
            summary { (name) " " small { (rows.len()) } }
            (table(id, headings, rows, ""))
        }
    }
}

fn table(id: &str, headings: &[&str], rows: Vec<Markup>, absence: &str) -> Markup {
    html! {
        div .table id=(id) {
            @if rows.is_empty() {
                p .empty { (absence) }
            } @else {
                table {
                    thead { tr { @for heading in headings { th scope="col" { (heading) } } } }
                    tbody { @for row in rows { (row) } }
                }
                p .empty .unmatched { "The filters match none of these." }
            }
        }
    }
}

fn names(scene: &Scene, subject: Subject) -> Markup {
    html! {
        th scope="row" {
            (link(scene, subject))
            small { (subject.namespace) @if !subject.user.is_empty() { " · " (subject.user) } }
        }
    }
}

fn row(scene: &Scene, subject: Subject, cells: &Markup) -> Markup {
    html! { tr data-facets=(facets_of(subject)) { (names(scene, subject)) (cells) } }
}

fn waiter(scene: &Scene, gangs: &[GangReport]) -> Markup {
    let (gang, subject) = (&gangs[0], scene.subject_of_gang(&gangs[0]));
    let outlook = match gang.state {
        GangState::Startable => Some("is due to start".to_owned()),
        state => gang.outlook().filter(|_| state == GangState::Waiting),
    };
    let start = gang.expected_start.or(gang.told.estimated_start);
    html! {
        tr data-facets=(facets_of(subject)) {
            td .place { (place(gangs)) }
            (names(scene, subject))
            td { (shape_of(gangs)) @if gang.priority != 0 { small { "priority " (gang.priority) } } }
            td { (roughly(gang.age_seconds)) }
            td .wide { (details(gangs, false)) }
            td .start .unknown[start.is_none()] {
                (outlook.unwrap_or_default())
                @if let Some(start) = start { small { (format_time(start, "%b %-d, %R UTC")) } }
            }
        }
    }
}

fn holder(scene: &Scene, gangs: &[GangReport]) -> Markup {
    let gang = &gangs[0];
    let cells = html! {
        td { (shape_of(gangs)) }
        td { (format!("{:?}", gang.state).to_lowercase()) }
        td { (roughly(gang.age_seconds)) }
        td .wide { (details(gangs, true)) }
    };
    row(scene, scene.subject_of_gang(gang), &cells)
}

fn ending(scene: &Scene, run: &Run) -> Markup {
    let cells = html! {
        td { (run.spec.chips) }
        td { (format_time(run.status.ended.unwrap_or_default(), "%b %-d, %R")) }
        td { (run.length(scene.now()).map(format_roughly).unwrap_or_default()) }
        td .wide { (Row::new(run, scene.now()).outcome()) }
    };
    row(scene, scene.subject_of_run(run), &cells)
}
