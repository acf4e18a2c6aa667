//! Which hosts are kept for an entry that has waited long, and until when others may backfill them.
//!
//! Nothing starts on kept hosts unless it will have left in time, so the entry's start can only
//! come nearer.

use super::{
    parts,
    placement::Placement,
    queue::Entry,
    scope::Scope,
    snapshot::{Rights, Snapshot},
};
use crate::planner::state::Window;

/// The entries of one pass whose start is worked out from run limits. That takes a look at every slice.
const MOST_PLANNED: usize = 16;

pub(super) struct Keep {
    pub(super) sites: Vec<Placement>,
    /// Absent if nobody has tried to tell when the entry starts.
    pub(super) window: Option<Window>,
    /// False if every site that the entry could have is wholly in use.
    pub(super) has_free_host: bool,
}

/// `find` searches a scope for the entry's own gangs. Nothing is kept for what the fleet could never serve.
pub(super) fn choose(
    snapshot: &Snapshot,
    entry: &Entry,
    rights: &Rights,
    awaits_min_run: bool,
    find: impl Fn(Scope) -> Vec<Placement>,
) -> Option<Keep> {
    let others = parts::others(snapshot, entry);
    let own = |scope| Some(find(scope)).filter(|sites| sites.len() == entry.gangs.len());
    let beside =
        |own: &[Placement], scope| parts::find(snapshot, entry, &others, rights, own, &[scope]);
    let all = |scope| own(scope).and_then(|own| Some([beside(&own, scope)?, own].concat()));

    let mut nearest = own(Scope::Eventually)?;
    nearest.extend(beside(&nearest, Scope::Eventually).unwrap_or_default());
    if nearest.iter().all(|it| it.rank.busy == it.site.hosts.len()) {
        return Some(Keep { sites: nearest, window: None, has_free_host: false });
    }
    if awaits_min_run && let Some(sites) = all(Scope::Impatient(entry.priority)) {
        return Some(Keep { sites, window: None, has_free_host: true });
    }
    let windows = snapshot.overlay.set_aside.windows();
    if windows.len() >= MOST_PLANNED {
        return Some(Keep { sites: nearest, window: None, has_free_host: true });
    }
    let Some(mut sites) = all(Scope::Expiring) else {
        return Some(Keep { sites: nearest, window: Some(Window::Unknown), has_free_host: true });
    };
    let mut start = sites.iter().filter_map(|it| it.rank.ready_at).max();
    // Slices or cubes that are kept for an earlier entry could complete its set, once that has run.
    if sites.len() > 1 || sites.iter().any(|it| it.site.partitions.len() > 1) {
        start = windows.iter().filter_map(|it| it.end()).chain(start).min();
    }
    // A holder that has no limit may well end long before those that have one.
    if !is_timed(snapshot, &nearest) {
        sites.extend(nearest);
    }
    let window = start.map_or(Window::Unknown, Window::Until);
    Some(Keep { sites, window: Some(window), has_free_host: true })
}

fn is_timed(snapshot: &Snapshot, sites: &[Placement]) -> bool {
    let mut hosts = sites.iter().flat_map(|it| &it.site.hosts);
    hosts.all(|host| snapshot.vacant_at(host).is_some())
}
