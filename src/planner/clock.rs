//! The time of the decision in hand, and a clock that stops while the cluster can't be seen.

use std::{ops::Add, time::Duration};

use crate::model::Time;

/// An instant on the clock that stops. Our own timeouts use it, so no pod is blamed for an outage.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Uptime(Time);

impl Add<Duration> for Uptime {
    type Output = Self;

    fn add(self, duration: Duration) -> Self {
        Self(self.0 + duration)
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Clock {
    now: Time,
    stopped_for: Duration,
}

impl Clock {
    pub(crate) fn set(&mut self, now: Time) {
        self.now = now;
    }

    pub(crate) fn skip(&mut self, outage: Duration) {
        self.stopped_for += outage;
    }

    pub(crate) fn now(self) -> Time {
        self.now
    }

    pub(crate) fn uptime(self) -> Uptime {
        self.uptime_at(self.now)
    }

    pub(crate) fn uptime_at(self, time: Time) -> Uptime {
        Uptime(time - self.stopped_for)
    }

    pub(crate) fn time_at(self, uptime: Uptime) -> Time {
        uptime.0 + self.stopped_for
    }

    pub(crate) fn has_reached(self, deadline: Uptime) -> bool {
        deadline <= self.uptime()
    }
}
