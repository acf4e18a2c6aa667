//! Which of the planner's actions to send, and when.
//!
//! The planner asks for an action again and again until the cluster shows it. This sends it once,
//! gives the watch time to show it, backs off when it fails, and drops it when it is no longer
//! asked for. Actions of one kind on one object go one at a time, so they can't overtake.

use std::{
    collections::{HashMap, VecDeque, hash_map::Entry},
    mem::{Discriminant, discriminant},
    time::Duration,
};

use tokio::time::Instant;

use crate::{
    model::Name,
    planner::{Action, PodAction},
};

/// An action that has not been asked for in this long is no longer wanted.
const WANTED_FOR: Duration = Duration::from_secs(3);
/// The time that the watch gets to show a write.
const WATCH_DELAY: Duration = Duration::from_secs(5);
const FIRST_RETRY: Duration = Duration::from_millis(500);
const LONGEST_RETRY: Duration = Duration::from_secs(8);

#[derive(Clone, PartialEq, Eq, Hash)]
struct Key(Name, Discriminant<Action>, Option<Discriminant<PodAction>>);

impl From<&Action> for Key {
    fn from(action: &Action) -> Self {
        let (name, pod_action) = match action {
            Action::Pod(pod, action) => (&pod.uid, Some(discriminant(action))),
            Action::Workload { workload, .. } => (&workload.uid, None),
            Action::MarkHost { host: name, .. }
            | Action::CopyReservations { host: name, .. }
            | Action::CreateSlice { name, .. }
            | Action::DeleteSlice { name, .. }
            | Action::ReportUsage { reservation: name, .. } => (name, None),
        };
        Self(name.clone(), discriminant(action), pod_action)
    }
}

struct Job {
    action: Action,
    asked: Instant,
    stage: Stage,
    retry: Duration,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    Queued,
    Sending,
    RestingUntil(Instant),
}

#[derive(Default)]
pub(super) struct WorkQueue {
    jobs: HashMap<Key, Job>,
    queue: VecDeque<Key>,
    swept: Option<Instant>,
}

impl WorkQueue {
    pub(super) fn ask(&mut self, action: Action, now: Instant) {
        self.sweep(now);
        let key = Key::from(&action);
        let job = match self.jobs.entry(key.clone()) {
            Entry::Occupied(job) => job.into_mut(),
            Entry::Vacant(slot) => slot.insert(Job {
                action: action.clone(),
                asked: now,
                stage: Stage::RestingUntil(now),
                retry: FIRST_RETRY,
            }),
        };
        if matches!(job.stage, Stage::RestingUntil(until) if until <= now || job.action != action) {
            job.stage = Stage::Queued;
            self.queue.push_back(key);
        }
        (job.action, job.asked) = (action, now);
    }

    /// The next action to send. Report its end with [`Self::finish`].
    pub(super) fn start(&mut self, now: Instant) -> Option<Action> {
        while let Some(key) = self.queue.pop_front() {
            match self.jobs.get_mut(&key) {
                Some(job) if now < job.asked + WANTED_FOR => {
                    job.stage = Stage::Sending;
                    return Some(job.action.clone());
                }
                _ => self.jobs.remove(&key),
            };
        }
        None
    }

    pub(super) fn finish(&mut self, sent: &Action, succeeded: bool, now: Instant) {
        let key = Key::from(sent);
        let Some(job) = self.jobs.get_mut(&key) else { return };
        if job.action != *sent {
            job.stage = Stage::Queued;
            self.queue.push_back(key);
        } else if succeeded {
            (job.stage, job.retry) = (Stage::RestingUntil(now + WATCH_DELAY), FIRST_RETRY);
        } else {
            (job.stage, job.retry) =
                (Stage::RestingUntil(now + job.retry), LONGEST_RETRY.min(job.retry * 2));
        }
    }

    fn sweep(&mut self, now: Instant) {
        if self.swept.is_none_or(|swept| swept + WANTED_FOR <= now) {
            self.swept = Some(now);
            self.jobs.retain(|_, job| !matches!(job.stage, Stage::RestingUntil(until) if until.max(job.asked) + WANTED_FOR <= now));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::planner::PodRef;

    fn record(text: &str) -> Action {
        let pod = PodRef { namespace: "team".into(), name: "worker".into(), uid: "1".into() };
        Action::Pod(pod, PodAction::Record(Some(text.into())))
    }

    /// The seconds at which an action that is asked for every second gets sent.
    fn sendings(succeeds: bool) -> Vec<u64> {
        let (mut queue, start) = (WorkQueue::default(), Instant::now());
        let sent = |&second: &u64| {
            let now = start + Duration::from_secs(second);
            queue.ask(record("a"), now);
            queue.start(now).map(|action| queue.finish(&action, succeeds, now)).is_some()
        };
        (0..20).filter(sent).collect()
    }

    #[test]
    fn a_write_gets_time_to_show_and_a_failure_backs_off() {
        assert_eq!(sendings(true), [0, 5, 10, 15]);
        assert_eq!(sendings(false), [0, 1, 2, 4, 8, 16]);
    }

    #[test]
    fn a_newer_value_waits_for_the_older_to_arrive() {
        let (mut queue, now) = (WorkQueue::default(), Instant::now());
        queue.ask(record("a"), now);
        assert_eq!(queue.start(now), Some(record("a")));
        queue.ask(record("b"), now);
        assert_eq!(queue.start(now), None);
        queue.finish(&record("a"), true, now);
        assert_eq!(queue.start(now), Some(record("b")));
    }

    #[test]
    fn an_action_that_is_no_longer_asked_for_is_not_sent() {
        let (mut queue, now) = (WorkQueue::default(), Instant::now());
        queue.ask(record("a"), now);
        assert_eq!(queue.start(now + WANTED_FOR), None);
    }
}
