//! What a seed makes up before the run: settings, jobs and a reservation.

use std::{ops::Range, time::Duration};

use fastrand::Rng;
use slicekeeper::planner::Policy;

use crate::{
    api::Refusal,
    fleet::{Fleet, Shape},
};

/// Simulated time, in seconds.
pub(crate) type Second = i64;

/// Jobs arrive and faults strike until this time. After it, everything must drain.
pub(crate) const STORM: Second = 60;
/// The longest that an event, a write or a binding that needs no volume is under way.
pub(crate) const LAG: Second = 2;
pub(crate) const STARVATION: Second = 25;
pub(crate) const MAX_GRACE: Second = 10;
pub(crate) const LEAD: Second = 20;
pub(crate) const SLICE_IDLE: Second = 5;
pub(crate) const SLICE_TIMEOUT: Second = 12;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Mode {
    Extender,
    Gates,
}

/// How the server is set up, and what else runs in the cluster.
#[derive(Debug)]
#[expect(clippy::struct_excessive_bools, reason = "these settings are independent")]
pub(crate) struct Settings {
    pub(crate) evict_incomplete: bool,
    pub(crate) bind_timeout: Second,
    pub(crate) incomplete_after: Second,
    pub(crate) autoscales: bool,
    /// Whether the server asks the autoscaler for slices.
    pub(crate) provisions: bool,
    pub(crate) has_fillers: bool,
    pub(crate) restart_grace: Second,
    pub(crate) move_after: Option<Second>,
    /// Whether the planner does as little in a step as it would with a queue of thousands.
    pub(crate) is_overloaded: bool,
    /// The nodes without TPUs. The planner nominates hosts only in a large cluster.
    pub(crate) other_nodes: usize,
    pub(crate) refusal: Option<Refusal>,
    /// When the JobSet controller is down.
    pub(crate) outage: Range<Second>,
}

impl Settings {
    pub(crate) fn random(rng: &mut Rng, fleet: &Fleet, has_workloads: bool) -> Self {
        let is_hasty = rng.usize(..3) == 0;
        let autoscales = !fleet.is_dynamic && rng.usize(..5) < 2;
        Self {
            evict_incomplete: is_hasty && rng.usize(..4) > 0,
            bind_timeout: if is_hasty { 15 } else { 60 },
            incomplete_after: if is_hasty { 25 } else { 600 },
            autoscales,
            provisions: autoscales && rng.usize(..3) == 0,
            has_fillers: rng.usize(..4) == 0,
            restart_grace: if rng.bool() { 12 } else { 30 },
            move_after: (has_workloads && rng.bool()).then_some(6),
            is_overloaded: rng.usize(..8) == 0,
            other_nodes: 0,
            refusal: None,
            outage: 0..0,
        }
    }

    /// How long a suspend gets to show before the planner evicts.
    pub(crate) fn suspend_timeout(&self) -> Second {
        (self.bind_timeout / 2).min(20)
    }

    pub(crate) fn policy(&self) -> Policy {
        let seconds = |span: Second| Duration::from_secs(span.unsigned_abs());
        Policy {
            evict_incomplete: self.evict_incomplete,
            bind_timeout: seconds(self.bind_timeout),
            incomplete_after: seconds(self.incomplete_after),
            starvation_after: seconds(STARVATION),
            reservation_lead: seconds(LEAD),
            slice_idle: seconds(SLICE_IDLE),
            slice_timeout: seconds(SLICE_TIMEOUT),
            restart_grace: seconds(self.restart_grace),
            move_after: self.move_after.map(seconds),
            provision_class: self.provisions.then(|| "class".into()),
            max_grace: seconds(MAX_GRACE),
            audits_caches: true,
            step_effort: if self.is_overloaded { 100 } else { usize::MAX },
            ..Policy::default()
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    /// An Indexed Job, with as many pods as its gangs have.
    Indexed,
    /// A Job whose pods have no index.
    Plain,
    /// A JobSet, whose replicas start together unless they are single hosts.
    JobSet,
    /// A service, which is deleted once it has done its work. Its rollouts are `Recreate`.
    Deployment,
}

/// What a Job's `podFailurePolicy` says.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum FailurePolicy {
    None,
    IgnoreDisruption,
    /// A `FailJob` rule for the exit code of a pod that is shut down.
    FailOnShutdown,
}

/// Who runs a job, which decides whether the planner sees more of it than its pods.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Manager {
    /// Its `managedBy` names another controller, so it is no workload.
    Foreign,
    Usual,
    /// The usual controller, beside a tool that syncs it from Git and may undo a suspend.
    Synced,
}

