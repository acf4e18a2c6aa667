//! Why a search found no room. Decisions go by the variants of [`NoRoom`], and the words that people
//! read are derived from it.

use crate::{
    model::Name,
    planner::{Flaw, Wait},
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum NoRoom {
    /// No slice would do even in an empty fleet. This is the nearest miss, if any has the shape.
    Unfit(Option<Flaw>),
    /// Some would, but fewer than the slices that must start together.
    FleetTooSmall(usize),
    OverLimit {
        queue: Name,
        chips: u64,
    },
    /// It may take slices back, once their borrowers have had their `minRun`.
    Spared,
    /// It might preempt, if this kind could be read.
    Unsynced(&'static str),
    InUse(Blocker),
}

/// What stands between an entry and slices that would serve it. It is for the explanation only.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Blocker {
    /// Holders that it may not preempt, on too many of the slices of which it needs this number.
    Holders(usize),
    Kept,
    Reserved(Name),
    Budget,
    Kueue,
}

impl NoRoom {
    /// Whether no holder's end would help, so that nothing is kept or guaranteed for it.
    pub(super) fn is_hopeless(&self) -> bool {
        match self {
            Self::Unfit(_) | Self::FleetTooSmall(_) => true,
            Self::OverLimit { .. } | Self::Spared | Self::Unsynced(_) | Self::InUse(_) => false,
        }
    }

    pub(super) fn explain(&self) -> Wait {
        match self.clone() {
            Self::Unfit(flaw) => flaw.map_or(Wait::NoSlice, Wait::Unfit),
            Self::OverLimit { queue, chips } => Wait::Limit { queue, chips },
            Self::Spared => Wait::MinRun,
            Self::Unsynced(kind) => Wait::Blind(kind.into()),
            Self::InUse(Blocker::Holders(1)) => Wait::Busy,
            Self::FleetTooSmall(slices) | Self::InUse(Blocker::Holders(slices)) => {
                Wait::TooFew(slices)
            }
            Self::InUse(Blocker::Kept) => Wait::Kept,
            Self::InUse(Blocker::Reserved(name)) => Wait::Reserved(name),
            Self::InUse(Blocker::Budget) => Wait::Budget,
            Self::InUse(Blocker::Kueue) => Wait::Kueue,
        }
    }
}
