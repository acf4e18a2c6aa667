//! To take a Job's or a JobSet's slices, slicekeeper suspends it and then resumes it.

use serde_json::json;

use super::{
    DYNAMIC, JOB_SET, SHAPE, assert_unharmed, assert_untouched, fragile, is_bound, job, job_set,
    run_all, start, start_dynamic, urgent, wait_event, wait_requeued,
};
use crate::{
    pins::{on_port, take_port},
    support::{
        Cluster, Kind, Mode, Owner, Run, Shape, Workload, in_both_modes, let_pods_age, nodes,
        stays, wait_until,
    },
};

in_both_modes!(
    a_preempted_workload_loses_no_retry_and_runs_again_before_a_younger_one,
    a_new_server_resumes_what_the_last_one_suspended,
);

const MARK: &str = "slicekeeper.io/requeued";

/// A Job and a JobSet that can't afford to lose a pod.
fn victims() -> [Owner; 2] {
    [Owner::job(job("job")), job_set("set", 1)]
}

fn preemptors() -> [Workload; 2] {
    ["urgent0", "urgent1"].map(urgent)
}

#[track_caller]
fn wait_suspended_by_us(cluster: &Cluster, owner: &Owner) {
    wait_until(&format!("{} to be suspended", owner.name), || {
        assert_unharmed(cluster, owner);
        cluster.stored(owner).is_suspended()
    });
    assert!(cluster.stored(owner).annotation(MARK).is_some(), "{} is not marked", owner.name);
}

/// Kills the server while it has both victims suspended, and lets their pods go.
fn crash_during_a_preemption(mode: Mode) -> (Cluster, [Run; 2]) {
    let cluster = start(mode, JOB_SET, 2, &[]);
    let runs = run_all(&cluster, &victims());
    cluster.kubelet.hold_terminating(true);
    cluster.submit_all(&preemptors());
    for victim in &victims() {
        wait_suspended_by_us(&cluster, victim);
    }

    cluster.replica().server.kill();
    cluster.kubelet.hold_terminating(false);
    wait_until("the victims' pods to go", || victims().iter().all(|it| cluster.has_no_pods(it)));
    (cluster, runs)
}

fn a_preempted_workload_loses_no_retry_and_runs_again_before_a_younger_one(mode: Mode) {
    let cluster = start(mode, JOB_SET, 2, &[]);
    let runs = run_all(&cluster, &victims());
    // Its pods are older than those that the victims will come back with, and it wins a tie.
    let younger = job("a-younger");
    let_pods_age();
    cluster.enqueue(&younger);

    cluster.submit_all(&preemptors());
    for (victim, before) in victims().iter().zip(&runs) {
        wait_requeued(&cluster, victim, before);
        wait_event(&cluster, victim, "Requeued");
        cluster.wait_waiting(&victim.gangs[0]);
    }
    for preemptor in &preemptors() {
        cluster.wait_whole(preemptor);
    }

    for it in &preemptors() {
        cluster.finish(it);
    }
    wait_until("the victims to run again", || {
        assert!(!is_bound(&cluster, &younger), "a victim lost its place in the queue");
        victims().iter().all(|victim| cluster.is_running(&victim.gangs[0]))
    });
    for victim in &victims() {
        assert_unharmed(&cluster, victim);
    }
}

fn a_new_server_resumes_what_the_last_one_suspended(mode: Mode) {
    let (cluster, runs) = crash_during_a_preemption(mode);
    cluster.replica().restart_server();
    for (victim, before) in victims().iter().zip(&runs) {
        wait_requeued(&cluster, victim, before);
    }
    for preemptor in &preemptors() {
        cluster.wait_whole(preemptor);
    }
}

#[test]
fn ungate_resumes_what_the_server_left_suspended() {
    let (cluster, _) = crash_during_a_preemption(Mode::Gates);
    let suspended = || victims().map(|victim| cluster.stored(&victim).is_suspended());
    cluster.slicekeeper(&["ungate", "--dry-run"]).success();
    assert_eq!(suspended(), [true, true]);
    cluster.slicekeeper(&["ungate"]).success();
    assert_eq!(suspended(), [false, false]);
}

