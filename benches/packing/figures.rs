//! What a replay of a trace comes to.

use std::time::Duration;

use slicekeeper::replay::{Attempt, Ending, Fleet, Outcome, Run};

use crate::HOSTS_PER_CUBE;

/// The fleet starts empty, so the first fifth of the jobs is not counted.
const WARM_UP: usize = 5;

pub(crate) struct Figures {
    utilisation: f64,
    /// Each job's hosts, and the time by which it ended late.
    waits: Vec<(usize, Duration)>,
    pub(crate) moves: usize,
    /// The part of the jobs' chip time whose work was lost.
    pub(crate) interrupted: f64,
}

impl Figures {
    pub(crate) fn of(trace: &[Run], fleet: &Fleet, outcome: &Outcome) -> Self {
        assert!(outcome.unserved.is_empty(), "every job must run: {:?}", outcome.unserved);
        let first = trace.len() / WARM_UP;
        let (from, to) = (trace[first].submitted, trace[trace.len() - 1].submitted);
        let counted = || outcome.attempts.iter().filter(|it| it.run >= first);
        let mut waits: Vec<_> =
            trace.iter().map(|run| (run.shape.hosts(), Duration::ZERO)).collect();
        counted().for_each(|it| waits[it.run].1 += it.delay());
        let chip_time = |time: fn(&Attempt) -> Duration| -> f64 {
            counted().map(|it| trace[it.run].chips() as f64 * time(it).as_secs_f64()).sum()
        };
        Self {
            utilisation: outcome.utilisation(trace, fleet, from, to).expect("several jobs"),
            waits: waits.split_off(first),
            moves: counted().filter(|it| it.ending == Ending::Moved).count(),
            interrupted: chip_time(Attempt::lost) / chip_time(|it| it.end.since(it.start)),
        }
    }
}

pub(crate) fn is_large(hosts: usize) -> bool {
    hosts >= HOSTS_PER_CUBE
}

pub(crate) fn mean(runs: &[Figures], figure: impl Fn(&Figures) -> f64) -> f64 {
    runs.iter().map(figure).sum::<f64>() / runs.len() as f64
}

pub(crate) fn utilisation(runs: &[Figures]) -> f64 {
    mean(runs, |run| run.utilisation)
}

pub(crate) fn mean_wait(runs: &[Figures], counts: impl Fn(usize) -> bool) -> Duration {
    let waits = || runs.iter().flat_map(|run| &run.waits).filter(|(hosts, _)| counts(*hosts));
    waits().map(|(_, wait)| *wait).sum::<Duration>().div_f64(waits().count().max(1) as f64)
}

pub(crate) fn minutes(wait: Duration) -> String {
    format!("{:.1} min", wait.as_secs_f64() / 60.0)
}
