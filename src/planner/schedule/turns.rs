//! The order in which a pass serves the entries of several queues.
//!
//! Each queue's entries keep their order. Those that are owed their slices have a turn ahead of all
//! others. After them, the queue with the least recent use for its weight goes first.

use std::time::Duration;

use ahash::HashMap;

use super::{
    queue::{self, Entry},
    rights::{self, rights},
    sharing::Terms,
    snapshot::Snapshot,
};
use crate::{
    model::approximate,
    planner::state::{Account, MEMORY, Round, State},
};

/// An entry counts against the later ones of its queue as if it had run this long. Otherwise the
/// queue that is least behind would get all of a fleet that comes free at once.
const ADVANCE: Duration = Duration::from_mins(10);

/// The turns of one pass. An entry may have two.
pub(crate) fn turns(state: &State) -> Vec<Entry> {
    let (entries, inventory) = (queue::entries(state), &state.inventory);
    if inventory.queues.is_empty() && !inventory.reservations.values().any(|it| it.lends) {
        return entries;
    }
    let snapshot = Snapshot::of(state);
    let mut ahead = HashMap::<Account, u64>::default();
    // The chips of each queue's first starving entry that is not owed them.
    let mut starved = HashMap::<Account, u64>::default();
    let weigh = |mut entry: Entry| {
        let rights = rights(&snapshot, &entry);
        let terms = rights::terms(&snapshot, &entry, &rights);
        let usage = terms.first().map_or(0.0, |terms| {
            let ahead = ahead.entry(terms.account().clone()).or_default();
            let advance = approximate(*ahead) * ADVANCE.div_duration_f64(MEMORY);
            *ahead = ahead.saturating_add(terms.need());
            (state.recent_use.of(terms.account()) + advance)
                / f64::from(inventory.queues.named(&terms.account().queue).weight)
        });
        let has_recall = rights.recall.is_some();
        let crowds_out = |it: &Terms| {
            starved.get(it.account()).is_some_and(|&chips| !it.fits_limit_beside(chips))
        };
        if has_recall || terms.iter().any(|it| it.is_guaranteed() && !crowds_out(it)) {
            entry.round = if entry.goes_last(state) { Round::Open } else { Round::Again };
        } else if let Some(terms) = terms.first().filter(|it| it.limit() >= Some(it.need()))
            && entry.is_starving(state)
        {
            starved.entry(terms.account().clone()).or_insert(terms.need());
        }
        (usage, has_recall, entry)
    };
    let mut weighed: Vec<_> = entries.into_iter().map(weigh).collect();
    weighed.sort_by(|(a, _, first), (b, _, second)| {
        first.goes_last(state).cmp(&second.goes_last(state)).then(a.total_cmp(b))
    });

    let mut owed: Vec<_> = weighed.iter().filter(|(.., it)| it.round == Round::Again).collect();
    owed.sort_by_key(|(_, has_recall, _)| !has_recall);
    let first = owed.into_iter().map(|(.., entry)| entry.in_round(Round::Owed));
    let mut turns: Vec<_> = first.collect();
    turns.extend(weighed.into_iter().map(|(.., entry)| entry));
    turns
}
