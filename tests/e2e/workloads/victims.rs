//! A victim costs all that it loses, and what Kueue admitted is no victim.

use std::time::Duration;

use k8s_openapi::jiff::Timestamp;
use serde_json::json;
use slicekeeper::planner::Wait;

use super::{
    JOB_SET, assert_unharmed, assert_untouched, job, job_set, queued, run_all, start, urgent,
    wait_answered, wait_requeued,
};
use crate::{
    support::{Controller, Mode, Owner, in_both_modes, let_pods_age, shape::NODE_POOL, wait_until},
    waits::told,
};

in_both_modes!(kueue_decides_between_the_jobs_that_it_admitted);

#[test]
fn a_small_job_set_goes_before_one_replica_of_a_younger_large_one() {
    let cluster = start(Mode::Extender, JOB_SET, 4, &[]);
    let (small, large) = (job_set("small", 1), job_set("large", 3));
    let small_run = cluster.run(&small);
    let_pods_age();
    let large_run = cluster.run(&large);

    let slice = cluster.place(&urgent("urgent"));
    assert!(small_run.slices.contains(&slice), "a replica of the large one lost {slice}");
    wait_requeued(&cluster, &small, &small_run);
    assert_eq!(cluster.wait_run(&large), large_run);
}

#[test]
fn a_victims_other_slice_is_taken_before_a_second_workload_is_hurt() {
    let cluster = start(Mode::Gates, JOB_SET, 3, &[]);
    // Slice by slice the single one is the cheapest, but the pair would have to go as well.
    let owners = [job_set("pair", 2), job_set("single", 1)];
    let ([pair, single], [pair_run, single_run]) = (&owners, run_all(&cluster, &owners));

    let preemptor = Owner::job_set("urgent").replicated(&urgent("workers"), 2);
    assert_eq!(cluster.run(&preemptor).slices, pair_run.slices);
    wait_requeued(&cluster, pair, &pair_run);
    assert_eq!(cluster.wait_run(single), single_run);
}

fn kueue_decides_between_the_jobs_that_it_admitted(mode: Mode) {
    let cluster = start(mode, &[Controller::Kueue], 1, &[]);
    let (low, high) = (Owner::job(queued(job("low"))), queued(urgent("high")));
    let before = cluster.run(&low);

    cluster.submit(&high);
    wait_answered(&cluster, &high);
    assert_untouched(&cluster, &[(&low, &before)]);
    cluster.wait_told(&high, "Kueue");
    told(&cluster, &[&high], &Wait::Kueue);

    cluster.finish(&low.gangs[0]);
    cluster.wait_whole(&high);
}

#[test]
fn kueues_labels_alone_protect_nobody() {
    let cluster = start(Mode::Extender, &[Controller::Kueue], 1, &[]);
    let impostor = job("impostor")
        .label("kueue.x-k8s.io/podset", "main")
        .annotation("kueue.x-k8s.io/workload", "job-impostor-12345");
    let impostor = Owner::job(impostor);
    let before = cluster.run(&impostor);

    assert_eq!(cluster.place(&urgent("urgent")), "pool0");
    wait_requeued(&cluster, &impostor, &before);
}

#[test]
fn a_job_set_that_is_suspended_protects_no_job_that_copies_its_marks() {
    let cluster = start(Mode::Extender, JOB_SET, 1, &[]);
    let set = job_set("parked", 1).spec(&json!({ "suspend": true }));
    cluster.apply(&set);
    let impostor = job("impostor")
        .annotation("jobset.sigs.k8s.io/jobset-name", "parked")
        .annotation("jobset.sigs.k8s.io/jobset-uid", cluster.stored(&set).uid())
        .annotation("jobset.sigs.k8s.io/replicatedjob-name", "workers")
        .annotation("jobset.sigs.k8s.io/job-index", "0");
    let impostor = Owner::job(impostor);
    let before = cluster.run(&impostor);

    cluster.place(&urgent("urgent"));
    wait_requeued(&cluster, &impostor, &before);
    assert!(cluster.stored(&set).is_suspended());
}

