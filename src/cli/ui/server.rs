//! Serves the page. Nothing is drawn while no browser asks.

use std::{
    convert::Infallible,
    net::{IpAddr, SocketAddr},
};

use anyhow::Context;
use axum::{
    Router,
    extract::{Path, Request, State},
    http::{StatusCode, header, uri::Authority},
    middleware::{self, Next},
    response::{Html, IntoResponse, Response},
    routing::get,
};
use tokio::{
    net::TcpListener,
    sync::{mpsc, oneshot},
};

use super::{live::Live, page};
use crate::planner::report::Title;

/// The page may run our script and talk to us, and may load nothing else.
const POLICY: &str = "default-src 'none'; script-src 'self'; connect-src 'self'; img-src data:; \
                      style-src 'unsafe-inline'; base-uri 'none'; frame-ancestors 'none'";
const WRONG_HOST: &str = "This page answers only to localhost and to loopback addresses.\n";

/// A request for the page or for one workload's details, on its way to the task that has the cluster.
type Order = (Option<Title>, oneshot::Sender<String>);

pub(super) async fn listen(address: SocketAddr) -> anyhow::Result<TcpListener> {
    TcpListener::bind(address).await.map_err(|error| {
        anyhow::anyhow!(
            "cannot listen on {address}: {error}; --listen 127.0.0.1:0 takes a free port"
        )
    })
}

/// Returns only with an error.
pub(super) async fn serve(listener: TcpListener, live: Live) -> anyhow::Result<()> {
    let (sender, orders) = mpsc::channel(16);
    let details = async |State(sender), Path((namespace, workload)): Path<(String, String)>| {
        ask(sender, Some(Title { namespace: namespace.into(), workload: workload.into() })).await
    };
    let routes = Router::new()
        .route("/", get(async |State(sender)| ask(sender, None).await))
        .route("/workloads/{namespace}/{*workload}", get(details))
        .route("/page.js", get(([(header::CONTENT_TYPE, "text/javascript")], page::SCRIPT)))
        .layer(middleware::from_fn(guard))
        .with_state(sender);
    tokio::select! {
        served = axum::serve(listener, routes) => served.context("cannot serve the page"),
        never = live.follow_records() => match never {},
        never = draw(live, orders) => match never {},
    }
}

async fn draw(mut live: Live, mut orders: mpsc::Receiver<Order>) -> Infallible {
    loop {
        let (workload, reply) = tokio::select! {
            never = live.follow() => return never,
            Some(order) = orders.recv() => order,
        };
        if reply.is_closed() {
            continue;
        }
        let (scene, outage) = live.scene().await;
        // A browser that has gone needs no answer.
        let _ = reply.send(match workload {
            Some(title) => page::details(scene, outage.as_deref(), &title),
            None => page::live(scene, outage.as_deref()),
        });
    }
}

async fn ask(sender: mpsc::Sender<Order>, workload: Option<Title>) -> Response {
    let (reply, answer) = oneshot::channel();
    let answer = async {
        sender.send((workload, reply)).await.ok()?;
        answer.await.ok()
    };
    answer.await.map(Html).ok_or(StatusCode::SERVICE_UNAVAILABLE).into_response()
}

/// Another site can point its own name at 127.0.0.1, and a browser would then let it read this page.
/// Such a request still bears that site's name.
async fn guard(request: Request, next: Next) -> Response {
    let host = request.headers().get(header::HOST).and_then(|host| host.to_str().ok());
    if !host.or(request.uri().authority().map(Authority::as_str)).is_some_and(is_local) {
        return (StatusCode::FORBIDDEN, WRONG_HOST).into_response();
    }
    let headers = [
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::CACHE_CONTROL, "no-store"),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    ];
    (headers, next.run(request).await).into_response()
}

/// Any port will do, since `ssh -L` may change it.
fn is_local(host: &str) -> bool {
    host.parse::<Authority>().is_ok_and(|authority| {
        let name = authority.host();
        name.eq_ignore_ascii_case("localhost")
            || name.trim_matches(['[', ']']).parse::<IpAddr>().is_ok_and(|it| it.is_loopback())
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_names_of_loopback_are_local() {
        for host in ["localhost", "LOCALHOST:80", "127.0.0.1:8470", "127.0.0.2", "[::1]:9"] {
            assert!(is_local(host), "{host}");
        }
        for host in
            ["", "example.com:8470", "localhost.example.com", "127.0.0.1.example", "0.0.0.0"]
        {
            assert!(!is_local(host), "{host}");
        }
    }
}
