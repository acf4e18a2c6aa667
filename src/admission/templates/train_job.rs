//! What a Kubeflow TrainJob says of its pods. The rest comes from its runtime, another object.

use super::{Field, Result, Template};
use crate::{
    admission::fault::annotation_field,
    model::names::gke,
    translate::{
        wire::{Container, Pod},
        workload::request,
    },
};

/// What runtimes call the replicated job that trains, and its container.
const NODE: &str = "node";

pub(super) fn read(root: &Field) -> Result<Vec<Template>> {
    let trainer = root.at("spec.trainer");
    let (resources, env) = (trainer.get("resourcesPerNode"), trainer.get("env"));
    let (variables, unquoted) = env.read()?;
    let mut pod = Pod::default();
    pod.spec.containers.push(Container {
        name: NODE.to_owned(),
        env: variables,
        resources: resources.read()?.0,
        ..Container::default()
    });
    let sources = vec![
        ("spec.containers[0].resources".to_owned(), resources.path),
        ("spec.containers[0].env".to_owned(), env.path),
    ];
    let path = trainer.path.clone();
    let mut template = Template { path, unquoted, sources, is_partial: true, ..pod.into() };
    overlay(&mut template, &patches(&root.get("spec"))?);

    // Without these, the runtime decides how many pods there are or what they make up.
    let nodes = trainer.get("numNodes");
    let has_shape = request::topology(&template.pod).is_some()
        && request::selected(&template.pod.spec, gke::ACCELERATOR).is_some();
    if let Some(count) = nodes.count()?.filter(|_| has_shape) {
        (template.workers, template.group) = (count, Some((nodes.path, count)));
    }
    Ok(vec![template])
}

/// The changes to the training pods, in order. Each release of Trainer has had its own form.
fn patches(spec: &Field) -> Result<Vec<Template>> {
    let targets_node = |entry: &&Field| {
        let jobs = entry.value["targetJobs"].as_array();
        jobs.is_some_and(|jobs| jobs.iter().any(|job| job["name"] == NODE))
    };
    let mut found = Vec::new();
    for entry in spec.get("podSpecOverrides").items()?.iter().filter(targets_node) {
        let (spec, unquoted) = entry.read()?;
        let sources = vec![("spec".to_owned(), entry.path.clone())];
        found.push(Template { unquoted, sources, ..Pod { spec, ..Pod::default() }.into() });
    }
    for entry in spec.get("podTemplateOverrides").items()?.iter().filter(targets_node) {
        found.push(entry.template()?);
    }
    for entry in spec.get("runtimePatches").items()? {
        let jobs = entry.at("trainingRuntimeSpec.template.spec.replicatedJobs").items()?;
        for job in jobs.iter().filter(|job| job.value["name"] == NODE) {
            found.push(job.at("template.spec.template").template()?);
        }
    }
    spec.bound(found.len()).map(|()| found)
}

/// Gives the template what admission reads of the patches. A later one wins.
fn overlay(template: &mut Template, patches: &[Template]) {
    let pods = || patches.iter().map(|patch| &patch.pod);
    let Pod { metadata, spec, .. } = &mut template.pod;
    metadata.labels = pods().flat_map(|pod| pod.metadata.labels.iter()).collect();
    metadata.annotations = pods().flat_map(|pod| pod.metadata.annotations.iter()).collect();
    spec.node_selector = pods().flat_map(|pod| pod.spec.node_selector.iter()).collect();
    let steering = patches.iter().rfind(|patch| !patch.pod.spec.node_terms().is_empty());
    if let Some(patch) = steering {
        spec.affinity.node_affinity.clone_from(&patch.pod.spec.affinity.node_affinity);
        template.sources.push(("spec.affinity".to_owned(), patch.field("spec.affinity")));
    }
    for patch in patches.iter().rev() {
        let Pod { metadata, spec, .. } = &patch.pod;
        let annotations = metadata.annotations.iter().map(|(key, _)| annotation_field(key));
        let selectors =
            spec.node_selector.iter().map(|(key, _)| format!("spec.nodeSelector[{key}]"));
        for field in annotations.chain(selectors) {
            let source = patch.field(&field);
            template.sources.push((field, source));
        }
        template.unquoted.extend_from_slice(&patch.unquoted);
    }
}
