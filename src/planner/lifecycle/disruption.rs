//! The one way in which we take pods off their hosts, whatever the cause.

use std::sync::Arc;

use super::{
    requeue::{self, Outcome},
    transition::{Effect, Event, advance, next},
};
use crate::{
    model::{Route, Suspension, Worker},
    planner::{
        Outbox, PodAction, Reason, Site, blindness,
        gang_id::GangId,
        state::{Gang, Order, State},
    },
};

#[derive(Clone, Copy)]
pub(super) enum Cause<'a> {
    /// A gang with a better right needs their hosts.
    /// It asks for as long as its claim lasts, and no longer.
    Preemption { by: &'a Worker, is_news: bool },
    /// Their gang's Slice is lost, so they can do no more work.
    SliceLost { gang: &'a GangId, why: &'a str },
    /// Their gang can't become whole where it is. Evicting is not restarting, so this is only
    /// reported unless their controller would recreate them.
    Misplaced { gang: &'a GangId, reason: Reason, why: &'a str },
}

/// Requeues the pods' workloads where that can be done, and otherwise evicts the pods.
pub(super) fn disrupt(state: &mut State, outbox: &mut Outbox, pods: &[Arc<Worker>], cause: Cause) {
    match cause {
        Cause::Preemption { by, is_news } => {
            for pod in pods {
                let is_near = pod.namespace == by.namespace;
                let purpose =
                    if is_near { &by.origin.workload } else { "a workload in another namespace" };
                if requeue::begin(state, pod, purpose, false) != Outcome::OverBudget {
                    request(state, outbox, pod);
                }
                if is_news {
                    let whose = if is_near { &by.origin.workload } else { "another namespace" };
                    let message = if outranks(state, by, pod) {
                        format!(
                            "its gang's hosts go to a gang of priority {} in {whose}",
                            by.priority
                        )
                    } else {
                        format!("its gang's hosts were borrowed, and go to a gang in {whose}")
                    };
                    outbox.tell(pod, Reason::Preempted, message);
                }
            }
        }
        Cause::SliceLost { gang, why } => {
            let outcome =
                pods.first().map(|pod| requeue::begin(state, pod, "the loss of its Slice", true));
            order(state, outbox, pods, Order::Evict, Reason::SliceFailed, &verdict(outcome, why));
            state.release(gang);
        }
        Cause::Misplaced { gang, reason, why } => {
            let Some(first) = pods.first() else { return };
            if blindness::protects(&state.inventory, first) {
                return;
            }
            let would_recreate = state.inventory.would_recreate(pods);
            // One pod that will be replaced anyway is not worth the rest of its workload.
            let is_minor = would_recreate
                && (first.route == Route::Scout
                    || pods.len() < staying(state, gang).len()
                    || !state.claims.has_started(gang));
            let outcome = (!is_minor)
                .then(|| requeue::begin(state, first, "a slice that it can be whole on", true));
            let kind = match outcome {
                Some(Outcome::Requeuing) => Order::Requeue,
                _ if would_recreate => Order::Evict,
                _ => {
                    let message = format!(
                        "{why}; nothing would recreate the pods, so delete or resubmit them"
                    );
                    return report(state, outbox, gang, reason, &message);
                }
            };
            order(state, outbox, pods, kind, reason, &verdict(outcome, why));
            if state.claims.has_started(gang) && staying(state, gang).is_empty() {
                leave_slice(state, gang);
            }
        }
    }
}

/// Whether priority explains a preemption. Otherwise a queue's share or a reservation does.
pub(super) fn outranks(state: &State, by: &Worker, victim: &Worker) -> bool {
    let [own, theirs] = [by, victim].map(|pod| &state.inventory.queues.of(&pod.namespace).name);
    own == theirs && by.priority > victim.priority
}

fn verdict(outcome: Option<Outcome>, why: &str) -> String {
    format!("{}: {why}", if outcome == Some(Outcome::Requeuing) { "requeued" } else { "evicted" })
}

/// Asks for a pod to go. It is asked for again at every tick.
pub(super) fn request(state: &mut State, outbox: &mut Outbox, pod: &Worker) {
    // Its controller is removing it, and an eviction that came first would cost a retry.
    let is_going = (state.workload_of(pod))
        .is_some_and(|it| it.can_suspend && it.suspension == Suspension::Others);
    if !requeue::request(state, outbox, pod)
        && !is_going
        && !blindness::protects(&state.inventory, pod)
    {
        outbox.act(pod, PodAction::Evict);
    }
}

/// The running members that are not already to be evicted.
pub(super) fn staying(state: &State, id: &GangId) -> Vec<Arc<Worker>> {
    let stays = |pod: &&Arc<Worker>| !state.members.get(&pod.uid).is_leaving();
    state.gangs.get(id).running().filter(stays).cloned().collect()
}

