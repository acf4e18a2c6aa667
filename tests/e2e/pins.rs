//! Gates mode's pins, which can't be undone, and changing to and from that mode.

use serde_json::{Value, json};

use crate::support::{
    Cluster, Mode, Object, PATIENT, Shape, Workload, in_both_modes, nodes, shape::NODE_POOL, stays,
    wait_until,
};

in_both_modes!(a_gang_ends_up_whole_elsewhere_when_a_host_port_is_taken);

const SHAPE: Shape = Shape::v6e("4x4");
const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";
const IMPATIENT: [&str; 2] = ["--bind-timeout", "5s"];

/// Host ports are one thing that kube-scheduler checks and slicekeeper does not.
pub(super) fn on_port(workload: Workload) -> Workload {
    let mut containers = workload.pod(0)["spec"]["containers"].take();
    containers[0]["ports"] = json!([{ "containerPort": 8471, "hostPort": 8471 }]);
    workload.pod_spec(&json!({ "containers": containers }))
}

pub(super) fn take_port(cluster: &Cluster, host: &str) -> Workload {
    let pod = on_port(Workload::cpu_pod(&format!("on-{host}"), "1"))
        .selector("kubernetes.io/hostname", host);
    cluster.submit(&pod);
    cluster.wait_running(&pod, 1);
    pod
}

#[test]
fn a_pin_narrows_every_term_and_keeps_the_rest_of_the_affinity() {
    let cluster = Cluster::start(Mode::Gates);
    cluster.add_nodes(nodes::pools("pool", 3, SHAPE));
    let rule =
        |key, operator, value| json!([{ "key": key, "operator": operator, "values": [value] }]);
    let terms = json!([
        { "matchExpressions": rule(NODE_POOL, "In", "absent") },
        { "matchExpressions": rule(NODE_POOL, "NotIn", "pool0"), "matchFields": rule("metadata.name", "NotIn", "pool1-2") },
        { "matchExpressions": [{ "key": "example.com/rare", "operator": "Exists" }] },
    ]);
    let affinity = json!({ "nodeAffinity": {
        REQUIRED: { "nodeSelectorTerms": terms },
        "preferredDuringSchedulingIgnoredDuringExecution": [{ "weight": 1, "preference": terms[0] }],
    }});
    let job = Workload::job("job", SHAPE).pod_spec(&json!({ "affinity": affinity }));
    assert_eq!(cluster.place(&job), "pool2");

    for pod in cluster.pods_of(&job) {
        let mut expected = affinity.clone();
        for term in expected["nodeAffinity"][REQUIRED]["nodeSelectorTerms"].as_array_mut().unwrap()
        {
            let mut fields = term["matchFields"].as_array().cloned().unwrap_or_default();
            fields
                .push(json!({ "key": "metadata.name", "operator": "In", "values": [pod.host()] }));
            term["matchFields"] = Value::from(fields);
        }
        assert_eq!(pod["spec"]["affinity"], expected);
    }
}

fn a_gang_ends_up_whole_elsewhere_when_a_host_port_is_taken(mode: Mode) {
    let mut cluster = Cluster::with_flags(mode, &IMPATIENT);
    cluster.start_default_scheduler();
    cluster.add_nodes(nodes::pools("pool", 2, SHAPE));
    let squatter = take_port(&cluster, "pool0-3");

    let workload = on_port(Workload::deployment("serve", SHAPE));
    assert_eq!(cluster.place(&workload), "pool1");
    if mode == Mode::Gates {
        let message = cluster.wait_event(&workload, "PlacementFailed");
        assert!(message.starts_with("evicted") && message.contains("pool0-3"), "{message}");
    }
    assert!(cluster.is_running(&squatter));
    assert_eq!(cluster.place(&Workload::job("portless", SHAPE)), "pool0");
}

#[test]
fn a_gang_moves_at_once_when_the_host_of_an_unbound_pin_breaks() {
    let cluster = Cluster::with_flags(Mode::Gates, &PATIENT);
    cluster.add_nodes(nodes::pools("pool", 2, SHAPE));
    take_port(&cluster, "pool0-3");
    let workload = on_port(Workload::deployment("serve", SHAPE));
    cluster.submit(&workload);
    cluster.wait_running(&workload, 3);
    wait_until("the last pin", || {
        cluster.pods().iter().any(|pod| pod.annotation("slicekeeper.io/pin") == Some("pool0-3"))
    });

    cluster.set_host_broken("pool0-3", true);
    assert_eq!(cluster.wait_whole(&workload), "pool1");
}