#[derive(Clone, Debug)]
#[expect(clippy::struct_excessive_bools, reason = "these traits are independent")]
pub(crate) struct Job {
    pub(crate) kind: Kind,
    pub(crate) manager: Manager,
    pub(crate) namespace: &'static str,
    pub(crate) shape: Shape,
    pub(crate) gangs: usize,
    /// Whether its pods set a `subdomain`, by which they find each other.
    pub(crate) has_subdomain: bool,
    /// The replicas that an elastic JobSet can't do without.
    pub(crate) min_slices: Option<usize>,
    /// A Job's `backoffLimit`, or a JobSet's `maxRestarts`.
    pub(crate) retries: usize,
    pub(crate) failure_policy: FailurePolicy,
    /// Whether its pods crash when a peer goes.
    pub(crate) is_fragile: bool,
    pub(crate) is_movable: bool,
    pub(crate) priority: i32,
    pub(crate) preempts: bool,
    /// Whether followers are created only once their leader is bound.
    pub(crate) leader_first: bool,
    pub(crate) arrives: Second,
    /// How long each gang must run whole.
    pub(crate) work: Second,
    pub(crate) grace: Second,
    /// How long its pods stay on after their grace period, as under a kubelet that hangs.
    pub(crate) overstay: Second,
    pub(crate) max_run: Option<Second>,
    pub(crate) max_wait: Option<Second>,
    /// Which of the cluster's disruption budgets covers it.
    pub(crate) budget: Option<usize>,
    /// How long the volume that its pods share takes to provision.
    pub(crate) provisioning: Option<Second>,
}

impl Job {
    pub(crate) fn random(rng: &mut Rng, fleet: &Fleet, has_workloads: bool) -> Self {
        let shape = fleet.random_shape(rng);
        let kind = [Kind::Indexed, Kind::Indexed, Kind::Plain, Kind::JobSet][rng.usize(..4)];
        let gangs = match kind {
            Kind::JobSet if shape.hosts < 16 => rng.usize(2..=3),
            Kind::Indexed if shape.hosts < 16 && rng.usize(..4) == 0 => 2,
            _ => 1,
        };
        Self {
            kind,
            manager: match rng.usize(..10) {
                0..2 if has_workloads => Manager::Synced,
                2..8 if has_workloads => Manager::Usual,
                _ => Manager::Foreign,
            },
            namespace: ["red", "blue"][rng.usize(..2)],
            shape,
            gangs,
            has_subdomain: true,
            min_slices: None,
            retries: 1_000,
            failure_policy: FailurePolicy::None,
            is_fragile: false,
            is_movable: false,
            priority: [0, 0, 0, 10, 20][rng.usize(..5)],
            preempts: rng.usize(..5) > 0,
            leader_first: kind == Kind::JobSet && rng.bool(),
            arrives: rng.i64(0..STORM),
            work: rng.i64(1..50),
            grace: rng.i64(0..6),
            overstay: 0,
            max_run: (gangs == 1 && rng.usize(..6) == 0).then(|| rng.i64(5..30)),
            max_wait: (rng.usize(..8) == 0).then(|| rng.i64(0..20)),
            budget: None,
            // Long waits take long to simulate, so they are rare.
            provisioning: match rng.usize(..600) {
                0 => Some(rng.i64(200..700)),
                1..5 => Some(rng.i64(120..200)),
                5..25 => Some(rng.i64(5..40)),
                _ => None,
            },
        }
    }

    /// The slices that it must get at once.
    pub(crate) fn slices_at_once(&self) -> usize {
        let is_multislice = self.kind == Kind::JobSet && self.shape.hosts > 1;
        self.min_slices.unwrap_or(if is_multislice { self.gangs } else { 1 })
    }

    /// Whether the others can go on without this gang.
    pub(crate) fn stops_alone(&self, gang: usize) -> bool {
        match self.kind {
            // Nothing tells the planner that its gangs belong together.
            _ if self.manager == Manager::Foreign => true,
            Kind::Indexed | Kind::Plain => {
                self.gangs > 1
                    && (!self.has_subdomain
                        || self.failure_policy == FailurePolicy::IgnoreDisruption)
            }
            Kind::JobSet => self.min_slices.is_some_and(|fewest| gang >= fewest),
            Kind::Deployment => true,
        }
    }

    /// Whether the Job controller runs it, and counts its pods' failures.
    pub(crate) fn is_batch(&self) -> bool {
        self.manager != Manager::Foreign && self.kind != Kind::Deployment
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Reservation {
    pub(crate) namespace: &'static str,
    pub(crate) shape: Shape,
    pub(crate) count: usize,
    pub(crate) start: Second,
    pub(crate) end: Second,
    pub(crate) lends: bool,
}

impl Reservation {
    pub(crate) fn random(rng: &mut Rng, fleet: &Fleet) -> Option<Self> {
        let start = rng.i64(0..STORM);
        let shape = fleet.random_shape(rng);
        let reservation = Self {
            namespace: "red",
            shape,
            count: rng.usize(1..=2),
            start,
            end: start + rng.i64(20..80),
            lends: false,
        };
        (rng.usize(..3) == 0).then_some(reservation)
    }

    pub(crate) fn is_in_force(&self, now: Second) -> bool {
        (self.start - LEAD..self.end).contains(&now)
    }

    pub(crate) fn serves(&self, job: &Job) -> bool {
        job.namespace == self.namespace && job.shape.topology == self.shape.topology
    }
}
