//! Objects as a watch would show them, for the benchmarks that run without an API server.

use serde_json::{Value, json};
use slicekeeper::{
    model::{self, Change, Time},
    replay::Fleet,
    translate::{index::Indexed, wire},
};

use crate::support::{Node, Shape, Workload, shape::TPU};

/// The time at which every simulated cluster begins.
pub const EPOCH: Time = Time(1_800_000_000_000);

pub fn applied<T: Indexed>(object: &Value) -> Change {
    T::deserialize(object).expect("a valid object").applied()
}

pub fn deleted<T: Indexed>(object: &Value) -> Change {
    T::deserialize(object).expect("a valid object").deleted()
}

/// The hosts of a replay.
pub fn fleet(nodes: &[Node]) -> Fleet {
    nodes.iter().map(|node| applied::<wire::Node>(&node.0)).collect()
}

/// One of the rig's shapes, as the product knows it.
pub fn shape(shape: Shape) -> model::Shape {
    let topology = shape.topology.parse().expect("a topology");
    let chips = shape.chips_per_host.try_into().expect("a few chips");
    model::Shape::new(shape.accelerator.into(), topology, chips).expect("a shape")
}

/// An Indexed Job as it is stored, and its pods as the Job controller and admission leave them.
pub fn job_and_pods(workload: &Workload, created: Time) -> (Value, Vec<Value>) {
    let (name, created) = (&workload.name, wire::format_time(created));
    let uid = |suffix: &str| format!("{name:0>31}-{suffix:0>4}");
    let mut job = workload.manifest().expect("a Job");
    let stored = json!({ "uid": uid("job"), "creationTimestamp": created });
    json_patch::merge(&mut job["metadata"], &stored);

    let pod = |index: usize| {
        let (mut pod, index) = (workload.pod(index), index.to_string());
        let metadata = json!({
            "uid": uid(&index),
            "creationTimestamp": created,
            "labels": {
                "batch.kubernetes.io/controller-uid": uid("job"),
                "batch.kubernetes.io/job-completion-index": index,
                "batch.kubernetes.io/job-name": name,
                "controller-uid": uid("job"),
                "job-name": name,
            },
            "annotations": { "batch.kubernetes.io/job-completion-index": index },
            "ownerReferences": [{ "kind": "Job", "name": name, "uid": uid("job"), "controller": true }],
        });
        json_patch::merge(&mut pod["metadata"], &metadata);
        pod["spec"]["tolerations"] = json!([
            { "key": "node.kubernetes.io/not-ready", "operator": "Exists", "effect": "NoExecute" },
            { "key": "node.kubernetes.io/unreachable", "operator": "Exists", "effect": "NoExecute" },
            { "key": TPU, "operator": "Exists", "effect": "NoSchedule" },
        ]);
        pod["status"] = json!({ "phase": "Pending" });
        pod
    };
    (job, (0..workload.size).map(pod).collect())
}
