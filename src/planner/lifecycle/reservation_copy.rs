//! A copy of the reservations on one node, for a new decider that can't list them.
//!
//! Every later release must read the format. Times are in milliseconds.
//!
//! ```json
//! {"version":1,"reservations":[{"name":"launch","created":1798272000000,
//!  "accelerator":"tpu-v6e-slice","topology":"4x4","chipsPerHost":null,"count":2,
//!  "namespaces":["team"],"start":1798272000000,"end":1798279200000,"lends":false,
//!  "cpu":null,"memory":null}]}
//! ```

use serde::{Deserialize, Serialize};

use crate::{
    model::{Host, Name, Reservation, StatedShape, Time, Topology, names::kinds},
    planner::{Action, Outbox, state::State},
};

const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Record {
    version: u32,
    reservations: Vec<Stored>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Stored {
    name: Name,
    created: i64,
    accelerator: Option<Name>,
    topology: Option<Topology>,
    chips_per_host: Option<u32>,
    count: usize,
    namespaces: Vec<Name>,
    start: i64,
    end: i64,
    #[serde(default)]
    lends: bool,
    cpu: Option<u64>,
    memory: Option<u64>,
}

impl From<&Reservation> for Stored {
    fn from(it: &Reservation) -> Self {
        let StatedShape { accelerator, topology, chips_per_host } = it.shape.clone();
        Self {
            name: it.name.clone(),
            created: it.created.0,
            accelerator,
            topology,
            chips_per_host,
            count: it.count,
            namespaces: it.namespaces.clone(),
            start: it.start.0,
            end: it.end.0,
            lends: it.lends,
            cpu: it.cpu,
            memory: it.memory,
        }
    }
}

impl From<Stored> for Reservation {
    fn from(it: Stored) -> Self {
        let Stored { accelerator, topology, chips_per_host, .. } = it;
        Self {
            name: it.name,
            created: Time(it.created),
            shape: StatedShape { accelerator, topology, chips_per_host },
            count: it.count,
            namespaces: it.namespaces,
            start: Time(it.start),
            end: Time(it.end),
            lends: it.lends,
            cpu: it.cpu,
            memory: it.memory,
            reported: None,
        }
    }
}

/// Asks for one current copy while any reservation has yet to end, and for no other.
pub(crate) fn copy_reservations(state: &State, outbox: &mut Outbox) {
    let (inventory, now) = (&state.inventory, state.clock.now());
    let unexpired = inventory.reservations.values().filter(|it| now < it.end);
    let record = Record { version: VERSION, reservations: unexpired.map(Stored::from).collect() };
    let record = Some(record).filter(|it| !it.reservations.is_empty());
    let text: Option<Name> = record.and_then(|it| serde_json::to_string(&it).ok()).map(Into::into);
    let mut write = |host: &Host, record: Option<Name>| {
        if host.reservations != record {
            outbox.actions.push(Action::CopyReservations { host: host.name.clone(), record });
        }
    };
    let mut carriers = inventory.marked_hosts().filter(|host| host.reservations.is_some());
    let any_host = || text.as_ref().and_then(|_| inventory.hosts().min_by_key(|host| &host.name));
    if let Some(host) = carriers.next().or_else(any_host) {
        write(host, text.clone());
    }
    carriers.for_each(|host| write(host, None));
}

/// Takes up an earlier decider's copy, if the reservations themselves can't be read.
pub(crate) fn recall_reservations(state: &mut State) {
    let inventory = &mut state.inventory;
    let record = inventory.marked_hosts().find_map(|host| {
        let record: Record = serde_json::from_str(host.reservations.as_ref()?).ok()?;
        (record.version == VERSION).then_some(record)
    });
    if let Some(record) = record.filter(|_| inventory.is_unsynced(kinds::RESERVATIONS)) {
        inventory.recall_reservations(record.reservations.into_iter().map(Reservation::from));
    }
}
