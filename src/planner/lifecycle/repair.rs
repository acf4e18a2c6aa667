//! Finds the gangs that have pods on hosts and can't become whole.

use std::sync::Arc;

use super::{
    disruption::{self, Cause, Refusal, report, staying},
    transition::{Effect, Event, Headcount, UNTRIED_TIMEOUTS, advance},
};
use crate::{
    model::{Place, Recreation, Split, Time, Worker, format_duration, names::JOB_KEY},
    planner::{
        Outbox, PodAction, Reason,
        gang_id::GangId,
        schedule::Snapshot,
        state::{Claim, ClaimState, Member, Obstacle, PROVISIONING_WINDOW, State},
    },
};

/// Pods that must be placed again, and why.
type Misplaced = Option<(Vec<Arc<Worker>>, String)>;

pub(super) fn repair(state: &mut State, outbox: &mut Outbox, id: &GangId) {
    if state.gangs.get(id).running().next().is_none() {
        return;
    }
    for find in [strays, stranded_scout, stuck_pins, remnant] {
        let Some((mut pods, why)) = find(state, id) else { continue };
        let cause = Cause::Misplaced { why: &why };
        // A budget counts only running pods, and may be waiting for the very ones that can't bind.
        if let Err(Refusal::Budget(_)) = disruption::begin(state, outbox, &pods, cause) {
            pods.retain(|pod| is_pin_stuck(state, pod));
            _ = disruption::begin(state, outbox, &pods, cause);
        }
    }
    count_members(state, outbox, id);
}

fn is_overdue(state: &State, pod: &Worker) -> bool {
    let timeout = state.policy.bind_timeout;
    let patience = if pod.is_bound() || pod.unschedulable {
        timeout
    } else if pod.volumes.is_empty() {
        timeout.saturating_mul(UNTRIED_TIMEOUTS)
    } else {
        timeout.saturating_mul(UNTRIED_TIMEOUTS).max(PROVISIONING_WINDOW)
    };
    state.members.get(&pod.uid).placed_at().is_some_and(|at| state.clock.has_reached(at + patience))
}

/// A pod that lands late can find that its gang has moved, or that its slice has a new holder.
fn strays(state: &mut State, id: &GangId) -> Misplaced {
    let (gang, placement) = (state.gangs.get(id), state.claims.placement(id));
    let mut strays = Vec::new();
    for pod in gang.running() {
        let host = || state.inventory.host(pod.host()?)?.wiring.as_ref();
        if placement.is_some_and(|placement| placement.has(pod)) {
            // One that has arrived is no stray, even if a new label renames the slice under it.
            state.members.update(&pod.uid, Member::arrive);
        } else if state.members.get(&pod.uid).may_be_stray() && host().is_some() {
            strays.push(&pod.uid);
        }
    }
    // Until it is known where the members on their way end up, either slice may be the gang's.
    if strays.is_empty() || (!state.claims.has_started(id) && state.is_in_flight(gang)) {
        return None;
    }
    let snapshot = Snapshot::of(state);
    let (victims, mut pods) = (snapshot.promised_evictions(), staying(state, id));
    pods.retain(|pod| strays.contains(&&pod.uid) && !victims.contains(&pod.uid));
    Some((pods, "it landed on a slice that its gang does not hold".to_owned()))
}

/// A scout that has landed makes its slice the gang's, if the rest of the gang can follow.
fn stranded_scout(state: &mut State, id: &GangId) -> Misplaced {
    let scouts = state.gangs.get(id).is_only_scouted().then(|| staying(state, id))?;
    let scout = scouts.first()?;
    let is_held_back = |obstacle| matches!(obstacle, Some(Obstacle::Scout | Obstacle::Siblings));
    if state.claims.get(id).is_some_and(|claim| !is_held_back(claim.obstacle())) {
        state.gangs.update_startup(&id.group, |startup| startup.mark_started(scout.replica()));
        return None;
    }
    is_overdue(state, scout)
        .then(|| (scouts, "the slice that it landed on can't be held whole".to_owned()))
}

/// A Job that is not Indexed shrinks without regard to slices, and can leave every one of them partly
/// used. The smallest of its gangs is then placed again, and fills the gaps in the others.
fn remnant(state: &mut State, id: &GangId) -> Misplaced {
    let (pod, hosts) =
        (state.gangs.get(id).pods().first()?, state.claims.placement(id)?.shape.hosts());
    let is_filling =
        pod.origin.split == Split::ByFilling && pod.origin.recreation == Recreation::WithRetries;
    let is_short = state.gangs.get(id).pods().len() < hosts;
    let job = state.inventory.owner(pod).filter(|job| is_filling && is_short && !job.finishing)?;
    let gangs: Vec<_> = state.gangs.in_replica(&id.group, id.replica).collect();
    let pods = || gangs.iter().flat_map(|id| state.gangs.get(id).pods());
    let is_settled = pods().count() == job.size
        && pods().all(|it| it.is_bound() && it.is_live() && it.origin.owner == pod.origin.owner);
    let smallest = gangs.iter().rev().min_by_key(|id| state.gangs.get(id).pods().len())?;
    (is_settled && job.size.div_ceil(hosts) < gangs.len() && *smallest == id)
        .then(|| (staying(state, id), "its Job has shrunk, and fits on fewer slices".to_owned()))
}

