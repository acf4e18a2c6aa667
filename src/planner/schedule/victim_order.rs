//! Which victims go first.
//!
//! 1. Those with the lowest priority. An empty slice, or a gang that has never been whole, has none.
//! 2. Those that a stop can neither fail nor spoil.
//! 3. Those that lose the least work: their chips, times the time since they started.
//! 4. Those that leave soonest, and then the youngest.
//!
//! Everything that goes down with a victim counts. Where victims come from several queues, the first
//! two rules order each queue's own, and only lost work decides between the queues' first choices.
//! A tenant could otherwise push every stop onto a neighbour by raising all its priorities.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
    iter::Sum,
    time::Duration,
};

use crate::{
    model::{Name, Time},
    planner::{gang_id::GangId, state::State},
};

/// What starting again costs a gang that has only just started. Without it, a whole pod of TPUs that
/// started this second would be a cheaper victim than one host that started a second earlier.
const START_UP: Duration = Duration::from_mins(1);

/// The harm of preempting some gangs. Less is better, and no gang is least.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Cost {
    /// The highest priority among their running pods.
    priority: Option<i32>,
    is_fragile: bool,
    chip_seconds: u64,
    time_to_leave: Duration,
    started: Option<Reverse<Time>>,
    /// A gang that had not started, or was leaving, loses a slice if no work.
    gangs: usize,
}

impl Cost {
    pub(super) fn of(state: &State, id: &GangId) -> Self {
        let (gang, now) = (state.gangs.get(id), state.clock.now());
        let at_stake = gang.at_stake();
        let leaving = gang.placed().filter_map(|pod| pod.gone_by).max().map(|due| due.since(now));
        let time_to_leave = at_stake.grace.max(leaving.unwrap_or_default());
        let idle = Self { time_to_leave, gangs: 1, ..Self::default() };
        if at_stake.priority.is_none() || state.claims.never_whole().contains(id) {
            return idle;
        }
        let started = state.held_since(id);
        Self {
            priority: at_stake.priority,
            is_fragile: state.is_fragile(id),
            chip_seconds: at_stake.chips.saturating_mul(now.since(started).max(START_UP).as_secs()),
            started: Some(Reverse(started)),
            ..idle
        }
    }

    /// What can be compared between queues.
    #[must_use]
    pub(super) fn work_only(self) -> Self {
        Self { priority: None, is_fragile: false, ..self }
    }

    /// What orders the victims of one queue before their work does. None if they lose nothing.
    fn tier(self) -> Option<Tier> {
        Some((self.priority?, self.is_fragile))
    }
}

type Tier = (i32, bool);

/// For each of these sets of victims, how many tiers of its own queue would go before it. A set that
/// spans queues goes by the worst.
pub(super) fn seniorities(sets: &[Vec<(&Name, Cost)>]) -> Vec<usize> {
    let mut tiers = BTreeMap::<&Name, BTreeSet<Tier>>::new();
    for (queue, cost) in sets.iter().flatten() {
        tiers.entry(queue).or_default().extend(cost.tier());
    }
    let seniority =
        |(queue, cost): &(&Name, Cost)| Some(tiers.get(queue)?.range(..cost.tier()?).count());
    sets.iter().map(|set| set.iter().filter_map(seniority).max().unwrap_or(0)).collect()
}

impl Sum for Cost {
    fn sum<I: Iterator<Item = Self>>(costs: I) -> Self {
        costs.fold(Self::default(), |sum, cost| Self {
            priority: sum.priority.max(cost.priority),
            is_fragile: sum.is_fragile || cost.is_fragile,
            chip_seconds: sum.chip_seconds.saturating_add(cost.chip_seconds),
            time_to_leave: sum.time_to_leave.max(cost.time_to_leave),
            started: sum.started.max(cost.started),
            gangs: sum.gangs + cost.gangs,
        })
    }
}
