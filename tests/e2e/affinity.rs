//! Required pod affinity. A gang starts, or evicts, only where kube-scheduler will bind all of it.

use serde_json::{Value, json};

use crate::support::{
    Cluster, Mode, Node, Shape, SliceController, Workload, in_both_modes, nodes, shape::NODE_POOL,
    stays, wait_until,
};

in_both_modes!(a_first_pod_that_would_repel_its_own_gang_is_not_bound);

const SHAPE: Shape = Shape::v6e("2x4");
/// Every node of the rig is in one zone.
const ZONE: &str = "topology.kubernetes.io/zone";

/// Adds one required term for each label: a pod that has it must run in the same `domain`.
fn near(workload: Workload, domain: &str, labels: &[(&str, &str)]) -> Workload {
    let term = |&(key, value): &(&str, &str)| {
        let selector = json!({ "matchLabels": { key: value } });
        json!({ "labelSelector": selector, "topologyKey": domain })
    };
    let terms: Vec<Value> = labels.iter().map(term).collect();
    let required = json!({ "requiredDuringSchedulingIgnoredDuringExecution": terms });
    workload.pod_spec(&json!({ "affinity": { "podAffinity": required } }))
}

/// Runs a pod with these labels on a new node without TPUs.
fn run_neighbour(cluster: &Cluster, name: &str, labels: &[(&str, &str)]) {
    cluster.add_nodes([Node::plain(name)]);
    let pod = Workload::cpu_pod(name, "1").pod_spec(&json!({ "nodeName": name }));
    let pod = labels.iter().fold(pod, |pod, (key, value)| pod.label(key, value));
    cluster.submit(&pod);
    cluster.wait_running(&pod, 1);
}

#[test]
fn no_pod_binds_while_the_affinity_of_a_later_one_is_unmet() {
    const CACHE: [(&str, &str); 1] = [("cache", "yes")];
    let cluster = Cluster::start(Mode::Extender);
    // The hosts come last, so that both pods are known when the gang is judged.
    let gang = Workload::job("gang", SHAPE);
    cluster.submit_pods(&gang, [0]);
    cluster.submit_pods(&near(gang.clone(), ZONE, &CACHE), [1]);
    cluster.wait_waiting(&gang);
    let younger = Workload::job("younger", SHAPE);
    cluster.enqueue(&younger);
    cluster.add_nodes(nodes::pool("a", SHAPE));

    wait_until("the younger job to pass the gang", || {
        assert!(cluster.bound_pods_of(&gang).is_empty(), "a pod of the gang is bound alone");
        cluster.is_running(&younger)
    });
    run_neighbour(&cluster, "cache", &CACHE);
    cluster.finish(&younger);
    assert_eq!(cluster.wait_whole(&gang), "a");
}

#[test]
fn nobody_is_evicted_until_one_pod_meets_every_term() {
    const BOTH: [(&str, &str); 2] = [("cache", "yes"), ("store", "yes")];
    let cluster = Cluster::start(Mode::Gates);
    cluster.add_nodes(nodes::pool("a", SHAPE));
    let low = cluster.occupy("a", Workload::job("low", SHAPE));
    run_neighbour(&cluster, "cache", &BOTH[..1]);
    run_neighbour(&cluster, "store", &BOTH[1..]);

    // slicekeeper has no say over this pod, so it shows kube-scheduler's own reading of the terms.
    let witness = near(Workload::cpu_pod("witness", "1"), ZONE, &BOTH);
    cluster.submit(&witness);
    assert!(cluster.wait_event(&witness, "FailedScheduling").contains("pod affinity"));

    let urgent = near(Workload::job("urgent", SHAPE).priority(100), ZONE, &BOTH);
    cluster.submit(&urgent);
    wait_until("the urgent job to be told why it waits", || {
        assert!(cluster.is_running(&low), "the low job was evicted for pods that can't bind");
        cluster.events().iter().any(|event| event["reason"] == "WaitingForSlice")
    });
    cluster.assert_undisturbed(&[&low]);

    run_neighbour(&cluster, "both", &BOTH);
    assert_eq!(cluster.wait_whole(&urgent), "a");
}

/// Each cube is a node pool, so kube-scheduler would bind the pods of one cube and no more.
#[test]
fn a_gang_that_must_share_a_node_pool_gets_no_slice_of_two_cubes() {
    let mut cluster = Cluster::bare();
    let gke = SliceController::start(&cluster);
    cluster.add_nodes(nodes::cubes("b", 2));
    cluster.serve(Mode::Extender, &[]);
    let job = Workload::job_set("train", Shape::tpu7x("4x4x8"), 1)
        .remove(0)
        .annotation("alpha.jobset.sigs.k8s.io/exclusive-topology", NODE_POOL);
    let job = near(job, NODE_POOL, &[("jobset.sigs.k8s.io/jobset-name", "train")]);

    cluster.enqueue(&job);
    assert!(gke.history().is_empty(), "a Slice was formed that half of the pods can't bind to");
    let answer = cluster.slicekeeper(&["explain", "job/train-workers-0"]).success();
    assert!(answer.contains("exclusive-topology"), "{answer}");
}

fn a_first_pod_that_would_repel_its_own_gang_is_not_bound(mode: Mode) {
    let cluster = Cluster::start(mode);
    cluster.add_nodes(nodes::pool("a", SHAPE));
    let term =
        json!({ "labelSelector": { "matchLabels": { "app": "gang" } }, "topologyKey": ZONE });
    let required = json!({ "requiredDuringSchedulingIgnoredDuringExecution": [term] });
    let gang = Workload::job("gang", SHAPE)
        .pod_spec(&json!({ "affinity": { "podAntiAffinity": required } }));
    cluster.submit_pods(&gang, [0]);
    cluster.wait_waiting(&gang);
    stays("the pod waits", 1, || cluster.bound_pods_of(&gang).is_empty());
    assert_eq!(cluster.place(&Workload::job("other", SHAPE)), "a");
}
