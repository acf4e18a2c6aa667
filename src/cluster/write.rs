//! The requests that carry out placement's decisions.
//!
//! Each that changes a pod, workload or Slice names its UID, so none reaches a later object of the
//! same name.

pub(super) mod stops;

use std::time::Duration;

use axum::http::{Method, Request, header};
use kube::Client;
use serde_json::{Value, json};
use tokio::time::timeout;

use super::{
    kinds::{Kind, QUEUES, REQUESTS, RESERVATIONS, SLICES},
    lookup,
    request::{self, Failure},
};
use crate::{
    model::{
        NodeTerm, RequestOwner, RequestSpec, Requirement, Time, WorkloadKind, WorkloadRef,
        names::{DELETION_COST, JOB_KEY, JOB_TRACKING, autoscaler, ours},
    },
    planner::{
        Action, HostNotice, Notice, Overrun, PodAction, PodRef, WorkloadAction, WorkloadNotice,
    },
    translate::{
        provisioning, queue::TpuQueueStatus, reservation::TpuReservationStatus, wire::format_time,
    },
};

/// Longer than the 34 s after which the API server gives a write up, so that its outcome is known.
const TIMEOUT: Duration = Duration::from_secs(40);
pub(super) const JSON: &str = "application/json";
pub(super) const MERGE: &str = "application/merge-patch+json";
/// Merges conditions by their type, where a plain merge would replace the list. It also spares the
/// API server a round trip of the pod through JSON.
const STRATEGIC: &str = "application/strategic-merge-patch+json";
/// No more of a reply is read than its metadata.
const ACCEPT: &str =
    "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1, application/json";

pub(super) struct Write {
    pub(super) method: Method,
    pub(super) path: String,
    pub(super) media: &'static str,
    pub(super) body: Value,
}

/// Sends the requests for one action.
pub async fn carry_out(client: &Client, action: &Action) -> Result<(), Failure> {
    let send_unless = async |code, write| match send(client, write).await {
        Err(failure) if failure.code() == Some(code) => Ok(()),
        outcome => outcome,
    };
    // A request needs its template, and is our only record of it. So that comes and goes first.
    match action {
        Action::CreateRequest { name, spec } => {
            let [template, _] = request_manifests(name, spec);
            let path = templates(&spec.namespace);
            send_unless(409, Write { method: Method::POST, path, media: JSON, body: template })
                .await?;
            let outcome = send(client, write(action, Time::now())).await;
            if let Err(failure) = &outcome
                && is_unmade(client, &spec.namespace, name, failure).await
            {
                send_unless(404, template_deletion(&spec.namespace, name)).await?;
            }
            return outcome;
        }
        Action::DeleteRequest { namespace, name, .. } => {
            send_unless(404, template_deletion(namespace, name)).await?;
        }
        Action::Pod(pod, PodAction::Untrack { is_forced }) => {
            return stops::untrack(client, pod, *is_forced).await;
        }
        Action::Workload { workload, version, action: WorkloadAction::Resume }
            if workload.kind == WorkloadKind::Job =>
        {
            return stops::resume_job(client, workload, version).await;
        }
        _ => {}
    }
    send(client, write(action, Time::now())).await
}

/// Whether a request whose creation has failed is known not to exist.
async fn is_unmade(client: &Client, namespace: &str, name: &str, failure: &Failure) -> bool {
    if let Some(code @ ..500) = failure.code() {
        return code != 409;
    }
    // After a server error or a timeout, it may have been stored all the same.
    let path = format!("{}?fieldSelector=metadata.name%3D{name}", REQUESTS.path(Some(namespace)));
    lookup::items(client, &path).await.is_ok_and(|found| found.is_some_and(|it| it.is_empty()))
}

fn templates(namespace: &str) -> String {
    format!("/api/v1/namespaces/{namespace}/podtemplates")
}

fn template_deletion(namespace: &str, name: &str) -> Write {
    let path = format!("{}/{name}", templates(namespace));
    Write { method: Method::DELETE, path, media: JSON, body: json!({}) }
}

