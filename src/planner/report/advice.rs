//! What would end each wait.

use crate::{
    model::{Outage, Route, Worker, names::ours},
    planner::{Flaw, Wait, state::State},
};

impl Wait {
    /// Whether a gang can wait for this while the cluster shows room for it. Only the server
    /// remembers what it has tried, and a claim or an eviction that has yet to take effect.
    pub fn is_private(&self) -> bool {
        matches!(
            self,
            Self::Displaced
                | Self::BackingOff
                | Self::Recording
                | Self::Clearing
                | Self::NotOffered
                | Self::Moving
                | Self::Blind(_)
                | Self::Refused
        )
    }

    /// What would let the gang start.
    pub fn advice(&self) -> &'static str {
        match self {
            Self::NoSlice => {
                "Add a node pool of this shape, or ask for a shape that the cluster has."
            }
            Self::Unfit(flaw) | Self::Damaged(flaw) => flaw.advice(),
            Self::Busy => "Wait for a holder to end, add a slice, or outrank a holder's priority.",
            Self::TooFew(_) => {
                "Wait for more slices, or ask for fewer replicas. A job that can work with fewer \
                 may state its least in slicekeeper.io/min-slices."
            }
            Self::Kept => {
                "Wait for the gang ahead to start, or set a slicekeeper.io/max-run that ends before \
                 then. Within a queue, a higher priority goes first."
            }
            Self::Reserved(_) => {
                "Wait for the reservation to end, or have this namespace added to it. Before it \
                 starts, a slicekeeper.io/max-run that ends in time may borrow its slices."
            }
            Self::Budget => "Relax the disruption budget, or wait for the holder to end.",
            Self::Kueue => {
                "Wait for a holder to end, or let Kueue preempt it through its ClusterQueue."
            }
            Self::Gated => "Ask the owner of the pod's spec.schedulingGates, such as Kueue.",
            Self::Displaced => "Delete the pods that have a host, so that the gang starts afresh.",
            Self::Restarting => "Nothing: it goes on when the earlier pods have terminated.",
            Self::Scouting => "Wait for the autoscaler. If no node comes, see that pod's events.",
            Self::Provisioning => {
                "Wait for the autoscaler; `kubectl describe provisioningrequests` shows its answer."
            }
            Self::RequestLimit => {
                "Wait for earlier requests to close; `kubectl get provisioningrequests` lists them."
            }
            Self::Preempting => "Nothing: it starts when the preempted pods have terminated.",
            Self::MakingRoom => "Nothing: it starts when their pods have terminated.",
            Self::Forming | Self::Clearing | Self::BackingOff => {
                "Wait for GKE; `kubectl get slices` shows its progress."
            }
            Self::Siblings => "Nothing: it starts when every replica's slice is ready.",
            Self::Recording | Self::Moving => {
                "This should pass within seconds. If it does not, see slicekeeper's log."
            }
            Self::NotOffered => "See the pod's FailedScheduling event for the check that fails.",
            Self::Predecessor => {
                "Wait for the old pod to terminate. If its node is gone for good, force-delete it."
            }
            Self::Full => "Run as many pods as the slice has hosts, or ask for a larger topology.",
            Self::Blind(_) => {
                "Tell a cluster admin; slicekeeper's log has the API server's answer."
            }
            Self::Refused => "See the PlacementFailed event for who refused, and have it relent.",
            Self::Limit { .. } => {
                "Wait for another gang of the queue to end, or have the queue's limit raised."
            }
            Self::MinRun => "Nothing: it preempts them when that has passed, if it still may.",
            Self::Quota(_) => {
                "Wait for other pods of the namespace to end, or have the ResourceQuota raised."
            }
            Self::UnknownClaim(_) => {
                "Create it in the pod's namespace. If it is there, run `slicekeeper doctor`."
            }
            Self::PartialClaim(_) => "Claim the chips with `allocationMode: All`, and resubmit.",
            Self::Terminating(_) => {
                "Bring the pod's node back. If the node is gone for good, force-delete the pod."
            }
        }
    }
}

impl Flaw {
    pub(super) fn advice(self) -> &'static str {
        match self {
            Self::Selector => {
                "Loosen the pod's node selector or affinity, or add nodes that match."
            }
            Self::ChipSource => {
                "Ask for google.com/tpu on hosts with the device plugin, and use a resource claim \
                 on hosts with the DRA driver."
            }
            Self::Devices => "Add hosts that have them; `kubectl get resourceslices` lists those.",
            Self::OthersSlice => "Wait for that Slice to be deleted, or select it by name.",
            Self::Unformed => {
                "Wait for that controller; `kubectl describe workloads` shows its progress."
            }
            Self::Unlabelled => "Recreate the node pool, so that GKE labels its hosts in full.",
            Self::SmallBlock => "Repair or add cubes in one block, or ask for a smaller topology.",
            Self::Taint => "Tolerate the taint, or remove it from the host.",
            Self::Volume => "Use a volume in the slice's zone.",
            Self::Short(_) => "Request less, or move other pods off the host.",
            Self::PodAffinity => "Loosen the affinity, or move the pods that it refers to.",
            Self::OwnAffinity => {
                "Drop the pods' affinity to each other, or the annotation that adds it, such as \
                 alpha.jobset.sigs.k8s.io/exclusive-topology."
            }
            Self::Expiring => "Shorten slicekeeper.io/max-run, or wait for newer hosts.",
            Self::Draining => {
                "Wait for the drain to be undone, or set a slicekeeper.io/max-run that ends first."
            }
            Self::ExtraHosts => "Correct the topology labels, or remove the extra hosts.",
            Self::MissingHosts => "Wait for GKE to replace the host, or recreate the node pool.",
            Self::Down(Outage::Cordoned) => "Bring the host back with `kubectl uncordon`.",
            Self::Down(Outage::NotReady) => "Repair the host; start at `kubectl describe node`.",
            Self::Down(Outage::ChipsDown) => {
                "Check the TPU device plugin or DRA driver on the host."
            }
            Self::Maintenance => "Wait for the maintenance to end.",
            Self::Refusing => "Check the TPU device plugin on the host. It is tried again later.",
            Self::Unhealthy => "Wait for GKE to repair the partition.",
            Self::Degraded => "Wait for the repair, or remove slicekeeper.io/allow-degraded.",
            Self::SliceNotReady => "See why with `kubectl describe slice`.",
        }
    }
}

pub(super) fn why_not_ours(state: &State, pod: &Worker) -> String {
    match &pod.route {
        _ if state.policy.only_observes() => "the server is in observe mode".to_owned(),
        _ if state.is_outside(&pod.namespace) => {
            "its namespace is outside the server's namespace selector".to_owned()
        }
        _ if state.inventory.has_opted_out(pod) => {
            format!("it or its namespace has the label {}", ours::IGNORE)
        }
        Route::Scheduler(_) if !pod.pinned_by_others && pod.demand.devices.claims_chips() => {
            "it claims its chips, and was created without slicekeeper's gate".to_owned()
        }
        Route::Scheduler(name) if !pod.pinned_by_others => {
            format!("its scheduler is {name}, not {}", state.policy.scheduler_name)
        }
        _ => "something else has chosen its host".to_owned(),
    }
}
