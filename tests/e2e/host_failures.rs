//! Hosts break, and gangs come up short.

use crate::support::{
    Cluster, Mode, PATIENT, Shape, Workload, in_both_modes, nodes, stays, wait_for, wait_until,
};

in_both_modes!(
    a_host_that_breaks_in_a_slice_held_for_pods_to_come_moves_the_hold,
    a_running_gang_keeps_a_broken_slice_and_its_replacement_says_why,
    an_incomplete_gang_is_reported_and_left_alone,
    an_incomplete_gang_is_evicted_on_request,
    an_eviction_that_a_budget_refuses_is_called_off,
    a_gang_whose_members_finish_at_different_times_is_not_incomplete,
    no_pod_is_bound_while_its_slice_is_one_host_short,
);

const SHAPE: Shape = Shape::v6e("4x4");
const EVICTING: [&str; 3] = ["--incomplete-after", "4s", "--evict-incomplete"];

#[test]
fn a_host_that_breaks_before_the_first_binding_moves_the_claim() {
    let cluster = Cluster::with_flags(Mode::Extender, &PATIENT);
    cluster.add_nodes(nodes::pool("a", SHAPE));
    let scheduler = cluster.replica().scheduler.as_ref().unwrap();
    scheduler.kill();
    let job = Workload::job("job", SHAPE);
    cluster.submit(&job);
    assert!(cluster.wait_event(&job, "SliceClaimed").ends_with("pool a"));

    cluster.set_host_broken("a-3", true);
    cluster.add_nodes(nodes::pool("b", SHAPE));
    wait_until("the claim to move", || {
        cluster.wait_event(&job, "SliceClaimed").ends_with("pool b")
    });
    scheduler.restart();
    assert_eq!(cluster.wait_whole(&job), "b");

    cluster.set_host_broken("a-3", false);
    assert_eq!(cluster.place(&Workload::job("next", SHAPE)), "a");
}

fn a_host_that_breaks_in_a_slice_held_for_pods_to_come_moves_the_hold(mode: Mode) {
    let cluster = Cluster::with_flags(mode, &PATIENT);
    cluster.add_nodes(nodes::pools("pool", 2, SHAPE));
    let set = Workload::job_set("train", SHAPE, 2);
    let held = if cluster.place(&set[0]) == "pool0" { "pool1" } else { "pool0" };

    cluster.set_host_broken(&format!("{held}-3"), true);
    cluster.add_nodes(nodes::pool("spare", SHAPE));
    wait_until("the hold to move", || {
        let pods = cluster.pods_of(&set[0]);
        pods.iter()
            .filter_map(|pod| pod.annotation("slicekeeper.io/hold"))
            .any(|it| it.contains("spare"))
    });
    assert_eq!(cluster.place(&set[1]), "spare");
}

fn a_running_gang_keeps_a_broken_slice_and_its_replacement_says_why(mode: Mode) {
    let cluster = Cluster::start(mode);
    cluster.add_nodes(nodes::pool("a", SHAPE));
    let workload = Workload::deployment("serve", SHAPE);
    cluster.place(&workload);
    cluster.add_nodes(nodes::pool("spare", SHAPE));

    cluster.set_host_broken("a-3", true);
    let mut survivors = cluster.pods_of(&workload);
    let lost = survivors.iter().position(|pod| pod.host() == Some("a-3")).unwrap();
    cluster.delete(&survivors.remove(lost));
    wait_until("the replacement to name the broken host as the cause", || {
        let pods = cluster.pods_of(&workload);
        let mut reasons = pods.iter().flat_map(|pod| cluster.messages(pod, "WaitingForSlice"));
        reasons
            .any(|it| it.contains("the slice that its gang runs on has a host that is not Ready"))
    });
    assert_eq!(cluster.place(&Workload::job("other", SHAPE)), "spare");
    cluster.enqueue(&Workload::job("rival", SHAPE));

    cluster.set_host_broken("a-3", false);
    assert_eq!(cluster.wait_whole(&workload), "a");
    let pods = cluster.pods_of(&workload);
    assert!(survivors.iter().all(|old| pods.iter().any(|pod| pod.uid() == old.uid())));
}

fn an_incomplete_gang_is_reported_and_left_alone(mode: Mode) {
    let cluster = Cluster::with_flags(mode, &["--incomplete-after", "2s"]);
    cluster.add_nodes(nodes::pool("a", SHAPE));
    let short = Workload::deployment("short", SHAPE).size(3);
    cluster.submit(&short);
    let pods = cluster.wait_running(&short, 3);

    let message = cluster.wait_event(&short, "GangIncomplete");
    assert!(message.contains("incomplete for 2s") && message.contains("of 4 pods"), "{message}");
    stays("the same pods run", 2, || cluster.pods_of(&short) == pods);
}

fn an_incomplete_gang_is_evicted_on_request(mode: Mode) {
    let cluster = Cluster::with_flags(mode, &EVICTING);
    cluster.add_nodes(nodes::pool("a", SHAPE));
    let short = Workload::deployment("short", SHAPE).size(3);
    cluster.submit(&short);
    wait_for("a pod to be bound", || cluster.bound_pods_of(&short).pop());

    assert_eq!(cluster.place(&Workload::job("rival", SHAPE)), "a");
    assert!(cluster.wait_event(&short, "GangIncomplete").starts_with("evicted"));
}

fn an_eviction_that_a_budget_refuses_is_called_off(mode: Mode) {
    let (cluster, proxy) =
        Cluster::behind_proxy(mode, &[&EVICTING[..], &["--bind-timeout=5s"]].concat());
    cluster.add_nodes(nodes::pools("a", 2, SHAPE));
    cluster.wait_whole(&cluster.jam_eviction(&proxy, SHAPE));
}

fn a_gang_whose_members_finish_at_different_times_is_not_incomplete(mode: Mode) {
    let cluster = Cluster::with_flags(mode, &EVICTING);
    cluster.add_nodes(nodes::pool("a", SHAPE));
    let job = Workload::job("job", SHAPE);
    cluster.place(&job);
    let mut pods = cluster.pods_of(&job);
    let last = pods.split_off(3);
    for pod in &pods {
        cluster.end_pod(pod, "Succeeded");
    }

    let rival = Workload::job("rival", SHAPE);
    cluster.submit(&rival);
    stays("the last member runs by itself", 6, || {
        cluster.pods_of(&job) == last && cluster.bound_pods_of(&rival).is_empty()
    });
    assert_eq!(cluster.messages(&last[0], "GangIncomplete"), [""; 0]);
    cluster.finish(&job);
    assert_eq!(cluster.wait_whole(&rival), "a");
}

fn no_pod_is_bound_while_its_slice_is_one_host_short(mode: Mode) {
    let cluster = Cluster::start(mode);
    cluster.add_nodes(nodes::pool("a", SHAPE).split_off(1));
    let jobs: Vec<_> = (0..8).map(|index| Workload::job(&format!("job{index}"), SHAPE)).collect();
    cluster.submit_all(&jobs);
    for job in &jobs {
        assert!(cluster.wait_waiting(job).contains("is missing a host"));
    }
    if mode == Mode::Extender {
        // The cluster autoscaler looks at no pod that has another reason.
        wait_until("every pod to be marked Unschedulable", || {
            let pods = cluster.pods();
            pods.iter().all(|pod| {
                pod.condition("PodScheduled").is_some_and(|it| it["reason"] == "Unschedulable")
            })
        });
    }
    assert!(cluster.pods().iter().all(|pod| pod.host().is_none()));
}
