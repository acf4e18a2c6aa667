//! Volumes tie pods to hosts, and can keep a pod on its way for minutes.

use std::time::Duration;

use serde_json::json;
use slicekeeper::{
    planner::{Policy, Reason},
    translate::wire,
};

use super::{Scene, outsider, scheduled_by};
use crate::support::{Shape, Workload, nodes};

const SHAPE: Shape = Shape::v6e("2x4");

fn mounting(gang: &Workload, claim: &str) -> Workload {
    let mount = json!({ "name": "data", "persistentVolumeClaim": { "claimName": claim } });
    gang.clone().pod_spec(&json!({ "volumes": [mount] }))
}

/// Adds one pod of a gang, with a local volume on `host`.
fn add_tied_pod(scene: &mut Scene, gang: &Workload, index: usize, host: &str) {
    let only = json!({ "key": "kubernetes.io/hostname", "operator": "In", "values": [host] });
    let terms = json!({ "nodeSelectorTerms": [{ "matchExpressions": [only] }] });
    let name = format!("{}-{index}", gang.name);
    let metadata = json!({ "name": name, "namespace": "default" });
    let volume = json!({ "metadata": metadata, "spec": { "nodeAffinity": { "required": terms } } });
    scene.show::<wire::PersistentVolume>(&volume);
    let claim = json!({ "metadata": metadata, "spec": { "volumeName": name } });
    scene.show::<wire::PersistentVolumeClaim>(&claim);
    scene.add_pods(&mounting(gang, &name), index..index + 1);
}

#[test]
fn pods_return_to_the_hosts_of_their_local_volumes() {
    let shape = Shape::v6e("4x4");
    let (mut scene, gang) = (Scene::new(&nodes::pools("p", 2, shape)), outsider("gang", shape));
    let hosts = ["p1-2", "p1-0", "p1-3", "p1-1"];
    for (index, host) in hosts.into_iter().enumerate() {
        add_tied_pod(&mut scene, &gang, index, host);
    }
    scene.pass(5);
    assert_eq!(scene.hosts(&gang), hosts);
}

#[test]
fn a_pod_without_a_volume_is_not_pinned_to_the_host_that_another_needs() {
    let (mut scene, gang) = (Scene::new(&nodes::pool("p", SHAPE)), outsider("gang", SHAPE));
    scene.add_pods(&gang, 0..1);
    add_tied_pod(&mut scene, &gang, 1, "p-0");
    scene.pass(5);
    assert_eq!(scene.hosts(&gang), ["p-1", "p-0"]);
}

#[test]
fn nor_is_it_passed_to_that_host() {
    let mut scene = Scene::new(&nodes::pool("p", SHAPE));
    let gang = scheduled_by("slicekeeper", outsider("gang", SHAPE));
    scene.add_pods(&gang, 0..1);
    add_tied_pod(&mut scene, &gang, 1, "p-0");
    assert_eq!(scene.offer(&gang, 0, &["p-0", "p-1"]), ["p-1"]);
    assert_eq!(scene.offer(&gang, 1, &["p-0"]), ["p-0"]);
}

#[test]
fn two_pods_that_need_the_same_host_get_no_slice() {
    let (mut scene, gang) = (Scene::new(&nodes::pool("p", SHAPE)), outsider("gang", SHAPE));
    (0..2).for_each(|index| add_tied_pod(&mut scene, &gang, index, "p-0"));
    scene.pass(5);
    assert!(scene.hosts(&gang).is_empty());
    assert!(scene.told(&gang, Reason::WaitingForSlice).unwrap().ends_with("the pod's volumes"));
}

#[test]
fn local_volumes_choose_the_cubes_of_a_larger_slice() {
    let mut scene = Scene::new(&nodes::cubes("b", 3));
    let gang = outsider("gang", Shape::tpu7x("4x4x8"));
    for index in 0..32 {
        add_tied_pod(&mut scene, &gang, index, &format!("b-c{}-{}", 1 + index / 16, index % 16));
    }
    scene.pass(5);
    assert_eq!(scene.pools(&gang), ["b-c1", "b-c2"]);
}

