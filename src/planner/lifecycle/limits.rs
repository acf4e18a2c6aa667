//! Limits on how long a gang waits and runs.
//!
//! The run limit starts at the gang's first binding. Each member carries the resulting deadline,
//! so it survives a restart, and a retry gets only the time that is left.

use std::{sync::Arc, time::Duration};

use crate::{
    model::{Phase, Recreation, Split, Time, Tracking, Worker},
    planner::{
        Outbox, Overrun, PodAction,
        gang_id::GangId,
        state::{Order, State},
    },
};

/// The Job controller and kube-scheduler have clocks of their own, and cut times to whole seconds.
const CLOCK_SKEW: Duration = Duration::from_secs(2);

/// Whether a gang's later pods are all retries. A Job that reuses it for further tasks has runs.
fn runs_once(state: &State, pod: &Worker) -> bool {
    let job =
        state.inventory.owner(pod).filter(|_| pod.origin.recreation == Recreation::WithRetries);
    job.zip(pod.demand.shape.hosts()).is_some_and(|(job, hosts)| match pod.origin.split {
        Split::Never => true,
        Split::ByIndex { .. } => job.completions <= hosts || job.size > hosts,
        Split::ByFilling => job.completions <= hosts,
    })
}

/// Whether a Job has a single gang in the pod's group. Its pods can still be found on two slices, and
/// a new decider takes those that are leaving one for another gang than their retries.
fn has_one_gang(state: &State, pod: &Worker) -> bool {
    let size = pod.origin.size.or(state.inventory.owner(pod).map(|job| job.size));
    runs_once(state, pod) && size <= pod.demand.shape.hosts()
}

fn started_at(state: &State, pod: &Worker) -> Option<Time> {
    pod.bound_at.or_else(|| Some(state.clock.time_at(state.members.get(&pod.uid).placed_at()?)))
}

/// Whether a deadline is that of a run which began after the pod's Job was last resumed.
fn is_current(state: &State, pod: &Worker, deadline: Time) -> bool {
    let Some((job, limit)) = state.inventory.owner(pod).zip(pod.demand.max_run) else {
        return true;
    };
    !job.is_stopped && job.started.is_none_or(|resumed| resumed + limit <= deadline + CLOCK_SKEW)
}

/// When the cloud takes a gang's slice away.
fn hosts_end(state: &State, id: &GangId) -> Option<Time> {
    state
        .claims
        .placement(id)?
        .as_partition()
        .present(&state.inventory)
        .filter_map(|host| host.ends)
        .min()
}

/// The deadline of the run that one pod belongs to, unless a new run has begun since.
fn deadline_of(state: &State, id: &GangId, pod: &Worker, hosts_end: Option<Time>) -> Option<Time> {
    // A gang that we evicted starts a new run, as one that we suspended does.
    let was_evicted = pod.tracking == Tracking::Untracked
        || state.histories.get(id).evicted_at().is_some_and(|at| pod.created <= at);
    if was_evicted && !pod.is_live() {
        return None;
    }
    let start = started_at(state, pod).filter(|_| pod.is_bound());
    // The annotation holds whole seconds.
    let from_start = || Some(Time((start? + pod.demand.max_run?).0.div_euclid(1000) * 1000));
    // One that was cut to its hosts' end doesn't show when the run began.
    let stored = pod.marks.deadline.filter(|&it| hosts_end.is_none_or(|end| it < end));
    stored.or_else(from_start).filter(|&deadline| is_current(state, pod, deadline))
}

/// The pods of a gang that have ended or are terminating, and are still in the cluster.
fn former_members<'a>(state: &'a State, id: &GangId) -> Vec<&'a Arc<Worker>> {
    let Some((lead, group)) = state.gangs.get(id).pods().first().zip(state.gangs.group(&id.group))
    else {
        return Vec::new();
    };
    let has_one_gang = has_one_gang(state, lead);
    let was_member = |pod: &Worker| match state.gangs.of_pod(&pod.uid) {
        _ if has_one_gang && pod.origin.owner == lead.origin.owner => true,
        Some(gang) => gang == id,
        None => pod.replica() == id.replica && id.ordinal == 0,
    };
    group.pods().filter(|pod| !pod.is_live() && was_member(pod)).collect()
}

