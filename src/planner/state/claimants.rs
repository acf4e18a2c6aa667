//! The pods that have resource claims and may use TPUs, as their watch showed them.
//!
//! The inventory has each as its claims make it out to be, which changes as those come in.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use crate::model::{DeviceNeeds, Name, Worker};

/// What a pod's claims make of it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Reading {
    Worker {
        chips: u32,
        needs: DeviceNeeds,
    },
    /// It claims no chips. That is certain once the claims themselves have been seen.
    Other {
        is_certain: bool,
    },
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Claimants {
    by_uid: BTreeMap<Name, (Arc<Worker>, Reading)>,
    /// The key of each claim and template, with the UID of a pod that names it.
    by_source: BTreeSet<(Name, Name)>,
}

impl Claimants {
    pub(crate) fn get(&self, uid: &str) -> Option<&(Arc<Worker>, Reading)> {
        self.by_uid.get(uid)
    }

    pub(crate) fn insert(&mut self, pod: Arc<Worker>, reading: Reading) {
        self.remove(&pod.uid);
        self.by_source.extend(sources(&pod));
        self.by_uid.insert(pod.uid.clone(), (pod, reading));
    }

    pub(crate) fn remove(&mut self, uid: &str) {
        if let Some((pod, _)) = self.by_uid.remove(uid) {
            for source in sources(&pod) {
                self.by_source.remove(&source);
            }
        }
    }

    pub(crate) fn uids(&self) -> Vec<Name> {
        self.by_uid.keys().cloned().collect()
    }

    /// The UIDs of the pods that name a claim or a template.
    pub(crate) fn naming(&self, key: &Name) -> Vec<Name> {
        let onwards = self.by_source.range((key.clone(), Name::default())..);
        onwards.take_while(|(of, _)| of == key).map(|(_, uid)| uid.clone()).collect()
    }
}

fn sources(pod: &Worker) -> impl Iterator<Item = (Name, Name)> {
    let sources = pod.claims.iter().flat_map(|claims| &claims.sources);
    let keys = sources.flat_map(|source| source.claim.iter().chain(&source.template));
    keys.map(|key| (key.clone(), pod.uid.clone()))
}
