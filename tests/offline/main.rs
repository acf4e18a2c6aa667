//! Tests that need no cluster.
#![allow(clippy::unwrap_used, reason = "a panic is how a test fails")]

#[path = "../support/mod.rs"]
mod support;

mod alerts;
mod bypasses;
mod catalog;
mod chart;
mod check;
mod command_line;
mod crd;
mod device_claims;
mod dist;
mod doctor;
mod evict;
mod first_release;
mod fleet;
mod kubeconfig;
mod layers;
mod limits;
mod monitoring;
mod mutate;
mod planning;
mod program;
mod record;
mod reference;
mod replay;
mod review;
mod simulate;
mod status_and_explain;
mod translation;
mod unread;
mod validate;
mod workloads;
