//! Which class a request has. GKE's queued class is only ever served by the stand-in.

use k8s_openapi::jiff::Timestamp;

use super::{PAIRS, QUADS, start, wait_nothing_left, wait_request};
use crate::support::{
    Mode, Pool, Workload,
    autoscaler::{QUEUED, QUEUED_CLASS},
    in_both_modes, wait_for,
};

in_both_modes!(queued_pods_get_hosts_for_their_run_and_others_the_class_of_the_flag);

const HOUR: u64 = 3600;
const WEEK: u64 = 7 * 24 * HOUR;

fn queued_pods_get_hosts_for_their_run_and_others_the_class_of_the_flag(mode: Mode) {
    let pools = [0, 1, 2].map(|nth| {
        let pools = Pool::slices(&format!("shape{nth}-"), 2, PAIRS[nth]);
        pools.into_iter().map(Pool::queued).collect()
    });
    let flags = ["--provision-class", "other.example.com"];
    let (cluster, mut autoscaler) = start(mode, &[], &pools, &flags);
    let queued = |name, shape| Workload::job(name, shape).selector(QUEUED, "true");
    let jobs = [
        queued("hour", PAIRS[0]).annotation("slicekeeper.io/max-run", "1h"),
        queued("week", PAIRS[1]).annotation("slicekeeper.io/max-run", "7d"),
        queued("unlimited", PAIRS[2]),
    ];
    let plain = Workload::job("plain", QUADS[0]);
    cluster.submit_all(jobs.iter().chain([&plain]));

    let class = "/spec/provisioningClassName";
    assert_eq!(wait_request(&cluster, &plain).text(class), "other.example.com");
    let [hour, week, unlimited] = jobs.each_ref().map(|job| {
        let request = wait_request(&cluster, job);
        assert_eq!(request.text(class), QUEUED_CLASS);
        // GKE's default is its limit.
        let seconds = request["spec"]["parameters"]["maxRunDurationSeconds"].as_str();
        seconds.map_or(WEEK, |it| it.parse().unwrap())
    });
    assert!(HOUR < hour && hour <= 2 * HOUR, "an hour and a margin is not {hour} s");
    assert_eq!([week, unlimited], [WEEK, WEEK]);

    cluster.remove(&plain);
    autoscaler.start();
    for job in &jobs {
        cluster.wait_whole(job);
    }
    // Its hosts end before a full week's run would.
    let time = |text: Option<&str>| Some(text?.parse::<Timestamp>().unwrap());
    let (deadline, host) = wait_for("the week's deadline", || {
        let pod = cluster.pods_of(&jobs[1]).pop()?;
        Some((time(pod.annotation("slicekeeper.io/deadline"))?, cluster.node(pod.host()?)))
    });
    assert!(Some(deadline) <= time(host.annotation("node.gke.io/machine-termination-datetime")));
    wait_nothing_left(&cluster);
    autoscaler.assert_bought(3 * 2);
}
