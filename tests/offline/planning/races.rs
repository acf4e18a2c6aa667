//! Events that arrive in an unlucky order.

use serde_json::json;
use slicekeeper::{
    planner::{Policy, Reason},
    translate::wire,
};

use super::{Scene, at, outsider, scheduled_by, urgent, with_jobs};
use crate::support::{Shape, Workload, nodes, queues::slices, shape::NODE_POOL};

const SHAPE: Shape = Shape::v6e("2x4");
const LARGE: Shape = Shape::v6e("4x4");
const PAIR: Shape = Shape::tpu7x("2x2x2");

/// A Job that would recreate its evicted pods.
fn retrying_job(shape: Shape) -> Workload {
    Workload::job("job", shape).patch(&json!({ "spec": { "backoffLimit": 6 } }))
}

#[test]
fn a_preemptor_spares_the_successors_of_pods_that_are_leaving_its_slice() {
    let mut hosts = nodes::pools("p", 2, SHAPE);
    let (mut scene, low) = (Scene::new(&hosts), outsider("low", SHAPE));
    scene.run(&low);
    for pod in scene.running(&low) {
        scene.patch_pod(pod.uid(), &json!({ "metadata": { "deletionTimestamp": at("00:05") } }));
    }
    scene.show::<wire::Node>(&hosts[0].ready(false).0);
    scene.submit(&low);
    scene.show::<wire::Node>(&hosts[0].ready(true).0);

    scene.submit(&urgent(outsider("high", SHAPE)).selector(NODE_POOL, "p0"));
    assert_eq!(scene.hosts(&low), ["p0-0", "p0-1", "p1-0", "p1-1"]);
}

#[test]
fn a_scout_does_not_join_the_gang_that_claimed_its_slice_first() {
    let mut scene = Scene::new(&[]);
    let job = retrying_job(SHAPE).size(4);
    scene.submit(&job);
    scene.add_nodes(&nodes::pool("p", SHAPE));
    scene.planner.settle(scene.now);
    scene.bind(&job, 0, "p-1");
    scene.pass(5);
    assert!(scene.told(&job, Reason::PlacementFailed).unwrap().contains("does not hold"));
}

#[test]
fn a_new_decider_leaves_a_slice_to_the_gang_that_was_pinned_before_a_scout_landed() {
    let (mut scene, job) = (Scene::new(&[]), retrying_job(SHAPE));
    let rival = urgent(outsider("rival", SHAPE));
    scene.submit(&job);
    scene.submit_pods(&rival, 0..1);
    scene.add_nodes(&nodes::pool("p", SHAPE));
    scene.pass(1);
    scene.bind(&job, 0, "p-1");
    scene.restart();
    scene.submit_pods(&rival, 1..2);
    assert_eq!(scene.hosts(&rival).len(), 2);
}

#[test]
fn a_replacement_that_is_seen_before_its_predecessors_end_preempts_nobody() {
    let single = Shape::v6e("2x2");
    let mut scene = Scene::new(&nodes::single_hosts("p", 2, single));
    let (job, low) = (urgent(retrying_job(single)), outsider("low", single));
    scene.has_job_controller = true;
    scene.run(&job);
    scene.run(&low);
    scene.submit(&job);
    assert!(scene.runs(&low));
}

#[test]
fn a_host_that_was_not_offered_turns_out_to_be_only_crowded() {
    let mut scene = Scene::new(&nodes::pool("p", SHAPE));
    let gang = scheduled_by("slicekeeper", urgent(outsider("gang", SHAPE)).limit("cpu", "2"));
    scene.submit(&gang);
    assert!(scene.offer(&gang, 0, &["p-0"]).is_empty());

    let filler = Workload::cpu_pod("filler", "1000").pod_spec(&json!({ "nodeName": "p-1" }));
    scene.show::<wire::Pod>(&filler.pod(0));
    scene.pass(1);
    assert!(scene.pods_of(&gang)[0].annotation("slicekeeper.io/wake").is_some());
}

#[test]
fn a_failed_slice_waits_only_for_pods_that_can_still_land_on_it() {
    let mut scene = Scene::new(&nodes::cube("c", "block"));
    let mount = json!({ "name": "data", "persistentVolumeClaim": { "claimName": "data" } });
    let gang = outsider("gang", PAIR).pod_spec(&json!({ "volumes": [mount] }));
    let gang = scheduled_by("slicekeeper", gang);
    scene.submit(&gang);
    assert!(!scene.offer(&gang, 0, &["c-0", "c-1"]).is_empty());
    let slice = scene.formed[0].name.clone();
    scene.report(&slice, "FAILED");
    scene.pass(60);
    assert!(scene.has_slice(&slice));

    scene.end(&gang);
    assert!(!scene.has_slice(&slice));
}

