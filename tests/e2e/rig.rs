//! The rig itself, with kube-scheduler alone.

use crate::support::{Cluster, Kind, Shape, Workload, nodes, stays, wait_until};

const SHAPE: Shape = Shape::v6e("4x4");

fn without_slicekeeper() -> Cluster {
    let mut cluster = Cluster::bare();
    cluster.start_default_scheduler();
    cluster
}

/// Every other test would pass for the wrong reason if this one failed.
#[test]
fn kube_scheduler_alone_splits_jobs() {
    let cluster = without_slicekeeper();
    cluster.add_nodes(nodes::pools("pool", 8, SHAPE));
    let jobs: Vec<_> = (0..12)
        .map(|index| Workload::job(&format!("job-{index}"), SHAPE).tolerating("google.com/tpu"))
        .collect();
    for job in &jobs {
        cluster.submit(job);
    }

    wait_until("all 32 hosts to be taken", || {
        cluster.pods().iter().filter(|pod| pod.phase() == "Running").count() == 32
    });
    assert!(jobs.iter().any(|job| cluster.slices_of(job).len() > 1));
}

#[test]
fn pods_run_finish_and_terminate_across_a_restart_of_the_api_server() {
    let cluster = without_slicekeeper();
    cluster.add_nodes(nodes::pool("a", SHAPE));
    let job = Workload::job("job", SHAPE).tolerating("google.com/tpu");
    cluster.submit(&job);
    assert_eq!(cluster.wait_whole(&job), "a");
    cluster.finish(&job);
    wait_until("the Job to complete", || {
        cluster.get(Kind::JOB, "default/job").unwrap().is("Complete")
    });

    let group = Workload::leader_worker_group("serve", 0, SHAPE).tolerating("google.com/tpu");
    cluster.submit(&group);
    cluster.wait_whole(&group);
    cluster.restart_api_server();
    cluster.kubelet.hold_terminating(true);
    cluster.remove(&group);
    stays("the held pods are there", 1, || cluster.all_pods_of(&group).len() == 4);
    cluster.kubelet.hold_terminating(false);
    wait_until("the pods to go", || cluster.all_pods_of(&group).is_empty());
}

#[test]
fn a_reused_control_plane_is_empty() {
    for _ in 0..2 {
        let cluster = without_slicekeeper();
        assert_eq!(cluster.pods(), []);
        assert_eq!(cluster.list(Kind::NODE), []);
        assert_eq!(cluster.get(Kind::NAMESPACE, "team"), None);

        cluster.add_nodes(nodes::pool("a", SHAPE));
        let job =
            Workload::job("job", SHAPE).namespace("team").priority(5).tolerating("google.com/tpu");
        cluster.submit(&job);
        cluster.wait_whole(&job);
    }
}

#[test]
fn a_pod_crashes_when_its_peer_goes_and_a_deleted_one_can_use_its_grace() {
    let cluster = without_slicekeeper();
    cluster.add_nodes(nodes::pool("a", SHAPE));
    let gang = Workload::bare_pods("gang", SHAPE).tolerating("google.com/tpu");
    let gang = gang.needing_peers().using_grace(5);
    cluster.place(&gang);
    let pods = cluster.pods_of(&gang);
    cluster.end_pod(&pods[0], "Succeeded");
    stays("a success harms nobody", 2, || cluster.pods_of(&gang).len() == 3);

    cluster.delete(&pods[1]);
    let phases = || cluster.pods().iter().map(|it| it.phase().to_owned()).collect::<Vec<_>>();
    wait_until("the peers to crash", || phases() == ["Succeeded", "Running", "Failed", "Failed"]);
    wait_until("the grace period to end", || phases() == ["Succeeded", "Failed", "Failed"]);
}
