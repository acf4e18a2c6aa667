//! One test's cluster: the control plane, its controllers, and slicekeeper.

use std::{ops::Deref, sync::Arc, thread};

use serde_json::{Value, json};

use super::{
    Api, Controller, Kind, Mode, Node, Object, Replica,
    api::Refusal,
    controllers::{
        Running,
        autoscaler::{Autoscaler, Pool},
    },
    kubelet::Kubelet,
    mirror::Mirror,
    nodes,
    plane::Loan,
    process::{Folder, Process},
    replica::start_default_scheduler,
    tools::{self, Output},
    wait_for,
};

const CONTROLLERS: &str = "job-controller,statefulset-controller,deployment-controller,\
    replicaset-controller,disruption-controller,garbage-collector-controller,\
    pod-garbage-collector-controller,resourcequota-controller,resourceclaim-controller";

/// A cluster with no nodes, for one test. It dereferences to an administrator's [`Api`].
///
/// If the test fails, its pods, its events and the end of every log are printed.
pub struct Cluster {
    // Fields drop in order: every client must end before the control plane is lent again.
    pub replicas: Vec<Replica>,
    pub kubelet: Kubelet,
    default_scheduler: Option<Process>,
    /// Runs the Job, StatefulSet and other built-in controllers.
    pub controller_manager: Process,
    installed: Vec<Running>,
    pods: Arc<Mirror>,
    events: Mirror,
    api: Api,
    /// For the test's own files.
    pub folder: Folder,
    pub plane: Loan,
}

impl Cluster {
    /// The Lease that elected replicas compete for.
    pub const LEASE: &str = "kube-system/slicekeeper";

    /// A cluster with slicekeeper ready, and the scheduler that its mode needs.
    pub fn start(mode: Mode) -> Self {
        Self::with_flags(mode, &[])
    }

    /// Like [`Self::start`], with more flags for `serve`.
    pub fn with_flags(mode: Mode, flags: &[&str]) -> Self {
        let mut cluster = Self::bare();
        cluster.serve(mode, flags);
        cluster
    }

    /// A cluster with neither slicekeeper nor a scheduler.
    pub fn bare() -> Self {
        Self::with_controllers(&[])
    }

    /// A bare cluster in which these controllers are installed.
    pub fn with_controllers(installed: &[Controller]) -> Self {
        Self::on(Loan::take(), installed)
    }

    /// Like [`Self::with_controllers`], with an autoscaler that is yet to be started.
    pub fn with_autoscaler(installed: &[Controller], pools: Vec<Pool>) -> (Self, Autoscaler) {
        let mut plane = Loan::take();
        let autoscaler = Autoscaler::install(&mut plane, pools);
        (Self::on(plane, installed), autoscaler)
    }

    fn on(mut plane: Loan, installed: &[Controller]) -> Self {
        // These come first, because the garbage collector looks for new kinds only every 30 s.
        let installed = installed.iter().map(|it| it.start(&mut plane)).collect();
        let mut controllers = tools::command(tools::path("kube-controller-manager"));
        controllers.args(["--kubeconfig", &plane.kubeconfig, "--controllers", CONTROLLERS]);
        controllers.args(["--secure-port=0", "--leader-elect=false"]);
        controllers.args(["--kube-api-qps=1000", "--kube-api-burst=2000"]);

        let api = plane.admin();
        let pods = Arc::new(Mirror::start(&api, Kind::POD));
        Self {
            replicas: Vec::new(),
            kubelet: Kubelet::start(plane.admin(), pods.clone()),
            default_scheduler: None,
            controller_manager: Process::start("kube-controller-manager", controllers),
            installed,
            events: Mirror::start(&api, Kind::EVENT),
            pods,
            api,
            folder: Folder::new(),
            plane,
        }
    }

    /// Starts one server that always decides. Use it on a bare cluster that the test has prepared.
    pub fn serve(&mut self, mode: Mode, flags: &[&str]) {
        self.start_replica(mode, false, flags);
    }

    /// Adds a replica that decides only while it holds [`Self::LEASE`].
    pub fn add_elected_replica(&mut self, mode: Mode, flags: &[&str]) {
        self.start_replica(mode, true, flags);
    }

    fn start_replica(&mut self, mode: Mode, elected: bool, flags: &[&str]) {
        if mode == Mode::Gates {
            self.start_default_scheduler();
        }
        let replica = Replica::start(self, mode, elected, flags);
        if self.replicas.is_empty() {
            self.send_admission_to(&replica);
        }
        self.replicas.push(replica);
    }

    /// Starts the stock scheduler unless it runs. In extender mode, only pods without TPUs need it.
    pub fn start_default_scheduler(&mut self) {
        let start = || start_default_scheduler(&self.folder, &self.plane.kubeconfig);
        self.default_scheduler.get_or_insert_with(start);
    }

    /// The first replica, which in most tests is the only one.
    pub fn replica(&self) -> &Replica {
        self.replicas.first().expect("slicekeeper was not started")
    }

    /// The replica that the Lease names, if any.
    pub fn lease_holder(&self) -> Option<&Replica> {
        let lease = self.get(Kind::LEASE, Self::LEASE)?;
        let holder = lease.text("/spec/holderIdentity").split('_').next()?;
        self.replicas.iter().find(|replica| replica.name == holder)
    }

