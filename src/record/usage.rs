//! Sums the stored records over a period.

use std::{
    borrow::Borrow,
    collections::{BTreeMap, HashSet},
    time::Duration,
};

use crate::model::{Division, FleetDay, HEARTBEAT, Name, Run, Time, Use, share};

/// A decider whose last total is older than this has stopped.
const SILENCE: Duration = HEARTBEAT.saturating_mul(2);

/// In chip-seconds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Sum {
    pub chip_time: Use,
    pub interrupted: u64,
}

impl Sum {
    #[must_use]
    pub fn plus(self, other: Self) -> Self {
        let interrupted = self.interrupted.saturating_add(other.interrupted);
        Self { chip_time: self.chip_time.plus(other.chip_time), interrupted }
    }
}

/// Drops the records that a total has taken in, and that are yet to be deleted.
pub fn drop_replaced(runs: &mut Vec<impl Borrow<Run>>) {
    let names = |run: &Run| -> Vec<(Name, Name)> {
        run.status.replaces.iter().map(|name| (run.namespace.clone(), name.clone())).collect()
    };
    let replaced: HashSet<_> = runs.iter().map(Borrow::borrow).flat_map(names).collect();
    let key = |run: &Run| (run.namespace.clone(), run.name.clone());
    runs.retain(|run| !replaced.contains(&key(run.borrow())));
}

/// Up to when open runs are known to have gone on.
pub fn known_until(days: &[FleetDay], now: Time) -> Time {
    days.iter().map(FleetDay::until).max().filter(|&until| until + SILENCE < now).unwrap_or(now)
}

/// What the runs used between two times, by the name that `group` gives each.
pub fn sums<'a>(
    runs: impl IntoIterator<Item = &'a Run>,
    from: Time,
    until: Time,
    group: impl Fn(&Run) -> String,
) -> BTreeMap<String, Sum> {
    let mut sums = BTreeMap::<_, Sum>::new();
    for run in runs.into_iter().filter(|run| run.status.ended.is_none_or(|ended| from <= ended)) {
        let meter = run.meter(until);
        let within = meter.between(from, Time::NEVER);
        if run.status.started.is_some() || within.used > 0 {
            let interrupted = run.status.interrupted_chip_seconds;
            let interrupted = share(interrupted, within.used, meter.total().used);
            let sum = sums.entry(group(run)).or_default();
            *sum = sum.plus(Sum { chip_time: within, interrupted });
        }
    }
    sums
}

/// The fleet's chip-seconds from `from` until now, and when the record of them begins.
pub fn fleet(days: &[FleetDay], from: Time, now: Time) -> Option<(Division, Time)> {
    let periods = || days.iter().flat_map(|day| &day.periods);
    let (first, last) =
        (periods().map(|it| it.from).min()?, days.iter().max_by_key(|it| it.until())?);
    let (from, mut sum, mut covered) = (from.max(first), Division::default(), 0_u64);
    for period in periods() {
        let [part, whole] =
            [period.from.max(from), period.from].map(|it| period.to.since(it).as_secs());
        sum.add(period.chip_seconds, part, whole);
        covered = covered.saturating_add(part);
    }
    let tail =
        if known_until(days, now) == now { now.since(last.until().max(from)).as_secs() } else { 0 };
    sum.add(last.chips, tail, 1);
    // No replica has decided since the last record, or a day's record has been deleted.
    let missing = now.since(from).as_secs().saturating_sub(covered.saturating_add(tail));
    sum.add(last.chips.unseen(), missing, 1);
    Some((sum, from))
}
