//! What a gang's queue allows it: how many chips, and at which other queues' cost.
//!
//! - **Limit.** A queue holds no more than its limit.
//! - **Reclaim.** A workload that fits in its queue's guarantee may take slices from a queue for as
//!   long as that is above its own.
//! - **Fair share.** Any other may, if its queue then holds no more above its guarantee, for its
//!   weight, than the victim's does, and that keeps its guarantee. The victim could not do the same
//!   in return, so preemption can't go in circles.

use std::{cell::RefCell, collections::BTreeMap, rc::Rc};

use ahash::{HashMap, HashSet};

use super::{
    ledger::{self, Holding, Ledger, Stake},
    preemption,
    snapshot::Snapshot,
};
use crate::{
    model::{Name, Queue, Shape, Time, Unit},
    planner::{
        gang_id::GangId,
        state::{Account, State},
    },
};

/// The rules for one entry, on slices of one accelerator and size.
pub(super) struct Terms<'a> {
    snapshot: &'a Snapshot<'a>,
    ledger: Rc<Ledger>,
    queue: &'a Queue,
    account: Account,
    holding: Holding,
    need: u64,
    slice_chips: u64,
    /// A large workload stands on thousands of pieces.
    unit_chips: RefCell<HashMap<&'a Unit, u64>>,
}

/// How much a victim's own queue would mind losing it. Less is better.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Reluctance {
    /// It is in the preemptor's queue, which would then owe it a slice in turn.
    is_own: bool,
    is_guaranteed: bool,
    /// How far its priority is above the lowest in its queue. Queues' priorities don't compare.
    seniority: u32,
}

/// When other queues stop sparing a gang's workload.
pub(crate) fn spared_until(state: &State, id: &GangId) -> Time {
    preemption::held_since(state, id) + state.queue_of(id).min_run
}

impl<'a> Terms<'a> {
    pub(super) fn new(
        snapshot: &'a Snapshot,
        stake: &Stake,
        accelerator: &Name,
        slice_chips: u64,
    ) -> Self {
        let account = Account { queue: stake.queue.clone(), accelerator: accelerator.clone() };
        let (ledger, need) = (snapshot.ledger(), stake.need(accelerator, slice_chips));
        let (queue, holding) =
            (snapshot.state.inventory.queues.named(&stake.queue), ledger.of(&account));
        Self {
            snapshot,
            ledger,
            queue,
            account,
            holding,
            need,
            slice_chips,
            unit_chips: RefCell::default(),
        }
    }

    pub(super) fn for_shape(snapshot: &'a Snapshot, stake: &Stake, shape: &Shape) -> Self {
        Self::new(snapshot, stake, &shape.accelerator, ledger::chips(shape))
    }

    pub(super) fn account(&self) -> &Account {
        &self.account
    }

    pub(super) fn need(&self) -> u64 {
        self.need
    }

    pub(super) fn limit(&self) -> Option<u64> {
        self.queue.quota(&self.account.accelerator).limit
    }

    /// The chips by which the entry would take its queue past the limit, once the earlier entries
    /// for which room is being made have started.
    pub(super) fn overshoot(&self) -> u64 {
        self.overshoot_beside(self.awaited())
    }

    pub(super) fn fits_limit_beside(&self, chips: u64) -> bool {
        self.overshoot_beside(chips) == 0
    }

    /// One that only returns to its slices adds nothing, even if the limit has been lowered meanwhile.
    fn overshoot_beside(&self, chips: u64) -> u64 {
        let parts = [self.holding.held, self.holding.leaving, self.need, chips];
        let total = parts.into_iter().fold(0, u64::saturating_add);
        self.limit().filter(|_| self.need > 0).map_or(0, |limit| total.saturating_sub(limit))
    }

    pub(super) fn is_guaranteed(&self) -> bool {
        self.excess_after(0) == 0 && self.guaranteed(self.queue) > 0
    }

    /// The same, once the earlier entries for which room is being made have started.
    pub(super) fn stays_guaranteed(&self) -> bool {
        let total = self.holding.held.saturating_add(self.need).saturating_add(self.awaited());
        total <= self.guaranteed(self.queue)
    }

    fn awaited(&self) -> u64 {
        self.snapshot.overlay.set_aside.awaited(&self.account)
    }

