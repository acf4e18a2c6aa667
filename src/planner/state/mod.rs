//! What the planner knows. Each fact has one home, and each index is kept by the type that owns it.
//!
//! A change that spans several of those types is a method of [`State`]. Nothing here decides.

mod agenda;
mod claim;
mod claims;
mod gang;
mod gangs;
mod history;
mod kept;
mod members;
mod purchases;
mod recent_use;
mod rejections;
mod returns;
mod routing;
mod scope;
mod set_aside;
mod slices;
mod startup;

use std::{collections::BTreeMap, sync::Arc, time::Duration};

pub use self::scope::Guarded;
pub(crate) use self::{
    agenda::*,
    claim::*,
    claims::*,
    gang::*,
    gangs::*,
    history::*,
    kept::*,
    members::*,
    purchases::*,
    recent_use::*,
    rejections::*,
    returns::*,
    routing::*,
    scope::{SELECTION_LAG, Scope},
    set_aside::*,
    slices::*,
};
use super::{Policy, Site, clock::Clock, gang_id::GangId};
use crate::model::{
    DynamicSlice, Inventory, Name, Phase, Queue, Route, Suspension, Time, Unit, Worker, Workload,
    WorkloadKind, names::is_stock_scheduler,
};

#[derive(Clone, Debug, Default)]
pub(crate) struct State {
    pub(crate) policy: Policy,
    pub(crate) clock: Clock,
    pub(crate) inventory: Inventory,
    pub(crate) routing: Routing,
    pub(crate) scope: Scope,
    pub(crate) gangs: Gangs,
    pub(crate) members: Members,
    pub(crate) claims: Claims,
    pub(crate) set_aside: SetAside,
    pub(crate) histories: Histories,
    pub(crate) returns: Returns,
    pub(crate) slices: Slices,
    pub(crate) purchases: Purchases,
    pub(crate) rejections: Rejections,
    pub(crate) recent_use: RecentUse,
    pub(crate) agenda: Agenda,
}

impl State {
    /// Whether we choose the pod's host.
    pub(crate) fn places(&self, pod: &Worker) -> bool {
        let is_routed =
            self.policy.other_scheduler(pod).is_none_or(|it| self.routing.asks_us(it, pod));
        let has_joined = || self.is_incumbent(pod) && self.gangs.group(&pod.origin.group).is_some();
        (is_routed && !pod.pinned_by_others && !self.is_exempt(pod)) || has_joined()
    }

    /// Whether a pod is none of our business, even if it has our gate or its scheduler asks us.
    pub(crate) fn is_exempt(&self, pod: &Worker) -> bool {
        self.inventory.has_opted_out(pod) || self.is_outside(&pod.namespace)
    }

    /// Whether a namespace is not selected.
    pub(crate) fn is_outside(&self, namespace: &str) -> bool {
        self.policy.leaves_out(self.inventory.namespaces.get(namespace))
    }

    /// Whether the cluster's scheduler placed a pod that would now come to us. It joins a gang only
    /// once a sibling does come, which would otherwise start alone on another slice.
    pub(crate) fn is_incumbent(&self, pod: &Worker) -> bool {
        // Our pin outlasts its annotation. It names the host in a field, where Kueue's uses a label.
        let was_pinned_by_us = pod.demand.node_terms.iter().any(|it| !it.match_fields.is_empty());
        matches!(&pod.route, Route::Scheduler(name) if is_stock_scheduler(name))
            && pod.is_bound()
            && pod.origin.owner.is_some()
            && (!pod.pinned_by_others || was_pinned_by_us)
            && !self.is_exempt(pod)
    }

    /// Whether a member may be on its way to a host that the cluster doesn't show yet.
    pub(crate) fn is_landing(&self, gang: &Gang) -> bool {
        self.landings(gang).any(|landing| !self.clock.has_reached(landing.until))
    }

