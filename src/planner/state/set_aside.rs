//! The free hosts that not just any gang may have. They are set aside in one of two ways.
//!
//! - A **hold** lasts. It has an owner, a reason and an end, and its hosts carry a mark, so a new
//!   decider finds it.
//! - The **plan** is made afresh by each pass over the queue, from the reservations, the
//!   provisioning requests and the gangs that have waited long. Nothing of it is stored.

use std::sync::Arc;

use ahash::{HashMap, HashSet};

use super::{
    bookings::Bookings,
    holds::{Hold, Holds, Purpose},
    provisioning::Requester,
    recent_use::Account,
};
use crate::{
    model::{Name, Time, WorkloadKey},
    planner::{Placement, gang_id::GangId},
};

/// A copy shares its contents until one of the two changes.
#[derive(Clone, Debug, Default)]
pub(crate) struct SetAside {
    holds: Arc<Holds>,
    plan: PassPlan,
}

#[derive(Clone, Debug, Default)]
struct PassPlan {
    /// By host: the waiting group that it is kept for, and when that will start at the latest.
    kept: Arc<HashMap<Name, (Name, Option<Time>)>>,
    /// One for each entry whose start has been worked out.
    windows: Arc<Vec<Window>>,
    /// The chips of the entries for which room is being made, in the fleet or under a limit.
    awaited: Arc<HashMap<Account, u64>>,
    /// The chips of the other entries for which the autoscaler may be adding hosts by itself.
    sought: Arc<HashMap<Account, u64>>,
    /// The JobSets of several replicated jobs among those. Each of their entries asks for the whole.
    sought_whole: Arc<HashSet<WorkloadKey>>,
    /// By host: the requester that it was provisioned for, and one of its groups.
    provisioned: Arc<HashMap<Name, (Requester, Name)>>,
    bookings: Arc<Bookings>,
}

/// The time for which kept hosts may be backfilled.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Window {
    Until(Time),
    /// A holder has no run limit.
    Unknown,
}

impl Window {
    pub(crate) fn end(self) -> Option<Time> {
        match self {
            Self::Until(end) => Some(end),
            Self::Unknown => None,
        }
    }
}

impl SetAside {
    pub(crate) fn kept_for(&self, host: &str) -> Option<&(Name, Option<Time>)> {
        self.plan.kept.get(host)
    }

    pub(crate) fn keeps_any(&self) -> bool {
        !self.plan.kept.is_empty()
    }

    pub(crate) fn keep(
        &mut self,
        hosts: impl Iterator<Item = Name>,
        group: &Name,
        window: Option<Window>,
    ) {
        let end = window.and_then(Window::end);
        Arc::make_mut(&mut self.plan.kept).extend(hosts.map(|host| (host, (group.clone(), end))));
        Arc::make_mut(&mut self.plan.windows).extend(window);
    }

    pub(crate) fn windows(&self) -> &[Window] {
        &self.plan.windows
    }

    pub(crate) fn awaited(&self, account: &Account) -> u64 {
        self.plan.awaited.get(account).copied().unwrap_or(0)
    }

    pub(crate) fn sought(&self, account: &Account) -> u64 {
        self.plan.sought.get(account).copied().unwrap_or(0)
    }

    pub(crate) fn add_sought(&mut self, account: Account, chips: u64) {
        let total = Arc::make_mut(&mut self.plan.sought).entry(account).or_default();
        *total = total.saturating_add(chips);
    }

    pub(crate) fn is_sought_whole(&self, workload_key: &WorkloadKey) -> bool {
        self.plan.sought_whole.contains(workload_key)
    }

    pub(crate) fn add_sought_whole(&mut self, workload_key: WorkloadKey) {
        Arc::make_mut(&mut self.plan.sought_whole).insert(workload_key);
    }

    pub(crate) fn add_awaited(&mut self, account: Account, chips: u64) {
        let total = Arc::make_mut(&mut self.plan.awaited).entry(account).or_default();
        *total = total.saturating_add(chips);
    }

