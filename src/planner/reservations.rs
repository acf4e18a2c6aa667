//! Reservations: matching gangs to them, and setting aside what they haven't used.
//!
//! A reservation holds a number of slices, not particular ones. The ledger picks them afresh for
//! every pass over the queue, so a slice that breaks is replaced by the next free one. Where too
//! few are free, it picks those nearest to being free, and nothing new starts on them.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use super::{
    Action, Gang, GangId, Planner, Site,
    fit::Fit,
    queue::Ticket,
    search::{Find, Reach, Search},
    site,
};
use crate::model::{Name, Reservation, Shape, Stage, Usage, Worker};

/// What is set aside for the reservations in force.
#[derive(Debug, Default)]
pub(super) struct Ledger {
    bookings: BTreeMap<Name, Booking>,
    /// By host: the reservation that it is set aside for.
    hosts: HashMap<Name, Name>,
}

#[derive(Clone, Copy, Debug, Default)]
struct Booking {
    used: usize,
    /// The wholly free slices set aside.
    available: usize,
    /// The free hosts set aside, in whole slices or not.
    free_hosts: usize,
    /// The slices set aside whose taints its gangs may not tolerate.
    tainted: usize,
}

/// The reservations that don't stand in a ticket's way.
#[derive(Default)]
pub(super) struct Pass {
    /// Those that its gangs would count against, and how many of them would.
    credit: BTreeMap<Name, usize>,
    /// Those that start after its run limit ends.
    later: BTreeSet<Name>,
}

impl Pass {
    pub(super) fn is_member(&self) -> bool {
        !self.credit.is_empty()
    }
}

impl Ledger {
    pub(super) fn is_empty(&self) -> bool {
        self.bookings.is_empty()
    }

    /// The reservation that keeps the bearer of `pass` off a host.
    pub(super) fn booker(&self, host: &Name, pass: &Pass) -> Option<&Name> {
        self.hosts
            .get(host)
            .filter(|name| !pass.credit.contains_key(*name) && !pass.later.contains(*name))
    }
}

impl Planner {
    /// Those that have started, then those that soon will, each oldest first.
    fn in_force(&self) -> Vec<&Reservation> {
        let mut reservations: Vec<_> = self.inventory.reservations.values().collect();
        reservations
            .retain(|r| r.start - self.policy.reservation_lead <= self.now && self.now < r.end);
        reservations.sort_by_key(|r| (self.now < r.start, r.created));
        reservations
    }

    /// Matches gangs that hold a slice to reservations, and sets aside the rest.
    pub(super) fn rebook(&mut self) {
        if self.inventory.reservations.is_empty() && self.ledger.is_empty() {
            return;
        }
        let in_force = self.in_force();
        let mut used: BTreeMap<Name, usize> = BTreeMap::new();
        let mut gangs: Vec<_> =
            self.gangs.iter().filter(|(_, gang)| gang.claim.is_some()).collect();
        gangs.sort_by_key(|(_, gang)| {
            (gang.reservation.is_none(), gang.pods.iter().map(|pod| pod.created).min())
        });
        let mut matches = Vec::new();
        for (id, gang) in gangs {
            // A replica that has no pod yet goes by its siblings'.
            let siblings = || self.gangs_in(&id.group).find_map(|(_, gang)| gang.pods.first());
            let pod = gang.pods.iter().max_by_key(|pod| (pod.resources.cpu, pod.resources.memory));
            let name = gang.site().zip(pod.or_else(siblings)).and_then(|(site, pod)| {
                self.best_match(&in_force, &used, &site.shape, pod, gang.reservation.as_ref())
            });
            if let Some(name) = name {
                *used.entry(name.clone()).or_default() += 1;
            }
            matches.push((id.clone(), name.cloned()));
        }
        for (id, name) in matches {
            self.gangs.entry(id).and_modify(|gang| gang.reservation = name);
        }
        self.ledger = self.set_aside(&used, &BTreeSet::new());
    }

    fn set_aside(&self, used: &BTreeMap<Name, usize>, avoiding: &BTreeSet<&Name>) -> Ledger {
        let mut ledger = Ledger::default();
        let mut borrowers: Vec<_> =
            self.gangs.iter().filter(|(_, gang)| gang.reservation.is_none()).collect();
        for reservation in self.in_force() {
            let used = used.get(&reservation.name).copied().unwrap_or(0);
            let unused = reservation.count.saturating_sub(used);
            // A slice that will be given back before the start needs no substitute.
            let returns = |(id, gang): &mut (&GangId, &Gang)| {
                self.now < reservation.start
                    && gang.site().is_some_and(|site| reservation.shape.admits(&site.shape))
                    && gang
                        .pods
                        .first()
                        .and_then(|pod| self.run_end(id, pod))
                        .is_some_and(|end| end <= reservation.start)
            };
            let lent: Vec<_> = borrowers.extract_if(.., returns).take(unused).collect();
            // It stays booked, or an outsider could win it by preempting the borrower.
            for host in lent.iter().filter_map(|(_, gang)| gang.site()).flat_map(|s| &s.hosts) {
                ledger.hosts.entry(host.clone()).or_insert_with(|| reservation.name.clone());
            }
            let search = Search {
                planner: self,
                gang: None,
                stated: &reservation.shape,
                shape: None,
                pods: 0,
                fit: Fit::default(),
                off_limits: &|host| avoiding.contains(host) || ledger.hosts.contains_key(host),
                fallen: &BTreeSet::new(),
            };
            let finds = search.run_over_all_shapes(Reach::Eventually, unused - lent.len());
            let booking = Booking {
                used,
                available: finds.iter().filter(|find| find.rank.busy == 0).count(),
                free_hosts: finds.iter().map(|find| find.site.hosts.len() - find.rank.busy).sum(),
                tainted: finds.iter().filter(|find| find.rank.tainted).count(),
            };
            ledger.bookings.insert(reservation.name.clone(), booking);
            let hosts = finds.into_iter().flat_map(|find| find.site.hosts);
            ledger.hosts.extend(hosts.map(|host| (host, reservation.name.clone())));
        }
        ledger
    }

