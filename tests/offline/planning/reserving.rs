//! What a reservation keeps from others, and when.

use serde_json::json;
use slicekeeper::model::Stage;

use super::{Scene, at, member, outsider, urgent};
use crate::support::{Shape, Workload, nodes};

const SHAPE: Shape = Shape::v6e("2x4");

fn with_slices(count: usize) -> Scene {
    Scene::new(&nodes::pools("pool", count, SHAPE))
}

fn limited(name: &str, run: &str) -> Workload {
    outsider(name, SHAPE).annotation("slicekeeper.io/max-run", run)
}

#[test]
fn outsiders_start_until_the_lead_time_and_not_within_it() {
    let mut scene = with_slices(1);
    scene.reserve("booking", SHAPE, &json!({ "start": at("03:00") }));
    scene.skip_to("01:59");
    let early = outsider("early", SHAPE);
    scene.run(&early);
    scene.end(&early);
    scene.skip_to("02:00");
    assert!(scene.refuse(&outsider("late", SHAPE)).contains("reservation booking"));
    scene.run(&member("member", SHAPE));
}

#[test]
fn a_short_reservation_evicts_nobody_and_takes_the_next_free_slice() {
    let mut scene = with_slices(2);
    let [first, second, waiting] = ["first", "second", "waiting"].map(|it| outsider(it, SHAPE));
    scene.run(&first);
    scene.run(&second);
    scene.refuse(&waiting);
    scene.reserve("booking", SHAPE, &json!({}));
    assert_eq!(scene.usage("booking").stage, Stage::Short);
    assert!(scene.runs(&first) && scene.runs(&second));

    scene.end(&second);
    assert_eq!(scene.usage("booking").stage, Stage::Active);
    assert!(!scene.runs(&waiting));
    scene.end(&first);
    assert!(scene.runs(&waiting));
}

#[test]
fn the_older_of_two_reservations_is_served_first() {
    let mut scene = with_slices(1);
    scene.reserve("older", SHAPE, &json!({ "namespaces": ["elsewhere"] }));
    scene.reserve("newer", SHAPE, &json!({}));
    assert_eq!(["older", "newer"].map(|it| scene.usage(it).stage), [Stage::Active, Stage::Short]);
    assert!(scene.refuse(&member("member", SHAPE)).contains("reservation older"));
}

#[test]
fn only_gangs_beyond_the_count_are_preempted() {
    let mut scene = with_slices(2);
    scene.reserve("booking", SHAPE, &json!({}));
    let [covered, extra] = ["covered", "extra"].map(|name| member(name, SHAPE));
    scene.run(&covered);
    scene.run(&extra);
    scene.run(&urgent(outsider("first", SHAPE)));
    scene.refuse(&urgent(outsider("second", SHAPE)));
    assert!(scene.runs(&covered) && !scene.runs(&extra));
}

#[test]
fn a_lent_slice_needs_no_substitute() {
    let mut scene = with_slices(2);
    scene.reserve("booking", SHAPE, &json!({ "start": at("00:30") }));
    scene.run(&limited("short", "10m"));
    scene.run(&outsider("endless", SHAPE));
}

#[test]
fn preempting_a_backfilled_gang_does_not_win_the_booked_slice() {
    let mut scene = with_slices(1);
    scene.reserve("booking", SHAPE, &json!({ "start": at("00:30") }));
    let short = limited("short", "10m");
    scene.run(&short);
    scene.refuse(&urgent(outsider("endless", SHAPE)));
    assert!(scene.runs(&short), "it was evicted for nothing");
}

#[test]
fn backfill_for_a_later_booking_spares_the_one_in_force() {
    let mut scene = with_slices(2);
    scene.reserve("later", SHAPE, &json!({ "start": at("00:30") }));
    scene.reserve("now", SHAPE, &json!({}));
    scene.run(&limited("first", "10m"));
    scene.refuse(&limited("second", "10m"));
    assert_eq!(scene.usage("now").stage, Stage::Active);
}

#[test]
fn back_to_back_bookings_share_one_slice() {
    let mut scene = with_slices(1);
    let afternoon = json!({ "start": at("02:00"), "namespaces": ["elsewhere"] });
    scene.reserve("afternoon", SHAPE, &afternoon);
    scene.reserve("morning", SHAPE, &json!({ "end": at("02:00") }));
    scene.skip_to("01:30");
    assert_eq!(scene.usage("morning").stage, Stage::Active);
    scene.run(&member("member", SHAPE));
}

