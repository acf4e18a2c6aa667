//! ProvisioningRequests, and the PodTemplates that they refer to.

use serde_json::{Value, json};

use super::wire::{self, Answer};
use crate::model::{
    Name, Progress, Request, RequestSpec, Resources,
    names::{MANAGED_BY, TPU, ours},
};

pub const API_VERSION: &str = "autoscaling.x-k8s.io/v1";
/// The most characters of the autoscaler's message that an event quotes.
const QUOTED: usize = 400;

/// Reads a request, if it is ours and has not been deleted.
pub(super) fn read(
    wire::ProvisioningRequest { metadata, status, .. }: wire::ProvisioningRequest,
) -> Option<Request> {
    if metadata.labels.get(MANAGED_BY) != Some(ours::NAME) || metadata.deletion_timestamp.is_some()
    {
        return None;
    }
    let find = |kind: &str| status.conditions.iter().find(|it| it.condition.kind == kind);
    let holding = |kind: &str| find(kind).filter(|it| it.condition.status == "True");
    let quote = |it: &Answer| -> Name {
        let words = format!("{}: {}", it.condition.reason, it.message);
        words.trim_end_matches(": ").chars().take(QUOTED).collect::<String>().into()
    };
    let created = metadata.creation_timestamp.unwrap_or_default();
    let outcome = |reason| find("Provisioned").filter(|it| it.condition.reason == reason);
    let failure =
        holding("Failed").or(holding("CapacityRevoked")).or(outcome("CapacityIsNotFound"));
    let provisioned = holding("Provisioned");
    let since = provisioned.and_then(|it| it.condition.since).unwrap_or(created);
    let progress = match (failure, holding("BookingExpired"), outcome("CapacityIsFound")) {
        (Some(failure), ..) => Progress::Failed(quote(failure)),
        (_, Some(expiry), _) => Progress::Expired(since, quote(expiry)),
        (.., Some(finding)) => Progress::Found(since, quote(finding)),
        _ if provisioned.is_some() => Progress::Provisioned(since),
        _ => Progress::Open,
    };
    let [namespace, name, uid] = [metadata.namespace, metadata.name, metadata.uid].map(Name::from);
    Some(Request { namespace, name, uid, created, progress })
}

/// The PodTemplate and the request, which share a name. `owner` is an owner reference.
pub fn manifests(name: &str, spec: &RequestSpec, owner: &Value) -> [Value; 2] {
    let metadata =
        json!({"name": name, "labels": {MANAGED_BY: ours::NAME}, "ownerReferences": [owner]});
    let mut template = json!({"metadata": metadata, "template": {"spec": pod_spec(spec)}});
    // GKE then checks it, and adds to it, as it would a pod.
    template["metadata"]["labels"]["cloud.google.com/apply-warden-policies"] = "true".into();
    let parameters =
        spec.run.map(|run| json!({"maxRunDurationSeconds": run.as_secs().to_string()}));
    let request = json!({
        "apiVersion": API_VERSION,
        "kind": "ProvisioningRequest",
        "metadata": metadata,
        "spec": {
            "provisioningClassName": spec.class,
            "parameters": parameters.unwrap_or_else(|| json!({})),
            "podSets": [{"podTemplateRef": {"name": name}, "count": spec.hosts}],
        },
    });
    [template, request]
}

/// Only what decides where the pod fits. No pod is ever made of it.
fn pod_spec(RequestSpec { demand, chips, volumes, .. }: &RequestSpec) -> Value {
    let Resources { cpu, memory, storage, .. } = demand.resources;
    let [memory, storage] = [memory, storage].map(|millis| millis.div_ceil(1000).to_string());
    let requests = json!({TPU: chips, "cpu": format!("{cpu}m"), "memory": memory, "ephemeral-storage": storage});
    let volume = |(nth, claim)| json!({"name": format!("v{nth}"), "persistentVolumeClaim": {"claimName": claim}});
    let affinity = json!({"nodeAffinity": {
        "requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": demand.node_terms},
    }});
    json!({
        "containers": [{"name": "main", "image": "none", "resources": {"requests": requests, "limits": {TPU: chips}}}],
        "nodeSelector": demand.node_selector.iter().collect::<Value>(),
        "affinity": (!demand.node_terms.is_empty()).then_some(affinity),
        "tolerations": demand.tolerations,
        "volumes": volumes.iter().enumerate().map(volume).collect::<Value>(),
    })
}
