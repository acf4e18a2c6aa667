//! Takes up the stops that the cluster shows and the table lacks, as after a change of decider.

use std::collections::BTreeSet;

use super::gate::{gangs_of, members};
use crate::{
    model::{Suspension, Tracking, Workload, WorkloadKey},
    planner::{
        Placement, StopCause,
        gang_id::GangId,
        state::{Disruption, State, StopStep, Target},
    },
};

/// `is_repair` tells the workloads whose slices an earlier decider was holding.
pub(crate) fn inherit_disruptions(state: &mut State, is_repair: impl Fn(&WorkloadKey) -> bool) {
    inherit_suspends(state, &is_repair);
    inherit_evictions(state, &is_repair);
    state.agenda.add_workloads();
}

/// Every suspend of ours must end in a resume, also one that arrived after we had given it up.
pub(super) fn inherit_suspends(state: &mut State, is_repair: impl Fn(&WorkloadKey) -> bool) {
    let mark =
        |it: &Workload| (WorkloadKey { workload: it.key.clone(), index: 0 }, it.suspension.clone());
    for (workload_key, suspension) in
        state.inventory.marked_workloads().map(mark).collect::<Vec<_>>()
    {
        match suspension {
            Suspension::Ours(purpose) => {
                let step = StopStep::Draining { is_suspended: true };
                let disruption =
                    Disruption::new(step, purpose, is_repair(&workload_key), state.clock.uptime());
                state.disruptions.open(Target::Workload(workload_key), disruption);
            }
            Suspension::Undone => state.requeues.entry(&workload_key).note_undone_suspend(),
            Suspension::None | Suspension::Others => {}
        }
    }
}

/// Evictions begin only once all of a part's pods are untracked. Where only some are, nothing has
/// been lost, and their finalizers are simply put back.
fn inherit_evictions(state: &mut State, is_repair: impl Fn(&WorkloadKey) -> bool) {
    let untracked = state.inventory.untracked().filter(|pod| pod.is_live());
    let gangs: BTreeSet<_> =
        untracked.filter_map(|pod| state.gangs.of_pod(&pod.uid).cloned()).collect();
    for id in gangs {
        let workload = state.stops_with(&id, StopCause::Preempted).cloned().map(Target::Workload);
        let is_untracked = |target: &Target| {
            members(state, target).0.iter().all(|pod| pod.tracking == Tracking::Untracked)
        };
        let Some(target) = workload.into_iter().chain([Target::Gang(id)]).find(is_untracked) else {
            continue;
        };
        let is_repair =
            matches!(&target, Target::Workload(workload_key) if is_repair(workload_key));
        let purpose = "an earlier stop".into();
        let mut disruption =
            Disruption::new(StopStep::Evicting, purpose, is_repair, state.clock.uptime());
        if gangs_of(state, &target).into_iter().any(|id| is_short(state, id)) {
            disruption.mark_pod_lost();
        }
        state.disruptions.open(target, disruption);
    }
}

fn is_short(state: &State, id: &GangId) -> bool {
    let gang = state.gangs.get(id);
    let placement = gang.running().find_map(|pod| Placement::under(&state.inventory, pod));
    placement.is_none_or(|placement| gang.running().count() < placement.shape.hosts())
}
