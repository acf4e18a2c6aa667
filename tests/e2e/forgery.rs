//! The annotations that placement trusts can't be set or changed by a way round the webhook.

use serde_json::{Value, json};

use crate::support::{
    Cluster, Mode, Object, Shape, Workload,
    api::{Refusal, path_of},
};

const IGNORE: &str = "slicekeeper.io/ignore";
const PROTECTED: [&str; 4] = [
    "slicekeeper.io/hold",
    "slicekeeper.io/pin",
    "slicekeeper.io/deadline",
    "slicekeeper.io/untracked",
];

fn pod(name: &str) -> Workload {
    Workload::bare_pods(name, Shape::v6e("2x2"))
}

/// A pod that opts out by its own label, and one that does so by its namespace's.
fn opted_out(cluster: &Cluster) -> [Workload; 2] {
    cluster.create_namespace("free", &json!({ IGNORE: "true" }));
    [pod("labelled").label(IGNORE, "true"), pod("inside").namespace("free")]
}

/// Annotates a pod directly, and through its status, which may change metadata too.
fn annotate(cluster: &Cluster, pod: &Object, key: &str) -> [Result<Object, Refusal>; 2] {
    let patch = json!({ "metadata": { "annotations": { key: "mine" } } });
    ["", "/status"].map(|route| cluster.request("PATCH", &(path_of(pod) + route), &patch))
}

#[test]
fn neither_opting_out_nor_the_status_route_lets_a_protected_annotation_in() {
    let cluster = Cluster::start(Mode::Extender);
    let opted_out = opted_out(&cluster);
    let stored = opted_out
        .iter()
        .chain([&pod("plain")])
        .map(|it| cluster.create(&it.pod(0)))
        .collect::<Vec<_>>();
    for key in PROTECTED {
        let created = opted_out
            .iter()
            .map(|it| cluster.try_create(&it.clone().annotation(key, "mine").pod(1)));
        for outcome in created.chain(stored.iter().flat_map(|pod| annotate(&cluster, pod, key))) {
            let refusal = outcome.expect_err(key);
            assert!(refusal.code == 403 && refusal.message.contains(key), "{refusal:?}");
        }
    }
}

#[test]
fn opting_out_needs_no_server() {
    let cluster = Cluster::start(Mode::Gates);
    cluster.replica().kill();
    assert!(cluster.try_create(&pod("plain").pod(0)).is_err());

    for workload in opted_out(&cluster) {
        let pod = cluster.create(&workload.annotation("example.com/owner", "me").pod(0));
        assert!(!pod.is_gated());
        for outcome in annotate(&cluster, &pod, "example.com/note") {
            outcome.unwrap();
        }
        cluster.patch(&pod, &json!({ "metadata": { "annotations": Value::Null } }));
        cluster.end_pod(&pod, "Succeeded");
        cluster.delete(&pod);
    }
}
