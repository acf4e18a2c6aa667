//! Drives the real planner through a list of runs, jumping from each event to the next.
//!
//! ```text
//! runs ─► backlog ─► cluster ◄─► planner
//!            ▲          │
//!            └── stops ─┴─► attempts ─► summary
//! ```
//!
//! It does no I/O and reads no clock, so the same input gives the same outcome. `backlog` and `ticks`
//! each say how they make it fast, and at what price in accuracy.

mod backlog;
mod cluster;
mod fleet;
mod job;
mod run;
mod summary;
mod ticks;

use std::collections::{BTreeMap, BTreeSet};

pub use self::{
    backlog::SHOWN,
    fleet::{Fleet, FleetError, Pools},
    run::{Attempt, Ending, Outcome, Run},
    summary::{Figures, Row, Summary},
};
use self::{
    backlog::{Backlog, Task},
    cluster::{Cluster, Effect},
    ticks::Ticks,
};
use crate::{
    model::{Host, Inventory, Pod, Time},
    planner::{Planner, Policy, report::Forecast},
    record::{News, Recorder},
};

/// A task that the planner sees.
struct Shown {
    task: Task,
    /// Its start and its end, while it runs.
    running: Option<(Time, Time)>,
}

/// A replay that is under way. A caller may look at it, and change its hosts, between two steps.
pub struct Replay<'a> {
    runs: &'a [Run],
    fleet: &'a Fleet,
    policy: Policy,
    now: Time,
    cluster: Cluster<'a>,
    backlog: Backlog,
    ticks: Ticks,
    /// The runs that have yet to be submitted, the next one last.
    arrivals: Vec<usize>,
    /// By run: the tasks that wait for earlier ones to end.
    held_back: Vec<u32>,
    /// By the number of their job.
    shown: BTreeMap<usize, Shown>,
    next_number: usize,
    /// When each running job ends.
    ends: BTreeSet<(Time, usize)>,
    ended: usize,
    outcome: Outcome,
}

impl<'a> Replay<'a> {
    /// The fleet is empty until the first run is submitted.
    pub fn new(runs: &'a [Run], fleet: &'a Fleet, policy: Policy) -> Self {
        // No autoscaler would answer a request, and every run is ours to place.
        let namespaces = Policy::default().namespaces;
        let policy =
            Policy { provision_class: None, namespaces, step_effort: usize::MAX, ..policy };
        let mut arrivals: Vec<_> = (0..runs.len()).collect();
        arrivals.sort_by_key(|&run| std::cmp::Reverse((runs[run].submitted, run)));
        let now = arrivals.last().map_or(Time::default(), |&run| runs[run].submitted);
        let cluster = Cluster::new(fleet, policy.clone());
        let mut ticks = Ticks::new(now);
        for it in cluster.inventory().reservations.values() {
            for deadline in [it.start - policy.reservation_lead, it.start, it.end] {
                ticks.add_deadline(deadline);
            }
        }
        Self {
            runs,
            fleet,
            policy,
            now,
            cluster,
            backlog: Backlog::new(runs),
            ticks,
            arrivals,
            held_back: vec![0; runs.len()],
            shown: BTreeMap::new(),
            next_number: 0,
            ends: BTreeSet::new(),
            ended: 0,
            outcome: Outcome::default(),
        }
    }

    /// When something next happens. Absent once the replay is over.
    pub fn next_time(&self) -> Option<Time> {
        let arrival = self.arrivals.last().map(|&run| self.runs[run].submitted);
        let event = arrival.into_iter().chain(self.ends.first().map(|(at, _)| *at)).min();
        let tick = self.ticks.next(event.is_some()).filter(|_| !self.backlog.is_empty());
        let unsettled = (!self.cluster.is_settled()).then_some(self.now);
        [event, tick, unsettled].into_iter().flatten().min().map(|at| at.max(self.now))
    }

    /// Plays everything that happens until this time, and at it.
    pub fn advance_to(&mut self, time: Time) {
        while let Some(next) = self.next_time().filter(|&next| next <= time) {
            self.now = next;
            self.step();
        }
        self.now = self.now.max(time);
    }

    /// Plays the rest.
    pub fn finish(mut self) -> Outcome {
        while let Some(next) = self.next_time() {
            self.advance_to(next);
        }
        for (number, Shown { task, .. }) in self.shown {
            let reason = self.cluster.reason(number).map_or("it got no slice", String::as_str);
            for Task { run, .. } in self.backlog.take_behind(task.run).into_iter().chain([task]) {
                self.outcome.unserved.insert(run, reason.to_owned());
            }
        }
        self.outcome
    }

    /// The tasks that have ended for good so far.
    pub fn ended(&self) -> usize {
        self.ended
    }

    pub fn inventory(&self) -> &Inventory {
        self.cluster.inventory()
    }

    pub fn planner(&self) -> &Planner {
        self.cluster.planner()
    }

    /// Those that have ended so far.
    pub fn attempts(&self) -> &[Attempt] {
        &self.outcome.attempts
    }

    /// The position of the run that a pod belongs to.
    pub fn run_of(&self, pod: &Pod) -> Option<usize> {
        Some(self.shown.get(&job::number(&pod.uid)?)?.task.run)
    }

    /// The tasks that wait, whether or not the planner sees them.
    pub fn waiting(&self) -> usize {
        self.backlog.len()
    }

    /// Shows the planner every task that waits, which makes the rest of the replay slow.
    pub fn show_all(&mut self) {
        self.backlog.show_all();
        self.step();
    }

    /// Keeps what [`Self::show_to`] needs, from now on.
    pub fn keep_news(&mut self) {
        self.cluster.news = Some(News::default());
    }

