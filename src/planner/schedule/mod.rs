//! Decides who is next, where it goes and at whose cost. It reads a [`Snapshot`] and changes nothing.

mod affinity;
mod budgets;
mod fit;
mod keeping;
mod ledger;
mod packing;
mod parts;
mod pass;
mod placement;
mod preemption;
mod queue;
mod reservations;
mod rights;
mod room;
mod scope;
mod search;
mod sharing;
mod shortfall;
mod shortlist;
mod snapshot;
mod turns;
mod victim_order;
mod volumes;

pub(crate) use self::{
    budgets::{broken_budget, budget_against},
    fit::{Fit, accommodates, may_be_withheld, suits},
    pass::{Findings, Pass},
    placement::Placement,
    preemption::{is_protected, may_displace},
    queue::{Entry, entries, entry_of},
    reservations::rebook,
    rights::{limit_too_low, rights},
    room::{find_free, find_room, may_preempt_on, search_for},
    scope::Scope,
    search::Search,
    sharing::spared_until,
    shortfall::{PartShortfall, SETTLING, Shortfall},
    snapshot::{Access, Overlay, Rights, Snapshot},
    turns::turns,
    volumes::{Assignment, Volumes},
};
use super::{
    Site, Wait,
    gang_id::GangId,
    state::{Buyer, Victims},
};
use crate::model::Name;

#[derive(Debug)]
pub(crate) enum Decision {
    /// The gang gets the site, and these victims lose theirs.
    Grant(GangId, Site, Victims),
    /// The gang has just been granted hosts that are kept for another.
    Backfill(GangId),
    /// It gives its slice back, because the replicas that it starts with have none.
    Revoke(GangId),
    /// It waits. A lasting refusal holds for any pods with the same demands.
    Refuse { gang: GangId, wait: Wait, is_lasting: bool },
    /// It has waited for all of its `max-wait`.
    Expire(GangId),
    /// The fleet lacks this for gangs that wait.
    Provision(Shortfall),
    /// This buyer has room, which it must leave to the next pass.
    Defer(Buyer),
    /// This pod of this group goes ahead without a pin, so that the autoscaler sees it.
    Scout { group: Name, pod: Name },
}

/// The outcome of a pass over the queue, or over its front.
#[derive(Debug)]
pub(crate) struct Plan {
    pub(crate) decisions: Vec<Decision>,
    /// The entries that have had their turn.
    pub(crate) served: usize,
    pub(crate) effort: usize,
    /// The snapshot's changes, with every decision made.
    pub(crate) overlay: Overlay,
    /// One entry of each class that found every slice busy.
    pub(crate) crowded_out: Vec<Entry>,
}

/// Whether a gang needs no search, because one like it found every slice busy in the last pass.
pub(crate) fn is_crowded_out(snapshot: &Snapshot, id: &GangId, crowded_out: &[Entry]) -> bool {
    let state = snapshot.state;
    let entry = Entry::new(state, vec![id.clone()]);
    entry.is_some_and(|entry| {
        let class = entry.class(snapshot);
        !state.gangs.startup(&id.group).is_under_way()
            // The finding can be a tick old, which is too old to fail a pod on.
            && entry.lead.max_wait.is_none()
            && state.buyer(id, &entry.lead).is_none()
            && entry.hold_up(state).is_none()
            && crowded_out.iter().any(|earlier| earlier.class(snapshot) == class)
    })
}
