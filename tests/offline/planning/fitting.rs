//! One host that doesn't suit a pod rules out its whole slice.

use serde_json::{Value, json};
use slicekeeper::translate::wire;

use super::{Scene, outsider};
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

#[test]
fn pods_return_to_the_hosts_of_their_local_volumes() {
    let (mut scene, gang) = (with_last_host_of_p0(|node| node), outsider("gang", SHAPE));
    let hosts = ["p1-2", "p1-0", "p1-3", "p1-1"];
    for (index, host) in hosts.into_iter().enumerate() {
        let only = json!({ "key": "kubernetes.io/hostname", "operator": "In", "values": [host] });
        let terms = json!({ "nodeSelectorTerms": [{ "matchExpressions": [only] }] });
        let metadata = json!({ "name": host, "namespace": "default" });
        let volume =
            json!({ "metadata": metadata, "spec": { "nodeAffinity": { "required": terms } } });
        scene.show::<wire::PersistentVolume>(&volume);
        let claim = json!({ "metadata": metadata, "spec": { "volumeName": host } });
        scene.show::<wire::PersistentVolumeClaim>(&claim);
        let mount = json!([{ "name": "data", "persistentVolumeClaim": { "claimName": host } }]);
        scene.add_pods(&gang.clone().pod_spec(&json!({ "volumes": mount })), index..index + 1);
    }
    scene.pass(5);
    assert_eq!(scene.hosts(&gang), hosts);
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
