//! The tables of `status`.

use super::map::{Keys, shape_name};
use crate::{
    cli::layout::{BAD, DIM, DOUBTFUL, GOOD, Layout, Span, Style, listing, roughly},
    planner::report::{
        GangReport, GangState, HostAlert, HostState, QueueReport, ReservationReport, ShapeReport,
        Title, WorkloadReport,
    },
};

pub(super) fn shapes(out: &mut Layout, shapes: &[ShapeReport]) {
    let any_reserved = shapes.iter().any(|shape| shape.chips.reserved > 0);
    let row = |shape: &ShapeReport| {
        let cell = |slices: u64, chips: u64, style| match chips {
            0 => Span::new("0", DIM),
            _ => Span::new(format!("{slices} ({chips})"), style),
        };
        let ShapeReport { slices, chips, .. } = shape;
        let reserved = any_reserved.then(|| cell(slices.reserved, chips.reserved, DOUBTFUL));
        vec![
            Span::plain(shape_name(shape)),
            cell(slices.free, chips.free, GOOD),
            reserved.unwrap_or_default(),
            match shape.chips_in(&[HostState::Busy]) {
                used if used < chips.claimed => {
                    Span::plain(format!("{} ({used} of {})", slices.claimed, chips.claimed))
                }
                _ => cell(slices.claimed, chips.claimed, Style::new()),
            },
            cell(slices.broken, chips.broken, BAD),
            shape.largest_free.map_or(Span::new("none", DIM), |it| Span::new(it.to_string(), GOOD)),
        ]
    };
    let headings = ["SLICES (CHIPS)", "FREE", "RESERVED", "HELD", "BROKEN", "COULD START"];
    out.table(&headings, &shapes.iter().map(row).collect::<Vec<_>>());
}

/// Hosts that stand alike share a row.
pub(super) fn hosts(out: &mut Layout, alerts: &[HostAlert], namespace: Option<&str>) {
    let row = |run: &[HostAlert]| {
        let holder = run[0].holder.as_ref().map(|it| it.seen_from(namespace.unwrap_or_default()));
        vec![
            Span::plain(listing(run.iter().map(|alert| alert.name.to_string()), 1)),
            Span::plain(holder.unwrap_or_default()),
            Span::new(&run[0].message, DOUBTFUL),
        ]
    };
    let runs = alerts.chunk_by(|a, b| (&a.message, &a.holder) == (&b.message, &b.holder));
    out.table(&["HOST", "HOLDER", "STATE"], &runs.map(row).collect::<Vec<_>>());
}

pub(super) fn reservations(out: &mut Layout, reservations: &[ReservationReport]) {
    let row = |it: &ReservationReport| {
        let topology = it.topology.map(String::from).unwrap_or_default();
        vec![
            Span::plain(&it.name),
            Span::new(
                it.phase.to_lowercase(),
                if it.phase == "Short" { BAD } else { Style::new() },
            ),
            Span::plain(format!("{} {topology}", it.accelerator.as_deref().unwrap_or_default())),
            Span::plain(format!("{}/{}", it.used, it.count)),
            Span::plain(reservation_terms(it)),
        ]
    };
    let headings = ["RESERVATION", "STATE", "SHAPE", "USED", "TERMS"];
    out.table(&headings, &reservations.iter().map(row).collect::<Vec<_>>());
}

pub(in crate::cli) fn reservation_terms(it: &ReservationReport) -> String {
    let time = match (it.starts_in_seconds, it.ends_in_seconds) {
        (_, Some(0)) => "ended".to_owned(),
        (0, None) => "no end".to_owned(),
        (0, Some(end)) => format!("ends in {}", roughly(end)),
        (start, _) => format!("starts in {}", roughly(start)),
    };
    let lent = it.lent.map(|slices| format!("; lends, {slices} lent")).unwrap_or_default();
    let namespaces = listing(it.namespaces.iter().map(ToString::to_string), 3);
    format!("for {namespaces}; {time}{lent}")
}

/// In chips.
pub(super) fn queues(out: &mut Layout, queues: &[QueueReport]) {
    let row = |it: &QueueReport| {
        let chips =
            |count: u64, style| Span::new(count.to_string(), if count == 0 { DIM } else { style });
        let limit = it.limit.map(|limit| format!("limit {limit}"));
        let weight = (it.weight != 1).then(|| format!("weight {}", it.weight));
        let terms: Vec<_> =
            limit.into_iter().chain(weight).chain(it.notes.iter().cloned()).collect();
        vec![
            Span::plain(&it.name),
            Span::plain(it.accelerator.as_deref().unwrap_or_default()),
            Span::plain(format!("{}/{}", it.used, it.guaranteed)),
            chips(it.borrowed, DOUBTFUL),
            chips(it.waiting, DOUBTFUL),
            Span::plain(format!("{:.0}", it.recent_use)),
            Span::new(terms.join("; "), if it.notes.is_empty() { Style::new() } else { BAD }),
        ]
    };
    let headings = ["QUEUE", "CHIPS", "USED", "BORROWED", "WAITING", "LATELY", "TERMS"];
    out.table(&headings, &queues.iter().map(row).collect::<Vec<_>>());
}

