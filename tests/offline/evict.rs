//! `/evict`: which evictions wait for a move.

use std::time::Duration;

use serde_json::{Value, json};
use slicekeeper::{
    admission::{EvictionVerdict, Mode, Rules},
    model::{Time, names::ours},
    translate::workload,
};

use crate::review::{V6E, annotated, pod, with};

const ASKED: Time = Time(1_893_456_000_000);

/// A running pod of ours, with a grace period of 30 seconds.
fn running(topology: &str, controller: Option<(&str, &str)>) -> Value {
    let owner = controller.map(|(version, kind)| {
        json!({ "apiVersion": version, "kind": kind, "name": "w", "uid": "w", "controller": true })
    });
    let is_tracked = matches!(controller, Some((_, "Job")));
    let changes = json!({
        "metadata": {
            "uid": "pod",
            "creationTimestamp": "2029-12-31T00:00:00Z",
            "ownerReferences": Vec::from_iter(owner),
            "finalizers": Vec::from_iter(is_tracked.then_some("batch.kubernetes.io/job-tracking")),
        },
        "spec": { "nodeName": "host", "schedulerName": "slicekeeper", "terminationGracePeriodSeconds": 30 },
        "status": { "phase": "Running" },
    });
    with(pod(V6E, topology, 4), &changes)
}

fn of_job() -> Value {
    running("4x4", Some(("batch/v1", "Job")))
}

fn verdict(rules: &Rules, pod: &Value, now: Time) -> EvictionVerdict {
    let pod = serde_json::from_str(&pod.to_string()).unwrap();
    rules.judge_eviction(&workload::worker(&pod).unwrap(), now)
}

#[test]
fn only_an_eviction_that_would_hurt_a_gang_of_ours_waits() {
    use EvictionVerdict::{Move, Pass};
    let replica = |topology| running(topology, Some(("apps/v1", "ReplicaSet")));
    let changed = |changes: Value| with(of_job(), &changes);
    for (what, pod, expected) in [
        ("a Job's", of_job(), Move),
        ("one of a service's gang", replica("4x4"), Move),
        ("a service's that has its own host", replica("2x2"), Pass),
        ("a bare one", running("4x4", None), Pass),
        ("another scheduler's", changed(json!({ "spec": { "schedulerName": "volcano" } })), Pass),
        (
            "an ignored one",
            changed(json!({ "metadata": { "labels": { ours::IGNORE: "true" } } })),
            Pass,
        ),
        ("a finished one", changed(json!({ "status": { "phase": "Succeeded" } })), Pass),
    ] {
        assert_eq!(verdict(&Rules::default(), &pod, ASKED), expected, "{what}");
    }
    assert_eq!(verdict(&Rules { mode: Mode::Observe, ..Rules::default() }, &of_job(), ASKED), Pass);
}

#[test]
fn an_eviction_waits_for_at_most_the_grace_period_and_a_minute() {
    use EvictionVerdict::{Move, Pass, Wait};
    let asked = annotated(of_job(), ours::EVICTION_ASKED, &ASKED.to_string());
    let after = |seconds| verdict(&Rules::default(), &asked, ASKED + Duration::from_secs(seconds));
    assert_eq!([0, 79, 80, 600, 3600].map(after), [Wait, Wait, Pass, Pass, Move]);
    // A tenant's mark from the future is replaced.
    assert_eq!(verdict(&Rules::default(), &asked, ASKED - Duration::from_hours(1)), Move);
}
