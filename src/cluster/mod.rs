//! Reading from and writing to the API server.

mod cache;
pub mod controller;
mod degradation;
pub mod evictions;
pub mod governance;
pub mod identity;
mod kinds;
pub mod lease;
pub mod lookup;
pub mod records;
mod request;
mod sidecar;
mod submitter;
pub mod version;
mod watch;
mod write;

pub use self::{
    cache::{Cache, FetchError, Hidden},
    degradation::{Cause, Degradation},
    kinds::{KINDS, Kind, REQUESTS},
    sidecar::Sidecar,
    write::carry_out,
};
