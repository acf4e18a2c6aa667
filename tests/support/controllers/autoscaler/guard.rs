//! Keeps the real autoscaler from two races of its own, in each of which it buys too much.
//!
//! It marks a request `Accepted` before it serves it, and a webhook on that write averts both.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering},
};

use serde_json::{Value, json};

use super::super::super::{
    Kind, Object,
    plane::ControlPlane,
    webhook::{Verdict, Webhook},
};

pub(super) struct Guard {
    is_holding: Arc<AtomicBool>,
    _webhook: Webhook,
}

impl Guard {
    pub(super) fn install(plane: &ControlPlane) -> Self {
        let scope = json!({
            "name": "accepted.autoscaler.example.com",
            "rules": [{
                "apiGroups": ["autoscaling.x-k8s.io"],
                "apiVersions": ["v1"],
                "resources": ["provisioningrequests/status"],
                "operations": ["UPDATE"],
            }],
        });
        let is_holding = Arc::<AtomicBool>::default();
        let webhook = Webhook::serve(plane, Kind::MUTATING_WEBHOOKS, &scope, {
            let is_holding = is_holding.clone();
            move |review| {
                let request = Object::from(review["object"].clone());
                if request.items("/status/conditions").iter().any(|it| it["type"] != "Accepted") {
                    Verdict::Allow
                } else if is_holding.load(Ordering::Relaxed) {
                    Verdict::Deny("the autoscaler is still starting".to_owned())
                } else {
                    drop_mark(&review["oldObject"])
                }
            }
        });
        Self { is_holding, _webhook: webhook }
    }

    /// Lets no request be served during `start`. The autoscaler waits one scan interval for its
    /// caches, and the tests' is so short that it can take a full pool for an empty one.
    pub(super) fn hold_requests<T>(&self, start: impl FnOnce() -> T) -> T {
        self.is_holding.store(true, Ordering::Relaxed);
        let started = start();
        self.is_holding.store(false, Ordering::Relaxed);
        started
    }
}

/// Leaves the request's version as it is.
///
/// Releases before 1.33.6, 1.34.5, 1.35.2 and 1.36.1 write their answer over a cached copy, which
/// often predates the mark. The answer is then refused, and the request is served a second time.
fn drop_mark(old: &Value) -> Verdict {
    Verdict::Patch(json!([
        { "op": "remove", "path": "/status" },
        { "op": "add", "path": "/metadata/managedFields", "value": old["metadata"]["managedFields"] },
    ]))
}
