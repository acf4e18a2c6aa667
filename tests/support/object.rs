//! A Kubernetes object as JSON, with short ways to read what tests ask about.

use std::{ops::Deref, sync::Arc};

use serde_json::Value;

/// Index it like JSON for any field that has no method: `pod["spec"]["priority"]`.
#[derive(Clone, Debug, PartialEq)]
pub struct Object(Arc<Value>);

impl From<Value> for Object {
    fn from(json: Value) -> Self {
        Self(Arc::new(json))
    }
}

impl Deref for Object {
    type Target = Value;

    fn deref(&self) -> &Value {
        &self.0
    }
}

impl Object {
    /// The text at a JSON pointer such as `/spec/schedulerName`, or "" if there is none.
    pub fn text(&self, pointer: &str) -> &str {
        self.pointer(pointer).and_then(Value::as_str).unwrap_or_default()
    }

    /// The list at a JSON pointer, or an empty one.
    pub fn items(&self, pointer: &str) -> &[Value] {
        self.pointer(pointer).and_then(Value::as_array).map_or(&[], Vec::as_slice)
    }

    /// The count at a JSON pointer, or 0 if there is none.
    pub fn number(&self, pointer: &str) -> u64 {
        self.pointer(pointer).and_then(Value::as_u64).unwrap_or_default()
    }

    fn metadata(&self, field: &str) -> &str {
        self["metadata"][field].as_str().unwrap_or_default()
    }

    pub fn name(&self) -> &str {
        self.metadata("name")
    }

    pub fn namespace(&self) -> &str {
        self.metadata("namespace")
    }

    pub fn uid(&self) -> &str {
        self.metadata("uid")
    }

    /// The resource version, which with etcd is a number that only grows.
    pub fn version(&self) -> u64 {
        self.metadata("resourceVersion").parse().unwrap_or_default()
    }

    pub fn label(&self, key: &str) -> Option<&str> {
        self["metadata"]["labels"][key].as_str()
    }

    pub fn annotation(&self, key: &str) -> Option<&str> {
        self["metadata"]["annotations"][key].as_str()
    }

    pub fn is_terminating(&self) -> bool {
        !self.metadata("deletionTimestamp").is_empty()
    }

    pub fn is_owned_by(&self, owner: &Self) -> bool {
        self.items("/metadata/ownerReferences").iter().any(|it| it["uid"] == owner.uid())
    }

    /// The UID of its first owner, or "" if it has none.
    pub fn controller_uid(&self) -> &str {
        self.text("/metadata/ownerReferences/0/uid")
    }

    pub fn condition(&self, kind: &str) -> Option<&Value> {
        self.items("/status/conditions").iter().find(|condition| condition["type"] == kind)
    }

    /// Whether that condition is `True`.
    pub fn is(&self, kind: &str) -> bool {
        self.condition(kind).is_some_and(|condition| condition["status"] == "True")
    }

    /// Whether the spec of a Job or a JobSet says to suspend it.
    pub fn is_suspended(&self) -> bool {
        self["spec"]["suspend"] == true
    }

    /// Whether a Job has ended.
    pub fn is_finished(&self) -> bool {
        self.is("Complete") || self.is("Failed")
    }

    /// Whether a node has a taint with this key.
    pub fn has_taint(&self, key: &str) -> bool {
        self.items("/spec/taints").iter().any(|taint| taint["key"] == key)
    }

    /// The node that a pod is bound to.
    pub fn host(&self) -> Option<&str> {
        self["spec"]["nodeName"].as_str()
    }

    /// A pod's phase.
    pub fn phase(&self) -> &str {
        self["status"]["phase"].as_str().unwrap_or_default()
    }

    /// Whether a pod is neither finished nor being deleted.
    pub fn is_live(&self) -> bool {
        !self.is_terminating() && !matches!(self.phase(), "Succeeded" | "Failed")
    }

    /// Whether the Job controller would count a pod's failure.
    pub fn is_tracked(&self) -> bool {
        self.items("/metadata/finalizers").iter().any(|it| it == "batch.kubernetes.io/job-tracking")
    }

    /// Whether a pod has a scheduling gate.
    pub fn is_gated(&self) -> bool {
        !self.items("/spec/schedulingGates").is_empty()
    }
}

/// The present moment as Kubernetes writes it.
pub fn now() -> String {
    k8s_openapi::jiff::Timestamp::now().strftime("%Y-%m-%dT%H:%M:%SZ").to_string()
}

/// Applies a JSON merge patch: objects merge, `null` removes, and all else replaces.
pub fn merge(target: &mut Value, patch: &Value) {
    json_patch::merge(target, patch);
}
