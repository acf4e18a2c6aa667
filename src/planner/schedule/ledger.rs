//! The chips that each queue holds.

use std::collections::{BTreeMap, BTreeSet};

use ahash::{HashMap, HashSet};

use crate::{
    model::{Name, Shape},
    planner::{
        Site,
        gang_id::GangId,
        state::{Account, KeptSlices, State},
    },
};

/// In chips.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Holding {
    /// In its gangs' claims, and in slices that are kept for its workloads.
    pub(crate) held: u64,
    /// Under pods that are to go, and still run. They count only against its limit.
    pub(crate) leaving: u64,
    /// The lowest priority among its gangs that hold a slice.
    pub(super) lowest: Option<i32>,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Ledger {
    accounts: HashMap<Account, Holding>,
    /// The gangs that have a claim, and are giving it up.
    going: HashSet<GangId>,
}

/// What an entry of the queue would add to the ledger.
#[derive(Clone, Debug)]
pub(super) struct Stake {
    pub(super) queue: Name,
    /// By accelerator: the chips of its slices and of the parts that start with it.
    pub(super) chips: BTreeMap<Name, u64>,
    /// Its further slices, whose size depends on where they go.
    pub(super) unsized_slices: u64,
    /// By accelerator: the chips that are counted as its own already.
    pub(super) own: BTreeMap<Name, u64>,
}

impl Stake {
    /// The chips that it would add, on slices like this one.
    pub(super) fn need(&self, accelerator: &Name, slice_chips: u64) -> u64 {
        let [sized, own] = [&self.chips, &self.own].map(|it| *it.get(accelerator).unwrap_or(&0));
        sized.saturating_add(self.unsized_slices.saturating_mul(slice_chips)).saturating_sub(own)
    }
}

pub(super) fn chips(shape: &Shape) -> u64 {
    shape.topology.chips().into()
}

impl Ledger {
    /// From every claim, the kept slices, and the pods that preemptors have asked to go.
    pub(super) fn new<'a>(
        state: &State,
        claims: impl Iterator<Item = (&'a GangId, &'a Site)>,
        kept: &KeptSlices,
        victims: &BTreeSet<&Name>,
    ) -> Self {
        let mut ledger = Self::default();
        for (id, site) in claims {
            let is_victim = || state.gangs.get(id).running().any(|pod| victims.contains(&pod.uid));
            if state.is_going(id) || (!victims.is_empty() && is_victim()) {
                ledger.going.insert(id.clone());
            } else {
                ledger.add(state, id, site);
            }
        }
        for kept in kept.iter() {
            let account = state.account(kept.unit.namespace(), &kept.site.shape.accelerator);
            ledger.accounts.entry(account).or_default().held += chips(&kept.site.shape);
        }
        // An eviction can be called off, and the gang then has its whole slice again.
        let victims = victims.iter().filter_map(|uid| state.gangs.of_pod(uid));
        let leavers: HashSet<_> =
            victims.chain(&ledger.going).chain(state.disruptions.vacating().keys()).collect();
        for pod in leavers.into_iter().filter_map(|id| state.gangs.get(id).running().next()) {
            if let Some(Site { shape, .. }) = Site::under(&state.inventory, pod) {
                let account = state.account(&pod.namespace, &shape.accelerator);
                ledger.accounts.entry(account).or_default().leaving += chips(&shape);
            }
        }
        ledger
    }

    pub(super) fn add(&mut self, state: &State, id: &GangId, site: &Site) {
        let Some(pod) = state.gangs.representative(id) else { return };
        let account = state.account(&pod.namespace, &site.shape.accelerator);
        let holding = self.accounts.entry(account).or_default();
        holding.held += chips(&site.shape);
        holding.lowest = Some(holding.lowest.map_or(pod.priority, |it| it.min(pod.priority)));
    }

    pub(crate) fn of(&self, account: &Account) -> Holding {
        self.accounts.get(account).copied().unwrap_or_default()
    }

    /// In no order.
    pub(crate) fn iter(&self) -> impl Iterator<Item = (&Account, &Holding)> {
        self.accounts.iter()
    }

    /// Whether a gang's claim, if it has one, counts as held.
    pub(crate) fn counts(&self, id: &GangId) -> bool {
        !self.going.contains(id)
    }
}