#[test]
fn a_slice_that_its_gangs_can_use_is_kept_before_a_tainted_one() {
    let mut tainted = nodes::pool("a-tainted", SHAPE);
    tainted[0].taint("example.com/dedicated", "true");
    let mut scene = Scene::new(&[tainted, nodes::pool("b-sound", SHAPE)].concat());
    scene.reserve("booking", SHAPE, &json!({}));
    scene.refuse(&outsider("outsider", SHAPE));
    scene.run(&member("member", SHAPE));
}

#[test]
fn an_outsider_that_needs_the_kept_slice_swaps_it_for_another() {
    let mut scene = with_slices(2);
    scene.reserve("booking", SHAPE, &json!({}));
    let choosy = |name| outsider(name, SHAPE).selector("cloud.google.com/gke-nodepool", name);
    scene.run(&choosy("pool0"));
    scene.refuse(&choosy("pool1"));
    assert_eq!(scene.usage("booking").available, 1);
}

#[test]
fn a_small_reservation_leaves_room_for_a_large_one_in_the_same_cubes() {
    let mut scene = Scene::new(&nodes::cubes("b", 2));
    scene.reserve("small", Shape::tpu7x("2x2x2"), &json!({ "count": 3 }));
    scene.reserve("large", Shape::tpu7x("4x4x4"), &json!({}));
    assert_eq!(["small", "large"].map(|it| scene.usage(it).available), [3, 1]);
}

#[test]
fn a_gang_uses_the_larger_reservation_that_has_a_slice_before_a_smaller_one_that_has_none() {
    let mut scene = with_slices(1);
    scene.reserve("large", SHAPE, &json!({}));
    scene.reserve("small", SHAPE, &json!({ "cpu": 8 }));
    scene.run(&member("member", SHAPE));
}

#[test]
fn replicas_that_start_together_use_reserved_and_ordinary_slices_side_by_side() {
    let mut scene = with_slices(2);
    scene.reserve("booking", SHAPE, &json!({}));
    let jobs = Workload::job_set("train", SHAPE, 2).into_iter().map(|job| job.namespace("team"));
    jobs.for_each(|job| scene.run(&job));
    assert_eq!(scene.used(["booking"]), [1]);
}

#[test]
fn a_member_starts_at_once_on_hosts_that_a_starving_outsider_wants() {
    let mut scene = Scene::new(&nodes::cubes("b", 1));
    let pair = Shape::tpu7x("2x2x2");
    scene.reserve("booking", pair, &json!({}));
    scene.refuse(&urgent(outsider("large", Shape::tpu7x("4x4x4"))));
    scene.skip_to("01:00");
    scene.run(&member("member", pair));
}

#[test]
fn a_pod_that_names_its_node_gets_past_a_reservation() {
    let mut scene = with_slices(1);
    scene.reserve("booking", SHAPE, &json!({}));
    scene.submit(&outsider("squatter", SHAPE).size(1).pod_spec(&json!({ "nodeName": "pool0-0" })));
    assert_eq!(scene.usage("booking").stage, Stage::Short);
}

#[test]
fn a_gang_keeps_its_reservation_through_a_restart() {
    let mut scene = with_slices(2);
    scene.reserve("booking", SHAPE, &json!({}));
    let gang = member("member", SHAPE);
    scene.run(&gang);
    scene.run(&urgent(outsider("first", SHAPE)));
    scene.refuse(&urgent(outsider("second", SHAPE)));
    scene.restart();
    scene.pass(5);
    assert!(scene.runs(&gang));
}

#[test]
fn a_pod_released_for_the_autoscaler_keeps_the_new_slice_only_if_no_reservation_needs_it() {
    for (namespace, slices, starts) in [("team", 1, true), ("other", 2, true), ("other", 1, false)]
    {
        let mut scene = with_slices(0);
        scene.reserve("booking", SHAPE, &json!({}));
        let job = Workload::job("job", SHAPE).namespace(namespace);
        let job = job.patch(&json!({ "spec": { "backoffLimit": 6 } }));
        scene.submit(&job);
        scene.add_nodes(&nodes::pools("pool", slices, SHAPE));
        let landed = json!({ "spec": { "nodeName": "pool0-0" }, "status": { "phase": "Running" } });
        scene.patch_pod(scene.pods_of(&job)[0].uid(), &landed);
        scene.pass(70);
        assert_eq!(scene.runs(&job), starts, "{namespace} on {slices}");
        assert_eq!(scene.usage("booking").stage, Stage::Active, "{namespace} on {slices}");
    }
}
