//! Queues keep within their limits, get their guarantees, and stop preempting each other.

use std::collections::{BTreeMap, BTreeSet};

use super::{Checker, PATIENCE, holds, others_slices};
use crate::{
    cluster::{Cluster, Gang},
    fleet::{Hosts, disjoint},
    pod::Pod,
    scenario::{LAG, Manager, STARVATION, STORM, Second},
    themes::{THAW, Theme},
};

/// With nothing arriving or ending, every queue has its share this long before [`THAW`].
const QUIET: Second = 40;

#[derive(Default)]
pub(super) struct Watch {
    /// Since when a gang within its guarantee could have had these hosts.
    chances: BTreeMap<(Gang, Hosts), Second>,
}

impl Watch {
    pub(super) fn restart(&mut self) {
        self.chances.clear();
    }
}

fn size(hosts: Hosts) -> usize {
    hosts.count_ones() as usize
}

/// Each union of `count` of these sites that don't overlap.
fn unions(sites: &[Hosts], count: usize) -> Vec<Hosts> {
    let with = |(nth, site): (usize, &Hosts)| {
        let rests = unions(&sites[nth + 1..], count - 1).into_iter();
        rests.filter(|rest| rest & site == 0).map(|rest| rest | site).collect::<Vec<_>>()
    };
    if count == 0 { vec![0] } else { sites.iter().enumerate().flat_map(with).collect() }
}

impl Checker {
    fn hosts_of(&self, cluster: &Cluster, namespace: &str) -> Hosts {
        let own =
            self.slices.iter().filter(|((job, _), _)| cluster.jobs[*job].namespace == namespace);
        own.fold(0, |all, (_, slice)| all | slice)
    }

    pub(super) fn check_queue_limits(&self, cluster: &Cluster) {
        for queue in &cluster.queues {
            let (used, limit) = (size(self.hosts_of(cluster, queue.name)), queue.limit);
            assert!(
                limit.is_none_or(|it| used <= it),
                "{} has {used} hosts, past its limit",
                queue.name
            );
        }
    }

    /// All the hosts that the planner may be counting as a queue's, apart from this gang's.
    fn hosts_at_most(&self, cluster: &Cluster, gang: Gang) -> usize {
        let namespace = cluster.jobs[gang.0].namespace;
        let is_own = |job: usize| cluster.jobs[job].namespace == namespace;
        let pods = cluster.pods.values().filter(|pod| is_own(pod.gang.0));
        let held = holds(cluster).into_iter().filter(|((job, _), _)| is_own(*job));
        let kept = (0..cluster.jobs.len())
            .filter(|&job| is_own(job))
            .map(|job| self.restarts.kept_for(job));
        let hosts =
            pods.filter_map(|pod| cluster.slice_of(pod)).chain(held.map(|it| it.1)).chain(kept);
        size(hosts.fold(0, |all, hosts| all | hosts))
    }

    /// Whether a gang's queue may have no room for this many slices.
    pub(super) fn may_be_limited(&self, cluster: &Cluster, gang: Gang, slices: usize) -> bool {
        let job = &cluster.jobs[gang.0];
        let limit = cluster.queue_of(gang.0).and_then(|queue| queue.limit);
        // Room under the limit is kept for its other gangs that have waited long, or are owed it.
        let is_peer = |pod: &&Pod| {
            pod.gang != gang
                && pod.is_waiting()
                && cluster.jobs[pod.gang.0].namespace == job.namespace
        };
        let is_owed = cluster.queue_of(gang.0).is_some_and(|queue| queue.guaranteed > 0);
        let peers = cluster
            .pods
            .values()
            .filter(is_peer)
            .filter(|pod| is_owed || pod.created + STARVATION <= cluster.now);
        let peers: BTreeSet<_> =
            peers.map(|pod| pod.gang).filter(|it| !self.slices.contains_key(it)).collect();
        let kept: usize = peers
            .iter()
            .map(|it| self.needs_at_most(cluster, *it) * cluster.jobs[it.0].shape.hosts)
            .sum();
        limit.is_some_and(|it| {
            self.hosts_at_most(cluster, gang) + kept + slices * job.shape.hosts > it
        })
    }

    pub(super) fn check_guarantees(
        &mut self,
        cluster: &mut Cluster,
        waiters: &BTreeMap<Gang, Second>,
    ) {
        let (now, mut chances) = (cluster.now, BTreeMap::new());
        for &gang in waiters.keys().filter(|gang| !self.slices.contains_key(gang)) {
            for hosts in self.reclaimable(cluster, gang, waiters) {
                let since = self.sharing.chances.get(&(gang, hosts)).copied().unwrap_or(now);
                let min_run = cluster.queues.iter().map(|queue| queue.min_run).max().unwrap_or(0);
                assert!(
                    now <= since + min_run + PATIENCE,
                    "gang {gang:?} is within its guarantee, and could have had {hosts:#b} since {since}s"
                );
                chances.insert((gang, hosts), since);
            }
        }
        self.sharing.chances = chances;
    }

