//! Bounds a pod's required affinities, which placement matches against many hosts and pods.

use super::{Fault, Finding};
use crate::{
    model::{LabelSelector, NodeTerm},
    translate::wire::{PodAffinity, PodAffinityTerm, PodSpec},
};

const MOST_TERMS: usize = 100;
const MOST_VALUES: usize = 5000;

pub(super) fn findings(spec: &PodSpec) -> impl Iterator<Item = Finding> {
    let of_pods = |affinity: &Option<PodAffinity>| {
        let terms = affinity.iter().filter_map(|it| it.required.as_ref()).flatten();
        terms.map(values_in).collect()
    };
    let affinities: [(_, Vec<_>); 3] = [
        ("nodeAffinity", spec.node_terms().iter().map(NodeTerm::size).collect()),
        ("podAffinity", of_pods(&spec.affinity.pod_affinity)),
        ("podAntiAffinity", of_pods(&spec.affinity.pod_anti_affinity)),
    ];
    affinities.into_iter().filter_map(|(name, terms)| {
        let sizes =
            [(terms.len(), "terms", MOST_TERMS), (terms.iter().sum(), "values", MOST_VALUES)];
        let (count, unit, limit) = sizes.into_iter().find(|(count, _, limit)| count > limit)?;
        let field = format!("spec.affinity.{name}.requiredDuringSchedulingIgnoredDuringExecution");
        Some(Fault::AffinitySize { count, unit, limit }.at(field))
    })
}

fn values_in(term: &PodAffinityTerm) -> usize {
    let selectors = term.label_selector.iter().chain(&term.namespace_selector);
    term.namespaces.len() + selectors.map(LabelSelector::size).sum::<usize>()
}
