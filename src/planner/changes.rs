//! Takes in changes, and notes what each one touches.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use super::{Gang, GangId, Planner, PodAction, hold::NO_CLAIMS};
use crate::model::{AnyPod, Change, Labels, Name, Route, Time, Worker, names::ours};

/// How long the watch may trail a scheduler's word about a pod, or the reverse.
const WATCH_LAG: Duration = Duration::from_mins(1);
/// How long a gang's history outlives its pods. A Job's back-off reaches six minutes.
const HISTORY_KEPT: Duration = Duration::from_mins(10);

impl Planner {
    /// Records a change that a watch reported. It decides nothing until [`Self::settle`].
    pub fn apply(&mut self, change: Change) {
        match change {
            Change::Pod(uid, pod) => {
                let confirmed = self.hearsay.remove(&uid).and_then(|_| self.gang_of(&uid).cloned());
                self.pending.groups.extend(confirmed.map(|gang| gang.group));
                if pod.is_none() && self.inventory.worker(&uid).is_some_and(|w| !w.is_bound()) {
                    self.departed.insert(uid.clone(), self.now);
                }
                self.set_pod(&uid, pod);
            }
            Change::Host(ref name, ref host) => {
                let (old, new) = (self.inventory.host(name), host.as_deref());
                if old == new {
                    return;
                }
                if old.into_iter().chain(new).any(|host| host.wiring.is_some()) {
                    // A host that goes down makes room for nobody, so the queue can wait for a tick.
                    self.pending.queue |= new.is_some_and(|host| host.outage.is_none());
                    self.touch_host(&name.clone());
                }
                self.inventory.apply(change);
            }
            Change::Slice(ref name, ref slice) => {
                let known = self.inventory.dynamic().get(name).or(slice.as_ref());
                let hosts =
                    known.map(|slice| self.inventory.footprint(slice.topology, &slice.partitions));
                for host in hosts.iter().flatten() {
                    self.touch_host(host);
                }
                self.pending.slices = true;
                self.pending.queue = true;
                self.inventory.apply(change);
            }
            Change::Namespace(ref name, ref labels) => {
                let ignored =
                    |labels: Option<&Labels>| labels.is_some_and(|l| l.is_true(ours::IGNORE));
                let flipped =
                    ignored(self.inventory.namespaces.get(name)) != ignored(labels.as_ref());
                self.inventory.apply(change);
                if flipped {
                    self.enrol_all_again();
                }
            }
            Change::Reservation(..) | Change::SliceApi(_) => {
                self.pending.queue = true;
                self.inventory.apply(change);
            }
            // These change often and free no host, so the next tick is soon enough.
            Change::Owner(..)
            | Change::Budget(..)
            | Change::VolumeClaim(..)
            | Change::Volume(..) => {
                self.inventory.apply(change);
            }
        }
    }

    /// Takes a scheduler's word for a pod, which can arrive ahead of the watch's.
    pub(super) fn hear_of(&mut self, worker: &Arc<Worker>) {
        // Extenders serve every profile of a scheduler, whatever its name.
        if let Some(name) = self.other_scheduler(worker)
            && self.callers.insert(name.clone())
        {
            self.enrol_all_again();
        }
        let uid = &worker.uid;
        let known = self.inventory.worker(uid);
        let unconfirmed = known.is_none() || self.hearsay.contains_key(uid);
        // A scheduler never asks about a gated pod, so its copy is the newer one.
        let outdated =
            known.is_some_and(|known| known.gated_by_others || known.route == Route::Gated);
        if self.departed.contains_key(uid) || !(unconfirmed || outdated) {
            return;
        }
        if unconfirmed {
            self.hearsay.insert(uid.clone(), self.now);
        }
        self.set_pod(uid, Some(AnyPod::Worker(worker.clone())));
    }

    fn set_pod(&mut self, uid: &Name, mut pod: Option<AnyPod>) {
        let old = self.inventory.worker(uid).cloned();
        if let (Some(old), Some(AnyPod::Worker(new))) = (&old, &mut pod) {
            // Labels stay editable, and editing them must not move a pod's slice to another gang.
            if old.host().is_some()
                && (old.origin != new.origin || old.demand.shape != new.demand.shape)
            {
                let new = Arc::make_mut(new);
                new.origin = old.origin.clone();
                new.demand.shape = old.demand.shape.clone();
            }
            if old == new {
                return;
            }
        }
        let new = match &pod {
            Some(AnyPod::Worker(worker)) => Some(worker.clone()),
            _ => None,
        };
        let [left, entered] = [&old, &new].map(|pod| pod.as_ref().and_then(|pod| pod.host()));
        if left != entered {
            self.pending.queue |= left.is_some_and(|host| !self.holders.contains_key(host));
            left.into_iter().chain(entered).for_each(|host| self.touch_host(host));
        }
        self.inventory.apply(Change::Pod(uid.clone(), pod));
        if let Some(old) = &old {
            self.withdraw(old);
        }
        if !new.is_some_and(|new| self.enrol(&new)) {
            self.members.remove(uid);
        }
    }

    /// Whether a pod or its namespace has opted out of everything.
    pub(super) fn ignores(&self, worker: &Worker) -> bool {
        let namespace = self.inventory.namespaces.get(&worker.namespace);
        worker.ignored || namespace.is_some_and(|labels| labels.is_true(ours::IGNORE))
    }

