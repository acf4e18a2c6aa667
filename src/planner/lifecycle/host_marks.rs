//! The node annotation that lets a hold outlast its decider. Tenants can't write to nodes.
//!
//! The first host of a slice carries it. A multi-host gang gets one as soon as it runs whole, since
//! its pods can all go while no decider is up. Every later release must read the format:
//!
//! ```json
//! {"version":1,"workload":"team/UID","unit":0,"uid":"UID","priority":0,"since":1798272000000,
//!  "held":1798272060000,"purpose":"restart","until":1798279200000,"accelerator":"tpu-v6e-slice",
//!  "topology":"4x4","chipsPerHost":4,"slice":{"pool":"pool-a"}}
//! ```
//!
//! Times are in milliseconds. `until` is absent while the gang runs. `leaves` is added under a `max-run`,
//! and `place` where there are queues. `purpose` is `restart`, `move` or `start`. A move has `from`,
//! the first host of the slice that it leaves.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use serde::{Deserialize, Serialize};

use super::{record::StoredPlacement, restart};
use crate::{
    model::{Host, Name, Time, WorkloadKey},
    planner::{
        Action, Outbox,
        gang_id::GangId,
        schedule::Snapshot,
        state::{Claim, ClaimState, Departure, Hold, Purpose, State, Tenure},
    },
};

const VERSION: u32 = 1;
/// How long a move waits for its mark. We may lack the right to write it.
const PATIENCE: Duration = Duration::from_secs(5);

#[derive(Serialize, Deserialize)]
struct Mark {
    version: u32,
    workload: Name,
    #[serde(rename = "unit")]
    index: u32,
    uid: Name,
    priority: i32,
    /// The workload's age in the queue.
    since: Option<i64>,
    /// Since when it has had its slices.
    held: Option<i64>,
    /// Its place in its queue's list.
    #[serde(skip_serializing_if = "Option::is_none")]
    place: Option<i64>,
    /// When its run limit and grace period end.
    #[serde(skip_serializing_if = "Option::is_none")]
    leaves: Option<i64>,
    purpose: Purpose,
    #[serde(skip_serializing_if = "Option::is_none")]
    until: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    from: Option<Name>,
    #[serde(flatten)]
    placement: StoredPlacement,
}

fn text(state: &State, hold: &Hold, created: Option<Time>, until: Option<Time>) -> Option<Name> {
    let since = state.requeues.get(Some(&hold.workload_key)).since().or(created);
    let mark = Mark {
        version: VERSION,
        workload: hold.workload_key.workload.clone(),
        index: hold.workload_key.index,
        uid: hold.uid.clone(),
        priority: hold.priority,
        since: since.map(|time| time.0),
        held: Some(hold.tenure.since.0),
        place: (!state.inventory.queues.is_empty()).then_some(hold.tenure.place.0),
        leaves: hold.leaves_at.map(|time| time.0),
        purpose: hold.purpose,
        until: until.map(|time| time.0),
        from: hold.departure.as_ref().map(|it| it.host.clone()),
        placement: (&hold.placement).into(),
    };
    serde_json::to_string(&mark).ok().map(Into::into)
}

/// The UID of the workload that a claim's first host should name.
fn owner<'a>(state: &'a State, id: &GangId, claim: &Claim) -> Option<&'a Name> {
    let is_due = claim.placement().hosts.len() > 1 && !state.policy.restart_grace.is_zero();
    let workload_key = state.gangs.group(&id.group).filter(|_| is_due)?.workload_key()?;
    Some(&state.inventory.workload(workload_key)?.id.uid)
}

