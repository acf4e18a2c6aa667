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
        schedule::{Entry, Fit, Placement, Scope, Search, Snapshot, rights, search_for},
    },
};

/// The sites that are tried, of those that have the fewest gangs on them.
const MOST_TRIED: usize = 32;

/// Empty unless all of them would fit on hosts that are free now.
pub(super) fn moves(snapshot: &Snapshot, entry: &Entry) -> Vec<Title> {
    let (snapshot, slices) = (&snapshot.without_kept_hosts(), entry.gangs.len());
    let rights = rights(snapshot, entry);
    let search = search_for(snapshot, entry, &entry.head, &rights);
    let mut sites = search.run(Scope::Fragmented, slices + MOST_TRIED).placements;
    let titles = |sites: &[Placement]| -> BTreeSet<_> {
        let pods =
            gangs_on(sites).into_iter().filter_map(|id| snapshot.state.gangs.representative(id));
        pods.map(|pod| Title::of(pod)).collect()
    };
    sites.sort_by_cached_key(|site| titles(std::slice::from_ref(site)).len());
    let choice = sites.windows(slices).find(|sites| can_clear(snapshot, sites));
    choice.map(titles).unwrap_or_default().into_iter().collect()
}

fn gangs_on(sites: &[Placement]) -> BTreeSet<&GangId> {
    sites.iter().flat_map(|site| &site.victims).collect()
}

/// Whether each gang on these sites has a free slice elsewhere, the largest choosing first.
fn can_clear(snapshot: &Snapshot, sites: &[Placement]) -> bool {
    let mut taken: HashSet<Name> = sites.iter().flat_map(|it| &it.site.hosts).cloned().collect();
    let mut gangs: Vec<_> = gangs_on(sites).into_iter().collect();
    gangs.sort_by_key(|id| Reverse(snapshot.site(id).map(|site| site.hosts.len())));
    let mut relocate = |id: &GangId| {
        let (site, pod) = snapshot.site(id).zip(snapshot.state.gangs.representative(id))?;
        let (stated, is_taken) =
            (StatedShape::from(&site.shape), |host: &Name| taken.contains(host));
        let mut search = Search::anonymous(snapshot, &stated, &is_taken);
        search.fit = Fit::like(snapshot.state, id, pod);
        let found = search.run(Scope::Vacant, 1).placements.pop()?;
        drop(search);
        taken.extend(found.site.hosts);
        Some(())
    };
    gangs.into_iter().all(|id| relocate(id).is_some())
}
