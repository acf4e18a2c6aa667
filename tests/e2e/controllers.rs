//! What slicekeeper relies on in Job, JobSet, LeaderWorkerSet and Kueue, without slicekeeper.
//!
//! These hold the stand-ins to the real controllers: they must pass with either.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::{
    support::{
        Cluster, Controller, Kind, Object, Owner, Workload, nodes,
        object::now,
        shape::{NODE_POOL, TPU},
        stays, wait_for, wait_until,
    },
    workloads::{SHAPE, failure_policy, job, queued},
};

const JOB_SET: &str = "jobset.sigs.k8s.io/";
const GROUP: &str = "leaderworkerset.sigs.k8s.io/";

/// One host has room for every pod, so that no gang is split.
fn start(controller: Controller) -> Cluster {
    let mut cluster = Cluster::with_controllers(&[controller]);
    cluster.start_default_scheduler();
    let mut host = nodes::pool("a", SHAPE).remove(0);
    host.resource(TPU, "400").patch(&json!({ "spec": { "taints": null } }));
    cluster.add_nodes([host]);
    cluster
}

fn wait_running(cluster: &Cluster, gangs: &[Workload]) -> Vec<Object> {
    gangs.iter().flat_map(|gang| cluster.wait_running(gang, gang.size)).collect()
}

/// The labels or annotations that have a prefix, without it. Hashes show as `#`.
fn marks(pod: &Object, field: &str, prefix: &str) -> Value {
    let all = pod["metadata"][field].as_object().unwrap().iter();
    all.filter_map(|(key, value)| {
        let is_hash = key.ends_with("-key") || key.ends_with("-hash");
        Some((key.strip_prefix(prefix)?, if is_hash { "#".into() } else { value.clone() }))
    })
    .collect()
}

/// Waits until a JobSet's gang runs with this `restart-attempt` and `job-restart-attempt`.
#[track_caller]
fn wait_attempt(cluster: &Cluster, gang: &Workload, attempts: [&str; 2]) {
    wait_until(&format!("attempt {attempts:?} of {}", gang.name), || {
        let of = |pod: &Object| {
            let labels = marks(pod, "labels", JOB_SET);
            [&labels["restart-attempt"], &labels["job-restart-attempt"]] == attempts
        };
        cluster.is_running(gang) && cluster.pods_of(gang).iter().all(of)
    });
}

#[track_caller]
fn wait_condition(cluster: &Cluster, owner: &Owner, kind: &str, status: &str) -> Value {
    wait_for(&format!("{} to have {kind}={status}", owner.name), || {
        let stored = cluster.stored(owner);
        Some(stored.condition(kind).filter(|it| it["status"] == status)?["reason"].clone())
    })
}

#[test]
fn a_failed_job_empties_before_the_restart_shows_and_only_recreate_overlaps_attempts() {
    let cluster = start(Controller::JobSet);
    let sets = [("eager", "Recreate"), ("blocking", "BlockingRecreate")].map(|(name, strategy)| {
        let policy = json!({ "failurePolicy": { "maxRestarts": 1, "restartStrategy": strategy } });
        Owner::job_set(name).replicated(&job("workers"), 2).spec(&policy)
    });
    let [eager, blocking] = &sets;
    for set in &sets {
        cluster.apply(set);
    }
    let [failing, healthy] =
        [0, 1].map(|index| wait_running(&cluster, &sets.clone().map(|it| it.gangs[index].clone())));
    let old_jobs = cluster.jobs_of(eager);

    cluster.kubelet.hold_terminating(true);
    for set in &sets {
        cluster.fail_pod(&set.gangs[0]);
    }
    wait_until("the Job to give up", || cluster.jobs_of(eager)[0].is("FailureTarget"));
    stays("neither the Job nor the JobSet shows it", 1, || {
        !cluster.jobs_of(eager)[0].is("Failed")
            && cluster.stored(eager).number("/status/restarts") == 0
    });

    cluster.kubelet.hold_terminating_only(healthy);
    cluster.kubelet.hold_terminating(false);
    wait_attempt(&cluster, &eager.gangs[0], ["1", "0"]);
    wait_until("the failed Job to go", || cluster.jobs_of(blocking).len() == 1);
    stays("no Job comes while an old one is left", 1, || cluster.jobs_of(blocking).len() == 1);
    assert!(cluster.jobs_of(eager)[1].is_terminating());
    assert_ne!(cluster.jobs_of(eager)[0].uid(), old_jobs[0].uid());
    let key = format!("{JOB_SET}job-key");
    assert_eq!(cluster.pods_of(&eager.gangs[0])[0].label(&key), failing[0].label(&key));
    assert_eq!(wait_condition(&cluster, eager, "RestartingJobSet", "True"), "DefaultFailurePolicy");

    cluster.kubelet.hold_terminating_only(Vec::new());
    for set in &sets {
        set.gangs.iter().for_each(|gang| wait_attempt(&cluster, gang, ["1", "0"]));
        assert_eq!(wait_condition(&cluster, set, "RestartingJobSet", "False"), "JobsReady");
    }
    cluster.fail_pod(&eager.gangs[0]);
    assert_eq!(wait_condition(&cluster, eager, "Failed", "True"), "ReachedMaxRestarts");
    assert_eq!(cluster.stored(eager)["status"]["terminalState"], "Failed");
    wait_until("the other Job to be deleted", || cluster.jobs_of(eager).len() == 1);
}

