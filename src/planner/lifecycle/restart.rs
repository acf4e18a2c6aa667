//! Keeps a workload's slices, and its age, while it is between two sets of pods.

use std::sync::Arc;

use crate::{
    model::{
        Name, Phase, Recreation, Shape, Suspension, Unit, Worker, Workload, WorkloadKind,
        format_duration, names::kinds,
    },
    planner::{
        Milestone, Outbox, Reason, Site,
        gang_id::GangId,
        schedule::Snapshot,
        state::{ClaimState, Group, KeptSlice, Purpose, State, Tenure, WorkloadPhase},
    },
};

/// Looks at a gang whose last members have just gone, before it is forgotten.
pub(super) fn note_end(state: &mut State, outbox: &mut Outbox, id: &GangId) -> Option<()> {
    let gang = state.gangs.get(id);
    // The last to go can be a replacement that had no host yet. The mark shows that the gang ran.
    let has_run = |site: &Site| site.shows_a_run(&state.inventory);
    let unplaced = || state.claims.site(id).filter(|site| has_run(site)).and(gang.waiting().next());
    let last = gang.placed().next().or_else(unplaced)?.clone();
    let unit = last.origin.unit.as_ref()?;
    state.inventory.workload(unit)?;
    let is_still_placed = state.inventory.pod(&last.uid).is_some_and(|pod| pod.host().is_some());
    let is_out_of_time =
        state.histories.get(id).deadline().is_some_and(|it| it <= state.clock.now());
    if is_still_placed || state.gangs.startup(&id.group).awaits(id) {
        return None;
    } else if is_out_of_time || !state.gangs.get(id).placed().all(|pod| was_interrupted(state, pod))
    {
        state.returns.entry(unit).end_run();
        return None;
    }
    state.returns.entry(unit).keep_age(last.created);

    let site = state.claims.site(id).cloned().or_else(|| Site::under(&state.inventory, &last))?;
    let grace = state.policy.restart_grace;
    let is_first = state.set_aside.kept_slices().of_unit(unit).next().is_none();
    // It was stopped to make room, under its queue's limit if not on its hosts.
    if Snapshot::of(state).promised_evictions().contains(&last.uid) {
        return None;
    }
    let shape = site.shape.clone();
    let kept = state.kept_slice(id, &last, site, Purpose::Restart, grace);
    let Some(kept) = kept.filter(|kept| may_keep(state, id, &last, kept)) else {
        let tenure = state.claims.get(id)?.tenure();
        match successor(state, id, unit, &shape, tenure) {
            Some(next) => {
                state.claims.update(&next, |claim| claim.set_place(tenure.place));
                state.claims.update(&next, |claim| claim.backdate(tenure.since));
                state.agenda.add_group(&next.group);
            }
            None => state.expect_back(unit, shape, last.priority, tenure),
        }
        return None;
    };
    state.add_hold(kept);
    state.agenda.add_workloads();
    if is_first && !state.phase(Some(unit)).is_requeuing() {
        let message =
            format!("it is restarting, and its slices are kept for {}", format_duration(grace));
        outbox.tell_workload(state.inventory.workload(unit)?, Reason::SlicesKept, message);
        outbox.milestones.push(Milestone::RestartKept);
    }
    Some(())
}

/// The gang that has replaced this one already, as in a rollout that starts new pods before it stops
/// the old. It is the workload's newest of that shape.
fn successor(
    state: &State,
    id: &GangId,
    unit: &Unit,
    shape: &Shape,
    tenure: Tenure,
) -> Option<GangId> {
    if hosts_lacked(state, unit, Some(id)) != Some(0) {
        return None;
    }
    let claims = state.gangs.in_unit(unit).filter_map(|(id, _)| Some((id, state.claims.get(id)?)));
    let later =
        claims.filter(|(_, it)| it.site().shape == *shape && it.tenure().place > tenure.place);
    later.max_by_key(|(_, it)| it.tenure().place).map(|(id, _)| id.clone())
}

