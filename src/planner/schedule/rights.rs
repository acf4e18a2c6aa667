//! What an entry may have beyond what anyone may, and what its queue would be charged.

use std::{collections::BTreeMap, time::Duration};

use super::{
    ledger::{self, Stake},
    parts,
    queue::Entry,
    reservations,
    sharing::Terms,
    snapshot::{Rights, Snapshot},
};
use crate::{
    model::{Name, StatedShape},
    planner::{
        Site, Wait, site,
        state::{Group, LANDING_WINDOW, State},
    },
};

pub(crate) fn rights(snapshot: &Snapshot, entry: &Entry) -> Rights {
    let (state, lead) = (snapshot.state, &entry.lead);
    // The run limit starts at the first binding, and the pods get their grace period after it.
    let margin: Duration =
        LANDING_WINDOW + entry.pods().map(|it| it.grace).max().unwrap_or_default();
    let mut rights = Rights {
        group: Some(entry.group.clone()),
        unit: lead.origin.unit.clone(),
        buyer: state.buyer(&entry.head, lead),
        leaves_at: state.run_end(&entry.head, lead).map(|end| end + margin),
        stake: stake(snapshot, entry),
        relieves_idlers: !state.claims.never_whole().is_empty()
            && entry.gangs.iter().all(|id| state.gangs.get(id).is_full()),
        ..Rights::default()
    };
    reservations::add_rights(snapshot, entry, &mut rights);
    rights
}

/// The accelerator and the chips of a slice, where both are stated.
fn size(stated: &StatedShape) -> Option<(&Name, u64)> {
    Some((stated.accelerator.as_ref()?, stated.topology?.chips().into()))
}

fn stake(snapshot: &Snapshot, entry: &Entry) -> Option<Stake> {
    let queues = Some(&snapshot.state.inventory.queues).filter(|it| !it.is_empty())?;
    let mut stake = Stake {
        queue: queues.of(&entry.lead.namespace).name.clone(),
        chips: BTreeMap::new(),
        unsized_slices: 0,
        own: BTreeMap::new(),
    };
    let others = parts::others(snapshot, entry).into_iter().map(|part| (&part.pod, part.slices));
    let needs: Vec<_> = others.chain([(&entry.lead, entry.gangs.len())]).collect();
    for &(pod, slices) in &needs {
        let (sum, each) = match size(&pod.demand.shape) {
            Some((accelerator, chips)) => {
                (stake.chips.entry(accelerator.clone()).or_default(), chips)
            }
            None => (&mut stake.unsized_slices, 1),
        };
        *sum = sum.saturating_add(each.saturating_mul(slices as u64));
    }
    let kept = entry.lead.origin.unit.iter().flat_map(|unit| snapshot.kept_slices().of_unit(unit));
    let claimed = entry.gangs.iter().filter_map(|id| snapshot.site(id));
    // The others are kept for parts that are yet to come.
    let is_for_it =
        |site: &&Site| needs.iter().any(|(pod, _)| pod.demand.shape.admits(&site.shape));
    for site in kept.map(|kept| &kept.site).filter(is_for_it).chain(claimed) {
        *stake.own.entry(site.shape.accelerator.clone()).or_default() += ledger::chips(&site.shape);
    }
    Some(stake)
}

/// The terms for each size of slice that an entry could have, best first. Without queues, none.
pub(super) fn terms<'a>(snapshot: &'a Snapshot, entry: &Entry, rights: &Rights) -> Vec<Terms<'a>> {
    let (State { gangs, inventory, .. }, shape) = (snapshot.state, &entry.lead.demand.shape);
    let Some(stake) = rights.stake.as_ref() else { return Vec::new() };
    if let Some((accelerator, chips)) = size(shape) {
        return vec![Terms::new(snapshot, stake, accelerator, chips)];
    }
    let pods = gangs.group(&entry.group).map_or(1, Group::size);
    let mut shapes = site::shapes(inventory, shape, pods);
    if shapes.iter().any(|shape| shape.hosts() == pods) {
        shapes.retain(|shape| shape.hosts() == pods);
    }
    shapes.iter().map(|shape| Terms::for_shape(snapshot, stake, shape)).collect()
}

/// Whether an entry fits in its queue's guarantee, or has a reservation that lends.
pub(super) fn is_owed(snapshot: &Snapshot, entry: &Entry, rights: &Rights) -> bool {
    rights.recall.is_some() || terms(snapshot, entry, rights).iter().any(Terms::is_guaranteed)
}

/// The reason to wait, if its queue has no room for the entry wherever it went.
pub(super) fn limit_reached(snapshot: &Snapshot, entry: &Entry, rights: &Rights) -> Option<Wait> {
    let (stake, own) = (rights.stake.as_ref()?, terms(snapshot, entry, rights));
    let is_barred = |terms: &Terms| terms.overshoot() > 0;
    let of_parts =
        stake.chips.keys().map(|accelerator| Terms::new(snapshot, stake, accelerator, 0));
    let all_barred = own.iter().all(is_barred);
    let barred = own.into_iter().filter(|_| all_barred).chain(of_parts).find(is_barred)?;
    let limit = Wait::Limit { queue: stake.queue.clone(), chips: barred.limit()? };
    Some(if barred.fits_limit_beside(0) { Wait::Kept } else { limit })
}

/// An entry's queue, the chips that it needs and the limit, if that is too low for it alone.
pub(crate) fn limit_too_low(snapshot: &Snapshot, entry: &Entry) -> Option<(Name, u64, u64)> {
    let excess = |terms: &Terms| {
        let limit = terms.limit().filter(|&limit| limit < terms.need())?;
        Some((terms.account().queue.clone(), terms.need(), limit))
    };
    let all = terms(snapshot, entry, &rights(snapshot, entry));
    all.iter().map(excess).collect::<Option<Vec<_>>>()?.into_iter().next()
}
