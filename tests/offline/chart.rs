//! The rendered chart.

use std::fs;

use serde_json::{Value, json};

use crate::support::{pki::Authority, process::Folder, tools};

pub(crate) fn template(values: &Value) -> tools::Output {
    let folder = Folder::new();
    let mut helm = tools::command(tools::path("helm"));
    helm.args(["template", "slicekeeper", "--namespace=tpu", "--kube-version=v1.34.3-gke.1200"]);
    helm.args(["--values", &folder.write("values.json", values.to_string())]);
    tools::run(helm.arg(tools::checkout().join("charts/slicekeeper")))
}

struct Rendered(Vec<Value>);

impl Rendered {
    fn new(values: &Value) -> Self {
        Self(serde_saphyr::from_multiple(&template(values).success()).unwrap())
    }

    fn all(&self, kind: &str) -> Vec<&Value> {
        self.0.iter().filter(|object| object["kind"] == kind).collect()
    }

    #[track_caller]
    fn get(&self, kind: &str, name: &str) -> &Value {
        self.all(kind).into_iter().find(|object| object["metadata"]["name"] == name).unwrap()
    }

    fn pod(&self) -> &Value {
        &self.get("Deployment", "slicekeeper")["spec"]["template"]
    }

    fn containers(&self) -> &[Value] {
        items(&self.pod()["spec"]["containers"])
    }

    fn args(&self) -> Vec<&str> {
        items(&self.containers()[0]["args"]).iter().map(|arg| arg.as_str().unwrap()).collect()
    }

    fn file(&self, name: &str) -> Value {
        yaml(self.get("ConfigMap", "slicekeeper")["data"][name].as_str().unwrap())
    }

    fn webhooks(&self) -> Vec<&Value> {
        let kinds = ["MutatingWebhookConfiguration", "ValidatingWebhookConfiguration"];
        kinds.iter().flat_map(|kind| items(&self.get(kind, "slicekeeper")["webhooks"])).collect()
    }
}

fn items(list: &Value) -> &[Value] {
    list.as_array().unwrap()
}

fn yaml(text: &str) -> Value {
    serde_saphyr::from_str(text).unwrap()
}

fn read(path: &str) -> String {
    fs::read_to_string(tools::checkout().join(path)).unwrap()
}

fn own_scheduler() -> Value {
    json!({ "scheduler": { "enabled": false }, "extender": { "clientCA": Authority::new().pem() } })
}

#[test]
fn the_scheduler_configuration_is_what_the_command_prints() {
    let tuned = json!({
        "schedulerName": "1e3",
        "server": { "address": "::1", "port": 8443 },
        "scheduler": { "image": { "tag": "v1.33.5" }, "qps": 7, "burst": 2_000_000 },
    });
    for (values, flags) in [
        (json!({}), "--url=https://127.0.0.1:10250 --max-backoff=60"),
        (tuned, "--url=https://[::1]:8443 --scheduler-name=1e3 --qps=7 --burst=2000000"),
    ] {
        let mut command = tools::command(tools::slicekeeper());
        command.args(["scheduler-config", "--lease=tpu/slicekeeper"]).args(flags.split(' '));
        let printed = tools::run(command.arg("--ca-file=/etc/slicekeeper/ca/ca.crt")).success();
        assert_eq!(Rendered::new(&values).file("scheduler.yaml"), yaml(&printed));
    }
}

