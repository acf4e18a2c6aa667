//! Which of others' evictions wait until the pod's gang has been moved.
//!
//! `kubectl drain` and GKE's node upgrades evict pods one by one. Each costs a Job a retry, and the
//! pod's peers crash. Both try again after a 429, so the gang can be moved gently meanwhile.
//!
//! Anyone who can reach the server can send it a review. So none starts a move unless the pod's host
//! is being emptied, which no tenant can bring about.

use std::time::Duration;

use super::{Mode, Rules};
use crate::model::{Recreation, Route, Time, Tracking, Worker};

/// How long evictions pass once one has waited in vain. A later one is taken for a new drain.
const GIVEN_UP_FOR: Duration = Duration::from_mins(10);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EvictionVerdict {
    Pass,
    /// The move has been asked for, and has time left.
    Wait,
    /// Ask for the move, if the pod's host is being emptied and its budget would let it go.
    Move,
}

impl Rules {
    pub fn judge_eviction(&self, pod: &Worker, now: Time) -> EvictionVerdict {
        let is_ours = match &pod.route {
            Route::Scheduler(name) => **name == *self.scheduler_name || self.gates_other_schedulers,
            Route::Gated | Route::Pinned | Route::Scout => true,
        };
        let is_ours =
            is_ours && self.mode != Mode::Observe && !pod.ignored && !pod.pinned_by_others;
        // A service's pod on a host of its own is simply replaced, and a bare pod can't be.
        let would_hurt = pod.tracking != Tracking::None
            || (pod.origin.recreation == Recreation::Always && pod.demand.shape.hosts() != Some(1));
        if !(is_ours && would_hurt && pod.is_live() && pod.is_bound()) {
            return EvictionVerdict::Pass;
        }
        // A time in the future is none of ours, and would hold the eviction off for ever.
        let is_credible = pod.marks.eviction_asked <= Some(now + Duration::from_secs(5));
        match pod.eviction_held_until().filter(|_| is_credible) {
            Some(until) if now < until => EvictionVerdict::Wait,
            Some(until) if now < until + GIVEN_UP_FOR => EvictionVerdict::Pass,
            Some(_) | None => EvictionVerdict::Move,
        }
    }
}
