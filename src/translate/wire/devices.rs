//! The objects of Dynamic Resource Allocation, in `v1` and in the beta versions before it.

use serde::Deserialize;

use super::{Object, or_default};

pub type ResourceClaim = Object<ClaimSpec>;
pub type ResourceClaimTemplate = Object<ClaimTemplateSpec>;
pub type DeviceClass = Object<DeviceClassSpec>;
pub type ResourceSlice = Object<ResourceSliceSpec>;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct ClaimTemplateSpec {
    #[serde(deserialize_with = "or_default")]
    pub spec: ClaimSpec,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct ClaimSpec {
    #[serde(deserialize_with = "or_default")]
    pub devices: DeviceClaim,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct DeviceClaim {
    #[serde(deserialize_with = "or_default")]
    pub requests: Vec<DeviceRequest>,
}

/// A request, or one of its alternatives. Only `v1beta1` has a request's own fields outside `exactly`.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct DeviceRequest {
    pub exactly: Option<Box<DeviceRequest>>,
    #[serde(deserialize_with = "or_default")]
    pub first_available: Vec<DeviceRequest>,
    pub device_class_name: Option<String>,
    pub allocation_mode: Option<String>,
    pub count: Option<u64>,
    pub admin_access: Option<bool>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct DeviceClassSpec {
    #[serde(deserialize_with = "or_default")]
    pub selectors: Vec<DeviceSelector>,
    pub extended_resource_name: Option<String>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct DeviceSelector {
    #[serde(deserialize_with = "or_default")]
    pub cel: CelSelector,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct CelSelector {
    pub expression: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ResourceSliceSpec {
    pub driver: String,
    pub node_name: Option<String>,
    pub pool: DevicePool,
    #[serde(deserialize_with = "or_default")]
    pub devices: Vec<Device>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct DevicePool {
    pub name: String,
    pub generation: i64,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Device {
    /// Where `v1beta1` has the other fields.
    pub basic: Option<Box<Device>>,
    #[serde(deserialize_with = "or_default")]
    pub attributes: DeviceAttributes,
    #[serde(deserialize_with = "or_default")]
    pub taints: Vec<DeviceTaint>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct DeviceAttributes {
    /// The chips that the TPU driver expects its node to have.
    pub chip_count: DeviceAttribute,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct DeviceAttribute {
    pub int: Option<i64>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct DeviceTaint {
    pub effect: String,
}
