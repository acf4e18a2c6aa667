//! Guarantees, limits and fair shares between queues.

use serde_json::{Value, json};
use slicekeeper::{
    model::Change,
    planner::{Milestone, Policy, Reason},
    translate::wire,
};

use super::{Scene, outsider, urgent};
use crate::support::{Shape, Workload, nodes, object::merge, queues::slices};

pub(super) const SHAPE: Shape = Shape::v6e("2x4");

pub(super) fn with_slices(count: usize) -> Scene {
    Scene::new(&nodes::pools("pool", count, SHAPE))
}

pub(super) fn of(team: &str, name: &str) -> Workload {
    outsider(&format!("{team}{name}"), SHAPE).namespace(team)
}

pub(super) fn several<const N: usize>(team: &str) -> [Workload; N] {
    std::array::from_fn(|number| of(team, &number.to_string()))
}

pub(super) fn running(scene: &Scene, gangs: &[Workload]) -> usize {
    gangs.iter().filter(|gang| scene.runs(gang)).count()
}

pub(super) fn with(mut spec: Value, patch: &Value) -> Value {
    merge(&mut spec, patch);
    spec
}

#[test]
fn a_queue_borrows_up_to_its_limit() {
    let (mut scene, [a, b, c]) = (with_slices(3), several("red"));
    scene.set_queue("red", &slices(SHAPE, 1, Some(2)));
    scene.run(&a);
    scene.run(&b);
    assert!(scene.refuse(&c).ends_with("queue red is at its limit of 16 chips"));

    // It keeps nothing from others, however long it waits.
    scene.skip_to("00:05");
    scene.run(&of("blue", "0"));
    scene.end(&a);
    assert!(scene.runs(&c));
}

#[test]
fn at_its_limit_a_higher_priority_replaces_a_lower_one_of_its_queue() {
    let (mut scene, [low, high]) = (with_slices(2), several("red"));
    scene.set_queue("red", &slices(SHAPE, 0, Some(1)));
    scene.run(&low);
    scene.run(&urgent(high));
    assert!(!scene.runs(&low));
}

#[test]
fn small_gangs_do_not_keep_a_large_one_from_its_queues_limit() {
    let large = Shape::v6e("4x4");
    for guaranteed in [0, 1, 2] {
        let mut scene =
            Scene::new(&[nodes::pools("pool", 3, SHAPE), nodes::pool("large", large)].concat());
        scene.set_queue("red", &slices(SHAPE, guaranteed, Some(2)));
        let ([first, second, third], large) =
            (several("red"), outsider("large", large).namespace("red"));
        scene.run(&first);
        scene.run(&second);
        scene.refuse(&large);
        scene.skip_to("00:02");
        scene.end(&first);
        assert!(scene.refuse(&third).contains("kept"), "{guaranteed}");
        scene.end(&second);
        assert!(scene.runs(&large), "{guaranteed}");
    }
}

#[test]
fn a_gang_that_could_never_start_keeps_nothing_under_a_limit() {
    let mut scene = with_slices(2);
    scene.set_queue("red", &slices(SHAPE, 3, Some(3)));
    let replicas = Workload::job_set("set", SHAPE, 3).into_iter().map(|it| it.namespace("red"));
    scene.submit_all(&replicas.collect::<Vec<_>>());
    scene.skip_to("00:02");
    scene.run(&of("red", "0"));
    scene.run(&of("red", "1"));
}

#[test]
fn a_reservation_that_lends_one_slice_takes_no_more_than_one_by_that_right() {
    let (mut scene, red) = (with_slices(4), several::<4>("red"));
    scene.set_queue("red", &slices(SHAPE, 3, None));
    scene.set_queue("team", &slices(SHAPE, 4, None));
    scene.reserve("booking", SHAPE, &json!({ "lend": true }));
    scene.submit_all(&red);
    let replicas = Workload::job_set("set", SHAPE, 4).into_iter().map(|it| it.namespace("team"));
    scene.submit_all(&replicas.collect::<Vec<_>>());
    assert_eq!(running(&scene, &red), 4);
}

#[test]
fn replicas_that_start_together_count_together() {
    let mut scene = with_slices(3);
    scene.set_queue("red", &slices(SHAPE, 0, Some(2)));
    let replicas = Workload::job_set("set", SHAPE, 3).into_iter().map(|it| it.namespace("red"));
    let replicas: Vec<_> = replicas.collect();
    scene.submit_all(&replicas);
    assert_eq!(running(&scene, &replicas), 0);
    assert!(
        scene
            .prospects(&replicas[0])
            .message
            .unwrap()
            .ends_with("needs 24 chips, and the limit of queue red is 16")
    );
}

