//! What follows each Ready reason, and when a Slice is deleted.

use std::collections::BTreeSet;

use slicekeeper::planner::{Policy, Reason};

use super::{Scene, outsider};
use crate::support::{
    Shape,
    nodes::{self, partition_id},
    slices,
};

const PAIR: Shape = Shape::tpu7x("2x2x2");

const READY: [&str; 2] = ["ACTIVE", "ACTIVE_DEGRADED"];
const FATAL: [&str; 3] = ["FAILED", "SliceCreationFailed", "DEACTIVATING"];
const PASSING: [&str; 8] = [
    "SliceNotCreated",
    "ACTIVATING",
    "INCOMPLETE",
    "INACTIVE",
    "SliceHealthProbeFailed",
    "UNKNOWN",
    "SOMETHING_NEW",
    "",
];

fn one_cube() -> Scene {
    Scene::new(&nodes::cubes("b", 1))
}

#[test]
fn a_new_slice_is_used_replaced_or_awaited_according_to_its_reason() {
    for reason in READY.into_iter().chain(FATAL).chain(PASSING) {
        let (mut scene, gang) = (one_cube(), outsider("gang", PAIR));
        scene.outcome = "ACTIVATING";
        scene.submit(&gang);
        let first = scene.formed[0].name.clone();
        scene.outcome = "ACTIVE";
        scene.report(&first, reason);
        scene.skip_to("00:04");
        assert_eq!(scene.has_slice(&first), !FATAL.contains(&reason), "{reason}");
        assert_eq!(scene.runs(&gang), !PASSING.contains(&reason), "{reason}");

        scene.skip_to("00:05");
        scene.pass(5);
        assert!(scene.runs(&gang), "{reason}");
        let tried: BTreeSet<_> = scene.formed.iter().map(|slice| &slice.partitions).collect();
        let is_replaced = !READY.contains(&reason);
        assert_eq!(tried.len(), 1 + usize::from(is_replaced), "{reason}");
        assert_eq!(scene.has_slice(&first), !is_replaced, "{reason}");
        assert_eq!(scene.told(&gang, Reason::SliceFailed).is_some(), is_replaced, "{reason}");
    }
}

#[test]
fn only_a_fatal_reason_evicts_a_running_gang() {
    for reason in READY.into_iter().chain(FATAL).chain(PASSING) {
        let (mut scene, gang) = (one_cube(), outsider("gang", PAIR));
        scene.run(&gang);
        let slice = scene.formed[0].name.clone();
        scene.report(&slice, reason);
        scene.skip_to("01:00");
        let survives = !FATAL.contains(&reason);
        assert_eq!((scene.runs(&gang), scene.has_slice(&slice)), (survives, survives), "{reason}");
    }
}

#[test]
fn the_delay_between_attempts_doubles_up_to_a_minute() {
    let mut scene = one_cube();
    scene.outcome = "FAILED";
    scene.submit(&outsider("gang", PAIR));
    scene.pass(200);
    // A failure is seen one tick after the request.
    let delays = scene.formed.windows(2).map(|pair| pair[1].at.since(pair[0].at).as_secs() - 1);
    assert_eq!(delays.collect::<Vec<_>>(), [1, 2, 4, 8, 16, 32, 60, 60]);
    let tried: BTreeSet<_> = scene.formed[..8].iter().map(|slice| &slice.partitions).collect();
    assert_eq!(tried.len(), 8, "every partition has a turn before any has a second");
}

#[test]
fn the_hosts_of_a_failed_slice_are_the_last_choice_for_ten_minutes() {
    let mut scene = Scene::new(&[nodes::cubes("a", 1), nodes::cubes("b", 2)].concat());
    let cube = |name| outsider(name, Shape::tpu7x("4x4x4"));
    scene.run(&cube("unlucky"));
    scene.report(&scene.formed[0].name.clone(), "FAILED");
    scene.pass(5);
    scene.skip_to("00:09");
    scene.run(&cube("soon"));
    scene.end(&cube("soon"));
    scene.pass(70);
    scene.run(&cube("later"));
    let blocks: Vec<_> = scene.formed.iter().map(|slice| &slice.partitions[0][..1]).collect();
    assert_eq!(blocks, ["a", "b", "a"]);
}

#[test]
fn an_idle_slice_stays_for_a_minute_after_its_last_gang() {
    let mut scene = one_cube();
    for name in ["first", "second"] {
        let gang = outsider(name, PAIR);
        scene.run(&gang);
        scene.end(&gang);
        scene.pass(50);
        assert!(scene.has_slice(&scene.formed[0].name));
    }
    scene.pass(10);
    assert!(!scene.has_slice(&scene.formed[0].name));
    assert_eq!(scene.formed.len(), 1);
}

#[test]
fn a_slice_that_someone_else_formed_is_used_but_not_repaired() {
    for manage_slices in [true, false] {
        let policy = Policy { manage_slices, ..Policy::default() };
        let mut scene = Scene::with_policy(&nodes::cubes("b", 1), policy);
        scene.add_slice(slices::manifest("theirs", "2x2x2", &[partition_id("b-c0", "2x2x2", 3)]));
        let gang = outsider("gang", PAIR);
        scene.run(&gang);
        scene.report("theirs", "FAILED");
        scene.skip_to("01:00");
        assert!(scene.runs(&gang));
        scene.end(&gang);
        scene.skip_to("02:00");
        assert!(scene.has_slice("theirs") && scene.formed.is_empty());
    }
}
