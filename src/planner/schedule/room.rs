//! Finds room for one entry of the queue, or the reason that there is none.

use std::{
    cell::Cell,
    collections::{BTreeSet, HashSet},
};

use super::{
    fit::Fit,
    parts, preemption,
    queue::Entry,
    reservations,
    search::{Found, HostSet, Placement, Scope, Search},
    snapshot::{Access, Rights, Snapshot},
};
use crate::{
    model::Name,
    planner::{
        Wait, blindness,
        gang_id::GangId,
        state::{Group, Victims},
    },
};

pub(crate) struct NoRoom {
    pub(super) wait: Wait,
    /// Whether any entry of the same class would fail too.
    pub(super) is_general: bool,
}

/// A site for each of an entry's gangs, and for each slice of the parts that start with it.
pub(crate) struct Room {
    pub(crate) own: Vec<Placement>,
    pub(super) others: Vec<Placement>,
}

/// Uses no `excluded` host.
pub(crate) fn find_room(
    snapshot: &Snapshot,
    entry: &Entry,
    excluded: HostSet,
) -> Result<Room, NoRoom> {
    let rights = reservations::rights(snapshot, entry);
    let finder = Finder { entry, rights: &rights, is_particular: Cell::new(false) };
    let own = find_own(snapshot, &finder, excluded)?;
    let parts = parts::others(snapshot, entry);
    let find =
        |snapshot, taken, scopes| parts::find(snapshot, entry, &parts, &rights, taken, scopes);
    let scopes = [Scope::Vacant, Scope::Preempting(entry.priority)];
    let scopes = scopes.split_at(1 + usize::from(entry.may_preempt(snapshot.state))).0;
    if let Some(others) = find(snapshot, &own, scopes) {
        return Ok(Room { own, others });
    }
    // The entry may have taken the only slice that suits another part.
    if let Some(others) = find(snapshot, &[], scopes) {
        let is_theirs =
            |host: &Name| excluded(host) || others.iter().any(|it| it.site.contains(host));
        if let Ok(own) = find_own(snapshot, &finder, &is_theirs) {
            return Ok(Room { own, others });
        }
    }
    // Parts that the fleet could never hold at once take turns.
    let empty = snapshot.without_kept_hosts().without_reservations();
    match find(&empty, &own, &[Scope::Eventually]) {
        Some(others) => {
            Err(NoRoom { wait: Wait::TooFew(own.len() + others.len()), is_general: false })
        }
        None => Ok(Room { own, others: Vec::new() }),
    }
}

fn find_own(
    snapshot: &Snapshot,
    finder: &Finder,
    excluded: HostSet,
) -> Result<Vec<Placement>, NoRoom> {
    let (state, Finder { entry, rights, .. }) = (snapshot.state, finder);
    let has_reservations = !snapshot.bookings().all().is_empty();
    let has_lower = state.inventory.has_worker_below(entry.priority)
        || snapshot.kept_slices().iter().any(|it| it.priority < entry.priority);
    let may_preempt = has_lower && entry.may_preempt(state);
    let preempt = |scope| may_preempt.then(|| finder.pick(snapshot, scope, excluded))?;
    // A reservation holds a number of slices. It may be able to spare these and take others.
    let swap = || {
        let unbooked = has_reservations.then(|| snapshot.without_reservations())?;
        let placements = finder.pick(&unbooked, Scope::Vacant, excluded)?;
        reservations::can_spare(snapshot, &placements, rights).then_some(placements)
    };
    let vacant = finder.pick(snapshot, Scope::Vacant, excluded).or_else(swap);
    if let Some(placements) = vacant.or_else(|| preempt(Scope::Preempting(entry.priority))) {
        return Ok(placements);
    }

    let slices = entry.gangs.len();
    let unkept = snapshot.without_kept_hosts();
    let Found { placements: nearest, miss } =
        finder.survey(&unkept.without_reservations(), Scope::Eventually, &|_| false);
    let is_free = nearest.len() == slices && nearest.iter().all(|it| it.rank.busy == 0);
    let reserved = |host: &Name| match snapshot.access(host, rights) {
        Access::Reserved(name) => Some(name.clone()),
        _ => None,
    };
    let wait = if nearest.is_empty() {
        miss.map_or(Wait::NoSlice, Wait::Unfit)
    } else if is_free
        && snapshot.overlay.set_aside.keeps_any()
        && finder.pick(&unkept, Scope::Vacant, &|_| false).is_some()
    {
        Wait::Kept
    } else if is_free
        && let Some(name) = nearest.iter().flat_map(|it| &it.site.hosts).find_map(reserved)
    {
        Wait::Reserved(name)
    } else if !state.inventory.budgets.is_empty()
        && preempt(Scope::Unbudgeted(entry.priority)).is_some()
    {
        Wait::Budget
    } else if let Some(wait) = blindness::bars_preemption(&state.inventory)
        && preempt(Scope::Unprotected(entry.priority)).is_some()
    {
        wait
    } else if state.inventory.has_admissions()
        && preempt(Scope::Unprotected(entry.priority)).is_some()
    {
        Wait::Kueue
    } else if slices > 1 {
        Wait::TooFew(slices)
    } else {
        Wait::Busy
    };
    Err(NoRoom { wait, is_general: !finder.is_particular.get() })
}

