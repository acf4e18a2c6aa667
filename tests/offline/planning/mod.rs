//! Placement in process, on a made-up clock.

mod adoption;
mod affinity;
mod backfill;
mod billing;
mod evictions;
mod extremes;
mod fitting;
mod grouping;
mod hosts;
mod isolation;
mod limits;
mod matching;
mod nominations;
mod properties;
mod provisioning;
mod queue_limits;
mod races;
mod records;
mod reserving;
mod restarts;
mod scene;
mod sharing;
mod slice_choice;
mod slice_life;
mod steps;
mod volumes;
mod workloads;

use serde_json::json;

use self::scene::Scene;
use crate::support::{Shape, Workload};

/// A time of day, such as `02:30`, on the day at whose start every scene begins.
fn at(time: &str) -> String {
    format!("2030-01-01T{time}:00Z")
}

/// A gang in the namespace that reservations serve by default.
fn member(name: &str, shape: Shape) -> Workload {
    outsider(name, shape).namespace("team")
}

fn outsider(name: &str, shape: Shape) -> Workload {
    Workload::bare_pods(name, shape).label("slicekeeper.io/gang", name)
}

fn urgent(workload: Workload) -> Workload {
    workload.pod_spec(&json!({ "priority": 1000 }))
}

/// A gang that goes through the scheduler of this name, and not through our gate.
fn scheduled_by(scheduler: &str, workload: Workload) -> Workload {
    workload.pod_spec(&json!({ "schedulerName": scheduler }))
}
