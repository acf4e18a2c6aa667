//! Who the server is to the API server, and what it says about itself on its own pod.
//!
//! What is kept on the pod goes when the pod does, so it can't go stale. It also takes no right that
//! placement doesn't need.

use std::time::Duration;

use k8s_openapi::api::{
    authentication::v1::{SelfSubjectReview, UserInfo},
    core::v1::Pod,
};
use kube::{
    Api, Client,
    api::{Patch, PatchParams, PostParams},
};
use serde_json::json;
use tokio::{
    sync::watch,
    time::{sleep, timeout},
};
use tracing::warn;

use super::degradation::Degradation;
use crate::model::names::ours;

const TIMEOUT: Duration = Duration::from_secs(5);

/// The user that our credentials stand for. It is empty if the API server won't say.
pub async fn review(client: &Client) -> UserInfo {
    let (api, options) = (Api::all(client.clone()), PostParams::default());
    let request = SelfSubjectReview::default();
    let review = retry("learn our own user name", || api.create(&options, &request)).await;
    review.and_then(|review| review.status?.user_info).unwrap_or_default()
}

/// Puts the settings on the pod that the user's token is bound to, and then each change in what the
/// server is doing without. Outside a pod it does nothing.
pub async fn publish(
    client: &Client,
    user: &UserInfo,
    settings: &str,
    mut degradations: watch::Receiver<Vec<Degradation>>,
) {
    let Some((namespace, name)) = pod_of(user) else { return };
    let pods: Api<Pod> = Api::namespaced(client.clone(), namespace);
    let options = PatchParams::default();
    loop {
        let degraded = json!(*degradations.borrow_and_update()).to_string();
        let annotations = json!({ours::SETTINGS: settings, ours::DEGRADED: degraded});
        let patch = Patch::Merge(json!({
            "metadata": {"labels": {ours::SERVER: "true"}, "annotations": annotations},
        }));
        retry("publish the settings on our pod", || pods.patch_metadata(name, &options, &patch))
            .await;
        if degradations.changed().await.is_err() {
            return;
        }
    }
}

fn pod_of(user: &UserInfo) -> Option<(&str, &str)> {
    let account = user.username.as_ref()?.strip_prefix("system:serviceaccount:")?;
    let name = user.extra.as_ref()?.get("authentication.kubernetes.io/pod-name")?.first()?;
    Some((account.split_once(':')?.0, name))
}

/// Repeats a request until it succeeds, or is refused for good.
async fn retry<T, F>(what: &str, request: impl Fn() -> F) -> Option<T>
where
    F: Future<Output = kube::Result<T>>,
{
    loop {
        match timeout(TIMEOUT, request()).await {
            Ok(Ok(reply)) => return Some(reply),
            Ok(Err(kube::Error::Api(status))) if matches!(status.code, 400 | 403..=405 | 422) => {
                warn!(status.message, "cannot {what}");
                return None;
            }
            _ => sleep(Duration::from_secs(1)).await,
        }
    }
}
