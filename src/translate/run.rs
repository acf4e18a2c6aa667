//! The `TpuRun` and `TpuUsage` resources. The chart's CRDs are generated from these types.
#![expect(clippy::duplicated_attributes, reason = "printer columns share their types")]

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json, value::RawValue};

use super::{
    index::Indexed,
    wire::{self, Metadata},
};
use crate::model::{
    Certainty, Change, FleetDay, Name, Run, RunPhase, RunSpec, RunStatus, names::ours,
};

pub const API_VERSION: &str = "slicekeeper.io/v1alpha1";

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema, CustomResource)]
#[kube(
    group = "slicekeeper.io",
    version = "v1alpha1",
    kind = "TpuRun",
    namespaced,
    doc = "One attempt of a TPU workload, as slicekeeper has recorded it.",
    status = "TpuRunStatus",
    printcolumn(name = "Workload", type_ = "string", json_path = ".spec.workload"),
    printcolumn(name = "User", type_ = "string", json_path = ".spec.submitter"),
    printcolumn(name = "Chips", type_ = "integer", json_path = ".spec.chips"),
    printcolumn(name = "Phase", type_ = "string", json_path = ".status.phase"),
    printcolumn(name = "Position", type_ = "integer", json_path = ".status.position"),
    printcolumn(name = "Start", type_ = "string", json_path = ".status.start"),
    printcolumn(name = "Cause", type_ = "string", json_path = ".status.cause"),
    printcolumn(name = "Queue", type_ = "string", json_path = ".spec.queue", priority = 1),
    printcolumn(name = "Reason", type_ = "string", json_path = ".status.message", priority = 1)
)]
pub struct TpuRunSpec {
    #[serde(flatten)]
    spec: RunSpec,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct TpuRunStatus {
    #[serde(flatten)]
    status: RunStatus,
    /// When it started or is expected to, for kubectl's table.
    #[serde(skip_serializing_if = "Option::is_none")]
    start: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema, CustomResource)]
#[kube(
    group = "slicekeeper.io",
    version = "v1alpha1",
    kind = "TpuUsage",
    doc = "How the TPU fleet's time was spent on one day, as slicekeeper has recorded it."
)]
pub struct TpuUsageSpec {
    #[serde(flatten)]
    day: FleetDay,
}

/// A generated CRD as it is installed. Without a status subresource, one write stores a whole record.
pub fn installed(mut crd: Value) -> Value {
    fn drop_unknown_formats(schema: &mut Value) {
        if schema["format"].as_str().is_some_and(|format| format.starts_with("uint")) {
            schema["format"] = "int64".into();
        }
        schema.as_object_mut().into_iter().flatten().for_each(|(_, it)| drop_unknown_formats(it));
    }
    let version = &mut crd["spec"]["versions"][0];
    version["subresources"] = json!({});
    drop_unknown_formats(version);
    crd
}

/// Decoded late, because one record that has been spoilt must not hide the others.
pub type Stored = wire::Object<Box<RawValue>, Box<RawValue>>;

/// A run that waits or runs, of which placement reads only whether `top` has put it first.
#[derive(Clone, Debug, Deserialize)]
#[serde(transparent)]
pub struct OpenRun(Stored);

impl Indexed for OpenRun {
    const LABELS: Option<&str> = Some(ours::OPEN);

    fn metadata(&self) -> &Metadata {
        &self.0.metadata
    }

    fn key(&self) -> Name {
        self.0.metadata.uid.as_str().into()
    }

    fn change(key: Name, run: Option<Self>) -> Change {
        let top = |Self(stored)| {
            // Few runs have the mark, and the rest are not worth parsing.
            stored.metadata.annotations.get(ours::TOP)?;
            let run = read(&stored).ok().filter(Run::has_own_key)?;
            Some((run.spec.workload_key, run.top?))
        };
        Change::Top(key, run.and_then(top))
    }
}

pub fn manifest(run: &Run) -> Value {
    let Run { namespace, name, spec, status, .. } = run;
    let expected = status.prospect.expected_start.zip(status.prospect.certainty);
    let start = status.started.map(crate::model::Time::to_the_minute).or_else(|| {
        let (time, certainty) = expected?;
        let word = if certainty == Certainty::By { "by " } else { "~" };
        Some(format!("{word}{}", time.to_the_minute()))
    });
    let labels = if status.phase.is_open() { json!({ours::OPEN: "true"}) } else { json!({}) };
    json!({
        "apiVersion": API_VERSION,
        "kind": "TpuRun",
        "metadata": {"namespace": namespace, "name": name, "labels": labels},
        "spec": spec,
        "status": TpuRunStatus { status: status.clone(), start },
    })
}

/// A record that can't be read gives an empty one of its name and age, so that it still expires.
pub fn read(Stored { metadata, spec, status }: &Stored) -> Result<Run, Box<Run>> {
    let Metadata { namespace, name, creation_timestamp, .. } = metadata;
    let (namespace, name) = (namespace.as_str().into(), name.as_str().into());
    if let (Ok(spec), Ok(status)) =
        (serde_json::from_str(spec.get()), serde_json::from_str(status.get()))
    {
        let top = metadata.annotations.get(ours::TOP).and_then(wire::parse_time);
        return Ok(Run { namespace, name, spec, status, top });
    }
    let submitted = creation_timestamp.unwrap_or_default();
    let status = RunStatus { phase: RunPhase::Ended, submitted, ..RunStatus::default() };
    Err(Run { namespace, name, status, ..Run::default() }.into())
}

pub fn day_manifest(day: &FleetDay) -> Value {
    json!({
        "apiVersion": API_VERSION,
        "kind": "TpuUsage",
        "metadata": {"name": day.name(), "labels": {}},
        "spec": day,
    })
}

/// A copy under another name would count its day twice.
pub fn read_day(stored: &Stored) -> Option<FleetDay> {
    let day: FleetDay = serde_json::from_str(stored.spec.get()).ok()?;
    (*day.name() == *stored.metadata.name).then_some(day)
}
