//! `slicekeeper doctor`, before and after Helm installs the chart.

use serde_json::{Value, json};

use crate::support::{Cluster, Kind, Release, Shape, chart, nodes, wait_for};

/// Waits until the findings that are not `ok` are these, and returns the whole report.
#[track_caller]
fn wait_findings(cluster: &Cluster, expected: &[&str]) -> String {
    wait_for(&format!("doctor to find {expected:?}"), || {
        let output = cluster.slicekeeper(&["doctor", "-o", "json"]);
        let report: Value = serde_json::from_str(&output.stdout).expect(&output.stderr);
        let findings = report["findings"].as_array().unwrap().iter();
        let words = |it: &Value| ["level", "check"].map(|key| it[key].as_str().unwrap()).join(" ");
        let found: Vec<_> = findings.filter(|it| it["level"] != "ok").map(words).collect();
        // Shown only if the test fails.
        eprintln!("doctor found {found:?}");
        (found == expected).then_some(output.stdout)
    })
}

#[test]
fn doctor_passes_a_sound_install_and_finds_what_is_then_broken() {
    let cluster = Cluster::bare();
    cluster.add_nodes(nodes::pool("a", Shape::v6e("4x4")));
    assert!(wait_findings(&cluster, &[]).contains("slicekeeper is not installed"));

    // The rig tries the webhook from `default`, so that is covered too.
    cluster.kubectl(&["label", "namespace", "default", "tpus=ours"]).success();
    let strict = json!({ "tpus": "ours", "pod-security.kubernetes.io/enforce": "restricted" });
    cluster.create_namespace("strict", &strict);
    let values = "webhook.namespaceSelector.matchLabels.tpus=ours";
    let mut release = Release::install_in(cluster, &chart::path(), values);
    release.start_containers();
    let cluster = &release.cluster;
    let report = wait_findings(cluster, &[]);
    for news in ["decides", "matches the cluster", "good until", "in default, and covers 2 of"] {
        assert!(report.contains(news), "{news}: {report}");
    }
    let report = cluster.slicekeeper(&["doctor", "-n", "strict"]).success();
    assert!(report.contains("answered a dry-run pod in strict"), "{report}");
    assert!(
        cluster.list(Kind::POD).iter().all(|pod| pod.namespace() == "ops"),
        "doctor must create no pod"
    );

    let class = json!({ "name": "tpu.example.com" });
    cluster.create(&json!({ "apiVersion": "resource.k8s.io/v1", "kind": "DeviceClass", "metadata": class, "spec": {} }));
    release.containers[0].process.kill();
    cluster.kubectl(&["delete", "clusterrolebinding", "tpu-slicekeeper"]).success();
    let report =
        wait_findings(cluster, &["problem rights", "problem webhook", "warning neighbours"]);
    assert!(report.contains("list jobs") && report.contains("connection refused"), "{report}");
}

#[test]
fn doctor_passes_an_observer_that_has_no_webhook_and_no_right_to_write() {
    let release = Release::install("mode=observe");
    assert!(wait_findings(&release.cluster, &[]).contains("Observe mode has none"));
}
