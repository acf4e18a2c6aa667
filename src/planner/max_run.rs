//! Applies a queue's `maxRun`, by giving each pod the limit that holds for it as it comes in.
//!
//! The rest of the planner reads only `Demand::max_run`, so backfill, start times and deadlines treat a
//! queue's limit as if the pod had stated it.

use std::{sync::Arc, time::Duration};

use super::state::State;
use crate::model::{Place, Recreation, Worker};

/// Sets the limit of a new copy of a pod. `old` is the copy that it replaces.
pub(super) fn apply(state: &State, old: Option<&Worker>, pod: &mut Arc<Worker>) {
    let limit = limit(state, old, pod);
    if limit != pod.demand.max_run {
        Arc::make_mut(pod).demand.max_run = limit;
    }
}

/// The pods whose limit is no longer the one that they have, after a change to a queue.
pub(super) fn outdated(state: &State) -> Vec<Arc<Worker>> {
    let is_outdated = |pod: &&Arc<Worker>| limit(state, Some(pod), pod) != pod.demand.max_run;
    let mut pods: Vec<_> = state.inventory.workers().filter(is_outdated).cloned().collect();
    pods.sort_by(|a, b| a.uid.cmp(&b.uid));
    pods
}

fn limit(state: &State, old: Option<&Worker>, pod: &Worker) -> Option<Duration> {
    // A service has no end, and its controller would only start it again.
    let has_end = pod.origin.recreation == Recreation::WithRetries || pod.origin.owner.is_none();
    let of_queue = state.inventory.queues.of(&pod.namespace).max_run.filter(|_| has_end);
    let has_started = old.map_or(pod.is_bound(), |old| old.place != Place::Open);
    if !has_started {
        return [pod.stated_max_run, of_queue].into_iter().flatten().min();
    }
    // It keeps the limit that it started with. Otherwise setting `maxRun` to a day would at once end
    // every job that has run for longer.
    let kept = old
        .filter(|old| old.demand.max_run != old.stated_max_run)
        .and_then(|old| old.demand.max_run);
    // A new decider knows that a queue limited a run only from the deadline, which it must go by.
    let recalled = pod.marks.deadline.filter(|_| kept.is_none()).and_then(|deadline| {
        let left = pod.bound_at.map(|start| deadline.since(start));
        if pod.stated_max_run.is_some() { of_queue } else { left.or(of_queue) }
    });
    [pod.stated_max_run, kept, recalled].into_iter().flatten().min()
}
