//! Whether the queues name real namespaces, and which pods get around a queue or a reservation.

use std::collections::{BTreeMap, BTreeSet};

use super::{Verdict, or_ok};
use crate::{
    admission::{Governance, Rules},
    cli::{
        doctor::{
            facts::Facts,
            finding::{Finding, counted, some_of},
        },
        layout::listing,
    },
    model::names::ours,
    translate::wire::Metadata,
};

/// Enough to act on, and few enough to read.
const MOST_PODS: usize = 20;

pub(super) fn check(facts: &Facts) -> Verdict {
    let governance = facts.governance.as_ref()?;
    let governed: BTreeSet<_> = governance.accelerators().collect();
    if governed.is_empty() && governance.queues().is_empty() {
        return Ok(Vec::new());
    }
    let namespaces = facts.namespaces.as_ref()?;
    let mut findings = missing_namespaces(governance, namespaces);
    findings.extend(bypasses(facts, governance, namespaces).unwrap_or_else(|it| vec![it]));
    Ok(or_ok(findings, "No pod gets around the queues and reservations."))
}

fn missing_namespaces(governance: &Governance, namespaces: &[Metadata]) -> Vec<Finding> {
    let existing: BTreeSet<_> = namespaces.iter().map(|it| it.name.as_str()).collect();
    let mut findings = Vec::new();
    for queue in governance.queues().iter() {
        let missing: Vec<_> =
            queue.namespaces.iter().filter(|it| !existing.contains(&***it)).collect();
        if !missing.is_empty() {
            let (name, count) = (&queue.name, counted(missing.len(), "namespace"));
            findings.push(Finding::warning(
                format!("Queue {name} lists {count} that the cluster lacks: {}.", some_of(missing)),
                format!("Create them, or correct their names with `kubectl edit tpuqueue {name}`."),
            ));
        }
    }
    findings
}

/// The pods that are here, and whose like this release refuses. Their replacements would never come.
fn bypasses(facts: &Facts, governance: &Governance, namespaces: &[Metadata]) -> Verdict {
    let installation = facts.installation();
    let rules = Rules {
        governance: governance.clone(),
        ..installation.map(|it| it.rules.clone()).unwrap_or_default()
    };
    let is_covered = |namespace: &&Metadata| match &facts.webhooks {
        Ok(webhooks) if !webhooks.mutating.is_empty() => webhooks.cover(namespace),
        _ => namespace.name != "kube-system" && !namespace.labels.is_true(ours::IGNORE),
    };
    let covered: BTreeSet<_> = namespaces.iter().filter(is_covered).map(|it| &it.name).collect();
    let mut by_field = BTreeMap::<_, Vec<_>>::new();
    for pod in facts.pods.as_ref()? {
        if covered.contains(&pod.as_created.metadata.namespace) {
            for finding in rules.bypasses(&pod.as_created) {
                by_field.entry(finding.field).or_default().push(pod.name.clone());
            }
        }
    }
    let finding = |(field, pods): (String, Vec<String>)| {
        Finding::warning(
            format!(
                "This release refuses new pods that get around a queue or a reservation by {field}, \
                 as in {}: {}.",
                counted(pods.len(), "TPU pod"),
                listing(pods.into_iter(), MOST_PODS),
            ),
            format!(
                "Take that out of their manifests, or label their namespace {}=true.",
                ours::IGNORE
            ),
        )
    };
    Ok(by_field.into_iter().map(finding).collect())
}
