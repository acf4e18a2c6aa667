//! Whether disruption budgets allow a stop, beside all those that are planned or under way.

use std::collections::{BTreeMap, BTreeSet};

use super::preemption::{casualties, goes_down_with};
use crate::{
    model::{Budget, Name, Phase, Pod},
    planner::{gang_id::GangId, state::State},
};

/// A budget that forbids preempting these gangs, on top of the `promised` pods.
pub(crate) fn broken_budget<'a>(
    state: &'a State,
    victims: impl IntoIterator<Item = &'a GangId>,
    promised: &BTreeSet<&Name>,
) -> Option<&'a Budget> {
    let gangs = casualties(state, victims);
    let workload_keys: BTreeSet<_> =
        gangs.iter().filter_map(|id| goes_down_with(state, id)).collect();
    let workloads =
        workload_keys.into_iter().filter_map(|workload_key| state.inventory.workload(workload_key));
    let companions = workloads.flat_map(|it| state.inventory.companions(it)).map(|pod| &**pod);
    let workers = gangs.into_iter().flat_map(|id| state.gangs.get(id).running());
    budget_against(state, workers.map(|worker| &*worker.pod).chain(companions), promised)
}

/// A budget that forbids stopping these pods, on top of the `promised` ones.
pub(crate) fn budget_against<'a, 'p>(
    state: &'a State,
    pods: impl Iterator<Item = &'p Pod>,
    promised: &BTreeSet<&Name>,
) -> Option<&'a Budget> {
    let budgets = &state.inventory.budgets;
    if budgets.is_empty() {
        return None;
    }
    // The Eviction API consults budgets for running pods only, but a pod beside running ones
    // may be running itself by then.
    let pods: Vec<_> = pods.collect();
    let any_runs = pods.iter().any(|pod| pod.phase == Phase::Running);
    let counts = |pod: &&Pod| pod.is_live() && (any_runs || pod.phase == Phase::Running);
    let is_fresh = |pod: &&Pod| !promised.contains(&pod.uid) && !state.disruptions.stops(&pod.uid);
    let mut needed: BTreeMap<&Name, (&Budget, usize)> = BTreeMap::new();
    for pod in pods.iter().copied().filter(is_fresh).filter(counts) {
        let mut covering = budgets.iter().filter(|(_, budget)| budget.covers(pod));
        let Some((key, budget)) = covering.next() else { continue };
        // It refuses outright a pod that two budgets select.
        if covering.next().is_some() {
            return Some(budget);
        }
        needed.entry(key).or_insert((budget, 0)).1 += 1;
    }
    needed.into_values().find_map(|(budget, count)| {
        let planned = promised.iter().filter_map(|uid| state.inventory.pod(uid));
        let earlier = planned.chain(state.disruptions.spent()).map(|pod| &**pod);
        let spent: BTreeSet<_> =
            earlier.filter(counts).filter(|pod| budget.covers(pod)).map(|pod| &pod.uid).collect();
        (count + spent.len() > budget.allowed).then_some(budget)
    })
}
