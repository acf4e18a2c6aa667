//! An installation of the chart, as its Deployment describes it.

use serde::Serialize;
use serde_json::Value;

use super::api::{items, name, text};
use crate::{
    admission::{Mode, Rules},
    cli::settings::Settings,
    cluster::lease::LeaseName,
    model::catalog::Catalog,
    planner::Policy,
};

/// The fields that are serialised are public surface.
#[derive(Serialize)]
pub(super) struct Installation {
    pub(super) namespace: String,
    pub(super) name: String,
    pub(super) mode: Mode,
    #[serde(skip)]
    pub(super) policy: Policy,
    #[serde(skip)]
    pub(super) rules: Rules,
    #[serde(skip)]
    pub(super) deployment: Value,
    #[serde(skip)]
    pub(super) image: String,
    #[serde(skip)]
    args: Vec<String>,
}

impl Installation {
    pub(super) fn read(deployment: Value) -> Option<Self> {
        // The replica that only answers admission is part of the same installation.
        if deployment["metadata"]["labels"]["app.kubernetes.io/component"] == "admission" {
            return None;
        }
        let containers = items(&deployment["spec"]["template"]["spec"]["containers"]);
        let server = containers.iter().find(|container| container["args"][0] == "serve")?;
        let args: Vec<_> = items(&server["args"]).iter().map(|it| text(it).to_owned()).collect();
        let settings = Settings::picked(&args).unwrap_or_default();
        let mut rules = settings.rules(Catalog::embedded());
        rules.gates_other_schedulers = args.iter().any(|arg| arg.starts_with("--client-ca"));
        Some(Self {
            namespace: text(&deployment["metadata"]["namespace"]).to_owned(),
            name: name(&deployment).to_owned(),
            mode: rules.mode,
            rules,
            policy: settings.policy(),
            image: text(&server["image"]).to_owned(),
            args,
            deployment,
        })
    }

    /// The value of a flag, as the chart writes it.
    pub(super) fn flag(&self, name: &str) -> Option<&str> {
        self.args.iter().find_map(|arg| arg.strip_prefix(name)?.strip_prefix('='))
    }

    pub(super) fn lease(&self) -> Option<LeaseName> {
        self.flag("--scheduler-lease").or(self.flag("--lease"))?.parse().ok()
    }

    fn pod_spec(&self) -> &Value {
        &self.deployment["spec"]["template"]["spec"]
    }

    pub(super) fn account(&self) -> &str {
        self.pod_spec()["serviceAccountName"].as_str().unwrap_or("default")
    }

    pub(super) fn sidecar_image(&self) -> Option<&str> {
        let containers = items(&self.pod_spec()["containers"]);
        containers.iter().find(|container| container["name"] == SIDECAR)?["image"].as_str()
    }

    pub(super) fn tls_secret(&self) -> Option<&str> {
        let volume = items(&self.pod_spec()["volumes"]).iter().find(|it| it["name"] == "tls")?;
        volume["secret"]["secretName"].as_str()
    }

    /// The label selector of its pods, for a URL.
    pub(super) fn pod_selector(&self) -> String {
        let labels = self.deployment["spec"]["selector"]["matchLabels"].as_object();
        let pairs = labels.into_iter().flatten().map(|(key, it)| format!("{key}%3D{}", text(it)));
        pairs.collect::<Vec<_>>().join(",")
    }

    /// A kubectl command in its namespace, to quote in a fix.
    pub(super) fn kubectl(&self, command: &str) -> String {
        format!("`kubectl -n {} {command}`", self.namespace)
    }
}

/// The name of the container that runs kube-scheduler.
pub(super) const SIDECAR: &str = "kube-scheduler";
