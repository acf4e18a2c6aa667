//! Workloads as users and their controllers write them. None mentions slicekeeper.

use std::hash::{DefaultHasher, Hash, Hasher};

use serde_json::{Value, json};

use super::{
    Object, Shape,
    kubelet::{NEEDS_PEERS, USES_GRACE},
    object::merge,
    shape::{ACCELERATOR, SLICE_TOPOLOGY, TOPOLOGY, TPU},
};

/// The pod label by which tests find a workload's pods.
const APP: &str = "app";

/// A workload in the namespace `default`, with as many pods as its shape has hosts.
#[derive(Clone, Debug)]
pub struct Workload {
    pub name: String,
    pub namespace: String,
    pub shape: Shape,
    pub size: usize,
    controller: Controller,
    /// The labels that tell its pods from others.
    marks: Vec<(String, String)>,
    template: Value,
    /// Merged into the Job, StatefulSet or Deployment.
    overrides: Value,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Controller {
    Job,
    StatefulSet,
    Deployment,
    // The rig creates the pods of these itself.
    LeaderWorkerSet,
    Ray,
    None,
}

impl Workload {
    fn new(controller: Controller, name: &str, shape: Shape) -> Self {
        let template = json!({
            "metadata": { "labels": { APP: name } },
            "spec": {
                "nodeSelector": { ACCELERATOR: shape.accelerator, TOPOLOGY: shape.topology },
                "containers": [{
                    "name": "main",
                    "image": "trainer",
                    "resources": { "limits": { TPU: shape.chips_per_host } },
                }],
            },
        });
        let (name, namespace) = (name.to_owned(), "default".to_owned());
        Self {
            marks: vec![(APP.to_owned(), name.clone())],
            name,
            namespace,
            shape,
            size: shape.hosts(),
            controller,
            template,
            overrides: json!({}),
        }
    }

    /// An Indexed Job. Its controller waits 10 s before it replaces a pod that failed or was deleted.
    pub fn job(name: &str, shape: Shape) -> Self {
        Self::new(Controller::Job, name, shape).pod_spec(&json!({ "restartPolicy": "Never" }))
    }

    /// It creates each pod only once the one before is Ready.
    pub fn stateful_set(name: &str, shape: Shape) -> Self {
        Self::new(Controller::StatefulSet, name, shape)
    }

    pub fn deployment(name: &str, shape: Shape) -> Self {
        Self::new(Controller::Deployment, name, shape)
    }

    /// Pods with no owner, called `{name}-0`, `{name}-1` and so on.
    pub fn bare_pods(name: &str, shape: Shape) -> Self {
        Self::new(Controller::None, name, shape)
    }

    /// One pod that asks for CPUs and no TPU, and may run on any node.
    pub fn cpu_pod(name: &str, cpus: &str) -> Self {
        Self::bare_pods(name, Shape::v6e("2x2")).on_cpus(cpus)
    }

    /// A Job of one such pod.
    pub fn cpu_job(name: &str) -> Self {
        Self::job(name, Shape::v6e("2x2")).on_cpus("1")
    }

    fn on_cpus(self, cpus: &str) -> Self {
        self.pod_spec(&json!({ "nodeSelector": null }))
            .limit(TPU, Value::Null)
            .limit("cpu", cpus)
            .tolerating(TPU)
    }

    /// The Jobs that a JobSet makes for its one replicated job, `workers`.
    pub fn job_set(name: &str, shape: Shape, replicas: usize) -> Vec<Self> {
        let child = |index: usize| {
            let job = format!("{name}-workers-{index}");
            let marks = json!({
                "jobset.sigs.k8s.io/jobset-name": name,
                "jobset.sigs.k8s.io/jobset-uid": hash(name),
                "jobset.sigs.k8s.io/replicatedjob-name": "workers",
                "jobset.sigs.k8s.io/replicatedjob-replicas": replicas.to_string(),
                "jobset.sigs.k8s.io/global-replicas": replicas.to_string(),
                "jobset.sigs.k8s.io/group-name": "default",
                "jobset.sigs.k8s.io/group-replicas": replicas.to_string(),
                "jobset.sigs.k8s.io/job-index": index.to_string(),
                "jobset.sigs.k8s.io/job-global-index": index.to_string(),
                "jobset.sigs.k8s.io/job-group-index": index.to_string(),
                "jobset.sigs.k8s.io/job-key": hash(&job),
                "jobset.sigs.k8s.io/restart-attempt": "0",
            });
            let metadata = json!({ "metadata": { "labels": marks, "annotations": marks } });
            let owners = owners("jobset.x-k8s.io/v1alpha2", "JobSet", name, &hash(name));
            Self::job(&job, shape)
                .template(&metadata)
                .patch(&metadata)
                .patch(&json!({ "metadata": { "ownerReferences": owners } }))
        };
        (0..replicas).map(child).collect()
    }

