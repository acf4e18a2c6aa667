//! The custom resources of JobSet, LeaderWorkerSet and Kubeflow Trainer.

use serde::{Deserialize, Deserializer, de::DeserializeOwned};
use serde_json::value::RawValue;

use super::{Condition, Conditions, FailureRule, Metadata, Pod, Unread, Workload, or_default};

/// A custom resource whose schema lets in what its controller would refuse, such as a negative
/// count. A part that can't be read is empty, since a watch that failed would stop all placement.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, bound = "Spec: DeserializeOwned + Default, Status: DeserializeOwned + Default")]
pub struct Custom<Spec, Status = Unread> {
    pub metadata: Metadata,
    #[serde(deserialize_with = "if_readable")]
    pub spec: Spec,
    #[serde(deserialize_with = "if_readable")]
    pub status: Status,
}

fn if_readable<'de, D, T>(deserializer: D) -> Result<T, D::Error>
where
    D: Deserializer<'de>,
    T: DeserializeOwned + Default,
{
    let raw = Box::<RawValue>::deserialize(deserializer)?;
    Ok(serde_json::from_str(raw.get()).unwrap_or_default())
}

pub type JobSet = Custom<JobSetSpec, JobSetStatus>;
pub type TrainJob = Custom<TrainJobSpec, Conditions>;
pub type LeaderWorkerSet = Custom<LeaderWorkerSetSpec>;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct JobSetSpec {
    #[serde(deserialize_with = "or_default")]
    pub replicated_jobs: Vec<ReplicatedJob>,
    #[serde(deserialize_with = "or_default")]
    pub suspend: bool,
    pub managed_by: Option<String>,
    #[serde(deserialize_with = "or_default")]
    pub failure_policy: JobSetFailurePolicy,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct JobSetFailurePolicy {
    pub restart_strategy: Option<String>,
    #[serde(deserialize_with = "or_default")]
    pub rules: Vec<FailureRule>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ReplicatedJob {
    pub name: String,
    pub replicas: Option<u32>,
    pub template: Workload,
    #[serde(deserialize_with = "or_default")]
    pub depends_on: Vec<Dependency>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Dependency {
    pub name: String,
    /// `Ready` or `Complete`.
    pub status: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct JobSetStatus {
    #[serde(deserialize_with = "or_default")]
    pub terminal_state: String,
    #[serde(deserialize_with = "or_default")]
    pub conditions: Vec<Condition>,
    #[serde(deserialize_with = "or_default")]
    pub replicated_jobs_status: Vec<ReplicatedJobStatus>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct ReplicatedJobStatus {
    pub name: String,
    pub succeeded: u32,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct LeaderWorkerSetSpec {
    pub replicas: Option<u32>,
    pub leader_worker_template: LeaderWorkerTemplate,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct LeaderWorkerTemplate {
    pub leader_template: Option<Pod>,
    pub worker_template: Pod,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct TrainJobSpec {
    #[serde(deserialize_with = "or_default")]
    pub suspend: bool,
}
