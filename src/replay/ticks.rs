//! When the planner ticks. A server ticks every second, which would be millions of ticks a month.
//!
//! A replay ticks at each deadline that it knows of. To catch any other, it also ticks while
//! something waits: soon after the last change, and then ever more rarely.

use std::{collections::BTreeSet, time::Duration};

use crate::model::Time;

/// About how many routine ticks a replay has. They count the queues' recent use.
const ROUTINE: u32 = 1000;
const SHORTEST_INTERVAL: Duration = Duration::from_mins(1);
const LONGEST_INTERVAL: Duration = Duration::from_hours(1);
/// If nothing runs or is to come, what still waits after this long would wait for ever.
const PATIENCE: Duration = Duration::from_hours(2);

pub(super) struct Ticks {
    /// The longest time without a tick while tasks come and go.
    interval: Duration,
    deadlines: BTreeSet<Time>,
    /// When borrowers have had their `minRun`, which matters only while a guaranteed task waits.
    min_runs: BTreeSet<Time>,
    is_owed: bool,
    last_tick: Time,
    last_change: Time,
}

impl Ticks {
    /// `span` is the time over which the runs are submitted.
    pub(super) fn new(now: Time, span: Duration) -> Self {
        Self {
            interval: (span / ROUTINE).clamp(SHORTEST_INTERVAL, LONGEST_INTERVAL),
            deadlines: BTreeSet::new(),
            min_runs: BTreeSet::new(),
            is_owed: false,
            last_tick: now,
            last_change: now,
        }
    }

    pub(super) fn add_deadline(&mut self, at: Time) {
        if self.last_tick < at && at < Time::NEVER {
            self.deadlines.insert(at);
        }
    }

    pub(super) fn add_min_run(&mut self, ends: Time) {
        self.min_runs.insert(ends);
    }

    /// Notes whether a guaranteed task waits.
    pub(super) fn set_owed(&mut self, is_owed: bool) {
        self.is_owed = is_owed;
    }

    pub(super) fn note_change(&mut self, now: Time) {
        self.last_change = now;
    }

    /// The next tick that a waiting task could gain by.
    pub(super) fn next(&self, has_events: bool) -> Option<Time> {
        let quiet = self.last_tick.since(self.last_change);
        // Kubernetes keeps whole seconds, and a task that starts at a tick must not be cut short.
        let routine = self.last_tick + Duration::from_secs(quiet.max(self.interval).as_secs());
        let routine = Some(routine).filter(|_| has_events || quiet < PATIENCE);
        let min_run = self.min_runs.first().filter(|_| self.is_owed);
        self.deadlines.first().into_iter().chain(min_run).copied().chain(routine).min()
    }

    /// Whether the planner should tick now, which is then taken to happen. `has_pass` says that it
    /// will go through its queue anyway.
    pub(super) fn take_due(&mut self, now: Time, has_pass: bool) -> bool {
        let [has_deadline, has_min_run] = [&mut self.deadlines, &mut self.min_runs]
            .map(|times| times.extract_if(..=now, |_| true).count() > 0);
        let is_due = has_deadline
            || (has_min_run && self.is_owed && !has_pass)
            || now.since(self.last_tick).as_secs() >= self.interval.as_secs();
        if is_due {
            self.last_tick = now;
        }
        is_due
    }
}
