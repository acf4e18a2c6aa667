//! The real `slicekeeper serve`, and the kube-schedulers that go with it.

use std::{fmt, process::Command};

use serde_json::{Value, json};

use super::{
    Api, Cluster, chart,
    plane::SERVER_TOKEN,
    process::{Folder, Port, Process},
    tools,
};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Mode {
    Extender,
    Gates,
}

impl fmt::Display for Mode {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(match self {
            Self::Extender => "extender",
            Self::Gates => "gates",
        })
    }
}

/// What one pod of the chart runs.
pub struct Replica {
    /// Its identity in a Lease: `replica-0`, `replica-1` and so on.
    pub name: String,
    pub server: Process,
    /// In extender mode, the kube-scheduler that calls this server.
    pub scheduler: Option<Process>,
    /// A client of the server's own routes.
    pub client: Api,
    pub url: String,
    _port: Port,
    /// Holds `tls.crt`, `tls.key` and `scheduler.yaml`.
    pub folder: Folder,
}

impl Replica {
    /// An `elected` replica decides only while it holds the Lease.
    pub(super) fn start(cluster: &Cluster, mode: Mode, elected: bool, flags: &[&str]) -> Self {
        let name = format!("replica-{}", cluster.replicas.len());
        let (folder, port) = (Folder::new(), Port::reserve());
        let url = format!("https://{port}");
        let (authority, identity) =
            (cluster.plane.authority.pem(), cluster.plane.authority.issue());

        let mut serve = tools::command(tools::slicekeeper());
        serve.args(["serve", "--listen", &port.to_string(), "--mode", &mode.to_string()]);
        serve.args(["--tls-cert", &folder.write("tls.crt", identity.certificate)]);
        serve.args(["--tls-key", &folder.write("tls.key", identity.key)]);
        if !flags.contains(&"--kubeconfig") {
            let kubeconfig = cluster.plane.kubeconfig_for(SERVER_TOKEN);
            serve.args(["--kubeconfig", &folder.write("kubeconfig", kubeconfig)]);
        }
        if elected {
            let flag = if mode == Mode::Extender { "--scheduler-lease" } else { "--lease" };
            serve.args([flag, Cluster::LEASE, "--identity", &name]);
        }
        serve.args(flags).envs(std::env::var("RUST_LOG").map(|filter| ("RUST_LOG", filter)));

        let scheduler = (mode == Mode::Extender).then(|| {
            let mut print = tools::command(tools::slicekeeper());
            print.args(["scheduler-config", "--url", &url, "--lease", Cluster::LEASE]);
            print.args(["--ca-file", &folder.write("ca.crt", &authority)]);
            print.args(["--kubeconfig", cluster.kubeconfig(), "--max-backoff=60"]);
            let config = folder.write("scheduler.yaml", tools::run(&mut print).success());
            let mut sidecar = scheduler(&config, elected.then_some(name.as_str()));
            sidecar.env("GOGC", chart::defaults()["scheduler"]["gcPercent"].to_string());
            Process::start("kube-scheduler", sidecar)
        });
        let server = Process::start(&format!("slicekeeper {name}"), serve);
        let client = Api::new(&url, &authority, None);
        let replica = Self { name, server, scheduler, client, url, _port: port, folder };
        replica.wait_until_ready();
        replica
    }

    #[track_caller]
    pub fn wait_until_ready(&self) {
        self.server.wait_until_ready(|| self.client.answers("/readyz"));
    }

    /// Kills the server if it runs, starts it again and waits until it is ready.
    #[track_caller]
    pub fn restart_server(&self) {
        self.server.restart();
        self.wait_until_ready();
    }

    /// Kills the server and its scheduler, as the loss of their node would.
    pub fn kill(&self) {
        self.server.kill();
        self.scheduler.iter().for_each(Process::kill);
    }

    #[track_caller]
    pub fn metrics(&self) -> String {
        self.client.send("GET", "/metrics", &Value::Null).expect("read the metrics")
    }
}

/// The cluster's own scheduler, unchanged but for its rate limit.
pub(super) fn start_default_scheduler(folder: &Folder, kubeconfig: &str) -> Process {
    let config = json!({
        "apiVersion": "kubescheduler.config.k8s.io/v1",
        "kind": "KubeSchedulerConfiguration",
        "clientConnection": { "kubeconfig": kubeconfig, "qps": 500, "burst": 1000 },
    });
    start_scheduler(&folder.write("default-scheduler.json", config.to_string()))
}

pub fn start_scheduler(config: &str) -> Process {
    Process::start("kube-scheduler", scheduler(config, None))
}

/// With an identity it stands for election under that name; without, it just runs.
fn scheduler(config: &str, identity: Option<&str>) -> Command {
    let program = tools::path("kube-scheduler");
    let mut command = match identity {
        // kube-scheduler takes its identity from the host name alone.
        Some(name) => {
            let mut command = tools::command("unshare");
            command.args(["--user", "--map-root-user", "--uts", "sh", "-c"]);
            command.args([r#"hostname "$0" && exec "$@""#, name]).arg(program);
            command
        }
        None => tools::command(program),
    };
    command.args(["--config", config, "--secure-port=0"]);
    command.arg(format!("--leader-elect={}", identity.is_some()));
    command
}