/// Keeps the sites that are nearest to being free for an entry. True if that keeps a free host.
pub(super) fn keep_room(snapshot: &mut Snapshot, entry: &Entry) -> bool {
    // What is kept for its own group's other gangs is not for this one.
    let rights = Rights { group: None, ..reservations::rights(snapshot, entry) };
    let finder = Finder { entry, rights: &rights, is_particular: Cell::new(false) };
    let mut nearest = finder.survey(snapshot, Scope::Eventually, &|_| false).placements;
    // Nothing is kept for what the fleet could never serve.
    if nearest.len() < entry.gangs.len() {
        return false;
    }
    let others = parts::others(snapshot, entry);
    nearest.extend(
        parts::find(snapshot, entry, &others, &rights, &nearest, &[Scope::Eventually])
            .unwrap_or_default(),
    );
    let keeps_free_host = nearest.iter().any(|it| it.rank.busy < it.site.hosts.len());
    snapshot.overlay.set_aside.keep(nearest.into_iter().flat_map(|it| it.site.hosts), &entry.group);
    keeps_free_host
}

/// A slice that is free for a running gang to move to.
pub(crate) fn find_free(snapshot: &Snapshot, id: &GangId) -> Option<Placement> {
    let entry = Entry::new(snapshot.state, vec![id.clone()])?;
    // What is kept for its workload is for another gang's move.
    let rights = Rights { unit: None, ..reservations::rights(snapshot, &entry) };
    search_for(snapshot, &entry, id, &rights).run(Scope::Vacant, 1).placements.pop()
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

/// The searches made for one entry.
struct Finder<'a> {
    entry: &'a Entry,
    rights: &'a Rights,
    is_particular: Cell<bool>,
}

impl Finder<'_> {
    fn run(&self, search: &Search, scope: Scope, count: usize) -> Found {
        let found = search.run(scope, count);
        self.is_particular.update(|was| was || search.fit.is_particular());
        found
    }

    /// As many sites as the entry needs, in one search that takes all its gangs to be alike.
    fn survey(&self, snapshot: &Snapshot, scope: Scope, excluded: HostSet) -> Found {
        let search =
            Search { excluded, ..search_for(snapshot, self.entry, &self.entry.head, self.rights) };
        self.run(&search, scope, self.entry.gangs.len())
    }

    /// A site for each gang.
    fn pick(&self, snapshot: &Snapshot, scope: Scope, excluded: HostSet) -> Option<Vec<Placement>> {
        let Entry { gangs, samples, lead, .. } = self.entry;
        let is_uniform =
            samples.iter().all(|pod| pod.demand == lead.demand && pod.attracts.is_empty())
                && self.entry.volume_affinities(snapshot.state).next().is_none();
        if gangs.len() > 1
            && is_uniform
            && self.survey(snapshot, scope, excluded).placements.len() < gangs.len()
        {
            return None;
        }
        let first = self.pick_in_turn(snapshot, scope, excluded, BTreeSet::new())?;
        // The dearest victim goes last. Since it goes anyway, its other slices may spare the rest.
        let Some(dearest) = first.iter().skip(1).rfind(|it| !it.victims.is_empty()) else {
            return Some(first);
        };
        let second = self.pick_in_turn(snapshot, scope, excluded, dearest.victims.clone());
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
        for id in gangs {
            let placement = {
                let excluded = |host: &Name| excluded(host) || taken.contains(host);
                let search = search_for(&fork, self.entry, id, self.rights);
                let shape = placements.first().map(|first| &first.site.shape).or(search.shape);
                let search = Search { shape, excluded: &excluded, paid_for: &paid_for, ..search };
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
