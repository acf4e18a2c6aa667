//! Holds: empty slices that wait for a workload whose pods are yet to come.

use std::collections::BTreeMap;

use ahash::HashMap;

use super::places::Tenure;
use crate::{
    model::{Name, Time, Unit},
    planner::{Site, clock::Uptime},
};

#[derive(Clone, Debug)]
pub(crate) struct KeptSlice {
    pub(crate) unit: Unit,
    /// Tells a workload from a later one of the same name.
    pub(crate) uid: Name,
    pub(crate) site: Site,
    pub(crate) purpose: Purpose,
    /// Its workload's, or [`Self::PROTECTED`].
    pub(crate) priority: i32,
    pub(crate) tenure: Tenure,
    /// When it will have left the slice for good, if its run limit is known.
    pub(crate) leaves_at: Option<Time>,
    pub(crate) until: Uptime,
}

impl KeptSlice {
    /// The priority of a slice that nobody may take, since nobody could preempt its workload.
    pub(crate) const PROTECTED: i32 = i32::MAX;
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, serde::Deserialize,
)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Purpose {
    /// Its gang is coming back.
    Restart,
    /// Its gang has lost a host elsewhere, and is being stopped there.
    Move,
    /// A replicated job that starts with others has no pods yet.
    Start,
}

/// A host is in at most one.
#[derive(Clone, Debug, Default)]
pub(crate) struct KeptSlices {
    /// By unit and first host.
    by_unit: BTreeMap<(Unit, Name), KeptSlice>,
    by_host: HashMap<Name, (Unit, Name)>,
}

impl KeptSlices {
    pub(crate) fn iter(&self) -> impl Iterator<Item = &KeptSlice> {
        self.by_unit.values()
    }

    pub(crate) fn of_host(&self, host: &str) -> Option<&KeptSlice> {
        self.by_unit.get(self.by_host.get(host)?)
    }

    pub(crate) fn of_unit<'a>(&'a self, unit: &'a Unit) -> impl Iterator<Item = &'a KeptSlice> {
        let onwards = self.by_unit.range((unit.clone(), Name::default())..).map(|(_, kept)| kept);
        onwards.take_while(move |kept| kept.unit == *unit)
    }

    pub(super) fn insert(&mut self, kept: KeptSlice) {
        let Some(first) = kept.site.hosts.first() else { return };
        let key = (kept.unit.clone(), first.clone());
        for host in &kept.site.hosts {
            self.remove(host);
            self.by_host.insert(host.clone(), key.clone());
        }
        self.by_unit.insert(key, kept);
    }

    /// Removes the one that a host is in.
    pub(super) fn remove(&mut self, host: &str) {
        let kept = self.by_host.get(host).and_then(|key| self.by_unit.remove(key));
        for host in kept.iter().flat_map(|kept| &kept.site.hosts) {
            self.by_host.remove(host);
        }
    }
}
