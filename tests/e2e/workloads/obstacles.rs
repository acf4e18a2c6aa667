//! A stop fails nobody, whatever stands in the way of a suspend or a resume.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering},
};

use parking_lot::Mutex;
use serde_json::{Value, json};

use super::{
    JOB_SET, assert_unharmed, assert_untouched, job, max_restarts, start, urgent, wait_answered,
    wait_requeued,
};
use crate::support::{
    Cluster, Kind, Mode, Node, Owner, Shape, Workload, controllers, in_both_modes, nodes, stays,
    wait_until, webhook::Verdict,
};

in_both_modes!(a_preemption_during_an_outage_of_the_job_set_controller_fails_nobody);

fn a_preemption_during_an_outage_of_the_job_set_controller_fails_nobody(mode: Mode) {
    let cluster = start(mode, JOB_SET, 1, &["--bind-timeout=12s"]);
    let set = Owner::job_set("train").replicated(&job("workers").needing_peers(), 1);
    let set = set.spec(&max_restarts(0));
    cluster.run(&set);

    cluster.set_controllers_down(true);
    let preemptor = urgent("urgent");
    cluster.place(&preemptor);
    cluster.set_controllers_down(false);
    cluster.finish(&preemptor);
    wait_until("the JobSet to run again", || {
        assert_unharmed(&cluster, &set);
        cluster.is_running(&set.gangs[0])
    });
}

/// The test does what Kubeflow's controller would: it copies `suspend` to the JobSet.
#[test]
fn a_train_job_is_suspended_itself() {
    const TRAIN_JOB: Kind = Kind("trainer.kubeflow.org/v1alpha1", "TrainJob");
    let shape = Shape::v6e("4x8");
    let mut cluster = Cluster::with_controllers(JOB_SET);
    controllers::define(&cluster, TRAIN_JOB);
    cluster.add_nodes(nodes::pool("a", shape));
    cluster.serve(Mode::Extender, &[]);
    let train_job = cluster.create(&json!({
        "apiVersion": TRAIN_JOB.0,
        "kind": TRAIN_JOB.1,
        "metadata": { "name": "train", "namespace": "default" },
        "spec": { "runtimeRef": { "name": "jax" }, "suspend": false },
    }));
    let mut set = Owner::job_set("train").replicated(&Workload::job("node", shape), 1);
    set.manifest["metadata"]["ownerReferences"] = json!([{
        "apiVersion": TRAIN_JOB.0, "kind": TRAIN_JOB.1, "name": "train", "uid": train_job.uid(),
        "controller": true,
    }]);
    let before = cluster.run(&set);

    let preemptor = Workload::job("urgent", shape).priority(100);
    cluster.submit(&preemptor);
    for suspend in [true, false] {
        wait_until(&format!("the TrainJob to have suspend: {suspend}"), || {
            assert_unharmed(&cluster, &set);
            cluster.get(TRAIN_JOB, "default/train").unwrap().is_suspended() == suspend
        });
        assert_ne!(cluster.stored(&set).is_suspended(), suspend, "the JobSet was written to");
        cluster.set_suspended(&set, suspend);
    }
    cluster.wait_whole(&preemptor);
    wait_requeued(&cluster, &set, &before);
}

#[test]
fn a_budget_on_a_head_without_tpus_forbids_the_suspend() {
    let cluster = start(Mode::Gates, JOB_SET, 1, &[]);
    cluster.add_nodes([Node::plain("cpus")]);
    let set = Owner::job_set("train").replicated(&Workload::cpu_job("head"), 1);
    let set = set.replicated(&job("workers"), 1);
    cluster.apply(&set);
    let head = cluster.wait_running(&set.gangs[0], 1);
    cluster.wait_whole(&set.gangs[1]);
    let budget = cluster.protect(&set.gangs[0]);

    let preemptor = urgent("urgent");
    cluster.submit(&preemptor);
    wait_answered(&cluster, &preemptor);
    stays("the head runs", 3, || cluster.pods_of(&set.gangs[0]) == head);
    assert_eq!(cluster.stored(&set).number("/metadata/generation"), 1, "it was suspended");

    cluster.delete(&budget);
    cluster.wait_whole(&preemptor);
    assert_unharmed(&cluster, &set);
}

fn is_resume(request: &Value) -> bool {
    request["oldObject"]["spec"]["suspend"] == true && request["object"]["spec"]["suspend"] != true
}

/// Some releases of Kubernetes 1.32 to 1.34 refuse every later status of a Job that kept it.
#[test]
fn a_jobs_start_time_is_cleared_before_it_is_resumed() {
    let cluster = start(Mode::Extender, &[], 1, &[]);
    let start_times = Arc::new(Mutex::new(Vec::new()));
    let seen = start_times.clone();
    let _witness = cluster.guard_updates("default", "jobs", move |request| {
        let start_time = request["oldObject"]["status"]["startTime"].clone();
        seen.lock().extend(is_resume(request).then_some(start_time));
        Verdict::Allow
    });
    let victim = Owner::job(job("victim"));
    let before = cluster.run(&victim);
    wait_until("a start time", || cluster.stored(&victim)["status"]["startTime"].is_string());

    let preemptor = urgent("urgent");
    cluster.place(&preemptor);
    wait_requeued(&cluster, &victim, &before);
    assert_eq!(start_times.lock().last(), Some(&Value::Null));

    cluster.finish(&preemptor);
    cluster.wait_run(&victim);
    cluster.finish(&victim.gangs[0]);
    wait_until("the Job to complete", || cluster.stored(&victim).is("Complete"));
}

/// Waits for a warning on an owner or on one of its pods that has these words.
#[track_caller]
fn wait_warning(cluster: &Cluster, owner: &Owner, words: &str) {
    wait_until(&format!("a warning about {} that says {words:?}", owner.name), || {
        cluster.events().iter().any(|event| {
            event["type"] == "Warning"
                && event.text("/involvedObject/name").starts_with(&owner.name)
                && event.text("/message").contains(words)
        })
    });
}

#[test]
fn a_refused_resume_is_reported_and_tried_again() {
    let cluster = start(Mode::Gates, &[], 1, &[]);
    let is_frozen = Arc::new(AtomicBool::new(true));
    let shared = is_frozen.clone();
    let _policy = cluster.guard_updates("default", "jobs", move |request| {
        if is_resume(request) && shared.load(Ordering::Relaxed) {
            return Verdict::Deny("no Job starts during the freeze".to_owned());
        }
        Verdict::Allow
    });
    let victim = Owner::job(job("victim"));
    let before = cluster.run(&victim);

    cluster.place(&urgent("urgent"));
    wait_warning(&cluster, &victim, "no Job starts during the freeze");
    is_frozen.store(false, Ordering::Relaxed);
    wait_requeued(&cluster, &victim, &before);
}

#[test]
fn without_the_rights_to_stop_it_gently_a_job_that_would_fail_is_spared() {
    let mut cluster = start(Mode::Extender, &[], 1, &["--bind-timeout=10s"]);
    let victim = Owner::job(job("victim").namespace("locked"));
    let before = cluster.run(&victim);
    cluster.confine_patches(&["pods", "jobs"]);

    let preemptor = urgent("urgent");
    cluster.submit(&preemptor);
    wait_warning(&cluster, &victim, "spared");
    assert_untouched(&cluster, &[(&victim, &before)]);
    assert_unharmed(&cluster, &victim);
    cluster.wait_waiting(&preemptor);
}