/// Those that hold a slice, then the queue. Gangs of one workload that stand alike share a row.
pub(super) fn gangs(out: &mut Layout, gangs: &[GangReport], keys: &Keys, with_namespace: bool) {
    let (mut holders, mut queue) = (Vec::new(), Vec::new());
    for run in gangs.chunk_by(GangReport::is_like) {
        let gang = &run[0];
        let namespace = Span::plain(if with_namespace { &gang.title.namespace } else { "" });
        let names = [namespace, Span::plain(&gang.title.workload), Span::plain(shape_of(run))];
        let (age, details) =
            (Span::plain(roughly(gang.age_seconds)), Span::plain(details(run, true)));
        if gang.is_queued() {
            let rest = [Span::plain(gang.priority.to_string()), age, details];
            queue.push([Span::plain(place(run))].into_iter().chain(names).chain(rest).collect());
        } else {
            let rest = [state(gang.state), pods(run), age, details];
            holders.push([keys.of(&gang.title)].into_iter().chain(names).chain(rest).collect());
        }
    }
    out.table(&["", "NAMESPACE", "HOLDER", "SHAPE", "STATE", "PODS", "AGE", "SLICE"], &holders);
    out.table(&["#", "NAMESPACE", "WAITING", "SHAPE", "PRIORITY", "AGE", "WHY"], &queue);
}

/// Those that are between two sets of pods.
pub(super) fn workloads(
    out: &mut Layout,
    workloads: &[WorkloadReport],
    keys: &Keys,
    with_namespace: bool,
) {
    let row = |WorkloadReport { title, message, slices, .. }: &WorkloadReport| {
        let details = match listing(slices.iter().cloned(), 1) {
            none if none.is_empty() => message.clone(),
            slices => format!("{message}; {slices}"),
        };
        vec![
            if slices.is_empty() { Span::default() } else { keys.of(title) },
            Span::plain(if with_namespace { &title.namespace } else { "" }),
            Span::plain(&title.workload),
            Span::new(details, DOUBTFUL),
        ]
    };
    out.table(
        &["", "NAMESPACE", "WORKLOAD", "STATE"],
        &workloads.iter().map(row).collect::<Vec<_>>(),
    );
}

pub(super) fn strangers(out: &mut Layout, titles: &[&Title], keys: &Keys, with_namespace: bool) {
    let row = |title: &&Title| {
        vec![
            keys.of(title),
            Span::plain(if with_namespace { &title.namespace } else { "" }),
            Span::plain(&title.workload),
        ]
    };
    out.table(&["", "NAMESPACE", "PLACED BY OTHERS"], &titles.iter().map(row).collect::<Vec<_>>());
}

fn state(state: GangState) -> Span {
    let style = match state {
        GangState::Running => GOOD,
        GangState::Incomplete | GangState::Split | GangState::Overdue => BAD,
        _ => DOUBTFUL,
    };
    Span::new(format!("{state:?}").to_lowercase(), style)
}

fn pods(run: &[GangReport]) -> Span {
    let bound: usize = run.iter().map(|gang| gang.bound_pods).sum();
    let needed = run[0].hosts.map_or(bound, |hosts| hosts * GangReport::count(run));
    Span::plain(format!("{bound}/{needed}"))
}

/// Such as `4x4`, or `3 of 4x4` for several like gangs.
pub(in crate::cli) fn shape_of(run: &[GangReport]) -> String {
    let topology = run[0].topology.map_or("any".to_owned(), String::from);
    match GangReport::count(run) {
        1 => topology,
        count => format!("{count} of {topology}"),
    }
}

/// Their place in the queue, or their first and last.
pub(in crate::cli) fn place(run: &[GangReport]) -> String {
    match (run[0].position, run.iter().filter_map(|it| it.position).max()) {
        (Some(first), Some(last)) if first < last => format!("{first}-{last}"),
        (position, _) => position.map(|it| it.to_string()).unwrap_or_default(),
    }
}

/// Where like gangs run, or why they wait.
pub(in crate::cli) fn details(run: &[GangReport], with_start: bool) -> String {
    let gang = &run[0];
    let slices = listing(run.iter().filter_map(|gang| gang.slice.clone()), 1);
    let victims = gang.victims.iter().map(|title| title.seen_from(&gang.title.namespace));
    let movers = gang.moves.iter().map(|it| it.title.seen_from(&gang.title.namespace));
    let parts = [
        match gang.state {
            GangState::Startable => Some(format!("can start on {slices}")),
            _ => Some(slices).filter(|slices| !slices.is_empty()),
        },
        gang.footing.map(|it| it.to_string()),
        gang.message.clone(),
        gang.behind.clone(),
        gang.outlook().filter(|_| with_start && gang.state == GangState::Waiting),
        (!gang.victims.is_empty()).then(|| format!("preempts {}", listing(victims, 2))),
        (!gang.moves.is_empty()).then(|| format!("moves {}", listing(movers, 2))),
        gang.top.then(|| "put first".to_owned()),
        gang.reservation.as_ref().map(|name| format!("reservation {name}")),
        gang.wait_left_seconds.map(|left| format!("gives up in {}", roughly(left))),
        gang.run_left_seconds.map(|left| match gang.bound_pods {
            0 => format!("may then run for {}", roughly(left)),
            _ => format!("{} to run", roughly(left)),
        }),
    ];
    parts.into_iter().flatten().collect::<Vec<_>>().join("; ")
}
