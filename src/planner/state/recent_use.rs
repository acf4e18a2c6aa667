//! What each queue has used lately, which decides whose turn it is.

use std::{collections::BTreeMap, time::Duration};

use crate::model::{Name, Time};

/// Use counts for less by a factor of e after this long.
pub(crate) const MEMORY: Duration = Duration::from_hours(24);
/// Less than this is forgotten, so that deleted queues leave nothing behind.
const NEGLIGIBLE: f64 = 1e-6;

/// Quotas and shares are for each accelerator.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Account {
    pub(crate) queue: Name,
    pub(crate) accelerator: Name,
}

/// The chips that each account has held, as a moving average.
#[derive(Clone, Debug, Default)]
pub(crate) struct RecentUse {
    chips: BTreeMap<Account, f64>,
    until: Option<Time>,
}

impl RecentUse {
    pub(crate) fn new(chips: BTreeMap<Account, f64>, until: Time) -> Self {
        Self { chips, until: Some(until) }
    }

    pub(crate) fn of(&self, account: &Account) -> f64 {
        self.chips.get(account).copied().unwrap_or_default()
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (&Account, f64)> {
        self.chips.iter().map(|(account, chips)| (account, *chips))
    }

    /// Takes it that these chips have been held since the last time.
    pub(crate) fn advance(&mut self, held: impl Iterator<Item = (Account, f64)>, now: Time) {
        let elapsed = now.since(self.until.replace(now).unwrap_or(now));
        let kept = (-elapsed.div_duration_f64(MEMORY)).exp();
        self.chips.values_mut().for_each(|chips| *chips *= kept);
        for (account, chips) in held {
            *self.chips.entry(account).or_default() += chips * (1.0 - kept);
        }
        self.chips.retain(|_, chips| *chips >= NEGLIGIBLE);
    }
}
