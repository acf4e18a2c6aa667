//! Only the smallest part that can stop alone is stopped, and that costs its workload nothing.

use std::{collections::BTreeSet, time::Duration};

use futures_util::FutureExt;
use serde_json::json;

use super::{
    HOST, JOB_SET, SHAPE, assert_unharmed, assert_untouched, failure_policy, fragile, job,
    max_restarts, start, start_dynamic, urgent,
};
use crate::support::{
    Cluster, Controller, Mode, Node, Object, Owner, Run, Shape, SliceController, Workload,
    in_both_modes, nodes,
    shape::{NODE_POOL, SLICE},
    stays, wait_until,
    webhook::{Verdict, Webhook},
};

in_both_modes!(
    one_task_of_a_sweep_stops_and_returns_with_no_retry_spent,
    an_elastic_replica_stops_alone_though_its_pods_crash_without_each_other,
);

/// Half a cube.
const HALF: Shape = Shape::tpu7x("2x4x4");

/// Checks for two rounds of decisions that exactly these pods of an owner are bound.
#[track_caller]
fn assert_only(cluster: &Cluster, owner: &Owner, survivors: &BTreeSet<String>) {
    stays("the other parts run on", 2, || {
        let bound = owner.gangs.iter().flat_map(|gang| cluster.bound_pods_of(gang));
        bound.map(|pod| pod.uid().to_owned()).collect::<BTreeSet<_>>() == *survivors
    });
    assert_eq!(cluster.stored(owner).number("/metadata/generation"), 1, "it was suspended");
}

fn one_task_of_a_sweep_stops_and_returns_with_no_retry_spent(mode: Mode) {
    let cluster = Cluster::start(mode);
    cluster.add_nodes(nodes::single_hosts("single", 4, HOST));
    let sweep = Owner::job(fragile(Workload::job("sweep", HOST).size(4)));
    cluster.apply(&sweep);
    let tasks = cluster.wait_running(&sweep.gangs[0], 4);

    let preemptor = Workload::job("urgent", HOST).priority(100);
    let host = cluster.place(&preemptor);
    let others = tasks.iter().filter(|pod| pod.host() != Some(&host));
    assert_only(&cluster, &sweep, &others.map(|pod| pod.uid().to_owned()).collect());

    cluster.finish(&preemptor);
    cluster.wait_running(&sweep.gangs[0], 4);
    assert_unharmed(&cluster, &sweep);
}

/// Runs a JobSet that can do without its second replica, and returns a preemptor of that slice.
fn run_elastic(cluster: &Cluster) -> (Owner, Run, Workload) {
    let workers = job("workers").annotation("slicekeeper.io/min-slices", "1").needing_peers();
    let set = Owner::job_set("elastic").replicated(&workers, 2).spec(&max_restarts(0));
    let run = cluster.run(&set);
    let pool = cluster.wait_whole(&set.gangs[1]);
    (set, run, urgent("urgent").selector(NODE_POOL, &pool))
}

/// Makes each of our writes to one pod take this long.
fn delay_writes(cluster: &Cluster, pod: &Object, delay: Duration) -> Webhook {
    let name = pod.name().to_owned();
    cluster.guard_updates(pod.namespace(), "pods", move |request| {
        if request["name"] == name {
            Verdict::Delay(tokio::time::sleep(delay).boxed())
        } else {
            Verdict::Allow
        }
    })
}

fn an_elastic_replica_stops_alone_though_its_pods_crash_without_each_other(mode: Mode) {
    let cluster = start(mode, JOB_SET, 2, &[]);
    let (set, _, preemptor) = run_elastic(&cluster);
    let core = cluster.uids_of(&set.gangs[..1]);
    // If its peer were evicted meanwhile, this pod would crash while its Job still counts it.
    let slow = cluster.pods_of(&set.gangs[1]).remove(1);
    let _tenant = delay_writes(&cluster, &slow, Duration::from_secs(3));

    cluster.place(&preemptor);
    assert_only(&cluster, &set, &core);
    assert_unharmed(&cluster, &set);

    cluster.finish(&preemptor);
    assert!(cluster.wait_run(&set).pods.is_superset(&core));
    assert_unharmed(&cluster, &set);
}

