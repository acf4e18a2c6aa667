//! What slicekeeper relies on in the cluster autoscaler, with kube-scheduler alone.
//!
//! These hold the stand-in to the real one: they must pass with either.

use serde_json::{Value, json};

use crate::support::{
    Cluster, Kind, Node, Object, Pool, Shape, Workload,
    autoscaler::{
        BEST_EFFORT_CLASS, CANDIDATE, CONSUMES, QUEUED, QUEUED_CLASS, REQUEST, SCALE_DOWN_DISABLED,
        TO_BE_DELETED,
    },
    object::merge,
    shape::{NODE_POOL, TPU},
    wait_for, wait_until,
};

const PAIR: Shape = Shape::v5p("2x2x2");
const SINGLE: Shape = Shape::v6e("2x2");

fn pods(name: &str, shape: Shape) -> Workload {
    Workload::bare_pods(name, shape).tolerating(TPU)
}

fn avoiding(pods: Workload, key: &str, values: &[&str]) -> Workload {
    let term =
        json!({ "matchExpressions": [{ "key": key, "operator": "NotIn", "values": values }] });
    let required = json!({ "nodeSelectorTerms": [term] });
    let affinity = json!({ "requiredDuringSchedulingIgnoredDuringExecution": required });
    pods.pod_spec(&json!({ "affinity": { "nodeAffinity": affinity } }))
}

/// Asks for room for these pods. `spec` is merged into a best-effort request.
fn request(cluster: &Cluster, pods: &Workload, spec: &Value) -> Object {
    let metadata = json!({ "name": pods.name, "namespace": pods.namespace });
    let template = json!({ "spec": pods.pod(0)["spec"] });
    cluster.create(&json!({
        "apiVersion": "v1", "kind": "PodTemplate", "metadata": metadata, "template": template,
    }));
    let mut request = json!({
        "apiVersion": REQUEST.0,
        "kind": REQUEST.1,
        "metadata": metadata,
        "spec": {
            "provisioningClassName": BEST_EFFORT_CLASS,
            "podSets": [{ "podTemplateRef": { "name": pods.name }, "count": pods.size }],
        },
    });
    merge(&mut request["spec"], spec);
    cluster.create(&request)
}

/// Waits for a request's outcome, such as `Provisioned=True CapacityIsFound`.
#[track_caller]
fn answer(cluster: &Cluster, request: &Object) -> String {
    wait_for(&format!("an answer to {}", request.name()), || {
        let stored = cluster.get(REQUEST, &format!("default/{}", request.name()))?;
        let outcome = stored.condition("Failed").or(stored.condition("Provisioned"))?;
        let [kind, status, reason] = ["type", "status", "reason"].map(|it| outcome[it].as_str());
        Some(format!("{}={} {}", kind?, status?, reason?))
    })
}

fn names_of_nodes(cluster: &Cluster) -> Vec<String> {
    cluster.list(Kind::NODE).iter().map(|node| node.name().to_owned()).collect()
}

#[test]
fn only_plain_unschedulable_pods_grow_a_pool_and_a_slice_comes_whole() {
    let [gated, consuming, nominated] = ["2x4", "4x4", "4x8"].map(Shape::v5e);
    let pools = vec![
        Pool::slice("pair", PAIR),
        Pool::single_hosts("single", 5, SINGLE),
        Pool::slice("gated", gated),
        Pool::slice("consuming", consuming),
        Pool::slice("nominated", nominated),
    ];
    let (cluster, mut autoscaler) = Cluster::with_autoscaler(&[], pools);
    cluster.add_nodes([Node::plain("system")]);
    let gate = json!({ "schedulingGates": [{ "name": "example.com/gate" }] });
    cluster.submit(&pods("gated", gated).size(1).pod_spec(&gate));
    // No scheduler runs, which would clear the nomination.
    let reject = |pods: Workload, nominated: Option<&str>| {
        let verdict =
            json!({ "type": "PodScheduled", "status": "False", "reason": "Unschedulable" });
        let status = json!({ "conditions": [verdict], "nominatedNodeName": nominated });
        for index in 0..pods.size {
            cluster.patch_status(&cluster.create(&pods.pod(index)), &status);
        }
    };
    reject(pods("consuming", consuming).size(1).annotation(CONSUMES, "absent"), None);
    reject(pods("nominated", nominated).size(1), Some("system"));
    reject(pods("half", PAIR).size(1), None);
    reject(pods("tasks", SINGLE).size(3), None);

    autoscaler.start();
    autoscaler.assert_bought(2 + 3);
    for node in cluster.list(Kind::NODE) {
        assert!(matches!(node.label(NODE_POOL), None | Some("pair" | "single")), "{}", node.name());
        assert_eq!(node.label("kubernetes.io/hostname"), Some(node.name()));
    }
}

