//! Reads the objects that own pods, and the workloads among them.

use crate::{
    model::{
        Lineage, Name, Owner, StopRules, Suspension, Workload, WorkloadKind, WorkloadRef,
        names::ours,
    },
    translate::{
        wire::{self, Metadata},
        workload::{self, request},
    },
};

const JOB_CONTROLLER: &str = "kubernetes.io/job-controller";
/// A pod that is shut down ends by SIGTERM, or by SIGKILL after it.
const SHUTDOWN_CODES: [i32; 2] = [143, 137];
/// How a pod most likely ends when it loses a peer.
const CRASH_CODE: i32 = 1;

/// Reads a Job, StatefulSet, Deployment or ReplicaSet.
pub(super) fn built_in(
    wire::Workload { metadata, spec, status }: &wire::Workload,
) -> Option<Owner> {
    let has_ended = ["Complete", "Failed", "FailureTarget"]
        .iter()
        .any(|end| wire::holds(&status.conditions, end));
    if has_ended || metadata.deletion_timestamp.is_some() || !asks_for_chips(&spec.template) {
        return None;
    }
    let actions = actions_on_eviction(spec);
    let spare = spec.backoff_limit.unwrap_or(0).saturating_sub(status.failed);
    let (retries, retries_per_index) = if actions.iter().any(|action| action.starts_with("Fail")) {
        (0, None)
    } else if actions.contains(&"Count") {
        (spare, spec.backoff_limit_per_index)
    } else {
        (usize::MAX, None)
    };
    let size = pods_at_once(spec);
    Some(Owner {
        size,
        completions: spec.completions.unwrap_or(size),
        first_index: spec.ordinals.as_ref().map_or(0, |ordinals| ordinals.start),
        retries,
        retries_for_crashes: match action(spec, Some(CRASH_CODE), false) {
            "Ignore" => usize::MAX,
            "Count" => spare,
            _ => 0,
        },
        retries_per_index,
        finishing: status.succeeded > 0,
        started: status.start_time,
        is_stopped: wire::holds(&status.conditions, "Suspended"),
        stop_rules: stop_rules(spec),
        parent: parent(metadata),
        lineage: lineage(metadata, spec),
        replica: replica(metadata),
        workload: as_workload(metadata, spec).map(Box::new),
    })
}

/// The items of a list don't say their kind, but the API server gives each kind its own defaults.
/// A ReplicaSet is no kind of workload.
fn kind(spec: &wire::WorkloadSpec) -> Option<WorkloadKind> {
    if spec.strategy.is_some() {
        Some(WorkloadKind::Deployment)
    } else if spec.update_strategy.is_some() {
        Some(WorkloadKind::StatefulSet)
    } else {
        spec.replicas.is_none().then_some(WorkloadKind::Job)
    }
}

/// A LeaderWorkerSet owns the StatefulSet of its leaders, and each leader that of its workers.
fn is_leader_worker_sets(metadata: &Metadata, spec: &wire::WorkloadSpec) -> bool {
    spec.replicas.is_some()
        && ["LeaderWorkerSet", "Pod"].iter().any(|kind| is_controlled_by(metadata, kind))
}

fn as_workload(metadata: &Metadata, spec: &wire::WorkloadSpec) -> Option<Workload> {
    let kind = kind(spec)?;
    if is_controlled_by(metadata, "JobSet")
        || is_leader_worker_sets(metadata, spec)
        || spec.managed_by.as_deref().is_some_and(|manager| manager != JOB_CONTROLLER)
    {
        return None;
    }
    Some(Workload {
        can_suspend: kind == WorkloadKind::Job,
        workload_keys: u32::from(spec.replicas != Some(0)),
        ..whole(kind, metadata, spec.suspend)
    })
}

fn lineage(metadata: &Metadata, spec: &wire::WorkloadSpec) -> Option<Lineage> {
    if is_leader_worker_sets(metadata, spec) {
        return None;
    }
    let above = metadata.controller().filter(|it| ["JobSet", "Deployment"].contains(&&*it.kind));
    let own_kind = kind(spec).map_or_else(|| "ReplicaSet".to_owned(), |it| it.to_string());
    let own_uid = workload::key(metadata);
    let (kind, name, uid) = above
        .map_or((&own_kind, &metadata.name, &*own_uid), |it| (&it.kind, &it.name, it.uid.as_str()));
    Some(Lineage {
        key: workload::scoped_key(&metadata.namespace, uid),
        title: format!("{}/{name}", kind.to_lowercase()).into(),
    })
}

fn replica(job: &Metadata) -> Option<(Name, u32)> {
    let label = |name: &str| job.labels.get(&format!("jobset.sigs.k8s.io/{name}"));
    let name = label("replicatedjob-name").filter(|_| is_controlled_by(job, "JobSet"))?;
    Some((name.into(), label("job-index")?.parse().ok()?))
}

