//! Who is preempted first, who may preempt at all, and what a preemptor does while it waits.

use serde_json::json;
use slicekeeper::{planner::Reason, translate::wire};

use super::{Scene, job_set, outsider, urgent, with_jobs};
use crate::support::{Shape, Workload, nodes, shape::NODE_POOL};

const SHAPE: Shape = Shape::v6e("2x4");

fn job(name: &str) -> Workload {
    Workload::job(name, SHAPE)
}

fn high() -> Workload {
    urgent(outsider("high", SHAPE))
}

fn with_slices(count: usize) -> Scene {
    with_jobs(&nodes::pools("p", count, SHAPE))
}

fn with_grace(workload: Workload, seconds: u64) -> Workload {
    workload.pod_spec(&json!({ "terminationGracePeriodSeconds": seconds }))
}

#[test]
fn the_victim_is_the_one_that_started_last_whichever_was_created_first() {
    let (mut scene, blocker) = (with_slices(2), outsider("blocker", SHAPE));
    scene.run(&blocker);
    scene.refuse(&job("early").selector(NODE_POOL, "p0"));
    scene.run(&job("long"));
    scene.skip_to("05:00");
    scene.end(&blocker);
    scene.skip_to("05:01");
    scene.run(&high());
    assert_eq!(scene.suspended(), ["job/early"]);
}

#[test]
fn what_a_stop_could_fail_or_spoil_goes_last_though_it_loses_less() {
    let rule = json!({ "action": "FailJob", "onExitCodes": { "operator": "In", "values": [143] } });
    let strict =
        job("young").patch(&json!({ "spec": { "podFailurePolicy": { "rules": [rule] } } }));
    let work_queue = json!({ "spec": { "completions": null }, "status": { "succeeded": 1 } });
    for (young, patch, completes_a_pod, is_spared) in [
        (job("young"), json!({}), false, false),
        (outsider("young", SHAPE), json!({}), false, true),
        (strict, json!({}), false, true),
        (job("young"), work_queue, false, true),
        (job("young"), json!({}), true, true),
    ] {
        let mut scene = with_slices(2);
        scene.run(&job("old"));
        scene.skip_to("01:00");
        scene.run(&young);
        scene.patch_job("young", &patch);
        if completes_a_pod {
            let pod = scene.running(&young).remove(0);
            scene.patch_pod(pod.uid(), &json!({ "status": { "phase": "Succeeded" } }));
        }
        scene.run(&high());
        assert_eq!(scene.suspended() == ["job/old"], is_spared, "{young:?}");
    }
}

#[test]
fn of_equal_losses_the_one_that_leaves_soonest_is_taken() {
    let mut scene = with_slices(2);
    scene.run(&job("quick"));
    scene.run(&with_grace(job("slow"), 600));
    scene.run(&high());
    assert_eq!(scene.suspended(), ["job/quick"]);
}

#[test]
fn a_preemptor_takes_a_slice_that_comes_free_before_its_victim_has_left() {
    let (mut scene, other) = (with_slices(2), urgent(outsider("other", SHAPE)));
    scene.pods_linger = true;
    scene.run(&with_grace(job("victim"), 86_400));
    scene.run(&other);
    scene.refuse(&high());
    scene.refuse(&outsider("later", SHAPE));
    scene.end(&other);
    assert!(scene.runs(&high()));
}

#[test]
fn a_preemptor_looks_elsewhere_when_its_victim_never_leaves() {
    let mut scene = with_slices(2);
    scene.run(&job("old"));
    scene.skip_to("01:00");
    scene.run(&job("stuck"));
    scene.pods_linger = true;
    scene.refuse(&high());
    assert_eq!(scene.suspended(), ["job/stuck"]);

    scene.pods_linger = false;
    scene.pass(100);
    assert_eq!(scene.pools(&high()), ["p0"]);
    let next = urgent(outsider("next", SHAPE));
    scene.refuse(&next);
    assert_eq!(scene.prospects(&next).expected_start, None);
}

#[test]
fn a_victim_that_was_late_already_gets_no_more_time_from_a_new_preemptor() {
    let (mut scene, stuck) = (with_slices(2), outsider("stuck", SHAPE));
    scene.run(&job("old"));
    scene.skip_to("01:00");
    scene.run(&stuck);
    for pod in scene.running(&stuck) {
        let gone_by = json!({ "metadata": { "deletionTimestamp": super::at("01:01") } });
        scene.patch_pod(pod.uid(), &gone_by);
    }
    scene.pass(90);
    scene.refuse(&high());
    assert!(scene.suspended().is_empty());
    scene.pass(30);
    assert_eq!(scene.pools(&high()), ["p0"]);
}

#[test]
fn a_preemptor_keeps_its_slice_when_its_victim_goes_after_a_long_grace_period() {
    let (mut scene, rival) = (with_slices(1), outsider("rival", SHAPE));
    let slow = outsider("slow", SHAPE).pod_spec(&json!({ "terminationGracePeriodSeconds": 600 }));
    scene.run(&slow);
    scene.pods_linger = true;
    scene.refuse(&high());
    scene.refuse(&rival);
    scene.skip_to("00:09");
    scene.end(&slow);
    assert!(scene.runs(&high()));
    assert_eq!(scene.told(&high(), Reason::PlacementFailed), None);
}

