//! The records that a release stored must mean the same to every later one. Add samples to
//! `tests/release-0.3`; never edit one.

use serde_json::{Value, json};
use slicekeeper::translate::run::{self, Stored};

use crate::{
    status_and_explain::fake_api::FakeApi,
    support::{object::merge, tools},
};

fn samples() -> Vec<Value> {
    serde_saphyr::from_str(include_str!("../../release-0.3/records.yaml")).unwrap()
}

/// A decider writes the records that it takes up again, and must lose nothing by that.
#[test]
fn every_stored_field_is_read_and_written_back() {
    for sample in samples() {
        let stored: Stored = serde_json::from_str(&sample.to_string()).unwrap();
        let written = match sample["kind"].as_str() {
            Some("TpuRun") => run::manifest(&run::read(&stored).unwrap()),
            _ => run::day_manifest(&run::read_day(&stored).unwrap()),
        };
        // A later release may write more.
        let mut both = written.clone();
        merge(&mut both, &sample);
        assert_eq!(both, written);
    }
}

#[test]
fn history_and_usage_make_the_same_of_them() {
    let mut cluster = FakeApi::default();
    for sample in samples() {
        cluster.add(sample);
    }
    let cluster = cluster.serve();
    let json = |line: &str| -> Value {
        serde_json::from_str(&tools::run(&mut cluster.command(line)).success()).unwrap()
    };
    let fields = ["workload", "phase", "cause", "waitSeconds", "chipHours", "position"];
    let history = json("history -A -ojson");
    let runs =
        history["runs"].as_array().unwrap().iter().map(|run| json!(fields.map(|it| &run[it])));
    let expected = json!([
        ["job/night", "Ended", "Preempted", 3600, 32.0, null],
        ["job/sweep", "Running", null, 0, 24.0, null],
        ["job/night", "Waiting", null, 3600, 0.0, 2],
    ]);
    assert_eq!(runs.collect::<Value>(), expected);

    let usage = json("usage -A --since=36500d --by=user -ojson");
    let row = |name, used, borrowed, interrupted| json!({ "name": name, "chipHours": used, "borrowedChipHours": borrowed, "interruptedChipHours": interrupted });
    assert_eq!(usage["rows"], json!([row("alice", 132.0, 8.0, 32.0), row("bob", 24.0, 0.0, 1.0)]));
    let parts = ["running", "starting", "heldEmpty", "reserved", "broken", "free"];
    assert_eq!(
        parts.map(|it| &usage["fleet"][it]),
        [20.0, 1.0, 2.0, 3.0, 4.0, 5.0].map(Value::from).each_ref()
    );
}
