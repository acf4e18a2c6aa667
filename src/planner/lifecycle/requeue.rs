//! Takes a workload's pods by suspending and resuming it, which costs it no retry and no restart.

use std::{collections::BTreeSet, time::Duration};

use crate::{
    model::{Name, Suspension, Unit, Worker, Workload},
    planner::{
        Milestone, Outbox, Reason, WorkloadAction, blindness,
        clock::Uptime,
        schedule::broken_budget,
        state::{Requeue, State},
    },
};

/// How long our suspend may take to show, at most. After that we evict.
const PATIENCE: Duration = Duration::from_secs(20);
const RETRY_AFTER: Duration = Duration::from_mins(10);
/// A suspend that has not been asked for in this long is no longer wanted.
const WANTED_FOR: Duration = Duration::from_secs(3);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Outcome {
    Requeuing,
    /// A suspend bypasses disruption budgets, so we must not.
    OverBudget,
    /// Only eviction can take the pod.
    Unsuited,
}

/// Requeues a pod's workload, if that can be done. `purpose` ends the words "requeued for".
pub(super) fn begin(state: &mut State, pod: &Worker, purpose: &str, is_repair: bool) -> Outcome {
    let Some(unit) = state.requeuable(pod) else { return Outcome::Unsuited };
    if state.returns.get(Some(unit)).is_requeuing() {
        return Outcome::Requeuing;
    }
    let gangs = state.gangs.in_unit(unit).map(|(id, _)| id);
    if blindness::protects(&state.inventory, pod)
        || broken_budget(state, gangs, &BTreeSet::new()).is_some()
    {
        return Outcome::OverBudget;
    }
    let now = state.clock.uptime();
    let oldest =
        state.gangs.in_unit(unit).flat_map(|(_, gang)| gang.pods()).map(|it| it.created).min();
    let entry = state.returns.entry(unit);
    entry.keep_age(oldest.unwrap_or(pod.created));
    entry.set_repair(is_repair);
    entry.set_requeue(Some(Requeue::Asked { mark: purpose.into(), since: now, renewed: now }));
    Outcome::Requeuing
}

/// Asks again for the suspend of a pod's workload. False if it is not being requeued.
pub(super) fn request(state: &mut State, outbox: &mut Outbox, pod: &Worker) -> bool {
    let Some(unit) = &pod.origin.unit else { return false };
    if let Some(Requeue::Asked { mark, since, .. }) =
        state.returns.get(Some(unit)).requeue().cloned()
        && let Some(workload) =
            state.inventory.workload(unit).filter(|it| it.suspension == Suspension::None)
        && !blindness::protects(&state.inventory, pod)
    {
        outbox.change(workload, WorkloadAction::Suspend(mark.clone()));
        let renewed = state.clock.uptime();
        state.returns.entry(unit).set_requeue(Some(Requeue::Asked { mark, since, renewed }));
    }
    state.returns.get(Some(unit)).is_requeuing()
}

/// Follows every requeue, and takes up those that an earlier decider left.
pub(crate) fn follow_requeues(state: &mut State, outbox: &mut Outbox) {
    let marked =
        state.inventory.marked_workloads().map(|it| Unit { workload: it.key.clone(), index: 0 });
    let mut units: Vec<_> = marked.chain(state.returns.requeuing().cloned()).collect();
    units.sort();
    units.dedup();
    for unit in &units {
        let before = state.returns.get(Some(unit)).requeue();
        let after =
            state.inventory.workload(unit).and_then(|it| follow(state, outbox, unit, it, before));
        state.returns.entry(unit).set_requeue(after);
    }
}

fn follow(
    state: &State,
    outbox: &mut Outbox,
    unit: &Unit,
    workload: &Workload,
    before: Option<&Requeue>,
) -> Option<Requeue> {
    let (clock, timeout) = (state.clock, state.policy.bind_timeout);
    let has_passed = |since: &Uptime, span| clock.has_reached(*since + span);
    // A write that fails may work later, but whoever undoes our suspend would do so again.
    let [for_now, for_good] =
        [Some(clock.uptime() + RETRY_AFTER), None].map(|until| Requeue::Refused { until });
    match (&workload.suspension, before) {
        (Suspension::Ours(mark), None | Some(Requeue::Asked { .. })) => {
            if before.is_some() {
                announce(outbox, workload, mark);
            }
            let suspended = Requeue::Suspended { since: clock.uptime() };
            follow(state, outbox, unit, workload, Some(&suspended))
        }
        (Suspension::Ours(_), Some(Requeue::Suspended { since })) => {
            let mut pods = state.gangs.groups_in_unit(unit).flat_map(|(_, group)| group.pods());
            // A pod on a dead host never goes.
            let lingers =
                |pod: &Worker| !pod.is_finished() && pod.gone_by.is_none_or(|it| clock.now() < it);
            let is_ignored = has_passed(since, timeout) && pods.clone().any(|pod| pod.is_live());
            if !is_ignored && pods.any(|pod| lingers(pod)) {
                return before.cloned();
            }
            outbox.change(workload, WorkloadAction::Resume);
            Some(if is_ignored { for_now } else { Requeue::Resuming })
        }
        (Suspension::Ours(_), Some(Requeue::Resuming | Requeue::Refused { .. })) => {
            outbox.change(workload, WorkloadAction::Resume);
            before.cloned()
        }
        // Left in place, the mark would make us resume a later suspend of someone else's.
        (Suspension::Undone, _) => {
            outbox.change(workload, WorkloadAction::Unmark);
            Some(for_good)
        }
        (Suspension::None, Some(Requeue::Asked { renewed, .. }))
            if has_passed(renewed, WANTED_FOR) =>
        {
            None
        }
        (Suspension::None, Some(Requeue::Asked { since, .. }))
            if !has_passed(since, PATIENCE.min(timeout / 2)) =>
        {
            before.cloned()
        }
        (Suspension::None, Some(Requeue::Asked { .. })) => Some(for_now),
        (Suspension::None, Some(Requeue::Suspended { .. })) => Some(for_good),
        (Suspension::None, Some(Requeue::Refused { .. })) => before.cloned(),
        (Suspension::None, None | Some(Requeue::Resuming)) | (Suspension::Others, _) => None,
    }
}

fn announce(outbox: &mut Outbox, workload: &Workload, mark: &Name) {
    let message = format!(
        "requeued for {mark}: it is suspended until its pods have gone, and then waits for slices"
    );
    outbox.tell_workload(workload, Reason::Requeued, message);
    outbox.milestones.push(Milestone::Requeued);
}