/// Gives a gang's pods one event about trouble that we leave alone.
pub(super) fn report(
    state: &mut State,
    outbox: &mut Outbox,
    id: &GangId,
    reason: Reason,
    message: &str,
) {
    let gang = state.gangs.get(id);
    if gang.status().reported().is_none_or(|last| last != reason && last != Reason::GangIncomplete)
    {
        for pod in gang.pods().iter().filter(|pod| pod.is_live()) {
            outbox.tell(pod, reason, message);
        }
        state.gangs.update(id, |status| status.set_reported(Some(reason)));
    }
}

fn order(
    state: &mut State,
    outbox: &mut Outbox,
    pods: &[Arc<Worker>],
    order: Order,
    reason: Reason,
    message: &str,
) {
    for pod in pods {
        state.members.update(&pod.uid, |member| member.set_order(Some(order)));
        outbox.tell(pod, reason, message);
    }
}

/// Keeps a gang's terminating members from claiming their slice again.
pub(super) fn disown_leavers(state: &mut State, id: &GangId) {
    for pod in state.gangs.get(id).placed().filter(|pod| !pod.is_live()) {
        state.members.update(&pod.uid, |member| member.set_order(Some(Order::Evict)));
    }
}

fn leave_slice(state: &mut State, id: &GangId) {
    disown_leavers(state, id);
    if let Some(site) = state.claims.site(id) {
        state.histories.entry(id, state.clock.uptime()).stall(site);
    }
    advance(state, id, Event::Evicted);
}

/// The gangs under eviction for which an event has this effect.
fn evictions_to(
    state: &State,
    effect: Effect,
    event: impl Fn(&Gang, &Site) -> Option<Event>,
) -> Vec<GangId> {
    let due = state.claims.evicting().iter().filter(|(id, claim)| {
        let event = event(state.gangs.get(id), claim.site());
        event.is_some_and(|event| {
            next(claim, event, &state.policy, state.clock.uptime()).1 == Some(effect)
        })
    });
    due.map(|(id, _)| id.clone()).collect()
}

/// Frees the slices whose gangs' evictions have taken effect.
pub(crate) fn end_evictions(state: &mut State) {
    let vacated = |gang: &Gang, site: &Site| {
        (!gang.running().any(|pod| site.has(pod))).then_some(Event::Vacated)
    };
    for id in evictions_to(state, Effect::Release, vacated) {
        state.claims.end_eviction(&id);
    }
}

/// Calls off the eviction of pods that are on a slice which their gang doesn't hold, once it could.
/// A disruption budget may be refusing it until the gang is whole.
pub(super) fn spare_strays(state: &mut State, id: &GangId) {
    if state.claims.contains(id) || state.claims.evicting().contains_key(id) {
        return;
    }
    for pod in state.gangs.get(id).running() {
        let member = state.members.get(&pod.uid);
        let is_unclaimed = |site: Site| {
            site.hosts.iter().all(|host| {
                state.claims.claimant(host).is_none() && site.is_wired(&state.inventory, host)
            })
        };
        if member.is_in_transit()
            && member.order() == Some(Order::Evict)
            && Site::under(&state.inventory, pod).is_some_and(is_unclaimed)
        {
            state.members.update(&pod.uid, |member| member.set_order(None));
        }
    }
}

/// Lets a gang take its slice back if it can't be made to leave. A disruption budget that waits for
/// the gang's missing pods would otherwise keep them waiting for ever.
pub(crate) fn call_off_refused(state: &mut State, outbox: &mut Outbox) {
    let event = |gang: &Gang, _: &Site| {
        Some(if has_failed_requeue(state, gang) { Event::RequeueFailed } else { Event::Tick })
    };
    for id in evictions_to(state, Effect::CallOff, event) {
        let Some(claim) = state.claims.end_eviction(&id) else { continue };
        let mut why = "a disruption budget may be refusing it";
        if has_failed_requeue(state, state.gangs.get(&id)) {
            why = "its workload could not be suspended";
            free_destination(state, &id, claim.site());
        }
        // A Slice that has been deleted meanwhile leaves nothing to take back.
        let may_stay = |pod: &&Arc<Worker>| {
            claim.site().has(pod) && Site::under(&state.inventory, pod).is_some()
        };
        for pod in state.gangs.get(&id).running().filter(may_stay) {
            state.members.update(&pod.uid, |member| member.set_order(None));
            outbox.tell(pod, Reason::PlacementFailed, format!("its eviction is called off: {why}"));
        }
    }
}

fn has_failed_requeue(state: &State, gang: &Gang) -> bool {
    gang.running().any(|pod| {
        state.members.get(&pod.uid).order() == Some(Order::Requeue)
            && state.returns.get(pod.origin.unit.as_ref()).is_refused(state.clock.uptime())
    })
}

/// Frees the slice that a gang was to move to from this one.
fn free_destination(state: &mut State, id: &GangId, site: &Site) -> Option<()> {
    let kept = state.set_aside.kept_slices().of_unit(state.gangs.unit(&id.group)?);
    let alike = kept.filter(|kept| kept.site.shape == site.shape);
    let hosts = alike.max_by_key(|kept| kept.until)?.site.hosts.clone();
    state.set_aside.free_slice(hosts.first()?);
    state.agenda.add_hosts(&hosts);
    Some(())
}