fn show_unbound(scene: &mut Scene, claim: &str) {
    let claim = json!({ "metadata": { "name": claim, "namespace": "default" }, "spec": {} });
    scene.show::<wire::PersistentVolumeClaim>(&claim);
}

/// A gang whose first pod kube-scheduler has assumed, and will bind once its volume is made.
fn provisioning(gang: Workload, claim: &str) -> (Scene, Workload) {
    let mut scene = Scene::new(&nodes::cube("c", "block"));
    show_unbound(&mut scene, claim);
    let gang = scheduled_by("slicekeeper", gang);
    scene.submit(&gang);
    assert_eq!(scene.offer(&gang, 0, &["c-0", "c-1"]), ["c-0", "c-1"]);
    (scene, gang)
}

#[test]
fn a_slice_stays_while_volumes_are_provisioned_also_across_a_restart() {
    let gang = outsider("gang", Shape::tpu7x("2x2x2"));
    let ephemeral = json!({ "volumes": [{ "name": "scratch", "ephemeral": {} }] });
    for (gang, claim) in
        [(mounting(&gang, "data"), "data"), (gang.pod_spec(&ephemeral), "gang-0-1-scratch")]
    {
        let (mut scene, gang) = provisioning(gang, claim);
        scene.pass(270);
        scene.restart();
        show_unbound(&mut scene, claim);
        scene.pass(270);
        assert!(scene.has_slice(&scene.formed[0].name) && scene.formed.len() == 1);
        assert_eq!(scene.told(&gang, Reason::PlacementFailed), None);
    }
}

#[test]
fn a_claim_lapses_once_the_scheduler_has_given_up_on_the_volumes() {
    let (mut scene, gang) =
        provisioning(mounting(&outsider("gang", Shape::tpu7x("2x2x2")), "data"), "data");
    scene.pass(120);
    scene.offer(&gang, 0, &["c-0", "c-1"]);
    scene.pass(1);
    assert!(scene.told(&gang, Reason::PlacementFailed).is_some());
}

#[test]
fn a_pinned_pod_gets_as_long_for_its_volumes_as_kube_scheduler_gives_it() {
    let policy = Policy { bind_timeout: Duration::from_secs(12), ..Policy::default() };
    let mut scene = Scene::with_policy(&nodes::pool("p", SHAPE), policy);
    let job = Workload::job("job", SHAPE).patch(&json!({ "spec": { "backoffLimit": 6 } }));
    let job = mounting(&job, "data");
    scene.run(&job);
    let unbound = json!({ "spec": { "nodeName": null }, "status": null });
    scene.patch_pod(scene.running(&job)[0].uid(), &unbound);
    for (time, is_evicted) in [("00:09", false), ("00:11", true)] {
        scene.skip_to(time);
        assert_eq!(scene.told(&job, Reason::PlacementFailed).is_some(), is_evicted, "at {time}");
    }
}

#[test]
fn replicas_that_start_together_each_return_to_their_own_volumes() {
    let mut scene = Scene::new(&nodes::pools("p", 2, SHAPE));
    let replicas = Workload::job_set("set", SHAPE, 2);
    for (replica, host) in replicas.iter().zip(["p1-0", "p0-1"]) {
        add_tied_pod(&mut scene, replica, 0, host);
    }
    scene.pass(5);
    assert_eq!([scene.hosts(&replicas[0]), scene.hosts(&replicas[1])], [["p1-0"], ["p0-1"]]);
}

#[test]
fn a_pod_whose_volume_is_on_a_broken_host_holds_up_no_other_replacement() {
    let (shape, mut hosts) = (Shape::v6e("4x4"), nodes::pool("p", Shape::v6e("4x4")));
    let (mut scene, gang) =
        (Scene::new(&hosts), scheduled_by("slicekeeper", outsider("gang", shape)));
    scene.add_pods(&gang, 0..1);
    scene.bind(&gang, 0, "p-0");
    scene.show::<wire::Node>(&hosts[1].ready(false).0);
    add_tied_pod(&mut scene, &gang, 1, "p-1");
    add_tied_pod(&mut scene, &gang, 2, "p-2");
    assert_eq!(scene.offer(&gang, 2, &["p-2"]), ["p-2"]);
}