#[test]
fn a_guarantee_is_taken_back_only_from_what_is_borrowed() {
    let (mut scene, red, blue) = (with_slices(3), several::<3>("red"), several::<3>("blue"));
    scene.set_queue("red", &slices(SHAPE, 1, None));
    scene.set_queue("blue", &slices(SHAPE, 3, None));
    scene.submit_all(&red);
    scene.submit_all(&blue);
    assert_eq!([running(&scene, &red), running(&scene, &blue)], [1, 2]);
    assert!(scene.runs(&red[0]), "the first to start is the guaranteed one");

    let told = scene.told(&red[2], Reason::Preempted).unwrap();
    assert_eq!(told, "its gang's hosts were borrowed, and go to a gang in another namespace");
    let is_loss = |it: &&Milestone| matches!(it, Milestone::Lost { queue, chip_seconds, .. } if **queue == *"red" && *chip_seconds > 0.0);
    assert_eq!(scene.milestones.iter().filter(is_loss).count(), 2 * SHAPE.hosts());
}

#[test]
fn priority_counts_for_nothing_across_queues() {
    let mut scene = with_slices(1);
    scene.set_queue("red", &slices(SHAPE, 0, None));
    scene.run(&of("red", "0"));
    scene.refuse(&urgent(of("blue", "0")));

    // A decider that can't list the queues knows from its record that there were some.
    scene.restart_without_queues();
    scene.pass(5);
    assert!(scene.runs(&of("red", "0")));
    scene.planner.apply(Change::Blind("tpuqueues", false));
    scene.pass(5);
    assert!(scene.runs(&of("blue", "0")));
}

#[test]
fn a_high_priority_does_not_shift_a_reclaim_onto_another_queue() {
    let mut scene = with_slices(2);
    for (team, guaranteed) in [("red", 0), ("green", 0), ("blue", 1)] {
        scene.set_queue(team, &slices(SHAPE, guaranteed, None));
    }
    scene.run(&of("red", "old"));
    scene.run(&urgent(of("green", "young")));
    scene.run(&of("blue", "0"));
    assert!(scene.runs(&of("red", "old")));
}

#[test]
fn a_fair_share_preempts_nobody_and_decides_who_is_next() {
    for (weight, shares) in [(1, [3, 3]), (2, [2, 4]), (100, [1, 5])] {
        let (mut scene, red, blue) = (with_slices(6), several::<12>("red"), several::<6>("blue"));
        scene.set_queue("red", &slices(SHAPE, 0, None));
        scene.set_queue("blue", &with(slices(SHAPE, 0, None), &json!({ "weight": weight })));
        red[..6].iter().for_each(|gang| scene.add_pods(gang, 0..2));
        scene.pass(1);
        red[6..].iter().chain(&blue).for_each(|gang| scene.add_pods(gang, 0..2));
        scene.pass(2);
        assert_eq!(running(&scene, &red), 6);

        for pod in red[..6].iter().flat_map(|gang| scene.pods_of(gang)).collect::<Vec<_>>() {
            scene.remove_pod(pod.uid());
            scene.step();
        }
        assert_eq!([running(&scene, &red), running(&scene, &blue)], shares, "weight {weight}");
    }
}

#[test]
fn min_run_spares_a_workload_across_restarts_and_deciders() {
    let (mut scene, job, owner) =
        (with_slices(1), Workload::job("job", SHAPE).namespace("red"), of("blue", "0"));
    scene.has_job_controller = true;
    scene.set_queue("red", &json!({}));
    scene.set_queue("blue", &slices(SHAPE, 1, None));
    scene.run(&job);
    assert!(scene.refuse(&owner).ends_with("have yet to have their minRun"));

    scene.skip_to("00:08");
    scene.exit(&job, "Failed");
    scene.run(&job);
    scene.restart();
    scene.skip_to("00:09");
    assert!(scene.runs(&job));
    scene.skip_to("00:11");
    assert!(scene.runs(&owner));
    let job = scene.job(&job).unwrap();
    assert_eq!(job.annotation("slicekeeper.io/was-requeued"), Some("true"));
}

#[test]
fn short_jobs_cannot_keep_a_guarantee_waiting_for_min_run_for_ever() {
    let (large, small) = (Shape::v6e("4x4"), |name: &str| of("red", name).inside("4x4"));
    let mut scene = Scene::new(&nodes::sub_sliced_pool("pool", large, &["2x4"]));
    scene.set_queue("red", &json!({}));
    scene.set_queue("blue", &slices(large, 1, None));
    scene.run(&small("0"));
    scene.run(&small("1"));
    let owner = outsider("owner", large).namespace("blue");
    scene.refuse(&owner);
    scene.end(&small("0"));
    assert!(scene.refuse(&small("2")).contains("kept"));
    scene.skip_to("00:11");
    assert!(scene.runs(&owner));
}

#[test]
fn nobody_goes_unless_a_whole_slice_results() {
    let large = Shape::v6e("4x4");
    let mut scene = Scene::new(&nodes::sub_sliced_pool("pool", large, &["2x4"]));
    scene.set_queue("red", &slices(SHAPE, 1, None));
    scene.set_queue("blue", &slices(large, 1, None));
    let red = several::<2>("red").map(|gang| gang.inside("4x4"));
    scene.submit_all(&red);
    scene.refuse(&outsider("owner", large).namespace("blue"));
    assert_eq!(running(&scene, &red), 2);
}