fn request_manifests(name: &str, spec: &RequestSpec) -> [Value; 2] {
    let (version, kind, owner, uid) = match &spec.owner {
        RequestOwner::Workload(WorkloadRef { kind, name, uid, .. }) => {
            (Kind::of(*kind).api_version, kind.to_string(), name, uid)
        }
        RequestOwner::Pod { name, uid } => ("v1", "Pod".to_owned(), name, uid),
    };
    provisioning::manifests(
        name,
        spec,
        &json!({"apiVersion": version, "kind": kind, "name": owner, "uid": uid}),
    )
}

/// A notice for a pod, a workload or a node.
pub(super) enum AnyNotice {
    Pod(Notice),
    Workload(WorkloadNotice),
    Host(HostNotice),
}

impl AnyNotice {
    /// The namespace that its event is in.
    pub(super) fn namespace(&self) -> &str {
        match self {
            Self::Pod(notice) => &notice.pod.namespace,
            Self::Workload(notice) => &notice.workload.namespace,
            Self::Host(_) => "default",
        }
    }
}

/// Creates the event for one notice.
pub(super) async fn publish(client: &Client, notice: &AnyNotice) -> Result<(), Failure> {
    let ((version, kind), (namespace, name, uid), reason, message, wait) = match notice {
        AnyNotice::Pod(Notice { pod: PodRef { namespace, name, uid }, reason, message, wait }) => {
            let kind = ("v1", "Pod".to_owned());
            (kind, (Some(namespace), name, uid), reason, message, wait.as_ref())
        }
        AnyNotice::Workload(WorkloadNotice { workload, reason, message }) => {
            let WorkloadRef { kind, namespace, name, uid } = workload;
            let kind = (Kind::of(*kind).api_version, kind.to_string());
            (kind, (Some(namespace), name, uid), reason, message, None)
        }
        // kubelet gives a node's name as its UID, and `kubectl describe` looks for that.
        AnyNotice::Host(HostNotice { host, reason, message }) => {
            (("v1", "Node".to_owned()), (None, host, host), reason, message, None)
        }
    };
    let now = format_time(Time::now());
    let annotations = wait.map(|wait| json!({ours::WAIT: json!(wait).to_string()}));
    let body = json!({
        "metadata": {"generateName": format!("{name}.{}-", ours::NAME), "annotations": annotations},
        "involvedObject": {"apiVersion": version, "kind": kind, "namespace": namespace, "name": name, "uid": uid},
        "type": if reason.is_normal() { "Normal" } else { "Warning" },
        "reason": reason.to_string(),
        "message": message,
        "source": {"component": ours::NAME},
        "firstTimestamp": now,
        "lastTimestamp": now,
        "count": 1,
    });
    let path = format!("/api/v1/namespaces/{}/events", notice.namespace());
    send(client, Write { method: Method::POST, path, media: JSON, body }).await
}

pub(super) async fn send(client: &Client, write: Write) -> Result<(), Failure> {
    exchange(client, write).await.map(drop)
}

/// Gives the reply, which is the metadata of the object as it now stands.
async fn exchange(
    client: &Client,
    Write { method, path, media, body }: Write,
) -> Result<Vec<u8>, Failure> {
    let request = Request::builder()
        .method(method)
        .uri(format!("{path}?fieldManager={}&fieldValidation=Ignore", ours::NAME))
        .header(header::CONTENT_TYPE, media)
        .header(header::ACCEPT, ACCEPT)
        .body(body.to_string().into_bytes())
        .map_err(kube::Error::HttpError)?;
    reply_to(client, request).await
}

/// The reply is read to its end, so that the connection can be used again.
async fn reply_to(client: &Client, request: Request<Vec<u8>>) -> Result<Vec<u8>, Failure> {
    let reply = async { Ok(request::send(client, request).await?.collect_bytes().await?.into()) };
    timeout(TIMEOUT, reply).await.map_err(|_| Failure::timed_out())?
}

