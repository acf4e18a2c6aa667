//! What a drain will do to those that are on its hosts.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use serde::Serialize;

use super::{Title, advice::why_not_ours};
use crate::{
    model::{Name, Time},
    planner::{
        MoveReason,
        gang_id::GangId,
        lifecycle::{drain_stop, refusal_to_move},
        schedule::{Snapshot, destinations},
    },
};

/// A gang on a host that is being drained, or a workload that something else has placed there.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Evacuee {
    #[serde(flatten)]
    pub title: Title,
    pub slice: Option<String>,
    #[serde(flatten)]
    pub fate: Fate,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(tag = "fate", rename_all = "lowercase")]
pub enum Fate {
    /// It is terminating, or its run limit ends in time.
    Ends,
    /// It is stopped then, and this slice is free for it now.
    Moves { at: Time, to: String },
    /// It is stopped then, and no slice is free for it now.
    Requeues { at: Time },
    /// It can't be stopped gently, so it is left alone.
    Stays { reason: String },
}

pub(super) fn evacuees(snapshot: &Snapshot, hosts: &[Name]) -> Vec<Evacuee> {
    let state = snapshot.state;
    let pods = hosts.iter().flat_map(|host| state.inventory.occupants(host));
    let (mut gangs, mut others) = (BTreeSet::new(), BTreeMap::new());
    for pod in pods.filter_map(|pod| state.inventory.worker(&pod.uid)) {
        match state.gangs.of_pod(&pod.uid) {
            Some(id) => _ = gangs.insert(id),
            None => _ = others.insert(Title::of(pod), why_not_ours(state, pod)),
        }
    }
    let stop = |id: &GangId| {
        let (_, at) = drain_stop(state, id).ok_or(Fate::Ends)?;
        match refusal_to_move(state, id, MoveReason::Drain) {
            Some(refusal) => Err(Fate::Stays { reason: refusal.to_string() }),
            None => Ok(at.max(state.clock.now())),
        }
    };
    let stops: Vec<_> = gangs.into_iter().map(|id| (id, stop(id))).collect();
    let stopped = stops.iter().filter(|(_, stop)| stop.is_ok()).map(|(id, _)| *id);
    let mut free: BTreeMap<_, _> = destinations(snapshot, stopped, &mut HashSet::new()).collect();
    let ours = stops.into_iter().filter_map(|(id, stop)| {
        let slice = state.claims.placement(id);
        let held = slice.and_then(|from| state.destination(id, from));
        let to = held.map(|hold| hold.placement.clone()).or(free.remove(id).flatten());
        let fate = match (stop, to) {
            (Err(fate), _) => fate,
            (Ok(at), Some(to)) => Fate::Moves { at, to: to.id.to_string() },
            (Ok(at), None) => Fate::Requeues { at },
        };
        let title = Title::of(state.gangs.representative(id)?);
        Some(Evacuee { title, slice: slice.map(|it| it.id.to_string()), fate })
    });
    let others = others.into_iter().map(|(title, reason)| Evacuee {
        title,
        slice: None,
        fate: Fate::Stays { reason },
    });
    let mut all: Vec<_> = ours.chain(others).collect();
    all.sort();
    all
}
