//! The election alone, run in process against the real API server and kube-scheduler.

use std::path::Path;

use serde_json::json;
use slicekeeper::{
    cli::connection,
    cluster::lease::{self, Election, Role},
    model::names::ours::DECIDER,
};
use tokio::sync::{oneshot, watch};

use crate::support::{
    Cluster, Kind, Workload,
    api::RUNTIME,
    process::{Port, Process},
    stays, tools, wait_until,
};

/// One replica's part in an election. Dropping it is a graceful shutdown.
struct Member {
    role: watch::Receiver<Role>,
    task: tokio::task::JoinHandle<()>,
    _running: oneshot::Sender<()>,
}

impl Member {
    fn join(cluster: &Cluster, election: Election) -> Self {
        let config = connection::server_config(Some(Path::new(cluster.kubeconfig())));
        let client = RUNTIME.block_on(async { connection::client(config.await?) }).unwrap();
        let (sender, role) = watch::channel(Role::Standby);
        let (running, dropped) = oneshot::channel();
        let task = RUNTIME.spawn(election.run(client, sender, async { drop(dropped.await) }));
        Self { role, task, _running: running }
    }

    fn holder(cluster: &Cluster, pod: &str) -> Self {
        let mut manifest = Workload::cpu_pod(pod, "1").namespace("kube-system").pod(0);
        manifest["metadata"]["name"] = json!(pod);
        cluster.create(&manifest);
        let lease = Cluster::LEASE.parse().unwrap();
        Self::join(cluster, Election::Hold { lease, identity: pod.into(), label_decider: true })
    }

    fn decides(&self) -> bool {
        *self.role.borrow() != Role::Standby
    }
}

fn labelled(cluster: &Cluster) -> Vec<String> {
    let pods = cluster.list(Kind::POD).into_iter();
    pods.filter(|pod| pod.label(DECIDER).is_some()).map(|pod| pod.name().to_owned()).collect()
}

#[test]
fn the_lease_and_the_label_pass_on_after_a_shutdown_and_after_a_crash() {
    let cluster = Cluster::bare();
    let a = Member::holder(&cluster, "a");
    wait_until("a to decide", || a.decides() && labelled(&cluster) == ["a"]);

    drop(a);
    wait_until("a to let go", || {
        let lease = cluster.get(Kind::LEASE, Cluster::LEASE).unwrap();
        lease["spec"]["holderIdentity"].is_null() && labelled(&cluster).is_empty()
    });
    let b = Member::holder(&cluster, "b");
    wait_until("b to decide", || b.decides() && labelled(&cluster) == ["b"]);

    let c = Member::holder(&cluster, "c");
    b.task.abort();
    stays("c to wait out the Lease", 10, || !c.decides());
    wait_until("c to decide", || c.decides() && labelled(&cluster) == ["c"]);
}

#[test]
fn a_holder_steps_down_while_the_api_server_hangs_and_returns_in_a_new_term() {
    let mut cluster = Cluster::bare();
    cluster.never_reuse();
    let a = Member::holder(&cluster, "a");
    wait_until("a to decide", || a.decides());
    let first = *a.role.borrow();

    cluster.plane.api_server.signal("STOP");
    wait_until("a to step down", || !a.decides());
    cluster.plane.api_server.signal("CONT");
    wait_until("a to decide again", || a.decides());
    assert_ne!(*a.role.borrow(), first);
}

#[test]
fn only_the_replica_beside_the_leading_scheduler_decides_and_only_while_it_lives() {
    let cluster = Cluster::bare();
    let follow = |identity| {
        Member::join(
            &cluster,
            Election::Follow { lease: Cluster::LEASE.parse().unwrap(), identity },
        )
    };
    let (beside, elsewhere) = (follow(lease::host_name().unwrap()), follow("elsewhere".into()));

    let extender = Port::reserve();
    let config = cluster.slicekeeper(&[
        "scheduler-config",
        &format!("--url=https://{extender}"),
        &format!("--ca-file={}", cluster.folder.write("ca.crt", cluster.plane.authority.pem())),
        &format!("--kubeconfig={}", cluster.kubeconfig()),
    ]);
    let mut command = tools::command(tools::path("kube-scheduler"));
    command.args([
        "--secure-port=0",
        "--config",
        &cluster.folder.write("config", config.success()),
    ]);
    let scheduler = Process::start("kube-scheduler", command);

    wait_until("the follower to decide", || beside.decides());
    assert!(!elsewhere.decides());
    scheduler.kill();
    wait_until("the follower to step down", || !beside.decides());
}
