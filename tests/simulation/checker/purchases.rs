//! No gang waits while it could be provisioned, no slice is bought without a gang that lacked one,
//! and no slice that is held is scaled down.

use std::collections::BTreeMap;

use super::{Checker, PATIENCE, holds};
use crate::{
    cluster::Cluster,
    fleet::{Hosts, disjoint},
    pod::Pod,
    quota,
    scenario::{LAG, Second},
};

#[derive(Default)]
pub(super) struct Watch {
    /// By job and number of slices: when it last waited while lacking so many.
    lacked: BTreeMap<(usize, usize), Second>,
    /// By job and UID: when each single-host pod last waited.
    waited: BTreeMap<(usize, usize), Second>,
    /// Since when each job has lacked a slice, and had no request.
    unasked: BTreeMap<usize, Second>,
    /// When each job last had a request.
    asked: BTreeMap<usize, Second>,
    /// By job: its failed requests, and when it must ask again.
    failures: BTreeMap<usize, (u32, Second)>,
}

impl Watch {
    pub(super) fn has_asked(&self, job: usize) -> bool {
        self.asked.contains_key(&job)
    }

    /// The most slices that a job has lacked in this long.
    fn lack(&self, job: usize, since: Second) -> usize {
        let spells = self.lacked.range((job, 0)..(job + 1, 0));
        // A late view can show a single-host pod that has died beside its replacement.
        let pods = self.waited.range((job, 0)..(job + 1, 0)).filter(|(_, at)| since <= **at);
        let slices = spells.filter(|(_, at)| since <= **at).map(|((_, slices), _)| *slices);
        slices.fold(pods.count(), usize::max)
    }
}

impl Checker {
    pub(super) fn note_lacks(&mut self, cluster: &Cluster) {
        let is_buying = |(_, pod): &(_, &Pod)| cluster.settings.provisions && pod.is_waiting();
        for (&uid, &Pod { gang: (job, _), .. }) in cluster.pods.iter().filter(is_buying) {
            if cluster.jobs[job].shape.hosts == 1 {
                self.purchases.waited.insert((job, uid), cluster.now);
            }
            let placed = self.slices.keys().filter(|(of, _)| *of == job).count();
            self.purchases.lacked.insert((job, cluster.jobs[job].gangs - placed), cluster.now);
        }
    }

    pub(crate) fn asked(&mut self, cluster: &Cluster, job: usize) {
        self.purchases.asked.insert(job, cluster.now);
        let open = cluster.requests.values().filter(|it| it.job == job && it.answer.is_none());
        let (open, lacked) = (open.count(), self.purchases.lack(job, cluster.now - 4 * LAG));
        assert!(open <= lacked, "job{job} lacks {lacked} slices, and asks for {open}");
    }

    pub(crate) fn buying(&self, cluster: &Cluster, job: usize) {
        let lacked = self.purchases.lack(job, cluster.now - PATIENCE);
        assert!(lacked > 0, "a slice is bought for job{job}, which lacks none");
    }

    pub(crate) fn request_failed(&mut self, cluster: &Cluster, job: usize) {
        let (failures, due) = self.purchases.failures.entry(job).or_default();
        *due = cluster.now + (10 << (*failures).min(9));
        *failures += 1;
    }

    pub(crate) fn removing(&mut self, cluster: &Cluster, pool: Hosts) {
        assert!(
            pool & (self.restarts.owed_hosts() | self.causes.held_for(cluster, PATIENCE)) == 0,
            "{pool:#b} is held, and is scaled down"
        );
        self.fault(cluster, pool);
    }

    pub(super) fn check_requests(&mut self, cluster: &Cluster) {
        let now = cluster.now;
        self.purchases.asked.extend(cluster.requests.values().map(|request| (request.job, now)));
        let jobs = cluster
            .active
            .iter()
            .filter(|&&job| cluster.settings.provisions && self.should_ask(cluster, job));
        let since = |&job: &usize| (job, self.purchases.unasked.get(&job).copied().unwrap_or(now));
        self.purchases.unasked = jobs.map(since).collect();
        for (job, since) in &self.purchases.unasked {
            assert!(
                now <= since + PATIENCE,
                "job{job} has lacked a slice since {since}s, and asks for none"
            );
        }
    }

    fn should_ask(&self, cluster: &Cluster, number: usize) -> bool {
        let (job, now) = (&cluster.jobs[number], cluster.now);
        let is_homeless = |pod: &Pod| {
            pod.gang.0 == number
                && pod.is_waiting()
                && cluster
                    .pods
                    .values()
                    .all(|it| it.gang != pod.gang || cluster.destination(it).is_none())
        };
        // A set that stays incomplete is let go for a while.
        let pause =
            if job.slices_at_once() > 1 { 2 * cluster.settings.incomplete_after } else { 0 };
        let live = cluster.pods.values().filter(|pod| pod.is_live()).filter_map(Pod::host);
        let barred = live.fold(cluster.fleet.broken(), |all, host| all | 1 << host);
        let has_begun = self.started.iter().any(|(of, _)| *of == number);
        cluster.pods.values().any(is_homeless)
            && !quota::holds_back(cluster, number)
            && self.purchases.asked.get(&number).is_none_or(|at| at + pause < now)
            && self.purchases.failures.get(&number).is_none_or(|(_, due)| *due < now)
            && holds(cluster).iter().all(|((holder, _), _)| *holder != number)
            && disjoint(cluster.fleet.sites(job.shape).filter(|site| site & barred == 0)).len()
                < if has_begun { 1 } else { job.slices_at_once() }
    }
}