#[test]
fn by_default_two_locked_down_replicas_run_beside_a_scheduler_of_the_clusters_version() {
    let chart = Rendered::new(&json!({}));
    let [server, scheduler] = chart.containers() else { panic!("not two containers") };
    assert_eq!(server["image"], concat!("slicekeeper:", env!("CARGO_PKG_VERSION")));
    assert_eq!(scheduler["image"], "registry.k8s.io/kube-scheduler:v1.34.3");
    assert!(chart.args().contains(&"--scheduler-health=127.0.0.1:10259"));
    assert!(items(&scheduler["args"]).contains(&json!("--bind-address=127.0.0.1")));

    let deployment = &chart.get("Deployment", "slicekeeper")["spec"];
    assert_eq!(deployment["replicas"], 2);
    assert_eq!(deployment["strategy"]["rollingUpdate"]["maxUnavailable"], 0);
    assert_eq!(
        chart.get("PodDisruptionBudget", "slicekeeper")["spec"]["selector"],
        deployment["selector"]
    );

    for pod in [chart.pod(), &chart.get("Job", "slicekeeper-ungate")["spec"]["template"]] {
        assert_eq!(pod["spec"]["securityContext"]["runAsNonRoot"], true);
        for container in items(&pod["spec"]["containers"]) {
            assert_eq!(container["securityContext"]["readOnlyRootFilesystem"], true);
            assert_eq!(container["securityContext"]["capabilities"]["drop"], json!(["ALL"]));
        }
    }
}

#[test]
fn no_workload_outranks_the_server_unless_a_class_is_named() {
    let chart = Rendered::new(&json!({}));
    assert_eq!(chart.pod()["spec"]["priorityClassName"], "slicekeeper");
    assert_eq!(chart.get("PriorityClass", "slicekeeper")["value"], 1_000_000_000);
    let chart = Rendered::new(&json!({"priorityClassName": "ours"}));
    assert_eq!(chart.pod()["spec"]["priorityClassName"], "ours");
    assert!(chart.all("PriorityClass").is_empty());
}

#[test]
fn a_version_without_a_patch_and_the_default_namespace_both_work() {
    let mut helm = tools::command(tools::path("helm"));
    helm.args(["template", "slicekeeper", "--namespace=default", "--kube-version=1.34"]);
    let output = tools::run(helm.arg(tools::checkout().join("charts/slicekeeper"))).success();
    let chart = Rendered(serde_saphyr::from_multiple(&output).unwrap());
    let scheduler = &chart.pod()["spec"]["containers"][1];
    assert_eq!(scheduler["image"], "registry.k8s.io/kube-scheduler:v1.34.0");
    let webhook = &chart.get("MutatingWebhookConfiguration", "slicekeeper")["webhooks"][0];
    assert_eq!(
        webhook["namespaceSelector"]["matchExpressions"][0]["values"],
        json!(["kube-system"])
    );
}

#[test]
fn the_sidecars_version_is_never_helms_own_default() {
    let render = |flags: &[&str]| {
        let mut helm = tools::command(tools::path("helm"));
        helm.args(["template", "slicekeeper"]).args(flags);
        tools::run(helm.arg(tools::checkout().join("charts/slicekeeper")))
    };
    let error = render(&[]).failure();
    assert!(error.contains("--kube-version") && error.contains("scheduler.image.tag"), "{error}");
    for (flags, tag) in [
        (&["--set=scheduler.image.tag=v1.33.1"][..], "v1.33.1"),
        (&["--kube-version=1.34.0"], "v1.34.0"),
        // As Argo CD renders it for a cluster that is of Helm's own version.
        (&["--kube-version=1.36.0", "--api-versions=v1/Pod"], "v1.36.0"),
    ] {
        assert!(render(flags).success().contains(&format!("kube-scheduler:{tag}")), "{flags:?}");
    }
    render(&["--set=mode=gates"]).success();
}

#[test]
fn the_server_and_every_webhook_get_the_namespace_selector() {
    let rule = json!({ "key": "stage", "operator": "NotIn", "values": ["on", "a: \"b\""] });
    let selector = json!({ "matchLabels": { "tpu": "true" }, "matchExpressions": [rule] });
    let chart = Rendered::new(&json!({ "webhook": { "namespaceSelector": selector } }));
    let flag = chart.args().into_iter().find_map(|it| it.strip_prefix("--namespace-selector="));
    assert_eq!(serde_json::from_str::<Value>(flag.unwrap()).unwrap(), selector);
    for webhook in chart.webhooks() {
        let own = &webhook["namespaceSelector"];
        assert_eq!(own["matchLabels"], selector["matchLabels"]);
        assert_eq!(own["matchExpressions"][0]["values"], json!(["kube-system", "tpu"]));
        assert_eq!(own["matchExpressions"][1], rule);
    }
}

