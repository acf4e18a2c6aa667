//! slicekeeper or the API server fails, and no claim is lost or leaked.

use std::{collections::BTreeSet, thread, time::Duration};

use serde_json::{Value, json};

use crate::support::{
    Cluster, Mode, Object, PATIENT, Shape, Workload, in_both_modes, nodes, proxy::Traffic, stays,
    wait_for, wait_until,
};

in_both_modes!(
    the_standby_takes_over_in_the_middle_of_a_burst,
    the_server_is_killed_while_gangs_are_landing,
    claims_outlast_an_outage_of_the_api_server,
    a_relist_finds_what_a_dropped_watch_lost,
    a_new_server_decides_nothing_until_it_has_seen_every_pod,
    sixty_four_pods_made_at_once_behind_a_late_watch_get_a_host_each,
);

const SHAPE: Shape = Shape::v6e("4x4");

fn jobs(count: usize) -> Vec<Workload> {
    (0..count).map(|index| Workload::job(&format!("job{index}"), SHAPE)).collect()
}

/// Checks that every slice gets a whole job, and that the other jobs follow as those finish.
#[track_caller]
fn assert_all_get_their_turn(cluster: &Cluster, jobs: &[Workload], slices: usize) {
    let mut left: Vec<_> = jobs.iter().collect();
    while !left.is_empty() {
        let count = slices.min(left.len());
        let (running, waiting) = wait_for(&format!("{count} jobs to run"), || {
            let split: (Vec<&Workload>, _) = left.iter().partition(|job| cluster.is_running(job));
            (split.0.len() == count).then_some(split)
        });
        let taken: BTreeSet<_> = running.iter().map(|job| cluster.wait_whole(job)).collect();
        assert_eq!(taken.len(), count);
        assert!(waiting.iter().all(|job| cluster.bound_pods_of(job).is_empty()));
        for job in &running {
            cluster.finish(job);
        }
        left = waiting;
    }
    let evicted = |pod: &Object| pod.is_terminating() || pod.is("DisruptionTarget");
    assert!(!cluster.pods().iter().any(evicted));
}

/// What the server answers about a new pod that may go to these hosts.
fn filter(cluster: &Cluster, hosts: &[&str]) -> Object {
    let mut pod =
        Value::clone(&cluster.dry_run(&Workload::bare_pods("asking", SHAPE).pod(0)).unwrap());
    pod["metadata"]["uid"] = "asking".into();
    cluster.replica().client.must("POST", "/filter", &json!({ "Pod": pod, "NodeNames": hosts }))
}

fn the_standby_takes_over_in_the_middle_of_a_burst(mode: Mode) {
    let mut cluster = Cluster::bare();
    cluster.add_elected_replica(mode, &PATIENT);
    wait_for("a decider", || cluster.lease_holder());
    cluster.add_elected_replica(mode, &PATIENT);
    cluster.send_admission_to(&cluster.replicas[1]);
    cluster.add_nodes(nodes::pools("pool", 6, SHAPE));
    let jobs = jobs(8);

    let bound = || cluster.pods().iter().filter(|pod| pod.host().is_some()).count();
    thread::scope(|scope| {
        // Pod by pod across the jobs, so that many gangs are half placed when the decider dies.
        scope.spawn(|| {
            for index in 0..3 {
                for job in &jobs {
                    cluster.submit_pods(job, [index]);
                }
            }
        });
        wait_until("the burst to be under way", || bound() >= 3);
        cluster.replicas[0].kill();
    });
    for job in &jobs {
        cluster.submit_pods(job, [3]);
    }

    assert_all_get_their_turn(&cluster, &jobs, 6);
    assert_eq!(cluster.lease_holder().unwrap().name, "replica-1");
}

fn the_server_is_killed_while_gangs_are_landing(mode: Mode) {
    let cluster = Cluster::with_flags(mode, &PATIENT);
    let mut pools: Vec<_> =
        (0..8).map(|index| nodes::pool(&format!("pool{index}"), SHAPE)).collect();
    let missing: Vec<_> = pools.iter_mut().filter_map(Vec::pop).collect();
    cluster.add_nodes(pools.concat());
    let jobs = jobs(10);
    for job in &jobs {
        cluster.submit_pods(job, 0..4);
    }

    // Two slices become usable each round, and the server dies ever later after that.
    for (hosts, delay) in missing.chunks(2).zip([0, 10, 30, 90]) {
        cluster.add_nodes(hosts.to_vec());
        thread::sleep(Duration::from_millis(delay));
        cluster.replica().restart_server();
    }
    assert_all_get_their_turn(&cluster, &jobs, 8);
}

