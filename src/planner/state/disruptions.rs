//! The table of open disruptions: every stop that we have begun and not yet seen through.
//!
//! `lifecycle::disruption` opens, advances and closes them. This only keeps them and their indexes.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use ahash::HashMap;

use crate::{
    model::{Name, Pod, Tracking, WorkloadKey},
    planner::{Placement, clock::Uptime, gang_id::GangId},
};

/// How long a budget's status may go on allowing for a pod that has been stopped. A suspend deletes
/// pods without asking, and the budget's controller catches up afterwards.
const BUDGET_LAG: Duration = Duration::from_secs(2);
/// How long a write that is no longer asked for may still arrive.
const WRITE_LAG: Duration = Duration::from_secs(10);

/// What stops together.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Target {
    Workload(WorkloadKey),
    Gang(GangId),
    /// Some pods of a gang that do no work with the rest, such as one that landed on a wrong slice.
    Pods(GangId),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum StopStep {
    /// The cluster doesn't show a suspend of ours yet.
    Suspending,
    /// Its pods are untracked, and evicted once all of them are.
    Evicting,
    /// The workload's pods are leaving.
    Draining {
        is_suspended: bool,
    },
    Resuming,
}

#[derive(Clone, Debug)]
#[expect(clippy::struct_excessive_bools, reason = "these facts are independent")]
pub(crate) struct Disruption {
    step: StopStep,
    step_began: Uptime,
    /// The text for the event "requeued for …".
    purpose: Name,
    /// Whether it is for the workload's own good, so that its other slices are held for it.
    is_repair: bool,
    /// The pods that are still live, by UID.
    pods: BTreeMap<Name, Arc<Pod>>,
    /// The gangs that have had pods in it.
    gangs: BTreeSet<GangId>,
    /// When a preemptor or a repair last needed it.
    wanted_at: Uptime,
    /// Once one pod has gone its peers will crash, so the stop is finished even if nobody needs it.
    has_lost_pod: bool,
    /// Whether we have untracked a pod of it, so that its Job counts no retry.
    has_untracked: bool,
    /// Whether its pods are deleted and not evicted, so that no budget can refuse.
    ignores_budgets: bool,
}

impl Disruption {
    pub(crate) fn new(step: StopStep, purpose: Name, is_repair: bool, now: Uptime) -> Self {
        let (pods, gangs) = Default::default();
        let (step_began, wanted_at) = (now, now);
        let (has_lost_pod, has_untracked) = (false, false);
        Self {
            step,
            step_began,
            purpose,
            is_repair,
            pods,
            gangs,
            wanted_at,
            has_lost_pod,
            has_untracked,
            ignores_budgets: false,
        }
    }

    pub(crate) fn step(&self) -> StopStep {
        self.step
    }

    pub(crate) fn step_began(&self) -> Uptime {
        self.step_began
    }

    pub(crate) fn enter(&mut self, step: StopStep, now: Uptime) {
        (self.step, self.step_began) = (step, now);
    }

    pub(crate) fn purpose(&self) -> &Name {
        &self.purpose
    }

    pub(crate) fn is_repair(&self) -> bool {
        self.is_repair
    }

    pub(crate) fn pods(&self) -> impl Iterator<Item = &Name> + Clone {
        self.pods.keys()
    }

    pub(crate) fn gangs(&self) -> &BTreeSet<GangId> {
        &self.gangs
    }

    pub(crate) fn wanted_at(&self) -> Uptime {
        self.wanted_at
    }

    pub(crate) fn mark_wanted(&mut self, now: Uptime) {
        self.wanted_at = now;
    }

    pub(crate) fn has_lost_pod(&self) -> bool {
        self.has_lost_pod
    }

    pub(crate) fn has_untracked(&self) -> bool {
        self.has_untracked
    }

    pub(crate) fn ignores_budgets(&self) -> bool {
        self.ignores_budgets
    }

    pub(crate) fn ignore_budgets(&mut self) {
        self.ignores_budgets = true;
    }

    pub(crate) fn mark_pod_lost(&mut self) {
        self.has_lost_pod = true;
    }

    /// Whether it has taken effect, so that it can no longer be called off for nothing.
    pub(crate) fn has_begun(&self) -> bool {
        match self.step {
            StopStep::Suspending => false,
            StopStep::Evicting => self.has_lost_pod,
            StopStep::Draining { .. } | StopStep::Resuming => true,
        }
    }
}

/// A slice that a gang is being stopped on, and will not return to.
///
/// It gives the gang no right to the hosts, and yields to any claim. It only keeps the hosts from
/// being free while the stop may yet be called off.
#[derive(Clone, Debug)]
pub(crate) struct Vacating {
    pub(crate) placement: Placement,
    pub(crate) since: Uptime,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Disruptions {
    open: BTreeMap<Target, Disruption>,
    /// By UID: the number of disruptions that a live pod is in.
    by_pod: HashMap<Name, usize>,
    vacating: BTreeMap<GangId, Vacating>,
    vacating_by_host: HashMap<Name, BTreeSet<GangId>>,
    /// Pods that have just left a disruption, as they last were, and when.
    just_stopped: Vec<(Arc<Pod>, Uptime)>,
    /// By UID: when we last asked for a pod's finalizer to be put back.
    retracking: HashMap<Name, Uptime>,
}

impl Disruptions {
    pub(crate) fn iter(&self) -> impl Iterator<Item = (&Target, &Disruption)> {
        self.open.iter()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.open.is_empty()
    }

