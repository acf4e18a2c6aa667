//! Adds a replay's attempts up, in all and by queue and shape.
//!
//! These types are the JSON output of `simulate`, so their fields are public surface.

use std::{collections::BTreeMap, time::Duration};

use serde::Serialize;

use super::{
    fleet::Fleet,
    run::{Attempt, Ending, Outcome, Run},
};
use crate::model::{Inventory, Time, approximate};

const HOUR: f64 = 3600.0;

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Summary {
    pub chips: u64,
    /// From the first submission to the last end, among the runs that were served.
    pub span_seconds: u64,
    #[serde(flatten)]
    pub total: Figures,
    /// The same as `utilisation`, without the time after the last submission, as the fleet empties.
    pub utilisation_until_last_submission: Option<f64>,
    pub queues: Vec<Row>,
    pub shapes: Vec<Row>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Row {
    pub name: String,
    #[serde(flatten)]
    pub figures: Figures,
}

/// What became of some runs.
///
/// A run's wait is the time by which it ended late: in the queue, or on work that it then lost. A
/// sweep's is the mean of its tasks'. Runs that were not served have none.
#[derive(Clone, Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Figures {
    pub runs: usize,
    pub unserved_runs: usize,
    /// Their chip time that was not lost, as a part of all that the fleet had over the span.
    pub utilisation: f64,
    pub chip_hours: f64,
    pub mean_wait_seconds: f64,
    pub p95_wait_seconds: f64,
    pub max_wait_seconds: f64,
    pub interruptions: usize,
    /// Those of them that were moves.
    pub moves: usize,
    /// The chip time whose work was lost.
    pub interrupted_chip_hours: f64,
    /// The tasks that their `max-run` ended.
    pub timed_out: usize,
}

/// The attempts of one run, added up.
#[derive(Clone, Copy, Default)]
struct Tally {
    delay: Duration,
    useful: Duration,
    lost: Duration,
    interruptions: usize,
    moves: usize,
    timed_out: usize,
}

impl Tally {
    fn add(&mut self, attempt: &Attempt) {
        self.delay += attempt.delay();
        self.useful += attempt.useful;
        self.lost += attempt.lost();
        self.interruptions += usize::from(attempt.was_interrupted());
        self.moves += usize::from(attempt.ending == Ending::Moved);
        self.timed_out += usize::from(attempt.ending == Ending::MaxRun);
    }
}

impl Outcome {
    /// The part of the fleet's chip time between two instants that did work which was not lost.
    pub fn utilisation(&self, runs: &[Run], fleet: &Fleet, from: Time, to: Time) -> Option<f64> {
        let used = |it: &Attempt| chip_hours(runs[it.run].chips(), it.useful_within(from, to));
        let capacity = chip_hours(fleet.chips(), to.since(from));
        (capacity > 0.0).then(|| self.attempts.iter().map(used).sum::<f64>() / capacity)
    }
}

fn chip_hours(chips: u64, time: Duration) -> f64 {
    approximate(chips) * time.as_secs_f64() / HOUR
}

impl Summary {
    pub fn new(runs: &[Run], fleet: &Fleet, outcome: &Outcome) -> Self {
        let mut tallies = vec![Tally::default(); runs.len()];
        for attempt in &outcome.attempts {
            tallies[attempt.run].add(attempt);
        }
        let submissions = || outcome.attempts.iter().map(|it| runs[it.run].submitted);
        let first = submissions().min().unwrap_or_default();
        let span = outcome.attempts.last().map_or(Duration::ZERO, |it| it.end.since(first));
        let capacity = chip_hours(fleet.chips(), span);
        let figures = |members: &[usize]| Figures::of(members, runs, &tallies, outcome, capacity);

        let mut rules = Inventory::default();
        fleet.rules().for_each(|change| rules.apply(change));
        let mut queues: BTreeMap<_, _> = fleet.queues().map(|it| (&it.name, Vec::new())).collect();
        let mut shapes = BTreeMap::<_, Vec<_>>::new();
        for (position, Run { namespace, shape, slices, .. }) in runs.iter().enumerate() {
            queues.entry(&rules.queues.of(namespace).name).or_default().push(position);
            shapes.entry((&shape.accelerator, shape.topology, *slices)).or_default().push(position);
        }
        let row = |name, members: Vec<usize>| Row { name, figures: figures(&members) };
        let shape_name = |(accelerator, topology, slices)| match slices {
            1 => format!("{accelerator} {topology}"),
            _ => format!("{accelerator} {topology}, {slices} slices"),
        };
        let last = submissions().max().unwrap_or_default();
        Self {
            chips: fleet.chips(),
            span_seconds: span.as_secs(),
            total: figures(&(0..runs.len()).collect::<Vec<_>>()),
            utilisation_until_last_submission: outcome.utilisation(runs, fleet, first, last),
            queues: queues.into_iter().map(|(name, it)| row(name.to_string(), it)).collect(),
            shapes: shapes.into_iter().map(|(shape, it)| row(shape_name(shape), it)).collect(),
        }
    }
}

impl Figures {
    fn of(
        members: &[usize],
        runs: &[Run],
        tallies: &[Tally],
        outcome: &Outcome,
        capacity: f64,
    ) -> Self {
        let (mut sum, mut waits) = (Self { runs: members.len(), ..Self::default() }, Vec::new());
        for &position in members {
            let (run, tally) = (&runs[position], tallies[position]);
            sum.chip_hours += chip_hours(run.chips(), tally.useful);
            sum.interrupted_chip_hours += chip_hours(run.chips(), tally.lost);
            sum.interruptions += tally.interruptions;
            sum.moves += tally.moves;
            sum.timed_out += tally.timed_out;
            if outcome.unserved.contains_key(&position) {
                sum.unserved_runs += 1;
            } else {
                waits.push(tally.delay.as_secs_f64() / f64::from(run.tasks.max(1)));
            }
        }
        waits.sort_by(f64::total_cmp);
        if let Some(&longest) = waits.last() {
            sum.mean_wait_seconds = waits.iter().sum::<f64>() / approximate(waits.len() as u64);
            sum.p95_wait_seconds = waits[(waits.len() * 95).div_ceil(100) - 1];
            sum.max_wait_seconds = longest;
        }
        if capacity > 0.0 {
            sum.utilisation = sum.chip_hours / capacity;
        }
        sum
    }
}
