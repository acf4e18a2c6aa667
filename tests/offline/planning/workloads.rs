//! What is kept for a Job that restarts, and how one is requeued.

use serde_json::json;
use slicekeeper::planner::{Policy, Reason};

use super::{Scene, at, outsider, scheduled_by, urgent};
use crate::support::{Shape, Workload, nodes, shape::NODE_POOL};

const SHAPE: Shape = Shape::v6e("2x4");
const KEPT_FOR: &str = "slicekeeper.io/kept-for";

/// A Job runs on the only slice, and a rival of its priority waits.
fn contest(job: &Workload) -> (Scene, Workload) {
    let (mut scene, rival) =
        (Scene::new(&nodes::pool("p", job.shape)), outsider("rival", job.shape));
    scene.has_job_controller = true;
    scene.run(job);
    scene.refuse(&rival);
    (scene, rival)
}

fn job() -> Workload {
    Workload::job("job", SHAPE)
}

#[test]
fn a_job_that_replaces_all_its_pods_returns_to_its_slice() {
    for shape in [SHAPE, Shape::v6e("2x2")] {
        let job = Workload::job("job", shape);
        let (mut scene, rival) = contest(&job);
        scene.exit(&job, "Failed");
        assert!(scene.hosts(&rival).is_empty());
        scene.run(&job);
        assert_eq!(
            scene.workload_notices.iter().filter(|it| it.reason == Reason::SlicesKept).count(),
            1
        );
    }
}

#[test]
fn the_slice_is_kept_only_for_the_grace_and_the_job_is_next() {
    let (mut scene, rival) = contest(&job());
    let second = outsider("second", SHAPE);
    scene.refuse(&second);
    scene.end(&job());
    scene.skip_to("00:03");
    assert!(scene.runs(&rival));

    scene.refuse(&job());
    scene.end(&rival);
    assert!(scene.runs(&job()));
}

#[test]
fn a_higher_priority_takes_a_kept_slice() {
    let (mut scene, _) = contest(&job());
    scene.end(&job());
    scene.run(&urgent(outsider("urgent", SHAPE)));
}

#[test]
fn nothing_is_kept_for_a_job_that_is_not_coming_back_to_it() {
    type Ending = fn(&mut Scene, &Workload);
    let endings: [Ending; 5] = [
        |scene, job| scene.exit(job, "Succeeded"),
        |scene, job| {
            scene.end(job);
            scene.patch_job("job", &json!({ "spec": { "suspend": true } }));
        },
        |scene, job| {
            scene.end(job);
            scene.patch_job("job", &json!({ "spec": { "parallelism": 0 } }));
        },
        |scene, job| {
            let refused =
                json!({ "status": { "phase": "Failed", "reason": "UnexpectedAdmissionError" } });
            scene.patch_pod(scene.running(job)[0].uid(), &refused);
            scene.exit(job, "Failed");
        },
        |scene, job| {
            scene.skip_to("01:01");
            scene.exit(job, "Failed");
        },
    ];
    for (nth, end) in endings.into_iter().enumerate() {
        let job = job().annotation("slicekeeper.io/max-run", "1h");
        let (mut scene, rival) = contest(&job);
        end(&mut scene, &job);
        scene.pass(2);
        assert!(scene.runs(&rival), "ending {nth}");
    }
}

#[test]
fn a_slice_stays_kept_even_if_no_decider_saw_the_pods_go() {
    let (mut scene, rival) = contest(&job());
    scene.end_unseen(&job());
    assert!(scene.hosts(&rival).is_empty());

    // Nor does each new decider start the grace again.
    scene.skip_to("00:02");
    scene.restart();
    scene.skip_to("00:03");
    assert!(scene.runs(&rival));
    assert!(scene.planner.inventory().hosts().all(|host| host.kept_for.is_none()));
}

