//! A run that has been put first goes ahead of its priority in its queue, and of nothing else.

use slicekeeper::model::Change;

use super::{Scene, outsider, urgent};
use crate::support::{Shape, Workload, nodes, queues};

const SHAPE: Shape = Shape::v6e("2x4");

fn set_top(scene: &mut Scene, gang: &Workload, is_top: bool) {
    let key = scene.planner.inventory().worker(scene.pods_of(gang)[0].uid()).unwrap().run_key();
    scene.planner.apply(Change::Top(gang.name.as_str().into(), is_top.then_some((key, scene.now))));
    scene.pass(1);
}

/// The names of these gangs, in the order in which they get the one slice.
fn order(scene: &mut Scene, gangs: &[Workload]) -> Vec<String> {
    let next = |_| {
        let gang = gangs.iter().find(|it| scene.runs(it)).unwrap();
        scene.end(gang);
        gang.name.clone()
    };
    gangs.iter().map(next).collect()
}

#[test]
fn the_last_to_be_put_first_goes_first_but_after_a_higher_priority() {
    let mut scene = Scene::new(&nodes::pool("p", SHAPE));
    let [holder, high] = ["holder", "high"].map(|name| urgent(outsider(name, SHAPE)));
    let [a, b, c, d] = ["a", "b", "c", "d"].map(|name| outsider(name, SHAPE));
    let gangs = [holder, a, b, c, d, high];
    scene.submit_all(&gangs);
    for (nth, is_top) in [(2, true), (3, true), (4, true), (4, false)] {
        set_top(&mut scene, &gangs[nth], is_top);
    }
    assert_eq!(order(&mut scene, &gangs), ["holder", "high", "c", "b", "a", "d"]);
}

#[test]
fn it_takes_the_room_in_the_guarantee_that_the_head_of_its_queue_had() {
    let mut scene = Scene::new(&nodes::pool("p", SHAPE));
    scene.set_queue("default", &queues::slices(SHAPE, 1, None));
    let [a, b] = ["a", "b"].map(|name| outsider(name, SHAPE));
    let gangs = [outsider("holder", SHAPE).namespace("other"), a, b];
    scene.submit_all(&gangs);
    set_top(&mut scene, &gangs[2], true);
    assert_eq!(order(&mut scene, &gangs), ["holder", "b", "a"]);
}