/// Whether a pod that has left its host, of which this is the last copy before that, did not complete.
fn was_interrupted(state: &State, pod: &Arc<Worker>) -> bool {
    pod.gone_by.is_some()
        || match state.inventory.pod(&pod.uid) {
            Some(now) => now.phase != Phase::Succeeded,
            // A pod that fills a slice is forgotten when it completes.
            // A service's pod never does, so it has failed.
            None => {
                pod.demand.shape.hosts() != Some(1)
                    || pod.origin.recreation == Recreation::Always
                    || state.routing.is_deleted(&pod.uid)
            }
        }
}

fn may_keep(state: &State, id: &GangId, last: &Worker, kept: &KeptSlice) -> bool {
    let (snapshot, site) = (Snapshot::of(state), &kept.site);
    let bookings = state.set_aside.bookings();
    let is_wanted = |host: &Name| {
        snapshot.tenants(host).any(|tenant| tenant != Some(id))
            || state.set_aside.kept_slices().of_host(host).is_some()
            || (state.histories.get(id).is_backfilled() && state.set_aside.kept_for(host).is_some())
            || (bookings.of_gang(id).is_none() && bookings.of_host(host).is_some())
    };
    let mut pods = state.gangs.group(&id.group).into_iter().flat_map(Group::pods);
    let was_rejected = pods
        .any(|pod| pod.rejection.is_some() && pod.node().is_some_and(|host| site.contains(host)));
    let was_sent_away =
        state.members.get(&last.uid).is_leaving() || state.histories.get(id).avoids_all(site);
    // Without a claim it has not counted against its queue, whose chips may have gone to another.
    let is_past_limit = || {
        let headroom = snapshot.headroom(&last.namespace, &site.shape.accelerator);
        !state.claims.contains(id) && headroom < site.shape.topology.chips().into()
    };
    let held = state.set_aside.kept_slices().of_unit(&kept.unit).map(|it| it.site.hosts.len());
    is_expected(state, kept)
        && hosts_lacked(state, &kept.unit, Some(id)).is_none_or(|lacked| lacked > held.sum())
        && !was_rejected
        && !was_sent_away
        && !site.hosts.iter().any(is_wanted)
        && !is_past_limit()
}

/// Whether a workload can be expected back on a slice.
pub(super) fn is_expected(state: &State, kept: &KeptSlice) -> bool {
    let KeptSlice { unit, site, .. } = kept;
    let may_be_unseen = state.inventory.is_blind(kinds::JOB_SETS)
        || state.inventory.is_blind(kinds::LEADER_WORKER_SETS);
    let is_same = state.inventory.workload(unit).is_some_and(|it| it.id.uid == kept.uid);
    let is_coming = match state.phase(Some(unit)) {
        WorkloadPhase::Active | WorkloadPhase::Restarting => is_same,
        WorkloadPhase::Requeuing { is_repair, .. } => is_same && is_repair,
        WorkloadPhase::SuspendedByOthers => false,
        WorkloadPhase::Gone => may_be_unseen,
    };
    is_coming && is_usable(state, site)
}

fn is_usable(state: &State, site: &Site) -> bool {
    let slice = site.slice_name().filter(|_| state.inventory.slice_api);
    let is_ready = |name: &Name| {
        state.inventory.dynamic().get(name).is_some_and(|slice| slice.state.is_ready())
            && state.slices.get(name).doomed_at().is_none()
    };
    site.as_piece().health(&state.inventory).is_ok() && slice.is_none_or(is_ready)
}

/// Gives up the slices that have been kept for too long, or that are no longer needed or fit.
pub(crate) fn review_kept_slices(state: &mut State) {
    let (mut unwanted, mut broken) = (Vec::new(), Vec::new());
    // Holds come workload by workload. This is the present one, and the hosts that it still lacks.
    let mut present: Option<(&Unit, Option<usize>)> = None;
    for kept in state.set_aside.kept_slices().iter() {
        let lacked = match present {
            Some((unit, lacked)) if *unit == kept.unit => lacked,
            _ => hosts_lacked(state, &kept.unit, None),
        };
        present = Some((&kept.unit, lacked.map(|it| it.saturating_sub(kept.site.hosts.len()))));
        let is_scaled_down = lacked == Some(0);
        if state.clock.has_reached(kept.until) || !is_expected(state, kept) || is_scaled_down {
            unwanted.extend(kept.site.hosts.iter().cloned());
            broken.extend((!is_usable(state, &kept.site)).then(|| kept.clone()));
        }
    }
    for KeptSlice { unit, site, priority, tenure, .. } in broken {
        state.expect_back(&unit, site.shape, priority, tenure);
    }
    for host in unwanted {
        state.set_aside.free_slice(&host);
        state.agenda.add_hosts([&host]);
        state.agenda.add_slices();
    }
    review_returns(state);
}

