//! Pods and pod templates. A list is an `Option` where a patch must know whether it exists.

use serde::Deserialize;

use super::{Amount, Condition, Metadata, ResourceList, or_default};
use crate::model::{LabelSelector, Labels, NodeTerm, Toleration};

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Pod {
    #[serde(deserialize_with = "or_default")]
    pub metadata: Metadata,
    #[serde(deserialize_with = "or_default")]
    pub spec: PodSpec,
    #[serde(deserialize_with = "or_default")]
    pub status: PodStatus,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodSpec {
    #[serde(deserialize_with = "or_default")]
    pub containers: Vec<Container>,
    #[serde(deserialize_with = "or_default")]
    pub init_containers: Vec<Container>,
    #[serde(deserialize_with = "or_default")]
    pub resources: Requirements,
    #[serde(deserialize_with = "or_default")]
    pub overhead: ResourceList,
    pub node_name: Option<String>,
    pub subdomain: Option<serde::de::IgnoredAny>,
    pub node_selector: Labels,
    #[serde(deserialize_with = "or_default")]
    pub affinity: Affinity,
    pub tolerations: Option<Vec<Toleration>>,
    pub scheduler_name: Option<String>,
    pub scheduling_gates: Option<Vec<Named>>,
    pub scheduling_group: Option<SchedulingGroup>,
    pub priority: Option<i32>,
    pub priority_class_name: Option<String>,
    pub preemption_policy: Option<String>,
    pub active_deadline_seconds: Option<u64>,
    pub termination_grace_period_seconds: Option<i64>,
    #[serde(deserialize_with = "or_default")]
    pub volumes: Vec<Volume>,
    #[serde(deserialize_with = "or_default")]
    pub resource_claims: Vec<PodClaim>,
}

/// One of a pod's resource claims, in its spec or its status.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodClaim {
    pub name: String,
    pub resource_claim_name: Option<String>,
    pub resource_claim_template_name: Option<String>,
}

impl PodSpec {
    /// The alternatives of the required node affinity; none if the pod has no such affinity.
    pub fn node_terms(&self) -> &[NodeTerm] {
        let required = self.affinity.node_affinity.as_ref().and_then(|a| a.required.as_ref());
        required.map_or(&[], |selector| &selector.node_selector_terms)
    }

    /// The names of the scheduling gates.
    pub fn gates(&self) -> impl Iterator<Item = &str> {
        self.scheduling_gates.iter().flatten().map(|gate| gate.name.as_str())
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Container {
    pub name: String,
    /// Of any type, since a manifest may leave numbers unquoted.
    pub args: serde_json::Value,
    pub env: Option<Vec<EnvVar>>,
    #[serde(deserialize_with = "or_default")]
    pub resources: Requirements,
    pub restart_policy: Option<String>,
}

impl Container {
    /// Whether this init container keeps running beside the main ones.
    pub fn is_sidecar(&self) -> bool {
        self.restart_policy.as_deref() == Some("Always")
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Requirements {
    #[serde(deserialize_with = "or_default")]
    pub requests: ResourceList,
    #[serde(deserialize_with = "or_default")]
    pub limits: ResourceList,
    #[serde(deserialize_with = "or_default")]
    pub claims: Vec<Named>,
}

impl Requirements {
    /// The request for one resource. A limit stands in for a missing request, as in Kubernetes.
    pub fn request(&self, resource: fn(&ResourceList) -> &Option<Amount>) -> Option<&Amount> {
        resource(&self.requests).as_ref().or(resource(&self.limits).as_ref())
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct EnvVar {
    pub name: String,
    pub value: Option<String>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Named {
    pub name: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct SchedulingGroup {
    pub pod_group_name: Option<String>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Affinity {
    pub node_affinity: Option<NodeAffinity>,
    pub pod_affinity: Option<PodAffinity>,
    pub pod_anti_affinity: Option<PodAffinity>,
}

#[derive(Clone, Debug, Default, Deserialize)]
pub struct NodeAffinity {
    #[serde(rename = "requiredDuringSchedulingIgnoredDuringExecution")]
    pub required: Option<NodeSelector>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct NodeSelector {
    #[serde(deserialize_with = "or_default")]
    pub node_selector_terms: Vec<NodeTerm>,
}

#[derive(Clone, Debug, Default, Deserialize)]
pub struct PodAffinity {
    #[serde(rename = "requiredDuringSchedulingIgnoredDuringExecution")]
    pub required: Option<Vec<PodAffinityTerm>>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodAffinityTerm {
    pub label_selector: Option<LabelSelector>,
    #[serde(deserialize_with = "or_default")]
    pub namespaces: Vec<String>,
    pub namespace_selector: Option<LabelSelector>,
    pub topology_key: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Volume {
    pub name: String,
    pub persistent_volume_claim: Option<ClaimReference>,
    pub ephemeral: Option<serde::de::IgnoredAny>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ClaimReference {
    pub claim_name: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodStatus {
    pub phase: String,
    pub reason: String,
    #[serde(deserialize_with = "or_default")]
    pub nominated_node_name: String,
    #[serde(deserialize_with = "or_default")]
    pub conditions: Vec<Condition>,
    #[serde(deserialize_with = "or_default")]
    pub resource_claim_statuses: Vec<PodClaim>,
}
