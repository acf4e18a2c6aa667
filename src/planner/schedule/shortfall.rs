//! What the fleet lacks for an entry of the queue, and which of its slices the entry may count on.
//!
//! Nothing says which request a new host came of. A requester gets first call on as many slices as it
//! has had provisioned, among those that suit it and have registered since it asked.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
    time::Duration,
};

use super::{
    affinity::Neighbours,
    fit::Fit,
    outcome::NoRoom,
    proposal::Proposal,
    queue::{Entry, MOST_SLICES},
    replicated_jobs,
    rights::rights,
    scope::Scope,
    search::Search,
    snapshot::Snapshot,
};
use crate::{
    model::{Host, Name, Progress, Request, Time, Worker},
    planner::{
        Flaw, Wait,
        state::{Requester, State},
    },
};

/// The most requesters that have requests open. A namespace may add one while it has fewer than are
/// left.
const MOST_BUYERS: usize = 64;
/// How long news takes to come in: of a gang's other pods, of hosts, or of the autoscaler's answer.
pub(crate) const SETTLING: Duration = Duration::from_secs(2);

#[derive(Debug)]
pub(crate) struct Shortfall {
    pub(crate) requester: Requester,
    /// The pod that speaks for it.
    pub(crate) lead: Arc<Worker>,
    pub(crate) replicated_jobs: Vec<JobShortfall>,
}

/// The slices for pods of one kind.
#[derive(Debug)]
pub(crate) struct JobShortfall {
    pub(crate) pod: Arc<Worker>,
    /// Those that its requests have brought.
    pub(crate) arrived: usize,
    pub(crate) missing: usize,
    /// Its provisioned requests whose slices have not come.
    pub(crate) coming: usize,
}

/// The requesters that have requests open.
pub(super) struct OpenRequesters {
    open: BTreeSet<Requester>,
    by_namespace: HashMap<Name, usize>,
    /// Those that have had their turn.
    served: BTreeSet<Requester>,
}

impl OpenRequesters {
    pub(super) fn new(state: &State) -> Self {
        let (open, by_namespace, served) = Default::default();
        let mut requesters = Self { open, by_namespace, served };
        let shown = state.inventory.requests().filter_map(Requester::of);
        shown
            .chain(state.request_states.open().cloned())
            .for_each(|requester| requesters.add(requester));
        requesters
    }

    fn add(&mut self, requester: Requester) {
        if self.open.insert(requester.clone()) {
            *self.by_namespace.entry(requester.namespace).or_default() += 1;
        }
    }

    fn admits(&self, requester: &Requester) -> bool {
        let own = self.by_namespace.get(&requester.namespace).copied().unwrap_or(0);
        self.open.contains(requester) || own + self.open.len() < MOST_BUYERS
    }

    /// What an entry that has no room should ask for. It earmarks the slices that it counts on.
    pub(super) fn shortfall(
        &mut self,
        snapshot: &mut Snapshot,
        entry: &Entry,
        outcome: &NoRoom,
    ) -> Option<Shortfall> {
        let (state, now) = (snapshot.state, snapshot.state.clock.uptime());
        let requester = state.requester(&entry.head, &entry.lead)?;
        let is_due = self.admits(&requester)
            && !state.request_states.is_waiting(&requester)
            && would_buy(snapshot, entry, &requester, outcome);
        if !is_due || !self.served.insert(requester.clone()) {
            return None;
        }
        let needs = needs(snapshot, entry);
        if needs.iter().map(|(_, slices)| *slices).fold(0, usize::saturating_add) > MOST_SLICES {
            return None;
        }

        let mut taken = Vec::new();
        let job = |(pod, slices): (Arc<Worker>, usize)| {
            let asked = first_asked(state, &requester, &pod);
            let held = find(snapshot, entry, &pod, Scope::Soon, slices, &|host| {
                taken.iter().any(|it: &Proposal| it.placement.contains(host))
            });
            let is_new =
                |it: &&Proposal| it.placement.hosts.iter().all(|host| is_new(state, host, asked));
            let bought = provisioned(state, &requester, &pod);
            let arrived = held.iter().filter(is_new).count().min(bought);
            let job = JobShortfall {
                pod,
                arrived,
                missing: slices - held.len(),
                coming: bought - arrived,
            };
            taken.extend(held);
            job
        };
        let replicated_jobs: Vec<_> = needs.into_iter().map(job).collect();
        // A set that may never be completed must not keep free slices from others.
        if replicated_jobs.iter().all(|job| job.missing <= job.coming) {
            provisioned_for(snapshot, entry, &requester, taken);
        }
        if replicated_jobs.iter().any(|job| job.missing > 0)
            && state.request_states.get(&requester).may_ask(now)
        {
            self.add(requester.clone());
        }
        Some(Shortfall { requester, lead: entry.lead.clone(), replicated_jobs })
    }

    /// What an entry that has no room waits for, if that is its requests or its turn to make them.
    pub(super) fn wait_of(
        &self,
        snapshot: &Snapshot,
        entry: &Entry,
        outcome: &NoRoom,
    ) -> Option<Wait> {
        if snapshot.state.asked_at(&entry.head, &entry.lead).is_some() {
            return Some(Wait::Provisioning);
        }
        let requester = snapshot.state.requester(&entry.head, &entry.lead)?;
        (!self.admits(&requester) && would_buy(snapshot, entry, &requester, outcome))
            .then_some(Wait::RequestLimit)
    }
}

