//! What the fleet lacks for an entry of the queue, and which of its slices the entry may count on.
//!
//! Nothing says which request a new host came of. A buyer gets first call on as many slices as it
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
    parts,
    placement::Placement,
    queue::{Entry, MOST_SLICES},
    rights::rights,
    scope::Scope,
    search::Search,
    snapshot::Snapshot,
};
use crate::{
    model::{Host, Name, Progress, Request, Time, Worker},
    planner::{
        Flaw, Wait,
        state::{Buyer, State},
    },
};

/// The most buyers that have requests open. A namespace may add one while it has fewer than are left.
const MOST_BUYERS: usize = 64;
/// How long news takes to come in: of a gang's other pods, of hosts, or of the autoscaler's answer.
pub(crate) const SETTLING: Duration = Duration::from_secs(2);

#[derive(Debug)]
pub(crate) struct Shortfall {
    pub(crate) buyer: Buyer,
    /// The pod that speaks for it.
    pub(crate) lead: Arc<Worker>,
    pub(crate) parts: Vec<PartShortfall>,
}

/// The slices for pods of one kind.
#[derive(Debug)]
pub(crate) struct PartShortfall {
    pub(crate) pod: Arc<Worker>,
    /// Those that its requests have brought.
    pub(crate) arrived: usize,
    pub(crate) missing: usize,
    /// Its provisioned requests whose slices have not come.
    pub(crate) coming: usize,
}

/// The buyers that have requests open.
pub(super) struct OpenBuyers {
    open: BTreeSet<Buyer>,
    by_namespace: HashMap<Name, usize>,
    /// Those that have had their turn.
    served: BTreeSet<Buyer>,
}

impl OpenBuyers {
    pub(super) fn new(state: &State) -> Self {
        let (open, by_namespace, served) = Default::default();
        let mut buyers = Self { open, by_namespace, served };
        let shown = state.inventory.requests().filter_map(Buyer::of);
        shown.chain(state.purchases.open().cloned()).for_each(|buyer| buyers.add(buyer));
        buyers
    }

    fn add(&mut self, buyer: Buyer) {
        if self.open.insert(buyer.clone()) {
            *self.by_namespace.entry(buyer.namespace).or_default() += 1;
        }
    }

    fn admits(&self, buyer: &Buyer) -> bool {
        let own = self.by_namespace.get(&buyer.namespace).copied().unwrap_or(0);
        self.open.contains(buyer) || own + self.open.len() < MOST_BUYERS
    }

    /// What an entry that has no room should ask for. It earmarks the slices that it counts on.
    pub(super) fn shortfall(
        &mut self,
        snapshot: &mut Snapshot,
        entry: &Entry,
        outcome: &NoRoom,
    ) -> Option<Shortfall> {
        let (state, now) = (snapshot.state, snapshot.state.clock.uptime());
        let buyer = state.buyer(&entry.head, &entry.lead)?;
        let is_due = self.admits(&buyer)
            && !state.purchases.is_waiting(&buyer)
            && would_buy(snapshot, entry, &buyer, outcome);
        if !is_due || !self.served.insert(buyer.clone()) {
            return None;
        }
        let needs = needs(snapshot, entry);
        if needs.iter().map(|(_, slices)| *slices).fold(0, usize::saturating_add) > MOST_SLICES {
            return None;
        }

        let mut taken = Vec::new();
        let part = |(pod, slices): (Arc<Worker>, usize)| {
            let asked = first_asked(state, &buyer, &pod);
            let held = find(snapshot, entry, &pod, Scope::Soon, slices, &|host| {
                taken.iter().any(|it: &Placement| it.site.contains(host))
            });
            let is_new =
                |it: &&Placement| it.site.hosts.iter().all(|host| is_new(state, host, asked));
            let bought = provisioned(state, &buyer, &pod);
            let arrived = held.iter().filter(is_new).count().min(bought);
            let part = PartShortfall {
                pod,
                arrived,
                missing: slices - held.len(),
                coming: bought - arrived,
            };
            taken.extend(held);
            part
        };
        let parts: Vec<_> = needs.into_iter().map(part).collect();
        // A set that may never be completed must not keep free slices from others.
        if parts.iter().all(|part| part.missing <= part.coming) {
            earmark(snapshot, entry, &buyer, taken);
        }
        if parts.iter().any(|part| part.missing > 0) && state.purchases.get(&buyer).may_ask(now) {
            self.add(buyer.clone());
        }
        Some(Shortfall { buyer, lead: entry.lead.clone(), parts })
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
        let buyer = snapshot.state.buyer(&entry.head, &entry.lead)?;
        (!self.admits(&buyer) && would_buy(snapshot, entry, &buyer, outcome))
            .then_some(Wait::RequestLimit)
    }
}

