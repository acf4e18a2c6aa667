//! Holds: empty slices that wait for a workload whose pods are yet to come.

use std::{collections::BTreeMap, sync::Arc};

use ahash::HashMap;

use super::places::Tenure;
use crate::{
    model::{Name, Time, Worker, WorkloadKey},
    planner::{Placement, clock::Uptime, gang_id::GangId},
};

#[derive(Clone, Debug)]
pub(crate) struct Hold {
    pub(crate) workload_key: WorkloadKey,
    /// Tells a workload from a later one of the same name.
    pub(crate) uid: Name,
    pub(crate) placement: Placement,
    pub(crate) purpose: Purpose,
    /// Its workload's, or [`Self::PROTECTED`].
    pub(crate) priority: i32,
    pub(crate) tenure: Tenure,
    /// When it will have left the slice for good, if its run limit is known.
    pub(crate) leaves_at: Option<Time>,
    pub(crate) until: Uptime,
    /// Set for a move.
    pub(crate) departure: Option<Departure>,
    /// For a restart that this decider saw begin: the gang, and a pod like those that will return.
    pub(crate) last_pod: Option<(GangId, Arc<Worker>)>,
}

/// Where a gang moves from.
#[derive(Clone, Debug)]
pub(crate) struct Departure {
    /// The first host of its slice.
    pub(crate) host: Name,
    /// Since when the destination has been held.
    pub(crate) since: Uptime,
}

impl Hold {
    /// The priority of a slice that nobody may take, since nobody could preempt its workload.
    pub(crate) const PROTECTED: i32 = i32::MAX;

    /// Whether it is the destination of a move from this slice.
    pub(crate) fn departs_from(&self, slice: &Placement) -> bool {
        self.departure.as_ref().is_some_and(|it| slice.contains(&it.host))
    }
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, serde::Deserialize,
)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Purpose {
    /// Its gang is coming back.
    Restart,
    /// Its gang is to be stopped on another slice, or has been.
    Move,
    /// A replicated job that starts with others has no pods yet.
    Start,
}

/// A host is in at most one.
#[derive(Clone, Debug, Default)]
pub(crate) struct Holds {
    /// By workload and first host.
    by_workload: BTreeMap<(WorkloadKey, Name), Hold>,
    by_host: HashMap<Name, (WorkloadKey, Name)>,
}

impl Holds {
    pub(crate) fn iter(&self) -> impl Iterator<Item = &Hold> {
        self.by_workload.values()
    }

    pub(crate) fn of_host(&self, host: &str) -> Option<&Hold> {
        self.by_workload.get(self.by_host.get(host)?)
    }

    pub(crate) fn of_workload<'a>(
        &'a self,
        workload_key: &'a WorkloadKey,
    ) -> impl Iterator<Item = &'a Hold> {
        let onwards =
            self.by_workload.range((workload_key.clone(), Name::default())..).map(|(_, hold)| hold);
        onwards.take_while(move |hold| hold.workload_key == *workload_key)
    }

    pub(super) fn insert(&mut self, hold: Hold) {
        let Some(first) = hold.placement.hosts.first() else { return };
        let key = (hold.workload_key.clone(), first.clone());
        for host in &hold.placement.hosts {
            self.remove(host);
            self.by_host.insert(host.clone(), key.clone());
        }
        self.by_workload.insert(key, hold);
    }

    /// Removes the one that a host is in.
    pub(super) fn remove(&mut self, host: &str) {
        let hold = self.by_host.get(host).and_then(|key| self.by_workload.remove(key));
        for host in hold.iter().flat_map(|hold| &hold.placement.hosts) {
            self.by_host.remove(host);
        }
    }
}
