//! Empty hosts that are held are not scaled down, and can be afterwards.

use std::collections::BTreeSet;

use serde_json::json;

use super::{PAIRS, QUADS, start, wait_nothing_left, wait_request};
use crate::{
    support::{
        Cluster, Controller, Kind, Mode, Object, Owner, Pool, Shape, Workload,
        autoscaler::{CANDIDATE, SCALE_DOWN_DISABLED, condition},
        in_both_modes, reservations,
        shape::NODE_POOL,
        wait_until,
    },
    workloads::{job_set, max_restarts, restarts::begin_restart},
};

in_both_modes!(
    held_slices_outlast_a_scale_down_until_they_are_let_go_even_during_a_crash,
    ungate_takes_back_our_requests_and_only_our_protection,
);

/// The pools of which some node passes a test.
fn pools(cluster: &Cluster, test: impl Fn(&Object) -> bool) -> BTreeSet<String> {
    let nodes = cluster.list(Kind::NODE).into_iter().filter(test);
    nodes.map(|node| node.label(NODE_POOL).unwrap().to_owned()).collect()
}

#[track_caller]
fn wait_protected(cluster: &Cluster, expected: &[&str]) {
    wait_until(&format!("just {expected:?} to be protected"), || {
        pools(cluster, |node| node.annotation(SCALE_DOWN_DISABLED) == Some("true"))
            .iter()
            .eq(expected)
    });
}

#[track_caller]
fn wait_left(cluster: &Cluster, expected: &[&str]) {
    wait_until(&format!("just {expected:?} to be left"), || {
        pools(cluster, |_| true).iter().eq(expected)
    });
}

fn reserve(cluster: &Cluster, shape: Shape, count: usize) -> Object {
    cluster.create(&reservations::manifest("booking", shape, &json!({ "count": count })));
    cluster.wait_usage("booking", "Active", 0, count)
}

fn held_slices_outlast_a_scale_down_until_they_are_let_go_even_during_a_crash(mode: Mode) {
    let ([restarting, reserved, claimed], used) = (PAIRS, QUADS[0]);
    let slices = [
        ("claimed", claimed),
        ("doomed", used),
        ("reserved", reserved),
        ("restarting", restarting),
        ("used", used),
    ];
    let slices = slices.map(|(name, shape)| Pool::slice(name, shape).full()).to_vec();
    let (cluster, mut autoscaler) = start(mode, &[Controller::JobSet], &[slices], &[]);
    for host in (0..used.hosts()).map(|index| cluster.node(&format!("doomed-{index}"))) {
        let mut taints = host.items("/spec/taints").to_vec();
        taints.push(json!({ "key": CANDIDATE, "value": "1", "effect": "PreferNoSchedule" }));
        cluster.patch(&host, &json!({ "spec": { "taints": taints } }));
    }

    let booking = reserve(&cluster, reserved, 1);
    let restarted = job_set("restarted", 1).spec(&max_restarts(3));
    cluster.run(&restarted);
    begin_restart(&cluster, &restarted);
    // Its second slice is bought, and never comes.
    let short = Owner::job_set("short").replicated(&Workload::job("workers", claimed), 2);
    cluster.apply(&short);
    let bought = condition("Provisioned", "True", "CapacityIsProvisioned");
    let request = wait_request(&cluster, &short.gangs[0]);
    cluster.patch_status(&request, &json!({ "conditions": [bought] }));
    // The autoscaler would drain a host whose CPUs are mostly idle.
    let job = Workload::job("job", used).limit("cpu", "60");
    assert_eq!(cluster.place(&job), "used", "it took the slice that is about to be removed");
    wait_protected(&cluster, &["claimed", "reserved", "restarting"]);

    autoscaler.start_shrinking();
    wait_left(&cluster, &["claimed", "reserved", "restarting", "used"]);
    cluster.replica().restart_server();
    autoscaler.settle();
    wait_left(&cluster, &["claimed", "reserved", "restarting", "used"]);

    cluster.delete(&short.manifest);
    wait_left(&cluster, &["reserved", "restarting", "used"]);
    cluster.replica().server.kill();
    cluster.delete(&booking);
    cluster.delete(&restarted.manifest);
    cluster.replica().restart_server();
    wait_left(&cluster, &["used"]);
    wait_nothing_left(&cluster);
    autoscaler.assert_bought(0);
}

fn ungate_takes_back_our_requests_and_only_our_protection(mode: Mode) {
    let slices = ["ours", "theirs"].map(|name| Pool::slice(name, PAIRS[0]).full()).to_vec();
    let (cluster, mut autoscaler) = start(mode, &[], &[slices], &[]);
    for host in ["theirs-0", "theirs-1"] {
        let annotations = json!({ SCALE_DOWN_DISABLED: "true" });
        cluster.patch(&cluster.node(host), &json!({ "metadata": { "annotations": annotations } }));
    }
    reserve(&cluster, PAIRS[0], 2);
    let waiting = Workload::job("waiting", PAIRS[1]);
    cluster.submit(&waiting);
    wait_request(&cluster, &waiting);
    wait_protected(&cluster, &["ours", "theirs"]);

    cluster.replica().kill();
    cluster.slicekeeper(&["ungate"]).success();
    wait_nothing_left(&cluster);
    wait_protected(&cluster, &["theirs"]);
    autoscaler.start_shrinking();
    wait_left(&cluster, &["theirs"]);
    autoscaler.assert_bought(0);
}
