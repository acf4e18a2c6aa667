//! `make soak`: churns workloads for minutes while the server is killed at random.
//!
//! The server is spared for the middle of the run, so that one process lives long enough to show
//! whether its memory grows. A seed fixes the sequence of workloads and of pauses between kills,
//! but not how they interleave.

mod load;
mod promises;

use std::{
    env, fmt, fs, mem,
    ops::Range,
    str::FromStr,
    sync::mpsc::{self, Receiver, RecvTimeoutError},
    thread,
    time::{Duration, Instant},
};

use fastrand::Rng;

use self::{load::Load, promises::Promises};
use crate::support::{Cluster, Controller, Kind, Mode, PATIENT, Replica, wait::wait_within};

/// The part of the run in which the server is not killed.
const CALM: Range<f64> = 0.3..0.7;
const STEP: Duration = Duration::from_millis(200);
const DRAIN: Duration = Duration::from_mins(5);

fn setting<T: FromStr<Err: fmt::Display>>(name: &str) -> Option<T> {
    let text = env::var(name).ok().filter(|text| !text.is_empty())?;
    Some(text.parse().unwrap_or_else(|error| panic!("{name}={text}: {error}")))
}

#[test]
#[ignore = "takes ten minutes; `make soak` runs it"]
fn churn() {
    let length = Duration::from_secs(setting("SOAK_SECONDS").unwrap_or(600));
    assert!(length.as_secs() >= 60, "SOAK_SECONDS must be 60 or more, for memory to settle");
    let seed = setting("SOAK_SEED").unwrap_or_else(|| fastrand::u64(..1_000_000));
    let mode = match setting::<String>("SOAK_MODE").as_deref() {
        None | Some("extender") => Mode::Extender,
        Some("gates") => Mode::Gates,
        Some(other) => panic!("SOAK_MODE={other}: write extender or gates"),
    };
    println!("make soak SOAK_SECONDS={} SOAK_SEED={seed} SOAK_MODE={mode}", length.as_secs());

    let mut cluster = Cluster::with_controllers(&[Controller::JobSet]);
    cluster.serve(mode, &[PATIENT, ["--starvation-after", "10s"]].concat());
    cluster.add_nodes(load::fleet());
    let mut rng = Rng::with_seed(seed);
    let mut load = Load::new(rng.fork());
    let mut promises = Promises::new(&cluster.list(Kind::NODE));
    let replica = cluster.replica();
    let mut last_step = Instant::now();
    let mut step = |is_open: bool| {
        let passed = mem::replace(&mut last_step, Instant::now()).elapsed();
        let served = if replica.client.answers("/readyz") { passed } else { Duration::ZERO };
        let pods = cluster.pods();
        promises.check(served, &load.runs, &pods);
        load.advance(&cluster, &pods, is_open);
        load.runs.is_empty() && pods.is_empty() && promises.is_settled()
    };

    let (kills, memory) = thread::scope(|scope| {
        let (_checking, checker) = mpsc::channel();
        let harasser = scope.spawn(move || harass(replica, rng, length, &checker));
        while !harasser.is_finished() {
            step(true);
            thread::sleep(STEP);
        }
        harasser.join().unwrap()
    });
    wait_within(DRAIN, "every workload to have had its turn", || step(false).then_some(()));
    // A claim that leaked would keep one of these waiting.
    load::fill_the_fleet(&cluster);
    assert!(!replica.server.log().contains("panicked"), "the server panicked");

    println!(
        "{} workloads ran to their end; {} gangs were preempted; the server was killed {kills} times",
        load.completed, promises.preemptions
    );
    assert!(
        kills > 0 && load.completed > 0 && promises.preemptions > 0,
        "the run proved too little"
    );
    assert_flat(&memory);
}

/// Kills the server again and again. Returns how often, and its memory each second of the calm.
///
/// It stops if the checker fails, so that the state which is printed is the one that failed.
fn harass(
    replica: &Replica,
    mut rng: Rng,
    length: Duration,
    checker: &Receiver<()>,
) -> (usize, Vec<u64>) {
    let start = Instant::now();
    let progress = || start.elapsed().div_duration_f64(length);
    let (mut kills, mut memory) = (0, Vec::new());
    let mut pause = Duration::ZERO;
    while checker.recv_timeout(pause) == Err(RecvTimeoutError::Timeout) && progress() < 1.0 {
        if CALM.contains(&progress()) {
            memory.push(resident_kib(replica.server.id()));
            pause = Duration::from_secs(1);
            continue;
        }
        replica.server.kill();
        kills += 1;
        thread::sleep(Duration::from_millis(rng.u64(..1000)));
        replica.server.restart();
        // One server in four dies while it is still starting.
        pause = if rng.u8(..4) == 0 {
            Duration::from_millis(rng.u64(..1000))
        } else {
            replica.wait_until_ready();
            Duration::from_millis(rng.u64(..15_000))
        };
    }
    replica.wait_until_ready();
    (kills, memory)
}

fn resident_kib(process: u32) -> u64 {
    let status = fs::read_to_string(format!("/proc/{process}/status")).unwrap();
    let line =
        status.lines().find_map(|line| line.strip_prefix("VmRSS:")).expect("the server died");
    line.trim().trim_end_matches(" kB").parse().unwrap()
}

/// The first quarter of the samples is left for warming up.
fn assert_flat(memory: &[u64]) {
    const SLACK_KIB: u64 = 1024;
    let (warm, last) = (memory[memory.len() / 4], memory[memory.len() - 1]);
    let peak = memory.iter().max().unwrap();
    println!(
        "one server over {} s: {warm} KiB once warm, {last} KiB at the end, {peak} KiB at most",
        memory.len()
    );
    assert!(last <= warm + SLACK_KIB, "memory grew by more than {SLACK_KIB} KiB");
}
