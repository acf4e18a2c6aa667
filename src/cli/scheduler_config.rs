//! `slicekeeper scheduler-config`. The chart holds a copy of its output, which a test compares.

use std::process::ExitCode;

use axum::http::Uri;
use serde_json::{Value, json};

use super::output;
use crate::{
    cluster::lease::LeaseName,
    model::names::{TPU, ours},
};

const EXAMPLES: &str = "\
Examples:
  # For a kube-scheduler on the same host as the server
  slicekeeper scheduler-config --url https://127.0.0.1:10250 --ca-file /tls/ca.crt

  # For one elsewhere, which must show a certificate signed by the server's --client-ca
  slicekeeper scheduler-config --url https://slicekeeper-extender.slicekeeper.svc \\
    --ca-file /tls/ca.crt --cert-file /tls/client.crt --key-file /tls/client.key";

/// Print a KubeSchedulerConfiguration that registers the extender
///
/// Paths are written as given: they are the ones that kube-scheduler will open.
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(super) struct Args {
    /// Where kube-scheduler reaches slicekeeper
    #[arg(long, value_parser = https_url)]
    url: String,
    /// The CA that signed slicekeeper's certificate
    #[arg(long, value_name = "FILE", value_parser = not_empty)]
    ca_file: String,
    /// The schedulerName that this scheduler answers to
    #[arg(long, value_name = "NAME", default_value = ours::NAME, value_parser = not_empty)]
    scheduler_name: String,
    /// The Lease for the scheduler's leader election [default: kube-system/<scheduler name>]
    #[arg(long, value_name = "NS/NAME")]
    lease: Option<LeaseName>,
    /// The scheduler's kubeconfig [default: its pod's ServiceAccount]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<String>,
    /// A client certificate, needed unless the scheduler calls on loopback
    #[arg(long, value_name = "FILE", requires = "key_file")]
    cert_file: Option<String>,
    /// The client certificate's key
    #[arg(long, value_name = "FILE", requires = "cert_file")]
    key_file: Option<String>,
    /// The scheduler's API requests a second, which cap how fast it binds
    #[arg(long, value_name = "N", default_value_t = 500)]
    #[arg(value_parser = clap::value_parser!(i32).range(1..))]
    qps: i32,
    /// How many API requests the scheduler may send at once
    #[arg(long, value_name = "N", default_value_t = 1000)]
    #[arg(value_parser = clap::value_parser!(i32).range(1..))]
    burst: i32,
    /// The longest back-off of a refused pod. From kube-scheduler 1.34, 60 keeps a long queue out of new pods' way
    #[arg(long, value_name = "SECONDS", default_value_t = 10)]
    #[arg(value_parser = clap::value_parser!(i32).range(1..))]
    max_backoff: i32,
}

pub(super) fn run(args: Args) -> anyhow::Result<ExitCode> {
    output::print(&serde_saphyr::to_string(&configuration(args))?)?;
    Ok(ExitCode::SUCCESS)
}

fn configuration(args: Args) -> Value {
    let lease = args.lease.unwrap_or_else(|| LeaseName {
        namespace: "kube-system".to_owned(),
        name: args.scheduler_name.clone(),
    });
    let mut client = json!({"qps": args.qps, "burst": args.burst});
    if let Some(kubeconfig) = args.kubeconfig {
        client["kubeconfig"] = kubeconfig.into();
    }
    let mut tls = json!({"caFile": args.ca_file});
    if let (Some(cert), Some(key)) = (args.cert_file, args.key_file) {
        tls["certFile"] = cert.into();
        tls["keyFile"] = key.into();
    }
    json!({
        "apiVersion": "kubescheduler.config.k8s.io/v1",
        "kind": "KubeSchedulerConfiguration",
        "clientConnection": client,
        // Every pod that we refuse is tried again whenever any pod is bound. While it backs off, that
        // happens only when the scheduler has nothing else to do. Before 1.34 a long back-off would
        // also delay a pod whose turn has come.
        "podMaxBackoffSeconds": args.max_backoff,
        "leaderElection": {
            "leaderElect": true,
            "resourceNamespace": lease.namespace,
            "resourceName": lease.name,
        },
        // Both samples are drawn before extenders are asked, and could leave out the gang's slice.
        "profiles": [{
            "schedulerName": args.scheduler_name,
            "percentageOfNodesToScore": 100,
            "pluginConfig": [
                {"name": "DefaultPreemption", "args": {"minCandidateNodesPercentage": 100}},
            ],
        }],
        "extenders": [{
            "urlPrefix": args.url,
            "filterVerb": "filter",
            "prioritizeVerb": "prioritize",
            // Without it, kube-scheduler evicts pods for one that filter would then refuse.
            "preemptVerb": "preempt",
            "weight": 10,
            "enableHTTPS": true,
            "tlsConfig": tls,
            "nodeCacheCapable": true,
            "managedResources": [{"name": TPU, "ignoredByScheduler": false}],
            "ignorable": false,
        }],
    })
}

fn https_url(text: &str) -> Result<String, &'static str> {
    match text.parse::<Uri>() {
        Ok(url) if url.scheme_str() == Some("https") && !text.contains(['?', '#']) => {
            Ok(text.trim_end_matches('/').to_owned())
        }
        _ => Err("write an https URL with no query, such as https://127.0.0.1:10250"),
    }
}

/// Given an empty CA file name, kube-scheduler silently stops verifying the server.
fn not_empty(text: &str) -> Result<String, &'static str> {
    if text.is_empty() { Err("it must not be empty") } else { Ok(text.to_owned()) }
}
