//! A Deployment or a StatefulSet keeps its slices while it replaces its pods.

use serde_json::json;

use super::{HOST, SHAPE, is_bound, job, start};
use crate::support::{Mode, Workload, in_both_modes, nodes, stays, wait_until};

in_both_modes!(a_new_image_hands_no_slice_to_a_waiting_job);

fn a_new_image_hands_no_slice_to_a_waiting_job(mode: Mode) {
    let cluster = start(mode, &[], 1, &[]);
    cluster.add_nodes(nodes::single_hosts("single", 1, HOST));
    let recreate = json!({ "spec": { "strategy": { "type": "Recreate" } } });
    let services = [
        Workload::deployment("serve", SHAPE).patch(&recreate),
        Workload::stateful_set("store", HOST),
    ];
    let rivals = [job("rival"), Workload::job("small-rival", HOST)];
    for (service, rival) in services.iter().zip(&rivals) {
        cluster.place(service);
        cluster.enqueue(rival);
    }
    let old = cluster.uids_of(&services);
    let are_kept_out = || rivals.iter().all(|rival| !is_bound(&cluster, rival));

    cluster.kubelet.hold_terminating(true);
    cluster
        .kubectl(&["set", "image", "deployment/serve", "statefulset/store", "main=new"])
        .success();
    wait_until("the old pods to be deleted", || cluster.uids_of(&services).is_empty());
    // Paused, the controllers leave the slices empty for long enough to be taken.
    cluster.controller_manager.signal("STOP");
    cluster.kubelet.hold_terminating(false);
    wait_until("the old pods to go", || cluster.pods().iter().all(|pod| !old.contains(pod.uid())));
    stays("the slices are kept", 2, are_kept_out);
    cluster.controller_manager.signal("CONT");

    wait_until("the new pods to run", || {
        assert!(are_kept_out(), "a Job took a slice during the rollout");
        services.iter().all(|service| cluster.is_running(service))
    });
}
