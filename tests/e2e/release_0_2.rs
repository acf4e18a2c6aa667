//! Today's binary takes over from release 0.2.0 in the middle of two requeues and a restart.
//!
//! The objects in `tests/release-0.2` were stored by that release's binary. The workloads here only
//! name them.

use serde_json::{Value, json};

use crate::{
    support::{Cluster, Kind, Mode, Object, Owner, in_both_modes, nodes, stays, wait_until},
    workloads::{
        JOB_SET, SHAPE, assert_unharmed, is_bound, job, job_set, restarts::finish_restart,
    },
};

in_both_modes!(requeues_and_a_restart_that_it_began_are_finished);

const POOLS: [&str; 4] = ["job", "set", "restart0", "restart1"];

fn requeues_and_a_restart_that_it_began_are_finished(mode: Mode) {
    let mut cluster = Cluster::with_controllers(JOB_SET);
    cluster.add_nodes(POOLS.into_iter().flat_map(|name| nodes::pool(name, SHAPE)));
    load(&cluster, mode);
    cluster.serve(mode, &[]);

    let victims = [Owner::job(job("job")), job_set("set", 1)];
    let (preemptors, rival) = (["urgent0", "urgent1"].map(job), job("rival"));
    let restarting = job_set("restarting", 2);
    cluster.wait_waiting(&rival);
    stays("the victims have their grace, and the kept slices stay empty", 2, || {
        victims.iter().all(|victim| cluster.stored(victim).is_suspended())
            && preemptors.iter().chain([&rival]).all(|gang| !is_bound(&cluster, gang))
    });

    finish_restart(&cluster, &restarting);
    assert!(cluster.wait_run(&restarting).slices.iter().eq(&POOLS[2..]));
    assert_eq!(cluster.stored(&restarting).number("/status/restarts"), 1);

    for pod in cluster.pods().iter().filter(|pod| pod.is_terminating()) {
        cluster.end_pod(pod, "Failed");
    }
    for preemptor in &preemptors {
        cluster.wait_whole(preemptor);
    }
    wait_until("the victims to be resumed", || {
        victims.iter().all(|victim| cluster.pods_of(&victim.gangs[0]).len() == 2)
    });
    assert!(!is_bound(&cluster, &rival));

    cluster.remove(&rival);
    for preemptor in &preemptors {
        cluster.finish(preemptor);
    }
    for victim in &victims {
        cluster.wait_run(victim);
        assert_unharmed(&cluster, victim);
        assert_eq!(cluster.stored(victim).annotation("slicekeeper.io/requeued"), None);
    }
}

/// No controller or webhook sees the objects until all are there, or it would make its own.
fn load(cluster: &Cluster, mode: Mode) {
    cluster.controller_manager.kill();
    cluster.set_controllers_down(true);
    let webhooks =
        [Kind::MUTATING_WEBHOOKS, Kind::VALIDATING_WEBHOOKS].map(|it| cluster.list(it)).concat();
    for configuration in &webhooks {
        cluster.patch(configuration, &json!({ "webhooks": null }));
    }
    cluster.load(&format!("release-0.2/{mode}.yaml"), |stored| restore(cluster, stored));
    for configuration in &webhooks {
        cluster.patch(configuration, &json!({ "webhooks": configuration["webhooks"] }));
    }
    cluster.set_controllers_down(false);
    cluster.controller_manager.restart();
}

fn restore(cluster: &Cluster, stored: &Object) -> Object {
    if Kind::of(stored) == Kind::NODE {
        return cluster.patch(stored, stored);
    }
    let created = cluster.create(stored);
    if stored["status"] != Value::Null {
        cluster.patch_status(&created, &stored["status"]);
    }
    if stored.is_terminating() {
        if stored.host().is_some() {
            // Only a pod that runs uses its grace period.
            wait_until("a pod to run", || {
                cluster.pods().iter().any(|it| it.uid() == created.uid() && it.phase() == "Running")
            });
        }
        cluster.delete(&created);
    }
    created
}
