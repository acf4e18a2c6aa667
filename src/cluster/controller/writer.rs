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

use super::schedule::Schedule;
use crate::{cluster, planner::Action};

const IN_FLIGHT: usize = 16;
/// With the time that an action may sit in the queue, this stays within the time for which the
/// planner expects a pin to land.
pub(super) const PATIENCE: Duration = Duration::from_secs(5);

#[derive(Default)]
pub(super) struct Writer {
    schedule: Mutex<Schedule>,
    stirred: Notify,
}

impl Writer {
    pub(super) fn submit(&self, actions: Vec<Action>) {
        if !actions.is_empty() {
            let (mut schedule, now) = (self.schedule.lock(), Instant::now());
            for action in actions {
                schedule.ask(action, now);
            }
            self.stirred.notify_one();
        }
    }

    pub(super) async fn run(&self, client: &Client) -> Infallible {
        let mut sending = FuturesUnordered::new();
        loop {
            let next = || self.schedule.lock().start(Instant::now());
            let room = IN_FLIGHT - sending.len();
            sending.extend(std::iter::from_fn(next).take(room).map(|action| send(client, action)));
            tokio::select! {
                Some((action, succeeded)) = sending.next() => {
                    self.schedule.lock().finish(&action, succeeded, Instant::now());
                }
                () = self.stirred.notified() => {}
            }
        }
    }
}

async fn send(client: &Client, action: Action) -> (Action, bool) {
    let outcome = timeout(PATIENCE, cluster::carry_out(client, &action)).await;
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
