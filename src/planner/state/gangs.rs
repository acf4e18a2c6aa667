//! The pods that we place, in their groups and gangs.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, LazyLock},
};

use ahash::{HashMap, HashSet};

use super::{
    gang::{Gang, Status},
    startup::Startup,
};
use crate::{
    model::{Name, Origin, Route, Time, Tracking, Worker, WorkloadKey},
    planner::{TICK, gang_id::GangId},
};

/// The pods that are divided into gangs together.
#[derive(Clone, Debug, Default)]
pub(crate) struct Group {
    pods: BTreeMap<Name, Arc<Worker>>,
    workload_key: Option<WorkloadKey>,
    size: usize,
    startup: Startup,
}

impl Group {
    /// By UID, finished pods included.
    pub(crate) fn pods(&self) -> impl Iterator<Item = &Arc<Worker>> + Clone {
        self.pods.values()
    }

    pub(crate) fn live(&self) -> impl Iterator<Item = &Arc<Worker>> {
        self.pods().filter(|pod| pod.is_live())
    }

    /// The workload of its first pod that has one.
    pub(crate) fn workload_key(&self) -> Option<&WorkloadKey> {
        self.workload_key.as_ref()
    }

    /// The pods that one replica has, or should have.
    pub(crate) fn size(&self) -> usize {
        self.size
    }

    pub(crate) fn startup(&self) -> &Startup {
        &self.startup
    }

    /// Nothing is held for the missing pods of a workload that has no live one left.
    pub(crate) fn is_wanted(&self) -> bool {
        self.live().next().is_some()
    }
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Gangs {
    groups: HashMap<Name, Group>,
    /// The groups' keys, for whatever goes through them in order.
    keys: BTreeSet<Name>,
    by_id: HashMap<GangId, Gang>,
    /// Each group's gangs, in order.
    by_group: HashMap<Name, Vec<GangId>>,
    /// The gangs that have a pod on a host.
    with_hosts: HashSet<GangId>,
    /// By UID. A finished pod stays listed under the gang that it was in.
    by_pod: HashMap<Name, GangId>,
    /// The keys of each workload's groups.
    by_workload: HashMap<WorkloadKey, BTreeSet<Name>>,
    /// The pods that are terminating on a host: their workload, the end of their grace, and their UID.
    leaving: BTreeSet<(WorkloadKey, Time, Name)>,
    /// Those on a host that we have untracked: their Job, their index, the end of their grace, and their UID.
    saving: BTreeSet<(Name, Option<u32>, Time, Name)>,
    /// The number of each controller's live pods, by its UID.
    by_owner: HashMap<Name, usize>,
}

fn departure(pod: &Worker) -> Option<(WorkloadKey, Time, Name)> {
    let gone_by = pod.gone_by.filter(|_| pod.host().is_some())?;
    Some((pod.origin.workload_key.clone()?, gone_by, pod.uid.clone()))
}

/// A pod that is only untracked counts too. Its replacement can reach us ahead of its eviction.
fn saver(pod: &Worker) -> Option<(Name, Option<u32>, Time, Name)> {
    if pod.host().is_none() || pod.tracking != Tracking::Untracked {
        return None;
    }
    let gone_by = pod.gone_by.unwrap_or(Time::NEVER - TICK);
    Some((pod.origin.owner.clone()?, pod.origin.task, gone_by, pod.uid.clone()))
}

impl Gangs {
    /// A gang that doesn't exist has no pods.
    pub(crate) fn get(&self, id: &GangId) -> &Gang {
        static EMPTY: LazyLock<Gang> = LazyLock::new(Gang::default);
        self.by_id.get(id).unwrap_or_else(|| &EMPTY)
    }

    pub(crate) fn contains(&self, id: &GangId) -> bool {
        self.by_id.contains_key(id)
    }

    /// In order.
    pub(crate) fn iter(&self) -> impl Iterator<Item = (&GangId, &Gang)> {
        let mut gangs: Vec<_> = self.by_id.iter().collect();
        gangs.sort_unstable_by_key(|(id, _)| *id);
        gangs.into_iter()
    }

    /// The gangs that have a pod on a host, in no order.
    pub(crate) fn with_hosts(&self) -> impl Iterator<Item = &GangId> {
        self.with_hosts.iter()
    }

    pub(crate) fn in_group(&self, key: &Name) -> impl Iterator<Item = (&GangId, &Gang)> + use<'_> {
        self.by_group.get(key).into_iter().flatten().map(|id| (id, self.get(id)))
    }

