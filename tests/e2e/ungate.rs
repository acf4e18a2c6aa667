//! `slicekeeper ungate`.

use serde_json::{Value, json};
use slicekeeper::model::names::{
    JOB_TRACKING,
    ours::{GATE, REQUEUED, UNTRACKED},
};

use crate::support::{Cluster, Kind, Shape, Workload};

fn gated(name: &str, gates: &[&str]) -> Workload {
    let gates: Vec<_> = gates.iter().map(|name| json!({ "name": name })).collect();
    Workload::cpu_pod(name, "1").pod_spec(&json!({ "schedulingGates": gates }))
}

fn gates(cluster: &Cluster, pod: &str) -> Value {
    cluster.get(Kind::POD, pod).unwrap()["spec"]["schedulingGates"].clone()
}

#[test]
fn lifts_only_our_gate_on_every_page_and_lists_what_it_cannot_free() {
    let cluster = Cluster::bare();
    // More than a page, so that the pods that matter come on the second.
    let filler = Workload::cpu_pod("a", "1");
    cluster.create_all(&(0..501).map(|index| filler.pod(index)).collect::<Vec<_>>());
    let ours =
        Workload::cpu_pod("stranded", "1").pod_spec(&json!({"schedulerName": "slicekeeper"}));
    cluster.create_all(&[
        gated("both", &["example.com/quota", GATE]).pod(0),
        gated("theirs", &["example.com/quota"]).pod(0),
        gated("ours", &[GATE]).namespace("kube-public").pod(0),
        ours.pod(0),
        ours.pod_spec(&json!({ "nodeName": "gone" })).pod(1),
    ]);

    let plan = cluster.slicekeeper(&["ungate", "--dry-run", "-o", "json"]).success();
    let pod = |namespace, name| json!({ "namespace": namespace, "name": name });
    let expected = json!({
        "dryRun": true,
        "ungated": [pod("default", "both-0"), pod("kube-public", "ours-0")],
        "failed": [],
        "toRecreate": [pod("default", "stranded-0")],
    });
    assert_eq!(serde_json::from_str::<Value>(&plan).unwrap(), expected);

    let one_namespace = cluster.slicekeeper(&["ungate", "-n", "kube-public"]).success();
    assert_eq!(one_namespace, "kube-public/ours-0: ungated\n");
    assert_eq!(gates(&cluster, "kube-public/ours-0"), Value::Null);

    let rest = cluster.slicekeeper(&["ungate"]).success();
    assert!(rest.starts_with("default/both-0: ungated\ndefault/stranded-0: names"), "{rest}");
    for pod in ["default/both-0", "default/theirs-0"] {
        assert_eq!(gates(&cluster, pod), json!([{ "name": "example.com/quota" }]));
    }
}

#[test]
fn undoes_a_stop_that_the_server_left_unfinished() {
    let cluster = Cluster::bare();
    let trainer = Kind("trainer.kubeflow.org/v1alpha1", "TrainJob");
    let schema = json!({ "openAPIV3Schema": { "type": "object", "x-kubernetes-preserve-unknown-fields": true } });
    cluster.create_crd(&json!({
        "apiVersion": Kind::CRD.0,
        "kind": Kind::CRD.1,
        "metadata": { "name": "trainjobs.trainer.kubeflow.org" },
        "spec": {
            "group": "trainer.kubeflow.org",
            "scope": "Namespaced",
            "names": { "kind": trainer.1, "plural": "trainjobs" },
            "versions": [{ "name": "v1alpha1", "served": true, "storage": true, "schema": schema }],
        },
    }));
    for (name, annotations) in [("ours", json!({ REQUEUED: "preempted" })), ("theirs", json!({}))] {
        let metadata = json!({ "name": name, "namespace": "default", "annotations": annotations });
        cluster.create(&json!({ "apiVersion": trainer.0, "kind": trainer.1, "metadata": metadata, "spec": { "suspend": true } }));
    }
    let kept = json!({ "metadata": { "finalizers": ["example.com/kept"] } });
    let job = Workload::job("job", Shape::v6e("2x4")).annotation(UNTRACKED, "true").template(&kept);
    cluster.submit_pods(&job, 0..2);
    cluster.delete(&job.pod(1));
    cluster.submit(&Workload::cpu_pod("bare", "1").annotation(UNTRACKED, "true"));

    let report = cluster.slicekeeper(&["ungate"]).success();
    assert_eq!(
        report,
        "default/job-0: has its finalizer back\ntrainjob/ours in default: resumed\n"
    );
    let pod = cluster.get(Kind::POD, "default/job-0").unwrap();
    assert!(pod.items("/metadata/finalizers").contains(&json!(JOB_TRACKING)));
    assert_eq!((pod.items("/metadata/finalizers").len(), pod.annotation(UNTRACKED)), (2, None));
    let is_suspended = |name| cluster.get(trainer, name).unwrap().is_suspended();
    assert_eq!(["default/ours", "default/theirs"].map(is_suspended), [false, true]);
}

#[test]
fn missing_rights_are_named_with_the_fix() {
    let mut cluster = Cluster::bare();
    cluster.never_reuse();
    cluster.create(&gated("ours", &[GATE]).pod(0));
    let kubectl = |line: &str| cluster.kubectl(&line.split(' ').collect::<Vec<_>>()).success();
    kubectl("create serviceaccount reader");
    kubectl("create role reader --verb=list --resource=pods");
    kubectl("create rolebinding reader --role=reader --serviceaccount=default:reader");
    let run = |token: &str, args: &[&str]| {
        let kubeconfig = cluster.folder.write("limited", cluster.plane.kubeconfig_for(token));
        cluster.slicekeeper(&[&["ungate", "--kubeconfig", &kubeconfig], args].concat())
    };
    let token = kubectl("create token reader");

    let stranger = run("unknown", &[]).failure();
    assert!(stranger.ends_with("refused your credentials; log in to the cluster again\n"));
    let everywhere = run(token.trim(), &[]).failure();
    assert!(everywhere.contains("cannot list") && everywhere.contains("ask a cluster admin"));
    let here = run(token.trim(), &["-n", "default"]);
    assert_eq!(here.code, Some(1), "{here:?}");
    assert!(here.stdout.contains("ours-0: still gated") && here.stdout.contains("cannot patch"));
}
