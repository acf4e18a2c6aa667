//! Why a gang waits, in words.
//!
//! The words reach kube-scheduler, which retries a pod whenever its message changes, and events,
//! which anyone in the pod's namespace reads. So they hold no counts that drift, no times, and
//! nothing about other workloads.

use std::fmt;

use serde::{Deserialize, Serialize};
use strum::{IntoStaticStr, VariantNames};

use crate::model::{Name, Outage, Resource, StatedShape};

/// Why a gang's waiting pods can't go to a host now.
///
/// Events store it as JSON, so the names of its variants, and of those inside, are public surface.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, IntoStaticStr, VariantNames)]
#[serde(tag = "reason", content = "detail")]
pub enum Wait {
    /// No slice has the shape.
    NoSlice,
    /// No slice of the shape would do even if it were free. This is the nearest miss.
    Unfit(Flaw),
    Busy,
    /// The replicas start together, and fewer than this many slices are free.
    TooFew(usize),
    /// The free hosts are kept for a gang that has waited longer.
    Kept,
    /// The free hosts are booked by this reservation.
    Reserved(Name),
    /// Preemption would make room, but a disruption budget forbids it.
    Budget,
    /// Preemption would make room, but Kueue admitted the victims.
    Kueue,
    /// Another controller's scheduling gate holds one of its pods.
    Gated,
    /// Some of its pods are still on a slice that it doesn't hold.
    Displaced,
    /// Its workload's earlier pods are still leaving.
    Restarting,
    /// One of its pods was released so that the autoscaler would add hosts.
    Scouting,
    /// The autoscaler has been asked for the slices that it lacks.
    Provisioning,
    /// It can't be, because too many others have asked.
    RequestLimit,
    /// Its last Slice failed to form.
    BackingOff,
    /// Its claim is being written to the cluster.
    Recording,
    Preempting,
    /// It has a slice, and the smaller gangs on that are moving away.
    MakingRoom,
    /// Older Slices are being deleted from its hosts.
    Clearing,
    Forming,
    /// Its slice is ready, but not those of the replicas that it starts with.
    Siblings,
    /// kube-scheduler's own checks refuse a host of its slice.
    NotOffered,
    /// It is giving up its claim.
    Moving,
    /// The slice that it runs on has this flaw.
    Damaged(Flaw),
    /// A terminating pod still has the host.
    Predecessor,
    /// It has more pods than its slice has hosts.
    Full,
    /// It needs this kind, which can't be read.
    Blind(Name),
    /// The cluster refused a write that it needs.
    Refused,
    /// It would take its queue past this many chips.
    Limit {
        queue: Name,
        chips: u64,
    },
    /// Its queue may take the slices of others, once they have had their `minRun`.
    MinRun,
    /// This ResourceQuota has no room for the rest of its pods.
    Quota(Name),
    /// This pod is stuck terminating, and is not replaced until it has gone.
    Terminating(Name),
    /// It names this ResourceClaim or ResourceClaimTemplate, which has not been seen.
    UnknownClaim(Name),
    /// Each pod claims this many chips, which is not the whole of a host.
    PartialClaim(u32),
}

/// What rules a slice out, whoever holds it. A later variant is a nearer miss.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Flaw {
    Selector,
    /// The pod claims its chips and the device plugin has them, or the reverse.
    ChipSource,
    OthersSlice,
    /// It has no Slice, and the gang's is for Kueue's slice controller to form.
    Unformed,
    /// A dynamic host lacks labels that GKE needs.
    Unlabelled,
    /// No block has enough usable cubes.
    SmallBlock,
    Taint,
    Volume,
    /// A host lacks devices other than chips that the pod claims.
    Devices,
    Short(Resource),
    PodAffinity,
    /// The gang's pods must share a topology domain, and its hosts don't.
    OwnAffinity,
    /// A host terminates before the gang's run limit would end.
    Expiring,
    /// A host is to be empty before the gang's run limit and grace period would end.
    Draining,
    /// More hosts carry its labels than its topology has.
    ExtraHosts,
    MissingHosts,
    Down(Outage),
    Maintenance,
    /// A kubelet has refused several pods of the gang's namespace.
    Refusing,
    Unhealthy,
    Degraded,
    SliceNotReady,
}

impl Flaw {
    /// Whether it rules a slice out for any pods.
    pub(crate) fn bars_all(self) -> bool {
        matches!(
            self,
            Self::Unlabelled
                | Self::ExtraHosts
                | Self::MissingHosts
                | Self::Down(_)
                | Self::Maintenance
                | Self::Unhealthy
                | Self::SliceNotReady
        )
    }
}

impl fmt::Display for Flaw {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Selector => "does not match the pod's node selector or affinity",
            Self::ChipSource => "does not offer its chips in the way that the pod asks for them",
            Self::Devices => "has a host without the other devices that the pod claims",
            Self::OthersSlice => "is in a Slice that was formed for something else",
            Self::Unformed => "has no Slice, and Kueue's slice controller is to form the gang's",
            Self::Unlabelled => "has a host without the labels that GKE needs to form a Slice",
            Self::SmallBlock => "is in a block with too few usable cubes",
            Self::Taint => "has a taint that the pod does not tolerate",
            Self::Volume => "cannot reach the pod's volumes",
            Self::Short(resource) => return write!(f, "has a host short of {resource}"),
            Self::PodAffinity => "does not satisfy pod affinity or anti-affinity",
            Self::OwnAffinity => "spans domains that the pods' affinity to each other forbids",
            Self::Expiring => "has a host that terminates before max-run would end",
            Self::Draining => "has a host that is being drained",
            Self::ExtraHosts => "has more hosts than its topology",
            Self::MissingHosts => "is missing a host",
            Self::Down(outage) => return write!(f, "has a host that {outage}"),
            Self::Maintenance => "has a host whose maintenance has begun",
            Self::Refusing => "has a host that keeps refusing pods",
            Self::Unhealthy => "has an unhealthy partition",
            Self::Degraded => "is degraded, which the pod refuses",
            Self::SliceNotReady => "has a Slice that is not Ready",
        })
    }
}