    /// Whether we choose the pod's host.
    pub(super) fn places(&self, worker: &Worker) -> bool {
        let routed = match &worker.route {
            Route::Scheduler(name) => {
                *name == self.policy.scheduler_name
                    || self.callers.contains(name)
                    || self.earlier_callers.get(&worker.origin.group) == Some(name)
            }
            Route::Gated | Route::Pinned | Route::Scout => true,
        };
        routed && !worker.pinned_by_others && !self.ignores(worker)
    }

    /// The scheduler of another name that a pod goes through, if any.
    pub(super) fn other_scheduler<'a>(&self, worker: &'a Worker) -> Option<&'a Name> {
        match &worker.route {
            Route::Scheduler(name) if *name != self.policy.scheduler_name => Some(name),
            _ => None,
        }
    }

    /// A group that carries our record was ours, whichever scheduler it names.
    pub(super) fn recall_callers(&mut self) {
        let pods = self.inventory.pods().filter_map(|pod| self.inventory.worker(&pod.uid));
        let marked = pods.filter(|pod| pod.is_live() && pod.marks.hold.is_some());
        self.earlier_callers = marked
            .filter_map(|pod| Some((pod.origin.group.clone(), self.other_scheduler(pod)?.clone())))
            .collect();
        if !self.earlier_callers.is_empty() {
            self.enrol_all_again();
        }
    }

    /// Adds a pod to its group, if we place it.
    fn enrol(&mut self, worker: &Arc<Worker>) -> bool {
        if !self.places(worker) {
            if worker.route == Route::Gated && worker.is_live() && !worker.gated_by_others {
                self.outbox.act(worker, PodAction::Ungate);
                self.bystanders.insert(worker.uid.clone(), worker.clone());
            }
            return false;
        }
        let key = &worker.origin.group;
        self.groups.entry(key.clone()).or_default().pods.insert(worker.uid.clone(), worker.clone());
        self.pending.groups.insert(key.clone());
        true
    }

    fn withdraw(&mut self, worker: &Worker) {
        self.bystanders.remove(&worker.uid);
        let key = &worker.origin.group;
        if self.groups.get_mut(key).is_some_and(|group| group.pods.remove(&worker.uid).is_some()) {
            self.pending.groups.insert(key.clone());
        }
    }

    fn enrol_all_again(&mut self) {
        let pods = self.inventory.pods().filter_map(|pod| self.inventory.worker(&pod.uid));
        let workers: BTreeMap<_, _> =
            pods.map(|worker| (worker.uid.clone(), worker.clone())).collect();
        for (uid, worker) in workers {
            self.withdraw(&worker);
            if !self.enrol(&worker) {
                self.members.remove(&uid);
            }
        }
    }

    fn touch_host(&mut self, host: &Name) {
        let groups: Vec<_> = self.tenants(host).flatten().map(|id| id.group.clone()).collect();
        self.pending.groups.extend(groups);
    }

    /// Whether a group has finished, or runs whole with no deadline. Then only a change can call
    /// for a decision.
    pub(super) fn is_at_rest(&self, key: &Name) -> bool {
        let Some(group) = self.groups.get(key) else { return true };
        let has_several_gangs = self.gangs_in(key).nth(1).is_some();
        let is_whole = |(id, gang): (&GangId, &Gang)| {
            let claim = gang.claim.as_ref().filter(|c| c.was_whole && c.short_since.is_none());
            claim.is_some_and(|claim| claim.site.hosts.len() == gang.pods.len())
                && self.histories.get(id).is_none_or(|history| history.deadline.is_none())
        };
        let is_marked = self.needs_mark(key);
        let lacks_mark = is_marked && group.pods.values().all(|pod| pod.marks.hold.is_none());
        let just_runs = |pod: &Arc<Worker>| {
            pod.is_bound()
                && pod.is_live()
                && pod.marks.hold.as_deref().is_none_or(|hold| hold == NO_CLAIMS && is_marked)
                && !(pod.marks.lacks_cost && has_several_gangs)
                && self.members.get(&pod.uid).is_some_and(|member| member.fate.is_none())
        };
        let runs_whole =
            self.gangs_in(key).all(is_whole) && !group.assembly.is_open() && !lacks_mark;
        (runs_whole && group.pods.values().all(just_runs))
            || group.pods.values().all(|pod| pod.is_finished())
    }

    /// Stops the clocks for a time in which the cluster could not be seen. No pod is to blame for
    /// not binding then.
    pub fn excuse(&mut self, outage: Duration) {
        for claim in self.gangs.values_mut().filter_map(|gang| gang.claim.as_mut()) {
            claim.since = claim.since + outage;
        }
        for (_, since) in self.abandoned.values_mut() {
            *since = *since + outage;
        }
        for member in self.members.values_mut() {
            for clock in
                member.sent.iter_mut().map(|sent| &mut sent.until).chain(&mut member.placed_at)
            {
                *clock = *clock + outage;
            }
        }
    }

    /// Drops what is remembered about pods and gangs that are long gone.
    pub(super) fn forget(&mut self) {
        let now = self.now;
        let is_old = |when: &Time| *when + WATCH_LAG <= now;
        self.earlier_callers.retain(|group, _| self.groups.contains_key(group));
        self.departed.retain(|_, when| !is_old(when));
        let unconfirmed: Vec<_> = self.hearsay.extract_if(.., |_, when| is_old(when)).collect();
        for (uid, _) in unconfirmed {
            self.set_pod(&uid, None);
        }
        self.histories.retain(|id, history| {
            if self.gangs.contains_key(id) {
                history.seen = now;
            }
            let job = history.deadline.as_ref().and_then(|(_, job)| job.as_ref());
            now < history.seen + HISTORY_KEPT
                || job.is_some_and(|job| self.inventory.owners.contains_key(job))
        });
    }
}
