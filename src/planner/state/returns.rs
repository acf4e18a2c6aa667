//! Workloads that have lost their pods and will be back: their age, and our requeues of them.

use std::collections::BTreeMap;

use crate::{
    model::{Name, Time, Unit},
    planner::clock::Uptime,
};

/// Where a requeue stands.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Requeue {
    /// The cluster doesn't show our suspend yet. It is dropped unless it is `renewed` at each tick.
    Asked {
        mark: Name,
        since: Uptime,
        renewed: Uptime,
    },
    Suspended {
        since: Uptime,
    },
    Resuming,
    /// Our suspend was refused, undone or ignored, so the workload is evicted: for good, or until then.
    Refused {
        until: Option<Uptime>,
    },
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Return {
    /// The age that it keeps in the queue.
    since: Option<Time>,
    requeue: Option<Requeue>,
    /// Whether the requeue is for its own good, so that it keeps its other slices.
    is_repair: bool,
}

impl Return {
    pub(crate) fn since(&self) -> Option<Time> {
        self.since
    }

    pub(crate) fn keep_age(&mut self, created: Time) {
        self.since = Some(self.since.map_or(created, |since| since.min(created)));
    }

    /// Its later gangs are new runs, as old as their pods.
    pub(crate) fn end_run(&mut self) {
        self.since = None;
    }

    pub(crate) fn requeue(&self) -> Option<&Requeue> {
        self.requeue.as_ref()
    }

    /// Whether its pods are going by our suspend.
    pub(crate) fn is_requeuing(&self) -> bool {
        self.requeue.as_ref().is_some_and(|requeue| !matches!(requeue, Requeue::Refused { .. }))
    }

    pub(crate) fn set_requeue(&mut self, requeue: Option<Requeue>) {
        self.requeue = requeue;
    }

    pub(crate) fn is_refused(&self, now: Uptime) -> bool {
        matches!(self.requeue, Some(Requeue::Refused { until }) if until.is_none_or(|until| now < until))
    }

    pub(crate) fn is_repair(&self) -> bool {
        self.is_repair
    }

    pub(crate) fn set_repair(&mut self, is_repair: bool) {
        self.is_repair = is_repair;
    }
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Returns(BTreeMap<Unit, Return>);

impl Returns {
    pub(crate) fn get(&self, unit: Option<&Unit>) -> &Return {
        const NONE: &Return = &Return { since: None, requeue: None, is_repair: false };
        unit.and_then(|unit| self.0.get(unit)).unwrap_or(NONE)
    }

    pub(crate) fn entry(&mut self, unit: &Unit) -> &mut Return {
        self.0.entry(unit.clone()).or_default()
    }

    pub(crate) fn requeuing(&self) -> impl Iterator<Item = &Unit> {
        self.0.iter().filter(|(_, it)| it.is_requeuing()).map(|(unit, _)| unit)
    }

    pub(crate) fn retain(&mut self, keeps: impl Fn(&Unit) -> bool) {
        self.0.retain(|unit, it| (it.since.is_some() || it.requeue.is_some()) && keeps(unit));
    }
}
