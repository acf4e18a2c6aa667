//! Reading from and writing to the API server.

mod cache;
pub mod controller;
pub mod identity;
pub mod lease;
pub mod lookup;
mod watch;
mod write;

pub use self::{
    cache::{Cache, FetchError, Hidden},
    watch::{Absence, KINDS, Kind, Update},
    write::{AnyNotice, carry_out, publish},
};