    /// Every choice of hosts that a gang within its guarantee could take back, `minRun` aside.
    fn reclaimable(
        &self,
        cluster: &Cluster,
        gang: Gang,
        waiters: &BTreeMap<Gang, Second>,
    ) -> Vec<Hosts> {
        let job = &cluster.jobs[gang.0];
        let fits = |gang: Gang, held: usize, slices: usize| {
            let need = slices * cluster.jobs[gang.0].shape.hosts;
            cluster.queue_of(gang.0).is_some_and(|queue| held + need <= queue.guaranteed)
        };
        let slices = self.needs_at_most(cluster, gang);
        let is_placed = cluster
            .pods
            .values()
            .any(|pod| pod.gang.0 == gang.0 && cluster.destination(pod).is_some());
        let is_booked = cluster.reservation.as_ref().is_some_and(|it| it.is_in_force(cluster.now));
        if !job.preempts
            || !fits(gang, self.hosts_at_most(cluster, gang), slices)
            || (is_placed && job.slices_at_once() > 1)
            || is_booked
            || self.may_be_limited(cluster, gang, slices)
            || self.last_fault.is_some()
            || job.provisioning.is_some()
            || holds(cluster).iter().any(|((holder, _), _)| *holder == gang.0)
        {
            return Vec::new();
        }
        // Others within their guarantees may be ahead of it, and have room kept.
        let rivals = waiters.keys().filter(|&&other| {
            other != gang
                && fits(other, size(self.hosts_of(cluster, cluster.jobs[other.0].namespace)), 1)
        });
        let contested = rivals.flat_map(|other| cluster.fleet.sites(cluster.jobs[other.0].shape));
        let live = self.slices.values().fold(0, |all, slice| all | slice);
        let leaving = cluster.pods.values().filter_map(|pod| cluster.slice_of(pod));
        let barred = contested
            .chain(holds(cluster).into_iter().map(|(_, hosts)| hosts))
            .chain(leaving.chain([self.restarts.kept_from(gang.0)]).map(|hosts| hosts & !live))
            .fold(
                cluster.fleet.broken() | others_slices(cluster) | cluster.filled(|_| true),
                |all, it| all | it,
            );
        let sites: Vec<_> =
            cluster.fleet.sites(job.shape).filter(|site| site & barred == 0).collect();
        // A cube has too many ways to hold several small slices.
        let sites = if slices > 1 { disjoint(sites.into_iter().take(12)) } else { sites };
        let mut choices = unions(&sites, slices);
        choices.retain(|hosts| hosts & live != 0 && self.may_all_go(cluster, gang.0, *hosts));
        choices
    }

    /// Whether all on these hosts could go one after another, each from a queue above its guarantee.
    fn may_all_go(&self, cluster: &Cluster, claimant: usize, hosts: Hosts) -> bool {
        let victims: Vec<_> =
            self.slices.iter().filter(|(_, slice)| *slice & hosts != 0).map(|it| *it.0).collect();
        // What a namespace loses but for its largest loss, if the jobs of these managers go whole.
        let before_last = |namespace: &str, whole: &[Manager]| {
            let mut losses = BTreeMap::<_, usize>::new();
            for (&(job, gang), slice) in &self.slices {
                let part = |gang| (!whole.contains(&cluster.jobs[job].manager)).then_some(gang);
                if cluster.jobs[job].namespace == namespace
                    && victims.iter().any(|it| it.0 == job && part(it.1) == part(gang))
                {
                    *losses.entry((job, part(gang))).or_default() += size(*slice);
                }
            }
            losses.values().sum::<usize>() - losses.values().max().unwrap_or(&0)
        };
        victims.iter().all(|&(victim, _)| {
            let (job, Some(queue)) = (&cluster.jobs[victim], cluster.queue_of(victim)) else {
                return false;
            };
            // A synced Job goes gang by gang once its suspend has been undone.
            let before_last = before_last(job.namespace, &[Manager::Usual])
                .max(before_last(job.namespace, &[Manager::Usual, Manager::Synced]));
            let is_settled = cluster
                .pods
                .values()
                .filter(|pod| pod.gang.0 == victim)
                .all(|pod| pod.is_live() && pod.bound.is_some());
            job.namespace != cluster.jobs[claimant].namespace
                && job.budget.is_none()
                && is_settled
                && size(self.hosts_of(cluster, job.namespace)) > queue.guaranteed + before_last
        })
    }

    /// Judges a preemption that has just been carried out.
    pub(super) fn check_preemption(cluster: &mut Cluster, victim: Gang, preemptor: Gang) {
        let now = cluster.now;
        // Recent use can reorder the queues at any time, so a gang can be a victim for the first time.
        let began = |pod: &Pod| pod.bound.filter(|_| pod.gang == victim).map(|(_, at)| at);
        let is_settled = cluster.pods.values().filter_map(began).any(|at| at <= STORM);
        assert!(
            cluster.theme != Theme::Deadlock || !(THAW - QUIET..THAW).contains(&now) || is_settled,
            "gang {preemptor:?} preempts {victim:?}, long after the last arrival"
        );
        let (theirs, own) = (&cluster.jobs[victim.0], &cluster.jobs[preemptor.0]);
        if cluster.reservation.as_ref().is_some_and(|it| it.lends && it.serves(own)) {
            return cluster.count("preempted for a reservation that lends");
        } else if cluster.queues.is_empty() || theirs.namespace == own.namespace {
            return;
        }
        // It can't have had a slice before it arrived.
        let min_run = cluster.queue_of(victim.0).map_or(600, |queue| queue.min_run);
        let is_going = cluster
            .workloads
            .get(&victim.0)
            .is_some_and(|it| it.suspension.is_some() || it.mark.is_some() || it.was_requeued);
        assert!(
            theirs.arrives + min_run <= now + LAG || is_going,
            "gang {victim:?} is preempted by another queue within its minRun"
        );
        cluster.count("preempted by another queue");
    }
}
