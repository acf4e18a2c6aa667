//! Keeps a label on the decider's pod alone, so that a Service can send extender calls to it.

use std::{convert::Infallible, time::Duration};

use k8s_openapi::api::core::v1::Pod;
use kube::{
    Api, Client, ResourceExt,
    api::{ListParams, Patch, PatchParams},
};
use serde_json::json;
use tokio::{sync::watch, time::timeout};
use tracing::warn;

use super::{Role, with_timeout};
use crate::model::names::ours::DECIDER;

/// How soon a failed patch, or someone else's edit, is put right.
const RECHECK: Duration = Duration::from_secs(5);

pub(super) struct DeciderLabel {
    pods: Api<Pod>,
    own_pod: String,
}

impl DeciderLabel {
    pub(super) fn new(client: Client, namespace: &str, own_pod: String) -> Self {
        Self { pods: Api::namespaced(client, namespace), own_pod }
    }

    pub(super) async fn follow(&self, mut role: watch::Receiver<Role>) -> Infallible {
        loop {
            let current = *role.borrow_and_update();
            self.apply(current).await;
            // Either a change or the passing of time is a reason to look again.
            let _ = timeout(RECHECK, role.changed()).await;
        }
    }

    pub(super) async fn apply(&self, role: Role) {
        if let Err(error) = with_timeout(self.relabel(role != Role::Standby)).await {
            warn!(pod = self.own_pod, error, "cannot update the decider's label");
        }
    }

    async fn relabel(&self, decides: bool) -> kube::Result<()> {
        let selector = ListParams::default().labels(&format!("{DECIDER}=true"));
        let labelled = self.pods.list_metadata(&selector).await?;
        let (own, others): (Vec<_>, Vec<_>) =
            labelled.iter().map(ResourceExt::name_any).partition(|name| *name == self.own_pod);
        if decides == own.is_empty() {
            self.set(&self.own_pod, decides.then_some("true")).await?;
        }
        if decides {
            // A decider that crashed or is cut off can't remove its own.
            for pod in others {
                self.set(&pod, None).await?;
            }
        }
        Ok(())
    }

    async fn set(&self, pod: &str, value: Option<&str>) -> kube::Result<()> {
        let patch = Patch::Merge(json!({"metadata": {"labels": {DECIDER: value}}}));
        self.pods.patch_metadata(pod, &PatchParams::default(), &patch).await.map(drop)
    }
}
