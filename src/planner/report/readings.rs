//! The figures behind the metrics, and how reservations stand.

use std::{collections::BTreeMap, time::Duration};

use serde::Serialize;
use strum::VariantNames;

use super::{
    Chips,
    census::{Inspector, home},
};
use crate::{
    model::{Name, Time, Topology},
    planner::{Charge, Gang, Planner, Wait},
};

/// A deciding planner's state at one moment.
#[derive(Clone, Debug, Default)]
pub struct Readings {
    /// By accelerator, and by the topology of the pool or cube.
    pub chips: BTreeMap<(Name, Topology), Chips>,
    /// Waiting gangs, by reason.
    pub waiting: BTreeMap<&'static str, u64>,
    pub longest_wait: Duration,
    /// The longest that a slice has been held without its whole gang on it.
    pub longest_idle_claim: Duration,
}

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ReservationReport {
    pub name: Name,
    pub accelerator: Option<Name>,
    pub topology: Option<Topology>,
    pub namespaces: Vec<Name>,
    pub phase: &'static str,
    pub count: usize,
    pub used: usize,
    pub available: usize,
    /// Zero once it has started.
    pub starts_in_seconds: u64,
    pub ends_in_seconds: u64,
}

impl Planner {
    pub fn readings(&self) -> Readings {
        let waiting = Wait::VARIANTS.iter().map(|&reason| (reason, 0)).collect();
        let mut readings = Readings { waiting, ..Readings::default() };
        let inspector = Inspector::new(self);
        for host in self.inventory.hosts() {
            if let Some((shape, ..)) = home(host) {
                let chips = readings.chips.entry((shape.accelerator, shape.topology)).or_default();
                *chips.entry(inspector.state(host)).or_default() += u64::from(host.chips);
            }
        }
        for gang in self.gangs.values() {
            if let Some(wait) = gang.reason()
                && let Some(since) = gang.waiting().map(|pod| pod.created).min()
            {
                *readings.waiting.entry(wait.reason()).or_default() += 1;
                // Time in another controller's queue is no fault of the fleet's.
                if *wait != Wait::Gated {
                    readings.longest_wait = readings.longest_wait.max(self.now.since(since));
                }
            }
            let idle = idle_since(gang).map(|since| self.now.since(since)).unwrap_or_default();
            readings.longest_idle_claim = readings.longest_idle_claim.max(idle);
        }
        readings
    }

    /// What each reservation comes to between two times, if its use stays as it is now.
    pub fn charges(&self, from: Time, to: Time) -> Vec<Charge> {
        let charges = self.inventory.reservations.values().map(|reservation| {
            let seconds = to.min(reservation.end).since(from.max(reservation.start)).as_secs_f64();
            let chips = reservation.shape.topology.map_or(0, Topology::chips);
            let of = |slices: usize| {
                f64::from(u32::try_from(slices).unwrap_or(u32::MAX)) * f64::from(chips) * seconds
            };
            let used = self.usage(reservation).used;
            Charge {
                reservation: reservation.name.clone(),
                used: of(used),
                unused: of(reservation.count.saturating_sub(used)),
            }
        });
        charges.collect()
    }

    pub(super) fn reservation_reports(&self) -> Vec<ReservationReport> {
        let reports = self.inventory.reservations.values().map(|reservation| {
            let usage = self.usage(reservation);
            ReservationReport {
                name: reservation.name.clone(),
                accelerator: reservation.shape.accelerator.clone(),
                topology: reservation.shape.topology,
                namespaces: reservation.namespaces.clone(),
                phase: usage.stage.into(),
                count: reservation.count,
                used: usage.used,
                available: usage.available,
                starts_in_seconds: reservation.start.since(self.now).as_secs(),
                ends_in_seconds: reservation.end.since(self.now).as_secs(),
            }
        });
        reports.collect()
    }
}

/// Since when a gang has held a slice that can do no work.
fn idle_since(gang: &Gang) -> Option<Time> {
    let claim = gang.claim.as_ref()?;
    if !claim.started {
        Some(claim.since)
    } else if gang.running().next().is_some() {
        claim.short_since
    } else {
        gang.placed().filter_map(|pod| pod.gone_by).max()
    }
}
