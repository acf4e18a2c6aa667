//! What is remembered about a workload from one set of its pods to the next.

use std::{collections::BTreeMap, time::Duration};

use super::holds::Purpose;
use crate::{
    model::{Time, WorkloadKey},
    planner::clock::{Clock, Uptime},
};

/// How long a way of stopping a workload is left alone after it has failed.
const RETRY_AFTER: Duration = Duration::from_mins(10);
/// How long a part that has made room is not asked to again.
pub(crate) const MOVE_PAUSE: Duration = Duration::from_hours(1);

/// A write that a stop can need.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum StopWrite {
    Suspend,
    Untrack,
    Evict,
    Resume,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct RequeueState {
    /// The age that it keeps in the queue.
    since: Option<Time>,
    /// The writes that were refused or had no effect, and when each may be tried again.
    refused: BTreeMap<StopWrite, Uptime>,
    /// Whoever undid our suspend, such as a GitOps controller, would do so again.
    undoes_suspends: bool,
    /// Whether we have evicted a part of it, and the workload has yet to show that.
    is_owed_waiver: bool,
    /// Whether it has lost a slice for never having been whole, and has not been whole since.
    has_given_way: bool,
    /// When the holds ended, or will, that it has had since it was last whole.
    holds_end: BTreeMap<Purpose, Uptime>,
    /// When a part of it has lately been stopped to make room, earliest first.
    made_room_at: Vec<Time>,
}

impl RequeueState {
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

    pub(crate) fn is_refused(&self, write: StopWrite) -> bool {
        self.refused.contains_key(&write)
    }

    /// True if that is news.
    pub(crate) fn note_refusal(&mut self, write: StopWrite, now: Uptime) -> bool {
        let is_news = !self.is_refused(write);
        self.refused.entry(write).or_insert(now + RETRY_AFTER);
        is_news
    }

    pub(crate) fn undoes_suspends(&self) -> bool {
        self.undoes_suspends
    }

    pub(crate) fn note_undone_suspend(&mut self) {
        self.undoes_suspends = true;
    }

    pub(crate) fn is_owed_waiver(&self) -> bool {
        self.is_owed_waiver
    }

    pub(crate) fn set_owed_waiver(&mut self, is_owed: bool) {
        self.is_owed_waiver = is_owed;
    }

    pub(crate) fn has_given_way(&self) -> bool {
        self.has_given_way
    }

    pub(crate) fn set_given_way(&mut self, has_given_way: bool) {
        self.has_given_way = has_given_way;
    }

    pub(crate) fn holds_end(&self, purpose: Purpose) -> Option<Uptime> {
        self.holds_end.get(&purpose).copied()
    }

    pub(crate) fn note_hold(&mut self, purpose: Purpose, until: Uptime) {
        self.holds_end.insert(purpose, until);
    }

    /// Whether a pod that was created then may be the successor of one that has lately made room.
    pub(crate) fn has_made_room(&self, created: Time) -> bool {
        // Creation times are cut to whole seconds.
        self.made_room_at.first().is_some_and(|&at| at < created + Duration::from_secs(1))
    }

    pub(crate) fn note_making_room(&mut self, now: Time) {
        self.made_room_at.push(now);
    }

    pub(crate) fn has_had_holds(&self) -> bool {
        !self.holds_end.is_empty()
    }

    /// Lets its next holds last their full time.
    pub(crate) fn renew_holds(&mut self) {
        self.holds_end.clear();
    }
}

#[derive(Clone, Debug, Default)]
pub(crate) struct RequeueStates(BTreeMap<WorkloadKey, RequeueState>);

impl RequeueStates {
    pub(crate) fn get(&self, workload_key: Option<&WorkloadKey>) -> &RequeueState {
        static NONE: RequeueState = RequeueState {
            since: None,
            refused: BTreeMap::new(),
            undoes_suspends: false,
            is_owed_waiver: false,
            has_given_way: false,
            holds_end: BTreeMap::new(),
            made_room_at: Vec::new(),
        };
        workload_key.and_then(|workload_key| self.0.get(workload_key)).unwrap_or(&NONE)
    }

    pub(crate) fn entry(&mut self, workload_key: &WorkloadKey) -> &mut RequeueState {
        self.0.entry(workload_key.clone()).or_default()
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (&WorkloadKey, &RequeueState)> {
        self.0.iter()
    }

    /// Forgets old refusals and moves, and all else about the workloads that are not `kept`.
    pub(crate) fn expire(&mut self, keeps: impl Fn(&WorkloadKey) -> bool, clock: Clock) {
        self.0.retain(|workload_key, it| {
            it.refused.retain(|_, until| !clock.has_reached(*until));
            it.made_room_at.retain(|&at| clock.now() < at + MOVE_PAUSE);
            if !keeps(workload_key) {
                *it = RequeueState {
                    refused: std::mem::take(&mut it.refused),
                    ..RequeueState::default()
                };
            }
            *it != RequeueState::default()
        });
    }
}