/// A gang's only pod on its Slice is terminating, and the replacement has passed the filter.
fn replacement_on_its_way() -> (Scene, Workload, String) {
    let mut scene = Scene::new(&nodes::cube("c", "block"));
    let gang = scheduled_by("slicekeeper", outsider("gang", PAIR));
    scene.submit(&gang);
    scene.bind(&gang, 0, "c-0");
    let leaving = json!({ "metadata": { "deletionTimestamp": at("00:05") } });
    scene.patch_pod(scene.pods_of(&gang)[0].uid(), &leaving);
    scene.submit_pods(&gang, 0..1);
    assert_eq!(scene.offer(&gang, 1, &["c-0", "c-1"]), ["c-1"]);
    let slice = scene.formed[0].name.clone();
    (scene, gang, slice)
}

#[test]
fn a_gang_gets_no_other_slice_while_a_replacement_may_land_on_its_failed_one() {
    let (mut scene, _, slice) = replacement_on_its_way();
    scene.report(&slice, "FAILED");
    scene.pass(2);
    assert_eq!(scene.formed.len(), 1);
}

#[test]
fn a_replacement_that_lands_on_a_deleted_slice_is_evicted() {
    let (mut scene, gang, slice) = replacement_on_its_way();
    let replacement = scene.pods_of(&gang)[1].clone();
    scene.remove_slice(&slice);
    scene.pass(2);
    scene.bind(&gang, 1, "c-1");
    scene.pass(2);
    assert!(scene.pods_of(&gang).iter().all(|pod| pod.uid() != replacement.uid()));
}

#[test]
fn nobody_waits_for_the_hosts_of_a_failed_slice_that_a_pod_will_not_leave() {
    let mut scene = Scene::new(&nodes::cube("c", "block"));
    scene.submit_pods(&outsider("stuck", Shape::tpu7x("4x4x4")), 0..1);
    scene.refuses_evictions = true;
    scene.report(&scene.formed[0].name.clone(), "FAILED");
    let next = outsider("next", PAIR);
    scene.submit(&next);

    scene.add_nodes(&nodes::cube("d", "block"));
    scene.pass(5);
    assert_eq!(scene.pools(&next), ["d"]);
}

#[test]
fn an_incomplete_gang_is_not_evicted_while_a_member_is_on_its_way() {
    let policy = Policy { evict_incomplete: true, ..Policy::default() };
    let mut scene = Scene::with_policy(&nodes::pool("p", SHAPE), policy);
    let job = scheduled_by("slicekeeper", retrying_job(SHAPE));
    scene.submit(&job);
    scene.bind(&job, 0, "p-0");
    scene.pass(598);
    assert_eq!(scene.offer(&job, 1, &["p-1"]), ["p-1"]);
    scene.pass(5);
    assert_eq!(scene.hosts(&job), ["p-0"]);

    scene.pass(10);
    assert!(scene.hosts(&job).is_empty());
}

#[test]
fn a_preemptor_waits_for_a_pod_that_is_being_evicted_from_the_slice_in_its_way() {
    let mut scene = Scene::new(&nodes::cube("c", "block"));
    let job = retrying_job(Shape::tpu7x("4x4x4"));
    scene.run(&job);
    let unbound = json!({ "spec": { "nodeName": null }, "status": null });
    scene.patch_pod(scene.running(&job)[0].uid(), &unbound);
    scene.refuses_evictions = true;
    scene.skip_to("00:11");
    let high = urgent(outsider("high", PAIR));
    scene.refuse(&high);

    scene.refuses_evictions = false;
    scene.pass(15);
    assert!(scene.runs(&high));
}

#[test]
fn a_scout_that_was_followed_keeps_its_slice_when_a_host_breaks() {
    let (mut scene, job) = (Scene::new(&[]), retrying_job(SHAPE));
    scene.submit(&job);
    let mut hosts = nodes::pool("p", SHAPE);
    scene.add_nodes(&hosts);
    scene.bind(&job, 0, "p-0");
    scene.pass(5);
    assert!(scene.runs(&job));

    scene.show::<wire::Node>(&hosts[1].ready(false).0);
    scene.patch_pod(scene.running(&job)[1].uid(), &json!({ "status": { "phase": "Failed" } }));
    scene.submit_pods(&job, 1..2);
    scene.skip_to("00:05");
    assert_eq!(scene.hosts(&job), ["p-0"]);
}

