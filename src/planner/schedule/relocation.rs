//! Where running parts could go, and which of them to move so that a larger gang has room.
//!
//! Nothing is moved for a gang unless that gives it all its slices, and every part in its way has a
//! free slice to go to. Each rearrangement therefore starts a gang that was waiting, so moves end
//! when arrivals do.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet, HashSet},
};

use super::{
    budgets::broken_budget,
    fit::Fit,
    limit::QuotaCheck,
    movable::may_return_elsewhere,
    preemption,
    proposal::Proposal,
    queue::Entry,
    replicated_jobs,
    rights::rights,
    room::search_for,
    scope::Scope,
    search::{HostSet, Search},
    snapshot::{Rights, Snapshot},
};
use crate::{
    model::{Name, StatedShape},
    planner::{
        Placement,
        gang_id::GangId,
        state::{Hold, Purpose},
    },
};

/// The placements that are tried, of those whose tenants would lose least.
const MOST_TRIED: usize = 32;

/// Slices for an entry's gangs, and where those that are on them go.
pub(crate) struct Rearrangement {
    pub(crate) placements: Vec<Proposal>,
    pub(crate) destinations: Vec<Hold>,
}

/// A slice that is free for a gang to start again on, with none of the `excluded` hosts.
pub(crate) fn find_destination(
    snapshot: &Snapshot,
    id: &GangId,
    excluded: HostSet,
) -> Option<Placement> {
    let entry = Entry::new(snapshot.state, vec![id.clone()])?;
    // What is held for its workload is for another gang, and its run limit will begin again. It
    // keeps its age, by which a reservation could not tell that it has a lent slice.
    let (backfill, lenders) = Default::default();
    let rights = Rights { workload_key: None, backfill, lenders, ..rights(snapshot, &entry) };
    let search = search_for(snapshot, &entry, id, &rights);
    let search = Search { fit: Fit::after_move(snapshot, id), excluded, ..search };
    Some(search.run(Scope::Vacant, 1).proposals.pop()?.placement)
}

/// Where each of these gangs would go if all moved at once. The largest choose first.
pub(crate) fn destinations<'a>(
    snapshot: &Snapshot,
    gangs: impl IntoIterator<Item = &'a GangId>,
    taken: &mut HashSet<Name>,
) -> impl Iterator<Item = (&'a GangId, Option<Placement>)> {
    let mut gangs = Vec::from_iter(gangs);
    gangs.sort_by_key(|id| (Reverse(snapshot.placement(id).map(|it| it.hosts.len())), *id));
    gangs.into_iter().map(move |id| {
        let found = find_destination(snapshot, id, &|host| taken.contains(host));
        taken.extend(found.iter().flat_map(|it| &it.hosts).cloned());
        (id, found)
    })
}

/// The moves that give an entry its slices and lose the least work. They use no `excluded` host.
pub(crate) fn rearrange(
    snapshot: &Snapshot,
    entry: &Entry,
    excluded: HostSet,
) -> Option<Rearrangement> {
    let (state, slices) = (snapshot.state, entry.gangs.len());
    let has_candidates =
        state.inventory.has_movable_workers() || snapshot.holds().iter().any(may_return_elsewhere);
    // One set moves at a time, so that a fleet is never stopped to be tidied.
    if !has_candidates
        || entry.lead.demand.shape.hosts() == Some(1)
        || snapshot.holds().iter().any(|hold| hold.purpose == Purpose::Move)
        || !entry.may_preempt(state)
        || !replicated_jobs::others(snapshot, entry).is_empty()
    {
        return None;
    }
    let rights = rights(snapshot, entry);
    let search = Search { excluded, ..search_for(snapshot, entry, &entry.head, &rights) };
    let found = search.run(Scope::Movable, slices + MOST_TRIED).proposals;
    let shape = &found.first()?.placement.shape;
    if rights
        .quota_request
        .iter()
        .any(|it| QuotaCheck::for_shape(snapshot, it, shape).overshoot() > 0)
    {
        return None;
    }
    let mut choices: Vec<_> = found.windows(slices).collect();
    choices.sort_by_cached_key(|choice| {
        preemption::cost(state, gangs_on(choice), &BTreeSet::new()).work_only()
    });
    choices.into_iter().find_map(|choice| {
        let destinations = clear(snapshot, choice, excluded)?;
        Some(Rearrangement { placements: choice.to_vec(), destinations })
    })
}

pub(crate) fn gangs_on(placements: &[Proposal]) -> BTreeSet<&GangId> {
    placements.iter().flat_map(|it| &it.victims).collect()
}

/// A hold elsewhere for every gang and every hold on these placements, if there is room for all.
fn clear(snapshot: &Snapshot, placements: &[Proposal], excluded: HostSet) -> Option<Vec<Hold>> {
    let (state, gangs) = (snapshot.state, gangs_on(placements));
    let hosts = || placements.iter().flat_map(|it| &it.placement.hosts);
    let mut taken: HashSet<Name> = hosts().cloned().collect();
    let mut holds = Vec::new();
    for (id, placement) in destinations(snapshot, gangs.iter().copied(), &mut taken) {
        holds.push(state.new_destination(id, placement?)?);
    }
    let restarts = hosts().filter_map(|host| snapshot.holds().of_host(host));
    let restarts = restarts.filter(|hold| may_return_elsewhere(hold));
    let restarts: BTreeMap<_, _> = restarts.map(|it| (it.placement.hosts.first(), it)).collect();
    for hold in restarts.into_values() {
        let elsewhere = hold_elsewhere(snapshot, hold, &|host| taken.contains(host))?;
        taken.extend(elsewhere.placement.hosts.iter().cloned());
        holds.push(elsewhere);
    }
    let is_allowed = !holds.is_empty()
        && !taken.iter().any(excluded)
        && broken_budget(state, gangs, &snapshot.promised_evictions()).is_none();
    is_allowed.then_some(holds)
}

/// The same hold, on a free slice.
fn hold_elsewhere(snapshot: &Snapshot, hold: &Hold, excluded: HostSet) -> Option<Hold> {
    let (id, pod) = hold.last_pod.as_ref()?;
    // Whether it could live beside its new neighbours can't be told without its gang.
    if !(pod.attracts.is_empty() && pod.repels.is_empty()) {
        return None;
    }
    let stated =
        StatedShape { topology: pod.demand.shape.topology, ..(&hold.placement.shape).into() };
    let search = Search {
        shape: Some(&hold.placement.shape),
        fit: Fit::like(snapshot.state, id, pod),
        ..Search::anonymous(snapshot, &stated, excluded)
    };
    Some(Hold {
        placement: search.run(Scope::Vacant, 1).proposals.pop()?.placement,
        ..hold.clone()
    })
}
