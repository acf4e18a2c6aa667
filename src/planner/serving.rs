//! Runs passes over the queue, a bounded part in each step, and carries out what they decide.

use std::mem;

use ahash::HashSet;

use super::{
    Outbox, Wait,
    gang_id::GangId,
    lifecycle,
    schedule::{self, FailureCache, Pass, Plan, Snapshot},
    state::{ClaimState, State},
};
use crate::model::Name;

/// The most entries that a pass takes up again at once.
const BATCH: usize = 128;
/// The effort of putting an entry in its place in the queue.
const SORTING: usize = 20;
#[derive(Debug, Default)]
pub(super) struct QueueServer {
    /// The signatures for which the last pass found every slice busy.
    crowded_out: HashSet<u64>,
    has_failed_audit: bool,
    failures: FailureCache,
    /// Whether there has been a tick since a pass last ended.
    has_ticked: bool,
}

impl QueueServer {
    /// Calls for a pass, after which what it has set aside is looked after.
    pub(super) fn tick(&mut self, state: &mut State) {
        self.has_ticked = true;
        state.agenda.add_queue();
    }

    pub(super) fn check(&self) {
        assert!(!self.has_failed_audit, "an entry that had room was refused from the cache");
    }

    /// Calls for a pass, unless the last one has answered for this gang.
    pub(super) fn enqueue(&self, state: &mut State, id: &GangId) {
        if !state.agenda.has_queue()
            && schedule::is_crowded_out(&Snapshot::of(state), id, &self.crowded_out)
        {
            let now = state.clock.now();
            state.gangs.update(id, |status| status.turn_away(Wait::Busy, true, now));
        } else {
            state.agenda.add_queue();
        }
    }

    /// Goes on with the present pass, or begins one. Returns the effort that it has spent.
    pub(super) fn serve(&mut self, state: &mut State, outbox: &mut Outbox, effort: usize) -> usize {
        let (plan, failures) = if state.agenda.unserved().is_empty() {
            self.crowded_out.clear();
            begin(state, effort)
        } else {
            resume(state, effort, mem::take(&mut self.failures))
        };
        self.failures = failures;
        for decision in plan.decisions {
            lifecycle::carry_out(state, outbox, decision);
        }
        state.set_aside = plan.overlay.set_aside;
        self.crowded_out.extend(plan.crowded_out);
        self.has_failed_audit |= plan.has_failed_audit;
        if state.agenda.unserved().is_empty() && mem::take(&mut self.has_ticked) {
            lifecycle::sweep_requests(state, outbox);
            lifecycle::protect_hosts(state, outbox);
        }
        plan.effort
    }
}

fn begin(state: &mut State, effort: usize) -> (Plan, FailureCache) {
    state.request_states.begin_pass(state.clock.uptime());
    let (queue, tally) = lifecycle::line_up_and_tally(state);
    let sorting = queue.len() * SORTING;
    let (mut plan, failures) = Pass::begin(&Snapshot::tallied(state, tally), &queue)
        .serve(&queue, effort.saturating_sub(sorting));
    plan.effort += sorting;
    let is_releasing = |group: &Name| {
        let mut claims = state.gangs.in_group(group).filter_map(|(id, _)| state.claims.get(id));
        claims.any(|claim| matches!(claim.state(), ClaimState::Releasing { .. }))
    };
    state.agenda.begin_pass(queue.into_iter().map(|it| it.head).collect(), is_releasing);
    state.agenda.mark_served(plan.served);
    (plan, failures)
}

fn resume(state: &mut State, effort: usize, failures: FailureCache) -> (Plan, FailureCache) {
    let heads = state.agenda.unserved().iter().take(BATCH).enumerate();
    let (places, mut queue): (Vec<_>, Vec<_>) =
        heads.filter_map(|(place, head)| Some((place, schedule::entry_of(state, head)?))).unzip();
    // Gangs that waited one by one may have become replicas that start together.
    let mut seen = HashSet::default();
    let distinct = queue.iter().take_while(|entry| seen.insert(&entry.head)).count();
    queue.truncate(distinct);

    let is_freed = |host: &Name| state.agenda.is_freed(host);
    let (plan, failures) =
        Pass::resume(Snapshot::of(state), &is_freed, failures).serve(&queue, effort);
    state.agenda.mark_served(places.get(plan.served).copied().unwrap_or(BATCH));
    (plan, failures)
}