#[test]
fn a_victim_that_could_not_be_evicted_gets_its_slice_back_once_that_is_free() {
    let whole = Shape::v6e("4x4");
    let mut scene = Scene::new(&nodes::sub_sliced_pool("p", whole, &["2x4"]));
    let (job, other) = (retrying_job(whole), outsider("other", SHAPE).inside("4x4"));
    let high = urgent(outsider("high", SHAPE).inside("4x4"));
    scene.run(&job);
    scene.refuses_evictions = true;
    scene.refuse(&high);
    for pod in &scene.running(&job)[2..] {
        scene.patch_pod(pod.uid(), &json!({ "status": { "phase": "Failed" } }));
    }
    // It outranks the preemptor, which would otherwise take the free half.
    let other = other.pod_spec(&json!({ "priority": 2000 }));
    scene.run(&other);
    scene.end(&high);
    scene.submit_pods(&job, 2..4);
    assert!(scene.told(&job, Reason::PlacementFailed).unwrap().contains("does not hold"));

    scene.end(&other);
    assert!(scene.runs(&job));
}

#[test]
fn a_failed_slice_does_not_wait_for_a_pod_that_the_scheduler_asks_about_again() {
    let mut scene = Scene::new(&nodes::cube("c", "block"));
    let mount = json!({ "name": "data", "persistentVolumeClaim": { "claimName": "data" } });
    let gang = outsider("gang", PAIR).pod_spec(&json!({ "volumes": [mount] }));
    let gang = scheduled_by("slicekeeper", gang);
    scene.submit(&gang);
    assert!(!scene.offer(&gang, 0, &["c-0", "c-1"]).is_empty());
    let slice = scene.formed[0].name.clone();
    scene.report(&slice, "FAILED");
    scene.pass(5);

    assert!(scene.offer(&gang, 0, &["c-0", "c-1"]).is_empty());
    scene.pass(5);
    assert!(!scene.has_slice(&slice));
}

#[test]
fn a_hold_on_the_slice_of_a_job_sets_last_replica_survives_a_restart() {
    let mut scene = Scene::new(&nodes::pools("p", 2, SHAPE));
    let replicas = Workload::job_set("set", SHAPE, 2);
    for replica in &replicas {
        scene.run(replica);
    }
    scene.refuses_evictions = true;
    let high = urgent(outsider("high", SHAPE));
    scene.refuse(&high);
    let (victim, spared): (Vec<_>, Vec<_>) =
        replicas.iter().partition(|it| scene.told(it, Reason::Preempted).is_some());
    let cleared = scene.pools(victim[0]);
    // The preemptor would take the other slice if it came free.
    scene.patch_node(&scene.hosts(spared[0])[0], &json!({ "spec": { "unschedulable": true } }));
    scene.end(spared[0]);

    scene.restart();
    scene.refuses_evictions = false;
    scene.pass(5);
    assert_eq!(scene.pools(&high), cleared);
}

#[test]
fn a_scout_is_not_followed_onto_a_slice_where_another_run_has_a_pod() {
    let (mut scene, job) = (Scene::new(&[]), retrying_job(SHAPE).size(4));
    scene.submit(&job);
    scene.add_nodes(&nodes::pool("p", SHAPE));
    let pinned = json!({
        "metadata": { "annotations": { "slicekeeper.io/pin": "p-0" } },
        "spec": { "schedulingGates": null },
    });
    scene.patch_pod(scene.pods_of(&job)[2].uid(), &pinned);
    scene.bind(&job, 0, "p-0");
    let follower = scene.pods_of(&job)[1].clone();
    scene.restart();
    scene.pass(5);
    assert!(scene.pods_of(&job).iter().any(|pod| pod.uid() == follower.uid() && pod.is_gated()));
}

#[test]
fn a_job_that_resumes_before_its_pods_have_gone_does_not_take_its_queue_past_the_limit() {
    let mut scene = Scene::new(&nodes::pools("p", 2, SHAPE));
    scene.has_job_controller = true;
    scene.set_queue("red", &slices(SHAPE, 0, Some(1)));
    let [job, next] = [retrying_job(SHAPE), outsider("next", SHAPE)].map(|it| it.namespace("red"));
    scene.run(&job);
    scene.patch_job("job", &json!({ "spec": { "suspend": true } }));
    for pod in scene.running(&job) {
        scene.patch_pod(pod.uid(), &json!({ "metadata": { "deletionTimestamp": at("00:05") } }));
    }
    scene.refuse(&next);
    scene.patch_job("job", &json!({ "spec": { "suspend": false } }));
    scene.end(&job);
    assert!(scene.runs(&next));
    scene.refuse(&job);
}

