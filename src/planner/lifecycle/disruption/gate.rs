//! Decides whether pods may be stopped, which others must stop with them, and by which means.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use tracing::debug;

use super::{cause::Cause, notices};
use crate::{
    model::{Name, Pod, Route, Worker},
    planner::{
        Outbox,
        gang_id::GangId,
        schedule::{Snapshot, budget_against},
        state::{ClaimEnd, Disruption, State, StopStep, Target},
        unsynced,
    },
};

/// Why a stop is not begun.
#[derive(Clone, Debug, PartialEq, Eq, strum::Display)]
pub(crate) enum Refusal {
    #[strum(to_string = "a kind that could protect its pods can't be read")]
    Unsynced,
    #[strum(to_string = "one of its pods is on its way to a host")]
    InFlight,
    #[strum(to_string = "Kueue admitted it, and only Kueue may preempt it")]
    Kueue,
    #[strum(to_string = "disruption budget {0} does not allow it")]
    Budget(Name),
    #[strum(to_string = "nothing would start its pods again")]
    NoReplacements,
    #[strum(to_string = "a stop could fail it, or spoil work that is nearly done")]
    Fragile,
    #[strum(to_string = "the slice that was held for it is no longer free")]
    NoDestination,
    #[strum(to_string = "the cluster refuses a gentle stop, and an eviction would fail it")]
    RefusedOrFatal,
}

/// One part's stop, before it has passed the checks.
struct Stop {
    target: Target,
    step: StopStep,
    /// The part's live pods that have chips and a host.
    workers: Vec<Arc<Worker>>,
    /// Its other pods, such as a JobSet's head.
    companions: Vec<Arc<Pod>>,
}

/// Begins to stop these pods, and those that can't go on without them. It begins all of the stops
/// that this takes or none, since a preemptor has no use for some of its victims' hosts.
pub(in crate::planner::lifecycle) fn begin(
    state: &mut State,
    outbox: &mut Outbox,
    pods: &[Arc<Worker>],
    cause: Cause,
) -> Result<(), Refusal> {
    let by_gang = by_gang(state, pods);
    let stops = plan(state, &by_gang, cause).inspect_err(|refusal| {
        debug!(gangs = ?by_gang.keys(), cause = ?cause.kind(), ?refusal, "a stop is not begun");
    });
    if stops.as_ref().is_err_and(|it| *it == Refusal::NoReplacements) {
        for id in by_gang.keys() {
            notices::no_replacements(state, outbox, id, cause);
        }
    }
    for stop in stops? {
        open(state, outbox, &stop, cause);
    }
    for (id, pods) in by_gang.iter().filter(|_| cause.as_repair().is_some()) {
        if overrides_budgets(state, pods, cause) {
            let target = part_of(state, id, pods, cause);
            state.disruptions.update(&target, Disruption::ignore_budgets);
        }
        notices::repaired(state, outbox, pods, cause);
        send_away(state, id, pods, cause);
    }
    Ok(())
}

/// Why [`begin`] would not stop these pods now, if it would not.
pub(in crate::planner::lifecycle) fn refusal(
    state: &State,
    pods: &[Arc<Worker>],
    cause: Cause,
) -> Option<Refusal> {
    plan(state, &by_gang(state, pods), cause).err()
}

fn by_gang(state: &State, pods: &[Arc<Worker>]) -> BTreeMap<GangId, Vec<Arc<Worker>>> {
    let mut by_gang = BTreeMap::<_, Vec<_>>::new();
    for pod in pods {
        if let Some(id) = state.gangs.of_pod(&pod.uid) {
            by_gang.entry(id.clone()).or_default().push(pod.clone());
        }
    }
    by_gang
}

/// The stops that are not open yet.
fn plan(
    state: &State,
    by_gang: &BTreeMap<GangId, Vec<Arc<Worker>>>,
    cause: Cause,
) -> Result<Vec<Stop>, Refusal> {
    let mut stops = BTreeMap::new();
    for (id, pods) in by_gang {
        let target = part_of(state, id, pods, cause);
        let is_open = match target {
            Target::Pods(_) => pods.iter().all(|pod| state.disruptions.stops(&pod.uid)),
            Target::Workload(_) | Target::Gang(_) => state.disruptions.get(&target).is_some(),
        };
        if !is_open {
            stops.entry(target.clone()).or_insert_with(|| Stop::of(state, target, pods));
        }
    }
    let stops: Vec<_> = stops.into_values().collect();
    match check(state, &stops, cause) {
        // They go without the rest of their workload, and the Eviction API judges them one by one.
        Err(Refusal::Budget(_))
            if cause.finds_pods_useless()
                && !would_fail_the_rest(state, &stops, by_gang, cause) =>
        {
            let alone =
                |(id, pods): (&GangId, &Vec<_>)| Stop::of(state, Target::Pods(id.clone()), pods);
            let stops: Vec<_> = by_gang.iter().map(alone).collect();
            match check(state, &stops, cause) {
                Err(Refusal::Budget(_)) if cause.has_lost_slice() => Ok(stops),
                verdict => verdict.map(|()| stops),
            }
        }
        verdict => verdict.map(|()| stops),
    }
}

