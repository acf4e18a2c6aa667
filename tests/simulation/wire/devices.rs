//! In some seeds the v6e hosts have the DRA driver and their pods claim chips, while the TPU7x hosts
//! keep the device plugin. The model and the checker know no difference, and there should be none.

use serde_json::{from_value, json};
use slicekeeper::{
    model::{Change, names::TPU_DRIVER},
    translate::{
        index::{Indexed, device_requests},
        wire,
    },
};

use super::node_name;
use crate::{cluster::Cluster, fleet::Hosts, scenario::Mode};

/// A pod with claims is always gated, and no request is made for it.
pub(super) fn are_claimed(cluster: &Cluster, accelerator: &str) -> bool {
    cluster.mode == Mode::Gates
        && !cluster.settings.provisions
        && cluster.jobs.len().is_multiple_of(2)
        && accelerator != "tpu7x"
}

/// Makes a pod claim its chips.
pub(super) fn claim_chips(spec: &mut wire::PodSpec) {
    spec.containers[0].resources.limits.tpu = None;
    let resource_claim_template_name = Some("chips".to_owned());
    spec.resource_claims
        .push(wire::PodClaim { resource_claim_template_name, ..Default::default() });
}

/// Each job's template, and the ResourceSlices.
pub(crate) fn devices(cluster: &Cluster) -> impl Iterator<Item = Change> {
    let request = json!({"exactly": {"deviceClassName": TPU_DRIVER, "allocationMode": "All"}});
    let claim = from_value(json!({"devices": {"requests": [request]}})).expect("a claim");
    let templates = cluster.jobs.iter().map(move |job| {
        let key = format!("{}/chips", job.namespace).into();
        Change::DeviceTemplate(key, Some(device_requests(&claim)))
    });
    let has_driver = |number: &usize| match cluster.fleet.hosts.get(*number) {
        Some(host) => host.wired.is_some_and(|it| are_claimed(cluster, it.accelerator)),
        // A host that is yet to be bought gets its list now.
        None => are_claimed(cluster, "tpu-v6e-slice"),
    };
    let hosts = (0..Hosts::BITS as usize).filter(has_driver);
    templates.chain(hosts.map(|number| {
        let mut slice = wire::ResourceSlice::default();
        slice.metadata.name = node_name(number);
        slice.spec.node_name = Some(node_name(number));
        TPU_DRIVER.clone_into(&mut slice.spec.driver);
        slice.spec.devices = vec![wire::Device::default(); 4];
        slice.applied()
    }))
}
