//! Reservations: matching gangs to them, and setting aside what they haven't used.
//!
//! A reservation holds a number of slices, not particular ones. They are picked afresh for every
//! pass over the queue, so a slice that breaks is replaced by the next free one. Where too few are
//! free, those nearest to being free are picked, and nothing new starts on them.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use ahash::HashMap;

use super::{
    queue::Entry,
    search::{Placement, Scope, Search},
    snapshot::{Rights, Snapshot},
};
use crate::{
    model::{Name, Reservation, Shape, Worker},
    planner::{
        gang_id::GangId,
        site,
        state::{Booking, State},
    },
};

/// The reservations in force, and how many slices of each are used.
struct InForce<'a> {
    state: &'a State,
    /// Those that have started, then those that soon will, each oldest first.
    all: Vec<&'a Reservation>,
    used: BTreeMap<&'a Name, usize>,
}

impl<'a> InForce<'a> {
    fn none(state: &'a State) -> Self {
        let now = state.clock.now();
        let mut in_force: Vec<_> = state.inventory.reservations.values().collect();
        in_force.retain(|it| it.start - state.policy.reservation_lead <= now && now < it.end);
        in_force.sort_by_key(|it| (now < it.start, it.created));
        Self { state, all: in_force, used: BTreeMap::new() }
    }

    fn of(snapshot: &'a Snapshot) -> Self {
        let used = snapshot.bookings().all().iter().map(|(name, booking)| (name, booking.used));
        Self { used: used.collect(), ..Self::none(snapshot.state) }
    }

    fn used(&self, name: &Name) -> usize {
        self.used.get(name).copied().unwrap_or(0)
    }

    fn add(&mut self, name: &'a Name, slices: usize) {
        *self.used.entry(name).or_default() += slices;
    }

    /// The reservation with room that serves a gang: the one it has, else one that has started,
    /// then the smallest, then the oldest.
    fn best_match(
        &self,
        shape: &Shape,
        pod: &Worker,
        current: Option<&Name>,
        is_eligible: impl Fn(&Name) -> bool,
    ) -> Option<&'a Name> {
        let has_room = |it: &Reservation| self.used(&it.name) < it.count && is_eligible(&it.name);
        let size =
            |it: &Reservation| [it.cpu, it.memory].map(|ceiling| ceiling.unwrap_or(u64::MAX));
        let fitting = self.all.iter().filter(|it| it.serves(shape, pod) && has_room(it));
        let best = fitting.min_by_key(|it| {
            (Some(&it.name) != current, self.state.clock.now() < it.start, size(it))
        });
        best.map(|reservation| &reservation.name)
    }
}

fn largest<'a>(pods: impl Iterator<Item = &'a Arc<Worker>>) -> Option<&'a Arc<Worker>> {
    pods.max_by_key(|pod| (pod.resources.cpu, pod.resources.memory))
}

/// Matches the gangs that hold a slice to reservations, and sets aside the rest.
pub(crate) fn rebook<'a>(snapshot: &Snapshot<'a>) -> Snapshot<'a> {
    let (state, before) = (snapshot.state, snapshot.bookings());
    if state.inventory.reservations.is_empty() && before.all().is_empty() {
        return snapshot.clone();
    }
    let mut claimants = Vec::from_iter(snapshot.claimants());
    claimants.sort_by_cached_key(|id| {
        (
            before.of_gang(id).is_none(),
            state.gangs.get(id).pods().iter().map(|pod| pod.created).min(),
        )
    });
    let (mut usage, mut matches) = (InForce::none(state), HashMap::default());
    for id in claimants {
        // A replica that has no pod yet goes by its siblings'.
        let siblings = || state.gangs.in_group(&id.group).find_map(|(_, gang)| gang.pods().first());
        let pod = largest(state.gangs.get(id).pods().iter()).or_else(siblings);
        if let Some((site, pod)) = snapshot.site(id).zip(pod)
            && let Some(name) = usage.best_match(&site.shape, pod, before.of_gang(id), |_| true)
        {
            usage.add(name, 1);
            matches.insert(id.clone(), name.clone());
        }
    }
    let mut after = book(snapshot, matches, &usage, &BTreeSet::new());
    after.overlay.set_aside.keep_as(&snapshot.overlay.set_aside);
    after
}

