//! Whether an entry fits under its queue's limit.

use super::{
    ledger::{self, Holding, QuotaRequest},
    snapshot::Snapshot,
};
use crate::{
    model::{Name, Quota, Shape},
    planner::state::Account,
};

/// How one entry stands against its queue's quota, on slices of one accelerator and size.
pub(super) struct QuotaCheck {
    account: Account,
    quota: Quota,
    holding: Holding,
    need: u64,
    /// The chips of the earlier entries for which room is being made.
    awaited: u64,
}

impl QuotaCheck {
    pub(super) fn new(
        snapshot: &Snapshot,
        request: &QuotaRequest,
        accelerator: &Name,
        slice_chips: u64,
    ) -> Self {
        let account = Account { queue: request.queue.clone(), accelerator: accelerator.clone() };
        let quota = snapshot.state.inventory.queues.named(&request.queue).quota(accelerator);
        Self {
            holding: quota.limit.map(|_| snapshot.ledger().of(&account)).unwrap_or_default(),
            need: request.need(accelerator, slice_chips),
            awaited: snapshot.overlay.set_aside.awaited(&account),
            account,
            quota,
        }
    }

    pub(super) fn for_shape(snapshot: &Snapshot, request: &QuotaRequest, shape: &Shape) -> Self {
        Self::new(snapshot, request, &shape.accelerator, ledger::chips(shape))
    }

    pub(super) fn account(&self) -> &Account {
        &self.account
    }

    pub(super) fn need(&self) -> u64 {
        self.need
    }

    pub(super) fn guarantee(&self) -> u64 {
        self.quota.guaranteed
    }

    pub(super) fn limit(&self) -> Option<u64> {
        self.quota.limit
    }

    /// The chips by which the entry would take its queue past the limit, once the earlier entries
    /// for which room is being made have started.
    pub(super) fn overshoot(&self) -> u64 {
        self.overshoot_beside(self.awaited)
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

    /// The part of its overshoot that would remain once the pods that are leaving had gone.
    pub(super) fn lasting_overshoot(&self) -> u64 {
        self.overshoot().saturating_sub(self.holding.leaving)
    }
}
