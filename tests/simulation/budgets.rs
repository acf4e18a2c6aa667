//! Disruption budgets, which shrink without warning and recover.

use fastrand::Rng;

use crate::{
    checker::Checker,
    cluster::{Cluster, Object},
    pod::{Phase, Pod},
    scenario::{Job, STORM, Second},
};

#[derive(Clone, Copy, Debug)]
pub(crate) struct Budget {
    /// Its `disruptionsAllowed` when all is well.
    pub(crate) full: usize,
    pub(crate) allowed: usize,
    /// When that last changed.
    pub(crate) since: Second,
}

impl Budget {
    pub(crate) fn new(full: usize) -> Self {
        Self { full, allowed: full, since: 0 }
    }
}

/// Gives some jobs a budget of their own, which allows all their pods or one fewer.
pub(crate) fn random(rng: &mut Rng, jobs: &mut [Job]) -> Vec<Budget> {
    let mut budgets = Vec::new();
    for job in jobs {
        if job.gangs == 1 && rng.usize(..5) == 0 {
            job.budget = Some(budgets.len());
            budgets.push(Budget::new(job.shape.hosts - rng.usize(..2)));
        }
    }
    budgets
}

/// The budget that covers a pod. Only one that runs is covered.
pub(crate) fn covering(cluster: &Cluster, pod: &Pod) -> Option<usize> {
    cluster.jobs[pod.gang.0].budget.filter(|_| pod.is_live() && pod.phase == Phase::Running)
}

/// Takes a pod that is about to be deleted off its budget.
pub(crate) fn spend(cluster: &mut Cluster, uid: usize) {
    if let Some(budget) = covering(cluster, &cluster.pods[&uid]) {
        set(cluster, budget, cluster.budgets[budget].allowed.saturating_sub(1));
    }
}

fn set(cluster: &mut Cluster, budget: usize, allowed: usize) {
    cluster.log(format!("budget{budget} allows {allowed}"));
    cluster.budgets[budget] = Budget { allowed, since: cluster.now, ..cluster.budgets[budget] };
    cluster.changed.push(Object::Budget(budget));
}

/// A budget recovers sooner if all its jobs run whole.
pub(crate) fn vary(cluster: &mut Cluster, checker: &mut Checker, rng: &mut Rng) {
    for (budget, Budget { full, allowed, .. }) in cluster.budgets.clone().into_iter().enumerate() {
        let jobs = cluster.active.iter().map(|&job| &cluster.jobs[job]);
        let jobs = jobs.filter(|job| job.budget == Some(budget));
        let expected: usize = jobs.map(|job| job.gangs * job.shape.hosts).sum();
        let running = cluster.uids(|pod| covering(cluster, pod) == Some(budget)).len();
        let odds = if running == expected { 4 } else { 30 };
        if allowed < full && rng.usize(..odds) == 0 {
            set(cluster, budget, full);
        } else if allowed > 0 && expected > 0 && cluster.now < STORM && rng.usize(..8) == 0 {
            cluster.count("budget shrank");
            set(cluster, budget, rng.usize(..allowed));
            checker.budget_shrank(cluster, budget);
        }
    }
}
