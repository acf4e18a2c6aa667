//! A ResourceQuota on the number of pods in one namespace.

use crate::{
    cluster::{Cluster, Object},
    pod::Pod,
    scenario::{STORM, Second},
};

/// When an administrator removes it, so that every job can end.
const LIFTED: Second = STORM + 70;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Quota {
    pub(crate) namespace: &'static str,
    pub(crate) hard: usize,
    /// What its status says.
    pub(crate) used: usize,
}

/// How many more pods a job may create, if there is a limit.
pub(crate) fn room(cluster: &Cluster, job: usize) -> Option<usize> {
    let quota = cluster.quota.filter(|it| it.namespace == cluster.jobs[job].namespace)?;
    Some(quota.hard.saturating_sub(used(cluster, quota)))
}

/// A pod counts until it has finished or passed its grace period.
fn used(cluster: &Cluster, quota: Quota) -> usize {
    let counts = |pod: &&Pod| {
        cluster.jobs[pod.gang.0].namespace == quota.namespace
            && !pod.is_finished()
            && pod.gone_by.is_none_or(|at| cluster.now < at)
    };
    cluster.pods.values().filter(counts).count()
}

pub(crate) fn update(cluster: &mut Cluster) {
    let Some(quota) = cluster.quota else { return };
    let used = used(cluster, quota);
    if cluster.now >= LIFTED {
        cluster.log("the quota is lifted".to_owned());
        cluster.quota = None;
    } else if used == quota.used {
        return;
    } else {
        cluster.quota = Some(Quota { used, ..quota });
    }
    cluster.changed.push(Object::Quota);
}
