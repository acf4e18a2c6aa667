//! Every reason for waiting is brought about, and both `explain` and the pod's events must name it.

use std::time::Duration;

use serde_json::{Value, json};
use slicekeeper::{
    model::Outage,
    planner::{Flaw, Wait},
};
use strum::VariantNames;

use crate::support::{
    Cluster, Kind, Mode, Shape, SliceController, Workload, in_both_modes,
    metrics::Scrape,
    nodes,
    process::Port,
    reservations,
    shape::SLICE_TOPOLOGY,
    slices::{Delays, Fault},
    wait_for, wait_until,
};

in_both_modes!(for_room, for_its_own_slice, for_gke, for_a_write);

const PAIR: Shape = Shape::v6e("2x4");
/// Every server here has it, and `explain` is told so.
const FLAG: &str = "--starvation-after=0";

/// Waits until one of the workloads' pods has been told this, and `explain` says the same of it.
#[track_caller]
pub(super) fn told(cluster: &Cluster, workloads: &[&Workload], wait: &Wait) -> String {
    told_under(FLAG, cluster, workloads, wait)
}

/// The same, of a server that has this flag.
#[track_caller]
pub(super) fn told_under(
    flag: &str,
    cluster: &Cluster,
    workloads: &[&Workload],
    wait: &Wait,
) -> String {
    let words = wait.to_string();
    wait_for(&format!("events and explain to say that {words}"), || {
        let mut pods = workloads.iter().flat_map(|workload| cluster.pods_of(workload));
        let pod = pods.find(|pod| {
            cluster.messages(pod, "WaitingForSlice").pop().is_some_and(|it| it.ends_with(&words))
        })?;
        let target = format!("pod/{}", pod.name());
        let args = ["explain", &target, "-n", pod.namespace(), "-ojson", "--server-flags", flag];
        let text = cluster.slicekeeper(&args).success();
        let answer = &serde_json::from_str::<Value>(&text).unwrap()["answers"][0];
        let agrees = answer["gangs"][0]["reason"] == wait.reason()
            && answer["summary"].as_str()?.contains(&words);
        assert!(!agrees || answer["advice"][0].is_string(), "no next step in {text}");
        agrees.then_some(text)
    })
}

#[test]
fn every_reason_is_brought_about() {
    let sources = [
        include_str!("device_claims.rs"),
        include_str!("isolation.rs"),
        include_str!("provisioning/growth.rs"),
        include_str!("provisioning/thrift.rs"),
        include_str!("queues.rs"),
        include_str!("waits.rs"),
        include_str!("workloads/maintenance.rs"),
        include_str!("workloads/moves.rs"),
        include_str!("workloads/quotas.rs"),
        include_str!("workloads/restarts.rs"),
        include_str!("workloads/victims.rs"),
    ]
    .concat();
    for reason in Wait::VARIANTS {
        assert!(sources.contains(&format!("&Wait::{reason}")), "{reason}");
    }
}

