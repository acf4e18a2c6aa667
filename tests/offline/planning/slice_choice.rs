//! Which partitions a gang gets.

use slicekeeper::planner::{Reason, Wait};

use super::{Scene, outsider, urgent};
use crate::support::{Node, Shape, Workload, nodes, shape::NODE_POOL};

const PAIR: Shape = Shape::tpu7x("2x2x2");
const CUBE: Shape = Shape::tpu7x("4x4x4");

/// One pod is enough to claim a slice.
fn leader(name: &str, topology: &'static str) -> Workload {
    outsider(name, Shape::tpu7x(topology)).size(1)
}

/// The partitions that are formed for a gang.
fn ask(scene: &mut Scene, gang: &Workload) -> Vec<String> {
    let before = scene.formed.len();
    scene.submit(gang);
    scene.formed[before..].iter().flat_map(|slice| slice.partitions.clone()).collect()
}

#[test]
fn the_largest_slice_takes_144_cubes() {
    let mut scene = Scene::new(&nodes::cubes("b", 144));
    let gang = leader("gang", "16x24x24");
    assert_eq!(ask(&mut scene, &gang).len(), 144);
    assert!(scene.runs(&gang));
}

#[test]
fn the_tightest_partition_in_the_tightest_cube_in_the_tightest_block_is_taken() {
    let blocks = [("a", 4), ("b", 1), ("c", 2)].map(|(name, cubes)| nodes::cubes(name, cubes));
    let mut scene = Scene::new(&blocks.concat());
    let mut ask = |name, topology| ask(&mut scene, &leader(name, topology));
    assert_eq!(ask("first", "2x2x1"), ["b-c0-2x2x1-0"]);
    assert_eq!(ask("second", "2x2x4"), ["b-c0-2x2x4-1"]);
    assert_eq!(ask("third", "2x2x1"), ["b-c0-2x2x1-1"]);
    assert_eq!(ask("fourth", "4x4x8"), ["c-c0-4x4x4-0", "c-c1-4x4x4-0"]);
    assert_eq!(ask("fifth", "4x8x8").len(), 4);
}

#[test]
fn healthy_comes_before_degraded_which_a_pod_may_refuse_and_no_other_state_is_used() {
    let states = "UNHEALTHY INCOMPLETE UNKNOWN UNSET NOVEL DEGRADED HEALTHY".split(' ');
    let mut cubes = nodes::cubes("b", 7);
    for (cube, state) in cubes.chunks_mut(16).zip(states) {
        for node in cube {
            node.label(&CUBE.state_label(), state);
        }
    }
    let mut scene = Scene::new(&cubes);
    assert_eq!(ask(&mut scene, &outsider("first", CUBE)), ["b-c6-4x4x4-0"]);
    scene.refuse(&outsider("choosy", CUBE).annotation("slicekeeper.io/allow-degraded", "false"));
    assert_eq!(ask(&mut scene, &outsider("tolerant", CUBE)), ["b-c5-4x4x4-0"]);
    scene.refuse(&outsider("last", CUBE));
    assert_eq!(scene.formed.len(), 2);
}

#[test]
fn a_gang_that_refuses_degraded_hardware_leaves_a_slice_that_forms_degraded() {
    let mut scene = Scene::new(&nodes::cubes("b", 2));
    let choosy = outsider("choosy", CUBE).annotation("slicekeeper.io/allow-degraded", "false");
    scene.outcome = "ACTIVATING";
    scene.submit(&choosy);
    scene.outcome = "ACTIVE";
    scene.report(&scene.formed[0].name.clone(), "ACTIVE_DEGRADED");
    scene.pass(5);
    assert!(scene.runs(&choosy));
    assert!(scene.running(&choosy).iter().all(|pod| pod.host().unwrap().starts_with("b-c1")));
}

#[test]
fn a_small_gang_preempts_a_large_one_only_when_nothing_else_fits() {
    let mut scene = Scene::new(&nodes::cubes("b", 2));
    let (large, other) = (outsider("large", CUBE), outsider("other", Shape::tpu7x("2x4x4")));
    scene.run(&large);
    scene.run(&other);
    scene.run(&urgent(outsider("fits", Shape::tpu7x("2x4x4"))));
    assert!(scene.runs(&large) && scene.runs(&other));

    scene.run(&urgent(outsider("evicts", PAIR)));
    assert!(scene.runs(&large), "the gang with fewer chips is the cheaper victim");
    assert!(scene.told(&other, Reason::Preempted).is_some());
    scene.run(&urgent(outsider("last", Shape::tpu7x("2x4x4"))));
    assert_eq!(scene.pods_of(&large), []);
}

#[test]
fn small_gangs_in_several_cubes_make_way_for_one_large_one_and_no_others_do() {
    let mut scene = Scene::new(&nodes::cubes("b", 3));
    let halves = ["a", "b", "c", "d", "e"].map(|name| outsider(name, Shape::tpu7x("2x4x4")));
    for half in &halves {
        scene.run(half);
    }
    scene.run(&urgent(outsider("large", Shape::tpu7x("4x4x8"))));
    assert_eq!(halves.iter().filter(|half| scene.runs(half)).count(), 2);
    assert!(!scene.runs(&halves[4]), "the cube with one gang is the cheapest");
}

#[test]
fn small_gangs_pass_a_large_one_for_a_minute_and_then_cannot_starve_it() {
    let mut scene = Scene::new(&nodes::cubes("b", 1));
    let [early, prompt, late] = ["early", "prompt", "late"].map(|name| outsider(name, PAIR));
    let large = outsider("large", CUBE);
    scene.run(&early);
    scene.refuse(&large);
    scene.run(&prompt);
    scene.end(&early);
    scene.skip_to("00:02");
    assert!(scene.refuse(&late).contains("kept for a gang that is ahead"));

    scene.end(&prompt);
    assert!(scene.runs(&large));
    scene.end(&large);
    assert!(scene.runs(&late));
}

#[test]
fn a_cube_that_is_out_of_order_does_not_make_its_block_look_roomy() {
    type Spoil = fn(&mut Vec<Node>);
    let spoilers: [Spoil; 3] = [
        |cube| _ = cube[5].ready(false),
        |cube| _ = cube.pop(),
        |cube| {
            for node in cube {
                node.label("cloud.google.com/gke-tpu-partition-4x4x4-state", "UNHEALTHY");
                node.label("cloud.google.com/gke-tpu-partition-2x2x1-state", "UNHEALTHY");
            }
        },
    ];
    for spoil in spoilers {
        let mut hosts = [nodes::cubes("a", 2), nodes::cube("b0", "b")].concat();
        for name in ["b1", "b2"] {
            let mut cube = nodes::cube(name, "b");
            spoil(&mut cube);
            hosts.extend(cube);
        }
        let mut scene = Scene::new(&hosts);
        scene.run(&outsider("small", Shape::tpu7x("2x2x1")));
        scene.run(&outsider("large", Shape::tpu7x("4x4x8")));
    }
}

#[test]
fn room_is_kept_for_each_of_several_alike_gangs() {
    let mut scene = Scene::new(&nodes::cubes("a", 2));
    for cube in ["a-c0", "a-c1"] {
        scene.run(&outsider(cube, Shape::tpu7x("2x4x4")).selector(NODE_POOL, cube));
    }
    for name in ["first", "second"] {
        scene.refuse(&outsider(name, Shape::tpu7x("4x4x4")));
    }
    scene.skip_to("00:02");
    let reason = scene.refuse(&outsider("small", Shape::tpu7x("2x2x1")));
    assert!(reason.ends_with(&Wait::Kept.to_string()), "{reason}");
}
