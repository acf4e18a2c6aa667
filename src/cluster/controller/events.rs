//! Publishes notices as events, at a limited rate.

use std::{collections::VecDeque, convert::Infallible, time::Duration};

use kube::Client;
use parking_lot::Mutex;
use tokio::{
    sync::Notify,
    time::{sleep, timeout},
};
use tracing::{debug, info, warn};

use super::writer::TIMEOUT;
use crate::{
    cluster::{self, AnyNotice},
    planner::{Notice, Reason, WorkloadNotice},
};

/// At most 50 events a second.
const SPACING: Duration = Duration::from_millis(20);
/// The most notices that wait in each queue. Beyond it the oldest is dropped.
const BACKLOG: usize = 5_000;

#[derive(Default)]
pub(super) struct Events {
    /// News first; then the reasons for waiting, of which a large gang has one for every pod.
    queues: Mutex<[VecDeque<AnyNotice>; 2]>,
    wakeup: Notify,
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

    fn push(&self, notice: AnyNotice, is_routine: bool) {
        let queue = &mut self.queues.lock()[usize::from(is_routine)];
        if queue.len() == BACKLOG {
            queue.pop_front();
        }
        queue.push_back(notice);
        self.wakeup.notify_one();
    }

    pub(super) async fn run(&self, client: &Client) -> Infallible {
        loop {
            let next = self.queues.lock().iter_mut().find_map(VecDeque::pop_front);
            let Some(notice) = next else {
                self.wakeup.notified().await;
                continue;
            };
            match timeout(TIMEOUT, cluster::publish(client, &notice)).await {
                Ok(Ok(())) => {}
                Ok(Err(error)) => warn!(%error, "an event was lost"),
                Err(_) => warn!("an event timed out"),
            }
            sleep(SPACING).await;
        }
    }
}