/// Add samples; never edit one.
#[test]
fn a_mark_on_a_host_is_read_as_it_was_first_released() {
    let mark = r#"{"version":1,"workload":"default/job","unit":0,"uid":"job","priority":0,"since":1893456000000,"purpose":"restart","until":1893456120000,"accelerator":"tpu-v6e-slice","topology":"2x4","chipsPerHost":4,"slice":{"pool":"p1"}}"#;
    let mut scene = Scene::new(&nodes::pools("p", 2, SHAPE));
    scene.has_job_controller = true;
    scene.add_pods(&job(), 0..2);
    scene.patch_node("p1-0", &json!({ "metadata": { "annotations": { KEPT_FOR: mark } } }));
    scene.restart();
    scene.pass(5);
    assert_eq!(scene.pools(&job()), ["p1"]);
}

#[test]
fn a_requeued_job_keeps_its_place_and_gets_its_limits_afresh() {
    let job = job()
        .annotation("slicekeeper.io/max-run", "1h")
        .annotation("slicekeeper.io/max-wait", "1m");
    let ((mut scene, _), high) = (contest(&job), urgent(outsider("high", SHAPE)));
    scene.skip_to("00:50");
    scene.run(&high);
    assert!(
        scene.workload_notices.iter().any(|it| it.message.starts_with("requeued for gang/high"))
    );
    assert!(!scene.job(&job).unwrap().is_suspended());

    scene.refuse(&job);
    scene.skip_to("02:00");
    scene.end(&high);
    assert!(scene.runs(&job));
    let deadline = scene.running(&job)[0].annotation("slicekeeper.io/deadline").unwrap().to_owned();
    assert!(deadline.starts_with("2030-01-01T03:00"), "{deadline}");
}

#[test]
fn a_job_that_we_may_not_suspend_is_evicted_after_a_while() {
    let ((mut scene, _), high) = (contest(&job()), urgent(outsider("high", SHAPE)));
    scene.refuses_suspends = true;
    scene.refuse(&high);
    assert!(scene.runs(&job()));
    scene.pass(25);
    assert!(scene.runs(&high));
}

#[test]
fn a_fleet_of_tasks_that_ignores_disruptions_loses_only_the_pod_in_the_way() {
    let shape = Shape::v6e("2x2");
    let disrupted = json!([{ "type": "DisruptionTarget", "status": "True" }]);
    let rules = json!([{ "action": "Ignore", "onPodConditions": disrupted }]);
    let fleet = Workload::job("fleet", shape)
        .size(3)
        .patch(&json!({ "spec": { "podFailurePolicy": { "rules": rules } } }));
    let mut scene = Scene::new(&nodes::single_hosts("p", 3, shape));
    scene.has_job_controller = true;
    scene.run(&fleet);
    scene.run(&urgent(outsider("high", shape)));
    assert_eq!(scene.hosts(&fleet).len(), 2);
}

#[test]
fn an_incomplete_job_with_no_retries_is_requeued() {
    let policy = Policy { evict_incomplete: true, ..Policy::default() };
    let mut scene = Scene::with_policy(&nodes::pool("p", SHAPE), policy);
    scene.has_job_controller = true;
    scene.submit_pods(&job(), 0..1);
    scene.skip_to("00:11");
    assert!(scene.told(&job(), Reason::GangIncomplete).unwrap().starts_with("requeued: "));
    assert!(scene.pods_of(&job()).is_empty() && !scene.job(&job()).unwrap().is_suspended());
}

#[test]
fn a_gang_that_lost_a_host_moves_unless_that_is_turned_off() {
    let on = Policy::default();
    for (move_after, pool) in [(on.move_after, "p1"), (None, "p0")] {
        let mut hosts = nodes::pools("p", 2, SHAPE);
        let mut scene = Scene::with_policy(&hosts, Policy { move_after, ..on.clone() });
        scene.has_job_controller = true;
        scene.run(&job());
        scene.patch_node("p0-1", &hosts[1].ready(false).0);
        scene.pass(100);
        assert_eq!(scene.pools(&job()), ["p0"]);

        scene.pass(30);
        if scene.pods_of(&job()).is_empty() {
            scene.refuse(&outsider("rival", SHAPE));
            scene.run(&job());
        }
        assert_eq!(scene.pools(&job()), [pool]);
    }
}

