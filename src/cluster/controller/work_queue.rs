//! Which of the planner's actions to send, and when.
//!
//! The planner asks for an action again and again until the cluster shows it. This sends it once,
//! gives the watch time to show it, backs off when it fails, and drops it when it is no longer
//! asked for. Actions of one kind on one object go one at a time, so they can't overtake.
//! Namespaces take turns, since a tenant's own webhook can make its writes slow.

use std::{
    collections::{BTreeMap, HashMap, hash_map::Entry},
    mem::{self, Discriminant, discriminant},
    time::Duration,
};

use kube::core::Status;
use tokio::time::Instant;
use tracing::warn;

use super::turns::{Limits, Turns};
use crate::{
    cluster::{Cause, Degradation, request::Failure},
    model::{Name, names::kinds},
    planner::{Action, PodAction},
};

/// Each write under way takes a connection.
const IN_FLIGHT: Limits = Limits { per_lane: 16, shared: 32, total: 96 };
/// An action that has not been asked for in this long is no longer wanted.
const WANTED_FOR: Duration = Duration::from_secs(3);
/// The time that the watch gets to show a write.
const WATCH_DELAY: Duration = Duration::from_secs(5);
const FIRST_RETRY: Duration = Duration::from_millis(500);
const LONGEST_RETRY: Duration = Duration::from_secs(8);
/// How long a webhook may be out of reach, as while it restarts, before that counts as a refusal.
const WEBHOOK_OUTAGE: Duration = Duration::from_secs(30);
/// The most characters of a refusal that an event quotes.
const QUOTED: usize = 600;
/// How often a record that we have no right to write is tried again.
const RIGHTS_RETRY: Duration = Duration::from_secs(30);

#[derive(Clone, PartialEq, Eq, Hash)]
enum Lane {
    Namespace(Name),
    Slices,
    Records(Records),
}

/// Writes that no gang waits for, so that all can stop where the right to make them is lacking.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
struct Records {
    resource: &'static str,
    effect: &'static str,
}

impl From<&Action> for Lane {
    fn from(action: &Action) -> Self {
        match action {
            Action::Pod(pod, _) => Self::Namespace(pod.namespace.clone()),
            Action::Workload { workload, .. } => Self::Namespace(workload.namespace.clone()),
            Action::CreateRequest { spec, .. } => Self::Namespace(spec.namespace.clone()),
            Action::DeleteRequest { namespace, .. } => Self::Namespace(namespace.clone()),
            Action::CreateSlice { .. } | Action::DeleteSlice { .. } => Self::Slices,
            Action::MarkHost { .. }
            | Action::CopyReservations { .. }
            | Action::RecordUse { .. }
            | Action::DateTaint { .. }
            | Action::Protect { .. } => Self::Records(Records {
                resource: "nodes",
                effect: "slices that are held empty are not recorded, and may be scaled down",
            }),
            Action::ReportQueueStatus { .. } => Self::Records(Records {
                resource: kinds::QUEUES,
                effect: "their status is out of date",
            }),
            Action::ReportUsage { .. } => Self::Records(Records {
                resource: kinds::RESERVATIONS,
                effect: "their status is out of date",
            }),
        }
    }
}

impl Records {
    fn describe(self) -> Degradation {
        Degradation::new(self.resource, Cause::ReadOnly, self.effect)
    }
}

