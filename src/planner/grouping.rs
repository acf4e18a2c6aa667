//! Divides a group's pods into gangs: first by replica, then into gangs of one slice each.
//!
//! A pod on a host stays in its gang. Waiting pods are divided afresh, so that a replacement joins
//! the gang that lost a member.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    sync::Arc,
};

use super::{
    Placement,
    gang_id::GangId,
    state::{Group, Order, State},
};
use crate::model::{Name, Route, Split, Worker};

type Pods = Vec<Arc<Worker>>;
type ByOrdinal = BTreeMap<u32, Pods>;

/// The size of the group's replicas, and the members of each gang.
pub(super) fn divide(state: &State, key: &Name, group: &Group) -> (usize, BTreeMap<GangId, Pods>) {
    let is_failing =
        |pod: &Worker| matches!(state.members.get(&pod.uid).order(), Some(Order::Fail(_)));
    let is_active =
        |pod: &&Arc<Worker>| pod.host().is_some() || (pod.is_live() && !is_failing(pod));
    let mut pods: Pods = group.pods().filter(is_active).cloned().collect();
    sort(&mut pods);

    // Where no shape is stated, gangs take the one that a sibling has.
    let taken = || state.gangs.in_group(key).find_map(|(id, _)| state.claims.placement(id));
    let stated = pods.first().and_then(|pod| pod.demand.shape.hosts());
    let hosts = stated.or_else(|| taken().map(|placement| placement.shape.hosts()));
    let (mut size, mut gangs) = (0, BTreeMap::new());
    for pods in pods.chunk_by(|a, b| a.replica() == b.replica()) {
        let Some(first) = pods.first() else { continue };
        let declared = first.origin.size.or(state.inventory.owner(first).map(|owner| owner.size));
        let live = pods.iter().filter(|pod| is_counted(state, pod)).count().max(1);
        size = size.max(live).max(declared.unwrap_or_else(|| index_span(pods)));
        let run = hosts.filter(|&hosts| size > hosts);
        let replica = Replica { state, key, index: first.replica(), pods, hosts, run };
        for (ordinal, mut pods) in replica.add_waiting(replica.placed()) {
            sort(&mut pods);
            gangs.insert(replica.id(ordinal), pods);
        }
    }
    (size, gangs)
}

fn sort(pods: &mut Pods) {
    fn order(pod: &Worker) -> impl Ord {
        (pod.replica(), pod.index(), pod.created, &pod.name)
    }
    pods.sort_by(|a, b| order(a).cmp(&order(b)));
}

/// The fewest pods that could have these indexes. It stands in for an owner that is not seen yet.
fn index_span(pods: &[Arc<Worker>]) -> usize {
    let lowest = pods.iter().find_map(|pod| pod.index());
    let span = |pod: &Arc<Worker>| match pod.origin.split {
        Split::ByIndex { index, first } => {
            Some(index.saturating_sub(first.or(lowest)?) as usize + 1)
        }
        Split::Never | Split::ByFilling => None,
    };
    pods.iter().filter_map(span).max().unwrap_or(0)
}

/// A terminating member leaves room for its replacement, and a pod that only a scheduler has shown
/// may be the replacement of one that still looks live.
fn is_counted(state: &State, pod: &Worker) -> bool {
    pod.is_live() && !state.routing.is_unconfirmed(&pod.uid)
}

/// Whether a pod goes to whichever gang has room. On single hosts, no group can be one gang.
fn fills(pod: &Worker, hosts: Option<usize>) -> bool {
    pod.origin.split == Split::ByFilling || (pod.origin.split == Split::Never && hosts == Some(1))
}

struct Replica<'a> {
    state: &'a State,
    key: &'a Name,
    index: u32,
    pods: &'a [Arc<Worker>],
    /// The hosts of one slice, if known.
    hosts: Option<usize>,
    /// The length of the runs of indexes that it splits into, if it is larger than a slice.
    run: Option<usize>,
}

