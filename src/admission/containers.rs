//! The containers of a pod that ask for chips.

use super::{Fault, Finding};
use crate::{
    model::names::TPU,
    translate::{
        wire::{Amount, Container, EnvVar, PodSpec},
        workload::request,
    },
};

/// The variable that tells libtpu what slice it runs on.
pub(super) const ACCELERATOR_TYPE: &str = "TPU_ACCELERATOR_TYPE";

/// A container, and where it stands in its pod.
#[derive(Clone, Copy, Debug)]
pub struct TpuContainer<'a> {
    /// `containers` or `initContainers`.
    pub(super) list: &'static str,
    pub(super) index: usize,
    pub(super) container: &'a Container,
}

impl<'a> TpuContainer<'a> {
    /// The chips asked for, if that is a whole number.
    pub(super) fn chips(self) -> Option<u64> {
        self.container.resources.request(|list| &list.tpu).map_or(Some(0), whole)
    }

    pub(super) fn field(self, rest: &str) -> String {
        format!("spec.{}[{}].{rest}", self.list, self.index)
    }

    pub(super) fn chips_field(self) -> String {
        let limited = self.container.resources.limits.tpu.is_some();
        self.amount_field(if limited { "limits" } else { "requests" })
    }

    fn amount_field(self, side: &str) -> String {
        self.field(&format!("resources.{side}[{TPU}]"))
    }

    /// The container's own `TPU_ACCELERATOR_TYPE` and its position. Of several, the last counts.
    pub(super) fn accelerator_type(self) -> Option<(usize, &'a EnvVar)> {
        let variables = self.container.env.as_deref().unwrap_or_default();
        variables.iter().enumerate().rfind(|(_, variable)| variable.name == ACCELERATOR_TYPE)
    }
}

fn whole(amount: &Amount) -> Option<u64> {
    amount.parse().ok()?.whole()
}

fn all(spec: &PodSpec) -> impl Iterator<Item = TpuContainer<'_>> {
    let lists = [("containers", &spec.containers), ("initContainers", &spec.init_containers)];
    lists.into_iter().flat_map(|(list, containers)| {
        containers.iter().enumerate().map(move |(index, container)| TpuContainer {
            list,
            index,
            container,
        })
    })
}

/// The containers whose request for chips is anything but zero, main containers first.
pub(super) fn with_chips(spec: &PodSpec) -> impl Iterator<Item = TpuContainer<'_>> {
    all(spec).filter(|slot| slot.chips() != Some(0))
}

/// The same or, in a pod that may claim its chips, the containers that use a claim.
pub(super) fn with_tpus(spec: &PodSpec) -> impl Iterator<Item = TpuContainer<'_>> {
    let claims_chips = request::may_claim_chips(spec);
    all(spec).filter(move |slot| {
        let resources = &slot.container.resources;
        let has_claim = !resources.claims.is_empty() || resources.limits.claimed_tpu.is_some();
        slot.chips() != Some(0) || (claims_chips && has_claim)
    })
}

/// Every field in which the pod could ask for chips.
pub(super) fn amount_fields(spec: &PodSpec) -> impl Iterator<Item = String> {
    all(spec).flat_map(|slot| ["requests", "limits"].map(|side| slot.amount_field(side)))
}

/// Requests that name no one whole number of chips.
///
/// The API server refuses these in a pod, but not in a custom resource's template or in a file.
pub(super) fn unreadable_amounts(spec: &PodSpec) -> Vec<Finding> {
    let mut findings = Vec::new();
    for slot in all(spec) {
        let resources = &slot.container.resources;
        let sides = [("requests", &resources.requests.tpu), ("limits", &resources.limits.tpu)];
        for (side, amount) in sides {
            if let Some(amount) = amount.as_ref().filter(|amount| whole(amount).is_none()) {
                findings.push(Fault::Amount(amount.0.clone()).at(slot.amount_field(side)));
            }
        }
        if let (Some(request), Some(limit)) = (&resources.requests.tpu, &resources.limits.tpu)
            && whole(request).zip(whole(limit)).is_some_and(|(request, limit)| request != limit)
        {
            let (request, limit) = (request.0.clone(), limit.0.clone());
            let fault = Fault::RequestAndLimit { request, limit };
            findings.push(fault.at(slot.amount_field("requests")));
        }
    }
    findings
}

pub(super) fn missing_limits(spec: &PodSpec) -> impl Iterator<Item = Finding> {
    let unlimited = with_chips(spec).filter(|slot| slot.container.resources.limits.tpu.is_none());
    unlimited.map(|slot| Fault::NoLimit.at(slot.chips_field()))
}
