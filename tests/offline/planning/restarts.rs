//! What a new decider needs, it finds in the cluster.

use slicekeeper::planner::Reason;

use super::{Scene, outsider, scheduled_by, urgent};
use crate::support::{Shape, Workload, nodes};

const SHAPE: Shape = Shape::v6e("2x4");

/// Has a scheduler of another name ask about each pod of a gang, and bind it.
fn place(scene: &mut Scene, gang: &Workload, hosts: [&str; 2]) {
    scene.submit(gang);
    scene.offer(gang, 0, &["p0-0", "p0-1", "p1-0", "p1-1"]);
    scene.pass(5);
    for (nth, host) in hosts.into_iter().enumerate() {
        assert!(scene.offer(gang, nth, &["p0-0", "p0-1", "p1-0", "p1-1"]).contains(&host.into()));
        scene.bind(gang, nth, host);
    }
    scene.pass(5);
}

#[test]
fn a_hold_stands_under_a_scheduler_of_another_name() {
    let mut scene = Scene::new(&nodes::pools("p", 2, SHAPE));
    let replica = scheduled_by("other", Workload::job_set("set", SHAPE, 2).remove(0));
    place(&mut scene, &replica, ["p0-0", "p0-1"]);
    let rival = outsider("rival", SHAPE);
    scene.refuse(&rival);

    scene.restart();
    scene.pass(5);
    assert!(scene.hosts(&rival).is_empty());
}

#[test]
fn a_gang_that_a_scheduler_of_another_name_placed_through_us_stays_ours() {
    let mut scene = Scene::new(&nodes::pool("p0", SHAPE));
    let gang = scheduled_by("other", outsider("gang", SHAPE));
    place(&mut scene, &gang, ["p0-0", "p0-1"]);

    scene.restart();
    scene.run(&urgent(outsider("urgent", SHAPE)));
    assert!(scene.told(&gang, Reason::Preempted).is_some());
}

#[test]
fn its_later_gangs_are_ours_only_once_it_asks_again() {
    let mut scene = Scene::new(&nodes::pools("p", 2, SHAPE));
    place(&mut scene, &scheduled_by("other", outsider("gang", SHAPE)), ["p0-0", "p0-1"]);

    scene.restart();
    scene.submit(&scheduled_by("other", outsider("later", SHAPE)));
    scene.run(&outsider("ours", SHAPE));
}
