//! What Kueue has admitted, and which pods that covers.
//!
//! A Workload of Kueue's is owned by the object that a user submitted, which can be several owners
//! above the pods: an AppWrapper makes a RayJob, which makes a RayCluster, which makes them.

use std::iter;

use ahash::HashMap;

use super::{Name, Worker, owner::Owners};

/// Owner references can be made to go in a circle.
const LONGEST_CHAIN: usize = 8;

#[derive(Clone, Debug, Default)]
pub(super) struct Admissions {
    /// The keys of each admitted Workload, by its UID.
    by_uid: HashMap<Name, Vec<Name>>,
    /// How many admitted Workloads have each key.
    admitted: HashMap<Name, usize>,
    /// The controller of each object that is followed only for that, by UID.
    links: HashMap<Name, Name>,
}

impl Admissions {
    pub(super) fn set(&mut self, uid: Name, keys: Option<Vec<Name>>) {
        for key in self.by_uid.remove(&uid).into_iter().flatten() {
            if let Some(count) = self.admitted.remove(&key).filter(|&count| count > 1) {
                self.admitted.insert(key, count - 1);
            }
        }
        let Some(keys) = keys else { return };
        for key in &keys {
            *self.admitted.entry(key.clone()).or_default() += 1;
        }
        self.by_uid.insert(uid, keys);
    }

    pub(super) fn set_link(&mut self, uid: Name, controller: Option<Name>) {
        match controller {
            Some(controller) => self.links.insert(uid, controller),
            None => self.links.remove(&uid),
        };
    }

    pub(super) fn is_empty(&self) -> bool {
        self.admitted.is_empty()
    }

    /// Whether a pod, or anything above it, has been admitted. `workload` is its workload's UID.
    pub(super) fn cover(&self, pod: &Worker, workload: Option<&Name>, owners: &Owners) -> bool {
        let has = |key: &Name| self.admitted.contains_key(&*format!("{}/{key}", pod.namespace));
        let chain = |first: Option<&Name>| -> Vec<Name> {
            let parent = |uid: &Name| match owners.get(uid) {
                Some(owner) => owner.parent.clone(),
                None => self.links.get(uid).cloned(),
            };
            iter::successors(first.cloned(), parent).take(LONGEST_CHAIN).collect()
        };
        let above = chain(pod.origin.owner.as_ref());
        // Only where the chain leaves the kinds that are followed do the pod's own marks count.
        let is_cut_short = above.last().is_some_and(|top| owners.get(top).is_none());
        has(&pod.uid)
            || above.iter().chain(&chain(workload)).any(has)
            || (is_cut_short && pod.admitted_as.iter().any(has))
    }
}
