//! Which of the hosts that are in use a search may take, and who would have to leave them.

use std::{cell::RefCell, collections::BTreeSet};

use ahash::HashMap;

use super::{
    preemption::{self, Appraisals},
    sharing::{Reluctance, Terms},
    snapshot::{Access, Rights, Snapshot},
};
use crate::{
    model::{Name, Shape, Time, Unit},
    planner::gang_id::GangId,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Scope {
    Vacant,
    /// Those whose pods are all leaving, and will not be back.
    Soon,
    /// Those that a gang of this priority may preempt, as far as disruption budgets allow.
    Preempting(i32),
    /// The same, once other queues' `minRun` has passed, the earliest first.
    Impatient(i32),
    /// As [`Self::Preempting`] if there were no budgets. It tells whether budgets are the obstacle.
    Unbudgeted(i32),
    /// The same, and as if Kueue had admitted nothing.
    Unprotected(i32),
    /// Those whose holders all have a run limit, the earliest to end first.
    Expiring,
    /// Those of smaller gangs, the fewest gangs first.
    Fragmented,
    /// Any, the least busy first: where the gang could go if it waited long enough.
    Eventually,
}

impl Scope {
    /// The priority that it preempts with, if it does.
    pub(super) fn priority(self) -> Option<i32> {
        match self {
            Self::Preempting(priority)
            | Self::Impatient(priority)
            | Self::Unbudgeted(priority)
            | Self::Unprotected(priority) => Some(priority),
            Self::Vacant | Self::Soon | Self::Expiring | Self::Fragmented | Self::Eventually => {
                None
            }
        }
    }

    pub(super) fn heeds_budgets(self) -> bool {
        matches!(self, Self::Preempting(_) | Self::Impatient(_))
    }
}

/// What it takes to have some hosts.
#[derive(Default)]
pub(super) struct Price {
    pub(super) victims: BTreeSet<GangId>,
    /// The hosts that must be waited for. Under [`Scope::Fragmented`], the gangs that must move.
    pub(super) busy: usize,
    /// When the wait ends, in the scopes that tell.
    pub(super) ready_at: Option<Time>,
    pub(super) reluctance: Reluctance,
}

/// How far one gang reaches, for slices of one shape.
pub(super) struct Reach<'a> {
    pub(super) snapshot: &'a Snapshot<'a>,
    pub(super) scope: Scope,
    pub(super) shape: &'a Shape,
    pub(super) gang: Option<&'a GangId>,
    pub(super) rights: &'a Rights,
    /// The slices that its entry has yet to find after this one.
    pub(super) later: usize,
    /// Set where there are queues.
    terms: Option<Terms<'a>>,
    /// Whether its queue may have a claim on another's slices.
    reaches_out: bool,
    /// A large workload stands on thousands of pieces.
    unit_ages: RefCell<HashMap<&'a Unit, Time>>,
}

impl<'a> Reach<'a> {
    pub(super) fn new(
        snapshot: &'a Snapshot,
        scope: Scope,
        shape: &'a Shape,
        gang: Option<&'a GangId>,
        rights: &'a Rights,
        later: usize,
    ) -> Self {
        let terms = rights.stake.as_ref().map(|stake| Terms::for_shape(snapshot, stake, shape));
        let reaches_out = scope.priority().is_some() && terms.iter().any(Terms::may_reach_out);
        Self {
            snapshot,
            scope,
            shape,
            gang,
            rights,
            later,
            terms,
            reaches_out,
            unit_ages: RefCell::default(),
        }
    }

    /// Whether its queue's limit rules out every site.
    pub(super) fn is_barred(&self) -> bool {
        self.scope == Scope::Vacant && self.terms.iter().any(|terms| terms.overshoot() > 0)
    }

    /// Whether it may preempt anything but lower priorities.
    pub(super) fn exceeds_priority(&self) -> bool {
        self.reaches_out || self.rights.recall.is_some()
    }

    /// Whether victims that may each go can be too many together.
    pub(super) fn counts_victims(&self) -> bool {
        self.terms.is_some() && self.scope.priority().is_some()
    }

