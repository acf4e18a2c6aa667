//! How a stop proceeds: what it waits for, what it falls back on, and how it is called off.

use serde_json::json;
use slicekeeper::{
    model::names::{JOB_TRACKING, ours},
    planner::{Action, PodAction, Reason, WorkloadAction},
    translate::wire,
};

use super::{Scene, outsider, scheduled_by, urgent, with_jobs};
use crate::support::{Shape, Workload, nodes};

const SHAPE: Shape = Shape::v6e("2x4");

fn high() -> Workload {
    urgent(outsider("high", SHAPE))
}

/// A Job of two independent gangs fills the fleet.
fn sweep() -> (Scene, Workload) {
    let (mut scene, job) =
        (with_jobs(&nodes::pools("p", 2, SHAPE)), Workload::job("job", SHAPE).size(4));
    scene.run(&job);
    (scene, job)
}

/// The untrackings and evictions that have been asked for, in order.
fn stop_writes(scene: &Scene) -> Vec<&'static str> {
    let name = |action: &Action| match action {
        Action::Pod(_, PodAction::Untrack { .. }) => Some("untrack"),
        Action::Pod(_, PodAction::Evict) => Some("evict"),
        _ => None,
    };
    scene.asked.iter().filter_map(name).collect()
}

fn untracked(scene: &Scene, job: &Workload) -> usize {
    let pods = scene.pods_of(job);
    let is_tracked =
        |pod: &&crate::support::Object| pod["metadata"]["finalizers"][0] == JOB_TRACKING;
    assert!(pods.iter().all(|pod| is_tracked(&pod) == pod.annotation(ours::UNTRACKED).is_none()));
    pods.len() - pods.iter().filter(is_tracked).count()
}

fn tick_until(scene: &mut Scene, is_reached: impl Fn(&Scene) -> bool) {
    for _ in 0..60 {
        if is_reached(scene) {
            return;
        }
        scene.pass(1);
    }
    panic!("it never came to that");
}

/// Answers the last action that `is_it` picks as the API server does where a policy refuses it.
fn refuse_last(scene: &mut Scene, is_it: impl Fn(&Action) -> bool) {
    let action = scene.asked.iter().rfind(|it| is_it(it)).unwrap().clone();
    scene.planner.note_refusal(&action, "denied by policy", scene.now);
}

fn refusals(scene: &Scene) -> Vec<&str> {
    let notices = scene.workload_notices.iter().filter(|it| it.reason == Reason::StopRefused);
    notices.map(|it| it.message.as_str()).collect()
}

#[test]
fn all_of_a_parts_pods_are_untracked_before_any_is_evicted() {
    let (mut scene, job) = sweep();
    scene.run(&high());
    assert_eq!(stop_writes(&scene), ["untrack", "untrack", "evict", "evict"]);
    assert_eq!((scene.hosts(&job).len(), untracked(&scene, &job)), (2, 0));
}

#[test]
fn a_stop_that_is_called_off_puts_the_finalizers_back_whoever_decides() {
    for crashes in [false, true] {
        let (mut scene, job) = sweep();
        scene.add_pods(&high(), 0..2);
        tick_until(&mut scene, |scene| untracked(scene, &job) == 2);
        if crashes {
            scene.end_unseen(&high());
        } else {
            scene.end(&high());
        }
        scene.pass(5);
        assert!(scene.runs(&job));
        assert_eq!(untracked(&scene, &job), 0);
    }
}

#[test]
fn a_stop_that_has_cost_one_pod_is_finished_whoever_decides() {
    for crashes in [false, true] {
        let (mut scene, job) = sweep();
        scene.add_pods(&high(), 0..2);
        tick_until(&mut scene, |scene| untracked(scene, &job) == 2);
        let first =
            scene.running(&job).into_iter().find(|it| it.annotation(ours::UNTRACKED).is_some());
        scene.remove_pod(first.unwrap().uid());
        if crashes {
            scene.end_unseen(&high());
        } else {
            scene.end(&high());
        }
        assert_eq!((scene.hosts(&job).len(), untracked(&scene, &job)), (2, 0));
    }
}

