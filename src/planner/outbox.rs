//! What placement wants done. Nothing here does it.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use strum::{Display, VariantNames};

use super::Wait;
use crate::model::{
    Name, NodeTerm, Pod, QueueStatus, RequestSpec, Shape, Time, Usage, Worker, Workload,
    WorkloadRef,
};

/// Everything that decisions have produced since the outbox was last taken.
#[derive(Debug, Default)]
pub struct Outbox {
    pub actions: Vec<Action>,
    pub notices: Vec<Notice>,
    pub workload_notices: Vec<WorkloadNotice>,
    pub host_notices: Vec<HostNotice>,
    pub milestones: Vec<Milestone>,
}

/// Names one incarnation of a pod.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct PodRef {
    pub namespace: Name,
    pub name: Name,
    pub uid: Name,
}

impl From<&Pod> for PodRef {
    fn from(pod: &Pod) -> Self {
        Self { namespace: pod.namespace.clone(), name: pod.name.clone(), uid: pod.uid.clone() }
    }
}

/// A write to the cluster.
///
/// An action is asked for again at every tick until the cluster shows its effect, so it must be
/// safe to repeat, and only a refusal needs a report. One that is no longer asked for is dropped.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Action {
    Pod(PodRef, PodAction),
    CreateSlice {
        name: Name,
        shape: Shape,
        partitions: Vec<Name>,
        gang: Name,
    },
    DeleteSlice {
        name: Name,
        uid: Name,
    },
    ReportUsage {
        reservation: Name,
        usage: Usage,
    },
    ReportQueueStatus {
        queue: Name,
        queue_status: QueueStatus,
    },
    /// Set or remove a host's record of the queues' recent use.
    RecordUse {
        host: Name,
        record: Option<Name>,
    },
    /// Only if the workload still has this `resourceVersion`.
    Workload {
        workload: WorkloadRef,
        version: Name,
        action: WorkloadAction,
    },
    /// Set or remove a host's record of the workload that its slice is kept for.
    MarkHost {
        host: Name,
        record: Option<Name>,
    },
    /// Set or remove a host's record of when GKE's termination taint appeared.
    DateTaint {
        host: Name,
        at: Option<Time>,
    },
    /// Keep the autoscaler from removing a host, or stop doing so.
    Protect {
        host: Name,
        is_on: bool,
    },
    /// Create a PodTemplate and a ProvisioningRequest of this name.
    CreateRequest {
        name: Name,
        spec: Arc<RequestSpec>,
    },
    DeleteRequest {
        namespace: Name,
        name: Name,
        uid: Name,
    },
    /// Set or remove a host's copy of the reservations.
    CopyReservations {
        host: Name,
        record: Option<Name>,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum WorkloadAction {
    /// Set `spec.suspend`, and our mark to this text.
    Suspend(Name),
    /// Clear both.
    Resume,
    /// Remove only the mark.
    Unmark,
    /// Note that we have stopped some of its pods, whose replacements must not fail for waiting.
    WaiveMaxWait,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum PodAction {
    /// Change an annotation, so that kube-scheduler tries the pod again.
    Wake(Time),
    /// Set or remove the record of its group's holds.
    Record(Option<Name>),
    /// Lift our gate, and narrow the pod's node affinity, which is `terms`, to one host.
    Pin {
        host: Name,
        terms: Arc<[NodeTerm]>,
    },
    /// Set or clear the host that kube-scheduler tries first.
    Nominate(Option<Name>),
    /// Lift our gate without a pin, and mark the pod as the autoscaler's bait.
    Scout,
    /// Hide it from the autoscaler, or show it again.
    DelayScaleUp(bool),
    /// Lift our gate from a pod that we don't place.
    Ungate,
    /// Remove the hold, pin and deadline that someone else may have written.
    Unmark,
    /// Take the Job controller's finalizer off it and add our mark, so that its end costs no retry.
    /// Unless it is forced, an eviction must first pass as a dry run.
    Untrack {
        is_forced: bool,
    },
    /// Undo that.
    Track,
    Evict,
    /// Delete it with this grace period, whatever its disruption budget or its own period.
    Delete {
        grace: Duration,
    },
    /// Remove the label by which JobSet's `exclusive-topology` ties new pods to this one's pool.
    Unlink,
    /// Record the gang's deadline, and end the pod this long after its start.
    Limit {
        deadline: Time,
        after: Duration,
    },
    Fail(Overrun),
    /// Set the deletion cost by which its ReplicaSet chooses the pods to remove.
    Cost(u32),
}

/// A time limit that a gang has passed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Overrun {
    MaxWait,
    MaxRun,
}

impl Overrun {
    pub fn reason(self) -> Reason {
        match self {
            Self::MaxWait => Reason::MaxWaitExceeded,
            Self::MaxRun => Reason::MaxRunExceeded,
        }
    }

    pub fn message(self) -> &'static str {
        match self {
            Self::MaxWait => "its gang got no slice within slicekeeper.io/max-wait",
            Self::MaxRun => "its gang has used up slicekeeper.io/max-run",
        }
    }
}

/// An event for a pod. It is said once, and may be lost.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Notice {
    pub pod: PodRef,
    pub reason: Reason,
    pub message: String,
    /// What the message of a `WaitingForSlice` says, as data.
    pub wait: Option<Wait>,
}

/// An event for a workload.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct WorkloadNotice {
    pub workload: WorkloadRef,
    pub reason: Reason,
    pub message: String,
}

/// An event for a node.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HostNotice {
    pub host: Name,
    pub reason: Reason,
    pub message: String,
}

