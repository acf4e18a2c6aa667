//! Sends the planner's actions, several at a time.

use std::{convert::Infallible, time::Duration};

use futures_util::{StreamExt, stream::FuturesUnordered};
use kube::Client;
use parking_lot::Mutex;
use tokio::{
    sync::Notify,
    time::{Instant, timeout},
};
use tracing::{debug, warn};

use super::work_queue::WorkQueue;
use crate::{cluster, planner::Action};

const IN_FLIGHT: usize = 16;
/// With the time that an action may sit in the queue, this stays within the time for which the
/// planner expects a pin to land.
pub(super) const TIMEOUT: Duration = Duration::from_secs(5);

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

    pub(super) async fn run(&self, client: &Client) -> Infallible {
        let mut sending = FuturesUnordered::new();
        loop {
            let next = || self.queue.lock().start(Instant::now());
            let room = IN_FLIGHT - sending.len();
            sending.extend(std::iter::from_fn(next).take(room).map(|action| send(client, action)));
            tokio::select! {
                Some((action, succeeded)) = sending.next() => {
                    self.queue.lock().finish(&action, succeeded, Instant::now());
                }
                () = self.wakeup.notified() => {}
            }
        }
    }
}

async fn send(client: &Client, action: Action) -> (Action, bool) {
    let outcome = timeout(TIMEOUT, cluster::carry_out(client, &action)).await;
    match &outcome {
        Ok(Ok(())) => debug!(?action, "wrote"),
        // The object has gone or moved on, and the watch is about to say so.
        Ok(Err(kube::Error::Api(status))) if matches!(status.code, 404 | 409) => {
            debug!(?action, status.message, "a write came too late");
        }
        Ok(Err(error)) => warn!(?action, %error, "a write failed"),
        Err(_) => warn!(?action, "a write timed out"),
    }
    (action, matches!(outcome, Ok(Ok(()))))
}