/// What the planner must know of its actions.
#[derive(Default)]
pub(super) struct Feedback {
    pub(super) sending: Vec<Action>,
    /// Each with the API server's words.
    pub(super) refused: Vec<(Action, String)>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct Key(Name, Discriminant<Action>, Option<Discriminant<PodAction>>);

impl From<&Action> for Key {
    fn from(action: &Action) -> Self {
        let (name, pod_action) = match action {
            Action::Pod(pod, action) => (&pod.uid, Some(discriminant(action))),
            Action::Workload { workload, .. } => (&workload.uid, None),
            Action::CreateRequest { name, spec } => {
                return Self(
                    format!("{}/{name}", spec.namespace).into(),
                    discriminant(action),
                    None,
                );
            }
            Action::MarkHost { host: name, .. }
            | Action::CopyReservations { host: name, .. }
            | Action::RecordUse { host: name, .. }
            | Action::DateTaint { host: name, .. }
            | Action::ReportQueueStatus { queue: name, .. }
            | Action::Protect { host: name, .. }
            | Action::DeleteRequest { uid: name, .. }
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
    failures: u32,
    refused_since: Option<Instant>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    Queued,
    Sending,
    RestingUntil(Instant),
}

pub(super) struct WorkQueue {
    jobs: HashMap<Key, Job>,
    turns: Turns<Lane, Key>,
    refused: Vec<(Action, String)>,
    /// The records that were answered 403, and when they are tried again.
    forbidden: BTreeMap<Records, Instant>,
    swept: Option<Instant>,
}

impl Default for WorkQueue {
    fn default() -> Self {
        Self {
            jobs: HashMap::new(),
            turns: Turns::new(IN_FLIGHT),
            refused: Vec::new(),
            forbidden: BTreeMap::new(),
            swept: None,
        }
    }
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
                failures: 0,
                refused_since: None,
            }),
        };
        if matches!(job.stage, Stage::RestingUntil(until) if until <= now || job.action != action) {
            job.stage = Stage::Queued;
            self.turns.push(Lane::from(&action), key);
        }
        (job.action, job.asked) = (action, now);
    }

    /// The next action to send. Report its end with [`Self::finish`].
    pub(super) fn start(&mut self, now: Instant) -> Option<Action> {
        while let Some((lane, key)) = self.turns.start() {
            let is_barred = matches!(&lane, Lane::Records(records)
                if self.forbidden.get(records).is_some_and(|&until| now < until));
            match self.jobs.get_mut(&key) {
                Some(job) if now < job.asked + WANTED_FOR && !is_barred => {
                    job.stage = Stage::Sending;
                    return Some(job.action.clone());
                }
                _ => self.jobs.remove(&key),
            };
            self.turns.finish(&lane);
        }
        None
    }

    /// True if there is a failure that has not been logged.
    pub(super) fn finish(
        &mut self,
        sent: &Action,
        failure: Option<&Failure>,
        now: Instant,
    ) -> bool {
        let (key, lane) = (Key::from(sent), Lane::from(sent));
        self.turns.finish(&lane);
        let is_logged = self.note_rights(&lane, failure, now);
        let Some(job) = self.jobs.get_mut(&key) else { return false };
        let refusal = failure.and_then(refusal);
        job.failures = failure.map_or(0, |_| job.failures.saturating_add(1));
        let is_news = job.failures == 1 || (refusal.is_some() && job.refused_since.is_none());
        job.refused_since = refusal.and(job.refused_since.or(Some(now)));
        if let Some(((answer, patience), since)) = refusal.zip(job.refused_since)
            && since + patience <= now
        {
            self.refused.push((sent.clone(), answer.chars().take(QUOTED).collect()));
        }
        job.stage = match failure {
            _ if job.action != *sent => {
                self.turns.push(lane, key);
                Stage::Queued
            }
            None => Stage::RestingUntil(now + WATCH_DELAY),
            Some(failure) => {
                let backoff = FIRST_RETRY.saturating_mul(2_u32.saturating_pow(job.failures - 1));
                Stage::RestingUntil(now + backoff.min(LONGEST_RETRY).max(failure.retry_after))
            }
        };
        is_news && !is_logged
    }

    /// True if the failure is for want of the right to write a record, which this logs once.
    fn note_rights(&mut self, lane: &Lane, failure: Option<&Failure>, now: Instant) -> bool {
        let Lane::Records(records) = lane else { return false };
        let Some(error) = failure.filter(|failure| failure.code() == Some(403)) else {
            self.forbidden.remove(records);
            return false;
        };
        if self.forbidden.insert(*records, now + RIGHTS_RETRY).is_none() {
            warn!(kind = records.resource, %error, "{}", records.describe());
        }
        true
    }

    pub(super) fn feedback(&mut self) -> Feedback {
        let sending = self.jobs.values().filter(|job| job.stage == Stage::Sending);
        let sending = sending.map(|job| job.action.clone()).collect();
        Feedback { sending, refused: mem::take(&mut self.refused) }
    }

    /// The records whose last write was forbidden.
    pub(super) fn degradations(&self) -> impl Iterator<Item = Degradation> {
        self.forbidden.keys().map(|records| records.describe())
    }

    fn sweep(&mut self, now: Instant) {
        if self.swept.is_none_or(|swept| swept + WANTED_FOR <= now) {
            self.swept = Some(now);
            self.jobs.retain(|_, job| !matches!(job.stage, Stage::RestingUntil(until) if until.max(job.asked) + WANTED_FOR <= now));
        }
    }
}

