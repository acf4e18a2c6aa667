//! Hosts that have refused a pod, or are due for maintenance, are avoided.

use k8s_openapi::jiff::Timestamp;
use serde_json::json;

use super::{PAIRS, SINGLE};
use crate::support::{Cluster, Mode, Workload, in_both_modes, nodes, wait_for};

in_both_modes!(
    the_retry_of_a_refused_pod_goes_elsewhere,
    a_gang_avoids_maintenance_within_its_max_run,
);

fn the_retry_of_a_refused_pod_goes_elsewhere(mode: Mode) {
    let cluster = Cluster::start(mode);
    cluster.add_nodes(nodes::single_hosts("single", 4, SINGLE));
    let job = Workload::job("job", SINGLE);
    cluster.kubelet.hold_starting(true);
    cluster.submit(&job);
    let refused = wait_for("the pod to be bound", || cluster.bound_pods_of(&job).pop());

    let status = json!({ "phase": "Failed", "reason": "UnexpectedAdmissionError" });
    cluster.patch_status(&refused, &status);
    cluster.kubelet.hold_starting(false);
    assert_ne!(cluster.wait_whole(&job), refused.host().unwrap());
}

fn a_gang_avoids_maintenance_within_its_max_run(mode: Mode) {
    let mut cluster = Cluster::bare();
    let mut hosts = nodes::pools("pool", 2, PAIRS[0]);
    let start = Timestamp::now().as_second() + 600;
    hosts[1].label("cloud.google.com/scheduled-maintenance-time", &start.to_string());
    cluster.add_nodes(hosts);
    cluster.serve(mode, &[]);

    let job = |name, run| Workload::job(name, PAIRS[0]).annotation("slicekeeper.io/max-run", run);
    assert_eq!(cluster.place(&job("long", "24h")), "pool1");
    assert_eq!(cluster.place(&job("short", "1m")), "pool0");
}
