//! The replicated jobs of a JobSet start together, though some have no pods until others are Ready.
//!
//! The first to get its slices does so only if there is room for the rest, and that room is kept.

use std::{collections::HashSet, sync::Arc};

use super::{
    fit::Fit,
    proposal::Proposal,
    queue::Entry,
    scope::Scope,
    search::Search,
    snapshot::{Rights, Snapshot},
};
use crate::model::{Name, Phase, ReplicatedJob, Worker};

/// The other replicated jobs that must find room for an entry to be served.
pub(super) fn others<'a>(snapshot: &Snapshot<'a>, entry: &Entry) -> Vec<&'a ReplicatedJob> {
    let (state, origin) = (snapshot.state, &entry.lead.origin);
    let Some(workload_key) =
        origin.workload_key.as_ref().filter(|_| origin.replicated_job.is_some())
    else {
        return Vec::new();
    };
    let replicated_jobs = state
        .inventory
        .workload(workload_key)
        .map(|it| it.replicated_jobs.as_slice())
        .unwrap_or_default();
    let is_own = |job: &ReplicatedJob| Some(&job.name) == origin.replicated_job.as_ref();
    let has_begun = || {
        let mut pods =
            state.gangs.groups_in_workload(workload_key).flat_map(|(_, group)| group.pods());
        pods.any(|pod| pod.origin.attempt == origin.attempt && pod.phase == Phase::Succeeded)
            || state.gangs.in_workload(workload_key).any(|(id, _)| snapshot.placement(id).is_some())
    };
    if !replicated_jobs.iter().any(is_own) || has_begun() {
        return Vec::new();
    }
    replicated_jobs.iter().filter(|job| !is_own(job)).collect()
}

/// A replicated job's pod, with the tolerations that admission gave the entry's, and the other
/// devices that its claims need.
pub(super) fn stand_in(snapshot: &Snapshot, entry: &Entry, job: &ReplicatedJob) -> Arc<Worker> {
    let mut pod = Worker::clone(&job.pod);
    pod.demand.tolerations.extend(entry.lead.demand.tolerations.iter().cloned());
    if let Some(claims) = &pod.claims {
        let has_resource = !pod.demand.devices.claims_chips();
        let (needs, _) = snapshot.state.inventory.devices.needs(claims, has_resource);
        pod.demand.devices.others = needs.others;
    }
    Arc::new(pod)
}

/// Placements for these replicated jobs beside those that are `taken`, each from the first scope
/// that has enough.
pub(super) fn find(
    snapshot: &Snapshot,
    entry: &Entry,
    replicated_jobs: &[&ReplicatedJob],
    rights: &Rights,
    taken: &[Proposal],
    scopes: &[Scope],
) -> Option<Vec<Proposal>> {
    let mut hosts: HashSet<Name> =
        taken.iter().flat_map(|it| &it.placement.hosts).cloned().collect();
    let mut found = Vec::new();
    for job in replicated_jobs {
        let pod = stand_in(snapshot, entry, job);
        let excluded = |host: &Name| hosts.contains(host);
        let search = Search {
            fit: Fit::like(snapshot.state, &entry.head, &pod),
            gang: Some(&entry.head),
            rights,
            later: usize::MAX,
            ..Search::anonymous(snapshot, &pod.demand.shape, &excluded)
        };
        let mut options = scopes.iter().map(|&scope| search.run(scope, job.slices).proposals);
        let placements = options.find(|placements| placements.len() == job.slices)?;
        drop(search);
        hosts.extend(placements.iter().flat_map(|it| &it.placement.hosts).cloned());
        found.extend(placements);
    }
    Some(found)
}