#[test]
fn a_job_that_is_finishing_is_the_last_choice() {
    let cluster = start(Mode::Gates, &[], 3, &[]);
    let unbounded = json!({ "completions": null, "completionMode": "NonIndexed" });
    let [ordinary, saving, draining] = ["ordinary", "saving", "draining"].map(job).map(Owner::job);
    let finishing = [saving, draining.spec(&unbounded)];
    let slices = cluster.run(&ordinary).slices;
    let_pods_age();
    run_all(&cluster, &finishing);
    let runs = finishing.each_ref().map(|owner| {
        cluster.end_pod(&cluster.pods_of(&owner.gangs[0])[0], "Succeeded");
        wait_until("the success to count", || {
            cluster.stored(owner).number("/status/succeeded") == 1
        });
        cluster.uids_of(&owner.gangs)
    });

    assert!(slices.contains(&cluster.place(&urgent("urgent"))));
    assert_eq!(finishing.each_ref().map(|owner| cluster.uids_of(&owner.gangs)), runs);
}

#[test]
fn the_job_that_has_run_for_less_long_is_the_victim_though_it_was_created_first() {
    let cluster = start(Mode::Extender, &[], 2, &[]);
    let (brief, long) = (job("brief"), job("long"));
    let slice = cluster.place(&brief);
    let_pods_age();
    cluster.place(&long);
    // A new server knows only what the pods say.
    cluster.replica().server.kill();
    let then = (Timestamp::now() - Duration::from_hours(5)).strftime("%FT%TZ").to_string();
    let bound = json!({ "type": "PodScheduled", "status": "True", "lastTransitionTime": then });
    for pod in cluster.pods_of(&long) {
        cluster.patch_status(&pod, &json!({ "startTime": then, "conditions": [bound] }));
    }
    cluster.replica().restart_server();

    assert_eq!(cluster.place(&urgent("urgent")), slice);
}

/// JobSet would refuse the follower for ever, because its leader is never made again.
#[test]
fn an_exclusive_job_set_whose_leader_has_completed_is_left_to_finish() {
    let cluster = start(Mode::Extender, JOB_SET, 1, &[]);
    let set = job_set("train", 1).exclusive();
    let mut run = cluster.run(&set);
    let leader = cluster.pods_of(&set.gangs[0]).remove(0);
    cluster.end_pod(&leader, "Succeeded");
    run.pods.remove(leader.uid());
    wait_until("the success to count", || cluster.jobs_of(&set)[0]["status"]["succeeded"] == 1);

    let preemptor = urgent("urgent");
    cluster.enqueue(&preemptor);
    assert_untouched(&cluster, &[(&set, &run)]);
    cluster.finish(&set.gangs[0]);
    cluster.wait_whole(&preemptor);
    wait_until("the JobSet to complete", || cluster.stored(&set).is("Completed"));
}

#[test]
fn a_requeued_job_set_needs_no_slice_for_a_replica_that_has_completed() {
    let cluster = start(Mode::Gates, JOB_SET, 3, &[]);
    let set = Owner::job_set("train").replicated(&job("workers").priority(10), 2);
    let (bystander, [done, left]) = (Owner::job(job("bystander")), [0, 1].map(|it| &set.gangs[it]));
    let standing = cluster.run(&bystander);
    cluster.run(&set);
    let [freed, taken] = [done, left].map(|gang| cluster.wait_whole(gang));
    cluster.finish(done);
    wait_until("the replica to complete", || cluster.jobs_of(&set)[0].is("Complete"));
    cluster.all_pods_of(done).iter().for_each(|pod| cluster.delete(pod));
    wait_until("its pods to go", || cluster.all_pods_of(done).is_empty());
    // A new server never saw those pods.
    cluster.replica().restart_server();

    cluster.place(&urgent("urgent").selector(NODE_POOL, &taken));
    assert_eq!(cluster.wait_whole(left), freed);
    assert_untouched(&cluster, &[(&bystander, &standing)]);
    assert_unharmed(&cluster, &set);
}
