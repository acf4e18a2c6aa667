//! The soak's fleet, and the random workloads that compete for it.

use std::time::{Duration, Instant};

use fastrand::Rng;
use serde_json::json;

use super::promises::holds_host;
use crate::{
    support::{Cluster, Node, Object, Owner, Shape, Workload, api::path_of, nodes},
    workloads::fragile,
};

const HOST: Shape = Shape::v6e("2x2");
const POOL: Shape = Shape::v6e("4x4");
const LARGE: Shape = Shape::v6e("4x8");
/// Enough to keep a queue for every shape.
const AT_ONCE: usize = 14;

pub(super) fn fleet() -> Vec<Node> {
    let large =
        ["large0", "large1"].map(|name| nodes::sub_sliced_pool(name, LARGE, &["2x4", "4x4"]));
    [nodes::single_hosts("single", 3, HOST), nodes::pools("pool", 4, POOL), large.concat()].concat()
}

/// Runs one job on every slice of [`fleet`] at once.
pub(super) fn fill_the_fleet(cluster: &Cluster) {
    let shapes = [[HOST; 3].as_slice(), &[POOL; 4], &[LARGE; 2]].concat();
    for (index, shape) in shapes.into_iter().enumerate() {
        cluster.place(&Workload::job(&format!("last{index}"), shape));
    }
}

/// A Job, a Deployment or a JobSet, from its submission until its pods are gone.
pub(super) struct Run {
    pub(super) owner: Owner,
    pub(super) priority: i32,
    /// The topology that its pods select, which is their pool's.
    pub(super) pool_topology: &'static str,
    /// Whether the soak itself has begun to end its pods.
    pub(super) is_ending: bool,
    is_job: bool,
    work: Duration,
    whole_since: Option<Instant>,
}

pub(super) struct Load {
    pub(super) runs: Vec<Run>,
    pub(super) completed: usize,
    submitted: usize,
    rng: Rng,
}

impl Run {
    fn random(name: &str, rng: &mut Rng) -> Self {
        let (shape, pool) = match rng.u8(..10) {
            0..2 => (HOST, HOST),
            2..6 => (POOL, POOL),
            6 => (LARGE, LARGE),
            7 => (POOL, LARGE),
            _ => (Shape::v6e("2x4"), LARGE),
        };
        let priorities = [1, 1, 1, 2, 3];
        let priority = priorities[rng.usize(..priorities.len())];
        let dress = |gang: Workload| {
            if shape == pool { gang } else { gang.inside(pool.topology) }.priority(priority)
        };
        let job = |name| dress(fragile(Workload::job(name, shape)));
        let (owner, is_job) = match rng.u8(..4) {
            0 if shape != HOST => (Owner::job_set(name).replicated(&job("workers"), 2), true),
            1 => (Owner::job(dress(Workload::deployment(name, shape))), false),
            _ => (Owner::job(job(name)), true),
        };
        Self {
            owner,
            priority,
            pool_topology: pool.topology,
            is_ending: false,
            is_job,
            work: Duration::from_millis(rng.u64(500..6000)),
            whole_since: None,
        }
    }

    pub(super) fn pods<'a>(&'a self, pods: &'a [Object]) -> impl Iterator<Item = &'a Object> {
        pods.iter().filter(|pod| self.owner.gangs.iter().any(|gang| gang.owns(pod)))
    }
}

impl Load {
    pub(super) fn new(rng: Rng) -> Self {
        Self { runs: Vec::new(), completed: 0, submitted: 0, rng }
    }

    /// Ends the runs that have done their work, and while `is_open` starts another.
    pub(super) fn advance(&mut self, cluster: &Cluster, pods: &[Object], is_open: bool) {
        self.runs.retain(|run| !run.is_ending || run.pods(pods).next().is_some());
        for run in self.runs.iter_mut().filter(|run| !run.is_ending) {
            let running = run.pods(pods).filter(|pod| pod.is_live() && holds_host(pod)).count();
            let is_whole = running == run.owner.gangs.iter().map(|gang| gang.size).sum::<usize>();
            run.whole_since = is_whole.then(|| run.whole_since.unwrap_or_else(Instant::now));
            let is_done = run.whole_since.is_some_and(|since| since.elapsed() >= run.work);
            if is_done {
                run.is_ending = true;
                self.completed += 1;
                for gang in run.owner.gangs.iter().filter(|_| run.is_job) {
                    succeed(cluster, gang);
                }
                cluster.delete(&run.owner.manifest);
            }
        }
        if is_open && self.runs.len() < AT_ONCE {
            let run = Run::random(&format!("run{}", self.submitted), &mut self.rng);
            cluster.apply(&run.owner);
            self.submitted += 1;
            self.runs.push(run);
        }
    }
}

/// Like [`Cluster::finish`], for pods that may be evicted meanwhile.
fn succeed(cluster: &Cluster, gang: &Workload) {
    let success = json!({ "status": { "phase": "Succeeded" } });
    for pod in cluster.bound_pods_of(gang) {
        let path = format!("{}/status", path_of(&pod));
        if let Err(refusal) = cluster.send("PATCH", &path, &success) {
            assert!(matches!(refusal.code, 404 | 422), "{refusal:?}");
        }
    }
}
