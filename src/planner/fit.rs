//! Whether hosts would serve a gang's pods, leaving aside who holds them now.
//!
//! This repeats kube-scheduler's own filters, since a slice must be judged before its pods exist.
//! It can be wrong, as about host ports or topology spread; a claim's deadline covers that.

use std::sync::Arc;

use super::{
    Flaw, Planner,
    affinity::Neighbours,
    site::Piece,
    volumes::{self, Volumes},
};
use crate::model::{
    Creator, Health, Host, Inventory, Resources, SliceId, SliceState, Time, Worker, names::gke,
};

/// What is less than ideal about hosts that do fit.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Blemishes {
    /// kube-scheduler would have to preempt pods without TPUs first.
    pub(super) crowded: bool,
    pub(super) degraded: bool,
    /// Slices of ours would have to be deleted first.
    pub(super) covered: bool,
}

/// The pods that hosts are judged for.
#[derive(Default)]
pub(super) struct Fit<'a> {
    pub(super) volumes: Volumes<'a>,
    pub(super) workers: &'a [Arc<Worker>],
    /// When the gang's run limit would end.
    pub(super) ends: Option<Time>,
    /// Absent where the workers only stand in for pods that don't exist yet.
    pub(super) neighbours: Option<Neighbours<'a>>,
}

impl Fit<'_> {
    pub(super) fn judge(&self, planner: &Planner, piece: &Piece) -> Result<Blemishes, Flaw> {
        let inventory = &planner.inventory;
        let hosts = || piece.hosts().filter_map(|name| inventory.host(name));
        // Selectors come first: a slice that the pod doesn't want is no near miss, however broken.
        for worker in self.workers {
            if !hosts().all(|host| selects(worker, piece, host)) {
                return Err(Flaw::Selector);
            }
        }
        let mut blemishes = self.interconnect(planner, piece)?;
        for host in hosts() {
            if self.ends.zip(host.ends).is_some_and(|(run, host)| host < run) {
                return Err(Flaw::Expiring);
            }
            for worker in self.workers {
                blemishes.crowded |= takes(planner, worker, host)?;
            }
        }
        if blemishes.degraded && self.workers.iter().any(|worker| !worker.demand.allows_degraded) {
            return Err(Flaw::Degraded);
        }
        self.holds_together(planner, piece).map(|()| blemishes)
    }

    /// The checks that hosts can pass one by one, or cube by cube, and fail as a slice.
    pub(super) fn holds_together(&self, planner: &Planner, piece: &Piece) -> Result<(), Flaw> {
        let hosts = piece.hosts().filter_map(|name| planner.inventory.host(name));
        if self.volumes.assign(hosts).unserved > piece.shape.hosts() - piece.size {
            return Err(Flaw::Volume);
        }
        self.neighbours.as_ref().map_or(Ok(()), |neighbours| neighbours.judge(piece))
    }

    /// Checks that the hosts are all there and up, and are wired together or can be.
    fn interconnect(&self, planner: &Planner, piece: &Piece) -> Result<Blemishes, Flaw> {
        let inventory = &planner.inventory;
        let mut health = soundness(inventory, piece)?;
        let mut covered = false;
        let object = match &*piece.id {
            SliceId::Dynamic(name) => inventory.dynamic().get(name),
            _ => None,
        };
        if let Some(slice) = object {
            let named =
                |worker: &Arc<Worker>| worker.demand.node_selector.get(gke::SLICE).is_some();
            if slice.creator == Creator::Workload && !self.workers.iter().any(named) {
                return Err(Flaw::OthersSlice);
            }
            health = match slice.state {
                _ if planner.is_doomed(slice) => return Err(Flaw::SliceNotReady),
                SliceState::Active => Health::Healthy,
                SliceState::Degraded => Health::Degraded,
                SliceState::Unready if planner.manages(slice) => health.min(Health::Degraded),
                _ => return Err(Flaw::SliceNotReady),
            };
        } else if piece.is_unformed() || (inventory.slice_api && is_dynamic(piece)) {
            for host in piece.hosts().filter_map(|name| inventory.host(name)) {
                let wiring = host.wiring.as_ref().filter(|wiring| wiring.block.is_some());
                covered |= wiring.ok_or(Flaw::Unlabelled)?.slice.is_some();
                for slice in inventory.covering(host) {
                    if !planner.may_delete(slice) {
                        return Err(Flaw::OthersSlice);
                    }
                    covered = true;
                }
            }
        }
        if health == Health::Unusable {
            return Err(Flaw::Unhealthy);
        }
        Ok(Blemishes { crowded: false, degraded: health == Health::Degraded, covered })
    }
}

fn is_dynamic(piece: &Piece) -> bool {
    matches!(*piece.id, SliceId::Dynamic(_))
}

/// The health of a piece's worst partition, if every host is present and up.
pub(super) fn soundness(inventory: &Inventory, piece: &Piece) -> Result<Health, Flaw> {
    let (mut present, mut health) = (0, Health::Healthy);
    for host in piece.hosts().filter_map(|name| inventory.host(name)) {
        if let Some(outage) = host.outage {
            return Err(Flaw::Down(outage));
        }
        present += usize::from(host.chips == piece.shape.chips_per_host);
        if let Some(partition) = host.partition(piece.shape.topology) {
            health = health.max(partition.health);
        }
    }
    match present.cmp(&piece.size) {
        std::cmp::Ordering::Less => Err(Flaw::MissingHosts),
        std::cmp::Ordering::Equal => Ok(health),
        std::cmp::Ordering::Greater => Err(Flaw::ExtraHosts),
    }
}

/// Whether the worker's node selector and required node affinity accept the host.
pub(super) fn selects(worker: &Worker, piece: &Piece, host: &Host) -> bool {
    worker.demand.selects(&host.name, |key| piece.label(host, key))
}

/// Checks one host against one worker. True means that it fits only once other pods are preempted.
pub(super) fn accommodates(planner: &Planner, worker: &Worker, host: &Host) -> Result<bool, Flaw> {
    let is_crowded = takes(planner, worker, host)?;
    let affinities = volumes::affinities(&planner.inventory, worker);
    volumes::reaches(affinities, host).then_some(is_crowded).ok_or(Flaw::Volume)
}

/// As [`accommodates`], volumes aside.
fn takes(planner: &Planner, worker: &Worker, host: &Host) -> Result<bool, Flaw> {
    let demand = &worker.demand;
    if !host.taints.iter().all(|taint| demand.tolerations.iter().any(|t| t.tolerates(taint))) {
        return Err(Flaw::Taint);
    }

    // A pod with chips will have left by the time that this one arrives.
    let shortage = |lowest_that_stays: i32| {
        let staying = planner.inventory.residents(&host.name).iter();
        let staying = staying.filter(|pod| pod.chips == 0 && pod.priority >= lowest_that_stays);
        let used = staying.fold(Resources::default(), |used, pod| used + pod.resources);
        demand.resources.shortage(used, host.allocatable)
    };
    match shortage(i32::MIN) {
        None => Ok(false),
        Some(_)
            if planner.policy.preemption
                && demand.may_preempt
                && shortage(worker.priority).is_none() =>
        {
            Ok(true)
        }
        Some(resource) => Err(Flaw::Short(resource)),
    }
}
