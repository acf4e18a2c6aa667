//! A workload that restarts keeps its slices.

use serde_json::{Value, json};
use slicekeeper::planner::Wait;

use super::{
    DYNAMIC, JOB_SET, SHAPE, assert_untouched, failure_policy, fragile, is_bound, job, job_set,
    max_restarts, run_all, start, start_dynamic, wait_event,
};
use crate::{
    support::{Cluster, Controller, Mode, Owner, Run, Workload, in_both_modes, stays, wait_until},
    waits::told,
};

in_both_modes!(
    a_job_set_restarts_where_it_was,
    a_leader_worker_group_comes_back,
    every_way_to_restart_keeps_the_slices,
    a_restart_whose_old_pods_are_slow_to_stop_evicts_no_bystander,
    the_slices_stay_kept_across_a_crash_while_there_is_no_pod,
    a_dynamic_slice_stays_formed,
);

/// Waits until an owner runs again, with this many new pods, on the slices that it had.
#[track_caller]
fn wait_back(cluster: &Cluster, owner: &Owner, before: &Run, new_pods: usize, rival: &Workload) {
    wait_until(&format!("{} to have {new_pods} new pods running", owner.name), || {
        assert!(!is_bound(cluster, rival), "{} took a slice during a restart", rival.name);
        cluster.uids_of(&owner.gangs).difference(&before.pods).count() == new_pods
            && owner.gangs.iter().all(|gang| cluster.is_running(gang))
    });
    assert_eq!(cluster.wait_run(owner).slices, before.slices, "{} moved", owner.name);
}

fn set_finalizers(cluster: &Cluster, set: &Owner, finalizers: &Value) {
    for job in cluster.jobs_of(set) {
        cluster.patch(&job, &json!({ "metadata": { "finalizers": finalizers } }));
    }
}

/// Restarts a JobSet as far as the moment when it has no pod. Its old Jobs stay, and so keep the
/// new ones from being made, until [`finish_restart`].
#[track_caller]
pub(crate) fn begin_restart(cluster: &Cluster, set: &Owner) {
    set_finalizers(cluster, set, &json!(["example.com/linger"]));
    cluster.fail_pod(&set.gangs[0]);
    wait_until("the old pods to go", || cluster.has_no_pods(set));
}

pub(crate) fn finish_restart(cluster: &Cluster, set: &Owner) {
    set_finalizers(cluster, set, &Value::Null);
}

fn a_job_set_restarts_where_it_was(mode: Mode) {
    let cluster = start(mode, JOB_SET, 2, &[]);
    let (set, rival) = (job_set("train", 2).spec(&max_restarts(3)), job("rival"));
    let before = cluster.run(&set);
    cluster.enqueue(&rival);

    cluster.fail_pod(&set.gangs[0]);
    wait_back(&cluster, &set, &before, 4, &rival);
    assert_eq!(cluster.stored(&set).number("/status/restarts"), 1);
    wait_event(&cluster, &set, "SlicesKept");
}

fn a_leader_worker_group_comes_back(mode: Mode) {
    let cluster = start(mode, &[Controller::LeaderWorkerSet], 1, &[]);
    let set = Owner::leader_worker_set(&Workload::bare_pods("serve", SHAPE), 1, 1);
    let (before, rival) = (cluster.run(&set), job("rival"));
    cluster.enqueue(&rival);

    cluster.delete(&cluster.pods_of(&set.gangs[0])[1]);
    wait_back(&cluster, &set, &before, 2, &rival);
}

fn every_way_to_restart_keeps_the_slices(mode: Mode) {
    let strategy = |name| json!({ "failurePolicy": { "maxRestarts": 3, "restartStrategy": name } });
    // Counted by index, the Job controller's delay is 10 s and not 10 s doubled for each pod.
    let retrying = |name| {
        let spec = json!({
            "backoffLimit": i32::MAX, "backoffLimitPerIndex": 1, "podReplacementPolicy": "Failed",
        });
        job(name).patch(&json!({ "spec": spec }))
    };
    let in_place = Owner::job_set("in-place").replicated(&retrying("workers"), 1);
    // Each with how many of its pods fail, and how many are then replaced.
    let cases = [
        (job_set("blocking", 2).spec(&strategy("BlockingRecreate")), 1, 4),
        (job_set("set-free", 2).spec(&failure_policy("RestartJobSetAndIgnoreMaxRestarts")), 1, 4),
        (job_set("one", 2).spec(&failure_policy("RestartJob")), 1, 2),
        (job_set("one-free", 2).spec(&failure_policy("RestartJobAndIgnoreMaxRestarts")), 1, 2),
        (in_place.spec(&strategy("InPlaceRestart")), 2, 2),
        (Owner::job(retrying("job")), 2, 2),
    ];
    let owners = cases.clone().map(|(owner, ..)| owner);
    let cluster = start(mode, JOB_SET, owners.iter().map(|it| it.gangs.len()).sum(), &[]);
    let (runs, rival) = (run_all(&cluster, &owners), job("rival"));
    cluster.enqueue(&rival);

    for (owner, failures, _) in &cases {
        (0..*failures).for_each(|_| cluster.fail_pod(&owner.gangs[0]));
    }
    for ((owner, _, new_pods), before) in cases.iter().zip(&runs) {
        wait_back(&cluster, owner, before, *new_pods, &rival);
    }
}

