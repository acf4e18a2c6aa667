//! Which TPU pods are let in, and what is added to them.
//!
//! Of the cluster, the rules know only its queues and reservations. So no pod is refused because its
//! nodes don't exist yet, and but for those two the webhook and `slicekeeper check` give the same
//! answers. Only what is certainly wrong is refused; what is merely doubtful gets a warning.

mod affinity;
mod bypass;
mod capacity;
mod claims;
mod containers;
mod eviction;
mod fault;
mod governance;
mod inject;
mod min_slices;
mod resources;
mod review;
mod rollout;
mod run_limit;
mod shape;
mod submitter;
mod templates;

use serde::{Deserialize, Serialize};

pub use self::{
    claims::{ClaimFiles, device_change},
    eviction::EvictionVerdict,
    fault::{Bypass, Fault, Finding, Severity},
    governance::Governance,
    inject::{Injection, patch},
    review::{Eviction, MalformedReview, Reply},
    templates::{Template, UnreadableField, holds_text, templates, unread},
};
use crate::{
    model::{
        Name,
        catalog::Catalog,
        names::{gke, ours},
    },
    translate::{wire::Pod, workload::request},
};

/// How an admitted pod is handed to placement.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Mode {
    /// Send TPU pods to a kube-scheduler that calls slicekeeper as its extender
    #[default]
    Extender,
    /// Hold TPU pods with a scheduling gate until each can be pinned to its host
    Gates,
    /// Change and refuse nothing; only report on what other schedulers do
    Observe,
}

/// What admission depends on.
#[derive(Clone, Debug)]
pub struct Rules {
    pub catalog: Catalog,
    /// Turns refusals into warnings.
    pub audit: bool,
    pub mode: Mode,
    pub scheduler_name: String,
    /// Set if the server asks the autoscaler for slices.
    pub provision_class: Option<Name>,
    /// Set where the operator's own scheduler calls us. Any of its profiles may, so a pod that names
    /// an unknown one can't be refused. If it is governed, it is gated and pinned.
    pub gates_other_schedulers: bool,
    pub governance: Governance,
}

impl Default for Rules {
    fn default() -> Self {
        Self {
            catalog: Catalog::embedded(),
            audit: false,
            mode: Mode::default(),
            scheduler_name: ours::NAME.to_owned(),
            provision_class: None,
            gates_other_schedulers: false,
            governance: Governance::default(),
        }
    }
}

impl Rules {
    /// Everything that is wrong or doubtful in a template. Fields are named from its object's root.
    pub fn findings(&self, template: &Template) -> Vec<Finding> {
        let pod = &template.pod;
        if !template.asks_for_chips() || opted_out(pod) {
            return Vec::new();
        }
        let mut findings = containers::unreadable_amounts(&pod.spec);
        // A total of amounts that can't be read would only mislead.
        let chips = Some(request::chips(&pod.spec)).filter(|&it| it > 0 && findings.is_empty());
        findings.extend(claims::finding(&self.catalog, template));
        findings.extend(containers::missing_limits(&pod.spec));
        findings.extend(shape::findings(&self.catalog, template, chips));
        findings.extend(capacity::findings(pod));
        findings.extend(min_slices::finding(template));
        findings.extend(affinity::findings(&pod.spec));
        for finding in &mut findings {
            finding.field = template.field(&finding.field);
        }
        findings.extend(rollout::findings(&self.catalog, template));

        // A user may waive what harms only their own pod.
        let skips = pod.metadata.annotations.is_true(gke::SKIP_CHECK);
        let only_warns = self.audit || self.mode == Mode::Observe;
        let is_waived =
            |fault: &Fault| only_warns || (skips && !matches!(fault, Fault::AffinitySize { .. }));
        findings.iter_mut().filter(|it| is_waived(&it.fault)).for_each(Finding::waive);
        findings
    }

    /// For a fault that harms others: `--audit` waives it, and the pod's own annotation doesn't.
    fn audited(&self, mut finding: Finding) -> Finding {
        if self.audit {
            finding.waive();
        }
        finding
    }
}

fn opted_out(pod: &Pod) -> bool {
    pod.metadata.labels.is_true(ours::IGNORE)
}
