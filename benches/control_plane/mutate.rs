//! Times `/mutate` on a server that decides for a huge, full fleet, and on an idle one.
//!
//! A control plane of that size would not fit beside the server, so a stand-in lists the objects.
//! Its watch ends a gang ten times a second, and it accepts every write.

use std::{
    collections::HashMap,
    convert::Infallible,
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

use axum::{
    Router,
    body::{Body, Bytes},
    http::{Method, Uri},
};
use futures_util::{StreamExt, stream};
use serde_json::{Value, json};

use crate::{
    connection::Connection,
    harness::{
        objects::{EPOCH, job_and_pods},
        report::{Table, Targets, time},
    },
    scenario::{SHAPE, pool_name},
    support::{
        Api, Workload, https, nodes,
        pki::Authority,
        plane::kubeconfig,
        process::{Folder, Port, Process},
        reservations, tools,
    },
};

const POOLS: usize = 1440;
const WAITING: usize = 3000;
const RESERVATIONS: usize = 20;
/// The slices of each reservation, which stand idle.
const BOOKED: usize = 30;
const RUNNING: usize = POOLS - RESERVATIONS * BOOKED;
const CHURN: Duration = Duration::from_millis(100);
const CALLS: usize = 5000;
const INTERVAL: Duration = Duration::from_millis(2);

pub(crate) fn measure(targets: &mut Targets) {
    let (idle, _) = latencies(Objects::default());
    let (loaded, metrics) = latencies(Objects::huge());
    let chips = total(&metrics, "slicekeeper_chips{");
    assert_eq!(chips, POOLS * SHAPE.hosts() * 4, "the server does not decide for the whole fleet");
    // A gang counts once a pass over the queue has reached it.
    let waiting = total(&metrics, "slicekeeper_waiting_gangs{");
    assert!(waiting > 0, "the server has judged no gang");
    println!("\nUnder load, the server had told {waiting} gangs why they wait.");
    let percentile = |times: &[Duration], percent| times[times.len() * percent / 100];
    let mut table = Table::new(["/mutate", "Median", "99th percentile"]);
    for (name, times) in [("An idle server", &idle), ("Under load", &loaded)] {
        table.row([name, &time(percentile(times, 50)), &time(percentile(times, 99))]);
    }
    table.print();
    let what = "/mutate: 99th percentile under load, against an idle server";
    targets.ratio(what, percentile(&loaded, 99), percentile(&idle, 99), 3.0);
}

/// The sum of the series that start so.
fn total(metrics: &str, start: &str) -> usize {
    let series = metrics.lines().filter(|line| line.starts_with(start));
    series.filter_map(|line| line.rsplit_once(' ')?.1.parse::<usize>().ok()).sum()
}

/// What the stand-in serves, as JSON.
#[derive(Default)]
struct Objects {
    /// By plural.
    lists: HashMap<&'static str, Vec<String>>,
    /// For each gang that runs, the events that delete its pods.
    endings: Vec<String>,
}

impl Objects {
    fn huge() -> Self {
        let mut objects = Self::default();
        let hosts = (0..POOLS).flat_map(|pool| nodes::pool(&pool_name(pool), SHAPE));
        objects.add("nodes", hosts.map(|host| host.0));
        for gang in 0..RUNNING + WAITING {
            let job = Workload::job(&format!("job-{gang}"), SHAPE)
                .namespace(&format!("team-{}", gang % 10))
                .annotation("slicekeeper.io/max-run", &format!("{}s", 86_400 + gang));
            let (job, mut pods) = job_and_pods(&job, EPOCH);
            if gang < RUNNING {
                objects.run(&mut pods, &pool_name(gang));
            } else {
                for pod in &mut pods {
                    pod["spec"]["schedulingGates"] =
                        json!([{ "name": "slicekeeper.io/placement" }]);
                }
            }
            objects.add("jobs", [job]);
            objects.add("pods", pods);
        }
        let reservation = |nth: usize| {
            let spec = json!({ "count": BOOKED });
            let mut reservation = reservations::manifest(&format!("booked-{nth}"), SHAPE, &spec);
            reservation["metadata"]["creationTimestamp"] = "2020-01-01T00:00:00Z".into();
            reservation
        };
        objects.add("tpureservations", (0..RESERVATIONS).map(reservation));
        objects
    }

    /// Binds these pods to a pool.
    fn run(&mut self, pods: &mut [Value], pool: &str) {
        let mut ending = String::new();
        for (host, pod) in pods.iter_mut().enumerate() {
            pod["metadata"]["resourceVersion"] = "1".into();
            pod["metadata"]["annotations"]["slicekeeper.io/max-run"].take();
            pod["spec"]["nodeName"] = format!("{pool}-{host}").into();
            pod["status"]["phase"] = "Running".into();
            ending += &(json!({ "type": "DELETED", "object": pod }).to_string() + "\n");
        }
        self.endings.push(ending);
    }

    fn add(&mut self, plural: &'static str, objects: impl IntoIterator<Item = Value>) {
        self.lists.entry(plural).or_default().extend(objects.into_iter().map(|it| it.to_string()));
    }

    fn answer(&self, method: &Method, uri: &Uri) -> Body {
        let plural = uri.path().rsplit('/').next().unwrap_or_default();
        if method != Method::GET {
            return "{}".into();
        }
        if !uri.query().is_some_and(|query| query.contains("watch=true")) {
            let items = self.lists.get(plural).map(|items| items.join(",")).unwrap_or_default();
            return format!(r#"{{"metadata":{{"resourceVersion":"1"}},"items":[{items}]}}"#).into();
        }
        let endings = if plural == "pods" { self.endings.clone() } else { Vec::new() };
        let events = stream::iter(endings).then(async |ending| {
            tokio::time::sleep(CHURN).await;
            Ok::<_, Infallible>(ending)
        });
        Body::from_stream(events.chain(stream::pending()))
    }
}

/// Starts a server on these objects, and gives the times of its replies, shortest first, and its
/// metrics at the end.
fn latencies(objects: Objects) -> (Vec<Duration>, String) {
    let (folder, authority) = (Folder::new(), Authority::new());
    let (api_port, port) = (Port::reserve(), Port::reserve());
    let (objects, identity) = (Arc::new(objects), authority.issue());
    let answer = async move |method: Method, uri: Uri| objects.answer(&method, &uri);
    let stand_in = https::serve(&api_port, &identity, Router::new().fallback(answer));

    let mut serve = tools::command(tools::slicekeeper());
    serve.args(["serve", "--mode", "gates", "--listen", &port.to_string()]);
    serve.args(["--tls-cert", &folder.write("tls.crt", identity.certificate)]);
    serve.args(["--tls-key", &folder.write("tls.key", identity.key)]);
    let config = kubeconfig(&api_port, &authority, "token");
    serve.args(["--kubeconfig", &folder.write("kubeconfig", config)]);
    let (server, url) = (Process::start("slicekeeper", serve), format!("https://{port}"));
    let client = Api::new(&url, &authority.pem(), None);
    server.wait_until_ready(|| client.answers("/readyz"));

    let (mut connection, review) = (Connection::open(&url, &authority.pem()), review());
    let reply = connection.post("/mutate", &review).0;
    assert!(String::from_utf8_lossy(&reply).contains("JSONPatch"), "/mutate changed nothing");
    // Calls are due at fixed times, so a stall counts against every call that it holds up.
    let (mut times, mut due) = (Vec::new(), Instant::now());
    let mut answered = due;
    for _ in 0..CALLS {
        due += INTERVAL;
        let held_up = answered.saturating_duration_since(due);
        thread::sleep(due.saturating_duration_since(Instant::now()));
        times.push(held_up + connection.post("/mutate", &review).1);
        answered = Instant::now();
    }
    let metrics = client.send("GET", "/metrics", &Value::Null).expect("metrics");
    stand_in.abort();
    times.sort();
    (times, metrics)
}

fn review() -> Bytes {
    let pod = job_and_pods(&Workload::job("new", SHAPE), EPOCH).1.remove(0);
    let request = json!({
        "uid": "705ab4f5-6393-11e8-b7cc-42010a800002",
        "kind": { "group": "", "version": "v1", "kind": "Pod" },
        "operation": "CREATE",
        "userInfo": { "username": "system:serviceaccount:kube-system:job-controller" },
        "object": pod,
    });
    let review = json!({ "apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": request });
    review.to_string().into()
}
