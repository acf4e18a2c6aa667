//! Who may be preempted, what that costs, and whether disruption budgets allow it.

use std::collections::{BTreeMap, BTreeSet};

use super::snapshot::Snapshot;
use crate::{
    model::{Budget, Name, Phase, Pod},
    planner::{
        gang_id::GangId,
        state::{Cost, State},
    },
};

/// Whether a gang of this priority may take the slice of `victim`.
pub(crate) fn may_displace(snapshot: &Snapshot, victim: &GangId, priority: i32) -> bool {
    let (state, gang) = (snapshot.state, snapshot.state.gangs.get(victim));
    let Some(group) = state.gangs.group(&victim.group) else { return false };
    let theirs = gang.priority().or_else(|| group.pods().map(|pod| pod.priority).max());
    // Replicas that are starting together would be left with only some of their slices.
    let is_starting = group.startup().is_under_way() && state.has_begun(&victim.group);
    theirs.is_some_and(|theirs| theirs < priority)
        && snapshot.bookings().of_gang(victim).is_none()
        && !is_starting
        && !state.is_landing(gang)
}

pub(super) fn cost<'a>(state: &State, victims: impl Iterator<Item = &'a GangId>) -> Cost {
    victims.map(|id| state.gangs.get(id).cost()).sum()
}

/// A budget that would stop some of these evictions, on top of those already promised.
pub(crate) fn broken_budget<'a, 'v>(
    state: &'a State,
    victims: impl IntoIterator<Item = &'v GangId>,
    promised: &BTreeSet<&Name>,
) -> Option<&'a Budget> {
    // The Eviction API consults budgets for running pods only, but a pod beside running ones
    // may be running itself by then.
    let casualties: Vec<_> = victims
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