/// If admission or our rights stand in the way: the API server's words, and how long they may pass.
fn refusal(failure: &Failure) -> Option<(&str, Duration)> {
    let Status { code, message, .. } = failure.status()?;
    // A webhook chooses its own code.
    if matches!(code, 400 | 403 | 422) || message.starts_with("admission webhook") {
        // The first may come of a race that the watch has yet to show.
        Some((message, FIRST_RETRY))
    } else {
        message.contains("failed calling webhook").then_some((message, WEBHOOK_OUTAGE))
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

    fn failure(code: u16, message: &str) -> Failure {
        kube::Error::Api(Status::failure(message, "").with_code(code).boxed()).into()
    }

    /// The seconds at which an action that is asked for every second gets sent.
    fn sendings(queue: &mut WorkQueue, action: &Action, failure: Option<&Failure>) -> Vec<u64> {
        let start = Instant::now();
        let sent = |&second: &u64| {
            let now = start + Duration::from_secs(second);
            queue.ask(action.clone(), now);
            queue.start(now).map(|action| queue.finish(&action, failure, now)).is_some()
        };
        (0..33).filter(sent).collect()
    }

    #[test]
    fn a_write_gets_time_to_show_and_a_failure_backs_off_or_waits_as_told() {
        let sendings = |failure| sendings(&mut WorkQueue::default(), &record("a"), failure);
        let throttled = Failure { retry_after: Duration::from_secs(12), ..failure(429, "") };
        let failed = failure(503, "");
        assert_eq!(sendings(None), [0, 5, 10, 15, 20, 25, 30]);
        assert_eq!(sendings(Some(&failed)), [0, 1, 2, 4, 8, 16, 24, 32]);
        assert_eq!(sendings(Some(&throttled)), [0, 12, 24]);
    }

    #[test]
    fn only_refusals_that_last_are_reported() {
        for (code, message, reports) in [
            (400, "denied", 7),
            (500, r#"Internal error occurred: failed calling webhook "a.example.com""#, 1),
            (500, "etcdserver: request timed out", 0),
            (409, "the object has been modified", 0),
        ] {
            let mut queue = WorkQueue::default();
            sendings(&mut queue, &record("a"), Some(&failure(code, message)));
            assert_eq!(queue.feedback().refused, vec![(record("a"), message.to_owned()); reports]);
        }
    }

    #[test]
    fn marks_on_nodes_pause_without_the_right_to_write_them() {
        let mut queue = WorkQueue::default();
        let mark = Action::MarkHost { host: "a".into(), record: None };
        assert_eq!(sendings(&mut queue, &mark, Some(&failure(403, ""))), [0, 30]);
        assert_eq!(queue.degradations().count(), 1);

        let later = Instant::now() + 3 * RIGHTS_RETRY;
        queue.ask(mark.clone(), later);
        assert_eq!(queue.start(later).as_ref(), Some(&mark));
        assert_eq!(queue.feedback().sending, std::slice::from_ref(&mark));
        queue.finish(&mark, None, later);
        assert_eq!(queue.degradations().count(), 0);
    }

    #[test]
    fn a_newer_value_waits_for_the_older_to_arrive() {
        let (mut queue, now) = (WorkQueue::default(), Instant::now());
        queue.ask(record("a"), now);
        assert_eq!(queue.start(now), Some(record("a")));
        queue.ask(record("b"), now);
        assert_eq!(queue.start(now), None);
        queue.finish(&record("a"), None, now);
        assert_eq!(queue.start(now), Some(record("b")));
    }

    #[test]
    fn an_action_that_is_no_longer_asked_for_is_not_sent() {
        let (mut queue, now) = (WorkQueue::default(), Instant::now());
        queue.ask(record("a"), now);
        assert_eq!(queue.start(now + WANTED_FOR), None);
    }
}
