//! Keeps each group's gangs in step with its pods.

use std::{collections::BTreeMap, sync::Arc};

use super::{Gang, GangId, Planner, Site, gang::Fate, toll::Toll};
use crate::model::{Name, Owner, Phase, Route, Shape, Split, Worker};

pub(super) fn replica_of(worker: &Worker) -> u32 {
    worker.origin.replica.map_or(0, |replica| replica.index)
}

pub(super) fn index_of(worker: &Worker) -> Option<u32> {
    match worker.origin.split {
        Split::ByIndex { index, .. } => Some(index),
        Split::Never | Split::ByFilling => None,
    }
}

/// The fewest pods that could have these indexes. It stands in for an owner that is not seen yet.
fn index_span(pods: &[Arc<Worker>]) -> usize {
    let lowest = pods.iter().find_map(|pod| index_of(pod));
    let span = |pod: &Arc<Worker>| match pod.origin.split {
        Split::ByIndex { index, first } => {
            Some(index.saturating_sub(first.or(lowest)?) as usize + 1)
        }
        Split::Never | Split::ByFilling => None,
    };
    pods.iter().filter_map(span).max().unwrap_or(0)
}

fn order(worker: &Worker) -> impl Ord {
    (replica_of(worker), index_of(worker), worker.created, &worker.name)
}

impl Planner {
    pub(super) fn regroup(&mut self, key: &Name) {
        let Some(group) = self.groups.get(key) else { return };
        let is_failing = |pod: &Worker| {
            matches!(self.members.get(&pod.uid).and_then(|member| member.fate), Some(Fate::Fail(_)))
        };
        let active =
            |pod: &&Arc<Worker>| pod.host().is_some() || (pod.is_live() && !is_failing(pod));
        let mut pods: Vec<_> = group.pods.values().filter(active).cloned().collect();
        pods.sort_by(|a, b| order(a).cmp(&order(b)));

        let stated = pods.first().and_then(|pod| pod.demand.shape.hosts());
        let hosts = stated.or_else(|| self.shape_taken(key).map(Shape::hosts));
        let (mut dealt, mut size) = (BTreeMap::new(), 0);
        for replica in pods.chunk_by(|a, b| replica_of(a) == replica_of(b)) {
            let first = GangId { group: key.clone(), replica: replica_of(&replica[0]), part: 0 };
            let declared =
                replica[0].origin.size.or(self.owner(&replica[0]).map(|owner| owner.size));
            let live = replica.iter().filter(|pod| self.is_counted(pod)).count().max(1);
            size = size.max(live).max(declared.unwrap_or_else(|| index_span(replica)));
            let mut parts = self.deal_placed(&first, replica, hosts.filter(|&hosts| size > hosts));
            self.deal_waiting(&first, replica, hosts, size, &mut parts);
            dealt.extend(
                parts.into_iter().map(|(part, pods)| (GangId { part, ..first.clone() }, pods)),
            );
        }
        self.note_progress(key, size);
        self.seat_gangs(key, dealt);
        self.queued.insert(key.clone());
    }

    pub(super) fn owner(&self, worker: &Worker) -> Option<&Owner> {
        self.inventory.owners.get(worker.origin.owner.as_ref()?)
    }

    /// The shape of a slice that the group holds. Its other gangs take the same.
    pub(super) fn shape_taken(&self, group: &Name) -> Option<&Shape> {
        self.gangs_in(group).find_map(|(_, gang)| gang.site()).map(|site| &site.shape)
    }

    /// The slice that a placed pod is on.
    pub(super) fn site_under(&self, pod: &Worker) -> Option<Site> {
        Site::around(&self.inventory, self.inventory.host(pod.host()?)?, pod.demand.shape.topology)
    }

    /// Notes the group's size, and which of its replicas have been on a slice.
    fn note_progress(&mut self, key: &Name, size: usize) {
        let Some(group) = self.groups.get_mut(key) else { return };
        group.size = size;
        let Some(replica) = group.pods.values().find_map(|pod| pod.origin.replica) else { return };
        let assembly = &mut group.assembly;
        assembly.replicas = if replica.together.unwrap_or(size > 1) { replica.count } else { 0 };
        let arrived = |pod: &&Arc<Worker>| {
            pod.route != Route::Scout && (pod.is_bound() || pod.host().is_some())
        };
        assembly.started.extend(group.pods.values().filter(arrived).map(|pod| replica_of(pod)));
    }

    /// Replaces the group's gangs with those just dealt.
    fn seat_gangs(&mut self, key: &Name, mut dealt: BTreeMap<GangId, Vec<Arc<Worker>>>) {
        let Some(group) = self.groups.get(key) else { return };
        let completed = group.pods.values().filter(|pod| pod.phase == Phase::Succeeded);
        let completed: Vec<_> = completed.map(|pod| self.gang_of(&pod.uid).cloned()).collect();
        let is_wanted = group.is_wanted();
        let is_empty = group.pods.is_empty();

        let (held, ended): (Vec<_>, Vec<_>) = self
            .gangs_in(key)
            .filter(|(id, _)| !dealt.contains_key(id))
            .map(|(id, gang)| {
                (id.clone(), is_wanted && gang.claim.is_some() && group.assembly.awaits(id))
            })
            .partition(|(_, held)| *held);
        dealt.extend(held.into_iter().map(|(id, _)| (id, Vec::new())));
        for (id, _) in ended {
            self.release(&id);
            self.gangs.remove(&id);
        }
        if is_empty {
            self.groups.remove(key);
        }

        for (id, mut pods) in dealt {
            pods.sort_by(|a, b| order(a).cmp(&order(b)));
            let mut samples: Vec<Arc<Worker>> = Vec::new();
            for pod in &pods {
                let now = self.now;
                let member = self.member(&pod.uid);
                if member.gang.replace(id.clone()).is_none_or(|before| before != id) {
                    // Whoever refused it before we knew it, or in another gang, may be out of date.
                    member.refused_at =
                        (pod.unschedulable || member.refused_at.is_some()).then(Default::default);
                    member.seat = None;
                }
                if pod.host().is_some() {
                    member.in_transit |= member.placed_at.is_none() && pod.route == Route::Scout;
                    member.placed_at.get_or_insert(now);
                    continue;
                }
                member.in_transit = true;
                let differs = |sample: &Arc<Worker>| {
                    sample.demand != pod.demand
                        || sample.repels != pod.repels
                        || sample.attracts != pod.attracts
                };
                if samples.iter().all(differs) {
                    samples.push(pod.clone());
                }
            }
            let finishing =
                completed.iter().any(|gang| gang.as_ref().is_none_or(|gang| *gang == id))
                    || pods.iter().any(|pod| self.owner(pod).is_some_and(|owner| owner.finishing));
            let gang: &mut Gang = self.gangs.entry(id.clone()).or_default();
            let same = |a: &Arc<Worker>, b: &Arc<Worker>| a.demand == b.demand;
            let is_news = gang.samples.len() != samples.len()
                || !gang.samples.iter().zip(&samples).all(|(a, b)| same(a, b))
                || matches!(
                    gang.reason(),
                    None | Some(super::Wait::Gated | super::Wait::Displaced)
                );
            (gang.pods, gang.samples, gang.finishing) = (pods, samples, finishing);
            gang.toll = Toll::of(gang);
            if gang.claim.is_none() && !gang.samples.is_empty() && is_news {
                self.enqueue(&id);
            }
        }
    }
}
