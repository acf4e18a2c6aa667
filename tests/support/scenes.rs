//! Situations that many tests of contention and failure start from.

use std::fs;

use serde_json::{Value, json};

use super::{
    Cluster, Kind, Object, Shape, Workload,
    api::path_of,
    object::now,
    proxy::{Proxy, Traffic},
    shape::NODE_POOL,
    stays, tools, wait_until,
};

/// Flags under which a claim that should have been dropped is not hidden by its timing out.
pub const PATIENT: [&str; 2] = ["--bind-timeout", "1h"];

impl Cluster {
    /// Runs a Job's pods on a pool. Nothing recreates them, so an eviction shows for good.
    #[track_caller]
    pub fn occupy(&self, pool: &str, job: Workload) -> Workload {
        let job = job.selector(NODE_POOL, pool);
        self.submit_pods(&job, 0..job.size);
        self.wait_running(&job, job.size);
        job
    }

    #[track_caller]
    pub fn submit_all<'a>(&self, workloads: impl IntoIterator<Item = &'a Workload>) {
        for workload in workloads {
            self.submit(workload);
        }
    }

    /// Submits a workload that must wait, and returns why it does.
    #[track_caller]
    pub fn enqueue(&self, workload: &Workload) -> String {
        self.submit(workload);
        wait_until(&format!("the pods of {} to be made", workload.name), || {
            self.pods_of(workload).len() == workload.size
        });
        self.wait_waiting(workload)
    }

    /// Submits a workload, waits until it runs whole, and names its slice.
    #[track_caller]
    pub fn place(&self, workload: &Workload) -> String {
        self.submit(workload);
        self.wait_whole(workload)
    }

    /// Checks that these workloads keep running for two rounds of decisions.
    #[track_caller]
    pub fn assert_undisturbed(&self, workloads: &[&Workload]) {
        stays("nobody is evicted", 2, || workloads.iter().all(|it| self.is_running(it)));
    }

    /// Leaves a gang one pod short until its eviction begins, and lets a budget that needs all its
    /// pods arrive first. Then asks for the missing one. The server must evict incomplete gangs.
    #[track_caller]
    pub fn jam_eviction(&self, proxy: &Proxy, shape: Shape) -> Workload {
        let gang = Workload::deployment("jammed", shape);
        self.place(&gang);
        proxy.hold(Traffic::Evictions);
        let scale = |pods: usize| {
            self.kubectl(&["scale", "deployment/jammed", &format!("--replicas={pods}")]).success()
        };
        scale(gang.size - 1);
        assert!(self.wait_event(&gang, "GangIncomplete").starts_with("evicted"));
        self.protect(&gang.clone().size(gang.size - 1));
        proxy.release();
        scale(gang.size);
        gang
    }

    /// Has `create` create, in order, the objects that an earlier release left, from a file in
    /// `tests`. The API server gives each a new UID, which replaces the old one in those that follow.
    pub fn load(&self, file: &str, create: impl Fn(&Object) -> Object) {
        let text =
            fs::read_to_string(tools::checkout().join("tests").join(file)).expect("a record");
        let mut objects: Vec<Value> = serde_saphyr::from_str(&text).expect("valid YAML");
        for index in 0..objects.len() {
            let stored = Object::from(objects[index].clone());
            // Admission takes a moment to hear of a PriorityClass, or of a change to its webhooks.
            wait_until(&format!("{} to be accepted", stored.name()), || {
                Kind::of(&stored) == Kind::NODE || self.dry_run(&stored).is_ok()
            });
            let created = create(&stored);
            if !stored.uid().is_empty() {
                let text = json!(objects).to_string().replace(stored.uid(), created.uid());
                objects = serde_json::from_str(&text).expect("JSON");
            }
        }
    }

    /// Sets the quota `few-pods`, and waits until it is in force.
    #[track_caller]
    pub fn allow_pods(&self, namespace: &str, pods: usize) {
        let hard = json!({ "pods": pods.to_string() });
        let quota = json!({
            "apiVersion": "v1",
            "kind": "ResourceQuota",
            "metadata": { "name": "few-pods", "namespace": namespace },
            "spec": { "hard": hard },
        });
        self.create_if_absent(&super::cluster::namespace(namespace, &json!({})));
        self.create_if_absent(&quota);
        self.patch(&quota, &quota);
        wait_until("the quota to take effect", || {
            let stored = self.get(Kind::of(&quota), &format!("{namespace}/few-pods"));
            stored.is_some_and(|it| it["status"]["hard"] == hard)
        });
    }

    /// Puts a running workload under a disruption budget that allows nothing.
    #[track_caller]
    pub fn protect(&self, workload: &Workload) -> Object {
        let Workload { name, namespace, size, .. } = workload;
        let selector = json!({ "matchLabels": workload.pod_template()["metadata"]["labels"] });
        let budget = self.create(&json!({
            "apiVersion": "policy/v1",
            "kind": "PodDisruptionBudget",
            "metadata": { "name": name, "namespace": namespace },
            "spec": { "minAvailable": size, "selector": selector },
        }));
        wait_until("the budget to take effect", || {
            let stored = self.get(Kind::of(&budget), &format!("{namespace}/{name}"));
            stored.is_some_and(|it| it["status"]["currentHealthy"] == *size)
        });
        budget
    }

    /// Evicts a pod, as `kubectl drain` does.
    #[track_caller]
    pub fn evict(&self, pod: &Object) {
        let metadata = json!({ "name": pod.name(), "namespace": pod.namespace() });
        let eviction =
            json!({ "apiVersion": "policy/v1", "kind": "Eviction", "metadata": metadata });
        self.must("POST", &format!("{}/eviction", path_of(pod)), &eviction);
    }

    /// Fails or mends a host, with the taint that the node controller would add.
    pub fn set_host_broken(&self, name: &str, broken: bool) {
        const NOT_READY: &str = "node.kubernetes.io/not-ready";
        let node = self.node(name);
        let mut taints = node.items("/spec/taints").to_vec();
        taints.retain(|taint| taint["key"] != NOT_READY);
        taints.extend(broken.then(|| json!({ "key": NOT_READY, "effect": "NoSchedule" })));
        self.patch(&node, &json!({ "spec": { "taints": taints } }));
        self.set_node_ready(name, !broken);
    }

    /// Lifts one scheduling gate and adds node selectors, in one update, as Kueue does.
    #[track_caller]
    pub fn lift_gate(&self, pod: &Object, gate: &str, selector: &Value) {
        let pod = self.get(Kind::POD, &format!("{}/{}", pod.namespace(), pod.name()));
        let pod = pod.expect("the pod exists");
        let mut gates = pod.items("/spec/schedulingGates").to_vec();
        gates.retain(|it| it["name"] != gate);
        assert!(gates.len() < pod.items("/spec/schedulingGates").len(), "{gate} was lifted");
        self.patch(
            &pod,
            &json!({ "spec": { "schedulingGates": gates, "nodeSelector": selector } }),
        );
    }
}

/// Waits until a pod that is made now is younger than all others. Ages are in whole seconds.
pub fn let_pods_age() {
    let second = now();
    wait_until("the next second", || now() != second);
}
