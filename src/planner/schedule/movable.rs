//! Who may be moved to make room for a larger gang.

use super::{preemption, snapshot::Snapshot};
use crate::{
    model::Worker,
    planner::{
        gang_id::GangId,
        state::{Hold, MOVE_PAUSE, State, WorkloadPhase},
    },
};

/// Whether every pod that would stop with a gang is marked as movable.
pub(crate) fn has_agreed(state: &State, id: &GangId) -> bool {
    let mut part = preemption::casualties(state, [id]).into_iter();
    part.all(|id| state.gangs.get(id).pods().iter().all(|pod| pod.is_movable))
}

/// Whether a gang may be moved to make room now.
pub(super) fn may_move(snapshot: &Snapshot, id: &GangId) -> bool {
    let state = snapshot.state;
    let is_settled = |id: &GangId| {
        let gang = state.gangs.get(id);
        state.claims.placement(id).is_some_and(|it| it.hosts.len() == gang.pods().len())
            && !(gang.is_finishing() || state.is_fragile(id))
            && gang.pods().iter().all(|pod| {
                pod.is_live()
                    && pod.is_bound()
                    && pod.grace <= state.policy.max_grace
                    && !state.disruptions.stops(&pod.uid)
                    && !has_just_moved(state, pod)
            })
    };
    has_agreed(state, id)
        && state.phase(state.gangs.workload_key(&id.group)) == WorkloadPhase::Active
        && preemption::casualties(state, [id]).into_iter().all(is_settled)
        && preemption::can_yield(snapshot, id)
        && !preemption::is_protected(state, id)
}

/// The young pods of a workload that we have resumed count too, which is all that a new decider knows.
fn has_just_moved(state: &State, pod: &Worker) -> bool {
    state.requeues.get(pod.origin.workload_key.as_ref()).has_made_room(pod.created)
        || (state.clock.now() < pod.created + MOVE_PAUSE
            && state.workload_of(pod).is_some_and(|it| it.was_requeued))
}

/// A workload that restarts anyway loses nothing by returning to another slice.
pub(super) fn may_return_elsewhere(hold: &Hold) -> bool {
    hold.last_pod.is_some() && hold.priority != Hold::PROTECTED
}
