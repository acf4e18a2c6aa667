//! Times one Job's start beside each of several tenants that are hard on a cluster.

use std::{
    any::Any,
    thread,
    time::{Duration, Instant},
};

use serde_json::{Value, json};
use tokio::{io::AsyncWriteExt, task::block_in_place};

use crate::{
    bindings::Bindings,
    connection,
    harness::{
        median,
        report::{Table, Targets, time},
    },
    scenario::{PAUSE, SHAPE, pool_name},
    support::{
        Cluster, Kind, Mode, Shape, Workload,
        api::RUNTIME,
        nodes, reservations, wait_until,
        webhook::{Verdict, Webhook},
    },
};

/// The tenants' shape. The Jobs that are timed have another, which is always free.
const SINGLE: Shape = Shape::v6e("2x2");
const HOSTS: usize = 600;
const SAMPLES: usize = 7;
/// Lets the control plane get over a tenant's coming or going, which is not what is measured.
const SETTLING: Duration = Duration::from_secs(3);

/// Moves into a namespace, and stays until what it returns is dropped and its pods are deleted.
type Arrival = fn(&Cluster, &str) -> Box<dyn Any>;

const TENANTS: [(&str, Arrival); 6] = [
    ("32 unfinished bodies of 16 MiB", large_bodies),
    ("a webhook that denies its pods' updates", denying_webhook),
    ("a webhook that takes 6 s for its pods' updates", slow_webhook),
    ("600 unlike pods and 20 reservations", unlike_pods),
    ("1,500 unlike pods and 20 reservations", more_unlike_pods),
    ("the largest anti-affinity, among 2,000 pods", huge_affinity),
];

pub(crate) fn measure(mode: Mode, targets: &mut Targets) {
    let mut cluster = Cluster::bare();
    cluster.never_reuse();
    cluster.stop_watching();
    cluster.install_reservations();
    cluster.add_nodes(nodes::single_hosts("single", HOSTS, SINGLE));
    let pools = 0..SAMPLES * (TENANTS.len() + 1);
    cluster.add_nodes(pools.flat_map(|index| nodes::pool(&pool_name(index), SHAPE)));
    cluster.serve(mode, &[]);

    let bindings = Bindings::watch(cluster.kubeconfig(), Some("default"));
    let one_job = |round: usize| {
        thread::sleep(SETTLING);
        let sample = |nth| {
            thread::sleep(PAUSE);
            let start = Instant::now();
            cluster.submit(&Workload::job(&format!("job-{round}-{nth}"), SHAPE));
            bindings.wait_for(SHAPE.hosts()) - start
        };
        let times: Vec<_> = (0..SAMPLES).map(sample).collect();
        (median(times.iter().copied()), times.into_iter().max().expect("samples"))
    };
    let (quiet, slowest) = one_job(0);
    let mut table = Table::new([&format!("One job in {mode} mode, beside"), "Median", "Slowest"]);
    table.row(["nobody", &time(quiet), &time(slowest)]);
    for (round, (tenant, arrive)) in (1..).zip(TENANTS) {
        let namespace = format!("tenant-{round}");
        cluster.create_namespace(&namespace, &json!({}));
        let presence = arrive(&cluster, &namespace);
        let (took, slowest) = one_job(round);
        table.row([tenant, &time(took), &time(slowest)]);
        targets.ratio(&format!("{mode} mode: one job beside {tenant}"), took, quiet, 3.0);
        if round < TENANTS.len() {
            let now = json!({ "gracePeriodSeconds": 0 });
            cluster.must("DELETE", &Kind::POD.path(&namespace), &now);
            cluster.must("DELETE", &reservations::RESERVATION.path(""), &now);
        }
        drop(presence);
    }
    table.print();
}

fn single(namespace: &str) -> Workload {
    Workload::bare_pods("pod", SINGLE).namespace(namespace)
}

fn large_bodies(cluster: &Cluster, _: &str) -> Box<dyn Any> {
    let (url, authority) = (&cluster.replica().url, cluster.plane.authority.pem());
    let head = format!("POST /mutate HTTP/1.1\r\ncontent-length: {}\r\n\r\n", 16 << 20);
    let request = head + &" ".repeat(15 << 20);
    // The server cuts them off after 10 s, which is time enough for the samples.
    let send = |_| {
        RUNTIME.block_on(async {
            let mut stream = connection::connect(url, &authority).await;
            stream.write_all(request.as_bytes()).await.expect("send a body");
            stream
        })
    };
    Box::new((0..32).map(send).collect::<Vec<_>>())
}

