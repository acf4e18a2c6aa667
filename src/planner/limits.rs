//! Limits on how long a gang waits and runs.
//!
//! The run limit starts at the gang's first binding. Each member carries the resulting deadline,
//! so it survives a restart, and a retry gets only the time that is left.

use std::time::Duration;

use super::{GangId, Overrun, Planner, PodAction, gang::Fate, roster::replica_of};
use crate::model::{Phase, Recreation, Split, Time, Worker};

impl Planner {
    /// When the gang's run limit ends, or would if it started now.
    pub(super) fn run_end(&self, id: &GangId, pod: &Worker) -> Option<Time> {
        let limit = pod.demand.max_run?;
        Some(self.deadline(id).unwrap_or(self.now + limit))
    }

    fn deadline(&self, id: &GangId) -> Option<Time> {
        self.histories.get(id)?.deadline.as_ref().map(|(deadline, _)| *deadline)
    }

    /// Whether a gang's later pods are all retries. A Job that reuses it for further tasks has runs.
    fn runs_once(&self, pod: &Worker) -> bool {
        let job = self.owner(pod).filter(|_| pod.origin.recreation == Recreation::WithRetries);
        job.zip(pod.demand.shape.hosts()).is_some_and(|(job, hosts)| match pod.origin.split {
            Split::Never => true,
            Split::ByIndex { .. } => job.completions <= hosts || job.size > hosts,
            Split::ByFilling => job.completions <= hosts,
        })
    }

    /// The deadline that the gang's pods show, past and present.
    fn deadline_shown(&self, id: &GangId) -> Option<Time> {
        let deadline_of = |pod: &Worker| {
            let start = pod
                .bound_at
                .or_else(|| self.members.get(&pod.uid)?.placed_at)
                .filter(|_| pod.is_bound());
            // The annotation holds whole seconds.
            let from_start =
                || Some(Time((start? + pod.demand.max_run?).0.div_euclid(1000) * 1000));
            pod.marks.deadline.or_else(from_start)
        };
        let ended = self.groups.get(&id.group)?.pods.values().filter(|pod| {
            pod.is_finished()
                && self
                    .gang_of(&pod.uid)
                    .map_or(replica_of(pod) == id.replica && id.part == 0, |gang| gang == id)
        });
        let completed = ended
            .clone()
            .filter(|pod| pod.phase == Phase::Succeeded && !self.runs_once(pod))
            .filter_map(|pod| deadline_of(pod))
            .max();
        // Only a Job retries, and not once a later run has completed.
        let retried = ended
            .filter(|pod| pod.origin.recreation == Recreation::WithRetries)
            .filter_map(|pod| deadline_of(pod));
        let retried = retried.filter(|&deadline| Some(deadline) > completed);
        self.gangs.get(id)?.placed().filter_map(|pod| deadline_of(pod)).chain(retried).min()
    }

    /// Fixes the gang's deadline, and fails the pods that come after it.
    pub(super) fn watch_deadline(&mut self, id: &GangId) {
        let Some(lead) = self.gangs[id].pods.first().filter(|pod| pod.demand.max_run.is_some())
        else {
            return;
        };
        let job =
            lead.origin.owner.clone().filter(|_| lead.origin.recreation == Recreation::WithRetries);
        let has_ended = job.is_none() || (self.gangs[id].finishing && !self.runs_once(lead));
        let is_between_runs = has_ended && self.gangs[id].placed().next().is_none();
        let remembered = self.deadline(id).filter(|_| !is_between_runs);
        let deadline = remembered.or_else(|| self.deadline_shown(id));
        self.history(id).deadline = deadline.map(|deadline| (deadline, job));
        if deadline.is_some_and(|deadline| deadline <= self.now) {
            self.fail_waiting(id, Overrun::MaxRun);
        }
    }

    /// Has kubelet end each bound member at the gang's deadline.
    pub(super) fn enforce_run_limit(&mut self, id: &GangId) {
        let Some(deadline) = self.deadline(id) else { return };
        for pod in
            self.gangs[id].running().filter(|pod| pod.is_bound() && pod.marks.deadline.is_none())
        {
            let start =
                pod.bound_at.or_else(|| self.members.get(&pod.uid)?.placed_at).unwrap_or(self.now);
            let left = Duration::from_secs(deadline.since(start).as_secs().max(1));
            let after = pod.active_deadline.map_or(left, |own| own.min(left));
            self.outbox.act(pod, PodAction::Limit { deadline, after });
        }
    }

    pub(super) fn fail_waiting(&mut self, id: &GangId, limit: Overrun) {
        for pod in self.gangs.get(id).into_iter().flat_map(super::Gang::waiting) {
            let member = self.members.entry(pod.uid.clone()).or_default();
            if !member.is_landing(self.now)
                && member.fate.replace(Fate::Fail(limit)) != Some(Fate::Fail(limit))
            {
                self.outbox.tell(pod, limit.reason(), limit.message());
                self.pending.groups.insert(id.group.clone());
            }
        }
    }
}
