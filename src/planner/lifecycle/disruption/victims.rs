//! Which pods are still wanted gone. A stop that nobody needs any more is called off.

use std::sync::Arc;

use ahash::{HashMap, HashSet};

use crate::{
    model::{Name, Worker},
    planner::{
        Site,
        state::{Claim, ClaimState, Disruption, State, Step},
    },
};

/// The live victims whose slices a preemptor's own overlaps.
///
/// The rest of a victim's workload goes only as a consequence. If the gang that was in the way has
/// finished by itself meanwhile, the others are left alone.
pub(in crate::planner::lifecycle) fn victims_in_the_way<'a>(
    state: &'a State,
    claim: &'a Claim,
) -> impl Iterator<Item = &'a Arc<Worker>> {
    let site = claim.site();
    let mut overlaps = HashMap::default();
    let victims = claim.victims().iter().filter_map(|uid| state.inventory.worker(uid));
    victims.filter(move |pod| {
        let own = || Site::under(&state.inventory, pod);
        let overlap = || own().is_none_or(|own| own.hosts.iter().any(|host| site.contains(host)));
        pod.is_live()
            && (site.has(pod)
                || *overlaps.entry(state.gangs.of_pod(&pod.uid)).or_insert_with(overlap))
    })
}

/// The UIDs of the pods that preemptors are waiting for.
pub(super) struct Wanted(HashSet<Name>);

impl Wanted {
    pub(super) fn now(state: &State) -> Self {
        let is_due = |claim: &&Claim| {
            matches!(claim.state(), ClaimState::Preparing { step: Step::Preempt, .. })
        };
        let claims = state.claims.iter().map(|(_, claim)| claim);
        let claims = claims.take_while(|_| !state.disruptions.is_empty()).filter(is_due);
        let victims = claims.flat_map(|claim| victims_in_the_way(state, claim));
        Self(victims.map(|pod| pod.uid.clone()).collect())
    }

    /// Whether a preemptor or a repair needs one of a disruption's pods to go.
    pub(super) fn includes(&self, state: &State, disruption: &Disruption) -> bool {
        disruption.pods().any(|uid| self.0.contains(uid) || state.members.get(uid).is_leaving())
    }
}
