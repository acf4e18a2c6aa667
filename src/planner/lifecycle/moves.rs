//! Moves the gangs that can't stay on their slices, and those that make room for a larger one.
//!
//! 1. A free slice is held for the gang, if there is one.
//! 2. The gang waits until that slice's first host carries the mark of the hold. A decider that
//!    crashed between the stop and the mark would otherwise leave it with neither slice.
//! 3. It is stopped, through the same gate as any other.
//!
//! Every reason to move shows in the cluster, so a new decider goes on where the last one stopped.

use std::sync::Arc;

use super::{
    disruption::{self, Cause, Refusal, free_destination, mark_terminating_as_leaving, staying},
    host_marks::record_destination,
};
use crate::{
    model::{Host, Maintenance, Name, Outage, Time, Tracking, Worker},
    planner::{
        Action, Flaw, Milestone, MoveReason, Outbox, Placement, Reason, StopCause, TICK,
        gang_id::GangId,
        schedule::{self, Snapshot, find_destination},
        state::{ClaimEnd, Hold, State},
    },
};

/// Moves a gang that has to leave its slice, and frees the destination of one that no longer has to.
pub(super) fn move_if_due(state: &mut State, outbox: &mut Outbox, id: &GangId) {
    let Some(from) = state.claims.placement(id).filter(|_| state.claims.has_started(id)) else {
        return;
    };
    let Some((reason, trouble)) = evacuation(state, id).or_else(|| lost_host(state, id)) else {
        if state.destination(id, from).is_some() {
            settle_unneeded_move(state, id, &from.clone());
        }
        if state.gangs.get(id).status().is_move_refused() {
            state.gangs.update(id, |status| status.set_move_refused(false));
        }
        return;
    };
    let (from, pods) = (from.clone(), staying(state, id));
    if let Some(refusal) = refusal_to_move(state, id, reason) {
        free_destination(state, id, &from);
        return tell_refusal(state, outbox, id, reason, &trouble, &refusal);
    }
    let hold = state.destination(id, &from).cloned();
    let (to, hold) = match hold {
        Some(hold) => (Some(hold.placement.clone()), Some(hold)),
        None => hold_destination(state, id),
    };
    // Without another slice, a gang that has lost a host may as well wait for that to come back.
    if to.is_none() && reason == MoveReason::LostHost {
        return;
    }
    let is_on_record = hold.as_ref().is_none_or(|hold| record_destination(state, outbox, hold));
    if !is_on_record {
        return;
    }
    let why = &match &to {
        Some(to) => format!("{trouble}, so its gang moves to {}", to.id),
        None => format!("{trouble}; no other slice is free, so its gang waits for one"),
    };
    // An age is a whole workload's, and one task must not take the rest of its sweep to the head.
    let is_of_sweep = state.stops_with(id, StopCause::Moved(reason)).is_none()
        && pods.iter().any(|pod| pod.tracking != Tracking::None);
    if disruption::begin(state, outbox, &pods, Cause::Moved { why, reason }).is_err() {
        return;
    }
    if to.is_some() {
        outbox.milestones.push(Milestone::Moved);
    } else if !is_of_sweep {
        go_to_the_head(state, &pods);
    }
    if let Some(workload) = pods.first().and_then(|pod| state.workload_of(pod)) {
        outbox.tell_workload(workload, Reason::Moving, why.clone());
    }
    // It takes over the gang's place in its queue's list.
    if let Some(hold) = hold {
        state.add_hold(hold);
    }
}

/// Why a gang could not be moved for this reason now, if it could not.
pub(crate) fn refusal_to_move(state: &State, id: &GangId, reason: MoveReason) -> Option<Refusal> {
    disruption::refusal(state, &staying(state, id), Cause::Moved { why: "", reason })
}