#[test]
fn pinned_pods_that_nothing_would_recreate_are_reported_and_left() {
    let cluster = Cluster::with_flags(Mode::Gates, &IMPATIENT);
    cluster.add_nodes(nodes::pools("pool", 2, SHAPE));
    let rule = json!({ "action": "FailJob", "onPodConditions": [{ "type": "DisruptionTarget" }] });
    let no_retries = json!({ "spec": { "podFailurePolicy": { "rules": [rule] } } });
    // The label makes the Job a plain gang, which is not requeued.
    let stuck = [
        ("pool0", Workload::bare_pods("bare", SHAPE)),
        (
            "pool1",
            Workload::job("job", SHAPE).patch(&no_retries).label("slicekeeper.io/gang", "job"),
        ),
    ];
    let stuck = stuck.map(|(pool, workload)| {
        let squatter = take_port(&cluster, &format!("{pool}-3"));
        let workload = on_port(workload).selector(NODE_POOL, pool);
        cluster.submit(&workload);
        (workload, squatter)
    });
    for (workload, _) in &stuck {
        let message = cluster.wait_event(workload, "PlacementFailed");
        assert!(
            message.contains("can't bind") && message.contains("delete or resubmit"),
            "{message}"
        );
    }
    stays("nobody is evicted", 2, || cluster.pods().iter().all(Object::is_live));
    for (workload, squatter) in &stuck {
        cluster.remove(squatter);
        cluster.wait_whole(workload);
    }
}

#[test]
fn one_pin_holds_the_whole_slice_after_a_crash() {
    let cluster = Cluster::start(Mode::Gates);
    cluster.add_nodes(nodes::pool("a", SHAPE));
    let squatters = ["a-0", "a-1", "a-2", "a-3"].map(|host| take_port(&cluster, host));
    let job = on_port(Workload::job("job", SHAPE));
    cluster.submit_pods(&job, [0]);
    wait_until("the pin", || !cluster.pods_of(&job)[0].is_gated());

    cluster.replica().restart_server();
    cluster.enqueue(&Workload::job("rival", SHAPE));
    assert_eq!(cluster.bound_pods_of(&job), []);
    for squatter in &squatters {
        cluster.remove(squatter);
    }
    cluster.submit_pods(&job, 1..4);
    assert_eq!(cluster.wait_whole(&job), "a");
}

/// Runs one gang and queues another under one mode, then replaces the server with the other's.
fn change_mode(from: Mode, to: Mode) -> (Cluster, Workload, Workload) {
    let mut cluster = Cluster::start(from);
    cluster.add_nodes(nodes::pool("a", SHAPE));
    let (running, waiting) =
        (Workload::job("running", SHAPE), Workload::deployment("waiting", SHAPE));
    cluster.submit_pods(&running, 0..2);
    cluster.wait_running(&running, 2);
    cluster.enqueue(&waiting);

    cluster.replicas.clear();
    cluster.serve(to, &[]);
    cluster.submit_pods(&running, 2..4);
    assert_eq!(cluster.wait_whole(&running), "a");
    (cluster, running, waiting)
}

#[test]
fn pods_that_were_gated_are_still_placed_in_extender_mode() {
    let (cluster, running, waiting) = change_mode(Mode::Gates, Mode::Extender);
    assert!(cluster.pods_of(&waiting).iter().all(Object::is_gated));
    cluster.finish(&running);
    assert_eq!(cluster.wait_whole(&waiting), "a");
}

#[test]
fn pods_that_name_our_scheduler_are_listed_and_run_in_gates_mode_once_recreated() {
    let (cluster, running, waiting) = change_mode(Mode::Extender, Mode::Gates);
    let output = cluster.slicekeeper(&["ungate", "--dry-run"]).success();
    for pod in cluster.pods_of(&waiting) {
        assert!(output.contains(pod.name()), "{output}");
        cluster.delete(&pod);
    }
    cluster.finish(&running);
    assert_eq!(cluster.wait_whole(&waiting), "a");
}
