//! Asks the kube-scheduler beside us whether it is alive.

use std::{net::SocketAddr, time::Duration};

use axum::http::Request;
use kube::{Client, Config};
use tokio::time::timeout;

/// Within the 5 s that the chart's probe waits.
const TIMEOUT: Duration = Duration::from_secs(4);

pub struct Sidecar(Client);

impl Sidecar {
    /// Takes the address of its secure port.
    pub fn new(address: SocketAddr) -> anyhow::Result<Self> {
        let mut config = Config::new(format!("https://{address}").parse()?);
        // It signs its own certificate at each start, and we send it no secret.
        (config.accept_invalid_certs, config.root_cert) = (true, Some(Vec::new()));
        config.default_retry = false;
        Ok(Self(config.try_into()?))
    }

    /// Its `/healthz` also fails if it leads and has stopped renewing its Lease.
    pub async fn is_alive(&self) -> bool {
        let Ok(request) = Request::get("/healthz").body(Vec::new()) else { return false };
        matches!(timeout(TIMEOUT, self.0.request_text(request)).await, Ok(Ok(_)))
    }
}
