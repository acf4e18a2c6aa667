//! Plays the API server's side of an AdmissionReview.

use k8s_openapi::ByteString;
use serde_json::{Value, from_value, json};
use slicekeeper::admission::{Reply, Rules};

pub(crate) const V6E: &str = "tpu-v6e-slice";
pub(crate) const ACCELERATOR: &str = "cloud.google.com/gke-tpu-accelerator";
pub(crate) const TOPOLOGY: &str = "cloud.google.com/gke-tpu-topology";
/// The user that the server runs as.
pub(crate) const OURSELVES: &str = "system:serviceaccount:slicekeeper:slicekeeper";

pub(crate) fn container(name: &str, chips: impl Into<Value>) -> Value {
    json!({"name": name, "resources": {"limits": {"google.com/tpu": chips.into()}}})
}

/// A pod with one container. An empty accelerator or topology is left out.
pub(crate) fn pod(accelerator: &str, topology: &str, chips: impl Into<Value>) -> Value {
    let stated = [(ACCELERATOR, accelerator), (TOPOLOGY, topology)].into_iter();
    let selector: Value = stated.filter(|(_, value)| !value.is_empty()).collect();
    let spec = json!({"nodeSelector": selector, "containers": [container("main", chips)]});
    json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "p"}, "spec": spec})
}

/// Applies a JSON merge patch.
pub(crate) fn with(mut object: Value, patch: &Value) -> Value {
    json_patch::merge(&mut object, patch);
    object
}

pub(crate) fn annotated(pod: Value, key: &str, value: &str) -> Value {
    with(pod, &json!({"metadata": {"annotations": {key: value}}}))
}

pub(crate) fn selecting(pod: Value, key: &str, value: &str) -> Value {
    with(pod, &json!({"spec": {"nodeSelector": {key: value}}}))
}

/// A request to create `object`, or to replace `old` with it.
pub(crate) fn request(object: &Value, old: Option<&Value>, user: &str) -> Vec<u8> {
    let version = object["apiVersion"].as_str().unwrap();
    let (group, version) = version.split_once('/').unwrap_or(("", version));
    let request = json!({
        "uid": "the-uid",
        "kind": {"group": group, "version": version, "kind": object["kind"]},
        "operation": if old.is_some() { "UPDATE" } else { "CREATE" },
        "namespace": object["metadata"]["namespace"],
        "userInfo": {"username": user},
        "object": object,
        "oldObject": old,
    });
    let review =
        json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": request});
    review.to_string().into_bytes()
}

/// The object as the API server would store it after `/mutate`, if it names no submitter.
pub(crate) fn mutated(rules: &Rules, object: &Value) -> Value {
    let reply = rules.mutate(&request(object, None, "")).unwrap();
    let mut patched = object.clone();
    if let Some(ByteString(patch)) = from_value(json!(reply)["response"]["patch"].take()).unwrap() {
        let patch: json_patch::Patch = serde_json::from_slice(&patch).unwrap();
        json_patch::patch(&mut patched, &patch).unwrap();
    }
    assert_eq!(reply.verdict(), if patched == *object { "allowed" } else { "patched" });
    patched
}

/// What `/validate` said.
pub(crate) struct Answer {
    pub(crate) verdict: &'static str,
    /// The refusal, then the warnings, a line each.
    pub(crate) text: String,
}

impl From<Reply> for Answer {
    fn from(reply: Reply) -> Self {
        let response = &json!(reply)["response"];
        assert_eq!(response["allowed"], reply.verdict() != "refused");
        let warnings = response["warnings"].as_array().into_iter().flatten();
        let lines = [&response["status"]["message"]].into_iter().chain(warnings);
        let text = lines.filter_map(Value::as_str).collect::<Vec<_>>().join("\n");
        Self { verdict: reply.verdict(), text }
    }
}

pub(crate) fn validated(rules: &Rules, object: &Value) -> Answer {
    rules.validate(&request(object, None, "user"), Some(OURSELVES)).unwrap().into()
}

pub(crate) fn updated(rules: &Rules, old: &Value, new: &Value, user: &str) -> Answer {
    rules.validate(&request(new, Some(old), user), Some(OURSELVES)).unwrap().into()
}

/// Every value of `TPU_ACCELERATOR_TYPE` in the pod, main containers first.
pub(crate) fn accelerator_types(pod: &Value) -> Vec<&str> {
    let lists = ["containers", "initContainers"].map(|list| pod["spec"][list].as_array());
    let containers = lists.into_iter().flatten().flatten();
    let variables = containers.filter_map(|container| container["env"].as_array()).flatten();
    let ours = variables.filter(|variable| variable["name"] == "TPU_ACCELERATOR_TYPE");
    ours.filter_map(|variable| variable["value"].as_str()).collect()
}
