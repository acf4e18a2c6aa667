//! The writes of a stop that take more than one request.

use axum::http::{Method, Request};
use kube::{Client, api::ObjectList};
use serde::de::DeserializeOwned;
use serde_json::json;

use super::{MERGE, Write, exchange, pod_path, pod_write, reply_to, send, workload_write};
use crate::{
    cluster::{kinds::Kind, request::Failure},
    model::{
        Time, WorkloadRef,
        names::{JOB_TRACKING, ours},
    },
    planner::{PodAction, PodRef, WorkloadAction},
    translate::wire,
};

fn parse<T: DeserializeOwned>(reply: &[u8]) -> Result<T, Failure> {
    Ok(serde_json::from_slice(reply).map_err(kube::Error::SerdeError)?)
}

/// One object of a collection. It is read as a list, which needs no right beyond the watch's.
pub(in crate::cluster) async fn read<T: Clone + DeserializeOwned>(
    client: &Client,
    collection: &str,
    name: &str,
) -> Result<Option<T>, Failure> {
    let path = format!("{collection}?fieldSelector=metadata.name%3D{name}");
    let request = Request::get(path).body(Vec::new()).map_err(kube::Error::HttpError)?;
    Ok(parse::<ObjectList<T>>(&reply_to(client, request).await?)?.items.pop())
}

/// Fails if a pod could not be evicted now.
pub(in crate::cluster) async fn try_eviction(client: &Client, pod: &PodRef) -> Result<(), Failure> {
    let mut trial = pod_write(pod, &PodAction::Evict, Time::now());
    trial.body["deleteOptions"]["dryRun"] = json!(["All"]);
    send(client, trial).await
}

pub(in crate::cluster) fn eviction_mark(pod: &PodRef, now: Time) -> Write {
    let metadata = json!({"uid": pod.uid, "annotations": {ours::EVICTION_ASKED: now}});
    Write {
        method: Method::PATCH,
        path: pod_path(pod),
        media: MERGE,
        body: json!({"metadata": metadata}),
    }
}

/// Takes the Job controller's finalizer off a pod that is still live, if it could then be evicted.
///
/// The patch names the version that was read. A pod that completed in between would otherwise lose
/// its finalizer before the Job had counted it, and its task would run again.
pub(super) async fn untrack(client: &Client, pod: &PodRef, is_forced: bool) -> Result<(), Failure> {
    if !is_forced {
        try_eviction(client, pod).await?;
    }
    let PodRef { namespace, name, uid } = pod;
    let found = read(client, &format!("/api/v1/namespaces/{namespace}/pods"), name).await?;
    let is_due = |wire::Pod { metadata, status, .. }: &wire::Pod| {
        metadata.uid == **uid
            && metadata.deletion_timestamp.is_none()
            && metadata.finalizers.iter().any(|it| it == JOB_TRACKING)
            && !matches!(status.phase.as_str(), "Succeeded" | "Failed")
    };
    let Some(current) = found.filter(is_due) else { return Ok(()) };
    let mut write = pod_write(pod, &PodAction::Untrack { is_forced }, Time::now());
    write.body["metadata"]["resourceVersion"] = current.metadata.resource_version.into();
    send(client, write).await
}

/// Clears a Job's start time, and then resumes it.
///
/// Some releases of Kubernetes 1.32 to 1.34 refuse the Job controller's own change to the start
/// time, and with it every later status of the Job, which then never finishes
/// (<https://github.com/kubernetes/kubernetes/issues/134521>).
pub(super) async fn resume_job(
    client: &Client,
    job: &WorkloadRef,
    version: &str,
) -> Result<(), Failure> {
    let path = format!("{}/{}/status", Kind::of(job.kind).path(Some(&job.namespace)), job.name);
    let metadata = json!({"uid": job.uid, "resourceVersion": version});
    let body = json!({"metadata": metadata, "status": {"startTime": null}});
    let clearing = Write { method: Method::PATCH, path, media: MERGE, body };
    let version = match exchange(client, clearing).await {
        Ok(reply) => parse::<wire::Object<wire::Unread>>(&reply)?.metadata.resource_version,
        // Most releases need no clearing, and a Job that stays suspended does no work on any.
        Err(failure) if matches!(failure.code(), Some(400 | 403 | 422)) => version.to_owned(),
        Err(failure) => return Err(failure),
    };
    send(client, workload_write(job, &version, &WorkloadAction::Resume)).await
}
