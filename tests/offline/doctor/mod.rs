//! `slicekeeper doctor`, on the rendered chart with one thing wrong at a time.

mod scenes;
mod stub;

use std::fmt::Write;

use axum::http::StatusCode;
use serde_json::{Value, json};

use self::{
    scenes::{
        AUTHORITY, NEXT_YEAR, SERVICE, authority, base64, before_installing, installed, issued,
        object, sound,
    },
    stub::Stub,
};
use crate::support::{
    Shape, Workload, nodes, queues,
    shape::{ACCELERATOR, TOPOLOGY},
};

/// A fault, the level and check of each finding that it must cause, and how to make it.
type Case = (&'static str, &'static str, fn(&mut Stub));

/// Asserts each case's findings, and returns their words.
fn findings(start: &Stub, cases: &[Case]) -> String {
    let mut transcript = String::new();
    for (fault, expected, make) in cases {
        let mut stub = start.clone();
        make(&mut stub);
        let output = stub.doctor(&["-o", "json"]);
        let report: Value = serde_json::from_str(&output.stdout).expect(&output.stderr);
        let mut found = Vec::new();
        writeln!(transcript, "{fault}").unwrap();
        for finding in
            report["findings"].as_array().unwrap().iter().filter(|it| it["level"] != "ok")
        {
            let [level, check, message, fix] =
                ["level", "check", "message", "fix"].map(|key| finding[key].as_str().unwrap());
            writeln!(transcript, "  {message}\n    {fix}").unwrap();
            found.push(format!("{level} {check}"));
        }
        assert_eq!(found.join(", "), *expected, "{transcript}");
        assert_eq!(output.code, Some(expected.contains("problem").into()), "{fault}");
    }
    transcript
}

fn set_image(stub: &mut Stub, container: usize, image: &str) {
    stub.first("Deployment")["spec"]["template"]["spec"]["containers"][container]["image"] =
        image.into();
}

fn set_status(stub: &mut Stub, pods: &[&str], status: &Value) {
    for pod in
        stub.objects.iter_mut().filter(|it| pods.iter().any(|&pod| it["metadata"]["name"] == pod))
    {
        pod["status"] = status.clone();
    }
}

fn waiting(container: &str, reason: &str) -> Value {
    let state = json!({ "waiting": { "reason": reason } });
    json!({ "containerStatuses": [{ "name": container, "image": "example.com/a:1", "state": state }] })
}

fn set_authority(stub: &mut Stub, bundle: Value) {
    stub.first("MutatingWebhookConfiguration")["webhooks"][0]["clientConfig"]["caBundle"] = bundle;
}

fn add_pod(stub: &mut Stub, name: &str, spec: &Value) {
    stub.objects.push(Workload::bare_pods(name, Shape::v6e("2x2")).pod_spec(spec).pod(0));
}

fn add_gated_pod(stub: &mut Stub) {
    add_pod(stub, "gated", &json!({ "schedulingGates": [{ "name": "slicekeeper.io/placement" }] }));
}

#[test]
fn a_sound_cluster_passes_before_and_after_each_kind_of_install() {
    let selector = json!({ "matchLabels": { "kubernetes.io/metadata.name": "research" } });
    let reports = [
        before_installing(),
        sound(),
        installed(json!({ "mode": "gates", "webhook": { "namespaceSelector": selector } })),
        installed(json!({ "mode": "observe" })),
    ];
    insta::assert_snapshot!(reports.map(|stub| stub.doctor(&[]).success()).join("---\n"));
}

#[test]
fn a_fix_follows_its_finding_in_text_and_in_json() {
    let mut stub = sound();
    stub.remove("Lease");
    let [text, json] = [&[][..], &["-o", "json"]].map(|flags| stub.clone().doctor(flags).stdout);
    insta::assert_snapshot!(text + &json);
}

#[test]
fn the_dry_run_goes_to_the_namespace_that_is_named_if_that_is_covered() {
    for (named, tried) in [("research", "research"), ("kube-system", "default")] {
        let report = sound().doctor(&["-n", named]).success();
        assert!(report.contains(&format!("dry-run pod in {tried},")), "{report}");
    }
}

