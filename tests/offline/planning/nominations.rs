//! The hosts that kube-scheduler is told to try first.

use std::{collections::BTreeSet, time::Duration};

use serde_json::json;

use super::{Scene, outsider, scheduled_by};
use crate::support::{Node, Shape, Workload, nodes};

const SHAPE: Shape = Shape::v6e("4x4");
const SLICE: [&str; 4] = ["p-0", "p-1", "p-2", "p-3"];

/// One slice among this many other nodes, and a gang that has claimed it.
fn scene(others: usize) -> (Scene, Workload) {
    let mut fleet = nodes::pool("p", SHAPE);
    fleet.extend((0..others).map(|nth| Node::plain(&format!("cpu-{nth}"))));
    let (mut scene, gang) =
        (Scene::new(&fleet), scheduled_by("slicekeeper", outsider("gang", SHAPE)));
    scene.submit(&gang);
    (scene, gang)
}

/// By pod, with "" for none.
fn nominations(scene: &Scene, gang: &Workload) -> Vec<String> {
    scene.pods_of(gang).iter().map(|pod| pod.text("/status/nominatedNodeName").to_owned()).collect()
}

#[test]
fn once_the_whole_slice_has_been_offered_each_other_member_gets_a_host_of_its_own() {
    let (mut scene, gang) = scene(500);
    assert_eq!(nominations(&scene, &gang), [""; 4]);

    let first = scene.offer(&gang, 0, &SLICE);
    let others = nominations(&scene, &gang).split_off(1);
    assert_eq!(first.len(), 1);
    assert_eq!(first.iter().chain(&others).map(|it| &**it).collect::<BTreeSet<_>>(), SLICE.into());
    // The scheduler may ask before it has seen the nomination, or after.
    assert_eq!(scene.offer(&gang, 1, &SLICE), others[..1]);
    assert_eq!(scene.offer(&gang, 2, &[&others[1]]), others[1..2]);
}

#[test]
fn a_reply_waits_for_the_nominations_but_not_for_long() {
    let (mut scene, gang) = scene(500);
    let pod = scene.planner.inventory().worker(scene.pods_of(&gang)[0].uid()).unwrap().clone();
    scene.planner.filter(&pod, &SLICE, scene.now);
    assert!(scene.planner.is_nominating(&pod, scene.now));
    assert!(!scene.planner.is_nominating(&pod, scene.now + Duration::from_millis(100)));

    let asked = scene.now;
    scene.pass(2);
    assert!(!scene.planner.is_nominating(&pod, asked));
}

#[test]
fn a_small_fleet_is_spared_the_writes() {
    let (mut scene, gang) = scene(10);
    assert_eq!(scene.offer(&gang, 0, &SLICE), SLICE);
    assert_eq!(nominations(&scene, &gang), [""; 4]);
}

#[test]
fn a_gang_that_loses_its_slice_shows_to_the_autoscaler_and_moves_with_the_same_pods() {
    let (mut scene, gang) = scene(500);
    scene.offer(&gang, 0, &SLICE);
    scene.patch_node("p-3", &json!({ "spec": { "unschedulable": true } }));
    scene.pass(2);
    assert_eq!(nominations(&scene, &gang), [""; 4]);

    scene.add_nodes(&nodes::pool("q", SHAPE));
    scene.pass(15);
    assert_eq!(scene.offer(&gang, 1, &["p-0", "q-0", "q-1", "q-2", "q-3"]), ["q-0"]);
}

#[test]
fn a_nomination_that_the_scheduler_has_cleared_is_not_made_again() {
    let (mut scene, gang) = scene(500);
    scene.offer(&gang, 0, &SLICE);
    scene.pass(1);
    let pod = &scene.pods_of(&gang)[1];
    let host = pod.text("/status/nominatedNodeName");
    scene.patch_pod(pod.uid(), &json!({ "status": { "nominatedNodeName": null } }));
    scene.pass(2);
    assert_eq!(nominations(&scene, &gang)[1], "");
    assert_eq!(scene.offer(&gang, 1, &SLICE), [host]);
}

#[test]
fn a_new_decider_withdraws_nominations_that_keep_a_slice_from_being_offered() {
    let (mut scene, gang) = scene(500);
    let first = scene.offer(&gang, 0, &SLICE);
    scene.restart();
    scene.pass(1);
    assert!(scene.offer(&gang, 0, &[&first[0]]).is_empty());
    assert_eq!(nominations(&scene, &gang), [""; 4]);
    assert_eq!(scene.offer(&gang, 0, &SLICE).len(), 1);
}
