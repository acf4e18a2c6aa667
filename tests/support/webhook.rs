//! An admission webhook that a stand-in serves.

use std::sync::Arc;

use axum::{Router, http::header::CONTENT_TYPE, routing::post};
use k8s_openapi::ByteString;
use serde_json::{Value, json};
use tokio::task::JoinHandle;

use super::{Kind, https, object::merge, plane::ControlPlane, process::Port};

pub(super) enum Verdict {
    Allow,
    Deny(String),
    /// Allows the request, with this JSON patch.
    Patch(Value),
}

/// Answers until drop. The API server takes a moment to start calling it.
pub(super) struct Webhook {
    server: JoinHandle<()>,
    _port: Port,
}

impl Webhook {
    /// `scope` has the webhook's name and rules. `judge` is given each review's `request`.
    pub(super) fn serve(
        plane: &ControlPlane,
        kind: Kind,
        scope: &Value,
        judge: impl Fn(&Value) -> Verdict + Send + Sync + 'static,
    ) -> Self {
        let (port, judge) = (Port::reserve(), Arc::new(judge));
        let answer = async move |body: String| {
            ([(CONTENT_TYPE, "application/json")], review(&body, &*judge))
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

impl Drop for Webhook {
    fn drop(&mut self) {
        self.server.abort();
    }
}

fn review(body: &str, judge: &impl Fn(&Value) -> Verdict) -> String {
    let review: Value = serde_json::from_str(body).expect("an AdmissionReview");
    let mut response = match judge(&review["request"]) {
        Verdict::Allow => json!({ "allowed": true }),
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
