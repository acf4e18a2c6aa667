//! Reads how pods and workloads have ended. Placement forgets them then, and the record must not.

use crate::{
    model::{Outcome, RunCause, Time, names::ours},
    translate::{
        wire::{self, Condition, Metadata},
        workload::{self, request},
    },
};

fn outcome(metadata: &Metadata, cause: RunCause, at: Option<Time>) -> Outcome {
    Outcome { uid: workload::key(metadata), cause, at }
}

fn is_deleted(metadata: &Metadata, exists: bool) -> bool {
    !exists || metadata.deletion_timestamp.is_some()
}

pub(super) fn of_pod(pod: &wire::Pod, exists: bool) -> Option<Outcome> {
    let wire::Pod { metadata, spec, status } = pod;
    let holds = |kind| wire::holds(&status.conditions, kind);
    let is_preempted = wire::condition(&status.conditions, "DisruptionTarget")
        .is_some_and(|it| it.status == "True" && it.reason == "PreemptionByScheduler");
    let is_out_of_time =
        status.reason == "DeadlineExceeded" && metadata.annotations.get(ours::DEADLINE).is_some();
    let cause = match status.phase.as_str() {
        _ if holds(ours::MAX_WAIT_EXCEEDED) => RunCause::MaxWait,
        _ if holds(ours::MAX_RUN_EXCEEDED) || is_out_of_time => RunCause::MaxRun,
        _ if is_preempted => RunCause::Preempted,
        "Succeeded" => RunCause::Succeeded,
        "Failed" => RunCause::Failed,
        _ if is_deleted(metadata, exists) => RunCause::Deleted,
        _ => return None,
    };
    request::may_use_chips(spec).then(|| outcome(metadata, cause, None))
}

pub(super) fn of_built_in(workload: &wire::Workload, exists: bool) -> Option<Outcome> {
    let outcome = of_workload(&workload.metadata, &workload.status.conditions, exists)?;
    request::may_use_chips(&workload.spec.template.spec).then_some(outcome)
}

pub(super) fn of_job_set(set: &wire::JobSet, exists: bool) -> Option<Outcome> {
    of_workload(&set.metadata, &set.status.conditions, exists)
}

pub(super) fn of_leader_worker_set(set: &wire::LeaderWorkerSet, exists: bool) -> Option<Outcome> {
    of_workload(&set.metadata, &[], exists)
}

fn of_workload(metadata: &Metadata, conditions: &[Condition], exists: bool) -> Option<Outcome> {
    let ended = conditions.iter().filter(|it| it.status == "True").find_map(|condition| {
        let cause = match condition.kind.as_str() {
            "Complete" | "Completed" | "SuccessCriteriaMet" => RunCause::Succeeded,
            "Failed" | "FailureTarget" => RunCause::Failed,
            _ => return None,
        };
        Some(outcome(metadata, cause, condition.since))
    });
    ended.or_else(|| {
        is_deleted(metadata, exists).then(|| outcome(metadata, RunCause::Deleted, None))
    })
}
