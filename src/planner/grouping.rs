//! Divides a group's pods into gangs: first by replica, then into parts of one slice each.
//!
//! A pod on a host stays in its gang. Waiting pods are divided afresh, so that a replacement joins
//! the gang that lost a member.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    sync::Arc,
};

use super::{
    Site,
    gang_id::GangId,
    state::{Group, Order, State},
};
use crate::model::{Name, Route, Split, Worker};

type Pods = Vec<Arc<Worker>>;
type Parts = BTreeMap<u32, Pods>;

/// The size of the group's replicas, and the members of each gang.
pub(super) fn divide(state: &State, key: &Name, group: &Group) -> (usize, BTreeMap<GangId, Pods>) {
    let is_failing =
        |pod: &Worker| matches!(state.members.get(&pod.uid).order(), Some(Order::Fail(_)));
    let is_active =
        |pod: &&Arc<Worker>| pod.host().is_some() || (pod.is_live() && !is_failing(pod));
    let mut pods: Pods = group.pods().filter(is_active).cloned().collect();
    sort(&mut pods);

    // Where no shape is stated, gangs take the one that a sibling has.
    let taken = || state.gangs.in_group(key).find_map(|(id, _)| state.claims.site(id));
    let stated = pods.first().and_then(|pod| pod.demand.shape.hosts());
    let hosts = stated.or_else(|| taken().map(|site| site.shape.hosts()));
    let (mut size, mut gangs) = (0, BTreeMap::new());
    for pods in pods.chunk_by(|a, b| a.replica() == b.replica()) {
        let Some(first) = pods.first() else { continue };
        let declared = first.origin.size.or(state.inventory.owner(first).map(|owner| owner.size));
        let live = pods.iter().filter(|pod| is_counted(state, pod)).count().max(1);
        size = size.max(live).max(declared.unwrap_or_else(|| index_span(pods)));
        let run = hosts.filter(|&hosts| size > hosts);
        let replica = Replica { state, key, index: first.replica(), pods, hosts, run };
        for (part, mut pods) in replica.add_waiting(replica.placed()) {
            sort(&mut pods);
            gangs.insert(replica.id(part), pods);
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
    fn id(&self, part: u32) -> GangId {
        GangId { group: self.key.clone(), replica: self.index, part }
    }

    fn has_claim(&self, part: u32) -> bool {
        self.state.claims.contains(&self.id(part))
    }

    fn own_part(&self, id: Option<&GangId>) -> Option<u32> {
        id.filter(|id| id.group == *self.key && id.replica == self.index).map(|id| id.part)
    }

    /// The part that a pod is already in.
    fn part_of(&self, pod: &Worker) -> Option<u32> {
        self.own_part(self.state.gangs.of_pod(&pod.uid))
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
    fn placed(&self) -> Parts {
        let mut parts = Parts::new();
        let mut newcomers = Vec::new();
        for (pod, host) in self.pods.iter().filter_map(|pod| Some((pod, pod.host()?))) {
            // A scout goes where kube-scheduler puts it, which may be the slice of another run.
            let own = self
                .run_of(pod)
                .filter(|_| pod.route == Route::Scout)
                .map(|run| self.part_of(pod).unwrap_or(run));
            // Nor does it draw in a pod of another run that was pinned beside it.
            let is_settled = |id: &&GangId| !self.state.gangs.get(id).is_only_scouted();
            let claimant = || self.own_part(self.state.claims.claimant(host).filter(is_settled));
            match own.or_else(claimant).or_else(|| self.part_of(pod)) {
                Some(part) => parts.entry(part).or_default().push(pod.clone()),
                None => newcomers.push((pod, host)),
            }
        }
        let mut by_host: HashMap<Name, u32> = HashMap::new();
        let mut unused = (0..u32::MAX).filter(|&part| !self.has_claim(part));
        for (pod, host) in newcomers {
            let part = by_host.get(host).copied().unwrap_or_else(|| {
                let site = Site::under(&self.state.inventory, pod);
                let part = if fills(pod, site.as_ref().map(|site| site.shape.hosts())) {
                    unused.find(|part| !parts.contains_key(part))
                } else {
                    self.run_of(pod)
                };
                let hosts = site.map(|site| site.hosts).unwrap_or_default();
                by_host.extend(hosts.into_iter().map(|host| (host, part.unwrap_or(0))));
                part.unwrap_or(0)
            });
            parts.entry(part).or_default().push(pod.clone());
        }
        parts
    }

    fn add_waiting(&self, mut parts: Parts) -> Parts {
        let Self { state, hosts, .. } = *self;
        let mut waiting = Vec::new();
        for pod in self.pods.iter().filter(|pod| pod.host().is_none()) {
            let is_landing = state.members.get(&pod.uid).is_landing(state.clock);
            match self.part_of(pod).filter(|_| is_landing) {
                Some(part) => parts.entry(part).or_default().push(pod.clone()),
                None => waiting.push(pod),
            }
        }
        let claimed = self.parts_with_slices(&parts);
        let first_claimed = claimed.first().copied().unwrap_or(0);
        let live = |(&part, pods): (&u32, &Pods)| {
            Some((self.run_of(pods.iter().find(|pod| pod.is_live())?)?, part))
        };
        // While the group fitted one slice, any run of indexes may have joined any part.
        let homes: HashMap<u32, u32> = parts.iter().filter_map(live).collect();
        let taken: HashSet<u32> = homes.values().copied().collect();
        let home_of = |run: u32| {
            let spare = if taken.contains(&run) { u32::MAX - run } else { run };
            homes.get(&run).copied().unwrap_or(spare)
        };
        let has_room = |parts: &Parts, part: u32| {
            let (Some(pods), Some(hosts)) = (parts.get(&part), hosts) else { return true };
            pods.len() < hosts || pods.iter().filter(|pod| is_counted(state, pod)).count() < hosts
        };

        let mut homeless = Vec::new();
        for pod in waiting {
            let part = if fills(pod, hosts) {
                self.part_of(pod).filter(|&part| self.has_claim(part) && has_room(&parts, part))
            } else {
                Some(self.run_of(pod).map_or(first_claimed, home_of))
            };
            match part {
                Some(part) => parts.entry(part).or_default().push(pod.clone()),
                None => homeless.push(pod),
            }
        }
        let mut open = claimed.iter().copied().chain(0..).peekable();
        for pod in homeless {
            while open.next_if(|&part| !has_room(&parts, part)).is_some() {}
            let part = open.peek().copied().unwrap_or(0);
            // A pod that may yet prove to be a replacement opens no slice.
            let is_premature = state.routing.is_unconfirmed(&pod.uid) && !claimed.contains(&part);
            parts
                .entry(if is_premature { first_claimed } else { part })
                .or_default()
                .push(pod.clone());
        }
        parts
    }

    /// The parts that have a slice, in the order in which they get more pods: those with live pods on
    /// it, then those whose pods are all leaving, then those that have yet to start.
    fn parts_with_slices(&self, placed: &Parts) -> Vec<u32> {
        let gangs = self.state.gangs.in_replica(self.key, self.index);
        let claimed = gangs.filter(|id| self.state.claims.contains(id)).map(|id| id.part);
        let mut parts: Vec<_> = claimed.chain(placed.keys().copied()).collect();
        let is_leaving = |pods: &Pods| !pods.iter().any(|pod| pod.is_live());
        parts.sort_by_cached_key(|&part| {
            (placed.get(&part).map_or(2, |pods| u8::from(is_leaving(pods))), part)
        });
        parts.dedup();
        parts
    }
}
