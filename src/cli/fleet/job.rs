//! Plans many small independent tasks as one Indexed Job. Kubernetes does the running.
//!
//! A pod takes a whole host, so a worker is one single-host slice that runs one task at a time.

use serde_json::{Value, json};

use super::{
    command,
    error::{FleetError, HUGE_JOB_LIMIT, MAX_JOB_BYTES, MAX_ORDINARY_TASKS},
    sizing::{Needs, Worker, counted},
    tasks::Tasks,
};
use crate::model::names::{TPU, gke};

const MAX_LABEL: usize = 63;
/// A total size of pods that is a noticeable part of a cluster's database.
const HEAVY_BYTES: u64 = 100 << 20;
const INSTANCE_TYPE: &str = "node.kubernetes.io/instance-type";

/// What to run, and on what.
#[derive(Debug)]
pub(super) struct Fleet<'a> {
    pub(super) name: String,
    pub(super) namespace: Option<String>,
    pub(super) image: String,
    /// Empty for the image's own entrypoint.
    pub(super) command: Vec<String>,
    pub(super) tasks: Tasks,
    pub(super) needs: Needs,
    pub(super) worker: Worker<'a>,
    pub(super) concurrency: u32,
    pub(super) retries: u32,
}

impl Fleet<'_> {
    /// The hosts that the fleet keeps busy.
    pub(super) fn workers(&self) -> u32 {
        self.concurrency.min(self.tasks.count())
    }

    /// The Job, checked against the limits that the API server and kubectl would refuse it for.
    pub(super) fn job(&self) -> Result<Value, FleetError> {
        let count = self.tasks.count();
        // Each pod's host name is the Job's name, a hyphen and the index.
        let suffix = count.saturating_sub(1).to_string().len() + 1;
        verify_label("name", &self.name, MAX_LABEL - suffix)?;
        let mut job = json!({
            "apiVersion": "batch/v1",
            "kind": "Job",
            "metadata": {"name": self.name},
            "spec": {
                "completionMode": "Indexed",
                "completions": count,
                "parallelism": self.workers(),
                "backoffLimitPerIndex": self.retries,
                // A task that is preempted or drained has not failed.
                "podFailurePolicy": {"rules": [{
                    "action": "Ignore",
                    "onPodConditions": [{"type": "DisruptionTarget", "status": "True"}],
                }]},
                "template": {"spec": self.pod()?},
            },
        });
        if let Some(namespace) = &self.namespace {
            verify_label("namespace", namespace, MAX_LABEL)?;
            job["metadata"]["namespace"] = json!(namespace);
        }
        if count > MAX_ORDINARY_TASKS {
            if self.workers() > HUGE_JOB_LIMIT {
                return Err(FleetError::Concurrency);
            }
            job["spec"]["maxFailedIndexes"] = json!(HUGE_JOB_LIMIT);
        }
        match applied_size(&job) {
            size if size > MAX_JOB_BYTES => Err(FleetError::JobSize(size)),
            _ => Ok(job),
        }
    }

    fn pod(&self) -> Result<Value, FleetError> {
        let Worker { accelerator, machine, topology, has_twin } = self.worker;
        let mut selector = json!({gke::ACCELERATOR: accelerator.name, gke::TOPOLOGY: topology});
        if has_twin {
            selector[INSTANCE_TYPE] = json!(machine.name);
        }
        let chips = json!({TPU: machine.chips.to_string()});
        let mut requests = chips.clone();
        for (resource, amount) in [("cpu", &self.needs.cpu), ("memory", &self.needs.memory)] {
            if let Some(amount) = amount {
                requests[resource] = json!(amount.0);
            }
        }
        let mut container = json!({
            "name": "task",
            "image": self.image,
            "resources": {"requests": requests, "limits": chips},
        });
        for (field, words) in command::fields(&self.command, &self.tasks)? {
            container[field] = json!(words);
        }
        Ok(json!({"restartPolicy": "Never", "nodeSelector": selector, "containers": [container]}))
    }

    /// The plan in a sentence, then what its user should know about `job`.
    pub(super) fn describe(&self, job: &Value) -> Vec<String> {
        let (count, workers) = (self.tasks.count(), self.workers());
        let Worker { machine, topology, .. } = self.worker;
        let mut lines = vec![format!(
            "{} on {} of type {} ({topology}), in {}",
            counted(count, "task"),
            counted(workers, "worker"),
            machine.name,
            counted(count.div_ceil(workers.max(1)), "round"),
        )];
        let mut note = |text: String| lines.push(format!("note: {text}"));
        if machine.chips > self.needs.chips {
            let (needed, taken) = (counted(self.needs.chips, "chip"), machine.chips);
            note(format!("a task needs {needed}, but takes all {taken} of its host"));
        }
        if self.worker.is_unmeasured(&self.needs) {
            note(format!(
                "the catalogue lacks the size of {}; check that a task fits",
                machine.name
            ));
        }
        if count > MAX_ORDINARY_TASKS {
            note(format!(
                "a Job this large stops once more than {HUGE_JOB_LIMIT} tasks have failed"
            ));
        }
        if let Tasks::Listed { unsplit, header, .. } = &self.tasks {
            if let Some(line) = header {
                note(format!(
                    "line {line} may be a header, and runs as a task; to skip it, start it with #"
                ));
            }
            if let Some(line) = unsplit {
                note(format!(
                    "line {line} has spaces and is passed as one argument; \
                     to pass several, write each task as [\"--rate\", \"0.1\"]"
                ));
            }
            let total = applied_size(job) as u64 * u64::from(count);
            if total > HEAVY_BYTES {
                note(format!(
                    "every pod carries the whole task list, {} MiB in all until the Job is deleted",
                    total >> 20
                ));
            }
        }
        lines
    }
}

fn verify_label(what: &'static str, name: &str, limit: usize) -> Result<(), FleetError> {
    let allowed = |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'-';
    let valid = (1..=limit).contains(&name.len())
        && name.bytes().all(allowed)
        && name.trim_matches('-') == name;
    if valid { Ok(()) } else { Err(FleetError::Name { what, name: name.to_owned(), limit }) }
}

/// The object's size as kubectl writes it, where these characters take six bytes each.
fn applied_size(object: &Value) -> usize {
    let text = object.to_string();
    let escaped = text.matches(['<', '>', '&', '\u{2028}', '\u{2029}']);
    text.len() + escaped.map(|character| 6 - character.len()).sum::<usize>()
}
