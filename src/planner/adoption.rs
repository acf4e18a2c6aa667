//! Follows namespaces as they become ours, and as they stop being so.
//!
//! The webhook guards our marks only in the namespaces that it selects, so elsewhere anyone can
//! write them. A namespace goes through these stages:
//!
//! | Stage | Its pods | Their marks |
//! |---|---|---|
//! | Outside | Are others' | Are ignored |
//! | Entering, for [`SELECTION_LAG`] | Are ours | Are ignored and removed, and we write none |
//! | Guarded | Are ours | Are trusted, but on a pod whose earlier ones are still there |

use super::{
    Action, Outbox, PodAction, intake,
    state::{SELECTION_LAG, State},
};
use crate::model::{AnyPod, LabelSelector};

/// Brings the stages into line with the namespaces' labels and with the time.
pub(super) fn review(state: &mut State, outbox: &mut Outbox) {
    let selects_all = state.policy.namespaces == Some(LabelSelector::default());
    if selects_all && state.trust.guards_all() {
        return;
    }
    let selected = state.inventory.namespaces.keys().filter(|name| !state.is_outside(name));
    if state.trust.select(&selected.cloned().collect(), state.clock.uptime()) {
        distrust(state, outbox);
    }
    let crossed = state.trust.take_crossings();
    if !crossed.is_empty() {
        intake::reconsider(state, outbox, |pod| crossed.contains(&pod.namespace));
    }
    let suspects = state.trust.suspects().filter_map(|uid| state.inventory.pod(uid));
    for pod in suspects.filter(|pod| !state.is_outside(&pod.namespace)) {
        outbox.act(pod, PodAction::Unmark);
    }
    if selects_all {
        state.trust.guard_all_if_clean();
    }
}

/// Takes in afresh the pods whose marks were believed, and no longer can be.
fn distrust(state: &mut State, outbox: &mut Outbox) {
    let marked = state.inventory.workers().filter(|pod| pod.is_marked());
    let mut pods: Vec<_> =
        marked.filter(|pod| !state.trust.trusts(&pod.namespace, &pod.uid)).cloned().collect();
    pods.sort_by(|a, b| a.uid.cmp(&b.uid));
    for pod in pods {
        intake::set_pod(state, outbox, &pod.uid.clone(), Some(AnyPod::Worker(pod)));
    }
}

/// Drops what may not be done yet. It is asked for again at every tick.
pub(super) fn withhold(state: &State, outbox: &mut Outbox) {
    if state.policy.only_observes() {
        *outbox = Outbox::default();
    }
    outbox.actions.retain(|action| match action {
        // It could not be told from a forgery.
        Action::Pod(
            pod,
            PodAction::Pin { .. }
            | PodAction::Scout
            | PodAction::Record(_)
            | PodAction::Limit { .. },
        ) => state.trust.trusts(&pod.namespace, &pod.uid),
        // The webhook may have seen the namespace's new label before we have.
        Action::Pod(pod, PodAction::Ungate) if state.is_outside(&pod.namespace) => {
            let pod = state.inventory.worker(&pod.uid);
            pod.is_none_or(|pod| state.clock.now().since(pod.created) >= SELECTION_LAG)
        }
        _ => true,
    });
}
