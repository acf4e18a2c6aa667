//! What may start on hosts that are kept for a larger gang, and when each gang is expected to start.

use serde_json::json;
use slicekeeper::{model::Time, planner::report::HostState, translate::wire::parse_time};

use super::{Scene, at, outsider, urgent};
use crate::support::{Shape, Workload, nodes, queues::slices};

const SMALL: Shape = Shape::v6e("2x4");
const LARGE: Shape = Shape::v6e("4x4");

fn pools(count: usize) -> Scene {
    let pool = |number| nodes::sub_sliced_pool(&format!("pool{number}"), LARGE, &["2x4"]);
    Scene::new(&(0..count).flat_map(pool).collect::<Vec<_>>())
}

fn small(name: &str) -> Workload {
    outsider(name, SMALL).inside("4x4")
}

fn limited(gang: Workload, run: &str) -> Workload {
    gang.annotation("slicekeeper.io/max-run", run)
}

/// A holder has half of the only pool, and the rest is kept for a large gang from 00:10.
fn starving_behind(holder: &Workload) -> (Scene, Workload) {
    let (mut scene, large) = (pools(1), outsider("large", LARGE));
    scene.run(holder);
    scene.refuse(&large);
    scene.skip_to("00:10");
    (scene, large)
}

/// Minutes and seconds after midnight.
fn clock(minutes: i64, seconds: i64) -> Option<Time> {
    Some(Time(parse_time(&at("00:00"))?.0 + (minutes * 60 + seconds) * 1000))
}

#[test]
fn only_a_gang_that_leaves_in_time_uses_kept_hosts() {
    let holder = limited(small("holder"), "1h");
    let (mut scene, large) = starving_behind(&holder);
    let slow = json!({ "terminationGracePeriodSeconds": 1800 });
    for late in [
        small("endless"),
        limited(small("long"), "55m"),
        limited(small("slow"), "30m").pod_spec(&slow),
    ] {
        assert!(scene.refuse(&late).contains("kept"), "{}", late.name);
    }
    let short = limited(small("short"), "45m");
    scene.run(&short);
    assert_eq!(scene.prospects(&large).expected_start, clock(60, 30));

    // The promise is the time that was expected, so the backfilled gang runs on.
    scene.end(&holder);
    assert!(scene.runs(&short) && !scene.runs(&large));
    scene.end(&short);
    assert!(scene.runs(&large));
}

#[test]
fn nothing_is_backfilled_or_expected_behind_a_holder_without_a_limit() {
    let (mut scene, large) = starving_behind(&small("holder"));
    scene.refuse(&limited(small("short"), "1m"));
    let report = scene.prospects(&large);
    assert_eq!(report.expected_start, None);
    assert_eq!(report.outlook().unwrap(), "no start time, as gang/holder has no max-run");

    let hosts = scene.forecast().shapes().remove(0).pools.remove(0).hosts;
    let kept = hosts.iter().filter(|host| host.state == HostState::Kept);
    assert_eq!(
        kept.map(|host| &*host.holder.as_ref().unwrap().workload).collect::<Vec<_>>(),
        ["gang/large"; 2]
    );
}

#[test]
fn the_slice_that_is_free_soonest_stays_kept_beside_the_nearest() {
    let (mut scene, large) = (pools(2), outsider("large", LARGE));
    let [first, second] =
        [("first", "1h"), ("second", "20m")].map(|(name, run)| limited(small(name), run));
    for gang in [&small("endless"), &small("filler"), &first, &second] {
        scene.run(gang);
    }
    scene.refuse(&large);
    scene.skip_to("00:10");
    scene.end(&small("filler"));
    scene.end(&second);
    scene.refuse(&small("rival"));
    scene.end(&first);
    assert!(scene.runs(&large));
}

#[test]
fn a_slice_must_have_time_to_form() {
    let shaped = |name: &str, topology| outsider(name, Shape::tpu7x(topology));
    let mut scene = Scene::new(&nodes::cubes("b", 1));
    scene.run(&limited(shaped("holder", "2x4x4"), "1h"));
    scene.refuse(&shaped("large", "4x4x4"));
    scene.skip_to("00:10");
    scene.refuse(&limited(shaped("tight", "2x2x2"), "47m"));
    scene.run(&limited(shaped("short", "2x2x2"), "40m"));
}

