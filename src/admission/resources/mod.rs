//! The mistakes in a queue or a reservation. The API server finds them by the CRD, so this is for files.

mod schema;

use std::{collections::HashSet, sync::LazyLock};

use serde_json::Value;

use self::schema::invalid;
use super::{Fault, Finding, Rules, shape::topology_fault};
use crate::{
    model::{
        QuantityError,
        catalog::{Accelerator, Support},
        parse_duration,
    },
    translate::{
        schema::Schema,
        wire::{Amount, parse_time},
    },
};

impl Rules {
    /// What is wrong or doubtful in one of our own resources. Any other object has no findings.
    pub fn resource_findings(&self, object: &Value) -> Vec<Finding> {
        static QUEUE: LazyLock<Schema> = LazyLock::new(Schema::of_queue);
        static RESERVATION: LazyLock<Schema> = LazyLock::new(Schema::of_reservation);
        let spec = &object["spec"];
        let (schema, by_rules) = match object["kind"].as_str() {
            Some("TpuQueue") => (&*QUEUE, self.of_queue(spec)),
            Some("TpuReservation") => (&*RESERVATION, self.of_reservation(spec)),
            _ => return Vec::new(),
        };
        let mut findings = schema::findings(&schema.spec, spec, "spec");
        let version = &schema.api_version;
        if object["apiVersion"] != **version {
            findings.push(invalid(
                "apiVersion",
                format!("the kind has no such version; write {version}"),
            ));
        }
        findings.extend(of_namespaces(spec).chain(by_rules));
        findings
    }

    fn of_queue(&self, spec: &Value) -> Vec<Finding> {
        let (mut findings, mut seen) = (Vec::new(), HashSet::new());
        for (index, quota) in items(&spec["quotas"]) {
            let field = |name| format!("spec.quotas[{index}].{name}");
            if let Some(name) = quota["accelerator"].as_str() {
                findings.extend(self.known(name, &field("accelerator")).err());
                if !seen.insert(name) {
                    findings.push(invalid(
                        &field("accelerator"),
                        "this is listed twice; merge the entries",
                    ));
                }
            }
            if let Some((guaranteed, limit)) =
                quota["guaranteed"].as_u64().zip(quota["limit"].as_u64())
                && guaranteed > limit
            {
                let message = format!(
                    "{guaranteed} is above the limit of {limit}; raise the limit, or leave it out"
                );
                findings.push(invalid(&field("guaranteed"), message));
            }
        }
        if let Some(Err(error)) = written(&spec["minRun"]).map(|text| parse_duration(&text)) {
            findings.push(invalid("spec.minRun", error.to_string()));
        }
        match spec["maxRun"].as_str().map(parse_duration) {
            Some(Err(error)) => findings.push(invalid("spec.maxRun", error.to_string())),
            Some(Ok(limit)) if limit.is_zero() => {
                findings.push(invalid("spec.maxRun", Fault::ZeroRun.to_string()));
            }
            _ => {}
        }
        findings
    }

    fn of_reservation(&self, spec: &Value) -> Vec<Finding> {
        let mut findings = Vec::new();
        let known = spec["accelerator"].as_str().map(|name| self.known(name, "spec.accelerator"));
        let accelerator = known.and_then(|known| known.map_err(|it| findings.push(it)).ok());
        if let Some(text) = spec["topology"].as_str() {
            let fault = topology_fault(text, accelerator);
            if let (None, Some(known), Ok(topology), Some(chips)) =
                (&fault, accelerator, text.parse(), spec["chipsPerHost"].as_u64())
            {
                let wired =
                    known.machines.iter().filter(|it| it.support(topology) != Support::Impossible);
                if !wired.map(|machine| u64::from(machine.chips)).any(|it| it == chips) {
                    let message =
                        format!("no {topology} slice has hosts of {chips} chips; leave this out");
                    findings.push(invalid("spec.chipsPerHost", message));
                }
            }
            findings.extend(fault.map(|fault| fault.at("spec.topology")));
        }
        let [start, end] = ["start", "end"].map(|name| {
            let text = spec[name].as_str()?;
            let time = parse_time(text);
            if time.is_none() {
                let message =
                    format!("{text:?} is not a time; write one such as 2030-01-31T18:00:00Z");
                findings.push(invalid(&format!("spec.{name}"), message));
            }
            time
        });
        if start.zip(end).is_some_and(|(start, end)| end <= start) {
            findings.push(invalid("spec.end", "this is not after start; make it later"));
        }
        for name in ["cpu", "memory"] {
            if let Some(amount) = written(&spec[name]).map(Amount)
                && let Err(fault) = amount.parse()
                && fault != QuantityError::TooLarge
            {
                findings.push(invalid(&format!("spec.{name}"), format!("{:?} {fault}", amount.0)));
            }
        }
        findings
    }

    fn known(&self, name: &str, field: &str) -> Result<&Accelerator, Finding> {
        self.catalog.accelerator(name).ok_or_else(|| {
            let nearest = self.catalog.nearest(name).to_owned();
            Fault::UnknownAccelerator { value: name.to_owned(), nearest }.at(field)
        })
    }
}

fn of_namespaces(spec: &Value) -> impl Iterator<Item = Finding> {
    let is_name = |name: &str| {
        let is_allowed = |c: char| matches!(c, 'a'..='z' | '0'..='9' | '-');
        name.chars().all(is_allowed) && !name.is_empty() && name.trim_matches('-') == name
    };
    items(&spec["namespaces"]).filter_map(move |(index, name)| {
        let name = name.as_str().filter(|name| !is_name(name))?;
        let message =
            format!("{name:?} is not a namespace; list each by its exact name, with no wildcard");
        Some(invalid(&format!("spec.namespaces[{index}]"), message))
    })
}

fn items(list: &Value) -> impl Iterator<Item = (usize, &Value)> {
    list.as_array().into_iter().flatten().enumerate()
}

/// The text of a field that may be left unquoted.
fn written(value: &Value) -> Option<String> {
    match value {
        Value::Null => None,
        Value::String(text) => Some(text.clone()),
        other => Some(other.to_string()),
    }
}
