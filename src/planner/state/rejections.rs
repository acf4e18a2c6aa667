//! The hosts whose kubelets have lately refused to run TPU pods.
//!
//! Such a host ranks last for everybody. It is passed over only for the namespaces whose own pods it
//! refused, so no tenant can take a host from another by having pods fail there.

use std::{collections::BTreeMap, time::Duration};

use crate::model::{Name, Time};

/// One or two come of a reboot, before the device plugin has registered.
const TOLERATED: u32 = 2;
const FIRST_PAUSE: Duration = Duration::from_mins(5);
const LONGEST_PAUSE: Duration = Duration::from_hours(24);
/// How long a refusal counts, after any pause that it has caused.
const REMEMBERED_FOR: Duration = Duration::from_hours(6);

/// By host, then by namespace.
#[derive(Clone, Debug, Default)]
pub(crate) struct Rejections(BTreeMap<Name, BTreeMap<Name, Streak>>);

#[derive(Clone, Debug, Default)]
pub(crate) struct Streak {
    count: u32,
    last: Time,
}

impl Streak {
    pub(crate) fn count(&self) -> u32 {
        self.count
    }

    /// How long after the last refusal its host is passed over. It doubles with each.
    pub(crate) fn pause(&self) -> Duration {
        let Some(doublings) = self.count.checked_sub(TOLERATED + 1) else { return Duration::ZERO };
        FIRST_PAUSE.saturating_mul(2_u32.saturating_pow(doublings)).min(LONGEST_PAUSE)
    }

    /// What is left of that pause, if anything.
    pub(crate) fn pause_left(&self, now: Time) -> Option<Duration> {
        let left = (self.last + self.pause()).since(now);
        (self.count > TOLERATED && !left.is_zero()).then_some(left)
    }
}

impl Rejections {
    pub(crate) fn note(&mut self, host: &Name, namespace: &Name, at: Time) -> &Streak {
        let streak = self.0.entry(host.clone()).or_default().entry(namespace.clone()).or_default();
        (streak.count, streak.last) = (streak.count.saturating_add(1), streak.last.max(at));
        streak
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn contains(&self, host: &str) -> bool {
        self.0.contains_key(host)
    }

    pub(crate) fn passes_over(&self, host: &str, namespace: &str, now: Time) -> bool {
        let streak = self.0.get(host).and_then(|all| all.get(namespace));
        streak.is_some_and(|it| it.pause_left(now).is_some())
    }

    /// Each host, with the streak whose pause ends last.
    pub(crate) fn iter(&self) -> impl Iterator<Item = (&Name, &Streak)> {
        let end = |it: &&Streak| it.last + it.pause();
        self.0.iter().filter_map(move |(host, all)| Some((host, all.values().max_by_key(end)?)))
    }

    pub(crate) fn expire(&mut self, now: Time) {
        self.0.retain(|_, all| {
            all.retain(|_, it| now < it.last + it.pause() + REMEMBERED_FOR);
            !all.is_empty()
        });
    }
}
