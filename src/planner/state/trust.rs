//! Where the webhook has kept tenants from writing our marks, and whose marks may be forged.

use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
    sync::Arc,
    time::Duration,
};

use crate::{
    model::{AnyPod, Name, Worker},
    planner::clock::Uptime,
};

/// How long the API server and our watches may disagree on whether a namespace is selected.
pub(crate) const SELECTION_LAG: Duration = Duration::from_secs(3);

/// The namespaces in which only we have written marks, or `None` if that is all of them.
pub type Guarded = Option<BTreeSet<Name>>;

#[derive(Clone, Debug, Default)]
pub(crate) struct Trust {
    guarded: Guarded,
    /// Namespaces that are selected and not yet guarded, and since when.
    entering: BTreeMap<Name, Uptime>,
    /// Namespaces that have entered or left since their pods were last looked at.
    crossed: BTreeSet<Name>,
    /// By UID, the namespace of each pod that has marks from a time when that was not guarded.
    suspects: BTreeMap<Name, Name>,
    /// By group, the pods that were placed before their namespace was ours, and are in no gang.
    incumbents: BTreeMap<Name, BTreeSet<Name>>,
}

impl Trust {
    pub(crate) fn recall(&mut self, guarded: Guarded) {
        self.guarded = guarded;
    }

    /// What the next decider may rely on. It would take a suspect's marks for ours.
    pub(crate) fn to_record(&self) -> Guarded {
        let mut guarded = self.guarded.clone()?;
        for namespace in self.suspects.values() {
            guarded.remove(namespace);
        }
        Some(guarded)
    }

    pub(crate) fn guards_all(&self) -> bool {
        self.guarded.is_none()
    }

    /// Whether a mark on this pod can only be ours.
    pub(crate) fn trusts(&self, namespace: &Name, uid: &Name) -> bool {
        self.guarded.as_ref().is_none_or(|it| it.contains(namespace))
            && !self.suspects.contains_key(uid)
    }

    /// Takes the marks that can't be trusted off a new copy of a pod.
    pub(crate) fn screen(&mut self, uid: &Name, pod: &mut Option<AnyPod>) {
        match pod {
            Some(AnyPod::Worker(pod)) if pod.is_marked() && !self.trusts(&pod.namespace, uid) => {
                self.suspects.insert(uid.clone(), pod.namespace.clone());
                Arc::make_mut(pod).unmark();
            }
            _ => drop(self.suspects.remove(uid)),
        }
    }

    pub(crate) fn suspects(&self) -> impl Iterator<Item = &Name> {
        self.suspects.keys()
    }

    /// Takes the namespaces that are selected now. True if any may have stopped being guarded.
    pub(crate) fn select(&mut self, selected: &BTreeSet<Name>, now: Uptime) -> bool {
        // With no record, the webhook has covered every namespace until now.
        let Some(guarded) = &mut self.guarded else {
            self.guarded = Some(selected.clone());
            return true;
        };
        let has_shrunk = guarded.extract_if(.., |it| !selected.contains(it)).count() > 0;
        self.entering.retain(|namespace, _| selected.contains(namespace));
        for namespace in selected.difference(guarded) {
            self.entering.entry(namespace.clone()).or_insert(now);
        }
        let entered = self.entering.extract_if(.., |_, since| *since + SELECTION_LAG <= now);
        guarded.extend(entered.map(|(namespace, _)| namespace));
        has_shrunk
    }

    /// For a webhook that covers every namespace: stops listing them, once all are clean.
    pub(crate) fn guard_all_if_clean(&mut self) {
        if self.entering.is_empty() && self.suspects.is_empty() {
            self.guarded = None;
        }
    }

    pub(crate) fn note_crossing(&mut self, namespace: &Name) {
        self.crossed.insert(namespace.clone());
    }

    pub(crate) fn has_crossings(&self) -> bool {
        !self.crossed.is_empty()
    }

    pub(crate) fn take_crossings(&mut self) -> BTreeSet<Name> {
        mem::take(&mut self.crossed)
    }

    pub(crate) fn add_incumbent(&mut self, pod: &Worker) {
        self.incumbents.entry(pod.origin.group.clone()).or_default().insert(pod.uid.clone());
    }

    pub(crate) fn remove_incumbent(&mut self, pod: &Worker) {
        let group = &pod.origin.group;
        if self.incumbents.get_mut(group).is_some_and(|it| it.remove(&pod.uid) && it.is_empty()) {
            self.incumbents.remove(group);
        }
    }

    pub(crate) fn take_incumbents(&mut self, group: &Name) -> BTreeSet<Name> {
        self.incumbents.remove(group).unwrap_or_default()
    }
}
