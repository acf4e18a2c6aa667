//! What preemption costs, and whether disruption budgets allow it.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use super::{Gang, GangId, Planner};
use crate::model::{Budget, Name, Phase, Pod, Time, Worker};

/// The harm done to a set of victims. Less is better, and no victims is least.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Toll {
    /// The highest priority among those that have running pods.
    priority: Option<i32>,
    chips: u64,
    /// The age of the oldest, so that the youngest work is lost.
    age: Option<Reverse<Time>>,
    /// Gangs that lose a slice without losing work: they had not started, or were leaving.
    displaced: usize,
}

impl Toll {
    /// The harm of displacing one gang.
    pub(super) fn of(gang: &Gang) -> Self {
        let of_pod = |pod: &Arc<Worker>| Self {
            priority: Some(pod.priority),
            chips: pod.chips.into(),
            age: Some(Reverse(pod.created)),
            displaced: 0,
        };
        gang.running().map(of_pod).fold(Self { displaced: 1, ..Self::default() }, Self::and)
    }

    fn and(self, other: Self) -> Self {
        Self {
            priority: self.priority.max(other.priority),
            chips: self.chips + other.chips,
            age: self.age.max(other.age),
            displaced: self.displaced + other.displaced,
        }
    }
}

impl Planner {
    /// Whether a gang of this priority may take the slice of `victim`.
    pub(super) fn may_displace(&self, victim: &GangId, priority: i32) -> bool {
        let (Some(gang), Some(group)) = (self.gangs.get(victim), self.groups.get(&victim.group))
        else {
            return false;
        };
        let theirs = gang.priority().or_else(|| group.pods.values().map(|pod| pod.priority).max());
        // Replicas that are starting together would be left with only some of their slices.
        let assembling = group.assembly.is_open() && self.has_begun(&victim.group);
        theirs.is_some_and(|theirs| theirs < priority)
            && gang.reservation.is_none()
            && !assembling
            && !self.is_landing(gang)
    }

    pub(super) fn toll<'a>(&self, victims: impl IntoIterator<Item = &'a GangId>) -> Toll {
        let gangs = victims.into_iter().filter_map(|id| self.gangs.get(id));
        gangs.map(|gang| gang.toll).fold(Toll::default(), Toll::and)
    }

    /// The pods that preempting these gangs evicts.
    pub(super) fn casualties<'a>(
        &'a self,
        victims: impl IntoIterator<Item = &'a GangId>,
    ) -> impl Iterator<Item = &'a Pod> {
        let gangs = victims.into_iter().filter_map(|id| self.gangs.get(id));
        gangs.flat_map(Gang::running).map(|worker| &*worker.pod)
    }

    /// The pods that earlier preemptions will evict, and that no budget has counted yet.
    pub(super) fn promised_evictions(&self) -> BTreeSet<&Name> {
        let claims = self.gangs.values().filter_map(|gang| gang.claim.as_ref());
        claims.flat_map(|claim| claim.victims.iter().flatten()).collect()
    }

    /// A budget that would stop some of these evictions, on top of those already promised.
    pub(super) fn broken_budget<'a>(
        &'a self,
        victims: impl IntoIterator<Item = &'a GangId>,
        promised: &BTreeSet<&Name>,
    ) -> Option<&'a Budget> {
        // The Eviction API consults budgets for running pods only, but a pod beside running ones
        // may be running itself by then.
        let casualties: Vec<_> = self.casualties(victims).collect();
        let any_runs = casualties.iter().any(|pod| pod.phase == Phase::Running);
        let counts = |pod: &&Pod| pod.is_live() && (any_runs || pod.phase == Phase::Running);
        let budgets = &self.inventory.budgets;
        let mut needed: BTreeMap<&Name, usize> = BTreeMap::new();
        let fresh = casualties.into_iter().filter(|pod| !promised.contains(&pod.uid));
        for pod in fresh.filter(counts) {
            let mut covering = budgets.iter().filter(|(_, budget)| budget.covers(pod));
            let Some((key, budget)) = covering.next() else { continue };
            // It refuses outright a pod that two budgets select.
            if covering.next().is_some() {
                return Some(budget);
            }
            *needed.entry(key).or_default() += 1;
        }
        let earlier = || promised.iter().filter_map(|uid| self.inventory.pod(uid)).map(|p| &**p);
        needed.into_iter().map(|(key, count)| (&budgets[key], count)).find_map(|(budget, count)| {
            let spent = earlier().filter(counts).filter(|pod| budget.covers(pod)).count();
            (count + spent > budget.allowed).then_some(budget)
        })
    }
}
