//! Which pods are still wanted gone. A stop that nobody needs any more is called off.

use std::sync::Arc;

use ahash::HashMap;

use crate::{
    model::{Name, Worker},
    planner::{
        Placement,
        clock::Uptime,
        state::{Claim, ClaimState, Disruption, State, Step},
    },
};

/// The live victims whose slices a preemptor's own overlaps, or whose chips it needs under its limit.
///
/// The rest of a victim's workload goes only as a consequence. If the gang that was in the way has
/// finished by itself meanwhile, the others are left alone.
pub(in crate::planner::lifecycle) fn victims_in_the_way<'a>(
    state: &'a State,
    claim: &'a Claim,
) -> impl Iterator<Item = &'a Arc<Worker>> {
    let placement = claim.placement();
    let mut overlaps = HashMap::default();
    let victims = claim.victims().iter().filter_map(|uid| state.inventory.worker(uid));
    victims.filter(move |pod| {
        let own = || Placement::under(&state.inventory, pod);
        let overlap =
            || own().is_none_or(|own| own.hosts.iter().any(|host| placement.contains(host)));
        pod.is_live()
            && (placement.has(pod)
                || claim.preemption().is_some_and(|it| it.for_limit.contains(&pod.uid))
                || *overlaps.entry(state.gangs.of_pod(&pod.uid)).or_insert_with(overlap))
    })
}

/// The claims whose victims are to be stopped now, each with when that began. They are in no order.
pub(super) fn preemptors(state: &State) -> impl Iterator<Item = (&Claim, Uptime)> {
    state.claims.iter().filter_map(|(_, claim)| match claim.state() {
        ClaimState::Preparing { step: Step::Preempt, since } => Some((claim, since)),
        _ => None,
    })
}

/// The pods that preemptors are waiting for, by UID, and whether each goes whatever its budget.
pub(super) struct Wanted(HashMap<Name, bool>);

impl Wanted {
    pub(super) fn now(state: &State) -> Self {
        let mut pods = HashMap::default();
        if state.disruptions.is_empty() {
            return Self(pods);
        }
        for (claim, _) in preemptors(state) {
            let forced = claim.preemption().filter(|it| it.is_forced);
            for pod in victims_in_the_way(state, claim) {
                *pods.entry(pod.uid.clone()).or_default() |=
                    forced.is_some_and(|it| it.borrowers.contains(&pod.uid));
            }
        }
        Self(pods)
    }

    /// Whether a preemptor or a repair needs one of a disruption's pods to go.
    pub(super) fn includes(&self, state: &State, disruption: &Disruption) -> bool {
        disruption.pods().any(|uid| self.0.contains_key(uid) || state.members.get(uid).is_leaving())
    }

    pub(super) fn forces(&self, disruption: &Disruption) -> bool {
        disruption.pods().any(|uid| self.0.get(uid) == Some(&true))
    }
}