#[test]
fn each_action_restarts_and_counts_what_it_says() {
    let cluster = start(Controller::JobSet);
    // The attempts of the failed Job, and the restarts that count of the JobSet and of that Job.
    let cases = [
        ("RestartJobSet", ["1", "0"], [1, 0]),
        ("RestartJobSetAndIgnoreMaxRestarts", ["1", "0"], [0, 0]),
        ("RestartJob", ["0", "1"], [0, 1]),
        ("RestartJobAndIgnoreMaxRestarts", ["0", "1"], [0, 0]),
    ];
    let set = |action: &str| {
        let set = Owner::job_set(&action.to_lowercase()).replicated(&job("w").size(1), 2);
        let set = set.spec(&failure_policy(action));
        cluster.apply(&set);
        set
    };
    let (sets, doomed) = (cases.map(|(action, ..)| set(action)), set("FailJobSet"));
    for set in sets.iter().chain([&doomed]) {
        wait_running(&cluster, &set.gangs);
        cluster.fail_pod(&set.gangs[0]);
    }

    for (set, (action, attempts, counted)) in sets.iter().zip(cases) {
        wait_attempt(&cluster, &set.gangs[0], attempts);
        wait_attempt(&cluster, &set.gangs[1], [attempts[0], "0"]);
        let stored = cluster.stored(set);
        let counts = [
            "/status/restartsCountTowardsMax",
            "/status/replicatedJobsStatus/0/jobRestartsCountTowardsMax/0",
        ];
        assert_eq!(counts.map(|pointer| stored.number(pointer)), counted, "{action}");
        assert_eq!(stored.condition("RestartingJobSet").is_some(), attempts[0] == "1", "{action}");
    }
    let reason = wait_condition(&cluster, &doomed, "Failed", "True");
    assert_eq!(reason, "FailJobSetFailurePolicyAction");
}

#[test]
fn a_suspend_keeps_the_jobs_and_costs_nothing_and_one_job_cannot_be_suspended_alone() {
    let cluster = start(Controller::JobSet);
    let set = Owner::job_set("train").replicated(&job("workers"), 2);
    cluster.apply(&set);
    wait_running(&cluster, &set.gangs);
    let uids = || cluster.jobs_of(&set).iter().map(|it| it.uid().to_owned()).collect::<Vec<_>>();
    let before = uids();

    cluster.set_suspended(&set, true);
    assert_eq!(wait_condition(&cluster, &set, "Suspended", "True"), "SuspendedJobs");
    wait_until("the pods to go", || cluster.has_no_pods(&set));
    assert!(cluster.jobs_of(&set).iter().all(Object::is_suspended));
    cluster.set_suspended(&set, false);
    assert_eq!(wait_condition(&cluster, &set, "Suspended", "False"), "ResumeJobs");
    set.gangs.iter().for_each(|gang| wait_attempt(&cluster, gang, ["0", "0"]));
    assert_eq!(uids(), before);
    assert!(cluster.jobs_of(&set).iter().all(|job| job.number("/status/failed") == 0));

    cluster.patch(&cluster.jobs_of(&set)[0], &json!({ "spec": { "suspend": true } }));
    wait_until("the Job to be resumed", || !cluster.jobs_of(&set)[0].is_suspended());
}