#[test]
fn a_stop_that_is_called_off_during_a_crash_leaves_every_pod_tracked() {
    let cluster = start(Mode::Extender, JOB_SET, 2, &[]);
    let (set, before, preemptor) = run_elastic(&cluster);
    let slow = cluster.pods_of(&set.gangs[1]).remove(1);
    let tenant = delay_writes(&cluster, &slow, Duration::from_secs(20));
    let are_tracked = || cluster.pods_of(&set.gangs[1]).iter().all(Object::is_tracked);
    cluster.submit(&preemptor);
    wait_until("one pod to be untracked", || !are_tracked());

    cluster.replica().server.kill();
    cluster.remove(&preemptor);
    wait_until("the preemptor to go", || cluster.all_pods_of(&preemptor).is_empty());
    cluster.replica().restart_server();
    wait_until("the pod to be tracked again", are_tracked);
    assert_untouched(&cluster, &[(&set, &before)]);
    drop(tenant);
}

#[test]
fn one_group_of_a_leader_worker_set_stops_alone() {
    let cluster = start(Mode::Gates, &[Controller::LeaderWorkerSet], 2, &[]);
    let set = Owner::leader_worker_set(&Workload::bare_pods("serve", SHAPE), 2, 1);
    let before = cluster.run(&set);

    let preemptor = urgent("urgent");
    cluster.place(&preemptor);
    let survivor = set.gangs.iter().find(|gang| cluster.is_running(gang)).unwrap();
    let survivors = cluster.uids_of(std::slice::from_ref(survivor));
    assert!(survivors.is_subset(&before.pods));
    assert_only(&cluster, &set, &survivors);
    cluster.finish(&preemptor);
    cluster.wait_run(&set);
}

/// Fails the Slice of a JobSet's last gang, while the gang before it has the cube's other half.
fn fail_a_slice_with_none_to_spare(cluster: &Cluster, gke: &SliceController, set: &Owner) {
    let (last, others) = set.gangs.split_last().unwrap();
    cluster.apply(set);
    for gang in &set.gangs {
        cluster.wait_running(gang, gang.size);
    }
    let survivors = cluster.uids_of(others);
    let hosts: Vec<_> =
        cluster.pods_of(last).iter().map(|pod| cluster.node(pod.host().unwrap())).collect();
    let set_health = |state: &str| {
        let labels = json!({ "metadata": { "labels": { HALF.state_label(): state } } });
        for host in &hosts {
            cluster.patch(host, &labels);
        }
    };

    set_health("UNHEALTHY");
    gke.report(hosts[0].label(SLICE).unwrap(), "FAILED");
    wait_until("the failed replica to stop", || {
        assert_unharmed(cluster, set);
        cluster.bound_pods_of(last).is_empty()
    });
    assert_only(cluster, set, &survivors);

    set_health("HEALTHY");
    cluster.wait_whole(last);
    assert_eq!(cluster.uids_of(others), survivors);
    assert_unharmed(cluster, set);
}

fn half_cube_workers() -> Workload {
    fragile(Workload::job("workers", HALF)).needing_peers()
}

#[test]
fn a_failed_slice_stops_only_its_replica_of_a_job_set_that_restarts_jobs_alone() {
    let (cluster, gke) = start_dynamic(Mode::Extender, &[]);
    let set = Owner::job_set("train").replicated(&half_cube_workers(), 2);
    fail_a_slice_with_none_to_spare(&cluster, &gke, &set.spec(&failure_policy("RestartJob")));
}

#[test]
fn a_failed_slice_stops_only_its_replica_under_elastic_pathways() {
    let (cluster, gke) = start_dynamic(Mode::Gates, &[]);
    cluster.add_nodes([Node::plain("cpus")]);
    let proxy =
        json!({ "name": "pathways-proxy", "image": "proxy", "args": ["--num_elastic_slices=1"] });
    let head = Workload::cpu_job("pathways-head").pod_spec(&json!({ "containers": [proxy] }));
    let set = Owner::job_set("train").replicated(&head, 1).replicated(&half_cube_workers(), 2);
    fail_a_slice_with_none_to_spare(&cluster, &gke, &set);
}
