//! When `max-wait` and `max-run` run out.

use serde_json::json;
use slicekeeper::planner::Reason;

use super::{Scene, at, outsider, urgent};
use crate::support::{Shape, Workload, nodes};

const SHAPE: Shape = Shape::v6e("2x4");
const MAX_WAIT: &str = "slicekeeper.io/max-wait";
const MAX_RUN: &str = "slicekeeper.io/max-run";

fn with_one_slice() -> Scene {
    Scene::new(&nodes::pool("pool", SHAPE))
}

fn with_a_busy_slice() -> Scene {
    let mut scene = with_one_slice();
    scene.run(&outsider("holder", SHAPE));
    scene.skip_to("00:59");
    scene.pass(55);
    scene
}

fn failed(scene: &Scene, workload: &Workload) -> usize {
    scene.pods_of(workload).iter().filter(|pod| pod.phase() == "Failed").count()
}

/// The time of day at which each running pod must end.
fn deadlines(scene: &Scene, workload: &Workload) -> Vec<String> {
    let pods = scene.running(workload);
    pods.iter()
        .map(|pod| pod.annotation("slicekeeper.io/deadline").unwrap()[11..16].into())
        .collect()
}

#[test]
fn a_gang_fails_whole_once_its_oldest_pod_has_waited_long_enough_restarts_or_not() {
    let mut scene = with_a_busy_slice();
    let gang = outsider("gang", SHAPE).annotation(MAX_WAIT, "90s");
    scene.submit_pods(&gang, 0..1);
    scene.pass(40);
    scene.submit_pods(&gang, 1..2);
    scene.restart();
    scene.pass(41);
    assert_eq!(failed(&scene, &gang), 0);
    scene.pass(1);
    assert_eq!(failed(&scene, &gang), 2);
    assert!(scene.told(&gang, Reason::MaxWaitExceeded).is_some());
}

#[test]
fn a_gang_that_will_not_wait_may_still_preempt_and_have_its_slice_formed() {
    let mut scene = Scene::new(&nodes::cubes("b", 1));
    scene.run(&outsider("victim", Shape::tpu7x("4x4x4")));
    let gang = urgent(outsider("gang", Shape::tpu7x("2x2x2"))).annotation(MAX_WAIT, "0");
    scene.outcome = "ACTIVATING";
    scene.submit(&gang);
    scene.skip_to("00:03");
    scene.report(&scene.formed[1].name.clone(), "ACTIVE");
    scene.pass(2);
    assert!(scene.runs(&gang));
}

#[test]
fn a_gang_is_not_failed_behind_another_controllers_gate() {
    let mut scene = with_a_busy_slice();
    let gates = |gates| json!({ "spec": { "schedulingGates": gates } });
    let (ours, theirs) =
        (json!({ "name": "slicekeeper.io/placement" }), json!({ "name": "kueue" }));
    let gang = outsider("gang", SHAPE).annotation(MAX_WAIT, "1m");
    scene.submit(&gang);
    for (gates, time, failures) in
        [(gates(json!([theirs, ours])), "02:00", 0), (gates(json!([ours])), "02:01", 2)]
    {
        scene.pods_of(&gang).iter().for_each(|pod| scene.patch_pod(pod.uid(), &gates));
        scene.skip_to(time);
        assert_eq!(failed(&scene, &gang), failures);
    }
}

/// A ReplicaSet has no back-off, and leaves its failed pods behind.
#[test]
fn pods_that_are_recreated_at_once_fail_at_most_once_a_minute() {
    let mut scene = with_a_busy_slice();
    let owner = json!({ "kind": "ReplicaSet", "name": "set", "uid": "set", "controller": true });
    let gang = Workload::bare_pods("servers", SHAPE)
        .template(&json!({ "metadata": { "ownerReferences": [owner] } }))
        .annotation(MAX_WAIT, "0");
    scene.submit(&gang);
    scene.pass(50);
    assert_eq!(failed(&scene, &gang), 0);
    scene.pass(10);
    assert_eq!(failed(&scene, &gang), 2);
}

#[test]
fn the_run_limit_starts_at_the_first_binding_and_later_pods_share_it() {
    let mut scene = with_a_busy_slice();
    let gang = outsider("gang", SHAPE).annotation(MAX_RUN, "2h");
    scene.submit_pods(&gang, 0..1);
    scene.skip_to("03:00");
    scene.end(&outsider("holder", SHAPE));
    scene.skip_to("03:05");
    scene.submit_pods(&gang, 1..2);
    assert_eq!(deadlines(&scene, &gang), ["05:00", "05:00"]);
    let pods = scene.running(&gang);
    let left = pods.iter().map(|pod| pod["spec"]["activeDeadlineSeconds"].as_u64().unwrap());
    assert_eq!(left.collect::<Vec<_>>(), [120 * 60, 115 * 60]);
}

#[test]
fn a_jobs_retries_share_its_deadline_on_one_host_or_several() {
    for shape in [SHAPE, Shape::v6e("2x2")] {
        let mut scene = Scene::new(&nodes::pool("pool", shape));
        let job = Workload::job("job", shape).annotation(MAX_RUN, "1h");
        scene.run(&job);
        scene.exit(&job, "Failed");
        scene.restart();
        scene.skip_to("00:30");
        scene.run(&job);
        assert_eq!(deadlines(&scene, &job), vec!["01:00"; job.size]);

        scene.skip_to("01:00");
        scene.exit(&job, "Failed");
        scene.submit(&job);
        assert_eq!(failed(&scene, &job), 3 * job.size);
        assert!(scene.told(&job, Reason::MaxRunExceeded).is_some());
    }
}