    /// Lets a recorder look. Do so before and after each step, since time jumps between them.
    pub fn show_to(&mut self, recorder: &mut Recorder, now: Time) {
        self.cluster.show_to(recorder, now);
    }

    /// Changes a host now. If that takes it down, the task on it is interrupted and queues anew.
    pub fn edit_host(&mut self, name: &str, edit: impl FnOnce(&mut Host)) {
        self.cluster.edit_host(name, edit);
        self.ticks.note_change(self.now);
        if self.inventory().host(name).is_some_and(|host| host.outage.is_some())
            && let Some(number) = self.cluster.job_on(name)
            && let Some(task) = self.end_attempt(number, Ending::HostFailed)
        {
            self.remove(number);
            self.backlog.push(task);
        }
    }

    /// When `status` would now say that each waiting run starts, for those that the planner sees.
    pub fn expected_starts(&self) -> Vec<(usize, Option<Time>)> {
        let objects = self.fleet.rules().chain(self.cluster.objects());
        let forecast = Forecast::new(self.policy.clone(), objects, self.now);
        let mut gangs = forecast.gangs();
        gangs.retain(|gang| gang.lead.is_waiting());
        forecast.add_prospects(&mut gangs, true);
        let run = |uid: &str| Some(self.shown.get(&job::number(uid)?)?.task.run);
        gangs.iter().filter_map(|it| Some((run(&it.lead.uid)?, it.expected_start))).collect()
    }

    fn step(&mut self) {
        let mut is_tick = self.ticks.take_due(self.now);
        while let Some(&(_, number)) = self.ends.first().filter(|(at, _)| *at <= self.now) {
            self.complete(number);
        }
        while let Some(run) = self.arrivals.pop_if(|run| self.runs[*run].submitted <= self.now) {
            self.submit(run);
        }
        loop {
            for task in self.backlog.take_due() {
                self.next_number += 1;
                self.cluster.submit(self.next_number, &self.runs[task.run], task.queued);
                self.shown.insert(self.next_number, Shown { task, running: None });
            }
            if !is_tick && self.cluster.is_settled() {
                return;
            }
            for effect in self.cluster.step(self.now, std::mem::take(&mut is_tick)) {
                match effect {
                    Effect::Started(number) => self.start(number),
                    Effect::Stopped(number) => self.stop(number),
                    Effect::Limited(number, deadline) => self.limit(number, deadline),
                }
            }
        }
    }

    fn submit(&mut self, position: usize) {
        let run = &self.runs[position];
        let (needed, fleet) = (run.chips(), self.inventory().chips(&run.shape.accelerator));
        // This also keeps a mistyped size from making millions of pods.
        if needed > fleet {
            let accelerator = &run.shape.accelerator;
            let reason = format!("needs {needed} {accelerator} chips, and the fleet has {fleet}");
            self.outcome.unserved.insert(position, reason);
            return;
        }
        self.held_back[position] = run.tasks;
        for _ in 0..run.parallelism.min(run.tasks) {
            self.release(position);
        }
    }

    /// Queues a run's next task, if it has one.
    fn release(&mut self, run: usize) {
        let Some(rest) = self.held_back[run].checked_sub(1) else { return };
        self.held_back[run] = rest;
        self.backlog.push(Task { run, queued: self.now, left: self.runs[run].length });
        self.ticks.note_change(self.now);
    }

    fn start(&mut self, number: usize) {
        let Some(Shown { task, running }) = self.shown.get_mut(&number) else { return };
        let end = self.now + task.left;
        *running = Some((self.now, end));
        self.ends.insert((end, number));
        self.backlog.note_start(task.run);
        self.ticks.note_change(self.now);
        let queues = &self.cluster.inventory().queues;
        let spared_until = self.now + queues.of(&self.runs[task.run].namespace).min_run;
        if spared_until < end && self.fleet.has_guarantees() {
            self.ticks.add_deadline(spared_until);
        }
    }

    fn limit(&mut self, number: usize, deadline: Time) {
        let running = self.shown.get_mut(&number).and_then(|it| it.running.as_mut());
        if let Some((_, end)) = running.filter(|(_, end)| deadline < *end) {
            self.ends.remove(&(*end, number));
            self.ends.insert((deadline, number));
            *end = deadline;
        }
    }

    fn stop(&mut self, number: usize) {
        if let Some(task) = self.end_attempt(number, Ending::Preempted) {
            self.backlog.note_stop(task.run);
        }
    }

    fn complete(&mut self, number: usize) {
        if let Some(task) = self.end_attempt(number, Ending::Completed) {
            self.remove(number);
            self.ended += 1;
            self.release(task.run);
        }
    }

    fn remove(&mut self, number: usize) {
        self.shown.remove(&number);
        self.cluster.delete(number);
        if !self.inventory().dynamic().is_empty() {
            self.ticks.add_deadline(self.now + self.policy.slice_idle);
        }
    }

    /// Records the attempt of a running job, and gives what is left of its task.
    fn end_attempt(&mut self, number: usize, mut ending: Ending) -> Option<Task> {
        let Shown { task, running } = self.shown.get_mut(&number)?;
        let (start, due) = running.take()?;
        self.ends.remove(&(due, number));
        self.ticks.note_change(self.now);
        let (Task { run, queued, left }, end) = (*task, self.now);
        let useful = match ending {
            Ending::Completed | Ending::MaxRun => end.since(start),
            Ending::Preempted | Ending::HostFailed => self.runs[run].saved_after(end.since(start)),
        };
        if ending == Ending::Completed && end < start + left {
            ending = Ending::MaxRun;
        }
        self.outcome.attempts.push(Attempt { run, queued, start, end, useful, ending });
        *task = Task { run, queued: end, left: left.saturating_sub(useful) };
        Some(*task)
    }
}
