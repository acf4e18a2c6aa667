//! What `history`, `usage` and `explain` make of a day's records.

use serde_json::{Value, json};
use slicekeeper::{
    model::{Meter, Payer, Run, RunCause, RunPhase, RunSpec, RunStatus, Time, Use},
    translate::run,
};

use crate::status_and_explain::fake_api::FakeApi;

fn at(hour: i64) -> Time {
    // 2020-01-01, so that no time in the output depends on today's.
    Time((1_577_836_800 + hour * 3_600) * 1000)
}

fn record(name: &str, user: &str, [queued, started, ended]: [i64; 3], cause: RunCause) -> Value {
    let mut chip_seconds = Meter::starting(at(started));
    chip_seconds.run_on(Use { used: 16, borrowed: 4 }, at(ended));
    let is_preempted = cause == RunCause::Preempted;
    let payer = Payer {
        submitter: Some(user.into()),
        queue: Some("vision".into()),
        accelerator: Some("tpu-v6e-slice".into()),
        topology: Some("4x4".into()),
    };
    run::manifest(&Run {
        namespace: "default".into(),
        name: format!("{name}-{queued}").into(),
        spec: RunSpec {
            workload: format!("job/{name}").into(),
            workload_key: format!("default/{name}").into(),
            payer,
            chips: 16,
            hosts: 4,
            ..RunSpec::default()
        },
        status: RunStatus {
            phase: RunPhase::Ended,
            submitted: at(queued),
            started: Some(at(started)),
            ended: Some(at(ended)),
            cause: Some(cause),
            stopped_for: is_preempted.then(|| "queue speech".into()),
            slices: vec!["pool-1".into()],
            interrupted_chip_seconds: if is_preempted { chip_seconds.total().used } else { 0 },
            chip_seconds,
            ..RunStatus::default()
        },
        top: None,
    })
}

fn cluster() -> FakeApi {
    let mut cluster = FakeApi::default();
    cluster.add(record("night", "alice@example.com", [0, 1, 3], RunCause::Preempted));
    cluster.add(record("night", "alice@example.com", [3, 4, 9], RunCause::MaxRun));
    cluster.add(record("eval", "=HYPERLINK(\"x\"),\u{1b}[2J", [2, 2, 3], RunCause::Succeeded));
    let mut spoilt = record("edited", "bob", [1, 1, 2], RunCause::Failed);
    spoilt["status"]["started"] = json!("yesterday");
    cluster.add(spoilt);
    cluster
}

#[test]
fn a_night_is_told_after_its_workloads_have_gone() {
    let transcript = cluster().serve().transcript(&[
        "history",
        "history job/night --user alice -o csv",
        "history job/eval -o json",
        "history job/night --since 1d",
        "history --for-simulate",
        "explain job/night",
        "usage --since 36500d --by user",
        "usage --since 36500d --by user -o csv",
        "usage --since 36500d --by shape -n default -o csv",
    ]);
    insta::assert_snapshot!(transcript);
}

#[test]
fn without_the_right_or_the_api_the_error_names_the_fix() {
    let mut hidden = cluster();
    hidden.forbidden = vec!["/apis/slicekeeper.io/v1alpha1/tpuruns"];
    let hidden = hidden.serve();
    assert!(hidden.transcript(&["history -A"]).contains("leave out -A"));
    assert!(hidden.transcript(&["usage --since 36500d"]).contains("Chip-hours in default"));

    let mut broken = cluster();
    broken.failing = vec![
        "/apis/slicekeeper.io/v1alpha1/tpuruns",
        "/apis/slicekeeper.io/v1alpha1/namespaces/default/tpuruns",
    ];
    let broken = broken.serve();
    assert!(broken.transcript(&["history"]).contains("answered 500"));
    assert!(!broken.transcript(&["status"]).contains("[exit"));
}
