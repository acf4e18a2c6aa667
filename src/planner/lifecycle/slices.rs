//! The life of the Slice objects that we form: asked for, Ready, idle, deleted.
//!
//! A Slice that we ask for enters the inventory at once, without a UID, so that its hosts are
//! taken before the watch shows it. Slices that others formed are never changed, and none is judged
//! or changed while they can't be read.

use std::sync::Arc;

use super::{
    disruption::{self, Cause, mark_terminating_as_leaving, staying},
    transition::{Event, advance},
};
use crate::{
    model::{
        Change, Creator, DynamicSlice, Name, Pod, SliceState, Worker, format_duration, names::kinds,
    },
    planner::{
        Action, Milestone, Outbox, Placement, Reason,
        gang_id::GangId,
        intake,
        state::{BINDING_WINDOW, Claim, ClaimEnd, State},
    },
};

/// A Slice of ours.
struct Managed {
    slice: DynamicSlice,
    hosts: Vec<Name>,
    holder: Option<GangId>,
}

impl Managed {
    fn all(state: &State) -> Vec<Self> {
        let describe = |slice: &DynamicSlice| {
            let hosts = state.inventory.footprint(slice.topology, &slice.partitions);
            let claimant = hosts.iter().find_map(|host| state.claims.claimant(host));
            let holder = claimant.filter(|id| holds(state, id, &slice.name)).cloned();
            Self { slice: slice.clone(), hosts, holder }
        };
        state
            .inventory
            .dynamic()
            .values()
            .filter(|slice| state.policy.manages(slice))
            .map(describe)
            .collect()
    }

    fn occupants<'a>(&'a self, state: &'a State) -> impl Iterator<Item = &'a Arc<Pod>> {
        self.hosts.iter().flat_map(|host| state.inventory.occupants(host))
    }

    fn note_stuck(&self, state: &mut State) {
        // An eviction can be refused for ever. Who holds the Slice must not matter here, or a claim
        // on its hosts would undo itself.
        let is_refusing = |pod: &Pod| pod.is_live() && state.members.get(&pod.uid).is_leaving();
        let has_one = self
            .occupants(state)
            .any(|pod| state.gangs.of_pod(&pod.uid).is_none() || is_refusing(pod));
        state.slices.entry(&self.slice.name).set_stuck(has_one);
    }
}

fn holds(state: &State, id: &GangId, slice: &Name) -> bool {
    state.claims.placement(id).and_then(Placement::slice_name) == Some(slice)
}

/// Whether older Slices, or their labels, are on a placement's hosts.
pub(super) fn is_covered(state: &State, placement: &Placement) -> bool {
    placement.as_partition().present(&state.inventory).any(|host| {
        host.wiring.as_ref().is_some_and(|wiring| wiring.slice.is_some())
            || state.inventory.covering(host).next().is_some()
    })
}

/// Deletes the Slices that are in the way of a claim's.
pub(super) fn clear(state: &mut State, id: &GangId) {
    let (Some(placement), now) = (state.claims.placement(id), state.clock.uptime()) else { return };
    for slice in placement
        .as_partition()
        .present(&state.inventory)
        .flat_map(|host| state.inventory.covering(host))
    {
        if state.slices.entry(&slice.name).doom(now, Vec::new()) {
            state.agenda.add_slices();
        }
    }
}

/// Asks for a claim's Slice, unless that has been done.
pub(super) fn form(state: &mut State, outbox: &mut Outbox, id: &GangId) {
    let Some(placement) =
        state.claims.get(id).filter(|claim| claim.is_unformed()).map(Claim::placement)
    else {
        return;
    };
    if let Some(first) = state.gangs.get(id).waiting().next() {
        outbox.tell(
            first,
            Reason::SliceForming,
            format!("forming {} ({})", placement.id, placement.shape.topology),
        );
    }
    let slice = DynamicSlice {
        name: placement.id.name().clone(),
        uid: Name::default(),
        accelerator: placement.shape.accelerator.clone(),
        topology: placement.shape.topology,
        partitions: placement.partitions.clone(),
        state: SliceState::Unready,
        creator: Creator::Us(id.digest("").into()),
        created: state.clock.now(),
    };
    state.slices.entry(&slice.name).begin_forming();
    state.inventory.apply(Change::Slice(slice.name.clone(), Some(slice)));
    state.claims.update(id, Claim::mark_formed);
    state.agenda.add_slices();
}

/// Notes which Slices can't be deleted to make room.
pub(crate) fn note_stuck(state: &mut State) {
    for managed in Managed::all(state) {
        managed.note_stuck(state);
    }
}

/// Finds the Slices that have formed, failed, timed out or gone.
pub(crate) fn inspect_slices(state: &mut State, outbox: &mut Outbox) {
    if state.inventory.is_unsynced(kinds::SLICES) {
        return;
    }
    let now = state.clock.uptime();
    let gone = state.slices.expire(|name| state.inventory.dynamic().contains_key(name), now);
    // Slices that can't be listed any more may well still be there.
    for name in if state.inventory.slice_api { gone } else { Vec::new() } {
        note_deletion(state, outbox, &name);
    }
    for managed in Managed::all(state) {
        managed.note_stuck(state);
        let Some(failure) = failure(state, outbox, &managed) else { continue };
        let Managed { slice, hosts, holder } = managed;
        let waiting = holder.iter().flat_map(|id| state.gangs.get(id).waiting());
        let binding = |pod: &Arc<Worker>| {
            Some((pod.uid.clone(), state.members.get(&pod.uid).binding()?.until))
        };
        let expected = waiting.filter_map(binding).collect();
        if state.slices.entry(&slice.name).doom(now, expected)
            && slice.state != SliceState::Deleting
        {
            outbox.milestones.push(Milestone::SliceFailed);
            state.slices.suspect(hosts, now);
        }
        if let Some(id) = holder {
            lose(state, outbox, &id, &format!("Slice {} {failure}", slice.name));
        }
    }
}