fn write(action: &Action, now: Time) -> Write {
    let (method, path, media, body) = match action {
        Action::Pod(pod, action) => return pod_write(pod, action, now),
        Action::CreateSlice { name, shape, partitions, gang } => {
            let slice = json!({
                "apiVersion": SLICES.api_version,
                "kind": "Slice",
                "metadata": {"name": name, "labels": {ours::MANAGED: "true"}, "annotations": {ours::FORMED_FOR: gang}},
                "spec": {"type": shape.accelerator, "topology": shape.topology, "partitionIds": partitions},
            });
            (Method::POST, SLICES.path(None), JSON, slice)
        }
        Action::DeleteSlice { name, uid } => (
            Method::DELETE,
            format!("{}/{name}", SLICES.path(None)),
            JSON,
            json!({"preconditions": {"uid": uid}}),
        ),
        Action::ReportUsage { reservation, usage } => {
            let path = format!("{}/{reservation}/status", RESERVATIONS.path(None));
            (Method::PATCH, path, MERGE, json!({"status": TpuReservationStatus::from(*usage)}))
        }
        Action::ReportQueueStatus { queue, queue_status } => {
            let path = format!("{}/{queue}/status", QUEUES.path(None));
            (Method::PATCH, path, MERGE, json!({"status": TpuQueueStatus::from(queue_status)}))
        }
        Action::RecordUse { host, record } => {
            return node_write(host, &json!({ours::RECENT_USE: record}));
        }
        Action::Workload { workload, version, action } => {
            return workload_write(workload, version, action);
        }
        Action::MarkHost { host, record } => {
            return node_write(host, &json!({ours::KEPT_FOR: record}));
        }
        Action::DateTaint { host, at } => {
            return node_write(host, &json!({ours::TAINTED_AT: at}));
        }
        Action::Protect { host, is_on } => {
            let value = is_on.then_some("true");
            return node_write(
                host,
                &json!({autoscaler::SCALE_DOWN_DISABLED: value, ours::PROTECTS: value}),
            );
        }
        Action::CreateRequest { name, spec } => {
            let [_, request] = request_manifests(name, spec);
            (Method::POST, REQUESTS.path(Some(&spec.namespace)), JSON, request)
        }
        Action::DeleteRequest { namespace, name, uid } => {
            let path = format!("{}/{name}", REQUESTS.path(Some(namespace)));
            (Method::DELETE, path, JSON, json!({"preconditions": {"uid": uid}}))
        }
        Action::CopyReservations { host, record } => {
            return node_write(host, &json!({ours::RESERVATIONS: record}));
        }
    };
    Write { method, path, media, body }
}

fn node_write(host: &str, annotations: &Value) -> Write {
    let body = json!({"metadata": {"annotations": annotations}});
    Write { method: Method::PATCH, path: format!("/api/v1/nodes/{host}"), media: MERGE, body }
}

/// The mark and `spec.suspend` change in one write, so that no crash can part them.
fn workload_write(workload: &WorkloadRef, version: &str, action: &WorkloadAction) -> Write {
    let WorkloadRef { kind, namespace, name, uid } = workload;
    let path = format!("{}/{name}", Kind::of(*kind).path(Some(namespace)));
    let (annotations, spec) = match action {
        WorkloadAction::Suspend(mark) => (json!({ours::REQUEUED: mark}), json!({"suspend": true})),
        WorkloadAction::Resume => {
            (json!({ours::REQUEUED: null, ours::WAS_REQUEUED: "true"}), json!({"suspend": false}))
        }
        WorkloadAction::Unmark => (json!({ours::REQUEUED: null}), json!({})),
        WorkloadAction::WaiveMaxWait => (json!({ours::WAS_REQUEUED: "true"}), json!({})),
    };
    let metadata = json!({"uid": uid, "resourceVersion": version, "annotations": annotations});
    let body = json!({"metadata": metadata, "spec": spec});
    Write { method: Method::PATCH, path, media: MERGE, body }
}

fn pod_path(pod: &PodRef) -> String {
    format!("/api/v1/namespaces/{}/pods/{}", pod.namespace, pod.name)
}

fn metadata_write(pod: &PodRef, mut metadata: Value) -> Write {
    metadata["uid"] = json!(pod.uid);
    let body = json!({"metadata": metadata});
    Write { method: Method::PATCH, path: pod_path(pod), media: STRATEGIC, body }
}

