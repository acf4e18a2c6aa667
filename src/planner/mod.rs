//! Decides which gang gets which slice.
//!
//! ```text
//! change ─► intake ─► grouping ─► lifecycle ─► schedule ─► lifecycle ─► outbox
//!              └──────────┴────► state ◄──┴────────┴──────────┘
//!                                  └─► report
//! ```
//!
//! The planner is synchronous, does no I/O and takes the time as an argument. Applying a change
//! only notes what it touched; [`Planner::settle`] then decides about that much, and
//! [`Planner::tick`] about everything.
//!
//! Invariants:
//! - A host is in at most one claim, and a gang has at most one.
//! - Pods are passed or pinned only to hosts of their gang's claim.
//! - A claim is not dropped while a member may be on its way to it.
//! - A new planner that is given the same cluster finds every claim that was acted on.

// No input may abort the process.
#![deny(clippy::indexing_slicing, clippy::expect_used, clippy::panic)]

mod blindness;
mod clock;
mod extender;
mod gang_id;
mod grouping;
mod intake;
mod lifecycle;
mod outbox;
mod policy;
pub mod report;
mod schedule;
mod site;
mod state;
mod wait;

use std::{collections::BTreeSet, mem, time::Duration};

pub use self::{
    extender::Verdict,
    outbox::{
        Action, Charge, Milestone, Notice, Outbox, Overrun, PodAction, PodRef, Reason,
        WorkloadAction, WorkloadNotice,
    },
    policy::Policy,
    wait::{Flaw, Wait, need},
};
use self::{
    gang_id::GangId,
    schedule::{Entry, Snapshot},
    site::Site,
    state::{ClaimState, State},
};
use crate::model::{Change, Inventory, Name, Reservation, Time, Usage, names::kinds};

/// How often [`Planner::tick`] should be called.
pub const TICK: Duration = Duration::from_secs(1);
/// A decision can undo another only for a bound pod, a fault or a higher priority, so they settle in
/// a few rounds. Should one gang's not, this keeps it from stopping all the others'.
const MOST_ROUNDS: usize = 64;

/// Runs the steps of placement, in order, over one state.
#[derive(Debug, Default)]
pub struct Planner {
    state: State,
    outbox: Outbox,
    /// One entry of each class for which the last pass over the queue found every slice busy.
    crowded_out: Vec<Entry>,
    /// Whether it has taken up what earlier deciders stored.
    has_recovered: bool,
}

impl Planner {
    /// A planner that knows nothing. Apply the whole cluster to it before the first decision.
    pub fn new(policy: Policy) -> Self {
        Self { state: State { policy, ..State::default() }, ..Self::default() }
    }

    /// Records a change that a watch reported. It decides nothing until [`Self::settle`].
    pub fn apply(&mut self, change: Change) {
        intake::apply(&mut self.state, &mut self.outbox, change);
    }

    /// Decides what the changes since the last call make necessary.
    pub fn settle(&mut self, now: Time) {
        self.state.clock.set(now);
        if !self.has_recovered {
            lifecycle::recall_reservations(&mut self.state);
            intake::recall_callers(&mut self.state, &mut self.outbox);
        }
        let had_slices = self.state.agenda.has_slices();
        let mut touched = BTreeSet::new();
        for round in 1..=MOST_ROUNDS {
            if self.state.agenda.is_empty() {
                break;
            }
            debug_assert!(round < MOST_ROUNDS, "decisions go in circles: {:?}", self.state.agenda);
            let groups = self.follow_pods();
            if self.state.agenda.take_slices() {
                lifecycle::inspect_slices(&mut self.state, &mut self.outbox);
            }
            if self.state.agenda.take_workloads() {
                lifecycle::follow_requeues(&mut self.state, &mut self.outbox);
                lifecycle::review_kept_slices(&mut self.state);
            }
            self.review(&groups);
            touched.extend(groups);
            if self.state.agenda.take_queue() {
                self.serve_queue();
            }
        }
        for group in &touched {
            lifecycle::reconcile(&mut self.state, &mut self.outbox, group);
        }
        if had_slices || self.state.agenda.has_slices() {
            lifecycle::sweep_slices(&mut self.state, &mut self.outbox);
        }
    }

    /// Decides about everything, which lets deadlines pass and asks again for unmet actions.
    pub fn tick(&mut self, now: Time) {
        let Self { state, outbox, .. } = self;
        state.clock.set(now);
        intake::expire(state, outbox);
        lifecycle::call_off_refused(state, outbox);
        let restless =
            state.gangs.groups().filter(|(key, group)| !lifecycle::is_at_rest(state, key, group));
        for key in restless.map(|(key, _)| key).collect::<Vec<_>>() {
            state.agenda.add_group(key);
        }
        state.agenda.add_queue();
        state.agenda.add_slices();
        state.agenda.add_workloads();
        for pod in state.routing.to_ungate().iter().filter_map(|uid| state.inventory.pod(uid)) {
            outbox.act(pod, PodAction::Ungate);
        }
        self.settle(now);
        lifecycle::mark_hosts(&self.state, &mut self.outbox);
        lifecycle::copy_reservations(&self.state, &mut self.outbox);
        if self.state.inventory.is_blind(kinds::RESERVATIONS) {
            return;
        }
        for reservation in self.state.inventory.reservations.values() {
            let usage = self.usage(reservation);
            if reservation.reported != Some(usage) {
                self.outbox
                    .actions
                    .push(Action::ReportUsage { reservation: reservation.name.clone(), usage });
            }
        }
    }

