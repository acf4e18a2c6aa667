//! Which hosts are kept for an entry that has waited long, and until when others may backfill them.
//!
//! Nothing starts on kept hosts unless it will have left in time, so the entry's start can only
//! come nearer.

use super::{
    proposal::Proposal,
    queue::Entry,
    replicated_jobs,
    scope::Scope,
    snapshot::{Rights, Snapshot},
};
use crate::planner::state::Window;

/// The entries of one pass whose start is worked out from run limits. That takes a look at every slice.
const MOST_PLANNED: usize = 16;

pub(super) struct Keep {
    pub(super) placements: Vec<Proposal>,
    /// Absent if nobody has tried to tell when the entry starts.
    pub(super) window: Option<Window>,
    /// False if every placement that the entry could have is wholly in use.
    pub(super) has_free_host: bool,
}

/// `find` searches a scope for the entry's own gangs. Nothing is kept for what the fleet could never serve.
pub(super) fn choose(
    snapshot: &Snapshot,
    entry: &Entry,
    rights: &Rights,
    awaits_min_run: bool,
    find: impl Fn(Scope) -> Vec<Proposal>,
) -> Option<Keep> {
    let others = replicated_jobs::others(snapshot, entry);
    let own = |scope| Some(find(scope)).filter(|placements| placements.len() == entry.gangs.len());
    let beside = |own: &[Proposal], scope| {
        replicated_jobs::find(snapshot, entry, &others, rights, own, &[scope])
    };
    let all = |scope| own(scope).and_then(|own| Some([beside(&own, scope)?, own].concat()));

    let mut nearest = own(Scope::Eventually)?;
    nearest.extend(beside(&nearest, Scope::Eventually).unwrap_or_default());
    if nearest.iter().all(|it| it.rank.busy == it.placement.hosts.len()) {
        return Some(Keep { placements: nearest, window: None, has_free_host: false });
    }
    if awaits_min_run && let Some(placements) = all(Scope::Impatient(entry.priority)) {
        return Some(Keep { placements, window: None, has_free_host: true });
    }
    let windows = snapshot.overlay.set_aside.windows();
    if windows.len() >= MOST_PLANNED {
        return Some(Keep { placements: nearest, window: None, has_free_host: true });
    }
    let Some(mut placements) = all(Scope::Expiring) else {
        return Some(Keep {
            placements: nearest,
            window: Some(Window::Unknown),
            has_free_host: true,
        });
    };
    let mut start = placements.iter().filter_map(|it| it.rank.ready_at).max();
    // Slices or cubes that are kept for an earlier entry could complete its set, once that has run.
    if placements.len() > 1 || placements.iter().any(|it| it.placement.partitions.len() > 1) {
        start = windows.iter().filter_map(|it| it.end()).chain(start).min();
    }
    // A holder that has no limit may well end long before those that have one.
    if !is_timed(snapshot, &nearest) {
        placements.extend(nearest);
    }
    let window = start.map_or(Window::Unknown, Window::Until);
    Some(Keep { placements, window: Some(window), has_free_host: true })
}

fn is_timed(snapshot: &Snapshot, placements: &[Proposal]) -> bool {
    let mut hosts = placements.iter().flat_map(|it| &it.placement.hosts);
    hosts.all(|host| snapshot.vacant_at(host).is_some())
}