fn would_buy(snapshot: &Snapshot, entry: &Entry, requester: &Requester, outcome: &NoRoom) -> bool {
    let state = snapshot.state;
    !entry.is_overdue(state)
        && !state.request_states.get(requester).is_paused(state.clock.uptime())
        && !is_hopeless(snapshot, entry, outcome)
}

/// Whether new hosts would fail an entry too, for a reason that the autoscaler isn't told of.
fn is_hopeless(snapshot: &Snapshot, entry: &Entry, outcome: &NoRoom) -> bool {
    let gang = snapshot.state.gangs.get(&entry.head);
    matches!(outcome, NoRoom::Unfit(Some(Flaw::PodAffinity | Flaw::OwnAffinity)))
        || entry.lacks_volumes(snapshot.state)
        || Neighbours::new(snapshot, &entry.head, gang.samples()).seeks_nobody()
}

/// Earmarks the slices that have been bought, before any reservation or other gang can have them.
pub(super) fn set_aside_provisioned(snapshot: &mut Snapshot, queue: &[Entry]) {
    let state = snapshot.state;
    let mut served = BTreeSet::new();
    for entry in queue.iter().filter(|_| state.inventory.requests().next().is_some()) {
        let Some(requester) = state.requester(&entry.head, &entry.lead) else { continue };
        let is_due = requester.requests(&state.inventory).any(Request::is_provisioned)
            && !state.request_states.get(&requester).is_paused(state.clock.uptime())
            && entry.hold_up(state).is_none();
        if !(is_due && served.insert(requester.clone())) {
            continue;
        }
        let mut bought = Vec::<Proposal>::new();
        for (pod, slices) in needs(snapshot, entry) {
            let (asked, count) =
                (first_asked(state, &requester, &pod), provisioned(state, &requester, &pod));
            let is_not_its = |host: &Name| {
                !is_new(state, host, asked)
                    || snapshot.overlay.set_aside.provisioned_for(host).is_some()
                    || bought.iter().any(|it| it.placement.contains(host))
            };
            bought.extend(find(
                snapshot,
                entry,
                &pod,
                Scope::Vacant,
                count.min(slices),
                &is_not_its,
            ));
        }
        provisioned_for(snapshot, entry, &requester, bought);
    }
    set_aside_unexplained(snapshot);
}

/// Hosts can register just before their request shows as provisioned. Whoever took them then would
/// leave their requester waiting for hosts that have come already.
fn set_aside_unexplained(snapshot: &mut Snapshot) {
    let (state, set_aside) = (snapshot.state, &mut snapshot.overlay.set_aside);
    let Some(open) = state.inventory.requests().find(|it| it.progress == Progress::Open) else {
        return;
    };
    // A creation time is cut to whole seconds, so it has twice the time.
    let is_young = |host: &&Host| {
        state.clock.now() < host.created + 2 * SETTLING
            && set_aside.provisioned_for(&host.name).is_none()
    };
    let hosts = state.inventory.hosts().filter(is_young).map(|host| host.name.clone()).collect();
    set_aside.set_provisioned(hosts, &Requester::unknown(), &open.name);
}

/// The slices that must be there for an entry to start, by the kind of pod.
fn needs(snapshot: &Snapshot, entry: &Entry) -> Vec<(Arc<Worker>, usize)> {
    let others = replicated_jobs::others(snapshot, entry).into_iter();
    let others = others.map(|job| (replicated_jobs::stand_in(snapshot, entry, job), job.slices));
    [(entry.lead.clone(), entry.gangs.len())].into_iter().chain(others).collect()
}

fn find(
    snapshot: &Snapshot,
    entry: &Entry,
    pod: &Arc<Worker>,
    scope: Scope,
    count: usize,
    excluded: &dyn Fn(&Name) -> bool,
) -> Vec<Proposal> {
    let search = Search {
        fit: Fit::like(snapshot.state, &entry.head, pod),
        gang: Some(&entry.head),
        rights: &rights(snapshot, entry),
        ..Search::anonymous(snapshot, &pod.demand.shape, excluded)
    };
    search.run(scope, count).proposals
}

fn provisioned_for(
    snapshot: &mut Snapshot,
    entry: &Entry,
    requester: &Requester,
    placements: Vec<Proposal>,
) {
    for Proposal { placement, .. } in placements {
        snapshot.overlay.set_aside.set_provisioned(placement.hosts, requester, &entry.group);
    }
}

fn first_asked(state: &State, requester: &Requester, pod: &Worker) -> Option<Time> {
    requester.requests_for(&state.inventory, pod).map(|request| request.created).min()
}

fn provisioned(state: &State, requester: &Requester, pod: &Worker) -> usize {
    requester.requests_for(&state.inventory, pod).filter(|request| request.is_provisioned()).count()
}

fn is_new(state: &State, host: &Name, asked: Option<Time>) -> bool {
    state.inventory.host(host).zip(asked).is_some_and(|(host, asked)| asked <= host.created)
}
