//! The few reads that `status`, `explain` and the writer make beyond the cache.
//!
//! Each only adds detail, so one that the caller's rights forbid gives `None` and no error.

use axum::http::Request;
use kube::Client;
use serde_json::Value;
use tokio::time::timeout;

use super::{
    cache::{FetchError, TIMEOUT},
    degradation::Degradation,
};
use crate::{
    model::{Time, names::ours},
    planner::Wait,
    translate::wire::parse_time,
};

type Result<T> = std::result::Result<Option<T>, FetchError>;

/// What some component said about an object.
#[derive(Clone, Debug)]
pub struct Event {
    pub reason: String,
    pub message: String,
    /// Absent unless the event is ours, and gives a reason that this release knows.
    pub wait: Option<Wait>,
    pub is_warning: bool,
    pub time: Time,
}

/// The object at an API path, or null if there is none.
pub async fn object(client: &Client, path: &str) -> Result<Value> {
    let failed = |error| FetchError::Request(Box::new(error));
    let request = Request::get(path).body(Vec::new());
    let request = request.map_err(|error| failed(kube::Error::HttpError(error)))?;
    match timeout(TIMEOUT, client.request(request)).await {
        Ok(Ok(object)) => Ok(Some(object)),
        Ok(Err(kube::Error::Api(status))) if status.code == 404 => Ok(Some(Value::Null)),
        Ok(Err(kube::Error::Api(status))) if status.code == 403 => Ok(None),
        Ok(Err(error)) => Err(failed(error)),
        Err(_) => Err(FetchError::Timeout("objects")),
    }
}

pub(super) async fn items(client: &Client, path: &str) -> Result<Vec<Value>> {
    let list = object(client, path).await?;
    Ok(list.map(|list| list["items"].as_array().cloned().unwrap_or_default()))
}

/// The events of the object with this UID, oldest first.
pub async fn events(client: &Client, namespace: &str, uid: &str) -> Result<Vec<Event>> {
    let path =
        format!("/api/v1/namespaces/{namespace}/events?fieldSelector=involvedObject.uid%3D{uid}");
    let Some(mut events) = items(client, &path).await? else { return Ok(None) };
    let text = |event: &Value, pointer| {
        event.pointer(pointer).and_then(Value::as_str).unwrap_or_default().to_owned()
    };
    let time = |event: &Value| {
        let fields = ["/series/lastObservedTime", "/lastTimestamp", "/eventTime"];
        fields.into_iter().find_map(|field| parse_time(&text(event, field))).unwrap_or_default()
    };
    // Times are in whole seconds, so the version orders those of one second.
    events.sort_by_cached_key(|event| {
        (time(event), text(event, "/metadata/resourceVersion").parse::<u64>().ok())
    });
    let read = |event: &Value| Event {
        reason: text(event, "/reason"),
        message: text(event, "/message"),
        wait: (event["metadata"]["annotations"][ours::WAIT].as_str())
            .and_then(|json| serde_json::from_str(json).ok()),
        is_warning: event["type"] == "Warning",
        time: time(event),
    };
    Ok(Some(events.iter().map(read).collect()))
}

/// The objects with a label, in all namespaces, oldest first.
async fn labelled(client: &Client, path: &str, key: &str, value: &str) -> Result<Vec<Value>> {
    let path = format!("{path}?labelSelector={key}%3D{value}");
    let Some(mut objects) = items(client, &path).await? else { return Ok(None) };
    objects.sort_by_key(|it| it["metadata"]["creationTimestamp"].as_str().and_then(parse_time));
    Ok(Some(objects))
}

/// What a running server has published on its pod.
pub struct Server {
    /// As `NAMESPACE/NAME`.
    pub pod: String,
    /// As JSON.
    pub settings: String,
    pub degradations: Vec<Degradation>,
}

/// The running servers, oldest first.
pub async fn servers(client: &Client) -> Result<Vec<Server>> {
    let read = |pod: &Value| {
        let metadata = &pod["metadata"];
        let annotation = |key: &str| metadata["annotations"][key].as_str();
        let degraded = annotation(ours::DEGRADED).and_then(|json| serde_json::from_str(json).ok());
        let server = Server {
            pod: format!("{}/{}", metadata["namespace"].as_str()?, metadata["name"].as_str()?),
            settings: annotation(ours::SETTINGS)?.to_owned(),
            degradations: degraded.unwrap_or_default(),
        };
        let runs = pod["status"]["phase"] == "Running" && metadata["deletionTimestamp"].is_null();
        runs.then_some(server)
    };
    let pods = labelled(client, "/api/v1/pods", ours::SERVER, "true").await?;
    Ok(pods.map(|pods| pods.iter().filter_map(read).collect()))
}

/// The command line of the server that the chart installed. The oldest installation counts.
pub async fn server_args(client: &Client) -> Result<Vec<String>> {
    let (path, key) = ("/apis/apps/v1/deployments", "app.kubernetes.io/name");
    let deployments = labelled(client, path, key, ours::NAME).await?.unwrap_or_default();
    let containers =
        deployments.iter().filter_map(|it| it["spec"]["template"]["spec"]["containers"].as_array());
    let server = containers.flatten().find(|container| container["args"][0] == "serve");
    Ok(server.and_then(|server| serde_json::from_value(server["args"].clone()).ok()))
}

/// Every PriorityClass.
pub async fn priority_classes(client: &Client) -> Result<Vec<Value>> {
    items(client, "/apis/scheduling.k8s.io/v1/priorityclasses").await
}
