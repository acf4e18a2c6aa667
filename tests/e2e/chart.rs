//! The chart, installed by Helm, with its containers' own commands run as its pods would run them.

use std::thread;

use serde_json::{Value, json};

use crate::support::{
    Api, Cluster, Kind, Mode, Object, Shape, Workload, chart,
    container::{Container, decode},
    in_both_modes, nodes,
    pki::Authority,
    process::Port,
    start_scheduler, wait_for, wait_until,
};

in_both_modes!(the_installed_chart_places_jobs_and_spares_other_pods_when_down);

const SHAPE: Shape = Shape::v6e("4x4");
/// With no kube-proxy, the server listens on the Service's own address. The API server draws the
/// addresses of other Services from above the first 16.
const ADDRESS: &str = "127.77.0.10";

/// The release `tpu` in the namespace `ops`, with one replica running.
struct Release {
    containers: Vec<Container>,
    values: String,
    port: Port,
    cluster: Cluster,
}

impl Release {
    fn install(values: &str) -> Self {
        let mut cluster = Cluster::bare();
        cluster.never_reuse();
        cluster.start_default_scheduler();
        cluster.add_nodes([nodes::Node::plain("system")]);
        let mut release = Self {
            containers: Vec::new(),
            values: values.to_owned(),
            port: Port::reserve(),
            cluster,
        };
        release.helm("install", "--create-namespace");
        release.start_containers();
        release
    }

    fn helm(&self, verb: &str, flag: &str) {
        let (values, port) = (&self.values, self.port.number());
        let values = format!(
            "--set={values},replicas=1,server.address={ADDRESS},server.port={port},\
             service.clusterIP={ADDRESS},service.port={port},webhook.timeoutSeconds=30"
        );
        self.cluster
            .helm(&[verb, "tpu", &chart::path(), "--namespace=ops", &values, flag])
            .success();
    }

    /// A running pod of the release that has this container.
    fn pod_with(&self, container: &str) -> Object {
        wait_for(&format!("a pod with the container {container}"), || {
            self.cluster.pods().into_iter().find(|pod| {
                pod["spec"]["containers"][0]["name"] == container && pod.phase() == "Running"
            })
        })
    }

    fn start_containers(&mut self) {
        let pod = self.pod_with("slicekeeper");
        for container in pod.items("/spec/containers") {
            let name = container["name"].as_str().unwrap();
            self.containers.push(Container::start(&self.cluster, &pod, name));
        }

        let authority = String::from_utf8(decode(&self.secret("tls")["ca.crt"])).unwrap();
        let passes = |probe: &str| {
            let get = &pod["spec"]["containers"][0][probe]["httpGet"];
            let server = Api::new(&format!("https://{ADDRESS}:{}", get["port"]), &authority, None);
            server.answers(get["path"].as_str().unwrap())
        };
        self.containers[0]
            .process
            .wait_until_ready(|| passes("readinessProbe") && passes("livenessProbe"));
        self.cluster.wait_for_webhooks();
    }

    fn secret(&self, suffix: &str) -> Value {
        let name = format!("ops/tpu-slicekeeper-{suffix}");
        self.cluster.get(Kind("v1", "Secret"), &name).unwrap()["data"].clone()
    }

    /// Whether kube-proxy would route this Service to the server's port.
    fn service_leads_to_the_pod(&self, name: &str) -> bool {
        let service = self.cluster.get(Kind("v1", "Service"), &format!("ops/{name}")).unwrap();
        let pod = self.pod_with("slicekeeper");
        let mut selector = service["spec"]["selector"].as_object().unwrap().iter();
        let port = &pod["spec"]["containers"][0]["ports"][0];
        selector.all(|(key, value)| pod.label(key) == value.as_str())
            && service["spec"]["ports"][0]["targetPort"] == port["name"]
            && port["containerPort"] == self.port.number()
    }

    /// Checks that the webhooks' failure stops TPU pods alone.
    fn assert_only_tpu_pods_are_refused(&self, cause: &str) {
        let tpu = Workload::bare_pods("tpu", SHAPE);
        wait_until(&format!("a TPU pod to be refused with {cause:?}"), || {
            self.cluster.dry_run(&tpu.pod(0)).is_err_and(|it| it.message.contains(cause))
        });
        self.cluster.submit(&Workload::cpu_pod("web", "1"));
        self.cluster.submit(&Workload::job("pods-come-later", SHAPE));
    }
}

