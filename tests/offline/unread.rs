//! No object that asks for TPUs passes in silence: the kinds without a pod template, and the
//! requests that `check` can't read.

use serde_json::{Value, json};
use slicekeeper::{
    admission::Rules,
    model::names::{TPU, gke, ours},
};

use crate::{
    program::run,
    review::{ACCELERATOR, TOPOLOGY, V6E, annotated, pod, selecting, validated, with},
    support::docs,
};

fn object(version: &str, kind: &str, spec: &Value) -> Value {
    json!({"apiVersion": version, "kind": kind, "metadata": {"name": "w"}, "spec": spec})
}

fn train_job(chips: u32, nodes: u32, patches: &Value) -> Value {
    let trainer = json!({"numNodes": nodes, "resourcesPerNode": {"limits": {TPU: chips}}});
    let spec = with(json!({"runtimeRef": {"name": "jax"}, "trainer": trainer}), patches);
    object("trainer.kubeflow.org/v1alpha1", "TrainJob", &spec)
}

/// A patch that selects a shape, in each form that Trainer has had, and the path of its selector.
fn every_patch(job: &str, topology: &str) -> [(Value, &'static str); 3] {
    let spec = json!({"nodeSelector": {ACCELERATOR: V6E, TOPOLOGY: topology}});
    let targets = json!({"targetJobs": [{"name": job}]});
    let jobs = json!([{"name": job, "template": {"spec": {"template": {"spec": spec}}}}]);
    let runtime = json!({"trainingRuntimeSpec": {"template": {"spec": {"replicatedJobs": jobs}}}});
    [
        (json!({"podSpecOverrides": [with(spec.clone(), &targets)]}), "spec.podSpecOverrides[0]"),
        (
            json!({"podTemplateOverrides": [with(json!({"spec": spec}), &targets)]}),
            "spec.podTemplateOverrides[0].spec",
        ),
        (
            json!({"runtimePatches": [runtime]}),
            "spec.runtimePatches[0].trainingRuntimeSpec.template.spec.replicatedJobs[0].template.\
             spec.template.spec",
        ),
    ]
}

fn pathways_job(machine: &str, topology: &str) -> Value {
    let workers = json!([{"type": machine, "topology": topology, "numSlices": 2}]);
    let spec = json!({"workers": workers, "controller": {"deploymentMode": "default"}});
    object("pathways-job.pathways.domain/v1", "PathwaysJob", &spec)
}

/// What `check` finds, each as `severity rule field`.
fn checked(object: &Value) -> Vec<String> {
    let report = run(&["check", "-o", "json"], object.to_string()).json();
    assert_eq!(report["errors"], json!([]), "{object}");
    let findings = report["objects"][0]["findings"].as_array().into_iter().flatten();
    let words =
        |it: &Value| ["severity", "rule", "field"].map(|key| it[key].as_str().unwrap()).join(" ");
    findings.map(words).collect()
}

/// The same, where the webhook must say as much.
#[track_caller]
fn assert_judged(object: &Value, expected: &[String]) {
    assert_eq!(checked(object), expected, "{object}");
    let answer = validated(&Rules::default(), object);
    let fields: Vec<_> = answer.text.lines().filter_map(|it| it.split(": ").next()).collect();
    let named: Vec<_> = expected.iter().filter_map(|it| it.rsplit(' ').next()).collect();
    assert_eq!(fields, named);
    assert_eq!(answer.verdict == "refused", expected.iter().any(|it| it.starts_with("refusal")));
}

#[test]
fn a_train_job_is_judged_by_its_trainer_and_its_patches() {
    let chips = format!("spec.trainer.resourcesPerNode.limits[{TPU}]");
    // On TPU7x, the runtime could give the fourth chip to another container.
    assert_judged(&train_job(3, 4, &json!({})), &[format!("warning whole-host {chips}")]);
    for (patch, _) in every_patch("node", "4x4") {
        assert_judged(&train_job(4, 4, &patch), &[]);
        assert_judged(&train_job(3, 4, &patch), &[format!("refusal whole-host {chips}")]);
        let short = "warning worker-count spec.trainer.numNodes".to_owned();
        assert_judged(&train_job(4, 3, &patch), &[short]);
    }
    for (patch, path) in every_patch("node", "3x5") {
        let fault = format!("refusal topology {path}.nodeSelector[{TOPOLOGY}]");
        assert_judged(&train_job(4, 4, &patch), &[fault]);
    }
    for (patch, _) in every_patch("dataset-initializer", "3x5") {
        assert_judged(&train_job(4, 4, &patch), &[]);
    }
}

#[test]
fn the_last_patch_of_a_train_job_counts() {
    let patched = |topologies: [&str; 2]| {
        let patches =
            topologies.map(|it| every_patch("node", it)[0].0["podSpecOverrides"][0].clone());
        train_job(4, 4, &json!({"podSpecOverrides": patches}))
    };
    assert_judged(&patched(["3x5", "4x4"]), &[]);
    let fault = format!("refusal topology spec.podSpecOverrides[1].nodeSelector[{TOPOLOGY}]");
    assert_judged(&patched(["4x4", "3x5"]), &[fault]);
}

#[test]
fn a_pathways_job_is_judged_by_its_machine_type_and_topology() {
    for (machine, topology, expected) in [
        ("ct6e-standard-4t", "4x4", None),
        ("ct5lp-hightpu-8t", "2x4", None),
        ("tpu7x-standard-4t", "4x4x8", None),
        ("ct6e-standard-4t", "3x5", Some("refusal topology spec.workers[0].topology")),
        ("ct6e-standard-8t", "4x4", Some("refusal whole-host spec.workers[0].type")),
    ] {
        let expected = Vec::from_iter(expected.map(str::to_owned));
        assert_judged(&pathways_job(machine, topology), &expected);
    }
}

#[test]
fn the_pathways_job_of_the_docs_is_admitted() {
    let outcome = run(&["check"], docs::example("xpk-and-pathways.md", "kind: PathwaysJob"));
    assert!(
        outcome.stdout.contains("1 with TPUs: 0 refused, 0 with warnings"),
        "{}",
        outcome.stdout
    );
}

#[test]
fn the_slice_annotation_wants_a_topology_selector_beside_it() {
    let alone = annotated(pod("tpu7x", "", 4), gke::SLICE_TOPOLOGY, "4x4x8");
    let warning =
        format!("warning topology-selector metadata.annotations[{}]", gke::SLICE_TOPOLOGY);
    assert_judged(&alone, &[warning]);
    assert_judged(&selecting(alone.clone(), TOPOLOGY, "4x4x8"), &[]);
    assert_judged(&selecting(alone.clone(), "cloud.google.com/compute-class", "big"), &[]);
    assert_judged(&annotated(alone, gke::SKIP_CHECK, "true"), &[]);
}

#[test]
fn what_check_cannot_read_gets_a_warning() {
    let four = pod(V6E, "4x4", 4);
    let job = |version, kind| object(version, kind, &json!({"parallelism": 4, "template": four}));
    let asking =
        |resources: Value| object("v1", "Pod", &json!({"containers": [{"resources": resources}]}));
    let claims = json!({"containers": [{"name": "a"}], "resourceClaims": [{"name": "tpus"}]});
    let request = json!({"name": "a", "exactly": {"deviceClassName": "tpu.google.com"}});
    let [(selector, _), ..] = every_patch("node", "4x4");
    let objects = [
        job("batch/v1", "Jbo"),
        job("batch/v1", "job"),
        job("v1", "Job"),
        with(pathways_job("ct6e-standard-4t", "4x4"), &json!({"kind": "Pathways"})),
        with(train_job(4, 4, &json!({})), &json!({"kind": "Trainjob"})),
        object("batch.volcano.sh/v1alpha1", "Job", &json!({"tasks": [{"template": four}]})),
        object("example.com/v1", "Model", &json!({"resources": {TPU: "4"}})),
        object("example.com/v1", "Release", &json!({"values": {"limits": {TPU: 4}}})),
        object("batch/v1", "Job", &json!({"templates": four})),
        asking(json!({"limit": {TPU: 4}})),
        asking(json!({"limits": {"google.com/TPU": 4}})),
        pathways_job("ct6e-standard-4", "4x4"),
        train_job(0, 4, &selector),
        object("v1", "Pod", &claims),
        object("batch/v1", "Job", &json!({"template": {"spec": claims}})),
        object("resource.k8s.io/v1", "ResourceClaim", &json!({"devices": {"requests": [request]}})),
    ];
    let outcome = run(&["check"], objects.map(|it| it.to_string()).join("\n"));
    assert_eq!(outcome.code, 0);
    assert!(outcome.stdout.contains("16 checked, 16 with TPUs: 0 refused, 16 with warnings"));
    insta::assert_snapshot!(outcome.stdout);
}

#[test]
fn what_only_mentions_tpus_gets_none() {
    let selector = json!({TPU: "present", ACCELERATOR: V6E});
    let daemon = json!({"nodeSelector": selector, "containers": [{"resources": {"limits": {TPU: 0, "a.io/output": 1}}}]});
    let opted_out = json!({"metadata": {"labels": {ours::IGNORE: "true"}}});
    let runtime = json!({"template": {"spec": {"replicatedJobs": [{"template": {"spec": {"template": pod(V6E, "4x4", 4)}}}]}}});
    for object in [
        object("v1", "ResourceQuota", &json!({"hard": {"requests.google.com/tpu": 8, TPU: 8}})),
        object("v1", "LimitRange", &json!({"limits": [{"max": {TPU: 4}}]})),
        with(object("example.com/v1", "Pool", &json!({})), &json!({"status": {"free": {TPU: 4}}})),
        object("apps/v1", "DaemonSet", &json!({"template": {"spec": daemon}})),
        with(object("v1", "Pod", &json!({"resourceClaims": [{"name": "a"}]})), &opted_out),
        object("trainer.kubeflow.org/v1alpha1", "ClusterTrainingRuntime", &runtime),
        train_job(0, 4, &json!({})),
    ] {
        assert_eq!(checked(&object), [""; 0], "{object}");
    }
}
