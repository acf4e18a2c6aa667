//! Adds up the fleet's time by the hour, and writes a record for each day.

use std::{collections::BTreeSet, mem, time::Duration};

use super::writes::{Urgency, Write, Writes};
use crate::model::{Division, FleetDay, FleetPeriod, HEARTBEAT, Name, Time};

const HOUR: Duration = Duration::from_hours(1);
const DAY: Duration = Duration::from_hours(24);
/// Readers carry the last division forward, so a change is written sooner than a heartbeat.
const AFTER_CHANGE: Duration = Duration::from_secs(5);

#[derive(Debug, Default)]
pub(super) struct FleetTime {
    today: FleetDay,
    /// The dates that have a record.
    days: BTreeSet<Name>,
    written: (Time, Division),
}

impl FleetTime {
    pub(super) fn recall(&mut self, day: FleetDay) {
        self.days.insert(day.name());
        if day.until() > self.today.until() {
            self.today = day;
        }
    }

    /// Up to when the last decider's records are complete.
    pub(super) fn recorded_until(&self) -> Time {
        self.today.recorded_until
    }

    /// Counts the time since the last call, or since `cutoff`, as spent in this way.
    pub(super) fn spend(&mut self, chips: Division, cutoff: Time, now: Time, writes: &mut Writes) {
        let mut from = self.today.periods.last().map_or(now, |last| last.to.max(cutoff));
        if self.today.periods.is_empty() {
            self.today.periods.push(FleetPeriod {
                from,
                to: from,
                chip_seconds: Division::default(),
            });
        }
        while from < now {
            let to = now.min(from.floor(HOUR) + HOUR);
            let began = self.today.periods.last().map(|last| last.from).unwrap_or_default();
            if began.floor(DAY) != from.floor(DAY) {
                let periods = mem::take(&mut self.today.periods);
                self.write(FleetDay { periods, ..self.today.clone() }, now, writes);
            }
            if began.floor(HOUR) != from.floor(HOUR) {
                self.today.periods.push(FleetPeriod {
                    from,
                    to,
                    chip_seconds: Division::default(),
                });
            }
            if let Some(period) = self.today.periods.last_mut() {
                period.chip_seconds.add(chips, to.since(from).as_secs(), 1);
                period.to = to;
            }
            from = to;
        }
    }

    /// Writes today's record if that is due.
    pub(super) fn publish(&mut self, chips: Division, now: Time, writes: &mut Writes) {
        let (at, written) = self.written;
        if now < at + if chips == written { HEARTBEAT } else { AFTER_CHANGE } {
            return;
        }
        (self.today.chips, self.today.recorded_until) =
            (chips, writes.oldest_event(now).unwrap_or(now));
        self.written = (now, chips);
        self.write(self.today.clone(), now, writes);
    }

    fn write(&mut self, day: FleetDay, now: Time, writes: &mut Writes) {
        self.days.insert(day.name());
        writes.push(Write::Day(day), Urgency::Routine, now);
    }

    /// Deletes the days that ended before `cutoff`.
    pub(super) fn expire(&mut self, cutoff: Time, now: Time, writes: &mut Writes) {
        let kept = self.days.split_off(cutoff.date().as_str());
        for name in mem::replace(&mut self.days, kept) {
            writes.push(Write::DeleteDay(name), Urgency::Routine, now);
        }
    }
}
