//! A victim costs all that it loses, and what Kueue admitted is no victim.

use slicekeeper::planner::Wait;

use super::{
    JOB_SET, assert_untouched, job, job_set, queued, run_all, start, urgent, wait_answered,
    wait_requeued,
};
use crate::{
    support::{Controller, Mode, Owner, in_both_modes, let_pods_age},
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
    let reason = cluster.wait_waiting(&high);
    assert!(reason.contains("Kueue"), "{reason}");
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