fn the_installed_chart_places_jobs_and_spares_other_pods_when_down(mode: Mode) {
    let release = Release::install(&format!("mode={mode}"));
    let cluster = &release.cluster;
    assert_eq!(release.containers.len(), if mode == Mode::Extender { 2 } else { 1 });

    assert!(release.service_leads_to_the_pod("tpu-slicekeeper"));

    cluster.add_nodes(nodes::pools("pool", 2, SHAPE));
    let jobs = ["one", "two", "three"].map(|name| Workload::job(name, SHAPE));
    cluster.submit(&jobs[0]);
    cluster.submit(&jobs[1]);
    let first = cluster.wait_whole(&jobs[0]);
    assert_ne!(cluster.wait_whole(&jobs[1]), first);
    let published: Value = wait_for("the server to publish its settings", || {
        let pod = release.pod_with("slicekeeper");
        pod.label("slicekeeper.io/server")?;
        serde_json::from_str(pod["metadata"]["annotations"]["slicekeeper.io/settings"].as_str()?)
            .ok()
    });
    assert_eq!(published["mode"], mode.to_string());
    // Without its label the Deployment is not found, so only the pod can give the flags.
    cluster.kubectl(&["-n=ops", "label", "deploy", "--all", "app.kubernetes.io/name-"]).success();
    let status = cluster.slicekeeper(&["status"]).success();
    assert!(!status.contains("Note:"), "the server should give its flags: {status}");
    wait_until("the server to publish what it does without", || {
        cluster.slicekeeper(&["status", "-ojson"]).success().contains(r#""resource": "jobsets""#)
    });
    wait_until("the chart's FlowSchema to take the server's requests", || {
        let metrics = cluster.send("GET", "/metrics", &Value::Null).unwrap();
        metrics.contains(r#"flow_schema="tpu-slicekeeper",priority_level="workload-high""#)
    });
    cluster.submit(&jobs[2]);
    cluster.wait_waiting(&jobs[2]);
    cluster.finish(&jobs[0]);
    assert_eq!(cluster.wait_whole(&jobs[2]), first);

    for container in &release.containers {
        let log = container.process.log();
        assert!(!log.contains("forbidden"), "the chart lacks a right:\n{log}");
    }
    release.containers[0].process.kill();
    release.assert_only_tpu_pods_are_refused("connection refused");
}

#[test]
fn without_the_sidecar_a_scheduler_of_ones_own_reaches_the_decider() {
    let authority = Authority::new();
    let release =
        Release::install(&format!("scheduler.enabled=false,extender.clientCA={}", authority.pem()));
    let cluster = &release.cluster;
    assert_eq!(release.containers.len(), 1);
    wait_until("the decider to be labelled", || {
        release.service_leads_to_the_pod("tpu-slicekeeper-extender")
    });

    let (folder, identity) = (&cluster.folder, authority.issue());
    let config = cluster.slicekeeper(&[
        "scheduler-config",
        &format!("--url=https://{ADDRESS}:{}", release.port.number()),
        &format!("--ca-file={}", folder.write("ca.crt", decode(&release.secret("tls")["ca.crt"]))),
        &format!("--cert-file={}", folder.write("client.crt", identity.certificate)),
        &format!("--key-file={}", folder.write("client.key", identity.key)),
        &format!("--kubeconfig={}", cluster.kubeconfig()),
    ]);
    let _scheduler = start_scheduler(&folder.write("scheduler.yaml", config.success()));

    cluster.add_nodes(nodes::pools("pool", 3, SHAPE));
    let job = Workload::job("job", SHAPE);
    cluster.submit(&job);
    cluster.wait_whole(&job);
}

#[test]
fn an_upgrade_keeps_the_certificates_and_mends_a_wrong_authority() {
    let release = Release::install("mode=extender");
    let cluster = &release.cluster;
    let before = [release.secret("ca"), release.secret("tls")];

    let mut webhooks =
        Value::clone(&cluster.get(Kind::MUTATING_WEBHOOKS, "tpu-slicekeeper").unwrap());
    let stranger = k8s_openapi::ByteString(Authority::new().pem().into());
    webhooks["webhooks"][0]["clientConfig"]["caBundle"] = json!(stranger);
    cluster.patch(&webhooks, &webhooks);
    release.assert_only_tpu_pods_are_refused("x509");

    release.helm("upgrade", "--force-conflicts");
    assert_eq!([release.secret("ca"), release.secret("tls")], before);
    // The server still has the files that it was started with.
    cluster.wait_for_webhooks();
}

#[test]
fn uninstalling_lifts_the_gates_that_are_left() {
    let release = Release::install("mode=gates");
    let cluster = &release.cluster;
    let stranded = Workload::bare_pods("stranded", SHAPE);
    cluster.submit(&stranded);
    cluster.wait_waiting(&stranded);
    assert!(cluster.pods_of(&stranded).iter().all(Object::is_gated));
    release.containers[0].process.kill();

    thread::scope(|scope| {
        scope.spawn(|| {
            cluster.helm(&["uninstall", "tpu", "--namespace=ops", "--timeout=2m"]).success()
        });
        let pod = release.pod_with("ungate");
        let hook = Container::start(cluster, &pod, "ungate");
        assert!(hook.process.wait_for_exit().success());
        cluster.end_pod(&pod, "Succeeded");
    });

    cluster.add_nodes(nodes::pool("a", SHAPE));
    cluster.wait_running(&stranded, 4);
    assert_eq!(cluster.list(Kind::MUTATING_WEBHOOKS), []);
    let roles = cluster.list(Kind("rbac.authorization.k8s.io/v1", "ClusterRole"));
    assert!(!roles.iter().any(|role| role.name().starts_with("tpu-")));
}
