//! When the planner ticks. A server ticks every second, which would be millions of ticks a month.
//!
//! A replay ticks at each deadline that it knows of. To catch any other, it also ticks while
//! something waits: soon after the last change, and then ever more rarely.

use std::{collections::BTreeSet, time::Duration};

use crate::model::Time;

/// The longest time without a tick while tasks come and go. Ticks count the queues' recent use.
const BUSY_INTERVAL: Duration = Duration::from_mins(5);
/// If nothing runs or is to come, what still waits after this long would wait for ever.
const PATIENCE: Duration = Duration::from_hours(2);

pub(super) struct Ticks {
    deadlines: BTreeSet<Time>,
    last_tick: Time,
    last_change: Time,
}

impl Ticks {
    pub(super) fn new(now: Time) -> Self {
        Self { deadlines: BTreeSet::new(), last_tick: now, last_change: now }
    }

    pub(super) fn add_deadline(&mut self, at: Time) {
        if self.last_tick < at && at < Time::NEVER {
            self.deadlines.insert(at);
        }
    }

    pub(super) fn note_change(&mut self, now: Time) {
        self.last_change = now;
    }

    /// The next tick that a waiting task could gain by.
    pub(super) fn next(&self, has_events: bool) -> Option<Time> {
        let quiet = self.last_tick.since(self.last_change);
        let routine = self.last_tick + quiet.max(BUSY_INTERVAL);
        let routine = Some(routine).filter(|_| has_events || quiet < PATIENCE);
        self.deadlines.first().copied().into_iter().chain(routine).min()
    }

    /// Whether the planner should tick now, which is then taken to happen.
    pub(super) fn take_due(&mut self, now: Time) -> bool {
        let has_deadline = self.deadlines.extract_if(..=now, |_| true).count() > 0;
        let is_due = has_deadline || self.last_tick + BUSY_INTERVAL <= now;
        if is_due {
            self.last_tick = now;
        }
        is_due
    }
}