fn stop_rules(spec: &wire::WorkloadSpec) -> StopRules {
    let (kind, template) = (kind(spec), &spec.template);
    if kind != Some(WorkloadKind::Job) {
        let awaits_termination = kind == Some(WorkloadKind::StatefulSet);
        return StopRules { awaits_termination, ..StopRules::default() };
    }
    let on_eviction = actions_on_eviction(spec);
    // Pods that have a subdomain find each other by name, so they may well work together.
    let is_linked = template.spec.subdomain.is_some()
        || template.metadata.annotations.is_true(ours::ALL_OR_NOTHING);
    StopRules {
        has_independent_gangs: !is_linked || action(spec, None, true) == "Ignore",
        fails_on_eviction: on_eviction.contains(&"FailJob"),
        fails_on_shutdown: SHUTDOWN_CODES
            .iter()
            .any(|&it| action(spec, Some(it), false) == "FailJob"),
        is_work_queue: spec.completions.is_none(),
        awaits_termination: spec.pod_failure_policy.is_some()
            || spec.pod_replacement_policy.as_deref() == Some("Failed"),
    }
}

/// What a Job may do about an evicted pod. One that never started has no exit code.
fn actions_on_eviction(job: &wire::WorkloadSpec) -> [&str; 3] {
    let [terminated, killed] = SHUTDOWN_CODES.map(Some);
    [None, terminated, killed].map(|exit_code| action(job, exit_code, true))
}

/// What a Job does about a pod that has failed. The first rule that matches decides.
fn action(job: &wire::WorkloadSpec, exit_code: Option<i32>, is_evicted: bool) -> &str {
    let mut rules = job.pod_failure_policy.iter().flat_map(|policy| &policy.rules);
    let rule = rules.find(|rule| match &rule.on_exit_codes {
        Some(codes) => {
            exit_code.is_some_and(|code| codes.values.contains(&code) == (codes.operator == "In"))
        }
        None => is_evicted && wire::holds(&rule.on_pod_conditions, "DisruptionTarget"),
    });
    rule.map_or("Count", |rule| &rule.action)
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
        workload_keys: spec.replicas.unwrap_or(1),
        ..whole(WorkloadKind::LeaderWorkerSet, metadata, false)
    };
    Some(top_level(metadata, set))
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
    Some(top_level(metadata, job))
}

/// What pods may know a Workload by, if Kueue has admitted it.
pub(super) fn admission(admitted: &wire::KueueWorkload) -> Option<Vec<Name>> {
    let wire::KueueWorkload { metadata, spec, status } = admitted;
    // Anyone can name an owner, so a Workload without chips must shield nothing.
    let has_chips = spec.pod_sets.iter().any(|set| asks_for_chips(&set.template));
    let holds = |kind| wire::holds(&status.conditions, kind);
    let owners = metadata.owner_references.iter();
    let wrappers = owners.clone().filter(|owner| owner.kind == "AppWrapper");
    let keys = (owners.map(|owner| owner.uid.clone()))
        .chain(wrappers.map(|owner| format!("appwrapper/{}", owner.name)))
        .chain([format!("workload/{}", metadata.name)])
        .map(|key| workload::scoped_key(&metadata.namespace, &key));
    (has_chips && holds("Admitted") && !holds("Finished")).then(|| keys.collect())
}

/// The owner that a workload is, where it has no pods of its own.
pub(super) fn top_level(metadata: &Metadata, workload: Workload) -> Owner {
    Owner { parent: parent(metadata), workload: Some(workload.into()), ..Owner::default() }
}

pub(super) fn parent(metadata: &Metadata) -> Option<Name> {
    metadata.controller().map(|owner| owner.uid.as_str().into())
}

/// What all kinds of workload have in common.
pub(super) fn whole(kind: WorkloadKind, metadata: &Metadata, is_suspended: bool) -> Workload {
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
        suspended_through: None,
        submitter: metadata.annotations.get(ours::SUBMITTER).map(Into::into),
        workload_keys: 1,
        replicated_jobs: Vec::new(),
        replicas: Vec::new(),
        restarts_replicas_alone: false,
    }
}

pub(super) fn pods_at_once(spec: &wire::WorkloadSpec) -> usize {
    let size = spec.replicas.or(spec.parallelism).unwrap_or(1);
    size.min(spec.completions.unwrap_or(size))
}

pub(super) fn asks_for_chips(template: &wire::Pod) -> bool {
    request::may_use_chips(&template.spec)
}

pub(super) fn is_controlled_by(metadata: &Metadata, kind: &str) -> bool {
    metadata.controller().is_some_and(|owner| owner.kind == kind)
}
