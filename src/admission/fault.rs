//! What can be wrong with a pod. Each text gives the value and the fix; a finding adds the field.
//!
//! Users' values are quoted with `{:?}`, which keeps control characters out of replies.

use serde::Serialize;

use crate::{
    model::{
        DurationError, Topology,
        names::{TPU, gke},
    },
    translate::wire::PodSpec,
};

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Fault {
    #[error("{0:?} is not a number of chips; write a whole number, such as 4")]
    Amount(String),
    #[error("the request {request:?} differs from the limit {limit:?}; make them equal")]
    RequestAndLimit { request: String, limit: String },
    #[error("Kubernetes refuses a TPU request that has no limit; add an equal limit")]
    NoLimit,
    #[error("the pod asks for {chips} of {TPU}, but must take a whole {host}; ask for {sizes}")]
    PartialHost { chips: u32, host: String, sizes: String },
    #[error(
        "container {name:?} asks for {chips} of the pod's {total} chips, but containers of \
         {accelerator} can't divide a host; give one container all of them"
    )]
    DividedHost { name: String, chips: u64, total: u32, accelerator: String },
    #[error("{value:?} is not a topology; write {fix}")]
    MisspeltTopology { value: String, fix: String },
    #[error("{accelerator} has no topology {topology}; use {fix}")]
    ImpossibleTopology { accelerator: String, topology: Topology, fix: String },
    #[error("GKE doesn't document topology {topology} for {accelerator}; check that you have it")]
    UndocumentedTopology { accelerator: String, topology: Topology },
    #[error("slice {slice} doesn't fit in the selected {selected}; make the two agree")]
    SliceExceedsSelector { slice: Topology, selected: Topology },
    #[error(
        "GKE is reported to refuse a pod with this annotation alone; also select {}",
        gke::TOPOLOGY
    )]
    NoTopologySelector,
    #[error("{value:?} is not in the catalogue, so it goes unchecked; did you mean {nearest}?")]
    UnknownAccelerator { value: String, nearest: String },
    #[error("TPU_ACCELERATOR_TYPE is {value:?}, but the shape is {expected}; remove the variable")]
    AcceleratorType { value: String, expected: String },
    #[error(
        "a TPU pod count of {pods} can't fill whole {topology} slices; make it a multiple of {hosts}"
    )]
    PartialSlice { pods: u32, topology: Topology, hosts: u32 },
    #[error(
        "a replica of {pods} hosts can't be one {topology} slice, which has {hosts}; write {hosts}, \
         and raise replicas or select a larger topology"
    )]
    SeveralSlices { pods: u32, topology: Topology, hosts: u32 },
    #[error("GKE refuses a TPU pod that doesn't select {0}; select that, or a compute class")]
    NoSelector(String),
    /// In a queue or a reservation. The text gives the value and the fix.
    #[error("{0}")]
    Invalid(String),
    #[error("a rolling update waits for a spare {0} slice; without one, use type: Recreate")]
    RollingUpdate(Topology),
    #[error(transparent)]
    Duration(DurationError),
    #[error("a run limit of 0 lets nothing run; remove it, or write a duration such as 2h")]
    ZeroRun,
    #[error("{0:?} is neither \"true\" nor \"false\"; write one of the two")]
    Switch(String),
    #[error("{0:?} is not a number of slices; write a whole number from 1, such as \"2\"")]
    MinSlices(String),
    #[error(
        "{fewest} is more than the job's replicas; write at most \"{replicas}\", or add replicas"
    )]
    MinSlicesAboveReplicas { fewest: u32, replicas: u32 },
    #[error("all-or-nothing \"false\" lets each replica start alone; remove one of the two")]
    MinSlicesApart,
    #[error("{value:?} is longer than the 7 days that {capacity} capacity lasts; shorten the run")]
    RunTooLong { value: String, capacity: &'static str },
    #[error("{capacity} capacity can't use the reservation {value:?}; select one or the other")]
    Reservation { value: String, capacity: &'static str },
    #[error("a {0} recreates failed pods, so they will wait again for ever; use a Job")]
    EndlessWait(String),
    #[error("slicekeeper reads this only on pods; move it to {0}")]
    Misplaced(String),
    #[error("Kubernetes refuses a number or boolean here; write {0:?}, with the quotes")]
    Unquoted(String),
    #[error(
        "{count} {unit} are over the limit of {limit}; give what they select one label, and \
         select that"
    )]
    AffinitySize { count: usize, unit: &'static str, limit: usize },
    #[error("slicekeeper reads no review of over {0} keys and values; make the object smaller")]
    ReviewSize(usize),
    #[error("only slicekeeper may set or change this annotation; leave it as it was")]
    Protected,
    #[error(
        "the pod could run on {accelerator}, which a queue or a reservation governs, so slicekeeper \
         must place it; {way}, or have an administrator exempt the namespace"
    )]
    Bypass { way: Bypass, accelerator: String },
    #[error("{value:?} is above the maxRun of queue {queue}; write at most {most}")]
    RunAboveQueue { value: String, queue: String, most: String },
    #[error(
        "the pod ends after {0}, and Kubernetes can't extend that; submit the job again with a \
         longer max-run"
    )]
    RunRaised(String),
    #[error("{stated} is not a kind that slicekeeper knows; did you mean {name} of {api_version}?")]
    MisspeltKind { stated: String, name: &'static str, api_version: &'static str },
    #[error(
        "slicekeeper doesn't know the kind {0}, so each template is checked as one pod; check \
         that the workers fill whole slices"
    )]
    UnknownKind(String),
    #[error(
        "{value:?} is not a known machine type, so the workers go unchecked; did you mean {nearest}?"
    )]
    UnknownMachine { value: String, nearest: &'static str },
    #[error(
        "this is not a container's request or limit for {TPU}, so it goes unchecked; check its \
         spelling and place, or check the pods that it makes"
    )]
    UnreadAmount,
    #[error(
        "the runtime sets the chips, so the shape goes unchecked; set \
         spec.trainer.resourcesPerNode too"
    )]
    ChipsInRuntime,
    #[error(
        "the claim is for {chips} chips, but a pod must take a whole {host}; write \
         allocationMode: All, or a count of {sizes}"
    )]
    PartialClaim { chips: u32, host: String, sizes: String },
    #[error("{0:?} is in none of the files, so its chips go unchecked; check the two together")]
    UnreadClaim(String),
    #[error(
        "nothing in the pod itself shows that it claims TPUs, so slicekeeper won't place it; \
         select {}",
        gke::ACCELERATOR
    )]
    UnmarkedClaim,
}

