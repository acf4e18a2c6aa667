//! Times the server's routes on one TLS connection, with the cluster full.

use std::{
    net::SocketAddr,
    sync::Arc,
    time::{Duration, Instant},
};

use axum::{
    body::{Body, Bytes, to_bytes},
    http::{Request, header},
};
use hyper::client::conn::http1::{self, SendRequest};
use hyper_util::rt::TokioIo;
use rustls::{
    ClientConfig, RootCertStore,
    pki_types::{CertificateDer, pem::PemObject},
};
use serde_json::{Value, json};
use tokio::{net::TcpStream, runtime::Runtime};
use tokio_rustls::TlsConnector;

use crate::{
    harness::{
        median,
        report::{Table, Targets, time},
    },
    scenario::{SHAPE, Scenario, pool_name},
    support::{Cluster, Workload, nodes, wait_for, wait_until},
};

/// Routes take turns, so that a drift in the machine's speed reaches them all.
const ROUNDS: usize = 20;
const CALLS_PER_ROUND: usize = 100;

/// The median time of each call, and its target as a multiple of `/healthz`.
pub(crate) struct Latencies {
    health: Duration,
    others: Vec<(&'static str, Duration, f64)>,
}

impl Latencies {
    pub(crate) fn report(&self, targets: &mut Targets) {
        let mut table = Table::new(["Call", "Median"]);
        table.row(["/healthz", &time(self.health)]);
        for &(name, latency, limit) in &self.others {
            table.row([name, &time(latency)]);
            targets.ratio(&format!("{name}, against /healthz"), latency, self.health, limit);
        }
        table.print();
    }
}

/// Stands in for the scheduler, and adds one pool so that one more gang can be placed.
pub(crate) fn measure(Scenario { cluster, pools, .. }: &Scenario) -> Latencies {
    cluster.replica().scheduler.as_ref().expect("extender mode").kill();
    cluster.add_nodes(nodes::pool(&pool_name(*pools), SHAPE));
    let hosts = |pool| (0..SHAPE.hosts()).map(move |host| format!("{}-{host}", pool_name(pool)));
    let offer: Vec<_> = (1..=*pools).flat_map(hosts).collect();

    let mut connection = Connection::open(cluster);
    let mut filter = |job: &str, passes: usize| {
        let pod = first_pod(cluster, job);
        let call = Call::post("/filter", &json!({ "Pod": pod, "Nodes": null, "NodeNames": offer }));
        wait_until(&format!("/filter to pass {passes} hosts"), || {
            let reply = connection.ask(&call);
            reply["Error"] == "" && reply["NodeNames"].as_array().map(Vec::len) == Some(passes)
        });
        (call, pod)
    };
    let (placed, _) = filter("placed", SHAPE.hosts());
    let (waiting, pod) = filter("waiting", 0);
    let mutate = Call::post("/mutate", &review(pod));
    assert!(connection.ask(&mutate)["response"]["patch"].is_string(), "/mutate changed nothing");

    let health = Call { method: "GET", path: "/healthz", body: Bytes::new() };
    let mut samples = [health, placed, waiting, mutate].map(|call| (call, Vec::new()));
    for _ in 0..ROUNDS {
        for (call, times) in &mut samples {
            times.extend((0..CALLS_PER_ROUND).map(|_| connection.send(call).1));
        }
    }
    let [health, placed, waiting, mutate] = samples.map(|(_, times)| median(times));
    let others = vec![
        ("/filter, a pod that is placed", placed, 5.0),
        ("/filter, a pod that waits", waiting, 5.0),
        ("/mutate", mutate, 2.0),
    ];
    Latencies { health, others }
}

/// Submits a Job, and gives one of its pods as it is stored once all exist.
fn first_pod(cluster: &Cluster, name: &str) -> Value {
    cluster.submit(&Workload::job(name, SHAPE));
    let path = format!("/api/v1/namespaces/default/pods?labelSelector=app={name}");
    wait_for("a Job's pods", || {
        let list = cluster.must("GET", &path, &Value::Null);
        (list.items("/items").len() == SHAPE.hosts()).then(|| list["items"][0].clone())
    })
}

/// The review that the API server sends for this pod, with our own changes undone.
fn review(mut pod: Value) -> Value {
    pod["spec"]["schedulerName"] = "default-scheduler".into();
    pod["spec"]["containers"][0]["env"].as_array_mut().expect("variables").pop();
    pod["spec"]["tolerations"].as_array_mut().expect("tolerations").pop();
    let kind = json!({ "group": "", "version": "v1", "kind": "Pod" });
    let resource = json!({ "group": "", "version": "v1", "resource": "pods" });
    let request = json!({
        "uid": "705ab4f5-6393-11e8-b7cc-42010a800002",
        "kind": kind,
        "resource": resource,
        "requestKind": kind,
        "requestResource": resource,
        "namespace": "default",
        "operation": "CREATE",
        "userInfo": { "username": "system:serviceaccount:kube-system:job-controller" },
        "object": pod,
    });
    json!({ "apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": request })
}

struct Call {
    method: &'static str,
    path: &'static str,
    body: Bytes,
}

impl Call {
    fn post(path: &'static str, body: &Value) -> Self {
        Self { method: "POST", path, body: body.to_string().into() }
    }
}

/// HTTP/1.1 on the caller's own thread. A slower client would flatter the ratios.
struct Connection {
    runtime: Runtime,
    sender: SendRequest<Body>,
}

impl Connection {
    fn open(cluster: &Cluster) -> Self {
        let address = cluster.replica().url.trim_start_matches("https://");
        let address: SocketAddr = address.parse().expect("an address");
        let authority = CertificateDer::from_pem_slice(cluster.plane.authority.pem().as_bytes());
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(authority);
        let config = ClientConfig::builder_with_provider(slicekeeper::server::tls::provider())
            .with_safe_default_protocol_versions()
            .expect("cipher suites")
            .with_root_certificates(roots)
            .with_no_client_auth();

        let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build();
        let runtime = runtime.expect("a runtime");
        let sender = runtime.block_on(async {
            let tcp = TcpStream::connect(address).await.expect("connect");
            tcp.set_nodelay(true).expect("set an option");
            let tls = TlsConnector::from(Arc::new(config)).connect(address.ip().into(), tcp).await;
            let io = TokioIo::new(tls.expect("a TLS handshake"));
            let (sender, connection) = http1::handshake(io).await.expect("an HTTP handshake");
            tokio::spawn(connection);
            sender
        });
        Self { runtime, sender }
    }

    fn send(&mut self, Call { method, path, body }: &Call) -> (Bytes, Duration) {
        let request = Request::builder().method(*method).uri(*path);
        let request = request.header(header::CONTENT_TYPE, "application/json");
        let request = request.body(body.clone().into()).expect("a valid request");
        self.runtime.block_on(async {
            self.sender.ready().await.expect("an open connection");
            let start = Instant::now();
            let reply = self.sender.send_request(request).await.expect("a reply");
            assert_eq!(reply.status(), 200, "{path}");
            let body = to_bytes(Body::new(reply.into_body()), usize::MAX).await.expect("a body");
            (body, start.elapsed())
        })
    }

    fn ask(&mut self, call: &Call) -> Value {
        serde_json::from_slice(&self.send(call).0).expect("a reply in JSON")
    }
}
