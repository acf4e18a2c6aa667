//! What the next decisions have to look at.

use std::{
    collections::{BTreeSet, VecDeque},
    mem,
};

use ahash::HashSet;

use crate::{model::Name, planner::gang_id::GangId};

#[derive(Clone, Debug, Default)]
pub(crate) struct Agenda {
    groups: BTreeSet<Name>,
    is_queue_due: bool,
    are_slices_due: bool,
    are_workloads_due: bool,
    /// The groups that may be waiting, so that a pass over the queue leaves running ones alone.
    queued: BTreeSet<Name>,
    /// Groups that let a claim lapse, and go last in the first pass that finds its slice free.
    demoted: BTreeSet<Name>,
    /// The first gang of each entry that the present pass over the queue has yet to reach.
    unserved: VecDeque<GangId>,
    /// The hosts that have come free since that pass began.
    freed: HashSet<Name>,
    /// The first group that the present tick has yet to reach.
    unvisited: Option<Name>,
}

impl Agenda {
    /// Whether anything but the queue is due.
    pub(crate) fn has_changes(&self) -> bool {
        !self.groups.is_empty() || self.are_slices_due || self.are_workloads_due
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

    /// For hosts that may have become free.
    pub(crate) fn add_hosts<'a>(&mut self, hosts: impl IntoIterator<Item = &'a Name>) {
        self.add_queue();
        if !self.unserved.is_empty() {
            self.freed.extend(hosts.into_iter().cloned());
        }
    }

    pub(crate) fn has_queue(&self) -> bool {
        self.is_queue_due || !self.unserved.is_empty()
    }

    /// The queue waits until every group is up to date.
    pub(crate) fn is_queue_next(&self) -> bool {
        self.groups.is_empty() && self.has_queue()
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

    /// For a change to a workload that has slices kept, or to anything that is being stopped.
    pub(crate) fn add_workloads(&mut self) {
        self.are_workloads_due = true;
    }

    pub(crate) fn has_workloads(&self) -> bool {
        self.are_workloads_due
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

    /// Begins a pass over the entries that have these first gangs.
    pub(crate) fn begin_pass(
        &mut self,
        heads: VecDeque<GangId>,
        is_releasing: impl Fn(&Name) -> bool,
    ) {
        self.queued = heads.iter().map(|head| head.group.clone()).collect();
        self.demoted.retain(is_releasing);
        (self.unserved, self.freed, self.is_queue_due) = (heads, HashSet::default(), false);
    }

    pub(crate) fn unserved(&self) -> &VecDeque<GangId> {
        &self.unserved
    }

    pub(crate) fn mark_served(&mut self, entries: usize) {
        self.unserved.drain(..entries.min(self.unserved.len()));
    }

    pub(crate) fn is_freed(&self, host: &Name) -> bool {
        self.freed.contains(host)
    }

    pub(crate) fn unvisited(&self) -> Option<&Name> {
        self.unvisited.as_ref()
    }

    pub(crate) fn visit_from(&mut self, group: Option<Name>) {
        self.unvisited = group;
    }
}
