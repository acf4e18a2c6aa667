//! Hosts that are due for maintenance, are being drained, are cordoned under a job, or are passed over.

use std::time::Duration;

use serde::Serialize;

use super::{Title, capacity::natural};
use crate::{
    model::{Host, Maintenance, Name, Outage, format_roughly},
    planner::{schedule::Snapshot, state::State},
};

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct HostAlert {
    pub name: Name,
    pub state: AlertKind,
    pub message: String,
    /// Until its maintenance begins, until it is to be empty, or until it is tried again.
    pub seconds: Option<u64>,
    pub holder: Option<Title>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum AlertKind {
    PassedOver,
    InMaintenance,
    StaleTaint,
    Draining,
    MaintenanceScheduled,
    Cordoned,
}

impl AlertKind {
    /// Whether its time is one by which jobs must have left the host.
    pub fn is_maintenance(self) -> bool {
        matches!(self, Self::InMaintenance | Self::MaintenanceScheduled | Self::Draining)
    }
}

/// The hosts that are passed over, each with its refusals and the time that is left.
pub(super) fn passed_over(state: &State) -> impl Iterator<Item = (&Host, u32, Duration)> {
    state.rejections.iter().filter_map(|(name, streak)| {
        Some((state.inventory.host(name)?, streak.count(), streak.pause_left(state.clock.now())?))
    })
}

/// The most urgent first.
pub(super) fn alerts(state: &State) -> Vec<HostAlert> {
    let snapshot = Snapshot::of(state);
    let alert = |host: &Host, kind, message, time: Option<Duration>| HostAlert {
        name: host.name.clone(),
        state: kind,
        message,
        seconds: time.map(|time| time.as_secs()),
        holder: Title::on_host(&snapshot, &host.name),
    };
    let refusing = passed_over(state).map(|(host, pods, left)| {
        let message = format!("refused {pods} pods; tried again in {}", format_roughly(left));
        alert(host, AlertKind::PassedOver, message, Some(left))
    });
    let maintained = state.inventory.hosts().filter(|host| host.chips > 0).filter_map(|host| {
        Some(match host.maintenance? {
            Maintenance::Begun if state.taints.is_stale(host, state.clock.now()) => {
                let message = format!(
                    "GKE's maintenance taint seems stale; to remove it, run `{}`",
                    host.untaint_command()
                );
                alert(host, AlertKind::StaleTaint, message, None)
            }
            Maintenance::Begun => {
                alert(host, AlertKind::InMaintenance, "maintenance has begun".to_owned(), None)
            }
            Maintenance::Scheduled(start) => {
                let left = start.since(state.clock.now());
                let message = format!("maintenance in {}", format_roughly(left));
                alert(host, AlertKind::MaintenanceScheduled, message, Some(left))
            }
        })
    });
    let draining = state.inventory.closing_hosts().filter_map(|host| {
        let left = host.drain_by?.since(state.clock.now());
        let message = match state.inventory.occupants(&host.name).next() {
            _ if !left.is_zero() => format!("draining; to be empty in {}", format_roughly(left)),
            Some(_) => "draining; its time has come, and a pod is still there".to_owned(),
            None => "drained; it takes no gang until the drain is undone".to_owned(),
        };
        Some(alert(host, AlertKind::Draining, message, Some(left)))
    });
    let is_cordoned_in_use = |host: &&Host| {
        host.outage == Some(Outage::Cordoned)
            && state.inventory.occupants(&host.name).next().is_some()
    };
    let cordoned = state.inventory.hosts().filter(is_cordoned_in_use).map(|host| {
        let message = "cordoned; its pod runs on, and no new one can start there".to_owned();
        alert(host, AlertKind::Cordoned, message, None)
    });
    let mut alerts: Vec<_> = refusing.chain(maintained).chain(draining).chain(cordoned).collect();
    alerts.sort_by_cached_key(|alert| (alert.state, alert.seconds, natural(&alert.name)));
    alerts
}
