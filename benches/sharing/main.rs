//! Replays a trace of teams' jobs on the real planner, with and without queues.

#[path = "../harness/mod.rs"]
mod harness;
#[path = "../../tests/support/mod.rs"]
mod support;
mod trace;
mod world;

use std::thread;

use harness::{
    report::{Table, Targets, verdict},
    setting,
};
use serde_json::{Value, json};
use slicekeeper::model::approximate;
use trace::{POOL, Trace};
use world::{Outcome, SetUp};

const LOAD: f64 = 0.9;

fn main() {
    let trace = Trace::read(&setting("TRACE", String::new()));
    let pools = trace.pools_for(LOAD);
    let trace = trace.flooded(3);
    let chips = pools * (POOL.hosts() * POOL.chips_per_host) as u64;
    let share = chips / trace.teams.len() as u64;
    let queues = |limit: Option<u64>| -> Vec<Value> {
        let quota = json!({ "accelerator": POOL.accelerator, "guaranteed": share, "limit": limit });
        let spec = |team| json!({ "namespaces": [team], "quotas": [quota] });
        trace.teams.iter().map(|team| support::queues::manifest(team, &spec(team))).collect()
    };
    let figures = |outcome: &Outcome| Figures::of(&trace, outcome, chips);
    println!("{} jobs of {} teams on {chips} chips", trace.jobs.len(), trace.teams.len());

    let set_ups = [Vec::new(), queues(Some(share)), queues(None)];
    let outcomes = replay(&trace, set_ups.map(|queues| SetUp { pools, queues, has_limits: false }));
    let compared = outcomes.each_ref().map(figures);
    print_figures(&["No queues", "Fixed shares", "Queues"], &compared);
    print_targets(&compared);

    // These take much longer, since few jobs with a `max-run` are alike.
    let set_ups = [Vec::new(), queues(None)];
    let outcomes = replay(&trace, set_ups.map(|queues| SetUp { pools, queues, has_limits: true }));
    let names = ["No queues, with max-run", "Queues, with max-run"];
    print_figures(&names, &outcomes.each_ref().map(figures));
    print_forecasts(&names, &outcomes);
}

/// Replays every set-up at once.
fn replay<const N: usize>(trace: &Trace, set_ups: [SetUp; N]) -> [Outcome; N] {
    thread::scope(|scope| {
        let replays = set_ups.map(|set_up| scope.spawn(move || world::replay(trace, &set_up)));
        replays.map(|replay| replay.join().expect("a replay"))
    })
}

struct Figures {
    /// The chip time of runs that completed, as a part of the fleet's, until the last arrival.
    utilisation: f64,
    /// Mean waits, in seconds, from a job's arrival to the start of the run that completes.
    by_team: Vec<f64>,
    others: f64,
    large: f64,
    preemptions: usize,
    /// The chip time of preempted runs, as a part of all that was used.
    lost: f64,
}

fn mean(values: impl Iterator<Item = u64>) -> f64 {
    let (sum, count) = values.fold((0, 0), |(sum, count), value| (sum + value, count + 1));
    approximate(sum) / approximate(count)
}

impl Figures {
    fn of(trace: &Trace, Outcome { starts, preemptions, lost, .. }: &Outcome, chips: u64) -> Self {
        let runs = || trace.jobs.iter().zip(starts);
        let wait = |is_counted: &dyn Fn(&trace::Job) -> bool| {
            mean(runs().filter(|(job, _)| is_counted(job)).map(|(job, start)| start - job.arrival))
        };
        let used_by = |end: u64| {
            runs().map(|(job, &start)| job.chips() * job.run.min(end.saturating_sub(start))).sum()
        };
        Self {
            utilisation: approximate(used_by(trace.end())) / approximate(chips * trace.end()),
            by_team: (0..trace.teams.len()).map(|team| wait(&|job| job.team == team)).collect(),
            others: wait(&|job| job.team > 0),
            large: wait(&|job| job.team > 0 && job.shape.hosts() >= 16),
            preemptions: *preemptions,
            lost: approximate(*lost) / approximate(lost + used_by(u64::MAX)),
        }
    }
}

fn print_figures(names: &[&str], figures: &[Figures]) {
    let waits = ["Flooding team's wait", "Others' wait", "Their wait for 64 chips or more"];
    let mut table =
        Table::new(["", "Utilisation"].into_iter().chain(waits).chain(["Preempted", "Lost"]));
    for (name, it) in names.iter().zip(figures) {
        let [utilisation, lost] = [it.utilisation, it.lost].map(|it| format!("{:.1}%", it * 100.0));
        let waits = [it.by_team[0], it.others, it.large].map(|wait| format!("{wait:.0} s"));
        let losses = [it.preemptions.to_string(), lost];
        table.row([name.to_string(), utilisation].into_iter().chain(waits).chain(losses));
    }
    table.print();
}

fn print_targets([none, fixed, queues]: &[Figures; 3]) {
    let ratios = queues.by_team.iter().zip(&fixed.by_team).map(|(ours, theirs)| ours / theirs);
    let mut targets = Targets::new();
    targets.at_most("Other teams' wait, against no queues", queues.others / none.others, 0.25, "x");
    targets.at_most("Any team's wait, against fixed shares", ratios.fold(0.0, f64::max), 1.0, "x");
    targets.at_most("Chip time lost to preemption", queues.lost * 100.0, 3.0, "%");
    targets.print();
    let ratio = queues.utilisation / none.utilisation;
    println!(
        "\nUtilisation, against no queues: {ratio:.3}x, at least 0.97x: {}",
        verdict(ratio >= 0.97)
    );
}

fn print_forecasts(names: &[&str], outcomes: &[Outcome]) {
    let mut table = Table::new([
        "",
        "Waiting jobs asked about",
        "Given a time",
        "Started by then",
        "Median error",
        "Earliest tenth",
        "Latest tenth",
    ]);
    for (name, Outcome { asked, errors, .. }) in names.iter().zip(outcomes) {
        let mut errors = errors.clone();
        errors.sort_unstable();
        let percent = |part: usize, whole: usize| format!("{}%", part * 100 / whole.max(1));
        let at = |tenth: usize| {
            errors.get(errors.len() * tenth / 10).map_or(String::new(), |it| format!("{it:+} s"))
        };
        let in_time = errors.iter().filter(|&&error| error <= world::STEP.cast_signed()).count();
        let shares = [percent(errors.len(), *asked), percent(in_time, errors.len())];
        table.row(
            [name.to_string(), asked.to_string()]
                .into_iter()
                .chain(shares)
                .chain([5, 1, 9].map(at)),
        );
    }
    table.print();
}