#[test]
fn a_move_that_cannot_stop_its_job_frees_the_new_slice() {
    let mut hosts = nodes::pools("p", 2, SHAPE);
    let (mut scene, rival) = (Scene::new(&hosts), outsider("rival", SHAPE));
    (scene.has_job_controller, scene.refuses_suspends) = (true, true);
    scene.run(&job());
    scene.patch_node("p0-1", &hosts[1].ready(false).0);
    scene.refuses_evictions = true;
    scene.pass(125);
    scene.refuse(&rival);
    scene.pass(60);
    assert!(scene.runs(&rival));
}

#[test]
fn a_new_decider_keeps_the_healthy_slices_of_a_job_that_is_moving() {
    let (mut hosts, job) = (nodes::pools("p", 3, SHAPE), job().size(4));
    let mut scene = Scene::new(&hosts);
    // The test plays the suspend, so that the pods take time to go.
    (scene.has_job_controller, scene.refuses_suspends) = (true, true);
    scene.run(&job);
    scene.patch_node("p0-1", &hosts[1].ready(false).0);
    scene.pass(125);
    let metadata = json!({ "annotations": { "slicekeeper.io/requeued": "a move" } });
    scene.patch_job("job", &json!({ "metadata": metadata, "spec": { "suspend": true } }));
    for pod in scene.running(&job) {
        scene.patch_pod(pod.uid(), &json!({ "metadata": { "deletionTimestamp": at("00:05") } }));
    }

    scene.restart();
    scene.pass(1);
    scene.exit(&job, "Failed");
    scene.refuse(&outsider("rival", SHAPE));
}

#[test]
fn a_new_decider_does_not_fail_a_requeued_job_for_waiting() {
    let job = job().annotation("slicekeeper.io/max-wait", "1m");
    let (mut scene, _) = contest(&job);
    scene.run(&urgent(outsider("high", SHAPE)));
    scene.refuse(&job);
    scene.restart();
    scene.skip_to("00:10");
    assert_eq!(scene.told(&job, Reason::MaxWaitExceeded), None);
}

#[test]
fn a_suspend_that_once_failed_is_tried_again_later() {
    let ((mut scene, rival), high) = (contest(&job()), urgent(outsider("high", SHAPE)));
    scene.end(&rival);
    scene.refuses_suspends = true;
    scene.submit(&high);
    scene.pass(25);
    scene.end(&high);
    scene.run(&job());

    scene.refuses_suspends = false;
    scene.skip_to("00:20");
    scene.run(&high);
    assert!(scene.workload_notices.iter().any(|it| it.reason == Reason::Requeued));
}

#[test]
fn a_single_host_is_kept_though_only_a_relist_shows_that_its_pod_has_gone() {
    let job = Workload::job("job", Shape::v6e("2x2"));
    let (mut scene, rival) = contest(&job);
    scene.end(&job);
    assert!(scene.hosts(&rival).is_empty());
}

#[test]
fn a_single_host_is_kept_though_its_pod_is_deleted_and_gone_at_once() {
    let job = Workload::job("job", Shape::v6e("2x2"));
    let (mut scene, rival) = contest(&job);
    let deleted = json!({ "metadata": { "deletionTimestamp": at("00:01") } });
    scene.patch_pod(scene.running(&job)[0].uid(), &deleted);
    scene.end(&job);
    assert!(scene.hosts(&rival).is_empty());
}

#[test]
fn a_job_is_not_suspended_for_a_slice_that_it_has_left() {
    let mut scene = Scene::new(&nodes::pools("p", 2, SHAPE));
    scene.has_job_controller = true;
    let (job, high) = (job().size(4), urgent(outsider("high", SHAPE)).selector(NODE_POOL, "p0"));
    scene.run(&job);
    scene.add_pods(&high, 0..2);
    scene.planner.settle(scene.now);
    for pod in &scene.running(&job)[..2] {
        scene.patch_pod(pod.uid(), &json!({ "status": { "phase": "Succeeded" } }));
    }
    scene.pass(5);
    assert!(scene.runs(&high));
    assert_eq!(scene.pools(&job), ["p1"]);
}

