//! Whether a pod's accelerator, topology and chips describe hosts that can exist.

use std::{collections::BTreeSet, slice};

use super::{
    Fault, Finding, Template, containers,
    fault::{annotation_field, selector_field, topology_field},
};
use crate::{
    model::{
        Topology,
        catalog::{Accelerator, Catalog, Machine, Support},
        names::gke,
    },
    translate::{wire::Pod, workload::request},
};

/// A shape that the pod states in full, and that exists.
#[derive(Clone, Copy)]
pub(super) struct Shape {
    pub(super) topology: Topology,
    pub(super) hosts: u32,
}

impl Shape {
    pub(super) fn certain(catalog: &Catalog, pod: &Pod) -> Option<Self> {
        let accelerator = catalog.accelerator(request::selected(&pod.spec, gke::ACCELERATOR)?)?;
        let topology: Topology = request::topology(pod)?.parse().ok()?;
        // A claim takes a whole host, whose size is certain if the topology has only one.
        let only_size = || {
            let mut wired = accelerator.machines.iter().filter(|m| wires(m, topology));
            wired.next().map(|m| m.chips).filter(|&chips| wired.all(|m| m.chips == chips))
        };
        let chips = Some(request::chips(&pod.spec)).filter(|&it| it > 0).or_else(only_size)?;
        let exists = accelerator.machines.iter().any(|m| m.chips == chips && wires(m, topology));
        let hosts = topology.hosts(chips).filter(|_| exists)?;
        Some(Self { topology, hosts })
    }
}

/// The pod's `TPU_ACCELERATOR_TYPE`, if it states a slice that exists.
pub(super) fn type_name(catalog: &Catalog, pod: &Pod) -> Option<String> {
    let accelerator = catalog.accelerator(request::selected(&pod.spec, gke::ACCELERATOR)?)?;
    let topology = request::topology(pod)?.parse().ok()?;
    let exists = if request::may_claim_chips(&pod.spec) {
        accelerator.support(topology) != Support::Impossible
    } else {
        Shape::certain(catalog, pod).is_some()
    };
    exists.then(|| accelerator.type_name(topology))
}

fn wires(machine: &Machine, topology: Topology) -> bool {
    machine.support(topology) != Support::Impossible
}

/// The faults of the pod's shape. `chips` is `None` if the pod's request is a claim, or can't be read.
pub(super) fn findings(catalog: &Catalog, template: &Template, chips: Option<u32>) -> Vec<Finding> {
    let pod = &template.pod;
    let named = request::selected(&pod.spec, gke::ACCELERATOR);
    let accelerator = named.and_then(|name| catalog.accelerator(name));
    let mut findings = Vec::new();
    let topologies = stated_topologies(pod, accelerator, &mut findings);

    if let (Some(name), None) = (named, accelerator) {
        let nearest = catalog.nearest(name).to_owned();
        let fault = Fault::UnknownAccelerator { value: name.to_owned(), nearest };
        findings.push(fault.at(selector_field(&pod.spec, gke::ACCELERATOR)));
    } else if let Some(chips) = chips {
        let candidates = accelerator.map_or(catalog.accelerators(), slice::from_ref);
        let mut partial = partial_host(chips, candidates, &topologies).and_then(|(host, sizes)| {
            let field = containers::with_chips(&pod.spec).next()?.chips_field();
            Some(Fault::PartialHost { chips, host, sizes }.at(field))
        });
        // A container that we can't see may take the rest of the host.
        if template.is_partial && candidates.iter().any(|known| known.several_containers) {
            partial.iter_mut().for_each(Finding::waive);
        }
        findings.extend(partial);
        findings.extend(divided_host(pod, chips, candidates, &topologies));
    }
    if !template.is_partial && lacks_topology_selector(pod) {
        findings.push(Fault::NoTopologySelector.at(annotation_field(gke::SLICE_TOPOLOGY)));
    }
    if let Some(expected) = type_name(catalog, pod) {
        findings.extend(contrary_types(pod, &expected));
    }
    findings
}

/// GKE's own admission check reads the selector, or a compute class, and not the annotation.
fn lacks_topology_selector(pod: &Pod) -> bool {
    pod.metadata.annotations.get(gke::SLICE_TOPOLOGY).is_some()
        && request::lacks_selector(pod, gke::TOPOLOGY)
}

/// The topologies of the annotation and the selector, in that order.
fn stated_topologies(
    pod: &Pod,
    accelerator: Option<&Accelerator>,
    findings: &mut Vec<Finding>,
) -> Vec<Topology> {
    let written = [
        (gke::SLICE_TOPOLOGY, pod.metadata.annotations.get(gke::SLICE_TOPOLOGY)),
        (gke::TOPOLOGY, request::selected(&pod.spec, gke::TOPOLOGY)),
    ];
    let mut usable = Vec::new();
    for (key, text) in written {
        let Some(text) = text else { continue };
        let finding =
            topology_fault(text, accelerator).map(|f| f.at(topology_field(&pod.spec, key)));
        // The rest is judged by what was evidently meant, so that one round of fixes is enough.
        let refused = finding.as_ref().is_some_and(Finding::refuses);
        usable.extend(if refused { respell(text, accelerator) } else { text.parse().ok() });
        findings.extend(finding);
    }
    if let [slice, selected] = usable[..]
        && slice.chips() > selected.chips()
    {
        let fault = Fault::SliceExceedsSelector { slice, selected };
        findings.push(fault.at(annotation_field(gke::SLICE_TOPOLOGY)));
    }
    usable
}

