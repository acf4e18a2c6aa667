//! Tells GKE's warning of an impending termination from one that it has left behind.
//!
//! Some releases of GKE leave that taint on healthy hosts, and a taint seldom says when it was added.
//! Acting on every one would stop a running job on the day that slicekeeper is installed.

use std::{collections::BTreeSet, time::Duration};

use crate::model::{Host, Name, Time};

/// GKE gives at most this much notice.
const LONGEST_NOTICE: Duration = Duration::from_hours(1);

/// The hosts on which we saw the taint appear, until their annotation says when that was.
#[derive(Clone, Debug, Default)]
pub struct TerminationTaints(BTreeSet<Name>);

impl TerminationTaints {
    pub(crate) fn observe(&mut self, name: &Name, old: Option<&Host>, new: Option<&Host>) {
        match old.zip(new.filter(|it| it.termination_taint.is_some())) {
            Some((old, _)) if old.termination_taint.is_none() => _ = self.0.insert(name.clone()),
            Some((old, new)) if new.tainted_at.is_none() || new.tainted_at == old.tainted_at => {}
            _ => _ = self.0.remove(name),
        }
    }

    /// When a host's taint appeared. None if it has none, or if nothing tells.
    pub(crate) fn appeared_at(&self, host: &Host, now: Time) -> Option<Time> {
        let taint = host.termination_taint?;
        let just_seen = self.0.contains(&host.name).then_some(now);
        // GKE does remove its label, so a taint that has one beside it came while no decider was up.
        taint.added.or(just_seen).or(host.tainted_at).or(taint.is_confirmed.then_some(now))
    }

    /// Whether GKE is about to stop a host's pods.
    pub(crate) fn is_impending(&self, host: &Host, now: Time) -> bool {
        self.appeared_at(host, now).is_some_and(|at| now < at + LONGEST_NOTICE)
    }

    /// Whether a host has the taint, and no other sign of maintenance.
    pub fn is_stale(&self, host: &Host, now: Time) -> bool {
        host.termination_taint.is_some_and(|it| !it.is_confirmed) && !self.is_impending(host, now)
    }
}