/// An event's reason. The names are public surface.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Display, VariantNames)]
pub enum Reason {
    WaitingForSlice,
    SliceClaimed,
    Preempting,
    Preempted,
    GangIncomplete,
    SliceForming,
    SliceFailed,
    PlacementFailed,
    MaxWaitExceeded,
    MaxRunExceeded,
    SlicesKept,
    Requeued,
    Moving,
    StopRefused,
    ProvisioningFailed,
    HostPassedOver,
    UnreadableTime,
}

impl Reason {
    /// Whether the event reports progress and not trouble.
    pub fn is_normal(self) -> bool {
        matches!(
            self,
            Self::SliceClaimed | Self::Preempting | Self::SliceForming | Self::SlicesKept
        )
    }
}

/// Something that happened and is worth counting.
#[derive(Clone, Debug, PartialEq)]
pub enum Milestone {
    /// A gang got a slice after waiting this long, in this queue if there are any.
    Claimed(Duration, Option<Name>),
    /// A queue lost the work of these chip-seconds to a preemption.
    Lost {
        queue: Name,
        accelerator: Name,
        chip_seconds: f64,
    },
    /// We have begun to take these pods, by UID, off their hosts. `by` is a pod of the preemptor.
    Stopped {
        pods: Vec<Name>,
        cause: StopCause,
        by: Option<PodRef>,
    },
    /// A gang was chosen as a victim.
    Preempted,
    /// A Slice of ours became Ready after this long.
    SliceFormed(Duration),
    SliceFailed,
    /// A workload's slices were kept while it restarts.
    RestartKept,
    Requeued,
    /// A gang that lost a host was sent to another slice.
    Moved,
    /// What every reservation has come to since the last time.
    Charged(Vec<Charge>),
    /// The queues that there are, and what they have held since the last time.
    Used(BTreeSet<Name>, Vec<QueueUse>),
}

/// Why we take pods off their hosts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StopCause {
    /// A gang with a better right needs the hosts.
    Preempted,
    /// Their Slice is lost, so they can do no more work.
    SliceFailed,
    /// They are to start again on another slice.
    Moved(MoveReason),
    /// Their gang can't become whole where it is.
    Misplaced,
}

/// Why a part has to leave its slice for another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MoveReason {
    LostHost,
    /// GKE is about to stop one of its hosts.
    Maintenance,
    /// Someone else, such as `kubectl drain`, has asked to evict one of its pods.
    Eviction,
    /// `slicekeeper drain` wants one of its hosts empty.
    Drain,
    /// It has agreed to make room for a larger gang.
    Room,
}

impl StopCause {
    /// Every cause, with the word that metrics use for it.
    pub const ALL: [(Self, &str); 8] = [
        (Self::Preempted, "preemption"),
        (Self::SliceFailed, "slice-failed"),
        (Self::Misplaced, "misplaced"),
        (Self::Moved(MoveReason::LostHost), "lost-host"),
        (Self::Moved(MoveReason::Maintenance), "maintenance"),
        (Self::Moved(MoveReason::Eviction), "eviction"),
        (Self::Moved(MoveReason::Drain), "drain"),
        (Self::Moved(MoveReason::Room), "room"),
    ];
}

impl MoveReason {
    /// What follows "moved for".
    pub fn occasion(self) -> &'static str {
        match self {
            Self::LostHost => "a lost host",
            Self::Maintenance => "maintenance",
            Self::Eviction => "an eviction",
            Self::Drain => "a drain",
            Self::Room => "a larger workload",
        }
    }
}

/// What a queue held of one accelerator over some time, in chip-seconds.
#[derive(Clone, Debug, PartialEq)]
pub struct QueueUse {
    pub queue: Name,
    pub accelerator: Name,
    pub used: f64,
    /// The part that was above its guarantee.
    pub borrowed: f64,
    /// The part that had no whole gang on it.
    pub idle: f64,
}

/// What a reservation came to over some time, in chip-seconds.
#[derive(Clone, Debug, PartialEq)]
pub struct Charge {
    pub reservation: Name,
    pub used: f64,
    pub unused: f64,
}

impl Outbox {
    pub(super) fn act(&mut self, pod: &Pod, action: PodAction) {
        self.actions.push(Action::Pod(pod.into(), action));
    }

    /// Every pod of a workload may ask for the same change.
    pub(super) fn change(&mut self, workload: &Workload, action: WorkloadAction) {
        let action = Action::Workload {
            workload: workload.suspended_through.as_ref().unwrap_or(&workload.id).clone(),
            version: workload.version.clone(),
            action,
        };
        if self.actions.last() != Some(&action) {
            self.actions.push(action);
        }
    }

    pub(super) fn tell_workload(&mut self, workload: &Workload, reason: Reason, message: String) {
        self.workload_notices.push(WorkloadNotice {
            workload: workload.id.clone(),
            reason,
            message,
        });
    }

    pub(super) fn tell_host(&mut self, host: &Name, reason: Reason, message: String) {
        self.host_notices.push(HostNotice { host: host.clone(), reason, message });
    }

    pub(super) fn tell(&mut self, pod: &Pod, reason: Reason, message: impl Into<String>) {
        self.notices.push(Notice { pod: pod.into(), reason, message: message.into(), wait: None });
    }

    pub(super) fn tell_wait(&mut self, pod: &Worker, wait: &Wait) {
        let (reason, message) = (Reason::WaitingForSlice, wait.message(&pod.demand.shape));
        let pod: &Pod = pod;
        self.notices.push(Notice { pod: pod.into(), reason, message, wait: Some(wait.clone()) });
    }
}
