//! A gang waits only when nothing fits, or a stated rule holds the room.
//!
//! This tries every site of the gang's shape, by brute force.

use std::{cmp::Reverse, collections::BTreeMap};

use super::{Checker, PATIENCE, holds, in_the_way, others_slices};
use crate::{
    cluster::{Cluster, Gang},
    fleet::{Hosts, disjoint},
    quota,
    scenario::{STARVATION, Second},
};

#[derive(Default)]
pub(super) struct Watch {
    /// Since when a gang could have had a site.
    chances: BTreeMap<(Gang, Hosts), Second>,
    /// Since when a gang has had a waiting pod and a host for it in its own slice.
    vacancies: BTreeMap<Gang, Second>,
}

impl Watch {
    /// Claims that nothing recorded are made again, and their clocks with them.
    pub(super) fn restart(&mut self) {
        *self = Self::default();
    }
}

/// The gangs that have a waiting pod, and when the oldest was created.
pub(super) fn waiters(cluster: &Cluster) -> BTreeMap<Gang, Second> {
    let mut waiters = BTreeMap::new();
    for pod in cluster.pods.values().filter(|pod| pod.is_waiting()) {
        waiters.entry(pod.gang).or_insert(pod.created);
    }
    waiters
}

/// The hosts that are down or closed, or that lack the CPU or memory for this gang even after preemption.
pub(super) fn unfit(cluster: &Cluster, (job, _): Gang) -> Hosts {
    cluster.fleet.broken()
        | cluster.fleet.closed()
        | cluster.filled(|filler| !filler.yields_to(&cluster.jobs[job]))
}

/// Whether a workload's slice is held for another, while its budget holds the suspend back.
fn is_spared_by_budget(cluster: &Cluster, (job, _): Gang, slice: Hosts) -> bool {
    cluster.workloads.contains_key(&job)
        && cluster.jobs[job]
            .budget
            .map(|it| cluster.budgets[it])
            .is_some_and(|it| it.allowed < it.full)
        && holds(cluster).iter().any(|((holder, _), hosts)| *holder != job && hosts & slice != 0)
}

impl Checker {
    pub(super) fn check_waiting(&mut self, cluster: &mut Cluster) {
        let now = cluster.now;
        let waiters = waiters(cluster);
        let (mut chances, mut vacancies) = (BTreeMap::new(), BTreeMap::new());
        for &gang in waiters.keys() {
            if let Some(slice) = self.slices.get(&gang) {
                let has_failed =
                    cluster.slices.values().any(|it| it.hosts == *slice && it.reason != "ACTIVE");
                if slice & !cluster.occupied() & !unfit(cluster, gang) != 0
                    && !has_failed
                    && !is_spared_by_budget(cluster, gang, *slice)
                    && !self.evictions.is_being_evicted(cluster, gang)
                {
                    let since = self.waiting.vacancies.get(&gang).copied().unwrap_or(now);
                    assert!(
                        now - since <= PATIENCE,
                        "gang {gang:?} has had room in its own slice since {since}s"
                    );
                    vacancies.insert(gang, since);
                }
                continue;
            }
            for site in self.chances(cluster, gang, &waiters) {
                let since = self.waiting.chances.get(&(gang, site)).copied().unwrap_or(now);
                assert!(
                    now - since <= PATIENCE,
                    "gang {gang:?} waits, and {site:#b} has been free since {since}s"
                );
                chances.insert((gang, site), since);
            }
        }
        self.waiting = Watch { chances, vacancies };
        self.check_preemptors(cluster, &waiters);
        self.check_backfill(cluster, &waiters);
    }

    /// The slices that a gang needs at once: those of its replicas that have not started.
    fn needs(&self, cluster: &Cluster, (job, gang): Gang) -> usize {
        let unstarted = (0..cluster.jobs[job].slices_at_once())
            .filter(|&gang| !self.started.contains(&(job, gang)));
        if self.started.contains(&(job, gang)) { 1 } else { unstarted.count().max(1) }
    }

    /// Replicas that have all lost their slices may start together again.
    pub(super) fn needs_at_most(&self, cluster: &Cluster, gang: Gang) -> usize {
        let is_running = self.slices.keys().any(|(job, _)| *job == gang.0);
        if is_running { self.needs(cluster, gang) } else { cluster.jobs[gang.0].slices_at_once() }
    }