    /// The gangs of one replica of a group, in order.
    pub(crate) fn in_replica(&self, key: &Name, replica: u32) -> impl Iterator<Item = &GangId> {
        let ids = self.by_group.get(key).map_or(&[][..], Vec::as_slice);
        let onwards = ids.iter().skip(ids.partition_point(|id| id.replica < replica));
        onwards.take_while(move |id| id.replica == replica)
    }

    pub(crate) fn ids(&self, key: &Name) -> Vec<GangId> {
        self.in_group(key).map(|(id, _)| id.clone()).collect()
    }

    pub(crate) fn of_pod(&self, uid: &str) -> Option<&GangId> {
        self.by_pod.get(uid)
    }

    /// The pod that speaks for a gang. A replica that has none yet goes by its siblings'.
    pub(crate) fn representative(&self, id: &GangId) -> Option<&Arc<Worker>> {
        self.get(id).pods().first().or_else(|| self.group(&id.group)?.pods().next())
    }

    pub(crate) fn group(&self, key: &Name) -> Option<&Group> {
        self.groups.get(key)
    }

    pub(crate) fn groups(&self) -> impl Iterator<Item = (&Name, &Group)> {
        self.keys.iter().filter_map(|key| self.groups.get_key_value(key))
    }

    pub(crate) fn groups_from(
        &self,
        key: &Name,
    ) -> impl Iterator<Item = (&Name, &Group)> + use<'_> {
        self.keys.range(key.clone()..).filter_map(|key| self.groups.get_key_value(key))
    }

    pub(crate) fn workload_key(&self, key: &Name) -> Option<&WorkloadKey> {
        self.group(key)?.workload_key()
    }

    pub(crate) fn groups_in_workload(
        &self,
        workload_key: &WorkloadKey,
    ) -> impl Iterator<Item = (&Name, &Group)> + Clone + use<'_> {
        self.by_workload
            .get(workload_key)
            .into_iter()
            .flatten()
            .filter_map(|key| self.groups.get_key_value(key))
    }

    pub(crate) fn in_workload(
        &self,
        workload_key: &WorkloadKey,
    ) -> impl Iterator<Item = (&GangId, &Gang)> + use<'_> {
        self.groups_in_workload(workload_key).flat_map(|(key, _)| self.in_group(key))
    }

    /// How many live pods a controller has.
    pub(crate) fn owned_by(&self, uid: &Name) -> usize {
        self.by_owner.get(uid).copied().unwrap_or(0)
    }

    /// The UIDs of a workload's pods that are terminating on a host, with a grace period that
    /// outlasts `time`.
    pub(crate) fn leaving_after<'a>(
        &'a self,
        workload_key: &'a WorkloadKey,
        time: Time,
    ) -> impl Iterator<Item = &'a Name> {
        let onwards = self.leaving.range((workload_key.clone(), time, Name::default())..);
        onwards.take_while(move |(of, ..)| of == workload_key).map(|(.., uid)| uid)
    }

    /// How many untracked pods of this one's Job and index are still within their grace period.
    pub(crate) fn saving_in_place_of(&self, pod: &Worker, now: Time) -> usize {
        let Some(job) = pod.origin.owner.as_ref().filter(|_| !self.saving.is_empty()) else {
            return 0;
        };
        let at = |time| (job.clone(), pod.origin.task, time, Name::default());
        self.saving.range(at(now)..at(Time::NEVER)).count()
    }

    pub(crate) fn startup(&self, key: &Name) -> &Startup {
        self.group(key).map_or(Startup::NONE, Group::startup)
    }

    pub(crate) fn update_startup(&mut self, key: &Name, change: impl FnOnce(&mut Startup)) {
        self.groups.get_mut(key).map(|group| &mut group.startup).map(change);
    }

    pub(crate) fn update(&mut self, id: &GangId, change: impl FnOnce(&mut Status)) {
        self.by_id.get_mut(id).map(|gang| &mut gang.status).map(change);
    }

    /// The pod joins a gang when its group is next divided.
    pub(crate) fn add_pod(&mut self, pod: &Arc<Worker>) {
        let Origin { group: key, workload_key, owner, .. } = &pod.origin;
        self.remove_pod(pod);
        if let Some(owner) = owner.clone().filter(|_| pod.is_live()) {
            *self.by_owner.entry(owner).or_default() += 1;
        }
        let group = self.groups.entry(key.clone()).or_insert_with(|| {
            self.keys.insert(key.clone());
            Group::default()
        });
        // A pod can come before the owner that tells its workload.
        if let Some(workload_key) = workload_key.as_ref().filter(|_| group.workload_key.is_none()) {
            self.by_workload.entry(workload_key.clone()).or_default().insert(key.clone());
            group.workload_key = Some(workload_key.clone());
        }
        group.pods.insert(pod.uid.clone(), pod.clone());
        self.leaving.extend(departure(pod));
        self.saving.extend(saver(pod));
    }

    /// True if it was in its group.
    pub(crate) fn remove_pod(&mut self, pod: &Worker) -> bool {
        if let Some(departure) = departure(pod) {
            self.leaving.remove(&departure);
        }
        if let Some(saver) = saver(pod) {
            self.saving.remove(&saver);
        }
        let old = self.groups.get_mut(&pod.origin.group).and_then(|it| it.pods.remove(&pod.uid));
        let Some(old) = old else { return false };
        if let Some(owner) = old.origin.owner.as_ref().filter(|_| old.is_live()) {
            match self.by_owner.get_mut(owner) {
                Some(count @ 2..) => *count -= 1,
                _ => _ = self.by_owner.remove(owner),
            }
        }
        true
    }

    pub(super) fn forget_pod(&mut self, uid: &Name) {
        self.by_pod.remove(uid);
    }

    /// Notes the group's size, and which of its replicas have been on a slice.
    pub(super) fn note_progress(&mut self, key: &Name, size: usize) {
        let Some(group) = self.groups.get_mut(key) else { return };
        group.size = size;
        let Some(replica) = group.pods.values().find_map(|pod| pod.origin.replica) else { return };
        group.startup.set_replicas(if replica.together.unwrap_or(size > 1) {
            replica.count
        } else {
            0
        });
        for pod in group.pods.values() {
            let was_evicted = pod.tracking == Tracking::Untracked && !pod.is_live();
            if pod.route != Route::Scout
                && !was_evicted
                && pod.replica() < replica.count
                && (pod.is_bound() || pod.host().is_some())
            {
                group.startup.mark_started(pod.replica());
            }
        }
    }

    /// As [`Gang::set_pods`].
    pub(super) fn replace(
        &mut self,
        id: &GangId,
        pods: Vec<Arc<Worker>>,
        is_finishing: bool,
    ) -> bool {
        for pod in &pods {
            if self.by_pod.get(&pod.uid) != Some(id) {
                self.by_pod.insert(pod.uid.clone(), id.clone());
            }
        }
        if !pods.iter().any(|pod| pod.host().is_some()) {
            self.with_hosts.remove(id);
        } else if !self.with_hosts.contains(id) {
            self.with_hosts.insert(id.clone());
        }
        self.entry(id).set_pods(pods, is_finishing)
    }

    /// A replica can have a claim before it has pods.
    pub(super) fn begin_claim(&mut self, id: &GangId) {
        self.entry(id).status.begin_claim();
    }

    fn entry(&mut self, id: &GangId) -> &mut Gang {
        self.by_id.entry(id.clone()).or_insert_with(|| {
            // Most groups have one gang.
            let ids =
                self.by_group.entry(id.group.clone()).or_insert_with(|| Vec::with_capacity(1));
            ids.insert(ids.partition_point(|other| other < id), id.clone());
            Gang::default()
        })
    }

    pub(super) fn remove(&mut self, id: &GangId) {
        self.by_id.remove(id);
        if let Some(ids) = self.by_group.get_mut(&id.group)
            && let Ok(position) = ids.binary_search(id)
        {
            ids.remove(position);
            if ids.is_empty() {
                self.by_group.remove(&id.group);
            }
        }
        self.with_hosts.remove(id);
    }

    /// Removes a group that has no pods.
    pub(super) fn prune(&mut self, key: &Name) {
        if self.group(key).is_some_and(|group| group.pods.is_empty())
            && self.keys.remove(key)
            && let Some(workload_key) = self.groups.remove(key).and_then(|group| group.workload_key)
            && self
                .by_workload
                .get_mut(&workload_key)
                .is_some_and(|keys| keys.remove(key) && keys.is_empty())
        {
            self.by_workload.remove(&workload_key);
        }
    }

    pub(super) fn check(&self) {
        for (id, gang) in &self.by_id {
            let group = self.group(&id.group);
            for pod in gang.pods() {
                assert_eq!(self.of_pod(&pod.uid), Some(id), "{} is in two gangs", pod.name);
                assert!(
                    group.is_some_and(|it| it.pods.contains_key(&pod.uid)),
                    "{} is in no group",
                    pod.name
                );
            }
        }
    }
}