#[test]
fn replicated_jobs_wait_for_each_other_at_first_and_after_a_suspend() {
    let cluster = start(Controller::JobSet);
    let pair = |name| Owner::job_set(name).replicated(&job("head"), 1).replicated(&job("tail"), 2);
    let sets = [
        pair("ordered").spec(&json!({ "startupPolicy": { "startupPolicyOrder": "InOrder" } })),
        pair("ready").depending_on("head", "Ready"),
        pair("complete").depending_on("head", "Complete"),
    ];
    let [ordered, ready, complete] = &sets;
    let start_slowly = |start: &dyn Fn(&Owner)| {
        cluster.kubelet.hold_starting(true);
        sets.iter().for_each(start);
        wait_until("the heads", || sets.iter().all(|it| cluster.pods_of(&it.gangs[0]).len() == 2));
        stays("no tail has a pod", 1, || cluster.pods().len() == 6);
        wait_condition(&cluster, ordered, "StartupPolicyInProgress", "True");
        cluster.kubelet.hold_starting(false);
        wait_running(&cluster, &[&ordered.gangs[..], &ready.gangs].concat());
        wait_condition(&cluster, ordered, "StartupPolicyCompleted", "True");
    };
    start_slowly(&|set| cluster.apply(set));
    for set in &sets {
        cluster.set_suspended(set, true);
    }
    wait_until("the pods to go", || cluster.pods().is_empty());
    start_slowly(&|set| cluster.set_suspended(set, false));

    assert_eq!(cluster.jobs_of(complete).len(), 1);
    wait_running(&cluster, &complete.gangs[..1]);
    cluster.finish(&complete.gangs[0]);
    let last = wait_running(&cluster, &complete.gangs[1..]).pop().unwrap();
    let mut expected = json!({
        "jobset-name": "complete", "jobset-uid": cluster.stored(complete).uid(),
        "replicatedjob-name": "tail", "replicatedjob-replicas": "2", "job-index": "1",
        "global-replicas": "3", "job-global-index": "2",
        "group-name": "default", "group-replicas": "3", "job-group-index": "2",
        "job-key": "#", "restart-attempt": "0", "job-restart-attempt": "0",
    });
    let job = &cluster.jobs_of(complete)[2];
    for (object, field) in [(job, "labels"), (job, "annotations"), (&last, "annotations")] {
        assert_eq!(marks(object, field, JOB_SET), expected);
    }
    expected["priority"] = "0".into();
    assert_eq!(marks(&last, "labels", JOB_SET), expected);
    complete.gangs[1..].iter().for_each(|gang| cluster.finish(gang));
    assert_eq!(wait_condition(&cluster, complete, "Completed", "True"), "AllJobsCompleted");
}

#[test]
fn a_group_starts_with_its_leader_and_restarts_whole_under_the_same_keys() {
    let cluster = start(Controller::LeaderWorkerSet);
    let set = Owner::leader_worker_set(&Workload::bare_pods("serve", SHAPE), 2, 2)
        .spec(&json!({ "startupPolicy": "LeaderReady" }));
    let (first, second) = set.gangs.split_at(2);
    cluster.kubelet.hold_starting(true);
    cluster.apply(&set);
    wait_until("the leaders", || cluster.pods().len() == 2);
    stays("no worker comes", 1, || cluster.pods().len() == 2);
    cluster.kubelet.hold_starting(false);

    let pods = wait_running(&cluster, second);
    for (index, pod) in pods.iter().enumerate() {
        let labels = json!({
            "name": "serve", "template-revision-hash": "#", "worker-index": index.to_string(),
            "group-index": "1", "group-key": "#",
            "subgroup-index": (index / 2).to_string(), "subgroup-key": "#",
        });
        let mut annotations =
            json!({ "size": "4", "subgroup-size": "2", "subgroup-policy-type": "LeaderWorker" });
        if index > 0 {
            annotations["leader-name"] = "serve-1".into();
            annotations["leader-requests-tpus"] = "true".into();
        }
        assert_eq!(marks(pod, "labels", GROUP), labels);
        assert_eq!(marks(pod, "annotations", GROUP), annotations);
    }
    wait_running(&cluster, first);
    let (spared, old) = (cluster.uids_of(first), cluster.uids_of(second));

    cluster.kubelet.hold_terminating(true);
    cluster.delete(&pods[3]);
    wait_until("the whole group to be deleted", || cluster.uids_of(second).is_empty());
    cluster.kubelet.hold_terminating(false);
    let keys = |pods: &[Object]| -> BTreeSet<_> {
        let of = |pod: &Object, key| pod.label(&format!("{GROUP}{key}")).unwrap().to_owned();
        pods.iter().flat_map(|pod| [of(pod, "group-key"), of(pod, "subgroup-key")]).collect()
    };
    assert_eq!(keys(&pods).len(), 3);
    assert_eq!(keys(&wait_running(&cluster, second)), keys(&pods));
    assert!(cluster.uids_of(second).is_disjoint(&old));

    cluster.patch(&set.manifest, &json!({ "spec": { "replicas": 1 } }));
    wait_until("the last group to go", || cluster.pods().len() == 4);
    assert_eq!(cluster.uids_of(first), spared);
}

