//! `/validate` on the kinds that hold pod templates.

use serde_json::{Value, json};
use slicekeeper::{
    admission::{Rules, templates},
    model::names::{gke, ours},
};

use crate::review::{V6E, annotated, pod, updated, validated, with};

fn object(version: &str, kind: &str, spec: &Value) -> Value {
    json!({"apiVersion": version, "kind": kind, "metadata": {"name": "w"}, "spec": spec})
}

fn job(template: &Value, pods: u32) -> Value {
    object("batch/v1", "Job", &json!({"parallelism": pods, "template": template}))
}

fn deployment(template: &Value, pods: u32, strategy: &Value) -> Value {
    object(
        "apps/v1",
        "Deployment",
        &json!({"replicas": pods, "strategy": strategy, "template": template}),
    )
}

fn leader_worker_set(leader: &Value, worker: &Value, size: u32) -> Value {
    let group = json!({"size": size, "leaderTemplate": leader, "workerTemplate": worker});
    let spec = json!({"replicas": 3, "leaderWorkerTemplate": group});
    object("leaderworkerset.x-k8s.io/v1", "LeaderWorkerSet", &spec)
}

/// Each kind with `pods` workers in a replica, its template's path and its replicas.
fn every_kind(template: &Value, pods: u32) -> Vec<(Value, String, u32)> {
    let job = job(template, pods);
    let cpu = json!({"spec": {"containers": [{"name": "cpu"}]}});
    let group = json!({"replicas": 3, "numOfHosts": pods, "template": template});
    let ray = json!({"headGroupSpec": {"template": cpu}, "workerGroupSpecs": [group]});
    let in_ray = |field| format!("spec{field}.workerGroupSpecs[0].template");
    let jobs = json!({"replicatedJobs": [{"replicas": 3, "template": {"spec": job["spec"]}}]});
    let cron = json!({"jobTemplate": {"spec": job["spec"]}});
    let set = json!({"replicas": pods, "template": template});
    let worker = "spec.leaderWorkerTemplate.workerTemplate";
    vec![
        (job, "spec.template".into(), 1),
        (object("batch/v1", "CronJob", &cron), "spec.jobTemplate.spec.template".into(), 1),
        (deployment(template, pods, &json!({"type": "Recreate"})), "spec.template".into(), 1),
        (object("apps/v1", "StatefulSet", &set), "spec.template".into(), 1),
        (
            object("jobset.x-k8s.io/v1alpha2", "JobSet", &jobs),
            "spec.replicatedJobs[0].template.spec.template".into(),
            3,
        ),
        (leader_worker_set(&Value::Null, template, pods), worker.into(), 3),
        (leader_worker_set(&cpu, template, pods + 1), worker.into(), 3),
        (object("ray.io/v1", "RayCluster", &ray), in_ray(""), 3),
        (
            object("ray.io/v1", "RayJob", &json!({"rayClusterSpec": ray})),
            in_ray(".rayClusterSpec"),
            3,
        ),
        (
            object("ray.io/v1", "RayService", &json!({"rayClusterConfig": ray})),
            in_ray(".rayClusterConfig"),
            3,
        ),
    ]
}

#[test]
fn templates_come_with_their_path_workers_and_replicas() {
    let rules = Rules::default();
    for (object, path, replicas) in every_kind(&pod(V6E, "4x4", 4), 8) {
        let found = templates(&object).unwrap();
        let found = found.iter().filter(|template| template.asks_for_chips());
        let found: Vec<_> = found.map(|t| (&t.path, t.workers, t.replicas)).collect();
        assert_eq!(found, [(&path, 8, replicas)]);
        // Eight hosts are two of these slices, and one Ray replica is meant for one.
        let verdict = if path.contains("workerGroupSpecs") { "warned" } else { "allowed" };
        assert_eq!(validated(&rules, &object).verdict, verdict, "{object}");
    }
}

#[test]
fn a_wrong_template_is_refused_by_its_full_path() {
    let rules = Rules::default();
    let other =
        object("example.com/v1", "Trainer", &json!({"roles": [{"pod": pod(V6E, "4x4", 2)}]}));
    let mut objects = every_kind(&pod(V6E, "4x4", 2), 4);
    objects.push((other, "spec.roles[0].pod".into(), 1));
    for (object, path, _) in objects {
        let answer = validated(&rules, &object);
        assert_eq!(answer.verdict, "refused");
        assert!(answer.text.starts_with(&format!("{path}.spec.containers[0].")), "{}", answer.text);
    }
}

