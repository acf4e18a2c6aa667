//! Sends the planner's actions, several at a time.

use std::{convert::Infallible, future::pending};

use futures_util::{StreamExt, stream};
use kube::Client;
use parking_lot::Mutex;
use tokio::{sync::Notify, time::Instant};
use tracing::{debug, warn};

use super::work_queue::{Feedback, WorkQueue};
use crate::{
    cluster::{Degradation, write},
    planner::Action,
};

#[derive(Default)]
pub(super) struct Writer {
    queue: Mutex<WorkQueue>,
    wakeup: Notify,
}

impl Writer {
    pub(super) fn submit(&self, actions: Vec<Action>) {
        if !actions.is_empty() {
            let (mut queue, now) = (self.queue.lock(), Instant::now());
            for action in actions {
                queue.ask(action, now);
            }
            self.wakeup.notify_one();
        }
    }

    pub(super) fn feedback(&self) -> Feedback {
        self.queue.lock().feedback()
    }

    pub(super) fn degradations(&self) -> Vec<Degradation> {
        self.queue.lock().degradations().collect()
    }

    pub(super) async fn run(&self, client: &Client) -> Infallible {
        let actions = stream::repeat(()).then(|()| self.next());
        actions.for_each_concurrent(None, |action| self.send(client, action)).await;
        pending().await
    }

    async fn next(&self) -> Action {
        loop {
            if let Some(action) = self.queue.lock().start(Instant::now()) {
                return action;
            }
            self.wakeup.notified().await;
        }
    }

    async fn send(&self, client: &Client, action: Action) {
        let outcome = write::carry_out(client, &action).await;
        let is_news = self.queue.lock().finish(&action, outcome.as_ref().err(), Instant::now());
        self.wakeup.notify_one();
        match outcome {
            Ok(()) => debug!(?action, "wrote"),
            // The object has gone or moved on, and the watch is about to say so.
            Err(error) if matches!(error.code(), Some(404 | 409)) => {
                debug!(?action, %error, "a write came too late");
            }
            Err(error) if is_news => warn!(?action, %error, "a write failed"),
            Err(error) => debug!(?action, %error, "a write failed again"),
        }
    }
}
