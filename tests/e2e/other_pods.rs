//! Pods without TPUs that sit on TPU hosts, and kube-scheduler's own preemption of them.

use serde_json::json;

use crate::support::{
    Cluster, Mode, Node, Shape, Workload, in_both_modes, nodes, stays, wait_until,
};

in_both_modes!(
    nobody_is_evicted_for_a_pod_that_cannot_be_placed,
    a_pod_without_tpus_makes_way_on_the_claimed_slice_alone,
    without_preemption_a_gang_waits_for_a_pod_without_tpus,
);

const SHAPE: Shape = Shape::v6e("4x4");

/// Starts a pod that leaves too few of this host's CPUs for [`urgent`].
fn squat_on(cluster: &Cluster, host: &str) -> Workload {
    let squatter =
        Workload::cpu_pod(&format!("on-{host}"), "80").pod_spec(&json!({ "nodeName": host }));
    cluster.submit(&squatter);
    cluster.wait_running(&squatter, 1);
    squatter
}

fn urgent() -> Workload {
    Workload::job("urgent", SHAPE).priority(1000).limit("cpu", "50")
}

/// Left to itself, kube-scheduler clears a host for one pod without asking the extender's filter.
fn nobody_is_evicted_for_a_pod_that_cannot_be_placed(mode: Mode) {
    let cluster = Cluster::start(mode);
    cluster.add_nodes(nodes::pool("a", SHAPE).split_off(1));
    cluster.add_nodes(nodes::pool("b", SHAPE));
    let modest = Workload::job("modest", SHAPE);
    cluster.submit(&modest);
    assert_eq!(cluster.wait_whole(&modest), "b");
    cluster.set_node_ready("b-0", false);
    let mut bystanders = Vec::from(["a-1", "a-2", "a-3"].map(|host| squat_on(&cluster, host)));
    bystanders.push(modest);

    cluster.submit(&urgent());
    cluster.wait_waiting(&urgent());
    wait_until("the scheduler to be done with every pod", || {
        let pods = cluster.pods_of(&urgent());
        pods.len() == 4 && pods.iter().all(|pod| pod.condition("PodScheduled").is_some())
    });
    stays("every bystander runs", 3, || bystanders.iter().all(|it| cluster.is_running(it)));
}

fn a_pod_without_tpus_makes_way_on_the_claimed_slice_alone(mode: Mode) {
    let cluster = Cluster::start(mode);
    cluster.add_nodes(nodes::pool("a", SHAPE).split_off(1));
    cluster.add_nodes(nodes::pool("b", SHAPE));
    let bystanders = ["a-1", "a-2", "a-3"].map(|host| squat_on(&cluster, host));
    let victims = ["b-0", "b-2"].map(|host| squat_on(&cluster, host));

    cluster.submit(&urgent());
    assert_eq!(cluster.wait_whole(&urgent()), "b");
    assert!(victims.iter().all(|it| cluster.pods_of(it).is_empty()));
    assert!(bystanders.iter().all(|it| cluster.is_running(it)));
}

/// By default kube-scheduler offers victims on only 100 nodes, from a random place in the fleet.
#[test]
fn pods_without_tpus_make_way_however_many_hosts_they_fill() {
    let mut cluster = Cluster::bare();
    cluster.never_reuse();
    cluster.kubelet.hold_starting(true);
    let fleet = nodes::pools("p", 125, SHAPE);
    let squatter = |node: &Node| {
        let host = node.0["metadata"]["name"].as_str().unwrap();
        let pod = Workload::cpu_pod(&format!("on-{host}"), "80");
        pod.pod_spec(&json!({ "nodeName": host })).pod(0)
    };
    let squatters: Vec<_> = fleet.iter().map(squatter).collect();
    cluster.add_nodes(fleet);
    cluster.create_all(&squatters);
    cluster.serve(Mode::Extender, &[]);

    cluster.submit(&urgent());
    wait_until("the gang to be bound", || cluster.bound_pods_of(&urgent()).len() == 4);
    assert_eq!(cluster.slices_of(&urgent()).len(), 1);
    // A victim's room is free once it has failed, which is before it is deleted.
    assert_eq!(cluster.pods().iter().filter(|pod| pod.is_live()).count(), squatters.len());
}

fn without_preemption_a_gang_waits_for_a_pod_without_tpus(mode: Mode) {
    let cluster = Cluster::with_flags(mode, &["--no-preemption"]);
    cluster.add_nodes(nodes::pool("a", SHAPE));
    let squatter = squat_on(&cluster, "a-0");

    cluster.submit(&urgent());
    cluster.wait_waiting(&urgent());
    cluster.assert_undisturbed(&[&squatter]);

    cluster.remove(&squatter);
    assert_eq!(cluster.wait_whole(&urgent()), "a");
}
