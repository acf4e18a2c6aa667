//! The record of runs, on a made-up clock.

mod bounds;
mod causes;
mod commands;
mod prospects;
mod rig;
mod round_trip;
mod stored;
mod submitter;
mod time;

use self::rig::{PAIR, Rig};
use crate::support::Workload;

fn job(name: &str) -> Workload {
    Workload::job(name, PAIR)
}
