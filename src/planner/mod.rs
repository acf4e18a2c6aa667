//! Decides which gang gets which slice.
//!
//! ```text
//! changes ─► inventory ─► roster ─► claims ─► queue ─► steer ─► outbox
//!                         pods to   keep or   give out  open the
//!                         gangs     drop      slices    way for pods
//! ```
//!
//! The planner is synchronous, does no I/O and takes the time as an argument. Applying a change
//! only notes what it touched; [`Planner::settle`] then decides about that much, and
//! [`Planner::tick`] about everything.
//!
//! Invariants:
//! - A host has at most one holder, and a gang at most one claim.
//! - Pods are passed or pinned only to hosts of their gang's claim.
//! - A claim is not dropped while a member may be on its way to it.
//! - A new planner that is given the same cluster finds every claim that was acted on.

mod affinity;
mod changes;
mod claims;
mod deal;
mod filter;
mod fit;
mod gang;
mod hold;
mod limits;
mod outbox;
mod packing;
mod policy;
mod queue;
mod repair;
pub mod report;
mod reservations;
mod review;
mod room;
mod roster;
mod search;
mod shortlist;
mod site;
mod slices;
mod steer;
mod toll;
mod volumes;
mod wait;

use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
    sync::Arc,
    time::Duration,
};

use ahash::HashMap;

pub use self::{
    filter::Verdict,
    gang::GangId,
    outbox::{Action, Charge, Milestone, Notice, Outbox, Overrun, PodAction, PodRef, Reason},
    policy::Policy,
    site::Site,
    wait::{Flaw, Wait, need},
};
use self::{
    gang::{Gang, Group, History, Member},
    queue::Ticket,
    reservations::Ledger,
    slices::SliceWatch,
};
use crate::model::{Inventory, Name, Route, Time, Worker};

/// How often [`Planner::tick`] should be called.
pub const TICK: Duration = Duration::from_secs(1);
/// A decision can undo another only for a bound pod, a fault or a higher priority, so they settle in
/// a few rounds. Should one gang's not, this keeps it from stopping all the others'.
const MOST_ROUNDS: usize = 64;

/// The state of placement.
#[derive(Debug, Default)]
pub struct Planner {
    policy: Policy,
    inventory: Inventory,
    /// The time of the decision in hand.
    now: Time,

    groups: BTreeMap<Name, Group>,
    gangs: BTreeMap<GangId, Gang>,
    /// By pod UID.
    members: HashMap<Name, Member>,
    histories: BTreeMap<GangId, History>,
    /// By host: the gang that claims it.
    holders: HashMap<Name, GangId>,
    /// By host: the group that it is kept for, against starvation.
    kept: HashMap<Name, Name>,
    /// Slices that a gang is being evicted from, and since when. It counts as their holder
    /// meanwhile, because an eviction can be refused, or lost in a crash.
    abandoned: BTreeMap<GangId, (Site, Time)>,
    /// The groups that may have a ticket, so that a pass over the queue leaves running ones alone.
    queued: BTreeSet<Name>,
    /// One ticket of each kind for which the last pass over the queue found every slice busy.
    crowded_out: Vec<Ticket>,
    ledger: Ledger,
    slices: SliceWatch,

    /// Pods behind our gate that we don't place.
    bystanders: BTreeMap<Name, Arc<Worker>>,
    /// Schedulers of other names that have asked us about a pod.
    callers: BTreeSet<Name>,
    /// By group: the scheduler of another name that asked an earlier decider about it.
    earlier_callers: BTreeMap<Name, Name>,
    /// Pods that a scheduler has shown us and the watch has not, and when.
    hearsay: BTreeMap<Name, Time>,
    /// Waiting pods that were deleted, and when. A late filter call must not bring them back.
    departed: BTreeMap<Name, Time>,

    pending: Pending,
    restored: bool,
    outbox: Outbox,
}

/// What the next [`Planner::settle`] has to look at.
#[derive(Debug, Default)]
struct Pending {
    groups: BTreeSet<Name>,
    queue: bool,
    slices: bool,
    /// Groups that let a claim lapse, and go last in the next pass over the queue.
    demoted: BTreeSet<Name>,
}

impl Planner {
    /// A planner that knows nothing. Apply the whole cluster to it before the first decision.
    pub fn new(policy: Policy) -> Self {
        Self { policy, ..Self::default() }
    }

    pub fn inventory(&self) -> &Inventory {
        &self.inventory
    }

