//! An admission webhook that a stand-in serves.

use std::sync::Arc;

use axum::{Router, http::header::CONTENT_TYPE, routing::post};
use futures_util::future::BoxFuture;
use k8s_openapi::ByteString;
use serde_json::{Value, json};
use tokio::task::JoinHandle;

use super::{
    Cluster, Kind, Workload, https, object::merge, plane::ControlPlane, process::Port, wait_until,
};

pub enum Verdict {
    Allow,
    /// Allows the request once this is done.
    Delay(BoxFuture<'static, ()>),
    Deny(String),
    /// Allows the request, with this JSON patch.
    Patch(Value),
}

/// Answers until drop. The API server takes a moment to start calling it.
pub struct Webhook {
    server: JoinHandle<()>,
    _port: Port,
}

impl Webhook {
    /// `scope` has the webhook's name and rules. `judge` is given each review's `request`.
    pub fn serve(
        plane: &ControlPlane,
        kind: Kind,
        scope: &Value,
        judge: impl Fn(&Value) -> Verdict + Send + Sync + 'static,
    ) -> Self {
        let (port, judge) = (Port::reserve(), Arc::new(judge));
        let answer = async move |body: String| {
            ([(CONTENT_TYPE, "application/json")], review(&body, &*judge).await)
        };
        let routes = Router::new().route("/", post(answer));
        let server = https::serve(&port, &plane.authority.issue(), routes);

        let mut webhook = json!({
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
            "timeoutSeconds": 30,
            "clientConfig": {
                "url": format!("https://{port}/"),
                "caBundle": ByteString(plane.authority.pem().into()),
            },
        });
        merge(&mut webhook, scope);
        plane.admin().create(&json!({
            "apiVersion": kind.0,
            "kind": kind.1,
            "metadata": { "name": scope["name"] },
            "webhooks": [webhook],
        }));
        Self { server, _port: port }
    }
}

impl Cluster {
    /// Has a tenant's webhook, `tenant.example.com`, judge our updates of the pods in its namespace.
    pub fn guard_pod_updates(
        &self,
        namespace: &str,
        judge: impl Fn() -> Verdict + Send + Sync + 'static,
    ) -> Webhook {
        self.guard_updates(namespace, "pods", move |_| judge())
    }

    /// The same for any resource, with each review's `request`.
    pub fn guard_updates(
        &self,
        namespace: &str,
        resource: &str,
        judge: impl Fn(&Value) -> Verdict + Send + Sync + 'static,
    ) -> Webhook {
        let rule = |resource, operation| {
            json!({
                "apiGroups": ["*"], "apiVersions": ["*"], "resources": [resource], "operations": [operation],
            })
        };
        let scope = json!({
            "name": "tenant.example.com",
            "namespaceSelector": { "matchLabels": { "kubernetes.io/metadata.name": namespace } },
            "rules": [rule("pods", "CREATE"), rule(resource, "UPDATE")],
        });
        let webhook =
            Webhook::serve(&self.plane, Kind::VALIDATING_WEBHOOKS, &scope, move |request| {
                match request["operation"].as_str() {
                    _ if request["name"] == "guarded-0" => Verdict::Deny("in effect".to_owned()),
                    Some("UPDATE") if request["userInfo"]["username"] == super::chart::ACCOUNT => {
                        judge(request)
                    }
                    _ => Verdict::Allow,
                }
            });
        let probe = Workload::cpu_pod("guarded", "1").namespace(namespace);
        self.prepare_for(&probe);
        wait_until("the tenant's webhook to take effect", || {
            self.objections(&probe.pod(0)).iter().any(|it| it.contains("in effect"))
        });
        webhook
    }
}

impl Drop for Webhook {
    fn drop(&mut self) {
        self.server.abort();
    }
}

async fn review(body: &str, judge: &impl Fn(&Value) -> Verdict) -> String {
    let review: Value = serde_json::from_str(body).expect("an AdmissionReview");
    let mut response = match judge(&review["request"]) {
        Verdict::Allow => json!({ "allowed": true }),
        Verdict::Delay(delay) => {
            delay.await;
            json!({ "allowed": true })
        }
        Verdict::Deny(message) => json!({ "allowed": false, "status": { "message": message } }),
        Verdict::Patch(patch) => {
            let patch = ByteString(patch.to_string().into());
            json!({ "allowed": true, "patchType": "JSONPatch", "patch": patch })
        }
    };
    response["uid"] = review["request"]["uid"].clone();
    json!({ "apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response })
        .to_string()
}
