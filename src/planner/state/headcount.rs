//! The pods that a gang still lacks, and what keeps them from coming or from starting.

use std::sync::Arc;

use super::State;
use crate::{
    model::{Name, Recreation, Tracking, Worker},
    planner::gang_id::GangId,
};

impl State {
    /// How many pods like `pod` have yet to be created for a gang.
    pub(crate) fn missing_pods(&self, id: &GangId, pod: &Worker) -> usize {
        let gang = self.gangs.get(id);
        if gang.is_finishing() {
            return 0;
        }
        let declared = pod.origin.size.or(self.inventory.owner(pod).map(|owner| owner.size));
        let expected = match (pod.demand.shape.hosts(), declared) {
            (Some(hosts), declared) => declared.map_or(hosts, |size| size.min(hosts)),
            // Only the slice that it gets will tell how its group divides.
            (None, _) => 0,
        };
        expected.saturating_sub(gang.pods().iter().filter(|pod| pod.is_live()).count())
    }

    /// Whether a pod's siblings are created without waiting for it to start. Those of a StatefulSet
    /// or of an `exclusive-topology` Job do wait, so their absence says nothing.
    pub(crate) fn creates_pods_at_once(&self, pod: &Worker) -> bool {
        match pod.origin.recreation {
            Recreation::WithRetries => !pod.origin.is_exclusive,
            Recreation::Always => (self.inventory.owner(pod))
                .is_some_and(|it| it.lineage.is_some() && !it.stop_rules.awaits_termination),
            Recreation::Never => false,
        }
    }

    /// A member that will not finish terminating, and is not replaced until it has.
    pub(crate) fn stuck_member(&self, id: &GangId) -> Option<&Arc<Worker>> {
        let is_stuck = |pod: &&Arc<Worker>| {
            pod.gone_by.is_some_and(|due| due <= self.clock.now() || !self.inventory.is_up(pod))
                && self.stop_rules(pod).awaits_termination
        };
        self.gangs.get(id).placed().find(is_stuck)
    }

    /// Whether a gang's waiting pods replace some that we evicted, and that may still be saving. A
    /// Job doesn't wait for a pod that it no longer tracks, so both would write one checkpoint.
    pub(crate) fn replaces_saving_pods(&self, id: &GangId) -> bool {
        let (gang, now) = (self.gangs.get(id), self.clock.now());
        // Its other waiting pods must not go ahead either, and take a slice for those to come.
        let is_saving = |pod: &Arc<Worker>| {
            pod.tracking == Tracking::Untracked && pod.gone_by.is_some_and(|due| now < due)
        };
        let is_between_pods = gang.running().next().is_none() && gang.placed().any(is_saving);
        is_between_pods
            || gang.waiting().any(|pod| {
                let saving = self.gangs.saving_in_place_of(pod, now);
                // Nothing says which pod of a Job without indexes replaces which, so the youngest wait.
                saving > 0
                    && (pod.origin.task.is_some()
                        || self.younger_siblings(pod).nth(saving - 1).is_none())
            })
    }

    fn younger_siblings<'a>(&'a self, pod: &'a Worker) -> impl Iterator<Item = &'a Name> {
        let gangs = pod
            .origin
            .workload_key
            .iter()
            .flat_map(|workload_key| self.gangs.in_workload(workload_key));
        let waiting = gangs.flat_map(|(_, gang)| gang.waiting());
        let younger = waiting.filter(|it| {
            it.origin.owner == pod.origin.owner && (it.created, &it.name) > (pod.created, &pod.name)
        });
        younger.map(|it| &it.uid)
    }

    /// Whether a pod's controller seems to have more pods than it runs, as when the end of one is yet
    /// to be seen.
    pub(crate) fn is_surplus(&self, pod: &Worker) -> bool {
        let live = pod.origin.owner.as_ref().map(|uid| self.gangs.owned_by(uid));
        self.inventory.owner(pod).is_some_and(|owner| live > Some(owner.size))
    }

    /// The replicas of a group whose Jobs have completed, though their pods may be long gone.
    pub(super) fn completed_replicas(&self, pod: &Worker) -> Option<Vec<u32>> {
        let (set, name) = self.workload_of(pod).zip(pod.origin.replicated_job.as_ref())?;
        let replicas = set.replicas.iter().find(|it| it.name == *name && it.succeeded > 0)?;
        let jobs = self.inventory.children(set).filter_map(|job| job.replica.as_ref());
        let unfinished: Vec<_> = jobs.filter(|(of, _)| of == name).map(|(_, nth)| *nth).collect();
        // The count says how many, and the missing Jobs say which. During a restart they disagree.
        let is_settled = unfinished.len() + replicas.succeeded as usize == replicas.count as usize;
        let most = u32::try_from(unfinished.len() + self.inventory.hosts().len()).ok()?;
        is_settled
            .then(|| (0..replicas.count.min(most)).filter(|it| !unfinished.contains(it)).collect())
    }
}
