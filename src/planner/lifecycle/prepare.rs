//! Gets slices ready for their gangs: records the claims, preempts, and has Slices formed.

use std::{collections::HashSet, sync::Arc};

use super::{
    disruption::{Cause, disrupt, outranks},
    record, review, slices,
    transition::{Effect, Event, Readiness, advance},
};
use crate::{
    model::{Name, Worker},
    planner::{
        Milestone, Outbox, Reason, Site, blindness,
        gang_id::GangId,
        schedule::{Access, Entry, Fit, Snapshot, rights},
        state::{Account, Claim, Gang, Obstacle, State, Step},
    },
};

/// Returns the group's gangs, each with what holds it back whichever hosts are free.
pub(super) fn prepare(
    state: &mut State,
    outbox: &mut Outbox,
    key: &Name,
) -> Vec<(GangId, Option<Obstacle>)> {
    record::record_holds(state, outbox, key);
    let ids = state.gangs.ids(key);
    let prepare = |id: GangId| {
        take_step(state, outbox, &id);
        let obstacle = is_stranded_scout(state, &id).then_some(Obstacle::Scout);
        (id, obstacle)
    };
    let mut gangs: Vec<_> = ids.into_iter().map(prepare).collect();

    // No replica starts until all can, since one that fails later may find no other room.
    let startup = state.gangs.startup(key);
    let is_ready = |(id, obstacle): &&(GangId, Option<Obstacle>)| {
        obstacle.is_none()
            && startup.awaits(id)
            && state.claims.get(id).is_some_and(|it| it.state().admits().is_ok())
    };
    if startup.is_under_way()
        && gangs.iter().filter(is_ready).count() < startup.replicas()
        && !state.has_begun(key)
    {
        for (_, obstacle) in &mut gangs {
            obstacle.get_or_insert(Obstacle::Siblings);
        }
    }
    gangs
}

fn take_step(state: &mut State, outbox: &mut Outbox, id: &GangId) {
    let Some(claim) = state.claims.get(id).filter(|claim| claim.state().is_pending()) else {
        return;
    };
    let site = claim.site();
    let readiness = Readiness {
        lacks_record: !claim.is_recorded() && record::needs_record(state, id, claim),
        has_victims_left: !claim.victims().is_empty()
            && (live_victims(state, claim).next().is_some()
                || review::intruders(state, id, site).next().is_some()),
        is_covered: claim.is_unformed() && slices::is_covered(state, site),
        is_wired: site.hosts.iter().all(|host| site.is_wired(&state.inventory, host)),
    };
    let Some(Effect::Prepare(step)) = advance(state, id, Event::Checked(readiness)) else { return };
    match step {
        Step::Preempt => preempt(state, outbox, id),
        Step::ClearSlices => slices::clear(state, id),
        Step::FormSlice => slices::form(state, outbox, id),
        // The record is the whole group's, and has been asked for.
        Step::Record => {}
    }
}

fn live_victims<'a>(state: &'a State, claim: &'a Claim) -> impl Iterator<Item = &'a Arc<Worker>> {
    let on_site = claim.site().occupants(&state.inventory).filter(|pod| pod.is_live());
    let on_site = on_site.filter_map(|pod| state.inventory.worker(&pod.uid));
    let suspended: HashSet<_> = on_site.filter_map(|pod| state.requeuable(pod)).collect();
    // A workload's other slices go only with its suspend, which may have failed or be needless by now.
    let is_bystander = move |pod: &Worker| {
        pod.origin.unit.as_ref().is_some_and(|unit| {
            state.inventory.workload(unit).is_some() && !suspended.contains(unit)
        }) && Site::under(&state.inventory, pod)
            .is_some_and(|own| !own.hosts.iter().any(|host| claim.site().contains(host)))
    };
    let victims = claim.victims().iter().filter_map(|uid| state.inventory.worker(uid));
    victims.filter(move |pod| pod.is_live() && !is_bystander(pod))
}

