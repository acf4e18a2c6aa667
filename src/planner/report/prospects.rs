//! Adds to waiting gangs what takes the whole cluster to know: what really holds each back, whose
//! turn comes first, and when it will start.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use super::{
    gangs::{GangReport, GangState},
    projection::{self, Outlook},
    root_cause,
};
use crate::planner::{
    Wait,
    gang_id::GangId,
    schedule::{Entry, Snapshot},
    state::State,
};

/// The work after which gangs keep the reason that the pass gave them.
const MOST_EFFORT: usize = 500_000;

/// For a guaranteed gang that finds no borrowers to stop. A guarantee counts chips, and not slices.
pub(super) const SCATTERED: &str = "It fits in its guarantee, but work that it may not stop is spread over every \
     slice that it could have. Wait for that to end, or ask its owners to move it. To keep later \
     work from doing the same, book this shape with a TpuReservation that lends.";

/// `planned` is the cluster once the entries of `queue` have had their turns.
pub(super) fn add(
    planned: &Snapshot,
    queue: &[Entry],
    gangs: &mut [GangReport],
    sees_volumes: bool,
) {
    let state = planned.state;
    let entries: BTreeMap<_, _> = queue
        .iter()
        .enumerate()
        .flat_map(|(nth, it)| it.gangs.iter().map(move |id| (id, (nth, it))))
        .collect();
    let mut seen = HashSet::new();
    let is_first_of_its_kind = |(_, entry): &(_, &Entry)| {
        seen.insert((
            state.queue_of(&entry.head).name.clone(),
            entry.lead.demand.shape.accelerator.clone(),
        ))
    };
    let leaders: Vec<_> = queue.iter().enumerate().filter(is_first_of_its_kind).collect();
    let (mut wanted, mut causes) = (BTreeSet::new(), BTreeMap::new());
    for gang in gangs.iter_mut().filter(|gang| gang.state >= GangState::Startable) {
        let Some((&id, &(nth, entry))) = entries.get_key_value(&gang.id) else { continue };
        let find = || {
            let wait = gang.wait.as_ref().filter(|_| planned.effort() < MOST_EFFORT)?;
            root_cause::find(planned, entry, wait, sees_volumes)
        };
        let cause = causes.entry(nth).or_insert_with(find).as_ref();
        if let Some(cause) = cause {
            (gang.message, gang.advice) = (Some(cause.message.clone()), Some(cause.advice.clone()));
        } else if gang.wait == Some(Wait::Busy) && !entry.may_preempt(state) {
            gang.advice = Some("Wait for a holder to end, or add a slice.".to_owned());
        } else if matches!(gang.wait, Some(Wait::Busy | Wait::TooFew(_)))
            && state.places.is_guaranteed(id)
        {
            gang.advice = Some(SCATTERED.to_owned());
        } else if gang.wait == Some(Wait::Busy) && gang.queue.is_some() {
            let advice =
                "Wait for a holder to end, add a slice, or have the queue's guarantee raised.";
            gang.advice = Some(advice.to_owned());
        }
        if cause.is_some_and(|it| it.is_final) {
            continue;
        }
        if matches!(gang.wait, Some(Wait::Busy | Wait::TooFew(_) | Wait::Kept)) {
            gang.behind =
                behind(state, leaders.iter().take_while(|it| it.0 < nth).map(|it| it.1), entry);
        }
        if gang.state == GangState::Startable || gang.wait.as_ref().is_some_and(ends_by_itself) {
            wanted.insert(id);
        }
    }
    add_outlooks(state, gangs, &wanted);
}

/// Whether a wait can end as holders leave and time passes.
pub(super) fn ends_by_itself(wait: &Wait) -> bool {
    matches!(
        wait,
        Wait::Busy
            | Wait::TooFew(_)
            | Wait::Kept
            | Wait::Reserved(_)
            | Wait::Budget
            | Wait::Kueue
            | Wait::Limit { .. }
            | Wait::MinRun
            | Wait::Preempting
            | Wait::Restarting
    )
}

fn add_outlooks(state: &State, gangs: &mut [GangReport], wanted: &BTreeSet<&GangId>) {
    if wanted.is_empty() {
        return;
    }
    let outlooks = projection::outlooks(state.clone(), wanted);
    for gang in gangs.iter_mut().filter(|gang| wanted.contains(&gang.id)) {
        match outlooks.get(&gang.id) {
            Some(Outlook::Starts(time, hosts)) => {
                gang.expected_hosts.clone_from(hosts);
                gang.expected_start = Some(*time);
                gang.starts_in = time.since(state.clock.now());
            }
            Some(Outlook::Blocked(holder)) => gang.unlimited_holder = Some(holder.clone()),
            None => {}
        }
    }
}

/// The first other queue that has its turn before an entry, for the same accelerator, and why.
fn behind<'a>(
    state: &State,
    mut earlier: impl Iterator<Item = &'a Entry>,
    entry: &Entry,
) -> Option<String> {
    let queues = Some(&state.inventory.queues).filter(|it| !it.is_empty())?;
    let [accelerator, own] = [
        entry.lead.demand.shape.accelerator.as_ref(),
        Some(&queues.of(&entry.lead.namespace).name),
    ];
    let (other, queue) = earlier.find_map(|other| {
        let theirs = other.lead.demand.shape.accelerator.as_ref();
        let queue = &queues.of(&other.lead.namespace).name;
        (Some(queue) != own && accelerator.zip(theirs).is_none_or(|(a, b)| a == b))
            .then_some((other, queue))
    })?;
    Some(if state.places.is_guaranteed(&other.head) && !state.places.is_guaranteed(&entry.head) {
        format!("behind queue {queue}, which is below its guarantee")
    } else {
        format!("behind queue {queue}, which has used less of its share")
    })
}
