//! Kubernetes' formats, to and from the model. No I/O.

mod cel;
pub mod extender;
pub mod index;
pub mod owners;
pub mod provisioning;
pub mod queue;
pub mod reservation;
pub mod run;
pub mod schema;
pub mod wire;
pub mod workload;
