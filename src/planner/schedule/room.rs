//! Finds room for one entry of the queue, or the reason that there is none.

use std::{
    cell::Cell,
    collections::{BTreeSet, HashSet},
};

use super::{
    fit::Fit,
    queue::Entry,
    reservations,
    search::{Found, HostSet, Placement, Scope, Search},
    snapshot::{Access, Rights, Snapshot},
};
use crate::{
    model::Name,
    planner::{
        Wait,
        gang_id::GangId,
        state::{Group, Victims},
    },
};

pub(crate) struct NoRoom {
    pub(super) wait: Wait,
    /// Whether any entry of the same class would fail too.
    pub(super) is_general: bool,
}

/// A site for each of the entry's gangs, using no `excluded` host.
pub(crate) fn find_room(
    snapshot: &Snapshot,
    entry: &Entry,
    excluded: HostSet,
) -> Result<Vec<Placement>, NoRoom> {
    let state = snapshot.state;
    let rights = reservations::rights(snapshot, entry);
    let finder = Finder { entry, rights: &rights, is_particular: Cell::new(false) };
    let has_reservations = !snapshot.bookings().all().is_empty();
    let may_preempt = entry.may_preempt(state) && state.inventory.has_worker_below(entry.priority);
    let preempt = |scope| may_preempt.then(|| finder.pick(snapshot, scope, excluded))?;
    // A reservation holds a number of slices. It may be able to spare these and take others.
    let swap = || {
        let unbooked = has_reservations.then(|| snapshot.without_reservations())?;
        let placements = finder.pick(&unbooked, Scope::Vacant, excluded)?;
        reservations::can_spare(snapshot, &placements, &rights).then_some(placements)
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
    let reserved = |host: &Name| match snapshot.access(host, &rights) {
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
    let nearest = finder.survey(snapshot, Scope::Eventually, &|_| false).placements;
    // Nothing is kept for what the fleet could never serve.
    if nearest.len() < entry.gangs.len() {
        return false;
    }
    let keeps_free_host = nearest.iter().any(|it| it.rank.busy < it.site.hosts.len());
    snapshot.overlay.set_aside.keep(nearest.into_iter().flat_map(|it| it.site.hosts), &entry.group);
    keeps_free_host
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

    /// A site for each gang, chosen one after another so that each packs against the last.
    fn pick(&self, snapshot: &Snapshot, scope: Scope, excluded: HostSet) -> Option<Vec<Placement>> {
        let Entry { gangs, samples, lead, .. } = self.entry;
        let is_uniform =
            samples.iter().all(|pod| pod.demand == lead.demand && pod.attracts.is_empty())
                && self.entry.volume_affinities(snapshot.state).next().is_none();
        let has_pod_affinity =
            samples.iter().any(|pod| !(pod.attracts.is_empty() && pod.repels.is_empty()));
        if gangs.len() > 1
            && is_uniform
            && self.survey(snapshot, scope, excluded).placements.len() < gangs.len()
        {
            return None;
        }
        let (mut placements, mut taken, mut paid_for) =
            (Vec::<Placement>::new(), HashSet::new(), BTreeSet::new());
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