#[test]
fn faults_before_installing() {
    let cases: &[Case] = &[
        ("an old cluster", "problem versions", |it| it.version = "v1.29.9"),
        ("a version that is none", "skipped versions", |it| it.version = "dev"),
        ("no admin", "problem rights", |it| it.denied = vec!["clusterroles", "flowschemas"]),
        ("an unknown Kueue", "warning crds", |it| {
            it.kinds.push(("kueue.x-k8s.io/v9".into(), "workloads".into()));
        }),
        ("neighbours of all ages", "warning versions, skipped versions", |it| {
            it.kinds.push(("kueue.x-k8s.io/v1beta1".into(), "workloads".into()));
            for image in ["jobset:v0.7.3", "kueue:v0.12.0", "kueue:main", "other:v0.1.0"] {
                let containers = json!([{ "image": format!("registry.k8s.io/project/{image}") }]);
                let spec =
                    json!({ "spec": { "template": { "spec": { "containers": containers } } } });
                it.objects.push(object("apps/v1", "Deployment", "system/manager", &spec));
            }
        }),
        ("no slice controller", "warning crds", |it| {
            it.objects.extend(nodes::cube("cube", "block").into_iter().map(|node| node.0));
        }),
        ("a webhook that sets schedulerName", "warning neighbours", |it| {
            it.admission = Ok(json!({ "schedulerName": "volcano" }));
        }),
        ("pods left by an uninstall", "problem neighbours", |it| {
            add_gated_pod(it);
            add_pod(it, "named", &json!({ "schedulerName": "slicekeeper" }));
            add_pod(it, "runs", &json!({ "schedulerName": "slicekeeper", "nodeName": "pool-0-0" }));
        }),
    ];
    insta::assert_snapshot!(findings(&before_installing(), cases));
}

#[test]
fn faults_of_versions_crds_and_rights() {
    let cases: &[Case] = &[
        ("another release", "warning versions", |it| set_image(it, 0, "localhost:5000/sk:9.1.0")),
        ("an image by digest", "", |it| set_image(it, 0, "localhost:5000/sk@sha256:12.3")),
        ("an upgraded cluster", "warning sidecar", |it| it.version = "v1.35.1-gke.1"),
        ("one upgraded twice", "problem sidecar", |it| it.version = "v1.36.0"),
        ("a sidecar that is ahead", "problem sidecar", |it| set_image(it, 1, "ks:v1.36.0")),
        ("a sidecar of no version", "skipped sidecar", |it| set_image(it, 1, "ks:latest")),
        ("a missing CRD", "warning crds", |it| {
            it.objects.retain(|it| it["spec"]["names"]["kind"] != "TpuReservation");
        }),
        ("an old CRD", "warning crds", |it| {
            let crd =
                it.objects.iter_mut().find(|it| it["spec"]["names"]["kind"] == "TpuReservation");
            let schema = &mut crd.unwrap()["spec"]["versions"][0]["schema"]["openAPIV3Schema"];
            schema["properties"]["spec"]["properties"]["count"].take();
        }),
        ("edited roles", "problem rights", |it| it.denied = vec!["jobs", "leases"]),
        ("no right to kinds that aren't there", "", |it| it.denied = vec!["jobsets", "slices"]),
        ("a kind that fails", "warning server", |it| {
            let degraded =
                json!([{ "resource": "slices", "cause": "failing", "effect": "gangs wait" }]);
            let annotations = json!({ "slicekeeper.io/degraded": degraded.to_string() });
            it.patch("Pod", &json!({ "metadata": { "annotations": annotations } }));
        }),
    ];
    insta::assert_snapshot!(findings(&sound(), cases));
}

