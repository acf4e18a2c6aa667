//! Things that look like a reason to evict and are none, and what an eviction leaves held.

use std::time::Duration;

use serde_json::json;
use slicekeeper::{
    model::Change,
    planner::{Policy, Reason, Wait},
    translate::wire,
};

use super::{Scene, at, outsider, urgent};
use crate::support::{Node, Shape, Workload, nodes};

const SHAPE: Shape = Shape::v6e("2x4");

/// A Job that would recreate its evicted pods.
fn retrying_job(shape: Shape) -> Workload {
    Workload::job("job", shape).patch(&json!({ "spec": { "backoffLimit": 6 } }))
}

/// A gang with only its first pod, whose eviction for being incomplete has just been refused.
fn refused_eviction(nodes: &[Node], shape: Shape) -> (Scene, Workload) {
    let policy = Policy { evict_incomplete: true, ..Policy::default() };
    let (mut scene, job) = (Scene::with_policy(nodes, policy), retrying_job(shape));
    scene.submit_pods(&job, 0..1);
    scene.refuses_evictions = true;
    scene.skip_to("00:11");
    (scene, job)
}

#[test]
fn a_label_that_renames_the_slice_under_a_running_gang() {
    let (mut scene, job) = (Scene::new(&nodes::pool("p", SHAPE)), retrying_job(SHAPE));
    scene.run(&job);
    for node in nodes::sub_sliced_pool("p", SHAPE, &["2x4"]) {
        scene.show::<wire::Node>(&node.0);
        scene.pass(5);
    }
    assert!(scene.runs(&job));
    scene.refuse(&outsider("other", SHAPE));
}

#[test]
fn a_preemptor_whose_volume_claim_does_not_exist() {
    let (mut scene, victim) = (Scene::new(&nodes::pool("p", SHAPE)), outsider("victim", SHAPE));
    scene.run(&victim);
    let mount = json!([{ "name": "data", "persistentVolumeClaim": { "claimName": "data" } }]);
    let preemptor = urgent(outsider("preemptor", SHAPE)).pod_spec(&json!({ "volumes": mount }));
    scene.refuse(&preemptor);
    assert!(scene.runs(&victim));

    let unbound = json!({ "metadata": { "name": "data", "namespace": "default" }, "spec": {} });
    scene.show::<wire::PersistentVolumeClaim>(&unbound);
    scene.pass(5);
    assert!(scene.runs(&preemptor));
}

#[test]
fn slices_that_can_no_longer_be_listed() {
    let mut scene = Scene::new(&nodes::cube("c", "block"));
    let gang = outsider("gang", Shape::tpu7x("2x2x2"));
    scene.run(&gang);
    scene.planner.apply(Change::SliceApi(false));
    scene.planner.apply(Change::Slice(scene.formed[0].name.as_str().into(), None));
    scene.pass(5);
    assert!(scene.runs(&gang));
}

#[test]
fn a_pinned_pod_that_the_scheduler_has_not_got_to_unless_it_never_does() {
    let mut scene = Scene::new(&nodes::pool("p", SHAPE));
    let job = retrying_job(SHAPE);
    scene.run(&job);
    let unbound = json!({ "spec": { "nodeName": null }, "status": null });
    scene.patch_pod(scene.running(&job)[0].uid(), &unbound);
    for (time, is_evicted) in [("00:09", false), ("00:11", true)] {
        scene.skip_to(time);
        assert_eq!(scene.told(&job, Reason::PlacementFailed).is_some(), is_evicted, "at {time}");
    }
}

#[test]
fn a_gang_keeps_its_slice_until_its_eviction_has_taken_effect() {
    let whole = Shape::v6e("4x4");
    let mut hosts = nodes::sub_sliced_pool("p", whole, &["2x4"]);
    let mut scene = Scene::new(&hosts);
    let job = retrying_job(whole);
    scene.submit_pods(&job, 0..1);
    let leader = scene.running(&job).remove(0);
    scene.patch_pod(leader.uid(), &json!({ "spec": { "nodeName": null }, "status": null }));
    let half = outsider("half", SHAPE).inside("4x4");
    scene.refuse(&half);

    scene.refuses_evictions = true;
    scene.patch_node("p-0", &hosts[0].ready(false).0);
    scene.pass(5);
    assert!(scene.told(&job, Reason::PlacementFailed).is_some());
    assert!(scene.hosts(&half).is_empty());

    scene.refuses_evictions = false;
    scene.pass(5);
    assert_eq!(scene.hosts(&half), ["p-2", "p-3"]);
}

#[test]
fn a_gang_that_is_evicted_for_being_incomplete_gets_no_second_slice_meanwhile() {
    let (mut scene, job) = refused_eviction(&nodes::pools("p", 2, SHAPE), SHAPE);

    scene.submit_pods(&job, 1..2);
    assert_eq!(scene.hosts(&job), ["p0-0"]);
    let reason = scene.told(&job, Reason::WaitingForSlice).unwrap();
    assert!(reason.ends_with(&Wait::Displaced.to_string()), "{reason}");
}

#[test]
fn a_terminating_member_does_not_draw_an_evicted_gang_back() {
    let (whole, policy) =
        (Shape::v6e("4x4"), Policy { evict_incomplete: true, ..Policy::default() });
    let mut scene = Scene::with_policy(&nodes::pools("p", 2, whole), policy);
    let job = retrying_job(whole);
    scene.submit_pods(&job, 0..2);
    let stuck = json!({ "metadata": { "deletionTimestamp": at("00:01") } });
    scene.patch_pod(scene.running(&job)[1].uid(), &stuck);
    scene.skip_to("00:11");

    scene.submit_pods(&job, 0..1);
    assert_eq!(scene.hosts(&job), ["p0-1", "p1-0"]);
}

