//! Deals one replica's pods into parts, each of which is a gang.
//!
//! A pod on a host stays in its gang. Waiting pods are dealt afresh, so that a replacement joins
//! the gang that lost a member.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    sync::Arc,
};

use super::{GangId, Planner, roster::index_of};
use crate::model::{Name, Split, Worker};

type Parts = BTreeMap<u32, Vec<Arc<Worker>>>;

/// Whether a pod goes to whichever gang has room. On single hosts, no group can be one gang.
fn fills(worker: &Worker, hosts: Option<usize>) -> bool {
    worker.origin.split == Split::ByFilling
        || (worker.origin.split == Split::Never && hosts == Some(1))
}

impl Planner {
    fn is_hearsay(&self, worker: &Worker) -> bool {
        self.hearsay.contains_key(&worker.uid)
    }

    /// A terminating member leaves room for its replacement, and a pod that only a scheduler has
    /// shown may be the replacement of one that still looks live.
    pub(super) fn is_counted(&self, worker: &Worker) -> bool {
        worker.is_live() && !self.is_hearsay(worker)
    }

    /// The part that a pod's index puts it in, in a replica that splits into runs of `hosts`.
    fn part_by_index(&self, worker: &Worker, replica: &[Arc<Worker>], hosts: usize) -> Option<u32> {
        let Split::ByIndex { index, first } = worker.origin.split else { return None };
        let first = first.or(self.owner(worker).map(|owner| owner.first_index));
        let first = first.or_else(|| replica.iter().find_map(|pod| index_of(pod)))?;
        Some(index.saturating_sub(first) / u32::try_from(hosts).ok()?)
    }

    /// The part that a pod is already in.
    fn part_of(&self, worker: &Worker, first: &GangId) -> Option<u32> {
        let id = self.gang_of(&worker.uid)?;
        (id.group == first.group && id.replica == first.replica).then_some(id.part)
    }

    /// Pods that are on one slice are in one gang.
    pub(super) fn deal_placed(
        &self,
        first: &GangId,
        replica: &[Arc<Worker>],
        run: Option<usize>,
    ) -> Parts {
        let mut parts = Parts::new();
        let mut newcomers = Vec::new();
        for (pod, host) in replica.iter().filter_map(|pod| Some((pod, pod.host()?))) {
            let holder = self.holders.get(host);
            let holder = holder.filter(|id| id.group == first.group && id.replica == first.replica);
            match holder.map(|id| id.part).or_else(|| self.part_of(pod, first)) {
                Some(part) => parts.entry(part).or_default().push(pod.clone()),
                None => newcomers.push((pod, host)),
            }
        }
        let mut by_host: HashMap<Name, u32> = HashMap::new();
        let mut unused =
            (0..u32::MAX).filter(|&part| !self.has_claim(&GangId { part, ..first.clone() }));
        for (pod, host) in newcomers {
            let part = by_host.get(host).copied().unwrap_or_else(|| {
                let site = self.site_under(pod);
                let part = if fills(pod, site.as_ref().map(|site| site.shape.hosts())) {
                    unused.find(|part| !parts.contains_key(part))
                } else {
                    run.and_then(|hosts| self.part_by_index(pod, replica, hosts))
                };
                let hosts = site.map(|site| site.hosts).unwrap_or_default();
                by_host.extend(hosts.into_iter().map(|host| (host, part.unwrap_or(0))));
                part.unwrap_or(0)
            });
            parts.entry(part).or_default().push(pod.clone());
        }
        parts
    }

    pub(super) fn deal_waiting(
        &self,
        first: &GangId,
        replica: &[Arc<Worker>],
        hosts: Option<usize>,
        size: usize,
        parts: &mut Parts,
    ) {
        let mut waiting = Vec::new();
        for pod in replica.iter().filter(|pod| pod.host().is_none()) {
            let is_landing = self.members.get(&pod.uid).is_some_and(|m| m.is_landing(self.now));
            match self.part_of(pod, first).filter(|_| is_landing) {
                Some(part) => parts.entry(part).or_default().push(pod.clone()),
                None => waiting.push(pod),
            }
        }
        let claimed = self.parts_with_slices(first, parts);
        let run_of =
            |pod: &Worker| self.part_by_index(pod, replica, hosts.filter(|&hosts| size > hosts)?);
        let live = |(&part, pods): (&u32, &Vec<Arc<Worker>>)| {
            Some((run_of(pods.iter().find(|pod| pod.is_live())?)?, part))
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
            pods.len() < hosts || pods.iter().filter(|pod| self.is_counted(pod)).count() < hosts
        };

        let mut undealt = Vec::new();
        for pod in waiting {
            let holds = |&part: &u32| self.has_claim(&GangId { part, ..first.clone() });
            let part = if fills(pod, hosts) {
                self.part_of(pod, first).filter(holds).filter(|&part| has_room(parts, part))
            } else {
                Some(run_of(pod).map(home_of).or(claimed.first().copied()).unwrap_or(0))
            };
            match part {
                Some(part) => parts.entry(part).or_default().push(pod.clone()),
                None => undealt.push(pod),
            }
        }
        let mut open = claimed.iter().copied().chain(0..).peekable();
        for pod in undealt {
            while open.next_if(|&part| !has_room(parts, part)).is_some() {}
            let part = open.peek().copied().unwrap_or(0);
            // A pod that may yet prove to be a replacement opens no slice.
            let is_premature = self.is_hearsay(pod) && !claimed.contains(&part);
            let part = if is_premature { claimed.first().copied().unwrap_or(0) } else { part };
            parts.entry(part).or_default().push(pod.clone());
        }
    }

    /// The parts of a replica that have a slice, in the order in which they get more pods: those with
    /// live pods on it, then those whose pods are all leaving, then those that have yet to start.
    fn parts_with_slices(&self, first: &GangId, placed: &Parts) -> Vec<u32> {
        let last = GangId { part: u32::MAX, ..first.clone() };
        let claims = self.gangs.range(first..=&last).filter(|(_, gang)| gang.claim.is_some());
        let mut parts: Vec<_> =
            claims.map(|(id, _)| id.part).chain(placed.keys().copied()).collect();
        let is_leaving = |pods: &Vec<Arc<Worker>>| !pods.iter().any(|pod| pod.is_live());
        parts.sort_by_cached_key(|&part| {
            (placed.get(&part).map_or(2, |pods| u8::from(is_leaving(pods))), part)
        });
        parts.dedup();
        parts
    }
}
