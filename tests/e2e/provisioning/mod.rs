//! `--provision`, under a cluster autoscaler that is real or stood in for, and the choice of hosts.
//!
//! Cases that share a cluster have different shapes. Each shape has a pool to spare, so that
//! buying too much shows.

mod classes;
mod failures;
mod growth;
mod hosts;
mod protection;
mod thrift;

use crate::support::{
    Autoscaler, Cluster, Controller, Kind, Mode, Object, Pool, Shape, Workload,
    autoscaler::REQUEST,
    shape::{ACCELERATOR, TOPOLOGY},
    wait_for, wait_until,
};

/// Shapes of two hosts.
const PAIRS: [Shape; 3] = [Shape::v5p("2x2x2"), Shape::v5e("2x4"), Shape::v6e("2x4")];
/// Shapes of four hosts.
const QUADS: [Shape; 2] = [Shape::v5e("4x4"), Shape::v6e("4x4")];
const SINGLE: Shape = Shape::v6e("2x2");

/// A cluster whose server provisions, and an autoscaler that is yet to be started.
fn start(
    mode: Mode,
    controllers: &[Controller],
    pools: &[Vec<Pool>],
    flags: &[&str],
) -> (Cluster, Autoscaler) {
    let (mut cluster, autoscaler) = Cluster::with_autoscaler(controllers, pools.concat());
    cluster.install_reservations();
    cluster.serve(mode, &[&["--provision"], flags].concat());
    (cluster, autoscaler)
}

/// The requests whose template selects this shape.
fn requests_for(cluster: &Cluster, shape: Shape) -> Vec<Object> {
    let selects_it = |template: Object| {
        let selector = &template["template"]["spec"]["nodeSelector"];
        selector[ACCELERATOR] == shape.accelerator && selector[TOPOLOGY] == shape.topology
    };
    let mut requests = cluster.list(REQUEST);
    requests.retain(|request| template_of(cluster, request).is_some_and(selects_it));
    requests
}

fn template_of(cluster: &Cluster, request: &Object) -> Option<Object> {
    let name = request.text("/spec/podSets/0/podTemplateRef/name");
    cluster.get(Kind::POD_TEMPLATE, &format!("{}/{name}", request.namespace()))
}

/// Waits for the one request of a gang that is alone of its shape.
#[track_caller]
fn wait_request(cluster: &Cluster, gang: &Workload) -> Object {
    let mut requests = wait_for(&format!("a request for {}", gang.name), || {
        Some(requests_for(cluster, gang.shape)).filter(|it| !it.is_empty())
    });
    assert_eq!(requests.len(), 1, "{} lacks one slice", gang.name);
    requests.remove(0)
}

#[track_caller]
fn wait_nothing_left(cluster: &Cluster) {
    wait_until("every request and template to go", || {
        cluster.list(REQUEST).is_empty() && cluster.list(Kind::POD_TEMPLATE).is_empty()
    });
}