#[test]
fn the_next_turn_goes_to_the_queue_that_has_used_least_whoever_decides() {
    let (mut scene, [first, second], rival) = (with_slices(1), several("red"), of("blue", "0"));
    scene.set_queue("red", &json!({}));
    scene.set_queue("blue", &json!({}));
    scene.run(&first);
    scene.refuse(&second);
    scene.skip_to("03:00");
    scene.refuse(&rival);
    let behind = scene.prospects(&second).behind.unwrap();
    assert_eq!(behind, "behind queue blue, which has used less of its share");

    scene.end_unseen(&first);
    assert!(scene.runs(&rival));
}

#[test]
fn editing_or_deleting_a_queue_evicts_nobody() {
    let (mut scene, red) = (with_slices(2), several::<2>("red"));
    scene.set_queue("red", &slices(SHAPE, 2, None));
    scene.submit_all(&red);
    scene.set_queue("red", &slices(SHAPE, 0, Some(0)));
    scene.planner.apply(Change::Queue("red".into(), None));
    scene.pass(5);
    assert_eq!(running(&scene, &red), 2);
    assert_eq!(scene.node_annotations("slicekeeper.io/recent-use"), 0);
}

#[test]
fn nobody_is_reclaimed_from_without_the_right_to_preempt() {
    let never = json!({ "preemptionPolicy": "Never" });
    for (preemption, spec) in [(false, json!({})), (true, never)] {
        let policy = Policy { preemption, ..Policy::default() };
        let mut scene = Scene::with_policy(&nodes::pool("pool", SHAPE), policy);
        scene.set_queue("red", &slices(SHAPE, 0, None));
        scene.set_queue("blue", &slices(SHAPE, 1, None));
        scene.run(&of("red", "0"));
        scene.refuse(&of("blue", "0").pod_spec(&spec));
    }
}

#[test]
fn a_borrower_that_cannot_be_moved_is_named_and_the_owner_is_told() {
    let mut scene = with_slices(1);
    scene.set_queue("red", &slices(SHAPE, 0, None));
    scene.set_queue("blue", &slices(SHAPE, 1, None));
    scene.run(&of("red", "0"));
    let metadata = json!({ "name": "all", "namespace": "red" });
    scene.show::<wire::Budget>(&json!({ "metadata": metadata, "spec": { "selector": {} } }));
    assert!(scene.refuse(&of("blue", "0")).contains("a disruption budget forbids"));
    let [sentence] = &scene.queue_statuses["red"].unmovable[..] else { panic!() };
    assert!(sentence.ends_with("in red: disruption budget all protects it"), "{sentence}");
}

#[test]
fn what_is_wrong_with_a_queue_shows_in_its_status() {
    let mut scene = with_slices(1);
    scene.set_queue("red", &slices(SHAPE, 1, None));
    let quotas =
        json!([{ "accelerator": SHAPE.accelerator, "guaranteed": 4 }, { "accelerator": "v6e" }]);
    scene.set_queue("blue", &json!({ "namespaces": ["blue", "red"], "quotas": quotas }));
    let excess = "guarantees of tpu-v6e-slice add up to 12 chips, and the fleet has 8";
    assert_eq!(scene.queue_statuses["red"].problems, [excess]);
    assert_eq!(
        scene.queue_statuses["blue"].problems,
        [
            excess,
            "accelerator v6e is unknown, and no host has it",
            "namespace red is in the older queue red"
        ]
    );
}

#[test]
fn no_more_is_bought_than_a_limit_allows() {
    let policy = Policy { provision_class: Some("class".into()), ..Policy::default() };
    let mut scene = Scene::with_policy(&[], policy);
    scene.set_queue("red", &slices(SHAPE, 0, Some(2)));
    scene.submit_all(&several::<4>("red"));
    scene.pass(10);
    assert_eq!(scene.requests_made, 2);
}

#[test]
fn a_reservation_lends_its_idle_slice_until_its_own_gang_comes() {
    let mut scene = with_slices(2);
    let (early, borrower) = (outsider("early", SHAPE), urgent(outsider("borrower", SHAPE)));
    scene.run(&early);
    scene.reserve("booking", SHAPE, &json!({ "lend": true, "end": null }));
    scene.run(&borrower);
    assert_eq!(
        format!("{:?}", scene.usage("booking")),
        "Usage { stage: Active, used: 0, available: 0 }"
    );

    scene.restart();
    scene.run(&of("team", "0"));
    assert!(scene.runs(&early) && !scene.runs(&borrower));
    // It takes back no more than it has booked, and its gang is safe from the borrower.
    scene.refuse(&of("team", "1"));
    scene.run(&borrower);
    assert!(scene.runs(&of("team", "0")));
}