    pub(crate) fn get(&self, target: &Target) -> Option<&Disruption> {
        self.open.get(target)
    }

    /// The stop of a whole workload.
    pub(crate) fn of_workload(&self, workload_key: Option<&WorkloadKey>) -> Option<&Disruption> {
        self.get(&Target::Workload(workload_key.filter(|_| !self.is_empty())?.clone()))
    }

    /// Whether a live pod is being stopped.
    pub(crate) fn stops(&self, uid: &str) -> bool {
        self.by_pod.contains_key(uid)
    }

    /// The pods that we are stopping and a budget may not have counted yet, as they were when live.
    pub(crate) fn spent(&self) -> impl Iterator<Item = &Arc<Pod>> {
        let open = self.open.values().flat_map(|it| it.pods.values());
        open.chain(self.just_stopped.iter().map(|(pod, _)| pod))
    }

    /// Does nothing if the target has one already.
    pub(crate) fn open(&mut self, target: Target, disruption: Disruption) {
        self.open.entry(target).or_insert(disruption);
    }

    pub(crate) fn update(&mut self, target: &Target, change: impl FnOnce(&mut Disruption)) {
        self.open.get_mut(target).map(change);
    }

    pub(crate) fn add_pod(&mut self, target: &Target, pod: &Arc<Pod>, gang: Option<GangId>) {
        let Some(disruption) = self.open.get_mut(target) else { return };
        disruption.gangs.extend(gang);
        disruption.has_untracked |= pod.tracking == Tracking::Untracked;
        if disruption.pods.insert(pod.uid.clone(), pod.clone()).is_none() {
            *self.by_pod.entry(pod.uid.clone()).or_default() += 1;
        }
    }

    /// For a pod that is no longer live.
    pub(crate) fn remove_pod(&mut self, target: &Target, uid: &Name, now: Uptime) {
        if let Some(pod) = self.open.get_mut(target).and_then(|it| it.pods.remove(uid)) {
            self.unlist(uid);
            self.just_stopped.push((pod, now));
        }
    }

    pub(crate) fn close(&mut self, target: &Target) {
        for uid in self.open.remove(target).iter().flat_map(Disruption::pods) {
            self.unlist(uid);
        }
    }

    fn unlist(&mut self, uid: &Name) {
        match self.by_pod.get_mut(uid) {
            Some(count @ 2..) => *count -= 1,
            _ => _ = self.by_pod.remove(uid),
        }
    }

    pub(crate) fn vacating(&self) -> &BTreeMap<GangId, Vacating> {
        &self.vacating
    }

    /// The gang that is vacating a slice that a host is in.
    pub(crate) fn leaver(&self, host: &str) -> Option<&GangId> {
        self.vacating_by_host.get(host)?.first()
    }

    pub(crate) fn begin_vacating(&mut self, id: &GangId, placement: Placement, now: Uptime) {
        self.end_vacating(id);
        for host in &placement.hosts {
            self.vacating_by_host.entry(host.clone()).or_default().insert(id.clone());
        }
        self.vacating.insert(id.clone(), Vacating { placement, since: now });
    }

    pub(crate) fn end_vacating(&mut self, id: &GangId) -> Option<Placement> {
        let Vacating { placement, .. } = self.vacating.remove(id)?;
        for host in &placement.hosts {
            let gangs = self.vacating_by_host.get_mut(host);
            if gangs.is_some_and(|ids| ids.remove(id) && ids.is_empty()) {
                self.vacating_by_host.remove(host);
            }
        }
        Some(placement)
    }

    pub(crate) fn note_retracking(&mut self, uid: &Name, now: Uptime) {
        self.retracking.insert(uid.clone(), now);
    }

    /// Whether a pod that looks untracked may have its finalizer back by the time it is evicted.
    pub(crate) fn is_retracking(&self, uid: &str) -> bool {
        self.retracking.contains_key(uid)
    }

    /// Forgets what the cluster has caught up with.
    pub(crate) fn expire(&mut self, now: Uptime) {
        self.just_stopped.retain(|(_, at)| now < *at + BUDGET_LAG);
        self.retracking.retain(|_, at| now < *at + WRITE_LAG);
    }

    pub(super) fn check(&self) {
        let pods: usize = self.open.values().map(|it| it.pods.len()).sum();
        assert_eq!(pods, self.by_pod.values().sum::<usize>(), "a pod outlived its disruption");
        let hosts: usize = self.vacating.values().map(|it| it.placement.hosts.len()).sum();
        assert_eq!(hosts, self.vacating_by_host.values().flatten().count());
    }
}