#[test]
fn a_request_grows_one_pool_unless_its_pods_fit_hosts_that_nobody_has_booked() {
    let (scarce, twin) = (Shape::v5e("2x4"), Shape::v6e("2x4"));
    let pools = [
        vec![Pool::slice("idle", PAIR).full(), Pool::slice("scarce", scarce)],
        vec![Pool::single_hosts("single", 5, SINGLE)],
        Pool::slices("new", 3, PAIR),
        Pool::slices("twin", 2, twin),
    ];
    let (cluster, mut autoscaler) = Cluster::with_autoscaler(&[], pools.concat());
    autoscaler.set_sold_out("scarce", true);
    let ask = |pods: &Workload| request(&cluster, pods, &json!({}));
    let absent = json!({ "podSets": [{ "podTemplateRef": { "name": "absent" }, "count": 1 }] });
    let (granted, refused) =
        ("Provisioned=True CapacityIsProvisioned", "Provisioned=False CapacityIsNotFound");
    let without_hosts =
        avoiding(pods("by-host", PAIR), "kubernetes.io/hostname", &["idle-0", "idle-1"]);
    let independent = [
        (ask(&avoiding(pods("by-pool", PAIR), NODE_POOL, &["idle"])), granted),
        (ask(&pods("tasks", SINGLE).size(2)), granted),
        (ask(&pods("two-slices", twin).size(4)), refused),
        (ask(&pods("sold-out", scarce)), refused),
        (ask(&Workload::bare_pods("intolerant", PAIR)), refused),
        (request(&cluster, &pods("no-template", PAIR), &absent), "Failed=True FailedToCreatePods"),
    ];
    autoscaler.start();
    for (request, expected) in independent {
        assert_eq!(answer(&cluster, &request), expected, "{}", request.name());
    }

    let hosts_added_for = |pods: &Workload| {
        let before = names_of_nodes(&cluster).len();
        assert_eq!(answer(&cluster, &ask(pods)), granted, "{}", pods.name);
        names_of_nodes(&cluster).len() - before
    };
    assert_eq!(hosts_added_for(&without_hosts), 2);
    let found = ask(&pods("anywhere", PAIR).selector(NODE_POOL, "idle"));
    assert_eq!(answer(&cluster, &found), "Provisioned=True CapacityIsFound");
    assert_eq!(hosts_added_for(&pods("all-booked", PAIR)), 2);
    autoscaler.assert_bought(3 * 2 + 2);
}

#[test]
fn a_slice_is_removed_only_when_none_of_its_hosts_is_used_protected_or_booked() {
    let slices = ["booked", "idle", "protected", "used"].map(|it| Pool::slice(it, PAIR).full());
    let pools = [&slices[..], &[Pool::single_hosts("single", 2, SINGLE).full()]].concat();
    let (cluster, mut autoscaler) = Cluster::with_autoscaler(&[], pools);
    let patch =
        |node, metadata| cluster.patch(&cluster.node(node), &json!({ "metadata": metadata }));
    let protect =
        |node, value: Value| patch(node, json!({ "annotations": { SCALE_DOWN_DISABLED: value } }));
    protect("protected-0", "true".into());
    protect("single-0", "true".into());
    // It lets the last taint be seen.
    patch("single-1", json!({ "finalizers": ["example.com/linger"] }));
    cluster.submit(&pods("user", PAIR).size(1).pod_spec(&json!({ "nodeName": "used-0" })));
    let booking =
        request(&cluster, &pods("booking", PAIR).selector(NODE_POOL, "booked"), &json!({}));

    autoscaler.start();
    answer(&cluster, &booking);
    wait_until("the unneeded hosts to be marked", || {
        let nodes = cluster.list(Kind::NODE);
        let marked = nodes.iter().filter(|node| node.has_taint(CANDIDATE)).map(Object::name);
        marked.eq(["idle-0", "idle-1", "protected-1", "single-1", "used-1"])
    });

    autoscaler.start_shrinking();
    wait_until("the single host to be deleted", || cluster.node("single-1").is_terminating());
    assert!(cluster.node("single-1").has_taint(TO_BE_DELETED));
    patch("single-1", json!({ "finalizers": null }));
    let kept =
        ["booked-0", "booked-1", "protected-0", "protected-1", "single-0", "used-0", "used-1"];
    wait_until("the idle slice to go", || names_of_nodes(&cluster) == kept);
    autoscaler.settle();
    assert_eq!(names_of_nodes(&cluster), kept);

    cluster.delete(&booking);
    protect("protected-0", Value::Null);
    wait_until("two more slices to go", || names_of_nodes(&cluster) == kept[4..]);
}

/// This is the stand-in's reading of GKE's source. The real autoscaler has no such class.
#[test]
fn a_queued_request_waits_for_capacity_and_always_brings_new_hosts() {
    let pools = vec![Pool::slice("idle", PAIR).queued().full(), Pool::slice("new", PAIR).queued()];
    let (cluster, mut autoscaler) = Cluster::with_autoscaler(&[], pools);
    autoscaler.set_sold_out("new", true);
    autoscaler.start();
    let spec = json!({
        "provisioningClassName": QUEUED_CLASS,
        "parameters": { "maxRunDurationSeconds": "3600" },
    });
    let first = request(&cluster, &pods("first", PAIR), &spec);
    wait_until("it to be queued", || autoscaler.requests()[0].is("Accepted"));
    assert_eq!(autoscaler.requests()[0].condition("Provisioned"), None);

    autoscaler.set_sold_out("new", false);
    assert_eq!(answer(&cluster, &first), "Provisioned=True Provisioned");
    let host = cluster.list(Kind::NODE).pop().unwrap();
    assert!(host.has_taint(QUEUED) && host.label(NODE_POOL) == Some("new"));
    assert!(host.annotation("node.gke.io/machine-termination-datetime").is_some());
    let second = request(&cluster, &pods("second", PAIR), &spec);
    assert_eq!(answer(&cluster, &second), "Failed=True NoQueuedNodepoolAvailable");
    autoscaler.assert_bought(2);
}