fn preempt(state: &mut State, outbox: &mut Outbox, id: &GangId) {
    let Some((claim, lead)) = state.claims.get(id).zip(state.gangs.representative(id).cloned())
    else {
        return;
    };
    let victims: Vec<_> = live_victims(state, claim).cloned().collect();
    if victims.iter().any(|pod| blindness::protects(&state.inventory, pod)) {
        return;
    }
    let is_news = !victims.is_empty() && state.gangs.get(id).status().reported().is_none();
    if is_news {
        let is_outranked = |pod: &Arc<Worker>| outranks(state, &lead, pod);
        let whose =
            if victims.iter().all(is_outranked) { "of lower priority" } else { "of borrowers" };
        let message = format!("evicting {} pods {whose} from {}", victims.len(), claim.site().id);
        outbox.tell(&lead, Reason::Preempting, message);
        let gangs: HashSet<_> = victims.iter().map(|pod| state.gangs.of_pod(&pod.uid)).collect();
        outbox.milestones.extend(gangs.iter().map(|_| Milestone::Preempted));
        outbox.milestones.extend(victims.iter().filter_map(|pod| loss(state, pod)));
        state.gangs.update(id, |status| status.set_reported(Some(Reason::Preempting)));
    }
    disrupt(state, outbox, &victims, Cause::Preemption { by: &lead, is_news });
}

/// The work that a victim's queue loses with it, if there are queues.
fn loss(state: &State, pod: &Worker) -> Option<Milestone> {
    let host = state.inventory.host(pod.node()?).filter(|_| !state.inventory.queues.is_empty())?;
    let Account { queue, accelerator } =
        state.account(&pod.namespace, &host.wiring.as_ref()?.accelerator);
    let chip_seconds = f64::from(pod.chips) * state.clock.now().since(pod.bound_at?).as_secs_f64();
    Some(Milestone::Lost { queue, accelerator, chip_seconds })
}

fn awaits_followers(gang: &Gang) -> bool {
    gang.is_only_scouted() && !gang.samples().is_empty()
}

/// Whether a scout has landed on a slice that the rest of its gang can't have.
fn is_stranded_scout(state: &State, id: &GangId) -> bool {
    let is_scouted = state.claims.has_started(id) && awaits_followers(state.gangs.get(id));
    let Some(site) = state.claims.site(id).filter(|_| is_scouted) else { return false };
    let snapshot = Snapshot::of(state);
    let trespasses = |entry: Entry| {
        let rights = rights(&snapshot, &entry);
        site.hosts.iter().any(|host| matches!(snapshot.access(host, &rights), Access::Reserved(_)))
    };
    review::intruders(state, id, site).next().is_some()
        || (snapshot.bookings().of_gang(id).is_none()
            && Entry::new(state, vec![id.clone()]).is_some_and(trespasses))
        || Fit::of(&snapshot, id).judge(state, &site.as_piece()).is_err()
        || is_past_limit(&snapshot, id, site)
}

/// Whether a scout's slice takes its queue past the limit. Of several scouts, the first ones fit.
fn is_past_limit(snapshot: &Snapshot, id: &GangId, site: &Site) -> bool {
    let (state, accelerator) = (snapshot.state, &site.shape.accelerator);
    let can_wait = |gang: &Gang| awaits_followers(gang) && !state.is_landing(gang);
    let is_later_scout = |(other, claim): &(&GangId, &Claim)| {
        id < *other
            && can_wait(state.gangs.get(other))
            && state.queue_of(other).name == state.queue_of(id).name
            && claim.site().shape.accelerator == *accelerator
    };
    let later = state.claims.iter().filter(is_later_scout);
    let later: i128 = later.map(|(_, it)| i128::from(it.site().shape.topology.chips())).sum();
    (state.gangs.representative(id))
        .is_some_and(|pod| snapshot.headroom(&pod.namespace, accelerator) + later < 0)
}
