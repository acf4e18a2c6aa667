//! A gang of higher priority takes a slice from whole gangs, through the Eviction API.

use serde_json::json;

use crate::support::{
    Cluster, Kind, Mode, Shape, Workload, in_both_modes, let_pods_age, nodes, proxy::Traffic,
    stays, wait_until,
};

in_both_modes!(
    victims_are_of_the_lowest_priority_then_the_fewest_chips_then_the_youngest,
    victims_get_their_grace_and_the_slice_is_held_meanwhile_even_across_a_crash,
    a_budget_must_cover_every_victim,
    nobody_is_evicted_by_an_equal_a_pod_that_never_preempts_or_for_half_a_job_set,
    preemption_can_be_switched_off,
);

const SHAPE: Shape = Shape::v6e("4x4");

fn job(name: &str, priority: i32) -> Workload {
    Workload::job(name, SHAPE).priority(priority)
}

/// A job of priority 100 with `preemptionPolicy: Never`.
fn polite(cluster: &Cluster) -> Workload {
    cluster.create(&json!({
        "apiVersion": "scheduling.k8s.io/v1",
        "kind": "PriorityClass",
        "metadata": { "name": "polite" },
        "value": 100,
        "preemptionPolicy": "Never",
    }));
    let job = Workload::job("polite", SHAPE).pod_spec(&json!({ "priorityClassName": "polite" }));
    wait_until("the class to take effect", || cluster.dry_run(&job.pod(0)).is_ok());
    job
}

/// Sets a budget that allows this many evictions from the four pods of `victim`.
fn allow_evictions(cluster: &Cluster, count: usize) {
    let kind = Kind("policy/v1", "PodDisruptionBudget");
    let budget = json!({
        "apiVersion": kind.0,
        "kind": kind.1,
        "metadata": { "name": "budget", "namespace": "default" },
        "spec": { "minAvailable": 4 - count, "selector": { "matchLabels": { "app": "victim" } } },
    });
    cluster.create_if_absent(&budget);
    cluster.patch(&budget, &budget);
    wait_until("the budget to take effect", || {
        let budget = cluster.get(kind, "default/budget").unwrap();
        let (status, generation) = (&budget["status"], &budget["metadata"]["generation"]);
        // Once every eviction is allowed, they may be made before this looks.
        status["observedGeneration"] == *generation
            && (count == 4 || status["disruptionsAllowed"] == count)
    });
}

fn victims_are_of_the_lowest_priority_then_the_fewest_chips_then_the_youngest(mode: Mode) {
    let cluster = Cluster::start(mode);
    cluster.add_nodes(nodes::pools("pool", 4, SHAPE));
    // Each loses to the next by one rule, and would win by the later rules and by name.
    let small = cluster.occupy("pool3", job("small", 10).size(2));
    let old = cluster.occupy("pool1", job("old", 10));
    let_pods_age();
    let young = cluster.occupy("pool2", job("young", 10));
    let_pods_age();
    let important = cluster.occupy("pool0", job("important", 20).size(1));

    let order = [("pool3", small), ("pool2", young), ("pool1", old), ("pool0", important)];
    for (turn, (pool, victim)) in order.iter().enumerate() {
        assert_eq!(cluster.place(&job(&format!("urgent{turn}"), 100)), *pool);
        assert_eq!(cluster.pods_of(victim), []);
        assert!(order[turn + 1..].iter().all(|(_, spared)| cluster.is_running(spared)));
    }
}