/// Starts the deletion of a Job's only pod, and creates its replacement beside it.
fn replace_slowly(scene: &mut Scene, job: &Workload) -> String {
    let old = scene.running(job)[0].uid().to_owned();
    scene.patch_pod(&old, &json!({ "metadata": { "deletionTimestamp": at("00:01") } }));
    scene.submit(job);
    old
}

#[test]
fn a_replacement_waits_for_its_own_single_host_and_evicts_no_bystander() {
    let shape = Shape::v6e("2x2");
    let plain = urgent(Workload::job("job", shape));
    for job in [plain.clone(), plain.annotation("slicekeeper.io/max-run", "1h")] {
        let mut scene = Scene::new(&nodes::single_hosts("p", 2, shape));
        scene.has_job_controller = true;
        let bystander = outsider("bystander", shape);
        scene.run(&job);
        scene.run(&bystander);
        let (home, old) = (scene.hosts(&job), replace_slowly(&mut scene, &job));
        scene.patch_pod(&old, &json!({ "status": { "phase": "Failed" } }));
        scene.pass(5);
        assert_eq!(scene.hosts(&job), home);
        assert!(scene.runs(&bystander));
    }
}

#[test]
fn a_single_host_with_a_run_limit_goes_to_its_replacement_before_an_older_rival() {
    let job = Workload::job("job", Shape::v6e("2x2")).annotation("slicekeeper.io/max-run", "1h");
    let (mut scene, _) = contest(&job);
    let old = replace_slowly(&mut scene, &job);
    scene.patch_pod(&old, &json!({ "status": { "phase": "Failed" } }));
    scene.pass(5);
    assert!(scene.runs(&job));
}

#[test]
fn a_kept_slice_that_was_claimed_and_given_back_is_kept_again() {
    let (mut scene, rival) = contest(&job());
    scene.end(&job());
    scene.submit(&scheduled_by("slicekeeper", job()));
    let gate = json!({ "spec": { "schedulingGates": [{ "name": "example.com/gate" }] } });
    scene.patch_pod(scene.pods_of(&job())[0].uid(), &gate);
    scene.pass(15);
    assert!(scene.hosts(&rival).is_empty());
}

#[test]
fn so_is_one_whose_claim_a_new_decider_found_on_record() {
    let (mut scene, rival) = contest(&job());
    scene.end(&job());
    scene.submit(&scheduled_by("slicekeeper", job()));
    let hold = json!({ "version": 1, "claims": [{
        "replica": 0, "part": 0, "accelerator": SHAPE.accelerator, "topology": SHAPE.topology,
        "chipsPerHost": 4, "slice": { "pool": "p" },
    }] });
    let patch = json!({
        "metadata": { "annotations": { "slicekeeper.io/hold": hold.to_string() } },
        "spec": { "schedulingGates": [{ "name": "example.com/gate" }] },
    });
    scene.patch_pod(scene.pods_of(&job())[0].uid(), &patch);
    scene.restart();
    scene.pass(15);
    assert!(scene.hosts(&rival).is_empty());
}

#[test]
fn the_pods_of_a_victim_that_its_user_has_suspended_are_left_to_its_controller() {
    let (mut scene, _) = contest(&job());
    scene.patch_job("job", &json!({ "spec": { "suspend": true } }));
    scene.submit(&urgent(outsider("urgent", SHAPE)));
    assert!(scene.told(&job(), Reason::Preempted).is_some());
    assert!(scene.runs(&job()), "an eviction would cost it a retry");
}

#[test]
fn a_job_that_its_user_has_suspended_preempts_nobody() {
    let (mut scene, high) = (contest(&job()).0, urgent(Workload::job("high", SHAPE)));
    scene.add_pods(&high, 0..2);
    scene.patch_job("high", &json!({ "spec": { "suspend": true } }));
    scene.pass(5);
    assert!(scene.runs(&job()));
}

#[test]
fn a_slice_is_kept_when_the_last_pod_to_go_is_a_replacement_that_had_no_host() {
    let job = scheduled_by("slicekeeper", job());
    let (mut scene, rival) = contest(&self::job());
    scene.add_pods(&job, 0..1);
    scene.exit(&job, "Failed");
    scene.end(&job);
    assert!(scene.hosts(&rival).is_empty());
}
