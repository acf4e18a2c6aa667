//! The places in each queue's list that no claim or hold carries: those of gangs that wait, and of
//! gangs that have lost their slices and will be back.
//!
//! A place is the time at which a part started or became guaranteed. The parts with the earliest
//! places are the guaranteed ones, as `schedule::guarantees` works out.

use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
};

use ahash::HashMap;

use super::recent_use::Account;
use crate::{
    model::{Name, Shape, Time, WorkloadKey},
    planner::{clock::Uptime, gang_id::GangId},
};

/// What a part has earned by running, and keeps through restarts, rollouts and moves.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Tenure {
    /// When it got its slice. `minRun` and the work that a stop would lose count from this.
    pub(crate) since: Time,
    pub(crate) place: Time,
}

/// A gang that has a place and has yet to start.
#[derive(Clone, Debug)]
pub(crate) struct Waiter {
    pub(crate) account: Account,
    /// The first gang of those that start together has the chips of all.
    pub(crate) chips: u64,
    pub(crate) place: Time,
    /// Set if it has run before.
    pub(crate) since: Option<Time>,
}

/// A gang that has lost its slice, as to a failed host, and whose new pods are yet to come.
#[derive(Clone, Debug)]
pub(crate) struct Absentee {
    pub(crate) shape: Shape,
    pub(crate) priority: i32,
    pub(crate) tenure: Tenure,
    pub(crate) until: Uptime,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Places {
    last: Time,
    waiters: BTreeMap<GangId, Waiter>,
    absentees: BTreeMap<WorkloadKey, Vec<Absentee>>,
    /// The gangs, waiting or not, that were guaranteed when the last pass began.
    guaranteed: BTreeSet<GangId>,
    /// By queue: the priority above which a new gang could have become guaranteed then.
    open_above: HashMap<Name, Option<i32>>,
}

impl Places {
    /// A place after all others, also among those that are given out in one instant.
    pub(crate) fn last_place(&mut self, now: Time) -> Time {
        self.last = now.max(Time(self.last.0.saturating_add(1)));
        self.last
    }

    /// For a place that an earlier decider gave out, by its own clock.
    pub(crate) fn note_earlier(&mut self, place: Time) {
        self.last = self.last.max(place);
    }

    pub(crate) fn waiter(&self, id: &GangId) -> Option<&Waiter> {
        self.waiters.get(id)
    }

    pub(crate) fn waiters(&self) -> impl Iterator<Item = (&GangId, &Waiter)> {
        self.waiters.iter()
    }

    pub(crate) fn set_waiter(&mut self, id: &GangId, waiter: Option<Waiter>) {
        match waiter {
            Some(waiter) => self.waiters.insert(id.clone(), waiter),
            None => self.waiters.remove(id),
        };
    }

    pub(crate) fn absentees(&self) -> impl Iterator<Item = (&WorkloadKey, usize, &Absentee)> {
        let all = self.absentees.iter();
        all.flat_map(|(workload_key, own)| {
            own.iter().enumerate().map(move |(nth, it)| (workload_key, nth, it))
        })
    }

    pub(crate) fn add_absentee(&mut self, workload_key: &WorkloadKey, absentee: Absentee) {
        self.absentees.entry(workload_key.clone()).or_default().push(absentee);
    }

    pub(crate) fn set_absentee_place(
        &mut self,
        workload_key: &WorkloadKey,
        nth: usize,
        place: Time,
    ) {
        if let Some(absentee) =
            self.absentees.get_mut(workload_key).and_then(|own| own.get_mut(nth))
        {
            absentee.tenure.place = place;
        }
    }

    /// Hands the oldest place of a workload's absent gangs of some shape to one that has come back.
    pub(crate) fn take_absentee(
        &mut self,
        workload_key: Option<&WorkloadKey>,
        is_like: impl Fn(&Shape) -> bool,
    ) -> Option<Tenure> {
        let own = self.absentees.get_mut(workload_key?)?;
        let alike = own.iter().enumerate().filter(|(_, it)| is_like(&it.shape));
        let (nth, _) = alike.min_by_key(|(_, it)| it.tenure.place)?;
        Some(own.remove(nth).tenure)
    }

    /// `review` may change an absentee, and says whether it is still expected.
    pub(crate) fn review_absentees(
        &mut self,
        review: impl Fn(&WorkloadKey, &mut Absentee) -> bool,
    ) {
        self.absentees.retain(|workload_key, own| {
            own.retain_mut(|it| review(workload_key, it));
            !own.is_empty()
        });
    }

    pub(crate) fn is_guaranteed(&self, id: &GangId) -> bool {
        self.guaranteed.contains(id)
    }

    /// Returns the gangs for which that has changed.
    pub(crate) fn set_guaranteed(&mut self, gangs: BTreeSet<GangId>) -> Vec<GangId> {
        let before = mem::replace(&mut self.guaranteed, gangs);
        before.symmetric_difference(&self.guaranteed).cloned().collect()
    }

    /// False only if a new gang of this queue and priority would not become guaranteed.
    pub(crate) fn is_open_to(&self, queue: &str, priority: i32) -> bool {
        self.open_above.get(queue).is_some_and(|bar| *bar < Some(priority))
    }

    pub(crate) fn set_open_above(&mut self, by_queue: HashMap<Name, Option<i32>>) {
        self.open_above = by_queue;
    }
}