/// A way for a pod to reach a host without our placing it. Each text is the fix.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Bypass {
    #[error("remove this label")]
    OptOut,
    #[error("remove nodeName")]
    NodeName,
    #[error("select a node pool and not one host")]
    OneHost,
    #[error("remove schedulerName")]
    OtherScheduler,
    #[error("leave slicekeeper's gate in place")]
    Ungated,
    #[error("leave this label in place")]
    Unmarked,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    Refusal,
    Warning,
}

impl Fault {
    /// The fault's fixed name, and whether it is certain enough to refuse a pod.
    fn class(&self) -> (&'static str, Severity) {
        use Severity::{Refusal, Warning};
        match self {
            Self::Amount(_) | Self::RequestAndLimit { .. } => ("chip-amount", Refusal),
            Self::PartialHost { .. } | Self::PartialClaim { .. } => ("whole-host", Refusal),
            Self::DividedHost { .. } => ("one-container", Refusal),
            Self::MisspeltTopology { .. } | Self::ImpossibleTopology { .. } => {
                ("topology", Refusal)
            }
            Self::Duration(_)
            | Self::ZeroRun
            | Self::Switch(_)
            | Self::MinSlices(_)
            | Self::MinSlicesAboveReplicas { .. }
            | Self::MinSlicesApart => ("annotation", Refusal),
            Self::RunTooLong { .. } | Self::Reservation { .. } => ("flex-start", Refusal),
            Self::AffinitySize { .. } => ("affinity-size", Refusal),
            Self::ReviewSize(_) => ("review-size", Refusal),
            Self::Protected => ("protected-annotation", Refusal),
            Self::Invalid(_) => ("invalid-field", Refusal),
            Self::Bypass { .. } => ("bypass", Refusal),
            Self::RunAboveQueue { .. } | Self::RunRaised(_) => ("max-run", Refusal),
            // A LimitRange may still supply the limit.
            Self::NoLimit => ("missing-limit", Warning),
            Self::UndocumentedTopology { .. } => ("undocumented-topology", Warning),
            Self::SliceExceedsSelector { .. } => ("slice-topology", Warning),
            Self::NoTopologySelector => ("topology-selector", Warning),
            Self::UnknownAccelerator { .. } => ("unknown-accelerator", Warning),
            Self::AcceleratorType { .. } => ("accelerator-type", Warning),
            Self::PartialSlice { .. } | Self::SeveralSlices { .. } => ("worker-count", Warning),
            Self::NoSelector(_) => ("missing-selector", Warning),
            Self::RollingUpdate(_) => ("rolling-update", Warning),
            Self::EndlessWait(_) => ("endless-wait", Warning),
            Self::Misplaced(_) => ("misplaced-annotation", Warning),
            Self::Unquoted(_) => ("unquoted", Warning),
            Self::MisspeltKind { .. } | Self::UnknownKind(_) => ("unknown-kind", Warning),
            Self::UnknownMachine { .. } | Self::UnreadAmount | Self::ChipsInRuntime => {
                ("unchecked", Warning)
            }
            Self::UnreadClaim(_) | Self::UnmarkedClaim => ("resource-claim", Warning),
        }
    }

    /// The fixed name of the rule that was broken.
    pub fn rule(&self) -> &'static str {
        self.class().0
    }

    pub(super) fn at(self, field: impl Into<String>) -> Finding {
        Finding { field: field.into(), severity: self.class().1, fault: self }
    }
}

/// A fault, and where it is.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{field}: {fault}")]
pub struct Finding {
    pub field: String,
    pub fault: Fault,
    pub severity: Severity,
}

impl Finding {
    pub fn refuses(&self) -> bool {
        self.severity == Severity::Refusal
    }

    pub(super) fn waive(&mut self) {
        self.severity = Severity::Warning;
    }
}

pub(super) fn annotation_field(key: &str) -> String {
    format!("metadata.annotations[{key}]")
}

/// The field through which the pod selects a node label.
pub(super) fn selector_field(spec: &PodSpec, key: &str) -> String {
    match spec.node_selector.get(key) {
        Some(_) => format!("spec.nodeSelector[{key}]"),
        None => format!("spec.affinity.nodeAffinity[{key}]"),
    }
}

/// The field that states a topology, given the annotation's or the label's key.
pub(super) fn topology_field(spec: &PodSpec, key: &str) -> String {
    if key == gke::SLICE_TOPOLOGY { annotation_field(key) } else { selector_field(spec, key) }
}
