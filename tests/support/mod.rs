//! A real Kubernetes control plane on loopback, for the end-to-end tests, the demo and benchmarks.
//!
//! Start at [`Cluster`]. Every call blocks, and panics with the cause if it fails.
//! `docs/development.md` shows a whole test.
#![allow(
    dead_code,
    unused_imports,
    unused_macros,
    unreachable_pub,
    reason = "each program that includes this module uses a part of it"
)]

pub mod api;
pub mod browser;
pub mod chart;
mod cluster;
pub mod container;
pub mod controllers;
pub mod devices;
pub mod docs;
pub mod gangs;
pub mod https;
mod kubelet;
pub mod metrics;
mod mirror;
pub mod nodes;
pub mod object;
mod owners;
pub mod pki;
pub mod plane;
pub mod process;
pub mod proxy;
pub mod queues;
mod release;
mod replica;
pub mod reservations;
pub mod runs;
mod scenes;
pub mod shape;
pub mod slices;
pub mod tools;
pub mod wait;
pub mod webhook;
mod workload;

pub use api::{Api, Kind};
pub use cluster::Cluster;
pub use controllers::{
    Controller,
    autoscaler::{self, Autoscaler, Pool},
};
pub use nodes::Node;
pub use object::Object;
pub use owners::{Owner, Run};
pub use release::Release;
pub use replica::{Mode, Replica, start_scheduler};
pub use scenes::{PATIENT, let_pods_age};
pub use shape::Shape;
pub use slices::SliceController;
pub use wait::{stays, wait_for, wait_until};
pub use workload::Workload;

/// Turns each `fn name(mode: Mode)` into the tests `name::extender` and `name::gates`.
macro_rules! in_both_modes {
    ($($test:ident),+ $(,)?) => {$(
        mod $test {
            #[test]
            fn extender() {
                super::$test($crate::support::Mode::Extender);
            }

            #[test]
            fn gates() {
                super::$test($crate::support::Mode::Gates);
            }
        }
    )+};
}
pub(crate) use in_both_modes;
