//! The figures behind the metrics, and how reservations stand.

use std::{collections::BTreeMap, time::Duration};

use serde::Serialize;
use strum::VariantNames;

use super::{
    capacity::{Chips, Inspector, home},
    hosts, queues,
    splits::{self, Splits},
};
use crate::{
    model::{Name, Share, Time, Topology},
    planner::{
        Charge, Wait,
        schedule::Snapshot,
        state::{Claim, Gang, State},
    },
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
    /// The hosts that keep refusing pods.
    pub passed_over: Vec<Name>,
    pub splits: Splits,
    /// By queue and accelerator.
    pub shares: Vec<(Name, Name, Share)>,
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
    /// Absent if it has no end.
    pub ends_in_seconds: Option<u64>,
    /// The slices that others have borrowed, if it lends.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lent: Option<usize>,
}

pub(crate) fn readings(state: &State) -> Readings {
    let waiting = Wait::VARIANTS.iter().map(|&reason| (reason, 0)).collect();
    let passed_over = hosts::passed_over(state).map(|(host, ..)| host.name.clone()).collect();
    let mut readings = Readings { waiting, passed_over, ..Readings::default() };
    readings.splits = splits::total(state);
    let snapshot = Snapshot::of(state);
    let shares = queues::shares(&snapshot).into_iter();
    readings.shares = shares.map(|(it, share)| (it.queue, it.accelerator, share)).collect();
    let inspector = Inspector::new(&snapshot);
    for host in state.inventory.hosts() {
        if let Some((shape, ..)) = home(host) {
            let chips = readings.chips.entry((shape.accelerator, shape.topology)).or_default();
            *chips.entry(inspector.state(host)).or_default() += u64::from(host.chips);
        }
    }
    for (id, gang) in state.gangs.iter() {
        if let Some(wait) = gang.status().wait()
            && let Some(since) = gang.waiting_since()
        {
            *readings.waiting.entry(wait.reason()).or_default() += 1;
            // Time in another controller's queue is no fault of the fleet's.
            if *wait != Wait::Gated {
                readings.longest_wait = readings.longest_wait.max(state.clock.now().since(since));
            }
        }
        let idle = state
            .claims
            .get(id)
            .and_then(|claim| idle_since(state, gang, claim))
            .map(|since| state.clock.now().since(since))
            .unwrap_or_default();
        readings.longest_idle_claim = readings.longest_idle_claim.max(idle);
    }
    readings
}

pub(crate) fn charges(state: &State, from: Time, to: Time) -> Vec<Charge> {
    let charges = state.inventory.reservations.values().map(|reservation| {
        let seconds = to.min(reservation.end).since(from.max(reservation.start)).as_secs_f64();
        let chips = reservation.shape.topology.map_or(0, Topology::chips);
        let of = |slices: usize| {
            f64::from(u32::try_from(slices).unwrap_or(u32::MAX)) * f64::from(chips) * seconds
        };
        let used = state.set_aside.bookings().usage(reservation, state.clock.now()).used;
        Charge {
            reservation: reservation.name.clone(),
            used: of(used),
            unused: of(reservation.count.saturating_sub(used)),
        }
    });
    charges.collect()
}

pub(super) fn reservations(state: &State) -> Vec<ReservationReport> {
    let reports = state.inventory.reservations.values().map(|reservation| {
        let usage = state.set_aside.bookings().usage(reservation, state.clock.now());
        let booking = state.set_aside.bookings().all().get(&reservation.name);
        ReservationReport {
            name: reservation.name.clone(),
            accelerator: reservation.shape.accelerator.clone(),
            topology: reservation.shape.topology,
            namespaces: reservation.namespaces.clone(),
            phase: usage.stage.into(),
            count: reservation.count,
            used: usage.used,
            available: usage.available,
            starts_in_seconds: reservation.start.since(state.clock.now()).as_secs(),
            ends_in_seconds: (reservation.end < Time::NEVER)
                .then(|| reservation.end.since(state.clock.now()).as_secs()),
            lent: reservation.lends.then(|| booking.map_or(0, |it| it.lent)),
        }
    });
    reports.collect()
}

/// Since when a gang has held a slice that can do no work.
fn idle_since(state: &State, gang: &Gang, claim: &Claim) -> Option<Time> {
    if claim.state().has_started() && gang.running().next().is_none() {
        return gang.placed().filter_map(|pod| pod.gone_by).max();
    }
    claim.state().idle_since().map(|since| state.clock.time_at(since))
}
