//! Hosts, pods and slices as plain values. No Kubernetes type, no I/O and no decision.

pub mod catalog;
mod census;
mod directory;
mod host;
mod inventory;
mod labels;
pub mod names;
mod pod;
mod quantity;
mod request;
mod rules;
mod slice;
mod taint;
mod time;
mod topology;
mod workload;

pub use self::{
    directory::*, host::*, inventory::*, labels::*, pod::*, quantity::*, request::*, rules::*,
    slice::*, taint::*, time::*, topology::*, workload::*,
};

/// A name or UID that is cheap to copy.
pub type Name = std::sync::Arc<str>;
