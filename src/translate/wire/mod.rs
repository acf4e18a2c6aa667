//! Kubernetes objects, cut down to the fields that slicekeeper reads.
//!
//! Everything else is skipped while parsing, which keeps lists and reviews cheap. These types are
//! never written back: patches name their fields one by one, so newer fields survive.

mod devices;
mod json;
mod objects;
mod pod;
mod sets;

use jiff::Timestamp;
use serde::{Deserialize, Deserializer, Serialize, de};
use serde_json::Value;

pub use self::{
    devices::*,
    json::{has_more_nodes, parse},
    objects::*,
    pod::*,
    sets::*,
};
use crate::model::{Labels, Quantity, QuantityError, Time};

/// Reads an explicit `null` as the default, as the API server does.
pub fn or_default<'de, D, T>(deserializer: D) -> Result<T, D::Error>
where
    D: Deserializer<'de>,
    T: Deserialize<'de> + Default,
{
    Option::deserialize(deserializer).map(Option::unwrap_or_default)
}

/// Reads an RFC 3339 timestamp.
pub fn parse_time(text: &str) -> Option<Time> {
    text.parse().ok().map(|stamp: Timestamp| Time(stamp.as_millisecond()))
}

/// Writes an RFC 3339 timestamp, in whole seconds.
pub fn format_time(time: Time) -> String {
    time.to_string()
}

fn optional_time<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Time>, D::Error> {
    Ok(Option::<String>::deserialize(deserializer)?.as_deref().and_then(parse_time))
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Metadata {
    pub name: String,
    pub generate_name: String,
    pub namespace: String,
    pub uid: String,
    pub resource_version: String,
    #[serde(deserialize_with = "optional_time")]
    pub creation_timestamp: Option<Time>,
    #[serde(deserialize_with = "optional_time")]
    pub deletion_timestamp: Option<Time>,
    pub labels: Labels,
    pub annotations: Labels,
    #[serde(deserialize_with = "or_default")]
    pub owner_references: Vec<OwnerReference>,
    #[serde(deserialize_with = "or_default")]
    pub finalizers: Vec<String>,
}

impl Metadata {
    /// The owner that manages this object.
    pub fn controller(&self) -> Option<&OwnerReference> {
        self.owner_references.iter().find(|owner| owner.controller)
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct OwnerReference {
    pub kind: String,
    pub name: String,
    pub uid: String,
    pub controller: bool,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Condition {
    #[serde(rename = "type")]
    pub kind: String,
    pub status: String,
    pub reason: String,
    #[serde(rename = "lastTransitionTime", deserialize_with = "optional_time")]
    pub since: Option<Time>,
}

/// A quantity as it was written. Manifests leave numbers unquoted.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Amount(pub String);

impl Amount {
    pub fn parse(&self) -> Result<Quantity, QuantityError> {
        self.0.parse()
    }
}

impl<'de> Deserialize<'de> for Amount {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match Value::deserialize(deserializer)? {
            Value::String(text) => Ok(Self(text)),
            Value::Number(number) => Ok(Self(number.to_string())),
            _ => Err(de::Error::custom("invalid type, expected a quantity")),
        }
    }
}

/// The resources that placement accounts for.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct ResourceList {
    #[serde(rename = "google.com/tpu")]
    pub tpu: Option<Amount>,
    /// Kubernetes turns a request for this into a claim on the TPU driver's class.
    #[serde(rename = "deviceclass.resource.kubernetes.io/tpu.google.com")]
    pub claimed_tpu: Option<Amount>,
    pub cpu: Option<Amount>,
    pub memory: Option<Amount>,
    #[serde(rename = "ephemeral-storage")]
    pub storage: Option<Amount>,
    pub pods: Option<Amount>,
}