#[test]
fn kueue_admits_a_job_through_a_workload_and_undoes_a_suspend() {
    let cluster = start(Controller::Kueue);
    let job = Owner::job(queued(job("job")));
    cluster.apply(&job);
    let pod = wait_running(&cluster, &job.gangs).remove(0);

    let (stored, workload) = (cluster.stored(&job), cluster.list(Kind::KUEUE_WORKLOAD).remove(0));
    assert!(workload.is_owned_by(&stored) && workload.is("Admitted"), "{workload:?}");
    assert_eq!(workload.label("kueue.x-k8s.io/job-uid"), Some(stored.uid()));
    assert_eq!(
        marks(&pod, "labels", "kueue.x-k8s.io/"),
        json!({ "podset": "main", "local-queue-name": "queue", "cluster-queue-name": "queue" })
    );
    assert_eq!(pod.annotation("kueue.x-k8s.io/workload"), Some(workload.name()));

    // Paused, the Job controller can't delete the pods in the meantime.
    cluster.controller_manager.signal("STOP");
    cluster.set_suspended(&job, true);
    wait_until("Kueue to resume it", || !cluster.stored(&job).is_suspended());
    cluster.controller_manager.signal("CONT");

    cluster.finish(&job.gangs[0]);
    let finished = wait_for("the Workload to finish", || {
        cluster.list(Kind::KUEUE_WORKLOAD).pop().filter(|it| it.is("Finished"))
    });
    assert!(finished.is("Admitted"));
}

#[test]
fn a_follower_is_made_once_its_leader_is_bound_and_goes_if_the_leader_moves() {
    let mut cluster = Cluster::with_controllers(&[Controller::JobSet]);
    cluster.start_default_scheduler();
    let set = Owner::job_set("train").replicated(&job("workers").tolerating(TPU), 1).exclusive();
    let gang = &set.gangs[0];
    cluster.apply(&set);
    wait_until("the leader", || cluster.pods().len() == 1);
    stays("no follower comes", 1, || cluster.pods().len() == 1);
    cluster.add_nodes(nodes::pools("pool", 2, SHAPE));
    let pool = cluster.wait_whole(gang);

    let [leader, follower] = <[_; 2]>::try_from(cluster.pods_of(gang)).unwrap();
    assert_eq!(follower["spec"]["nodeSelector"][NODE_POOL], pool);
    assert!(follower["spec"]["affinity"].is_null());
    for (kind, expressions) in [("podAffinity", 1), ("podAntiAffinity", 3)] {
        let term =
            format!("/spec/affinity/{kind}/requiredDuringSchedulingIgnoredDuringExecution/0");
        assert_eq!(leader.text(&format!("{term}/topologyKey")), NODE_POOL);
        let selector = leader.items(&format!("{term}/labelSelector/matchExpressions"));
        assert_eq!(selector.len(), expressions);
    }

    // Paused, the Job controller can't delete the leader when the follower fails its Job.
    cluster.controller_manager.signal("STOP");
    let host = cluster.node(leader.host().unwrap());
    cluster.patch(&host, &json!({ "metadata": { "labels": { NODE_POOL: "other" } } }));
    wait_until("the follower to be deleted", || {
        cluster.patch(&leader, &json!({ "metadata": { "annotations": { "touched": now() } } }));
        cluster.pods_of(gang).len() == 1
    });
}

/// The count lives only on the index's last pod, and the Job controller reads only tracked pods.
#[test]
fn evicting_an_untracked_pod_spends_no_retry_and_resets_its_indexs_count() {
    let cluster = start(Controller::JobSet);
    let limits = json!({ "backoffLimit": 6, "backoffLimitPerIndex": 1 });
    let job = Owner::job(job("job").size(1)).spec(&limits);
    let replacement = |old: &Object| {
        wait_for("a replacement", || {
            let mut pods = cluster.pods_of(&job.gangs[0]).into_iter();
            pods.find(|pod| pod.uid() != old.uid() && pod.phase() == "Running")
        })
    };
    let failures = "batch.kubernetes.io/job-index-failure-count";
    cluster.apply(&job);
    let first = wait_running(&cluster, &job.gangs).remove(0);
    // Long ago, so that the back-off is over.
    let ended =
        json!({ "type": "Ready", "status": "False", "lastTransitionTime": "2020-01-01T00:00:00Z" });
    cluster.patch_status(&first, &json!({ "phase": "Failed", "conditions": [ended] }));
    let second = replacement(&first);
    assert_eq!(second.annotation(failures), Some("1"));
    wait_until("the failure to count", || cluster.stored(&job).number("/status/failed") == 1);

    cluster.patch(&second, &json!({ "metadata": { "finalizers": null } }));
    cluster.evict(&second);
    assert_eq!(replacement(&second).annotation(failures), Some("0"));
    assert_eq!(cluster.stored(&job).number("/status/failed"), 1);
}
