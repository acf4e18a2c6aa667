//! Each missing slice is bought, and only that.

use serde_json::json;
use slicekeeper::planner::Wait;

use super::{PAIRS, QUADS, SINGLE, start, wait_nothing_left};
use crate::{
    support::{
        Controller, Mode, Owner, Pool, Workload, in_both_modes, reservations, shape::NODE_POOL,
    },
    waits,
};

in_both_modes!(
    six_kinds_of_workload_start_from_no_nodes,
    a_slice_is_bought_when_those_that_exist_cannot_serve,
);

fn six_kinds_of_workload_start_from_no_nodes(mode: Mode) {
    let shape = PAIRS[0];
    let pools = [Pool::slices("pool", 8, shape), vec![Pool::single_hosts("single", 6, SINGLE)]];
    let controllers = [Controller::JobSet, Controller::LeaderWorkerSet];
    let (cluster, mut autoscaler) = start(mode, &controllers, &pools, &[]);
    let no_retries = json!({ "spec": { "backoffLimit": 0 } });
    let gangs = [
        Workload::job("job", shape),
        Workload::job("no-retries", shape).patch(&no_retries),
        Workload::bare_pods("bare", shape),
    ];
    let owners = [
        Owner::job_set("train").replicated(&Workload::job("workers", shape), 2),
        Owner::leader_worker_set(&Workload::bare_pods("serve", shape), 1, 1),
    ];
    let fleet = Workload::job("fleet", SINGLE).size(3);

    cluster.submit_all(gangs.iter().chain([&fleet]));
    for owner in &owners {
        cluster.apply(owner);
    }
    waits::told_under("--provision", &cluster, &[&gangs[0]], &Wait::Provisioning);
    autoscaler.start();
    for gang in gangs.iter().chain(owners.iter().flat_map(|owner| &owner.gangs)) {
        cluster.wait_whole(gang);
    }
    cluster.wait_running(&fleet, 3);
    wait_nothing_left(&cluster);
    autoscaler.assert_bought(6 * 2 + 3);
}

/// The empty hosts of the broken, the reserved and the lone slice all look usable to the autoscaler.
fn a_slice_is_bought_when_those_that_exist_cannot_serve(mode: Mode) {
    let ([busy, broken, reserved], lone) = (PAIRS, QUADS[0]);
    let one_of_three = |name: &str, shape| {
        [vec![Pool::slice(name, shape).full()], Pool::slices(&format!("new-{name}"), 2, shape)]
    };
    let mut pools = [("busy", busy), ("broken", broken), ("reserved", reserved), ("lone", lone)]
        .map(|(name, shape)| one_of_three(name, shape))
        .concat();
    pools.push(vec![Pool::single_hosts("single", 5, SINGLE).with_hosts(1)]);
    let (cluster, mut autoscaler) = start(mode, &[Controller::JobSet], &pools, &[]);
    cluster.set_node_ready("broken-1", false);
    let holders = [
        cluster.occupy("busy", Workload::job("holder", busy)),
        cluster.occupy("single", Workload::job("task", SINGLE)),
    ];
    cluster.create(&reservations::manifest("booking", reserved, &json!({})));
    cluster.wait_usage("booking", "Active", 0, 1);
    autoscaler.start();

    let jobs = [("busy", busy), ("broken", broken), ("reserved", reserved)]
        .map(|(name, shape)| Workload::job(name, shape));
    let set = Owner::job_set("train").replicated(&Workload::job("workers", lone), 2);
    let fleet = Workload::job("fleet", SINGLE).size(2).selector(NODE_POOL, "single");
    cluster.submit_all(jobs.iter().chain([&fleet]));
    assert!(cluster.run(&set).slices.contains("lone"));
    for job in &jobs {
        cluster.wait_whole(job);
    }
    cluster.wait_usage("booking", "Active", 0, 1);
    cluster.wait_running(&fleet, 2);
    wait_nothing_left(&cluster);
    autoscaler.assert_bought(3 * 2 + 4 + 2);
    assert!(holders.iter().all(|holder| cluster.is_running(holder)));
}
