//! Tells a stalled connection from an idle one, which hyper's single header timeout cannot.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::time::{Instant, sleep_until};

use super::{IDLE, STALL};

/// What one connection is doing. Clones share it.
#[derive(Clone)]
pub(super) struct Activity(Arc<Mutex<State>>);

#[derive(Clone, Copy)]
enum State {
    Idle { since: Instant },
    ReadingHead { since: Instant },
    Answering { requests: usize, since: Instant },
}

/// Marks a request as being answered until it is dropped.
pub(super) struct Answering(Activity);

impl Activity {
    pub(super) fn new() -> Self {
        Self(Arc::new(Mutex::new(State::Idle { since: Instant::now() })))
    }

    /// Notes that bytes came which, if no request is under way, begin the next one.
    pub(super) fn received(&self) {
        let mut state = self.0.lock();
        if let State::Idle { .. } = *state {
            *state = State::ReadingHead { since: Instant::now() };
        }
    }

    pub(super) fn answering(&self) -> Answering {
        let mut state = self.0.lock();
        let others = if let State::Answering { requests, .. } = *state { requests } else { 0 };
        *state = State::Answering { requests: others + 1, since: Instant::now() };
        Answering(self.clone())
    }

    /// When it opened, or last began or ended a request.
    pub(super) fn since(&self) -> Instant {
        let (State::Idle { since } | State::ReadingHead { since } | State::Answering { since, .. }) =
            *self.0.lock();
        since
    }

    /// Ends when the connection has stalled, or has been idle too long.
    pub(super) async fn timed_out(&self) {
        loop {
            // No new deadline is nearer than this, so requests need not touch the timer.
            let look_again = Instant::now() + STALL;
            let deadline = match *self.0.lock() {
                State::Idle { since } => since + IDLE,
                State::ReadingHead { since } => since + STALL,
                State::Answering { .. } => look_again,
            };
            if deadline <= Instant::now() {
                return;
            }
            sleep_until(deadline.min(look_again)).await;
        }
    }
}

impl Drop for Answering {
    fn drop(&mut self) {
        let mut state = self.0.0.lock();
        *state = match *state {
            State::Answering { requests: n @ 2.., since } => {
                State::Answering { requests: n - 1, since }
            }
            _ => State::Idle { since: Instant::now() },
        };
    }
}
