//! What the next decisions have to look at.

use std::{collections::BTreeSet, mem};

use crate::model::Name;

#[derive(Debug, Default)]
pub(crate) struct Agenda {
    groups: BTreeSet<Name>,
    is_queue_due: bool,
    are_slices_due: bool,
    are_workloads_due: bool,
    /// The groups that may be waiting, so that a pass over the queue leaves running ones alone.
    queued: BTreeSet<Name>,
    /// Groups that let a claim lapse, and go last in the first pass that finds its slice free.
    demoted: BTreeSet<Name>,
}

impl Agenda {
    pub(crate) fn is_empty(&self) -> bool {
        self.groups.is_empty()
            && !self.is_queue_due
            && !self.are_slices_due
            && !self.are_workloads_due
    }

    pub(crate) fn add_group(&mut self, group: &Name) {
        self.groups.insert(group.clone());
    }

    pub(crate) fn take_groups(&mut self) -> BTreeSet<Name> {
        mem::take(&mut self.groups)
    }

    pub(crate) fn add_queue(&mut self) {
        self.is_queue_due = true;
    }

    pub(crate) fn has_queue(&self) -> bool {
        self.is_queue_due
    }

    /// The queue waits until every group is up to date.
    pub(crate) fn take_queue(&mut self) -> bool {
        self.groups.is_empty() && mem::take(&mut self.is_queue_due)
    }

    pub(crate) fn add_slices(&mut self) {
        self.are_slices_due = true;
    }

    pub(crate) fn has_slices(&self) -> bool {
        self.are_slices_due
    }

    pub(crate) fn take_slices(&mut self) -> bool {
        mem::take(&mut self.are_slices_due)
    }

    /// For a change to a workload that has slices kept or is being requeued.
    pub(crate) fn add_workloads(&mut self) {
        self.are_workloads_due = true;
    }

    pub(crate) fn take_workloads(&mut self) -> bool {
        mem::take(&mut self.are_workloads_due)
    }

    pub(super) fn enqueue(&mut self, group: &Name) {
        self.queued.insert(group.clone());
    }

    pub(crate) fn queued(&self) -> &BTreeSet<Name> {
        &self.queued
    }

    pub(crate) fn demote(&mut self, group: &Name) {
        self.demoted.insert(group.clone());
    }

    pub(crate) fn is_demoted(&self, group: &Name) -> bool {
        self.demoted.contains(group)
    }

    /// Notes a pass over the queue, and the groups that it found waiting.
    pub(crate) fn served(&mut self, waiting: BTreeSet<Name>, is_releasing: impl Fn(&Name) -> bool) {
        self.queued = waiting;
        self.demoted.retain(is_releasing);
    }
}
