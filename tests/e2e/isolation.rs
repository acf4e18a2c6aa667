//! One tenant's webhook, or one kind that can't be read, holds up only those who depend on it.

use std::time::Duration;

use futures_util::FutureExt;
use serde_json::json;
use slicekeeper::planner::Wait;
use tokio::{sync::watch, time::sleep};

use crate::{
    support::{
        Cluster, Kind, Mode, PATIENT, Shape, Workload, metrics::Scrape, nodes, reservations,
        wait_until, webhook::Verdict,
    },
    waits::told,
};

const SHAPE: Shape = Shape::v6e("2x4");
const OPTIONAL: [&str; 6] = [
    "slices",
    "tpureservations",
    "poddisruptionbudgets",
    "persistentvolumes",
    "persistentvolumeclaims",
    "jobsets",
];

#[test]
fn a_slow_webhook_delays_only_its_own_namespace_whose_gang_still_starts() {
    let (cluster, large) = (Cluster::with_flags(Mode::Gates, &PATIENT), Shape::v6e("8x16"));
    cluster.add_nodes([nodes::pool("large", large), nodes::pool("small", SHAPE)].concat());
    let (calls, is_open) = (watch::Sender::new(0), watch::Sender::new(false));
    let (counter, opening) = (calls.clone(), is_open.subscribe());
    let _webhook = cluster.guard_pod_updates("slow", move || {
        counter.send_modify(|calls| *calls += 1);
        let mut opening = opening.clone();
        let delay = async move {
            sleep(Duration::from_secs(6)).await;
            opening.wait_for(|is_open| *is_open).await.ok();
        };
        Verdict::Delay(delay.boxed())
    });
    let slow = Workload::job("slow", large).namespace("slow");
    cluster.submit(&slow);
    wait_until("the namespace's share of writes to be under way", || *calls.borrow() >= 16);

    assert_eq!(cluster.place(&Workload::job("quick", SHAPE)), "small");
    assert_eq!(*calls.borrow(), 16, "a slow write had to end first");
    is_open.send_replace(true);
    assert_eq!(cluster.wait_whole(&slow), "large");
}

#[test]
fn a_gang_whose_pins_are_denied_yields_and_is_told_by_whom() {
    let cluster = Cluster::with_flags(Mode::Gates, &PATIENT);
    cluster.add_nodes(nodes::pool("a", SHAPE));
    let _webhook = cluster.guard_pod_updates("strict", || Verdict::Deny("pods are frozen".into()));
    let older = Workload::job("older", SHAPE).namespace("strict");
    cluster.submit(&older);
    let message = cluster.wait_event(&older, "PlacementFailed");
    assert!(message.contains("tenant.example.com") && message.ends_with("frozen"), "{message}");

    let younger = Workload::job("younger", SHAPE);
    assert_eq!(cluster.place(&younger), "a");
    cluster.finish(&younger);
    told(&cluster, &[&older], &Wait::Refused);
}

#[test]
fn forbidden_kinds_turn_off_only_what_needs_them() {
    a_new_server_does_without(Mode::Gates, 403, "forbidden");
}

#[test]
fn failing_kinds_turn_off_only_what_needs_them() {
    a_new_server_does_without(Mode::Extender, 503, "failing");
}

fn a_new_server_does_without(mode: Mode, code: u16, cause: &str) {
    let (cluster, proxy) = Cluster::behind_proxy(mode, &PATIENT);
    let booked = Shape::v5e("2x4");
    cluster.install_reservations();
    cluster.add_nodes([nodes::pool("a", SHAPE), nodes::pool("booked", booked)].concat());
    cluster.create(&reservations::manifest("launch", booked, &json!({})));
    wait_until("a node to carry the reservations", || {
        cluster
            .list(Kind::NODE)
            .iter()
            .any(|it| it.annotation("slicekeeper.io/reservations").is_some())
    });

    for resource in OPTIONAL {
        proxy.refuse(resource, code, usize::MAX);
    }
    cluster.replica().restart_server();
    let outsider = Workload::job("outsider", booked);
    cluster.submit(&outsider);
    let low = cluster.occupy("a", Workload::job("low", SHAPE));
    let high = Workload::job("high", SHAPE).priority(100);
    cluster.submit(&high);
    told(&cluster, &[&high], &Wait::Blind("poddisruptionbudgets".into()));
    assert!(cluster.is_running(&low));
    assert!(cluster.wait_waiting(&outsider).contains("reservation launch"));
    let (scrape, log) = (Scrape::of(cluster.replica()), cluster.replica().server.log());
    scrape.check();
    for resource in OPTIONAL {
        assert_eq!(
            scrape.whole(&format!(r#"degraded{{resource="{resource}",cause="{cause}"}}"#)),
            1
        );
        assert_eq!(log.matches(&format!("read {resource}, so")).count(), 1, "{log}");
        proxy.refuse(resource, code, 0);
    }

    assert_eq!(cluster.wait_whole(&high), "a");
    wait_until("the metric to clear", || !cluster.replica().metrics().contains(cause));
    assert_eq!(cluster.bound_pods_of(&outsider), []);
}

#[test]
fn a_throttled_watch_resumes_without_a_list() {
    let (cluster, proxy) = Cluster::behind_proxy(Mode::Gates, &PATIENT);
    cluster.add_nodes(nodes::pool("a", SHAPE));
    wait_until("the pods to be watched", || proxy.reads("pods")[1] > 0);
    let [lists, watches] = proxy.reads("pods");

    proxy.refuse("pods", 429, 1);
    proxy.end_watches();
    assert_eq!(cluster.place(&Workload::job("job", SHAPE)), "a");
    let [lists_now, watches_now] = proxy.reads("pods");
    assert!(
        lists_now == lists && watches_now > watches,
        "{lists_now} lists, {watches_now} watches"
    );
    assert!(!cluster.replica().server.log().contains("cannot follow the cluster"));
}
