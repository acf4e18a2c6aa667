//! What outlives a gang's pods, so that their replacements inherit it.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::LazyLock,
    time::Duration,
};

use super::places::Tenure;
use crate::{
    model::{Name, Time},
    planner::{Placement, clock::Uptime, gang_id::GangId},
};

/// How long a history outlives its gang. A Job's back-off reaches six minutes.
const KEPT_FOR: Duration = Duration::from_mins(10);
const LONGEST_BACKOFF: Duration = Duration::from_mins(1);
/// How long a gang claims nothing after a refused write.
const REFUSAL_PAUSE: Duration = Duration::from_secs(40);
/// How long a refused write sends a gang to the back of the queue.
const REFUSAL_COUNTS_FOR: Duration = Duration::from_mins(10);

#[derive(Clone, Debug, Default)]
pub(crate) struct History {
    /// The end of its run limit, and the Job that would retry past it.
    deadline: Option<(Time, Option<Name>)>,
    /// When we last evicted it. The run that follows has a limit of its own.
    evicted_at: Option<Time>,
    /// Hosts that it could not start on. Others are tried first.
    avoided: BTreeSet<Name>,
    stalled_at: Option<Uptime>,
    refused_at: Option<Uptime>,
    /// The Slices that failed to form for it in a row.
    failures: u32,
    retry_at: Uptime,
    /// Whether it got its slice only because it would have left in time.
    is_backfilled: bool,
    /// What it had earned when a preemptor took its claim. The stop may yet be called off.
    lost_tenure: Option<Tenure>,
    /// When its gang last existed.
    seen: Uptime,
}

impl History {
    pub(crate) fn deadline(&self) -> Option<Time> {
        self.deadline.as_ref().map(|(deadline, _)| *deadline)
    }

    pub(crate) fn set_deadline(&mut self, deadline: Option<Time>, job: Option<Name>) {
        self.deadline = deadline.map(|deadline| (deadline, job));
    }

    pub(crate) fn evicted_at(&self) -> Option<Time> {
        self.evicted_at
    }

    pub(crate) fn note_eviction(&mut self, now: Time) {
        (self.evicted_at, self.deadline) = (Some(now), None);
    }

    pub(super) fn lost_tenure(&self) -> Option<Tenure> {
        self.lost_tenure
    }

    pub(super) fn set_lost_tenure(&mut self, tenure: Option<Tenure>) {
        self.lost_tenure = tenure;
    }

    pub(crate) fn is_backfilled(&self) -> bool {
        self.is_backfilled
    }

    pub(crate) fn set_backfilled(&mut self, is_backfilled: bool) {
        self.is_backfilled = is_backfilled;
    }

    pub(crate) fn avoids(&self, host: &Name) -> bool {
        self.avoided.contains(host)
    }

    pub(crate) fn avoids_all(&self, placement: &Placement) -> bool {
        self.stalled_at.is_some() && placement.hosts.iter().all(|host| self.avoids(host))
    }

    /// When it last held a slice and could not start.
    pub(crate) fn stalled_at(&self) -> Option<Uptime> {
        self.stalled_at
    }

    /// It could not start on this placement, so it tries others first, and preempts nobody for a while.
    pub(crate) fn stall(&mut self, placement: &Placement) {
        self.avoided.extend(placement.hosts.iter().cloned());
        self.stalled_at = Some(self.seen);
    }

    /// It is not placed before this.
    pub(crate) fn retry_at(&self) -> Uptime {
        self.retry_at
    }

    pub(crate) fn refused_at(&self) -> Option<Uptime> {
        self.refused_at
    }

    /// Whether a write that it needed has lately been refused.
    pub(crate) fn is_refused(&self, now: Uptime) -> bool {
        self.refused_at.is_some_and(|at| now < at + REFUSAL_COUNTS_FOR)
    }

    pub(crate) fn note_refusal(&mut self) {
        (self.refused_at, self.retry_at) = (Some(self.seen), self.seen + REFUSAL_PAUSE);
    }

    pub(crate) fn back_off(&mut self) {
        self.retry_at =
            self.seen + Duration::from_secs(1 << self.failures.min(6)).min(LONGEST_BACKOFF);
        self.failures = self.failures.saturating_add(1);
    }
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Histories(BTreeMap<GangId, History>);

impl Histories {
    pub(crate) fn get(&self, id: &GangId) -> &History {
        static BLANK: LazyLock<History> = LazyLock::new(History::default);
        self.0.get(id).unwrap_or_else(|| &BLANK)
    }

    /// For something that happens `now`.
    pub(crate) fn entry(&mut self, id: &GangId, now: Uptime) -> &mut History {
        let history = self.0.entry(id.clone()).or_default();
        history.seen = now;
        history
    }

    /// A gang that runs whole has put its failures behind it.
    pub(crate) fn forgive(&mut self, id: &GangId) {
        if let Some(history) = self.0.get_mut(id) {
            (history.failures, history.stalled_at, history.refused_at) = (0, None, None);
        }
    }

    /// Drops the histories of gangs that are long gone, unless a Job may yet retry past a deadline.
    pub(crate) fn expire(
        &mut self,
        gang_exists: impl Fn(&GangId) -> bool,
        job_exists: impl Fn(&Name) -> bool,
        now: Uptime,
    ) {
        self.0.retain(|id, history| {
            if gang_exists(id) {
                history.seen = now;
            }
            let job = history.deadline.as_ref().and_then(|(_, job)| job.as_ref());
            now < history.seen + KEPT_FOR || job.is_some_and(&job_exists)
        });
    }
}
