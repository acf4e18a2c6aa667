//! Who may be preempted, and who goes down with them.

use std::{cell::OnceCell, collections::BTreeSet};

use ahash::HashMap;

use super::{snapshot::Snapshot, victim_order::Cost};
use crate::{
    model::{Time, Unit, Worker},
    planner::{StopCause, blindness, gang_id::GangId, state::State},
};

/// The unit that would lose all its work with this gang.
pub(super) fn goes_down_with<'a>(state: &'a State, id: &GangId) -> Option<&'a Unit> {
    state.gangs.get(id).running().next().and_then(|_| state.stops_with(id, StopCause::Preempted))
}

/// These gangs, and all others that would go down with them.
pub(super) fn casualties<'a>(
    state: &'a State,
    victims: impl IntoIterator<Item = &'a GangId>,
) -> BTreeSet<&'a GangId> {
    let mut all = BTreeSet::new();
    for id in victims {
        if all.insert(id)
            && let Some(unit) = goes_down_with(state, id)
        {
            all.extend(state.gangs.in_unit(unit).map(|(id, _)| id));
        }
    }
    all
}

/// Since when a gang's workload has had its slices.
pub(super) fn held_since(state: &State, id: &GangId) -> Time {
    let times = casualties(state, [id]).into_iter().map(|id| state.held_since(id));
    times.min().unwrap_or(state.clock.now())
}

/// Whether a pod's gang may take the slice of `victim` by its priority alone.
pub(crate) fn may_displace(
    snapshot: &Snapshot,
    victim: &GangId,
    by: &Worker,
    priority: i32,
) -> bool {
    let state = snapshot.state;
    state.queue_of(victim).name == state.inventory.queues.of(&by.namespace).name
        && is_below(state, victim, priority)
        && can_yield(snapshot, victim)
        && !is_protected(state, victim)
}

/// Whether a gang is Kueue's, or runs while what would protect it can't be read.
pub(crate) fn is_protected(state: &State, id: &GangId) -> bool {
    let State { inventory, gangs, .. } = state;
    let is_kueues = inventory.has_admissions()
        && gangs.representative(id).is_some_and(|pod| inventory.is_admitted(pod));
    is_kueues || gangs.get(id).running().take(1).any(|pod| blindness::protects(inventory, pod))
}

/// Whether a gang, and all that would go down with it, have less than this priority.
pub(super) fn is_below(state: &State, victim: &GangId, priority: i32) -> bool {
    let is_below = |id: &GangId| {
        let of_group = || state.gangs.group(&id.group)?.pods().map(|pod| pod.priority).max();
        state.gangs.get(id).priority().or_else(of_group).is_some_and(|theirs| theirs < priority)
    };
    is_below(victim) && casualties(state, [victim]).into_iter().all(is_below)
}

/// Whether a gang, and all that would go down with it, could give way to anyone at present.
pub(super) fn can_yield(snapshot: &Snapshot, victim: &GangId) -> bool {
    let state = snapshot.state;
    casualties(state, [victim]).into_iter().all(|id| {
        // Replicas that are starting together would be left with only some of their slices. A set
        // whose other pods never come must not keep its slices by that.
        let is_starting = state.gangs.startup(&id.group).is_under_way()
            && state.has_begun(&id.group)
            && state.clock.now() < state.held_since(id) + state.policy.bind_timeout;
        snapshot.bookings().of_gang(id).is_none()
            && !is_starting
            && !state.is_landing(state.gangs.get(id))
            && !state.is_unstoppable(id)
            && !state.has_outlived_its_leader(id)
    })
}

/// What these victims would lose beyond what is lost already, by a requeue or for those `paid_for`.
pub(super) fn cost<'a>(
    state: &'a State,
    victims: impl IntoIterator<Item = &'a GangId>,
    paid_for: &BTreeSet<GangId>,
) -> Cost {
    let (all, lost) = (casualties(state, victims), OnceCell::new());
    let is_fresh = |id: &&GangId| {
        !lost.get_or_init(|| casualties(state, paid_for)).contains(id)
            && !state.phase(state.gangs.unit(&id.group)).is_requeuing()
    };
    let cost: Cost = all.into_iter().filter(is_fresh).map(|id| Cost::of(state, id)).sum();
    if state.inventory.queues.is_empty() { cost } else { cost.without_priority() }
}

/// What one search has found out about victims. A large workload stands on thousands of pieces.
pub(super) struct Appraisals<'a> {
    state: &'a State,
    paid_for: &'a BTreeSet<GangId>,
    verdicts: HashMap<&'a GangId, bool>,
    unit_verdicts: HashMap<&'a Unit, bool>,
    unit_costs: HashMap<&'a Unit, Cost>,
    lost: OnceCell<BTreeSet<&'a GangId>>,
}

impl<'a> Appraisals<'a> {
    pub(super) fn new(state: &'a State, paid_for: &'a BTreeSet<GangId>) -> Self {
        let (verdicts, unit_verdicts, unit_costs, lost) = Default::default();
        Self { state, paid_for, verdicts, unit_verdicts, unit_costs, lost }
    }

    pub(super) fn may_displace(&mut self, id: &'a GangId, judge: impl FnOnce() -> bool) -> bool {
        *self.verdicts.entry(id).or_insert_with(|| match goes_down_with(self.state, id) {
            Some(unit) => *self.unit_verdicts.entry(unit).or_insert_with(judge),
            None => judge(),
        })
    }

    /// Whether a gang goes anyway, for a sibling replica's slice.
    pub(super) fn is_paid_for(&self, id: &GangId) -> bool {
        self.lost.get_or_init(|| casualties(self.state, self.paid_for)).contains(id)
    }

    pub(super) fn cost(&mut self, victims: &BTreeSet<GangId>) -> Cost {
        let cost = || cost(self.state, victims, self.paid_for);
        match victims.first().filter(|_| victims.len() == 1) {
            Some(only) if let Some(unit) = goes_down_with(self.state, only) => {
                *self.unit_costs.entry(unit).or_insert_with(cost)
            }
            _ => cost(),
        }
    }
}