fn denying_webhook(cluster: &Cluster, namespace: &str) -> Box<dyn Any> {
    behind_webhook(cluster, namespace, || Verdict::Deny("no".to_owned()))
}

fn slow_webhook(cluster: &Cluster, namespace: &str) -> Box<dyn Any> {
    behind_webhook(cluster, namespace, || {
        block_in_place(|| thread::sleep(Duration::from_secs(6)));
        Verdict::Allow
    })
}

/// Creates 128 pods, each of whose updates is judged so.
fn behind_webhook(cluster: &Cluster, namespace: &str, judge: fn() -> Verdict) -> Box<dyn Any> {
    let scope = json!({
        "name": format!("{namespace}.example.com"),
        "namespaceSelector": { "matchLabels": { "kubernetes.io/metadata.name": namespace } },
        "rules": [{
            "apiGroups": [""],
            "apiVersions": ["v1"],
            "resources": ["pods", "pods/status"],
            "operations": ["CREATE", "UPDATE"],
        }],
    });
    let answer = move |request: &Value| match request["operation"].as_str() {
        _ if request["dryRun"] == true => Verdict::Deny("in effect".to_owned()),
        Some("UPDATE") => judge(),
        _ => Verdict::Allow,
    };
    let webhook = Webhook::serve(&cluster.plane, Kind::VALIDATING_WEBHOOKS, &scope, answer);
    let pods: Vec<_> = (0..128).map(|nth| single(namespace).pod(nth)).collect();
    wait_until("the tenant's webhook to take effect", || cluster.dry_run(&pods[0]).is_err());
    cluster.create_all(&pods);
    Box::new(webhook)
}

fn unlike_pods(cluster: &Cluster, namespace: &str) -> Box<dyn Any> {
    behind_reservations(cluster, namespace, 600)
}

fn more_unlike_pods(cluster: &Cluster, namespace: &str) -> Box<dyn Any> {
    behind_reservations(cluster, namespace, 1500)
}

fn behind_reservations(cluster: &Cluster, namespace: &str, pods: usize) -> Box<dyn Any> {
    let names: Vec<_> = (0..20).map(|nth| format!("booked-{nth}")).collect();
    let count = HOSTS / names.len();
    for name in &names {
        cluster.create(&reservations::manifest(name, SINGLE, &json!({ "count": count })));
    }
    for name in &names {
        cluster.wait_usage(name, "Active", 0, count);
    }
    let pod = |nth| {
        single(namespace).annotation("slicekeeper.io/max-run", &format!("{}s", 3600 + nth)).pod(nth)
    };
    cluster.create_all(&(0..pods).map(pod).collect::<Vec<_>>());
    Box::new(())
}

/// The largest that admission lets in. Only its last term matches, so the pod waits.
fn huge_affinity(cluster: &Cluster, namespace: &str) -> Box<dyn Any> {
    let resident = |nth: usize| {
        let host = json!({ "nodeName": format!("single-{}", nth % HOSTS) });
        Workload::cpu_pod("resident", "1").namespace(namespace).pod_spec(&host).pod(nth)
    };
    cluster.create_all(&(0..2000).map(resident).collect::<Vec<_>>());
    let term = |nth: usize| {
        let mut values: Vec<_> = (0..49).map(|value| format!("app-{nth}-{value}")).collect();
        values.push(if nth == 99 { "resident" } else { "absent" }.to_owned());
        let rule = json!({ "key": "app", "operator": "In", "values": values });
        json!({
            "labelSelector": { "matchExpressions": [rule] },
            "topologyKey": "topology.kubernetes.io/zone",
        })
    };
    let pod = |terms: usize| {
        let terms: Vec<_> = (0..terms).map(term).collect();
        let rule = json!({ "requiredDuringSchedulingIgnoredDuringExecution": terms });
        single(namespace).pod_spec(&json!({ "affinity": { "podAntiAffinity": rule } })).pod(0)
    };
    assert!(cluster.dry_run(&pod(101)).is_err(), "a larger affinity is admitted");
    cluster.create(&pod(100));
    Box::new(())
}
