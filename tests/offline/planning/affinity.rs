//! Every member's pod affinity counts, against the whole slice and against the other members.

use serde_json::{Value, json};
use slicekeeper::{planner::Reason, translate::wire};

use super::{Scene, outsider, urgent};
use crate::support::{
    Shape, Workload, nodes,
    shape::{NODE_POOL, SLICE},
};

const SHAPE: Shape = Shape::v6e("2x4");
const NEAR: &str = "podAffinity";
const APART: &str = "podAntiAffinity";

/// Gives pods one required term for each of these labels.
fn with(gang: &Workload, kind: &str, domain: &str, labels: &[(&str, &str)]) -> Workload {
    let term = |&(key, value): &(&str, &str)| json!({ "labelSelector": { "matchLabels": { key: value } }, "topologyKey": domain });
    let terms: Vec<Value> = labels.iter().map(term).collect();
    let required = json!({ "requiredDuringSchedulingIgnoredDuringExecution": terms });
    gang.clone().pod_spec(&json!({ "affinity": { kind: required } }))
}

fn add_neighbour(scene: &mut Scene, neighbour: Workload, host: &str) {
    scene.show::<wire::Pod>(&neighbour.pod_spec(&json!({ "nodeName": host })).pod(0));
}

#[track_caller]
fn assert_nothing_binds(scene: &mut Scene, gang: &Workload, flaw: &str) {
    scene.pass(5);
    assert_eq!(scene.hosts(gang), [""; 0]);
    let reason = scene.told(gang, Reason::WaitingForSlice).unwrap();
    assert!(reason.contains(flaw), "{reason}");
}

#[test]
fn an_affinity_that_only_the_second_pod_has_holds_back_the_first() {
    let (mut scene, gang) = (Scene::new(&nodes::pool("p", SHAPE)), outsider("gang", SHAPE));
    scene.add_pods(&gang, 0..1);
    scene.add_pods(&with(&gang, NEAR, NODE_POOL, &[("role", "cache")]), 1..2);
    assert_nothing_binds(&mut scene, &gang, "pod affinity");

    add_neighbour(&mut scene, Workload::cpu_pod("cache", "1").label("role", "cache"), "p-0");
    scene.pass(5);
    assert!(scene.runs(&gang));
}

#[test]
fn the_last_of_many_unlike_pods_counts_too() {
    let shape = Shape::tpu7x("4x4x4");
    let (mut scene, gang) = (Scene::new(&nodes::cube("c", "block")), outsider("gang", shape));
    for index in 0..16 {
        let millis = if index == 9 { 100_000_000 } else { index + 1 };
        scene.add_pods(&gang.clone().limit("cpu", format!("{millis}m")), index..index + 1);
    }
    assert_nothing_binds(&mut scene, &gang, "short of CPU");
}

#[test]
fn a_neighbour_that_repels_only_the_second_pod_holds_back_the_first() {
    let (mut scene, gang) = (Scene::new(&nodes::pool("p", SHAPE)), outsider("gang", SHAPE));
    let hermit = with(&Workload::cpu_pod("hermit", "1"), APART, NODE_POOL, &[("role", "loud")]);
    add_neighbour(&mut scene, hermit, "p-0");
    scene.add_pods(&gang, 0..1);
    scene.add_pods(&gang.clone().label("role", "loud"), 1..2);
    assert_nothing_binds(&mut scene, &gang, "pod affinity");
}

#[test]
fn one_pod_must_meet_all_the_terms() {
    let (mut scene, low) = (Scene::new(&nodes::pool("p", SHAPE)), outsider("low", SHAPE));
    scene.run(&low);
    for key in ["a", "b"] {
        add_neighbour(&mut scene, Workload::cpu_pod(key, "1").label(key, "yes"), "p-0");
    }
    let gang =
        with(&urgent(outsider("gang", SHAPE)), NEAR, NODE_POOL, &[("a", "yes"), ("b", "yes")]);
    scene.refuse(&gang);
    assert!(scene.runs(&low));

    let both = Workload::cpu_pod("both", "1").label("a", "yes").label("b", "yes");
    add_neighbour(&mut scene, both, "p-1");
    scene.pass(5);
    assert!(scene.runs(&gang));
}

#[test]
fn a_gang_does_not_evict_the_pods_that_it_must_be_near() {
    let mut scene = Scene::new(&nodes::pool("p", SHAPE));
    let low = outsider("low", SHAPE).label("role", "cache");
    scene.run(&low);
    scene.refuse(&with(&urgent(outsider("gang", SHAPE)), NEAR, NODE_POOL, &[("role", "cache")]));
    assert!(scene.runs(&low));
}

#[test]
fn pods_that_attract_each_other_need_a_slice_within_one_domain() {
    let gang = outsider("gang", Shape::tpu7x("4x4x8"));
    let together = |domain| with(&gang, NEAR, domain, &[("app", "gang")]);
    for pods in [1, 32] {
        let mut scene = Scene::new(&nodes::cubes("b", 2));
        scene.add_pods(&together(NODE_POOL), 0..pods);
        assert_nothing_binds(&mut scene, &gang, "affinity to each other");
    }
    for domain in [SLICE, "cloud.google.com/gce-topology-block"] {
        Scene::new(&nodes::cubes("b", 2)).run(&together(domain));
    }
}

#[test]
fn a_pod_may_be_attracted_to_another_member() {
    let (mut scene, gang) = (Scene::new(&nodes::pool("p", SHAPE)), outsider("gang", SHAPE));
    scene.add_pods(&gang.clone().label("role", "leader"), 0..1);
    scene.submit_pods(&with(&gang, NEAR, NODE_POOL, &[("role", "leader")]), 1..2);
    assert!(scene.runs(&gang));
}

#[test]
fn pods_that_repel_each_other_need_a_domain_each() {
    let gang = outsider("gang", SHAPE);
    let mut scene = Scene::new(&nodes::pool("p", SHAPE));
    scene.add_pods(&with(&gang, APART, NODE_POOL, &[("app", "gang")]), 0..2);
    assert_nothing_binds(&mut scene, &gang, "pod affinity");

    let by_host = with(&gang, APART, "kubernetes.io/hostname", &[("app", "gang")]);
    Scene::new(&nodes::pool("p", SHAPE)).run(&by_host);
}

#[test]
fn replicas_that_attract_each_other_get_slices_in_one_domain() {
    let mut hosts = nodes::pools("p", 3, SHAPE);
    for (nth, host) in hosts.iter_mut().enumerate() {
        host.label("zone", if nth / 2 == 1 { "a" } else { "b" });
    }
    let mut scene = Scene::new(&hosts);
    let replicas = Workload::job_set("set", SHAPE, 2);
    for replica in &replicas {
        let own = [("jobset.sigs.k8s.io/jobset-name", "set")];
        scene.add_pods(&with(replica, NEAR, "zone", &own), 0..2);
    }
    scene.pass(5);
    assert_eq!([scene.pools(&replicas[0]), scene.pools(&replicas[1])], [["p0"], ["p2"]]);
}
