//! The admission policy with which `docs/reservations.md` closes the ways around a reservation.

use serde_json::{Value, json};

use crate::support::{
    Cluster, Mode, Shape, Workload, api::path_of, docs, in_both_modes, nodes, shape::TPU,
    wait_until,
};

in_both_modes!(the_documented_policy_closes_every_bypass);

const HOSTNAME: &str = "kubernetes.io/hostname";
const IGNORE: &str = "slicekeeper.io/ignore";

fn requiring(term: &Value) -> Value {
    let required = json!({ "nodeSelectorTerms": [term] });
    json!({ "affinity": { "nodeAffinity": { "requiredDuringSchedulingIgnoredDuringExecution": required } } })
}

fn the_documented_policy_closes_every_bypass(mode: Mode) {
    let mut cluster = Cluster::start(mode);
    cluster.never_reuse();
    let shape = Shape::v6e("2x2");
    cluster.add_nodes(nodes::single_hosts("host", 1, shape));
    cluster.create_namespace("exempt", &json!({ IGNORE: "true" }));
    let policy = docs::example("reservations.md", "kind: ValidatingAdmissionPolicy");
    // Only the rig's own ServiceAccount is exempt, not the controllers that share its namespace.
    let policy =
        policy.replace("serviceaccount:slicekeeper:", "serviceaccount:kube-system:slicekeeper");
    cluster.kubectl(&["apply", "-f", &cluster.folder.write("policy.yaml", policy)]).success();

    let pod = || Workload::bare_pods("pod", shape);
    let only = |key| json!([{ "key": key, "operator": "In", "values": ["host-0"] }]);
    let ours = json!({ "schedulerName": "slicekeeper" });
    wait_until("the policy to take effect", || {
        cluster.dry_run(&pod().label(IGNORE, "true").pod(0)).is_err()
    });
    for (bypass, cause) in [
        (pod().label(IGNORE, "true").pod_spec(&ours), "opt out"),
        (pod().namespace("exempt").pod_spec(&ours), "opt out"),
        (pod().pod_spec(&json!({ "schedulerName": "other" })), "placed by slicekeeper"),
        (pod().pod_spec(&json!({ "nodeName": "host-0" })), "name a host"),
        (pod().selector(HOSTNAME, "host-0"), "name a host"),
        (pod().pod_spec(&requiring(&json!({ "matchExpressions": only(HOSTNAME) }))), "name a host"),
        (
            pod().pod_spec(&requiring(&json!({ "matchFields": only("metadata.name") }))),
            "name a host",
        ),
    ] {
        let refusal = cluster.dry_run(&bypass.pod(0)).unwrap_err().message;
        assert!(refusal.contains(cause), "{}: {refusal}", bypass.pod(0));
    }
    for harmless in [
        Workload::cpu_pod("cpu", "1").label(IGNORE, "true"),
        Workload::cpu_pod("zero", "1").limit(TPU, 0).selector(HOSTNAME, "host-0"),
    ] {
        cluster.dry_run(&harmless.pod(0)).unwrap();
    }

    let [first, second] = ["first", "second"].map(|name| Workload::job(name, shape));
    cluster.submit(&first);
    let running = cluster.wait_running(&first, 1).remove(0);
    cluster.patch(&running, &json!({ "metadata": { "labels": { "note": "edited" } } }));
    cluster.submit(&second);
    cluster.wait_waiting(&second);
    let mut edits = vec![(json!({ "metadata": { "labels": { IGNORE: "true" } } }), "opt out")];
    if mode == Mode::Gates {
        edits.push((json!({ "spec": { "schedulingGates": null } }), "placed by slicekeeper"));
        edits.push((json!({ "spec": { "nodeSelector": { HOSTNAME: "host-0" } } }), "name a host"));
    }
    let waiting = path_of(&cluster.pods_of(&second)[0]);
    for (edit, cause) in edits {
        let refusal = cluster.send("PATCH", &waiting, &edit).unwrap_err().message;
        assert!(refusal.contains(cause), "{edit}: {refusal}");
    }
    cluster.finish(&first);
    cluster.wait_whole(&second);
}
