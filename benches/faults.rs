//! Replays a trace of host faults on the real planner, and counts the jobs that they interrupt.
//!
//! The trace has the columns `day`, `host` and `event`, which is `fault_start` or `fault_end`.

mod harness;
#[path = "../tests/support/mod.rs"]
mod support;

use std::{fs, time::Duration};

use fastrand::Rng;
use harness::{
    objects::{self, EPOCH},
    report::Table,
    setting,
};
use slicekeeper::{
    model::{Outage, Time, parse_duration},
    planner::Policy,
    replay::{Ending, Fleet, Replay, Run},
};
use support::{Shape, nodes};

const SHAPE: Shape = Shape::v6e("4x4");
const POOLS: u32 = 100;
const DAY: Duration = Duration::from_hours(24);
const MEMORIES: [&str; 6] = ["0", "6h", "1d", "3d", "7d", "30d"];
/// Faults take a part of the slices, so much more would make the queue grow without end.
const LOADS: [f64; 2] = [0.5, 0.75];

struct Fault {
    at: Time,
    host: usize,
    begins: bool,
}

fn main() {
    let path: String = setting("TRACE", String::new());
    let trace = fs::read_to_string(&path)
        .unwrap_or_else(|error| panic!("TRACE={path}: {error}; name a trace of host faults"));
    let mut faults: Vec<_> = trace.lines().skip(1).map(fault).collect();
    faults.sort_by_key(|fault| fault.at);
    let fleet = objects::fleet(&nodes::pools("pool", POOLS as usize, SHAPE));
    let seeds: u32 = setting("SEEDS", 3);

    let headings = LOADS.map(|load| format!("Interrupted at {:.0}% load", load * 100.0));
    let mut table = Table::new(["Memory", &headings[0], &headings[1]]);
    for memory in MEMORIES {
        let fault_memory = parse_duration(memory).expect("a duration");
        let [light, heavy] = LOADS.map(|load| {
            let policy = Policy { fault_memory, ..Policy::default() };
            let runs =
                (0..seeds).map(|seed| interruptions(&fleet, policy.clone(), &faults, load, seed));
            format!("{:.0}", f64::from(runs.sum::<u32>()) / f64::from(seeds))
        });
        table.row([memory, &light, &heavy]);
    }
    table.print();
}

fn fault(line: &str) -> Fault {
    let read = || {
        let [day, host, event] = *line.split_whitespace().collect::<Vec<_>>() else { return None };
        let host = host.parse().ok().filter(|&host| host < POOLS as usize * SHAPE.hosts())?;
        let at = EPOCH
            + Duration::try_from_secs_f64(day.parse::<f64>().ok()? * DAY.as_secs_f64()).ok()?;
        Some(Fault { at, host, begins: event == "fault_start" })
    };
    read().unwrap_or_else(|| panic!("{line:?} is not a day, a host below 400 and an event"))
}

/// Jobs of one slice arrive at random until `end`, and run for a day on average. One that is
/// interrupted queues again for the rest of its length.
fn jobs(rng: &mut Rng, load: f64, end: Time) -> Vec<Run> {
    let mut exponential = |mean: Duration| mean.mul_f64(-(1.0 - rng.f64()).ln());
    let (mut at, mut jobs) = (EPOCH, Vec::new());
    while at < end {
        at = at + exponential(DAY.div_f64(load * f64::from(POOLS)));
        let job = Run::new(at, "default".into(), objects::shape(SHAPE), exponential(DAY));
        jobs.push(Run { checkpoint: Some(Duration::ZERO), ..job });
    }
    jobs
}

fn interruptions(fleet: &Fleet, policy: Policy, faults: &[Fault], load: f64, seed: u32) -> u32 {
    let mut rng = Rng::with_seed(seed.into());
    // The trace's numbering says nothing about wiring.
    let mut hosts: Vec<_> = fleet.hosts().map(|host| &host.name).collect();
    rng.shuffle(&mut hosts);
    let jobs = jobs(&mut rng, load, faults.last().map_or(EPOCH, |fault| fault.at));

    let mut replay = Replay::new(&jobs, fleet, policy);
    // A host's faults can overlap.
    let mut open = vec![0_u32; hosts.len()];
    for &Fault { at, host, begins } in faults {
        replay.advance_to(at);
        open[host] = if begins { open[host] + 1 } else { open[host].saturating_sub(1) };
        let is_up = open[host] == 0;
        replay.edit_host(hosts[host], |host| {
            host.outage = (!is_up).then_some(Outage::NotReady);
            host.recovered = is_up.then_some(at);
        });
    }
    replay.finish().attempts.iter().map(|it| u32::from(it.ending == Ending::HostFailed)).sum()
}
