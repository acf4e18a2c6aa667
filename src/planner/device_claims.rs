//! Works out what a pod with resource claims asks for, so that the rest of the planner can treat it
//! like any other.
//!
//! A pod only names its claims, which may come before or after it. A claim for all of a host's chips
//! doesn't say how many those are, so the fleet has to.

use std::sync::Arc;

use super::{
    placement,
    state::{Reading, State},
};
use crate::model::{
    AnyPod, ChipRequest, DeviceNeeds, Inventory, Name, Origin, PodClaims, Route, Shape,
    StatedShape, Supply, Worker,
};

/// Notes a new copy of a pod, and gives it as the planner should see it.
pub(super) fn track(state: &mut State, uid: &Name, pod: Option<AnyPod>) -> Option<AnyPod> {
    let worker = pod.as_ref().and_then(AnyPod::worker);
    let Some((worker, claims)) = worker.and_then(|it| Some((it, it.claims.as_deref()?))) else {
        state.claimants.remove(uid);
        return pod;
    };
    let reading = read(state, worker, claims);
    state.claimants.insert(worker.clone(), reading.clone());
    match reading {
        Reading::Worker { chips, needs } => {
            let worker = with_devices(worker, chips, needs);
            worker.matters().then(|| AnyPod::Worker(worker.into()))
        }
        Reading::Other { .. } => (!worker.is_finished()).then(|| AnyPod::Plain(worker.pod.clone())),
    }
}

/// The watch's copy of a pod, if its claims no longer make of it what they did.
pub(super) fn outdated(state: &State, uid: &Name) -> Option<Arc<Worker>> {
    let (pod, reading) = state.claimants.get(uid)?;
    (read(state, pod, pod.claims.as_deref()?) != *reading).then(|| pod.clone())
}

/// Whether a pod was gated in case it claimed TPUs, and has turned out not to.
pub(super) fn is_gated_in_vain(state: &State, uid: &Name) -> bool {
    state.claimants.get(uid).is_some_and(|(pod, reading)| {
        *reading == Reading::Other { is_certain: true }
            && pod.route == Route::Gated
            && pod.is_live()
            && !pod.gated_by_others
    })
}

/// Whether a pod claims a number of chips that is the whole of no host that it could have.
pub(super) fn claims_part_of_a_host(inventory: &Inventory, pod: &Worker) -> bool {
    let stated = &pod.demand.shape;
    if pod.demand.devices.chips != ChipRequest::ClaimsCount {
        return false;
    }
    let shapes = of_any_size(inventory, stated, 0);
    let has = |size: fn(&u32, &u32) -> bool| {
        shapes.iter().any(|shape| size(&shape.chips_per_host, &pod.chips))
    };
    let is_likely = [1, 2].iter().any(|&pods| stated.likely_host_size(pods) == pod.chips);
    !has(u32::eq) && (has(u32::gt) || (stated.topology.is_some() && !is_likely))
}

fn read(state: &State, pod: &Worker, claims: &PodClaims) -> Reading {
    let (inventory, devices) = (&state.inventory, &state.inventory.devices);
    let has_resource = !pod.demand.devices.claims_chips();
    let (mut needs, count) = devices.needs(claims, has_resource);
    let before = state.claimants.get(&pod.uid).map(|(_, reading)| reading);
    let is_informed = |reading: &&Reading| match reading {
        Reading::Worker { needs, .. } => needs.unseen.is_none(),
        Reading::Other { is_certain } => *is_certain,
    };
    // A claim is deleted when its pod ends, and a template may be at any time.
    if let Some(before) = before.filter(is_informed)
        && needs.unseen.is_some()
        && !pod.is_waiting()
    {
        return before.clone();
    }
    if has_resource {
        // Where claims can't be read at all, the pod is placed by its chips alone.
        needs.unseen.take_if(|_| !devices.are_followed && !inventory.lacks_device_kinds());
        return Reading::Worker { chips: pod.chips, needs };
    }

    let host = pod.host().or(pod.node()).and_then(|name| inventory.host(name));
    if !needs.claims_chips() {
        let is_ours = !matches!(pod.route, Route::Scheduler(_));
        let may_take_chips = is_ours || host.is_some_and(|host| host.supply == Supply::Driver);
        if needs.unseen.is_none() || !may_take_chips {
            let is_certain = claims.sources.iter().all(|source| devices.has_claim(source));
            return Reading::Other { is_certain };
        }
        needs.chips = ChipRequest::ClaimsAll;
    }
    let chips = match (host, before) {
        // It was given an alternative to TPUs.
        (Some(host), _) if host.chips == 0 && pod.is_bound() => {
            return Reading::Other { is_certain: true };
        }
        _ if needs.chips == ChipRequest::ClaimsCount => count,
        (Some(host), _) if host.chips > 0 => host.chips,
        (_, Some(Reading::Worker { chips, .. })) if !pod.is_waiting() => *chips,
        _ => host_size(inventory, pod),
    };
    Reading::Worker { chips, needs }
}

/// The chips of the hosts that a waiting pod would go to. Some topologies come in two sizes of host,
/// and then one whose slice its workload fills exactly is preferred.
fn host_size(inventory: &Inventory, pod: &Worker) -> u32 {
    let pods = pod.origin.size.or(inventory.owner(pod).map(|owner| owner.size)).unwrap_or(0);
    let shapes = of_any_size(inventory, &pod.demand.shape, pods);
    let Some(first) = shapes.first() else { return pod.demand.shape.likely_host_size(pods) };
    if shapes.iter().all(|shape| shape.chips_per_host == first.chips_per_host) {
        return first.chips_per_host;
    }
    let would_serve = |shape: &&Shape| {
        let slices = inventory.wired().slices(shape).values();
        slices.filter_map(|hosts| inventory.host(hosts.first()?)).any(|host| {
            host.supply == Supply::Driver
                && pod.demand.selects(&host.name, |key| host.labels.get(key))
        })
    };
    shapes.iter().find(would_serve).unwrap_or(first).chips_per_host
}

fn of_any_size(inventory: &Inventory, stated: &StatedShape, pods: usize) -> Vec<Shape> {
    placement::shapes(inventory, &StatedShape { chips_per_host: None, ..stated.clone() }, pods)
}

fn with_devices(pod: &Worker, chips: u32, needs: DeviceNeeds) -> Worker {
    let mut pod = pod.clone();
    pod.demand.devices = needs;
    if pod.demand.devices.claims_chips() {
        Arc::make_mut(&mut pod.pod).chips = chips;
        pod.demand.shape.chips_per_host = Some(chips);
        if let (Some(origin), Some(1)) = (pod.origin_alone.take(), pod.demand.shape.hosts()) {
            pod.origin = Origin::clone(&origin);
        }
    }
    pod
}