#[test]
fn no_webhook_call_reaches_an_observer_while_the_mode_changes() {
    let [observing, placing] = ["observe", "gates"].map(|it| Rendered::new(&json!({ "mode": it })));
    let reaches = |service: &Rendered, pods: &Rendered| {
        service.get("Service", "slicekeeper")["spec"]["ports"][0]["targetPort"]
            == pods.containers()[0]["ports"][0]["name"]
    };
    assert!(reaches(&observing, &observing) && !reaches(&placing, &observing));
}

#[test]
fn every_mode_elects_on_one_lease_and_only_the_sidecar_gets_a_schedulers_rights() {
    for (values, flag, sidecar) in [
        (json!({}), "--scheduler-lease=tpu/slicekeeper", true),
        (json!({ "mode": "gates" }), "--lease=tpu/slicekeeper", false),
        (json!({ "mode": "observe" }), "--lease=tpu/slicekeeper", false),
        (own_scheduler(), "--lease=tpu/slicekeeper", false),
    ] {
        let chart = Rendered::new(&values);
        assert!(chart.args().contains(&flag), "{values}");
        assert_eq!(chart.containers().len() == 2, sidecar);
        let bindings = chart.all("ClusterRoleBinding");
        assert_eq!(
            bindings.iter().any(|it| it["roleRef"]["name"] == "system:kube-scheduler"),
            sidecar
        );
    }
}

#[test]
fn admission_has_a_replica_that_is_ready_without_the_sidecars_image() {
    let chart = Rendered::new(&json!({}));
    let selects = |selector: &Value, pod: &Value| {
        selector.as_object().unwrap().iter().all(|(key, it)| pod["metadata"]["labels"][key] == *it)
    };
    let service = &chart.get("Service", "slicekeeper")["spec"];
    let spare = &chart.get("Deployment", "slicekeeper-admission")["spec"]["template"];
    let [server] = items(&spare["spec"]["containers"]) else { panic!("not one container") };
    assert!(selects(&service["selector"], spare) && selects(&service["selector"], chart.pod()));
    assert_eq!(server["ports"][0]["name"], service["ports"][0]["targetPort"]);
    assert!(!selects(
        &chart.get("Deployment", "slicekeeper")["spec"]["selector"]["matchLabels"],
        spare
    ));

    // It follows a Lease that only a sidecar can hold, so it never decides.
    let mut args = chart.args();
    args.retain(|arg| !arg.starts_with("--scheduler-health"));
    assert_eq!(server["args"], json!(args));
    let spares = |chart: &Rendered| {
        chart.get("Deployment", "slicekeeper-admission")["spec"]["replicas"].clone()
    };
    assert_eq!([spares(&chart), spares(&Rendered::new(&json!({ "mode": "gates" })))], [1, 0]);
}

#[test]
fn your_own_scheduler_gets_a_service_that_selects_the_decider() {
    let values = own_scheduler();
    let chart = Rendered::new(&values);
    let label = slicekeeper::model::names::ours::DECIDER;
    assert_eq!(chart.get("Service", "slicekeeper-extender")["spec"]["selector"][label], "true");
    assert_eq!(chart.get("Service", "slicekeeper")["spec"]["selector"][label], Value::Null);
    assert!(chart.args().contains(&"--label-decider"));
    assert!(chart.args().contains(&"--client-ca=/etc/slicekeeper/config/client-ca.crt"));
    let files = &chart.get("ConfigMap", "slicekeeper")["data"];
    assert_eq!(files["client-ca.crt"], values["extender"]["clientCA"]);
}