    /// The sites that a gang may take now.
    pub(super) fn chances(
        &self,
        cluster: &mut Cluster,
        gang: Gang,
        waiters: &BTreeMap<Gang, Second>,
    ) -> Vec<Hosts> {
        let job = cluster.jobs[gang.0].clone();
        let holds = holds(cluster);
        let own: Vec<_> = cluster.stop_with(gang).collect();
        let is_leaving = cluster.pods.values().any(|pod| {
            own.contains(&pod.gang)
                && cluster.destination(pod).is_some()
                && (pod.gang == gang || !pod.is_live())
        });
        let is_backing_off = cluster.fleet.is_dynamic && self.is_shaken(cluster);
        // A preemptor whose victims have yet to leave is as free as any to take another slice.
        let is_served = holds.iter().any(|(holder, hosts)| {
            *holder == gang && in_the_way(cluster, gang.0, *hosts).next().is_none()
        });
        // An elastic replica joins once those that its JobSet can't do without have begun.
        let is_early = job.min_slices.is_some_and(|fewest| {
            gang.1 >= fewest && !self.slices.keys().any(|it| it.0 == gang.0 && it.1 < fewest)
        });
        if is_leaving
            || is_early
            || is_backing_off
            || is_served
            || quota::holds_back(cluster, gang.0)
        {
            return Vec::new();
        }

        // A slice is taken while any pod is on it, and so are the hosts of a Slice.
        let placed = cluster.pods.values().filter_map(|pod| cluster.slice_of(pod));
        let taken = placed
            .chain(holds.iter().map(|(_, hosts)| *hosts))
            .fold(cluster.occupied(), |all, hosts| all | hosts);
        let (others, broken) = (others_slices(cluster), cluster.fleet.broken());
        let sound = |shape| -> Vec<Hosts> {
            let sites = cluster.fleet.sites(shape);
            sites
                .filter(|site| site & broken == 0 && (site & others == 0 || *site == others))
                .collect()
        };
        let mut free = sound(job.shape);
        let barred = taken | unfit(cluster, gang);
        free.retain(|site| site & barred == 0);
        if !free.is_empty() && self.may_be_limited(cluster, gang, self.needs_at_most(cluster, gang))
        {
            cluster.count("room refused by a limit");
            return Vec::new();
        }

        let order = |gang: Gang| (Reverse(cluster.jobs[gang.0].priority), waiters[&gang]);
        // A workload keeps its age through restarts and requeues.
        let best_order = |gang: Gang| {
            let job = &cluster.jobs[gang.0];
            let is_workload = cluster.workloads.contains_key(&gang.0);
            if is_workload { (Reverse(job.priority), job.arrives) } else { order(gang) }
        };
        let starving = waiters.keys().filter(|&&other| {
            // Between queues, guarantees and recent use give the order.
            let (is_shared, is_peer) =
                (!cluster.queues.is_empty(), cluster.jobs[other.0].namespace == job.namespace);
            let is_owed = cluster.queue_of(other.0).is_some_and(|queue| queue.guaranteed > 0);
            let has_lent = cluster
                .reservation
                .as_ref()
                .is_some_and(|it| it.lends && it.serves(&cluster.jobs[other.0]));
            other.0 != gang.0
                && (best_order(other) <= order(gang)
                    || (is_shared && !is_peer)
                    || is_owed
                    || has_lent)
                && (waiters[&other] + STARVATION <= cluster.now || is_owed || has_lent)
                && !self.slices.contains_key(&other)
        });
        let kept: Hosts = starving
            .map(|&other| (self.needs(cluster, other), sound(cluster.jobs[other.0].shape)))
            .filter(|(needs, sites)| disjoint(sites.iter().copied()).len() >= *needs)
            .flat_map(|(_, sites)| sites)
            .fold(0, |all, site| all | site);
        let buyers = cluster.requests.values().filter(|request| request.job != gang.0);
        let earmarked =
            buyers.fold(0, |all, it| all | cluster.fleet.selected(cluster.jobs[it.job].shape));
        free.retain(|site| site & earmarked == 0);
        let is_kept = |site: &Hosts| site & kept != 0;
        let restarting = self.restarts.kept_from(gang.0);
        let awaits_restart = |site: &Hosts| site & restarting != 0;
        let is_booked = |site: &Hosts| self.is_booked(cluster, gang, *site, taken | restarting);
        let rules = [
            ("room kept against starvation", free.iter().any(is_kept)),
            ("room held by a reservation", free.iter().any(is_booked)),
            ("room kept for a restart", free.iter().any(awaits_restart)),
        ];
        free.retain(|site| !is_kept(site) && !is_booked(site) && !awaits_restart(site));
        for (rule, _) in rules.into_iter().filter(|(_, applies)| *applies) {
            cluster.count(rule);
        }
        if disjoint(free.iter().copied()).len() >= self.needs_at_most(cluster, gang) {
            free
        } else {
            Vec::new()
        }
    }

    /// Whether the reservation might lack a slice if this gang took the site.
    fn is_booked(&self, cluster: &Cluster, gang: Gang, site: Hosts, taken: Hosts) -> bool {
        let Some(reservation) =
            cluster.reservation.as_ref().filter(|it| it.is_in_force(cluster.now) && !it.lends)
        else {
            return false;
        };
        let job = &cluster.jobs[gang.0];
        let unused = reservation.count.saturating_sub(
            self.slices.keys().filter(|(job, _)| reservation.serves(&cluster.jobs[*job])).count(),
        );
        if reservation.serves(job) && unused >= self.needs_at_most(cluster, gang) {
            return false;
        }
        let barred = taken | site | cluster.fleet.broken() | others_slices(cluster);
        let spare =
            disjoint(cluster.fleet.bookable(reservation.shape).filter(|other| other & barred == 0))
                .len();
        let touches = cluster.fleet.bookable(reservation.shape).any(|other| other & site != 0);
        let siblings = self.needs_at_most(cluster, gang) - 1;
        let theirs = siblings * job.shape.hosts.div_ceil(reservation.shape.hosts);
        touches && unused > 0 && spare < unused + theirs
    }
}