    /// Decides what the changes since the last call make necessary.
    pub fn settle(&mut self, now: Time) {
        self.now = now;
        if !self.restored {
            self.recall_callers();
        }
        let mut touched = BTreeSet::new();
        let sweep = self.pending.slices;
        for round in 1..=MOST_ROUNDS {
            if self.pending.groups.is_empty() && !self.pending.queue && !self.pending.slices {
                break;
            }
            debug_assert!(round < MOST_ROUNDS, "decisions go in circles: {:?}", self.pending);
            let groups = mem::take(&mut self.pending.groups);
            for group in &groups {
                self.regroup(group);
            }
            self.follow_pods(&groups);
            if !mem::replace(&mut self.restored, true) {
                self.restore_holds();
            }
            if mem::take(&mut self.pending.slices) {
                self.inspect_slices();
            }
            for id in groups.iter().flat_map(|group| self.gang_ids(group)).collect::<Vec<_>>() {
                self.watch_deadline(&id);
                self.review(&id);
            }
            touched.extend(groups);
            if self.pending.groups.is_empty() && mem::take(&mut self.pending.queue) {
                self.serve_queue();
            }
        }
        for group in &touched {
            self.steer(group);
        }
        if sweep || self.pending.slices {
            self.sweep_slices();
        }
    }

    /// Decides about everything, which lets deadlines pass and asks again for unmet actions.
    pub fn tick(&mut self, now: Time) {
        self.now = now;
        self.forget();
        self.call_off_refused_evictions();
        let restless = self.groups.keys().filter(|key| !self.is_at_rest(key)).cloned();
        self.pending.groups.extend(restless.collect::<Vec<_>>());
        self.pending.queue = true;
        self.pending.slices = true;
        for worker in self.bystanders.values() {
            self.outbox.act(worker, PodAction::Ungate);
        }
        self.settle(now);
        self.report_usage();
    }

    /// Hands over what has been decided.
    pub fn take_outbox(&mut self) -> Outbox {
        mem::take(&mut self.outbox)
    }

    /// Whether there is anything to hand over.
    pub fn has_output(&self) -> bool {
        !self.outbox.actions.is_empty() || !self.outbox.notices.is_empty()
    }

    fn gangs_in(&self, group: &Name) -> impl Iterator<Item = (&GangId, &Gang)> + use<'_> {
        let at = |n| GangId { group: group.clone(), replica: n, part: n };
        self.gangs.range(at(0)..=at(u32::MAX))
    }

    fn gang_ids(&self, group: &Name) -> Vec<GangId> {
        self.gangs_in(group).map(|(id, _)| id.clone()).collect()
    }

    fn has_claim(&self, id: &GangId) -> bool {
        self.gangs.get(id).is_some_and(|gang| gang.claim.is_some())
    }

    fn gang_of(&self, uid: &str) -> Option<&GangId> {
        self.members.get(uid)?.gang.as_ref()
    }

    fn member(&mut self, uid: &Name) -> &mut Member {
        self.members.entry(uid.clone()).or_default()
    }

    fn history(&mut self, id: &GangId) -> &mut History {
        let history = self.histories.entry(id.clone()).or_default();
        history.seen = self.now;
        history
    }

    /// The gang that claims a host, or has abandoned it and not yet left.
    fn holder(&self, host: &str) -> Option<&GangId> {
        let leaving = || self.abandoned.iter().find(|(_, (site, _))| site.contains(host));
        self.holders.get(host).or_else(|| leaving().map(|(id, _)| id))
    }

    /// Whoever stands between a gang and this host; `None` is a pod that we don't place.
    fn tenants(&self, host: &str) -> impl Iterator<Item = Option<&GangId>> + use<'_> {
        let occupants = self.inventory.occupants(host).map(|pod| self.gang_of(&pod.uid));
        self.holder(host).map(Some).into_iter().chain(occupants)
    }

    fn is_vacant(&self, host: &str) -> bool {
        self.holder(host).is_none() && self.inventory.occupants(host).next().is_none()
    }

    /// Whether a member may be on its way to a host that the cluster doesn't show yet.
    fn is_landing(&self, gang: &Gang) -> bool {
        gang.waiting().filter_map(|pod| self.members.get(&pod.uid)).any(|m| m.is_landing(self.now))
    }

    fn landings<'a>(&'a self, gang: &'a Gang) -> impl Iterator<Item = gang::Landing> {
        gang.waiting().filter_map(|pod| self.members.get(&pod.uid)?.sent)
    }

    /// The waiting members that kube-scheduler will make volumes for before it binds them.
    fn provisioning<'a>(&'a self, gang: &'a Gang) -> impl Iterator<Item = &'a Arc<Worker>> {
        let is_unbound =
            |key: &Name| self.inventory.volume_claims.get(key).is_some_and(|it| it.is_empty());
        gang.waiting()
            .filter(move |pod| pod.route != Route::Gated && pod.volumes.iter().any(is_unbound))
    }

    /// Whether any replica of a group has been let onto its slice.
    fn has_begun(&self, group: &Name) -> bool {
        self.groups.get(group).is_some_and(|group| !group.assembly.started.is_empty())
            || self.gangs_in(group).any(|(_, gang)| self.is_landing(gang))
    }
}
