//! Which kinds can be read, and whether that is enough to decide on.

use std::{collections::BTreeMap, time::Duration};

use tokio::time::Instant;
use tracing::{info, warn};

use crate::{
    cluster::{
        Cause, Degradation,
        kinds::{KINDS, Kind, NOTHING_BOUGHT, Need},
        watch::Update,
    },
    model::{Change, names::kinds},
};

/// How long the optional kinds are waited for, once the essential ones are in.
const PATIENCE: Duration = Duration::from_secs(5);

pub(super) struct Coverage {
    /// The kinds that are not current. There is no cause during the first list.
    gaps: BTreeMap<&'static str, Gap>,
    readiness: Readiness,
}

#[derive(Clone, Copy)]
struct Gap {
    kind: &'static Kind,
    cause: Option<Cause>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Readiness {
    LacksEssentials,
    WaitingUntil(Instant),
    Ready,
}

impl Gap {
    fn is_unsynced(self) -> bool {
        match self.cause {
            Some(Cause::Missing) => false,
            Some(Cause::Forbidden) => !self.kind.is_add_on(),
            _ => true,
        }
    }

    fn describe(self) -> Degradation {
        let cause = self.cause.unwrap_or(Cause::Failing);
        let effect = match (self.kind.need, cause) {
            _ if self.kind.plural == kinds::REQUESTS => NOTHING_BOUGHT,
            (_, Cause::Missing) => "they play no part in placement",
            (Need::Essential, _) => "nothing is placed",
            (Need::AddOn { forbidden, .. }, Cause::Forbidden) => forbidden,
            (Need::Optional { blind } | Need::AddOn { blind, .. }, _) => blind,
        };
        Degradation::new(self.kind.plural, cause, effect)
    }
}

impl Coverage {
    pub(super) fn new() -> Self {
        let gaps = KINDS.iter().map(|kind| (kind.plural, Gap { kind, cause: None })).collect();
        Self { gaps, readiness: Readiness::LacksEssentials }
    }

    /// Takes in a stream's report, and gives what the planner must be told.
    pub(super) fn note(&mut self, kind: &'static Kind, update: Update) -> Option<Change> {
        let (cause, failure) = match update {
            Update::Changed(change) => return Some(change),
            Update::Ended(_) => return None,
            Update::Synced => {
                if self.gaps.remove(kind.plural)?.cause.is_some() {
                    info!(kind = kind.plural, "following this kind again");
                }
                return Some(Change::Blind(kind.plural, false));
            }
            Update::Missing => (Cause::Missing, None),
            Update::Lost(it) if it.code() == Some(403) => (Cause::Forbidden, Some(it)),
            Update::Lost(it) => (Cause::Failing, Some(it)),
        };
        let gap = Gap { kind, cause: Some(cause) };
        if self.gaps.insert(kind.plural, gap).is_some_and(|old| old.cause == gap.cause) {
            return None;
        }
        let (is_essential, kind) = (kind.need == Need::Essential, kind.plural);
        match failure {
            None if gap.describe().is_trouble() => warn!(kind, "{}", gap.describe()),
            None => info!(kind, "the cluster does not serve this kind; placing without it"),
            Some(error) if is_essential => {
                warn!(kind, %error, "cannot follow the cluster; deciding nothing meanwhile");
                self.readiness = Readiness::LacksEssentials;
            }
            Some(error) => warn!(kind, %error, "{}", gap.describe()),
        }
        Some(Change::Blind(kind, gap.is_unsynced()))
    }

    /// What tells a new planner of the kinds that it has not seen.
    pub(super) fn unsynced_kinds(&self) -> impl Iterator<Item = Change> {
        self.gaps.values().map(|gap| Change::Blind(gap.kind.plural, gap.is_unsynced()))
    }

    /// Whether there is enough to decide on.
    pub(super) fn suffices(&mut self, now: Instant) -> bool {
        let mut gaps = self.gaps.values();
        if self.readiness == Readiness::LacksEssentials
            && gaps.clone().all(|gap| gap.kind.need != Need::Essential)
        {
            self.readiness = Readiness::WaitingUntil(now + PATIENCE);
        }
        if let Readiness::WaitingUntil(due) = self.readiness
            && (due <= now || !gaps.any(|gap| gap.is_unsynced()))
        {
            for gap in self.gaps.values().filter(|gap| gap.cause.is_none()) {
                warn!(kind = gap.kind.plural, error = "no answer yet", "{}", gap.describe());
            }
            self.readiness = Readiness::Ready;
        }
        self.readiness == Readiness::Ready
    }

    pub(super) fn degradations(&self) -> Vec<Degradation> {
        let is_late = |gap: &&Gap| gap.cause.is_some() || self.readiness == Readiness::Ready;
        self.gaps.values().filter(is_late).map(|gap| gap.describe()).collect()
    }
}
