//! The settings of placement.

use std::time::Duration;

use crate::model::{
    Creator, DynamicSlice, LabelSelector, Labels, Name, Route, Worker, names::ours,
};

/// What an administrator can choose. `docs/reference.md` describes each setting.
#[derive(Clone, Debug)]
#[expect(clippy::struct_excessive_bools, reason = "independent switches")]
pub struct Policy {
    pub scheduler_name: Name,
    /// The namespaces whose pods we place. None where we only observe.
    pub namespaces: Option<LabelSelector>,
    pub preemption: bool,
    pub manage_slices: bool,
    pub evict_incomplete: bool,
    pub bind_timeout: Duration,
    pub incomplete_after: Duration,
    pub starvation_after: Duration,
    pub slice_idle: Duration,
    pub slice_timeout: Duration,
    pub reservation_lead: Duration,
    /// Zero turns it off.
    pub restart_grace: Duration,
    pub move_after: Option<Duration>,
    /// Set if missing slices are asked of the autoscaler.
    pub provision_class: Option<Name>,
    /// How long a host ranks last after it has recovered from a failure.
    pub fault_memory: Duration,
    /// The work of one step, roughly in hosts looked at. What is left goes to the next.
    pub step_effort: usize,
    /// The longest that a borrower's budget or grace period holds up a gang that is owed its slice.
    pub max_grace: Duration,
    /// Repeat each search that a cache has answered, so that [`Planner::check`](super::Planner::check)
    /// can compare.
    pub audits_caches: bool,
}

impl Policy {
    pub fn only_observes(&self) -> bool {
        self.namespaces.is_none()
    }

    /// Whether a namespace with these labels is left to others. One that is not seen yet is not,
    /// since its pods can't be gated again.
    pub(super) fn leaves_out(&self, labels: Option<&Labels>) -> bool {
        self.namespaces.as_ref().is_none_or(|it| labels.is_some_and(|labels| !it.matches(labels)))
    }

    /// The scheduler of another name that a pod goes through, if any.
    pub(super) fn other_scheduler<'a>(&self, pod: &'a Worker) -> Option<&'a Name> {
        match &pod.route {
            Route::Scheduler(name) if *name != self.scheduler_name => Some(name),
            _ => None,
        }
    }

    pub(super) fn manages(&self, slice: &DynamicSlice) -> bool {
        self.manage_slices && matches!(slice.creator, Creator::Us(_))
    }

    /// Whether a Slice of this name is one that we would form.
    pub(super) fn may_form(&self, name: &str) -> bool {
        self.manage_slices && name.starts_with(ours::NAME)
    }
}

impl Default for Policy {
    fn default() -> Self {
        Self {
            scheduler_name: ours::NAME.into(),
            namespaces: Some(LabelSelector::default()),
            preemption: true,
            manage_slices: true,
            evict_incomplete: false,
            bind_timeout: Duration::from_mins(1),
            incomplete_after: Duration::from_mins(10),
            starvation_after: Duration::from_mins(1),
            slice_idle: Duration::from_mins(1),
            slice_timeout: Duration::from_mins(5),
            reservation_lead: Duration::from_hours(1),
            restart_grace: Duration::from_mins(2),
            move_after: Some(Duration::from_mins(2)),
            provision_class: None,
            fault_memory: Duration::from_hours(7 * 24),
            step_effort: 40_000,
            max_grace: Duration::from_hours(1),
            audits_caches: false,
        }
    }
}
