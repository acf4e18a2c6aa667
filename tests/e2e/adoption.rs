//! The path of `docs/adoption.md`, on a cluster that is already at work.

use serde_json::{Value, json};
use slicekeeper::model::names::ours;

use crate::support::{
    Cluster, Kind, Object, Release, Shape, Workload, chart, let_pods_age, nodes,
    shape::{NODE_POOL, TPU},
    wait_until,
};

/// Two hosts.
const SHAPE: Shape = Shape::v6e("2x4");
const ONE_NAMESPACE: &str = "--set=mode=extender,webhook.namespaceSelector.matchLabels.tpu=whole";
const EVERY_NAMESPACE: &str = "--set=mode=extender,webhook.namespaceSelector.matchLabels.tpu=null";
/// It would take the last pool from under any queue.
const FORGED_HOLD: &str = r#"{"version":1,"claims":[{"replica":0,"part":0,"accelerator":"tpu-v6e-slice","topology":"2x4","chipsPerHost":4,"slice":{"pool":"last"}}]}"#;

/// Without the webhook, a pod must bring its own toleration.
fn job(name: &str, namespace: &str) -> Workload {
    Workload::job(name, SHAPE).namespace(namespace).tolerating(TPU)
}

/// Has the cluster's scheduler start a Job on the first hosts of two pools.
fn split(cluster: &Cluster) -> Workload {
    let mut hosts = nodes::pools("half", 2, SHAPE);
    for host in hosts.iter_mut().step_by(2) {
        host.label("first", "true");
    }
    cluster.add_nodes(hosts);
    let job = job("split", "legacy").selector("first", "true");
    cluster.submit(&job);
    cluster.wait_running(&job, 2);
    job
}

/// Gives a Job a new pool of its own name, and waits until it runs there.
fn run_on_new_pool(cluster: &Cluster, job: Workload) -> Workload {
    let pool = job.name.clone();
    cluster.add_nodes(nodes::pool(&pool, SHAPE));
    let job = job.selector(NODE_POOL, &pool);
    cluster.place(&job);
    job
}

fn scheduler_of(cluster: &Cluster, job: &Workload) -> String {
    cluster.pods_of(job)[0].text("/spec/schedulerName").to_owned()
}

fn assert_status_shows_the_split(cluster: &Cluster, cause: &str) {
    let status = cluster.slicekeeper(&["status", "-A", "-ojson"]).success();
    let status: Value = serde_json::from_str(&status).unwrap();
    assert_eq!(status["splits"], json!({ "gangs": 1, "strandedChips": 16 }));
    let gang = Object::from(status["gangs"][0].clone());
    assert_eq!((gang.text("/workload"), gang.text("/state")), ("job/split", "split"));
    assert!(gang.text("/message").contains(cause), "{}", gang.text("/message"));
}

fn assert_may_change_no_pod_or_workload(cluster: &Cluster) {
    for namespace in ["-n=default", "-n=ops"] {
        let account = "--as=system:serviceaccount:ops:tpu-slicekeeper";
        let rights = cluster.kubectl(&["auth", "can-i", "--list", account, namespace]).success();
        let writes = ["create", "update", "patch", "delete", "*"];
        let verbs = |line: &str| line.rsplit('[').next().unwrap().to_owned();
        for line in rights.lines().filter(|it| writes.iter().any(|verb| verbs(it).contains(verb))) {
            let own = ["selfsubject", "leases", "tpuruns", "tpuusages"];
            assert!(own.iter().any(|resource| line.starts_with(resource)), "{line}");
        }
    }
}

