//! What the fleet has, so that a question about all of it costs no search.

use std::collections::hash_map::Entry;

use ahash::{HashMap, RandomState};

use super::{Host, Labels, Name};

#[derive(Clone, Debug, Default)]
pub(super) struct Census {
    /// By accelerator.
    chips: HashMap<Name, u64>,
    /// How many hosts have each label, by its digest.
    counts: HashMap<u64, u32>,
    hasher: RandomState,
    /// How many hosts the cloud will take away, or an operator drains, at a known time.
    expiring: usize,
}

impl Census {
    /// Counts a host as it is in place of how it was.
    pub(super) fn replace(&mut self, old: Option<&Host>, new: Option<&Host>) {
        for (host, count) in
            [(new, u64::saturating_add as fn(_, _) -> _), (old, u64::saturating_sub)]
        {
            if let Some(Host { wiring: Some(wiring), chips, .. }) = host {
                let total = self.chips.entry(wiring.accelerator.clone()).or_default();
                *total = count(*total, (*chips).into());
            }
        }
        let [ended, ends] = [old, new]
            .map(|host| usize::from(host.is_some_and(|it| it.ends.or(it.drain_by).is_some())));
        self.expiring = self.expiring + ends - ended;
        let [old, new] = [old, new].map(|host| Some(&host?.labels));
        if old == new {
            return;
        }
        for label in new.into_iter().flat_map(Labels::iter) {
            *self.counts.entry(self.hasher.hash_one(label)).or_default() += 1;
        }
        for label in old.into_iter().flat_map(Labels::iter) {
            if let Entry::Occupied(mut count) = self.counts.entry(self.hasher.hash_one(label)) {
                *count.get_mut() -= 1;
                if *count.get() == 0 {
                    count.remove();
                }
            }
        }
    }

    pub(super) fn has_expiring(&self) -> bool {
        self.expiring > 0
    }

    pub(super) fn chips(&self, accelerator: &str) -> u64 {
        self.chips.get(accelerator).copied().unwrap_or(0)
    }

    /// False only if no host has it. Digests can collide.
    pub(super) fn may_have(&self, key: &str, value: &str) -> bool {
        self.counts.contains_key(&self.hasher.hash_one((key, value)))
    }
}
