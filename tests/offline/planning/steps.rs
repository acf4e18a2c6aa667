//! A step's work is bounded, and a pass over the queue may take several.

use serde_json::json;
use slicekeeper::planner::Policy;

use super::{Scene, outsider, urgent};
use crate::support::{Shape, nodes, shape::NODE_POOL};

const SHAPE: Shape = Shape::v6e("2x2");

#[test]
fn unlike_outsiders_beside_many_reservations_hold_up_no_job_of_another_shape() {
    let other = Shape::v6e("2x4");
    let hosts = [nodes::single_hosts("p", 120, SHAPE), nodes::pool("free", other)].concat();
    let mut scene = Scene::new(&hosts);
    for number in 0..20 {
        scene.reserve(&format!("booking-{number}"), SHAPE, &json!({ "count": 6 }));
    }
    for number in 1..=200 {
        let pod = outsider(&format!("outsider-{number}"), SHAPE);
        scene.add_pods(&pod.annotation("slicekeeper.io/max-run", &format!("{number}m")), 0..1);
    }
    scene.pass(1);
    let job = outsider("job", other);
    scene.add_pods(&job, 0..2);
    scene.skip(120);
    // One search of the reservations for each outsider would take many steps.
    scene.step();
    assert!(scene.runs(&job));
}

#[test]
fn a_slice_that_is_freed_during_a_pass_goes_to_the_head_of_the_queue() {
    let policy = Policy { step_effort: 1, ..Policy::default() };
    let mut scene = Scene::with_policy(&nodes::single_hosts("p", 1, SHAPE), policy);
    let [holder, first, second] = ["holder", "first", "second"].map(|name| outsider(name, SHAPE));
    scene.run(&holder);
    scene.refuse(&first);
    scene.refuse(&second);

    scene.planner.tick(scene.now);
    assert!(scene.planner.is_behind());
    scene.end(&holder);
    assert!(scene.runs(&first));
}

#[test]
fn a_new_deciders_first_step_knows_the_reservations() {
    let policy = Policy { step_effort: 1, ..Policy::default() };
    let mut scene = Scene::with_policy(&nodes::single_hosts("p", 3, SHAPE), policy);
    scene.run(&outsider("one", SHAPE));
    scene.run(&outsider("other", SHAPE));
    scene.reserve("booking", SHAPE, &json!({}));
    let usage = scene.usage("booking");

    scene.restart();
    scene.planner.tick(scene.now);
    assert_eq!(scene.usage("booking"), usage);
}

#[test]
fn a_gang_is_not_turned_away_for_what_another_ones_selector_ruled_out() {
    let hosts = [nodes::single_hosts("a", 1, SHAPE), nodes::single_hosts("b", 1, SHAPE)].concat();
    for priority in [std::convert::identity, urgent] {
        let mut scene = Scene::new(&hosts);
        scene.run(&urgent(outsider("holder", SHAPE)).selector(NODE_POOL, "a"));
        scene.refuse(&priority(outsider("choosy", SHAPE)).selector(NODE_POOL, "a"));
        scene.run(&outsider("low", SHAPE));
        scene.run(&urgent(outsider("easy", SHAPE)));
    }
}
