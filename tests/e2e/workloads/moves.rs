//! A gang that lost a host moves to a free slice.

use serde_json::json;
use slicekeeper::planner::Wait;

use super::{JOB_SET, SHAPE, explain, job, run_all, start, wait_event};
use crate::support::{
    Cluster, Mode, Object, Owner, Workload, in_both_modes, nodes, stays, wait_until,
};

in_both_modes!(
    a_drained_job_moves_once_a_slice_is_free_but_bare_pods_stay,
    no_half_gang_moves_while_a_stuck_pod_keeps_its_replacement_from_being_made,
    an_exclusive_job_set_moves_when_a_followers_host_is_drained_or_dies
);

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

/// Fails the host of a gang's last pod, which then stays terminating for lack of a kubelet.
fn lose_host(cluster: &Cluster, gang: &Workload) -> Object {
    let pod = cluster.pods_of(gang).pop().unwrap();
    cluster.kubelet.hold_terminating_only(vec![pod.clone()]);
    cluster.set_host_broken(pod.host().unwrap(), true);
    cluster.evict(&pod);
    pod
}

/// With a `podFailurePolicy`, the Job controller replaces a pod only once it has ended.
fn no_half_gang_moves_while_a_stuck_pod_keeps_its_replacement_from_being_made(mode: Mode) {
    let cluster = start(mode, &[], 2, &["--move-after", "1s"]);
    let rule = json!({ "action": "Ignore", "onPodConditions": [{ "type": "DisruptionTarget" }] });
    let policy = json!({ "spec": { "podFailurePolicy": { "rules": [rule] } } });
    let gang = job("train").using_grace(1).patch(&policy);
    let broken = cluster.place(&gang);

    let stuck = lose_host(&cluster, &gang);
    stays("no pod is on the good slice", 6, || {
        cluster.slices_of(&gang).keys().all(|slice| *slice == broken)
    });
    let answer = explain(&cluster, "job/train --server-flags=--move-after=1s");
    let wait = &Wait::Terminating(stuck.name().into());
    assert!(answer.contains(&wait.to_string()), "{answer}");

    let rival = job("rival");
    cluster.place(&rival);
    cluster.finish(&rival);
    cluster.kubelet.hold_terminating_only(Vec::new());
    assert_ne!(cluster.wait_whole(&gang), broken);
}

/// A follower's replacement selects its leader's pool, and a new leader has affinity to any pod
/// that is left of its Job.
fn an_exclusive_job_set_moves_when_a_followers_host_is_drained_or_dies(mode: Mode) {
    let cluster = start(mode, JOB_SET, 2, &["--move-after", "1s"]);
    let workers = Workload::job("workers", SHAPE).using_grace(1);
    let sets = ["drained", "died"].map(|it| Owner::job_set(it).replicated(&workers, 1).exclusive());
    run_all(&cluster, &sets);
    cluster.add_nodes(nodes::pools("spare", 2, SHAPE));

    drain(&cluster, &sets[0].gangs[0]);
    lose_host(&cluster, &sets[1].gangs[0]);
    for set in &sets {
        assert!(cluster.wait_whole(&set.gangs[0]).starts_with("spare"));
        assert_eq!(cluster.stored(set).number("/status/restarts"), 0);
    }
}
