//! When no hosts come.

use std::time::Duration;

use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};

use super::{PAIRS, QUADS, start, wait_nothing_left, wait_request};
use crate::{
    support::{
        Cluster, Kind, Mode, Owner, Pool, Workload, autoscaler::condition, in_both_modes, nodes,
        process::Port, wait_until,
    },
    waits::break_requests,
};

in_both_modes!(
    a_request_that_brings_no_hosts_is_reported_and_retried_until_max_wait,
    without_the_crd_it_says_so_and_goes_on_placing,
);

#[track_caller]
fn wait_quoted(cluster: &Cluster, job: &Owner, reason: &str) {
    let stored = cluster.stored(job);
    wait_until(&format!("an event on {} that quotes {reason}", job.name), || {
        cluster.messages(&stored, "ProvisioningFailed").iter().any(|it| it.contains(reason))
    });
}

fn a_request_that_brings_no_hosts_is_reported_and_retried_until_max_wait(mode: Mode) {
    let jobs = [("failed", PAIRS[0]), ("expired", PAIRS[1]), ("scarce", PAIRS[2])]
        .map(|(name, shape)| Owner::job(Workload::job(name, shape)));
    let [failed, expired, scarce] = &jobs;
    let pools = jobs.each_ref().map(|job| Pool::slices(&job.name, 2, job.gangs[0].shape));
    let (cluster, mut autoscaler) = start(mode, &[], &pools, &[]);
    for job in &jobs {
        cluster.apply(job);
    }
    // No pool has its shape.
    let hasty = Workload::bare_pods("hasty", QUADS[0]).annotation("slicekeeper.io/max-wait", "5s");
    cluster.submit(&hasty);

    let first_failure = Timestamp::now();
    let answer = |job: &Owner, conditions: &[Value]| {
        let request = wait_request(&cluster, &job.gangs[0]);
        cluster.patch_status(&request, &json!({ "conditions": conditions }));
    };
    answer(failed, &[condition("Failed", "True", "QuotaExceeded")]);
    let expiry = condition("BookingExpired", "True", "CapacityReservationTimeExpired");
    answer(expired, &[condition("Provisioned", "True", "CapacityIsProvisioned"), expiry]);
    for pool in ["scarce0", "scarce1"] {
        autoscaler.set_sold_out(pool, true);
    }
    autoscaler.start();
    wait_quoted(&cluster, failed, "QuotaExceeded");
    wait_quoted(&cluster, expired, "CapacityReservationTimeExpired");
    wait_quoted(&cluster, scarce, "CapacityIsNotFound");
    for pool in ["scarce0", "scarce1"] {
        autoscaler.set_sold_out(pool, false);
    }

    cluster.wait_event(&hasty, "MaxWaitExceeded");
    for job in &jobs {
        cluster.wait_run(job);
        let host = cluster.node(cluster.pods_of(&job.gangs[0])[0].host().unwrap());
        let bought: Timestamp = host.text("/metadata/creationTimestamp").parse().unwrap();
        assert!(bought > first_failure + Duration::from_secs(5), "{} did not back off", job.name);
    }
    wait_nothing_left(&cluster);
    autoscaler.assert_bought(3 * 2);
}

#[test]
fn no_template_is_left_of_a_request_that_meets_a_server_error() {
    let (cluster, _autoscaler) = start(Mode::Gates, &[], &[Pool::slices("pool", 1, PAIRS[0])], &[]);
    let port = Port::reserve();
    break_requests(&cluster, &port, "CREATE", "provisioningrequests");
    cluster.submit(&Workload::job("job", PAIRS[0]));
    wait_until("a request to fail", || cluster.replica().server.log().contains("down.example.com"));
    wait_nothing_left(&cluster);
}

fn without_the_crd_it_says_so_and_goes_on_placing(mode: Mode) {
    let cluster = Cluster::with_flags(mode, &["--provision"]);
    wait_until("the server to name what is missing", || {
        cluster.replica().server.log().to_lowercase().contains("provisioningrequest")
    });
    cluster.add_nodes(nodes::pool("a", PAIRS[0]));
    assert_eq!(cluster.place(&Workload::job("first", PAIRS[0])), "a");
    let second = Workload::job("second", PAIRS[0]);
    cluster.enqueue(&second);
    cluster.add_nodes(nodes::pool("b", PAIRS[0]));
    assert_eq!(cluster.wait_whole(&second), "b");
    assert_eq!(cluster.list(Kind::POD_TEMPLATE), []);
}