    /// Keeps this control plane from later tests. Call it in a test that leaves what isn't wiped
    /// (roles, Secrets, Services, a Helm release) or thousands of objects.
    pub fn never_reuse(&mut self) {
        self.plane.reusable = false;
    }

    /// Ends the rig's own watches, which would slow a benchmark. From then on the kubelet,
    /// [`Self::pods`] and [`Self::events`] see no change.
    pub fn stop_watching(&self) {
        self.pods.stop();
        self.events.stop();
    }

    /// Begins or ends an outage of the installed controllers. The webhooks of a real one go down
    /// with it. Those of a stand-in still answer, as a standby replica's would.
    pub fn set_controllers_down(&self, down: bool) {
        self.installed.iter().for_each(|it| it.set_down(down));
    }

    pub fn stop_api_server(&self) {
        self.plane.api_server.kill();
    }

    pub fn restart_api_server(&self) {
        self.plane.api_server.restart();
        self.plane.wait_until_ready();
    }

    /// The path of the administrator's kubeconfig.
    pub fn kubeconfig(&self) -> &str {
        &self.plane.kubeconfig
    }

    /// Runs a command of the binary under test against this cluster.
    pub fn slicekeeper(&self, args: &[&str]) -> Output {
        tools::run(
            tools::command(tools::slicekeeper()).env("KUBECONFIG", self.kubeconfig()).args(args),
        )
    }

    /// What such a command prints, with one space between words.
    pub fn words(&self, line: &str) -> String {
        let output = self.slicekeeper(&line.split(' ').collect::<Vec<_>>());
        output.stdout.split_whitespace().collect::<Vec<_>>().join(" ")
    }

    pub fn kubectl(&self, args: &[&str]) -> Output {
        self.run_tool("kubectl", args)
    }

    pub fn helm(&self, args: &[&str]) -> Output {
        self.run_tool("helm", args)
    }

    fn run_tool(&self, program: &str, args: &[&str]) -> Output {
        let mut command = tools::command(tools::path(program));
        // A home of its own, because both cache what the cluster serves.
        command.env("HOME", self.folder.path("")).env("KUBECONFIG", self.kubeconfig());
        tools::run(command.args(args))
    }

    #[track_caller]
    pub fn create_if_absent(&self, object: &Value) {
        match self.try_create(object) {
            Ok(_) | Err(Refusal { code: 409, .. }) => {}
            Err(refusal) => panic!("creating {object}: {refusal:?}"),
        }
    }

    #[track_caller]
    pub fn create_namespace(&self, name: &str, labels: &Value) {
        self.create(&namespace(name, labels));
    }

    pub fn add_nodes(&self, nodes: impl IntoIterator<Item = Node>) {
        self.create_all(&nodes.into_iter().map(|node| node.0).collect::<Vec<_>>());
    }

    #[track_caller]
    pub fn node(&self, name: &str) -> Object {
        self.get(Kind::NODE, name).unwrap_or_else(|| panic!("there is no node {name}"))
    }

    #[track_caller]
    pub fn set_node_ready(&self, name: &str, ready: bool) {
        self.patch_status(&self.node(name), &nodes::readiness(ready));
    }

    /// Every pod, from a watch that has seen all of this test's own writes. Cheap to poll.
    pub fn pods(&self) -> Vec<Object> {
        self.pods.catch_up(self.api.newest_pod());
        self.pods.objects()
    }

    /// Every event, oldest first, from a watch. Cheap to poll.
    pub fn events(&self) -> Vec<Object> {
        let mut events = self.events.objects();
        events.sort_by_cached_key(Object::version);
        events
    }

    /// The messages of an object's events with this reason, oldest first.
    pub fn messages(&self, object: &Object, reason: &str) -> Vec<String> {
        let mut events = self.events.objects();
        events.retain(|event| {
            event["reason"] == reason && event["involvedObject"]["uid"] == object.uid()
        });
        events.sort_by_key(Object::version);
        events.iter().map(|event| event.text("/message").to_owned()).collect()
    }

    fn print_state(&self) {
        eprintln!("\n--- pods");
        for pod in self.pods.objects().iter().take(100) {
            let place = pod.host().unwrap_or(if pod.is_gated() { "(gated)" } else { "(unbound)" });
            let ending = if pod.is_terminating() { ", terminating" } else { "" };
            let why = pod.condition("PodScheduled").and_then(|it| it["message"].as_str());
            let (namespace, name, phase) = (pod.namespace(), pod.name(), pod.phase());
            eprintln!("{namespace}/{name} {place} {phase}{ending} {}", why.unwrap_or_default());
        }
        eprintln!("\n--- the last events");
        let mut events = self.events();
        events.retain(|event| !matches!(event.text("/reason"), "Scheduled" | "SuccessfulCreate"));
        for event in &events[events.len().saturating_sub(40)..] {
            let [name, reason, message] =
                ["/involvedObject/name", "/reason", "/message"].map(|it| event.text(it));
            eprintln!("{name} {reason}: {message}");
        }
    }
}

impl Deref for Cluster {
    type Target = Api;

    fn deref(&self) -> &Api {
        &self.api
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        if thread::panicking() {
            self.print_state();
        }
    }
}

pub(super) fn namespace(name: &str, labels: &Value) -> Value {
    json!({ "apiVersion": "v1", "kind": "Namespace", "metadata": { "name": name, "labels": labels } })
}