    pub(super) fn pass(&self, ticket: &Ticket) -> Pass {
        let mut pass = Pass::default();
        if self.ledger.is_empty() {
            return pass;
        }
        let in_force = self.in_force();
        let pods = ticket.samples.iter().chain([&ticket.lead]);
        let pod = pods
            .max_by_key(|pod| (pod.resources.cpu, pod.resources.memory))
            .unwrap_or(&ticket.lead);
        let shapes = site::shapes(&self.inventory, &pod.demand.shape, 0);
        let mut used = self.used();
        for _ in &ticket.gangs {
            let mut stocked = in_force.clone();
            stocked.retain(|r| {
                let booking = self.ledger.bookings.get(&r.name);
                booking.is_some_and(|booking| used[&r.name] < booking.used + booking.available)
            });
            // One that has no slice to give must not stand in the way of one that has.
            let best = [&stocked, &in_force].into_iter().find_map(|among| {
                shapes.iter().find_map(|shape| self.best_match(among, &used, shape, pod, None))
            });
            let Some(name) = best else { break };
            *used.entry(name.clone()).or_default() += 1;
            *pass.credit.entry(name.clone()).or_default() += 1;
        }
        let ends = self.run_end(&ticket.gangs[0], &ticket.lead);
        let later = in_force
            .iter()
            .filter(|r| self.now < r.start && ends.is_some_and(|ends| ends <= r.start));
        pass.later = later.map(|reservation| reservation.name.clone()).collect();
        pass
    }

    /// Whether a gang holds hosts that a reservation would have kept it off.
    pub(super) fn trespasses(&self, id: &GangId, site: &Site) -> bool {
        let is_outsider = self.gangs[id].reservation.is_none();
        self.ticket(vec![id.clone()]).filter(|_| is_outsider).is_some_and(|ticket| {
            let pass = self.pass(&ticket);
            site.hosts.iter().any(|host| self.ledger.booker(host, &pass).is_some())
        })
    }

    /// The reservation with room that serves a gang: the one it has, else one that has started,
    /// then the smallest, then the oldest.
    fn best_match<'a>(
        &self,
        in_force: &[&'a Reservation],
        used: &BTreeMap<Name, usize>,
        shape: &Shape,
        pod: &Worker,
        current: Option<&Name>,
    ) -> Option<&'a Name> {
        let fitting = in_force
            .iter()
            .filter(|r| r.serves(shape, pod) && used.get(&r.name).copied().unwrap_or(0) < r.count);
        let size = |r: &Reservation| [r.cpu, r.memory].map(|ceiling| ceiling.unwrap_or(u64::MAX));
        fitting
            .min_by_key(|r| (Some(&r.name) != current, self.now < r.start, size(r)))
            .map(|reservation| &reservation.name)
    }

    fn used(&self) -> BTreeMap<Name, usize> {
        self.ledger.bookings.iter().map(|(name, booking)| (name.clone(), booking.used)).collect()
    }

    /// Whether every reservation would be as well off without these sites.
    pub(super) fn can_spare(&self, finds: &[Find], pass: &Pass) -> bool {
        let mut used = self.used();
        for (name, gangs) in &pass.credit {
            *used.entry(name.clone()).or_default() += gangs;
        }
        let after =
            self.set_aside(&used, &finds.iter().flat_map(|find| &find.site.hosts).collect());
        self.ledger.bookings.iter().all(|(name, before)| {
            let after = after.bookings.get(name).copied().unwrap_or_default();
            pass.later.contains(name)
                || (after.used + after.available >= before.used + before.available
                    && after.tainted <= before.tainted
                    && (pass.credit.contains_key(name) || after.free_hosts >= before.free_hosts))
        })
    }

    /// How a reservation stands.
    pub fn usage(&self, reservation: &Reservation) -> Usage {
        let Booking { used, available, .. } =
            self.ledger.bookings.get(&reservation.name).copied().unwrap_or_default();
        let stage = if reservation.end <= self.now {
            Stage::Expired
        } else if self.now < reservation.start {
            Stage::Waiting
        } else if used + available < reservation.count {
            Stage::Short
        } else {
            Stage::Active
        };
        Usage { stage, used, available }
    }

    pub(super) fn report_usage(&mut self) {
        for reservation in self.inventory.reservations.values() {
            let usage = self.usage(reservation);
            if reservation.reported != Some(usage) {
                self.outbox
                    .actions
                    .push(Action::ReportUsage { reservation: reservation.name.clone(), usage });
            }
        }
    }
}
