//! Hosts, filed under each slice and partition that their labels name.

use std::collections::{BTreeMap, BTreeSet};

use super::{Host, Name, Shape, SliceId};

/// The hosts of each slice or partition of one shape.
pub type Slices = BTreeMap<SliceId, BTreeSet<Name>>;

/// A slice or partition, and its hosts.
pub type Listing<'a> = (&'a SliceId, &'a BTreeSet<Name>);

/// A slice or shape is listed only while it has a host.
#[derive(Clone, Debug, Default)]
pub struct Directory(BTreeMap<Shape, Slices>);

impl Directory {
    pub(super) fn add(&mut self, host: &Host) {
        for (shape, id) in host.memberships() {
            let slices = self.0.entry(shape).or_default();
            slices.entry(id.clone()).or_default().insert(host.name.clone());
        }
    }

    pub(super) fn remove(&mut self, host: &Host) {
        for (shape, id) in host.memberships() {
            let Some(slices) = self.0.get_mut(&shape) else { continue };
            if slices.get_mut(id).is_some_and(|hosts| hosts.remove(&host.name) && hosts.is_empty())
            {
                slices.remove(id);
            }
            if slices.is_empty() {
                self.0.remove(&shape);
            }
        }
    }

    pub fn shapes(&self) -> impl Iterator<Item = &Shape> {
        self.0.keys()
    }

    pub fn slices(&self, shape: &Shape) -> &Slices {
        static NONE: Slices = Slices::new();
        self.0.get(shape).unwrap_or(&NONE)
    }
}
