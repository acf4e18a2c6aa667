//! Which parts are guaranteed, and which borrow.
//!
//! Each queue lists its parts by their places. Those at the head of the list that together fit in
//! the guarantee are guaranteed. The list stops at the first that doesn't fit, and that one and all
//! after it are borrowers. A notebook that starts beside a pretraining run is therefore the
//! borrower, however small it is, and the run stays safe.
//!
//! What we may not stop heads the list. What counts against a reservation is not on it.

use std::collections::{BTreeMap, hash_map::Entry};

use ahash::{HashMap, HashSet};

use super::ledger::{Ledger, chips};
use crate::{
    model::{Name, Shape, Time, WorkloadKey},
    planner::{
        StopCause,
        gang_id::GangId,
        state::{Account, Hold, State},
    },
};

/// The place of what we may not stop.
const HEAD: Time = Time(i64::MIN);

/// Something that has a place on a list.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Listed {
    /// It has a claim, or waits.
    Gang(GangId),
    /// An empty slice that is held, by its first host.
    Hold(Name),
    /// The nth absentee of a workload.
    Absentee(WorkloadKey, usize),
    /// The pods that something else has placed.
    Unplaced,
}

/// What is guaranteed, or borrows, as one.
#[derive(Clone, Debug)]
pub(super) struct ListedPart {
    pub(super) members: Vec<Listed>,
    pub(super) place: Time,
    pub(super) chips: u64,
    pub(super) priority: i32,
    /// False if it only waits, or is expected back.
    has_slice: bool,
}

/// The head of one account's list.
#[derive(Clone, Debug, Default)]
pub(super) struct List {
    pub(super) guaranteed: Vec<ListedPart>,
    /// What those leave of the guarantee.
    pub(super) room: u64,
    pub(super) has_borrower: bool,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Guarantees {
    /// For each account that has a guarantee.
    lists: BTreeMap<Account, List>,
    guaranteed: HashSet<Listed>,
}

/// The claims as some snapshot has them.
pub(super) struct Claims<'a> {
    /// Those that belong on a list, each with its place.
    pub(super) listed: Vec<(&'a GangId, &'a Shape, Time)>,
    pub(super) contains: &'a dyn Fn(&GangId) -> bool,
}

#[derive(PartialEq, Eq, PartialOrd, Ord, Hash)]
enum PartKey<'a> {
    Workload(&'a WorkloadKey),
    Alone(Listed),
}

/// The parts of every account that has a guarantee, in no order yet.
struct Parts<'a>(HashMap<Account, HashMap<PartKey<'a>, ListedPart>>);

impl<'a> Parts<'a> {
    /// `whole` is the workload that the one member of `part` stops with, if any.
    fn add(&mut self, account: &Account, whole: Option<&'a WorkloadKey>, part: ListedPart) {
        let Some((parts, member)) = self.0.get_mut(account).zip(part.members.first()) else {
            return;
        };
        let key = whole.map_or_else(|| PartKey::Alone(member.clone()), PartKey::Workload);
        let sum = match parts.entry(key) {
            Entry::Vacant(slot) => {
                slot.insert(part);
                return;
            }
            Entry::Occupied(slot) => slot.into_mut(),
        };
        sum.members.extend(part.members);
        sum.chips = sum.chips.saturating_add(part.chips);
        sum.place = sum.place.min(part.place);
        sum.priority = sum.priority.max(part.priority);
        sum.has_slice |= part.has_slice;
    }

    fn add_gangs(&mut self, state: &'a State, claims: &Claims<'a>) {
        let holders = claims
            .listed
            .iter()
            .map(|&(id, shape, place)| (id, &shape.accelerator, chips(shape), place, true));
        let waiters = state.places.waiters().filter(|(id, _)| !(claims.contains)(id));
        let waiters =
            waiters.map(|(id, it)| (id, &it.account.accelerator, it.chips, it.place, false));
        for (id, accelerator, chips, place, has_slice) in holders.chain(waiters) {
            let Some(pod) = state.gangs.representative(id) else { continue };
            let account = state.account(&pod.namespace, accelerator);
            if !self.0.contains_key(&account) {
                continue;
            }
            let is_fixed = has_slice && state.inventory.is_admitted(pod);
            let part = ListedPart {
                members: vec![Listed::Gang(id.clone())],
                place: if is_fixed { HEAD } else { place },
                priority: if is_fixed { i32::MAX } else { pod.priority },
                chips,
                has_slice,
            };
            self.add(&account, state.stops_with(id, StopCause::Preempted), part);
        }
    }

    fn add_absent(&mut self, state: &'a State, holds: impl Iterator<Item = &'a Hold>) {
        let holds = holds.filter_map(|hold| {
            let member = Listed::Hold(hold.placement.hosts.first()?.clone());
            Some((
                &hold.workload_key,
                &hold.placement.shape,
                member,
                hold.tenure.place,
                hold.priority,
                true,
            ))
        });
        let absentees = state.places.absentees().map(|(workload_key, nth, it)| {
            (
                workload_key,
                &it.shape,
                Listed::Absentee(workload_key.clone(), nth),
                it.tenure.place,
                it.priority,
                false,
            )
        });
        for (workload_key, shape, member, place, priority, has_slice) in holds.chain(absentees) {
            let part = ListedPart {
                members: vec![member],
                place,
                chips: chips(shape),
                priority,
                has_slice,
            };
            let account = state.account(workload_key.namespace(), &shape.accelerator);
            self.add(&account, state.is_one_part(workload_key).then_some(workload_key), part);
        }
    }
}

