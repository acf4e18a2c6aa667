//! A `max-run` that would not hold: one above its queue's `maxRun`, or one that is raised later.

use super::{Fault, Finding, Rules, Template, capacity, fault::annotation_field, opted_out};
use crate::{
    model::{format_duration, names::ours},
    translate::{wire::Pod, workload::request},
};

/// The kinds whose pods a queue's `maxRun` limits. A bare pod's template has no kind.
const LIMITED_KINDS: [&str; 6] = ["", "CronJob", "Job", "JobSet", "PathwaysJob", "TrainJob"];

impl Rules {
    /// What a controller makes is let through, and placement cuts its limit. A refusal would keep a
    /// job that began before `maxRun` was set from ever replacing a pod.
    pub(super) fn run_above_queue(&self, template: &Template, namespace: &str) -> Option<Finding> {
        let pod = &template.pod;
        let queue = self.governance.queues().of(namespace);
        let most = queue.max_run.filter(|&most| capacity::max_run(pod) > Some(most))?;
        let is_made = template.owner.controller().or(pod.metadata.controller()).is_some();
        let is_limited = LIMITED_KINDS.contains(&template.kind.as_str());
        if is_made || !is_limited || opted_out(pod) || !template.asks_for_chips() {
            return None;
        }
        let fault = Fault::RunAboveQueue {
            value: pod.metadata.annotations.get(ours::MAX_RUN)?.to_owned(),
            queue: queue.name.to_string(),
            most: format_duration(most),
        };
        Some(self.audited(fault.at(template.field(&annotation_field(ours::MAX_RUN)))))
    }

    /// Kubernetes lets nobody raise `activeDeadlineSeconds`, so the pod would end at its old deadline
    /// while its owner counted on the new one.
    pub(super) fn raised_run(&self, old: &Pod, new: &Pod) -> Option<Finding> {
        let limit = capacity::max_run(old)?;
        let is_raised = capacity::max_run(new).is_none_or(|new| new > limit);
        let is_fixed =
            old.spec.active_deadline_seconds.is_some() && request::may_use_chips(&old.spec);
        if !is_raised || !is_fixed || opted_out(old) {
            return None;
        }
        Some(
            self.audited(
                Fault::RunRaised(format_duration(limit)).at(annotation_field(ours::MAX_RUN)),
            ),
        )
    }
}