#[test]
fn an_eviction_that_stays_refused_is_called_off() {
    // The budget can't recover until the missing pod runs.
    let (mut scene, job) = refused_eviction(&nodes::pools("p", 2, SHAPE), SHAPE);
    scene.submit_pods(&job, 1..2);

    scene.skip_to("00:13");
    assert_eq!(scene.hosts(&job), ["p0-0", "p0-1"]);
    assert!(scene.told(&job, Reason::PlacementFailed).unwrap().contains("called off"));
    scene.refuses_evictions = false;
    scene.pass(5);
    assert!(scene.runs(&job));
}

#[test]
fn a_reservation_does_not_count_on_a_slice_that_is_closed_for_an_eviction() {
    let (whole, policy) =
        (Shape::v6e("4x4"), Policy { evict_incomplete: true, ..Policy::default() });
    let mut scene = Scene::with_policy(&nodes::sub_sliced_pool("p", whole, &["2x4"]), policy);
    let job = retrying_job(whole);
    scene.submit_pods(&job, 0..1);
    scene.reserve("half", SHAPE, &json!({}));
    scene.refuses_evictions = true;
    scene.skip_to("00:11");
    assert_eq!(scene.usage("half").available, 0);

    scene.refuses_evictions = false;
    scene.pass(5);
    assert_eq!(scene.usage("half").available, 1);
}

#[test]
fn a_gang_whose_eviction_was_called_off_is_not_taken_to_have_run_whole() {
    let whole = Shape::v6e("4x4");
    let mut scene = Scene::new(&nodes::pool("p", whole));
    let job = retrying_job(whole);
    let pin_in_vain = |scene: &mut Scene| {
        scene.submit_pods(&job, 1..2);
        let pod = scene.running(&job).remove(1);
        scene.patch_pod(pod.uid(), &json!({ "spec": { "nodeName": null }, "status": null }));
        pod
    };
    scene.submit_pods(&job, 0..1);
    let stuck = pin_in_vain(&mut scene);
    scene.refuses_evictions = true;
    scene.skip_to("00:11");
    scene.patch_pod(stuck.uid(), &json!({ "status": { "phase": "Failed" } }));
    scene.skip_to("00:13");

    pin_in_vain(&mut scene);
    scene.refuses_evictions = false;
    scene.skip_to("00:24");
    assert!(scene.hosts(&job).is_empty());
}

#[test]
fn an_eviction_stands_if_there_is_no_slice_to_take_back() {
    let (mut scene, job) = refused_eviction(&nodes::cube("c", "block"), Shape::tpu7x("2x2x2"));
    scene.remove_slice(&scene.formed[0].name.clone());
    scene.skip_to("00:13");
    assert_eq!(scene.hosts(&job).len(), 1);

    scene.refuses_evictions = false;
    scene.pass(5);
    assert!(scene.hosts(&job).is_empty());
}

#[test]
fn a_job_that_an_eviction_would_fail_is_only_reported() {
    let exits = |action, operator, code| json!({ "action": action, "onExitCodes": { "operator": operator, "values": [code] } });
    let disrupted = json!([{ "type": "DisruptionTarget", "status": "True" }]);
    let ignore = json!({ "action": "Ignore", "onPodConditions": disrupted });
    for (rules, is_evicted) in [
        (json!([exits("FailJob", "In", 143), ignore]), false),
        (json!([exits("FailIndex", "In", 137), ignore]), false),
        (json!([exits("FailJob", "NotIn", 143), ignore]), false),
        (json!([exits("Count", "In", 143), ignore]), false),
        (json!([exits("FailJob", "In", 42), ignore]), true),
        (json!([ignore, exits("FailJob", "In", 143)]), true),
    ] {
        let mut scene = Scene::new(&nodes::pool("p", SHAPE));
        let spec = json!({ "spec": { "backoffLimit": 0, "podFailurePolicy": { "rules": rules } } });
        let job = Workload::job("job", SHAPE).patch(&spec);
        scene.submit_pods(&job, 0..1);
        let unbound = json!({ "spec": { "nodeName": null }, "status": null });
        scene.patch_pod(scene.running(&job)[0].uid(), &unbound);
        scene.skip_to("00:11");
        assert!(scene.told(&job, Reason::PlacementFailed).is_some());
        assert_eq!(scene.pods_of(&job).is_empty(), is_evicted, "{rules}");
    }
}

#[test]
fn time_in_which_the_cluster_could_not_be_seen() {
    let policy = Policy { evict_incomplete: true, ..Policy::default() };
    let (mut scene, job) =
        (Scene::with_policy(&nodes::pool("p", SHAPE), policy), retrying_job(SHAPE));
    scene.submit_pods(&job, 0..1);
    scene.planner.pause_timers(Duration::from_mins(10));
    for (time, pods) in [("00:11", 1), ("00:21", 0)] {
        scene.skip_to(time);
        assert_eq!(scene.hosts(&job).len(), pods, "at {time}");
    }
}

#[test]
fn nor_does_that_time_count_against_a_slice_that_is_forming() {
    let mut scene = Scene::new(&nodes::cube("c", "block"));
    scene.outcome = "ACTIVATING";
    let gang = outsider("gang", Shape::tpu7x("2x2x2"));
    scene.submit(&gang);
    scene.planner.pause_timers(Duration::from_mins(10));
    scene.skip_to("00:11");
    assert_eq!(scene.told(&gang, Reason::SliceFailed), None);
}