/// An elastic replica stops with the replicas that its job needs, so it can't be safer than they are.
fn put_behind_required_replicas(state: &State, parts: &mut [(PartKey, ListedPart)]) {
    let mut required = BTreeMap::new();
    for (key, part) in &*parts {
        if let PartKey::Workload(workload_key) = key {
            required.insert(*workload_key, part.place);
        }
    }
    for (key, part) in parts.iter_mut().filter(|_| !required.is_empty()) {
        if let PartKey::Alone(Listed::Gang(id)) = key
            && let Some(&place) = state
                .gangs
                .workload_key(&id.group)
                .and_then(|workload_key| required.get(workload_key))
        {
            part.place = part.place.max(place);
        }
    }
}

/// The accounts that have a guarantee, each with its chips.
pub(super) fn guarantees(state: &State) -> impl Iterator<Item = (Account, u64)> {
    state.inventory.queues.iter().flat_map(|queue| {
        let quotas = queue.quotas.iter().filter(|(_, quota)| quota.guaranteed > 0);
        quotas.map(|(accelerator, quota)| {
            (
                Account { queue: queue.name.clone(), accelerator: accelerator.clone() },
                quota.guaranteed,
            )
        })
    })
}

impl Guarantees {
    pub(super) fn new<'a>(
        state: &'a State,
        claims: &Claims<'a>,
        holds: impl Iterator<Item = &'a Hold>,
        ledger: &Ledger,
    ) -> Self {
        let mut parts = Parts(guarantees(state).map(|(it, _)| (it, HashMap::default())).collect());
        let mut all = Self::default();
        all.guaranteed.reserve(claims.listed.len());

        parts.add_gangs(state, claims);
        parts.add_absent(state, holds);
        for (account, room) in guarantees(state) {
            let unplaced = ListedPart {
                members: vec![Listed::Unplaced],
                place: HEAD,
                chips: ledger.of(&account).unplaced,
                priority: i32::MAX,
                has_slice: true,
            };
            parts.add(&account, None, unplaced);
            let mut parts = Vec::from_iter(parts.0.remove(&account).unwrap_or_default());
            put_behind_required_replicas(state, &mut parts);
            parts.sort_unstable_by(|(a, first), (b, second)| {
                (first.place, a).cmp(&(second.place, b))
            });
            let list = List::new(parts.into_iter().map(|(_, part)| part), room);
            all.guaranteed.extend(list.guaranteed.iter().flat_map(|it| &it.members).cloned());
            all.lists.insert(account, list);
        }
        all
    }

    pub(crate) fn covers(&self, member: &Listed) -> bool {
        self.guaranteed.contains(member)
    }

    pub(crate) fn covers_gang(&self, id: &GangId) -> bool {
        !self.guaranteed.is_empty() && self.covers(&Listed::Gang(id.clone()))
    }

    pub(super) fn covers_hold(&self, hold: &Hold) -> bool {
        hold.placement.hosts.first().is_some_and(|host| self.covers(&Listed::Hold(host.clone())))
    }

    /// In no order.
    pub(crate) fn gangs(&self) -> impl Iterator<Item = &GangId> {
        self.guaranteed
            .iter()
            .filter_map(|it| if let Listed::Gang(id) = it { Some(id) } else { None })
    }

    pub(super) fn lists(&self) -> &BTreeMap<Account, List> {
        &self.lists
    }

    /// By queue, the priority above which a new part could become guaranteed. A queue that has no
    /// such priority is left out.
    pub(crate) fn open_above(&self) -> HashMap<Name, Option<i32>> {
        let mut bars = HashMap::<Name, Option<i32>>::default();
        for (account, list) in &self.lists {
            let lowest = || list.guaranteed.iter().map(|it| Some(it.priority)).min();
            let bar = if list.room > 0 && !list.has_borrower { Some(None) } else { lowest() };
            if let Some(bar) = bar {
                bars.entry(account.queue.clone())
                    .and_modify(|it| *it = bar.min(*it))
                    .or_insert(bar);
            }
        }
        bars
    }
}

impl List {
    /// `parts` are in the order of their places.
    fn new(parts: impl Iterator<Item = ListedPart>, guarantee: u64) -> Self {
        let mut list = Self { room: guarantee, ..Self::default() };
        for part in parts {
            match list.room.checked_sub(part.chips) {
                Some(room) => {
                    list.room = room;
                    list.guaranteed.push(part);
                }
                // What has no slice borrows nothing, and must not keep others from their guarantee.
                None if !part.has_slice => {}
                None => {
                    list.has_borrower = true;
                    break;
                }
            }
        }
        list
    }
}
