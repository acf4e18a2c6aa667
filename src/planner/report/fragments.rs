//! What would make room for a gang that waits only because smaller ones are scattered.

use std::{
    collections::{BTreeSet, HashSet},
    slice,
    time::Duration,
};

use serde::Serialize;

use super::Title;
use crate::{
    model::Name,
    planner::{
        gang_id::GangId,
        schedule::{
            Entry, Proposal, Scope, Snapshot, destinations, gangs_on, has_agreed, rearrange,
            rights, search_for,
        },
        state::{Hold, State},
    },
};

/// The placements that are tried, of those that have the fewest gangs on them.
const MOST_TRIED: usize = 32;

/// A workload that moves, or a part of it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Move {
    #[serde(flatten)]
    pub title: Title,
    /// The slice that is held for it.
    pub to: String,
}

impl Move {
    pub(super) fn of(state: &State, hold: &Hold) -> Option<Self> {
        let title = Title::of_workload(state.inventory.workload(&hold.workload_key)?);
        Some(Self { title, to: hold.placement.id.to_string() })
    }
}

#[derive(Clone, Debug)]
pub enum Remedy {
    /// These moves begin once the gang has waited this much longer.
    Coming(Vec<Move>, Duration),
    /// The fewest workloads whose move would make room, and those of them that have not agreed to one.
    Possible { all: Vec<Title>, unwilling: Vec<Title> },
}

/// None unless all that are in the way would fit on hosts that are free now.
pub(super) fn remedy(snapshot: &Snapshot, entry: &Entry) -> Option<Remedy> {
    let (snapshot, state) = (&snapshot.without_kept_hosts(), snapshot.state);
    if !entry.is_starving(state)
        && let Some(coming) = rearrange(snapshot, entry, &|_| false)
    {
        let moves = coming.destinations.iter().filter_map(|hold| Move::of(state, hold));
        let due = entry.waiting_since() + state.policy.starvation_after;
        return Some(Remedy::Coming(moves.collect(), due.since(state.clock.now())));
    }
    let (rights, slices) = (rights(snapshot, entry), entry.gangs.len());
    let search = search_for(snapshot, entry, &entry.head, &rights);
    let mut placements = search.run(Scope::Fragmented, slices + MOST_TRIED).proposals;
    let titles = |placements: &[Proposal], is_counted: &dyn Fn(&GangId) -> bool| {
        let gangs = gangs_on(placements).into_iter().filter(|id| is_counted(id));
        let pods = gangs.filter_map(|id| state.gangs.representative(id));
        Vec::from_iter(pods.map(|pod| Title::of(pod)).collect::<BTreeSet<_>>())
    };
    let all = |placements: &[Proposal]| titles(placements, &|_| true);
    let unwilling = |placements: &[Proposal]| titles(placements, &|id| !has_agreed(state, id));
    placements.sort_by_cached_key(|it| {
        (unwilling(slice::from_ref(it)).len(), all(slice::from_ref(it)).len())
    });
    let choice = placements.windows(slices).find(|placements| can_clear(snapshot, placements))?;
    Some(Remedy::Possible { all: all(choice), unwilling: unwilling(choice) })
}

/// Whether there are gangs on these placements, and each has a free slice elsewhere.
fn can_clear(snapshot: &Snapshot, placements: &[Proposal]) -> bool {
    let hosts = placements.iter().flat_map(|it| &it.placement.hosts);
    let (mut taken, gangs) = (hosts.cloned().collect::<HashSet<Name>>(), gangs_on(placements));
    !gangs.is_empty() && destinations(snapshot, gangs, &mut taken).all(|(_, it)| it.is_some())
}
