//! Takes each claim from being granted to being released, and asks for the writes that this needs.

mod binding;
mod disruption;
mod follow;
mod grant;
mod host_marks;
mod limits;
mod moves;
mod nomination;
mod places;
mod prepare;
mod protection;
mod provisioning;
mod record;
mod refusal;
mod regroup;
mod repair;
mod reservation_copy;
mod restart;
mod review;
mod slices;
mod transition;
mod use_record;

use std::time::Duration;

use self::prepare::prepare;
pub(super) use self::{
    binding::open_hosts,
    disruption::{act_on_disruptions, follow_disruptions, inherit_disruptions},
    follow::follow_pods,
    grant::carry_out,
    host_marks::{mark_hosts, restore_holds, workloads_with_holds},
    limits::watch_deadline,
    moves::{date_taints, drain_stop, refusal_to_move},
    nomination::{choose_host, is_nominating},
    places::{line_up, line_up_and_tally},
    protection::protect_hosts,
    provisioning::sweep_requests,
    record::{restore_claims, restore_formed_slices, restore_startups, restore_tenures},
    refusal::note_refusal,
    regroup::regroup,
    reservation_copy::{copy_reservations, recall_reservations},
    restart::review_holds,
    review::review,
    slices::{inspect_slices, note_stuck, sweep_slices},
    use_record::{accrue_use, recall_use, record_use},
};
use super::{
    Outbox, PodAction, Reason,
    gang_id::{GangId, fnv},
    state::{ClaimState, Group, Order, State},
};
use crate::model::{Name, Route, Worker};

/// A reason that lasts no longer than this is not worth an event.
const PASSING: Duration = Duration::from_secs(1);

/// Does all that a group's claims call for now.
pub(super) fn reconcile(state: &mut State, outbox: &mut Outbox, key: &Name) {
    let gangs = prepare(state, outbox, key);
    let has_several = gangs.len() > 1;
    for (id, obstacle) in gangs {
        binding::admit(state, outbox, &id, obstacle);
        nomination::nominate(state, outbox, &id);
        tell_wait(state, outbox, &id);
        limits::enforce_run_limit(state, outbox, &id);
        repair::repair(state, outbox, &id);
        moves::move_if_due(state, outbox, &id);
        repair::unlink_stuck_pods(state, outbox, &id);
        if has_several {
            set_deletion_cost(state, outbox, &id);
        }
    }
    for pod in state.gangs.group(key).into_iter().flat_map(Group::live) {
        match state.members.get(&pod.uid).order() {
            Some(Order::Fail(limit)) if !pod.is_bound() => outbox.act(pod, PodAction::Fail(limit)),
            Some(Order::Scout) if pod.route == Route::Gated => outbox.act(pod, PodAction::Scout),
            _ => {}
        }
    }
}

/// Finds out why a group's claims wait, for a report. It disrupts nobody.
pub(super) fn assess(state: &mut State, key: &Name) {
    let outbox = &mut Outbox::default();
    for (id, obstacle) in prepare(state, outbox, key) {
        binding::admit(state, outbox, &id, obstacle);
    }
}

/// Whether a group has finished, or runs whole where it may stay, with any deadline in its kubelets'
/// hands. Then only a change can call for a decision.
pub(super) fn is_at_rest(state: &State, key: &Name, group: &Group) -> bool {
    let has_several_gangs = state.gangs.in_group(key).nth(1).is_some();
    let runs_whole = state.gangs.in_group(key).all(|(id, gang)| {
        let claim = state.claims.get(id).filter(|claim| claim.state() == ClaimState::Running);
        claim.is_some_and(|claim| claim.placement().hosts.len() == gang.pods().len())
            && (state.histories.get(id).deadline().is_none()
                || gang.pods().iter().all(|pod| pod.marks.deadline.is_some()))
            && moves::evacuation(state, id).is_none()
    });
    let just_runs = |pod: &Worker| {
        pod.is_bound()
            && pod.is_live()
            && !(pod.marks.lacks_cost && has_several_gangs)
            && !state.members.get(&pod.uid).is_leaving()
            && state.members.get(&pod.uid).order().is_none()
    };
    (runs_whole
        && !group.startup().is_under_way()
        && group.pods().all(|pod| just_runs(pod))
        && record::is_current(state, key, group))
        || group.pods().all(|pod| pod.is_finished())
}

/// Gives each waiting pod one event for each reason.
fn tell_wait(state: &mut State, outbox: &mut Outbox, id: &GangId) {
    let gang = state.gangs.get(id);
    let Some(wait) = gang.status().wait_since(state.clock.now() - PASSING) else { return };
    for pod in gang.waiting() {
        if state.members.update(&pod.uid, |member| member.tell(wait)) == Some(true) {
            outbox.tell_wait(pod, wait);
            if gang.pods().first() == Some(pod)
                && id.replica == 0
                && id.ordinal == 0
                && pod.demand.shape.hosts() != Some(1)
                && let Some(workload) = state.workload_of(pod)
            {
                outbox.tell_workload(
                    workload,
                    Reason::WaitingForSlice,
                    wait.message(&pod.demand.shape),
                );
            }
        }
    }
}

/// A ReplicaSet that shrinks removes its cheapest pods. With one cost for each slice, it empties one
/// slice before it breaks the next.
fn set_deletion_cost(state: &State, outbox: &mut Outbox, id: &GangId) {
    let Some(placement) =
        state.claims.placement(id).filter(|placement| placement.shape.hosts() > 1)
    else {
        return;
    };
    for pod in state.gangs.get(id).running().filter(|pod| pod.marks.lacks_cost) {
        // Any number will do that is positive as an i32, and the same after a restart.
        outbox.act(pod, PodAction::Cost((fnv(placement.id.name()) >> 33) as u32));
    }
}
