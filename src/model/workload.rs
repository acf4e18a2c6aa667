//! Workloads: what users apply, and what outlives its pods.

use std::sync::Arc;

use super::{Name, Worker};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, strum::Display)]
pub enum WorkloadKind {
    Job,
    JobSet,
    LeaderWorkerSet,
    TrainJob,
    Deployment,
    StatefulSet,
}

/// Names one incarnation of a workload.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct WorkloadRef {
    pub kind: WorkloadKind,
    pub namespace: Name,
    pub name: Name,
    pub uid: Name,
}

/// One that asks for chips, has not ended, and is run by its usual controller.
#[derive(Clone, Debug, PartialEq)]
pub struct Workload {
    pub id: WorkloadRef,
    /// What its pods know it by: see [`WorkloadKey::workload`](super::WorkloadKey::workload).
    pub key: Name,
    /// Its `resourceVersion`, which guards our writes.
    pub version: Name,
    pub suspension: Suspension,
    /// Whether we have ever suspended and resumed it.
    pub was_requeued: bool,
    /// False where there is no `spec.suspend`, or its controller is known to undo ours.
    pub can_suspend: bool,
    /// Who created it, unless a controller did.
    pub submitter: Option<Name>,
    /// The TrainJob whose version and suspension these are, if it is a TrainJob's JobSet.
    pub suspended_through: Option<WorkloadRef>,
    /// A LeaderWorkerSet's groups. Other kinds have one, or none at zero replicas.
    pub workload_keys: u32,
    /// The replicated jobs of a JobSet that start together, if there are several.
    pub replicated_jobs: Vec<ReplicatedJob>,
    /// Each replicated job of a JobSet that asks for chips.
    pub replicas: Vec<Replicas>,
    /// Whether a JobSet recovers from the loss of one replica without restarting the others.
    pub restarts_replicas_alone: bool,
}

/// The Jobs of one replicated job.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Replicas {
    pub name: Name,
    pub count: u32,
    /// How many it can't work without. Those of a higher index are elastic.
    pub required: u32,
    pub succeeded: u32,
}

/// What `spec.suspend` and our mark say between them.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Suspension {
    None,
    /// Both are set. The mark says what it was requeued for.
    Ours(Name),
    Others,
    /// Our mark is there, and someone has resumed it.
    Undone,
}

impl WorkloadRef {
    /// What people call it, such as `job/train`.
    pub fn title(&self) -> Name {
        format!("{}/{}", self.kind.to_string().to_lowercase(), self.name).into()
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct ReplicatedJob {
    pub name: Name,
    /// The slices that it needs in order to start.
    pub slices: usize,
    /// Its pod template, before admission.
    pub pod: Arc<Worker>,
}