fn pod_write(pod: &PodRef, action: &PodAction, now: Time) -> Write {
    let path = pod_path(pod);
    // Ours is the last gate whenever we lift it, and none can be added to a stored pod.
    let ungated = || json!({"schedulingGates": null});
    let (annotations, spec) = match action {
        PodAction::Wake(opening) => (json!({ours::WAKE: opening.0.to_string()}), json!({})),
        PodAction::Record(record) => (json!({ours::HOLD: record}), json!({})),
        PodAction::Pin { host, terms } => {
            let required = json!({"nodeSelectorTerms": narrowed(terms, host)});
            let mut spec = ungated();
            spec["affinity"] = json!({"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": required}});
            (json!({ours::PIN: host}), spec)
        }
        PodAction::Cost(cost) => (json!({DELETION_COST: cost.to_string()}), json!({})),
        PodAction::Scout => (json!({ours::PIN: ""}), ungated()),
        PodAction::DelayScaleUp(is_on) => {
            let delay = is_on.then_some(autoscaler::UNTIL_FURTHER_NOTICE);
            (json!({autoscaler::SCALE_UP_DELAY: delay}), json!({}))
        }
        PodAction::Ungate => (json!({}), ungated()),
        PodAction::Unmark => {
            // An untracked pod keeps that mark, or it would never get its finalizer back.
            (json!({ours::HOLD: null, ours::PIN: null, ours::DEADLINE: null}), json!({}))
        }
        PodAction::Limit { deadline, after } => (
            json!({ours::DEADLINE: format_time(*deadline)}),
            json!({"activeDeadlineSeconds": after.as_secs().min(i32::MAX as u64)}),
        ),
        PodAction::Untrack { .. } => {
            let metadata = json!({
                "$deleteFromPrimitiveList/finalizers": [JOB_TRACKING],
                "annotations": {ours::UNTRACKED: "true"},
            });
            return metadata_write(pod, metadata);
        }
        PodAction::Track => {
            let metadata =
                json!({"finalizers": [JOB_TRACKING], "annotations": {ours::UNTRACKED: null}});
            return metadata_write(pod, metadata);
        }
        PodAction::Unlink => return metadata_write(pod, json!({"labels": {JOB_KEY: null}})),
        PodAction::Evict => {
            let body = json!({
                "apiVersion": "policy/v1",
                "kind": "Eviction",
                "metadata": {"namespace": pod.namespace, "name": pod.name},
                "deleteOptions": {"preconditions": {"uid": pod.uid}},
            });
            return Write { method: Method::POST, path: path + "/eviction", media: JSON, body };
        }
        PodAction::Delete { grace } => {
            let body =
                json!({"preconditions": {"uid": pod.uid}, "gracePeriodSeconds": grace.as_secs()});
            return Write { method: Method::DELETE, path, media: JSON, body };
        }
        PodAction::Nominate(host) => {
            let body = json!({"metadata": {"uid": pod.uid}, "status": {"nominatedNodeName": host}});
            return Write { method: Method::PATCH, path: path + "/status", media: STRATEGIC, body };
        }
        PodAction::Fail(limit) => {
            let body = json!({"metadata": {"uid": pod.uid}, "status": failure(*limit, now)});
            return Write { method: Method::PATCH, path: path + "/status", media: STRATEGIC, body };
        }
    };
    let body = json!({"metadata": {"uid": pod.uid, "annotations": annotations}, "spec": spec});
    Write { method: Method::PATCH, path, media: STRATEGIC, body }
}

/// A gated pod's terms may only gain requirements, so each keeps its own and gains the host.
fn narrowed(terms: &[NodeTerm], host: &str) -> Vec<NodeTerm> {
    let mut terms = if terms.is_empty() { vec![NodeTerm::default()] } else { terms.to_vec() };
    for term in &mut terms {
        let (key, operator) = ("metadata.name".to_owned(), "In".to_owned());
        term.match_fields.push(Requirement { key, operator, values: vec![host.to_owned()] });
    }
    terms
}

fn failure(limit: Overrun, now: Time) -> Value {
    let kind = match limit {
        Overrun::MaxWait => ours::MAX_WAIT_EXCEEDED,
        Overrun::MaxRun => ours::MAX_RUN_EXCEEDED,
    };
    let (reason, message) = (limit.reason().to_string(), limit.message());
    let condition = json!({"type": kind, "status": "True", "reason": reason, "message": message, "lastTransitionTime": format_time(now)});
    json!({"phase": "Failed", "reason": reason, "message": message, "conditions": [condition]})
}
