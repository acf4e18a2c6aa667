//! Hosts, pods and slices as plain values. No Kubernetes type, no I/O and no decision.

mod admissions;
pub mod catalog;
mod census;
mod change;
mod device;
mod directory;
mod host;
mod inventory;
mod labels;
mod meter;
pub mod names;
mod owner;
mod pod;
mod quantity;
mod queue;
mod request;
mod resource_quota;
mod rules;
mod run;
mod slice;
mod taint;
mod time;
mod topology;
mod workload;

pub use self::{
    change::*, device::*, directory::*, host::*, inventory::*, labels::*, meter::*, owner::*,
    pod::*, quantity::*, queue::*, request::*, resource_quota::*, rules::*, run::*, slice::*,
    taint::*, time::*, topology::*, workload::*,
};

/// A name or UID that is cheap to copy.
pub type Name = std::sync::Arc<str>;

/// A count of chips, for averages and metrics.
#[expect(clippy::cast_precision_loss, reason = "no fleet has 2^53 chips")]
pub fn approximate(chips: u64) -> f64 {
    chips as f64
}