#[test]
fn a_pod_that_completes_while_untracked_is_handed_back_to_its_job() {
    let (mut scene, job) = sweep();
    scene.add_pods(&high(), 0..2);
    tick_until(&mut scene, |scene| untracked(scene, &job) == 2);
    scene.exit(&job, "Succeeded");
    assert_eq!((scene.pods_of(&job).len(), untracked(&scene, &job)), (4, 0));
}

#[test]
fn no_replacement_starts_while_the_old_pods_may_be_saving() {
    let (mut scene, job) = sweep();
    scene.pods_linger = true;
    scene.submit(&high());
    scene.end(&high());
    scene.add_nodes(&nodes::pool("spare", SHAPE));
    let leaving = |it: &crate::support::Object| it.annotation(ours::UNTRACKED).is_some();
    let first = scene.running(&job).iter().position(leaving).unwrap();
    scene.submit_pods(&job, first..first + 2);
    assert_eq!(scene.staying(&job), 2);

    for pod in scene.running(&job).iter().filter(|pod| leaving(pod)) {
        scene.remove_pod(pod.uid());
    }
    scene.pass(5);
    assert_eq!(scene.staying(&job), 4);
}

#[test]
fn an_evicted_task_does_not_fail_for_waiting_and_gets_a_whole_run() {
    let host = Shape::v6e("2x2");
    let job = (Workload::job("job", host).size(2))
        .annotation(ours::MAX_WAIT, "1m")
        .annotation(ours::MAX_RUN, "1h");
    let (mut scene, high) =
        (with_jobs(&nodes::single_hosts("p", 2, host)), urgent(outsider("high", host)));
    scene.run(&job);
    scene.run(&high);
    let stopped = usize::from(scene.running(&job)[0].name().starts_with("job-0"));
    scene.submit_pods(&job, stopped..stopped + 1);
    scene.restart();
    scene.skip_to("02:00");
    scene.end(&high);
    let deadline = scene.running(&job)[1].annotation(ours::DEADLINE).unwrap().to_owned();
    assert!(deadline.starts_with("2030-01-01T03:00"), "{deadline}");
}

#[test]
fn a_job_set_whose_suspend_never_shows_is_untracked_whole_and_then_evicted() {
    let mut scene = with_jobs(&nodes::pools("p", 2, SHAPE));
    scene.submit_set(&Workload::job_set("set", SHAPE, 2), &json!({}));
    scene.refuse(&high());
    assert!(stop_writes(&scene).is_empty());
    scene.pass(25);
    assert!(scene.runs(&high()));
    assert_eq!(stop_writes(&scene), [["untrack"; 4], ["evict"; 4]].concat());
}

#[test]
fn without_the_gentle_ways_a_job_is_evicted_only_if_it_has_the_retries() {
    // Such a rule doesn't cover the pod that crashes when its peer is evicted.
    let disrupted = json!([{ "type": "DisruptionTarget", "status": "True" }]);
    let ignore = json!({ "rules": [{ "action": "Ignore", "onPodConditions": disrupted }] });
    for (spec, is_evicted) in [
        (json!({ "backoffLimit": 0 }), false),
        (json!({ "backoffLimit": 2 }), true),
        (json!({ "backoffLimit": 0, "podFailurePolicy": ignore }), false),
        (json!({ "backoffLimit": 1, "podFailurePolicy": ignore }), true),
    ] {
        let job = Workload::job("job", SHAPE).patch(&json!({ "spec": spec }));
        let mut scene = with_jobs(&nodes::pool("p", SHAPE));
        scene.run(&job);
        (scene.refuses_suspends, scene.refuses_evictions) = (true, true);
        scene.refuse(&high());
        refuse_last(&mut scene, |it| matches!(it, Action::Workload { .. }));
        scene.pass(2);
        refuse_last(&mut scene, |it| matches!(it, Action::Pod(_, PodAction::Untrack { .. })));
        scene.refuses_evictions = false;
        scene.pass(10);
        assert_eq!([scene.runs(&job), scene.runs(&high())], [!is_evicted, is_evicted]);
        assert!(refusals(&scene)[1].ends_with("an eviction would fail it: denied by policy"));
    }
}

