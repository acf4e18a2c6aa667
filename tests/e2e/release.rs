//! The chart as a Helm release, with no replica running.

use serde_json::{Value, json};
use slicekeeper::model::names::ours;

use crate::support::{Cluster, Kind, Shape, Workload, process::Port, tools, wait_until};

const SECRET: Kind = Kind("v1", "Secret");

struct Release {
    cluster: Cluster,
    /// The Service's port, on which nothing listens.
    port: Port,
}

impl Release {
    fn install() -> Self {
        let mut cluster = Cluster::bare();
        cluster.never_reuse();
        let release = Self { cluster, port: Port::reserve() };
        release.upgrade("audit=false");
        release
    }

    fn upgrade(&self, values: &str) {
        let chart = tools::checkout().join("charts/slicekeeper");
        let values = format!("--set=service.port={},{values}", self.port.number());
        let place = ["--install", "--create-namespace", "--namespace=tpu", &values];
        let args = [&["upgrade", "slicekeeper", chart.to_str().unwrap()], &place[..]].concat();
        self.cluster.helm(&args).success();
    }

    fn secret(&self, name: &str) -> Value {
        self.cluster.get(SECRET, &format!("tpu/{name}")).unwrap()["data"].clone()
    }

    fn trusted_ca(&self) -> Value {
        let webhooks = self.cluster.get(Kind::MUTATING_WEBHOOKS, "slicekeeper").unwrap();
        webhooks["webhooks"][0]["clientConfig"]["caBundle"].clone()
    }

    fn pod_template(&self) -> Value {
        let deployment = self.cluster.get(Kind("apps/v1", "Deployment"), "tpu/slicekeeper");
        deployment.unwrap()["spec"]["template"].clone()
    }
}

#[test]
fn upgrades_keep_the_certificates_and_renewal_keeps_the_ca() {
    let release = Release::install();
    let (first, pods) = (release.secret("slicekeeper-tls"), release.pod_template());
    assert_eq!(release.trusted_ca(), first["ca.crt"]);

    release.upgrade("mode=gates");
    assert_eq!(release.secret("slicekeeper-tls"), first);

    release.cluster.kubectl(&["-n=tpu", "delete", "secret", "slicekeeper-tls"]).success();
    release.upgrade("mode=extender");
    assert_ne!(release.secret("slicekeeper-tls")["tls.key"], first["tls.key"]);
    assert_eq!(release.trusted_ca(), first["ca.crt"]);
    assert_eq!(release.pod_template(), pods);

    // The sidecar reads its CA once, so another CA must replace the pods.
    let ca = release.cluster.folder.write("ca.crt", release.cluster.plane.authority.pem());
    release
        .cluster
        .kubectl(&["-n=tpu", "create", "secret", "generic", "own", "--from-file", &ca])
        .success();
    release.upgrade("tls.source=secret,tls.secretName=own");
    assert_eq!(release.trusted_ca(), release.secret("own")["ca.crt"]);
    assert_ne!(release.pod_template()["metadata"], pods["metadata"]);
}

#[test]
fn with_the_server_down_only_tpu_pods_and_their_protected_annotations_are_held_up() {
    let release = Release::install();
    let cluster = &release.cluster;
    let tpu = || Workload::bare_pods("tpu", Shape::v6e("2x2"));
    let is_held_up = |pod: &Value| match cluster.dry_run(pod) {
        Ok(_) => false,
        Err(refusal) if refusal.message.contains("failed calling webhook") => true,
        Err(refusal) => panic!("{refusal:?}"),
    };
    wait_until("the webhooks to take effect", || is_held_up(&tpu().pod(0)));

    cluster.create_namespace("ignored", &json!({ ours::IGNORE: "true" }));
    let mut in_init = Workload::cpu_pod("init", "1").pod(0);
    in_init["spec"]["initContainers"] = tpu().pod(0)["spec"]["containers"].take();
    in_init["spec"]["initContainers"][0]["name"] = json!("init");
    assert!(is_held_up(&in_init));
    for workload in [
        Workload::cpu_pod("cpu", "1"),
        tpu().limit("google.com/tpu", 0),
        tpu().label(ours::IGNORE, "true"),
        tpu().namespace("ignored"),
        tpu().namespace("kube-system"),
        tpu().namespace("tpu"),
    ] {
        assert!(!is_held_up(&workload.pod(0)), "{}", workload.pod(0));
    }
    cluster.dry_run(&Workload::job("job", Shape::v6e("2x2")).manifest().unwrap()).unwrap();

    let pod = cluster.create(&tpu().label(ours::IGNORE, "true").pod(0));
    cluster.patch(&pod, &json!({ "metadata": { "labels": { ours::IGNORE: null } } }));
    let annotate = |key: &str, user: &[&str]| {
        let args = ["annotate", "--overwrite", "pod", pod.name(), key];
        cluster.kubectl(&[&args, user].concat())
    };
    annotate("example.com/note=a", &[]).success();
    for key in ours::PROTECTED {
        assert!(annotate(&format!("{key}=a"), &[]).failure().contains("failed calling webhook"));
        // The group is there for kubectl, which reads the pod first.
        let ourselves = ["--as=system:serviceaccount:tpu:slicekeeper", "--as-group=system:masters"];
        annotate(&format!("{key}=a"), &ourselves).success();
        assert!(annotate(&format!("{key}-"), &[]).failure().contains("failed calling webhook"));
    }
    annotate("example.com/note=b", &[]).success();

    // The workload webhook fails open, so only the API server's count shows what it was sent.
    let calls = || {
        let metrics = cluster.kubectl(&["get", "--raw=/metrics"]).success();
        let name = "apiserver_admission_webhook_fail_open_count{name=\"workloads.slicekeeper.io\"";
        let line = metrics.lines().find(|line| line.starts_with(name));
        line.map_or(0, |line| line.rsplit(' ').next().unwrap().parse::<u32>().unwrap())
    };
    let before = calls();
    let job = Workload::job("job", Shape::v6e("2x2"));
    for (job, more) in [(job.clone().limit("google.com/tpu", 0), 0), (job, 2)] {
        let job = job.manifest().unwrap();
        let spec = json!({ "schedule": "@daily", "jobTemplate": { "spec": job["spec"] } });
        let cron = json!({"apiVersion": "batch/v1", "kind": "CronJob", "metadata": job["metadata"], "spec": spec});
        cluster.dry_run(&job).unwrap();
        cluster.dry_run(&cron).unwrap();
        assert_eq!(calls(), before + more);
    }
}
