//! What we know of pods from schedulers' calls, which can run ahead of the watch or behind it.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use crate::{
    model::{Name, Worker},
    planner::clock::Uptime,
};

/// How long the watch may trail a scheduler's word about a pod, or the reverse.
const WATCH_LAG: Duration = Duration::from_mins(1);
/// A scheduler that has pods to try asks more often than this.
const PAUSE: Duration = Duration::from_secs(1);

#[derive(Clone, Debug, Default)]
pub(crate) struct Routing {
    /// Schedulers of other names that have asked us about a pod.
    callers: BTreeSet<Name>,
    /// By group: the scheduler of another name that asked an earlier decider about it.
    earlier_callers: BTreeMap<Name, Name>,
    /// The first and the last of the latest filter calls that came without a pause.
    calls: Option<(Uptime, Uptime)>,
    /// Pods that a scheduler has shown us and the watch has not, and when.
    unconfirmed: BTreeMap<Name, Uptime>,
    /// Pods that have gone without completing, and when. A late filter call must not bring them back.
    deleted: BTreeMap<Name, Uptime>,
    /// Pods behind our gate that we don't place.
    to_ungate: BTreeSet<Name>,
    /// Pods on hosts that we did not place.
    unplaced: BTreeSet<Name>,
    /// The pods that have come before their owners, as the owner's UID and the pod's.
    ownerless: BTreeSet<(Name, Name)>,
}

impl Routing {
    pub(super) fn asks_us(&self, scheduler: &Name, pod: &Worker) -> bool {
        self.callers.contains(scheduler)
            || self.earlier_callers.get(&pod.origin.group) == Some(scheduler)
    }

    /// True if it had not called before.
    pub(crate) fn add_caller(&mut self, scheduler: &Name) -> bool {
        self.callers.insert(scheduler.clone())
    }

    pub(crate) fn note_call(&mut self, now: Uptime) {
        self.calls = Some((self.busy_since(now).unwrap_or(now), now));
    }

    /// Since when a scheduler has been asking about one pod after another, if it still is.
    pub(crate) fn busy_since(&self, now: Uptime) -> Option<Uptime> {
        self.calls.filter(|&(_, last)| now < last + PAUSE).map(|(first, _)| first)
    }

    pub(crate) fn inherit_callers(&mut self, by_group: BTreeMap<Name, Name>) {
        self.earlier_callers = by_group;
    }

    pub(crate) fn is_unconfirmed(&self, uid: &Name) -> bool {
        self.unconfirmed.contains_key(uid)
    }

    pub(crate) fn await_watch(&mut self, uid: &Name, now: Uptime) {
        self.unconfirmed.insert(uid.clone(), now);
    }

    /// True if the watch had yet to show it.
    pub(crate) fn confirm(&mut self, uid: &Name) -> bool {
        self.unconfirmed.remove(uid).is_some()
    }

    pub(crate) fn is_deleted(&self, uid: &Name) -> bool {
        self.deleted.contains_key(uid)
    }

    pub(crate) fn mark_deleted(&mut self, uid: &Name, now: Uptime) {
        self.deleted.insert(uid.clone(), now);
    }

    pub(crate) fn to_ungate(&self) -> &BTreeSet<Name> {
        &self.to_ungate
    }

    pub(crate) fn set_to_ungate(&mut self, uid: &Name, is_due: bool) {
        if is_due {
            self.to_ungate.insert(uid.clone())
        } else {
            self.to_ungate.remove(uid)
        };
    }

    pub(crate) fn unplaced(&self) -> impl Iterator<Item = &Name> {
        self.unplaced.iter()
    }

    pub(crate) fn set_unplaced(&mut self, uid: &Name, is_so: bool) {
        if is_so {
            self.unplaced.insert(uid.clone())
        } else {
            self.unplaced.remove(uid)
        };
    }

    pub(crate) fn set_ownerless(&mut self, pod: &Worker, is_so: bool) {
        let Some(key) = pod.origin.owner.clone().map(|owner| (owner, pod.uid.clone())) else {
            return;
        };
        if is_so {
            self.ownerless.insert(key)
        } else {
            self.ownerless.remove(&key)
        };
    }

    /// The UIDs of the pods that have come before this owner.
    pub(crate) fn awaiting(&self, owner: &Name) -> Vec<Name> {
        let onwards = self.ownerless.range((owner.clone(), Name::default())..);
        onwards.take_while(|(of, _)| of == owner).map(|(_, uid)| uid.clone()).collect()
    }

    /// Forgets what is old, and returns the pods that the watch never showed.
    pub(crate) fn expire(
        &mut self,
        group_exists: impl Fn(&Name) -> bool,
        now: Uptime,
    ) -> Vec<Name> {
        self.earlier_callers.retain(|group, _| group_exists(group));
        self.deleted.retain(|_, since| now < *since + WATCH_LAG);
        self.unconfirmed
            .extract_if(.., |_, since| *since + WATCH_LAG <= now)
            .map(|(uid, _)| uid)
            .collect()
    }
}
