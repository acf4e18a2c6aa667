//! Spares kube-scheduler its scan of the fleet, by naming the host that it should try first.
//!
//! A nominated node is only a hint, so a claim can still move. But kube-scheduler keeps the host
//! from other pods, and the autoscaler ignores the pod. So a gang's first pod goes without one, to
//! prove that the whole slice is on offer, and a nomination lasts only while its host is open.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use super::binding::vacancies;
use crate::{
    model::{Name, Route, Time, Worker},
    planner::{
        Outbox, PodAction,
        gang_id::GangId,
        state::{Offer, State},
    },
};

/// With fewer nodes, a scan costs kube-scheduler less than a write costs the API server.
const LARGE_FLEET: usize = 500;
/// How long a nomination is worth waiting for. A tenant's slow webhook can cost others no more.
const PATIENCE: Duration = Duration::from_millis(100);

/// Whether the gang's waiting members are given hosts. Volumes have a matching of their own.
fn is_worthwhile(state: &State, id: &GangId) -> bool {
    state.inventory.hosts().len() >= LARGE_FLEET
        && state.claims.get(id).is_some_and(|claim| *claim.offer() == Offer::Accepted)
        && state.gangs.get(id).waiting().all(|pod| pod.volumes.is_empty())
}

/// Gives each waiting member its own host, and withdraws nominations that no longer hold.
pub(super) fn nominate(state: &mut State, outbox: &mut Outbox, id: &GangId) {
    let (gang, is_worthwhile) = (state.gangs.get(id), is_worthwhile(state, id));
    let concerned = |pod: &&Arc<Worker>| {
        matches!(pod.route, Route::Scheduler(_)) && (is_worthwhile || pod.nominated.is_some())
    };
    let pods: Vec<_> = gang.waiting().filter(concerned).cloned().collect();
    if pods.is_empty() {
        return;
    }
    for (pod, host) in pods.iter().zip(assign(state, id, &pods)) {
        let is_in_flight = state.members.get(&pod.uid).is_in_flight(state.clock);
        if pod.nominated != host && (pod.nominated.is_some() || !is_in_flight) {
            outbox.act(pod, PodAction::Nominate(host.clone()));
        }
        state.members.update(&pod.uid, |member| member.set_nominee(host, state.clock.uptime()));
    }
}

/// A different open host for each pod that should have one.
fn assign(state: &State, id: &GangId, pods: &[Arc<Worker>]) -> Vec<Option<Name>> {
    let claim = state.claims.get(id).filter(|claim| claim.admits().is_ok());
    let open =
        claim.iter().flat_map(|claim| vacancies(state, state.gangs.get(id), claim.placement()));
    let mut open: BTreeSet<_> = open.map(|host| host.name.clone()).collect();

    let members: Vec<_> = pods.iter().map(|pod| state.members.get(&pod.uid)).collect();
    let mut hosts: Vec<_> = members
        .iter()
        .map(|member| open.take(member.nominee().filter(|_| member.is_in_flight(state.clock))?))
        .collect();
    for (host, pod) in hosts.iter_mut().zip(pods).filter(|(host, _)| host.is_none()) {
        *host = pod.nominated.as_ref().and_then(|name| open.take(name));
    }
    // kube-scheduler clears a nomination that fails, and a second would only fail again.
    let mut fresh: Vec<_> = (hosts.iter_mut().zip(members))
        .filter(|(host, member)| host.is_none() && !member.was_nominated())
        .collect();
    for (host, member) in &mut fresh {
        **host = member.nominee().and_then(|name| open.take(name));
    }
    for (host, _) in fresh.into_iter().filter(|(host, _)| host.is_none()) {
        *host = open.pop_first();
    }
    hosts
}

/// Whether nominations for this pod's gang are about to show.
pub(crate) fn is_nominating(state: &State, pod: &Worker, now: Time) -> bool {
    let waiting =
        state.gangs.of_pod(&pod.uid).into_iter().flat_map(|id| state.gangs.get(id).waiting());
    let mut asked = waiting.filter_map(|pod| state.members.get(&pod.uid).nominating_since());
    asked.any(|since| state.clock.uptime_at(now) < since + PATIENCE)
}

/// Narrows the hosts that a pod has passed to one, so that it takes none that is meant for another.
pub(crate) fn choose_host(
    state: &mut State,
    id: &GangId,
    pod: &Worker,
    offer: &[&str],
    passed: &mut Vec<usize>,
) {
    if !is_worthwhile(state, id) {
        return;
    }
    let nominee = |pod: &Worker| state.members.get(&pod.uid).nominee().map(|name| &**name);
    let promised: BTreeSet<_> =
        state.gangs.get(id).waiting().filter_map(|it| nominee(it)).collect();
    let hosts = passed.iter().filter_map(|&at| Some((at, *offer.get(at)?)));
    let rank = |&(_, host): &(_, &str)| (nominee(pod) != Some(host), promised.contains(host));
    let Some((at, host)) = hosts.min_by_key(rank) else { return };
    *passed = vec![at];
    if nominee(pod) != Some(host) {
        state
            .members
            .update(&pod.uid, |member| member.set_nominee(Some(host.into()), state.clock.uptime()));
        state.agenda.add_group(&id.group);
    }
}