fn note_deletion(state: &mut State, outbox: &mut Outbox, name: &Name) -> Option<()> {
    let id = state.claims.iter().map(|(id, _)| id).find(|id| holds(state, id, name))?.clone();
    if state.claims.has_started(&id) {
        lose(state, outbox, &id, &format!("Slice {name} was deleted"));
    }
    // A pod may yet land there, or its stop may have been put off, so the next inspection must find it gone again.
    if holds(state, &id, name)
        && (state.claims.has_started(&id) || state.is_in_flight(state.gangs.get(&id)))
    {
        state.slices.entry(name);
    }
    Some(())
}

/// What is wrong with a Slice, if it will never serve.
fn failure(state: &mut State, outbox: &mut Outbox, managed: &Managed) -> Option<String> {
    let (slice, clock, timeout) = (&managed.slice, state.clock, state.policy.slice_timeout);
    match slice.state {
        SliceState::Active | SliceState::Degraded => {
            if state.slices.entry(&slice.name).mark_ready(clock.uptime()) {
                outbox.milestones.push(Milestone::SliceFormed(clock.now().since(slice.created)));
            }
            None
        }
        SliceState::Unready => {
            let mut since = clock.uptime_at(slice.created);
            if !slice.uid.is_empty() {
                since = state.slices.entry(&slice.name).unready_since(since);
            }
            // A health probe that fails for a while is no reason to end a running job.
            let is_overdue = clock.has_reached(since + timeout)
                && !managed.occupants(state).any(|pod| pod.is_bound());
            is_overdue.then(|| format!("was not Ready within {}", format_duration(timeout)))
        }
        SliceState::Failed => Some("failed".to_owned()),
        SliceState::Deleting => Some("is being deleted".to_owned()),
    }
}

fn lose(state: &mut State, outbox: &mut Outbox, id: &GangId, why: &str) {
    let gang = state.gangs.get(id);
    // The claim must last until it is known where a replacement that is on its way ends up.
    if state.claims.has_started(id) && state.is_in_flight(gang) && gang.running().next().is_none() {
        mark_terminating_as_leaving(state, id);
        advance(state, id, Event::NoMember);
    }
    if state.claims.has_started(id) {
        let pods = staying(state, id);
        if pods.is_empty() {
            state.end_claim(id, ClaimEnd::Repaired);
        } else {
            // If it can't begin now, the next inspection finds the Slice lost again.
            _ = disruption::begin(state, outbox, &pods, Cause::SliceFailed { why });
        }
    } else if state.claims.get(id).is_some_and(|claim| claim.state().is_pending()) {
        if let Some(first) = state.gangs.get(id).pods().first() {
            outbox.tell(
                first,
                Reason::SliceFailed,
                format!("{why}; other partitions come first now"),
            );
        }
        advance(state, id, Event::Unsound);
        state.agenda.add_group(&id.group);
        state.histories.entry(id, state.clock.uptime()).back_off();
    }
}

/// Asks for the Slices that claims need, and for the deletion of those that nobody does.
pub(crate) fn sweep_slices(state: &mut State, outbox: &mut Outbox) {
    if state.inventory.is_unsynced(kinds::SLICES) {
        return;
    }
    let (clock, now) = (state.clock, state.clock.uptime());
    for managed in Managed::all(state) {
        let is_kept = managed
            .hosts
            .first()
            .and_then(|host| state.set_aside.holds().of_host(host))
            .is_some_and(|it| it.placement.slice_name() == Some(&managed.slice.name));
        let is_idle =
            managed.holder.is_none() && !is_kept && managed.occupants(state).next().is_none();
        // Pods get their grace period to checkpoint. One on a dead host never finishes leaving.
        let is_clear =
            managed.occupants(state).all(|pod| pod.gone_by.is_some_and(|gone| gone <= clock.now()));
        let Managed {
            slice: DynamicSlice { name, uid, partitions, creator, state: health, .. },
            holder,
            ..
        } = managed;
        let (note, exists) = (state.slices.entry(&name), !uid.is_empty());
        if note
            .set_idle(is_idle, now)
            .is_some_and(|since| !exists || since + state.policy.slice_idle <= now)
        {
            note.doom(now, Vec::new());
        }
        let is_awaited = |uid: &Name| state.inventory.pod(uid).is_some_and(|pod| pod.is_waiting());
        let is_clear = is_clear && !note.expected(now).any(is_awaited);
        match (note.doomed_at(), holder.and_then(|id| state.claims.placement(&id)), creator) {
            (None, Some(placement), Creator::Us(gang)) if !exists => {
                outbox.actions.push(Action::CreateSlice {
                    name,
                    shape: placement.shape.clone(),
                    partitions,
                    gang,
                });
            }
            (Some(since), ..) if !exists && since + BINDING_WINDOW <= now => {
                intake::apply(state, outbox, Change::Slice(name, None));
            }
            (Some(_), ..) if exists && is_clear && health != SliceState::Deleting => {
                outbox.actions.push(Action::DeleteSlice { name, uid });
            }
            _ => {}
        }
    }
}
