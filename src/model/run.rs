//! The record of runs and of the fleet's time. It is stored as it is here, so later releases must
//! read these fields. Their comments are the descriptions in the CRDs.

use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Meter, Name, Time, Use, format_roughly, share};

/// How often the decider writes the fleet's total, which also shows that it is alive.
pub const HEARTBEAT: Duration = Duration::from_mins(1);

/// One attempt of a workload: from when it begins to wait until it lets go of its slices.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Run {
    pub namespace: Name,
    pub name: Name,
    pub spec: RunSpec,
    pub status: RunStatus,
    /// When an administrator put it first. The recorder never writes this.
    pub top: Option<Time>,
}

/// What was asked for.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RunSpec {
    /// Such as job/train.
    pub workload: Name,
    /// The same for all runs of a workload, and different for a later workload of its name.
    #[serde(default)]
    pub workload_key: Name,
    #[serde(flatten)]
    pub payer: Payer,
    /// The most chips that it has asked for at once.
    #[serde(default)]
    pub chips: u64,
    /// The most hosts that it has asked for at once.
    #[serde(default)]
    pub hosts: u64,
    #[serde(default)]
    pub priority: i32,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_run_seconds: Option<u64>,
    /// Set for a Job that runs several tasks, each on a slice of its own.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sweep: Option<Sweep>,
}

/// All that chip time can be summed by, besides the namespace.
#[derive(
    Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
pub struct Payer {
    /// Who created the workload.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub submitter: Option<Name>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub queue: Option<Name>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub accelerator: Option<Name>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub topology: Option<Name>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Sweep {
    pub tasks: u64,
    /// The tasks that run at once.
    pub parallelism: u64,
    pub hosts_per_task: u64,
}

/// What became of it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RunStatus {
    /// Waiting, Running or Ended; or Total, for the sum of runs whose own records had to go.
    #[schemars(with = "String")]
    pub phase: RunPhase,
    /// When it began to wait.
    pub submitted: Time,
    /// Its age in the queue, where it has kept that of an earlier run.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub queued_since: Option<Time>,
    /// When its first pod was bound to a host.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub started: Option<Time>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ended: Option<Time>,
    /// Why it ended.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    pub cause: Option<RunCause>,
    /// Why its pods are being stopped, while they are.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    pub stopping: Option<RunCause>,
    /// What it was last stopped for: a workload of this namespace, or else only a queue.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stopped_for: Option<Name>,
    /// How often a part of it was stopped while the rest went on.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub stopped_parts: u64,
    /// The first few node pools or hosts that it ran on.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub slices: Vec<Name>,
    /// The chip-seconds that it had used by certain times.
    #[serde(default, skip_serializing_if = "Meter::is_empty")]
    pub chip_seconds: Meter,
    /// The chips that it has had since the last of those times.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub holds: Option<Use>,
    /// The chip-seconds of pods that were preempted, moved or lost with their Slice.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub interrupted_chip_seconds: u64,
    #[serde(flatten)]
    pub prospect: Prospect,
    /// In a total, the number of runs.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub runs: u64,
    /// In a total, the records that it took in last. Any that still exist don't count again.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub replaces: Vec<Name>,
}

/// What the decider tells a run that waits.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Prospect {
    /// Its place among all that wait in the cluster, from 1.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub position: Option<usize>,
    /// A fixed word for why it waits.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<Name>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub message: Option<Name>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub advice: Option<Name>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub expected_start: Option<Time>,
    /// By, if run limits assure that start unless others arrive; About, if it is an estimate.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    pub certainty: Option<Certainty>,
    /// Why there is no expected start.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub no_start: Option<Name>,
    /// How its queue stands for its accelerator, in chips.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub quota: Option<QuotaUse>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct QuotaUse {
    pub used: u64,
    pub guaranteed: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub limit: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Certainty {
    By,
    About,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
pub enum RunPhase {
    #[default]
    Waiting,
    Running,
    Ended,
    Total,
}

/// Why a run or a pod ended. Where the pods of a run differ, the later variant speaks for them.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, strum::Display,
)]
pub enum RunCause {
    Succeeded,
    Deleted,
    Failed,
    Restarted,
    Suspended,
    MaxWait,
    MaxRun,
    Moved,
    SliceFailed,
    Preempted,
    #[serde(other)]
    Unknown,
}

impl RunCause {
    /// Whether work was taken off its hosts through no doing of its own.
    pub fn is_interruption(self) -> bool {
        matches!(self, Self::Moved | Self::SliceFailed | Self::Preempted)
    }
}

/// How a TPU pod or its workload has ended, as its object shows.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Outcome {
    pub uid: Name,
    pub cause: RunCause,
    pub at: Option<Time>,
}

#[expect(clippy::trivially_copy_pass_by_ref, reason = "serde passes a reference")]
fn is_zero(count: &u64) -> bool {
    *count == 0
}

