//! The chart's roles and webhooks. Every test runs under them, so a feature that needs a right or
//! a webhook rule that the chart lacks fails its tests.

use std::{fs, sync::LazyLock};

use serde_json::{Value, json};

use super::{Api, Cluster, Kind, Replica, Shape, Workload, shape::TPU, tools, wait_until};

pub(super) const ACCOUNT: &str = "system:serviceaccount:kube-system:slicekeeper";

pub fn path() -> String {
    tools::checkout().join("charts/slicekeeper").display().to_string()
}

/// The chart's `values.yaml`.
pub fn defaults() -> Value {
    let text = fs::read_to_string(format!("{}/values.yaml", path())).expect("the chart's values");
    serde_saphyr::from_str(&text).expect("valid YAML")
}

/// The rendered objects whose kind ends in one of these.
fn rendered(kinds: &[&str]) -> Vec<Value> {
    static OBJECTS: LazyLock<Vec<Value>> = LazyLock::new(|| {
        let mut helm = tools::command(tools::path("helm"));
        helm.args(["template", "slicekeeper", &path(), "--namespace=kube-system"]);
        helm.args(["--kube-version=1.34.3", "--no-hooks", "--set=webhook.timeoutSeconds=30"]);
        // Gates mode gives the account none of a scheduler's rights, and a Secret spares making keys.
        helm.arg(
            "--set=mode=gates,placement.provision=true,tls.source=secret,tls.secretName=unused",
        );
        helm.arg("--set=tls.caBundle=-----BEGIN CERTIFICATE-----");
        serde_saphyr::from_multiple(&tools::run(&mut helm).success()).expect("valid YAML")
    });
    let is_wanted = |object: &&Value| kinds.iter().any(|kind| Kind::of(object).1.ends_with(kind));
    OBJECTS.iter().filter(is_wanted).cloned().collect()
}

pub(super) fn grant_rights(api: &Api) {
    for mut object in rendered(&["Role", "RoleBinding"]) {
        // Under other names, so that a test can still install the chart.
        for pointer in ["/metadata/name", "/roleRef/name"] {
            if let Some(Value::String(name)) = object.pointer_mut(pointer) {
                name.insert_str(0, "rig-");
            }
        }
        api.create(&object);
    }
}

impl Cluster {
    /// Points the webhooks at one replica, in place of the Service that would pick a live one.
    pub fn send_admission_to(&self, replica: &Replica) {
        let authority = k8s_openapi::ByteString(self.plane.authority.pem().into());
        for mut configuration in rendered(&["WebhookConfiguration"]) {
            for webhook in configuration["webhooks"].as_array_mut().expect("webhooks") {
                let route = webhook["clientConfig"]["service"]["path"].as_str().expect("a route");
                let url = format!("{}{route}", replica.url);
                webhook["clientConfig"] = json!({ "url": url, "caBundle": authority });
            }
            self.create_if_absent(&configuration);
            self.patch(&configuration, &configuration);
        }
        self.wait_for_webhooks();
    }

    /// Takes the right to patch these resources from the server, except in the namespace `default`.
    pub fn confine_patches(&mut self, resources: &[&str]) {
        self.never_reuse();
        let kind = Kind("rbac.authorization.k8s.io/v1", "ClusterRole");
        let role = self.get(kind, "rig-slicekeeper").expect("the chart's role");
        let mut copy = json!({ "apiVersion": kind.0, "kind": kind.1, "rules": role["rules"] });
        copy["metadata"]["name"] = "unconfined".into();
        self.create(&copy);
        let binding = ["create", "rolebinding", "unconfined", "--clusterrole=unconfined"];
        self.kubectl(&[&binding[..], &["--user", ACCOUNT]].concat()).success();

        let mut rules = role.items("/rules").to_vec();
        for rule in &mut rules {
            if resources.iter().any(|it| rule["resources"][0] == *it) {
                rule["verbs"].as_array_mut().expect("verbs").retain(|verb| verb != "patch");
            }
        }
        rules.retain(|rule| rule["verbs"] != json!([]));
        self.patch(&role, &json!({ "rules": rules }));
        for resource in resources {
            let question =
                ["auth", "can-i", "patch", resource, "--all-namespaces", "--as", ACCOUNT];
            wait_until("the right to go", || self.kubectl(&question).stdout.starts_with("no"));
        }
    }

    /// Waits until the API server calls both pod webhooks.
    #[track_caller]
    pub fn wait_for_webhooks(&self) {
        let whole = Workload::bare_pods("probe", Shape::v6e("2x2"));
        wait_until("the mutating webhook to take effect", || {
            let pod = self.dry_run(&whole.pod(0));
            pod.is_ok_and(|pod| pod.items("/spec/tolerations").iter().any(|it| it["key"] == TPU))
        });
        let partial = whole.limit(TPU, 3).pod(0);
        wait_until("the validating webhook to take effect", || {
            self.objections(&partial).iter().any(|objection| objection.contains(TPU))
        });
    }
}