fn a_restart_whose_old_pods_are_slow_to_stop_evicts_no_bystander(mode: Mode) {
    let cluster = start(mode, JOB_SET, 3, &[]);
    let set = Owner::job_set("train").replicated(&job("workers").priority(10), 2);
    let owners = [set.spec(&max_restarts(3)), Owner::job(job("bystander"))];
    let ([set, bystander], [before, standing]) = (&owners, run_all(&cluster, &owners));

    cluster.kubelet.hold_terminating_only(cluster.pods_of(&set.gangs[1]));
    cluster.fail_pod(&set.gangs[0]);
    wait_until("the first new pods", || !cluster.uids_of(&set.gangs).is_subset(&before.pods));
    told(&cluster, &[&set.gangs[0]], &Wait::Restarting);
    assert!(cluster.slicekeeper(&["status"]).success().contains("restarting, held for "));
    assert_untouched(&cluster, &[(bystander, &standing)]);

    cluster.kubelet.hold_terminating_only(Vec::new());
    assert_eq!(cluster.wait_run(set).slices, before.slices);
    assert_eq!(cluster.wait_run(bystander), standing);
}

fn the_slices_stay_kept_across_a_crash_while_there_is_no_pod(mode: Mode) {
    let cluster = start(mode, JOB_SET, 2, &[]);
    let (set, rival) = (job_set("train", 2).spec(&max_restarts(3)), job("rival"));
    let before = cluster.run(&set);
    cluster.enqueue(&rival);
    begin_restart(&cluster, &set);
    assert!(!is_bound(&cluster, &rival), "the rival took a slice before the crash");
    wait_event(&cluster, &set, "SlicesKept");

    cluster.replica().restart_server();
    // Its answer shows that the new server decides.
    cluster.enqueue(&job("later"));
    finish_restart(&cluster, &set);
    wait_back(&cluster, &set, &before, 4, &rival);
}

fn a_dynamic_slice_stays_formed(mode: Mode) {
    let (cluster, gke) = start_dynamic(mode, &["--slice-idle", "1s"]);
    let workers = fragile(Workload::job("workers", DYNAMIC));
    let set = Owner::job_set("train").replicated(&workers, 1).spec(&max_restarts(3));
    let before = cluster.run(&set);

    begin_restart(&cluster, &set);
    stays("the Slice is formed", 3, || gke.slices().iter().any(|it| !it.is_terminating()));
    finish_restart(&cluster, &set);
    assert_eq!(cluster.wait_run(&set).slices, before.slices);
    assert_eq!(gke.history().len(), 1);
}

/// The rival gets the slice of a restart that takes too long, and the JobSet is next.
fn outlast_the_grace(mode: Mode, grace: &str) -> (Cluster, Owner) {
    let cluster = start(mode, JOB_SET, 1, &["--restart-grace", grace]);
    let (set, rival) = (job_set("train", 1).spec(&max_restarts(3)), job("rival"));
    cluster.run(&set);
    cluster.enqueue(&rival);
    begin_restart(&cluster, &set);
    cluster.wait_whole(&rival);

    finish_restart(&cluster, &set);
    cluster.wait_waiting(&set.gangs[0]);
    cluster.finish(&rival);
    cluster.wait_run(&set);
    (cluster, set)
}

#[test]
fn a_slice_is_kept_only_for_the_grace() {
    let (cluster, set) = outlast_the_grace(Mode::Extender, "2s");
    wait_event(&cluster, &set, "SlicesKept");
}

#[test]
fn a_grace_of_zero_keeps_nothing() {
    let (cluster, set) = outlast_the_grace(Mode::Gates, "0");
    assert_eq!(cluster.messages(&cluster.stored(&set), "SlicesKept"), [""; 0]);
}
