//! How workloads, and their pods' places in them, are read.

use serde_json::{Value, json};
use slicekeeper::{
    model::{
        Change, Origin, Replica, Suspension, Time, Workload, WorkloadKey,
        names::{gke, ours},
    },
    translate::{index::Indexed, wire, workload},
};

use crate::support::object::merge;

fn patched(mut object: Value, patch: &Value) -> Value {
    merge(&mut object, patch);
    object
}

fn parsed<T: Indexed>(object: &Value) -> T {
    serde_json::from_str(&object.to_string()).unwrap()
}

fn metadata() -> Value {
    json!({"namespace": "team", "name": "w", "uid": "u", "resourceVersion": "7"})
}

fn controlled_by(kind: &str) -> Value {
    let owner = json!({"kind": kind, "name": "p", "uid": "parent", "controller": true});
    json!({"metadata": {"ownerReferences": [owner]}})
}

fn annotated(key: &str, value: &str) -> Value {
    json!({"metadata": {"annotations": {key: value}}})
}

fn holding(conditions: &[&str]) -> Value {
    let conditions: Vec<_> =
        conditions.iter().map(|it| json!({"type": it, "status": "True"})).collect();
    json!({"status": {"conditions": conditions}})
}

/// A pod with four chips: `2x2` is one host, and `4x4` four.
fn pod(topology: &str) -> Value {
    let container = json!({"resources": {"limits": {"google.com/tpu": 4}}});
    let spec = json!({"containers": [container], "nodeSelector": {gke::TOPOLOGY: topology}});
    json!({"metadata": metadata(), "spec": spec})
}

fn job() -> Value {
    json!({"metadata": metadata(), "spec": {"template": pod("4x4")}})
}

fn replicated(name: &str, pod: &Value, replicas: i32, pods: u32) -> Value {
    let job = json!({"spec": {"parallelism": pods, "template": pod}});
    json!({"name": name, "replicas": replicas, "template": job})
}

fn job_set(jobs: &[Value]) -> Value {
    json!({"metadata": metadata(), "spec": {"replicatedJobs": jobs}})
}

fn workload_of<T: Indexed>(object: &Value) -> Option<Workload> {
    let Change::Owner(_, owner) = parsed::<T>(object).applied() else { panic!("not an owner") };
    owner?.workload.map(|workload| *workload)
}

fn origin(pod: &Value) -> Origin {
    workload::worker(&parsed(pod)).unwrap().origin
}

fn labelled(pod: Value, domain: &str, labels: &[(&str, &str)]) -> Value {
    labels.iter().fold(pod, |pod, (key, value)| {
        patched(pod, &json!({"metadata": {"labels": {format!("{domain}/{key}"): value}}}))
    })
}

#[test]
fn a_suspension_is_ours_only_with_our_mark() {
    for (suspend, mark, expected) in [
        (false, json!({}), Suspension::None),
        (true, json!({}), Suspension::Others),
        (true, annotated(ours::REQUEUED, "why"), Suspension::Ours("why".into())),
        (false, annotated(ours::REQUEUED, "why"), Suspension::Undone),
    ] {
        let job = patched(patched(job(), &mark), &json!({"spec": {"suspend": suspend}}));
        let job = workload_of::<wire::Workload>(&job).unwrap();
        assert_eq!((&*job.key, &*job.version, job.suspension), ("team/u", "7", expected));
    }
}

#[test]
fn a_job_tells_when_it_started() {
    let job = patched(job(), &json!({"status": {"startTime": "1970-01-01T00:00:05Z"}}));
    let Change::Owner(_, owner) = parsed::<wire::Workload>(&job).applied() else { panic!() };
    assert_eq!(owner.unwrap().started, Some(Time(5_000)));
}

#[test]
fn what_has_ended_or_is_run_by_others_is_no_workload() {
    let set = job_set(&[replicated("a", &pod("4x4"), 1, 4)]);
    let foreign = json!({"spec": {"managedBy": "kueue.x-k8s.io/multikueue"}});
    let deleted = json!({"metadata": {"deletionTimestamp": "2026-01-01T00:00:00Z"}});
    for patch in [&foreign, &deleted, &controlled_by("JobSet"), &json!({"spec": {"replicas": 4}})] {
        assert_eq!(workload_of::<wire::Workload>(&patched(job(), patch)), None, "{patch}");
    }
    for patch in [
        foreign,
        deleted,
        holding(&["Completed"]),
        holding(&["Failed"]),
        json!({"status": {"terminalState": "Failed"}}),
        job_set(&[replicated("cpu", &json!({}), 1, 1)]),
        // It can't be read, which must not fail the watch.
        job_set(&[replicated("a", &pod("4x4"), -1, 4)]),
    ] {
        assert_eq!(workload_of::<wire::JobSet>(&patched(set.clone(), &patch)), None, "{patch}");
    }
    assert!(workload_of::<wire::JobSet>(&set).unwrap().can_suspend);
    let trained = workload_of::<wire::JobSet>(&patched(set, &controlled_by("TrainJob"))).unwrap();
    assert!(!trained.can_suspend);
}