    /// The price of these hosts, if they are in scope.
    pub(super) fn price<'h>(
        &self,
        hosts: impl Iterator<Item = &'h Name>,
        appraisals: &mut Appraisals<'a>,
    ) -> Option<Price> {
        let (snapshot, mut price) = (self.snapshot, Price::default());
        for host in hosts {
            match (snapshot.access(host, self.rights), self.scope) {
                // A host that is down is a flaw, which the fit reports.
                (Access::Free | Access::Down, _) => {}
                (Access::Held | Access::Awaited(_), Scope::Eventually) => price.busy += 1,

                (Access::Held, Scope::Vacant) => {
                    snapshot.tenants(host).all(|tenant| self.is_itself(tenant)).then_some(())?;
                }
                (Access::Held, Scope::Soon) => {
                    snapshot.is_being_vacated(host).then_some(())?;
                    price.busy += 1;
                }
                (Access::Held | Access::Awaited(_), Scope::Expiring) => {
                    price.ready_at = price.ready_at.max(Some(snapshot.vacant_at(host)?));
                }
                (Access::Held, Scope::Fragmented) => {
                    let is_smaller = |id: &&GangId| {
                        snapshot.site(id).is_some_and(|it| it.shape.hosts() < self.shape.hosts())
                    };
                    for tenant in snapshot.tenants(host) {
                        price.victims.insert(tenant.filter(is_smaller)?.clone());
                    }
                    price.busy = price.victims.len();
                }
                (Access::Held, _) => self.clear(host, &mut price, appraisals)?,
                (Access::Awaited(theirs), scope) if scope.priority() > Some(theirs) => {
                    let kept = snapshot.kept_slices().of_host(host)?;
                    let queue = snapshot.state.inventory.queues.of(kept.unit.namespace());
                    self.rights.stake.iter().all(|it| it.queue == queue.name).then_some(())?;
                    self.clear(host, &mut price, appraisals)?;
                }
                (Access::Reserved(_) | Access::Kept(_) | Access::Awaited(_), _) => return None,
            }
        }
        Some(price)
    }

    /// Adds a host's tenants to the victims, if all may go.
    fn clear(&self, host: &str, price: &mut Price, appraisals: &mut Appraisals<'a>) -> Option<()> {
        // No stop can free a host from a pod that has been told to go, and doesn't.
        let state = self.snapshot.state;
        if state.inventory.occupants(host).any(|pod| state.has_outstayed(pod)) {
            return None;
        }
        for tenant in self.snapshot.tenants(host) {
            let tenant = tenant?;
            if price.victims.contains(tenant) {
                continue;
            }
            appraisals.may_displace(tenant, || self.may_displace(tenant)).then_some(())?;
            price.victims.insert(tenant.clone());
            let Some(terms) = self.terms.as_ref().filter(|_| !appraisals.is_paid_for(tenant))
            else {
                continue;
            };
            price.reluctance = price.reluctance.max(terms.reluctance(tenant));
            if !terms.is_own(tenant) && !state.is_going(tenant) && !self.recalls(tenant) {
                let spared = Some(self.spared_until(tenant));
                price.ready_at = price.ready_at.max(spared.filter(|&it| state.clock.now() < it));
            }
        }
        Some(())
    }

    /// Whether a gang may go, if others need not as well.
    pub(super) fn may_displace(&self, tenant: &GangId) -> bool {
        let (snapshot, state) = (self.snapshot, self.snapshot.state);
        let is_sibling = self.gang.is_some_and(|id| id.group == tenant.group)
            || (self.rights.unit.is_some()
                && self.rights.unit.as_ref() == state.gangs.unit(&tenant.group));
        let has_right = || match &self.terms {
            _ if self.exceeds_priority() && state.is_going(tenant) => true,
            _ if self.recalls(tenant) => true,
            _ if self.rights.relieves_idlers && self.is_idler(tenant) => true,
            Some(terms) if !terms.is_own(tenant) => {
                self.reaches_out
                    && (matches!(self.scope, Scope::Impatient(_))
                        || self.spared_until(tenant) <= state.clock.now())
                    && terms.permits([tenant], usize::MAX)
            }
            _ => self.scope.priority().is_some_and(|own| preemption::is_below(state, tenant, own)),
        };
        !is_sibling
            && has_right()
            && preemption::can_yield(snapshot, tenant)
            && (matches!(self.scope, Scope::Unprotected(_))
                || !preemption::is_protected(state, tenant))
    }

    /// Whether a gang has never been whole, and no other work would be lost with it.
    fn is_idler(&self, id: &GangId) -> bool {
        let state = self.snapshot.state;
        let is_idle = |id: &GangId| {
            state.claims.never_whole().contains(id)
                || state.gangs.get(id).running().next().is_none()
        };
        state.claims.never_whole().contains(id)
            && preemption::casualties(state, [id]).into_iter().all(is_idle)
    }

    /// Whether the queues' rules let all of these go together.
    pub(super) fn permits<'v>(&self, victims: impl IntoIterator<Item = &'v GangId>) -> bool {
        self.permits_part(victims, true)
    }

    /// The same, for a site that may lack some of its cubes yet.
    pub(super) fn permits_part<'v>(
        &self,
        victims: impl IntoIterator<Item = &'v GangId>,
        is_whole: bool,
    ) -> bool {
        self.terms.as_ref().filter(|_| self.counts_victims()).is_none_or(|terms| {
            let counts = |id: &&GangId| terms.is_own(id) || !self.recalls(id);
            terms.permits(
                victims.into_iter().filter(counts),
                self.later.saturating_add((!is_whole).into()),
            )
        })
    }

    /// Whether a gang goes as a borrower. A reservation holds a number of slices, so any that was
    /// taken in its time may be a lent one. Slices are picked cheapest first, so the last are its.
    fn recalls(&self, id: &GangId) -> bool {
        (self.rights.recall)
            .is_some_and(|it| self.later < it.slices && it.since <= self.held_since(id))
    }

    fn spared_until(&self, id: &GangId) -> Time {
        self.held_since(id) + self.snapshot.state.queue_of(id).min_run
    }

    fn held_since(&self, id: &GangId) -> Time {
        let state = self.snapshot.state;
        let find = || preemption::held_since(state, id);
        match preemption::goes_down_with(state, id) {
            Some(unit) => *self.unit_ages.borrow_mut().entry(unit).or_insert_with(find),
            None => find(),
        }
    }

    /// A gang that moves may keep hosts of the claim that it leaves.
    fn is_itself(&self, tenant: Option<&GangId>) -> bool {
        tenant.is_some_and(|id| {
            Some(id) == self.gang && self.snapshot.state.gangs.get(id).placed().next().is_none()
        })
    }
}
