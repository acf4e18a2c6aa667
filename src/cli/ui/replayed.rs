//! Makes a scene of a replay: all of its runs, and its fleet and queue when they were busiest.

use std::{collections::BTreeMap, rc::Rc};

use super::scene::{Scene, Source};
use crate::{
    model::{
        self, Inventory, Meter, Name, Payer, RunCause, RunPhase, RunSpec, RunStatus, Time, Use,
    },
    replay::{Attempt, Ending, Outcome, Replay, Run},
};

pub(in crate::cli) struct Finished<'a> {
    pub(in crate::cli) runs: &'a [Run],
    /// For each run, such as `job/train`.
    pub(in crate::cli) names: Vec<Name>,
    pub(in crate::cli) outcome: &'a Outcome,
    /// Begins the same replay again.
    pub(in crate::cli) again: &'a dyn Fn() -> Replay<'a>,
    pub(in crate::cli) notes: &'a [String],
}

impl Finished<'_> {
    pub(super) fn scene(&self) -> Scene {
        let Outcome { attempts, places, .. } = self.outcome;
        let first = self.runs.iter().map(|run| run.submitted).min().unwrap_or_default();
        let last = attempts.iter().map(|it| it.end).max().unwrap_or(first);
        let mut replay = (self.again)();
        replay.advance_to(self.busiest().unwrap_or(first));
        let forecast = replay.forecast(|run| self.names[run].clone());
        let mut gangs = forecast.gangs();
        forecast.add_prospects(&mut gangs, true);

        let record = |(attempt, places): (_, &Vec<Name>)| {
            Rc::new(self.record(attempt, places.clone(), forecast.inventory()))
        };
        let runs = attempts.iter().zip(places).map(record).collect();
        let mut scene = Scene::new(Source::Replay(first..last), forecast, gangs, runs);
        (scene.known_until, scene.notes) = (last, self.notes.to_vec());
        scene
    }

    /// The first time at which the most chips were in use or waited for.
    fn busiest(&self) -> Option<Time> {
        let mut changes = BTreeMap::<Time, i128>::new();
        for attempt in &self.outcome.attempts {
            let chips = i128::from(self.runs[attempt.run].chips());
            *changes.entry(attempt.queued).or_default() += chips;
            *changes.entry(attempt.end).or_default() -= chips;
        }
        let demand = changes.into_iter().scan(0, |chips, (time, change)| {
            *chips += change;
            Some((-*chips, time))
        });
        demand.min().map(|(_, time)| time)
    }

    /// An attempt as the decider would have recorded it.
    fn record(&self, attempt: &Attempt, slices: Vec<Name>, rules: &Inventory) -> model::Run {
        let (run, queues) = (&self.runs[attempt.run], &rules.queues);
        let queue = (!queues.is_empty()).then(|| queues.of(&run.namespace).name.clone());
        let is_borrower = queue.is_some() && attempt.guaranteed.is_none();
        let chips = Use { used: run.chips(), borrowed: if is_borrower { run.chips() } else { 0 } };
        let mut chip_seconds = Meter::starting(attempt.start);
        chip_seconds.run_on(chips, attempt.end);
        let payer = Payer {
            submitter: None,
            queue,
            accelerator: Some(run.shape.accelerator.clone()),
            topology: Some(run.shape.topology.to_string().into()),
        };
        let (workload, priority) = (self.names[attempt.run].clone(), run.priority);
        let spec = RunSpec { workload, payer, chips: run.chips(), priority, ..RunSpec::default() };
        let status = RunStatus {
            phase: RunPhase::Ended,
            submitted: attempt.queued,
            started: Some(attempt.start),
            ended: Some(attempt.end),
            cause: Some(match attempt.ending {
                Ending::Completed => RunCause::Succeeded,
                Ending::MaxRun => RunCause::MaxRun,
                Ending::Preempted => RunCause::Preempted,
                Ending::Moved | Ending::HostFailed => RunCause::Moved,
            }),
            slices,
            chip_seconds,
            interrupted_chip_seconds: run.chips().saturating_mul(attempt.lost().as_secs()),
            ..RunStatus::default()
        };
        model::Run { namespace: run.namespace.clone(), spec, status, ..model::Run::default() }
    }
}
