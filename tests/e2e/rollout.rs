//! The server's port alone, replaced again and again while the real API server calls it.

use std::{fs, net::SocketAddr, time::Duration};

use axum::{Router, body::Body, response::Response, routing::post};
use serde_json::{Value, json};
use slicekeeper::server::{
    self, Server,
    tls::{Files, Tls},
};
use tokio::{
    io::copy_bidirectional,
    net::{TcpListener, TcpStream},
    sync::{oneshot, watch},
    task::JoinHandle,
};

use crate::support::{Cluster, Kind, Workload, api::RUNTIME, process::Folder, tools, wait_until};

const ANSWER: &str = "answered by";

/// Refuses every object, which shows that the call arrived.
async fn answer(replica: SocketAddr, body: Body) -> Result<Response, server::Error> {
    let reader = server::BodyReader::new(server::ADMISSION_LIMIT);
    let body = reader.read(body).await?.bytes().to_vec();
    let mut review: Value = serde_json::from_slice(&body)?;
    let uid = review["request"].take()["uid"].take();
    let message = format!("{ANSWER} {replica}");
    review["response"] = json!({ "uid": uid, "allowed": false, "status": { "message": message } });
    Ok(server::json(serde_json::to_vec(&review)?))
}

struct Replica {
    address: SocketAddr,
    stop: Option<oneshot::Sender<()>>,
    task: JoinHandle<()>,
}

impl Replica {
    /// Each one renews the certificate, which its predecessor then reloads.
    fn start(folder: &Folder) -> Self {
        let mut issue = tools::command(tools::checkout().join("certs/issue.sh"));
        tools::run(issue.args([&folder.path(""), "default", "webhook"])).success();
        let [cert, key] = ["tls.crt", "tls.key"].map(|name| folder.path(name).into());
        let tls = Tls::load(Files { cert, key, client_ca: None }).unwrap();
        let server = RUNTIME.block_on(Server::bind(([127, 0, 0, 1], 0).into(), tls)).unwrap();
        let (address, (stop, stopped)) = (server.address(), oneshot::channel());
        let routes = Router::new().route("/", post(move |body| answer(address, body)));
        let serving = server.serve(routes, Duration::MAX, async { drop(stopped.await) });
        Self { address, stop: Some(stop), task: RUNTIME.spawn(serving) }
    }
}

/// Stands in for kube-proxy: only new connections go to the current endpoint.
async fn forward(listener: TcpListener, endpoint: watch::Receiver<SocketAddr>) {
    while let Ok((mut caller, _)) = listener.accept().await {
        let address = *endpoint.borrow();
        tokio::spawn(async move {
            copy_bidirectional(&mut caller, &mut TcpStream::connect(address).await?).await
        });
    }
}

fn register(cluster: &Cluster, endpoint: watch::Receiver<SocketAddr>) {
    let object = |kind: Kind, field: &str, value: Value| {
        let mut metadata = json!({ "name": "webhook" });
        if kind.0 == "v1" {
            metadata["namespace"] = json!("default");
        }
        json!({ "apiVersion": kind.0, "kind": kind.1, "metadata": metadata, field: value })
    };
    let address = "127.77.0.11";
    let listener = RUNTIME.block_on(TcpListener::bind((address, 0))).unwrap();
    let port = listener.local_addr().unwrap().port();
    RUNTIME.spawn(forward(listener, endpoint));
    let spec = json!({ "clusterIP": address, "ports": [{ "port": port }] });
    cluster.create(&object(Kind("v1", "Service"), "spec", spec));

    // Through a Service, as in production, the API server speaks only HTTP/1.1.
    let service = json!({ "namespace": "default", "name": "webhook", "port": port });
    let ca = k8s_openapi::ByteString(fs::read(cluster.folder.path("ca.crt")).unwrap());
    let rule = json!({"apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods"], "operations": ["CREATE"]});
    let webhooks = json!([{
        "name": "rollout.example.com",
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
        "clientConfig": { "service": service, "caBundle": ca },
        "rules": [rule],
    }]);
    cluster.create(&object(Kind::VALIDATING_WEBHOOKS, "webhooks", webhooks));
}

#[test]
fn a_stopping_replica_hands_its_callers_on_and_drops_no_request() {
    let mut cluster = Cluster::bare();
    cluster.never_reuse();
    let mut replica = Replica::start(&cluster.folder);
    let endpoint = watch::Sender::new(replica.address);
    register(&cluster, endpoint.subscribe());
    let pod = Workload::cpu_pod("probe", "1").pod(0);
    wait_until("the webhook to take effect", || {
        cluster.dry_run(&pod).is_err_and(|refusal| refusal.message.contains(ANSWER))
    });

    let answered_by = |replica: &Replica| {
        let refusal = cluster.dry_run(&pod).unwrap_err();
        assert!(refusal.message.contains(ANSWER), "{refusal:?}");
        refusal.message.ends_with(&replica.address.to_string())
    };
    for _ in 0..3 {
        let next = Replica::start(&cluster.folder);
        drop(replica.stop.take());
        // Endpoints lag behind the signal.
        assert!((0..20).all(|_| answered_by(&replica)));
        endpoint.send_replace(next.address);
        wait_until("the API server to leave its old connection", || answered_by(&next));
        replica.task.abort();
        replica = next;
        assert!((0..20).all(|_| answered_by(&replica)));
    }
}
