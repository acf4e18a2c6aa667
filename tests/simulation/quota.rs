//! A `ResourceQuota` on the number of pods in one namespace.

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

/// Whether the quota keeps one of a job's gangs from having the pods that it needs in order to start.
pub(crate) fn holds_back(cluster: &Cluster, job: usize) -> bool {
    room(cluster, job).is_some_and(|room| {
        let lacks = |gang: usize| {
            let pods = cluster.pods.values().filter(|pod| pod.gang == (job, gang) && pod.is_live());
            let done = cluster.completed.iter().filter(|(of, _)| *of == (job, gang));
            cluster.jobs[job].shape.hosts.saturating_sub(pods.count() + done.count())
        };
        let (gangs, together) = (cluster.jobs[job].gangs, cluster.jobs[job].slices_at_once());
        room < (0..together).map(lacks).sum() || (together..gangs).any(|gang| room < lacks(gang))
    })
}

/// The same, of all its gangs.
pub(crate) fn holds_back_all(cluster: &Cluster, job: usize) -> bool {
    room(cluster, job).is_some_and(|room| {
        let own = cluster.pods.values().filter(|pod| pod.gang.0 == job && pod.is_live()).count();
        let done = cluster.completed.iter().filter(|(gang, _)| gang.0 == job).count();
        own + done + room < cluster.jobs[job].shape.hosts
    })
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
    cluster.changed.push(Object::Quota(quota.namespace));
}
