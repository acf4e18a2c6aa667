//! The hosts that are set aside: for starving gangs, buyers, reservations and absent workloads.

use std::{collections::BTreeMap, sync::Arc};

use ahash::HashMap;

use super::{
    kept::{KeptSlice, KeptSlices, Purpose},
    purchases::Buyer,
    recent_use::Account,
};
use crate::{
    model::{Name, Reservation, Stage, Time, Unit, Usage},
    planner::{Site, gang_id::GangId},
};

/// A copy shares its contents until one of the two changes.
#[derive(Clone, Debug, Default)]
pub(crate) struct SetAside {
    /// By host: the group that it is kept for, and when that will start at the latest.
    kept: Arc<HashMap<Name, (Name, Option<Time>)>>,
    /// One for each entry whose start has been worked out.
    windows: Arc<Vec<Window>>,
    /// The chips of the entries for which room is being made, in the fleet or under a limit.
    awaited: Arc<HashMap<Account, u64>>,
    /// By host: the buyer that counts on it, and one of its groups.
    earmarks: Arc<HashMap<Name, (Buyer, Name)>>,
    bookings: Arc<Bookings>,
    /// Unlike the others, these last from one pass over the queue to the next.
    slices: Arc<KeptSlices>,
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

/// What the reservations in force have.
#[derive(Clone, Debug, Default)]
pub(crate) struct Bookings {
    all: BTreeMap<Name, Booking>,
    by_host: HashMap<Name, Name>,
    /// The reservation that each claim counts against.
    by_gang: HashMap<GangId, Name>,
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Booking {
    pub(crate) used: usize,
    /// The wholly free slices set aside.
    pub(crate) available: usize,
    /// The slices that others have, and must give back on demand.
    pub(crate) lent: usize,
    /// The free hosts set aside, in whole slices or not.
    pub(crate) free_hosts: usize,
    /// The slices set aside whose taints its gangs may not tolerate.
    pub(crate) tainted: usize,
}

impl SetAside {
    pub(crate) fn kept_for(&self, host: &str) -> Option<&(Name, Option<Time>)> {
        self.kept.get(host)
    }

    pub(crate) fn keeps_any(&self) -> bool {
        !self.kept.is_empty()
    }

    pub(crate) fn keep(
        &mut self,
        hosts: impl Iterator<Item = Name>,
        group: &Name,
        window: Option<Window>,
    ) {
        let end = window.and_then(Window::end);
        Arc::make_mut(&mut self.kept).extend(hosts.map(|host| (host, (group.clone(), end))));
        Arc::make_mut(&mut self.windows).extend(window);
    }

    pub(crate) fn windows(&self) -> &[Window] {
        &self.windows
    }

    pub(crate) fn awaited(&self, account: &Account) -> u64 {
        self.awaited.get(account).copied().unwrap_or(0)
    }

    pub(crate) fn add_awaited(&mut self, account: Account, chips: u64) {
        let total = Arc::make_mut(&mut self.awaited).entry(account).or_default();
        *total = total.saturating_add(chips);
    }

    pub(crate) fn keep_as(&mut self, other: &Self) {
        self.kept = other.kept.clone();
    }

    pub(crate) fn keep_nothing(&mut self) {
        self.kept = Arc::default();
    }

    pub(crate) fn earmark(&self, host: &str) -> Option<&(Buyer, Name)> {
        self.earmarks.get(host)
    }

    pub(crate) fn set_earmarks(&mut self, hosts: Vec<Name>, buyer: &Buyer, group: &Name) {
        let earmarks = hosts.into_iter().map(|host| (host, (buyer.clone(), group.clone())));
        Arc::make_mut(&mut self.earmarks).extend(earmarks);
    }

    /// Frees the hosts that each pass over the queue sets aside afresh.
    pub(crate) fn begin_pass(&mut self) {
        (self.kept, self.windows, self.awaited, self.earmarks) = Default::default();
        let Bookings { all, by_gang, .. } = &*self.bookings;
        self.bookings = Arc::new(Bookings {
            all: all.clone(),
            by_gang: by_gang.clone(),
            by_host: HashMap::default(),
        });
    }

