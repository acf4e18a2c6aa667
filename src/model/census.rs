//! Which labels occur in the fleet, so that a selector which no host meets costs no search.

use std::collections::hash_map::Entry;

use ahash::{HashMap, RandomState};

use super::Labels;

/// How many hosts have each label, by its digest.
#[derive(Debug, Default)]
pub(super) struct Census {
    counts: HashMap<u64, u32>,
    hasher: RandomState,
}

impl Census {
    /// Counts a host's new labels in place of its old ones.
    pub(super) fn replace(&mut self, old: Option<&Labels>, new: Option<&Labels>) {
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

    /// False only if no host has it. Digests can collide.
    pub(super) fn may_have(&self, key: &str, value: &str) -> bool {
        self.counts.contains_key(&self.hasher.hash_one((key, value)))
    }
}
