//! Workloads that are between two sets of pods.

use serde::Serialize;

use super::Title;
use crate::{
    model::{Suspension, format_duration},
    planner::state::{Purpose, State},
};

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct WorkloadReport {
    #[serde(flatten)]
    pub title: Title,
    pub state: WorkloadState,
    /// Such as `restarting, held for 1m40s` or `requeued for job/x`.
    pub message: String,
    /// The slices that are kept for it.
    pub slices: Vec<String>,
    pub kept_seconds: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum WorkloadState {
    Restarting,
    /// Some of its replicated jobs have started, and slices are kept for the others.
    Starting,
    Requeued,
    /// By its owner, or by a queue such as Kueue.
    Suspended,
}

pub(super) fn workloads(state: &State) -> Vec<WorkloadReport> {
    let mut reports: Vec<WorkloadReport> = Vec::new();
    for hold in state.set_aside.holds().iter() {
        let Some(title) = state.inventory.workload(&hold.workload_key).map(Title::of_workload)
        else {
            continue;
        };
        if let Some(report) = reports.last_mut().filter(|report| report.title == title) {
            report.slices.push(hold.placement.id.to_string());
            continue;
        }
        let left = state.clock.time_at(hold.until).since(state.clock.now());
        let (phase, word) = match hold.purpose {
            Purpose::Restart => (WorkloadState::Restarting, "restarting"),
            Purpose::Move => (WorkloadState::Restarting, "moving"),
            Purpose::Start => (WorkloadState::Starting, "starting"),
        };
        let (message, slices) = (
            format!("{word}, held for {}", format_duration(left)),
            vec![hold.placement.id.to_string()],
        );
        reports.push(WorkloadReport {
            title,
            state: phase,
            message,
            slices,
            kept_seconds: Some(left.as_secs()),
        });
    }
    reports.extend(state.inventory.workloads().filter_map(|workload| {
        let (state, message) = match &workload.suspension {
            Suspension::Ours(purpose) => {
                (WorkloadState::Requeued, format!("requeued for {purpose}"))
            }
            Suspension::Others => (WorkloadState::Suspended, "suspended".to_owned()),
            Suspension::None | Suspension::Undone => return None,
        };
        let title = Title::of_workload(workload);
        Some(WorkloadReport { title, state, message, slices: Vec::new(), kept_seconds: None })
    }));
    reports.sort_by(|a, b| a.title.cmp(&b.title));
    reports
}