/// Why a gang that may be running well has to leave its slice now, and the same in words.
pub(super) fn evacuation(state: &State, id: &GangId) -> Option<(MoveReason, String)> {
    let (gang, now) = (state.gangs.get(id), state.clock.now());
    // The drain may have been called off since.
    let is_asked_for = |pod: &&Arc<Worker>| {
        pod.eviction_held_until().is_some_and(|it| now < it)
            && pod
                .host()
                .and_then(|it| state.inventory.host(it))
                .is_some_and(Host::is_being_emptied)
    };
    if let Some(host) = closing_hosts(state, id).find(|it| state.taints.is_impending(it, now)) {
        Some((MoveReason::Maintenance, format!("GKE is about to stop {}", host.name)))
    } else if let Some(pod) = gang.running().find(is_asked_for) {
        Some((MoveReason::Eviction, format!("someone has asked to evict pod {}", pod.name)))
    } else {
        let (host, _) = drain_stop(state, id).filter(|(_, begins)| *begins <= now)?;
        Some((MoveReason::Drain, format!("{host} is being drained")))
    }
}

fn closing_hosts<'a>(state: &'a State, id: &GangId) -> impl Iterator<Item = &'a Host> + use<'a> {
    state.gangs.get(id).running().filter_map(|pod| state.inventory.closing_host(pod.host()?))
}

/// The first of a gang's hosts to be drained, and when the gang's stop must begin for that. None if
/// its run limit ends in time.
pub(crate) fn drain_stop<'a>(state: &'a State, id: &GangId) -> Option<(&'a Name, Time)> {
    let drains = closing_hosts(state, id).filter_map(|host| Some((host.drain_by?, host)));
    let (due, host) = drains.min_by_key(|(due, _)| *due)?;
    let ends_in_time = state.clock.now() < due && host.is_open_until(state.leaves_at(id));
    (!ends_in_time).then(|| (&host.name, due - state.gangs.get(id).at_stake().grace))
}

/// Set once a gang has lacked a host for `--move-after`.
fn lost_host(state: &State, id: &GangId) -> Option<(MoveReason, String)> {
    let claim = state.claims.get(id)?;
    let is_due = state.clock.has_reached(claim.state().idle_since()? + state.policy.move_after?);
    // Only the others would come back, and they would hold the good slice to no purpose.
    if !is_due || state.stuck_member(id).is_some() {
        return None;
    }
    let flaw = loss(state, claim.placement(), staying(state, id).first()?)?;
    Some((MoveReason::LostHost, format!("{} {flaw}", claim.placement().id)))
}

/// How a slice has lost a host for the gang of this pod, if it has.
fn loss(state: &State, placement: &Placement, pod: &Worker) -> Option<Flaw> {
    let inventory = &state.inventory;
    let flaw_of = |host: &Host| match host.outage {
        Some(Outage::NotReady) => Some(Flaw::Down(Outage::NotReady)),
        // The rest take nothing from a pod that is there.
        _ if inventory.occupants(&host.name).any(|pod| pod.is_live()) => None,
        Some(outage) => Some(Flaw::Down(outage)),
        None if host.maintenance == Some(Maintenance::Begun) => Some(Flaw::Maintenance),
        None => (state.rejections.passes_over(&host.name, &pod.namespace, state.clock.now()))
            .then_some(Flaw::Refusing),
    };
    let partition = placement.as_partition();
    let is_short = partition.present(inventory).count() < placement.shape.hosts();
    partition.present(inventory).find_map(flaw_of).or(is_short.then_some(Flaw::MissingHosts))
}

/// Finds a free slice for a gang. Only a workload's can be held: other pods have no owner to know them by.
fn hold_destination(state: &mut State, id: &GangId) -> (Option<Placement>, Option<Hold>) {
    let is_freed = |host: &Name| state.agenda.is_freed(host);
    let placement = find_destination(&Snapshot::of(state), id, &is_freed);
    let hold = placement.clone().and_then(|it| state.new_destination(id, it));
    if let Some(hold) = hold.clone() {
        state.set_aside.insert_hold(hold);
    }
    (placement, hold)
}

