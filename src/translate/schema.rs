//! The schemas of our resources' specs, for checking a manifest without a cluster.

use kube::CustomResourceExt;
use serde_json::{Value, json};

use super::{queue::TpuQueue, reservation::TpuReservation};

/// One of our kinds, as its CRD describes it.
pub struct Schema {
    pub api_version: String,
    /// In `OpenAPI` form.
    pub spec: Value,
}

impl Schema {
    pub fn of_queue() -> Self {
        Self::of::<TpuQueue>()
    }

    pub fn of_reservation() -> Self {
        Self::of::<TpuReservation>()
    }

    fn of<T: CustomResourceExt>() -> Self {
        let mut version = json!(T::crd().spec.versions[0]);
        let spec = version["schema"]["openAPIV3Schema"]["properties"]["spec"].take();
        Self { api_version: T::api_resource().api_version, spec }
    }
}
