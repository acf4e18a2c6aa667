//! A stand-in for Kueue that admits every queued Job at once, and keeps it from being suspended.
//!
//! It has no webhook, so a Job must be created suspended.

use serde_json::{Value, json};

use super::{
    super::{Api, Kind, Object, api::Refusal, object::now, process::Ticker, workload::hash},
    child, define, reconcile, update,
};

/// The name of the local queue, and of its cluster queue.
pub const QUEUE: &str = "queue";

pub(super) fn start(api: Api) -> Ticker {
    define(&api, Kind::KUEUE_WORKLOAD);
    reconcile(api, Kind::JOB, [Kind::KUEUE_WORKLOAD], step)
}

fn step(api: &Api, job: &Object, [workloads]: &[Vec<Object>; 1]) -> Result<(), Refusal> {
    if job.label("kueue.x-k8s.io/queue-name") != Some(QUEUE) {
        return Ok(());
    }
    let Some(workload) = workloads.iter().find(|it| it.is_owned_by(job)) else {
        return api.try_create(&workload_for(job)).map(drop);
    };
    if !workload.is("Admitted") {
        let assignment = json!({ "name": "main", "count": job["spec"]["parallelism"] });
        let status = json!({
            "admission": { "clusterQueue": QUEUE, "podSetAssignments": [assignment] },
            "conditions": (["QuotaReserved", "Admitted"].map(|kind| condition(kind, kind))),
        });
        update(api, workload, "/status", json!({ "status": status }))
    } else if job.is_finished() && !workload.is("Finished") {
        let mut conditions = workload.items("/status/conditions").to_vec();
        let reason = if job.is("Complete") { "Succeeded" } else { "Failed" };
        conditions.push(condition("Finished", reason));
        update(api, workload, "/status", json!({ "status": { "conditions": conditions } }))
    } else if !job.is_finished() && job.is_suspended() {
        let metadata = json!({
            "labels": {
                "kueue.x-k8s.io/podset": "main",
                "kueue.x-k8s.io/local-queue-name": QUEUE,
                "kueue.x-k8s.io/cluster-queue-name": QUEUE,
            },
            "annotations": { "kueue.x-k8s.io/workload": workload.name() },
        });
        let spec = json!({ "suspend": false, "template": { "metadata": metadata } });
        update(api, job, "", json!({ "spec": spec }))
    } else {
        Ok(())
    }
}

fn workload_for(job: &Object) -> Value {
    let name = format!("job-{}-{:.5}", job.name(), hash(job.uid()));
    let (count, template) = (&job["spec"]["parallelism"], &job["spec"]["template"]);
    let mut workload = child(job, Kind::KUEUE_WORKLOAD, &name);
    workload["metadata"]["labels"] = json!({ "kueue.x-k8s.io/job-uid": job.uid() });
    workload["spec"] = json!({
        "active": true,
        "queueName": QUEUE,
        "podSets": [{ "name": "main", "count": count, "template": template }],
    });
    workload
}

fn condition(kind: &str, reason: &str) -> Value {
    json!({ "type": kind, "status": "True", "reason": reason, "lastTransitionTime": now() })
}