#[test]
fn faults_of_the_replicas() {
    let cases: &[Case] = &[
        ("no image", "problem server, problem decider", |it| {
            set_status(it, &["server-a", "server-b"], &waiting("slicekeeper", "ImagePullBackOff"));
        }),
        ("no image for the sidecar", "problem server, problem decider", |it| {
            set_status(it, &["server-a", "server-b"], &waiting("kube-scheduler", "ErrImagePull"));
        }),
        ("a sidecar that crashes", "warning server", |it| {
            set_status(it, &["server-b"], &waiting("kube-scheduler", "CrashLoopBackOff"));
        }),
        ("no room", "warning server", |it| {
            let condition = json!({ "type": "PodScheduled", "status": "False", "message": "0/9." });
            set_status(it, &["server-b"], &json!({ "conditions": [condition] }));
        }),
        ("scaled down", "problem server, problem decider", |it| {
            it.patch("Deployment", &json!({ "spec": { "replicas": 0 } }));
            it.remove("Pod");
            it.patch("Lease", &json!({ "spec": { "holderIdentity": "" } }));
        }),
        ("a quota", "warning server", |it| {
            let condition =
                json!({ "type": "ReplicaFailure", "status": "True", "message": "quota" });
            it.patch(
                "Deployment",
                &json!({ "spec": { "replicas": 3 }, "status": { "conditions": [condition] } }),
            );
        }),
        ("a Lease that ran out", "problem decider", |it| {
            it.patch("Lease", &json!({ "spec": { "renewTime": "2099-12-31T23:55:00.000000Z" } }));
        }),
        ("a stranger with the Lease", "problem decider", |it| {
            it.patch("Lease", &json!({ "spec": { "holderIdentity": "master_1" } }));
        }),
    ];
    insta::assert_snapshot!(findings(&sound(), cases));
}

#[test]
fn faults_of_the_certificate() {
    let cases: &[Case] = &[
        ("no Secret", "problem certificate", |it| it.remove("Secret")),
        ("one that ends soon", "warning certificate", |it| {
            it.patch("Secret", &issued(&AUTHORITY, SERVICE, (2100, 1, 4)));
        }),
        ("one that has ended", "problem certificate", |it| {
            it.patch("Secret", &issued(&AUTHORITY, SERVICE, (2099, 1, 1)));
        }),
        ("another name", "problem certificate", |it| {
            it.patch("Secret", &issued(&AUTHORITY, "slicekeeper.default.svc", NEXT_YEAR));
        }),
        ("another CA", "problem certificate", |it| {
            set_authority(it, base64(authority(NEXT_YEAR).pem()));
        }),
        ("two CAs", "", |it| {
            set_authority(it, base64(authority(NEXT_YEAR).pem() + &AUTHORITY.pem()));
        }),
        ("no CA", "problem certificate", |it| set_authority(it, Value::Null)),
        ("a CA that ends soon", "warning certificate", |it| {
            let ending = authority((2100, 1, 4));
            it.patch("Secret", &issued(&ending, SERVICE, NEXT_YEAR));
            set_authority(it, base64(ending.pem()));
        }),
    ];
    insta::assert_snapshot!(findings(&sound(), cases));
}