    /// Takes the API server's reason for refusing an action. A gang that needs it gives way.
    pub fn note_refusal(&mut self, action: &Action, answer: &str, now: Time) {
        // Reports of writes can overtake the watch.
        self.settle(now);
        lifecycle::note_refusal(&mut self.state, &mut self.outbox, action, answer);
    }

    /// Notes that an action's request is still under way, so that a slow pin keeps its host.
    pub fn note_sending(&mut self, action: &Action, now: Time) {
        if let Action::Pod(pod, PodAction::Pin { .. }) = action {
            let now = self.state.clock.uptime_at(now);
            self.state.members.update(&pod.uid, |member| member.prolong_pin(now));
        }
    }

    /// Stops the clocks for a time in which the cluster could not be seen.
    pub fn excuse(&mut self, outage: Duration) {
        self.state.clock.skip(outage);
    }

    /// Hands over what has been decided.
    pub fn take_outbox(&mut self) -> Outbox {
        mem::take(&mut self.outbox)
    }

    /// Whether there is anything to hand over.
    pub fn has_output(&self) -> bool {
        !self.outbox.actions.is_empty()
            || !self.outbox.notices.is_empty()
            || !self.outbox.workload_notices.is_empty()
    }

    pub fn inventory(&self) -> &Inventory {
        &self.state.inventory
    }

    /// How a reservation stands.
    pub fn usage(&self, reservation: &Reservation) -> Usage {
        self.state.set_aside.bookings().usage(reservation, self.state.clock.now())
    }

    pub fn readings(&self) -> report::Readings {
        report::readings(&self.state)
    }

    /// What each reservation comes to between two times, if its use stays as it is now.
    pub fn charges(&self, from: Time, to: Time) -> Vec<Charge> {
        report::charges(&self.state, from, to)
    }

    /// Panics if an invariant is broken. It reads the whole state, so only tests call it.
    pub fn check(&self) {
        self.state.check();
    }

    /// Brings the gangs and claims of the groups on the agenda into line with their pods.
    fn follow_pods(&mut self) -> BTreeSet<Name> {
        let groups = self.state.agenda.take_groups();
        for key in &groups {
            let Some(group) = self.state.gangs.group(key) else { continue };
            let (size, gangs) = grouping::divide(&self.state, key, group);
            for id in self.state.gangs.ids(key).iter().filter(|id| !gangs.contains_key(id)) {
                lifecycle::note_end(&mut self.state, &mut self.outbox, id);
            }
            for id in self.state.regroup(key, size, gangs) {
                self.enqueue(&id);
            }
        }
        lifecycle::follow_pods(&mut self.state, &groups);
        if !mem::replace(&mut self.has_recovered, true) {
            lifecycle::restore_holds(&mut self.state);
            lifecycle::restore_kept_slices(&mut self.state);
        }
        groups
    }

    fn review(&mut self, groups: &BTreeSet<Name>) {
        let Self { state, outbox, .. } = self;
        for id in groups.iter().flat_map(|key| state.gangs.ids(key)).collect::<Vec<_>>() {
            lifecycle::watch_deadline(state, outbox, &id);
            lifecycle::review(state, outbox, &id);
        }
    }

    fn enqueue(&mut self, id: &GangId) {
        let (now, state) = (self.state.clock.now(), &mut self.state);
        if !state.agenda.has_queue()
            && schedule::is_crowded_out(&Snapshot::of(state), id, &self.crowded_out)
        {
            state.gangs.update(id, |status| status.turn_away(Wait::Busy, true, now));
        } else {
            state.agenda.add_queue();
        }
    }

    fn serve_queue(&mut self) {
        let Self { state, outbox, crowded_out, .. } = self;
        lifecycle::end_evictions(state);
        let queue = schedule::entries(state);
        let plan = schedule::schedule(&Snapshot::of(state), &queue);
        let is_releasing = |group: &Name| {
            let mut claims = state.gangs.in_group(group).filter_map(|(id, _)| state.claims.get(id));
            claims.any(|claim| matches!(claim.state(), ClaimState::Releasing { .. }))
        };
        state.agenda.served(queue.into_iter().map(|entry| entry.group).collect(), is_releasing);
        for decision in plan.decisions {
            lifecycle::carry_out(state, outbox, decision);
        }
        (state.set_aside, *crowded_out) = (plan.overlay.set_aside, plan.crowded_out);
    }

    /// The claims that a cluster shows, as a new decider would find them. Nothing is given out.
    fn take_stock(policy: Policy, cluster: impl IntoIterator<Item = Change>, now: Time) -> State {
        let mut planner = Self::new(policy);
        cluster.into_iter().for_each(|change| planner.apply(change));
        planner.state.clock.set(now);
        intake::recall_callers(&mut planner.state, &mut planner.outbox);
        let groups = planner.follow_pods();
        lifecycle::restore_formed_slices(&mut planner.state);
        lifecycle::note_stuck(&mut planner.state);
        planner.review(&groups);
        let mut state = planner.state;
        state.set_aside = schedule::rebook(&Snapshot::of(&state)).into_overlay().set_aside;
        for group in &groups {
            lifecycle::assess(&mut state, group);
        }
        state
    }
}