    pub(crate) fn keep_as(&mut self, other: &Self) {
        self.plan.kept = other.plan.kept.clone();
    }

    pub(crate) fn keep_nothing(&mut self) {
        self.plan.kept = Arc::default();
    }

    pub(crate) fn provisioned_for(&self, host: &str) -> Option<&(Requester, Name)> {
        self.plan.provisioned.get(host)
    }

    pub(crate) fn set_provisioned(
        &mut self,
        hosts: Vec<Name>,
        requester: &Requester,
        group: &Name,
    ) {
        let provisioned = hosts.into_iter().map(|host| (host, (requester.clone(), group.clone())));
        Arc::make_mut(&mut self.plan.provisioned).extend(provisioned);
    }

    /// Frees the hosts that each pass over the queue sets aside afresh.
    pub(crate) fn begin_pass(&mut self) {
        let bookings = Arc::new(self.plan.bookings.without_hosts());
        self.plan = PassPlan { bookings, ..PassPlan::default() };
    }

    /// Those that are promised to a requester, a reservation or a workload, in no order.
    pub(crate) fn hosts(&self) -> impl Iterator<Item = &Name> {
        let hold = self.holds.iter().flat_map(|hold| &hold.placement.hosts);
        self.plan.provisioned.keys().chain(self.plan.bookings.hosts()).chain(hold)
    }

    pub(crate) fn holds(&self) -> &Holds {
        &self.holds
    }

    pub(crate) fn insert_hold(&mut self, hold: Hold) {
        Arc::make_mut(&mut self.holds).insert(hold);
    }

    /// Ends the hold that a host is in.
    pub(crate) fn end_hold(&mut self, host: &str) {
        if self.holds.of_host(host).is_some() {
            Arc::make_mut(&mut self.holds).remove(host);
        }
    }

    /// Ends the holds on a placement that a gang has claimed, and returns the one that was for this
    /// gang's workload, if any.
    ///
    /// A replicated job that starts elsewhere also gives up a like slice that was held for its start,
    /// which would otherwise stand empty.
    pub(crate) fn take(
        &mut self,
        placement: &Placement,
        workload_key: Option<&WorkloadKey>,
        is_first: bool,
    ) -> Option<Hold> {
        let hold = placement.hosts.first().and_then(|host| self.holds.of_host(host));
        // A partition that is held gets the name of its Slice only now, so the hosts are compared.
        let hold = hold.filter(|hold| {
            Some(&hold.workload_key) == workload_key && hold.placement.hosts == placement.hosts
        });
        let hold = hold.cloned();
        let is_home = placement
            .hosts
            .iter()
            .any(|host| self.holds.of_host(host).map(|it| &it.workload_key) == workload_key);
        let is_like = |hold: &&Hold| {
            hold.placement.shape == placement.shape && hold.purpose == Purpose::Start
        };
        let replaced = workload_key
            .filter(|_| is_first && !is_home)
            .and_then(|workload_key| self.holds.of_workload(workload_key).find(is_like));
        let replaced = replaced.and_then(|hold| hold.placement.hosts.first()).cloned();
        placement.hosts.iter().chain(&replaced).for_each(|host| self.end_hold(host));
        hold
    }

    pub(crate) fn bookings(&self) -> &Bookings {
        &self.plan.bookings
    }

    pub(crate) fn bookings_mut(&mut self) -> &mut Bookings {
        Arc::make_mut(&mut self.plan.bookings)
    }

    /// Begins again from these gangs' reservations, with no host booked.
    pub(crate) fn reset_bookings(&mut self, by_gang: HashMap<GangId, Name>) {
        self.plan.bookings = Arc::new(Bookings::of_gangs(by_gang));
    }

    pub(crate) fn release(&mut self, id: &GangId) {
        if self.plan.bookings.of_gang(id).is_some() {
            self.bookings_mut().release_gang(id);
        }
    }
}
