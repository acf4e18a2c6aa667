//! `max-wait` and `max-run`. The stand-in kubelet ends no pod, so the tests do.

use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};

use crate::support::{
    Cluster, Kind, Mode, Object, Shape, Workload, docs, in_both_modes, nodes, wait_for, wait_until,
};

in_both_modes!(
    max_wait_fails_a_job_through_its_failure_policy,
    max_wait_zero_is_now_or_never,
    max_run_never_loosens_a_pods_own_deadline,
    a_retry_inherits_the_deadline_even_after_a_crash,
    a_retry_after_the_deadline_fails_unbound,
);

const SHAPE: Shape = Shape::v6e("2x4");
const MAX_WAIT: &str = "slicekeeper.io/max-wait";
const MAX_RUN: &str = "slicekeeper.io/max-run";

fn with_one_slice(mode: Mode) -> Cluster {
    let cluster = Cluster::start(mode);
    cluster.add_nodes(nodes::pool("pool", SHAPE));
    cluster
}

fn seconds(time: &str) -> i64 {
    time.parse::<Timestamp>().unwrap().as_second()
}

/// Waits until this many pods have failed with a condition, and checks that they were never bound.
#[track_caller]
fn wait_failed(cluster: &Cluster, workload: &Workload, count: usize, reason: &str) {
    let failed = wait_for(&format!("{count} pods to fail with {reason}"), || {
        let mut pods = cluster.all_pods_of(workload);
        pods.retain(|pod| pod.is(&format!("slicekeeper.io/{reason}")));
        (pods.len() == count).then_some(pods)
    });
    assert!(failed.iter().all(|pod| pod.phase() == "Failed" && pod.host().is_none()));
    cluster.wait_event(workload, reason);
}

/// Waits until every pod runs and shows its gang's deadline, and returns that.
#[track_caller]
fn wait_deadline(cluster: &Cluster, job: &Workload) -> i64 {
    cluster.wait_whole(job);
    let deadline = |pod: &Object| pod.annotation("slicekeeper.io/deadline").map(seconds);
    let deadlines: Vec<_> =
        wait_for("deadlines", || cluster.pods_of(job).iter().map(deadline).collect());
    assert!(deadlines.iter().all(|it| *it == deadlines[0]), "{deadlines:?}");
    deadlines[0]
}

/// When a kubelet that started the pod at its binding would end it.
fn end_of(pod: &Object) -> i64 {
    let bound = pod.condition("PodScheduled").unwrap()["lastTransitionTime"].as_str().unwrap();
    seconds(bound) + pod["spec"]["activeDeadlineSeconds"].as_i64().unwrap()
}

fn max_wait_fails_a_job_through_its_failure_policy(mode: Mode) {
    let cluster = Cluster::start(mode);
    let mut job: Value =
        serde_saphyr::from_str(&docs::example("time-limits.md", "kind: Job")).unwrap();
    job["metadata"]["namespace"] = "default".into();
    job["spec"]["template"]["metadata"]["annotations"][MAX_WAIT] = "2s".into();
    let job = cluster.create(&job);

    let failed = wait_for("the Job to fail", || {
        cluster.get(Kind::JOB, &format!("default/{}", job.name()))?.condition("Failed").cloned()
    });
    assert_eq!(failed["reason"], "PodFailurePolicy");
    assert!(failed["message"].as_str().unwrap().contains("slicekeeper.io/MaxWaitExceeded"));
}

fn max_wait_zero_is_now_or_never(mode: Mode) {
    let cluster = with_one_slice(mode);
    let [now, never] =
        ["now", "never"].map(|name| Workload::job(name, SHAPE).annotation(MAX_WAIT, "0"));
    cluster.submit(&now);
    cluster.wait_whole(&now);
    cluster.submit_pods(&never, 0..2);
    wait_failed(&cluster, &never, 2, "MaxWaitExceeded");
    assert_eq!(cluster.all_pods_of(&now).len(), 2);
}

fn max_run_never_loosens_a_pods_own_deadline(mode: Mode) {
    let cluster = with_one_slice(mode);
    for (name, own, limit) in
        [("none", None, 3600), ("lax", Some(7200), 3600), ("tight", Some(60), 60)]
    {
        let job = Workload::job(name, SHAPE)
            .annotation(MAX_RUN, "1h")
            .pod_spec(&json!({ "activeDeadlineSeconds": own }));
        cluster.submit(&job);
        let deadline = wait_deadline(&cluster, &job);
        let pods = cluster.pods_of(&job);
        let longest = pods.iter().filter_map(|pod| pod["spec"]["activeDeadlineSeconds"].as_i64());
        assert_eq!(longest.max(), Some(limit), "{name}");
        assert!(pods.iter().all(|pod| end_of(pod) <= deadline), "{name}");
        cluster.finish(&job);
    }
}

fn a_retry_inherits_the_deadline_even_after_a_crash(mode: Mode) {
    let cluster = with_one_slice(mode);
    let job = Workload::job("job", SHAPE)
        .annotation(MAX_RUN, "1h")
        .patch(&json!({ "spec": { "backoffLimitPerIndex": 1 } }));
    cluster.submit(&job);
    let deadline = wait_deadline(&cluster, &job);
    cluster.pods_of(&job).iter().for_each(|pod| cluster.end_pod(pod, "Failed"));
    cluster.replica().restart_server();

    assert_eq!(wait_deadline(&cluster, &job), deadline);
    for retry in cluster.pods_of(&job) {
        assert!(retry["spec"]["activeDeadlineSeconds"].as_i64().unwrap() < 3600);
        assert_eq!(end_of(&retry), deadline);
    }
}

fn a_retry_after_the_deadline_fails_unbound(mode: Mode) {
    let cluster = with_one_slice(mode);
    let job = Workload::job("job", SHAPE).annotation(MAX_RUN, "2s");
    cluster.submit_pods(&job, 0..2);
    let deadline = wait_deadline(&cluster, &job);
    wait_until("the deadline", || Timestamp::now().as_second() >= deadline);
    cluster.pods_of(&job).iter().for_each(|pod| cluster.end_pod(pod, "Failed"));

    for index in 0..2 {
        let name = format!("job-{index}-retry");
        cluster
            .submit_pods(&job.clone().template(&json!({ "metadata": { "name": name } })), [index]);
    }
    wait_failed(&cluster, &job, 2, "MaxRunExceeded");
}
