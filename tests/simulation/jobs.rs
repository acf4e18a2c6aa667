//! The workload controllers and kubelets: they create, run, replace and remove pods.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;

use crate::{
    cluster::{Cluster, Gang, Object, Phase, Pod},
    scenario::{Manager, Mode, Second},
    themes::{THAW, Theme},
    workloads::Workload,
};

#[derive(Default)]
pub(crate) struct Jobs {
    /// How long each gang has run whole.
    progress: BTreeMap<Gang, Second>,
    /// The members that have completed.
    completed: BTreeSet<(Gang, usize)>,
}

impl Jobs {
    /// One second of every job's life.
    pub(crate) fn advance(&mut self, cluster: &mut Cluster, rng: &mut Rng) {
        let now = cluster.now;
        for job in (0..cluster.jobs.len())
            .filter(|&job| cluster.jobs[job].arrives == now)
            .collect::<Vec<_>>()
        {
            cluster.log(format!("job{job} arrives"));
            cluster.active.insert(job, cluster.jobs[job].budget);
            if cluster.jobs[job].manager != Manager::Foreign {
                cluster.workloads.insert(job, Workload::new(now));
            }
            cluster.changed.extend(Object::of_job(job));
        }
        for uid in cluster.uids(|pod| pod.gone_by.is_some_and(|gone| gone <= now)) {
            cluster.remove_pod(uid);
        }
        let is_out_of_time = |pod: &Pod| {
            pod.bound
                .zip(pod.active_deadline)
                .is_some_and(|((_, since), limit)| since + limit <= now)
        };
        for uid in cluster.uids(|pod| !pod.is_finished() && is_out_of_time(pod)) {
            cluster.count("max-run passed");
            cluster.edit_pod(uid, |pod| pod.phase = Phase::Failed);
        }
        for job in cluster.active.keys().copied().collect::<Vec<_>>() {
            (0..cluster.jobs[job].gangs).for_each(|gang| self.run_gang(cluster, (job, gang), rng));
            let members = cluster.jobs[job].gangs * cluster.jobs[job].shape.hosts;
            if self.completed.iter().filter(|((of, _), _)| *of == job).count() == members {
                end(cluster, job, "completes");
            }
        }
    }

    fn run_gang(&mut self, cluster: &mut Cluster, gang: Gang, rng: &mut Rng) {
        let job = cluster.jobs[gang.0].clone();
        let running = cluster.uids(|pod| pod.gang == gang && pod.is_live() && pod.bound.is_some());
        let is_frozen = cluster.theme == Theme::Deadlock && cluster.now < THAW;
        let progress = self.progress.entry(gang).or_default();
        *progress += Second::from(running.len() == job.shape.hosts && !is_frozen);
        // Members finish at different times.
        for uid in running.into_iter().filter(|_| *progress >= job.work && rng.usize(..4) > 0) {
            cluster.edit_pod(uid, |pod| pod.phase = Phase::Succeeded);
            self.completed.insert((gang, cluster.pods[&uid].rank));
        }
    }

    pub(crate) fn forget_completions(&mut self, job: usize) {
        self.completed.retain(|((of, _), _)| *of != job);
    }

    /// The members that have no pod, and that their controller would create now.
    pub(crate) fn missing(&self, cluster: &Cluster) -> Vec<(Gang, usize)> {
        let live = cluster.pods.values().filter(|pod| pod.is_live());
        let present: BTreeMap<_, _> =
            live.map(|pod| ((pod.gang, pod.rank), pod.bound.is_some())).collect();
        let mut missing = Vec::new();
        let wants_pods =
            |job: &&usize| cluster.workloads.get(job).is_none_or(|it| it.wants_pods(cluster.now));
        for &number in cluster.active.keys().filter(wants_pods) {
            let job = &cluster.jobs[number];
            for gang in (0..job.gangs).map(|gang| (number, gang)) {
                let is_led = !job.leader_first
                    || present.get(&(gang, 0)) == Some(&true)
                    || self.completed.contains(&(gang, 0));
                let members =
                    (0..if is_led { job.shape.hosts } else { 1 }).map(|rank| (gang, rank));
                missing.extend(members.filter(|member| {
                    !present.contains_key(member) && !self.completed.contains(member)
                }));
            }
        }
        missing
    }
}

pub(crate) fn create(cluster: &mut Cluster, (gang, rank): (Gang, usize)) {
    let uid = cluster.new_uid();
    let pod = Pod {
        gang,
        rank,
        attempt: cluster.workloads.get(&gang.0).map_or(0, |workload| workload.attempt),
        created: cluster.now,
        phase: Phase::Pending,
        gated: cluster.mode == Mode::Gates,
        is_scout: false,
        pin: None,
        assumed: None,
        bound: None,
        gone_by: None,
        unschedulable: false,
        active_deadline: cluster.jobs[gang.0].max_run,
        annotations: BTreeMap::new(),
        holds: Vec::new(),
    };
    cluster.log(format!("pod {uid} is created for {gang:?}/{rank}"));
    cluster.pods.insert(uid, pod);
    cluster.changed.push(Object::Pod(uid));
}

/// Ends a job and deletes its pods.
pub(crate) fn end(cluster: &mut Cluster, job: usize, how: &str) {
    if cluster.active.remove(&job).is_some() {
        cluster.log(format!("job{job} {how}"));
        cluster.workloads.remove(&job);
        cluster.changed.extend(Object::of_job(job));
        cluster.uids(|pod| pod.gang.0 == job).into_iter().for_each(|uid| cluster.delete_pod(uid));
    }
}
