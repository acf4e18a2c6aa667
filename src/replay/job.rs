//! One task as Kubernetes would show it: an Indexed Job, or a JobSet if it needs several slices.
//!
//! The objects are read as a watch's are, so the planner treats them as it would real ones.

use serde_json::{Value, json};

use super::run::Run;
use crate::{
    model::{
        Change, Labels, Name, Time, format_duration,
        names::{JOB_TRACKING, TPU, gke, ours},
    },
    planner::WorkloadAction,
    translate::{index::Indexed, wire},
};

const JOB_INDEX: &str = "batch.kubernetes.io/job-completion-index";

pub(super) struct Job<'a> {
    run: &'a Run,
    /// Its name and its UID. Those of its pods begin with it.
    name: String,
    created: Time,
    /// When it was created or last resumed.
    resumed: Time,
    version: u32,
    /// What we suspended it for, while it is suspended.
    suspension: Option<Name>,
    was_requeued: bool,
    /// How often its pods have been made.
    generation: u32,
    pods: Vec<wire::Pod>,
}

/// The number of the job that an object with this UID belongs to.
pub(super) fn number(uid: &str) -> Option<usize> {
    uid.split('-').next()?.parse().ok()
}

/// Sets or removes one annotation.
pub(super) fn annotate(pod: &mut wire::Pod, key: &str, value: Option<&str>) {
    pod.metadata.annotations = with(&pod.metadata.annotations, key, value);
}

fn with(labels: &Labels, key: &str, value: Option<&str>) -> Labels {
    labels.iter().filter(|(other, _)| *other != key).chain(value.map(|it| (key, it))).collect()
}

/// A JobSet's spec is kept as raw JSON, which can only be read from text.
fn read<T: Indexed>(object: &Value) -> T {
    serde_json::from_str(&object.to_string()).expect("an object of our own making is valid")
}

impl<'a> Job<'a> {
    /// It has no pods yet.
    pub(super) fn new(number: usize, run: &'a Run, created: Time) -> Self {
        Self {
            run,
            // Of two that are equally old, the planner serves the first by name.
            name: format!("{number:08}"),
            created,
            resumed: created,
            version: 0,
            suspension: None,
            was_requeued: false,
            generation: 0,
            pods: Vec::new(),
        }
    }

    /// Its owners and pods as they are.
    pub(super) fn objects(&self) -> impl Iterator<Item = Change> {
        self.owners().into_iter().chain(self.pods.iter().cloned().map(Indexed::applied))
    }

    /// Makes its first pods.
    pub(super) fn submit(&mut self) -> Vec<Change> {
        self.make_pods(self.created);
        self.objects().collect()
    }

    /// The owners go first, or the planner would keep the slices for their return.
    pub(super) fn delete(mut self) -> Vec<Change> {
        let children = (0..self.run.slices).filter(|_| self.is_set()).map(|it| self.child(it));
        let owners = children.chain([self.name.clone()]).map(|it| Change::Owner(it.into(), None));
        let mut changes: Vec<_> = owners.collect();
        changes.extend(self.delete_pods());
        changes
    }

    /// Replaces every pod, since none outlives the loss of a peer.
    pub(super) fn restart(&mut self, now: Time) -> Vec<Change> {
        let mut changes = self.delete_pods();
        self.make_pods(now);
        changes.extend(self.objects());
        changes
    }

    /// Carries out an action as the API server and the job's controller would.
    pub(super) fn obey(&mut self, action: WorkloadAction, now: Time) -> Vec<Change> {
        match (action, &self.suspension) {
            (WorkloadAction::Suspend(mark), None) => {
                (self.suspension, self.version) = (Some(mark), self.version + 1);
                let mut changes = self.owners();
                changes.extend(self.delete_pods());
                changes
            }
            (WorkloadAction::Resume, Some(_)) => {
                (self.suspension, self.version) = (None, self.version + 1);
                (self.was_requeued, self.resumed) = (true, now);
                self.restart(now)
            }
            (WorkloadAction::WaiveMaxWait, _) if !self.was_requeued => {
                (self.was_requeued, self.version) = (true, self.version + 1);
                self.owners()
            }
            _ => Vec::new(),
        }
    }

    /// Absent if the pod has gone.
    pub(super) fn pod(&mut self, uid: &str) -> Option<&mut wire::Pod> {
        let position: usize = uid.rsplit('-').next()?.parse().ok()?;
        self.pods.get_mut(position).filter(|pod| pod.metadata.uid == uid)
    }

    /// The UID of its first pod.
    pub(super) fn lead(&self) -> Option<&str> {
        self.pods.first().map(|pod| pod.metadata.uid.as_str())
    }

    pub(super) fn hosts(&self) -> impl Iterator<Item = &str> {
        self.pods.iter().filter_map(|pod| pod.spec.node_name.as_deref())
    }