    pub(crate) fn landings<'a>(&'a self, gang: &'a Gang) -> impl Iterator<Item = Landing> {
        gang.waiting().filter_map(|pod| self.members.get(&pod.uid).landing())
    }

    /// Whether any replica of a group has been let onto its slice.
    pub(crate) fn has_begun(&self, group: &Name) -> bool {
        self.gangs.startup(group).has_begun()
            || self.gangs.in_group(group).any(|(_, gang)| self.is_landing(gang))
    }

    /// Whether no member of a gang is bound.
    pub(crate) fn is_unbound(&self, id: &GangId) -> bool {
        !self.gangs.get(id).placed().any(|pod| pod.is_bound())
    }

    pub(crate) fn workload_of(&self, pod: &Worker) -> Option<&Workload> {
        self.inventory.workload(pod.origin.unit.as_ref()?)
    }

    /// Who asks for a gang's slice, if slices are bought for pods like this one.
    pub(crate) fn buyer(&self, id: &GangId, pod: &Worker) -> Option<Buyer> {
        let buys = self.policy.provision_class.is_some() && self.inventory.request_api;
        pod.demand.shape.hosts().filter(|_| buys)?;
        let has_part =
            |it: &&Workload| it.parts.iter().any(|it| Some(&it.name) == pod.origin.part.as_ref());
        let (group, replica, part) = match self.workload_of(pod).filter(has_part) {
            Some(workload) => (workload.key.clone(), 0, 0),
            None if id.part == 0
                && (id.replica as usize) < self.gangs.startup(&id.group).replicas() =>
            {
                (id.group.clone(), 0, 0)
            }
            None => (id.group.clone(), id.replica, id.part),
        };
        Some(Buyer::new(&pod.namespace, &GangId { group, replica, part }.digest("")))
    }

    /// When slices were first asked for on a gang's behalf, if they are now.
    pub(crate) fn asked_at(&self, id: &GangId, pod: &Worker) -> Option<Time> {
        self.inventory.requests().next()?;
        self.buyer(id, pod)?.requests(&self.inventory).map(|request| request.created).min()
    }

    /// When the gang's run limit ends, or would if it started now.
    pub(crate) fn run_end(&self, id: &GangId, pod: &Worker) -> Option<Time> {
        let limit = pod.demand.max_run?;
        Some(self.histories.get(id).deadline().unwrap_or(self.clock.now() + limit))
    }

    /// When a gang will have left its slice at the latest, if anything says so.
    pub(crate) fn leaves_at(&self, id: &GangId) -> Option<Time> {
        let pod = self.gangs.representative(id)?;
        if self.is_going(id) {
            let gone = |pod: &Arc<Worker>| pod.gone_by.unwrap_or(self.clock.now() + pod.grace);
            return self.gangs.get(id).pods().iter().map(gone).max();
        }
        Some(self.run_end(id, pod)? + pod.grace)
    }

    /// Whether a gang is leaving its slice, and nothing will be kept for it.
    pub(crate) fn is_going(&self, id: &GangId) -> bool {
        let pods = self.gangs.get(id).pods();
        let Some(first) = pods.first() else { return false };
        match self.workload_of(first).map(|workload| &workload.suspension) {
            Some(Suspension::Others) => true,
            Some(Suspension::Ours(_)) => !self.returns.get(first.origin.unit.as_ref()).is_repair(),
            _ => !pods.iter().any(|pod| pod.is_live()) && !self.is_restarting(first),
        }
    }

    /// Since when a gang has had its slice, across restarts.
    pub(crate) fn held_since(&self, id: &GangId) -> Time {
        let bound = || self.gangs.get(id).placed().filter_map(|pod| pod.bound_at).min();
        self.claims.get(id).map(Claim::held_since).or_else(bound).unwrap_or(self.clock.now())
    }

    pub(crate) fn queue_of(&self, id: &GangId) -> &Queue {
        self.inventory.queues.of(self.gangs.representative(id).map_or("", |pod| &pod.namespace))
    }

    pub(crate) fn account(&self, namespace: &str, accelerator: &Name) -> Account {
        let queue = self.inventory.queues.of(namespace).name.clone();
        Account { queue, accelerator: accelerator.clone() }
    }

    pub(crate) fn may_delete(&self, slice: &DynamicSlice) -> bool {
        self.policy.manages(slice) && !self.slices.get(&slice.name).is_stuck()
    }

    /// A pod's unit, if its slices are to be taken by suspending its workload.
    pub(crate) fn requeuable<'a>(&self, pod: &'a Worker) -> Option<&'a Unit> {
        let unit = pod.origin.unit.as_ref()?;
        let workload = self.inventory.workload(unit)?;
        // Where a Job's tasks are independent and an eviction is free, a suspend would only hurt more.
        let is_task_fleet = workload.id.kind == WorkloadKind::Job
            && (self.inventory.owner(pod).zip(pod.demand.shape.hosts()))
                .is_some_and(|(job, hosts)| job.retries == usize::MAX && job.size > hosts);
        let is_suited = workload.can_suspend
            && matches!(workload.suspension, Suspension::None | Suspension::Ours(_))
            && !self.returns.get(Some(unit)).is_refused(self.clock.uptime());
        (is_suited && !is_task_fleet && !self.inventory.is_admitted(pod)).then_some(unit)
    }

    /// The unit that goes down with a gang: that of a JobSet or a LeaderWorkerSet restarts whole.
    pub(crate) fn fate_shared_with(&self, id: &GangId) -> Option<&Unit> {
        let pod = self.gangs.representative(id)?;
        let unit = pod.origin.unit.as_ref()?;
        let is_job = self.inventory.workload(unit)?.id.kind == WorkloadKind::Job;
        if is_job { self.requeuable(pod) } else { Some(unit) }
    }

    /// Whether a pod's workload is leaving a host that will be kept for it.
    pub(crate) fn is_restarting(&self, pod: &Worker) -> bool {
        let lately = self.clock.now() - self.policy.bind_timeout;
        pod.origin.unit.as_ref().is_some_and(|unit| self.gangs.is_leaving_after(unit, lately))
            && !self.policy.restart_grace.is_zero()
            && self.workload_of(pod).is_some()
    }

    /// Whether a pod's controller seems to have more pods than it runs, as when the end of one is yet
    /// to be seen.
    pub(crate) fn is_surplus(&self, pod: &Worker) -> bool {
        let live = pod.origin.owner.as_ref().map(|uid| self.gangs.owned_by(uid));
        self.inventory.owner(pod).is_some_and(|owner| live > Some(owner.size))
    }

    /// A site, as it would be kept from now on for the workload of a gang and its pod.
    pub(crate) fn kept_slice(
        &self,
        id: &GangId,
        pod: &Worker,
        site: Site,
        purpose: Purpose,
        span: Duration,
    ) -> Option<KeptSlice> {
        let unit = pod.origin.unit.clone()?;
        let uid = self.inventory.workload(&unit)?.id.uid.clone();
        let is_reserved = self.set_aside.bookings().of_gang(id).is_some();
        // What can't be preempted while it runs can't be while it restarts.
        let priority =
            if is_reserved || self.inventory.is_admitted(pod) { i32::MAX } else { pod.priority };
        let (held_since, until) = (self.held_since(id), self.clock.uptime() + span);
        let leaves_at = self.run_end(id, pod).map(|end| end + pod.grace);
        Some(KeptSlice { unit, uid, site, purpose, priority, held_since, leaves_at, until })
    }

    /// Gives a gang a claim over hosts that only these victims stand on.
    pub(crate) fn claim(&mut self, id: &GangId, site: Site, Victims { gangs, pods }: Victims) {
        // If the preemption is called off, they may find that part of their slice has gone.
        for uid in &pods {
            self.members.update(uid, Member::displace);
        }
        self.claims.update(id, Claim::forget_keeping);
        for gang in gangs.iter().chain([id]) {
            self.release(gang);
        }
        let kept = self.set_aside.take(&site, self.gangs.unit(&id.group));
        let is_unformed = site.slice_name().is_some_and(|name| {
            self.inventory.slice_api
                && self.policy.may_form(name)
                && !self.inventory.dynamic().contains_key(name)
        });
        let held_since = kept.as_ref().map_or_else(|| self.held_since(id), |it| it.held_since);
        let claim = Claim::new(site, pods, kept, is_unformed, held_since, self.clock.uptime());
        self.claims.insert(id, claim);
        self.gangs.begin_claim(id);
        self.agenda.add_group(&id.group);
    }

    /// Drops a gang's claim, if it has one.
    pub(crate) fn release(&mut self, id: &GangId) -> Option<Claim> {
        let claim = self.claims.remove(id)?;
        self.set_aside.release(id);
        if let Some(kept) = claim.kept() {
            self.set_aside.keep_slice(kept.clone());
            self.agenda.add_workloads();
        }
        self.gangs.update(id, |status| status.set_wait(None, Time::default()));
        for pod in self.gangs.get(id).pods() {
            self.members.update(&pod.uid, Member::recall);
        }
        // Victims that are still there get their slices back.
        for gang in claim.victims().iter().filter_map(|uid| self.gangs.of_pod(uid)).chain([id]) {
            self.agenda.add_group(&gang.group);
        }
        self.agenda.add_hosts(&claim.site().hosts);
        if claim.site().slice_name().is_some() {
            self.agenda.add_slices();
        }
        Some(claim)
    }

    /// Replaces a group's gangs. Returns those that have something new to ask of the queue.
    pub(crate) fn regroup(
        &mut self,
        key: &Name,
        size: usize,
        mut gangs: BTreeMap<GangId, Vec<Arc<Worker>>>,
    ) -> Vec<GangId> {
        self.gangs.note_progress(key, size);
        self.agenda.enqueue(key);
        let Some(group) = self.gangs.group(key) else { return Vec::new() };
        let completed = group.pods().filter(|pod| pod.phase == Phase::Succeeded);
        let completed: Vec<_> = completed.map(|pod| self.gangs.of_pod(&pod.uid).cloned()).collect();
        let is_wanted = group.is_wanted();
        for id in self.gangs.ids(key) {
            if is_wanted && self.claims.contains(&id) && self.gangs.startup(key).awaits(&id) {
                gangs.entry(id).or_default();
            } else if !gangs.contains_key(&id) {
                self.release(&id);
                self.gangs.remove(&id);
            }
        }
        self.gangs.prune(key);

        let mut news = Vec::new();
        for (id, pods) in gangs {
            for pod in &pods {
                let has_moved = self.gangs.of_pod(&pod.uid) != Some(&id);
                self.members.observe(pod, has_moved, self.clock.uptime());
            }
            let is_finishing = completed.iter().any(|it| it.as_ref().is_none_or(|it| *it == id))
                || pods.iter().any(|pod| self.inventory.owner(pod).is_some_and(|it| it.finishing));
            if self.gangs.replace(&id, pods, is_finishing) && !self.claims.contains(&id) {
                news.push(id);
            }
        }
        news
    }

    /// Forgets a pod that has gone, or that we no longer place.
    pub(crate) fn forget_pod(&mut self, uid: &Name) {
        self.gangs.forget_pod(uid);
        self.members.remove(uid);
    }

    /// Asserts the invariants, which hold whenever the planner has settled.
    pub(crate) fn check(&self) {
        self.claims.check();
        self.gangs.check();
        for (id, _) in self.claims.iter() {
            assert!(self.gangs.contains(id), "{id:?} has a claim, and is no gang");
        }
        for kept in self.set_aside.kept_slices().iter().filter(|it| it.purpose == Purpose::Restart)
        {
            assert!(
                kept.site.hosts.iter().all(|it| self.claims.claimant(it).is_none()),
                "{kept:?} is claimed"
            );
        }
        for id in self.set_aside.bookings().gangs().keys() {
            assert!(self.claims.contains(id), "{id:?} uses a reservation without a claim");
        }
        for (id, gang) in self.gangs.iter().filter(|(id, _)| !self.claims.contains(id)) {
            let is_pinned = gang.waiting().any(|pod| self.members.get(&pod.uid).pin().is_some());
            assert!(!is_pinned && !self.is_landing(gang), "{id:?} sends pods without a claim");
        }
    }
}
