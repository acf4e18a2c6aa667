//! Compares our choice of partitions with first-fit and random, under the same queueing rules, and
//! measures what moving small jobs gains.
#![allow(clippy::cast_precision_loss, reason = "counts are small")]

#[path = "../harness/mod.rs"]
mod harness;
#[path = "../../tests/support/mod.rs"]
mod support;

mod figures;
mod making_room;
mod rivals;
mod trace;

use std::{thread, time::Duration};

use figures::{Figures, is_large, mean_wait, minutes, utilisation};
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

const CHOICES: [(&str, Choice); 3] =
    [("Ours", Choice::Ours), ("First-fit", Choice::FirstFit), ("Random", Choice::Random)];

fn main() {
    let (seeds, jobs, load) = (setting("SEEDS", 3), setting("JOBS", 2000), setting("LOAD", 0.9));
    let traces = |median| -> Vec<_> {
        (0..seeds).map(|seed| trace::generate(seed, jobs, HOSTS, load, median)).collect()
    };
    let fleet = objects::fleet(&nodes::cubes("block", CUBES));
    let mut targets = Targets::new();
    for part in setting("PARTS", "choices,room".to_owned()).split(',') {
        match part {
            "choices" => compare_choices(&traces(Duration::from_hours(1)), &fleet, &mut targets),
            "room" => making_room::measure(&traces(Duration::from_hours(24)), &fleet, &mut targets),
            _ => panic!("PARTS has {part:?}; use choices, room or both"),
        }
    }
    targets.print();
}

fn compare_choices(traces: &[Vec<Run>], fleet: &Fleet, targets: &mut Targets) {
    let runs = thread::scope(|scope| {
        let replay = |(_, choice)| {
            scope.spawn(move || traces.iter().map(|it| run(it, fleet, choice)).collect::<Vec<_>>())
        };
        CHOICES.map(replay).map(|thread| thread.join().expect("a replay"))
    });

    print_summary(&runs);
    print_seeds(&runs);
    let [ours, first_fit, random] = &runs;
    let shortfall = utilisation(first_fit) / utilisation(ours);
    targets.at_most("First-fit's utilisation, against ours", shortfall, 1.0, "x");
    for (what, theirs, counts, limit) in [
        ("Mean wait, against first-fit", first_fit, (|_| true) as fn(usize) -> bool, 1.0),
        ("Mean wait of a cube or more, against first-fit", first_fit, is_large, 1.0),
        ("Mean wait of a cube or more, against random", random, is_large, 0.5),
    ] {
        targets.ratio(what, mean_wait(ours, counts), mean_wait(theirs, counts), limit);
    }
}

fn run(trace: &[Run], fleet: &Fleet, choice: Choice) -> Figures {
    // Reuse of an idle Slice outranks packing, and would make the rivals less than they claim.
    let policy = Policy { slice_idle: Duration::ZERO, ..Policy::default() };
    Figures::of(trace, fleet, &choice.play(Replay::new(trace, fleet, policy)))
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
