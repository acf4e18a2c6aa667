//! Replays day-long jobs with none, half and all of the small ones movable.

use std::{thread, time::Duration};

use slicekeeper::{
    planner::Policy,
    replay::{Fleet, Replay, Run},
};

use crate::{
    figures::{Figures, is_large, mean, mean_wait, minutes, utilisation},
    harness::{
        report::{Table, Targets},
        setting,
    },
};

/// Each share's name, and how many of every two small jobs are movable.
const SHARES: [(&str, usize); 3] = [("None", 0), ("Half", 1), ("All", 2)];

pub(crate) fn measure(traces: &[Vec<Run>], fleet: &Fleet, targets: &mut Targets) {
    let runs = thread::scope(|scope| {
        let replay = |(_, share)| {
            scope.spawn(move || traces.iter().map(|it| run(it, fleet, share)).collect::<Vec<_>>())
        };
        SHARES.map(replay).map(|thread| thread.join().expect("a replay"))
    });
    let interrupted = |runs: &[Figures]| 100.0 * mean(runs, |it| it.interrupted);

    let mut table =
        Table::new(["Day-long jobs; small ones movable"].into_iter().chain(SHARES.map(|it| it.0)));
    let mut row = |name: &str, cell: &dyn Fn(&[Figures]) -> String| {
        table.row([name.to_owned()].into_iter().chain(runs.iter().map(|runs| cell(runs))));
    };
    row("Chip utilisation", &|runs| format!("{:.2}%", 100.0 * utilisation(runs)));
    row("Mean wait, a cube or more", &|runs| minutes(mean_wait(runs, is_large)));
    row("Mean wait, smaller jobs", &|runs| minutes(mean_wait(runs, |hosts| !is_large(hosts))));
    row("Moves in a trace", &|runs| format!("{:.0}", mean(runs, |it| it.moves as f64)));
    row("Chip time interrupted", &|runs| format!("{:.2}%", interrupted(runs)));
    for seed in 0..traces.len() {
        let name = format!("Mean wait, a cube or more, seed {seed}");
        row(&name, &|runs| minutes(mean_wait(&runs[seed..=seed], is_large)));
    }
    table.print();

    let [none, _, all] = &runs;
    let what = "Mean wait of a cube or more, all movable against none";
    targets.ratio(what, mean_wait(all, is_large), mean_wait(none, is_large), 0.5);
    targets.at_most("Chip time interrupted, all movable", interrupted(all), 1.0, "%");
}

/// Small jobs save their work every `CHECKPOINT` minutes. Without that, one that is moved starts from zero.
fn run(trace: &[Run], fleet: &Fleet, share: usize) -> Figures {
    let (mut trace, checkpoint) = (trace.to_vec(), setting("CHECKPOINT", 0));
    let small = trace.iter_mut().filter(|run| !is_large(run.shape.hosts()));
    for (nth, run) in small.enumerate() {
        run.is_movable = nth % 2 < share;
        run.checkpoint = (checkpoint > 0).then(|| Duration::from_mins(checkpoint));
    }
    let policy = Policy { slice_idle: Duration::ZERO, ..Policy::default() };
    Figures::of(&trace, fleet, &Replay::new(&trace, fleet, policy).finish())
}
