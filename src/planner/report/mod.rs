//! Looks into a planner, for `status`, `explain` and the metrics.
//!
//! A [`Forecast`] is made in two steps, which keeps what is apart from what would be:
//!
//! 1. Rebuild the claims that the cluster shows, as a server does after a restart. These are facts.
//! 2. Serve the queue. Any claim that this adds is only what a server would do next.
//!
//! The `Serialize` types here are the JSON output of commands, so their fields are public surface.

mod advice;
mod census;
mod gangs;
mod largest;
mod misses;
mod readings;

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    sync::Arc,
};

use serde::Serialize;

pub use self::{
    census::{Chips, HostReport, HostState, Pool, ShapeReport, Tally},
    gangs::{GangReport, GangState},
    misses::Miss,
    readings::{Readings, ReservationReport},
};
use super::{GangId, Planner, Policy, Site, gang::Claim};
use crate::model::{Change, Creator, Inventory, Name, SliceId, SliceState, Time, Worker};

/// A cluster as it is, and what placement would make of it.
#[derive(Debug)]
pub struct Forecast {
    planner: Planner,
    facts: BTreeMap<GangId, Fact>,
    /// The pods that a recorded preemption evicts.
    preempted: BTreeSet<Name>,
    queue_length: usize,
    shapes: Vec<ShapeReport>,
    reservations: Vec<ReservationReport>,
}

/// A gang before the queue was served.
#[derive(Debug)]
struct Fact {
    pods: Vec<Arc<Worker>>,
    site: Option<Site>,
    reservation: Option<Name>,
    /// Its place in the queue, from 1.
    position: Option<usize>,
}

/// A workload, as people name it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Title {
    pub namespace: Name,
    /// Such as `job/train`.
    pub workload: Name,
}

impl Title {
    fn of(pod: &Worker) -> Self {
        Self { namespace: pod.namespace.clone(), workload: pod.origin.workload.clone() }
    }

    /// Its name for a reader in `namespace`.
    pub fn seen_from(&self, namespace: &str) -> String {
        if *self.namespace == *namespace { self.workload.to_string() } else { self.to_string() }
    }
}

impl fmt::Display for Title {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} in {}", self.workload, self.namespace)
    }
}

impl Forecast {
    pub fn new(policy: Policy, cluster: impl IntoIterator<Item = Change>, now: Time) -> Self {
        let mut planner = Planner::new(policy);
        cluster.into_iter().for_each(|change| planner.apply(change));
        planner.take_stock(now);

        let queue = planner.tickets();
        let positions: BTreeMap<_, _> = (queue.iter().zip(1..))
            .flat_map(|(ticket, position)| ticket.gangs.iter().map(move |id| (id, position)))
            .collect();
        let facts = planner.gangs.iter().map(|(id, gang)| {
            let fact = Fact {
                pods: gang.pods.clone(),
                site: gang.site().cloned(),
                reservation: gang.reservation.clone(),
                position: positions.get(id).copied(),
            };
            (id.clone(), fact)
        });
        let mut forecast = Self {
            facts: facts.collect(),
            preempted: planner.promised_evictions().into_iter().cloned().collect(),
            queue_length: queue.len(),
            shapes: planner.census(),
            reservations: planner.reservation_reports(),
            planner,
        };
        forecast.planner.tick(now);
        forecast
    }

    pub fn inventory(&self) -> &Inventory {
        &self.planner.inventory
    }

    pub fn now(&self) -> Time {
        self.planner.now
    }

    /// The hosts by shape, with the largest job that could start once the queue has had its turn.
    pub fn shapes(&self) -> Vec<ShapeReport> {
        let finish = |shape: &ShapeReport| ShapeReport {
            largest_free: self.planner.largest_free(shape),
            ..shape.clone()
        };
        self.shapes.iter().map(finish).collect()
    }

    pub fn reservations(&self) -> &[ReservationReport] {
        &self.reservations
    }

    /// The places in the queue. Replicas that start together share one.
    pub fn queue_length(&self) -> usize {
        self.queue_length
    }

    /// Why slicekeeper leaves a pod's host to others, if it does.
    pub fn why_not_ours(&self, pod: &Worker) -> Option<String> {
        (!self.planner.places(pod)).then(|| advice::why_not_ours(&self.planner, pod))
    }
}

impl Planner {
    /// Rebuilds the claims that the cluster shows, and gives out no new ones.
    fn take_stock(&mut self, now: Time) {
        self.now = now;
        self.recall_callers();
        let groups: BTreeSet<_> = self.groups.keys().cloned().collect();
        for group in &groups {
            self.regroup(group);
        }
        self.follow_pods(&groups);
        self.restore_holds();
        self.restored = true;
        self.restore_formed_slices();
        self.rebook();
    }

    /// A Slice names the gang that it is being formed for, which shows that gang's claim.
    fn restore_formed_slices(&mut self) {
        let waiting = self.gangs.iter().filter(|(_, gang)| {
            gang.claim.is_none() && gang.placed().next().is_none() && !gang.samples.is_empty()
        });
        let mut waiting: BTreeMap<_, _> =
            waiting.map(|(id, _)| (id.digest(""), id.clone())).collect();
        let forming = self.inventory.dynamic().values().filter(|s| s.state == SliceState::Unready);
        let claims = forming.filter_map(|slice| {
            let Creator::Us(digest) = &slice.creator else { return None };
            let hosts = self.inventory.footprint(slice.topology, &slice.partitions);
            let shape = self.inventory.host(hosts.first()?)?.shape(slice.topology)?;
            let id = SliceId::Dynamic(slice.name.clone());
            Some((waiting.remove(&**digest)?, Site::find(&self.inventory, shape, id, Vec::new())))
        });
        for (id, site) in claims.collect::<Vec<_>>() {
            if site.hosts.iter().all(|host| self.is_vacant(host)) {
                self.seize(&id, Claim::new(site, self.now), &BTreeSet::new());
            }
        }
    }

    /// The pod that speaks for a gang. A replica that has none yet goes by its siblings'.
    fn spokesman(&self, id: &GangId) -> Option<&Arc<Worker>> {
        let own = self.gangs.get(id).and_then(|gang| gang.pods.first());
        own.or_else(|| self.groups.get(&id.group)?.pods.values().next())
    }

    /// The workload whose pod is on a host, or else the one that holds it.
    fn user_of(&self, host: &str) -> Option<Title> {
        let pod = match self.inventory.occupants(host).next() {
            Some(pod) => self
                .gang_of(&pod.uid)
                .map_or_else(|| self.inventory.worker(&pod.uid), |gang| self.spokesman(gang)),
            None => self.spokesman(self.holder(host)?),
        };
        pod.map(|pod| Title::of(pod))
    }
}
