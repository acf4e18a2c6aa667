//! The connections that are open, and the bound on their number.

use tokio::task::AbortHandle;
use tracing::warn;

use super::activity::Activity;

/// Past its limit it closes an old connection in place of refusing the new one. Otherwise whoever
/// holds enough of them would shut out the API server and the kubelet's probes.
pub(super) struct OpenConnections {
    limit: usize,
    open: Vec<(Activity, AbortHandle)>,
}

impl OpenConnections {
    pub(super) fn new(limit: usize) -> Self {
        Self { limit, open: Vec::new() }
    }

    pub(super) fn add(&mut self, activity: Activity, task: AbortHandle) {
        self.open.retain(|(_, task)| !task.is_finished());
        self.open.push((activity, task));
        if self.open.len() > self.limit
            && let Some(stalest) = (0..self.open.len()).min_by_key(|&at| self.open[at].0.since())
        {
            warn!(
                limit = self.limit,
                "too many connections; closed the one that was quiet longest"
            );
            self.open.swap_remove(stalest).1.abort();
        }
    }
}