#[test]
fn values_become_flags_and_a_new_catalogue_replaces_the_pods() {
    let catalog = json!({ "accelerators": [{ "name": "on: \"{{ x }}\"\n---" }] });
    let chart = Rendered::new(&json!({
        "mode": "gates",
        "audit": true,
        "catalog": catalog,
        "placement": { "preemption": false, "sliceManagement": false, "evictIncomplete": true, "sliceIdle": 0, "maxGrace": "20m" },
    }));
    for flag in [
        "--mode=gates",
        "--audit",
        "--catalog=/etc/slicekeeper/config/catalog.yaml",
        "--no-preemption",
        "--no-slice-management",
        "--evict-incomplete",
        "--slice-idle=0",
        "--max-grace=20m",
    ] {
        assert!(chart.args().contains(&flag), "{flag}");
    }
    assert_eq!(chart.file("catalog.yaml"), catalog);
    let rules = items(&chart.get("ClusterRole", "slicekeeper")["rules"]).iter();
    assert!(!rules.map(Value::to_string).any(|it| it.contains("slices") && it.contains("delete")));
    assert_ne!(
        chart.pod()["metadata"],
        Rendered::new(&json!({ "mode": "gates" })).pod()["metadata"]
    );
}

#[test]
fn every_webhook_trusts_the_ca_of_each_source() {
    let chart = Rendered::new(&json!({}));
    let generated = &chart.get("Secret", "slicekeeper-tls")["data"]["ca.crt"];
    assert!(chart.webhooks().iter().all(|it| it["clientConfig"]["caBundle"] == *generated));

    let pem = Authority::new().pem();
    let chart =
        Rendered::new(&json!({"tls": {"source": "secret", "secretName": "own", "caBundle": pem}}));
    let given = json!(k8s_openapi::ByteString(pem.into()));
    assert!(chart.webhooks().iter().all(|it| it["clientConfig"]["caBundle"] == given));
    assert!(chart.all("Secret").is_empty());

    let chart = Rendered::new(&json!({ "tls": { "source": "certManager" } }));
    assert!(chart.webhooks().iter().all(|it| it["clientConfig"]["caBundle"].is_null()));
    for kind in ["MutatingWebhookConfiguration", "ValidatingWebhookConfiguration"] {
        let annotations = &chart.get(kind, "slicekeeper")["metadata"]["annotations"];
        assert_eq!(annotations["cert-manager.io/inject-ca-from"], "tpu/slicekeeper");
    }
    let serving = &chart.get("Certificate", "slicekeeper")["spec"];
    let issuer = chart.get("Issuer", serving["issuerRef"]["name"].as_str().unwrap());
    let ca = &chart.get("Certificate", "slicekeeper-issuer")["spec"];
    assert_eq!(issuer["spec"]["ca"]["secretName"], ca["secretName"]);
    assert_eq!(ca["privateKey"]["rotationPolicy"], "Never");
    assert_eq!(serving["ipAddresses"], json!(["127.0.0.1"]));
    assert_eq!(chart.pod()["spec"]["volumes"][1]["secret"]["secretName"], serving["secretName"]);
}

#[test]
fn the_ungate_hook_brings_its_own_rights() {
    let chart = Rendered::new(&json!({}));
    for kind in ["ServiceAccount", "ClusterRole", "ClusterRoleBinding", "Job"] {
        let annotations = &chart.get(kind, "slicekeeper-ungate")["metadata"]["annotations"];
        assert_eq!(annotations["helm.sh/hook"], "post-delete");
    }
    assert!(Rendered::new(&json!({ "ungateOnDelete": false })).all("Job").is_empty());
}

#[test]
fn the_service_monitor_selects_only_the_service_of_all_replicas() {
    let mut values = own_scheduler();
    values["serviceMonitor"] = json!({ "enabled": true });
    let chart = Rendered::new(&values);
    let selector = &chart.get("ServiceMonitor", "slicekeeper")["spec"]["selector"]["matchLabels"];
    let mut services = chart.all("Service");
    services.retain(|service| {
        selector
            .as_object()
            .unwrap()
            .iter()
            .all(|(key, value)| service["metadata"]["labels"][key] == *value)
    });
    assert_eq!(services, [chart.get("Service", "slicekeeper")]);
}