#[test]
fn faults_of_the_webhook() {
    let cases: &[Case] = &[
        ("a firewall", "problem webhook", |it| {
            it.admission =
                Err(r#"failed calling webhook "pods.slicekeeper.io": context deadline exceeded"#);
        }),
        ("distrust", "problem webhook", |it| {
            it.admission = Err(r#"failed calling webhook "pods.slicekeeper.io": x509: unknown"#);
        }),
        ("a deleted namespace", "skipped server, problem webhook", |it| {
            it.admission = Err(r#"failed calling webhook "pods.slicekeeper.io": no service"#);
            it.remove("Deployment");
        }),
        ("another's refusal", "skipped webhook", |it| {
            it.admission = Err(r#"failed calling webhook "policy.example.com": timeout"#);
        }),
        ("a failure that is ignored", "problem webhook", |it| it.admission = Ok(json!({}))),
        ("a webhook that sets schedulerName", "problem webhook", |it| {
            it.admission.as_mut().unwrap()["schedulerName"] = "volcano".into();
        }),
        ("one removed", "problem webhook", |it| it.remove("ValidatingWebhookConfiguration")),
        ("a selector that matches nothing", "warning webhook", |it| {
            let webhook = &mut it.first("MutatingWebhookConfiguration")["webhooks"][0];
            webhook["namespaceSelector"]["matchLabels"] = json!({ "team": "typo" });
        }),
    ];
    insta::assert_snapshot!(findings(&sound(), cases));
}

#[test]
fn faults_of_other_modes() {
    let observing: &[Case] = &[
        ("no right to write", "", |it| it.denied = vec!["events"]),
        ("a webhook left behind", "problem webhook", |it| {
            it.objects.push(sound().first("MutatingWebhookConfiguration").take());
        }),
        ("a gate left behind", "problem neighbours", add_gated_pod),
    ];
    let gating: &[Case] = &[
        ("no autoscaler", "warning crds", add_gated_pod),
        ("no right to buy", "problem rights", |it| {
            it.kinds.push(("autoscaling.x-k8s.io/v1".into(), "provisioningrequests".into()));
            it.denied = vec!["podtemplates"];
        }),
        ("a pod of extender mode", "warning crds, problem neighbours", |it| {
            add_pod(it, "named", &json!({ "schedulerName": "slicekeeper" }));
        }),
    ];
    let observer = installed(json!({ "mode": "observe" }));
    let buyer = installed(json!({ "mode": "gates", "placement": { "provision": true } }));
    insta::assert_snapshot!(findings(&observer, observing) + &findings(&buyer, gating));
}

#[test]
fn faults_of_nodes() {
    fn label(stub: &mut Stub, key: &str, value: &Value) {
        stub.patch("Node", &json!({ "metadata": { "labels": { key: value } } }));
    }
    let cases: &[Case] = &[
        ("no topology anywhere", "warning nodes", |it| {
            for node in it.objects.iter_mut().filter(|it| it["kind"] == "Node") {
                json_patch::merge(node, &json!({ "metadata": { "labels": { TOPOLOGY: null } } }));
            }
        }),
        ("a misspelt one", "warning nodes", |it| label(it, TOPOLOGY, &json!("4X4"))),
        ("a new accelerator", "warning nodes", |it| label(it, ACCELERATOR, &json!("tpu9"))),
        ("a time that is none", "warning nodes", |it| {
            label(it, "cloud.google.com/scheduled-maintenance-time", &json!("soon"));
        }),
        ("a DRA driver that lists no chips", "warning nodes", |it| {
            it.first("Node")["status"] = json!({});
            label(it, "cloud.google.com/gke-tpu-dra-driver", &json!("true"));
        }),
        ("a dynamic host of no block", "warning nodes", |it| {
            it.kinds.push(("accelerator.gke.io/v1beta1".into(), "slices".into()));
            let mut host = nodes::cube("cube", "block").remove(0);
            host.unlabel("cloud.google.com/gce-topology-block");
            it.objects.push(host.0);
        }),
    ];
    insta::assert_snapshot!(findings(&sound(), cases));
}

#[test]
fn neighbours_that_conflict() {
    let cases: &[Case] = &[
        ("a second install", "problem neighbours", |it| {
            let mut second = it.first("Deployment").clone();
            second["metadata"]["namespace"] = "other".into();
            it.objects.push(second);
        }),
        ("another scheduler", "warning neighbours", |it| {
            add_pod(it, "theirs", &json!({ "schedulerName": "volcano" }));
            add_pod(it, "ours", &json!({ "schedulerName": "slicekeeper" }));
            add_pod(it, "stock", &json!({ "schedulerName": "gke.io/first-fit" }));
        }),
        ("DeviceClasses", "warning neighbours", |it| {
            let chips = json!({ "spec": { "extendedResourceName": "google.com/tpu" } });
            for (name, rest) in
                [("tpu.google.com", json!({})), ("chips", chips), ("output", json!({}))]
            {
                it.add(object("resource.k8s.io/v1", "DeviceClass", name, &rest));
            }
        }),
        ("native PodGroups", "warning neighbours", |it| {
            it.add(object("scheduling.k8s.io/v1alpha2", "PodGroup", "default/train", &json!({})));
        }),
        ("Kueue's slice controller", "warning neighbours", |it| {
            let spec = json!({ "spec": { "controllerName": "accelerator.gke.io/slice" } });
            it.add(object("kueue.x-k8s.io/v1beta2", "AdmissionCheck", "slices", &spec));
        }),
    ];
    insta::assert_snapshot!(findings(&sound(), cases));
}

#[test]
fn each_right_that_a_gentle_stop_needs_is_named_with_what_is_lost() {
    let cases: &[Case] = &[
        ("no deleting", "warning rights", |it| it.denied = vec!["delete pods"]),
        ("no Job status", "warning rights", |it| it.denied = vec!["jobs/status"]),
        ("no Deployments", "warning rights", |it| it.denied = vec!["deployments"]),
        ("no TrainJobs, in a cluster without them", "", |it| it.denied = vec!["trainjobs"]),
        ("no TrainJobs", "warning rights", |it| {
            it.kinds.push(("trainer.kubeflow.org/v1alpha1".into(), "trainjobs".into()));
            it.denied = vec!["trainjobs"];
        }),
    ];
    insta::assert_snapshot!(findings(&sound(), cases));
}

fn add_queue(stub: &mut Stub, namespaces: &[&str]) {
    let spec = json!({ "namespaces": namespaces, "quotas": [{ "accelerator": "tpu-v6e-slice" }] });
    stub.objects.push(queues::manifest("team", &spec));
}

/// Adds pods that we, a scheduler, Kueue and their own authors have each tied to a host.
fn add_placed_pods(stub: &mut Stub) {
    let wrote = |fields: &[&str]| json!({ "fieldsV1": { "f:spec": fields.iter().map(|it| (*it, json!({}))).collect::<Value>() } });
    let mut add = |pod: Workload, managers: Value| {
        let pod = pod.template(&json!({ "metadata": { "managedFields": managers } }));
        stub.objects.push(pod.pod_spec(&json!({ "nodeName": "pool-0-0" })).pod(0));
    };
    let pod = |name| Workload::bare_pods(name, Shape::v6e("2x2"));
    let on_host = |name| {
        pod(name)
            .selector("kubernetes.io/hostname", "pool-0-0")
            .label("kueue.x-k8s.io/podset", "main")
    };
    let own = || json!([wrote(&["f:containers", "f:nodeSelector"])]);
    let term = json!({ "matchFields": [{ "key": "metadata.name", "operator": "In", "values": ["pool-0-0"] }] });
    let required = json!({ "requiredDuringSchedulingIgnoredDuringExecution": { "nodeSelectorTerms": [term] } });
    let pin = json!({ "affinity": { "nodeAffinity": required } });
    add(pod("scheduled"), own());
    add(pod("pinned").annotation("slicekeeper.io/pin", "pool-0-0").pod_spec(&pin), own());
    add(on_host("assigned"), json!([wrote(&["f:containers"]), wrote(&["f:nodeSelector"])]));
    add(pod("exempt").namespace("kube-system").label("slicekeeper.io/ignore", "true"), own());
    add(pod("opted-out").label("slicekeeper.io/ignore", "true"), own());
    add(pod("self-bound"), json!([wrote(&["f:containers", "f:nodeName"])]));
    add(on_host("forged"), own());
}

#[test]
fn faults_of_sharing() {
    let cases: &[Case] = &[
        ("a sound queue", "", |it| add_queue(it, &["research"])),
        ("a misspelt namespace", "warning sharing", |it| add_queue(it, &["research", "reserch"])),
        ("pods that choose their hosts, and no queue", "", add_placed_pods),
        ("the same beside a queue", "warning sharing, warning sharing, warning sharing", |it| {
            add_queue(it, &["research"]);
            add_placed_pods(it);
        }),
        ("queues that can't be read", "skipped sharing", |it| {
            it.refused = vec![("/tpuqueues", StatusCode::FORBIDDEN)];
        }),
    ];
    insta::assert_snapshot!(findings(&sound(), cases));
}

#[test]
fn what_cannot_be_read_is_skipped_and_never_passed() {
    let cases: &[Case] = &[
        ("no Secrets", "skipped certificate", |it| {
            it.refused = vec![("/own", StatusCode::FORBIDDEN)];
        }),
        ("no reviews", "skipped rights", |it| {
            it.refused = vec![("reviews", StatusCode::FORBIDDEN)];
        }),
        ("no Deployments", "skipped rights, skipped server, skipped neighbours", |it| {
            it.refused = vec![("/deployments", StatusCode::FORBIDDEN)];
        }),
        ("no webhooks", "skipped certificate, skipped webhook", |it| {
            it.refused = vec![("configurations", StatusCode::FORBIDDEN)];
        }),
        ("a failing list", "skipped nodes", |it| {
            it.refused = vec![("/nodes", StatusCode::INTERNAL_SERVER_ERROR)];
        }),
    ];
    insta::assert_snapshot!(findings(&sound(), cases));

    let mut stub = sound();
    stub.refused = vec![("/apis", StatusCode::UNAUTHORIZED)];
    let output = stub.doctor(&[]);
    assert!(output.code == Some(2) && output.stderr.contains("log in"), "{output:?}");
}
