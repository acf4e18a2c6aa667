//! Maintenance, and hosts that have failed or refused pods.

use serde_json::json;
use slicekeeper::{planner::Reason, translate::wire::parse_time};

use super::{Scene, at, member, outsider};
use crate::support::{Node, Shape, Workload, nodes};

const PAIR: Shape = Shape::v6e("2x4");
const SINGLE: Shape = Shape::v6e("2x2");
const SCHEDULED: &str = "cloud.google.com/scheduled-maintenance-time";

fn schedule(host: &mut Node, time: &str) {
    host.label(SCHEDULED, &(parse_time(&at(time)).unwrap().0 / 1000).to_string());
}

#[test]
fn a_slice_whose_maintenance_has_begun_takes_no_new_gang_and_keeps_its_own() {
    let taint = |key: &str, effect| json!({ "spec": { "taints": [{ "key": format!("cloud.google.com/{key}"), "effect": effect }] } });
    for sign in [
        json!({ "metadata": { "labels": { "cloud.google.com/active-node-maintenance": "passthrough" } } }),
        taint("maintenance-window-started", "PreferNoSchedule"),
        taint("impending-node-termination", "NoSchedule"),
    ] {
        let (mut scene, first) = (Scene::new(&nodes::pool("p", PAIR)), outsider("first", PAIR));
        scene.run(&first);
        scene.patch_node("p-1", &sign);
        scene.skip_to("01:00");
        assert!(scene.runs(&first));
        scene.end(&first);
        let tolerant = json!({ "tolerations": [{ "operator": "Exists" }] });
        let reason = scene.refuse(&outsider("second", PAIR).pod_spec(&tolerant));
        assert!(reason.contains("maintenance"), "{sign}: {reason}");
    }
}

#[test]
fn maintenance_counts_only_within_the_run_and_the_latest_is_best() {
    let mut hosts = nodes::pools("p", 3, PAIR);
    for (host, time) in [(1, "00:10"), (2, "20:00"), (4, "09:00")] {
        schedule(&mut hosts[host], time);
    }
    for (run, pool) in [("1m", "p0"), ("1h", "p1"), ("24h", "p1"), ("0", "p1")] {
        let (mut scene, gang) = (Scene::new(&hosts), outsider("gang", PAIR));
        scene.run(&gang.clone().annotation("slicekeeper.io/max-run", run));
        assert_eq!(scene.pools(&gang), [pool], "{run}");
    }
}

#[test]
fn a_time_that_cannot_be_read_is_ignored_with_one_warning() {
    let mut hosts = nodes::pools("p", 2, PAIR);
    hosts[0].label(SCHEDULED, "soon");
    let (mut scene, gang) = (Scene::new(&hosts), outsider("gang", PAIR));
    scene.patch_node("p0-0", &json!({ "metadata": { "labels": { "other": "change" } } }));
    scene.run(&gang);
    assert_eq!(scene.pools(&gang), ["p0"]);
    let [warning] = &scene.host_notices[..] else { panic!("{:?}", scene.host_notices) };
    assert!(warning.message.contains(SCHEDULED), "{warning:?}");
}

#[test]
fn a_host_that_failed_lately_ranks_last_but_not_one_that_has_just_booted() {
    for (created, now, pool) in [
        ("2029-01-01T00:00:00Z", at("01:00"), "p1"),
        ("2029-01-01T00:00:00Z", "2030-03-01T00:00:00Z".to_owned(), "p0"),
        ("2029-12-31T23:58:00Z", at("01:00"), "p0"),
    ] {
        let mut hosts = nodes::pools("p", 2, PAIR);
        let ready = json!({ "type": "Ready", "status": "True", "lastTransitionTime": at("00:00") });
        hosts[1].patch(&json!({
            "metadata": { "creationTimestamp": created },
            "status": { "conditions": [ready] },
        }));
        let (mut scene, gang) = (Scene::new(&hosts), outsider("gang", PAIR));
        scene.now = parse_time(&now).unwrap();
        scene.run(&gang);
        assert_eq!(scene.pools(&gang), [pool], "{created} {now}");
    }
}

/// Starts a pod, and has its kubelet refuse it.
fn reject(scene: &mut Scene, gang: &Workload, reason: &str) {
    scene.run(gang);
    let refused = json!({ "status": { "phase": "Failed", "reason": reason } });
    scene.patch_pod(scene.running(gang)[0].uid(), &refused);
    scene.pass(1);
}

#[test]
fn a_host_that_refused_a_pod_for_its_chips_ranks_last_for_all_and_after_a_restart() {
    for (reason, host) in
        [("UnexpectedAdmissionError", "p-1"), ("OutOfgoogle.com/tpu", "p-1"), ("OutOfcpu", "p-0")]
    {
        let mut scene = Scene::new(&nodes::single_hosts("p", 2, SINGLE));
        reject(&mut scene, &outsider("first", SINGLE), reason);
        scene.restart();
        let other = member("other", SINGLE);
        scene.run(&other);
        assert_eq!(scene.hosts(&other), [host], "{reason}");
    }
}

#[test]
fn a_host_that_keeps_refusing_is_passed_over_for_a_growing_time_and_only_for_those_it_refused() {
    let mut scene = Scene::new(&nodes::single_hosts("p", 1, SINGLE));
    let (task, neighbour) = (outsider("task", SINGLE), member("neighbour", SINGLE));
    for _ in 0..3 {
        reject(&mut scene, &task, "UnexpectedAdmissionError");
    }
    assert_eq!(scene.planner.readings().passed_over, ["p-0".into()]);
    reject(&mut scene, &neighbour, "UnexpectedAdmissionError");
    scene.run(&neighbour);
    scene.end(&neighbour);
    assert!(scene.refuse(&task).contains("keeps refusing"));

    scene.end(&task);
    scene.skip_to("00:06");
    reject(&mut scene, &task, "UnexpectedAdmissionError");
    scene.refuse(&task);
    scene.skip_to("00:15");
    assert!(!scene.runs(&task));
    scene.skip_to("00:17");
    assert!(scene.runs(&task));
    let told = scene.host_notices.iter().filter(|it| it.reason == Reason::HostPassedOver);
    assert_eq!(told.count(), 2);
}

#[test]
fn a_gang_moves_off_a_host_that_keeps_refusing_its_replacements() {
    let (mut scene, job) = (Scene::new(&nodes::pools("p", 2, PAIR)), Workload::job("job", PAIR));
    scene.has_job_controller = true;
    scene.run(&job);
    for _ in 0..3 {
        let refused =
            json!({ "status": { "phase": "Failed", "reason": "UnexpectedAdmissionError" } });
        scene.patch_pod(scene.running(&job)[1].uid(), &refused);
        scene.submit_pods(&job, 1..2);
    }
    assert_eq!(scene.hosts(&job), ["p0-0"]);
    scene.pass(130);
    scene.run(&job);
    assert_eq!(scene.pools(&job), ["p1"]);
}