/// Whether the other gangs of these stops, which crash once pods that they work with have gone, lack
/// the retries for that.
fn would_fail_the_rest(
    state: &State,
    stops: &[Stop],
    by_gang: &BTreeMap<GangId, Vec<Arc<Worker>>>,
    cause: Cause,
) -> bool {
    let others = stops.iter().flat_map(|stop| gangs_of(state, &stop.target));
    let mut others = others.filter(|id| !by_gang.contains_key(id)).map(|id| staying(state, id));
    cause.has_lost_slice() && others.any(|pods| !pods.is_empty() && !state.has_retries_for(&pods))
}

/// The smallest part that can stop alone, and has these pods of one gang in it.
fn part_of(state: &State, id: &GangId, pods: &[Arc<Worker>], cause: Cause) -> Target {
    let are_only_some = match cause {
        // A gang that has moved on to another slice loses only the pods that it left behind.
        Cause::Preempted { .. } | Cause::MakesRoom { .. } => {
            state.claims.placement(id).is_some_and(|own| !pods.iter().any(|pod| own.has(pod)))
        }
        Cause::Misplaced { .. } => {
            pods.iter().all(|pod| pod.route == Route::Scout)
                || pods.len() < staying(state, id).len()
                || !state.claims.has_started(id)
        }
        Cause::SliceFailed { .. } | Cause::Moved { .. } | Cause::Incomplete { .. } => false,
    };
    match state.stops_with(id, cause.kind()) {
        // One pod that will be replaced anyway is not worth the rest of its workload.
        Some(workload_key) if !(are_only_some && state.survives_eviction(pods)) => {
            Target::Workload(workload_key.clone())
        }
        _ if are_only_some => Target::Pods(id.clone()),
        _ => Target::Gang(id.clone()),
    }
}

impl Stop {
    fn of(state: &State, target: Target, pods: &[Arc<Worker>]) -> Self {
        let (workers, companions) = members(state, &target);
        let workers = if matches!(target, Target::Pods(_)) { pods.to_vec() } else { workers };
        let suspends =
            matches!(target, Target::Workload(_)) && pods.iter().all(|pod| state.can_suspend(pod));
        let step = if suspends { StopStep::Suspending } else { StopStep::Evicting };
        Self { target, step, workers, companions }
    }

    fn pods(&self) -> impl Iterator<Item = &Arc<Pod>> {
        self.workers.iter().map(|worker| &worker.pod).chain(&self.companions)
    }
}

/// The gangs of a part.
pub(super) fn gangs_of<'a>(state: &'a State, target: &'a Target) -> Vec<&'a GangId> {
    match target {
        Target::Workload(workload_key) => {
            state.gangs.in_workload(workload_key).map(|(id, _)| id).collect()
        }
        Target::Gang(id) | Target::Pods(id) => vec![id],
    }
}

/// The live pods that a whole gang or workload has on hosts: those with chips, and those without.
pub(super) fn members(state: &State, target: &Target) -> (Vec<Arc<Worker>>, Vec<Arc<Pod>>) {
    let workload = match target {
        Target::Workload(workload_key) => state.inventory.workload(workload_key),
        Target::Gang(_) => None,
        Target::Pods(_) => return Default::default(),
    };
    let workers = gangs_of(state, target).into_iter().flat_map(|id| state.gangs.get(id).running());
    let companions = workload.into_iter().flat_map(|it| state.inventory.companions(it));
    (workers.cloned().collect(), companions.filter(|pod| pod.is_live()).cloned().collect())
}

