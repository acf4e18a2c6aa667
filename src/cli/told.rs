//! What the decider has told waiting runs. A tenant can't work that out, and may read it.

use std::collections::HashMap;

use kube::Client;

use crate::{
    cluster::records::{self, Selection, Unlisted},
    model::{Change, Name, Run, Time},
    planner::report::{GangReport, GangState},
};

/// The seconds in which the decider writes a new run's record.
pub(super) const PROMPT: u64 = 15;

/// The open runs that the caller may read, by workload key.
pub(super) struct OpenRuns(HashMap<Name, Run>);

impl OpenRuns {
    /// Those of all namespaces, or else of one. Commands go on without them.
    pub(super) async fn read(client: &Client, namespace: &str) -> Result<Self, Unlisted> {
        let read = async |namespace| {
            let mut runs = Vec::new();
            let take = |run: Result<Run, _>| runs.extend(run.ok());
            records::list_runs(client, Selection { namespace, only_open: true }, take).await?;
            Ok(Self::among(runs.iter()))
        };
        match read(None).await {
            Err(Unlisted::Forbidden(_)) => read(Some(namespace)).await,
            outcome => outcome,
        }
    }

    pub(super) fn among<'a>(runs: impl Iterator<Item = &'a Run>) -> Self {
        let open = runs.filter(|run| run.status.phase.is_open() && run.has_own_key());
        Self(open.map(|run| (run.spec.workload_key.clone(), run.clone())).collect())
    }

    pub(super) fn ages(&self) -> impl Iterator<Item = (&Name, Time)> {
        self.0.values().filter_map(Run::kept_age)
    }

    /// What tells a planner of those that `top` has put first.
    pub(super) fn tops(&self) -> impl Iterator<Item = Change> {
        self.0
            .iter()
            .filter_map(|(key, run)| Some(Change::Top(key.clone(), Some((key.clone(), run.top?)))))
    }

    fn of(&self, gang: &GangReport) -> Option<&Run> {
        self.0.get(&gang.lead.run_key()).filter(|_| gang.state == GangState::Waiting)
    }

    /// Whether the record answers for all that have waited long enough to be in it.
    pub(super) fn covers(&self, gangs: &[GangReport]) -> bool {
        let waiting = gangs.iter().filter(|gang| gang.state == GangState::Waiting);
        waiting.filter(|gang| gang.age_seconds > PROMPT).all(|gang| self.of(gang).is_some())
    }

    /// For a caller who can't see the whole cluster. A record speaks for its run's first gangs.
    pub(super) fn answer(&self, gangs: &mut [GangReport], now: Time) {
        for gang in gangs.iter_mut() {
            let Some(Run { spec, status, .. }) = self.of(gang) else { continue };
            let prospect = &status.prospect;
            (gang.position, gang.queue) = (prospect.position, spec.payer.queue.clone());
            gang.told.quota = prospect.quota;
            gang.take_start(prospect, now);
            // A pod's event has the same reason, and has it sooner, for as long as it lasts.
            if prospect.reason.as_deref().is_some_and(|it| gang.reason.is_none_or(|own| own == it))
            {
                gang.take_reason(prospect);
            }
        }
        gangs.sort_by_key(|gang| (gang.position, gang.state >= GangState::Startable));
    }

    /// For one who can: estimates for the gangs to which run limits promise nothing.
    pub(super) fn add_estimates(&self, gangs: &mut [GangReport], now: Time) {
        for gang in gangs.iter_mut().filter(|gang| gang.expected_start.is_none()) {
            let prospect = self.of(gang).map(|run| &run.status.prospect);
            if let Some(prospect) = prospect.filter(|it| it.expected_start.is_some()) {
                gang.take_start(prospect, now);
            }
        }
    }
}
