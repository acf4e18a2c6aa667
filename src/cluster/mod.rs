//! Reading from and writing to the API server.

pub mod controller;
pub mod identity;
pub mod lease;
pub mod lookup;
mod survey;
mod watch;
mod write;

pub use self::{
    survey::{Hidden, Survey, SurveyError},
    watch::{KINDS, Kind, Update},
    write::{carry_out, publish},
};
