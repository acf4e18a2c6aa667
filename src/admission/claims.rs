//! The rules for TPUs that come through resource claims.
//!
//! A pod only names its claims, so the webhook judges a claim's count when the claim or its template is
//! created. `check` has both in its files, and judges them together.

use serde::Deserialize;
use serde_json::Value;

use super::{Fault, Finding, Rules, Template, opted_out, shape, templates::Claimed};
use crate::{
    model::{Change, ChipRequest, Devices, catalog::Catalog},
    translate::{
        index::{Indexed, device_requests},
        wire,
        workload::{pod_claims, request},
    },
};

const GROUP: &str = "resource.k8s.io/";

/// The claims, templates and device classes in a set of manifests.
#[derive(Default)]
pub struct ClaimFiles(Devices);

impl ClaimFiles {
    /// Takes in an object, if it is of one of those kinds.
    pub fn add(&mut self, object: &Value) {
        match device_change(object, "") {
            Some(Change::DeviceClaim(key, requests)) => self.0.set_claim(key, requests),
            Some(Change::DeviceTemplate(key, requests)) => self.0.set_template(key, requests),
            Some(Change::DeviceClass(name, class)) => self.0.set_class(name, class),
            _ => {}
        }
    }

    /// Tells a template what its claims ask for, as far as the files have them.
    pub fn resolve(&self, template: &mut Template) {
        if request::chips(&template.pod.spec) > 0 {
            return;
        }
        let mut pod = template.pod.clone();
        if !template.path.is_empty() {
            pod.metadata.namespace.clone_from(&template.owner.namespace);
        }
        let Some(claims) = pod_claims(&pod) else { return };
        let (needs, count) = self.0.needs(&claims, false);
        template.claimed = match (needs.chips, needs.unseen) {
            (ChipRequest::ClaimsAll, _) => Claimed::All,
            (_, Some(name)) => Claimed::Missing(name.to_string()),
            (ChipRequest::ClaimsCount, None) => Claimed::Count(count),
            (ChipRequest::Resource, None) => Claimed::NoChips,
        };
    }
}

/// What the watch would report of a claim, a template or a device class, had it this manifest.
pub fn device_change(object: &Value, default_namespace: &str) -> Option<Change> {
    fn applied<T: Indexed>(object: &Value) -> Option<Change> {
        T::deserialize(object).ok().map(T::applied)
    }
    object["apiVersion"].as_str().filter(|version| version.starts_with(GROUP))?;
    let mut object = object.clone();
    let namespace = object["metadata"].as_object_mut()?.entry("namespace").or_insert(Value::Null);
    if namespace.as_str().is_none_or(str::is_empty) {
        *namespace = default_namespace.into();
    }
    match object["kind"].as_str()? {
        "ResourceClaim" => applied::<wire::ResourceClaim>(&object),
        "ResourceClaimTemplate" => applied::<wire::ResourceClaimTemplate>(&object),
        "DeviceClass" => applied::<wire::DeviceClass>(&object),
        _ => None,
    }
}

impl Rules {
    /// Refuses a claim or a template for a number of chips that no host has. Such a claim would be
    /// allocated, and its pod bound, before the driver refused it.
    pub fn claim_findings(&self, object: &Value) -> Vec<Finding> {
        let is_ours = object["apiVersion"].as_str().is_some_and(|it| it.starts_with(GROUP));
        let (spec, field) = match object["kind"].as_str().filter(|_| is_ours) {
            Some("ResourceClaim") => (&object["spec"], "spec"),
            Some("ResourceClaimTemplate") => (&object["spec"]["spec"], "spec.spec"),
            _ => return Vec::new(),
        };
        let Ok(spec) = wire::ClaimSpec::deserialize(spec) else { return Vec::new() };
        let (requests, devices) = (device_requests(&spec), Devices::default());
        let mut chips = 0_u32;
        for alternatives in
            requests.iter().filter(|all| all.iter().any(|it| devices.is_for_chips(it)))
        {
            // With `All` or a choice, the total depends on the host.
            let [only] = &alternatives[..] else { return Vec::new() };
            let Some(count) = only.count else { return Vec::new() };
            chips = chips.saturating_add(count);
        }
        let fault =
            shape::partial_host(chips, self.catalog.accelerators(), &[]).filter(|_| chips > 0);
        let finding = |(host, sizes)| {
            let fault = Fault::PartialClaim { chips, host, sizes };
            self.audited(fault.at(format!("{field}.devices.requests")))
        };
        fault.map(finding).into_iter().collect()
    }
}

/// What is wrong or doubtful in a pod's claims, where those have been looked up.
pub(super) fn finding(catalog: &Catalog, template: &Template) -> Option<Finding> {
    let pod = &template.pod;
    let fault = match &template.claimed {
        _ if opted_out(pod) => None,
        Claimed::Unread | Claimed::NoChips => None,
        Claimed::Missing(name) => Some(Fault::UnreadClaim(name.clone())),
        _ if !request::may_claim_chips(&pod.spec) => Some(Fault::UnmarkedClaim),
        Claimed::All => None,
        &Claimed::Count(chips) => shape::partial_host_of(catalog, pod, chips)
            .map(|(host, sizes)| Fault::PartialClaim { chips, host, sizes }),
    };
    Some(fault?.at("spec.resourceClaims"))
}