fn would_buy(snapshot: &Snapshot, entry: &Entry, buyer: &Buyer, outcome: &NoRoom) -> bool {
    let state = snapshot.state;
    !entry.is_overdue(state)
        && !state.purchases.get(buyer).is_paused(state.clock.uptime())
        && !is_hopeless(snapshot, entry, outcome)
}

/// Whether new hosts would fail an entry too, for a reason that the autoscaler isn't told of.
fn is_hopeless(snapshot: &Snapshot, entry: &Entry, outcome: &NoRoom) -> bool {
    let gang = snapshot.state.gangs.get(&entry.head);
    matches!(outcome, NoRoom::Unfit(Some(Flaw::PodAffinity | Flaw::OwnAffinity)))
        || entry.lacks_volumes(snapshot.state)
        || Neighbours::new(snapshot, &entry.head, gang).seeks_nobody()
}

/// Earmarks the slices that have been bought, before any reservation or other gang can have them.
pub(super) fn earmark_purchases(snapshot: &mut Snapshot, queue: &[Entry]) {
    let state = snapshot.state;
    let mut served = BTreeSet::new();
    for entry in queue.iter().filter(|_| state.inventory.requests().next().is_some()) {
        let Some(buyer) = state.buyer(&entry.head, &entry.lead) else { continue };
        let is_due = buyer.requests(&state.inventory).any(Request::is_provisioned)
            && !state.purchases.get(&buyer).is_paused(state.clock.uptime())
            && entry.hold_up(state).is_none();
        if !(is_due && served.insert(buyer.clone())) {
            continue;
        }
        let mut bought = Vec::<Placement>::new();
        for (pod, slices) in needs(snapshot, entry) {
            let (asked, count) =
                (first_asked(state, &buyer, &pod), provisioned(state, &buyer, &pod));
            let is_not_its = |host: &Name| {
                !is_new(state, host, asked)
                    || snapshot.overlay.set_aside.earmark(host).is_some()
                    || bought.iter().any(|it| it.site.contains(host))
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
        earmark(snapshot, entry, &buyer, bought);
    }
    earmark_unexplained(snapshot);
}

/// Hosts can register just before their request shows as provisioned. Whoever took them then would
/// leave their buyer waiting for hosts that have come already.
fn earmark_unexplained(snapshot: &mut Snapshot) {
    let (state, set_aside) = (snapshot.state, &mut snapshot.overlay.set_aside);
    let Some(open) = state.inventory.requests().find(|it| it.progress == Progress::Open) else {
        return;
    };
    // A creation time is cut to whole seconds, so it has twice the time.
    let is_young = |host: &&Host| {
        state.clock.now() < host.created + 2 * SETTLING && set_aside.earmark(&host.name).is_none()
    };
    let hosts = state.inventory.hosts().filter(is_young).map(|host| host.name.clone()).collect();
    set_aside.set_earmarks(hosts, &Buyer::unknown(), &open.name);
}

/// The slices that must be there for an entry to start, by the kind of pod.
fn needs(snapshot: &Snapshot, entry: &Entry) -> Vec<(Arc<Worker>, usize)> {
    let others = parts::others(snapshot, entry).into_iter();
    let others = others.map(|part| (parts::stand_in(entry, part), part.slices));
    [(entry.lead.clone(), entry.gangs.len())].into_iter().chain(others).collect()
}

fn find(
    snapshot: &Snapshot,
    entry: &Entry,
    pod: &Arc<Worker>,
    scope: Scope,
    count: usize,
    excluded: &dyn Fn(&Name) -> bool,
) -> Vec<Placement> {
    let search = Search {
        fit: Fit::like(snapshot.state, &entry.head, pod),
        gang: Some(&entry.head),
        rights: &rights(snapshot, entry),
        ..Search::anonymous(snapshot, &pod.demand.shape, excluded)
    };
    search.run(scope, count).placements
}

fn earmark(snapshot: &mut Snapshot, entry: &Entry, buyer: &Buyer, sites: Vec<Placement>) {
    for Placement { site, .. } in sites {
        snapshot.overlay.set_aside.set_earmarks(site.hosts, buyer, &entry.group);
    }
}

fn first_asked(state: &State, buyer: &Buyer, pod: &Worker) -> Option<Time> {
    buyer.requests_for(&state.inventory, pod).map(|request| request.created).min()
}

fn provisioned(state: &State, buyer: &Buyer, pod: &Worker) -> usize {
    buyer.requests_for(&state.inventory, pod).filter(|request| request.is_provisioned()).count()
}

fn is_new(state: &State, host: &Name, asked: Option<Time>) -> bool {
    state.inventory.host(host).zip(asked).is_some_and(|(host, asked)| asked <= host.created)
}
