//! The objects that constrain placement: disruption budgets and reservations.

use serde::{Deserialize, Serialize};

use super::{LabelSelector, Name, Pod, Shape, StatedShape, Time, Worker};

/// A PodDisruptionBudget.
#[derive(Clone, Debug, PartialEq)]
pub struct Budget {
    pub namespace: Name,
    pub name: Name,
    pub selector: LabelSelector,
    pub allowed: usize,
}

impl Budget {
    /// Whether the budget selects `pod`.
    pub fn covers(&self, pod: &Pod) -> bool {
        self.namespace == pod.namespace && self.selector.matches(&pod.labels)
    }
}

/// A number of slices of one shape, booked for some namespaces.
#[derive(Clone, Debug, PartialEq)]
pub struct Reservation {
    pub name: Name,
    pub created: Time,
    pub shape: StatedShape,
    pub count: usize,
    pub namespaces: Vec<Name>,
    pub start: Time,
    /// [`Time::NEVER`] if it has none.
    pub end: Time,
    /// Whether others may use its idle slices until its own gangs come.
    pub lends: bool,
    /// The most CPU that one pod may request, in thousandths.
    pub cpu: Option<u64>,
    /// The most memory that one pod may request, in thousandths.
    pub memory: Option<u64>,
    /// What its status says.
    pub reported: Option<Usage>,
}

impl Reservation {
    /// Whether a gang with this worker, on a slice of this shape, counts against the reservation.
    pub fn serves(&self, shape: &Shape, worker: &Worker) -> bool {
        self.shape.admits(shape)
            && self.namespaces.contains(&worker.namespace)
            && self.cpu.is_none_or(|ceiling| worker.resources.cpu <= ceiling)
            && self.memory.is_none_or(|ceiling| worker.resources.memory <= ceiling)
    }
}

/// How a reservation stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Usage {
    pub stage: Stage,
    /// Slices that its gangs hold.
    pub used: usize,
    /// Free slices kept for it.
    pub available: usize,
}

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    Hash,
    Serialize,
    Deserialize,
    strum::IntoStaticStr,
    strum::VariantNames,
)]
pub enum Stage {
    /// Its start has not come.
    Waiting,
    Active,
    /// Fewer slices are used or available than were booked.
    Short,
    Expired,
}
