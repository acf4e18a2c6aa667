//! The life of one connection, from handshake to close.

use std::{convert::Infallible, error::Error, net::SocketAddr, pin::pin, sync::Arc};

use axum::{
    Router,
    http::{Request, header::CONNECTION},
    response::Response,
};
use hyper::{
    body::Incoming,
    service::{Service, service_fn},
};
use hyper_util::{
    rt::{TokioExecutor, TokioIo},
    server::conn::auto,
    service::TowerToHyperService,
};
use tokio::{
    net::TcpStream,
    sync::{Notify, watch},
    time::timeout,
};
use tokio_util::io::InspectReader;
use tracing::debug;

use super::{Peer, Phase, STALL, activity::Activity, close_connection, tls::Tls};

/// What an HTTP/1.1 connection buffers, and so the longest head. It multiplies with connections.
const BUFFER: usize = 64 << 10;
/// The requests that an HTTP/2 connection carries at once. A client with more opens another.
const STREAMS: u32 = 32;

pub(super) async fn serve(
    tcp: TcpStream,
    address: SocketAddr,
    tls: Tls,
    router: Router,
    phase: watch::Receiver<Phase>,
    activity: Activity,
) {
    // Port scans and TCP probes end here too, so it is no warning.
    if let Err(error) = try_serve(tcp, address, tls, router, phase, activity).await {
        debug!(peer = %address, error, "dropped a connection");
    }
}

async fn try_serve(
    tcp: TcpStream,
    address: SocketAddr,
    tls: Tls,
    router: Router,
    mut phase: watch::Receiver<Phase>,
    activity: Activity,
) -> Result<(), Box<dyn Error + Send + Sync>> {
    tcp.set_nodelay(true)?;
    let (stream, certified) = timeout(STALL, tls.accept(tcp)).await??;
    let http2 = stream.get_ref().1.alpn_protocol() == Some(b"h2");
    let session = Arc::new(Session {
        router: TowerToHyperService::new(router),
        peer: Peer { address, certified },
        http2,
        phase: phase.clone(),
        activity: activity.clone(),
        go_away: Notify::new(),
    });

    let stream = InspectReader::new(stream, move |bytes| {
        // HTTP/2 clients also send pings, so there only the idle timeout applies.
        if !http2 && !bytes.is_empty() {
            activity.received();
        }
    });
    let mut builder = auto::Builder::new(TokioExecutor::new());
    builder.http1().max_buf_size(BUFFER).http2().max_concurrent_streams(STREAMS);
    let builder = if http2 { builder.http2_only() } else { builder.http1_only() };
    let service = service_fn(|request| Arc::clone(&session).answer(request));
    let mut connection = pin!(builder.serve_connection(TokioIo::new(stream), service));

    tokio::select! {
        biased;
        result = &mut connection => return result,
        () = session.activity.timed_out() => return Err("it was stalled or idle".into()),
        () = session.go_away.notified() => {}
        _ = phase.wait_for(|&phase| phase == Phase::Closing) => {}
    }
    connection.as_mut().graceful_shutdown();
    timeout(STALL, connection).await?
}

/// What the requests of one connection share.
struct Session {
    router: TowerToHyperService<Router>,
    peer: Peer,
    http2: bool,
    phase: watch::Receiver<Phase>,
    activity: Activity,
    go_away: Notify,
}

impl Session {
    async fn answer(
        self: Arc<Self>,
        mut request: Request<Incoming>,
    ) -> Result<Response, Infallible> {
        let _answering = self.activity.answering();
        request.extensions_mut().insert(self.peer);
        let mut response = self.router.call(request).await?;
        if self.http2 {
            if response.headers_mut().remove(CONNECTION).is_some() {
                self.go_away.notify_one();
            }
        } else if *self.phase.borrow() != Phase::Serving {
            response = close_connection(response);
        }
        Ok(response)
    }
}