    /// False only if no victim of another queue could be allowed.
    pub(super) fn may_reach_out(&self) -> bool {
        let is_rival = |(account, _): &(&Account, _)| {
            account.accelerator == self.account.accelerator && account.queue != self.account.queue
        };
        let queues = &self.snapshot.state.inventory.queues;
        self.is_guaranteed()
            || (self.ledger.iter().filter(is_rival))
                .any(|(account, _)| self.may_take_from(queues.named(&account.queue), &[1], 0))
    }

    pub(super) fn is_own(&self, id: &GangId) -> bool {
        self.snapshot.state.queue_of(id).name == self.queue.name
    }

    /// Whether these may go for the entry, which has `later` more slices to find. Priorities and
    /// `minRun` are judged victim by victim, and not here.
    pub(super) fn permits<'v>(
        &self,
        victims: impl IntoIterator<Item = &'v GangId>,
        later: usize,
    ) -> bool {
        let (state, mut freed) = (self.snapshot.state, 0);
        let mut losses = BTreeMap::<&Name, Vec<u64>>::new();
        let mut seen = HashSet::default();
        for id in victims {
            let unit = preemption::goes_down_with(state, id);
            if self.is_own(id) {
                freed += self.held_by(id);
            } else if unit.is_none_or(|unit| seen.insert(unit)) {
                let chips = unit.map_or_else(|| self.held_by(id), |unit| self.held_by_all(unit));
                losses.entry(&state.queue_of(id).name).or_default().push(chips);
            }
        }
        let yields = |(queue, chips): (&&Name, &Vec<u64>)| {
            self.may_take_from(state.inventory.queues.named(queue), chips, freed)
        };
        self.overshoot() <= self.slice_chips.saturating_mul(later as u64).saturating_add(freed)
            && losses.iter().all(yields)
    }

    /// Whether a queue may lose workloads of these sizes, while ours gives up `freed` chips.
    fn may_take_from(&self, queue: &Queue, losses: &[u64], freed: u64) -> bool {
        let excess = self.holding_of(queue).held.saturating_sub(self.guaranteed(queue));
        let (total, largest) = (losses.iter().sum::<u64>(), losses.iter().max().unwrap_or(&0));
        match self.excess_after(freed) {
            _ if total == 0 => true,
            // Workloads go whole, so the last may take its queue below the guarantee.
            0 => total - largest < excess,
            ours => excess.checked_sub(total).is_some_and(|theirs| {
                u128::from(ours) * u128::from(queue.weight)
                    <= u128::from(theirs) * u128::from(self.queue.weight)
            }),
        }
    }

    pub(super) fn reluctance(&self, id: &GangId) -> Reluctance {
        let state = self.snapshot.state;
        if state.is_going(id) {
            return Reluctance::default();
        }
        let queue = state.queue_of(id);
        let Holding { held, lowest, .. } = self.holding_of(queue);
        let priorities = state.gangs.get(id).priority().zip(lowest);
        Reluctance {
            is_own: queue.name == self.queue.name,
            is_guaranteed: held <= self.guaranteed(queue),
            seniority: priorities.map_or(0, |(own, lowest)| own.abs_diff(lowest)),
        }
    }

    fn excess_after(&self, freed: u64) -> u64 {
        let held = self.holding.held.saturating_add(self.need).saturating_sub(freed);
        held.saturating_sub(self.guaranteed(self.queue))
    }

    fn guaranteed(&self, queue: &Queue) -> u64 {
        queue.quota(&self.account.accelerator).guaranteed
    }

    fn holding_of(&self, queue: &Queue) -> Holding {
        self.ledger.of(&Account { queue: queue.name.clone(), ..self.account.clone() })
    }

    fn held_by_all(&self, unit: &'a Unit) -> u64 {
        let gangs = || self.snapshot.state.gangs.in_unit(unit).map(|(id, _)| self.held_by(id));
        *self.unit_chips.borrow_mut().entry(unit).or_insert_with(|| gangs().sum())
    }

    fn held_by(&self, id: &GangId) -> u64 {
        let shape = self.snapshot.site(id).map(|site| &site.shape);
        let counts =
            |it: &&Shape| it.accelerator == self.account.accelerator && self.ledger.counts(id);
        shape.filter(counts).map_or(0, ledger::chips)
    }
}