#[test]
fn a_job_that_is_suspended_with_a_pod_on_its_way_queues_again() {
    let mut scene = Scene::new(&nodes::pools("p", 2, SHAPE));
    scene.has_job_controller = true;
    scene.set_queue("red", &slices(SHAPE, 0, Some(1)));
    let job = scheduled_by("slicekeeper", retrying_job(SHAPE)).namespace("red");
    scene.submit(&job);
    scene.bind(&job, 0, "p0-0");
    assert_eq!(scene.offer(&job, 1, &["p0-0", "p0-1"]), ["p0-1"]);
    scene.patch_job("job", &json!({ "spec": { "suspend": true } }));
    let leaving = json!({ "metadata": { "deletionTimestamp": at("00:05") } });
    scene.patch_pod(scene.pods_of(&job)[0].uid(), &leaving);
    scene.pass(1);
    scene.patch_pod(scene.pods_of(&job)[1].uid(), &json!({ "status": { "phase": "Failed" } }));
    scene.refuse(&outsider("next", SHAPE).namespace("red"));

    scene.patch_job("job", &json!({ "spec": { "suspend": false } }));
    scene.submit_pods(&job, 1..2);
    assert!(scene.offer(&job, 2, &["p0-0", "p0-1"]).is_empty());
}

/// Two Jobs that send scouts, in a queue whose limit is the larger one's slice.
fn scouting(small: Shape) -> (Scene, [Workload; 2]) {
    let mut scene = Scene::new(&[]);
    let jobs = [("small", small), ("large", LARGE)].map(|(name, shape)| {
        let job = Workload::job(name, shape).namespace("red");
        job.patch(&json!({ "spec": { "backoffLimit": 6 } }))
    });
    scene.submit_all(&jobs);
    // Under the limit, only one of the two would be sent.
    scene.set_queue("red", &slices(LARGE, 0, Some(1)));
    (scene, jobs)
}

#[test]
fn a_single_host_scout_that_runs_counts_against_its_queue() {
    let (mut scene, [small, large]) = scouting(Shape::v6e("2x2"));
    scene.add_nodes(&nodes::single_hosts("small", 1, small.shape));
    scene.bind(&small, 0, "small-0");
    scene.pass(5);
    scene.add_nodes(&nodes::pool("large", LARGE));
    scene.bind(&large, 0, "large-0");
    scene.pass(5);
    assert!(scene.runs(&small) && !scene.runs(&large));
}

#[test]
fn scouts_that_land_together_do_not_take_their_queue_past_its_limit() {
    let (mut scene, jobs) = scouting(SHAPE);
    let pools = [nodes::pool("small", SHAPE), nodes::pool("large", LARGE)];
    for (job, pool) in jobs.iter().zip(&pools) {
        scene.add_nodes(&pool[..1]);
        scene.bind(job, 0, &format!("{}-0", job.name));
    }
    scene.add_nodes(&pools.concat());
    scene.pass(5);
    assert_eq!(jobs.iter().filter(|job| scene.runs(job)).count(), 1);
}

#[test]
fn a_slice_is_free_once_its_gang_has_ended_though_an_earlier_pod_is_stuck_elsewhere() {
    let shape = Shape::v6e("2x4");
    let (mut scene, job) =
        (super::with_jobs(&nodes::pools("p", 2, shape)), Workload::job("job", shape));
    scene.run(&job);
    let stuck = scene.pods_of(&job).remove(0);
    scene.patch_job("job", &json!({ "spec": { "suspend": true } }));
    scene.patch_pod(stuck.uid(), &json!({ "metadata": { "deletionTimestamp": scene.now } }));
    scene.remove_pod(scene.pods_of(&job)[1].uid());
    scene.pass(2);
    scene.patch_job("job", &json!({ "spec": { "suspend": false } }));
    scene.submit(&job);
    let next = outsider("next", shape);
    scene.refuse(&next);
    for pod in scene.pods_of(&job).into_iter().skip(1) {
        assert!(pod.host().unwrap().starts_with("p1"));
        scene.patch_pod(pod.uid(), &json!({ "status": { "phase": "Succeeded" } }));
    }
    scene.pass(3);
    assert_eq!(scene.pools(&next), ["p1"]);
}

#[test]
fn a_pod_that_changes_its_gang_on_the_way_to_a_host_takes_its_slice_along() {
    // Its labels name a JobSet, and its Job, which is seen late, turns out to have none.
    let mut scene = with_jobs(&nodes::pool("p", SHAPE));
    let orphan = json!({ "metadata": { "ownerReferences": null } });
    let job =
        scheduled_by("slicekeeper", Workload::job_set("set", SHAPE, 1).remove(0).patch(&orphan));
    let rival = urgent(scheduled_by("slicekeeper", outsider("rival", SHAPE)));
    scene.add_pods(&job, 0..2);
    let stored = scene.job(&job).unwrap();
    scene.forget_job(&job);
    scene.pass(1);
    assert!(!scene.offer(&job, 0, &["p-0", "p-1"]).is_empty());

    scene.submit(&rival);
    scene.show::<wire::Workload>(&stored);
    assert_eq!(scene.offer(&rival, 0, &["p-0", "p-1"]), [""; 0]);
    scene.bind(&job, 0, "p-0");
    scene.pass(1);
    assert!(scene.offer(&rival, 0, &["p-0", "p-1"]).is_empty());
}