/// Asks for the marks that are missing or outdated, and for the removal of all others.
pub(crate) fn mark_hosts(state: &State, outbox: &mut Outbox) {
    let mark_of = |name: &Name| state.inventory.host(name)?.kept_for.as_ref();
    let mut changes: BTreeMap<&Name, Option<Name>> = BTreeMap::new();
    for Host { name, kept_for, .. } in state.inventory.marked_hosts() {
        let claim = state.claims.claimant(name).and_then(|id| Some((id, state.claims.get(id)?)));
        let uid = claim.and_then(|(id, claim)| owner(state, id, claim));
        if !uid.zip(kept_for.as_ref()).is_some_and(|(uid, mark)| mark.contains(&**uid)) {
            changes.insert(name, None);
        }
    }
    for (id, claim) in state.claims.iter().filter(|(_, it)| it.state() == ClaimState::Running) {
        let Some((uid, host)) = owner(state, id, claim).zip(claim.placement().hosts.first()) else {
            continue;
        };
        if !mark_of(host).is_some_and(|mark| mark.contains(&**uid) && !mark.contains(r#""until""#))
            && let Some(pod) = state.gangs.representative(id)
            && let Some(hold) = state.new_hold(
                id,
                pod,
                claim.placement().clone(),
                Purpose::Restart,
                state.policy.restart_grace,
            )
        {
            changes.insert(host, text(state, &hold, Some(pod.created), None));
        }
    }
    for hold in state.set_aside.holds().iter() {
        let record = text(state, hold, None, Some(state.clock.time_at(hold.until)));
        changes.extend(hold.placement.hosts.first().map(|host| (host, record)));
    }
    for (host, record) in
        changes.into_iter().filter(|(host, record)| mark_of(host) != record.as_ref())
    {
        outbox.actions.push(Action::MarkHost { host: host.clone(), record });
    }
}

/// Asks for the mark of a move's destination. True once the move need not wait for that.
pub(super) fn record_destination(state: &State, outbox: &mut Outbox, hold: &Hold) -> bool {
    let host = hold.placement.hosts.first().and_then(|name| state.inventory.host(name));
    let Some((host, departure)) = host.zip(hold.departure.as_ref()) else { return true };
    let record = text(state, hold, None, Some(state.clock.time_at(hold.until)));
    if host.kept_for == record {
        return true;
    }
    outbox.actions.push(Action::MarkHost { host: host.name.clone(), record });
    state.clock.has_reached(departure.since + PATIENCE)
}

fn marks(state: &State) -> Vec<Mark> {
    let read = |host: &Host| serde_json::from_str::<Mark>(host.kept_for.as_ref()?).ok();
    state.inventory.marked_hosts().filter_map(read).filter(|mark| mark.version == VERSION).collect()
}

/// The workloads that an earlier decider was holding empty slices for.
pub(crate) fn workloads_with_holds(state: &State) -> BTreeSet<WorkloadKey> {
    let holds = marks(state).into_iter().filter(|mark| mark.until.is_some());
    holds.map(|mark| WorkloadKey { workload: mark.workload, index: mark.index }).collect()
}

/// Keeps the slices that an earlier decider marked, unless they have found another use. Returns the
/// places of the gangs that have returned to theirs.
pub(crate) fn restore_holds(state: &mut State) -> Vec<(GangId, Time)> {
    let mut places = Vec::new();
    for mark in marks(state) {
        let Mark { uid, priority, purpose, .. } = mark;
        let workload_key = WorkloadKey { workload: mark.workload, index: mark.index };
        let Some(placement) = mark.placement.find(&state.inventory) else { continue };
        let grace = state.policy.restart_grace;
        let until = state.clock.uptime_at(mark.until.map_or(state.clock.now() + grace, Time));
        let held_since = mark.held.map_or(state.clock.now(), Time);
        let leaves_at = mark.leaves.map(Time);
        let tenure = Tenure { since: held_since, place: mark.place.map_or(held_since, Time) };
        state.places.note_earlier(tenure.place);
        let departure = mark.from.map(|host| Departure { host, since: state.clock.uptime() });
        let hold = Hold {
            workload_key,
            uid,
            placement,
            purpose,
            priority,
            tenure,
            leaves_at,
            until,
            departure,
            last_pod: None,
        };
        let holder = hold.placement.hosts.first().and_then(|host| state.claims.claimant(host));
        if let Some(id) = holder
            .filter(|id| state.gangs.workload_key(&id.group) == Some(&hold.workload_key))
            .cloned()
        {
            state.claims.update(&id, |claim| claim.backdate(held_since));
            // It has only just come back, and its pods have no record of its place yet.
            if mark.until.is_some() {
                places.push((id, tenure.place));
            }
        }
        let snapshot = Snapshot::of(state);
        let is_vacant = hold.placement.hosts.iter().all(|host| snapshot.is_vacant(host));
        if state.inventory.workload(&hold.workload_key).is_some_and(|it| it.id.uid == hold.uid)
            && let Some(since) = mark.since
        {
            state.requeues.entry(&hold.workload_key).keep_age(Time(since));
        }
        if !restart::is_expected(state, &hold) || state.clock.has_reached(until) {
            continue;
        }
        if is_vacant || purpose == Purpose::Start {
            state.set_aside.insert_hold(hold);
        }
    }
    places
}
