//! Reads the objects that own pods, and the workloads among them.

use std::collections::HashSet;

use crate::{
    model::{
        Name, Owner, Part, Suspension, Unit, Worker, Workload, WorkloadKind, WorkloadRef,
        names::ours,
    },
    translate::{
        wire::{self, Metadata},
        workload::{self, Start, request},
    },
};

const JOB_CONTROLLER: &str = "kubernetes.io/job-controller";
const JOB_SET_CONTROLLER: &str = "jobset.sigs.k8s.io/jobset-controller";

/// Reads a Job, StatefulSet or ReplicaSet.
pub(super) fn built_in(
    wire::Workload { metadata, spec, status }: &wire::Workload,
) -> Option<Owner> {
    let has_ended = ["Complete", "Failed", "FailureTarget"]
        .iter()
        .any(|end| wire::holds(&status.conditions, end));
    if has_ended || metadata.deletion_timestamp.is_some() || !asks_for_chips(&spec.template) {
        return None;
    }
    // A pod that never started has no exit code. Others end by SIGTERM, or by SIGKILL after it.
    let actions = [None, Some(143), Some(137)].map(|exit_code| action_on_eviction(spec, exit_code));
    let (retries, retries_per_index) = if actions.iter().any(|action| action.starts_with("Fail")) {
        (0, None)
    } else if actions.contains(&"Count") {
        (
            spec.backoff_limit.unwrap_or(0).saturating_sub(status.failed),
            spec.backoff_limit_per_index,
        )
    } else {
        (usize::MAX, None)
    };
    // The API server gives `replicas` to the other two kinds.
    let is_workload = spec.replicas.is_none()
        && !is_controlled_by(metadata, "JobSet")
        && spec.managed_by.as_deref().is_none_or(|manager| manager == JOB_CONTROLLER);
    let size = pods_at_once(spec);
    Some(Owner {
        size,
        completions: spec.completions.unwrap_or(size),
        first_index: spec.ordinals.as_ref().map_or(0, |ordinals| ordinals.start),
        retries,
        retries_per_index,
        finishing: status.succeeded > 0,
        started: status.start_time,
        is_stopped: wire::holds(&status.conditions, "Suspended"),
        workload: is_workload.then(|| whole(WorkloadKind::Job, metadata, spec.suspend).into()),
    })
}

/// What a Job does about an evicted pod. The first rule that matches decides.
fn action_on_eviction(job: &wire::WorkloadSpec, exit_code: Option<i32>) -> &str {
    let mut rules = job.pod_failure_policy.iter().flat_map(|policy| &policy.rules);
    let rule = rules.find(|rule| match &rule.on_exit_codes {
        Some(codes) => {
            exit_code.is_some_and(|code| codes.values.contains(&code) == (codes.operator == "In"))
        }
        None => wire::holds(&rule.on_pod_conditions, "DisruptionTarget"),
    });
    rule.map_or("Count", |rule| &rule.action)
}

pub(super) fn job_set(wire::JobSet { metadata, spec, status }: &wire::JobSet) -> Option<Owner> {
    let has_ended = !status.terminal_state.is_empty()
        || ["Completed", "Failed"].iter().any(|end| wire::holds(&status.conditions, end));
    if has_ended
        || metadata.deletion_timestamp.is_some()
        || spec.managed_by.as_deref().is_some_and(|manager| manager != JOB_SET_CONTROLLER)
        || !spec.replicated_jobs.iter().any(|job| asks_for_chips(&job.template.spec.template))
    {
        return None;
    }
    let mut set = whole(WorkloadKind::JobSet, metadata, spec.suspend);
    set.can_suspend = !is_controlled_by(metadata, "TrainJob");
    set.parts = parts(&set, &spec.replicated_jobs);
    Some(Owner { workload: Some(set.into()), ..Owner::default() })
}

fn parts(set: &Workload, jobs: &[wire::ReplicatedJob]) -> Vec<Part> {
    // A job may depend only on those before it, so one pass finds all that start late.
    let mut late = HashSet::new();
    for job in jobs {
        if job.depends_on.iter().any(|on| on.status == "Complete" || late.contains(&on.name)) {
            late.insert(&job.name);
        }
    }
    let early = jobs.iter().filter(|job| !late.contains(&job.name));
    let parts: Vec<_> = early.filter_map(|job| part(set, job)).collect();
    if parts.len() > 1 { parts } else { Vec::new() }
}

