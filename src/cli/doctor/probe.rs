//! A dry run of creating a TPU pod, which passes through every webhook and is never stored.

use serde_json::{Value, json};

use super::api::{Api, status};
use crate::model::names::{TPU, gke};

pub(super) struct Probe {
    pub(super) namespace: String,
    /// The pod as it would be stored, or the API server's refusal.
    pub(super) outcome: Result<Value, String>,
}

impl Probe {
    pub(super) async fn send(api: Api<'_>, namespace: &str) -> Self {
        let path = format!("/api/v1/namespaces/{namespace}/pods?dryRun=All");
        let outcome = api.send(&path, Some(&pod())).await.map_err(|error| {
            status(&error)
                .map_or_else(|| api.0.describe(&error).to_string(), |it| it.message.clone())
        });
        Self { namespace: namespace.to_owned(), outcome }
    }
}

/// It meets the restricted Pod Security Standard, and quotas that demand CPU and memory limits.
fn pod() -> Value {
    json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"generateName": "slicekeeper-doctor-"},
        "spec": {
            "nodeSelector": {gke::ACCELERATOR: "tpu-v6e-slice", gke::TOPOLOGY: "2x2"},
            "securityContext": {"runAsNonRoot": true, "seccompProfile": {"type": "RuntimeDefault"}},
            "containers": [{
                "name": "probe",
                "image": "registry.k8s.io/pause:3.10",
                "resources": {"limits": {TPU: "4", "cpu": "100m", "memory": "64Mi"}},
                "securityContext": {
                    "allowPrivilegeEscalation": false,
                    "capabilities": {"drop": ["ALL"]},
                },
            }],
        },
    })
}