    /// Whether every pod has a host.
    pub(super) fn is_whole(&self) -> bool {
        !self.pods.is_empty() && self.pods.iter().rev().all(|pod| pod.spec.node_name.is_some())
    }

    fn is_set(&self) -> bool {
        self.run.slices > 1
    }

    /// The Job that makes the pods of one slice.
    fn child(&self, slice: u32) -> String {
        if self.is_set() { format!("{}-{slice}", self.name) } else { self.name.clone() }
    }

    fn delete_pods(&mut self) -> Vec<Change> {
        self.pods.drain(..).map(|pod| pod.deleted()).collect()
    }

    fn make_pods(&mut self, now: Time) {
        self.generation += 1;
        for slice in 0..self.run.slices {
            let mut template = self.template();
            template["metadata"]["ownerReferences"] = controller("Job", &self.child(slice));
            if self.is_set() {
                template["metadata"]["labels"] = json!({
                    "jobset.sigs.k8s.io/jobset-name": self.name,
                    "jobset.sigs.k8s.io/jobset-uid": self.name,
                    "jobset.sigs.k8s.io/replicatedjob-name": "workers",
                    "jobset.sigs.k8s.io/replicatedjob-replicas": self.run.slices.to_string(),
                    "jobset.sigs.k8s.io/job-index": slice.to_string(),
                });
            }
            let template: wire::Pod = read(&template);
            for index in 0..self.run.shape.hosts() {
                let mut pod = template.clone();
                let name = format!("{}-{}-{}", self.name, self.generation, self.pods.len());
                (pod.metadata.uid, pod.metadata.name) = (name.clone(), name);
                pod.metadata.creation_timestamp = Some(now);
                pod.metadata.labels =
                    with(&pod.metadata.labels, JOB_INDEX, Some(&index.to_string()));
                self.pods.push(pod);
            }
        }
    }

    /// A pod that any slice of its shape suits, as admission leaves it in gates mode.
    fn template(&self) -> Value {
        let Run { namespace, shape, priority, max_run, is_movable, .. } = self.run;
        let mut annotations = json!({ gke::SLICE_TOPOLOGY: shape.topology });
        if let Some(limit) = max_run {
            annotations[ours::MAX_RUN] = format_duration(*limit).into();
        }
        if *is_movable {
            annotations[ours::MOVABLE] = "true".into();
        }
        if self.is_set() {
            annotations[ours::ALL_OR_NOTHING] = "true".into();
        }
        json!({
            "metadata": {
                "namespace": namespace,
                "annotations": annotations,
                "finalizers": [JOB_TRACKING],
            },
            "spec": {
                "containers": [{ "resources": { "limits": { TPU: shape.chips_per_host } } }],
                "nodeSelector": { gke::ACCELERATOR: shape.accelerator },
                "tolerations": [{ "operator": "Exists" }],
                "schedulingGates": [{ "name": ours::GATE }],
                "priority": priority,
                "terminationGracePeriodSeconds": 0,
            },
        })
    }

    fn owners(&self) -> Vec<Change> {
        let (hosts, is_suspended) = (self.run.shape.hosts(), self.suspension.is_some());
        let mut metadata = json!({
            "namespace": self.run.namespace,
            "name": self.name,
            "uid": self.name,
            "resourceVersion": self.version.to_string(),
            "creationTimestamp": self.created,
            "annotations": { ours::WAS_REQUEUED: self.was_requeued.to_string() },
        });
        if let Some(mark) = &self.suspension {
            metadata["annotations"][ours::REQUEUED] = json!(mark);
        }
        let spec = json!({
            "template": self.template(),
            "parallelism": hosts,
            "completions": hosts,
            "backoffLimit": 6,
            "suspend": is_suspended,
        });
        let suspended = if is_suspended { "True" } else { "False" };
        let status = json!({
            "startTime": self.resumed,
            "conditions": [{ "type": "Suspended", "status": suspended }],
        });
        let job = |metadata: Value| {
            let job = json!({ "metadata": metadata, "spec": spec, "status": status });
            read::<wire::Workload>(&job).applied()
        };
        if !self.is_set() {
            return vec![job(metadata)];
        }
        let replicated =
            json!({ "name": "workers", "replicas": self.run.slices, "template": { "spec": spec } });
        let set = json!({
            "metadata": metadata,
            "spec": { "replicatedJobs": [replicated], "suspend": is_suspended },
        });
        let child = |slice| {
            job(json!({
                "namespace": self.run.namespace,
                "name": self.child(slice),
                "uid": self.child(slice),
                "ownerReferences": controller("JobSet", &self.name),
            }))
        };
        let set = read::<wire::JobSet>(&set).applied();
        [set].into_iter().chain((0..self.run.slices).map(child)).collect()
    }
}

fn controller(kind: &str, name: &str) -> Value {
    json!([{ "kind": kind, "name": name, "uid": name, "controller": true }])
}
