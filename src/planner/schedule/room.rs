//! Finds room for one entry of the queue, or the reason that there is none.

use std::{
    cell::{Cell, RefCell},
    collections::{BTreeMap, BTreeSet, HashSet},
    sync::Arc,
};

use super::{
    fit::Fit,
    keeping, parts,
    placement::Placement,
    preemption,
    queue::Entry,
    reservations,
    rights::{self, rights},
    scope::{Reach, Scope},
    search::{Found, HostSet, Search},
    sharing::Terms,
    snapshot::{Access, Rights, Snapshot},
};
use crate::{
    model::{Name, Shape, Worker},
    planner::{
        Wait, blindness,
        gang_id::GangId,
        state::{Group, Victims},
    },
};

/// The victims that a search for several slices starts again from, if the cheapest lead nowhere.
const RETRIES: usize = 8;

/// A site for each of an entry's gangs, and for each slice of the parts that start with it.
pub(crate) struct Room {
    pub(crate) own: Vec<Placement>,
    pub(super) others: Vec<Placement>,
}

/// A way to come by room.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Route {
    Within(Scope),
    /// A reservation holds a number of slices. It may be able to spare these and take others.
    Swap,
    /// As if nothing were kept for starving gangs.
    Unkept,
    /// Keeping a free host of a site that is partly in use.
    Keep,
}

/// The routes that failed without the pods' own demands ruling any host out. They would fail for
/// every entry of the same [`Need`](super::queue::Need), however unlike its pods.
#[derive(Debug, Default)]
pub(super) struct DeadEnds(RefCell<Vec<Route>>);

/// The searches made for one entry.
pub(super) struct Finder<'a> {
    entry: &'a Entry,
    rights: &'a Rights,
    dead_ends: &'a DeadEnds,
    /// Whether its pods have ruled a host out on the present route.
    has_objected: Cell<bool>,
    /// Whether anything has counted that its class doesn't tell.
    is_particular: Cell<bool>,
}

/// Uses no `excluded` host.
pub(crate) fn find_room(snapshot: &Snapshot, entry: &Entry, excluded: HostSet) -> Option<Room> {
    let rights = rights(snapshot, entry);
    Finder::new(entry, &rights, &DeadEnds::default()).find_room(snapshot, excluded).ok()
}

/// A slice that is free for a gang to take in place of the one that it has.
pub(crate) fn find_free(snapshot: &Snapshot, id: &GangId) -> Option<Placement> {
    let state = snapshot.state;
    let entry = Entry::new(state, vec![id.clone()])?;
    // What is kept for its workload is for another gang.
    let rights = Rights { unit: None, ..rights(snapshot, &entry) };
    let mut search = search_for(snapshot, &entry, id, &rights);
    // JobSet narrows each follower's selector to its leader's pool, which is the one being left.
    let is_leader = |pod: &&Arc<Worker>| pod.origin.is_exclusive && pod.host().is_some();
    if let Some(leader) = state.gangs.get(id).pods().first().filter(is_leader) {
        search.fit = Fit::like(state, id, leader);
    }
    search.run(Scope::Vacant, 1).placements.pop()
}

/// Whether a gang has the right to have all of these leave a site, disruption budgets aside.
pub(crate) fn may_preempt_on<'v>(
    snapshot: &Snapshot,
    id: &GangId,
    shape: &Shape,
    victims: impl Iterator<Item = &'v GangId> + Clone,
) -> bool {
    let Some(entry) = Entry::new(snapshot.state, vec![id.clone()]) else { return false };
    let (rights, scope) = (rights(snapshot, &entry), Scope::Unbudgeted(entry.priority));
    let reach = Reach::new(snapshot, scope, shape, Some(id), &rights, 0);
    victims.clone().all(|victim| reach.may_displace(victim)) && reach.permits(victims)
}

/// The search for one of an entry's gangs.
pub(crate) fn search_for<'a>(
    snapshot: &'a Snapshot,
    entry: &'a Entry,
    id: &'a GangId,
    rights: &'a Rights,
) -> Search<'a> {
    let state = snapshot.state;
    let has_pods = !state.gangs.get(id).samples().is_empty();
    Search {
        gang: Some(id),
        shape: snapshot.shape_taken(&entry.group),
        pods: state.gangs.group(&entry.group).map_or(1, Group::size),
        fit: if has_pods { Fit::of(snapshot, id) } else { Fit::like(state, id, &entry.lead) },
        rights,
        ..Search::anonymous(snapshot, &entry.lead.demand.shape, &|_| false)
    }
}

