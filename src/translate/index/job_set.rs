//! Reads a JobSet: which of its replicated jobs start together, and which replicas can stop alone.

use std::{collections::HashSet, sync::Arc};

use super::owner::{asks_for_chips, is_controlled_by, pods_at_once, top_level, whole};
use crate::{
    model::{
        Name, Owner, Replicas, ReplicatedJob, Worker, Workload, WorkloadKey, WorkloadKind,
        names::ours,
    },
    translate::{
        wire,
        workload::{self, Start},
    },
};

const CONTROLLER: &str = "jobset.sigs.k8s.io/jobset-controller";
/// The flag of Pathways' proxy that says how many slices the job can do without.
const ELASTIC_SLICES: &str = "--num_elastic_slices=";

pub(super) fn read(wire::JobSet { metadata, spec, status }: &wire::JobSet) -> Option<Owner> {
    let has_ended = !status.terminal_state.is_empty()
        || ["Completed", "Failed"].iter().any(|end| wire::holds(&status.conditions, end));
    let jobs = &spec.replicated_jobs;
    let has_chips = |job: &&wire::ReplicatedJob| asks_for_chips(&job.template.spec.template);
    if has_ended
        || metadata.deletion_timestamp.is_some()
        || spec.managed_by.as_deref().is_some_and(|manager| manager != CONTROLLER)
        || !jobs.iter().any(|job| has_chips(&job))
    {
        return None;
    }
    let elastic = elastic_slices(jobs);
    let policy = &spec.failure_policy;
    let restarts_one_job = |rule: &wire::FailureRule| {
        matches!(rule.action.as_str(), "RestartJob" | "RestartJobAndIgnoreMaxRestarts")
    };
    let mut set = Workload {
        can_suspend: !is_controlled_by(metadata, "TrainJob"),
        replicas: jobs.iter().filter(has_chips).map(|job| replicas(job, status, elastic)).collect(),
        restarts_replicas_alone: elastic > 0
            || policy.restart_strategy.as_deref() == Some("InPlaceRestart")
            || policy.rules.iter().any(restarts_one_job),
        ..whole(WorkloadKind::JobSet, metadata, spec.suspend)
    };
    set.replicated_jobs = replicated_jobs(&set, jobs);
    Some(top_level(metadata, set))
}

fn elastic_slices(jobs: &[wire::ReplicatedJob]) -> u32 {
    let pods = jobs.iter().map(|job| &job.template.spec.template.spec);
    let containers = pods.flat_map(|pod| pod.containers.iter().chain(&pod.init_containers));
    let mut args = containers.filter_map(|it| it.args.as_array()).flatten();
    args.find_map(|arg| arg.as_str()?.strip_prefix(ELASTIC_SLICES)?.parse().ok()).unwrap_or(0)
}

fn replicas(job: &wire::ReplicatedJob, status: &wire::JobSetStatus, elastic: u32) -> Replicas {
    let count = job.replicas.unwrap_or(1);
    let fewest = Start::fewest(&job.template.spec.template.metadata).unwrap_or(count);
    let shown = status.replicated_jobs_status.iter().find(|it| it.name == job.name);
    Replicas {
        name: job.name.as_str().into(),
        count,
        required: fewest.min(count.saturating_sub(elastic)).max(1),
        succeeded: shown.map_or(0, |it| it.succeeded),
    }
}

fn replicated_jobs(set: &Workload, jobs: &[wire::ReplicatedJob]) -> Vec<ReplicatedJob> {
    // A job may depend only on those before it, so one pass finds all that start late.
    let mut late = HashSet::new();
    for job in jobs {
        if job.depends_on.iter().any(|on| on.status == "Complete" || late.contains(&on.name)) {
            late.insert(&job.name);
        }
    }
    let early = jobs.iter().filter(|job| !late.contains(&job.name));
    let replicated_jobs: Vec<_> = early.filter_map(|job| replicated_job(set, job)).collect();
    if replicated_jobs.len() > 1 { replicated_jobs } else { Vec::new() }
}

fn replicated_job(set: &Workload, job: &wire::ReplicatedJob) -> Option<ReplicatedJob> {
    let mut template = job.template.spec.template.clone();
    template.metadata.namespace = set.id.namespace.to_string();
    template.metadata.name = format!("{}-{}", set.id.name, job.name);
    // Pods that opt out, or name their gang by hand, would never come for the replicated job's slices.
    let is_ours = |pod: &Worker| !pod.ignored && pod.labels.get(ours::GANG).is_none();
    let claimant = || {
        let mut pod = workload::claimant(&template)?;
        let chips = pod.demand.shape.likely_host_size(pods_at_once(&job.template.spec));
        (Arc::make_mut(&mut pod.pod).chips, pod.demand.shape.chips_per_host) = (chips, Some(chips));
        Some(pod)
    };
    let mut pod = workload::worker(&template).or_else(claimant).filter(is_ours)?;
    let start = Start::of(&template.metadata, &pod.demand, job.replicas.unwrap_or(1));
    let hosts = pod.demand.shape.hosts().filter(|_| start.together == Some(true))?;
    let name = Name::from(job.name.as_str());
    let succeeded = set.replicas.iter().find(|it| it.name == name).map_or(0, |it| it.succeeded);
    let jobs_left = start.count.saturating_sub(succeeded) as usize;
    let slices = pods_at_once(&job.template.spec).div_ceil(hosts).saturating_mul(jobs_left);

    pod.origin.workload = format!("jobset/{}", set.id.name).into();
    pod.origin.workload_key = Some(WorkloadKey { workload: set.key.clone(), index: 0 });
    pod.origin.replicated_job = Some(name.clone());
    (slices > 0).then(|| ReplicatedJob { name, slices, pod: pod.into() })
}
