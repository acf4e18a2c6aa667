//! A loopback proxy between slicekeeper and the API server, which can delay and break traffic.

use std::{
    collections::{BTreeMap, BTreeSet},
    io,
    sync::Arc,
};

use axum::{
    Router,
    body::{Body, to_bytes},
    extract::{Request, State},
    http::{
        Method, StatusCode,
        header::{HOST, RETRY_AFTER},
    },
    response::{IntoResponse, Response},
};
use futures_util::{StreamExt, stream};
use hyper::server::conn::http1;
use hyper_util::{rt::TokioIo, service::TowerToHyperService};
use parking_lot::Mutex;
use serde_json::json;
use tokio::{net::TcpListener, sync::watch, task::JoinHandle};

use super::{Cluster, Mode, api::RUNTIME, plane::SERVER_TOKEN, process::Port};

#[derive(Clone, Copy, PartialEq)]
pub enum Traffic {
    Writes,
    Evictions,
    PodLists,
    WatchEvents,
}

pub struct Proxy {
    shared: Arc<Shared>,
    task: JoinHandle<()>,
    _port: Port,
}

struct Shared {
    upstream: kube::Client,
    held: watch::Sender<Option<Traffic>>,
    /// Ends the open watches: with an error, if it is true.
    cut: watch::Sender<bool>,
    /// By resource: the code that reads are answered with, and how many more are.
    refusals: Mutex<BTreeMap<String, (StatusCode, usize)>>,
    /// The resource of each list, and of each watch, that was passed on.
    reads: Mutex<[Vec<String>; 2]>,
    /// How many requests have been held, and the numbers of those whose callers still wait.
    stalled: Mutex<(usize, BTreeSet<usize>)>,
}

impl Cluster {
    /// Like [`Self::with_flags`], with all that the server sends going through a proxy.
    pub fn behind_proxy(mode: Mode, flags: &[&str]) -> (Self, Proxy) {
        let mut cluster = Self::bare();
        let port = Port::reserve();
        let config = json!({
            "clusters": [{ "name": "proxy", "cluster": { "server": format!("http://{port}") } }],
            "users": [{ "name": "proxy", "user": {} }],
            "contexts": [{ "name": "proxy", "context": { "cluster": "proxy", "user": "proxy" } }],
            "current-context": "proxy",
        });
        let config = cluster.folder.write("proxied", config.to_string());
        let proxy = Proxy::start(port, cluster.plane.client(SERVER_TOKEN).client);
        cluster.serve(mode, &[&["--kubeconfig", &config], flags].concat());
        (cluster, proxy)
    }
}

impl Proxy {
    fn start(port: Port, upstream: kube::Client) -> Self {
        let (held, cut) = (watch::Sender::new(None), watch::Sender::new(false));
        let shared = Arc::new(Shared {
            upstream,
            held,
            cut,
            refusals: Mutex::default(),
            reads: Mutex::default(),
            stalled: Mutex::default(),
        });
        let routes = Router::new().fallback(forward).with_state(shared.clone());
        let listener = RUNTIME.block_on(TcpListener::bind(port.to_string())).expect("listen");
        let task = RUNTIME.spawn(async move {
            while let Ok((tcp, _)) = listener.accept().await {
                let routes = TowerToHyperService::new(routes.clone());
                tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(tcp), routes));
            }
        });
        Self { shared, task, _port: port }
    }

    /// Delays one kind of traffic until [`Self::release`].
    pub fn hold(&self, traffic: Traffic) {
        self.shared.held.send_replace(Some(traffic));
    }

    pub fn release(&self) {
        self.shared.held.send_replace(None);
    }

    /// Breaks every open watch. The events that were being held are lost.
    pub fn cut_watches(&self) {
        self.shared.cut.send_replace(true);
    }

    /// Ends every open watch, as the API server does each minute.
    pub fn end_watches(&self) {
        self.shared.cut.send_replace(false);
    }

    /// Answers so many lists and watches of a resource with this code, and `Retry-After: 1`.
    pub fn refuse(&self, resource: &str, code: u16, times: usize) {
        let code = StatusCode::from_u16(code).expect("a status code");
        self.shared.refusals.lock().insert(resource.to_owned(), (code, times));
    }

    /// How many lists, and how many watches, of a resource have been passed on.
    pub fn reads(&self, resource: &str) -> [usize; 2] {
        let reads = self.shared.reads.lock();
        reads.each_ref().map(|reads| reads.iter().filter(|it| *it == resource).count())
    }

    /// The serial numbers of the held requests whose callers have not given up.
    pub fn stalled(&self) -> BTreeSet<usize> {
        self.shared.stalled.lock().1.clone()
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.task.abort();
    }
}

/// Lists a request as stalled until it is passed on or its caller hangs up.
struct Stall<'a>(&'a Shared, usize);

impl Drop for Stall<'_> {
    fn drop(&mut self) {
        self.0.stalled.lock().1.remove(&self.1);
    }
}

impl Shared {
    async fn let_through(&self, traffic: Traffic) {
        self.held.subscribe().wait_for(|held| *held != Some(traffic)).await.ok();
    }

    async fn stall(&self, traffic: Traffic) {
        if *self.held.borrow() == Some(traffic) {
            let _stall = {
                let (count, waiting) = &mut *self.stalled.lock();
                *count += 1;
                waiting.insert(*count);
                Stall(self, *count)
            };
            self.let_through(traffic).await;
        }
    }
}

async fn forward(
    State(shared): State<Arc<Shared>>,
    request: Request,
) -> Result<Response, StatusCode> {
    let (mut head, body) = request.into_parts();
    head.headers.remove(HOST);
    let body = to_bytes(body, usize::MAX).await.map_err(|_| StatusCode::BAD_REQUEST)?;
    let is_watch = head.uri.query().is_some_and(|query| query.contains("watch=true"));
    // Taken first, so that no cut can miss a watch that has been counted.
    let cut = shared.cut.subscribe();
    if head.method == Method::GET {
        let resource = head.uri.path().rsplit('/').next().unwrap_or_default();
        if let Some((code, times @ 1..)) = shared.refusals.lock().get_mut(resource) {
            *times -= 1;
            return Ok((*code, [(RETRY_AFTER, "1")], "the test refuses this").into_response());
        }
        shared.reads.lock()[usize::from(is_watch)].push(resource.to_owned());
    }
    if head.method != Method::GET {
        shared.stall(Traffic::Writes).await;
        if head.uri.path().ends_with("/eviction") {
            shared.stall(Traffic::Evictions).await;
        }
    } else if !is_watch && head.uri.path() == "/api/v1/pods" {
        shared.stall(Traffic::PodLists).await;
    }
    let reply = shared.upstream.send(Request::from_parts(head, body.into())).await;
    let reply = reply.map_err(|_| StatusCode::BAD_GATEWAY)?.map(Body::new);
    Ok(if is_watch { reply.map(|events| relay(shared, cut, events)) } else { reply })
}

fn relay(shared: Arc<Shared>, cut: watch::Receiver<bool>, events: Body) -> Body {
    let state = (events.into_data_stream(), cut, shared);
    Body::from_stream(stream::unfold(state, |(mut events, mut cut, shared)| async move {
        let next = async {
            let chunk = events.next().await;
            shared.let_through(Traffic::WatchEvents).await;
            chunk
        };
        let chunk = tokio::select! {
            biased;
            _ = cut.changed() => cut.borrow().then(|| Err(io::Error::other("the test cut this watch")))?,
            chunk = next => chunk?.map_err(io::Error::other),
        };
        Some((chunk, (events, cut, shared)))
    }))
}
