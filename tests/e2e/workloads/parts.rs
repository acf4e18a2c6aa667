//! The parts of a workload start together, so that no two workloads each hold half of what both need.

use serde_json::json;

use super::{JOB_SET, SHAPE, is_bound, job, start, wait_answered};
use crate::support::{
    Cluster, Controller, Mode, Owner, Workload, in_both_modes, wait_for, wait_until,
};

in_both_modes!(
    job_sets_that_start_in_order_do_not_deadlock,
    leader_worker_groups_of_two_subgroups_do_not_deadlock,
    an_elastic_job_set_starts_with_its_fewest_slices_and_grows,
);

fn pair(name: &str) -> Owner {
    Owner::job_set(name).replicated(&job("head"), 1).replicated(&job("tail"), 1)
}

/// Two JobSets, whose tails come only once their heads are Ready, share two slices.
fn take_turns(mode: Mode, [first, second]: &[Owner; 2]) {
    let cluster = start(mode, JOB_SET, 2, &[]);
    cluster.kubelet.hold_starting(true);
    for set in [first, second] {
        cluster.apply(set);
        wait_answered(&cluster, &set.gangs[0]);
    }
    assert!(!is_bound(&cluster, &second.gangs[0]), "each took one slice");

    cluster.kubelet.hold_starting(false);
    cluster.wait_run(first);
    first.gangs.iter().for_each(|gang| cluster.finish(gang));
    cluster.wait_run(second);
}

fn job_sets_that_start_in_order_do_not_deadlock(mode: Mode) {
    let in_order = json!({ "startupPolicy": { "startupPolicyOrder": "InOrder" } });
    take_turns(mode, &["first", "second"].map(|name| pair(name).spec(&in_order)));
}

#[test]
fn job_sets_whose_jobs_wait_for_readiness_do_not_deadlock() {
    take_turns(Mode::Gates, &["first", "second"].map(|it| pair(it).depending_on("head", "Ready")));
}

#[test]
fn a_replicated_job_that_waits_for_completion_starts_by_itself() {
    let cluster = start(Mode::Extender, JOB_SET, 2, &[]);
    let (set, earlier, later) =
        (pair("steps").depending_on("head", "Complete"), job("earlier"), job("later"));
    cluster.place(&earlier);
    cluster.apply(&set);
    let slice = cluster.wait_whole(&set.gangs[0]);

    // Nothing is held for the tail meanwhile.
    cluster.finish(&earlier);
    cluster.place(&later);
    cluster.finish(&set.gangs[0]);
    assert_eq!(cluster.wait_whole(&set.gangs[1]), slice);
}

#[test]
fn replicated_jobs_that_the_fleet_could_never_hold_at_once_take_turns() {
    let cluster = start(Mode::Gates, JOB_SET, 1, &[]);
    let set = pair("large");
    cluster.apply(&set);
    let first =
        wait_for("either to run", || set.gangs.iter().position(|it| cluster.is_running(it)));
    cluster.finish(&set.gangs[first]);
    cluster.wait_whole(&set.gangs[1 - first]);
}

fn leader_worker_groups_of_two_subgroups_do_not_deadlock(mode: Mode) {
    let cluster = start(mode, &[Controller::LeaderWorkerSet], 2, &[]);
    let set = Owner::leader_worker_set(&Workload::bare_pods("serve", SHAPE), 2, 2)
        .spec(&json!({ "startupPolicy": "LeaderReady" }));
    let (first, second) = set.gangs.split_at(2);
    cluster.kubelet.hold_starting(true);
    cluster.apply(&set);
    wait_answered(&cluster, &first[0]);
    wait_answered(&cluster, &second[0]);
    let (winner, loser) = wait_for("a leader to be bound", || {
        let orders = [(first, second), (second, first)];
        orders.into_iter().find(|(winner, _)| is_bound(&cluster, &winner[0]))
    });
    assert!(!is_bound(&cluster, &loser[0]), "each took one slice");

    cluster.kubelet.hold_starting(false);
    assert_ne!(cluster.wait_whole(&winner[0]), cluster.wait_whole(&winner[1]));
    cluster.wait_waiting(&loser[0]);
}

fn running(cluster: &Cluster, set: &Owner) -> Vec<Workload> {
    set.gangs.iter().filter(|gang| cluster.is_running(gang)).cloned().collect()
}

fn an_elastic_job_set_starts_with_its_fewest_slices_and_grows(mode: Mode) {
    let cluster = start(mode, JOB_SET, 3, &[]);
    let holders = ["holder0", "holder1"].map(job);
    cluster.submit_all(&holders);
    for holder in &holders {
        cluster.wait_whole(holder);
    }
    let workers = job("workers").annotation("slicekeeper.io/min-slices", "2");
    let set = Owner::job_set("elastic").replicated(&workers, 3);
    cluster.apply(&set);
    for gang in &set.gangs {
        cluster.wait_waiting(gang);
    }

    cluster.finish(&holders[0]);
    wait_until("two replicas to run", || running(&cluster, &set).len() == 2);
    let pioneers = cluster.uids_of(&running(&cluster, &set));
    cluster.finish(&holders[1]);
    assert!(cluster.wait_run(&set).pods.is_superset(&pioneers));
}
