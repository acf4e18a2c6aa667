//! slicekeeper against the real kube-apiserver, kube-scheduler and workload controllers.
#![allow(clippy::unwrap_used, reason = "a panic is how a test fails")]

#[path = "../support/mod.rs"]
mod support;

mod admission;
mod adoption;
mod affinity;
mod autoscaler;
mod bypasses;
mod chart;
mod controllers;
mod dashboard;
mod device_claims;
mod doctor;
mod dynamic_slices;
mod first_release;
mod fleet;
mod forgery;
mod gangs;
mod host_failures;
mod isolation;
mod lease;
mod multislice;
mod neighbours;
mod nominations;
mod order;
mod other_pods;
mod outages;
mod page;
mod partitions;
mod pins;
mod preemption;
mod provisioning;
mod queue_definition;
mod queues;
mod records;
mod release;
mod release_0_2;
mod reservation_schema;
mod reservations;
mod restarts;
mod rig;
mod rollout;
mod scouts;
mod sharing;
mod slice_stand_in;
mod soak;
mod status_and_explain;
mod time_limits;
mod tools;
mod ungate;
mod upgrades;
mod volumes;
mod waits;
mod whole_slices;
mod workloads;
