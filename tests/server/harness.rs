//! A server with a few plain routes, and clients that can misbehave.

use std::{net::SocketAddr, sync::Arc, time::Duration};

use axum::{
    Extension, Router,
    body::{Body, to_bytes},
    extract::State,
    http::{Request, Response},
    response::IntoResponse,
    routing::{get, post},
};
use hyper::client::conn::{http1, http2};
use hyper_util::rt::{TokioExecutor, TokioIo};
use rustls::{
    ClientConfig, RootCertStore,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};
use slicekeeper::server::{
    self, BodyReader, Error, Peer, Server,
    tls::{self, Tls},
};
use tokio::{
    io::AsyncReadExt,
    net::TcpStream,
    sync::Notify,
    task::JoinHandle,
    time::{self, timeout},
};
use tokio_rustls::{TlsConnector, client::TlsStream};

use crate::support::{
    pki::{Authority, Identity},
    process::Folder,
};

pub(crate) const LIMIT: usize = 1 << 20;
pub(crate) const MOST_CONNECTIONS: usize = 50;
pub(crate) const DRAIN_DELAY: Duration = Duration::from_mins(1);
pub(crate) const HTTP1: &str = "http/1.1";
pub(crate) const HTTP2: &str = "h2";

pub(crate) struct Running {
    pub(crate) address: SocketAddr,
    pub(crate) authority: Authority,
    pub(crate) folder: Folder,
    pub(crate) tls: Tls,
    pub(crate) task: JoinHandle<()>,
    shutdown: Arc<Notify>,
}

/// One authority signs the server's certificate and is its client CA.
pub(crate) fn issue_tls(authority: &Authority, folder: &Folder) -> Tls {
    let identity = authority.issue();
    let files = tls::Files {
        cert: folder.write("tls.crt", identity.certificate).into(),
        key: folder.write("tls.key", identity.key).into(),
        client_ca: Some(folder.write("ca.crt", authority.pem()).into()),
    };
    Tls::load(files).unwrap()
}

impl Running {
    pub(crate) async fn start() -> Self {
        let (authority, folder) = (Authority::new(), Folder::new());
        let tls = issue_tls(&authority, &folder);
        let server = Server::bind(([127, 0, 0, 1], 0).into(), tls.clone()).await.unwrap();
        let server = server.with_most_connections(MOST_CONNECTIONS);
        let (address, shutdown) = (server.address(), Arc::new(Notify::new()));
        let signal = Arc::clone(&shutdown).notified_owned();
        let task = tokio::spawn(server.serve(routes(), DRAIN_DELAY, signal));
        Self { address, authority, folder, tls, task, shutdown }
    }

    pub(crate) async fn signal_shutdown(&self) {
        self.shutdown.notify_one();
        pass(1).await;
    }

    pub(crate) async fn stream(&self, protocol: &str) -> TlsStream<TcpStream> {
        connect(self.address, &self.authority.pem(), None, protocol).await.unwrap()
    }

    pub(crate) async fn client(&self, protocol: &str) -> Client {
        Client::new(self.stream(protocol).await).await
    }
}

fn routes() -> Router {
    async fn echo(reader: State<Arc<BodyReader>>, body: Body) -> Result<impl IntoResponse, Error> {
        let value: serde_json::Value = serde_json::from_slice(reader.read(body).await?.bytes())?;
        Ok(server::json(serde_json::to_vec(&value)?))
    }
    Router::new()
        .route("/echo", post(echo))
        .route("/certified", get(async |peer: Extension<Peer>| peer.certified.to_string()))
        .route("/standby", get(async || server::close_connection("elsewhere".into_response())))
        .with_state(Arc::new(BodyReader::new(LIMIT)))
}

pub(crate) async fn connect(
    address: SocketAddr,
    authority: &str,
    identity: Option<&Identity>,
    protocol: &str,
) -> std::io::Result<TlsStream<TcpStream>> {
    let certificate = |pem: &str| CertificateDer::from_pem_slice(pem.as_bytes()).unwrap();
    let mut roots = RootCertStore::empty();
    roots.add(certificate(authority)).unwrap();
    let builder = ClientConfig::builder_with_provider(tls::provider());
    let builder =
        builder.with_safe_default_protocol_versions().unwrap().with_root_certificates(roots);
    let mut config = match identity {
        Some(identity) => {
            let key = PrivateKeyDer::from_pem_slice(identity.key.as_bytes()).unwrap();
            builder.with_client_auth_cert(vec![certificate(&identity.certificate)], key).unwrap()
        }
        None => builder.with_no_client_auth(),
    };
    config.alpn_protocols = vec![protocol.into()];
    let tcp = TcpStream::connect(address).await?;
    tcp.set_nodelay(true)?;
    TlsConnector::from(Arc::new(config)).connect(address.ip().into(), tcp).await
}

/// One connection, which is never opened again.
pub(crate) struct Client {
    sender: Sender,
    connection: JoinHandle<hyper::Result<()>>,
}

enum Sender {
    Http1(http1::SendRequest<Body>),
    Http2(http2::SendRequest<Body>),
}

impl Client {
    pub(crate) async fn new(stream: TlsStream<TcpStream>) -> Self {
        let is_http2 = stream.get_ref().1.alpn_protocol().unwrap() == HTTP2.as_bytes();
        let io = TokioIo::new(stream);
        if is_http2 {
            let (sender, connection) = http2::handshake(TokioExecutor::new(), io).await.unwrap();
            Self { sender: Sender::Http2(sender), connection: tokio::spawn(connection) }
        } else {
            let (sender, connection) = http1::handshake(io).await.unwrap();
            Self { sender: Sender::Http1(sender), connection: tokio::spawn(connection) }
        }
    }

    pub(crate) async fn get(&mut self, path: &str) -> Response<String> {
        self.send(Request::get(format!("https://test{path}")).body(Body::empty()).unwrap()).await
    }

    pub(crate) async fn echo(&mut self, body: impl Into<Body>) -> Response<String> {
        self.send(Request::post("https://test/echo").body(body.into()).unwrap()).await
    }

    async fn send(&mut self, request: Request<Body>) -> Response<String> {
        let response = match &mut self.sender {
            Sender::Http1(sender) => {
                sender.ready().await.unwrap();
                sender.send_request(request).await
            }
            Sender::Http2(sender) => sender.send_request(request).await,
        };
        let (head, body) = response.unwrap().into_parts();
        let body = to_bytes(Body::new(body), usize::MAX).await.unwrap();
        Response::from_parts(head, String::from_utf8(body.into()).unwrap())
    }

    pub(crate) async fn expect_close(self) {
        // Closed is closed, whether or not the client saw it as an error.
        let _ = soon(self.connection).await.unwrap();
    }
}

/// Skips the clock ahead, once both ends have read what is on the wire.
pub(crate) async fn pass(seconds: u64) {
    time::sleep(Duration::from_millis(100)).await;
    time::pause();
    time::sleep(Duration::from_secs(seconds)).await;
    time::resume();
}

/// Awaits what is already due. The limit is shorter than any of the server's own.
pub(crate) async fn soon<T>(due: impl Future<Output = T>) -> T {
    timeout(Duration::from_secs(8), due).await.expect("it never happened")
}

/// Everything that the server sends before it closes the connection.
pub(crate) async fn last_words(mut stream: impl AsyncReadExt + Unpin) -> String {
    let mut bytes = Vec::new();
    // A connection that timed out ends without TLS's farewell, which reads as an error.
    let _ = soon(stream.read_to_end(&mut bytes)).await;
    String::from_utf8_lossy(&bytes).into_owned()
}