#[test]
fn so_does_a_gang_whose_own_pods_go_after_a_long_grace_period() {
    let (mut scene, gang) = (with_slices(1), outsider("gang", SHAPE));
    scene.run(&gang);
    let old = scene.running(&gang);
    for pod in &old {
        let gone_by = json!({ "metadata": { "deletionTimestamp": super::at("00:10") } });
        scene.patch_pod(pod.uid(), &gone_by);
    }
    scene.submit(&gang);
    scene.skip_to("00:09");
    for pod in &old {
        scene.remove_pod(pod.uid());
    }
    scene.pass(5);
    assert!(scene.runs(&gang));
    assert_eq!(scene.told(&gang, Reason::PlacementFailed), None);
}

#[test]
fn a_job_that_its_quota_cuts_short_preempts_nobody_and_takes_no_slice() {
    let (mut scene, short) = (with_slices(1), urgent(job("short")).namespace("team"));
    scene.run(&job("low"));
    // The quota's status can trail the pod.
    scene.submit_pods(&short, 0..1);
    scene.set_pod_quota("team", 1, 1);
    scene.pass(5);
    assert!(scene.runs(&job("low")));
    let told = scene.told(&short, Reason::WaitingForSlice).unwrap();
    assert!(told.ends_with("ResourceQuota few has no room for the rest of its pods"), "{told}");

    scene.exit(&job("low"), "Succeeded");
    assert!(scene.hosts(&short).is_empty());
    scene.set_pod_quota("team", 2, 1);
    scene.submit_pods(&short, 1..2);
    assert!(scene.runs(&short));
}

#[test]
fn a_gang_that_has_never_been_whole_gives_way_to_one_that_would_be() {
    for was_whole in [false, true] {
        let (mut scene, whole) = (with_slices(1), outsider("whole", SHAPE));
        scene.submit_pods(&job("half"), 0..1 + usize::from(was_whole));
        if was_whole {
            scene.remove_pod(scene.running(&job("half"))[1].uid());
            scene.restart();
        }
        scene.submit_pods(&outsider("short", SHAPE), 0..1);
        scene.skip_to("00:11");
        assert!(scene.suspended().is_empty());
        scene.end(&outsider("short", SHAPE));
        scene.submit(&whole);
        assert_eq!(scene.suspended().is_empty(), was_whole);
    }
}

#[test]
fn restarts_that_never_become_whole_do_not_renew_a_hold() {
    let (mut scene, rival) = (with_slices(1), outsider("rival", SHAPE));
    scene.run(&job("job"));
    scene.refuse(&rival);
    scene.end(&job("job"));
    for _ in 0..3 {
        assert!(!scene.runs(&rival));
        scene.submit_pods(&job("job"), 0..1);
        scene.skip(40);
        scene.end(&job("job"));
    }
    assert!(scene.runs(&rival));
}

#[test]
fn a_gang_that_may_not_preempt_its_sibling_does_not_speak_for_one_that_may() {
    let mut scene = with_slices(1);
    let set = Workload::stateful_set("set", SHAPE).size(4);
    scene.submit_pods(&set, 0..2);
    scene.submit_pods(&urgent(set.clone()), 2..4);
    scene.run(&high().namespace("other"));
}

#[test]
fn a_gang_that_has_given_way_does_not_preempt_its_way_back_while_it_is_still_short() {
    let (mut scene, whole) = (with_slices(1), outsider("whole", SHAPE));
    // Its second pod is to come once the first is bound, and never does.
    let replica = Workload::job_set("stuck", SHAPE, 1).remove(0);
    let stuck =
        [urgent(replica).annotation("alpha.jobset.sigs.k8s.io/exclusive-topology", NODE_POOL)];
    scene.show::<wire::JobSet>(&job_set(&stuck, &json!({})));
    scene.submit_pods(&stuck[0], 0..1);
    scene.skip_to("00:11");
    scene.submit(&whole);
    scene.pass(30);
    assert!(scene.runs(&whole));
    scene.submit_pods(&stuck[0], 0..1);
    scene.skip_to("01:00");
    assert!(scene.runs(&whole));
}

#[test]
fn the_rest_of_a_job_set_that_has_begun_is_not_kept_out_for_a_rival_that_needs_its_slices_too() {
    let mut scene = with_slices(2);
    let begun = Workload::job_set("begun", SHAPE, 2);
    scene.run(&begun[1]);
    let polite = |it| urgent(it).pod_spec(&json!({ "preemptionPolicy": "Never" }));
    let rival: Vec<_> = Workload::job_set("rival", SHAPE, 2).into_iter().map(polite).collect();
    scene.submit_all(&rival);
    scene.skip_to("01:00");
    scene.run(&begun[0]);
}
