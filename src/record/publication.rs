//! When an open run's record is worth writing again.
//!
//! Readers carry a record's chips forward, so a steady run needs no write between its start and its
//! end. A waiting run's record is refreshed less often the further back it stands.

use std::time::Duration;

use super::writes::Urgency;
use crate::model::{Certainty, Prospect, Run, RunCause, RunPhase, Time, Use};

/// A run that starts at once is first written as running.
const FIRST_WRITE: Duration = Duration::from_secs(2);
/// For each place in the queue. When all places change, 1,500 runs then cost four writes a second.
const PER_PLACE: Duration = Duration::from_secs(2);
/// The least time between two writes for a large change.
const PROMPT: Duration = Duration::from_secs(10);
/// The most that a small change waits.
const LEISURELY: Duration = Duration::from_mins(10);

#[derive(Debug)]
pub(super) struct Publication {
    /// When it was last written, or else first seen.
    at: Time,
    stored: Option<Stored>,
}

/// What matters of the record as it was last written.
#[derive(Debug)]
struct Stored {
    milestones: Milestones,
    read_at: Time,
    total: Use,
    holds: Use,
    prospect: Prospect,
}

/// What no later decider could find out from the cluster.
type Milestones = (RunPhase, Option<RunCause>, Option<Time>);

impl Stored {
    fn of(Run { status, .. }: &Run) -> Self {
        Self {
            milestones: (status.phase, status.stopping, status.queued_since),
            read_at: status.chip_seconds.read_at().unwrap_or_default(),
            total: status.chip_seconds.total(),
            holds: status.holds.unwrap_or_default(),
            prospect: status.prospect.clone(),
        }
    }

    /// The chip-seconds that a reader comes to.
    fn total_at(&self, now: Time) -> Use {
        self.total.plus(self.holds.scaled(now.since(self.read_at).as_secs(), 1))
    }
}

impl Publication {
    pub(super) fn new(now: Time) -> Self {
        Self { at: now, stored: None }
    }

    pub(super) fn stored(run: &Run) -> Self {
        Self { at: Time::default(), stored: Some(Stored::of(run)) }
    }

    pub(super) fn is_stored(&self) -> bool {
        self.stored.is_some()
    }

    pub(super) fn mark_written(&mut self, run: &Run, now: Time) {
        *self = Self { at: now, ..Self::stored(run) };
    }

    pub(super) fn due(&self, run: &Run, now: Time) -> Option<Urgency> {
        let age = now.since(self.at);
        let Some(stored) = &self.stored else {
            return (age >= FIRST_WRITE).then_some(Urgency::Event);
        };
        let present = Stored::of(run);
        // A sweep's parts can be stopped many times a second.
        let is_hurried = run.spec.sweep.is_some() && stored.milestones.0 == present.milestones.0;
        if stored.milestones != present.milestones && !(is_hurried && age < PROMPT) {
            return Some(Urgency::Event);
        }
        let (shown, truth) = (stored.total_at(now), present.total_at(now));
        let drift = shown.used.abs_diff(truth.used).max(shown.borrowed.abs_diff(truth.borrowed));
        let noticeable = run.spec.chips.saturating_mul(PROMPT.as_secs());
        // It has let go, and its cause may take minutes to show.
        let is_left = present.holds.used == 0 && drift > noticeable / 2;
        let is_astray = is_left
            || (drift > noticeable.max(truth.used / 200) && age >= PROMPT)
            || (drift > noticeable.saturating_mul(6) && age >= LEISURELY);
        let is_outdated = || {
            let pause = pause(&stored.prospect, &present.prospect, now);
            // The parts of a run that is under way join and leave the queue all the time.
            let least = if run.status.phase == RunPhase::Running { 6 * PROMPT } else { PER_PLACE };
            pause.is_some_and(|pause| age >= pause.max(least))
        };
        (is_astray || is_outdated()).then_some(Urgency::Routine)
    }
}

/// How long after its last write a prospect is replaced by another, unless they say the same.
fn pause(old: &Prospect, new: &Prospect, now: Time) -> Option<Duration> {
    let place = new.position.unwrap_or(1);
    let ordinary = PER_PLACE.saturating_mul(place.try_into().unwrap_or(u32::MAX)).min(LEISURELY);
    let [was, is] = [old, new].map(|it| it.expected_start.map(|at| at.since(now).as_secs()));
    let differ_by = |parts: u64| match (was, is) {
        (Some(was), Some(is)) => was.abs_diff(is) > was.max(is) / parts + 60,
        _ => was.is_some() != is.is_some(),
    };
    let is_broken_promise = old.certainty == Some(Certainty::By) && is > was.map(|was| was + 60);
    let has_jumped = old.position.is_none_or(|old| old.abs_diff(place) > old.max(place) / 4);
    if (has_jumped && old.position != new.position) || differ_by(2) || is_broken_promise {
        return Some(ordinary.min(PROMPT));
    }
    let is_same = Prospect { expected_start: new.expected_start, ..old.clone() } == *new;
    (!is_same || differ_by(5)).then_some(ordinary)
}
