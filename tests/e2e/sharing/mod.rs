//! What fits in a queue's guarantee takes borrowed slices back, and no other team stops it.

mod advice;
mod guarantees;
mod limits;
mod reclaims;

use serde_json::{Value, json};

use crate::{
    support::{Cluster, Controller, Mode, Node, Shape, Workload, queues},
    workloads::{SHAPE, fragile},
};

/// Each queue serves the namespace of its name.
fn start(
    mode: Mode,
    controllers: &[Controller],
    fleet: Vec<Node>,
    queues: &[(&str, Value)],
    flags: &[&str],
) -> Cluster {
    let mut cluster = Cluster::with_controllers(controllers);
    cluster.install_queues();
    cluster.install_reservations();
    cluster.add_nodes(fleet);
    for (name, spec) in queues {
        cluster.create_namespace(name, &json!({}));
        cluster.create(&queues::manifest(name, spec));
    }
    cluster.serve(mode, flags);
    cluster
}

/// A queue that is guaranteed this many slices of [`SHAPE`], and whose borrowers are not spared.
fn guaranteed(slices: usize) -> Value {
    queues::slices(SHAPE, slices, None)
}

/// A Job that would fail with its first pod.
fn job(team: &str, name: &str, shape: Shape) -> Workload {
    fragile(Workload::job(name, shape)).namespace(team)
}