impl<'a> Finder<'a> {
    pub(super) fn new(entry: &'a Entry, rights: &'a Rights, dead_ends: &'a DeadEnds) -> Self {
        let (has_objected, is_particular) = Default::default();
        Self { entry, rights, dead_ends, has_objected, is_particular }
    }

    /// Whether any entry of the same class would have fared alike.
    pub(super) fn speaks_for_class(&self) -> bool {
        !self.is_particular.get()
    }

    pub(super) fn find_room(&self, snapshot: &Snapshot, excluded: HostSet) -> Result<Room, Wait> {
        let Self { entry, rights, .. } = *self;
        let own = self.find_own(snapshot, excluded).ok_or_else(|| self.diagnose(snapshot))?;
        let parts = parts::others(snapshot, entry);
        let find =
            |snapshot, taken, scopes| parts::find(snapshot, entry, &parts, rights, taken, scopes);
        let scopes = [Scope::Vacant, Scope::Preempting(entry.priority)];
        let scopes = scopes.split_at(1 + usize::from(entry.may_preempt(snapshot.state))).0;
        let is_permitted =
            |own: &[_], others: &[_]| self.permits(snapshot, own.iter().chain(others));
        if let Some(others) = find(snapshot, &own, scopes).filter(|it| is_permitted(&own, it)) {
            return Ok(Room { own, others });
        }
        // The entry may have taken the only slice that suits another part.
        if let Some(others) = find(snapshot, &[], scopes) {
            let is_theirs =
                |host: &Name| excluded(host) || others.iter().any(|it| it.site.contains(host));
            let own =
                Finder::new(entry, rights, &DeadEnds::default()).find_own(snapshot, &is_theirs);
            if let Some(own) = own.filter(|own| is_permitted(own, &others)) {
                return Ok(Room { own, others });
            }
        }
        // Parts that the fleet could never hold at once take turns, unless it can be made to.
        let (state, empty) = (snapshot.state, snapshot.without_kept_hosts().without_reservations());
        let may_grow =
            rights.buyer.as_ref().is_some_and(|it| !state.purchases.get(it).has_had_trouble());
        if !may_grow && find(&empty, &own, &[Scope::Eventually]).is_none() {
            return Ok(Room { own, others: Vec::new() });
        }
        self.is_particular.set(true);
        let slices = parts.iter().fold(own.len(), |all, part| all.saturating_add(part.slices));
        Err(rights::limit_reached(snapshot, entry, rights).unwrap_or(Wait::TooFew(slices)))
    }