    /// Those that are promised to a buyer, a reservation or a workload, in no order.
    pub(crate) fn hosts(&self) -> impl Iterator<Item = &Name> {
        let kept = self.slices.iter().flat_map(|kept| &kept.site.hosts);
        self.earmarks.keys().chain(self.bookings.by_host.keys()).chain(kept)
    }

    pub(crate) fn kept_slices(&self) -> &KeptSlices {
        &self.slices
    }

    pub(crate) fn keep_slice(&mut self, kept: KeptSlice) {
        Arc::make_mut(&mut self.slices).insert(kept);
    }

    /// Frees the kept slice that a host is in.
    pub(crate) fn free_slice(&mut self, host: &str) {
        if self.slices.of_host(host).is_some() {
            Arc::make_mut(&mut self.slices).remove(host);
        }
    }

    /// Notes a claim on a site. It ends the keeping of its hosts. A gang's first claim elsewhere ends that
    /// of a like slice that was kept for it.
    /// Returns how the very site was kept for the unit, if it was.
    pub(crate) fn take(
        &mut self,
        site: &Site,
        unit: Option<&Unit>,
        is_first: bool,
    ) -> Option<KeptSlice> {
        let kept = site.hosts.first().and_then(|host| self.slices.of_host(host));
        let kept = kept.filter(|kept| Some(&kept.unit) == unit && kept.site == *site).cloned();
        let is_home =
            site.hosts.iter().any(|host| self.slices.of_host(host).map(|it| &it.unit) == unit);
        let is_like =
            |kept: &&KeptSlice| kept.site.shape == site.shape && kept.purpose == Purpose::Start;
        let replaced = unit
            .filter(|_| is_first && !is_home)
            .and_then(|unit| self.slices.of_unit(unit).find(is_like));
        let replaced = replaced.and_then(|kept| kept.site.hosts.first()).cloned();
        site.hosts.iter().chain(&replaced).for_each(|host| self.free_slice(host));
        kept
    }

    pub(crate) fn bookings(&self) -> &Bookings {
        &self.bookings
    }

    pub(crate) fn bookings_mut(&mut self) -> &mut Bookings {
        Arc::make_mut(&mut self.bookings)
    }

    /// Begins again from these gangs' reservations, with no host booked.
    pub(crate) fn reset_bookings(&mut self, by_gang: HashMap<GangId, Name>) {
        self.bookings = Arc::new(Bookings { by_gang, ..Bookings::default() });
    }

    pub(crate) fn release(&mut self, id: &GangId) {
        if self.bookings.by_gang.contains_key(id) {
            self.bookings_mut().by_gang.remove(id);
        }
    }
}

impl Bookings {
    pub(crate) fn all(&self) -> &BTreeMap<Name, Booking> {
        &self.all
    }

    pub(crate) fn of_host(&self, host: &str) -> Option<&Name> {
        self.by_host.get(host)
    }

    pub(crate) fn of_gang(&self, id: &GangId) -> Option<&Name> {
        self.by_gang.get(id)
    }

    pub(crate) fn gangs(&self) -> &HashMap<GangId, Name> {
        &self.by_gang
    }

    /// A host stays with the first reservation that books it.
    pub(crate) fn book_hosts<'a>(&mut self, name: &Name, hosts: impl Iterator<Item = &'a Name>) {
        for host in hosts {
            self.by_host.entry(host.clone()).or_insert_with(|| name.clone());
        }
    }

    pub(crate) fn release_hosts(&mut self, is_chosen: impl Fn(&Name) -> bool) {
        self.by_host.retain(|_, reservation| !is_chosen(reservation));
    }

    pub(crate) fn match_gang(&mut self, id: &GangId, reservation: &Name) {
        self.by_gang.insert(id.clone(), reservation.clone());
    }

    pub(crate) fn insert(&mut self, name: &Name, booking: Booking) {
        self.all.insert(name.clone(), booking);
    }

    pub(crate) fn usage(&self, reservation: &Reservation, now: Time) -> Usage {
        let Booking { used, available, lent, .. } =
            self.all().get(&reservation.name).copied().unwrap_or_default();
        let stage = if reservation.end <= now {
            Stage::Expired
        } else if now < reservation.start {
            Stage::Waiting
        } else if used + available + lent < reservation.count {
            Stage::Short
        } else {
            Stage::Active
        };
        Usage { stage, used, available }
    }
}