impl Replica<'_> {
    fn id(&self, ordinal: u32) -> GangId {
        GangId { group: self.key.clone(), replica: self.index, ordinal }
    }

    fn has_claim(&self, ordinal: u32) -> bool {
        self.state.claims.contains(&self.id(ordinal))
    }

    fn own_ordinal(&self, id: Option<&GangId>) -> Option<u32> {
        id.filter(|id| id.group == *self.key && id.replica == self.index).map(|id| id.ordinal)
    }

    /// The gang that a pod is already in.
    fn ordinal_of(&self, pod: &Worker) -> Option<u32> {
        self.own_ordinal(self.state.gangs.of_pod(&pod.uid))
    }

    /// The run that a pod's index is in.
    fn run_of(&self, pod: &Worker) -> Option<u32> {
        let length = u32::try_from(self.run?).ok()?;
        let Split::ByIndex { index, first } = pod.origin.split else { return None };
        let first = first.or(self.state.inventory.owner(pod).map(|owner| owner.first_index));
        let first = first.or_else(|| self.pods.iter().find_map(|pod| pod.index()))?;
        index.saturating_sub(first).checked_div(length)
    }

    /// Pods that are on one slice are in one gang.
    fn placed(&self) -> ByOrdinal {
        let mut gangs_so_far = ByOrdinal::new();
        let mut newcomers = Vec::new();
        for (pod, host) in self.pods.iter().filter_map(|pod| Some((pod, pod.host()?))) {
            // A scout goes where kube-scheduler puts it, which may be the slice of another run.
            let own = self
                .run_of(pod)
                .filter(|_| pod.route == Route::Scout)
                .map(|run| self.ordinal_of(pod).unwrap_or(run));
            // Nor does it draw in a pod of another run that was pinned beside it.
            let is_settled = |id: &&GangId| !self.state.gangs.get(id).is_only_scouted();
            let claimant = || self.own_ordinal(self.state.claims.claimant(host).filter(is_settled));
            match own.or_else(claimant).or_else(|| self.ordinal_of(pod)) {
                Some(ordinal) => gangs_so_far.entry(ordinal).or_default().push(pod.clone()),
                None => newcomers.push((pod, host)),
            }
        }
        let mut by_host: HashMap<Name, u32> = HashMap::new();
        let mut unused = (0..u32::MAX).filter(|&ordinal| !self.has_claim(ordinal));
        for (pod, host) in newcomers {
            let ordinal = by_host.get(host).copied().unwrap_or_else(|| {
                let placement = Placement::under(&self.state.inventory, pod);
                let ordinal =
                    if fills(pod, placement.as_ref().map(|placement| placement.shape.hosts())) {
                        unused.find(|ordinal| !gangs_so_far.contains_key(ordinal))
                    } else {
                        self.run_of(pod)
                    };
                let hosts = placement.map(|placement| placement.hosts).unwrap_or_default();
                by_host.extend(hosts.into_iter().map(|host| (host, ordinal.unwrap_or(0))));
                ordinal.unwrap_or(0)
            });
            gangs_so_far.entry(ordinal).or_default().push(pod.clone());
        }
        gangs_so_far
    }

    fn add_waiting(&self, mut gangs_so_far: ByOrdinal) -> ByOrdinal {
        let Self { state, hosts, .. } = *self;
        let mut waiting = Vec::new();
        for pod in self.pods.iter().filter(|pod| pod.host().is_none()) {
            let is_in_flight = state.members.get(&pod.uid).is_in_flight(state.clock);
            match self.ordinal_of(pod).filter(|_| is_in_flight) {
                Some(ordinal) => gangs_so_far.entry(ordinal).or_default().push(pod.clone()),
                None => waiting.push(pod),
            }
        }
        let claimed = self.ordinals_with_slices(&gangs_so_far);
        let first_claimed = claimed.first().copied().unwrap_or(0);
        let live = |(&ordinal, pods): (&u32, &Pods)| {
            Some((self.run_of(pods.iter().find(|pod| pod.is_live())?)?, ordinal))
        };
        // While the group fitted one slice, any run of indexes may have joined any gang.
        let homes: HashMap<u32, u32> = gangs_so_far.iter().filter_map(live).collect();
        let taken: HashSet<u32> = homes.values().copied().collect();
        let home_of = |run: u32| {
            let spare = if taken.contains(&run) { u32::MAX - run } else { run };
            homes.get(&run).copied().unwrap_or(spare)
        };
        let has_room = |gangs_so_far: &ByOrdinal, ordinal: u32| {
            let (Some(pods), Some(hosts)) = (gangs_so_far.get(&ordinal), hosts) else {
                return true;
            };
            pods.len() < hosts || pods.iter().filter(|pod| is_counted(state, pod)).count() < hosts
        };

        let mut homeless = Vec::new();
        for pod in waiting {
            let ordinal = if fills(pod, hosts) {
                self.ordinal_of(pod)
                    .filter(|&ordinal| self.has_claim(ordinal) && has_room(&gangs_so_far, ordinal))
            } else {
                Some(self.run_of(pod).map_or(first_claimed, home_of))
            };
            match ordinal {
                Some(ordinal) => gangs_so_far.entry(ordinal).or_default().push(pod.clone()),
                None => homeless.push(pod),
            }
        }
        let mut open = claimed.iter().copied().chain(0..).peekable();
        for pod in homeless {
            while open.next_if(|&ordinal| !has_room(&gangs_so_far, ordinal)).is_some() {}
            let ordinal = open.peek().copied().unwrap_or(0);
            // A pod that may yet prove to be a replacement opens no slice.
            let is_premature =
                state.routing.is_unconfirmed(&pod.uid) && !claimed.contains(&ordinal);
            gangs_so_far
                .entry(if is_premature { first_claimed } else { ordinal })
                .or_default()
                .push(pod.clone());
        }
        gangs_so_far
    }

    /// The gangs that have a slice, in the order in which they get more pods: those with live pods on
    /// it, then those whose pods are all leaving, then those that have yet to start.
    fn ordinals_with_slices(&self, placed: &ByOrdinal) -> Vec<u32> {
        let gangs = self.state.gangs.in_replica(self.key, self.index);
        let claimed = gangs.filter(|id| self.state.claims.contains(id)).map(|id| id.ordinal);
        let mut gangs_so_far: Vec<_> = claimed.chain(placed.keys().copied()).collect();
        let is_leaving = |pods: &Pods| !pods.iter().any(|pod| pod.is_live());
        gangs_so_far.sort_by_cached_key(|&ordinal| {
            (placed.get(&ordinal).map_or(2, |pods| u8::from(is_leaving(pods))), ordinal)
        });
        gangs_so_far.dedup();
        gangs_so_far
    }
}
