//! What each of the fleet's chips is doing, for the record of its time.

use super::capacity::{HostState, Inspector, home};
use crate::{
    model::{Division, Phase},
    planner::{
        Planner,
        schedule::Snapshot,
        state::{ClaimState, State},
    },
};

impl Planner {
    pub fn division(&self) -> Division {
        let (state, mut chips) = (&self.state, Division::default());
        let snapshot = Snapshot::of(state);
        let inspector = Inspector::new(&snapshot);
        for host in state.inventory.hosts().filter(|host| home(host).is_some()) {
            let runs =
                || state.inventory.occupants(&host.name).any(|it| it.phase == Phase::Running);
            *match inspector.state(host) {
                HostState::Busy if runs() => &mut chips.running,
                HostState::Busy => &mut chips.starting,
                HostState::Idle if awaits_pod(state, &host.name) => &mut chips.starting,
                HostState::Idle | HostState::Kept => &mut chips.held_empty,
                HostState::Reserved | HostState::Draining => &mut chips.reserved,
                HostState::Stranded | HostState::Down => &mut chips.broken,
                HostState::Free => &mut chips.free,
            } += u64::from(host.chips);
        }
        chips
    }
}

/// Whether the gang that holds an empty host has pods that are on their way, for the first time.
fn awaits_pod(state: &State, host: &str) -> bool {
    state.claims.claimant(host).is_some_and(|id| {
        let is_new = |it: ClaimState| it.is_pending() || matches!(it, ClaimState::Starting { .. });
        state.claims.get(id).is_some_and(|claim| is_new(claim.state()))
            && state.gangs.get(id).pods().iter().any(|pod| pod.is_live() && !pod.is_bound())
    })
}
