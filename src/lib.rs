//! The inside of the `slicekeeper` binary, exported for its tests and benchmarks only.
//!
//! Nothing here is a stable API. Each folder is a layer; `docs/architecture.md` gives their order.

#[doc(hidden)]
pub mod admission;
#[doc(hidden)]
pub mod cli;
#[doc(hidden)]
pub mod cluster;
#[doc(hidden)]
pub mod model;
#[doc(hidden)]
pub mod planner;
#[doc(hidden)]
pub mod record;
#[doc(hidden)]
pub mod replay;
#[doc(hidden)]
pub mod server;
#[doc(hidden)]
pub mod translate;