/// A gang's deadline, as a decider that doesn't remember it reads it off the pods.
///
/// The pods that have failed count too. A Job that crashes every 50 minutes would otherwise get a
/// fresh hour with each retry, and never reach its `max-run`.
fn deadline_shown(state: &State, id: &GangId) -> Option<Time> {
    let (hosts_end, former) = (hosts_end(state, id), former_members(state, id));
    let deadline = |pod: &Arc<Worker>| deadline_of(state, id, pod, hosts_end);

    // A Job may use one gang for task after task. What failed before a task completed belongs to a
    // run that is over.
    let has_completed_a_task =
        |pod: &&Arc<Worker>| pod.phase == Phase::Succeeded && !runs_once(state, pod);
    let last_completed =
        former.iter().copied().filter(has_completed_a_task).filter_map(deadline).max();
    let is_retried = |pod: &&Arc<Worker>| pod.origin.recreation == Recreation::WithRetries;
    let retried = former.iter().copied().filter(is_retried).filter_map(deadline);
    let of_this_run = retried.filter(|&it| Some(it) > last_completed);

    state.gangs.get(id).placed().filter_map(deadline).chain(of_this_run).min()
}

/// Fixes the gang's deadline, and fails the pods that come after it.
pub(crate) fn watch_deadline(state: &mut State, outbox: &mut Outbox, id: &GangId) {
    let gang = state.gangs.get(id);
    let Some(lead) = gang.pods().first().filter(|pod| pod.demand.max_run.is_some()) else { return };
    // A pod that is replaced in a run from before its queue had a `maxRun` brings no limit with it.
    if lead.stated_max_run.is_none() && gang.placed().any(|pod| pod.demand.max_run.is_none()) {
        return;
    }
    let job =
        lead.origin.owner.clone().filter(|_| lead.origin.recreation == Recreation::WithRetries);
    let has_ended = job.is_none() || (gang.is_finishing() && !runs_once(state, lead));
    let is_between_runs = has_ended && gang.placed().next().is_none();
    let remembered = state
        .histories
        .get(id)
        .deadline()
        .filter(|&it| !is_between_runs && is_current(state, lead, it));
    let deadline = remembered.or_else(|| deadline_shown(state, id));
    state.histories.entry(id, state.clock.uptime()).set_deadline(deadline, job);
    if deadline.is_some_and(|deadline| deadline <= state.clock.now()) {
        fail_waiting(state, outbox, id, Overrun::MaxRun);
    }
}

/// Has kubelet end each bound member at the gang's deadline.
pub(super) fn enforce_run_limit(state: &State, outbox: &mut Outbox, id: &GangId) {
    let Some(deadline) = state.histories.get(id).deadline() else { return };
    let deadline = hosts_end(state, id).map_or(deadline, |end| end.min(deadline));
    for pod in
        state.gangs.get(id).running().filter(|pod| pod.is_bound() && pod.marks.deadline.is_none())
    {
        let start = started_at(state, pod).unwrap_or(state.clock.now());
        let left = Duration::from_secs(deadline.since(start).as_secs().max(1));
        let after = pod.active_deadline.map_or(left, |own| own.min(left));
        outbox.act(pod, PodAction::Limit { deadline, after });
    }
}

pub(super) fn fail_waiting(state: &mut State, outbox: &mut Outbox, id: &GangId, limit: Overrun) {
    let order = Some(Order::Fail(limit));
    let gang = state.gangs.get(id);
    // No kubelet ends a pinned pod that can't bind, so it would hold its host past the deadline.
    let is_out_of_time = |pod: &&Arc<Worker>| {
        limit == Overrun::MaxRun && !pod.is_bound() && !state.members.get(&pod.uid).is_leaving()
    };
    let pinned: Vec<_> = gang.running().filter(is_out_of_time).collect();
    for pod in gang.waiting().chain(pinned) {
        let member = state.members.get(&pod.uid);
        if !member.is_in_flight(state.clock) && member.order() != order {
            state.members.update(&pod.uid, |member| member.set_order(order));
            outbox.tell(pod, limit.reason(), limit.message());
            state.agenda.add_group(&id.group);
        }
    }
}
