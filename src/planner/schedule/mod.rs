//! Decides who is next, where it goes and at whose cost. It reads a [`Snapshot`] and changes nothing.
//!
//! Waiting gangs are served by priority, then age. One that finds no room blocks nobody, until it has
//! waited `starvation_after`. From then on the site nearest to being free is kept from the gangs
//! behind it. Nothing new starts there, so it can only get nearer.

mod affinity;
mod fit;
mod packing;
mod parts;
mod preemption;
mod queue;
mod reservations;
mod room;
mod search;
mod shortlist;
mod snapshot;
mod volumes;

use ahash::{HashMap, HashSet};

pub(crate) use self::{
    fit::{Fit, accommodates, may_be_withheld, suits},
    preemption::{broken_budget, may_displace},
    queue::{Entry, entries},
    reservations::{rebook, rights},
    room::{find_free, find_room, search_for},
    search::{Placement, Scope, Search},
    snapshot::{Access, Overlay, Rights, Snapshot},
    volumes::{Assignment, Volumes},
};
use self::{
    queue::Class,
    room::{NoRoom, Room},
};
use super::{
    Flaw, Site, Wait,
    gang_id::GangId,
    state::{Purpose, State, Victims},
};
use crate::model::{Name, Route, StatedShape};

#[derive(Debug)]
pub(crate) enum Decision {
    /// The gang gets the site, and these victims lose theirs.
    Grant(GangId, Site, Victims),
    /// It gives its slice back, because the replicas that it starts with have none.
    Revoke(GangId),
    /// It waits. A lasting refusal holds for any pods with the same demands.
    Refuse { gang: GangId, wait: Wait, is_lasting: bool },
    /// It has waited for all of its `max-wait`.
    Expire(GangId),
    /// This pod of this group goes ahead without a pin, so that the autoscaler sees it.
    Scout { group: Name, pod: Name },
}

/// The outcome of one pass over the queue.
#[derive(Debug)]
pub(crate) struct Plan {
    pub(crate) decisions: Vec<Decision>,
    /// The snapshot's changes, with every decision made.
    pub(crate) overlay: Overlay,
    /// One entry of each class that found every slice busy.
    pub(crate) crowded_out: Vec<Entry>,
}

/// Serves these entries in order.
pub(crate) fn schedule(snapshot: &Snapshot, queue: &[Entry]) -> Plan {
    let state = snapshot.state;
    let mut snapshot = rebook(&snapshot.without_kept_hosts());
    let (mut decisions, mut crowded_out) = (Vec::new(), Vec::new());
    let mut dead_ends: HashMap<Class, DeadEnd> = HashMap::default();
    let mut scouted = None;
    for entry in queue {
        let hold_up = entry.hold_up(state);
        let is_lasting = hold_up.as_ref().is_none_or(|hold_up| hold_up.is_lasting);
        let mut wait = if let Some(hold_up) = hold_up {
            hold_up.wait
        } else {
            let class = entry.class(&snapshot);
            if let Some(dead_end) = dead_ends.get_mut(&class) {
                dead_end.turn_away(&mut snapshot, entry)
            } else {
                match find_room(&snapshot, entry, &|_| false) {
                    Ok(Room { own: placements, others }) => {
                        for (id, placement) in entry.gangs.iter().zip(placements) {
                            let (site, victims) = placement.into_claim(&snapshot, id);
                            snapshot.grant(id, &site, &victims);
                            decisions.push(Decision::Grant(id.clone(), site, victims));
                        }
                        let span = state.policy.incomplete_after;
                        for kept in others.into_iter().filter_map(|it| {
                            state.kept_slice(&entry.lead, it.site, Purpose::Start, span)
                        }) {
                            snapshot.overlay.set_aside.keep_slice(kept);
                        }
                        snapshot = rebook(&snapshot);
                        continue;
                    }
                    Err(NoRoom { wait, is_general }) => {
                        let mut dead_end = DeadEnd { wait, has_room_to_keep: true };
                        let wait = dead_end.turn_away(&mut snapshot, entry);
                        if is_general {
                            crowded_out.extend((wait == Wait::Busy).then(|| entry.clone()));
                            dead_ends.insert(class, dead_end);
                        }
                        wait
                    }
                }
            }
        };
        if matches!(wait, Wait::NoSlice | Wait::Unfit(Flaw::Selector))
            && entry.lead.route == Route::Gated
            && let scouted = scouted.get_or_insert_with(|| scouted_shapes(state))
            && !scouted.contains(&entry.lead.demand.shape)
            && entry.may_scout(state)
        {
            scouted.insert(&entry.lead.demand.shape);
            decisions
                .push(Decision::Scout { group: entry.group.clone(), pod: entry.lead.uid.clone() });
            wait = Wait::Scouting;
        }
        for id in entry.siblings_to_revoke(state) {
            snapshot.give_back(&id);
            decisions.push(Decision::Revoke(id));
        }
        let refuse =
            |id: &GangId| Decision::Refuse { gang: id.clone(), wait: wait.clone(), is_lasting };
        decisions.extend(entry.gangs.iter().map(refuse));
        if entry.is_overdue(state) && !matches!(wait, Wait::Blind(_)) {
            decisions.extend(entry.gangs.iter().cloned().map(Decision::Expire));
        }
    }
    Plan { decisions, overlay: snapshot.overlay, crowded_out }
}

/// A search that failed, and would again for any entry of its class.
struct DeadEnd {
    wait: Wait,
    /// False once nothing is left to keep but slices that are wholly in use.
    has_room_to_keep: bool,
}

impl DeadEnd {
    fn turn_away(&mut self, snapshot: &mut Snapshot, entry: &Entry) -> Wait {
        let State { policy, clock, .. } = snapshot.state;
        if self.has_room_to_keep && entry.since + policy.starvation_after <= clock.now() {
            self.has_room_to_keep = room::keep_room(snapshot, entry);
        }
        self.wait.clone()
    }
}

/// The shapes for which a scout is waiting. Each has one at a time.
fn scouted_shapes(state: &State) -> HashSet<&StatedShape> {
    let waiting = state.gangs.iter().flat_map(|(_, gang)| gang.waiting());
    waiting.filter(|pod| queue::is_scout(state, pod)).map(|pod| &pod.demand.shape).collect()
}

/// Whether a gang needs no search, because one like it found every slice busy in the last pass.
pub(crate) fn is_crowded_out(snapshot: &Snapshot, id: &GangId, crowded_out: &[Entry]) -> bool {
    let state = snapshot.state;
    let entry = Entry::new(state, vec![id.clone()]);
    entry.is_some_and(|entry| {
        let class = entry.class(snapshot);
        !state.gangs.startup(&id.group).is_under_way()
            // The finding can be a tick old, which is too old to fail a pod on.
            && entry.lead.max_wait.is_none()
            && entry.hold_up(state).is_none()
            && crowded_out.iter().any(|earlier| earlier.class(snapshot) == class)
    })
}
