//! Namespaces that are not ours, and those that become so.

use serde_json::{Value, json};
use slicekeeper::{
    model::names::ours,
    planner::{Policy, Reason},
};

use super::{Scene, at, outsider, scheduled_by, urgent};
use crate::support::{Object, Shape, Workload, nodes};

/// Two hosts.
const SHAPE: Shape = Shape::v6e("2x4");
const HOLD_ON_P0: &str = r#"{"version":1,"claims":[{"replica":0,"part":0,"accelerator":"tpu-v6e-slice","topology":"2x4","chipsPerHost":4,"slice":{"pool":"p0"}}]}"#;

fn selected() -> Value {
    json!({ "tpu": "whole" })
}

fn selecting() -> Policy {
    let selector = serde_json::from_value(json!({ "matchLabels": selected() })).unwrap();
    Policy { namespaces: Some(selector), ..Policy::default() }
}

fn observing() -> Policy {
    Policy { namespaces: None, ..Policy::default() }
}

/// The namespace `default` is selected, and `legacy` is not.
fn scene(pools: usize, policy: Policy) -> Scene {
    let mut scene = Scene::with_policy(&nodes::pools("p", pools, SHAPE), policy);
    scene.label_namespace("default", &selected());
    scene.label_namespace("legacy", &json!({}));
    scene.pass(1);
    scene
}

fn legacy(name: &str) -> Workload {
    outsider(name, SHAPE).namespace("legacy")
}

fn has_marks(scene: &Scene, gang: &Workload) -> bool {
    let is_marked = |pod: &Object| ours::PROTECTED.iter().any(|it| pod.annotation(it).is_some());
    scene.pods_of(gang).iter().any(is_marked)
}

#[test]
fn pods_outside_are_let_through_take_their_hosts_and_are_never_preempted() {
    let mut scene = scene(1, selecting());
    let (gated, asking) = (legacy("gated"), scheduled_by(ours::NAME, legacy("asking")));
    scene.submit(&gated);
    assert!(!scene.pods_of(&gated).iter().any(Object::is_gated) && !has_marks(&scene, &gated));
    scene.submit(&asking);
    assert_eq!(scene.offer(&asking, 0, &["p0-1", "other"]), ["p0-1", "other"]);

    scene.bind(&asking, 0, "p0-1");
    scene.refuse(&urgent(outsider("urgent", SHAPE)));
    assert_eq!(scene.hosts(&asking), ["p0-1"]);
}

#[test]
fn a_pod_that_was_refused_is_tried_again_when_its_namespace_leaves() {
    for labels in [json!({}), json!({ "tpu": "whole", ours::IGNORE: "true" })] {
        let mut scene = scene(0, selecting());
        let gang = scheduled_by(ours::NAME, outsider("gang", SHAPE));
        scene.submit(&gang);
        assert!(scene.offer(&gang, 0, &["other"]).is_empty());
        assert_eq!(scene.pods_of(&gang)[0].annotation(ours::WAKE), None);

        scene.label_namespace("default", &labels);
        scene.pass(1);
        assert!(scene.pods_of(&gang)[0].annotation(ours::WAKE).is_some(), "{labels}");
    }
}

#[test]
fn a_gate_stays_on_while_its_namespaces_label_may_be_on_its_way() {
    let (mut scene, gang) = (scene(1, selecting()), legacy("gang"));
    scene.add_pods(&gang, 0..2);
    scene.pass(2);
    scene.label_namespace("legacy", &selected());
    scene.pass(5);
    assert_eq!(scene.pools(&gang), ["p0"]);
}

#[test]
fn an_observer_asks_for_nothing() {
    let mut scene = scene(1, observing());
    let gang = outsider("gang", SHAPE).annotation(ours::MAX_WAIT, "0");
    scene.reserve("booked", SHAPE, &json!({ "end": at("01:00") }));
    scene.submit(&gang.clone().annotation(ours::HOLD, HOLD_ON_P0));
    let before = scene.pods_of(&gang);
    assert!(before.iter().all(|pod| pod.is_gated() && pod.annotation(ours::HOLD).is_some()));
    scene.planner.tick(scene.now);
    assert!(scene.planner.take_outbox().actions.is_empty());
    assert_eq!(scene.told(&gang, Reason::WaitingForSlice), None);
}

