//! Keeps the cluster autoscaler from removing hosts that we hold empty.
//!
//! A multi-host pool shrinks only as a whole, so one protected host keeps it. Our own annotation
//! goes with the autoscaler's, so that we never lift a protection that someone else set.

use std::{collections::BTreeMap, time::Duration};

use crate::{
    model::{Host, Name, Protection, SliceId, names::gke},
    planner::{Action, Outbox, state::State},
};

/// Most claims have a pod bound sooner than this, and are not worth two writes.
const BRIEF: Duration = Duration::from_secs(5);

pub(crate) fn protect_hosts(state: &State, outbox: &mut Outbox) {
    let inventory = &state.inventory;
    let claims = state.claims.iter().filter(|(id, claim)| {
        let is_marked = || {
            claim
                .placement()
                .as_partition()
                .present(inventory)
                .any(|it| it.protection == Protection::Ours)
        };
        claim.state().idle_since().is_some_and(|since| {
            state.is_unbound(id) && (state.clock.has_reached(since + BRIEF) || is_marked())
        })
    });
    let held =
        claims.flat_map(|(_, claim)| &claim.placement().hosts).chain(state.set_aside.hosts());
    let empty = held.filter(|host| !inventory.occupants(host).any(|pod| pod.is_bound()));

    let mut keepers: BTreeMap<&str, &Host> = BTreeMap::new();
    let order = |host: &Host| (host.protection, host.name.clone());
    for host in empty.filter_map(|name| inventory.host(name)) {
        let keeper = keepers.entry(removed_with(host)).or_insert(host);
        if order(host) < order(keeper) {
            *keeper = host;
        }
    }
    let mut set =
        |host: &Name, is_on| outbox.actions.push(Action::Protect { host: host.clone(), is_on });
    for host in keepers.values().filter(|host| host.protection == Protection::None) {
        set(&host.name, true);
    }
    for host in inventory.marked_hosts().filter(|host| host.protection == Protection::Ours) {
        if keepers.get(removed_with(host)).is_none_or(|keeper| keeper.name != host.name) {
            set(&host.name, false);
        }
    }
}

/// Names the hosts that the autoscaler removes together.
fn removed_with(host: &Host) -> &str {
    match host.wiring.as_ref().and_then(|wiring| wiring.slice.as_ref()) {
        Some((_, SliceId::Host(_))) => &host.name,
        _ => host.labels.get(gke::NODE_POOL).unwrap_or(&host.name),
    }
}