#[test]
fn a_new_decider_gives_a_retry_the_deadline_of_pods_that_are_leaving_another_slice() {
    let no_index = json!({ "batch.kubernetes.io/job-completion-index": null });
    let unindexed = json!({ "metadata": { "labels": no_index, "annotations": no_index } });
    for (shape, kind) in [(SHAPE, unindexed), (Shape::v6e("2x2"), json!({}))] {
        let mut scene = Scene::new(&nodes::pools("pool", 2, shape));
        let job = Workload::job("job", shape).annotation(MAX_RUN, "1h");
        scene.run(&job);
        scene.skip_to("00:30");
        for pod in scene.running(&job) {
            let down = json!({ "conditions": [{ "type": "Ready", "status": "False" }] });
            scene.patch_node(pod.host().unwrap(), &json!({ "status": down }));
            scene
                .patch_pod(pod.uid(), &json!({ "metadata": { "deletionTimestamp": at("00:35") } }));
        }
        scene.submit(&job);
        // The retries are bound, and the decider dies before it has limited them.
        let unlimited =
            json!({ "metadata": { "annotations": { "slicekeeper.io/deadline": null } } });
        for pod in scene.running(&job) {
            scene.patch_pod(pod.uid(), &kind);
            if !pod.is_terminating() {
                scene.patch_pod(pod.uid(), &unlimited);
            }
        }
        scene.restart();
        scene.pass(1);
        assert_eq!(deadlines(&scene, &job), vec!["01:00"; 2 * job.size]);
    }
}

#[test]
fn a_retry_that_is_pinned_and_not_bound_fails_at_the_deadline() {
    let mut scene = with_one_slice();
    let job = Workload::job("job", SHAPE).annotation(MAX_RUN, "1m");
    scene.run(&job);
    scene.exit(&job, "Failed");
    scene.run(&job);
    let unbound = json!({ "spec": { "nodeName": null }, "status": { "phase": "Pending", "conditions": null } });
    scene.running(&job).iter().for_each(|pod| scene.patch_pod(pod.uid(), &unbound));
    scene.pass(40);
    assert_eq!(failed(&scene, &job), job.size);
    scene.pass(10);
    assert_eq!(failed(&scene, &job), 2 * job.size);
}

#[test]
fn a_retry_gets_no_new_limit_because_its_siblings_have_completed() {
    let mut scene = with_one_slice();
    let job = Workload::job("job", SHAPE).annotation(MAX_RUN, "1h");
    scene.run(&job);
    for (pod, phase) in scene.running(&job).iter().zip(["Succeeded", "Failed"]) {
        scene.patch_pod(pod.uid(), &json!({ "status": { "phase": phase } }));
    }
    scene.skip_to("00:30");
    scene.restart();
    scene.submit_pods(&job, 1..2);
    assert_eq!(deadlines(&scene, &job), ["01:00"]);
}

#[test]
fn a_preempted_job_keeps_its_deadline() {
    let mut scene = with_one_slice();
    let job = Workload::job("job", SHAPE).annotation(MAX_RUN, "1h");
    let preemptor = urgent(outsider("preemptor", SHAPE));
    scene.run(&job);
    scene.run(&preemptor);
    scene.skip_to("00:40");
    scene.end(&preemptor);
    scene.run(&job);
    assert_eq!(deadlines(&scene, &job), ["01:00", "01:00"]);
}

#[test]
fn each_task_of_a_fleet_has_a_run_limit_of_its_own() {
    let shape = Shape::v6e("2x2");
    let mut scene = Scene::new(&nodes::pool("pool", shape));
    let fleet = Workload::job("fleet", shape).size(2).annotation(MAX_RUN, "1h");
    scene.submit_pods(&fleet, 0..1);
    scene.skip_to("01:00");
    scene.exit(&fleet, "Failed");
    scene.submit_pods(&fleet, 1..2);
    assert_eq!(deadlines(&scene, &fleet), ["02:00"]);
}

#[test]
fn pods_without_a_job_begin_a_new_run_once_all_have_ended() {
    let mut scene = with_one_slice();
    let gang = outsider("gang", SHAPE).annotation(MAX_RUN, "1h");
    scene.run(&gang);
    scene.skip_to("01:00");
    scene.exit(&gang, "Failed");
    scene.run(&gang);
    assert_eq!(deadlines(&scene, &gang), ["02:00", "02:00"]);
}

#[test]
fn a_host_that_terminates_serves_only_runs_that_end_by_then() {
    let mut pool = nodes::pool("pool", SHAPE);
    pool[1].annotation("node.gke.io/machine-termination-datetime", &at("02:00"));
    let mut scene = Scene::new(&pool);
    let limited = |name| Workload::job(name, SHAPE).annotation(MAX_RUN, "1h");
    scene.skip_to("00:59");
    scene.run(&limited("early"));
    scene.skip_to("01:30");
    scene.exit(&limited("early"), "Failed");
    assert!(scene.refuse(&limited("late")).contains("terminates before max-run would end"));
    // A retry needs the hosts only for the time that is left.
    scene.run(&limited("early"));
    scene.exit(&limited("early"), "Succeeded");
    scene.run(&outsider("unlimited", SHAPE));
}
