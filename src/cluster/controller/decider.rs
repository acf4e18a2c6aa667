//! One term's planner, and whether it may decide. Nothing here waits or does I/O.

use std::mem;

use tokio::time::Instant;
use tracing::info;

use super::{coverage::Coverage, work_queue::Feedback};
use crate::{
    cluster::{Degradation, kinds::Kind, watch::Update},
    model::Time,
    planner::{Guarded, Milestone, Outbox, Planner, Policy, report::Readings},
    record::{self, Ending, Recorder},
};

pub(super) struct Decider {
    planner: Planner,
    coverage: Coverage,
    /// Since when it has been unable to decide, while it is.
    paused: Option<Instant>,
    /// The time up to which reservations and queues have been charged.
    charged: Time,
    /// Kept until the next tick, so that no flood of scrapes can hold up decisions.
    readings: Option<Readings>,
    /// What the recorder has yet to see, if there is one.
    unrecorded: Option<record::News>,
}

/// What has happened since the last step.
pub(super) struct News {
    pub(super) updates: Vec<(&'static Kind, Update)>,
    pub(super) feedback: Feedback,
    pub(super) is_tick: bool,
}

impl Decider {
    pub(super) fn new(policy: Policy, is_recorded: bool) -> Self {
        let (mut planner, coverage) = (Planner::new(policy), Coverage::new());
        coverage.unsynced_kinds().for_each(|change| planner.apply(change));
        Self {
            planner,
            coverage,
            paused: Some(Instant::now()),
            charged: Time::now(),
            readings: None,
            unrecorded: is_recorded.then(record::News::default),
        }
    }

    /// The planner, if its view is current.
    pub(super) fn planner(&mut self) -> Option<&mut Planner> {
        self.paused.is_none().then_some(&mut self.planner)
    }

    pub(super) fn readings(&mut self) -> Option<Readings> {
        let Self { planner, paused, readings, .. } = self;
        paused.is_none().then(|| readings.get_or_insert_with(|| planner.readings()).clone())
    }

    pub(super) fn recall_guarded(&mut self, guarded: Guarded) {
        self.planner.recall_guarded(guarded);
    }

    pub(super) fn degradations(&self) -> Vec<Degradation> {
        self.coverage.degradations()
    }

    pub(super) fn take_in(&mut self, updates: Vec<(&'static Kind, Update)>) {
        for (kind, update) in updates {
            match (&mut self.unrecorded, &update) {
                (Some(news), Update::Ended(outcome)) => news.note_outcome(outcome.clone()),
                (Some(news), Update::Changed(it)) => {
                    news.note_change(self.planner.inventory(), it, Time::now());
                }
                _ => {}
            }
            if let Some(change) = self.coverage.note(kind, update) {
                self.planner.apply(change);
            }
        }
    }

    /// Lets the recorder look, if the view is current.
    pub(super) fn show_to(&mut self, recorder: &mut Recorder) -> Vec<Ending> {
        let Some(news) = self.unrecorded.as_mut().filter(|_| self.paused.is_none()) else {
            return Vec::new();
        };
        for (workload, since) in recorder.recalled_ages() {
            self.planner.recall_age(workload, since);
        }
        recorder.look(&self.planner, news, Time::now())
    }

    /// Decides, unless too little of the cluster can be seen.
    pub(super) fn step(&mut self, news: News) -> Option<Outbox> {
        let outbox = self.decide(news)?;
        if let Some(unrecorded) = &mut self.unrecorded {
            let inventory = self.planner.inventory();
            outbox.milestones.iter().for_each(|it| unrecorded.note_milestone(inventory, it));
        }
        Some(outbox)
    }

    fn decide(&mut self, News { updates, feedback, is_tick }: News) -> Option<Outbox> {
        self.take_in(updates);
        let Self { planner, coverage, paused, charged, readings, .. } = self;
        if !coverage.suffices(Instant::now()) {
            paused.get_or_insert_with(Instant::now);
            return None;
        }
        let now = Time::now();
        let outage = paused.take().map(|since| since.elapsed());
        if let Some(outage) = outage {
            info!(nodes = planner.inventory().hosts().len(), "synced; deciding");
            planner.pause_timers(outage);
            // Nobody knows how reservations were used meanwhile.
            *charged = now;
        }
        for action in &feedback.sending {
            planner.note_sending(action, now);
        }
        for (action, answer) in &feedback.refused {
            planner.note_refusal(action, answer, now);
        }
        if !is_tick && outage.is_none() {
            planner.settle(now);
            return Some(planner.take_outbox());
        }
        let since = mem::replace(charged, now);
        let (charges, uses) = (planner.charges(since, now), planner.queue_uses(now.since(since)));
        planner.tick(now);
        *readings = None;
        let mut outbox = planner.take_outbox();
        outbox.milestones.extend([Milestone::Charged(charges), uses]);
        Some(outbox)
    }
}
