//! Reservations on the real control plane. `tests/offline/planning` has the matching rules.

use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};

use crate::support::{
    Cluster, Mode, Object, Shape, SliceController, Workload, docs, in_both_modes, nodes,
    reservations::{self, in_seconds},
};

in_both_modes!(
    a_reservation_keeps_its_slice_from_any_priority_and_serves_its_namespace,
    a_short_job_backfills_before_the_start,
    expiry_wakes_a_waiting_gang_and_evicts_nobody,
    a_broken_slice_is_replaced_from_the_free_ones,
    a_cube_is_kept_whole_for_a_reservation,
);

const SHAPE: Shape = Shape::v6e("2x4");

fn start(mode: Mode, slices: usize) -> Cluster {
    let mut cluster = Cluster::bare();
    cluster.install_reservations();
    cluster.add_nodes(nodes::pools("pool", slices, SHAPE));
    cluster.serve(mode, &[]);
    cluster
}

fn book(cluster: &Cluster, spec: &Value) -> Object {
    cluster.create(&reservations::manifest("booking", SHAPE, spec))
}

#[track_caller]
fn assert_kept_out(cluster: &Cluster, outsider: &Workload) {
    cluster.submit(outsider);
    let reason = cluster.wait_waiting(outsider);
    assert!(reason.ends_with("reservation booking has reserved the free hosts"), "{reason}");
}

fn a_reservation_keeps_its_slice_from_any_priority_and_serves_its_namespace(mode: Mode) {
    let cluster = start(mode, 1);
    book(&cluster, &json!({}));
    cluster.wait_usage("booking", "Active", 0, 1);
    let outsider = Workload::job("outsider", SHAPE).priority(1000);
    assert_kept_out(&cluster, &outsider);

    let member = Workload::job("member", SHAPE).namespace("team");
    cluster.submit(&member);
    cluster.wait_whole(&member);
    cluster.wait_usage("booking", "Active", 1, 0);
    cluster.replica().restart_server();
    let later = Workload::job("later", SHAPE).priority(1000);
    cluster.submit(&later);
    cluster.wait_waiting(&later);
    assert!(cluster.is_running(&member));

    cluster.finish(&member);
    cluster.wait_usage("booking", "Active", 0, 1);
    cluster.wait_waiting(&outsider);
}

fn a_short_job_backfills_before_the_start(mode: Mode) {
    let cluster = start(mode, 1);
    let booking = book(&cluster, &json!({ "start": in_seconds(1800) }));
    cluster.wait_usage("booking", "Waiting", 0, 1);
    let limited = |name, run| Workload::job(name, SHAPE).annotation("slicekeeper.io/max-run", run);
    let long = limited("long", "31m");
    assert_kept_out(&cluster, &long);
    let short = limited("short", "10m");
    cluster.submit(&short);
    cluster.wait_whole(&short);
    cluster.finish(&short);

    cluster.patch(&booking, &json!({ "spec": { "start": in_seconds(1) } }));
    cluster.wait_usage("booking", "Active", 0, 1);
    cluster.wait_waiting(&long);
}

fn expiry_wakes_a_waiting_gang_and_evicts_nobody(mode: Mode) {
    let cluster = start(mode, 2);
    let member = Workload::job("member", SHAPE).namespace("team");
    cluster.submit(&member);
    cluster.wait_whole(&member);
    let booking = book(&cluster, &json!({ "count": 2 }));
    // The gang that was already running is adopted.
    cluster.wait_usage("booking", "Active", 1, 1);
    let outsider = Workload::job("outsider", SHAPE);
    assert_kept_out(&cluster, &outsider);

    let end = in_seconds(3);
    cluster.patch(&booking, &json!({ "spec": { "end": end } }));
    cluster.wait_whole(&outsider);
    assert!(Timestamp::now() >= end.parse().unwrap());
    cluster.wait_usage("booking", "Expired", 0, 0);
    assert!(cluster.is_running(&member));
}

fn a_broken_slice_is_replaced_from_the_free_ones(mode: Mode) {
    let cluster = start(mode, 2);
    book(&cluster, &json!({}));
    cluster.wait_usage("booking", "Active", 0, 1);
    for host in ["pool0-0", "pool1-1"] {
        cluster.set_node_ready(host, false);
    }
    cluster.wait_usage("booking", "Short", 0, 0);
    cluster.set_node_ready("pool1-1", true);
    cluster.wait_usage("booking", "Active", 0, 1);
    let outsider = Workload::job("outsider", SHAPE);
    assert_kept_out(&cluster, &outsider);

    cluster.set_node_ready("pool0-0", true);
    cluster.wait_whole(&outsider);
    cluster.wait_usage("booking", "Active", 0, 1);
}

fn a_cube_is_kept_whole_for_a_reservation(mode: Mode) {
    let mut cluster = Cluster::bare();
    let _gke = SliceController::start(&cluster);
    cluster.install_reservations();
    cluster.add_nodes(nodes::cubes("b", 1));
    cluster.serve(mode, &[]);
    let cube = Shape::tpu7x("4x4x4");
    cluster.create(&reservations::manifest("booking", cube, &json!({})));
    cluster.wait_usage("booking", "Active", 0, 1);
    assert_kept_out(&cluster, &Workload::job("outsider", Shape::tpu7x("2x2x1")).priority(1000));

    let member = Workload::job("member", cube).namespace("team");
    cluster.submit(&member);
    cluster.wait_whole(&member);
    cluster.wait_usage("booking", "Active", 1, 0);
}

#[test]
fn the_documented_example_is_applied_and_listed_by_kubectl() {
    let cluster = Cluster::start(Mode::Gates);
    cluster.install_reservations();
    let example = docs::example("reservations.md", "kind: TpuReservation");
    cluster.kubectl(&["apply", "-f", &cluster.folder.write("booking.yaml", example)]).success();
    cluster.wait_usage("launch", "Waiting", 0, 0);

    let table = cluster.kubectl(&["get", "tpureservations"]).success();
    let words: Vec<_> = table.split_whitespace().collect();
    assert_eq!(
        words[..words.len() - 1].join(" "),
        "NAME ACCELERATOR TOPOLOGY COUNT USED PHASE END AGE \
         launch tpu-v6e-slice 4x4 2 0 Waiting 2040-03-08T09:00:00Z"
    );
    let wide = cluster.kubectl(&["get", "tpureservations", "--output=wide"]).success();
    let words: Vec<_> = wide.split_whitespace().collect();
    assert!(words.ends_with(&["0", "2040-03-01T09:00:00Z", r#"["research"]"#]), "{wide}");
}