    /// The pods of one group of a LeaderWorkerSet. Pod 0 is the leader.
    pub fn leader_worker_group(set: &str, group: usize, shape: Shape) -> Self {
        let name = format!("{set}-{group}");
        Self::new(Controller::LeaderWorkerSet, &name, shape)
            .label("leaderworkerset.sigs.k8s.io/name", set)
            .label("leaderworkerset.sigs.k8s.io/group-index", &group.to_string())
            .label("leaderworkerset.sigs.k8s.io/group-key", &hash(&name))
            .label("leaderworkerset.sigs.k8s.io/template-revision-hash", &hash(set))
    }

    /// The pods of one replica of a RayCluster's worker group `tpu`.
    pub fn ray_replica(cluster: &str, replica: usize, shape: Shape) -> Self {
        let owners = owners("ray.io/v1", "RayCluster", cluster, &hash(cluster));
        Self::new(Controller::Ray, &format!("{cluster}-tpu-{replica}"), shape)
            .template(&json!({ "metadata": { "ownerReferences": owners } }))
            .label("ray.io/cluster", cluster)
            .label("ray.io/group", "tpu")
            .label("ray.io/node-type", "worker")
            .label("ray.io/is-ray-node", "yes")
            .label("ray.io/worker-group-replica-name", &format!("tpu-{:.5}", hash(replica)))
            .label("ray.io/worker-group-replica-index", &replica.to_string())
    }

    pub fn size(self, size: usize) -> Self {
        Self { size, ..self }
    }

    pub fn namespace(self, namespace: &str) -> Self {
        Self { namespace: namespace.to_owned(), ..self }
    }

    /// Merges into the Job, StatefulSet or Deployment.
    pub fn patch(mut self, patch: &Value) -> Self {
        merge(&mut self.overrides, patch);
        self
    }

    /// Merges into the pod template. The methods below are short for this.
    pub fn template(mut self, patch: &Value) -> Self {
        merge(&mut self.template, patch);
        self
    }

    pub fn pod_spec(self, patch: &Value) -> Self {
        self.template(&json!({ "spec": patch }))
    }

    pub fn label(self, key: &str, value: &str) -> Self {
        self.template(&json!({ "metadata": { "labels": { key: value } } }))
    }

    pub fn annotation(self, key: &str, value: &str) -> Self {
        self.template(&json!({ "metadata": { "annotations": { key: value } } }))
    }

    pub fn selector(self, key: &str, value: &str) -> Self {
        self.pod_spec(&json!({ "nodeSelector": { key: value } }))
    }

    pub fn without_selector(self, key: &str) -> Self {
        self.pod_spec(&json!({ "nodeSelector": { key: null } }))
    }

    /// Asks for its shape by annotation, inside a pool of this larger topology.
    pub fn inside(self, pool_topology: &str) -> Self {
        let own = self.shape.topology;
        self.annotation(SLICE_TOPOLOGY, own).selector(TOPOLOGY, pool_topology)
    }

    /// [`Cluster::submit`](super::Cluster::submit) creates the PriorityClass.
    pub fn priority(self, value: i32) -> Self {
        self.pod_spec(&json!({ "priorityClassName": format!("priority-{value}") }))
    }

    /// Its pods have this grace period, and use all of it.
    pub fn using_grace(self, seconds: u64) -> Self {
        self.annotation(USES_GRACE, "true")
            .pod_spec(&json!({ "terminationGracePeriodSeconds": seconds }))
    }

    /// A pod fails a second after another of its node pool is deleted or fails, as in training.
    pub fn needing_peers(self) -> Self {
        self.annotation(NEEDS_PEERS, "true")
    }

    pub fn tolerating(mut self, key: &str) -> Self {
        let tolerations = &mut self.template["spec"]["tolerations"];
        let mut all = tolerations.as_array().cloned().unwrap_or_default();
        all.push(json!({ "key": key, "operator": "Exists" }));
        *tolerations = all.into();
        self
    }

    /// Sets the container's limit, and so its request. `Value::Null` removes it.
    pub fn limit(mut self, resource: &str, amount: impl Into<Value>) -> Self {
        let patch = json!({ "resources": { "limits": { resource: amount.into() } } });
        merge(&mut self.template["spec"]["containers"][0], &patch);
        self
    }

    pub fn owns(&self, pod: &Object) -> bool {
        pod.namespace() == self.namespace
            && self.marks.iter().all(|(key, value)| pod.label(key) == Some(value))
    }

