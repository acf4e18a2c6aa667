//! Reads Nodes, queues and reservations from files.
//!
//! No API server has checked these, and a watch would pass over a bad one in silence. A replay
//! without a queue that was meant to be there gives a wrong answer, so each fault is an error here.

use std::path::Path;

use anyhow::Context;
use serde::{Serialize, de::DeserializeOwned};
use serde_json::Value;

use crate::{
    cli::manifest::{self, Document, ReadError},
    model::{
        Change, Time, Topology,
        names::{gke, ours},
        parse_duration,
    },
    translate::{
        index::{self, Indexed},
        queue::{self, TpuQueueSpec},
        reservation::TpuReservationSpec,
        wire,
    },
};

/// The objects of a file, or of the files in a folder.
pub(super) fn read(path: &Path) -> anyhow::Result<Vec<Change>> {
    let objects = read_any(path)?;
    anyhow::ensure!(
        !objects.is_empty(),
        "{}: it has no Node, TpuQueue or TpuReservation; give runs with --runs",
        manifest::display_name(path)
    );
    Ok(objects)
}

fn read_any(path: &Path) -> anyhow::Result<Vec<Change>> {
    let mut objects = Vec::new();
    if path.is_dir() {
        for entry in manifest::entries(path).with_context(|| path.display().to_string())? {
            objects.extend(read_any(&entry)?);
        }
        return Ok(objects);
    }
    let documents = manifest::read_text(path).and_then(|text| manifest::documents(&text));
    for Document { line, object } in documents.map_err(|error| error.in_file(path))? {
        let [kind, name] = [&object["kind"], &object["metadata"]["name"]]
            .map(|text| text.as_str().unwrap_or_default());
        let read = match kind {
            "Node" => node,
            "TpuQueue" => tpu_queue,
            "TpuReservation" => reservation,
            _ if is_mistyped(kind, &object) => {
                |_: &Value| Err("write its kind as Node, TpuQueue or TpuReservation".to_owned())
            }
            _ => continue,
        };
        let change = if name.is_empty() { Err("it has no name".to_owned()) } else { read(&object) };
        objects.push(change.map_err(|fault| {
            let reason = format!("{kind}/{name}: {fault}");
            ReadError::Syntax { line: Some(line), reason }.in_file(path)
        })?);
    }
    Ok(objects)
}

/// Whether an object of some other kind was meant to be one that a replay reads.
fn is_mistyped(kind: &str, object: &Value) -> bool {
    let is_ours = object["apiVersion"].as_str().is_some_and(|it| it.starts_with(ours::NAME));
    (is_ours && kind != "TpuRun")
        || (kind.is_empty() && object["metadata"].is_object())
        || ["node", "tpuqueue", "tpureservation"].contains(&&*kind.to_lowercase())
}

fn parse<T: DeserializeOwned>(value: &Value) -> Result<T, String> {
    serde_path_to_error::deserialize(value).map_err(|error| error.to_string())
}

/// A spec, in which a misspelt field must not pass for one that was left out.
fn spec<T: DeserializeOwned + Serialize>(object: &Value) -> Result<T, String> {
    let spec: T = parse(&object["spec"]).map_err(|fault| format!("in its spec, {fault}"))?;
    let understood = serde_json::to_value(&spec).map_err(|error| error.to_string())?;
    match unknown_field(&object["spec"], &understood) {
        Some(field) => Err(format!("its spec has no field {field:?}; check the spelling")),
        None => Ok(spec),
    }
}

fn unknown_field<'a>(written: &'a Value, understood: &Value) -> Option<&'a str> {
    match written {
        Value::Object(fields) => fields.iter().find_map(|(key, value)| match understood.get(key) {
            Some(known) => unknown_field(value, known),
            None => (!value.is_null()).then_some(key.as_str()),
        }),
        Value::Array(items) => {
            items.iter().enumerate().find_map(|(nth, item)| unknown_field(item, &understood[nth]))
        }
        _ => None,
    }
}

/// Some kinds keep their spec as raw JSON, which can only be read from text.
fn change<T: Indexed>(object: &Value) -> Result<Change, String> {
    serde_json::from_str(&object.to_string()).map(T::applied).map_err(|error| error.to_string())
}

fn node(object: &Value) -> Result<Change, String> {
    let node: wire::Node = parse(object)?;
    let (metadata, change) = (node.metadata.clone(), node.applied());
    let Change::Host(_, Some(host)) = &change else { return Ok(change) };
    let fault = match host.chips {
        0 => (host.labels.get(gke::ACCELERATOR))
            .map(|_| "it has no chips; give it status.capacity: {google.com/tpu: 4}".to_owned()),
        chips => index::wiring_fault(&metadata, chips),
    };
    fault.map_or(Ok(change), Err)
}

fn tpu_queue(object: &Value) -> Result<Change, String> {
    let spec: TpuQueueSpec = spec(object)?;
    if let Some(min_run) = &spec.min_run {
        parse_duration(&min_run.0).map_err(|fault| format!("minRun: {fault}"))?;
    }
    let is_above =
        |it: &queue::QuotaSpec| it.limit.is_some_and(|limit| it.guaranteed > Some(limit));
    if spec.quotas.iter().any(is_above) {
        return Err("guaranteed is above limit; raise the limit, or leave it out".to_owned());
    }
    match change::<queue::Watched>(object)? {
        Change::Queue(_, None) => Err(UNUSABLE.to_owned()),
        change => Ok(change),
    }
}

const UNUSABLE: &str = "its spec is not valid; `kubectl apply --dry-run=server` says why";

fn reservation(object: &Value) -> Result<Change, String> {
    let spec: TpuReservationSpec = spec(object)?;
    spec.topology.parse::<Topology>().map_err(|fault| fault.to_string())?;
    let time = |text: &String| {
        let fault = || format!("{text:?} is not a time; write it as in 2030-01-31T18:00:00Z");
        wire::parse_time(text).ok_or_else(fault)
    };
    let start = spec.start.as_ref().map_or(Ok(Time::default()), time)?;
    if spec.end.as_ref().map_or(Ok(Time::NEVER), time)? <= start {
        return Err("end must be after start".to_owned());
    }
    match change::<index::TpuReservation>(object)? {
        Change::Reservation(_, None) => Err(UNUSABLE.to_owned()),
        change => Ok(change),
    }
}