    /// Whether the queues' rules allow all of these sites together.
    fn permits<'p>(&self, snapshot: &Snapshot, sites: impl Iterator<Item = &'p Placement>) -> bool {
        let mut by_accelerator = BTreeMap::<_, (_, BTreeSet<_>)>::new();
        for Placement { site, victims, .. } in sites.filter(|_| self.rights.stake.is_some()) {
            let known = by_accelerator.entry(&site.shape.accelerator);
            known.or_insert((&site.shape, BTreeSet::new())).1.extend(victims);
        }
        let scope = Scope::Preempting(self.entry.priority);
        (by_accelerator.into_values()).all(|(shape, victims)| {
            Reach::new(snapshot, scope, shape, None, self.rights, 0).permits(victims)
        })
    }

    fn find_own(&self, snapshot: &Snapshot, excluded: HostSet) -> Option<Vec<Placement>> {
        let vacant = || self.pick(snapshot, Scope::Vacant, excluded);
        let swap = || {
            let has_bookings = !snapshot.bookings().all().is_empty();
            let unbooked = has_bookings.then(|| snapshot.without_reservations())?;
            let placements = self.pick(&unbooked, Scope::Vacant, excluded)?;
            reservations::can_spare(snapshot, &placements, self.rights).then_some(placements)
        };
        self.follow(Route::Within(Scope::Vacant), vacant)
            .or_else(|| self.follow(Route::Swap, swap))
            .or_else(|| self.preempt(snapshot, Scope::Preempting, excluded))
    }

    fn preempt(
        &self,
        snapshot: &Snapshot,
        scope: fn(i32) -> Scope,
        excluded: HostSet,
    ) -> Option<Vec<Placement>> {
        let (state, priority) = (snapshot.state, self.entry.priority);
        self.follow(Route::Within(scope(priority)), || {
            let has_prey = state.inventory.has_worker_below(priority)
                || snapshot.kept_slices().iter().any(|it| it.priority < priority)
                || self.rights.recall.is_some()
                || self.rights.relieves_idlers
                || rights::terms(snapshot, self.entry, self.rights)
                    .iter()
                    .any(Terms::may_reach_out);
            let may_preempt = has_prey && self.entry.may_preempt(state);
            may_preempt.then(|| self.pick(snapshot, scope(priority), excluded))?
        })
    }

    /// Why the entry's own gangs have no room.
    fn diagnose(&self, snapshot: &Snapshot) -> Wait {
        let (inventory, slices) = (&snapshot.state.inventory, self.entry.gangs.len());
        let unkept = snapshot.without_kept_hosts();
        let Found { placements: nearest, miss } =
            self.survey(&unkept.without_reservations(), Scope::Eventually, &|_| false);
        let is_free = nearest.len() == slices && nearest.iter().all(|it| it.rank.busy == 0);
        let is_kept = || {
            let pick = || self.pick(&unkept, Scope::Vacant, &|_| false);
            snapshot.overlay.set_aside.keeps_any() && self.follow(Route::Unkept, pick).is_some()
        };
        let reserved = |host: &Name| match snapshot.access(host, self.rights) {
            Access::Reserved(name) => Some(name.clone()),
            _ => None,
        };
        let would_preempt = |scope| self.preempt(snapshot, scope, &|_| false).is_some();
        if nearest.is_empty() {
            miss.map_or(Wait::NoSlice, Wait::Unfit)
        } else if nearest.len() == slices
            && let Some(wait) = rights::limit_reached(snapshot, self.entry, self.rights)
        {
            wait
        } else if is_free && is_kept() {
            Wait::Kept
        } else if is_free
            && let Some(name) = nearest.iter().flat_map(|it| &it.site.hosts).find_map(reserved)
        {
            Wait::Reserved(name)
        } else if !inventory.queues.is_empty() && would_preempt(Scope::Impatient) {
            Wait::MinRun
        } else if !inventory.budgets.is_empty() && would_preempt(Scope::Unbudgeted) {
            Wait::Budget
        } else if let Some(wait) = blindness::bars_preemption(inventory)
            && would_preempt(Scope::Unprotected)
        {
            wait
        } else if inventory.has_admissions() && would_preempt(Scope::Unprotected) {
            Wait::Kueue
        } else if slices > 1 {
            Wait::TooFew(slices)
        } else {
            Wait::Busy
        }
    }

    /// Keeps room for the entry. False if there was no free host to keep.
    pub(super) fn keep_room(&self, snapshot: &mut Snapshot, awaits_min_run: bool) -> bool {
        let entry = self.entry;
        // What is kept for its own group's other gangs is not for this one, even for a while.
        let rights = Rights { group: None, leaves_at: None, ..self.rights.clone() };
        let keep = || {
            let find = |scope| {
                if matches!(scope, Scope::Impatient(_)) {
                    let dead_ends = DeadEnds::default();
                    let finder = Finder::new(entry, &rights, &dead_ends);
                    return finder
                        .preempt(snapshot, Scope::Impatient, &|_| false)
                        .unwrap_or_default();
                }
                let search = search_for(snapshot, entry, &entry.head, &rights);
                self.run(&search, scope, entry.gangs.len()).placements
            };
            let keep = keeping::choose(snapshot, entry, &rights, awaits_min_run, find)?;
            let hosts = keep.sites.into_iter().flat_map(|it| it.site.hosts);
            snapshot.overlay.set_aside.keep(hosts, &entry.group, keep.window);
            keep.has_free_host.then_some(())
        };
        self.follow(Route::Keep, keep).is_some()
    }

    fn follow<T>(&self, route: Route, search: impl FnOnce() -> Option<T>) -> Option<T> {
        if self.dead_ends.0.borrow().contains(&route) {
            return None;
        }
        self.has_objected.set(false);
        let found = search();
        if found.is_none() && !self.has_objected.get() {
            self.dead_ends.0.borrow_mut().push(route);
        }
        found
    }

    fn run(&self, search: &Search, scope: Scope, count: usize) -> Found {
        let found = search.run(scope, count);
        self.has_objected.update(|had| had || search.fit.has_objected());
        self.is_particular.update(|was| was || search.fit.is_particular());
        found
    }

    /// As many sites as the entry needs, in one search that takes all its gangs to be alike.
    fn survey(&self, snapshot: &Snapshot, scope: Scope, excluded: HostSet) -> Found {
        let search =
            Search { excluded, ..search_for(snapshot, self.entry, &self.entry.head, self.rights) };
        self.run(&search, scope, self.entry.gangs.len())
    }

    /// The sites that one of the entry's gangs could have by itself.
    fn sample(&self, snapshot: &Snapshot, scope: Scope, excluded: HostSet) -> Vec<Placement> {
        let search = search_for(snapshot, self.entry, &self.entry.head, self.rights);
        self.run(&Search { excluded, later: usize::MAX, ..search }, scope, usize::MAX).placements
    }

    /// A site for each gang.
    fn pick(&self, snapshot: &Snapshot, scope: Scope, excluded: HostSet) -> Option<Vec<Placement>> {
        let Entry { gangs, samples, lead, .. } = self.entry;
        let is_uniform =
            samples.iter().all(|pod| pod.demand == lead.demand && pod.attracts.is_empty())
                && self.entry.volume_affinities(snapshot.state).next().is_none();
        // What a queue or a reservation may take depends on all the sites together.
        let is_additive = scope.priority().is_none()
            || (self.rights.stake.is_none() && self.rights.recall.is_none());
        if gangs.len() > 1
            && is_uniform
            && is_additive
            && self.survey(snapshot, scope, excluded).placements.len() < gangs.len()
        {
            return None;
        }
        let pick = |paid_for| {
            let sites = self.pick_in_turn(snapshot, scope, excluded, paid_for);
            sites.filter(|sites| self.permits(snapshot, sites.iter()))
        };
        // A queue may be able to spare one workload of several slices, and not several of one.
        let around_one = || {
            let is_worthwhile = gangs.len() > 1 && !is_additive;
            let sites = is_worthwhile.then(|| self.sample(snapshot, scope, excluded))?;
            let victims: BTreeSet<_> = sites.into_iter().flat_map(|it| it.victims).collect();
            let is_large = |id: &GangId| preemption::casualties(snapshot.state, [id]).len() > 1;
            victims.into_iter().filter(is_large).take(RETRIES).find_map(|id| pick([id].into()))
        };
        let first = pick(BTreeSet::new()).or_else(around_one)?;
        // The dearest victim goes last. Since it goes anyway, its other slices may spare the rest.
        let Some(dearest) = first.iter().skip(1).rfind(|it| !it.victims.is_empty()) else {
            return Some(first);
        };
        let second = pick(dearest.victims.clone());
        let cost = |placements: &Vec<Placement>| {
            preemption::cost(
                snapshot.state,
                placements.iter().flat_map(|it| &it.victims),
                &BTreeSet::new(),
            )
        };
        [first].into_iter().chain(second).min_by_key(cost)
    }

    /// Each gang packs against the last.
    fn pick_in_turn(
        &self,
        snapshot: &Snapshot,
        scope: Scope,
        excluded: HostSet,
        mut paid_for: BTreeSet<GangId>,
    ) -> Option<Vec<Placement>> {
        let Entry { gangs, samples, .. } = self.entry;
        let has_pod_affinity =
            samples.iter().any(|pod| !(pod.attracts.is_empty() && pod.repels.is_empty()));
        let (mut placements, mut taken) = (Vec::<Placement>::new(), HashSet::new());
        let mut fork = snapshot.clone();
        for (id, later) in gangs.iter().zip((0..gangs.len()).rev()) {
            let placement = {
                let excluded = |host: &Name| excluded(host) || taken.contains(host);
                let search = search_for(&fork, self.entry, id, self.rights);
                let shape = placements.first().map(|first| &first.site.shape).or(search.shape);
                let search =
                    Search { shape, excluded: &excluded, paid_for: &paid_for, later, ..search };
                self.run(&search, scope, 1).placements.pop()?
            };
            if has_pod_affinity {
                fork.grant(id, &placement.site, &Victims::default());
            }
            taken.extend(placement.site.hosts.iter().cloned());
            paid_for.extend(placement.victims.iter().cloned());
            placements.push(placement);
        }
        Some(placements)
    }
}
