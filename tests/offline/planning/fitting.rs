//! One host that doesn't suit a pod rules out its whole slice.

use serde_json::{Value, json};
use slicekeeper::{planner::Policy, translate::wire};

use super::{Scene, outsider, urgent};
use crate::support::{
    Node, Shape, Workload, nodes,
    shape::{NODE_POOL, TPU},
};

const SHAPE: Shape = Shape::v6e("4x4");
const ZONE: &str = "topology.kubernetes.io/zone";

/// Checks that the gang passes over the first of two pools, and what a second such gang is told.
#[track_caller]
fn assert_passed_over(mut scene: Scene, gang: impl Fn(&str) -> Workload, flaw: &str) {
    scene.run(&gang("first"));
    assert_eq!(scene.pools(&gang("first")), ["p1"], "{flaw}");
    let reason = scene.refuse(&gang("second").selector(NODE_POOL, "p0"));
    assert!(reason.ends_with(flaw), "{reason}");
}

fn with_last_host_of_p0(change: impl FnOnce(&mut Node) -> &mut Node) -> Scene {
    let mut nodes = nodes::pools("p", 2, SHAPE);
    for node in &mut nodes {
        node.label(ZONE, "a").resource("ephemeral-storage", "9G");
    }
    change(&mut nodes[3]);
    Scene::new(&nodes)
}

#[test]
fn a_slice_with_one_unfit_host_is_passed_over() {
    type Spoil = fn(&mut Node) -> &mut Node;
    let cases: [(Spoil, &str); 9] = [
        (|node| node.ready(false), "is not Ready"),
        (|node| node.patch(&json!({ "spec": { "unschedulable": true } })), "is cordoned"),
        (|node| node.patch(&json!({ "status": { "allocatable": { TPU: "3" } } })), "allocatable"),
        (|node| node.taint("repair", "true"), "does not tolerate"),
        (|node| node.label(ZONE, "b"), "selector or affinity"),
        (|node| node.resource("cpu", "1"), "short of CPU"),
        (|node| node.resource("memory", "1Gi"), "short of memory"),
        (|node| node.resource("ephemeral-storage", "1G"), "short of ephemeral storage"),
        (|node| node.resource("pods", "0"), "short of room for pods"),
    ];
    let gang = |name: &str| {
        let gang = outsider(name, SHAPE).selector(ZONE, "a");
        gang.limit("cpu", "2").limit("memory", "2Gi").limit("ephemeral-storage", "2G")
    };
    for (spoil, flaw) in cases {
        assert_passed_over(with_last_host_of_p0(spoil), gang, flaw);
    }
}

#[test]
fn a_slice_must_reach_the_pods_volumes() {
    let zone = json!({ "key": ZONE, "operator": "In", "values": ["a"] });
    let affinity = json!({ "required": { "nodeSelectorTerms": [{ "matchExpressions": [zone] }] } });
    let volumes = [
        json!({ "metadata": { "name": "disk" }, "spec": { "nodeAffinity": affinity } }),
        json!({ "metadata": { "name": "disk", "labels": { ZONE: "c__a" } }, "spec": {} }),
    ];
    let mount = json!([{ "name": "data", "persistentVolumeClaim": { "claimName": "data" } }]);
    for volume in volumes {
        let mut nodes = nodes::pools("p", 2, SHAPE);
        for (number, node) in nodes.iter_mut().enumerate() {
            node.label(ZONE, if number < 4 { "b" } else { "a" });
        }
        let mut scene = Scene::new(&nodes);
        scene.show::<wire::PersistentVolume>(&volume);
        scene.show::<wire::PersistentVolumeClaim>(&json!({
            "metadata": { "name": "data", "namespace": "default" },
            "spec": { "volumeName": "disk" },
        }));
        let gang = |name: &str| outsider(name, SHAPE).pod_spec(&json!({ "volumes": mount }));
        assert_passed_over(scene, gang, "cannot reach the pod's volumes");
    }
}

/// A required affinity or anti-affinity, by node pool, to pods with this `role`.
fn affinity(kind: &str, role: &str) -> Value {
    let term =
        json!({ "labelSelector": { "matchLabels": { "role": role } }, "topologyKey": NODE_POOL });
    json!({ "affinity": { kind: { "requiredDuringSchedulingIgnoredDuringExecution": [term] } } })
}

#[test]
fn required_pod_affinity_counts_in_both_directions() {
    let none = json!({});
    let cases = [
        ("p1-2", &none, &affinity("podAffinity", "cache")),
        ("p0-2", &none, &affinity("podAntiAffinity", "cache")),
        ("p0-2", &affinity("podAntiAffinity", "worker"), &none),
    ];
    for (host, theirs, ours) in cases {
        let mut scene = with_last_host_of_p0(|node| node);
        let cache = Workload::cpu_pod("cache", "1").label("role", "cache").pod_spec(theirs);
        scene.show::<wire::Pod>(&cache.pod_spec(&json!({ "nodeName": host })).pod(0));
        let gang = |name: &str| outsider(name, SHAPE).label("role", "worker").pod_spec(ours);
        assert_passed_over(scene, gang, "pod affinity or anti-affinity");
    }
}

#[test]
fn without_preemption_a_host_that_a_lower_priority_fills_is_short() {
    let policy = Policy { preemption: false, ..Policy::default() };
    let mut scene = Scene::with_policy(&nodes::pools("p", 2, SHAPE), policy);
    let filler = Workload::cpu_pod("filler", "1000").pod_spec(&json!({ "nodeName": "p0-3" }));
    scene.show::<wire::Pod>(&filler.pod(0));
    let gang = |name: &str| urgent(outsider(name, SHAPE)).limit("cpu", "2");
    assert_passed_over(scene, gang, "short of CPU");
}
