//! A gang that lost a host moves to a free slice.

use serde_json::json;

use super::{SHAPE, start, wait_event};
use crate::support::{Cluster, Mode, Owner, Workload, in_both_modes, nodes, stays, wait_until};

in_both_modes!(a_drained_job_moves_once_a_slice_is_free_but_bare_pods_stay);

/// Drains the host of a gang's last pod.
fn drain(cluster: &Cluster, gang: &Workload) {
    let pod = cluster.pods_of(gang).pop().unwrap();
    cluster
        .patch(&cluster.node(pod.host().unwrap()), &json!({ "spec": { "unschedulable": true } }));
    cluster.delete(&pod);
}

fn a_drained_job_moves_once_a_slice_is_free_but_bare_pods_stay(mode: Mode) {
    let cluster = start(mode, &[], 2, &["--move-after", "1s"]);
    let (job, bare) = (Owner::job(Workload::job("job", SHAPE)), Workload::bare_pods("bare", SHAPE));
    cluster.run(&job);
    cluster.place(&bare);
    let gangs = [job.gangs[0].clone(), bare];

    for gang in &gangs {
        drain(&cluster, gang);
    }
    let (survivors, bare_survivor) = (cluster.uids_of(&gangs), cluster.uids_of(&gangs[1..]));
    // The Job controller's back-off takes this long anyway.
    stays("a gang with nowhere to go stays", 4, || cluster.uids_of(&gangs).is_superset(&survivors));

    cluster.add_nodes(nodes::pools("spare", 2, SHAPE));
    wait_until("the Job to move", || cluster.is_running(&gangs[0]));
    assert!(cluster.wait_whole(&gangs[0]).starts_with("spare"));
    wait_event(&cluster, &job, "Moving");
    assert_eq!(cluster.stored(&job).number("/status/failed"), 1, "only the drain may cost a retry");
    assert_eq!(cluster.uids_of(&gangs[1..]), bare_survivor);
}
