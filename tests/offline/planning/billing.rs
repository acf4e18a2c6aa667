//! The used and unused parts of a reservation, stage by stage.

use serde_json::json;
use slicekeeper::{model::Stage, translate::wire::parse_time};

use super::{Scene, at, member};
use crate::support::{Shape, nodes};

const SHAPE: Shape = Shape::v6e("4x4");
/// One slice for one hour, in chip-seconds.
const SLICE_HOUR: f64 = 16.0 * 3600.0;

/// The reservation's phase, and its used and unused slice-hours from one time to another.
fn bill(scene: &mut Scene, from: &str, to: &str) -> (Stage, f64, f64) {
    let [start, end] = [from, to].map(|time| parse_time(&at(time)).unwrap());
    let stage = scene.usage("booking").stage;
    let charge = scene.planner.charges(start, end).remove(0);
    scene.skip_to(to);
    (stage, charge.used / SLICE_HOUR, charge.unused / SLICE_HOUR)
}

#[test]
fn two_gangs_come_and_go_on_two_reserved_slices() {
    let scene = &mut Scene::new(&nodes::pools("pool", 3, SHAPE));
    let [first, second] = ["first", "second"].map(|name| member(name, SHAPE));
    let spec = json!({ "count": 2, "start": at("02:00"), "end": at("10:00") });
    scene.reserve("booking", SHAPE, &spec);

    assert_eq!(bill(scene, "00:00", "02:00"), (Stage::Waiting, 0.0, 0.0));
    assert_eq!(bill(scene, "02:00", "03:00"), (Stage::Active, 0.0, 2.0));
    scene.run(&first);
    assert_eq!(bill(scene, "03:00", "05:00"), (Stage::Active, 2.0, 2.0));
    scene.run(&second);
    assert_eq!(bill(scene, "05:00", "08:00"), (Stage::Active, 6.0, 0.0));
    scene.end(&first);
    assert_eq!(bill(scene, "08:00", "09:00"), (Stage::Active, 1.0, 1.0));
    scene.end(&second);
    assert_eq!(bill(scene, "09:00", "11:00"), (Stage::Active, 0.0, 2.0));
    assert_eq!(bill(scene, "11:00", "12:00"), (Stage::Expired, 0.0, 0.0));
}