#[test]
fn parts_are_the_jobs_that_start_together() {
    let replicated_jobs = |jobs: &[Value]| -> Vec<_> {
        let replicated_jobs = workload_of::<wire::JobSet>(&job_set(jobs)).unwrap().replicated_jobs;
        replicated_jobs.iter().map(|part| format!("{} {}", part.name, part.slices)).collect()
    };
    let after = |name, other: &str, status: &str| {
        let dependency = json!({"dependsOn": [{"name": other, "status": status}]});
        patched(replicated(name, &pod("4x4"), 1, 4), &dependency)
    };
    let with = |topology, key, value| patched(pod(topology), &annotated(key, value));
    let jobs = [
        replicated("wide", &pod("4x4"), 3, 8),
        replicated("cpu", &json!({}), 1, 1),
        replicated("single", &pod("2x2"), 2, 1),
        replicated("shapeless", &with("", ours::ALL_OR_NOTHING, "true"), 2, 4),
        replicated("apart", &with("4x4", ours::ALL_OR_NOTHING, "false"), 2, 4),
        after("late", "cpu", "Complete"),
        after("later", "late", "Ready"),
        after("next", "cpu", "Ready"),
        replicated("joined", &with("2x2", ours::ALL_OR_NOTHING, "true"), 2, 1),
        replicated("elastic", &with("4x4", ours::MIN_SLICES, "2"), 5, 4),
    ];
    assert_eq!(replicated_jobs(&jobs), ["wide 6", "next 1", "joined 2", "elastic 2"]);
    assert!(replicated_jobs(&jobs[..7]).is_empty());
}

#[test]
fn replicas_beyond_min_slices_stay_in_their_group() {
    let labels = [
        ("jobset-name", "w"),
        ("jobset-uid", "set"),
        ("replicatedjob-name", "a"),
        ("replicatedjob-replicas", "4"),
        ("restart-attempt", "5"),
        ("job-index", "3"),
    ];
    let pod = labelled(pod("4x4"), "jobset.sigs.k8s.io", &labels);
    for (fewest, count) in [("2", 2), ("9", 4), ("0", 4)] {
        let origin = origin(&patched(pod.clone(), &annotated(ours::MIN_SLICES, fewest)));
        assert_eq!(&*origin.group, "jobset:w/set/a/5 team  4x4 4");
        assert_eq!(origin.replica, Some(Replica { index: 3, count, together: Some(true) }));
        assert_eq!(
            origin.workload_key,
            Some(WorkloadKey { workload: "team/set".into(), index: 0 })
        );
        assert_eq!((origin.replicated_job.as_deref(), origin.attempt), (Some("a"), 5));
    }
    assert_eq!(origin(&labelled(pod, "slicekeeper.io", &[("gang", "g")])).workload_key, None);
}

#[test]
fn the_subgroups_of_a_leader_worker_group_are_its_replicas() {
    let group = json!({"workerTemplate": pod("4x4")});
    let set =
        json!({"metadata": metadata(), "spec": {"replicas": 3, "leaderWorkerTemplate": group}});
    let set = workload_of::<wire::LeaderWorkerSet>(&set).unwrap();
    assert_eq!((&*set.key, set.workload_keys, set.can_suspend), ("team/lws/w", 3, false));

    let labels = [
        ("name", "w"),
        ("group-index", "2"),
        ("group-key", "group"),
        ("subgroup-key", "sub"),
        ("subgroup-index", "1"),
        ("subgroup-size", "4"),
        ("size", "9"),
    ];
    let pod = labelled(pod("4x4"), "leaderworkerset.sigs.k8s.io", &labels);
    let together = origin(&pod);
    assert_eq!((&*together.group, together.size), ("lws:group team  4x4 4", Some(4)));
    assert_eq!(together.replica, Some(Replica { index: 1, count: 2, together: Some(true) }));
    assert_eq!(together.workload_key, Some(WorkloadKey { workload: set.key, index: 2 }));
    let apart = origin(&patched(pod, &annotated(ours::ALL_OR_NOTHING, "false")));
    assert_eq!((&*apart.group, apart.replica), ("lws:sub team  4x4 4", None));
}

#[test]
fn a_lone_pod_that_failed_matters_to_its_job() {
    let ended = |owner, phase: &str, reason: &str| {
        let status = json!({"status": {"phase": phase, "reason": reason}});
        parsed::<wire::Pod>(&patched(patched(pod("2x2"), &controlled_by(owner)), &status))
    };
    assert!(workload::read(&ended("Job", "Failed", "")).is_some());
    assert!(workload::read(&ended("Job", "Succeeded", "")).is_none());
    assert!(workload::read(&ended("ReplicaSet", "Failed", "")).is_none());
    let rejected =
        |reason| workload::worker(&ended("Job", "Failed", reason)).unwrap().rejection.is_some();
    let reasons = ["UnexpectedAdmissionError", "OutOfgoogle.com/tpu", "Evicted"];
    assert_eq!(reasons.map(rejected), [true, true, false]);
}

#[test]
fn kueue_names_owners_while_it_admits_them() {
    let owners_of = |template: Value, conditions: &[&str]| {
        let object = json!({"metadata": metadata(), "spec": {"podSets": [{"template": template}]}});
        let object = patched(object, &controlled_by("Job"));
        let object: wire::KueueWorkload = parsed(&patched(object, &holding(conditions)));
        let Change::Admission(_, owners) = object.applied() else { panic!("not an admission") };
        owners
    };
    assert_eq!(owners_of(json!({}), &["Admitted"]), None, "it asks for no chips");
    let owners = |conditions| owners_of(pod("4x4"), conditions);
    assert_eq!(owners(&["Admitted"]), Some(vec!["team/parent".into(), "team/workload/w".into()]));
    assert_eq!(owners(&["QuotaReserved"]), None);
    assert_eq!(owners(&["Admitted", "Finished"]), None);
}

#[test]
fn kueues_group_annotation_wins_over_its_label() {
    let pod = labelled(pod("4x4"), "kueue.x-k8s.io", &[("pod-group-name", "label")]);
    assert_eq!(&*origin(&pod).workload, "podgroup/label");
    let pod = patched(pod, &annotated("kueue.x-k8s.io/pod-group-name", "annotation"));
    assert_eq!(&*origin(&pod).workload, "podgroup/annotation");
}
