//! The workers that a PathwaysJob's controller makes from a machine type and a topology.

use std::sync::LazyLock;

use super::{Field, Result, Template};
use crate::{
    admission::fault::selector_field,
    model::{
        Labels, Topology,
        catalog::{Catalog, Machine},
        names::{TPU, gke},
    },
    translate::wire::{Amount, Container, Pod},
};

pub(super) const KIND: &str = "PathwaysJob";

/// The controller has a fixed list of machine types, so no `--catalog` adds to them.
static CATALOG: LazyLock<Catalog> = LazyLock::new(Catalog::embedded);

/// Every machine type, with its accelerator.
pub(super) fn machines() -> impl Iterator<Item = (&'static str, &'static Machine)> {
    let accelerators = CATALOG.accelerators().iter();
    accelerators.flat_map(|it| it.machines.iter().map(|machine| (it.name.as_str(), machine)))
}

pub(super) fn read(root: &Field) -> Result<Vec<Template>> {
    let list = root.at("spec.workers");
    let entries = list.items()?;
    list.bound(entries.len())?;
    let mut found = entries.iter().map(workers).collect::<Result<Vec<_>>>()?;
    found.push(root.at("spec.controller.template").template()?);
    Ok(found)
}

/// With an unknown machine type, the template has no container.
fn workers(entry: &Field) -> Result<Template> {
    let (machine_type, topology) = (entry.get("type"), entry.get("topology"));
    let Some((accelerator, machine)) = machines().find(|(_, it)| *machine_type.value == *it.name)
    else {
        return Ok(Template { path: entry.path.clone(), ..Pod::default().into() });
    };
    // The entry names its selector and its priority class as a pod's spec does.
    let (spec, unquoted) = entry.read()?;
    let mut pod = Pod { spec, ..Pod::default() };
    let written = topology.read::<String>()?.0;
    let shape = [(gke::ACCELERATOR, accelerator), (gke::TOPOLOGY, &written)];
    pod.spec.node_selector = pod.spec.node_selector.iter().chain(shape).collect::<Labels>();
    let mut container = Container { name: "pathways-worker".to_owned(), ..Container::default() };
    container.resources.limits.tpu = Some(Amount(machine.chips.to_string()));
    pod.spec.containers = vec![container];

    let hosts = written.parse().ok().and_then(|it: Topology| it.hosts(machine.chips)).unwrap_or(1);
    let sources = vec![
        (selector_field(&pod.spec, gke::TOPOLOGY), topology.path.clone()),
        (format!("spec.containers[0].resources.limits[{TPU}]"), machine_type.path),
        ("spec".to_owned(), entry.path.clone()),
    ];
    Ok(Template {
        path: entry.path.clone(),
        workers: hosts,
        replicas: entry.get("numSlices").count()?.unwrap_or(1),
        group: Some((topology.path, hosts)),
        unquoted,
        sources,
        ..pod.into()
    })
}
