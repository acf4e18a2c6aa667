//! Jobs and ReplicaSets, and the JobSets and Deployments that own them.

use serde_json::{Value, from_value, json};
use slicekeeper::{
    model::{Change, names::ours},
    translate::{index::Indexed, wire},
};

use super::{job_name, workload_uid};
use crate::{
    cluster::{Cluster, time},
    scenario::{FailurePolicy, Job, Kind},
    workloads::Workload,
};

/// The name and the UID of what owns a gang's pods.
pub(super) fn owner_name(job: &Job, number: usize, gang: usize, attempt: usize) -> String {
    match job.kind {
        Kind::Indexed | Kind::Plain => job_name(number),
        Kind::JobSet => format!("job{number}-workers-{gang}-{attempt}"),
        Kind::Deployment => format!("job{number}-{attempt}"),
    }
}

pub(super) fn owner(cluster: &Cluster, number: usize, replica: usize, attempt: usize) -> Change {
    let job = &cluster.jobs[number];
    let name = owner_name(job, number, replica, attempt);
    let workload = cluster.workloads.get(&number);
    let is_old = workload.is_some_and(|it| attempt < it.attempt);
    let is_between = workload.is_some_and(|it| it.is_between_attempts);
    // An old Job goes with its pods, and an old ReplicaSet stays.
    let exists = if is_old { is_between || job.kind == Kind::Deployment } else { !is_between };
    if !exists || !cluster.active.contains(&number) {
        return wire::Workload::change(name.into(), None);
    }
    let mut object = json!({"metadata": {"name": name, "namespace": job.namespace, "uid": name}});
    let owned_by = |kind| {
        let (name, uid) = (job_name(number), workload_uid(cluster, number));
        json!([{"kind": kind, "name": name, "uid": uid, "controller": true}])
    };
    match (job.kind, workload) {
        (_, None) => {
            object["spec"] = job_spec(job);
            object["spec"]["managedBy"] = json!("example.com/another-controller");
            if job.kind == Kind::JobSet {
                object["metadata"]["ownerReferences"] = owned_by("JobSet");
            }
        }
        (Kind::Deployment, Some(_)) => {
            let replicas = if is_old { 0 } else { job.gangs * job.shape.hosts };
            object["metadata"]["ownerReferences"] = owned_by("Deployment");
            object["spec"] = json!({"replicas": replicas, "template": template(job)});
        }
        (Kind::JobSet, Some(workload)) => {
            object["spec"] = job_spec(job);
            object["metadata"]["ownerReferences"] = owned_by("JobSet");
            object["metadata"]["labels"] = json!({
                "jobset.sigs.k8s.io/replicatedjob-name": "workers",
                "jobset.sigs.k8s.io/job-index": replica.to_string(),
            });
            object["spec"]["suspend"] = json!(workload.is_stopped);
            object["status"] = job_status(cluster, number, Some(replica));
            if is_old {
                object["metadata"]["deletionTimestamp"] =
                    json!(wire::format_time(time(workload.started)));
            }
        }
        (Kind::Indexed | Kind::Plain, Some(workload)) => {
            object["spec"] = job_spec(job);
            object["status"] = job_status(cluster, number, None);
            object["status"]["failed"] = json!(workload.failures);
            show_suspension(&mut object, workload);
        }
    }
    wire::Workload::change(name.into(), Some(from_value(object).expect("an owner")))
}

pub(super) fn set(cluster: &Cluster, number: usize) -> Change {
    let (job, uid) = (&cluster.jobs[number], workload_uid(cluster, number));
    let Some(workload) = cluster.workloads.get(&number) else {
        return wire::JobSet::change(uid.into(), None);
    };
    let metadata = json!({"name": job_name(number), "namespace": job.namespace, "uid": uid});
    if job.kind == Kind::Deployment {
        let spec = json!({
            "replicas": job.gangs * job.shape.hosts,
            "strategy": {"type": "Recreate"},
            "template": template(job),
        });
        let object = json!({"metadata": metadata, "spec": spec});
        return wire::Workload::change(uid.into(), Some(from_value(object).expect("a Deployment")));
    }
    let workers =
        json!({"name": "workers", "replicas": job.gangs, "template": {"spec": job_spec(job)}});
    let succeeded = (0..job.gangs).filter(|&gang| cluster.has_completed((number, gang))).count();
    let mut object = json!({
        "metadata": metadata,
        "spec": {"replicatedJobs": [workers], "failurePolicy": {"maxRestarts": job.retries}},
        "status": {
            "restarts": workload.attempt,
            "restartsCountTowardsMax": workload.failures,
            "replicatedJobsStatus": [{"name": "workers", "succeeded": succeeded}],
        },
    });
    show_suspension(&mut object, workload);
    wire::JobSet::change(uid.into(), Some(from_value(object).expect("a JobSet")))
}

fn template(job: &Job) -> Value {
    let mut template =
        json!({"spec": {"containers": [{"resources": {"limits": {"google.com/tpu": "4"}}}]}});
    if job.has_subdomain {
        template["spec"]["subdomain"] = json!("workers");
    }
    if let Some(fewest) = job.min_slices {
        template["metadata"] = json!({"annotations": {ours::MIN_SLICES: fewest.to_string()}});
    }
    template
}

fn job_spec(job: &Job) -> Value {
    let pods = job.shape.hosts * if job.kind == Kind::JobSet { 1 } else { job.gangs };
    let rule = match job.failure_policy {
        FailurePolicy::None => None,
        FailurePolicy::IgnoreDisruption => Some(
            json!({"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget", "status": "True"}]}),
        ),
        FailurePolicy::FailOnShutdown => {
            Some(json!({"action": "FailJob", "onExitCodes": {"operator": "In", "values": [143]}}))
        }
    };
    // A JobSet that has few restarts gives its Jobs no retries.
    let retries = if job.kind == Kind::JobSet && job.retries < 10 { 0 } else { job.retries };
    json!({
        "parallelism": pods,
        "completions": pods,
        "backoffLimit": retries,
        "podFailurePolicy": rule.map(|rule| json!({"rules": [rule]})),
        "template": template(job),
    })
}

/// Of a Job, or of one replica of a JobSet.
fn job_status(cluster: &Cluster, number: usize, replica: Option<usize>) -> Value {
    let workload = &cluster.workloads[&number];
    let is_own = |(job, gang)| job == number && replica.is_none_or(|it| it == gang);
    let is_complete = replica.is_some_and(|gang| cluster.has_completed((number, gang)));
    let condition =
        |kind, holds| json!({"type": kind, "status": if holds { "True" } else { "False" }});
    json!({
        "startTime": wire::format_time(time(workload.started)),
        "succeeded": cluster.completed.iter().filter(|(gang, _)| is_own(*gang)).count(),
        "conditions": [condition("Suspended", workload.is_stopped), condition("Complete", is_complete)],
    })
}

fn show_suspension(object: &mut Value, workload: &Workload) {
    object["metadata"]["resourceVersion"] = json!(workload.version.to_string());
    object["spec"]["suspend"] = json!(workload.suspension.is_some());
    object["metadata"]["annotations"] =
        json!({ours::WAS_REQUEUED: workload.was_requeued.to_string()});
    if let Some(mark) = &workload.mark {
        object["metadata"]["annotations"][ours::REQUEUED] = json!(mark);
    }
}