fn victims_get_their_grace_and_the_slice_is_held_meanwhile_even_across_a_crash(mode: Mode) {
    let cluster = Cluster::start(mode);
    cluster.add_nodes(nodes::pool("a", SHAPE));
    let patient = json!({ "terminationGracePeriodSeconds": 300 });
    let victim = cluster.occupy("a", job("victim", 10).pod_spec(&patient));
    // It is ahead in the queue, so only the hold keeps it off the slice.
    let rival = polite(&cluster);
    cluster.enqueue(&rival);

    cluster.kubelet.hold_terminating(true);
    let urgent = job("urgent", 100);
    cluster.submit(&urgent);
    wait_until("every victim to be evicted", || cluster.pods_of(&victim).is_empty());
    for pod in cluster.all_pods_of(&victim) {
        assert_eq!(pod["metadata"]["deletionGracePeriodSeconds"], 300);
        assert_eq!(pod.condition("DisruptionTarget").unwrap()["reason"], "EvictionByEvictionAPI");
        wait_until("each victim's event", || !cluster.messages(&pod, "Preempted").is_empty());
    }
    assert!(cluster.wait_event(&victim, "Preempted").contains("job/urgent"));
    assert!(cluster.wait_event(&urgent, "Preempting").contains("4 pods"));
    cluster.wait_told(&urgent, "preempted pods are leaving");

    cluster.replica().restart_server();
    stays("the victims have their time", 2, || {
        cluster.all_pods_of(&victim).len() == 4 && cluster.bound_pods_of(&urgent).is_empty()
    });
    cluster.replica().server.kill();
    cluster.kubelet.hold_terminating(false);
    wait_until("the victims to go", || cluster.all_pods_of(&victim).is_empty());
    cluster.replica().restart_server();
    assert_eq!(cluster.wait_whole(&urgent), "a");
    cluster.wait_waiting(&rival);
}

fn a_budget_must_cover_every_victim(mode: Mode) {
    let cluster = Cluster::start(mode);
    cluster.add_nodes(nodes::pool("a", SHAPE));
    let victim = cluster.occupy("a", job("victim", 10));
    allow_evictions(&cluster, 3);

    let urgent = job("urgent", 100);
    cluster.submit(&urgent);
    cluster.wait_told(&urgent, "disruption budget");
    cluster.assert_undisturbed(&[&victim]);

    allow_evictions(&cluster, 4);
    assert_eq!(cluster.wait_whole(&urgent), "a");
}

#[test]
fn a_budget_that_shrinks_during_a_preemption_is_obeyed_and_the_victim_gets_its_slice_back() {
    let (cluster, proxy) = Cluster::behind_proxy(Mode::Extender, &["--bind-timeout", "10s"]);
    cluster.add_nodes(nodes::pool("a", SHAPE));
    let victim = cluster.occupy("a", job("victim", 10));
    proxy.hold(Traffic::Evictions);
    let urgent = job("urgent", 100);
    cluster.submit(&urgent);
    wait_until("the evictions to be sent", || !proxy.stalled().is_empty());
    allow_evictions(&cluster, 1);
    proxy.release();

    assert!(cluster.wait_event(&urgent, "PlacementFailed").contains("no pod reached"));
    let survivors = cluster.wait_running(&victim, 3);
    let is_gone = |index: &usize| survivors.iter().all(|it| it.name() != format!("victim-{index}"));
    cluster.submit_pods(&victim, (0..4).filter(is_gone));
    assert_eq!(cluster.wait_whole(&victim), "a");
    cluster.wait_waiting(&urgent);
}

fn nobody_is_evicted_by_an_equal_a_pod_that_never_preempts_or_for_half_a_job_set(mode: Mode) {
    let cluster = Cluster::start(mode);
    cluster.add_nodes(nodes::pools("pool", 2, SHAPE));
    let low = cluster.occupy("pool0", job("low", 10));
    let high = cluster.occupy("pool1", job("high", 100));

    let mut hopefuls = vec![job("equal", 10), polite(&cluster)];
    hopefuls.extend(Workload::job_set("pair", SHAPE, 2).into_iter().map(|job| job.priority(50)));
    cluster.submit_all(&hopefuls);
    for job in &hopefuls {
        cluster.wait_waiting(job);
    }
    cluster.assert_undisturbed(&[&low, &high]);
}

fn preemption_can_be_switched_off(mode: Mode) {
    let cluster = Cluster::with_flags(mode, &["--no-preemption"]);
    cluster.add_nodes(nodes::pool("a", SHAPE));
    let low = cluster.occupy("a", job("low", 10));
    cluster.enqueue(&job("urgent", 100));
    cluster.assert_undisturbed(&[&low]);
}
