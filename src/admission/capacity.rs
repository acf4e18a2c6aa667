//! The kind of capacity that a pod selects, and the annotations that bound its use of it.

use std::time::Duration;

use super::{
    Fault, Finding,
    fault::{annotation_field, selector_field},
};
use crate::{
    model::{
        names::{gke, ours},
        parse_duration,
    },
    translate::{
        wire::{Pod, PodSpec},
        workload::request::selected,
    },
};

const PROVISIONING: &str = "cloud.google.com/gke-provisioning";
const MAX_RUN_SECONDS: &str = "cloud.google.com/gke-max-run-duration-seconds";
const LONGEST_FLEX_START: Duration = Duration::from_hours(7 * 24);

/// Capacity other than on-demand. Its label is also the key of its taint.
pub(super) struct Capacity {
    name: &'static str,
    pub(super) label: &'static str,
    /// Lent by Dynamic Workload Scheduler, for a limited time and outside any reservation.
    lent: bool,
}

static CAPACITIES: [Capacity; 4] = [
    Capacity { name: "spot", label: "cloud.google.com/gke-spot", lent: false },
    Capacity { name: "preemptible", label: "cloud.google.com/gke-preemptible", lent: false },
    Capacity { name: "flex-start", label: "cloud.google.com/gke-flex-start", lent: true },
    Capacity { name: "queued", label: gke::QUEUED, lent: true },
];

/// The capacities that the pod can't run without.
pub(super) fn required(spec: &PodSpec) -> impl Iterator<Item = &'static Capacity> {
    let provisioning = selected(spec, PROVISIONING);
    CAPACITIES.iter().filter(move |capacity| {
        selected(spec, capacity.label) == Some("true") || provisioning == Some(capacity.name)
    })
}

/// The pod's run limit, if it states a usable one.
pub(super) fn max_run(pod: &Pod) -> Option<Duration> {
    let limit = parse_duration(pod.metadata.annotations.get(ours::MAX_RUN)?).ok();
    limit.filter(|limit| !limit.is_zero())
}

pub(super) fn findings(pod: &Pod) -> Vec<Finding> {
    let annotations = pod.metadata.annotations.iter();
    let mut findings: Vec<_> = annotations
        .filter_map(|(key, value)| Some(annotation_fault(key, value)?.at(annotation_field(key))))
        .collect();
    if let Some(capacity) = required(&pod.spec).find(|capacity| capacity.lent) {
        findings.extend(beyond_flex_start(pod, capacity.name));
    }
    findings
}

fn annotation_fault(key: &str, value: &str) -> Option<Fault> {
    match key {
        ours::MAX_RUN | ours::MAX_WAIT => match parse_duration(value) {
            Ok(limit) => (limit.is_zero() && key == ours::MAX_RUN).then_some(Fault::ZeroRun),
            Err(error) => Some(Fault::Duration(error)),
        },
        ours::ALL_OR_NOTHING | ours::ALLOW_DEGRADED => {
            value.parse::<bool>().is_err().then(|| Fault::Switch(value.to_owned()))
        }
        _ => None,
    }
}

fn beyond_flex_start(pod: &Pod, capacity: &'static str) -> Vec<Finding> {
    let too_long = |value: &str| Fault::RunTooLong { value: value.to_owned(), capacity };
    let mut findings = Vec::new();
    if let Some(value) = pod.metadata.annotations.get(ours::MAX_RUN)
        && max_run(pod) > Some(LONGEST_FLEX_START)
    {
        findings.push(too_long(value).at(annotation_field(ours::MAX_RUN)));
    }
    if let Some(value) = selected(&pod.spec, MAX_RUN_SECONDS)
        && value.parse().is_ok_and(|seconds| Duration::from_secs(seconds) > LONGEST_FLEX_START)
    {
        findings.push(too_long(value).at(selector_field(&pod.spec, MAX_RUN_SECONDS)));
    }
    if let Some(value) = selected(&pod.spec, gke::RESERVATION) {
        let fault = Fault::Reservation { value: value.to_owned(), capacity };
        findings.push(fault.at(selector_field(&pod.spec, gke::RESERVATION)));
    }
    findings
}
