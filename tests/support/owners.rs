//! A Job, a JobSet or a LeaderWorkerSet as its user applies it, for a [`Controller`] to run.
//!
//! [`Controller`]: super::Controller

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::{
    Cluster, Kind, Object, Workload, controllers::EXCLUSIVE_TOPOLOGY, object::merge,
    shape::NODE_POOL,
};

/// An object that outlives its pods. A Job or a JobSet is in its workload's namespace.
#[derive(Clone, Debug)]
pub struct Owner {
    pub name: String,
    /// The Job, each Job of the JobSet, or each group or subgroup of the LeaderWorkerSet. They
    /// serve to find pods, and are not to be submitted.
    pub gangs: Vec<Workload>,
    pub manifest: Value,
}

/// Where an owner runs, and with which pods.
#[derive(Clone, Debug, PartialEq)]
pub struct Run {
    pub slices: BTreeSet<String>,
    /// Their UIDs.
    pub pods: BTreeSet<String>,
}

impl Owner {
    fn new(kind: Kind, name: &str, spec: &Value) -> Self {
        let metadata = json!({ "name": name, "namespace": "default" });
        let manifest =
            json!({ "apiVersion": kind.0, "kind": kind.1, "metadata": metadata, "spec": spec });
        Self { name: name.to_owned(), gangs: Vec::new(), manifest }
    }

    /// A Deployment will do too.
    pub fn job(job: Workload) -> Self {
        Self { name: job.name.clone(), manifest: job.manifest().expect("a Job"), gangs: vec![job] }
    }

    /// A JobSet that is yet to be given its [replicated](Self::replicated) jobs.
    pub fn job_set(name: &str) -> Self {
        Self::new(Kind::JOB_SET, name, &json!({ "replicatedJobs": [] }))
    }

    /// Adds a replicated job that has this Job's name and spec.
    pub fn replicated(mut self, job: &Workload, replicas: usize) -> Self {
        let template = json!({ "spec": job.manifest().expect("a Job")["spec"] });
        self.manifest["metadata"]["namespace"] = job.namespace.as_str().into();
        self.replicated_jobs()
            .push(json!({ "name": job.name, "replicas": replicas, "template": template }));
        self.gangs.extend((0..replicas).map(|index| {
            let name = format!("{}-{}-{index}", self.name, job.name);
            job.found_by(&name, &[("batch.kubernetes.io/job-name", &name)])
        }));
        self
    }

    /// Makes the last replicated job wait until another is `Ready` or `Complete`.
    pub fn depending_on(mut self, name: &str, status: &str) -> Self {
        let last = self.replicated_jobs().last_mut().expect("a replicated job");
        last["dependsOn"] = json!([{ "name": name, "status": status }]);
        self
    }

    /// Gives each Job of a JobSet a node pool to itself.
    pub fn exclusive(mut self) -> Self {
        self.manifest["metadata"]["annotations"] = json!({ EXCLUSIVE_TOPOLOGY: NODE_POOL });
        self
    }

    fn replicated_jobs(&mut self) -> &mut Vec<Value> {
        self.manifest["spec"]["replicatedJobs"].as_array_mut().expect("a JobSet")
    }

    /// Each group has one slice of these pods, or with several `slices` a subgroup on each.
    pub fn leader_worker_set(pods: &Workload, groups: usize, slices: usize) -> Self {
        let mut group =
            json!({ "size": pods.size * slices, "workerTemplate": pods.pod_template() });
        if slices > 1 {
            group["subGroupPolicy"] = json!({ "subGroupSize": pods.size });
        }
        let spec = json!({ "replicas": groups, "leaderWorkerTemplate": group });
        let gang = |nth: usize| {
            let [group, subgroup] = [nth / slices, nth % slices].map(|it| it.to_string());
            let mut labels = vec![
                ("leaderworkerset.sigs.k8s.io/name", pods.name.as_str()),
                ("leaderworkerset.sigs.k8s.io/group-index", &group),
            ];
            if slices > 1 {
                labels.push(("leaderworkerset.sigs.k8s.io/subgroup-index", &subgroup));
            }
            pods.found_by(&format!("{}-{group}", pods.name), &labels)
        };
        let gangs = (0..groups * slices).map(gang).collect();
        Self { gangs, ..Self::new(Kind::LEADER_WORKER_SET, &pods.name, &spec) }
    }

    /// Merges into the spec.
    pub fn spec(mut self, patch: &Value) -> Self {
        merge(&mut self.manifest["spec"], patch);
        self
    }
}

impl Cluster {
    #[track_caller]
    pub fn apply(&self, owner: &Owner) {
        owner.gangs.iter().for_each(|gang| self.prepare_for(gang));
        self.create(&owner.manifest);
    }

    /// Applies an owner and waits until all of it runs.
    #[track_caller]
    pub fn run(&self, owner: &Owner) -> Run {
        self.apply(owner);
        self.wait_run(owner)
    }

    /// Waits until every gang runs, and checks that each is on one slice.
    #[track_caller]
    pub fn wait_run(&self, owner: &Owner) -> Run {
        let slices = owner.gangs.iter().map(|gang| self.wait_whole(gang)).collect();
        Run { slices, pods: self.uids_of(&owner.gangs) }
    }

    /// The UIDs of the live pods.
    pub fn uids_of(&self, gangs: &[Workload]) -> BTreeSet<String> {
        gangs.iter().flat_map(|gang| self.pods_of(gang)).map(|pod| pod.uid().to_owned()).collect()
    }

    /// Whether not even a finished or terminating pod is left.
    pub fn has_no_pods(&self, owner: &Owner) -> bool {
        owner.gangs.iter().all(|gang| self.all_pods_of(gang).is_empty())
    }

    /// The owner as the API server has it now.
    #[track_caller]
    pub fn stored(&self, owner: &Owner) -> Object {
        let namespace = owner.manifest["metadata"]["namespace"].as_str().expect("a namespace");
        let stored = self.get(Kind::of(&owner.manifest), &format!("{namespace}/{}", owner.name));
        stored.unwrap_or_else(|| panic!("{} is gone", owner.name))
    }

    /// The Jobs that a Job or a JobSet has now.
    pub fn jobs_of(&self, owner: &Owner) -> Vec<Object> {
        let get =
            |gang: &Workload| self.get(Kind::JOB, &format!("{}/{}", gang.namespace, gang.name));
        owner.gangs.iter().filter_map(get).collect()
    }

    #[track_caller]
    pub fn set_suspended(&self, owner: &Owner, suspend: bool) {
        self.patch(&owner.manifest, &json!({ "spec": { "suspend": suspend } }));
    }

    /// Fails the last pod of a gang.
    #[track_caller]
    pub fn fail_pod(&self, gang: &Workload) {
        self.end_pod(self.pods_of(gang).last().expect("a live pod"), "Failed");
    }
}
