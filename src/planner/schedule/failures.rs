//! Spares a pass the searches that have failed already for a like entry.
//!
//! A key is a digest of what the search is given, so a new right can't be left out of it. Where
//! [`Policy::audits_caches`](crate::planner::Policy) is set, each search is made all the same, and
//! the two answers are compared.

use std::{
    cell::RefCell,
    hash::Hash,
    mem::{self, Discriminant},
};

use ahash::{HashMap, HashSet, RandomState};

use super::{
    outcome::NoRoom,
    queue::Entry,
    rights::rights,
    scope::Scope,
    snapshot::{Rights, Snapshot},
};
use crate::{
    model::{Demand, Shape, Split, StatedShape, Worker, names::gke},
    planner::gang_id::GangId,
};

/// All that a search for an entry is given, but for what its pods ask of each host.
#[derive(Hash)]
pub(super) struct SearchInput<'a> {
    stated: &'a StatedShape,
    taken: Option<Shape>,
    /// What decides among shapes, where none is stated.
    size: Option<(usize, Discriminant<Split>)>,
    /// The topologies that may be formed for it.
    listed: Vec<&'a str>,
    slices: usize,
    priority: i32,
    may_preempt: bool,
    pub(super) rights: Rights,
}

fn digest(value: impl Hash) -> u64 {
    RandomState::with_seeds(0, 0, 0, 0).hash_one(value)
}

impl<'a> SearchInput<'a> {
    pub(super) fn of(snapshot: &Snapshot, entry: &'a Entry) -> Self {
        let (state, lead) = (snapshot.state, &entry.lead);
        let size = || {
            Some((state.gangs.group(&entry.group)?.size(), mem::discriminant(&lead.origin.split)))
        };
        Self {
            stated: &lead.demand.shape,
            taken: snapshot.shape_taken(&entry.group).cloned(),
            size: lead.demand.shape.topology.map_or_else(size, |_| None),
            listed: entry.pods().flat_map(|pod| pod.demand.allows(gke::TOPOLOGY)).collect(),
            slices: entry.gangs.len(),
            priority: entry.priority,
            may_preempt: entry.may_preempt(state),
            rights: without_needless_names(snapshot, entry, rights(snapshot, entry)),
        }
    }

    /// The same for all entries that fail alike where every host suits their pods.
    pub(super) fn key(&self) -> u64 {
        digest(self)
    }

    /// The same for all entries that fail alike, pod affinity aside.
    pub(super) fn signature(&self, snapshot: &Snapshot, entry: &Entry) -> u64 {
        let state = snapshot.state;
        let demands: Vec<_> = entry.pods().map(|pod| of_hosts(pod)).collect();
        let volumes: Vec<_> = entry.volume_affinities(state).collect();
        // Only these rule a host out by the length of a run, or for one namespace.
        let waits = || entry.gangs.iter().map(|id| state.gangs.get(id).waiting_since());
        let ends = state.inventory.has_expiring_hosts().then(|| {
            state
                .run_end(&entry.head, &entry.lead)
                .map(|end| (end, entry.lead.grace, waits().collect::<Vec<_>>()))
        });
        let namespace = (!state.rejections.is_empty()).then_some(&entry.lead.namespace);
        digest((self, demands, volumes, ends, namespace))
    }
}

/// What a pod asks of each host. Its `max-run` is in the rights, as far as it matters, so that a
/// queue of jobs that differ only in length needs one search.
fn of_hosts(pod: &Worker) -> impl Hash {
    let Demand {
        shape,
        resources,
        devices,
        node_selector,
        node_terms,
        tolerations,
        slice_formed_in,
        allows_degraded,
        may_preempt,
        max_run: _,
    } = &pod.demand;
    let of_slice = (shape, slice_formed_in, allows_degraded, may_preempt);
    (of_slice, resources, devices, node_selector, node_terms, tolerations)
}

/// Drops the names that nothing in the fleet bears. Each would make the entry's key unlike all others.
fn without_needless_names(snapshot: &Snapshot, entry: &Entry, mut rights: Rights) -> Rights {
    let state = snapshot.state;
    let is_other = |id: &GangId| entry.gangs.binary_search(id).is_err();
    let has_siblings = (state.gangs.in_group(&entry.group))
        .any(|(id, gang)| is_other(id) || gang.placed().next().is_some());
    rights.workload_key = rights.workload_key.filter(|workload_key| {
        has_siblings
            || state.gangs.groups_in_workload(workload_key).nth(1).is_some()
            || snapshot.holds().of_workload(workload_key).next().is_some()
            || state
                .inventory
                .workload(workload_key)
                .is_some_and(|it| !it.replicated_jobs.is_empty())
    });
    rights.group = rights.group.filter(|_| has_siblings);
    rights.requester = rights.requester.filter(|requester| {
        rights.workload_key.is_some() || requester.requests(&state.inventory).next().is_some()
    });
    rights
}

/// A way to come by room.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Route {
    Within(Scope),
    /// A reservation holds a number of slices. It may be able to spare these and take others.
    Swap,
    /// As if nothing were kept for starving gangs.
    Unkept,
    /// Keeping a free host of a placement that is partly in use.
    Keep,
}

/// The routes that failed without the pods' own demands ruling any host out. They would fail for
/// every entry of the same [`SearchInput::key`], however unlike its pods.
#[derive(Debug, Default)]
pub(super) struct DeadEnds(RefCell<Vec<Route>>);

impl DeadEnds {
    pub(super) fn contains(&self, route: Route) -> bool {
        self.0.borrow().contains(&route)
    }

    pub(super) fn add(&self, route: Route) {
        self.0.borrow_mut().push(route);
    }
}

/// What an entry found, and any other of its signature would.
#[derive(Clone, Debug)]
pub(super) struct Failure {
    pub(super) outcome: NoRoom,
    /// False once nothing is left to keep but slices that are wholly in use.
    pub(super) has_room_to_keep: bool,
}

/// What a pass has learned. Entries only take room from those behind them, so a failure holds for
/// the rest of the pass. Room that comes free meanwhile is for the next pass, which starts again
/// from the front.
#[derive(Debug, Default)]
pub(crate) struct FailureCache {
    pub(super) dead_ends: HashMap<u64, DeadEnds>,
    pub(super) by_signature: HashMap<u64, Failure>,
    /// The signatures for which moves have been looked for in this pass.
    pub(super) tried_moves: HashSet<u64>,
}
