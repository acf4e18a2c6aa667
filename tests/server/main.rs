//! The server's port over loopback TLS, with no cluster.
#![allow(clippy::unwrap_used, reason = "a panic is how a test fails")]

#[path = "../support/mod.rs"]
mod support;

mod bad_input;
mod certificates;
mod draining;
mod extender;
mod harness;
mod limits;
mod peers;