#[test]
fn bad_values_are_refused_by_name() {
    for (values, named) in [
        (json!({ "replica": 3 }), "replica"),
        (json!({ "placement": { "sliceIdel": "1m" } }), "sliceIdel"),
        (json!({ "placement": { "sliceIdle": "1.5h" } }), "sliceIdle"),
        (json!({ "mode": "gate" }), "mode"),
        (json!({ "webhook": { "namespaceSelector": { "team": "a" } } }), "team"),
        (json!({ "server": { "address": "localhost" } }), "address"),
        (json!({ "schedulerName": "default-scheduler" }), "scheduler.enabled=false"),
        (json!({ "scheduler": { "enabled": false } }), "extender.clientCA"),
        (json!({ "tls": { "source": "secret" } }), "tls.secretName"),
        (json!({ "tls": { "source": "secret", "secretName": "own" } }), "tls.caBundle"),
    ] {
        let error = template(&values).failure();
        assert!(error.contains(named), "{values}: {error}");
    }
}

#[test]
fn every_value_is_documented() {
    fn check(path: &str, value: &Value, docs: &str) {
        if docs.contains(&format!("`{path}`")) {
            return;
        }
        let fields = value.as_object().filter(|fields| !fields.is_empty());
        for (key, value) in fields.unwrap_or_else(|| panic!("docs/chart.md lacks `{path}`")) {
            check(&format!("{path}.{key}"), value, docs);
        }
    }
    let docs = read("docs/chart.md");
    let first_cells: String = docs.lines().filter_map(|line| line.split('|').nth(1)).collect();
    for (key, value) in yaml(&read("charts/slicekeeper/values.yaml")).as_object().unwrap() {
        check(key, value, &first_cells);
    }
}

#[test]
fn the_restart_grace_and_the_move_can_be_set_turned_off_or_left_out() {
    for (grace, move_after, expected) in [
        (json!("5m"), json!("off"), &["--restart-grace=5m", "--move-after=off"][..]),
        (json!(0), json!(0), &["--restart-grace=0", "--move-after=0"]),
        // What YAML makes of a bare off.
        (json!("0"), json!(false), &["--restart-grace=0", "--move-after=off"]),
        // A null removes the key, as reusing the first release's values does.
        (Value::Null, Value::Null, &[]),
    ] {
        let chart =
            Rendered::new(&json!({"placement": {"restartGrace": grace, "moveAfter": move_after}}));
        let mut args = chart.args();
        args.retain(|arg| arg.starts_with("--restart-grace") || arg.starts_with("--move-after"));
        assert_eq!(args, expected);
    }
}

#[test]
fn the_flow_schemas_put_the_lease_first_and_can_be_turned_off() {
    let chart = Rendered::new(&json!({ "flowSchema": { "priorityLevel": "ours" } }));
    let [lease, rest] =
        ["slicekeeper-lease", "slicekeeper"].map(|name| &chart.get("FlowSchema", name)["spec"]);
    assert_eq!(lease["priorityLevelConfiguration"]["name"], "leader-election");
    assert_eq!(rest["priorityLevelConfiguration"]["name"], "ours");
    assert!(lease["matchingPrecedence"].as_u64() < rest["matchingPrecedence"].as_u64());
    for schema in [lease, rest] {
        let account = &schema["rules"][0]["subjects"][0]["serviceAccount"];
        assert_eq!(*account, json!({ "namespace": "tpu", "name": "slicekeeper" }));
    }
    // The first release's values, which an upgrade may reuse, have no such key.
    for values in [json!({ "enabled": false }), Value::Null] {
        assert!(Rendered::new(&json!({ "flowSchema": values })).all("FlowSchema").is_empty());
    }
}
