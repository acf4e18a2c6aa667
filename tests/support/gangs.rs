//! Submitting workloads to a [`Cluster`], and seeing where their pods land.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::json;

use super::{
    Cluster, Kind, Object, Shape, Workload,
    api::Refusal,
    cluster::namespace,
    kubelet,
    shape::{NODE_POOL, SLICE, TOPOLOGY, TOPOLOGY_MODE},
    wait_for, wait_until,
};

impl Cluster {
    /// Creates the workload, or its pods if the cluster has no controller for it.
    #[track_caller]
    pub fn submit(&self, workload: &Workload) {
        match workload.manifest() {
            Some(manifest) => {
                self.prepare_for(workload);
                self.create(&manifest);
            }
            None => self.submit_pods(workload, 0..workload.size),
        }
    }

    /// Creates only some pods of a workload. A Job is created too, for its controller to ignore.
    #[track_caller]
    pub fn submit_pods(&self, workload: &Workload, indexes: impl IntoIterator<Item = usize>) {
        self.prepare_for(workload);
        let job = workload.manifest().map(|mut job| {
            assert_eq!(job["kind"], "Job", "its own controller makes this workload's pods");
            job["spec"]["managedBy"] = "example.com/test".into();
            let stored = self.get(Kind::JOB, &format!("{}/{}", workload.namespace, workload.name));
            stored.unwrap_or_else(|| self.create(&job))
        });
        for index in indexes {
            self.create(&match &job {
                Some(job) => workload.pod_of_job(job, index),
                None => workload.pod(index),
            });
        }
    }

    /// Creates the workload's namespace and PriorityClass, unless they exist.
    pub(super) fn prepare_for(&self, workload: &Workload) {
        let name = &workload.namespace;
        if name != "default" {
            self.create_if_absent(&namespace(name, &json!({})));
        }
        if let Some(class) = workload.priority_class() {
            self.create_if_absent(&class);
            // Admission learns of the class through a watch.
            let probe = Workload::cpu_pod("probe", "1");
            let probe = probe.pod_spec(&json!({ "priorityClassName": class["metadata"]["name"] }));
            wait_until("a PriorityClass to take effect", || self.dry_run(&probe.pod(0)).is_ok());
        }
    }

    /// Deletes the workload and its pods, without waiting for them to go.
    #[track_caller]
    pub fn remove(&self, workload: &Workload) {
        match workload.manifest() {
            Some(manifest) => self.delete(&manifest),
            None => self.all_pods_of(workload).iter().for_each(|pod| self.delete(pod)),
        }
    }

    /// Ends a pod in the phase `Succeeded` or `Failed`.
    #[track_caller]
    pub fn end_pod(&self, pod: &Object, phase: &str) {
        self.patch_status(pod, &kubelet::status(phase));
    }

    /// Lets every bound pod of the workload succeed.
    #[track_caller]
    pub fn finish(&self, workload: &Workload) {
        self.bound_pods_of(workload).iter().for_each(|pod| self.end_pod(pod, "Succeeded"));
    }

    /// The workload's pods, with those that have finished or are being deleted.
    pub fn all_pods_of(&self, workload: &Workload) -> Vec<Object> {
        self.pods().into_iter().filter(|pod| workload.owns(pod)).collect()
    }

    /// The workload's live pods, ordered by name.
    pub fn pods_of(&self, workload: &Workload) -> Vec<Object> {
        self.all_pods_of(workload).into_iter().filter(Object::is_live).collect()
    }

    pub fn bound_pods_of(&self, workload: &Workload) -> Vec<Object> {
        self.pods_of(workload).into_iter().filter(|pod| pod.host().is_some()).collect()
    }

    /// Whether all of the workload's pods run.
    pub fn is_running(&self, workload: &Workload) -> bool {
        self.pods_of(workload).iter().filter(|pod| pod.phase() == "Running").count()
            == workload.size
    }

    /// Waits until exactly this many of the workload's pods run, and returns them.
    #[track_caller]
    pub fn wait_running(&self, workload: &Workload, count: usize) -> Vec<Object> {
        wait_for(&format!("{count} pods of {} to run", workload.name), || {
            let mut pods = self.pods_of(workload);
            pods.retain(|pod| pod.phase() == "Running");
            (pods.len() == count).then_some(pods)
        })
    }

    /// Waits until the workload runs, checks that it is on one slice, and names that slice.
    #[track_caller]
    pub fn wait_whole(&self, workload: &Workload) -> String {
        self.wait_running(workload, workload.size);
        let slices = self.slices_of(workload);
        assert_eq!(slices.len(), 1, "{} is split: {slices:?}", workload.name);
        let (slice, hosts) = slices.into_iter().next().expect("one slice");
        assert_eq!(hosts.len(), workload.size, "pods of {} share a host", workload.name);
        slice
    }

    /// Waits until the workload is told why it waits, checks that none of it is bound, and
    /// returns the newest reason.
    #[track_caller]
    pub fn wait_waiting(&self, workload: &Workload) -> String {
        wait_for(&format!("every pod of {} to be told why it waits", workload.name), || {
            let pods = self.pods_of(workload);
            let hosts: Vec<_> = pods.iter().filter_map(Object::host).collect();
            assert!(hosts.is_empty(), "{} should wait, but is bound to {hosts:?}", workload.name);
            let reasons = pods.iter().map(|pod| self.messages(pod, "WaitingForSlice").pop());
            reasons.collect::<Option<Vec<_>>>()?.pop()
        })
    }

    /// Like [`Self::wait_waiting`], until the reason has these words. The first can be another,
    /// since a gang preempts nobody until all its pods are there.
    #[track_caller]
    pub fn wait_told(&self, workload: &Workload, words: &str) {
        wait_until(&format!("{} to be told {words:?}", workload.name), || {
            self.wait_waiting(workload).contains(words)
        });
    }

    /// Waits for an event on any of the workload's pods, even one now gone, and returns its message.
    #[track_caller]
    pub fn wait_event(&self, workload: &Workload, reason: &str) -> String {
        let prefix = format!("{}-", workload.name);
        wait_for(&format!("a {reason} event on a pod of {}", workload.name), || {
            let event = self.events().into_iter().rfind(|event| {
                event["reason"] == reason
                    && event.namespace() == workload.namespace
                    && event.text("/involvedObject/name").starts_with(&prefix)
            });
            Some(event?.text("/message").to_owned())
        })
    }

    /// The hosts of the workload's live pods, by slice.
    pub fn slices_of(&self, workload: &Workload) -> BTreeMap<String, BTreeSet<String>> {
        let mut slices = BTreeMap::<_, BTreeSet<_>>::new();
        for host in self.pods_of(workload).iter().filter_map(Object::host) {
            let slice = slice_of(&self.node(host), workload.shape);
            slices.entry(slice).or_default().insert(host.to_owned());
        }
        slices
    }
}

/// The name of the Slice, sub-slice, single host or pool that a node offers to a shape.
pub fn slice_of(node: &Object, shape: Shape) -> String {
    let is_whole = node.label(TOPOLOGY) == Some(shape.topology);
    let name = match node.label(TOPOLOGY_MODE) {
        Some("PROVISION_ONLY") => node.label(SLICE).filter(|_| is_whole),
        _ if !is_whole => node.label(&shape.partition_label()),
        _ if shape.hosts() == 1 => Some(node.name()),
        _ => node.label(NODE_POOL),
    };
    name.unwrap_or_else(|| panic!("{} is in no {} slice", node.name(), shape.topology)).to_owned()
}
