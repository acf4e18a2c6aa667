//! A bare client of the server's port.

use std::{
    net::SocketAddr,
    sync::Arc,
    time::{Duration, Instant},
};

use axum::{
    body::{Body, Bytes, to_bytes},
    http::Request,
};
use hyper::client::conn::http1::{self, SendRequest};
use hyper_util::rt::TokioIo;
use rustls::{
    ClientConfig, RootCertStore,
    pki_types::{CertificateDer, pem::PemObject},
};
use tokio::{net::TcpStream, runtime::Runtime};
use tokio_rustls::{TlsConnector, client::TlsStream};

pub(crate) async fn connect(url: &str, authority: &str) -> TlsStream<TcpStream> {
    let address: SocketAddr = url.trim_start_matches("https://").parse().expect("an address");
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(CertificateDer::from_pem_slice(authority.as_bytes()));
    let config = ClientConfig::builder_with_provider(slicekeeper::server::tls::provider())
        .with_safe_default_protocol_versions()
        .expect("cipher suites")
        .with_root_certificates(roots)
        .with_no_client_auth();
    let tcp = TcpStream::connect(address).await.expect("connect");
    tcp.set_nodelay(true).expect("set an option");
    let tls = TlsConnector::from(Arc::new(config)).connect(address.ip().into(), tcp);
    tls.await.expect("a TLS handshake")
}

/// HTTP/1.1 on the caller's own thread. A slower client would flatter the ratios.
pub(crate) struct Connection {
    runtime: Runtime,
    sender: SendRequest<Body>,
}

impl Connection {
    pub(crate) fn open(url: &str, authority: &str) -> Self {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build();
        let runtime = runtime.expect("a runtime");
        let sender = runtime.block_on(async {
            let io = TokioIo::new(connect(url, authority).await);
            let (sender, connection) = http1::handshake(io).await.expect("an HTTP handshake");
            tokio::spawn(connection);
            sender
        });
        Self { runtime, sender }
    }

    /// The reply, and the time that it took.
    pub(crate) fn post(&mut self, path: &str, body: &Bytes) -> (Bytes, Duration) {
        let request = Request::post(path).body(body.clone().into()).expect("a valid request");
        self.runtime.block_on(async {
            self.sender.ready().await.expect("an open connection");
            let start = Instant::now();
            let reply = self.sender.send_request(request).await.expect("a reply");
            assert_eq!(reply.status(), 200, "{path}");
            let body = to_bytes(Body::new(reply.into_body()), usize::MAX).await.expect("a body");
            (body, start.elapsed())
        })
    }
}
