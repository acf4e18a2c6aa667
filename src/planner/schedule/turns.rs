//! The order in which a pass serves the entries of several queues.
//!
//! 1. Entries that may take back what their reservation has lent.
//! 2. Entries that are guaranteed.
//! 3. All others.
//!
//! Within each of these, the queue that has used least lately for its weight goes first, and a
//! queue's own entries keep their order. That is all that fair share does: it preempts nobody.

use std::time::Duration;

use ahash::HashMap;

use super::{
    queue::Entry,
    rights::{self, rights},
    snapshot::{Rights, Snapshot},
};
use crate::{
    model::{Name, approximate},
    planner::state::{Account, MEMORY, State},
};

/// What a queue holds, or is about to be given, counts as if it had run this long already.
/// Otherwise the queue that is least behind would get all of a fleet that comes free at once.
const ADVANCE: Duration = Duration::from_mins(10);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Round {
    Recall,
    Guaranteed,
    Open,
    /// It has lately let a claim lapse, or had a write refused.
    Last,
}

/// `entries` are in queue order.
pub(crate) fn turns(snapshot: &Snapshot, entries: Vec<Entry>) -> Vec<Entry> {
    let (state, inventory) = (snapshot.state, &snapshot.state.inventory);
    if inventory.queues.is_empty() && !inventory.reservations.values().any(|it| it.lends) {
        return entries;
    }
    let (mut usage, mut recalled) = (Usage::of(snapshot), HashMap::default());
    let weigh = |entry: Entry| {
        let rights = rights(snapshot, &entry);
        let round = if entry.goes_last(state) {
            Round::Last
        } else if takes_back_loan(snapshot, &rights, &mut recalled) {
            Round::Recall
        } else if state.places.is_guaranteed(&entry.head) {
            Round::Guaranteed
        } else {
            Round::Open
        };
        let check = rights::quota_checks(snapshot, &entry, &rights).into_iter().next();
        let usage = check.map_or(0.0, |check| {
            let may_start = !entry.is_hopeless(state);
            usage.before(state, check.account(), if may_start { check.need() } else { 0 })
        });
        (round, usage, entry)
    };
    let mut weighed: Vec<_> = entries.into_iter().map(weigh).collect();
    weighed.sort_by(|a, b| a.0.cmp(&b.0).then(a.1.total_cmp(&b.1)));
    weighed.into_iter().map(|(.., entry)| entry).collect()
}

/// Counts an entry against its lending reservations. False once earlier entries have used them up.
fn takes_back_loan(
    snapshot: &Snapshot,
    rights: &Rights,
    recalled: &mut HashMap<Name, usize>,
) -> bool {
    let mut credits = rights.credit.iter().filter(|_| rights.recall.is_some());
    credits.any(|(name, slices)| {
        let count = snapshot.state.inventory.reservations.get(name).map_or(0, |it| it.count);
        let used = snapshot.bookings().all().get(name).map_or(0, |it| it.used);
        let earlier = recalled.entry(name.clone()).or_default();
        let has_room = used + *earlier < count;
        *earlier += slices;
        has_room
    })
}

/// The chips that count against each account while a pass is being ordered.
struct Usage {
    /// What it holds, and what its earlier entries may be given in this pass.
    chips: HashMap<Account, (u64, u64)>,
    /// By accelerator: the chips that no queue holds, which are all that a pass can give out.
    free: HashMap<Name, u64>,
}

impl Usage {
    fn of(snapshot: &Snapshot) -> Self {
        let (chips, free) = Default::default();
        let mut usage = Self { chips, free };
        let inventory = &snapshot.state.inventory;
        if inventory.queues.is_empty() {
            return usage;
        }
        for (account, holding) in snapshot.ledger().iter() {
            usage.chips.insert(account.clone(), (holding.held, 0));
            let fleet = inventory.chips(&account.accelerator);
            let free = usage.free.entry(account.accelerator.clone()).or_insert(fleet);
            *free = free.saturating_sub(holding.held);
        }
        usage
    }

    /// An account's use for its weight before its next entry, which asks for `need` chips.
    fn before(&mut self, state: &State, account: &Account, need: u64) -> f64 {
        let fleet = || state.inventory.chips(&account.accelerator);
        let free = self.free.get(&account.accelerator).copied().unwrap_or_else(fleet);
        let (held, given) = self.chips.entry(account.clone()).or_default();
        let advance = approximate(*held + *given) * ADVANCE.div_duration_f64(MEMORY);
        // A queue with a thousand entries must not fall behind for those that get nothing.
        if given.saturating_add(need) <= free {
            *given += need;
        }
        let weight = state.inventory.queues.named(&account.queue).weight;
        (state.recent_use.of(account) + advance) / f64::from(weight)
    }
}
