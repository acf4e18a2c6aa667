//! The queues' recent use, on one node, so that it outlasts its decider.
//!
//! Every later release must read the format. The time is in milliseconds.
//!
//! ```json
//! {"version":1,"at":1798272000000,"chips":{"research":{"tpu-v6e-slice":212.5}}}
//! ```

use std::{collections::BTreeMap, time::Duration};

use serde::{Deserialize, Serialize};

use crate::{
    model::{Host, Name, Time, approximate, names::kinds},
    planner::{
        Action, Outbox,
        schedule::Snapshot,
        state::{Account, RecentUse, State},
    },
};

const VERSION: u32 = 1;
/// A new decider takes what is held then to have been held since the last record.
const INTERVAL: Duration = Duration::from_mins(1);

#[derive(Serialize, Deserialize)]
struct Record {
    version: u32,
    at: i64,
    /// By queue and accelerator.
    chips: BTreeMap<Name, BTreeMap<Name, f64>>,
}

fn read(host: &Host) -> Option<Record> {
    serde_json::from_str(host.recent_use.as_ref()?).ok().filter(|it: &Record| it.version == VERSION)
}

fn text(state: &State) -> Option<Name> {
    let mut chips = BTreeMap::<_, BTreeMap<_, _>>::new();
    for (Account { queue, accelerator }, average) in state.recent_use.iter() {
        chips.entry(queue.clone()).or_default().insert(accelerator.clone(), average);
    }
    let record = Record { version: VERSION, at: state.clock.now().0, chips };
    serde_json::to_string(&record).ok().map(Into::into)
}

/// Counts what the queues hold towards their recent use.
pub(crate) fn accrue_use(state: &mut State) {
    if !state.inventory.queues.is_empty() {
        let ledger = Snapshot::of(state).ledger();
        let held = ledger.iter().map(|(account, it)| (account.clone(), approximate(it.held)));
        state.recent_use.advance(held, state.clock.now());
    }
}

/// Asks for one recent record while there are queues, and for no other.
pub(crate) fn record_use(state: &State, outbox: &mut Outbox) {
    let inventory = &state.inventory;
    if inventory.is_unsynced(kinds::QUEUES) && inventory.queues.is_empty() {
        return;
    }
    let mut write = |host: &Host, record| {
        outbox.actions.push(Action::RecordUse { host: host.name.clone(), record });
    };
    let mut carriers = inventory.marked_hosts().filter(|host| host.recent_use.is_some());
    let any_host = || inventory.hosts().min_by_key(|host| (host.chips > 0, &host.name));
    if !inventory.queues.is_empty()
        && let Some(host) = carriers.next().or_else(any_host)
        && read(host).is_none_or(|record| Time(record.at) + INTERVAL <= state.clock.now())
    {
        write(host, text(state));
    }
    carriers.for_each(|host| write(host, None));
}

/// Takes up what an earlier decider recorded.
pub(crate) fn recall_use(state: &mut State) {
    let newest = state.inventory.marked_hosts().filter_map(read).max_by_key(|record| record.at);
    let Some(Record { at, chips, .. }) = newest else { return };
    let accounts = chips.into_iter().flat_map(|(queue, averages)| {
        let account = move |accelerator| Account { queue: queue.clone(), accelerator };
        averages.into_iter().map(move |(accelerator, average)| (account(accelerator), average))
    });
    state.recent_use = RecentUse::new(accounts.collect(), Time(at));
}
