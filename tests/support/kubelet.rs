//! A stand-in for every node's kubelet. It runs nothing, and only reports as a kubelet would.

use std::{
    collections::HashMap,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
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
        let ticker = Ticker::start(move || {
            let mut bound = pods.objects();
            bound.retain(|pod| pod.host().is_some());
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
        self.terminating.load(Ordering::Relaxed)
            || self.slow_to_stop.lock().iter().any(|it| it.uid() == pod.uid())
    }
}

/// Moves a pod on by one state. Returns whether this version of it needs nothing more.
fn step(api: &Api, holds: &Holds, pod: &Object) -> bool {
    // The version keeps a stale view from undoing what a test has done since.
    let report = |phase| {
        let version = pod.version().to_string();
        let patch = json!({ "metadata": { "resourceVersion": version }, "status": status(phase) });
        api.send("PATCH", &format!("{}/status", path_of(pod)), &patch)
    };
    let outcome = match (pod.is_terminating(), pod.phase()) {
        (true, _) if holds.keeps_terminating(pod) => return false,
        (true, "Pending" | "Running") => report("Failed"),
        (true, _) => {
            let options = json!({ "gracePeriodSeconds": 0, "preconditions": { "uid": pod.uid() } });
            api.send("DELETE", &path_of(pod), &options)
        }
        (false, "Pending") if holds.starting.load(Ordering::Relaxed) => return false,
        (false, "Pending") => report("Running"),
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
