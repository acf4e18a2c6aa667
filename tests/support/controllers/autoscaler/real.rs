//! The open-source cluster autoscaler, with its `kwok` provider, which makes Nodes from templates.

use std::{path::Path, time::Duration};

use serde_json::{Value, json};

use super::{
    super::super::{
        Api, Node,
        process::{Port, Process},
        shape::NODE_POOL,
        tools,
    },
    Pool, SCAN_INTERVAL,
};

const NAMESPACE: &str = "kube-system";
/// What it logs as a scan begins.
const SCAN: &str = "Starting main loop";

pub(super) struct Real {
    process: Process,
    _port: Port,
}

impl Real {
    pub(super) fn start(program: &Path, kubeconfig: &str, unneeded_time: Duration) -> Self {
        let (mut command, port) = (tools::command(program), Port::reserve());
        // The provider makes a client of its own.
        command.env("KWOK_PROVIDER_MODE", "local").env("KUBECONFIG", kubeconfig);
        command.env("POD_NAMESPACE", NAMESPACE);
        command.args([
            &format!("--kubeconfig={kubeconfig}"),
            // By default it serves metrics on every address.
            &format!("--address={port}"),
            &format!("--scan-interval={SCAN_INTERVAL:?}"),
            &format!("--scale-down-unneeded-time={unneeded_time:?}"),
            "--cloud-provider=kwok",
            "--enable-provisioning-requests",
            // With its default, protobuf, it can't write a request's status.
            "--kube-api-content-type=application/json",
            "--leader-elect=false",
            "--write-status-configmap=false",
            "--kube-client-qps=500",
            "--kube-client-burst=1000",
            "--scale-down-delay-after-add=0",
            "--unremovable-node-recheck-timeout=0",
            "--node-delete-delay-after-taint=200ms",
            "--initial-node-group-backoff-duration=1s",
            "--max-node-group-backoff-duration=1s",
            // At this level it logs each scan.
            "--v=4",
        ]);
        let real = Self { process: Process::start("cluster-autoscaler", command), _port: port };
        real.process.wait_until_ready(|| {
            let log = real.process.log();
            let before_scan = log.rsplit_once(SCAN).map_or("", |(before, _)| before);
            let has = |kind| before_scan.contains(&format!("Caches populated for *v1.{kind} "));
            has("Node") && has("Pod")
        });
        real
    }

    pub(super) fn scans(&self) -> usize {
        self.process.log().matches(SCAN).count()
    }
}

/// Tells the provider of the pools.
pub(super) fn configure(api: &Api, pools: &[Pool]) {
    let config = json!({
        "apiVersion": "v1alpha1",
        "readNodesFrom": "configmap",
        "configmap": { "name": "kwok-provider-templates" },
        "nodegroups": { "fromNodeLabelKey": NODE_POOL },
        "nodes": { "skipTaint": true },
    });
    let hosts: Vec<Value> = pools.iter().map(|pool| pool.host(0).0).collect();
    let templates = json!({ "apiVersion": "v1", "kind": "List", "items": hosts });
    for (key, content) in [("config", config), ("templates", templates)] {
        api.create(&json!({
            "apiVersion": "v1",
            "kind": "ConfigMap",
            "metadata": { "name": format!("kwok-provider-{key}"), "namespace": NAMESPACE },
            "data": { key: content.to_string() },
        }));
    }
}

/// Gives a node what the provider knows its own by.
pub(super) fn enrol(node: &mut Node, pool: &Pool) {
    let id = format!("kwok:{}", node.0["metadata"]["name"].as_str().expect("a name"));
    node.patch(&json!({ "spec": { "providerID": id } })).annotation("kwok.x-k8s.io/node", "fake");
    for (key, value) in [
        ("name", pool.name.clone()),
        ("max-count", pool.max.to_string()),
        ("zero-or-max", pool.is_zero_or_max().to_string()),
    ] {
        node.annotation(&format!("cluster-autoscaler.kwok.nodegroup/{key}"), &value);
    }
}
