//! What pods and workloads are told about a stop, and what is counted of it.

use std::{collections::HashSet, sync::Arc};

use super::cause::Cause;
use crate::{
    model::Worker,
    planner::{
        Milestone, Outbox, Reason,
        gang_id::GangId,
        state::{Account, State, StopStep},
    },
};

/// For the pods of one part whose stop has just been opened.
pub(super) fn stopped(state: &State, outbox: &mut Outbox, pods: &[Arc<Worker>], cause: Cause) {
    outbox.milestones.push(Milestone::Stopped {
        pods: pods.iter().map(|pod| pod.uid.clone()).collect(),
        cause: cause.kind(),
        by: cause.claimant().map(|by| (&*by.pod).into()),
    });
    let Cause::Preempted { by, .. } = cause else { return };
    let gangs: HashSet<_> = pods.iter().map(|pod| state.gangs.of_pod(&pod.uid)).collect();
    outbox.milestones.extend(gangs.iter().map(|_| Milestone::Preempted));
    outbox.milestones.extend(pods.iter().filter_map(|pod| lost_work(state, pod)));
    for pod in pods {
        let is_near = pod.namespace == by.namespace;
        let whose = if is_near { &by.origin.workload } else { "another namespace" };
        let message = if state.outranks(by, pod) {
            format!("its gang's hosts go to a gang of priority {} in {whose}", by.priority)
        } else if state.gangs.of_pod(&pod.uid).is_some_and(|id| !state.gangs.get(id).is_full()) {
            format!("its gang is short of pods, so its hosts go to a gang in {whose}")
        } else {
            format!("its gang's hosts were borrowed, and go to a gang in {whose}")
        };
        outbox.tell(pod, Reason::Preempted, message);
    }
}

/// The work that a victim's queue loses with it, if there are queues.
fn lost_work(state: &State, pod: &Worker) -> Option<Milestone> {
    let host = state.inventory.host(pod.node()?).filter(|_| !state.inventory.queues.is_empty())?;
    let Account { queue, accelerator } =
        state.account(&pod.namespace, &host.wiring.as_ref()?.accelerator);
    let chip_seconds = f64::from(pod.chips) * state.clock.now().since(pod.bound_at?).as_secs_f64();
    Some(Milestone::Lost { queue, accelerator, chip_seconds })
}

/// For the pods whose trouble a repair is to end.
pub(super) fn repaired(state: &State, outbox: &mut Outbox, pods: &[Arc<Worker>], cause: Cause) {
    let Some((reason, why)) = cause.as_repair() else { return };
    for pod in pods {
        let stop = state.disruptions.of_workload(pod.origin.workload_key.as_ref());
        let is_requeued = stop.is_some_and(|it| it.step() != StopStep::Evicting);
        let verdict = if is_requeued { "requeued" } else { "evicted" };
        outbox.tell(pod, reason, format!("{verdict}: {why}"));
    }
}

pub(super) fn no_replacements(state: &mut State, outbox: &mut Outbox, id: &GangId, cause: Cause) {
    if let Some((reason, why)) = cause.as_repair() {
        let message = format!("{why}; nothing would recreate the pods, so delete or resubmit them");
        report(state, outbox, id, reason, &message);
    }
}

/// Gives a gang's pods one event about trouble that we leave alone.
pub(in crate::planner::lifecycle) fn report(
    state: &mut State,
    outbox: &mut Outbox,
    id: &GangId,
    reason: Reason,
    message: &str,
) {
    let gang = state.gangs.get(id);
    if gang.status().reported().is_none_or(|last| last != reason && last != Reason::GangIncomplete)
    {
        for pod in gang.pods().iter().filter(|pod| pod.is_live()) {
            outbox.tell(pod, reason, message);
        }
        state.gangs.update(id, |status| status.set_reported(Some(reason)));
    }
}