fn part(set: &Workload, job: &wire::ReplicatedJob) -> Option<Part> {
    let mut template = job.template.spec.template.clone();
    template.metadata.namespace = set.id.namespace.to_string();
    template.metadata.name = format!("{}-{}", set.id.name, job.name);
    // Pods that opt out, or name their gang by hand, would never come for the part's slices.
    let is_ours = |pod: &Worker| !pod.ignored && pod.labels.get(ours::GANG).is_none();
    let mut pod = workload::worker(&template).filter(is_ours)?;
    let start = Start::of(&template.metadata, &pod.demand, job.replicas.unwrap_or(1));
    let hosts = pod.demand.shape.hosts().filter(|_| start.together == Some(true))?;
    let slices =
        pods_at_once(&job.template.spec).div_ceil(hosts).saturating_mul(start.count as usize);

    let name = Name::from(job.name.as_str());
    pod.origin.workload = format!("jobset/{}", set.id.name).into();
    pod.origin.unit = Some(Unit { workload: set.key.clone(), index: 0 });
    pod.origin.part = Some(name.clone());
    (slices > 0).then(|| Part { name, slices, pod: pod.into() })
}

pub(super) fn leader_worker_set(set: &wire::LeaderWorkerSet) -> Option<Owner> {
    let wire::LeaderWorkerSet { metadata, spec, .. } = set;
    let group = &spec.leader_worker_template;
    let mut templates = group.leader_template.iter().chain([&group.worker_template]);
    if metadata.deletion_timestamp.is_some() || !templates.any(asks_for_chips) {
        return None;
    }
    let set = Workload {
        key: workload::leader_worker_set_key(&metadata.namespace, &metadata.name),
        suspension: Suspension::None,
        can_suspend: false,
        units: spec.replicas.unwrap_or(1),
        ..whole(WorkloadKind::LeaderWorkerSet, metadata, false)
    };
    Some(Owner { workload: Some(set.into()), ..Owner::default() })
}

/// Its runtime says whether it asks for chips, so every unfinished one is kept.
pub(super) fn train_job(
    wire::TrainJob { metadata, spec, status }: &wire::TrainJob,
) -> Option<Owner> {
    let has_ended = ["Complete", "Failed"].iter().any(|end| wire::holds(&status.conditions, end));
    if has_ended || metadata.deletion_timestamp.is_some() {
        return None;
    }
    let job = whole(WorkloadKind::TrainJob, metadata, spec.suspend);
    Some(Owner { workload: Some(job.into()), ..Owner::default() })
}

/// The owners of a Workload that Kueue has admitted.
pub(super) fn admission(admitted: &wire::KueueWorkload) -> Option<Vec<Name>> {
    let wire::KueueWorkload { metadata, spec, status } = admitted;
    // Anyone can name an owner, so a Workload without chips must shield nothing.
    let has_chips = spec.pod_sets.iter().any(|set| asks_for_chips(&set.template));
    let holds = |kind| wire::holds(&status.conditions, kind);
    let owners = metadata.owner_references.iter();
    let keys = owners.map(|owner| workload::scoped_key(&metadata.namespace, &owner.uid));
    (has_chips && holds("Admitted") && !holds("Finished")).then(|| keys.collect())
}

/// A workload of one unit and no parts.
fn whole(kind: WorkloadKind, metadata: &Metadata, is_suspended: bool) -> Workload {
    let uid = workload::key(metadata);
    Workload {
        key: workload::scoped_key(&metadata.namespace, &uid),
        id: WorkloadRef {
            kind,
            namespace: metadata.namespace.as_str().into(),
            name: metadata.name.as_str().into(),
            uid,
        },
        version: metadata.resource_version.as_str().into(),
        suspension: match (is_suspended, metadata.annotations.get(ours::REQUEUED)) {
            (false, None) => Suspension::None,
            (false, Some(_)) => Suspension::Undone,
            (true, None) => Suspension::Others,
            (true, Some(mark)) => Suspension::Ours(mark.into()),
        },
        was_requeued: metadata.annotations.is_true(ours::WAS_REQUEUED),
        can_suspend: true,
        parent: metadata.controller().map(|owner| owner.uid.as_str().into()),
        units: 1,
        parts: Vec::new(),
    }
}

fn pods_at_once(spec: &wire::WorkloadSpec) -> usize {
    let size = spec.replicas.or(spec.parallelism).unwrap_or(1);
    size.min(spec.completions.unwrap_or(size))
}

fn asks_for_chips(template: &wire::Pod) -> bool {
    request::chips(&template.spec) > 0
}

fn is_controlled_by(metadata: &Metadata, kind: &str) -> bool {
    metadata.controller().is_some_and(|owner| owner.kind == kind)
}