#[test]
fn a_busy_cluster_goes_from_observing_to_the_whole_fleet_and_back_with_no_job_disturbed() {
    let mut cluster = Cluster::bare();
    cluster.start_default_scheduler();
    let mut running = vec![split(&cluster), run_on_new_pool(&cluster, job("early", "default"))];
    let bound = |cluster: &Cluster, jobs: &[Workload]| -> Vec<String> {
        jobs.iter().flat_map(|it| cluster.bound_pods_of(it)).map(|it| it.uid().into()).collect()
    };
    let first_pods = bound(&cluster, &running);
    assert_status_shows_the_split(&cluster, "its scheduler is default-scheduler");

    // Observe.
    let mut release = Release::install_in(cluster, &chart::path(), "mode=observe");
    release.start_containers();
    let cluster = &release.cluster;
    assert_eq!(cluster.list(Kind::MUTATING_WEBHOOKS), []);
    assert_may_change_no_pod_or_workload(cluster);
    wait_until("the metrics to show the split", || {
        let metrics = release.metrics();
        metrics.contains("_split_gangs 1\n") && metrics.contains("_split_stranded_chips 16\n")
    });
    assert_status_shows_the_split(cluster, "in observe mode");
    let forger = |name, namespace| {
        let gang = Workload::bare_pods(name, SHAPE).namespace(namespace).tolerating(TPU);
        gang.pod_spec(&json!({ "schedulerName": ours::NAME }))
            .label(ours::GANG, name)
            .selector(NODE_POOL, "last")
    };
    let honest = forger("honest", "default");
    cluster.submit(&honest);
    let_pods_age();
    let observed = forger("observed", "default").annotation(ours::HOLD, FORGED_HOLD);
    cluster.submit(&observed);
    wait_until("the observer to record that it guards nothing", || {
        let record = cluster.get(Kind::LEASE, "ops/tpu-slicekeeper-scope");
        record.is_some_and(|it| it.annotation(ours::GUARDED).is_some())
    });

    // One namespace.
    release.stop_containers();
    release.cluster.add_nodes(nodes::pool("last", SHAPE));
    release.cluster.kubectl(&["label", "namespace", "default", "tpu=whole"]).success();
    release.upgrade(&[ONE_NAMESPACE]);
    let cluster = &release.cluster;
    assert_eq!(cluster.wait_whole(&honest), "last");
    cluster.wait_waiting(&observed);
    running.push(run_on_new_pool(cluster, job("inside", "default")));
    running.push(run_on_new_pool(cluster, job("outside", "legacy")));
    assert_eq!(scheduler_of(cluster, &running[2]), ours::NAME);
    assert_eq!(scheduler_of(cluster, &running[3]), "default-scheduler");
    assert_status_shows_the_split(cluster, "outside the server's namespace selector");
    let unguarded = Workload::bare_pods("unguarded", Shape::v6e("2x2")).namespace("legacy");
    let unguarded = unguarded.annotation(ours::PIN, "last-0");
    cluster.submit(&unguarded);

    // All of them.
    release.upgrade(&["--reset-then-reuse-values", EVERY_NAMESPACE]);
    let cluster = &release.cluster;
    wait_until("the forged marks to go", || {
        let pods = [&observed, &unguarded].map(|it| cluster.pods_of(it)).concat();
        pods.iter().all(|pod| ours::PROTECTED.iter().all(|key| pod.annotation(key).is_none()))
    });
    running.push(run_on_new_pool(cluster, job("late", "legacy")));
    assert_eq!(scheduler_of(cluster, &running[4]), ours::NAME);
    let later_pods = bound(cluster, &running[2..]);

    // Uninstall.
    release.stop_containers();
    let log = release.uninstall();
    assert!(log.contains("default/observed-0: names slicekeeper's scheduler"), "{log}");
    let cluster = &release.cluster;
    run_on_new_pool(cluster, job("after", "default"));
    assert_eq!(bound(cluster, &running), [first_pods, later_pods].concat());
    assert!(running.iter().all(|job| cluster.all_pods_of(job).len() == job.size));
}

#[test]
fn changing_to_observe_mode_leaves_nothing_gated_or_suspended() {
    let mut release = Release::install("mode=gates");
    let waiting = job("waiting", "default");
    release.cluster.enqueue(&waiting);
    release.stop_containers();
    let cluster = &release.cluster;
    let marks = json!({ "annotations": { ours::REQUEUED: "job/urgent" } });
    let requeued = job("requeued", "default");
    cluster.submit(&requeued.patch(&json!({ "metadata": marks, "spec": { "suspend": true } })));

    release.with_hook(|| drop(release.helm("upgrade", &["--set=mode=observe"])));
    assert!(!cluster.get(Kind::JOB, "default/requeued").unwrap().is_suspended());
    wait_until("every pod to be free", || !cluster.pods().iter().any(Object::is_gated));
    assert_eq!(cluster.list(Kind::VALIDATING_WEBHOOKS), []);
    assert_may_change_no_pod_or_workload(cluster);
}