/// For a gang that has a destination, and no reason to move that shows.
fn settle_unneeded_move(state: &mut State, id: &GangId, from: &Placement) {
    let gang = state.gangs.get(id);
    let is_being_stopped = gang.running().next().map(|pod| state.disruptions.stops(&pod.uid));
    match is_being_stopped {
        Some(true) => {}
        Some(false) => free_destination(state, id, from),
        None if state.is_in_flight(gang) => {}
        // An earlier decider stopped it. Its terminating pods must not keep the old slice as well.
        None => {
            mark_terminating_as_leaving(state, id);
            state.end_claim(id, ClaimEnd::Suspended);
        }
    }
}

/// Makes the workload of these pods the oldest of its priority that waits.
fn go_to_the_head(state: &mut State, pods: &[Arc<Worker>]) -> Option<()> {
    let pod = pods.first()?;
    let peers = schedule::entries(state).into_iter().filter(|it| it.priority == pod.priority);
    let oldest = peers.map(|it| it.age).min()?;
    state.requeues.entry(pod.origin.workload_key.as_ref()?).keep_age(oldest - TICK);
    Some(())
}

/// A gang that has lost a host is told of that already, and waits for the host as before.
fn tell_refusal(
    state: &mut State,
    outbox: &mut Outbox,
    id: &GangId,
    reason: MoveReason,
    trouble: &str,
    refusal: &Refusal,
) {
    let gang = state.gangs.get(id);
    let is_news = reason != MoveReason::LostHost
        && *refusal != Refusal::InFlight
        && !gang.status().is_move_refused();
    let first = gang.running().next().filter(|_| is_news).cloned();
    if let Some(pod) = first {
        outbox.tell(
            &pod,
            Reason::StopRefused,
            format!("{trouble}, but it is not moved: {refusal}"),
        );
        state.gangs.update(id, |status| status.set_move_refused(true));
    }
}

/// Stops the pods that make room for the gang of `by`, once each has its destination on record.
/// False until then.
pub(super) fn make_room(
    state: &mut State,
    outbox: &mut Outbox,
    pods: &[Arc<Worker>],
    by: &Worker,
) -> Result<bool, Refusal> {
    let mut moves = Vec::new();
    for pod in pods.iter().filter(|pod| !state.disruptions.stops(&pod.uid)) {
        let hold = state.gangs.of_pod(&pod.uid).zip(Placement::under(&state.inventory, pod));
        // Its destination has broken, or a preemptor has taken it.
        let hold = hold.and_then(|(id, from)| state.destination(id, &from));
        let hold = hold.ok_or(Refusal::NoDestination)?;
        moves.push((pod, hold.clone()));
    }
    moves.sort_by(|(_, a), (_, b)| a.placement.hosts.cmp(&b.placement.hosts));
    moves.dedup_by(|(_, a), (_, b)| a.placement == b.placement);
    if moves.iter().filter(|(_, hold)| !record_destination(state, outbox, hold)).count() > 0 {
        return Ok(false);
    }
    disruption::begin(state, outbox, pods, Cause::MakesRoom { by })?;
    for (pod, hold) in moves {
        let why = format!("its gang moves to {}, to make room for a larger one", hold.placement.id);
        outbox.milestones.push(Milestone::Moved);
        outbox.tell(pod, Reason::Moving, &why);
        if let Some(workload) = state.workload_of(pod) {
            outbox.tell_workload(workload, Reason::Moving, why);
        }
    }
    Ok(true)
}

/// Keeps each host's record of when its termination taint appeared, for later deciders and `status`.
pub(crate) fn date_taints(state: &State, outbox: &mut Outbox) {
    for host in state.inventory.closing_hosts() {
        let at = state.taints.appeared_at(host, state.clock.now());
        if at != host.tainted_at {
            outbox.actions.push(Action::DateTaint { host: host.name.clone(), at });
        }
    }
}
