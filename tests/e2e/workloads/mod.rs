//! A workload outlives its pods: it keeps its slices and its place, and is requeued, not killed.
//!
//! These run under the controllers of JobSet, LeaderWorkerSet and Kueue, real or stood in for.

mod lingering;
mod maintenance;
mod moves;
mod neighbours;
mod obstacles;
mod parts;
mod quotas;
mod releases;
mod requeues;
pub(super) mod restarts;
mod rollouts;
mod smallest_part;
mod victims;

use serde_json::{Value, json};

use crate::support::{
    Cluster, Controller, Mode, Owner, Run, Shape, SliceController, Workload, controllers::QUEUE,
    nodes, stays, wait_until,
};

/// Two hosts.
pub(super) const SHAPE: Shape = Shape::v5p("2x2x2");
/// Two hosts of a cube.
const DYNAMIC: Shape = Shape::tpu7x("2x2x2");
pub(super) const HOST: Shape = Shape::v5p("2x2x1");
pub(super) const DAY: u64 = 24 * 60 * 60;

pub(super) const JOB_SET: &[Controller] = &[Controller::JobSet];

/// A cluster with this many slices, called `pool0`, `pool1` and so on.
fn start(mode: Mode, controllers: &[Controller], slices: usize, flags: &[&str]) -> Cluster {
    let mut cluster = Cluster::with_controllers(controllers);
    cluster.add_nodes(nodes::pools("pool", slices, SHAPE));
    cluster.serve(mode, flags);
    cluster
}

/// A cluster with JobSet and one cube.
fn start_dynamic(mode: Mode, flags: &[&str]) -> (Cluster, SliceController) {
    let mut cluster = Cluster::with_controllers(JOB_SET);
    let gke = SliceController::start(&cluster);
    cluster.add_nodes(nodes::cubes("b", 1));
    cluster.serve(mode, flags);
    (cluster, gke)
}

/// A Job that fails with its first pod. In a JobSet it also restarts with no back-off.
pub(super) fn fragile(job: Workload) -> Workload {
    job.patch(&json!({ "spec": { "backoffLimit": 0 } }))
}

pub(super) fn job(name: &str) -> Workload {
    fragile(Workload::job(name, SHAPE))
}

fn urgent(name: &str) -> Workload {
    job(name).priority(100)
}

/// Hands a Job to Kueue.
pub(super) fn queued(job: Workload) -> Workload {
    let labels = json!({ "kueue.x-k8s.io/queue-name": QUEUE });
    job.patch(&json!({ "metadata": { "labels": labels }, "spec": { "suspend": true } }))
}

/// A JobSet that has no restart to spend, as xpk makes it.
pub(super) fn job_set(name: &str, replicas: usize) -> Owner {
    Owner::job_set(name).replicated(&job("workers"), replicas).spec(&max_restarts(0))
}

pub(super) fn max_restarts(count: usize) -> Value {
    json!({ "failurePolicy": { "maxRestarts": count } })
}

/// Answers every failure with one action.
pub(super) fn failure_policy(action: &str) -> Value {
    json!({ "failurePolicy": { "maxRestarts": 3, "rules": [{ "name": "all", "action": action }] } })
}

fn run_all<const N: usize>(cluster: &Cluster, owners: &[Owner; N]) -> [Run; N] {
    for owner in owners {
        cluster.apply(owner);
    }
    owners.each_ref().map(|owner| cluster.wait_run(owner))
}

pub(super) fn is_bound(cluster: &Cluster, gang: &Workload) -> bool {
    !cluster.bound_pods_of(gang).is_empty()
}

/// Waits until slicekeeper has answered a gang: a pod of it is bound, or is told why not.
#[track_caller]
pub(super) fn wait_answered(cluster: &Cluster, gang: &Workload) {
    wait_until(&format!("{} to be placed or told to wait", gang.name), || {
        let is_told = |pod| !cluster.messages(pod, "WaitingForSlice").is_empty();
        cluster.pods_of(gang).iter().any(|pod| pod.host().is_some() || is_told(pod))
    });
}

/// Waits for an event on the Job or the JobSet itself.
#[track_caller]
fn wait_event(cluster: &Cluster, owner: &Owner, reason: &str) {
    let stored = cluster.stored(owner);
    wait_until(&format!("a {reason} event on {}", owner.name), || {
        !cluster.messages(&stored, reason).is_empty()
    });
}

/// Checks that no pod of a Job or a JobSet has counted as failed, and that it has not restarted.
#[track_caller]
pub(super) fn assert_unharmed(cluster: &Cluster, owner: &Owner) {
    let stored = cluster.stored(owner);
    assert!(!stored.is("Failed"), "{} failed for good", owner.name);
    assert_eq!(stored.number("/status/restarts"), 0, "{} spent a restart", owner.name);
    for job in cluster.jobs_of(owner) {
        assert_eq!(job.number("/status/failed"), 0, "{} spent retries", job.name());
    }
}

/// Waits until all pods of a run have been replaced, at no cost to their owner.
#[track_caller]
pub(super) fn wait_requeued(cluster: &Cluster, owner: &Owner, before: &Run) {
    wait_until(&format!("{} to be requeued", owner.name), || {
        assert_unharmed(cluster, owner);
        let pods = cluster.uids_of(&owner.gangs);
        pods.len() == before.pods.len() && pods.is_disjoint(&before.pods)
    });
    assert!(!cluster.stored(owner).is_suspended());
}

/// Checks that these runs go on, with the same pods, for two rounds of decisions.
#[track_caller]
pub(super) fn assert_untouched(cluster: &Cluster, runs: &[(&Owner, &Run)]) {
    stays("no running pod is touched", 2, || {
        runs.iter().all(|(owner, run)| cluster.uids_of(&owner.gangs) == run.pods)
    });
    assert!(runs.iter().all(|(owner, _)| !cluster.stored(owner).is_suspended()));
}

/// Waits until every pod of a gang is terminating.
#[track_caller]
pub(super) fn wait_stopping(cluster: &Cluster, gang: &Workload) {
    wait_until(&format!("{} to be stopped", gang.name), || {
        cluster.all_pods_of(gang).iter().filter(|pod| pod.is_terminating()).count() == gang.size
    });
}

pub(super) fn explain(cluster: &Cluster, arguments: &str) -> String {
    cluster.words(&format!("explain {arguments}"))
}
