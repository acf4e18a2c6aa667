//! Pods without TPUs that leave too little of a host's CPU or memory for a worker.

use fastrand::Rng;

use crate::{
    cluster::{Cluster, Object},
    fleet::Hosts,
    scenario::{Job, STORM, Second},
};

#[derive(Clone, Copy, Debug)]
pub(crate) enum Resource {
    Cpu,
    Memory,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Filler {
    pub(crate) host: usize,
    pub(crate) fills: Resource,
    pub(crate) priority: i32,
    leaves: Second,
}

impl Filler {
    /// Whether kube-scheduler would preempt it for a pod of this job.
    pub(crate) fn yields_to(&self, job: &Job) -> bool {
        job.preempts && self.priority < job.priority
    }
}

/// Lets fillers come and go, and returns the host that one has just taken, if any.
pub(crate) fn advance(cluster: &mut Cluster, rng: &mut Rng) -> Hosts {
    let due = cluster.fillers.iter().filter(|(_, filler)| filler.leaves <= cluster.now);
    for uid in due.map(|(uid, _)| *uid).collect::<Vec<_>>() {
        remove(cluster, uid, "ends");
    }
    if !cluster.settings.has_fillers || cluster.now >= STORM || rng.usize(..5) > 0 {
        return 0;
    }
    // Its scheduler knows nothing of claims and pins.
    let host = rng.usize(..cluster.fleet.hosts.len());
    if (cluster.unavailable() | cluster.filled(|_| true)) >> host & 1 == 1 {
        return 0;
    }
    let filler = Filler {
        host,
        fills: [Resource::Cpu, Resource::Memory][rng.usize(..2)],
        priority: [-10, -10, 0, 10, 30][rng.usize(..5)],
        leaves: cluster.now + rng.i64(5..60),
    };
    let uid = cluster.new_uid();
    cluster.log(format!("pod {uid} is a {filler:?}"));
    cluster.count("host filled");
    cluster.fillers.insert(uid, filler);
    cluster.changed.push(Object::Filler(uid));
    1 << host
}

pub(crate) fn remove(cluster: &mut Cluster, uid: usize, how: &str) {
    cluster.log(format!("filler {uid} {how}"));
    cluster.fillers.remove(&uid);
    cluster.changed.push(Object::Filler(uid));
}