#[test]
fn a_hold_forged_outside_or_under_an_observer_never_jumps_the_queue() {
    // However soon the decider changes, and even if the forgery can't be removed.
    let moments = (0..6).flat_map(|seconds| [(seconds, false), (seconds, true)]);
    for (before, (seconds, is_denied)) in
        moments.flat_map(|it| [(observing(), it), (selecting(), it)])
    {
        let mut scene = scene(0, before);
        let [honest, forger] = [outsider("honest", SHAPE), legacy("forger")];
        let forger = scheduled_by(ours::NAME, forger).annotation(ours::HOLD, HOLD_ON_P0);
        scene.denial = is_denied.then_some(("forger", None));
        scene.submit(&honest);
        scene.submit(&forger);

        scene.restart_with(Policy::default());
        scene.pass(seconds);
        scene.add_nodes(&nodes::pool("p0", SHAPE));
        scene.restart();
        scene.pass(10);
        assert!(scene.runs(&honest), "after {seconds} s");
        assert_eq!(has_marks(&scene, &forger), is_denied);
        assert_eq!(scene.planner.guarded().is_some(), is_denied);
    }
}

#[test]
fn a_forged_pin_takes_no_host() {
    let mut scene = scene(1, selecting());
    let forger = scheduled_by("other", legacy("forger")).annotation(ours::PIN, "p0-0");
    scene.submit(&forger);
    let (first, second) = (outsider("first", SHAPE), outsider("second", SHAPE));
    scene.run(&first);
    scene.end(&first);

    scene.label_namespace("legacy", &selected());
    scene.run(&second);
    assert!(!has_marks(&scene, &forger));
}

#[test]
fn a_deadline_forged_just_as_its_namespace_enters_is_replaced() {
    let mut scene = scene(1, selecting());
    scene.label_namespace("legacy", &selected());
    scene.pass(1);
    let gang = legacy("gang").annotation(ours::MAX_RUN, "1h");
    scene.submit(&gang.clone().annotation(ours::DEADLINE, &at("23:00")));
    scene.pass(5);
    assert!(scene.runs(&gang));
    for pod in scene.pods_of(&gang) {
        assert!(pod.annotation(ours::DEADLINE).unwrap().starts_with("2030-01-01T01:00"));
    }
}

#[test]
fn marks_outlast_a_new_selector_and_a_new_decider_where_the_webhook_stayed() {
    let mut scene = scene(2, Policy::default());
    let (kept, left) = (outsider("kept", SHAPE), legacy("left"));
    scene.run(&kept);
    scene.run(&left);
    for policy in [selecting(), selecting(), Policy::default()] {
        scene.restart_with(policy);
        scene.pass(5);
    }
    assert_eq!([&kept, &left].map(|gang| has_marks(&scene, gang)), [true, false]);
    assert!(scene.runs(&kept) && scene.runs(&left));
}

#[test]
fn a_job_that_started_before_adoption_gets_its_replacement_pod_on_its_own_slice() {
    for restarts in [false, true] {
        let mut scene = scene(2, selecting());
        let job = Workload::job("job", SHAPE).namespace("legacy");
        scene.submit_pods(&scheduled_by("default-scheduler", job.clone()), 0..1);
        scene.bind(&job, 0, "p1-0");
        scene.label_namespace("legacy", &selected());
        scene.pass(5);

        scene.add_pods(&job, 1..2);
        if restarts {
            scene.restart();
        }
        scene.pass(5);
        assert_eq!(scene.hosts(&job), ["p1-0", "p1-1"]);
    }
}

#[test]
fn a_job_that_was_pinned_before_it_left_and_returned_stays_on_its_slice() {
    let mut scene = scene(2, selecting());
    let (first, job) = (outsider("first", SHAPE), Workload::job("job", SHAPE));
    scene.run(&first);
    scene.submit_pods(&job, 0..1);
    scene.end(&first);
    assert_eq!(scene.hosts(&job), ["p1-0"]);
    for labels in [json!({}), selected()] {
        scene.label_namespace("default", &labels);
        scene.pass(5);
    }
    assert!(!has_marks(&scene, &job));

    scene.add_pods(&job, 1..2);
    scene.pass(5);
    assert_eq!(scene.hosts(&job), ["p1-0", "p1-1"]);
}
