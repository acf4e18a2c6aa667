//! The webhooks, as the API server calls them under the chart's rules.

use serde_json::json;

use crate::support::{
    Cluster, Kind, Mode, Object, Shape, Workload, controllers, in_both_modes, shape::TPU,
};

in_both_modes!(tpu_pods_are_prepared_and_others_left_alone);

const SHAPE: Shape = Shape::v6e("4x4");

fn is_untouched(pod: &Object) -> bool {
    pod["spec"]["schedulerName"] == "default-scheduler"
        && !pod.is_gated()
        && pod["spec"]["containers"][0]["env"].is_null()
}

fn tpu_pods_are_prepared_and_others_left_alone(mode: Mode) {
    let cluster = Cluster::start(mode);
    let tpu = Workload::bare_pods("tpu", SHAPE);
    for spelling in [json!(4), json!("4000m"), json!("+4"), json!("4e0")] {
        let pod = cluster.dry_run(&tpu.clone().limit(TPU, spelling).pod(0)).unwrap();
        let env = json!([{ "name": "TPU_ACCELERATOR_TYPE", "value": "v6e-16" }]);
        assert_eq!(pod["spec"]["containers"][0]["env"], env);
        assert_eq!(pod.items("/spec/tolerations").iter().filter(|it| it["key"] == TPU).count(), 1);
        let route = (pod.text("/spec/schedulerName"), pod.text("/spec/schedulingGates/0/name"));
        match mode {
            Mode::Extender => assert_eq!(route, ("slicekeeper", "")),
            Mode::Gates => assert_eq!(route, ("default-scheduler", "slicekeeper.io/placement")),
        }
    }

    cluster.create_namespace("free", &json!({ "slicekeeper.io/ignore": "true" }));
    for other in [
        Workload::cpu_pod("web", "1"),
        tpu.clone().limit(TPU, 0),
        tpu.clone().label("slicekeeper.io/ignore", "true"),
        tpu.clone().namespace("free"),
        tpu.namespace("kube-system"),
    ] {
        assert!(is_untouched(&cluster.dry_run(&other.pod(0)).unwrap()), "{other:?}");
    }
}

#[test]
fn a_partial_request_is_refused_at_kubectl_apply() {
    let cluster = Cluster::start(Mode::Extender);
    let partial = |build: fn(&str, Shape) -> Workload| build("half", SHAPE).limit(TPU, 2);
    for manifest in [
        partial(Workload::bare_pods).pod(0),
        partial(Workload::job).manifest().unwrap(),
        partial(Workload::stateful_set).manifest().unwrap(),
        partial(Workload::deployment).manifest().unwrap(),
    ] {
        let file = cluster.folder.write("half.json", manifest.to_string());
        let error = cluster.kubectl(&["apply", "--filename", &file]).failure();
        assert!(error.contains("denied the request") && error.contains(TPU), "{error}");
    }
}

#[test]
fn kinds_without_a_pod_template_reach_the_webhook_too() {
    let cluster = Cluster::start(Mode::Gates);
    let trainer = json!({ "trainer": { "resourcesPerNode": { "limits": { TPU: 3 } } } });
    let workers = json!({ "workers": [{ "type": "ct6e-standard-4t", "topology": "3x5" }] });
    for (kind, spec, field) in [
        (Kind("trainer.kubeflow.org/v1alpha1", "TrainJob"), trainer, "resourcesPerNode"),
        (Kind("pathways-job.pathways.domain/v1", "PathwaysJob"), workers, "workers[0].topology"),
    ] {
        controllers::define(&cluster, kind);
        let metadata = json!({ "name": "wrong", "namespace": "default" });
        let object =
            json!({ "apiVersion": kind.0, "kind": kind.1, "metadata": metadata, "spec": spec });
        let objections = cluster.objections(&object);
        assert!(objections.iter().any(|it| it.contains(field)), "{objections:?}");
    }
}

#[test]
fn audit_admits_a_partial_request_with_a_warning() {
    let cluster = Cluster::with_flags(Mode::Extender, &["--audit"]);
    let pod = Workload::bare_pods("half", SHAPE).limit(TPU, 2).pod(0);
    assert!(cluster.objections(&pod).iter().any(|warning| warning.contains(TPU)));
    cluster.create(&pod);
}
