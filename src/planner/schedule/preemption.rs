//! Who may be preempted, what that costs, and whether disruption budgets allow it.

use std::{
    cell::OnceCell,
    collections::{BTreeMap, BTreeSet},
};

use ahash::HashMap;

use super::snapshot::Snapshot;
use crate::{
    model::{Budget, Name, Phase, Pod, Unit},
    planner::{
        blindness,
        gang_id::GangId,
        state::{Cost, State},
    },
};

/// The unit that would lose all its work with this gang.
fn goes_down_with<'a>(state: &'a State, id: &GangId) -> Option<&'a Unit> {
    state.gangs.get(id).running().next().and_then(|_| state.fate_shared_with(id))
}

/// These gangs, and all others that would go down with them.
fn casualties<'a>(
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

/// Whether a gang of this priority may take the slice of `victim`.
pub(crate) fn may_displace(snapshot: &Snapshot, victim: &GangId, priority: i32) -> bool {
    outranks(snapshot, victim, priority) && !is_protected(snapshot.state, victim)
}

/// Whether a gang is Kueue's, or runs while what would protect it can't be read.
pub(super) fn is_protected(state: &State, id: &GangId) -> bool {
    let State { inventory, gangs, .. } = state;
    let is_kueues = inventory.has_admissions()
        && gangs.representative(id).is_some_and(|pod| inventory.is_admitted(pod));
    is_kueues || gangs.get(id).running().take(1).any(|pod| blindness::protects(inventory, pod))
}

/// As [`may_displace`], whether or not it is protected.
pub(super) fn outranks(snapshot: &Snapshot, victim: &GangId, priority: i32) -> bool {
    let state = snapshot.state;
    let yields = |id: &GangId| {
        let (gang, Some(group)) = (state.gangs.get(id), state.gangs.group(&id.group)) else {
            return false;
        };
        let theirs = gang.priority().or_else(|| group.pods().map(|pod| pod.priority).max());
        // Replicas that are starting together would be left with only some of their slices.
        let is_starting = group.startup().is_under_way() && state.has_begun(&id.group);
        theirs.is_some_and(|theirs| theirs < priority)
            && snapshot.bookings().of_gang(id).is_none()
            && !is_starting
            && !state.is_landing(gang)
    };
    yields(victim) && casualties(state, [victim]).into_iter().all(yields)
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
            && !state.returns.get(state.gangs.unit(&id.group)).is_requeuing()
    };
    all.into_iter().filter(is_fresh).map(|id| state.gangs.get(id).cost()).sum()
}

/// What one search has found out about victims. A large workload stands on thousands of pieces.
pub(super) struct Appraisals<'a> {
    state: &'a State,
    paid_for: &'a BTreeSet<GangId>,
    verdicts: HashMap<&'a GangId, bool>,
    unit_verdicts: HashMap<&'a Unit, bool>,
    unit_costs: HashMap<&'a Unit, Cost>,
}

impl<'a> Appraisals<'a> {
    pub(super) fn new(state: &'a State, paid_for: &'a BTreeSet<GangId>) -> Self {
        let (verdicts, unit_verdicts, unit_costs) = Default::default();
        Self { state, paid_for, verdicts, unit_verdicts, unit_costs }
    }

    pub(super) fn may_displace(&mut self, id: &'a GangId, judge: impl FnOnce() -> bool) -> bool {
        *self.verdicts.entry(id).or_insert_with(|| match goes_down_with(self.state, id) {
            Some(unit) => *self.unit_verdicts.entry(unit).or_insert_with(judge),
            None => judge(),
        })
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

/// A budget that would stop some of these evictions, on top of those already promised.
pub(crate) fn broken_budget<'a>(
    state: &'a State,
    victims: impl IntoIterator<Item = &'a GangId>,
    promised: &BTreeSet<&Name>,
) -> Option<&'a Budget> {
    // The Eviction API consults budgets for running pods only, but a pod beside running ones
    // may be running itself by then.
    let casualties: Vec<_> = casualties(state, victims)
        .into_iter()
        .flat_map(|id| state.gangs.get(id).running())
        .map(|pod| &*pod.pod)
        .collect();
    let any_runs = casualties.iter().any(|pod| pod.phase == Phase::Running);
    let counts = |pod: &&Pod| pod.is_live() && (any_runs || pod.phase == Phase::Running);
    let budgets = &state.inventory.budgets;
    let mut needed: BTreeMap<&Name, (&Budget, usize)> = BTreeMap::new();
    let fresh = casualties.into_iter().filter(|pod| !promised.contains(&pod.uid));
    for pod in fresh.filter(counts) {
        let mut covering = budgets.iter().filter(|(_, budget)| budget.covers(pod));
        let Some((key, budget)) = covering.next() else { continue };
        // It refuses outright a pod that two budgets select.
        if covering.next().is_some() {
            return Some(budget);
        }
        needed.entry(key).or_insert((budget, 0)).1 += 1;
    }
    let earlier = || promised.iter().filter_map(|uid| state.inventory.pod(uid)).map(|p| &**p);
    needed.into_values().find_map(|(budget, count)| {
        let spent = earlier().filter(counts).filter(|pod| budget.covers(pod)).count();
        (count + spent > budget.allowed).then_some(budget)
    })
}
