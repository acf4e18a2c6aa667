//! Nothing that a borrower does keeps a guaranteed workload waiting for ever.

use serde_json::json;

use super::{guaranteed, job, start};
use crate::{
    support::{Mode, Node, Object, Owner, Workload, in_both_modes, nodes, wait_until},
    workloads::{
        DAY, JOB_SET, SHAPE, assert_unharmed, assert_untouched, explain, fragile, is_bound,
        max_restarts, wait_answered, wait_requeued,
    },
};

in_both_modes!(
    an_exclusive_job_set_reclaims_a_slice_for_each_replica,
    a_borrowers_budget_or_grace_period_delays_a_guarantee_only_for_max_grace,
    a_slice_that_is_kept_for_a_borrowers_restarts_is_taken,
    a_slice_that_is_held_for_pods_that_a_quota_refuses_is_taken,
);

fn an_exclusive_job_set_reclaims_a_slice_for_each_replica(mode: Mode) {
    let queues = [("red", guaranteed(0)), ("blue", guaranteed(2))];
    let cluster = start(mode, JOB_SET, nodes::pools("pool", 2, SHAPE), &queues, &[]);
    let borrowers = ["one", "other"].map(|name| Owner::job(job("red", name, SHAPE)));
    let runs = borrowers.each_ref().map(|borrower| cluster.run(borrower));

    let set = Owner::job_set("train").replicated(&job("blue", "workers", SHAPE), 2).exclusive();
    let file = cluster.folder.write("train.json", set.manifest.to_string());
    let answer = explain(&cluster, &format!("-f {file}"));
    assert!(answer.contains("Preempts"), "{answer}");
    cluster.run(&set);
    for (borrower, before) in borrowers.iter().zip(&runs) {
        wait_requeued(&cluster, borrower, before);
    }
}

fn a_borrowers_budget_or_grace_period_delays_a_guarantee_only_for_max_grace(mode: Mode) {
    let queues = [("red", guaranteed(0)), ("blue", guaranteed(2))];
    let cluster = start(mode, &[], nodes::pools("pool", 2, SHAPE), &queues, &["--max-grace=8s"]);
    let protected = Owner::job(job("red", "protected", SHAPE).needing_peers());
    let slow = Owner::job(job("red", "slow", SHAPE).using_grace(DAY));
    let before = cluster.run(&protected);
    cluster.run(&slow);
    cluster.protect(&protected.gangs[0]);

    let owners = ["first", "second"].map(|name| job("blue", name, SHAPE));
    cluster.submit_all(&owners);
    wait_answered(&cluster, &owners[0]);
    assert_untouched(&cluster, &[(&protected, &before)]);

    let lingering =
        || cluster.all_pods_of(&slow.gangs[0]).into_iter().filter(Object::is_terminating);
    wait_until("the grace period to be cut short, and not to nothing", || {
        let periods = lingering().map(|pod| pod.number("/metadata/deletionGracePeriodSeconds"));
        periods.filter(|seconds| (1..=60).contains(seconds)).count() == 2
    });
    lingering().for_each(|pod| cluster.end_pod(&pod, "Failed"));
    for (owner, borrower) in owners.iter().zip([&protected, &slow]) {
        cluster.wait_whole(owner);
        assert_unharmed(&cluster, borrower);
    }
}

/// The default `--restart-grace` is longer than any wait here.
fn a_slice_that_is_kept_for_a_borrowers_restarts_is_taken(mode: Mode) {
    let queues = [("red", guaranteed(0)), ("blue", guaranteed(1))];
    let fleet = [nodes::pools("pool", 2, SHAPE), vec![Node::plain("cpus")]].concat();
    let mut cluster = start(mode, JOB_SET, fleet, &queues, &[]);
    cluster.start_default_scheduler();
    let set = Owner::job_set("train")
        .replicated(&fragile(Workload::cpu_job("head")).namespace("red"), 1)
        .replicated(&job("red", "tail", SHAPE), 2)
        .spec(&json!({ "startupPolicy": { "startupPolicyOrder": "InOrder" } }))
        .spec(&max_restarts(10));
    cluster.apply(&set);
    for gang in &set.gangs {
        cluster.wait_running(gang, gang.size);
    }

    // No later head becomes Ready, so the tail is never made again.
    cluster.kubelet.hold_starting(true);
    for _ in 0..2 {
        let old = cluster.uids_of(&set.gangs);
        cluster.fail_pod(&set.gangs[0]);
        wait_until("a new head to be the only pod", || {
            is_bound(&cluster, &set.gangs[0]) && cluster.uids_of(&set.gangs).is_disjoint(&old)
        });
    }
    let owner = job("blue", "owner", SHAPE);
    cluster.submit(&owner);
    wait_until("the guaranteed Job to be bound", || cluster.bound_pods_of(&owner).len() == 2);
}

fn a_slice_that_is_held_for_pods_that_a_quota_refuses_is_taken(mode: Mode) {
    let queues = [("red", guaranteed(0)), ("blue", guaranteed(1))];
    let cluster = start(mode, JOB_SET, nodes::pools("pool", 3, SHAPE), &queues, &[]);
    cluster.allow_pods("red", 2);
    let set = Owner::job_set("train").replicated(&job("red", "workers", SHAPE), 3);
    cluster.apply(&set);
    wait_until("two pods", || cluster.uids_of(&set.gangs).len() == 2);
    for gang in set.gangs.iter().filter(|gang| !cluster.pods_of(gang).is_empty()) {
        wait_answered(&cluster, gang);
    }

    cluster.place(&job("blue", "owner", SHAPE));
    assert_unharmed(&cluster, &set);
}