impl fmt::Display for Wait {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::NoSlice => "the cluster has no such slice",
            Self::Unfit(flaw) => return write!(f, "no slice is usable; the nearest {flaw}"),
            Self::Busy => "every usable slice is in use",
            Self::TooFew(count) => {
                return write!(f, "its replicas start together, and {count} slices are not free");
            }
            Self::Kept => "the free hosts are kept for a gang that is ahead in the queue",
            Self::Reserved(name) => {
                return write!(f, "reservation {name} has reserved the free hosts");
            }
            Self::Budget => "a disruption budget forbids the preemption that would make room",
            Self::Kueue => "Kueue admitted what it would preempt, and only Kueue may stop that",
            Self::Gated => "another controller's scheduling gate blocks the gang",
            Self::Displaced => "some of its pods are still on a slice that it does not hold",
            Self::Restarting => "its workload is restarting, and earlier pods are still leaving",
            Self::Scouting => "one pod was released so that the autoscaler adds a slice",
            Self::Provisioning => "the autoscaler has been asked for what it lacks",
            Self::RequestLimit => {
                "it has no slice, and too many requests to the autoscaler are open"
            }
            Self::BackingOff => "its last Slice failed to form; another will be tried",
            Self::Recording => "the slice that it holds is being recorded",
            Self::Preempting => "it has a slice, and preempted pods are leaving it",
            Self::MakingRoom => "it has a slice, and smaller workloads are moving off it",
            Self::Clearing => "it has hosts, and an older Slice is being deleted from them",
            Self::Forming => "its Slice is forming",
            Self::Siblings => "its slice is ready, but not those of the replicas it starts with",
            Self::NotOffered => "kube-scheduler's own checks refuse a host of its slice",
            Self::Moving => "it is giving up a slice that it could not start on",
            Self::Damaged(flaw) => return write!(f, "the slice that its gang runs on {flaw}"),
            Self::Predecessor => "a terminating pod still has the host in its gang's slice",
            Self::Full => "its gang has more pods than the slice has hosts",
            Self::Blind(kind) => return write!(f, "slicekeeper cannot read {kind}"),
            Self::Refused => "the cluster refused a write that it needs, so others go first",
            Self::Limit { queue, chips } => {
                return write!(f, "queue {queue} is at its limit of {chips} chips");
            }
            Self::MinRun => "the workloads that it would preempt have yet to have their minRun",
            Self::Quota(name) => {
                return write!(f, "ResourceQuota {name} has no room for the rest of its pods");
            }
            Self::UnknownClaim(name) => {
                return write!(f, "slicekeeper sees no resource claim or template called {name}");
            }
            Self::PartialClaim(chips) => {
                return write!(f, "a claim for {chips} chips is not for the whole of a host");
            }
            Self::Terminating(pod) => {
                return write!(f, "pod {pod} is stuck terminating, so it is not replaced");
            }
        })
    }
}

/// What a gang needs, such as "needs 16 tpu7x hosts in one 4x4x4 slice".
pub fn need(shape: &StatedShape) -> String {
    let [topology, kind] =
        [shape.topology.map(String::from), shape.accelerator.as_deref().map(Into::into)]
            .map(|word| word.map(|word| word + " ").unwrap_or_default());
    match (shape.hosts(), shape.chips_per_host) {
        (Some(1), _) => format!("needs one whole {topology}{kind}host"),
        (Some(hosts), _) => format!("needs {hosts} {kind}hosts in one {topology}slice"),
        (None, Some(chips)) => format!("needs a whole {topology}slice of {chips}-chip {kind}hosts"),
        (None, None) => format!("needs a whole {topology}slice of {kind}hosts"),
    }
}

impl Wait {
    /// The word that JSON output and metrics use.
    pub fn reason(&self) -> &'static str {
        self.into()
    }

    /// The whole message for a gang that asks for `shape`.
    pub fn message(&self, shape: &StatedShape) -> String {
        match self {
            // Such a pod's shape is not known, or is none that exists.
            Self::UnknownClaim(_) | Self::PartialClaim(_) => self.to_string(),
            _ => format!("{}: {self}", need(shape)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_form_that_events_store_is_fixed() {
        for (wait, stored) in [
            (Wait::Busy, r#"{"reason":"Busy"}"#),
            (Wait::Reserved("a".into()), r#"{"reason":"Reserved","detail":"a"}"#),
            (Wait::Damaged(Flaw::Taint), r#"{"reason":"Damaged","detail":"Taint"}"#),
            (
                Wait::Unfit(Flaw::Short(Resource::Cpu)),
                r#"{"reason":"Unfit","detail":{"Short":"Cpu"}}"#,
            ),
        ] {
            assert_eq!(serde_json::to_string(&wait).unwrap(), stored);
            assert_eq!(serde_json::from_str::<Wait>(stored).unwrap(), wait);
        }
    }
}
