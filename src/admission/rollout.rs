//! Warnings about how a workload uses its template, which no single pod shows.

use super::{Fault, Finding, Template, fault::annotation_field, shape::Shape};
use crate::model::{catalog::Catalog, names::ours};

/// Kinds that replace a failed pod however often it fails.
const PERSISTENT: [&str; 7] = [
    "DaemonSet",
    "Deployment",
    "LeaderWorkerSet",
    "RayCluster",
    "RayService",
    "ReplicaSet",
    "StatefulSet",
];

pub(super) fn findings(catalog: &Catalog, template: &Template) -> Vec<Finding> {
    let unquoted = template.unquoted.iter();
    let mut findings: Vec<_> =
        unquoted.map(|(field, text)| Fault::Unquoted(text.clone()).at(field)).collect();
    // A controller's child, such as a LeaderWorkerSet's StatefulSet, is only part of a workload.
    if template.owner.controller().is_some() {
        return findings;
    }

    if let Some(Shape { topology, hosts, .. }) = Shape::certain(catalog, &template.pod) {
        match template.group {
            // Other kinds' pods are divided into gangs. A Ray replica is always one.
            Some((ref field, pods)) if pods > hosts && template.kind.starts_with("Ray") => {
                findings.push(Fault::SeveralSlices { pods, topology, hosts }.at(field));
            }
            Some((ref field, pods)) if !pods.is_multiple_of(hosts) => {
                findings.push(Fault::PartialSlice { pods, topology, hosts }.at(field));
            }
            _ => {}
        }
        // Old and new pods are two gangs, so new ones get the slice only once all of it is free.
        if hosts > 1
            && template.max_unavailable.is_some_and(|pods| pods < hosts.min(template.workers))
        {
            findings.push(Fault::RollingUpdate(topology).at("spec.strategy"));
        }
    }

    let annotations = &template.pod.metadata.annotations;
    if annotations.get(ours::MAX_WAIT).is_some() && PERSISTENT.contains(&template.kind.as_str()) {
        let field = template.field(&annotation_field(ours::MAX_WAIT));
        findings.push(Fault::EndlessWait(template.kind.clone()).at(field));
    }
    for key in [
        ours::MAX_RUN,
        ours::MAX_WAIT,
        ours::ALL_OR_NOTHING,
        ours::MIN_SLICES,
        ours::ALLOW_DEGRADED,
    ] {
        if template.owner.annotations.get(key).is_some() && annotations.get(key).is_none() {
            let fault = Fault::Misplaced(match template.kind.as_str() {
                "PathwaysJob" => "a JobSet's template, since these workers take none".to_owned(),
                "TrainJob" => "a patch of the pod template, in spec.runtimePatches".to_owned(),
                _ => template.field("metadata.annotations"),
            });
            findings.push(fault.at(annotation_field(key)));
        }
    }
    findings
}