#[test]
fn what_a_user_suspended_is_never_resumed() {
    let cluster = start(Mode::Extender, JOB_SET, 2, &[]);
    let owners = victims();
    let ([once_requeued, stopping], [before, _]) = (&owners, run_all(&cluster, &owners));
    let [first, second] = preemptors();

    // The user gets there first, and a preemptor then needs the slice that the pods are leaving.
    cluster.kubelet.hold_terminating_only(cluster.pods_of(&stopping.gangs[0]));
    cluster.set_suspended(stopping, true);
    cluster.submit_all([&first, &second]);
    // The user suspends what slicekeeper has suspended and resumed before.
    wait_requeued(&cluster, once_requeued, &before);
    cluster.set_suspended(once_requeued, true);
    cluster.kubelet.hold_terminating_only(Vec::new());
    for preemptor in [&first, &second] {
        cluster.wait_whole(preemptor);
        cluster.finish(preemptor);
    }

    cluster.replica().restart_server();
    cluster.place(&job("later"));
    cluster.slicekeeper(&["ungate"]).success();
    stays("both are suspended", 2, || owners.iter().all(|it| cluster.stored(it).is_suspended()));
}

#[test]
fn a_victim_whose_suspend_is_undone_is_evicted_and_not_suspended_again() {
    let cluster = start(Mode::Gates, &[], 1, &[]);
    let victim = Owner::job(Workload::job("victim", SHAPE));
    cluster.run(&victim);
    // Paused, the Job controller misses the suspend, as it may when that is undone at once.
    cluster.controller_manager.signal("STOP");
    let preemptor = Workload::bare_pods("urgent", SHAPE).priority(100);
    cluster.submit(&preemptor);
    wait_suspended_by_us(&cluster, &victim);

    cluster.set_suspended(&victim, false);
    let generation = || cluster.stored(&victim).number("/metadata/generation");
    let undone = generation();
    wait_until("the victim to be evicted", || {
        assert_eq!(generation(), undone, "it was suspended again");
        cluster.pods_of(&victim.gangs[0]).is_empty()
    });
    cluster.controller_manager.signal("CONT");
    assert_eq!(cluster.wait_whole(&preemptor), "pool0");
    stays("its spec is left alone", 2, || generation() == undone);
}

#[test]
fn a_budget_on_any_pod_of_a_workload_forbids_its_suspend() {
    let cluster = start(Mode::Extender, JOB_SET, 2, &[]);
    let set = job_set("train", 2);
    let before = cluster.run(&set);
    // One slice is enough for the preemptor, but a suspend would stop the other replica too.
    let selector = json!({ "matchLabels": { "jobset.sigs.k8s.io/job-index": "1" } });
    let budget = cluster.create(&json!({
        "apiVersion": "policy/v1",
        "kind": "PodDisruptionBudget",
        "metadata": { "name": "budget", "namespace": "default" },
        "spec": { "minAvailable": 1, "selector": selector },
    }));
    wait_until("the budget to take effect", || {
        let budget = cluster.get(Kind::of(&budget), "default/budget").unwrap();
        budget.number("/status/disruptionsAllowed") == 1
    });

    let preemptor = urgent("urgent");
    cluster.submit(&preemptor);
    cluster.wait_told(&preemptor, "disruption budget");
    assert_untouched(&cluster, &[(&set, &before)]);

    cluster.delete(&budget);
    wait_requeued(&cluster, &set, &before);
    cluster.wait_whole(&preemptor);
}

#[test]
fn a_job_with_more_pods_than_retries_is_placed_again_when_a_pin_cannot_bind() {
    let shape = Shape::v6e("4x8");
    let cluster = Cluster::with_flags(Mode::Gates, &["--bind-timeout", "5s"]);
    cluster.add_nodes(nodes::pools("pool", 2, shape));
    take_port(&cluster, "pool0-7");
    let job = Owner::job(on_port(Workload::job("job", shape)));
    cluster.apply(&job);

    assert_eq!(cluster.wait_whole(&job.gangs[0]), "pool1");
    assert_unharmed(&cluster, &job);
    wait_event(&cluster, &job, "Requeued");
}

#[test]
fn a_job_set_whose_slice_fails_gets_another_and_spends_no_restart() {
    let (cluster, gke) = start_dynamic(Mode::Extender, &[]);
    let set = Owner::job_set("train").replicated(&fragile(Workload::job("workers", DYNAMIC)), 1);
    let before = cluster.run(&set);

    gke.report(before.slices.first().unwrap(), "FAILED");
    wait_requeued(&cluster, &set, &before);
    assert_ne!(cluster.wait_run(&set).slices, before.slices);
    assert_unharmed(&cluster, &set);
}
