//! The fewest workloads whose move would make room for a larger gang. Nothing is moved.

use std::{
    cmp::Reverse,
    collections::{BTreeSet, HashSet},
};

use super::Title;
use crate::{
    model::{Name, StatedShape},
    planner::{
        gang_id::GangId,
        schedule::{Entry, Fit, Proposal, Scope, Search, Snapshot, rights, search_for},
    },
};

/// The placements that are tried, of those that have the fewest gangs on them.
const MOST_TRIED: usize = 32;

/// Empty unless all of them would fit on hosts that are free now.
pub(super) fn moves(snapshot: &Snapshot, entry: &Entry) -> Vec<Title> {
    let (snapshot, slices) = (&snapshot.without_kept_hosts(), entry.gangs.len());
    let rights = rights(snapshot, entry);
    let search = search_for(snapshot, entry, &entry.head, &rights);
    let mut placements = search.run(Scope::Fragmented, slices + MOST_TRIED).proposals;
    let titles = |placements: &[Proposal]| -> BTreeSet<_> {
        let pods = gangs_on(placements)
            .into_iter()
            .filter_map(|id| snapshot.state.gangs.representative(id));
        pods.map(|pod| Title::of(pod)).collect()
    };
    placements.sort_by_cached_key(|placement| titles(std::slice::from_ref(placement)).len());
    let choice = placements.windows(slices).find(|placements| can_clear(snapshot, placements));
    choice.map(titles).unwrap_or_default().into_iter().collect()
}

fn gangs_on(placements: &[Proposal]) -> BTreeSet<&GangId> {
    placements.iter().flat_map(|placement| &placement.victims).collect()
}

/// Whether each gang on these placements has a free slice elsewhere, the largest choosing first.
fn can_clear(snapshot: &Snapshot, placements: &[Proposal]) -> bool {
    let mut taken: HashSet<Name> =
        placements.iter().flat_map(|it| &it.placement.hosts).cloned().collect();
    let mut gangs: Vec<_> = gangs_on(placements).into_iter().collect();
    gangs.sort_by_key(|id| Reverse(snapshot.placement(id).map(|placement| placement.hosts.len())));
    let mut relocate = |id: &GangId| {
        let (placement, pod) =
            snapshot.placement(id).zip(snapshot.state.gangs.representative(id))?;
        let (stated, is_taken) =
            (StatedShape::from(&placement.shape), |host: &Name| taken.contains(host));
        let mut search = Search::anonymous(snapshot, &stated, &is_taken);
        search.fit = Fit::like(snapshot.state, id, pod);
        let found = search.run(Scope::Vacant, 1).proposals.pop()?;
        drop(search);
        taken.extend(found.placement.hosts);
        Some(())
    };
    gangs.into_iter().all(|id| relocate(id).is_some())
}
