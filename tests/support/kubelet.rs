//! A stand-in for every node's kubelet. It runs nothing, and only reports as a kubelet would.

use std::{
    collections::HashMap,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use serde_json::{Value, json};

use super::{
    Api, Object,
    api::{Refusal, path_of},
    mirror::Mirror,
    object::now,
    process::Ticker,
};

/// Marks a pod whose program ignores SIGTERM, and so runs until its grace period ends.
pub(super) const USES_GRACE: &str = "example.com/uses-grace";
/// Marks a pod whose program fails when a peer goes.
pub(super) const NEEDS_PEERS: &str = "example.com/needs-peers";
/// How long it takes to notice. On a suspend, the Job controller deletes each pod as soon as its
/// own finalizer is off, so a crash that took no time would count now and then.
const CRASH_DELAY: Duration = Duration::from_secs(1);

/// Marks bound pods Running and Ready, and removes those that are being deleted.
pub struct Kubelet {
    holds: Arc<Holds>,
    _ticker: Ticker,
}

#[derive(Default)]
struct Holds {
    starting: AtomicBool,
    terminating: AtomicBool,
    slow_to_stop: Mutex<Vec<Object>>,
}

impl Kubelet {
    pub(super) fn start(api: Api, pods: Arc<Mirror>) -> Self {
        let holds = Arc::<Holds>::default();
        let shared = holds.clone();
        let mut handled = HashMap::<String, u64>::new();
        let mut peers = Peers::default();
        let ticker = Ticker::start(move || {
            let mut bound = pods.objects();
            bound.retain(|pod| pod.host().is_some());
            for pod in peers.crashing(&bound) {
                // A refused report is repeated, since the pod then still runs.
                report(&api, pod, "Failed").ok();
            }
            if handled.len() > 2 * bound.len() + 1000 {
                handled.clear();
            }
            for pod in bound {
                if handled.get(pod.uid()) != Some(&pod.version()) && step(&api, &shared, &pod) {
                    handled.insert(pod.uid().to_owned(), pod.version());
                }
            }
        });
        Self { holds, _ticker: ticker }
    }

    /// While held, bound pods stay Pending.
    pub fn hold_starting(&self, hold: bool) {
        self.holds.starting.store(hold, Ordering::Relaxed);
    }

    /// While held, deleted pods stay Terminating on their hosts.
    pub fn hold_terminating(&self, hold: bool) {
        self.holds.terminating.store(hold, Ordering::Relaxed);
    }

    /// Like [`Self::hold_terminating`], for just these pods and until the next call.
    pub fn hold_terminating_only(&self, pods: Vec<Object>) {
        *self.holds.slow_to_stop.lock() = pods;
    }
}

impl Holds {
    fn keeps_terminating(&self, pod: &Object) -> bool {
        let is_in_grace = || pod.text("/metadata/deletionTimestamp") > now().as_str();
        self.terminating.load(Ordering::Relaxed)
            || pod.annotation(USES_GRACE).is_some() && pod.phase() == "Running" && is_in_grace()
            || self.slow_to_stop.lock().iter().any(|it| it.uid() == pod.uid())
    }
}

/// Follows the pods that need their peers, which are the pods of one owner in one node pool.
#[derive(Default)]
struct Peers {
    /// Those that ran at the last look.
    running: Vec<Object>,
    /// By UID: when each that ran beside a peer lost it.
    bereft: HashMap<String, Instant>,
}

impl Peers {
    /// The pods that fail now. A peer that succeeded harms nobody.
    fn crashing<'a>(&mut self, bound: &'a [Object]) -> Vec<&'a Object> {
        let is_running = |pod: &&Object| {
            pod.annotation(NEEDS_PEERS).is_some() && pod.is_live() && pod.phase() == "Running"
        };
        let running: Vec<_> = bound.iter().filter(is_running).collect();
        let is_lost = |old: &&Object| {
            let current = bound.iter().find(|pod| pod.uid() == old.uid());
            current.is_none_or(|pod| !pod.is_live() && pod.phase() != "Succeeded")
        };
        for lost in self.running.iter().filter(is_lost) {
            for peer in self.running.iter().filter(|pod| gang_of(pod) == gang_of(lost)) {
                self.bereft.entry(peer.uid().to_owned()).or_insert_with(Instant::now);
            }
        }
        self.running = running.iter().copied().cloned().collect();
        let has_noticed =
            |pod: &&Object| self.bereft.get(pod.uid()).is_some_and(|it| it.elapsed() > CRASH_DELAY);
        running.into_iter().filter(has_noticed).collect()
    }
}

/// A host's name is its pool's and a number.
fn gang_of(pod: &Object) -> (&str, Option<&str>) {
    (pod.controller_uid(), pod.host().and_then(|host| host.rsplit_once('-')).map(|it| it.0))
}

/// The version keeps a stale view from undoing what a test has done since.
fn report(api: &Api, pod: &Object, phase: &str) -> Result<String, Refusal> {
    let version = pod.version().to_string();
    let patch = json!({ "metadata": { "resourceVersion": version }, "status": status(phase) });
    api.send("PATCH", &format!("{}/status", path_of(pod)), &patch)
}

/// Moves a pod on by one state. Returns whether this version of it needs nothing more.
fn step(api: &Api, holds: &Holds, pod: &Object) -> bool {
    let outcome = match (pod.is_terminating(), pod.phase()) {
        (true, _) if holds.keeps_terminating(pod) => return false,
        (true, "Pending" | "Running") => report(api, pod, "Failed"),
        (true, _) => {
            let options = json!({ "gracePeriodSeconds": 0, "preconditions": { "uid": pod.uid() } });
            api.send("DELETE", &path_of(pod), &options)
        }
        (false, "Pending") if holds.starting.load(Ordering::Relaxed) => return false,
        (false, "Pending") => report(api, pod, "Running"),
        (false, _) => return true,
    };
    matches!(outcome, Ok(_) | Err(Refusal { code: 404 | 409, .. }))
}

/// What a kubelet writes when a pod enters a phase.
pub(super) fn status(phase: &str) -> Value {
    let ready = if phase == "Running" { "True" } else { "False" };
    let conditions = ["ContainersReady", "Ready"]
        .map(|kind| json!({ "type": kind, "status": ready, "lastTransitionTime": now() }));
    let mut status = json!({ "phase": phase, "conditions": conditions });
    if phase == "Running" {
        status["startTime"] = now().into();
    }
    status
}
