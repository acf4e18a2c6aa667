//! The tasks that wait, of which the planner is shown only the oldest of each kind.
//!
//! Each pass of the planner visits every waiting task, so a backlog of thousands would make a replay
//! take hours. Alike tasks start in order of age. Hiding the later ones therefore costs them only
//! chances to backfill, and turns in a pass that frees room for more than [`SHOWN`] of them.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    mem,
    time::Duration,
};

use super::run::Run;
use crate::model::{Name, Shape, Time};

/// The waiting tasks of one namespace, shape and priority that the planner sees.
pub const SHOWN: usize = 16;

/// A run's task that has work left.
#[derive(Clone, Copy, Debug)]
pub(super) struct Task {
    pub(super) run: usize,
    /// When it began to wait.
    pub(super) queued: Time,
    pub(super) left: Duration,
}

#[derive(Default)]
struct Line {
    shown: usize,
    hidden: VecDeque<Task>,
}

pub(super) struct Backlog {
    lines: Vec<Line>,
    /// By run.
    line_of: Vec<usize>,
    /// The lines that may have a task to show.
    changed: BTreeSet<usize>,
    shown: usize,
    has_news: bool,
    /// For each line.
    most_shown: usize,
}

impl Backlog {
    pub(super) fn new(runs: &[Run]) -> Self {
        let mut kinds = BTreeMap::<(&Name, &Shape, u32, i32), usize>::new();
        let mut line_of = Vec::with_capacity(runs.len());
        for Run { namespace, shape, slices, priority, .. } in runs {
            let next = kinds.len();
            line_of.push(*kinds.entry((namespace, shape, *slices, *priority)).or_insert(next));
        }
        let lines = kinds.iter().map(|_| Line::default()).collect();
        Self {
            lines,
            line_of,
            changed: BTreeSet::new(),
            shown: 0,
            has_news: false,
            most_shown: SHOWN,
        }
    }

    /// `may_backfill` says whether it could start before the older tasks of its kind.
    pub(super) fn push(&mut self, task: Task, may_backfill: bool) {
        let most_shown = self.most_shown;
        let Line { shown, hidden } = self.line(task.run);
        hidden.push_back(task);
        let is_news = *shown == 0 || (may_backfill && *shown + hidden.len() <= most_shown);
        self.has_news |= is_news;
    }

    /// Notes that a task which the planner sees has stopped waiting.
    pub(super) fn note_start(&mut self, run: usize) {
        let Line { shown, hidden } = self.line(run);
        *shown -= 1;
        let is_news = *shown == 0 && !hidden.is_empty();
        self.has_news |= is_news;
        self.shown -= 1;
    }

    /// Notes that a task which the planner sees waits again.
    pub(super) fn note_stop(&mut self, run: usize) {
        self.line(run).shown += 1;
        self.shown += 1;
    }

    pub(super) fn len(&self) -> usize {
        self.shown + self.lines.iter().map(|line| line.hidden.len()).sum::<usize>()
    }

    pub(super) fn show_all(&mut self) {
        (self.most_shown, self.changed) = (usize::MAX, (0..self.lines.len()).collect());
        self.has_news = true;
    }

    pub(super) fn is_empty(&self) -> bool {
        self.shown == 0 && !self.has_news
    }

    /// Whether a hidden task might start now. Others can wait until the planner next has work.
    pub(super) fn has_news(&self) -> bool {
        self.has_news
    }

    /// The tasks that the planner should now be shown, oldest first.
    pub(super) fn take_due(&mut self) -> Vec<Task> {
        let mut due = Vec::new();
        for line in mem::take(&mut self.changed) {
            let Line { shown, hidden } = &mut self.lines[line];
            let count = self.most_shown.saturating_sub(*shown).min(hidden.len());
            due.extend(hidden.drain(..count));
            *shown += count;
        }
        (self.shown, self.has_news) = (self.shown + due.len(), false);
        due.sort_by_key(|task| (task.queued, task.run));
        due
    }

    /// The hidden tasks that wait behind those of a run, which are then forgotten.
    pub(super) fn take_behind(&mut self, run: usize) -> VecDeque<Task> {
        mem::take(&mut self.line(run).hidden)
    }

    fn line(&mut self, run: usize) -> &mut Line {
        self.changed.insert(self.line_of[run]);
        &mut self.lines[self.line_of[run]]
    }
}
