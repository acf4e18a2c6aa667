//! Finds what an object asks of TPUs beyond the templates that could be read from it.
//!
//! The webhook is sent only known kinds that the API server has judged, so this is for files.

use std::collections::HashSet;

use serde_json::Value;

use super::{Field, KINDS, Kind, Template, field::subscript, pathways};
use crate::{
    admission::{Fault, Finding, containers, opted_out},
    model::names::{TPU, TPU_DRIVER, gke, mentions_tpus},
    translate::workload::request,
};

/// Kinds that count chips without asking for any.
const COUNTERS: [&str; 3] = ["LimitRange", "Node", "ResourceQuota"];
/// Fields that name the resource without asking for it.
const MENTIONS: [&str; 5] = ["annotations", "labels", "matchLabels", "nodeSelector", "status"];
/// The most letters by which a misspelt name differs from the real one.
const TYPO: usize = 2;
/// No more of a name is compared, since that takes time in proportion to its length.
const LONGEST_NAME: usize = 64;

/// Warnings about all that the rules could not be applied to.
pub fn unread(object: &Value, templates: &[Template]) -> Vec<Finding> {
    let root = Field::root(object);
    let text = |key: &str| object[key].as_str().unwrap_or_default();
    if COUNTERS.contains(&text("kind")) {
        return Vec::new();
    }
    let mut findings = Vec::new();
    match Kind::of(object) {
        Some(Kind { name: pathways::KIND, .. }) => findings.extend(unknown_machines(&root)),
        Some(_) => findings.extend(templates.iter().filter_map(chips_in_runtime)),
        None => {
            let stated = format!("{:?} of {:?}", text("kind"), text("apiVersion"));
            if let Some(Kind { name, api_version, .. }) =
                meant_kind(&root, text("kind"), text("apiVersion"))
            {
                return vec![Fault::MisspeltKind { stated, name, api_version }.at("kind")];
            }
            let has_pods = templates.iter().any(Template::asks_for_chips);
            findings.extend(has_pods.then(|| Fault::UnknownKind(stated).at("kind")));
        }
    }
    findings.extend(templates.iter().filter_map(missing_selectors));
    let mut search = Search {
        read: templates.iter().flat_map(amount_fields).collect(),
        ignored: templates.iter().filter(|it| opted_out(&it.pod)).map(|it| &*it.path).collect(),
        findings,
    };
    search.visit(&root, "");
    search.findings
}

/// The known kind, of a similar name or of the same add-on, as which the object would ask for chips.
fn meant_kind(root: &Field, written: &str, version: &str) -> Option<&'static Kind> {
    let written = written.chars().take(LONGEST_NAME).collect::<String>().to_lowercase();
    let distance = |kind: &&Kind| strsim::damerau_levenshtein(&written, &kind.name.to_lowercase());
    let is_near = |kind: &&Kind| {
        distance(kind) <= TYPO || (version.contains('.') && version == kind.api_version)
    };
    let has_chips =
        |kind: &&Kind| (kind.read)(root).is_ok_and(|all| all.iter().any(Template::asks_for_chips));
    KINDS.iter().filter(is_near).filter(has_chips).min_by_key(distance)
}

fn unknown_machines(root: &Field) -> Vec<Finding> {
    let unknown = |entry: &Field| {
        let field = entry.get("type");
        let value = field.value.as_str().unwrap_or_default().to_owned();
        let names = pathways::machines().map(|(_, machine)| machine.name.as_str());
        let start: String = value.chars().take(LONGEST_NAME).collect();
        let nearest = names.min_by_key(|name| strsim::levenshtein(&start, name))?;
        (nearest != value).then(|| Fault::UnknownMachine { value, nearest }.at(field.path))
    };
    root.at("spec.workers").items().unwrap_or_default().iter().filter_map(unknown).collect()
}

fn chips_in_runtime(template: &Template) -> Option<Finding> {
    let selects_tpus = request::topology(&template.pod).is_some()
        || request::selected(&template.pod.spec, gke::ACCELERATOR).is_some();
    (template.is_partial && selects_tpus && !template.asks_for_chips())
        .then(|| Fault::ChipsInRuntime.at("spec.runtimeRef"))
}

/// The webhook says nothing of this. GKE refuses the pod itself, and elsewhere it is valid.
fn missing_selectors(template: &Template) -> Option<Finding> {
    let pod = &template.pod;
    // A slice annotation without the topology's selector has a warning of its own.
    let has_annotation = pod.metadata.annotations.get(gke::SLICE_TOPOLOGY).is_some();
    let mut missing = vec![gke::ACCELERATOR, gke::TOPOLOGY];
    missing.retain(|&key| {
        request::lacks_selector(pod, key) && !(has_annotation && key == gke::TOPOLOGY)
    });
    let has_resource = containers::with_chips(&pod.spec).next().is_some();
    if missing.is_empty() || !has_resource || template.is_partial || opted_out(pod) {
        return None;
    }
    Some(Fault::NoSelector(missing.join(" and ")).at(template.field("spec.nodeSelector")))
}

fn amount_fields(template: &Template) -> impl Iterator<Item = String> {
    containers::amount_fields(&template.pod.spec).map(|field| template.field(&field))
}

/// A walk over every field of an object.
struct Search<'a> {
    /// The amounts that the rules have seen.
    read: HashSet<String>,
    /// The templates that have opted out.
    ignored: HashSet<&'a str>,
    findings: Vec<Finding>,
}

impl Search<'_> {
    fn visit(&mut self, field: &Field, name: &str) {
        if self.ignored.contains(field.path.as_str()) || MENTIONS.contains(&name) {
            return;
        }
        match field.value {
            Value::Object(map) => {
                for (key, value) in map {
                    let is_resource = matches!(name, "limits" | "requests")
                        && key.strip_prefix("deviceclass.resource.kubernetes.io/")
                            != Some(TPU_DRIVER);
                    if key == TPU || (is_resource && mentions_tpus(key)) {
                        self.amount(subscript(&field.path, key), value);
                    } else {
                        self.visit(&field.get(key), key);
                    }
                }
            }
            Value::Array(_) => {
                field.items().iter().flatten().for_each(|item| self.visit(item, ""));
            }
            _ => {}
        }
    }

    fn amount(&mut self, path: String, value: &Value) {
        let is_none = value.is_null() || *value == 0 || *value == "0";
        if !is_none && !self.read.contains(&path) {
            self.findings.push(Fault::UnreadAmount.at(path));
        }
    }
}