#[test]
fn a_refused_resume_is_reported_once() {
    let (mut scene, job) = (with_jobs(&nodes::pool("p", SHAPE)), Workload::job("job", SHAPE));
    scene.run(&job);
    scene.add_pods(&high(), 0..2);
    tick_until(&mut scene, |scene| scene.job(&job).unwrap().is_suspended());
    scene.planner.tick(scene.now);
    let is_resume =
        |it: &Action| matches!(it, Action::Workload { action: WorkloadAction::Resume, .. });
    scene.asked = scene.planner.take_outbox().actions;
    refuse_last(&mut scene, is_resume);
    refuse_last(&mut scene, is_resume);
    scene.step();
    let told = "it stays suspended, because slicekeeper may not resume it: denied by policy";
    assert_eq!(refusals(&scene), [told]);
}

#[test]
fn of_two_jobs_under_one_budget_only_one_moves() {
    let shape = Shape::v6e("4x4");
    let mut hosts = nodes::pools("p", 4, shape);
    let mut scene = with_jobs(&hosts);
    for name in ["a", "b"] {
        scene.run(&Workload::job(name, shape));
    }
    scene.set_budget(&json!({}), 4);
    scene.patch_node("p0-0", &hosts[0].ready(false).0);
    scene.patch_node("p1-0", &hosts[4].ready(false).0);
    scene.pass(5);
    scene.skip(200);
    // The budget's status has yet to count the first.
    scene.pass(2);
    assert_eq!(scene.suspended(), ["job/a"]);
}

#[test]
fn a_budget_on_a_job_sets_head_protects_its_workers() {
    let mut scene = with_jobs(&nodes::pool("p", SHAPE));
    scene.submit_set(&Workload::job_set("set", SHAPE, 1), &json!({}));
    let labels = json!({ "role": "head", "jobset.sigs.k8s.io/jobset-name": "set" });
    scene.show::<wire::Pod>(&json!({
        "metadata": { "name": "head", "namespace": "default", "uid": "head", "labels": labels },
        "spec": { "nodeName": "cpu" },
        "status": { "phase": "Running" },
    }));
    scene.set_budget(&json!({ "role": "head" }), 0);
    assert!(scene.refuse(&high()).contains("a disruption budget forbids"));
    assert!(scene.suspended().is_empty());
}

#[test]
fn a_gang_does_not_move_while_a_replacement_is_on_its_way() {
    let (mut hosts, job) = (nodes::pools("p", 2, SHAPE), Workload::job("job", SHAPE));
    let mut scene = with_jobs(&hosts);
    scene.run(&job);
    scene.remove_pod(scene.running(&job)[1].uid());
    scene.pass(1);
    scene.skip(115);
    let replacement = scheduled_by("slicekeeper", job.clone());
    scene.add_pods(&replacement, 1..2);
    assert_eq!(scene.offer(&replacement, 1, &["p0-1"]), ["p0-1"]);
    scene.patch_node("p0-1", &hosts[1].ready(false).0);
    scene.pass(9);
    assert!(scene.suspended().is_empty());
    scene.pass(5);
    assert_eq!(scene.suspended(), ["job/job"]);
}

#[test]
fn a_replacement_that_shows_before_the_eviction_of_its_predecessor_waits_for_that() {
    let host = Shape::v6e("2x2");
    let (mut scene, job) =
        (with_jobs(&nodes::single_hosts("p", 2, host)), Workload::job("job", host).size(2));
    scene.run(&job);
    scene.add_pods(&urgent(outsider("high", host)), 0..1);
    tick_until(&mut scene, |it| untracked(it, &job) == 1);
    scene.refuses_evictions = true;
    let index = scene.pods_of(&job).iter().position(|it| it.annotation(ours::UNTRACKED).is_some());
    scene.add_nodes(&nodes::single_hosts("spare", 2, host));
    scene.add_pods(&job, index.unwrap()..index.unwrap() + 1);
    scene.pass(2);
    assert_eq!(scene.running(&job).len(), 2);
}