#[test]
fn workloads_that_will_waste_or_wait_get_a_warning() {
    let rules = Rules::default();
    let four = pod(V6E, "4x4", 4);
    let patient = annotated(four.clone(), ours::MAX_WAIT, "1h");
    let mut objects: Vec<_> = every_kind(&four, 6).into_iter().map(|(object, ..)| object).collect();
    objects.extend([
        with(job(&four, 4), &json!({"spec": {"completions": 3}})),
        leader_worker_set(&four, &four, 5),
        deployment(&four, 4, &Value::Null),
        deployment(&four, 8, &json!({"rollingUpdate": {"maxSurge": 0, "maxUnavailable": 3}})),
        deployment(&patient, 4, &json!({"type": "Recreate"})),
        object("apps/v1", "StatefulSet", &json!({"replicas": 4, "template": patient})),
        annotated(job(&four, 4), ours::MAX_RUN, "1h"),
    ]);
    let lines = objects.iter().map(|object| {
        let answer = validated(&rules, object);
        assert_eq!(answer.verdict, "warned", "{object}");
        format!("{}: {}", object["kind"].as_str().unwrap(), answer.text)
    });
    insta::assert_snapshot!(lines.collect::<Vec<_>>().join("\n"));
}

#[test]
fn sound_workloads_get_none() {
    let rules = Rules::default();
    let four = pod(V6E, "4x4", 4);
    let owned = json!({"metadata": {"ownerReferences": [{"kind": "Pod", "controller": true}]}});
    for object in [
        job(&annotated(four.clone(), ours::MAX_WAIT, "1h"), 4),
        job(&pod(V6E, "", 4), 3),
        leader_worker_set(&four, &four, 4),
        deployment(&pod(V6E, "2x2", 4), 3, &Value::Null),
        deployment(&four, 0, &Value::Null),
        deployment(&four, 4, &json!({"rollingUpdate": {"maxUnavailable": "100%"}})),
        with(object("apps/v1", "StatefulSet", &json!({"replicas": 3, "template": four})), &owned),
    ] {
        assert_eq!(validated(&rules, &object).text, "", "{object}");
    }
}

#[test]
fn an_update_is_refused_only_if_it_changes_the_demand() {
    let rules = Rules::default();
    let wrong = pod(V6E, "4x4", 2);
    let stored = job(&annotated(wrong.clone(), gke::SKIP_CHECK, "true"), 4);
    for (new, verdict) in [
        (with(job(&wrong, 0), &json!({"spec": {"suspend": true}})), "warned"),
        (job(&pod(V6E, "4x4", "2000m"), 4), "warned"),
        (job(&pod(V6E, "4x4", 4), 4), "allowed"),
        (job(&pod(V6E, "4x4", 3), 4), "refused"),
        (job(&pod(V6E, "8x8", 2), 4), "refused"),
    ] {
        assert_eq!(updated(&rules, &stored, &new, "user").verdict, verdict, "{new}");
    }
}

#[test]
fn a_bad_min_slices_is_refused_with_the_fix() {
    for (fewest, together, fix) in [
        ("1", "true", None),
        ("3", "true", None),
        ("4", "true", Some(r#"write at most "3""#)),
        ("0", "true", Some("a whole number from 1")),
        ("-1", "true", Some("a whole number from 1")),
        ("1.5", "true", Some("a whole number from 1")),
        ("", "true", Some("a whole number from 1")),
        ("2", "false", Some("remove one of the two")),
    ] {
        let annotations = json!({ours::MIN_SLICES: fewest, ours::ALL_OR_NOTHING: together});
        let container = json!({"resources": {"limits": {"google.com/tpu": 4}}});
        let pod =
            json!({"metadata": {"annotations": annotations}, "spec": {"containers": [container]}});
        let jobs = json!({"replicatedJobs": [{"replicas": 3, "template": job(&pod, 1)}]});
        let set = object("jobset.x-k8s.io/v1alpha2", "JobSet", &jobs);
        let findings = Rules::default().findings(&templates(&set).unwrap()[0]);
        assert_eq!(findings.len(), usize::from(fix.is_some()), "{fewest}: {findings:?}");
        for (finding, fix) in findings.iter().zip(fix) {
            assert!(finding.refuses() && finding.to_string().contains(fix), "{finding}");
            assert!(
                finding.field.ends_with("template.metadata.annotations[slicekeeper.io/min-slices]")
            );
        }
    }
}
