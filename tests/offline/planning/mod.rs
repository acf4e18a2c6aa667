//! Placement in process, on a made-up clock.

mod adoption;
mod affinity;
mod backfill;
mod billing;
mod device_claims;
mod evacuations;
mod evictions;
mod extremes;
mod fitting;
mod fleets;
mod grouping;
mod guarantees;
mod hosts;
mod isolation;
mod kueue;
mod limits;
mod making_room;
mod matching;
mod nominations;
mod parts;
mod properties;
mod provisioning;
mod queue_limits;
mod races;
mod records;
mod reserving;
mod restarts;
mod scale_ups;
mod scene;
mod sharing;
mod slice_choice;
mod slice_life;
mod steps;
mod stops;
mod top;
mod victims;
mod volumes;
mod workloads;

use serde_json::{Value, json};
use slicekeeper::{
    planner::{Action, WorkloadAction},
    translate::wire,
};

use self::scene::Scene;
use crate::support::{Node, Shape, Workload};

/// A time of day, such as `02:30`, on the day at whose start every scene begins.
fn at(time: &str) -> String {
    format!("2030-01-01T{time}:00Z")
}

/// A gang in the namespace that reservations serve by default.
fn member(name: &str, shape: Shape) -> Workload {
    outsider(name, shape).namespace("team")
}

fn outsider(name: &str, shape: Shape) -> Workload {
    Workload::bare_pods(name, shape).label("slicekeeper.io/gang", name)
}

fn urgent(workload: Workload) -> Workload {
    workload.pod_spec(&json!({ "priority": 1000 }))
}

/// A gang that goes through the scheduler of this name, and not through our gate.
fn scheduled_by(scheduler: &str, workload: Workload) -> Workload {
    workload.pod_spec(&json!({ "schedulerName": scheduler }))
}

/// A scene whose Jobs are workloads that we follow.
fn with_jobs(nodes: &[Node]) -> Scene {
    let mut scene = Scene::new(nodes);
    scene.has_job_controller = true;
    scene
}

/// The JobSet that these Jobs are the replicas of, with `patch` merged in.
fn job_set(replicas: &[Workload], patch: &Value) -> Value {
    let job = replicas[0].manifest().unwrap();
    let (owner, namespace) = (&job["metadata"]["ownerReferences"][0], &replicas[0].namespace);
    let workers = json!({ "name": "workers", "replicas": replicas.len(), "template": job });
    let mut set = json!({
        "metadata": { "name": owner["name"], "namespace": namespace, "uid": owner["uid"] },
        "spec": { "replicatedJobs": [workers] },
    });
    json_patch::merge(&mut set, patch);
    set
}

impl Scene {
    /// Shows a JobSet, and submits its replicas. No controller acts on a suspend of it.
    fn submit_set(&mut self, replicas: &[Workload], patch: &Value) {
        self.show::<wire::JobSet>(&job_set(replicas, patch));
        for replica in replicas {
            self.add_pods(replica, 0..replica.size);
        }
        self.pass(5);
    }

    /// The workloads that we have asked to suspend, such as `job/train`, each once.
    fn suspended(&self) -> Vec<String> {
        let title = |action: &Action| match action {
            Action::Workload { workload, action: WorkloadAction::Suspend(_), .. } => {
                Some(workload.title().to_string())
            }
            _ => None,
        };
        let titles: std::collections::BTreeSet<_> = self.asked.iter().filter_map(title).collect();
        titles.into_iter().collect()
    }

    /// Plays the Job controller: makes the pods of a Job that has been resumed.
    fn recreate(&mut self, job: &Workload) {
        assert!(self.pods_of(job).is_empty(), "{} still has pods", job.name);
        assert!(!self.job(job).unwrap().is_suspended(), "{} is suspended", job.name);
        self.submit(job);
    }

    /// A budget over all of the namespace `default` that match these labels.
    fn set_budget(&mut self, labels: &Value, allowed: usize) {
        self.show::<wire::Budget>(&json!({
            "metadata": { "name": "budget", "namespace": "default" },
            "spec": { "selector": { "matchLabels": labels } },
            "status": { "disruptionsAllowed": allowed },
        }));
    }

    /// A ResourceQuota on the number of a namespace's pods.
    fn set_pod_quota(&mut self, namespace: &str, hard: usize, used: usize) {
        let [hard, used] = [hard, used].map(|pods| json!({ "pods": pods.to_string() }));
        self.show::<wire::ResourceQuota>(&json!({
            "metadata": { "name": "few", "namespace": namespace },
            "status": { "hard": hard, "used": used },
        }));
    }
}