#[test]
fn a_backfilled_job_that_restarts_has_nothing_kept() {
    let holder = limited(small("holder"), "1h");
    let (mut scene, large) = starving_behind(&holder);
    let short = limited(Workload::job("short", SMALL).inside("4x4"), "45m");
    scene.has_job_controller = true;
    scene.run(&short);
    scene.end(&holder);
    scene.exit(&short, "Failed");
    assert!(scene.runs(&large));
}

#[test]
fn a_holder_that_restarts_lets_no_longer_gang_backfill() {
    let (mut scene, large) = (pools(2), outsider("large", LARGE));
    let holder = limited(Workload::job("holder", SMALL).inside("4x4"), "1h");
    let [first, second] = ["first", "second"].map(|name| limited(small(name), "5h"));
    scene.has_job_controller = true;
    for gang in [&first, &second, &holder] {
        scene.run(gang);
    }
    scene.refuse(&large);
    scene.skip_to("00:10");
    scene.exit(&holder, "Failed");
    scene.refuse(&limited(small("long"), "2h"));
    scene.run(&limited(small("short"), "30m"));
    assert_eq!(scene.prospects(&large).expected_start, clock(60, 40));
}

#[test]
fn each_start_follows_from_those_before_it() {
    let mut scene = Scene::new(&nodes::pool("pool", LARGE));
    let [holder, first, second] =
        ["holder", "first", "second"].map(|it| limited(outsider(it, LARGE), "1h"));
    let (endless, last) = (outsider("endless", LARGE), outsider("last", LARGE));
    for gang in [&holder, &first, &second, &endless, &last] {
        scene.submit(gang);
    }
    let starts =
        [&first, &second, &endless, &last].map(|gang| scene.prospects(gang).expected_start);
    assert_eq!(starts, [clock(60, 30), clock(121, 0), clock(181, 30), None]);
    assert_eq!(&*scene.prospects(&last).unlimited_holder.unwrap().workload, "gang/endless");
}

#[test]
fn a_start_counts_on_min_run_and_on_a_reservation_that_ends() {
    let mut scene = Scene::new(&nodes::pool("pool", LARGE));
    scene.set_queue("blue", &slices(LARGE, 1, None));
    scene.run(&outsider("borrower", LARGE));
    let owner = outsider("owner", LARGE).namespace("blue");
    scene.refuse(&owner);
    assert_eq!(scene.prospects(&owner).expected_start, clock(10, 35));

    let mut scene = Scene::new(&nodes::pool("pool", LARGE));
    scene.reserve("booking", LARGE, &json!({ "end": at("02:00") }));
    scene.refuse(&owner);
    assert_eq!(scene.prospects(&owner).expected_start, clock(120, 0));
}

#[test]
fn the_cause_that_would_still_stand_is_named() {
    let mut scene = Scene::new(&nodes::pools("pool", 2, LARGE));
    scene.run(&outsider("first", LARGE));
    scene.run(&outsider("second", LARGE));
    scene.reserve("booking", LARGE, &json!({ "count": 2 }));
    let volumes =
        json!({ "volumes": [{ "name": "a", "persistentVolumeClaim": { "claimName": "data" } }] });
    let never = "it will never start as things are: ";
    for (gangs, prefix, cause) in [
        (
            Workload::job_set("set", LARGE, 3),
            never,
            "its 3 replicas start together, and the fleet has only 2 usable slices",
        ),
        (
            vec![outsider("mounts", LARGE).pod_spec(&volumes)],
            never,
            "its volume claim data does not exist",
        ),
        (
            vec![outsider("picky", LARGE).selector("team", "typo")],
            never,
            "its node selector asks for team=typo, which no host has",
        ),
        (
            vec![urgent(outsider("high", LARGE))],
            "",
            "reservation booking has reserved the slices that it could preempt",
        ),
    ] {
        scene.submit_all(&gangs);
        let report = scene.prospects(&gangs[0]);
        assert_eq!(report.message.unwrap(), format!("{prefix}{cause}"));
        assert!(!report.advice.unwrap().contains("holder"));
    }
}