/// One slice is claimed by a lone leader, and another is freed while the server can't see it.
fn no_claim_is_lost_or_leaked(cluster: &Cluster, unseen: impl FnOnce(&dyn Fn())) {
    cluster.add_nodes([nodes::pool("a", SHAPE), nodes::pool("b", SHAPE)].concat());
    let leaving = cluster.occupy("b", Workload::job("leaving", SHAPE));
    let [led, next, last] = ["led", "next", "last"].map(|name| Workload::job(name, SHAPE));
    cluster.submit_pods(&led, [0]);
    cluster.wait_running(&led, 1);
    cluster.enqueue(&next);

    unseen(&|| {
        cluster.remove(&leaving);
        wait_until("the pods to go", || cluster.all_pods_of(&leaving).is_empty());
    });
    assert_eq!(cluster.wait_whole(&next), "b");
    cluster.submit_pods(&last, 0..4);
    cluster.wait_waiting(&last);
    cluster.submit_pods(&led, 1..4);
    assert_eq!(cluster.wait_whole(&led), "a");
}

fn claims_outlast_an_outage_of_the_api_server(mode: Mode) {
    let cluster = Cluster::with_flags(mode, &PATIENT);
    no_claim_is_lost_or_leaked(&cluster, |free_a_slice| {
        let server = &cluster.replica().server;
        server.signal("STOP");
        free_a_slice();
        cluster.stop_api_server();
        server.signal("CONT");
        wait_until("the server to notice", || server.log().contains("cannot follow the cluster"));
        // Neither probe fails, or an outage would restart every replica.
        assert!(
            ["/healthz", "/readyz"].iter().all(|probe| cluster.replica().client.answers(probe))
        );
        cluster.restart_api_server();
        cluster.wait_for_webhooks();
    });
}

fn a_relist_finds_what_a_dropped_watch_lost(mode: Mode) {
    let (cluster, proxy) = Cluster::behind_proxy(mode, &PATIENT);
    no_claim_is_lost_or_leaked(&cluster, |free_a_slice| {
        proxy.hold(Traffic::WatchEvents);
        free_a_slice();
        proxy.refuse("pods", 410, 1);
        proxy.cut_watches();
        proxy.release();
    });
    let [[pod_lists, _], [node_lists, _]] = ["pods", "nodes"].map(|it| proxy.reads(it));
    assert!(pod_lists > 1 && node_lists == 1, "only a watch that can't be resumed costs a list");
}

fn a_new_server_decides_nothing_until_it_has_seen_every_pod(mode: Mode) {
    let (cluster, proxy) = Cluster::behind_proxy(mode, &PATIENT);
    cluster.add_nodes(nodes::pool("a", SHAPE));
    cluster.occupy("a", Workload::job("led", SHAPE).size(1));

    proxy.hold(Traffic::PodLists);
    let replica = cluster.replica();
    replica.server.restart();
    wait_until("the list of pods to be asked for", || !proxy.stalled().is_empty());
    // By its nodes alone, the slice is free.
    let rival = Workload::job("rival", SHAPE);
    cluster.submit_pods(&rival, 0..4);
    stays("the server knows that it is blind", 2, || {
        filter(&cluster, &["a-1", "a-2", "a-3"]).text("/Error").contains("not synced")
            && !replica.client.answers("/readyz")
    });
    proxy.release();
    assert!(cluster.wait_waiting(&rival).contains("in use"));
}

fn sixty_four_pods_made_at_once_behind_a_late_watch_get_a_host_each(mode: Mode) {
    let (cluster, proxy) = Cluster::behind_proxy(mode, &PATIENT);
    let shape = Shape::v6e("16x16");
    cluster.add_nodes([nodes::pools("pool", 2, shape), nodes::pool("small", SHAPE)].concat());
    // Once this runs, the server has seen the nodes.
    cluster.place(&Workload::job("probe", SHAPE));

    proxy.hold(Traffic::WatchEvents);
    let big = Workload::bare_pods("big", shape);
    cluster.create_all(&(0..64).map(|index| big.pod(index)).collect::<Vec<_>>());
    if mode == Mode::Extender {
        cluster.wait_whole(&big);
    }
    proxy.release();
    cluster.wait_whole(&big);
}

#[test]
fn filter_answers_while_the_api_server_sits_on_every_write() {
    let (cluster, proxy) = Cluster::behind_proxy(Mode::Extender, &PATIENT);
    cluster.add_nodes(nodes::pools("pool", 2, SHAPE));
    cluster.occupy("pool0", Workload::job("low", SHAPE));

    proxy.hold(Traffic::Writes);
    assert_eq!(cluster.place(&Workload::job("job", SHAPE)), "pool1");
    // A preemptor's hold must be written first, so the server keeps trying to.
    let urgent = Workload::job("urgent", SHAPE).priority(100);
    cluster.submit(&urgent);
    wait_until("a filter call to begin and end within one write", || {
        let before = proxy.stalled();
        assert_eq!(filter(&cluster, &["pool0-0"])["Error"], "");
        !before.is_disjoint(&proxy.stalled())
    });
    proxy.release();
    cluster.wait_whole(&urgent);
}