/// A fork in which each reservation's unused slices are booked, on hosts other than those `avoided`.
fn book<'a>(
    snapshot: &Snapshot<'a>,
    matches: HashMap<GangId, Name>,
    usage: &InForce,
    avoided: &BTreeSet<&Name>,
) -> Snapshot<'a> {
    let state = snapshot.state;
    let outsiders = snapshot.claimants().into_iter().filter(|id| !matches.contains_key(id));
    let mut outsiders: Vec<_> = outsiders.filter_map(|id| Some((id, snapshot.site(id)?))).collect();
    let mut fork = snapshot.without_kept_hosts();
    fork.overlay.set_aside.reset_bookings(matches);
    for Reservation { name, shape, count, start, .. } in &usage.all {
        let used = usage.used(name);
        let unused = count.saturating_sub(used);
        // A slice that will be given back before the start needs no substitute.
        let returns = |(id, site): &mut (&GangId, &site::Site)| {
            let end = || state.run_end(id, state.gangs.get(id).pods().first()?);
            state.clock.now() < *start
                && shape.admits(&site.shape)
                && end().is_some_and(|end| end <= *start)
        };
        let lent: Vec<_> = outsiders.extract_if(.., returns).take(unused).collect();
        // It stays booked, or an outsider could win it by preempting the borrower.
        fork.overlay
            .set_aside
            .bookings_mut()
            .book_hosts(name, lent.iter().flat_map(|(_, site)| &site.hosts));
        let is_avoided = |host: &Name| avoided.contains(host);
        let picked = Search::anonymous(&fork, shape, &is_avoided)
            .run_over_all_shapes(Scope::Eventually, unused - lent.len());
        let bookings = fork.overlay.set_aside.bookings_mut();
        bookings.book_hosts(name, picked.iter().flat_map(|it| &it.site.hosts));
        bookings.insert(
            name,
            Booking {
                used,
                available: picked.iter().filter(|it| it.rank.busy == 0).count(),
                free_hosts: picked.iter().map(|it| it.site.hosts.len() - it.rank.busy).sum(),
                tainted: picked.iter().filter(|it| it.rank.tainted).count(),
            },
        );
    }
    fork
}

/// The hosts that are set aside, and that an entry may have all the same.
pub(crate) fn rights(snapshot: &Snapshot, entry: &Entry) -> Rights {
    let (state, bookings) = (snapshot.state, snapshot.bookings().all());
    let mut rights = Rights {
        group: Some(entry.group.clone()),
        unit: entry.lead.origin.unit.clone(),
        ..Rights::default()
    };
    if bookings.is_empty() {
        return rights;
    }
    let mut usage = InForce::of(snapshot);
    let pod = largest(entry.pods()).unwrap_or(&entry.lead);
    let shapes = site::shapes(&state.inventory, &pod.demand.shape, 0);
    for _ in &entry.gangs {
        let has_slice = |name: &Name| {
            bookings.get(name).is_some_and(|it| usage.used(name) < it.used + it.available)
        };
        let best = |among: &dyn Fn(&Name) -> bool| {
            shapes.iter().find_map(|shape| usage.best_match(shape, pod, None, among))
        };
        // One that has no slice to give must not stand in the way of one that has.
        let Some(name) = best(&has_slice).or_else(|| best(&|_| true)) else { break };
        usage.add(name, 1);
        *rights.credit.entry(name.clone()).or_default() += 1;
    }
    let (now, ends) = (state.clock.now(), state.run_end(&entry.head, &entry.lead));
    let later =
        usage.all.iter().filter(|it| now < it.start && ends.is_some_and(|ends| ends <= it.start));
    rights.later = later.map(|reservation| reservation.name.clone()).collect();
    rights
}

/// Whether every reservation would be as well off without these sites.
pub(super) fn can_spare(snapshot: &Snapshot, placements: &[Placement], rights: &Rights) -> bool {
    let mut usage = InForce::of(snapshot);
    for (name, &gangs) in &rights.credit {
        usage.add(name, gangs);
    }
    let taken = placements.iter().flat_map(|it| &it.site.hosts).collect();
    let after = book(snapshot, snapshot.bookings().gangs().clone(), &usage, &taken);
    snapshot.bookings().all().iter().all(|(name, before)| {
        let after = after.bookings().all().get(name).copied().unwrap_or_default();
        rights.later.contains(name)
            || (after.used + after.available >= before.used + before.available
                && after.tainted <= before.tainted
                && (rights.credit.contains_key(name) || after.free_hosts >= before.free_hosts))
    })
}
