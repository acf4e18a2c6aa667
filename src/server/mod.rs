//! One TLS port: accepting, timing out and draining. What the routes do is not its concern.
//!
//! ```text
//! Serving ── shutdown ──► Leaving ── drain delay ──► Closing ── requests done ──► return
//! ```
//!
//! While leaving, the server still accepts, because the Service's endpoints lag behind the signal.
//! It ends each HTTP/1.1 connection with its next reply, the only moment at which a close can't
//! cross a request on the wire. HTTP/2 has GOAWAY for that.

mod activity;
mod body;
mod connection;
pub mod metrics;
mod open;
mod peer;
mod queue_metrics;
mod reply;
mod routes;
pub mod tls;

use std::{io, net::SocketAddr, time::Duration};

use axum::Router;
use tokio::{
    net::TcpListener,
    signal::unix::{SignalKind, signal},
    sync::watch,
    time::{sleep, timeout},
};
use tracing::{info, warn};

use self::{activity::Activity, open::OpenConnections, tls::Tls};
pub use self::{
    body::{ADMISSION_LIMIT, BodyReader, EXTENDER_LIMIT},
    peer::{Peer, require_trusted_peer},
    reply::{Error, close_connection, json},
    routes::App,
};

/// How long a handshake, a request's head or its body may take.
const STALL: Duration = Duration::from_secs(10);
/// Longer than the 90 s after which Go clients drop an idle connection, so that they close first.
const IDLE: Duration = Duration::from_mins(2);
/// With the common limit of 1,024 open files, this leaves enough for the watches and writes.
const MOST_CONNECTIONS: usize = 800;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    Serving,
    Leaving,
    Closing,
}

/// A bound port that is ready to serve.
pub struct Server {
    listener: TcpListener,
    tls: Tls,
    address: SocketAddr,
    most_connections: usize,
}

impl Server {
    /// Binds the port and logs `listening` with its `address`, which tells what port 0 became.
    pub async fn bind(address: SocketAddr, tls: Tls) -> io::Result<Self> {
        let listener = TcpListener::bind(address).await.map_err(|error| {
            let advice = "choose another address with --listen";
            io::Error::new(error.kind(), format!("cannot listen on {address}: {error}; {advice}"))
        })?;
        let address = listener.local_addr()?;
        info!(%address, "listening");
        Ok(Self { listener, tls, address, most_connections: MOST_CONNECTIONS })
    }

    #[must_use]
    pub fn with_most_connections(self, most_connections: usize) -> Self {
        Self { most_connections, ..self }
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Serves until `drain_delay` after `shutdown` ends, then finishes the requests under way.
    /// Meanwhile it reloads the TLS files when they change.
    pub async fn serve(
        self,
        router: Router,
        drain_delay: Duration,
        shutdown: impl Future<Output = ()>,
    ) {
        // Each connection holds a receiver, so the channel also counts them.
        let phase = watch::Sender::new(Phase::Serving);
        let leave = async {
            shutdown.await;
            info!(delay = ?drain_delay, "draining");
            phase.send_replace(Phase::Leaving);
            sleep(drain_delay).await;
        };
        tokio::select! {
            () = leave => {}
            () = self.accept(router, &phase) => {}
            never = self.tls.follow_files() => match never {},
        }
        drop(self.listener);
        phase.send_replace(Phase::Closing);
        if timeout(STALL, phase.closed()).await.is_err() {
            warn!(connections = phase.receiver_count(), "stopped with requests unanswered");
        }
    }

    async fn accept(&self, router: Router, phase: &watch::Sender<Phase>) {
        // This turns handlers into routes once, instead of on every request.
        let router = router.with_state(());
        let mut open = OpenConnections::new(self.most_connections);
        loop {
            match self.listener.accept().await {
                Ok((tcp, address)) => {
                    let (tls, router) = (self.tls.clone(), router.clone());
                    let (phase, activity) = (phase.subscribe(), Activity::new());
                    let task =
                        connection::serve(tcp, address, tls, router, phase, activity.clone());
                    open.add(activity, tokio::spawn(task).abort_handle());
                }
                Err(error) => {
                    // Most likely out of file descriptors, which closing connections will free.
                    warn!(%error, "cannot accept a connection");
                    sleep(Duration::from_millis(100)).await;
                }
            }
        }
    }
}

/// A future that ends at SIGTERM or SIGINT. Signals are caught from this call on.
pub fn termination() -> io::Result<impl Future<Output = ()>> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}
