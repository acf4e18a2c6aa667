//! Who may be preempted, and who goes down with them.

use std::{cell::OnceCell, collections::BTreeSet};

use ahash::HashMap;

use super::{snapshot::Snapshot, victim_order::Cost};
use crate::{
    model::{Time, Worker, WorkloadKey},
    planner::{StopCause, gang_id::GangId, state::State, unsynced},
};

/// The workload that would lose all its work with this gang.
pub(super) fn goes_down_with<'a>(state: &'a State, id: &GangId) -> Option<&'a WorkloadKey> {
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
            && let Some(workload_key) = goes_down_with(state, id)
        {
            all.extend(state.gangs.in_workload(workload_key).map(|(id, _)| id));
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
        && self::priority(state, victim).is_some_and(|theirs| theirs < priority)
        && can_yield(snapshot, victim)
        && !is_protected(state, victim)
}

/// Whether a gang is Kueue's, or runs while what would protect it can't be read.
pub(crate) fn is_protected(state: &State, id: &GangId) -> bool {
    let State { inventory, gangs, .. } = state;
    let is_kueues = inventory.has_admissions()
        && gangs.representative(id).is_some_and(|pod| inventory.is_admitted(pod));
    is_kueues || gangs.get(id).running().take(1).any(|pod| unsynced::protects(inventory, pod))
}

/// The highest priority of a gang and all that would go down with it.
pub(super) fn priority(state: &State, victim: &GangId) -> Option<i32> {
    let of = |id: &GangId| {
        let of_group = || state.gangs.group(&id.group)?.pods().map(|pod| pod.priority).max();
        state.gangs.get(id).priority().or_else(of_group)
    };
    casualties(state, [victim]).into_iter().filter_map(of).max()
}

/// When a guarantee may first take a borrower's slice back.
pub(crate) fn spared_until(state: &State, id: &GangId) -> Time {
    held_since(state, id) + state.queue_of(id).min_run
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
            && !state.is_in_flight(state.gangs.get(id))
            && !state.is_unstoppable(id)
    })
}

/// What these victims would lose beyond what is lost already, by a requeue or with the
/// `earlier_victims`.
pub(super) fn cost<'a>(
    state: &'a State,
    victims: impl IntoIterator<Item = &'a GangId>,
    earlier_victims: &BTreeSet<GangId>,
) -> Cost {
    let (all, lost) = (casualties(state, victims), OnceCell::new());
    let is_fresh = |id: &&GangId| {
        !lost.get_or_init(|| casualties(state, earlier_victims)).contains(id)
            && !state.phase(state.gangs.workload_key(&id.group)).is_requeuing()
    };
    all.into_iter().filter(is_fresh).map(|id| Cost::of(state, id)).sum()
}

/// What one search has found out about victims. A large workload stands on thousands of partitions.
pub(super) struct VictimCache<'a> {
    state: &'a State,
    earlier_victims: &'a BTreeSet<GangId>,
    verdicts: HashMap<&'a GangId, bool>,
    workload_verdicts: HashMap<&'a WorkloadKey, bool>,
    workload_costs: HashMap<&'a WorkloadKey, Cost>,
}

impl<'a> VictimCache<'a> {
    pub(super) fn new(state: &'a State, earlier_victims: &'a BTreeSet<GangId>) -> Self {
        let (verdicts, workload_verdicts, workload_costs) = Default::default();
        Self { state, earlier_victims, verdicts, workload_verdicts, workload_costs }
    }

    pub(super) fn may_displace(&mut self, id: &'a GangId, judge: impl FnOnce() -> bool) -> bool {
        *self.verdicts.entry(id).or_insert_with(|| match goes_down_with(self.state, id) {
            Some(workload_key) => *self.workload_verdicts.entry(workload_key).or_insert_with(judge),
            None => judge(),
        })
    }

    pub(super) fn cost(&mut self, victims: &BTreeSet<GangId>) -> Cost {
        let cost = || cost(self.state, victims, self.earlier_victims);
        match victims.first().filter(|_| victims.len() == 1) {
            Some(only) if let Some(workload_key) = goes_down_with(self.state, only) => {
                *self.workload_costs.entry(workload_key).or_insert_with(cost)
            }
            _ => cost(),
        }
    }
}
