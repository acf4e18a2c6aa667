//! Chip time as a curve, so that any period's part of a run can be read from a few points.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Time, approximate};

/// Keeps a record near a kilobyte. Only a run whose size keeps changing needs more than two.
const MOST_READINGS: usize = 24;

/// Chips, or chip-seconds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Use {
    pub used: u64,
    /// The part of it that was above the queue's guarantee.
    pub borrowed: u64,
}

impl Use {
    #[must_use]
    pub fn plus(self, other: Self) -> Self {
        self.with(other, u64::saturating_add)
    }

    #[must_use]
    pub fn minus(self, other: Self) -> Self {
        self.with(other, u64::saturating_sub)
    }

    /// Multiplied by `part / whole`.
    #[must_use]
    pub fn scaled(self, part: u64, whole: u64) -> Self {
        self.with(self, |amount, _| share(amount, part, whole))
    }

    fn with(self, other: Self, operation: impl Fn(u64, u64) -> u64) -> Self {
        Self {
            used: operation(self.used, other.used),
            borrowed: operation(self.borrowed, other.borrowed),
        }
    }
}

/// `amount * part / whole`, or nothing if `whole` is zero.
pub fn share(amount: u64, part: u64, whole: u64) -> u64 {
    let exact = (u128::from(amount) * u128::from(part)).checked_div(whole.into());
    exact.unwrap_or(0).try_into().unwrap_or(u64::MAX)
}

/// Chip-seconds as chip-hours, to three places.
pub fn chip_hours(chip_seconds: u64) -> f64 {
    (approximate(chip_seconds) / 3.6).round() / 1000.0
}

/// The chip-seconds up to an instant.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Reading {
    pub at: Time,
    #[serde(flatten)]
    pub total: Use,
    /// The error of the neighbours that were dropped. Without it every new bend would be the
    /// cheapest to drop, and a lasting change of size would never show.
    #[serde(skip)]
    error: u64,
}

/// Readings in order of time, between which use is taken to be even.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct Meter(Vec<Reading>);

impl Meter {
    pub fn starting(at: Time) -> Self {
        Self(vec![Reading { at, total: Use::default(), error: 0 }])
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn total(&self) -> Use {
        self.0.last().map(|it| it.total).unwrap_or_default()
    }

    pub fn read_at(&self) -> Option<Time> {
        self.0.last().map(|it| it.at)
    }

    /// Adds what was used between the last reading and `at`.
    pub fn add(&mut self, at: Time, more: Use) {
        let at = self.read_at().map_or(at, |last| last.max(at));
        let reading = Reading { at, total: self.total().plus(more), error: 0 };
        if let [.., first, middle] = self.0[..]
            && between(first, reading, middle.at) == middle.total
        {
            self.0.pop();
            self.0.push(Reading { error: middle.error, ..reading });
        } else {
            self.0.push(reading);
        }
        self.thin(0);
    }

    /// Goes on to `until` with these chips.
    pub fn run_on(&mut self, chips: Use, until: Time) {
        if let Some(last) = self.read_at().filter(|&last| last < until) {
            self.add(until, chips.scaled(until.since(last).as_secs(), 1));
        }
    }

    pub fn between(&self, from: Time, to: Time) -> Use {
        self.at(to).minus(self.at(from))
    }

    fn at(&self, time: Time) -> Use {
        match self.0.iter().rposition(|it| it.at <= time).map(|last| &self.0[last..]) {
            Some(&[before, after, ..]) => between(before, after, time),
            Some(_) => self.total(),
            None => Use::default(),
        }
    }

    /// The sum of several. Its total is exact, whatever readings it has to drop.
    pub fn sum(meters: &[&Self]) -> Self {
        let mut times: Vec<_> = meters.iter().flat_map(|it| &it.0).map(|it| it.at).collect();
        times.sort();
        times.dedup();
        let reading = |at| {
            let total = meters.iter().map(|it| it.at(at)).fold(Use::default(), Use::plus);
            Reading { at, total, error: 0 }
        };
        let mut sum = Self(times.into_iter().map(reading).collect());
        sum.thin(0);
        sum.0.shrink_to_fit();
        sum
    }

    /// Without the readings that change no answer by more than these chip-seconds.
    #[must_use]
    pub fn smoothed(&self, tolerance: u64) -> Self {
        let mut smooth = self.clone();
        smooth.thin(tolerance.saturating_add(1));
        smooth.0.shrink_to_fit();
        smooth
    }

    /// Drops the readings that tell least, while there are too many or they cost under `cheap`.
    fn thin(&mut self, cheap: u64) {
        while cheap > 0 || self.0.len() > MOST_READINGS {
            let cost = |three: &[Reading]| {
                let (line, own) = (between(three[0], three[2], three[1].at), three[1].total);
                let miss = line.with(own, u64::abs_diff);
                miss.used.max(miss.borrowed).saturating_add(three[1].error)
            };
            let cheapest = self.0.windows(3).map(cost).zip(1_usize..).min();
            let is_due = |&(cost, _): &(u64, _)| cost < cheap || self.0.len() > MOST_READINGS;
            let Some((cost, index)) = cheapest.filter(is_due) else { return };
            self.0.remove(index);
            for neighbour in &mut self.0[index - 1..=index] {
                neighbour.error = neighbour.error.max(cost);
            }
        }
    }
}

fn between(before: Reading, after: Reading, time: Time) -> Use {
    let [part, whole] = [time, after.at].map(|it| it.since(before.at).as_secs());
    before.total.plus(after.total.minus(before.total).scaled(part, whole))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn second(second: i64) -> Time {
        Time(second * 1000)
    }

    fn metered(seconds: i64, chips: impl Fn(i64) -> u64) -> Meter {
        let mut meter = Meter::starting(second(0));
        for now in 1..=seconds {
            meter.add(second(now), Use { used: chips(now), borrowed: 0 });
        }
        meter
    }

    #[test]
    fn a_steady_run_has_two_readings_and_divides_evenly() {
        let meter = metered(1_000, |_| 16);
        assert_eq!(meter.0.len(), 2);
        assert_eq!(meter.between(second(-50), second(250)).used, 4_000);
        assert_eq!(meter.between(second(900), second(5_000)).used, 1_600);
    }

    #[test]
    fn a_late_change_of_size_shows_in_a_run_whose_size_never_rests() {
        let chips = |now: i64| (now * 7 % 5).unsigned_abs() + if now > 90_000 { 100 } else { 4 };
        let meter = metered(100_000, chips);
        assert!(meter.0.len() <= MOST_READINGS);
        assert_eq!(meter.total().used, (1..=100_000).map(chips).sum::<u64>());
        let truth: u64 = (90_001..=100_000).map(chips).sum();
        let read = meter.between(second(90_000), second(100_000)).used;
        assert!(read.abs_diff(truth) < truth / 100, "{read} against {truth}");
    }

    #[test]
    fn a_sum_keeps_the_total_and_when_it_was_used() {
        let run = |start: i64| {
            let mut meter = Meter::starting(second(start));
            meter.run_on(Use { used: 4, borrowed: 1 }, second(start + 10));
            meter
        };
        let runs: Vec<_> = (0..50).map(|nth| run(nth * 13)).chain([run(80_000)]).collect();
        let sum = Meter::sum(&runs.iter().collect::<Vec<_>>());
        assert_eq!(sum.total(), Use { used: 2_040, borrowed: 510 });
        assert_eq!(sum.between(second(1_000), second(90_000)).used, 40);
    }
}