    /// One of several gangs that a controller makes from this template, and gives these labels.
    pub(super) fn found_by(&self, name: &str, labels: &[(&str, &str)]) -> Self {
        let marks = labels.iter().map(|&(key, value)| (key.to_owned(), value.to_owned())).collect();
        Self { name: name.to_owned(), marks, ..self.clone() }
    }

    pub(super) fn pod_template(&self) -> &Value {
        &self.template
    }

    /// The PriorityClass that [`Self::priority`] named.
    pub(super) fn priority_class(&self) -> Option<Value> {
        let name = self.template["spec"]["priorityClassName"].as_str()?;
        let value: i32 = name.strip_prefix("priority-")?.parse().ok()?;
        Some(json!({
            "apiVersion": "scheduling.k8s.io/v1",
            "kind": "PriorityClass",
            "metadata": { "name": name },
            "value": value,
        }))
    }

    /// The Job, StatefulSet or Deployment, if it is one.
    pub fn manifest(&self) -> Option<Value> {
        let Self { name, namespace, size, template, .. } = self;
        let replicated = json!({ "replicas": size, "selector": { "matchLabels": { APP: name } } });
        let indexed =
            json!({ "completionMode": "Indexed", "completions": size, "parallelism": size });
        let (version, kind, mut spec) = match self.controller {
            Controller::Job => ("batch/v1", "Job", indexed),
            Controller::StatefulSet => ("apps/v1", "StatefulSet", replicated),
            Controller::Deployment => ("apps/v1", "Deployment", replicated),
            Controller::LeaderWorkerSet | Controller::Ray | Controller::None => return None,
        };
        spec["template"] = template.clone();
        let metadata = json!({ "name": name, "namespace": namespace });
        let mut manifest =
            json!({ "apiVersion": version, "kind": kind, "metadata": metadata, "spec": spec });
        merge(&mut manifest, &self.overrides);
        Some(manifest)
    }

    /// One of its pods, called `{name}-{index}`.
    pub fn pod(&self, index: usize) -> Value {
        let Self { name, namespace, .. } = self;
        let metadata = match self.controller {
            Controller::LeaderWorkerSet => self.leader_worker_metadata(index),
            Controller::Ray => {
                json!({ "labels": { "ray.io/replica-host-index": index.to_string() } })
            }
            _ => json!({}),
        };
        let mut pod = json!({
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": { "name": format!("{name}-{index}"), "namespace": namespace },
        });
        merge(&mut pod["metadata"], &metadata);
        merge(&mut pod, &self.template);
        pod
    }

    /// The pod that the Job controller would make for this stored Job.
    pub fn pod_of_job(&self, job: &Object, index: usize) -> Value {
        let position = json!({ "batch.kubernetes.io/job-completion-index": index.to_string() });
        let is_plain = job["kind"] == "Job" && job["spec"]["completionMode"] != "Indexed";
        let position = if is_plain { json!({}) } else { position };
        let owners = owners("batch/v1", "Job", job.name(), job.uid());
        let metadata =
            json!({ "labels": position, "annotations": position, "ownerReferences": owners });
        let mut pod = self.pod(index);
        merge(&mut pod["metadata"]["labels"], &job["spec"]["template"]["metadata"]["labels"]);
        merge(&mut pod["metadata"], &metadata);
        pod
    }

    fn leader_worker_metadata(&self, index: usize) -> Value {
        let set = self.template["metadata"]["labels"]["leaderworkerset.sigs.k8s.io/name"].as_str();
        // Leaders belong to one StatefulSet, and each group's workers to another. Its version is
        // one that the cluster doesn't serve, or the garbage collector would look for it.
        let owner = if index == 0 { set.unwrap_or_default() } else { &self.name };
        let mut metadata = json!({
            "ownerReferences": owners("apps/v1beta2", "StatefulSet", owner, &hash(owner)),
            "labels": { "leaderworkerset.sigs.k8s.io/worker-index": index.to_string() },
            "annotations": { "leaderworkerset.sigs.k8s.io/size": self.size.to_string() },
        });
        if index > 0 {
            metadata["labels"]["apps.kubernetes.io/pod-index"] = index.to_string().into();
            metadata["annotations"]["leaderworkerset.sigs.k8s.io/leader-requests-tpus"] =
                "true".into();
        }
        metadata
    }
}

fn owners(version: &str, kind: &str, name: &str, uid: &str) -> Value {
    json!([{ "apiVersion": version, "kind": kind, "name": name, "uid": uid, "controller": true }])
}

pub(super) fn hash(value: impl Hash) -> String {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    format!("{:016x}", hasher.finish())
}
