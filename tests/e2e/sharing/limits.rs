//! A queue's limit holds, and does not turn its priorities upside down.

use super::{job, start};
use crate::{
    support::{Mode, Owner, in_both_modes, nodes, queues::slices, stays},
    workloads::{DAY, HOST, SHAPE, is_bound, wait_requeued, wait_stopping},
};

in_both_modes!(
    at_the_limit_an_urgent_job_stops_lower_ones_of_another_shape,
    pods_that_are_terminating_count_against_the_limit,
);

fn at_the_limit_an_urgent_job_stops_lower_ones_of_another_shape(mode: Mode) {
    let fleet = [nodes::pool("pool", SHAPE), nodes::single_hosts("single", 2, HOST)].concat();
    let cluster = start(mode, &[], fleet, &[("red", slices(SHAPE, 0, Some(1)))], &[]);
    let lows = ["low0", "low1"].map(|name| Owner::job(job("red", name, HOST)));
    let runs = lows.each_ref().map(|low| cluster.run(low));

    let urgent = job("red", "urgent", SHAPE).priority(100);
    cluster.place(&urgent);
    for (low, before) in lows.iter().zip(&runs) {
        wait_requeued(&cluster, low, before);
        cluster.wait_waiting(&low.gangs[0]);
    }
    cluster.finish(&urgent);
    for low in &lows {
        cluster.wait_run(low);
    }
}

fn pods_that_are_terminating_count_against_the_limit(mode: Mode) {
    let queues = [("red", slices(SHAPE, 0, Some(1)))];
    let cluster = start(mode, &[], nodes::pools("pool", 2, SHAPE), &queues, &[]);
    let [first, second] = ["first", "second"].map(|it| job("red", it, SHAPE).using_grace(DAY));
    cluster.place(&first);
    cluster.remove(&first);
    wait_stopping(&cluster, &first);

    cluster.submit(&second);
    cluster.wait_told(&second, "limit");
    stays("the second waits", 2, || !is_bound(&cluster, &second));
    cluster.all_pods_of(&first).iter().for_each(|pod| cluster.end_pod(pod, "Failed"));
    cluster.wait_whole(&second);
}
