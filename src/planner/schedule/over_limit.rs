//! Makes room under a queue's limit for a higher priority, by stopping the queue's lower ones.

use std::collections::BTreeSet;

use super::{
    budgets::broken_budget, ledger, limit::QuotaCheck, placement::Placement, preemption,
    scope::Reach, snapshot::Snapshot,
};
use crate::{model::Shape, planner::gang_id::GangId};

/// The gangs of the entry's queue, of any shape, that must stop besides those on these sites.
///
/// Say a queue at its limit runs four small jobs, and an urgent large one finds a free slice. No
/// pod is in its way, but it needs the small jobs' chips. None means that stopping all that it may
/// would not be enough, or that it need only wait for pods that are leaving anyway.
pub(super) fn further_victims(
    check: &QuotaCheck,
    reach: &Reach,
    sites: &[Placement],
) -> Option<BTreeSet<GangId>> {
    let (snapshot, state) = (reach.snapshot, reach.snapshot.state);
    let in_the_way: BTreeSet<_> = sites.iter().flat_map(|it| &it.victims).collect();
    let empty = held_empty(check, reach, sites);
    let [excess, lasting_excess] =
        [check.overshoot(), check.lasting_overshoot()].map(|it| it.saturating_sub(empty));
    let freed_with = |further: &[&GangId]| {
        let gangs = preemption::casualties(state, in_the_way.iter().chain(further).copied());
        gangs.into_iter().map(|id| held_by(check, snapshot, id)).sum::<u64>()
    };

    let mut further = Vec::new();
    if freed_with(&[]) < lasting_excess {
        let promised = snapshot.promised_evictions();
        for id in own_victims(check, reach) {
            further.push(id);
            let all = in_the_way.iter().chain(&further).copied();
            if broken_budget(state, all.filter(|it| reach.heeds_budget_of(it)), &promised).is_some()
            {
                further.pop();
            } else if freed_with(&further) >= lasting_excess {
                break;
            }
        }
    }
    // A large victim that was reached last can make smaller ones needless.
    for nth in (0..further.len()).rev() {
        let spared = further.remove(nth);
        if freed_with(&further) < lasting_excess {
            further.insert(nth, spared);
        }
    }
    (freed_with(&further) >= excess).then(|| further.into_iter().cloned().collect())
}

/// The gangs of the entry's own account that it may stop, the cheapest first.
fn own_victims<'a>(check: &QuotaCheck, reach: &Reach<'a>) -> Vec<&'a GangId> {
    let snapshot = reach.snapshot;
    let gangs = snapshot.claims().map(|(id, _)| id).inspect(|_| snapshot.spend(2));
    let mut gangs: Vec<_> =
        gangs.filter(|id| held_by(check, snapshot, id) > 0 && reach.may_displace(id)).collect();
    gangs.sort_by_cached_key(|&id| (preemption::cost(snapshot.state, [id], &BTreeSet::new()), id));
    gangs
}

/// The chips that a gang counts against this account.
fn held_by(check: &QuotaCheck, snapshot: &Snapshot, id: &GangId) -> u64 {
    let counts = |shape: &&Shape| {
        shape.accelerator == check.account().accelerator
            && snapshot.state.queue_of(id).name == check.account().queue
            && snapshot.ledger().counts(id)
    };
    snapshot.site(id).map(|site| &site.shape).filter(counts).map_or(0, ledger::chips)
}

/// The chips of the empty slices under these sites that are held for others of this account.
fn held_empty(check: &QuotaCheck, reach: &Reach, sites: &[Placement]) -> u64 {
    let snapshot = reach.snapshot;
    let hosts = sites.iter().flat_map(|it| &it.site.hosts);
    let holds = hosts.filter_map(|host| snapshot.kept_slices().of_host(host));
    let own = holds.filter(|hold| {
        Some(&hold.unit) != reach.rights.unit.as_ref()
            && snapshot.state.account(hold.unit.namespace(), &hold.site.shape.accelerator)
                == *check.account()
    });
    let own: BTreeSet<_> =
        own.map(|it| (it.site.hosts.first(), ledger::chips(&it.site.shape))).collect();
    own.into_iter().map(|(_, chips)| chips).sum()
}