/// Brings up to date what is remembered about each workload that has lost pods.
fn review_returns(state: &mut State) {
    for kept in state.set_aside.kept_slices().iter() {
        state.returns.entry(&kept.unit).note_hold(kept.purpose, kept.until);
    }
    for unit in state.returns.iter().map(|(unit, _)| unit.clone()).collect::<Vec<_>>() {
        let Some(workload) = state.inventory.workload(&unit) else { continue };
        let is_whole =
            state.returns.get(Some(&unit)).has_had_holds() && is_whole(state, &unit, workload);
        // A service never ends a run, and would otherwise scale up ahead of all later jobs for ever.
        let is_rolled_out =
            matches!(workload.id.kind, WorkloadKind::Deployment | WorkloadKind::StatefulSet)
                && state.set_aside.kept_slices().of_unit(&unit).next().is_none()
                && state
                    .gangs
                    .in_unit(&unit)
                    .all(|(_, gang)| gang.running().count() == gang.pods().len());
        if is_whole {
            state.returns.entry(&unit).renew_holds();
        }
        if is_rolled_out {
            state.returns.entry(&unit).end_run();
        }
    }
    let State { returns, inventory, clock, .. } = state;
    let is_followed = |unit: &Unit| {
        inventory.workload(unit).is_some_and(|it| it.suspension != Suspension::Others)
    };
    returns.expire(is_followed, clock.uptime());
}

/// Whether a workload does work: it has a whole gang, and one of each part that starts with others.
fn is_whole(state: &State, unit: &Unit, workload: &Workload) -> bool {
    let whole = || {
        let gangs = state.gangs.in_unit(unit);
        let whole = gangs.filter(|(id, _)| {
            state.claims.get(id).is_some_and(|claim| claim.state() == ClaimState::Running)
                && !state.gangs.startup(&id.group).is_under_way()
        });
        whole.filter_map(|(_, gang)| gang.running().next())
    };
    let runs = |name: &Name| whole().any(|pod| pod.origin.part.as_ref() == Some(name));
    whole().next().is_some() && workload.parts.iter().all(|part| runs(&part.name))
}

/// How many more pods a workload runs than its gangs have hosts, leaving out one that has just
/// `ended`. None where its size doesn't tell.
fn hosts_lacked(state: &State, unit: &Unit, ended: Option<&GangId>) -> Option<usize> {
    let has_own_pods = |workload: &&Workload| match workload.id.kind {
        WorkloadKind::Job | WorkloadKind::Deployment | WorkloadKind::StatefulSet => true,
        WorkloadKind::JobSet | WorkloadKind::LeaderWorkerSet | WorkloadKind::TrainJob => false,
    };
    let workload = state.inventory.workload(unit).filter(has_own_pods)?;
    let owner = state.inventory.owner_by_uid(&workload.id.uid)?;
    if state.phase(Some(unit)).is_requeuing() {
        return None;
    }
    let others = state.gangs.in_unit(unit).filter(|(id, _)| Some(*id) != ended);
    // Gangs that end together still have their claims, beside the holds that replace them.
    let is_held = |host: &Name| state.set_aside.kept_slices().of_host(host).is_some();
    let sites = others.filter_map(|(id, _)| state.claims.site(id));
    let claimed = sites.filter(|site| !site.hosts.iter().any(is_held)).map(|site| site.hosts.len());
    Some(owner.size.saturating_sub(claimed.sum()))
}
