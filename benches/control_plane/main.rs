//! Places Jobs on a real control plane, with slicekeeper and without, and compares the times.
#![allow(clippy::cast_precision_loss, reason = "counts are small")]

#[path = "../harness/mod.rs"]
mod harness;
#[path = "../../tests/support/mod.rs"]
mod support;

mod bindings;
mod contender;
mod restart;
mod routes;
mod scenario;
mod status;

use std::collections::BTreeMap;

use contender::Contender;
use harness::{
    report::{Table, Targets, time},
    setting,
};
use scenario::{Outcome, SINGLES, Scenario};

/// The headings of the CPU columns, and the process names that Linux gives.
const PROGRAMS: [(&str, &str); 5] = [
    ("etcd", "etcd"),
    ("API server", "kube-apiserver"),
    ("Controllers", "kube-controller"),
    ("Scheduler", "kube-scheduler"),
    ("slicekeeper", "slicekeeper"),
];

fn main() {
    let pools = setting("POOLS", 144);
    assert!(pools > SINGLES, "POOLS must be over {SINGLES}, to leave room for a burst");
    let chosen =
        setting("CONTENDERS", "limit,scheduler,affinity,gates,extender,restart".to_owned());
    let (restart, contenders): (Vec<_>, Vec<_>) =
        chosen.split(',').partition(|it| *it == "restart");
    let contenders = contenders.into_iter().map(Contender::named).collect::<Vec<_>>();

    let (mut outcomes, mut costs, mut latencies) = (BTreeMap::new(), None, None);
    for contender in contenders {
        eprintln!("{contender}: placing {pools} Jobs");
        let scenario = Scenario::prepare(contender, pools);
        let outcome = scenario.run();
        assert!(
            outcome.whole == pools || contender == Contender::Scheduler,
            "{contender}: only {} of {pools} Jobs are whole",
            outcome.whole
        );
        outcomes.insert(contender, outcome);
        if contender == Contender::Extender {
            costs = Some(status::measure(&scenario));
            latencies = Some(routes::measure(&scenario));
        }
    }

    print_outcomes(&outcomes);
    let mut targets = Targets::new();
    compare(&outcomes, &mut targets);
    if let Some(latencies) = latencies {
        latencies.report(&mut targets);
    }
    if let Some(costs) = costs {
        costs.report(&mut targets);
    }
    if !restart.is_empty() {
        compare_restarts(pools, &mut targets);
    }
    targets.print();
}

fn print_outcomes(outcomes: &BTreeMap<Contender, Outcome>) {
    let mut times = Table::new(["Contender", "Whole jobs", "One job", "Burst", "Writes per pod"]);
    let mut cpu = Table::new(["CPU in the burst"].into_iter().chain(PROGRAMS.map(|it| it.0)));
    for (contender, Outcome { whole, one_job, burst, burst_cpu, writes_per_pod, .. }) in outcomes {
        let writes = format!("{writes_per_pod:.2}");
        times.row([contender.to_string(), whole.to_string(), time(*one_job), time(*burst), writes]);
        let spent = PROGRAMS.map(|(_, name)| burst_cpu.get(name).copied().map(time));
        cpu.row([contender.to_string()].into_iter().chain(spent.map(Option::unwrap_or_default)));
    }
    times.print();
    cpu.print();
}

fn compare(outcomes: &BTreeMap<Contender, Outcome>, targets: &mut Targets) {
    for (mode, baseline, burst_limit) in [
        (Contender::Gates, Contender::Limit, 1.7),
        (Contender::Extender, Contender::Scheduler, 1.25),
    ] {
        let Some(ours) = outcomes.get(&mode) else { continue };
        if let Some(theirs) = outcomes.get(&baseline) {
            let what = |measure| format!("{mode}: {measure}, against {baseline}");
            targets.ratio(&what("burst"), ours.burst, theirs.burst, burst_limit);
            targets.ratio(&what("one job"), ours.one_job, theirs.one_job, 2.0);
        }
        let (memory, cpu) = ours.footprint.expect("slicekeeper ran");
        targets.at_most(&format!("{mode}: peak memory"), memory, 48.0, " MiB");
        targets.at_most(&format!("{mode}: CPU"), cpu.as_secs_f64(), 3.0, " s");
    }
}

fn compare_restarts(pools: usize, targets: &mut Targets) {
    assert!(pools > restart::SLICES, "POOLS must be over {}, for the JobSet", restart::SLICES);
    let [limit, gates] = [Contender::Limit, Contender::Gates].map(|contender| {
        let outcome = restart::measure(contender, pools);
        println!("{contender}: a JobSet restarts in {}", time(outcome.restart));
        outcome
    });
    targets.ratio("gates mode: a restart, against the limit", gates.restart, limit.restart, 2.0);
    let memory = gates.peak_memory.expect("slicekeeper ran");
    targets.at_most("gates mode: peak memory beside 10,000 other Jobs", memory, 40.0, " MiB");
}
