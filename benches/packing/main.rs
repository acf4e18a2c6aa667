//! Compares our choice of partitions with first-fit and random, under the same queueing rules.
#![allow(clippy::cast_precision_loss, reason = "counts are small")]

#[path = "../harness/mod.rs"]
mod harness;
#[path = "../../tests/support/mod.rs"]
mod support;

mod rivals;
mod trace;

use std::{thread, time::Duration};

use harness::{
    objects,
    report::{Table, Targets},
    setting,
};
use rivals::Choice;
use slicekeeper::{
    planner::Policy,
    replay::{Fleet, Replay, Run},
};
use support::{Shape, nodes};
use trace::MIX;

/// One block, which is as many as a slice can span.
const CUBES: usize = 144;
const HOSTS_PER_CUBE: usize = 16;
const HOSTS: usize = CUBES * HOSTS_PER_CUBE;
/// The fleet starts empty, so the first fifth of the jobs is not counted.
const WARM_UP: usize = 5;

const CHOICES: [(&str, Choice); 3] =
    [("Ours", Choice::Ours), ("First-fit", Choice::FirstFit), ("Random", Choice::Random)];

/// What one choice made of one trace.
struct Figures {
    utilisation: f64,
    /// Each job's hosts, and its wait.
    waits: Vec<(usize, Duration)>,
}

fn main() {
    let (seeds, jobs, load) = (setting("SEEDS", 3), setting("JOBS", 2000), setting("LOAD", 0.9));
    let traces: Vec<_> = (0..seeds).map(|seed| trace::generate(seed, jobs, HOSTS, load)).collect();
    let fleet = objects::fleet(&nodes::cubes("block", CUBES));
    let runs = thread::scope(|scope| {
        let (traces, fleet) = (&traces, &fleet);
        let replay = |(_, choice)| {
            scope.spawn(move || traces.iter().map(|it| run(it, fleet, choice)).collect::<Vec<_>>())
        };
        CHOICES.map(replay).map(|thread| thread.join().expect("a replay"))
    });

    print_summary(&runs);
    print_seeds(&runs);
    let [ours, first_fit, random] = &runs;
    let mut targets = Targets::new();
    let shortfall = utilisation(first_fit) / utilisation(ours);
    targets.at_most("First-fit's utilisation, against ours", shortfall, 1.0, "x");
    for (what, theirs, counts, limit) in [
        ("Mean wait, against first-fit", first_fit, (|_| true) as fn(usize) -> bool, 1.0),
        ("Mean wait of a cube or more, against first-fit", first_fit, is_large, 1.0),
        ("Mean wait of a cube or more, against random", random, is_large, 0.5),
    ] {
        targets.ratio(what, mean_wait(ours, counts), mean_wait(theirs, counts), limit);
    }
    targets.print();
}

fn run(trace: &[Run], fleet: &Fleet, choice: Choice) -> Figures {
    // Reuse of an idle Slice outranks packing, and would make the rivals less than they claim.
    let policy = Policy { slice_idle: Duration::ZERO, ..Policy::default() };
    let outcome = choice.play(Replay::new(trace, fleet, policy));
    assert_eq!(outcome.attempts.len(), trace.len(), "every job runs once: {:?}", outcome.unserved);

    let first = trace.len() / WARM_UP;
    let (from, to) = (trace[first].submitted, trace[trace.len() - 1].submitted);
    let counted = outcome.attempts.iter().filter(|it| it.run >= first);
    Figures {
        utilisation: outcome.utilisation(trace, fleet, from, to).expect("several jobs"),
        waits: counted.map(|it| (trace[it.run].shape.hosts(), it.delay())).collect(),
    }
}

fn is_large(hosts: usize) -> bool {
    hosts >= HOSTS_PER_CUBE
}

fn utilisation(runs: &[Figures]) -> f64 {
    runs.iter().map(|run| run.utilisation).sum::<f64>() / runs.len() as f64
}

fn mean_wait(runs: &[Figures], counts: impl Fn(usize) -> bool) -> Duration {
    let waits = || runs.iter().flat_map(|run| &run.waits).filter(|(hosts, _)| counts(*hosts));
    waits().map(|(_, wait)| *wait).sum::<Duration>().div_f64(waits().count().max(1) as f64)
}

fn minutes(wait: Duration) -> String {
    format!("{:.1} min", wait.as_secs_f64() / 60.0)
}

fn print_summary(runs: &[Vec<Figures>; 3]) {
    let mut table = Table::new([""].into_iter().chain(CHOICES.map(|(name, _)| name)));
    let mut row = |name: &str, cell: &dyn Fn(&[Figures]) -> String| {
        table.row([name.to_owned()].into_iter().chain(runs.iter().map(|runs| cell(runs))));
    };
    row("Chip utilisation", &|runs| format!("{:.2}%", 100.0 * utilisation(runs)));
    row("Mean wait, all jobs", &|runs| minutes(mean_wait(runs, |_| true)));
    row("Mean wait, a cube or more", &|runs| minutes(mean_wait(runs, is_large)));
    for (topology, _) in MIX {
        let is_of_size = |hosts| hosts == Shape::tpu7x(topology).hosts();
        row(&format!("Mean wait, {topology}"), &|runs| minutes(mean_wait(runs, is_of_size)));
    }
    table.print();
}

/// Shows how much of a difference is chance.
fn print_seeds(runs: &[Vec<Figures>; 3]) {
    let headings = CHOICES.map(|(name, _)| name);
    let mut table = Table::new(["Mean wait, a cube or more"].into_iter().chain(headings));
    for seed in 0..runs[0].len() {
        let waits = runs.iter().map(|runs| minutes(mean_wait(&runs[seed..=seed], is_large)));
        table.row([format!("Seed {seed}")].into_iter().chain(waits));
    }
    table.print();
}
