//! The replicated jobs of a JobSet start together, though some have no pods until others are Ready.
//!
//! The first to get its slices does so only if there is room for the rest, and that room is kept.

use std::{collections::HashSet, sync::Arc};

use super::{
    fit::Fit,
    placement::Placement,
    queue::Entry,
    scope::Scope,
    search::Search,
    snapshot::{Rights, Snapshot},
};
use crate::model::{Name, Part, Phase, Worker};

/// The other parts that must find room for an entry to be served.
pub(super) fn others<'a>(snapshot: &Snapshot<'a>, entry: &Entry) -> Vec<&'a Part> {
    let (state, origin) = (snapshot.state, &entry.lead.origin);
    let Some(unit) = origin.unit.as_ref().filter(|_| origin.part.is_some()) else {
        return Vec::new();
    };
    let parts = state.inventory.workload(unit).map(|it| it.parts.as_slice()).unwrap_or_default();
    let is_own = |part: &Part| Some(&part.name) == origin.part.as_ref();
    let has_begun = || {
        let mut pods = state.gangs.groups_in_unit(unit).flat_map(|(_, group)| group.pods());
        pods.any(|pod| pod.origin.attempt == origin.attempt && pod.phase == Phase::Succeeded)
            || state.gangs.in_unit(unit).any(|(id, _)| snapshot.site(id).is_some())
    };
    if !parts.iter().any(is_own) || has_begun() {
        return Vec::new();
    }
    parts.iter().filter(|part| !is_own(part)).collect()
}

/// A part's pod, with the tolerations that admission gave the entry's.
pub(super) fn stand_in(entry: &Entry, part: &Part) -> Arc<Worker> {
    let mut pod = Worker::clone(&part.pod);
    pod.demand.tolerations.extend(entry.lead.demand.tolerations.iter().cloned());
    Arc::new(pod)
}

/// Sites for these parts beside those that are `taken`, each from the first scope that has enough.
pub(super) fn find(
    snapshot: &Snapshot,
    entry: &Entry,
    parts: &[&Part],
    rights: &Rights,
    taken: &[Placement],
    scopes: &[Scope],
) -> Option<Vec<Placement>> {
    let mut hosts: HashSet<Name> = taken.iter().flat_map(|it| &it.site.hosts).cloned().collect();
    let mut found = Vec::new();
    for part in parts {
        let pod = stand_in(entry, part);
        let excluded = |host: &Name| hosts.contains(host);
        let search = Search {
            fit: Fit::like(snapshot.state, &entry.head, &pod),
            gang: Some(&entry.head),
            rights,
            later: usize::MAX,
            ..Search::anonymous(snapshot, &pod.demand.shape, &excluded)
        };
        let mut options = scopes.iter().map(|&scope| search.run(scope, part.slices).placements);
        let sites = options.find(|sites| sites.len() == part.slices)?;
        drop(search);
        hosts.extend(sites.iter().flat_map(|it| &it.site.hosts).cloned());
        found.extend(sites);
    }
    Some(found)
}
