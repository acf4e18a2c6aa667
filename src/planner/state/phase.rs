//! Whether a workload is leaving or coming back, and what follows for its gangs.

use std::sync::Arc;

use super::{Claim, State, Tenure};
use crate::{
    model::{Pod, Suspension, Time, Worker, WorkloadKey},
    planner::gang_id::GangId,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum WorkloadPhase {
    Active,
    /// Some of its pods are leaving hosts that will be held for their replacements.
    Restarting,
    /// We are stopping all of it, and it will be back.
    Requeuing {
        /// A repair is for its own good, so its healthy slices are held for it.
        is_repair: bool,
        /// False while the stop could still be called off for nothing.
        has_begun: bool,
    },
    SuspendedByOthers,
    /// It has ended, or is nothing that we follow.
    Gone,
}

impl WorkloadPhase {
    pub(crate) fn is_requeuing(self) -> bool {
        matches!(self, Self::Requeuing { .. })
    }

    /// Whether all its pods are to go, and no slice is held for it afterwards.
    pub(crate) fn gives_up_slices(self) -> bool {
        match self {
            Self::SuspendedByOthers => true,
            Self::Requeuing { is_repair, has_begun } => has_begun && !is_repair,
            Self::Active | Self::Restarting | Self::Gone => false,
        }
    }

    /// Whether pods that are leaving will be replaced on the same hosts.
    pub(crate) fn is_coming_back(self) -> bool {
        match self {
            Self::Restarting => true,
            Self::Requeuing { is_repair, .. } => is_repair,
            Self::Active | Self::SuspendedByOthers | Self::Gone => false,
        }
    }
}

impl State {
    pub(crate) fn phase(&self, workload_key: Option<&WorkloadKey>) -> WorkloadPhase {
        let Some((workload_key, workload)) =
            workload_key.and_then(|it| Some((it, self.inventory.workload(it)?)))
        else {
            return WorkloadPhase::Gone;
        };
        let stop = self.disruptions.of_workload(Some(workload_key));
        let lately = self.clock.now() - self.policy.bind_timeout;
        match (&workload.suspension, stop) {
            (Suspension::Others, _) => WorkloadPhase::SuspendedByOthers,
            (Suspension::Ours(_), stop) => WorkloadPhase::Requeuing {
                is_repair: stop.is_some_and(super::Disruption::is_repair),
                has_begun: true,
            },
            (Suspension::None | Suspension::Undone, Some(stop)) => WorkloadPhase::Requeuing {
                is_repair: stop.is_repair(),
                has_begun: stop.has_begun(),
            },
            (Suspension::None | Suspension::Undone, None) => {
                let holds_slices = !self.policy.restart_grace.is_zero();
                if holds_slices && self.gangs.leaving_after(workload_key, lately).next().is_some() {
                    WorkloadPhase::Restarting
                } else {
                    WorkloadPhase::Active
                }
            }
        }
    }

    pub(crate) fn phase_of(&self, pod: &Worker) -> WorkloadPhase {
        self.phase(pod.origin.workload_key.as_ref())
    }

    /// Whether a gang is leaving its slice, and nothing will be held for it.
    pub(crate) fn is_going(&self, id: &GangId) -> bool {
        let pods = self.gangs.get(id).pods();
        let Some(phase) = pods.first().map(|pod| self.phase_of(pod)) else { return false };
        phase.gives_up_slices() || !(phase.is_coming_back() || pods.iter().any(|it| it.is_live()))
    }

    /// Whether a pod has outstayed its grace period by so much that it may never go, as one on a
    /// dead host or with a forgotten finalizer doesn't.
    pub(crate) fn has_outstayed(&self, pod: &Pod) -> bool {
        pod.gone_by.is_some_and(|due| due + self.policy.bind_timeout <= self.clock.now())
    }

    /// When a gang will have left its slice at the latest, if anything says so.
    pub(crate) fn leaves_at(&self, id: &GangId) -> Option<Time> {
        let (pod, pods) = (self.gangs.representative(id)?, self.gangs.get(id).pods());
        if pods.iter().any(|pod| self.has_outstayed(pod)) {
            return None;
        }
        if self.is_going(id) {
            let gone = |pod: &Arc<Worker>| pod.gone_by.unwrap_or(self.clock.now() + pod.grace);
            return pods.iter().map(gone).max();
        }
        Some(self.run_end(id, pod)? + pod.grace)
    }

    /// Since when a gang has had its slice, across restarts.
    pub(crate) fn held_since(&self, id: &GangId) -> Time {
        let bound = || self.gangs.get(id).placed().filter_map(|pod| pod.bound_at).min();
        let claimed = self.claims.get(id).map(|claim| claim.tenure().since);
        claimed.or_else(bound).unwrap_or(self.clock.now())
    }

    /// What a gang has earned so far. One that has no place yet would be the last on its list.
    pub(crate) fn tenure(&self, id: &GangId) -> Tenure {
        let waiter = self.places.waiter(id);
        self.claims.get(id).map_or_else(
            || Tenure {
                since: waiter.and_then(|it| it.since).unwrap_or_else(|| self.held_since(id)),
                place: waiter.map_or(self.clock.now(), |it| it.place),
            },
            Claim::tenure,
        )
    }
}