pub(super) fn topology_fault(text: &str, accelerator: Option<&Accelerator>) -> Option<Fault> {
    let fix = || match (respell(text, accelerator), accelerator) {
        (Some(topology), _) => topology.to_string(),
        (None, Some(known)) => format!("one of {}", known.describe_topologies()),
        (None, None) => "two or three numbers joined by \"x\", such as 2x4".to_owned(),
    };
    let Ok(topology) = text.parse() else {
        return Some(Fault::MisspeltTopology { value: text.to_owned(), fix: fix() });
    };
    let known = accelerator?;
    let accelerator = known.name.clone();
    match known.support(topology) {
        Support::Documented => None,
        Support::Undocumented => Some(Fault::UndocumentedTopology { accelerator, topology }),
        Support::Impossible => {
            Some(Fault::ImpossibleTopology { accelerator, topology, fix: fix() })
        }
    }
}

/// A real topology with the numbers in `text`, as written or in ascending order.
fn respell(text: &str, accelerator: Option<&Accelerator>) -> Option<Topology> {
    let numbers = text.split(|c: char| !c.is_ascii_digit()).filter(|part| !part.is_empty());
    let mut sides: Vec<u32> = numbers.map(|part| part.parse().ok()).collect::<Option<_>>()?;
    let real = |sides: &[u32]| {
        let sides: Vec<_> = sides.iter().map(u32::to_string).collect();
        let topology = sides.join("x").parse().ok()?;
        accelerator.is_none_or(|a| a.support(topology) == Support::Documented).then_some(topology)
    };
    real(&sides).or_else(|| {
        sides.sort_unstable();
        real(&sides)
    })
}

/// As [`partial_host`], among the hosts that a pod selects.
pub(super) fn partial_host_of(
    catalog: &Catalog,
    pod: &Pod,
    chips: u32,
) -> Option<(String, String)> {
    let accelerator = match request::selected(&pod.spec, gke::ACCELERATOR) {
        Some(name) => Some(catalog.accelerator(name)?),
        None => None,
    };
    let candidates = accelerator.map_or(catalog.accelerators(), slice::from_ref);
    partial_host(chips, candidates, &stated_topologies(pod, accelerator, &mut Vec::new()))
}

/// If no host has this many chips: the kind of host, and the sizes that it comes in, in words.
pub(super) fn partial_host(
    chips: u32,
    candidates: &[Accelerator],
    topologies: &[Topology],
) -> Option<(String, String)> {
    // The selector says most about the host, so it goes first. `None` stands for any topology.
    let (topology, sizes) =
        topologies.iter().rev().copied().map(Some).chain([None]).find_map(|topology| {
            let machines = candidates.iter().flat_map(|accelerator| &accelerator.machines);
            let wired = machines.filter(|machine| topology.is_none_or(|t| wires(machine, t)));
            let sizes: BTreeSet<u32> = wired.map(|machine| machine.chips).collect();
            (!sizes.is_empty() && !sizes.contains(&chips)).then_some((topology, sizes))
        })?;
    let name = if let [only] = candidates { &only.name } else { "TPU" };
    let host = match topology {
        Some(topology) => format!("{name} {topology} host"),
        None => format!("{name} host"),
    };
    let sizes = sizes.iter().map(u32::to_string).collect::<Vec<_>>().join(", ");
    let sizes =
        sizes.rsplit_once(", ").map_or(sizes.clone(), |(rest, last)| format!("{rest} or {last}"));
    Some((host, sizes))
}

/// Before TPU7x the device plugin fails any container that takes less than the host, and does so
/// only after the pod is bound.
fn divided_host(
    pod: &Pod,
    total: u32,
    candidates: &[Accelerator],
    topologies: &[Topology],
) -> Option<Finding> {
    let slot = containers::with_chips(&pod.spec).find(|slot| slot.chips() != Some(total.into()))?;
    let has_topologies = |known: &&Accelerator| {
        topologies.iter().all(|&topology| known.support(topology) != Support::Impossible)
    };
    let possible: Vec<_> = candidates.iter().filter(has_topologies).collect();
    if possible.is_empty() || possible.iter().any(|known| known.several_containers) {
        return None;
    }
    let accelerator = if let [only] = possible[..] { &only.name } else { "this shape" }.to_owned();
    let (name, chips) = (slot.container.name.clone(), slot.chips()?);
    Some(Fault::DividedHost { name, chips, total, accelerator }.at(slot.chips_field()))
}

fn contrary_types(pod: &Pod, expected: &str) -> Vec<Finding> {
    let contrary = containers::with_tpus(&pod.spec).filter_map(|slot| {
        let (position, variable) = slot.accelerator_type()?;
        // A value that kubelet fills in can't be judged here.
        let value = variable.value.clone().filter(|v| v != expected && !v.contains("$("))?;
        let fault = Fault::AcceleratorType { value, expected: expected.to_owned() };
        Some(fault.at(slot.field(&format!("env[{position}].value"))))
    });
    contrary.collect()
}