impl Certainty {
    /// A start that is this far off, in words.
    pub fn describe(self, wait: Duration) -> String {
        match self {
            _ if wait.as_secs() == 0 => "is due to start".to_owned(),
            Self::By => format!("starts within {}", format_roughly(wait)),
            // More places would claim a precision that an estimate lacks.
            Self::About => {
                let step =
                    [86_400, 3_600, 600, 60].into_iter().find(|step| wait.as_secs() >= 3 * step);
                let step = step.unwrap_or(60);
                let rounded = ((wait.as_secs() + step / 2) / step).max(1) * step;
                format!("starts in about {}", format_roughly(Duration::from_secs(rounded)))
            }
        }
    }
}

impl RunPhase {
    pub fn is_open(self) -> bool {
        matches!(self, Self::Waiting | Self::Running)
    }
}

impl Run {
    /// Its chip time, with what it holds counted up to `until`.
    pub fn meter(&self, until: Time) -> Meter {
        let mut meter = self.status.chip_seconds.clone();
        meter.run_on(self.status.holds.unwrap_or_default(), until);
        meter
    }

    /// The time that it waited, or has so far.
    pub fn wait(&self, now: Time) -> Duration {
        let RunStatus { submitted, started, ended, .. } = self.status;
        started.or(ended).unwrap_or(now).since(submitted)
    }

    /// The time that it ran, or has so far.
    pub fn length(&self, now: Time) -> Option<Duration> {
        Some(self.status.ended.unwrap_or(now).since(self.status.started?))
    }

    /// Its workload's key and age in the queue, if it waits and that age is an earlier run's.
    pub fn kept_age(&self) -> Option<(&Name, Time)> {
        let key = &self.spec.workload_key;
        let since = self.status.queued_since.filter(|_| self.status.phase == RunPhase::Waiting)?;
        self.has_own_key().then_some((key, since))
    }

    /// Most keys are `namespace/UID`.
    pub fn workload_uid(&self) -> Option<Name> {
        let (_, uid) = self.spec.workload_key.split_once('/')?;
        (!uid.contains('/')).then(|| uid.into())
    }

    /// An edited record must not speak for another namespace's workload.
    pub fn has_own_key(&self) -> bool {
        self.spec.workload_key.split('/').next() == Some(&self.namespace)
    }

    /// For a sweep, the chips of one task.
    pub fn chips_per_task(&self) -> Option<u64> {
        Some(share(self.spec.chips, self.spec.sweep?.hosts_per_task, self.spec.hosts))
    }
}

/// The fleet's chips, or chip-seconds, by what they were doing. Each is in exactly one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Division {
    /// Under a pod that runs.
    pub running: u64,
    /// Under a pod that does not run yet, or given to a gang whose pods are on their way.
    pub starting: u64,
    /// Empty, and held for a workload that waits, restarts or lacks pods.
    pub held_empty: u64,
    /// Empty, and set aside for a reservation.
    pub reserved: u64,
    /// Down, or in no slice that is whole.
    pub broken: u64,
    pub free: u64,
    /// No replica was deciding.
    pub unknown: u64,
}

impl Division {
    pub fn parts(self) -> [(&'static str, u64); 7] {
        [
            ("running", self.running),
            ("starting", self.starting),
            ("held empty", self.held_empty),
            ("reserved", self.reserved),
            ("broken", self.broken),
            ("free", self.free),
            ("unknown", self.unknown),
        ]
    }

    pub fn total(self) -> u64 {
        self.parts().into_iter().fold(0, |sum, (_, part)| sum.saturating_add(part))
    }

    /// As many chips, of which nothing is known.
    #[must_use]
    pub fn unseen(self) -> Self {
        Self { unknown: self.total(), ..Self::default() }
    }

    /// Adds `other`, multiplied by `part / whole`.
    pub fn add(&mut self, other: Self, part: u64, whole: u64) {
        let Self { running, starting, held_empty, reserved, broken, free, unknown } = self;
        let own = [running, starting, held_empty, reserved, broken, free, unknown];
        for (own, (_, more)) in own.into_iter().zip(other.parts()) {
            *own = own.saturating_add(share(more, part, whole));
        }
    }
}

/// How the fleet's time was spent on one day, in UTC.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct FleetDay {
    /// An hour each, or less at either end.
    pub periods: Vec<FleetPeriod>,
    /// The chips at the end of the last period.
    pub chips: Division,
    /// Every start and end of a run before this is on record.
    pub recorded_until: Time,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct FleetPeriod {
    pub from: Time,
    pub to: Time,
    pub chip_seconds: Division,
}

impl FleetDay {
    /// Its date, such as `2030-01-31`.
    pub fn name(&self) -> Name {
        self.periods.first().map(|it| it.from.date()).unwrap_or_default().into()
    }

    pub fn until(&self) -> Time {
        self.periods.last().map(|it| it.to).unwrap_or_default()
    }
}