/// Each shape is a story of its own, so that all of them run at once.
fn for_room(mode: Mode) {
    let mut cluster = Cluster::bare();
    cluster.install_reservations();
    let [broken, brief, booked, shared] =
        [Shape::v5e("2x4"), Shape::v5e("2x2"), Shape::v6e("2x2"), Shape::v5p("2x2x2")];
    let mut hosts = nodes::pool("broken", broken);
    hosts[1].ready(false);
    hosts.extend(nodes::single_hosts("brief", 1, brief));
    hosts[2]
        .annotation("node.gke.io/machine-termination-datetime", &reservations::in_seconds(3_600));
    hosts.extend(nodes::single_hosts("booked", 1, booked));
    cluster.add_nodes([hosts, nodes::pool("a", PAIR), nodes::pools("shared", 2, shared)].concat());
    cluster.create(&reservations::manifest("launch", booked, &json!({})));
    cluster.serve(mode, &[FLAG]);

    let secret = Workload::bare_pods("secret", PAIR).namespace("other");
    let holder = Workload::job("secret-too", shared).namespace("other");
    for workload in [&secret, &holder] {
        cluster.submit(workload);
        cluster.wait_whole(workload);
    }
    let gate = json!({ "schedulingGates": [{ "name": "example.com/queue" }] });
    let replicas = Workload::job_set("set", shared, 2);
    let absent = Workload::bare_pods("absent", Shape::v5p("2x2x1"));
    let unfit = Workload::job("unfit", broken);
    let long = Workload::job("long", brief).annotation("slicekeeper.io/max-run", "2h");
    let outsider = Workload::job("outsider", booked);
    let gated = Workload::job("gated", PAIR).pod_spec(&gate);
    let next = Workload::job("next", PAIR);
    let scout = Workload::job("scout", Shape::tpu7x("2x2x2"));
    for workload in
        [&absent, &unfit, &long, &outsider, &gated, &next, &scout].into_iter().chain(&replicas)
    {
        cluster.submit(workload);
    }
    told(&cluster, &[&absent], &Wait::NoSlice);
    let text = told(&cluster, &[&unfit], &Wait::Unfit(Flaw::Down(Outage::NotReady)));
    assert!(text.contains("broken-1 is not Ready"), "{text}");
    let text = told(&cluster, &[&long], &Wait::Unfit(Flaw::Expiring));
    assert!(text.contains("(brief-0, in "), "{text}");
    told(&cluster, &[&outsider], &Wait::Reserved("launch".into()));
    told(&cluster, &[&gated], &Wait::Gated);
    let text = told(&cluster, &[&next], &Wait::Busy);
    assert!(text.contains("is held by pod/secret-0 in other"), "{text}");
    told(&cluster, &[&scout], if mode == Mode::Gates { &Wait::Scouting } else { &Wait::NoSlice });
    told(&cluster, &[&replicas[0]], &Wait::TooFew(2));

    let budget = cluster.create(&json!({
        "apiVersion": "policy/v1",
        "kind": "PodDisruptionBudget",
        "metadata": { "name": "secret", "namespace": "other" },
        "spec": { "minAvailable": 2, "selector": { "matchLabels": { "app": "secret" } } },
    }));
    let (late, urgent) = (Workload::job("late", shared), Workload::job("urgent", PAIR).priority(9));
    cluster.submit(&late);
    cluster.submit(&urgent);
    told(&cluster, &[&late], &Wait::Kept);
    told(&cluster, &[&urgent], &Wait::Budget);
    cluster.kubelet.hold_terminating(true);
    cluster.delete(&budget);
    told(&cluster, &[&urgent], &Wait::Preempting);
    cluster.wait_event(&secret, "Preempted");

    for event in cluster.events() {
        let foreign = if event.namespace() == "other" { "urgent" } else { "secret" };
        assert!(!event.text("/message").contains(foreign), "{}", *event);
    }
    let scrape = Scrape::of(cluster.replica());
    scrape.check();
    for (series, expected) in [
        ("decider", 1),
        ("preempted_gangs_total", 1),
        ("gang_wait_seconds_count", 3),
        (r#"waiting_gangs{reason="Reserved"}"#, 1),
        (r#"waiting_gangs{reason="Forming"}"#, 0),
        (r#"chips{accelerator="tpu-v5-lite-podslice",topology="2x4",state="down"}"#, 4),
        (r#"chips{accelerator="tpu-v5-lite-podslice",topology="2x4",state="stranded"}"#, 4),
        (r#"chips{accelerator="tpu-v6e-slice",topology="2x2",state="reserved"}"#, 4),
        (r#"reserved_chip_seconds_total{reservation="launch",usage="used"}"#, 0),
    ] {
        assert_eq!(scrape.whole(series), expected, "{series}");
    }
    for series in [
        r#"requests_total{route="mutate",verdict="patched"}"#,
        r#"request_duration_seconds_count{route="validate"}"#,
        r#"reserved_chip_seconds_total{reservation="launch",usage="unused"}"#,
        "longest_wait_seconds",
        "certificate_expiry_timestamp_seconds",
        "kubernetes_minor_version",
    ] {
        assert!(scrape.whole(series) > 0, "{series}");
    }
    cluster.submit(&Workload::job("member", booked).namespace("team"));
    wait_until("the reservation's use to be counted", || {
        let used = r#"reserved_chip_seconds_total{reservation="launch",usage="used"}"#;
        Scrape::of(cluster.replica()).whole(used) > 0
    });
}

fn for_its_own_slice(mode: Mode) {
    let cluster = Cluster::with_flags(mode, &[FLAG]);
    let [small, taken] = [Shape::v5e("2x4"), Shape::v5p("2x2x2")];
    let pools = [("a", PAIR), ("small", small), ("taken", taken)];
    cluster.add_nodes(pools.into_iter().flat_map(|(name, shape)| nodes::pool(name, shape)));
    let server = Workload::deployment("server", PAIR);
    let crowd = Workload::leader_worker_group("crowd", 0, small).size(3);
    let owner = Workload::job("owner", taken).size(1);
    for workload in [&server, &crowd, &owner] {
        cluster.submit(workload);
    }
    let leaving = cluster.wait_running(&server, 2).remove(0);
    let is_first = cluster.wait_running(&owner, 1)[0].host() == Some("taken-0");
    cluster.kubelet.hold_terminating(true);
    cluster.delete(&leaving);
    told(&cluster, &[&crowd], &Wait::Full);
    told(&cluster, &[&server], &Wait::Predecessor);

    // As if a binding had arrived after the gang lost the slice.
    let stray = Workload::bare_pods("stray", taken);
    let host = if is_first { "taken-1" } else { "taken-0" };
    let bound = json!({ "nodeName": host, "schedulerName": "slicekeeper" });
    cluster.submit_pods(&stray.clone().pod_spec(&bound), [0]);
    cluster.submit_pods(&stray, [1]);
    cluster.kubectl(&["cordon", leaving.host().unwrap()]).success();
    told(&cluster, &[&stray], &Wait::Displaced);
    told(&cluster, &[&server], &Wait::Damaged(Flaw::Down(Outage::Cordoned)));
    assert!(Scrape::of(cluster.replica()).whole("longest_idle_claim_seconds") > 0);
}

/// The cluster shows room on the gang's own slice. Only the server knows of the eviction.
#[test]
fn for_an_eviction_that_is_refused() {
    let flags = [FLAG, "--evict-incomplete", "--incomplete-after=4s"];
    let (cluster, proxy) = Cluster::behind_proxy(Mode::Gates, &flags);
    cluster.add_nodes(nodes::pool("a", PAIR));
    told(&cluster, &[&cluster.jam_eviction(&proxy, PAIR)], &Wait::Displaced);
}

fn for_gke(mode: Mode) {
    let mut cluster = Cluster::bare();
    let gke = SliceController::start(&cluster);
    cluster.add_nodes(nodes::cube("cube", "block"));
    cluster.serve(mode, &[FLAG]);
    let dynamic = |job: Workload| job.clone().annotation(SLICE_TOPOLOGY, job.shape.topology);

    gke.fail_next(Fault::Hang);
    let replicas = Workload::job_set("set", Shape::tpu7x("2x2x2"), 2);
    let replicas: Vec<_> = replicas.into_iter().map(dynamic).collect();
    for replica in &replicas {
        cluster.submit(replica);
    }
    told(&cluster, &[&replicas[0], &replicas[1]], &Wait::Forming);
    told(&cluster, &[&replicas[0], &replicas[1]], &Wait::Siblings);

    gke.set_delays(Delays { deactivation: Duration::MAX, ..Delays::default() });
    for replica in &replicas {
        cluster.remove(replica);
    }
    let large = dynamic(Workload::job("large", Shape::tpu7x("4x4x4")).size(1));
    cluster.submit(&large);
    told(&cluster, &[&large], &Wait::Clearing);

    // The pause doubles each time, so one of these is long enough for any machine.
    for _ in 0..7 {
        gke.fail_next(Fault::Report("FAILED"));
    }
    gke.set_delays(Delays::default());
    told(&cluster, &[&large], &Wait::BackingOff);
    cluster.wait_event(&large, "SliceFailed");
    let scrape = Scrape::of(cluster.replica());
    assert_eq!(scrape.whole("slice_formation_seconds_count"), 1);
    assert!(scrape.whole("slice_failures_total") > 0);
}

/// Has a webhook that is down fail these requests, as another team's might.
pub(super) fn break_requests(cluster: &Cluster, port: &Port, operation: &str, resource: &str) {
    let rule = |operation: &str, resource: &str| json!({ "apiGroups": ["*"], "apiVersions": ["v1"], "operations": [operation], "resources": [resource] });
    cluster.create(&json!({
        "apiVersion": Kind::VALIDATING_WEBHOOKS.0,
        "kind": Kind::VALIDATING_WEBHOOKS.1,
        "metadata": { "name": "down" },
        "webhooks": [{
            "name": "down.example.com",
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
            "clientConfig": { "url": format!("https://{port}/") },
            "rules": [rule(operation, resource), rule("CREATE", "secrets")],
        }],
    }));
    let metadata = json!({ "name": "probe", "namespace": "default" });
    let probe = json!({ "apiVersion": "v1", "kind": "Secret", "metadata": metadata });
    wait_until("the broken webhook to take effect", || cluster.dry_run(&probe).is_err());
}

fn for_a_write(mode: Mode) {
    let (cluster, port) = (Cluster::with_flags(mode, &[FLAG]), Port::reserve());
    cluster.add_nodes(nodes::pools("pool", 2, PAIR));
    break_requests(&cluster, &port, "UPDATE", "pods");
    let replica = Workload::job_set("set", PAIR, 2).remove(0);
    cluster.submit(&replica);
    told(&cluster, &[&replica], &Wait::Recording);
}

/// In gates mode no scheduler makes offers, and a pod on its way to a host is told nothing.
#[test]
fn for_kube_scheduler() {
    let (cluster, port) = (Cluster::with_flags(Mode::Extender, &[FLAG]), Port::reserve());
    let crowded = Shape::v5e("2x4");
    cluster.add_nodes([nodes::pool("crowded", crowded), nodes::pools("pool", 2, PAIR)].concat());
    let listening = |workload: Workload| {
        let mut containers = workload.pod(0)["spec"]["containers"].clone();
        containers[0]["ports"] = json!([{ "containerPort": 80, "hostPort": 80 }]);
        workload.pod_spec(&json!({ "containers": containers }))
    };
    let squatter = listening(Workload::cpu_pod("squatter", "1"));
    cluster.submit(&squatter.clone().pod_spec(&json!({ "nodeName": "crowded-1" })));
    cluster.wait_running(&squatter, 1);
    let blocked = listening(Workload::job("blocked", crowded));
    cluster.submit(&blocked);
    told(&cluster, &[&blocked], &Wait::NotOffered);

    // A claim that goes bad is kept while a binding may still arrive.
    break_requests(&cluster, &port, "CREATE", "pods/binding");
    let moving = Workload::job("moving", PAIR);
    cluster.submit(&moving);
    let claim = cluster.wait_event(&moving, "SliceClaimed");
    wait_until("a binding to fail", || {
        cluster.events().iter().any(|event| event.text("/message").contains("down.example.com"))
    });
    cluster.replica().scheduler.as_ref().unwrap().kill();
    let host = cluster.node(&format!("{}-0", claim.rsplit(' ').next().unwrap()));
    cluster.patch(&host, &json!({ "spec": { "unschedulable": true } }));
    told(&cluster, &[&moving], &Wait::Moving);
}
