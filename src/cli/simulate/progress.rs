//! Plays a replay, and says on a terminal how far it has come.

use std::{
    io::{self, IsTerminal, Write},
    time::{Duration, Instant},
};

use crate::replay::{Outcome, Replay};

const INTERVAL: Duration = Duration::from_millis(200);
/// Returns to the start of the line, and erases it.
const CLEAR_LINE: &str = "\r\x1b[K";

pub(super) fn play(mut replay: Replay, what: &str, tasks: usize) -> Outcome {
    let mut stderr = io::stderr();
    if !stderr.is_terminal() {
        return replay.finish();
    }
    let mut shown = Instant::now();
    while let Some(next) = replay.next_time() {
        replay.advance_to(next);
        if shown.elapsed() >= INTERVAL {
            shown = Instant::now();
            let percent = 100 * replay.ended() / tasks.max(1);
            // The result is still wanted if the terminal has gone.
            let _ = write!(stderr, "{CLEAR_LINE}Replaying {what}: {percent}%, at {next}");
        }
    }
    let _ = write!(stderr, "{CLEAR_LINE}");
    replay.finish()
}
