//! The `TpuReservation` resource. The chart's CRD is generated from these types.
#![expect(clippy::duplicated_attributes, reason = "printer columns share their types")]

mod rules;

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use strum::VariantNames;

use super::{cel, wire::Amount};
use crate::model::{Stage, Usage};

/// Books a number of TPU slices of one shape for some namespaces.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema, CustomResource)]
#[kube(
    group = "slicekeeper.io",
    version = "v1alpha1",
    kind = "TpuReservation",
    doc = "TPU slices that are reserved for some namespaces.",
    status = "TpuReservationStatus",
    printcolumn(name = "Accelerator", type_ = "string", json_path = ".spec.accelerator"),
    printcolumn(name = "Topology", type_ = "string", json_path = ".spec.topology"),
    printcolumn(name = "Count", type_ = "integer", json_path = ".spec.count"),
    printcolumn(name = "Used", type_ = "integer", json_path = ".status.used"),
    printcolumn(name = "Phase", type_ = "string", json_path = ".status.phase"),
    // A date column shows an age, which a time in the future doesn't have.
    printcolumn(name = "End", type_ = "string", json_path = ".spec.end"),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"),
    printcolumn(name = "Available", type_ = "integer", json_path = ".status.available", priority = 1),
    printcolumn(name = "Start", type_ = "string", json_path = ".spec.start", priority = 1),
    printcolumn(name = "Namespaces", type_ = "string", json_path = ".spec.namespaces", priority = 1)
)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = rules::spec()))]
pub struct TpuReservationSpec {
    /// The value of the cloud.google.com/gke-tpu-accelerator label, such as tpu-v6e-slice.
    #[schemars(length(min = 1, max = 63))]
    pub accelerator: String,
    /// The topology of each slice, such as 4x4.
    #[schemars(length(max = 32), extend("x-kubernetes-validations" = rules::topology()))]
    pub topology: String,
    /// The chips on each host. Unset, any host size will do.
    #[schemars(with = "Option<i32>", range(min = 1, max = 1024))]
    pub chips_per_host: Option<u32>,
    /// The number of slices.
    #[schemars(with = "i32", range(min = 1, max = 10_000))]
    pub count: usize,
    /// The namespaces whose gangs may use the slices.
    #[schemars(
        length(min = 1, max = 1000),
        inner(length(max = 63)),
        extend("x-kubernetes-validations" = cel::namespaces())
    )]
    pub namespaces: Vec<String>,
    /// When the booking starts. Unset, it starts at once.
    #[schemars(length(max = 40), extend("x-kubernetes-validations" = rules::time()))]
    pub start: Option<String>,
    /// When the booking ends. Gangs that are running then keep running. Unset, it has no end.
    #[schemars(length(max = 40), extend("x-kubernetes-validations" = rules::time()))]
    pub end: Option<String>,
    /// Whether others may use its idle slices. They are preempted when its own gangs come.
    pub lend: Option<bool>,
    /// The most CPU that one pod may request, such as 64 or 7500m.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "rules::quantity")]
    pub cpu: Option<Amount>,
    /// The most memory that one pod may request, such as 200Gi.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "rules::quantity")]
    pub memory: Option<Amount>,
}

/// How a reservation stands.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct TpuReservationStatus {
    /// Waiting for its start, Active, Short of slices, or Expired.
    #[schemars(with = "Option<String>", extend("enum" = phases()))]
    pub phase: Option<Stage>,
    /// The slices that its gangs hold.
    #[serde(default)]
    #[schemars(with = "i32", range(min = 0))]
    pub used: usize,
    /// The free slices that are reserved for it.
    #[serde(default)]
    #[schemars(with = "i32", range(min = 0))]
    pub available: usize,
}

/// A nullable field must list null among its values.
fn phases() -> Vec<Option<&'static str>> {
    Stage::VARIANTS.iter().copied().map(Some).chain([None]).collect()
}

impl From<Usage> for TpuReservationStatus {
    fn from(Usage { stage, used, available }: Usage) -> Self {
        Self { phase: Some(stage), used, available }
    }
}

impl TpuReservationStatus {
    /// What the status says, once it has been written.
    pub fn usage(self) -> Option<Usage> {
        Some(Usage { stage: self.phase?, used: self.used, available: self.available })
    }
}
