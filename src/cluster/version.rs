//! Follows the cluster's version. GKE upgrades a cluster by itself, and the sidecar stays behind.

use std::{convert::Infallible, time::Duration};

use kube::Client;
use tokio::time::{sleep, timeout};

const PERIOD: Duration = Duration::from_mins(1);

/// Reports the API server's minor version once a minute, whenever it answers.
pub async fn follow(client: Client, report: impl Fn(u32)) -> Infallible {
    loop {
        // A vendor's build gives it as `34+`.
        if let Ok(Ok(version)) = timeout(PERIOD, client.apiserver_version()).await
            && let Ok(minor) = version.minor.trim_end_matches('+').parse()
        {
            report(minor);
        }
        sleep(PERIOD).await;
    }
}
