//! All that `doctor` knows of a cluster.

use kube::CustomResourceExt;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    api::{Seen, items},
    discovery::Apis,
    installation::Installation,
    probe::Probe,
    rights::Right,
};
use crate::{
    admission::Governance,
    model::{Host, LabelSelector, Time},
    translate::{
        queue::TpuQueue,
        reservation::TpuReservation,
        run::{self, TpuRun, TpuUsage},
        wire::{Metadata, Pod},
    },
};

pub(super) struct Facts {
    /// By the API server's clock, where that could be read.
    pub(super) now: Time,
    /// The API server's, such as `v1.34.3-gke.1200`.
    pub(super) version: String,
    pub(super) apis: Apis,
    pub(super) definitions: Vec<Definition>,
    /// Oldest first.
    pub(super) installations: Seen<Vec<Installation>>,
    /// Of the oldest installation.
    pub(super) server: Option<Server>,
    pub(super) denied: Seen<Vec<Right>>,
    pub(super) webhooks: Seen<Webhooks>,
    pub(super) namespaces: Seen<Vec<Metadata>>,
    pub(super) probe: Probe,
    pub(super) nodes: Seen<Vec<Node>>,
    pub(super) pods: Seen<Vec<TpuPod>>,
    pub(super) governance: Seen<Governance>,
    pub(super) device_classes: Seen<Vec<Value>>,
    /// As `NAMESPACE/NAME`.
    pub(super) pod_groups: Seen<Vec<String>>,
    pub(super) admission_checks: Seen<Vec<Value>>,
    /// The images of other projects' controllers.
    pub(super) controller_images: Seen<Vec<String>>,
}

impl Facts {
    /// The installation that is checked.
    pub(super) fn installation(&self) -> Option<&Installation> {
        self.installations.as_ref().ok()?.first()
    }

    pub(super) fn installed(&self) -> Option<(&Installation, &Server)> {
        self.installation().zip(self.server.as_ref())
    }

    /// Whether any webhook of ours may be in force.
    pub(super) fn may_have_webhooks(&self) -> bool {
        !self.webhooks.as_ref().is_ok_and(|webhooks| webhooks.all().next().is_none())
    }
}

/// The objects that an installation runs on. A missing one is null.
pub(super) struct Server {
    pub(super) pods: Seen<Vec<Value>>,
    pub(super) lease: Seen<Value>,
    /// `tls.crt` of the TLS Secret. The key is not kept.
    pub(super) certificate: Seen<Value>,
}

/// One of our CRDs, as this build has it and as the cluster does.
pub(super) struct Definition {
    pub(super) expected: Value,
    pub(super) stored: Seen<Value>,
}

pub(super) fn our_definitions() -> Vec<Value> {
    vec![
        json!(TpuReservation::crd()),
        json!(TpuQueue::crd()),
        run::installed(json!(TpuRun::crd())),
        run::installed(json!(TpuUsage::crd())),
    ]
}

/// The configurations that have slicekeeper's webhook for pods.
pub(super) struct Webhooks {
    pub(super) mutating: Vec<Value>,
    pub(super) validating: Vec<Value>,
}

impl Webhooks {
    pub(super) fn all(&self) -> impl Iterator<Item = &Value> {
        self.mutating.iter().chain(&self.validating)
    }

    pub(super) fn for_pods(configuration: &Value) -> Option<&Value> {
        items(&configuration["webhooks"]).iter().find(|it| it["name"] == "pods.slicekeeper.io")
    }

    /// Whether a namespace's pods are sent to a mutating webhook.
    pub(super) fn cover(&self, namespace: &Metadata) -> bool {
        self.mutating.iter().filter_map(Self::for_pods).any(|webhook| {
            let selector = LabelSelector::deserialize(&webhook["namespaceSelector"]);
            selector.unwrap_or_default().matches(&namespace.labels)
        })
    }
}

/// A node that has TPUs, or is labelled as if it had.
pub(super) struct Node {
    pub(super) host: Host,
    /// Why its labels can't be used.
    pub(super) fault: Option<String>,
}

/// A pod that asks for chips and has not ended.
pub(super) struct TpuPod {
    /// As `NAMESPACE/NAME`.
    pub(super) name: String,
    pub(super) scheduler: String,
    pub(super) has_our_gate: bool,
    pub(super) is_bound: bool,
    /// Without the host that a scheduler, Kueue or we have given it since.
    pub(super) as_created: Pod,
}
