//! The watched objects other than pods.

use serde::Deserialize;

use super::{Condition, Metadata, NodeSelector, Pod, ResourceList, optional_time, or_default};
use crate::model::{LabelSelector, Labels, Taint, Time};

/// An object of the usual form.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, bound = "Spec: Deserialize<'de> + Default, Status: Deserialize<'de> + Default")]
pub struct Object<Spec, Status = Unread> {
    pub metadata: Metadata,
    #[serde(deserialize_with = "or_default")]
    pub spec: Spec,
    #[serde(deserialize_with = "or_default")]
    pub status: Status,
}

/// A part of an object that is skipped.
pub type Unread = serde::de::IgnoredAny;

pub type Node = Object<NodeSpec, NodeStatus>;
pub type Namespace = Object<Unread>;
/// A Job, StatefulSet, Deployment or ReplicaSet.
pub type Workload = Object<WorkloadSpec, WorkloadStatus>;
pub type Budget = Object<BudgetSpec, BudgetStatus>;
pub type ResourceQuota = Object<QuotaSpec, QuotaStatus>;
pub type PersistentVolumeClaim = Object<VolumeClaimSpec>;
pub type PersistentVolume = Object<VolumeSpec>;
pub type Slice = Object<SliceSpec, Conditions>;
pub type ProvisioningRequest = Object<Unread, Answers>;
pub type KueueWorkload = Object<KueueWorkloadSpec, Conditions>;
/// An object of which only the owner matters.
pub type Link = Object<LinkSpec>;

#[derive(Clone, Debug, Default, Deserialize)]
pub struct LinkSpec {}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct KueueWorkloadSpec {
    #[serde(deserialize_with = "or_default")]
    pub pod_sets: Vec<PodSet>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct PodSet {
    pub template: Pod,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct NodeSpec {
    pub unschedulable: bool,
    #[serde(deserialize_with = "or_default")]
    pub taints: Vec<Taint>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct NodeStatus {
    pub capacity: ResourceList,
    pub allocatable: ResourceList,
    #[serde(deserialize_with = "or_default")]
    pub conditions: Vec<Condition>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct WorkloadSpec {
    pub template: Pod,
    pub replicas: Option<usize>,
    pub ordinals: Option<Ordinals>,
    pub parallelism: Option<usize>,
    pub completions: Option<usize>,
    pub backoff_limit: Option<usize>,
    pub backoff_limit_per_index: Option<u32>,
    pub pod_failure_policy: Option<FailurePolicy>,
    #[serde(deserialize_with = "or_default")]
    pub suspend: bool,
    pub managed_by: Option<String>,
    pub pod_replacement_policy: Option<String>,
    /// The API server gives every Deployment one.
    pub strategy: Option<Unread>,
    /// The same, for a StatefulSet.
    pub update_strategy: Option<Unread>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Ordinals {
    pub start: u32,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct FailurePolicy {
    #[serde(deserialize_with = "or_default")]
    pub rules: Vec<FailureRule>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct FailureRule {
    pub action: String,
    #[serde(deserialize_with = "or_default")]
    pub on_pod_conditions: Vec<Condition>,
    pub on_exit_codes: Option<ExitCodes>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct ExitCodes {
    pub operator: String,
    #[serde(deserialize_with = "or_default")]
    pub values: Vec<i32>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct WorkloadStatus {
    #[serde(deserialize_with = "optional_time")]
    pub start_time: Option<Time>,
    pub failed: usize,
    pub succeeded: usize,
    #[serde(deserialize_with = "or_default")]
    pub conditions: Vec<Condition>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct QuotaSpec {
    #[serde(deserialize_with = "or_default")]
    pub scopes: Vec<String>,
    #[serde(deserialize_with = "or_default")]
    pub scope_selector: ScopeSelector,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ScopeSelector {
    #[serde(deserialize_with = "or_default")]
    pub match_expressions: Vec<ScopeRule>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ScopeRule {
    pub scope_name: String,
    pub operator: String,
    #[serde(deserialize_with = "or_default")]
    pub values: Vec<String>,
}

/// Quantities, by the name of the resource.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct QuotaStatus {
    pub hard: Labels,
    pub used: Labels,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct BudgetSpec {
    pub selector: Option<LabelSelector>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct BudgetStatus {
    pub disruptions_allowed: usize,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct VolumeClaimSpec {
    pub volume_name: Option<String>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct VolumeSpec {
    pub node_affinity: Option<VolumeAffinity>,
}

#[derive(Clone, Debug, Default, Deserialize)]
pub struct VolumeAffinity {
    pub required: Option<NodeSelector>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct SliceSpec {
    #[serde(rename = "type")]
    pub accelerator: String,
    pub topology: String,
    #[serde(deserialize_with = "or_default")]
    pub partition_ids: Vec<String>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Conditions {
    #[serde(deserialize_with = "or_default")]
    pub conditions: Vec<Condition>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Answers {
    #[serde(deserialize_with = "or_default")]
    pub conditions: Vec<Answer>,
}

/// A condition with its message, which is not worth keeping of a node's or a pod's.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Answer {
    #[serde(flatten)]
    pub condition: Condition,
    pub message: String,
}

/// The condition of this type.
pub fn condition<'a>(conditions: &'a [Condition], kind: &str) -> Option<&'a Condition> {
    conditions.iter().find(|condition| condition.kind == kind)
}

/// Whether the condition of this type is there and true.
pub fn holds(conditions: &[Condition], kind: &str) -> bool {
    condition(conditions, kind).is_some_and(|condition| condition.status == "True")
}
