//! A pod's effective requests and the shape that it states. Admission and placement share these.

use crate::{
    model::{
        NodeTerm, Requirement,
        names::{TPU, gke},
    },
    translate::wire::{Amount, Container, Pod, PodSpec, ResourceList},
};

/// The pod's effective request for one resource, in thousandths.
///
/// Init containers run one at a time, each beside the sidecars declared before it; the main
/// containers run together, beside every sidecar. An unreadable quantity counts as nothing.
pub fn effective(spec: &PodSpec, resource: fn(&ResourceList) -> &Option<Amount>) -> u64 {
    let millis = |amount: &Amount| amount.parse().unwrap_or_default().millis();
    let request = |container: &Container| container.resources.request(resource).map_or(0, millis);

    let (mut sidecars, mut init_peak) = (0_u64, 0);
    for container in &spec.init_containers {
        if container.is_sidecar() {
            sidecars = sidecars.saturating_add(request(container));
        } else {
            init_peak = init_peak.max(sidecars.saturating_add(request(container)));
        }
    }
    let running = spec.containers.iter().map(request).fold(sidecars, u64::saturating_add);
    let pod_level = resource(&spec.resources.requests).as_ref().map(millis);
    let overhead = resource(&spec.overhead).as_ref().map_or(0, millis);
    pod_level.unwrap_or(running.max(init_peak)).saturating_add(overhead)
}

/// The TPU chips that the pod occupies.
pub fn chips(spec: &PodSpec) -> u32 {
    effective(spec, |list| &list.tpu).div_ceil(1000).try_into().unwrap_or(u32::MAX)
}

/// The chips that the pod asks for under the name that Kubernetes gives the TPU class as a resource.
pub fn implicit_chips(spec: &PodSpec) -> u32 {
    effective(spec, |list| &list.claimed_tpu).div_ceil(1000).try_into().unwrap_or(u32::MAX)
}

/// Whether a pod without `google.com/tpu` looks as if it claimed TPUs: it has claims, and selects TPU
/// hosts or tolerates their taint by name. The chart's webhook conditions make the same test.
pub fn may_claim_chips(spec: &PodSpec) -> bool {
    let selects = |key: &str| {
        let mut rules = spec.node_terms().iter().flat_map(|term| &term.match_expressions);
        spec.node_selector.get(key).is_some()
            || rules.any(|rule| rule.key == key && matches!(&*rule.operator, "In" | "Exists"))
    };
    let is_marked = || {
        [gke::ACCELERATOR, gke::TOPOLOGY, gke::DRA_DRIVER].into_iter().any(selects)
            || spec.tolerations.iter().flatten().any(|it| it.key() == TPU)
    };
    (implicit_chips(spec) > 0 || (!spec.resource_claims.is_empty() && is_marked()))
        && chips(spec) == 0
}

/// Whether the pod asks for chips, or looks as if it claimed some.
pub fn may_use_chips(spec: &PodSpec) -> bool {
    chips(spec) > 0 || may_claim_chips(spec)
}

/// The one value that the pod's selector or required affinity leaves for a node label.
pub fn selected<'a>(spec: &'a PodSpec, key: &str) -> Option<&'a str> {
    spec.node_selector.get(key).or_else(|| {
        agreed(spec.node_terms(), |term| {
            let rules = term.match_expressions.iter();
            rules.filter(|rule| rule.key == key).find_map(Requirement::only_value)
        })
    })
}

/// The value that every term gives. Terms are alternatives, so one that differs leaves it open.
pub fn agreed<'a>(
    terms: &'a [NodeTerm],
    value: impl Fn(&'a NodeTerm) -> Option<&'a str>,
) -> Option<&'a str> {
    let (first, rest) = terms.split_first()?;
    value(first).filter(|&first| rest.iter().all(|term| value(term) == Some(first)))
}

/// Whether GKE's own admission check refuses a TPU pod for selecting neither this node label nor a
/// compute class.
pub fn lacks_selector(Pod { metadata, spec, .. }: &Pod, key: &str) -> bool {
    let mentions = |key: &str| {
        let mut rules = spec.node_terms().iter().flat_map(|term| &term.match_expressions);
        spec.node_selector.get(key).is_some() || rules.any(|rule| rule.key == key)
    };
    !metadata.annotations.is_true(gke::SKIP_CHECK)
        && !mentions(key)
        && !mentions("cloud.google.com/compute-class")
}

/// The topology of the pod's slice, as written. The annotation wins over the selector.
pub fn topology(pod: &Pod) -> Option<&str> {
    let annotated = pod.metadata.annotations.get(gke::SLICE_TOPOLOGY);
    annotated.or_else(|| selected(&pod.spec, gke::TOPOLOGY))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;

    fn container(chips: u32) -> Value {
        json!({"resources": {"limits": {"google.com/tpu": chips}}})
    }

    fn sidecar(chips: u32) -> Value {
        json!({"restartPolicy": "Always", "resources": {"limits": {"google.com/tpu": chips}}})
    }

    #[test]
    fn init_containers_and_sidecars_count_as_in_kubernetes() {
        for (init, main, expected) in [
            (json!([]), json!([container(2), container(2)]), 4),
            (json!([container(4)]), json!([container(4)]), 4),
            (json!([sidecar(2)]), json!([container(2)]), 4),
            (json!([sidecar(2), container(4)]), json!([container(1)]), 6),
            (json!([container(4), sidecar(2)]), json!([container(1)]), 4),
        ] {
            let spec = from_value(json!({"initContainers": init, "containers": main})).unwrap();
            assert_eq!(chips(&spec), expected, "{init} {main}");
        }
    }

    #[test]
    fn affinity_selects_a_value_only_when_all_terms_agree() {
        let term = |values: &[&str]| json!({"matchExpressions": [{"key": "k", "operator": "In", "values": values}]});
        for (terms, expected) in [
            (json!([term(&["a"]), term(&["a"])]), Some("a")),
            (json!([term(&["a"]), term(&["b"])]), None),
            (json!([term(&["a", "b"])]), None),
            (json!([]), None),
        ] {
            let required = json!({"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}});
            let spec = from_value(json!({"affinity": {"nodeAffinity": required}})).unwrap();
            assert_eq!(selected(&spec, "k"), expected, "{terms}");
        }
    }
}