fn check(state: &State, stops: &[Stop], cause: Cause) -> Result<(), Refusal> {
    let inventory = &state.inventory;

    for Stop { target, step, workers, .. } in stops {
        let (gangs, evicts) = (gangs_of(state, target), *step == StopStep::Evicting);
        if workers.iter().any(|pod| unsynced::protects(inventory, pod)) {
            return Err(Refusal::Unsynced);
        }
        if cause.defers_to_kueue() && workers.iter().any(|pod| inventory.is_admitted(pod)) {
            return Err(Refusal::Kueue);
        }
        if cause.waits_for_pods_in_flight()
            && gangs.iter().any(|id| state.is_in_flight(state.gangs.get(id)))
        {
            return Err(Refusal::InFlight);
        }
        if evicts && state.is_eviction_refused_or_fatal(workers) {
            return Err(Refusal::RefusedOrFatal);
        }
        let is_stranded = gangs.iter().any(|id| state.has_outlived_its_leader(id));
        if cause.needs_replacements()
            && (is_stranded || evicts && !state.survives_eviction(workers))
        {
            return Err(Refusal::NoReplacements);
        }
        if cause.spares_fragile_gangs() && gangs.iter().any(|id| state.is_fragile(id)) {
            return Err(Refusal::Fragile);
        }
    }
    if stops.iter().all(|it| overrides_budgets(state, &it.workers, cause))
        || matches!(cause, Cause::Preempted { is_forced: true, .. })
    {
        return Ok(());
    }
    // A suspend bypasses budgets, so we must not. A repair also leaves their share to the
    // preemptors that have chosen victims, and have yet to come here.
    let snapshot = Snapshot::of(state);
    let promised =
        if cause.as_repair().is_some() { snapshot.promised_evictions() } else { BTreeSet::new() };
    let pods = stops.iter().flat_map(Stop::pods).map(|pod| &**pod);
    budget_against(state, pods, &promised)
        .map_or(Ok(()), |it| Err(Refusal::Budget(it.name.clone())))
}

/// To override a budget is to delete pods, and some Jobs would survive only an eviction.
fn overrides_budgets(state: &State, pods: &[Arc<Worker>], cause: Cause) -> bool {
    cause.ignores_budgets()
        && !pods.iter().any(|pod| state.stop_rules(pod).forgives_only_evictions())
}

fn open(state: &mut State, outbox: &mut Outbox, stop: &Stop, cause: Cause) {
    let Some(first) = stop.workers.first() else { return };
    let (purpose, is_repair) = (cause.purpose(&first.namespace), cause.keeps_other_slices());
    debug!(target = ?stop.target, cause = ?cause.kind(), step = ?stop.step, "a stop begins");
    let disruption = Disruption::new(stop.step, purpose.into(), is_repair, state.clock.uptime());
    state.disruptions.open(stop.target.clone(), disruption);
    for pod in stop.pods() {
        state.disruptions.add_pod(&stop.target, pod, state.gangs.of_pod(&pod.uid).cloned());
    }
    notices::stopped(state, outbox, &stop.workers, cause);
    state.agenda.add_workloads();

    // The part goes back into the queue as old as it is, and must not fail for waiting there.
    let oldest = stop.workers.iter().map(|pod| pod.created).min().unwrap_or(first.created);
    if let Some(workload_key) = &first.origin.workload_key
        && !matches!(stop.target, Target::Pods(_))
    {
        let entry = state.requeues.entry(workload_key);
        entry.keep_age(oldest);
        entry.set_owed_waiver(first.max_wait.is_some());
        if !is_repair {
            entry.renew_holds();
        }
        if matches!(cause, Cause::MakesRoom { .. }) {
            entry.note_making_room(state.clock.now());
        }
    }
}

/// Takes away the right of these pods to their slice, and the slice from a gang that has no others.
fn send_away(state: &mut State, id: &GangId, pods: &[Arc<Worker>], cause: Cause) {
    for pod in pods {
        state.members.update(&pod.uid, |member| member.set_leaving(true));
    }
    if !(state.claims.has_started(id) && staying(state, id).is_empty()) {
        return;
    }
    let is_slice_lost = cause.has_lost_slice();
    if !is_slice_lost {
        mark_terminating_as_leaving(state, id);
    }
    if let Some(claim) = state.end_claim(id, ClaimEnd::Repaired).filter(|_| !is_slice_lost) {
        let now = state.clock.uptime();
        if cause.is_a_stall() {
            state.histories.entry(id, now).stall(claim.placement());
        }
        state.disruptions.begin_vacating(id, claim.placement().clone(), now);
    }
}

/// The running members that no repair is sending away.
pub(in crate::planner::lifecycle) fn staying(state: &State, id: &GangId) -> Vec<Arc<Worker>> {
    let stays = |pod: &&Arc<Worker>| !state.members.get(&pod.uid).is_leaving();
    state.gangs.get(id).running().filter(stays).cloned().collect()
}

/// Keeps a gang's terminating members from claiming their slice again.
pub(in crate::planner::lifecycle) fn mark_terminating_as_leaving(state: &mut State, id: &GangId) {
    for pod in state.gangs.get(id).placed().filter(|pod| !pod.is_live()) {
        state.members.update(&pod.uid, |member| member.set_leaving(true));
    }
}
