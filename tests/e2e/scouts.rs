//! Scaling from zero in gates mode. The autoscaler does not run here, so tests add the nodes.

use serde_json::json;

use crate::support::{
    Cluster, Mode, Object, Shape, SliceController, Workload, nodes, stays, wait_for, wait_until,
};

const SHAPE: Shape = Shape::v6e("4x4");

fn released(cluster: &Cluster, workload: &Workload) -> Vec<Object> {
    cluster.pods_of(workload).into_iter().filter(|pod| !pod.is_gated()).collect()
}

/// Waits for a pod that the autoscaler would act on.
fn scout_of(cluster: &Cluster, workload: &Workload) -> Object {
    let scout = wait_for("a released pod to be found unschedulable", || {
        released(cluster, workload).pop().filter(|pod| {
            pod.condition("PodScheduled").is_some_and(|it| it["reason"] == "Unschedulable")
        })
    });
    assert!(scout["spec"]["affinity"].is_null(), "{scout:?}");
    scout
}

#[test]
fn one_pod_of_each_shape_is_released_and_only_one_that_would_come_back() {
    let cluster = Cluster::start(Mode::Gates);
    cluster.add_nodes([nodes::Node::plain("system")]);
    let first = Workload::job("first", SHAPE);
    cluster.submit(&first);
    scout_of(&cluster, &first);
    let expected = [
        (Workload::job("same-shape", SHAPE), 0),
        (Workload::deployment("other-shape", Shape::v6e("2x4")), 1),
        (Workload::bare_pods("bare", Shape::v5e("4x4")), 0),
        (
            Workload::job("no-retries", Shape::v5e("2x4"))
                .patch(&json!({ "spec": { "backoffLimit": 0 } })),
            1,
        ),
    ];
    cluster.submit_all(expected.iter().map(|(workload, _)| workload));
    for (workload, _) in &expected {
        cluster.wait_waiting(workload);
    }
    let is_as_expected = || {
        released(&cluster, &first).len() == 1
            && expected.iter().all(|(workload, count)| released(&cluster, workload).len() == *count)
    };
    wait_until("the scouts", is_as_expected);
    cluster.replica().restart_server();
    stays("a new server releases no more", 2, is_as_expected);

    cluster.remove(&first);
    scout_of(&cluster, &expected[0].0);
}

#[test]
fn the_slice_that_a_scout_lands_on_becomes_its_gangs() {
    let cluster = Cluster::start(Mode::Gates);
    let job = Workload::job("job", SHAPE);
    cluster.submit(&job);
    let scout = scout_of(&cluster, &job);

    // A new pool's hosts register one by one.
    let mut hosts = nodes::pool("new", SHAPE);
    cluster.add_nodes(hosts.pop());
    cluster.wait_running(&job, 1);
    stays("its siblings wait for the whole slice", 2, || released(&cluster, &job).len() == 1);
    cluster.add_nodes([nodes::pool("another", SHAPE), hosts].concat());
    assert_eq!(cluster.wait_whole(&job), "new");
    assert!(cluster.pods_of(&job).iter().any(|pod| pod.uid() == scout.uid()));
}

#[test]
fn a_scout_is_evicted_from_a_slice_that_cannot_be_claimed_whole() {
    let cluster = Cluster::with_flags(Mode::Gates, &["--bind-timeout", "4s"]);
    let workload = Workload::deployment("serve", SHAPE);
    cluster.submit(&workload);
    let scout = scout_of(&cluster, &workload);

    cluster.add_nodes(nodes::pool("short", SHAPE).split_off(1));
    assert!(cluster.wait_event(&workload, "PlacementFailed").contains("can't be held whole"));
    wait_until("the scout to go", || cluster.pods().iter().all(|pod| pod.uid() != scout.uid()));
    assert_eq!(released(&cluster, &workload), []);
    cluster.add_nodes(nodes::pool("whole", SHAPE));
    assert_eq!(cluster.wait_whole(&workload), "whole");
}

#[test]
fn no_pod_is_released_while_a_busy_node_matches_or_a_dynamic_slice_could() {
    let mut cluster = Cluster::bare();
    let _gke = SliceController::start(&cluster);
    cluster.add_nodes([nodes::pool("a", SHAPE), nodes::cube("cube", "block")].concat());
    cluster.serve(Mode::Gates, &[]);
    cluster.occupy("a", Workload::job("holder", SHAPE));
    cluster.place(&Workload::job("whole-cube", Shape::tpu7x("4x4x4")));
    // No node has the second one's topology label until a Slice is formed for it.
    for job in [Workload::job("static", SHAPE), Workload::job("dynamic", Shape::tpu7x("2x2x2"))] {
        assert!(cluster.enqueue(&job).contains("in use"));
        assert_eq!(released(&cluster, &job), []);
    }
}
