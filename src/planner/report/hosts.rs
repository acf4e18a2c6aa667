//! Hosts that are due for maintenance, are cordoned under a job, or are passed over.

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
    /// Until its maintenance begins, or until it is tried again.
    pub seconds: Option<u64>,
    pub holder: Option<Title>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum AlertKind {
    PassedOver,
    InMaintenance,
    MaintenanceScheduled,
    Cordoned,
}

impl AlertKind {
    pub fn is_maintenance(self) -> bool {
        matches!(self, Self::InMaintenance | Self::MaintenanceScheduled)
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
    let is_cordoned_in_use = |host: &&Host| {
        host.outage == Some(Outage::Cordoned)
            && state.inventory.occupants(&host.name).next().is_some()
    };
    let cordoned = state.inventory.hosts().filter(is_cordoned_in_use).map(|host| {
        let message = "cordoned; its pod runs on, and no new one can start there".to_owned();
        alert(host, AlertKind::Cordoned, message, None)
    });
    let mut alerts: Vec<_> = refusing.chain(maintained).chain(cordoned).collect();
    alerts.sort_by_cached_key(|alert| (alert.state, alert.seconds, natural(&alert.name)));
    alerts
}
