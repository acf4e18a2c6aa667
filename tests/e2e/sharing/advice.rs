//! What users and operators are told when a queue can't do what it seems to promise.

use serde_json::json;

use super::{guaranteed, job, start};
use crate::{
    support::{
        Mode, Shape, SliceController, in_both_modes, nodes,
        queues::{QUEUE, slices},
        reservations,
        shape::NODE_POOL,
        wait_until,
    },
    workloads::{SHAPE, explain, wait_answered},
};

in_both_modes!(
    a_guaranteed_job_behind_scattered_guaranteed_ones_is_pointed_to_a_reservation,
    a_namespace_that_does_not_exist_is_named,
);

fn a_guaranteed_job_behind_scattered_guaranteed_ones_is_pointed_to_a_reservation(mode: Mode) {
    let (small, cube) = (Shape::tpu7x("2x2x2"), Shape::tpu7x("4x4x4"));
    let queues = [("red", slices(small, 3, None)), ("blue", slices(cube, 1, None))];
    let cluster = start(mode, &[], nodes::cubes("b", 2), &queues, &[]);
    let _gke = SliceController::start(&cluster);
    // The server would take a few seconds to notice the new kind.
    cluster.replica().restart_server();
    let [first, second, later] = [("first", "b-c0"), ("second", "b-c1"), ("later", "b-c0")]
        .map(|(name, pool)| job("red", name, small).selector(NODE_POOL, pool));
    cluster.place(&first);
    cluster.place(&second);

    let large = job("blue", "large", cube);
    cluster.enqueue(&large);
    let answer = explain(&cluster, "job/large -n blue");
    assert!(answer.contains("TpuReservation that lends"), "{answer}");

    let spec = json!({ "namespaces": ["blue"], "lend": true, "end": null });
    cluster.create(&reservations::manifest("advised", cube, &spec));
    cluster.wait_usage("advised", "Short", 0, 0);
    // Without the reservation, a guaranteed newcomer could keep the cube for as long as it liked.
    cluster.submit(&later);
    wait_answered(&cluster, &later);
    cluster.finish(&first);
    cluster.wait_whole(&large);
}

fn a_namespace_that_does_not_exist_is_named(mode: Mode) {
    let mut spec = guaranteed(1);
    spec["namespaces"] = json!(["red", "reserach"]);
    let cluster = start(mode, &[], nodes::pool("pool", SHAPE), &[("red", spec)], &[]);
    let is_named = || {
        cluster.get(QUEUE, "red").unwrap()["status"]["problems"].to_string().contains("reserach")
    };
    wait_until("the queue's status to name it", is_named);
    let findings = cluster.words("doctor");
    assert!(findings.contains("reserach"), "{findings}");

    cluster.create_namespace("reserach", &json!({}));
    wait_until("the problem to go", || !is_named());
}