fn is_pin_stuck(state: &State, pod: &Worker) -> bool {
    match &pod.place {
        Place::Pinned(host) => {
            is_overdue(state, pod)
                || state.inventory.host(host).is_none_or(|it| it.outage.is_some())
        }
        Place::Open | Place::Bound(_) => false,
    }
}

/// A pin can't be undone, so a pod that can't bind to its host has to be replaced.
fn stuck_pins(state: &mut State, id: &GangId) -> Misplaced {
    let gang = state.gangs.get(id);
    let is_stuck = |pod: &Arc<Worker>| is_pin_stuck(state, pod);
    let mut stuck = gang.running().any(is_stuck).then(|| staying(state, id))?;
    stuck.retain(is_stuck);
    let first = stuck.first()?;
    let why = format!("a pod of its gang can't bind to {}, which it is pinned to", first.host()?);

    // A gang that has been running keeps its slice, and only the replacement goes. After a restart,
    // only the age of its other pods tells.
    let predates = |pod: &Arc<Worker>| {
        pod.bound_at.is_some_and(|at| at + state.policy.incomplete_after <= first.created)
    };
    let has_run = match state.claims.get(id).map(Claim::state) {
        Some(ClaimState::Running | ClaimState::Incomplete { .. }) => true,
        _ => state.histories.get(id).stalled_at().is_none() && gang.running().any(predates),
    };
    if has_run {
        return Some((stuck, why));
    }
    let is_due = !state.is_in_flight(gang) || stuck.iter().any(|pod| is_overdue(state, pod));
    is_due.then(|| (staying(state, id), why))
}

fn count_members(state: &mut State, outbox: &mut Outbox, id: &GangId) {
    let Some(placement) = state.claims.placement(id).filter(|_| state.claims.has_started(id))
    else {
        return;
    };
    let (gang, hosts) = (state.gangs.get(id), placement.shape.hosts());
    let present = gang.running().filter(|pod| pod.is_bound() && state.inventory.is_up(pod)).count();
    let count = if present >= hosts {
        state.gangs.update(id, |status| status.set_reported(None));
        state.histories.forgive(id);
        let workload_key = state.gangs.workload_key(&id.group);
        if let Some(workload_key) =
            workload_key.filter(|_| state.requeues.get(workload_key).has_given_way())
        {
            state.requeues.entry(workload_key).set_given_way(false);
        }
        Headcount::Whole
    } else if gang.is_finishing() && gang.waiting().next().is_none() {
        Headcount::Finishing
    } else {
        Headcount::Short
    };
    let has_stayed_short = advance(state, id, Event::Counted(count)) == Some(Effect::StayedShort);
    state.claims.set_never_whole(id, has_stayed_short && must_give_way(state, id));
    if has_stayed_short {
        let after = format_duration(state.policy.incomplete_after);
        let why = &format!(
            "its gang has been incomplete for {after}: {present} of {hosts} pods are on their hosts"
        );
        // Where the missing pods can't be created, a fresh start would end in the same place.
        let evicts = state.policy.evict_incomplete && state.stuck_member(id).is_none();
        let cause = Cause::Incomplete { why };
        if !evicts || disruption::begin(state, outbox, &staying(state, id), cause).is_err() {
            report(state, outbox, id, Reason::GangIncomplete, why);
        }
    }
}

/// Whether a gang that has stayed short has no work to lose, and would queue again if it were stopped.
fn must_give_way(state: &State, id: &GangId) -> bool {
    let Some(claim) = state.claims.get(id) else { return false };
    let pods = staying(state, id);
    matches!(claim.state(), ClaimState::Starting { .. })
        && !claim.placement().shows_a_run(&state.inventory)
        && (pods.iter().any(|pod| state.can_suspend(pod)) || state.survives_eviction(&pods))
}

/// Frees an `exclusive-topology` Job from its pods that are stuck on a dead host. kube-scheduler
/// still counts them, and would let the Job's new first pod go only to their broken pool.
pub(super) fn unlink_stuck_pods(state: &State, outbox: &mut Outbox, id: &GangId) {
    let is_leader = |pod: &&Arc<Worker>| {
        pod.origin.is_exclusive && pod.origin.task == Some(0) && pod.is_live() && !pod.is_bound()
    };
    let Some(leader) = state.gangs.get(id).pods().iter().find(is_leader) else { return };
    let Some((workload_key, key)) =
        leader.origin.workload_key.as_ref().zip(leader.labels.get(JOB_KEY))
    else {
        return;
    };
    let leaving = state.gangs.leaving_after(workload_key, Time(i64::MIN));
    for pod in leaving.filter_map(|uid| state.inventory.pod(uid)) {
        if pod.labels.get(JOB_KEY) == Some(key) && pod.gone_by <= Some(state.clock.now()) {
            outbox.act(pod, PodAction::Unlink);
        }
    }
}
