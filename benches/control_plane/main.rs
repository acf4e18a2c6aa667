//! Places Jobs on a real control plane, with slicekeeper and without, and compares the times.
#![allow(clippy::cast_precision_loss, reason = "counts are small")]

#[path = "../harness/mod.rs"]
mod harness;
#[path = "../../tests/support/mod.rs"]
mod support;

mod bindings;
mod claims;
mod connection;
mod contender;
mod mutate;
mod page;
mod records;
mod restart;
mod scenario;
mod status;
mod tenants;

use std::{collections::BTreeMap, env, path::Path};

use contender::Contender;
use harness::{
    report::{Table, Targets, time},
    setting,
};
use scenario::{Outcome, SINGLES, Scenario};
use support::{Mode, controllers};

/// The headings of the CPU columns, and the process names that Linux gives.
const PROGRAMS: [(&str, &str); 6] = [
    ("etcd", "etcd"),
    ("API server", "kube-apiserver"),
    ("Controllers", "kube-controller"),
    ("Scheduler", "kube-scheduler"),
    ("slicekeeper", "slicekeeper"),
    ("Kueue", "manager"),
];
/// What `CONTENDERS` may name besides contenders. `status` runs on the cluster that the last one fills.
const OTHER_PARTS: [&str; 9] =
    ["status", "records", "archive", "page", "still", "restart", "tenants", "claims", "mutate"];

fn main() {
    let pools = setting("POOLS", 144);
    assert!(pools > SINGLES, "POOLS must be over {SINGLES}, to leave room for a burst");
    let chosen = chosen_parts();
    let is_chosen = |name: &str| chosen.iter().any(|it| it == name);

    let mut targets = Targets::new();
    let contenders = Contender::NAMED.into_iter().filter(|(name, _)| is_chosen(name));
    let last = race(contenders.map(|(_, contender)| contender), pools, &mut targets);
    if let Some(scenario) = last.filter(|_| is_chosen("status")) {
        status::measure(&scenario).report(&mut targets);
    }
    if is_chosen("records") {
        records::compare_bursts(pools, &mut targets);
    }
    if is_chosen("archive") {
        records::measure_archive(pools, &mut targets);
    }
    if is_chosen("page") {
        page::measure(pools, &mut targets);
    }
    if is_chosen("still") {
        records::measure_still_queue(&mut targets);
    }
    if is_chosen("restart") {
        compare_restarts(pools, &mut targets);
    }
    if is_chosen("tenants") {
        tenants::measure(Mode::Gates, &mut targets);
        tenants::measure(Mode::Extender, &mut targets);
    }
    if is_chosen("claims") {
        claims::measure(&mut targets);
    }
    if is_chosen("mutate") {
        mutate::measure(&mut targets);
    }
    targets.print();
}

fn chosen_parts() -> Vec<String> {
    let has_kueue = env::var_os(controllers::VARIABLE)
        .is_some_and(|folder| Path::new(&folder).join("kueue").is_dir());
    let all = Contender::NAMED.into_iter().map(|(name, _)| name).chain(OTHER_PARTS);
    let known: Vec<_> = all.filter(|name| has_kueue || *name != "kueue").collect();
    let chosen = setting("CONTENDERS", known.join(","));
    let check = |name: &str| {
        assert!(
            known.contains(&name),
            "CONTENDERS has {name:?}; use {}. kueue needs the real one, in the folder in {}.",
            known.join(", "),
            controllers::VARIABLE
        );
        name.to_owned()
    };
    chosen.split(',').map(check).collect()
}

fn race(
    contenders: impl Iterator<Item = Contender>,
    pools: usize,
    targets: &mut Targets,
) -> Option<Scenario> {
    let (mut outcomes, mut last) = (BTreeMap::new(), None);
    let queues = setting("QUEUES", 0);
    for contender in contenders {
        drop(last.take());
        let is_ours = matches!(contender, Contender::Gates | Contender::Extender);
        let teams = if is_ours { queues } else { 0 };
        let scenario = last.insert(Scenario::prepare(contender, pools, teams));
        eprintln!("{contender}: placing {pools} Jobs");
        let outcome = scenario.run();
        assert!(
            outcome.whole == pools || contender == Contender::Scheduler,
            "{contender}: only {} of {pools} Jobs are whole",
            outcome.whole
        );
        outcomes.insert(contender, outcome);
    }
    if !outcomes.is_empty() {
        print_outcomes(&outcomes);
        compare(&outcomes, targets);
    }
    last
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
    for (mode, burst_limit, one_job_baseline) in [
        (Contender::Gates, 1.7, Contender::Limit),
        (Contender::Extender, 2.5, Contender::Scheduler),
    ] {
        let Some(ours) = outcomes.get(&mode) else { continue };
        for (rival, limit) in [(Contender::Limit, burst_limit), (Contender::Kueue, 1.0)] {
            if let Some(theirs) = outcomes.get(&rival) {
                let what = format!("{mode}: burst, against {rival}");
                targets.ratio(&what, ours.burst, theirs.burst, limit);
            }
        }
        if let Some(theirs) = outcomes.get(&one_job_baseline) {
            let what = format!("{mode}: one job, against {one_job_baseline}");
            targets.ratio(&what, ours.one_job, theirs.one_job, 2.0);
        }
        let memory = ours.peak_memory.expect("slicekeeper ran");
        targets.at_most(&format!("{mode}: peak memory"), memory, 40.0, " MiB");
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
