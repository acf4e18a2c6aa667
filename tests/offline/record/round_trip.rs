//! A week's record, exported and replayed.

use std::{collections::BTreeMap, time::Duration};

use fastrand::Rng;
use serde_json::{Value, json};
use slicekeeper::{
    cli::history::for_simulate,
    model::{self, Change, Time},
    planner::Policy,
    record::{MOST_RECORDS, Recorder, Write},
    replay::{Fleet, Replay, Run, Summary},
    translate::{index::Indexed, queue, wire},
};

use super::{PAIR, rig::HISTORY};
use crate::support::{nodes, process::Folder, queues, tools};

const TEAMS: [&str; 3] = ["a", "b", "c"];

fn read<T: Indexed>(object: &Value) -> Change {
    serde_json::from_str::<T>(&object.to_string()).unwrap().applied()
}

/// Three teams ask for about nine tenths of six slices, and some jobs take two.
fn week() -> Vec<Run> {
    let mut rng = Rng::with_seed(7);
    let shape =
        model::Shape::new(PAIR.accelerator.into(), PAIR.topology.parse().unwrap(), 4).unwrap();
    let run = |nth: usize| {
        let submitted = Time(1_900_000_000_000) + Duration::from_secs(rng.u64(..7 * 86_400));
        let length = Duration::from_secs(rng.u64(600..8 * 3_600));
        let run = Run::new(submitted, TEAMS[rng.usize(..4) % 3].into(), shape.clone(), length);
        Run { slices: if nth.is_multiple_of(5) { 2 } else { 1 }, ..run }
    };
    (0..180).map(run).collect()
}

#[test]
fn a_weeks_history_replays_to_the_same_utilisation() {
    let nodes: Vec<_> = nodes::pools("p", 6, PAIR).into_iter().map(|node| node.0).collect();
    let queues = TEAMS.map(|team| queues::manifest(team, &queues::slices(PAIR, 2, None)));
    let fleet: Fleet = nodes
        .iter()
        .map(read::<wire::Node>)
        .chain(queues.iter().map(read::<queue::Watched>))
        .collect();
    let runs = week();

    let (mut replay, mut stored) = (Replay::new(&runs, &fleet, Policy::default()), BTreeMap::new());
    let (mut recorder, mut now) = (Recorder::new(HISTORY, MOST_RECORDS), Time::default());
    replay.keep_news();
    while let Some(next) = replay.next_time() {
        now = next;
        replay.show_to(&mut recorder, now);
        replay.advance_to(now);
        replay.show_to(&mut recorder, now);
        while let Some(turn) = recorder.next_write(now) {
            if let Write::Run { run, .. } = &turn.write {
                stored.insert(run.name.clone(), model::Run::clone(run));
            }
            recorder.finish(turn, true, now);
        }
    }
    let truth = Summary::new(&runs, &fleet, &replay.finish()).total;
    let mut records: Vec<_> = stored.into_values().collect();
    records.sort_by_key(|run| (run.status.submitted, run.status.ended));
    let interrupted: u64 = records.iter().map(|run| run.status.interrupted_chip_seconds).sum();
    assert!(truth.interruptions > 0);
    assert_eq!(records.len(), runs.len() + truth.interruptions);
    assert!((model::chip_hours(interrupted) / truth.interrupted_chip_hours - 1.0).abs() < 0.01);

    let (folder, items) = (Folder::new(), [&nodes[..], &queues].concat());
    let objects = json!({ "apiVersion": "v1", "kind": "List", "items": items });
    let mut simulate = tools::command(tools::slicekeeper());
    simulate.args(["simulate", "-ojson", "-f", &folder.write("fleet.json", objects.to_string())]);
    simulate.args(["--runs", &folder.write("runs.csv", for_simulate(&records, now).unwrap().0)]);
    let replayed: Value = serde_json::from_str(&tools::run(&mut simulate).success()).unwrap();
    let utilisation = replayed["utilisation"].as_f64().unwrap();
    println!("utilisation {} and then {utilisation}", truth.utilisation);
    assert!((utilisation - truth.utilisation).abs() < 0.02);
}
