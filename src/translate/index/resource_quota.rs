//! Reads what is left of a ResourceQuota.

use crate::{
    model::{Quantity, QuotaResource, Requirement, ResourceQuota},
    translate::wire,
};

const LIMITS: [(&str, QuotaResource); 7] = [
    ("pods", QuotaResource::Pods),
    ("count/pods", QuotaResource::Pods),
    ("requests.google.com/tpu", QuotaResource::Chips),
    ("cpu", QuotaResource::Cpu),
    ("requests.cpu", QuotaResource::Cpu),
    ("memory", QuotaResource::Memory),
    ("requests.memory", QuotaResource::Memory),
];

/// A quota with a scope other than the priority class is left out: to apply it to a pod that it
/// doesn't cover would hold back a valid gang.
pub(super) fn read(
    wire::ResourceQuota { metadata, spec, status }: wire::ResourceQuota,
) -> Option<ResourceQuota> {
    let rules = spec.scope_selector.match_expressions;
    if !spec.scopes.is_empty() || rules.iter().any(|rule| rule.scope_name != "PriorityClass") {
        return None;
    }
    let left = |(key, resource): (&str, QuotaResource)| {
        let [hard, used] = [&status.hard, &status.used]
            .map(|amounts| Some(amounts.get(key)?.parse::<Quantity>().ok()?.millis()));
        Some((resource, hard?.saturating_sub(used?)))
    };
    let left: Vec<_> = LIMITS.into_iter().filter_map(left).collect();
    let requirement = |wire::ScopeRule { scope_name, operator, values }| Requirement {
        key: scope_name,
        operator,
        values,
    };
    (!left.is_empty()).then(|| ResourceQuota {
        name: metadata.name.into(),
        priority_classes: rules.into_iter().map(requirement).collect(),
        left,
    })
}
