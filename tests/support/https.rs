//! A small TLS server, for stand-ins that the API server calls.

use std::sync::Arc;

use axum::Router;
use hyper::server::conn::http1;
use hyper_util::{rt::TokioIo, service::TowerToHyperService};
use rustls::{
    ServerConfig,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};
use tokio::{net::TcpListener, task::JoinHandle};
use tokio_rustls::TlsAcceptor;

use super::{api::RUNTIME, pki::Identity, process::Port};

/// Accepts connections until the task is aborted.
pub fn serve(port: &Port, identity: &Identity, routes: Router) -> JoinHandle<()> {
    let certificate = CertificateDer::from_pem_slice(identity.certificate.as_bytes());
    let key = PrivateKeyDer::from_pem_slice(identity.key.as_bytes()).expect("a key");
    let config = ServerConfig::builder_with_provider(slicekeeper::server::tls::provider())
        .with_safe_default_protocol_versions()
        .expect("cipher suites")
        .with_no_client_auth()
        .with_single_cert(vec![certificate.expect("a certificate")], key);
    let tls = TlsAcceptor::from(Arc::new(config.expect("a matching pair")));
    let listener = RUNTIME.block_on(TcpListener::bind(port.to_string())).expect("listen");
    RUNTIME.spawn(async move {
        while let Ok((tcp, _)) = listener.accept().await {
            let (handshake, routes) = (tls.accept(tcp), TowerToHyperService::new(routes.clone()));
            tokio::spawn(async move {
                let stream = TokioIo::new(handshake.await.ok()?);
                http1::Builder::new().serve_connection(stream, routes).await.ok()
            });
        }
    })
}
