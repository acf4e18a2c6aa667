//! The chart's CRDs, and reading what a laxer one would let in.

use std::{env, fs};

use kube::CustomResourceExt;
use serde_json::{Value, json};
use slicekeeper::{
    model::{Change, QueueStatus, Reservation, Share},
    translate::{
        index::{self, Indexed},
        queue::{self, TpuQueue, TpuQueueStatus},
        reservation::TpuReservation,
        run::{self, TpuRun, TpuUsage},
    },
};

use crate::support::{queues, tools};

const REGENERATE: &str = "SLICEKEEPER_REGENERATE=1 cargo test --test offline crd";

#[test]
fn the_chart_has_the_crds_of_the_rust_types() {
    let installed = |crd| serde_json::from_value(run::installed(json!(crd))).unwrap();
    for (source, crd) in [
        ("reservation", TpuReservation::crd()),
        ("queue.rs", TpuQueue::crd()),
        ("run.rs", installed(TpuRun::crd())),
        ("run.rs", installed(TpuUsage::crd())),
    ] {
        let file = format!("charts/slicekeeper/crds/{}.yaml", crd.spec.names.plural);
        let (path, yaml) = (tools::checkout().join(file), serde_saphyr::to_string(&crd).unwrap());
        let generated = format!("# Generated from src/translate/{source} by: {REGENERATE}\n{yaml}");
        if env::var_os("SLICEKEEPER_REGENERATE").is_some() {
            fs::write(&path, &generated).unwrap();
        }
        let is_current = fs::read_to_string(&path).is_ok_and(|stored| stored == generated);
        assert!(is_current, "{} is stale. Run: {REGENERATE}", path.display());
    }
}

fn read(patch: &Value) -> Option<Reservation> {
    let mut object = json!({
        "metadata": { "name": "booking" },
        "spec": {
            "accelerator": "tpu-v6e-slice",
            "topology": "4x4",
            "count": 1,
            "namespaces": ["team"],
            "end": "2030-01-01T00:00:00Z",
        },
    });
    json_patch::merge(&mut object, patch);
    match serde_json::from_str::<index::TpuReservation>(&object.to_string()).unwrap().applied() {
        Change::Reservation(_, reservation) => reservation,
        other => panic!("{other:?}"),
    }
}

#[test]
fn ceilings_are_read_quoted_or_not() {
    for (cpu, millis) in [
        (json!(8), 8000),
        (json!(7.5), 7500),
        (json!("7500m"), 7500),
        (json!("9Ei"), u64::MAX),
        (json!(1e300), u64::MAX),
    ] {
        assert_eq!(read(&json!({ "spec": { "cpu": cpu } })).unwrap().cpu, Some(millis), "{cpu}");
    }
}

#[test]
fn junk_in_any_field_spoils_only_that_reservation() {
    let deep = (0..200).fold(json!(0), |inner, _| json!([inner]));
    for junk in [json!(true), json!(-1.5), json!({ "a": 1 }), deep] {
        for field in
            "accelerator topology chipsPerHost count namespaces start end cpu memory".split(' ')
        {
            assert_eq!(read(&json!({ "spec": { field: junk } })), None, "{field}: {junk}");
        }
        assert_eq!(read(&json!({ "spec": [junk] })), None);
        let status = json!({ "phase": "Active", "used": junk });
        assert_eq!(read(&json!({ "status": status })).unwrap().reported, None);
    }
    for field in ["topology", "start", "end", "cpu"] {
        assert_eq!(read(&json!({ "spec": { field: "soon" } })), None, "{field}");
    }
    assert_eq!(read(&json!({ "spec": null })), None);
}

#[test]
fn junk_in_any_field_spoils_only_that_queue() {
    let read = |spec: &Value| {
        let text = queues::manifest("team", spec).to_string();
        matches!(
            serde_json::from_str::<queue::Watched>(&text).unwrap().applied(),
            Change::Queue(_, Some(_))
        )
    };
    assert!(read(&json!({ "minRun": 0 })) && !read(&json!({ "weight": 0 })));
    for junk in [json!(true), json!(-1.5), json!("soon"), json!([{ "a": 1 }])] {
        for field in ["namespaces", "quotas", "weight", "minRun", "maxRun"] {
            assert!(!read(&json!({ field: junk })), "{field}: {junk}");
        }
    }
}

/// What the server makes of a queue with these guarantees, and the status that it then writes.
fn summarised(guarantees: &[(&str, u64)], stored: &Value) -> (Option<QueueStatus>, QueueStatus) {
    let quotas =
        guarantees.iter().map(|(name, chips)| json!({ "accelerator": name, "guaranteed": chips }));
    let mut manifest = queues::manifest("team", &json!({ "quotas": quotas.collect::<Value>() }));
    manifest["status"] = stored.clone();
    let watched = serde_json::from_str::<queue::Watched>(&manifest.to_string()).unwrap();
    let Change::Queue(_, Some(queue)) = watched.applied() else { panic!("{manifest}") };
    let shares = queue.quotas.keys().map(|it| (it.clone(), Share { used: 4, ..Share::default() }));
    let queue_status = QueueStatus {
        shares: shares.collect(),
        guarantees: queue.guarantees(),
        ..QueueStatus::default()
    };
    (queue.reported, queue_status)
}

#[test]
fn a_queues_summary_keeps_accelerators_apart_and_is_written_only_where_the_crd_keeps_it() {
    let both = [("tpu-v6e-slice", 512), ("tpu7x", 64)];
    let (_, queue_status) = summarised(&both, &Value::Null);
    let written = json!(TpuQueueStatus::from(&queue_status));
    assert_eq!(written["summary"]["guaranteed"], "v6e=512,tpu7x=64");
    assert_eq!(written["summary"]["used"], "v6e=4,tpu7x=4");

    let is_current = |guarantees: &[_], stored: &Value| {
        let (reported, queue_status) = summarised(guarantees, stored);
        reported == Some(queue_status)
    };
    assert!(is_current(&both, &written));
    assert!(!is_current(&[both[0], ("tpu7x", 128)], &written));
    let (mut pruned, mut defaulted) = (written.clone(), written);
    pruned.as_object_mut().unwrap().remove("summary");
    defaulted["summary"] = json!({});
    assert!(is_current(&both, &pruned) && !is_current(&both, &defaulted));
}
