//! Keeps a workload's slices, and its age, while it is between two sets of pods.

use std::sync::Arc;

use crate::{
    model::{
        Name, Phase, Suspension, Unit, Worker, Workload, WorkloadKind, format_duration,
        names::kinds,
    },
    planner::{
        Milestone, Outbox, Reason, Site,
        gang_id::GangId,
        schedule::Snapshot,
        state::{Group, KeptSlice, Purpose, State},
    },
};

/// Looks at a gang whose last members have just gone, before it is forgotten.
pub(crate) fn note_end(state: &mut State, outbox: &mut Outbox, id: &GangId) -> Option<()> {
    let gang = state.gangs.get(id);
    // The last to go can be a replacement that had no host yet. The mark shows that the gang ran.
    let has_run =
        |site: &Site| site.as_piece().present(&state.inventory).any(|host| host.kept_for.is_some());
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
    let kept = state.kept_slice(id, &last, site, Purpose::Restart, grace)?;
    let is_first = state.set_aside.kept_slices().of_unit(unit).next().is_none();
    (!grace.is_zero() && may_keep(state, id, &last, &kept)).then_some(())?;
    state.set_aside.keep_slice(kept);
    state.agenda.add_workloads();
    if is_first && !state.returns.get(Some(unit)).is_requeuing() {
        let message =
            format!("it is restarting, and its slices are kept for {}", format_duration(grace));
        outbox.tell_workload(state.inventory.workload(unit)?, Reason::SlicesKept, message);
        outbox.milestones.push(Milestone::RestartKept);
    }
    Some(())
}

/// Whether a pod that has left its host, of which this is the last copy before that, did not complete.
fn was_interrupted(state: &State, pod: &Arc<Worker>) -> bool {
    pod.gone_by.is_some()
        || match state.inventory.pod(&pod.uid) {
            Some(now) => now.phase != Phase::Succeeded,
            // A pod that fills a slice is forgotten when it completes.
            None => pod.demand.shape.hosts() != Some(1) || state.routing.is_deleted(&pod.uid),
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
    is_expected(state, kept)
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
    let is_coming = state.inventory.workload(unit).map_or(may_be_unseen, |workload| {
        let entry = state.returns.get(Some(unit));
        workload.id.uid == kept.uid
            && match workload.suspension {
                Suspension::Others => false,
                Suspension::Ours(_) => entry.is_repair(),
                Suspension::None | Suspension::Undone => entry.is_repair() || !entry.is_requeuing(),
            }
    });
    let slice = site.slice_name().filter(|_| state.inventory.slice_api);
    let is_ready = |name: &Name| {
        state.inventory.dynamic().get(name).is_some_and(|slice| slice.state.is_ready())
            && state.slices.get(name).doomed_at().is_none()
    };
    is_coming && site.as_piece().health(&state.inventory).is_ok() && slice.is_none_or(is_ready)
}

/// Gives up the slices that have been kept for too long, or that are no longer needed or fit.
pub(crate) fn review_kept_slices(state: &mut State) {
    let mut unwanted = Vec::new();
    let mut so_far: Option<(&Unit, usize)> = None;
    for kept in state.set_aside.kept_slices().iter() {
        let hosts = so_far.filter(|(unit, _)| **unit == kept.unit).map_or(0, |(_, hosts)| hosts);
        so_far = Some((&kept.unit, hosts + kept.site.hosts.len()));
        if state.clock.has_reached(kept.until)
            || !is_expected(state, kept)
            || is_scaled_down(state, kept, hosts)
        {
            unwanted.extend(kept.site.hosts.iter().cloned());
        }
    }
    for host in unwanted {
        state.set_aside.free_slice(&host);
        state.agenda.add_hosts([&host]);
        state.agenda.add_slices();
    }
    let State { returns, inventory, .. } = state;
    returns.retain(|unit| {
        inventory.workload(unit).is_some_and(|it| it.suspension != Suspension::Others)
    });
}

/// Whether a Job has as many hosts as it has pods without this slice, counting those kept already.
fn is_scaled_down(state: &State, kept: &KeptSlice, hosts_kept: usize) -> bool {
    let is_job = |workload: &&Workload| workload.id.kind == WorkloadKind::Job;
    let job = state
        .inventory
        .workload(&kept.unit)
        .filter(is_job)
        .and_then(|it| state.inventory.owner_by_uid(&it.id.uid));
    let claimed = state.gangs.in_unit(&kept.unit).filter_map(|(id, _)| state.claims.site(id));
    job.is_some_and(|job| {
        !state.returns.get(Some(&kept.unit)).is_requeuing()
            && hosts_kept + claimed.map(|site| site.hosts.len()).sum::<usize>() >= job.size
    })
}
