//! The autoscaler's picture of where pods fit. It knows nothing of slices or gangs.
//!
//! Of the scheduler's rules it has chips, selectors, node affinity, taints and cordons.

use serde_json::Value;

use super::super::super::{Object, shape::TPU};

/// A node, with the pods that are on it or are imagined there.
#[derive(Clone)]
pub(super) struct Host {
    pub(super) node: Object,
    pods: usize,
    free_chips: u64,
}

impl Host {
    pub(super) fn new(node: Object) -> Self {
        Self { free_chips: quantity(&node["status"]["allocatable"][TPU]), pods: 0, node }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.pods == 0
    }

    pub(super) fn add(&mut self, pod: &Object) {
        self.pods += 1;
        self.free_chips = self.free_chips.saturating_sub(chips(pod));
    }

    pub(super) fn fits(&self, pod: &Object) -> bool {
        let node = &self.node;
        let mut selectors = pod["spec"]["nodeSelector"].as_object().into_iter().flatten();
        let terms = pod.items(
            "/spec/affinity/nodeAffinity/requiredDuringSchedulingIgnoredDuringExecution\
             /nodeSelectorTerms",
        );
        chips(pod) <= self.free_chips
            && node["spec"]["unschedulable"] != true
            && selectors.all(|(key, value)| node.label(key) == value.as_str())
            && (terms.is_empty() || terms.iter().any(|term| matches(node, &term.clone().into())))
            && node.items("/spec/taints").iter().all(|taint| tolerates(pod, taint))
    }
}

/// Imagines each pod on the first host that it fits, and returns those that fit none.
pub(super) fn pack(hosts: &mut [Host], mut pods: Vec<Object>) -> Vec<Object> {
    pods.retain(|pod| hosts.iter_mut().find(|it| it.fits(pod)).map(|it| it.add(pod)).is_none());
    pods
}

fn chips(pod: &Object) -> u64 {
    pod.items("/spec/containers").iter().map(|it| quantity(&it["resources"]["limits"][TPU])).sum()
}

fn quantity(value: &Value) -> u64 {
    value.as_str().map_or(0, |text| text.parse().expect("a whole number of chips"))
}

fn matches(node: &Object, term: &Object) -> bool {
    let holds = |rule: &Value, actual: Option<&str>| {
        let mut values = rule["values"].as_array().into_iter().flatten();
        match rule["operator"].as_str() {
            Some("In") => values.any(|it| it.as_str() == actual),
            Some("NotIn") => values.all(|it| it.as_str() != actual),
            Some("Exists") => actual.is_some(),
            Some("DoesNotExist") => actual.is_none(),
            _ => panic!("the stand-in autoscaler can't read {rule}"),
        }
    };
    let (labels, fields) = (term.items("/matchExpressions"), term.items("/matchFields"));
    labels.len() + fields.len() > 0
        && labels.iter().all(|rule| holds(rule, node.label(rule["key"].as_str().expect("a key"))))
        && fields.iter().all(|rule| holds(rule, Some(node.name())))
}

fn tolerates(pod: &Object, taint: &Value) -> bool {
    let covers = |toleration: &Value| {
        let agrees = |field| toleration[field].is_null() || toleration[field] == taint[field];
        agrees("key")
            && agrees("effect")
            && (toleration["operator"] == "Exists" || toleration["value"] == taint["value"])
    };
    taint["effect"] == "PreferNoSchedule" || pod.items("/spec/tolerations").iter().any(covers)
}
