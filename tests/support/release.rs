//! The chart, installed by Helm, with its containers' own commands run as its pods would run them.

use std::thread;

use serde_json::Value;

use super::{
    Api, Cluster, Kind, Node, Object, chart,
    container::{Container, decode},
    process::Port,
    wait_for,
};

/// The release `tpu` in the namespace `ops`, with one replica.
pub struct Release {
    pub containers: Vec<Container>,
    /// The pod that the containers stand in for.
    pod: Option<Object>,
    values: String,
    pub port: Port,
    pub cluster: Cluster,
}

impl Release {
    /// With no kube-proxy, the server listens on the Service's own address. The API server draws the
    /// addresses of other Services from above the first 16.
    pub const ADDRESS: &str = "127.77.0.10";

    /// Installs today's chart in a new cluster, and runs its containers.
    pub fn install(values: &str) -> Self {
        let mut release = Self::install_in(Cluster::bare(), &chart::path(), values);
        release.start_containers();
        release
    }

    /// Installs any chart, and runs none of its containers.
    pub fn install_in(mut cluster: Cluster, chart: &str, values: &str) -> Self {
        cluster.never_reuse();
        cluster.start_default_scheduler();
        cluster.add_nodes([Node::plain("system")]);
        let port = Port::reserve();
        let (address, number) = (Self::ADDRESS, port.number());
        let values = format!(
            "--set={values},replicas=1,server.address={address},server.port={number},\
             server.drainDelaySeconds=0,service.clusterIP={address},service.port={number},\
             webhook.timeoutSeconds=30"
        );
        cluster.helm(&["install", "tpu", chart, "-n=ops", "--create-namespace", &values]).success();
        Self { containers: Vec::new(), pod: None, values, port, cluster }
    }

    /// Runs Helm on today's chart, with the values of the install and then these flags.
    pub fn helm(&self, verb: &str, flags: &[&str]) -> String {
        let chart = chart::path();
        let args = [verb, "tpu", &chart, "--namespace=ops", &self.values];
        self.cluster.helm(&[&args, flags].concat()).success()
    }

    /// Replaces the replica with that of an upgrade. A value that is not set again is the install's.
    pub fn upgrade(&mut self, flags: &[&str]) {
        self.stop_containers();
        self.helm("upgrade", flags);
        self.start_containers();
    }

    /// Runs a command that waits for the hook, and meanwhile the hook. Returns the hook's log.
    pub fn with_hook(&self, command: impl FnOnce() + Send) -> String {
        thread::scope(|scope| {
            scope.spawn(command);
            let pod = self.pod_with("ungate");
            let hook = Container::start(&self.cluster, &pod, "ungate");
            assert!(hook.process.wait_for_exit().success(), "{}", hook.process.log());
            self.cluster.end_pod(&pod, "Succeeded");
            hook.process.log()
        })
    }

    pub fn uninstall(&self) -> String {
        let args = ["uninstall", "tpu", "--namespace=ops", "--timeout=2m"];
        self.with_hook(|| drop(self.cluster.helm(&args).success()))
    }

    /// A running pod of the release that has this container.
    pub fn pod_with(&self, container: &str) -> Object {
        wait_for(&format!("a pod with the container {container}"), || {
            let mut pods = self.cluster.pods();
            pods.retain(|pod| pod["spec"]["containers"][0]["name"] == container && pod.is_live());
            pods.pop().filter(|pod| pods.is_empty() && pod.phase() == "Running")
        })
    }

    /// Stops them in good order, so that the next replica need not wait for the Lease.
    pub fn stop_containers(&mut self) {
        for process in self.containers.iter().map(|it| &it.process) {
            process.signal("TERM");
            process.wait_for_exit();
            assert!(!process.log().contains("forbidden"), "the chart lacks a right");
        }
        self.containers.clear();
    }

    /// Runs those of the Deployment's pod, once it has rolled out.
    pub fn start_containers(&mut self) {
        let rollout = ["-n=ops", "rollout", "status", "deploy/tpu-slicekeeper", "--timeout=90s"];
        self.cluster.kubectl(&rollout).success();
        let pod = self.pod_with("slicekeeper");
        for container in pod.items("/spec/containers") {
            let name = container["name"].as_str().expect("a name");
            self.containers.push(Container::start(&self.cluster, &pod, name));
        }
        self.pod = Some(pod);
        self.containers[0].process.wait_until_ready(|| {
            self.passes(0, "readinessProbe") && self.passes(0, "livenessProbe")
        });
        if !self.cluster.list(Kind::MUTATING_WEBHOOKS).is_empty() {
            self.cluster.wait_for_webhooks();
        }
    }

    /// Whether a probe of the pod's nth container passes.
    pub fn passes(&self, nth: usize, probe: &str) -> bool {
        let pod = self.pod.as_ref().expect("the containers were started");
        let get = &pod["spec"]["containers"][nth][probe]["httpGet"];
        self.client(&get["port"]).answers(get["path"].as_str().expect("a path"))
    }

    pub fn metrics(&self) -> String {
        let client = self.client(&self.port.number().into());
        client.send("GET", "/metrics", &Value::Null).expect("read the metrics")
    }

    fn client(&self, port: &Value) -> Api {
        let authority = String::from_utf8(decode(&self.secret("tls")["ca.crt"])).expect("PEM");
        Api::new(&format!("https://{}:{port}", Self::ADDRESS), &authority, None)
    }

    pub fn secret(&self, suffix: &str) -> Value {
        let name = format!("ops/tpu-slicekeeper-{suffix}");
        self.cluster.get(Kind("v1", "Secret"), &name).expect("the Secret")["data"].clone()
    }
}
