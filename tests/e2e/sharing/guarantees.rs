//! What is guaranteed stays, and fair share only orders.

use serde_json::json;

use super::{guaranteed, job, start};
use crate::{
    support::{
        Kind, Mode, Object, Owner, Shape, in_both_modes, nodes, reservations, stays, wait_until,
    },
    workloads::{HOST, JOB_SET, SHAPE, assert_unharmed, assert_untouched},
};

in_both_modes!(
    a_teams_own_notebooks_do_not_expose_its_guaranteed_job_set,
    two_sweeps_settle_at_their_guarantees,
    slices_that_come_free_together_are_shared_evenly_and_nobody_is_preempted,
);

fn a_teams_own_notebooks_do_not_expose_its_guaranteed_job_set(mode: Mode) {
    let shape = Shape::v5p("2x2x4");
    let fleet = [nodes::pools("pool", 3, shape), nodes::single_hosts("single", 2, HOST)].concat();
    let queues = [("red", guaranteed(6)), ("blue", guaranteed(2))];
    let cluster = start(mode, JOB_SET, fleet, &queues, &[]);
    let set = Owner::job_set("pretrain").replicated(&job("red", "workers", shape).priority(10), 3);
    let before = cluster.run(&set);

    cluster.place(&job("red", "low-notebook", HOST));
    cluster.place(&job("red", "high-notebook", HOST).priority(100));
    cluster.enqueue(&job("blue", "waiting", shape));
    cluster.wait_share("red", [56, 8, 0]);
    assert_untouched(&cluster, &[(&set, &before)]);
}

fn two_sweeps_settle_at_their_guarantees(mode: Mode) {
    let mut spec = guaranteed(1);
    spec["minRun"] = "1s".into();
    let queues = [("red", spec.clone()), ("blue", spec)];
    let cluster = start(mode, &[], nodes::single_hosts("single", 4, HOST), &queues, &[]);
    let sweeps = ["red", "blue"].map(|team| Owner::job(job(team, "sweep", HOST).size(3)));
    let bound = || sweeps.each_ref().map(|sweep| cluster.bound_pods_of(&sweep.gangs[0]));
    let uids = || bound().concat().iter().map(|pod| pod.uid().to_owned()).collect::<Vec<_>>();
    cluster.apply(&sweeps[0]);
    cluster.wait_running(&sweeps[0].gangs[0], 3);

    cluster.apply(&sweeps[1]);
    wait_until("two tasks of each to run", || bound().map(|pods| pods.len()) == [2, 2]);
    let settled = uids();
    stays("the same tasks run", 5, || uids() == settled);
    for sweep in &sweeps {
        assert_unharmed(&cluster, sweep);
    }
}

fn slices_that_come_free_together_are_shared_evenly_and_nobody_is_preempted(mode: Mode) {
    let queues = [("red", guaranteed(0)), ("blue", guaranteed(0))];
    let cluster = start(mode, &[], nodes::pools("pool", 4, SHAPE), &queues, &[]);
    let earlier = job("red", "earlier", SHAPE).size(8);
    cluster.submit(&earlier);
    cluster.wait_running(&earlier, 8);
    stays("one queue uses the whole fleet", 5, || cluster.is_running(&earlier));
    // Its deletion frees all four in one event.
    let booking = cluster.create(&reservations::manifest("all", SHAPE, &json!({ "count": 4 })));
    cluster.finish(&earlier);
    cluster.wait_usage("all", "Active", 0, 4);
    let jobs = ["red", "blue"].map(|team| ["a", "b", "c"].map(|name| job(team, name, SHAPE)));
    cluster.submit_all(jobs.as_flattened());
    for team in ["red", "blue"] {
        cluster.wait_share(team, [0, 0, 24]);
    }

    cluster.delete(&booking);
    let running =
        || jobs.each_ref().map(|all| all.iter().filter(|it| cluster.is_running(it)).count());
    wait_until("four Jobs to run", || running().iter().sum::<usize>() == 4);
    stays("each queue runs two", 2, || running() == [2, 2]);
    let was_suspended = |job: &Object| job.number("/metadata/generation") > 1;
    assert!(!cluster.list(Kind::JOB).iter().any(was_suspended));
}
