//! What the API server makes of the TpuReservation CRD.

use serde_json::{Value, json};
use slicekeeper::{
    model::{
        Change,
        catalog::{Catalog, Support},
    },
    translate::index::{self, Indexed},
};

use crate::support::{
    Cluster, Mode, Shape, Workload, nodes,
    reservations::{self, RESERVATION},
    wait_until,
};

const SHAPE: Shape = Shape::v6e("4x4");

fn with(spec: &Value) -> Value {
    reservations::manifest("booking", SHAPE, spec)
}

#[test]
fn bad_specs_are_refused_with_their_cause() {
    let cluster = Cluster::bare();
    cluster.install_reservations();
    for (spec, cause) in [
        (json!({ "topology": "4X4" }), "joined by \"x\""),
        (json!({ "topology": "04x4" }), "joined by \"x\""),
        (json!({ "topology": "99999x99999" }), "joined by \"x\""),
        (json!({ "topology": "2x2x2" }), "tpu-v6e-slice comes only as 1x1 with chipsPerHost 1; or"),
        (json!({ "chipsPerHost": 8 }), "2x4 with chipsPerHost 8"),
        (json!({ "accelerator": "tpu9", "chipsPerHost": 3 }), "chipsPerHost must divide"),
        (json!({ "chipsPerHost": 0 }), "greater than or equal to 1"),
        (json!({ "accelerator": "" }), "spec.accelerator"),
        (json!({ "count": 0 }), "greater than or equal to 1"),
        (json!({ "count": 10_001 }), "less than or equal to 10000"),
        (json!({ "count": 1.5 }), "spec.count"),
        (json!({ "namespaces": [] }), "at least 1 items"),
        (json!({ "namespaces": ["team-*"] }), "no wildcards"),
        (json!({ "lend": "yes" }), "spec.lend"),
        (json!({ "end": "tomorrow" }), "such as 2030-01-31T18:00:00Z"),
        (json!({ "end": "2030-01-31" }), "such as 2030-01-31T18:00:00Z"),
        (json!({ "end": "2030-02-30T00:00:00Z" }), "such as 2030-01-31T18:00:00Z"),
        (json!({ "end": "9999-12-31T23:59:59Z" }), "before the year 9999"),
        (json!({ "start": "2030-01-31T18:00:00" }), "a time and a zone"),
        (json!({ "start": "2999-01-01T01:00:00+01:00" }), "end must be after start"),
        (json!({ "cpu": "lots" }), "spec.cpu"),
        (json!({ "cpu": -1 }), "spec.cpu"),
        (json!({ "cpu": true }), "spec.cpu"),
        (json!({ "cpu": [] }), "spec.cpu"),
        (json!({ "cpu": { "max": 1 } }), "spec.cpu"),
        (json!({ "memory": "64GB" }), "spec.memory"),
    ] {
        let refusal = cluster.dry_run(&with(&spec)).err().unwrap_or_else(|| panic!("{spec}"));
        assert!(refusal.message.contains(cause), "{spec}: {}", refusal.message);
    }
    let mut empty = with(&json!({}));
    empty.as_object_mut().unwrap().remove("spec");
    assert!(cluster.dry_run(&empty).unwrap_err().message.contains("spec: Required"));
}

#[test]
fn what_is_accepted_is_read() {
    let cluster = Cluster::bare();
    cluster.install_reservations();
    for spec in [
        json!({ "cpu": 8, "memory": 64e9 }),
        json!({ "cpu": 7.5, "memory": "1.5Ti" }),
        json!({ "cpu": "+.5", "memory": "9Ei" }),
        json!({ "cpu": "5.", "memory": "1e99" }),
        json!({ "start": "0001-01-01T00:00:00Z", "end": "9998-12-31T23:59:59.999999999Z" }),
        json!({ "start": "2030-01-31T18:00:00-23:59" }),
        json!({ "accelerator": "tpu9", "topology": "999x999x999", "chipsPerHost": 27 }),
        json!({ "count": 10_000 }),
    ] {
        let stored = cluster.dry_run(&with(&spec)).unwrap().to_string();
        let change = serde_json::from_str::<index::TpuReservation>(&stored).unwrap().applied();
        assert!(matches!(change, Change::Reservation(_, Some(_))), "{spec}");
    }
}

#[test]
fn the_crd_and_the_catalogue_agree_on_shapes() {
    let cluster = Cluster::bare();
    cluster.install_reservations();
    let topologies =
        "1x1 2x2 2x4 4x2 3x3 32x32 1x1x1 2x2x4 2x2x8 4x4x12 8x4x4 16x16x16 16x24x24 24x24x24";
    for accelerator in Catalog::embedded().accelerators() {
        for topology in topologies.split(' ') {
            let spec = json!({ "accelerator": accelerator.name, "topology": topology });
            let is_possible = accelerator.support(topology.parse().unwrap()) != Support::Impossible;
            assert_eq!(cluster.dry_run(&with(&spec)).is_ok(), is_possible, "{spec}");
        }
    }
}

#[test]
fn junk_under_a_lax_crd_stops_nothing() {
    let mut cluster = Cluster::bare();
    let mut lax = reservations::definition();
    lax["spec"]["versions"][0]["schema"]["openAPIV3Schema"] =
        json!({ "type": "object", "x-kubernetes-preserve-unknown-fields": true });
    cluster.create_crd(&lax);
    wait_until("reservations to be served", || cluster.answers(&RESERVATION.path("")));
    let deep = (0..200).fold(json!(0), |inner, _| json!([inner]));
    let add_junk = |cluster: &Cluster, name| {
        let junk = reservations::manifest(name, SHAPE, &json!({ "count": "two", "cpu": deep }));
        cluster.send("POST", &RESERVATION.path(""), &junk).unwrap();
    };
    // The rig itself can't read these back.
    cluster.never_reuse();
    add_junk(&cluster, "listed");
    cluster.serve(Mode::Gates, &[]);
    add_junk(&cluster, "watched");

    cluster.add_nodes(nodes::pools("pool", 2, SHAPE));
    cluster.create(&with(&json!({})));
    cluster.wait_usage("booking", "Active", 0, 1);
    let job = Workload::job("job", SHAPE);
    cluster.submit(&job);
    cluster.wait_whole(&job);
}
