//! Publishes notices as events, at a limited rate. Namespaces take turns.

use std::{convert::Infallible, future::pending, time::Duration};

use futures_util::{StreamExt, stream};
use kube::Client;
use parking_lot::Mutex;
use tokio::{sync::Notify, time::sleep};
use tracing::{debug, info, warn};

use super::turns::{Limits, Turns};
use crate::{
    cluster::write::{self, AnyNotice},
    model::Name,
    planner::{HostNotice, Notice, Reason, WorkloadNotice},
};

/// At most 50 events a second.
const SPACING: Duration = Duration::from_millis(20);
/// The most notices that wait in each queue.
const BACKLOG: usize = 5_000;
/// A namespace's events go one by one, so that they stay in order.
const IN_FLIGHT: Limits = Limits { per_lane: 1, shared: 8, total: 8 };

pub(super) struct Events {
    /// News first; then the reasons for waiting, of which a large gang has one for every pod.
    queues: Mutex<[Turns<Name, AnyNotice>; 2]>,
    wakeup: Notify,
}

impl Default for Events {
    fn default() -> Self {
        Self { queues: Mutex::new([IN_FLIGHT; 2].map(Turns::new)), wakeup: Notify::new() }
    }
}

impl Events {
    pub(super) fn submit(&self, notices: Vec<Notice>) {
        for notice in notices {
            let Notice { pod, reason, message, .. } = &notice;
            let is_routine = *reason == Reason::WaitingForSlice;
            if is_routine {
                debug!(namespace = &*pod.namespace, pod = &*pod.name, ?reason, "{message}");
            } else {
                info!(namespace = &*pod.namespace, pod = &*pod.name, ?reason, "{message}");
            }
            self.push(AnyNotice::Pod(notice), is_routine);
        }
    }

    pub(super) fn submit_for_workloads(&self, notices: Vec<WorkloadNotice>) {
        for notice in notices {
            let WorkloadNotice { workload, reason, message } = &notice;
            let (namespace, name) = (&*workload.namespace, &*workload.name);
            info!(namespace, kind = %workload.kind, name, ?reason, "{message}");
            let is_routine = *reason == Reason::WaitingForSlice;
            self.push(AnyNotice::Workload(notice), is_routine);
        }
    }

    pub(super) fn submit_for_hosts(&self, notices: Vec<HostNotice>) {
        for notice in notices {
            warn!(node = &*notice.host, reason = ?notice.reason, "{}", notice.message);
            self.push(AnyNotice::Host(notice), false);
        }
    }

    fn push(&self, notice: AnyNotice, is_routine: bool) {
        let queue = &mut self.queues.lock()[usize::from(is_routine)];
        queue.push(notice.namespace().into(), notice);
        queue.shed(BACKLOG);
        self.wakeup.notify_one();
    }

    pub(super) async fn run(&self, client: &Client) -> Infallible {
        let publish = |(queue, notice): (usize, AnyNotice)| async move {
            if let Err(error) = write::publish(client, &notice).await {
                warn!(%error, "an event was lost");
            }
            self.queues.lock()[queue].finish(&notice.namespace().into());
            self.wakeup.notify_one();
        };
        stream::repeat(()).then(|()| self.next()).for_each_concurrent(None, publish).await;
        pending().await
    }

    /// The next notice, and which queue it is from.
    async fn next(&self) -> (usize, AnyNotice) {
        sleep(SPACING).await;
        loop {
            let start = |queue: usize| Some((queue, self.queues.lock()[queue].start()?.1));
            if let Some(next) = (0..2).find_map(start) {
                return next;
            }
            self.wakeup.notified().await;
        }
    }
}
