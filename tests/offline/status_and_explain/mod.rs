//! The output of `status`, `explain` and `ui`, on clusters that never change.

mod explain;
pub(crate) mod fake_api;
mod page;
mod splits;
mod status;

use serde_json::json;

use self::fake_api::FakeApi;
use crate::support::{
    Shape, Workload, nodes, reservations,
    shape::{SLICE, SLICE_TOPOLOGY, TOPOLOGY},
    slices,
};

const V6E: Shape = Shape::v6e("4x4");

/// Two teams on pools, single hosts and cubes, with a little of everything wrong.
fn busy_cluster() -> FakeApi {
    let mut cluster = FakeApi::default();
    let mut pools = nodes::pools("pool-", 6, V6E);
    pools[14].ready(false);
    pools.remove(19);
    cluster.add_nodes(pools);
    cluster.add_nodes(nodes::single_hosts("small", 20, Shape::v5e("2x2")));
    let mut cubes = nodes::cubes("b1", 4);
    for node in &mut cubes[..32] {
        node.label(SLICE, "llm").label(TOPOLOGY, "4x4x8");
    }
    cubes[50].ready(false);
    cluster.add_nodes(cubes);
    let partitions = ["b1-c0", "b1-c1"].map(|cube| nodes::partition_id(cube, "4x4x4", 0));
    let mut slice = slices::manifest("llm", "4x4x8", &partitions);
    slice["status"] = json!({ "conditions": [{ "type": "Ready", "status": "True" }] });
    cluster.add(slice);
    let end = reservations::in_seconds(2 * 86_400 + 1_800);
    cluster.add(reservations::manifest("launch", V6E, &json!({ "end": end })));

    let hosts = |pool: &str, count| (0..count).map(|it| format!("{pool}-{it}")).collect::<Vec<_>>();
    let limited = Workload::job("train", V6E).annotation("slicekeeper.io/max-run", "7d");
    cluster.run(&limited, &hosts("pool-0", 4));
    cluster.run(&Workload::job("tune", V6E).namespace("research"), &hosts("pool-1", 4));
    cluster.run(&Workload::job("short", V6E), &hosts("pool-2", 3));
    cluster.run(&Workload::job("sweep", Shape::v5e("2x2")), &hosts("small", 12));
    let llm = Workload::job("llm", Shape::tpu7x("4x4x8")).annotation(SLICE_TOPOLOGY, "4x4x8");
    cluster.run(&llm, &[hosts("b1-c0", 16), hosts("b1-c1", 16)].concat());

    cluster.queue(&Workload::job("later", V6E).namespace("research"));
    cluster.queue(&Workload::job("eval", V6E).annotation("slicekeeper.io/max-wait", "4d"));
    cluster.queue(&Workload::job("llm-2", llm.shape).annotation(SLICE_TOPOLOGY, "4x4x8"));
    cluster.queue(&Workload::job("odd", Shape::v5p("2x2x2")));
    cluster
}
