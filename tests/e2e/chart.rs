//! The chart, installed by Helm, with its containers' own commands run as its pods would run them.

use serde_json::{Value, json};

use crate::support::{
    Cluster, Kind, Mode, Object, Release, Shape, Workload, chart,
    container::{Container, decode},
    in_both_modes, nodes,
    pki::Authority,
    start_scheduler, wait_for, wait_until,
};

in_both_modes!(the_installed_chart_places_jobs_and_spares_other_pods_when_down);

const SHAPE: Shape = Shape::v6e("4x4");

impl Release {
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
    if mode == Mode::Extender {
        the_sidecars_probe_fails_while_it_hangs(&release);
    }
    release.containers[0].process.kill();
    release.assert_only_tpu_pods_are_refused("connection refused");
    // Beside a dead server, the sidecar must not keep the Lease.
    assert!((0..release.containers.len()).all(|nth| !release.passes(nth, "livenessProbe")));
}

fn the_sidecars_probe_fails_while_it_hangs(release: &Release) {
    let are_alive = || [0, 1].map(|nth| release.passes(nth, "livenessProbe"));
    assert_eq!(are_alive(), [true, true]);
    release.containers[1].process.signal("STOP");
    assert_eq!(are_alive(), [true, false]);
    release.containers[1].process.signal("CONT");
    wait_until("the sidecar to pass its probe again", || are_alive() == [true, true]);
}

#[test]
fn admission_goes_on_while_no_pod_with_the_sidecar_can_run() {
    let release = Release::install_in(Cluster::bare(), &chart::path(), "mode=extender");
    let cluster = &release.cluster;
    let _spare = Container::start(cluster, &release.pod_with("admission"), "admission");
    let pod = Workload::bare_pods("pod", SHAPE).pod(0);
    wait_until("a TPU pod to be admitted for our scheduler", || {
        cluster.dry_run(&pod).is_ok_and(|it| it["spec"]["schedulerName"] == "slicekeeper")
    });
    assert!(cluster.get(Kind::LEASE, "ops/tpu-slicekeeper").is_none());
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
        &format!("--url=https://{}:{}", Release::ADDRESS, release.port.number()),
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

    release.helm("upgrade", &["--force-conflicts"]);
    assert_eq!([release.secret("ca"), release.secret("tls")], before);
    // The server still has the files that it was started with.
    cluster.wait_for_webhooks();
}

#[test]
fn the_hook_lifts_the_gates_on_uninstalling_and_not_when_the_chart_is_applied() {
    let release = Release::install("mode=gates");
    let cluster = &release.cluster;
    let stranded = Workload::bare_pods("stranded", SHAPE);
    cluster.submit(&stranded);
    cluster.wait_waiting(&stranded);

    // With the cluster at hand, Helm renders the certificates that are in use.
    let rendered = release.helm("template", &["--dry-run=server"]);
    let file = cluster.folder.write("rendered.yaml", rendered);
    let log = release.with_hook(|| drop(cluster.kubectl(&["apply", "-f", &file]).success()));
    assert!(cluster.pods_of(&stranded).iter().all(Object::is_gated), "{log}");
    release.containers[0].process.kill();

    release.uninstall();
    cluster.add_nodes(nodes::pool("a", SHAPE));
    cluster.wait_running(&stranded, 4);
    assert_eq!(cluster.list(Kind::MUTATING_WEBHOOKS), []);
    let roles = cluster.list(Kind("rbac.authorization.k8s.io/v1", "ClusterRole"));
    assert!(!roles.iter().any(|role| role.name().starts_with("tpu-")));
}
