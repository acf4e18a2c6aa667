//! The line that `status` opens with, and how a tenant's queue stands.

use std::collections::BTreeSet;

use crate::{
    cli::layout::listing,
    model::share,
    planner::report::{GangReport, GangState, HostState, ShapeReport},
};

/// Such as "384 chips: 256 in use (66%) and 128 free. 2 workloads wait for 160."
pub(in crate::cli) fn of_fleet(shapes: &[ShapeReport], gangs: &[GangReport]) -> Option<String> {
    let total: u64 = shapes.iter().map(|it| it.chips.total()).sum();
    let busy: u64 = shapes.iter().map(|it| it.chips_in(&[HostState::Busy])).sum();
    let others = [
        (&[HostState::Idle][..], "held empty"),
        (&[HostState::Kept], "kept"),
        (&[HostState::Reserved], "reserved"),
        (&[HostState::Draining], "draining"),
        (&[HostState::Stranded, HostState::Down], "broken"),
        (&[HostState::Free], "free"),
    ];
    let others = others.into_iter().filter_map(|(states, word)| {
        let chips: u64 = shapes.iter().map(|it| it.chips_in(states)).sum();
        (chips > 0).then(|| format!("{chips} {word}"))
    });
    let in_use = format!("{busy} in use ({}%)", share(busy, 100, total));
    let parts = listing([in_use].into_iter().chain(others), usize::MAX);
    (total > 0).then(|| format!("{total} chips: {parts}. {}.", waiting(gangs)))
}

/// For someone who sees only one namespace.
pub(in crate::cli) fn of_namespace(namespace: &str, gangs: &[GangReport]) -> String {
    let pods = gangs.iter().flat_map(|gang| &gang.pods).filter(|pod| pod.is_bound());
    let chips: u64 = pods.map(|pod| u64::from(pod.chips)).sum();
    format!("Namespace {namespace} has {chips} chips in use. {}.", waiting(gangs))
}

fn waiting(gangs: &[GangReport]) -> String {
    let waiting = || gangs.iter().filter(|gang| gang.state == GangState::Waiting);
    let pods = waiting().flat_map(|gang| &gang.pods).filter(|pod| pod.is_waiting());
    let chips: u64 = pods.map(|pod| u64::from(pod.chips)).sum();
    match waiting().map(|gang| &gang.title).collect::<BTreeSet<_>>().len() {
        0 => "Nothing waits".to_owned(),
        1 => format!("1 workload waits for {chips}"),
        count => format!("{count} workloads wait for {chips}"),
    }
}

/// One sentence for each queue and accelerator that these gangs wait for.
pub(super) fn quotas(gangs: &[GangReport]) -> Vec<String> {
    let mut seen = BTreeSet::new();
    let told = gangs.iter().filter(|gang| gang.told.quota.is_some());
    let distinct = told.filter(|gang| seen.insert((&gang.queue, &gang.accelerator)));
    distinct.filter_map(GangReport::quota).map(|words| format!("Its {words}.")).collect()
}
