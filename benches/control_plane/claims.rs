//! The memory that resource claims for other devices cost the server.

use crate::{
    harness::{report::Targets, usage},
    scenario::{SHAPE, pool_name},
    support::{Cluster, Mode, Workload, devices, nodes},
};

const CLAIMS: usize = 10_000;

pub(crate) fn measure(targets: &mut Targets) {
    let mut cluster = Cluster::bare();
    cluster.never_reuse();
    cluster.add_nodes((0..2).flat_map(|index| nodes::pool(&pool_name(index), SHAPE)));
    cluster.serve(Mode::Gates, &[]);
    // A job that has been placed shows that every list is in.
    let peak_after_restart = |name| {
        cluster.replica().restart_server();
        let job = Workload::job(name, SHAPE);
        cluster.submit(&job);
        cluster.wait_whole(&job);
        usage::peak_resident(cluster.replica().server.id())
    };
    let without = peak_after_restart("before");
    let claim = |nth| {
        let name = format!("inference-server-6d5f8b7c9d-{nth:05}-gpu-x7k2p");
        devices::claim(&name, "gpu.example.com", Some(1))
    };
    cluster.create_all(&(0..CLAIMS).map(claim).collect::<Vec<_>>());
    let added = peak_after_restart("after") - without;
    targets.at_most("peak memory that 10,000 claims for other devices add", added, 4.0, " MiB");
}
