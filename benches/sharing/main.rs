//! Replays a trace of teams' jobs on the real planner, with and without queues.

mod case;
#[path = "../harness/mod.rs"]
mod harness;
mod starts;
#[path = "../../tests/support/mod.rs"]
mod support;
mod trace;

use std::{
    env,
    process::{Command, Stdio},
    sync::atomic::{AtomicUsize, Ordering},
    thread,
};

use case::{Case, Figures, Sharing, mean};
use harness::{
    report::{Table, Targets},
    setting,
};
use trace::{POOL_CHIPS, Trace};

/// Set for a child process, which measures that one case.
const CASE: &str = "SHARING_CASE";
const SET_UPS: [(&str, Sharing); 4] = [
    ("No queues", Sharing::NoQueues),
    ("Fixed shares", Sharing::FixedShares),
    ("Weights, no guarantees", Sharing::WeightsOnly),
    ("Queues", Sharing::Queues),
];

/// One set-up's figures, for each flooder in turn.
type Floods<'a> = &'a [Figures];

fn main() {
    let trace = Trace::read(&setting("TRACE", String::new()));
    if let Ok(case) = env::var(CASE) {
        let case: Case = serde_json::from_str(&case).expect("a case");
        return println!("{}", serde_json::json!(case.measure(&trace)));
    }
    let flooders = flooders(&setting("FLOODS", "0,1,2".to_owned()), trace.teams.len());
    let (jobs, teams, chips) = (trace.len(), trace.teams.len(), trace.pools() * POOL_CHIPS);
    println!("{jobs} jobs of {teams} teams on {chips} chips; teams {flooders:?} flood in turn");

    if setting("STARTS", false) {
        return starts::measure(&trace, &flooders);
    }
    for has_limits in [false, true] {
        let cases = SET_UPS.iter().flat_map(|&(_, sharing)| {
            flooders.iter().map(move |&flooder| Case { sharing, flooder, has_limits })
        });
        let figures = measure_all(&cases.collect::<Vec<_>>());
        let set_ups: Vec<Floods> = figures.chunks(flooders.len()).collect();
        println!("\n{} max-run", if has_limits { "With" } else { "Without" });
        print_figures(&set_ups, &flooders);
        print_targets(&set_ups, &figures);
        if has_limits {
            print_forecasts(&set_ups);
        }
    }
}

fn flooders(text: &str, teams: usize) -> Vec<usize> {
    let team = |word: &str| word.parse().ok().filter(|&team| team < teams);
    let words = text.split([',', ' ']).filter(|word| !word.is_empty());
    let flooders: Option<Vec<_>> = words.map(team).collect();
    flooders.filter(|it| !it.is_empty()).unwrap_or_else(|| {
        panic!("FLOODS={text}: list teams by their numbers, from 0 to {}, as in 0,1,2", teams - 1)
    })
}

/// Each case has a process of its own, so that its memory can be told, and a core of its own.
fn measure_all(cases: &[Case]) -> Vec<Figures> {
    let next = AtomicUsize::new(0);
    let work = || {
        let turns = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed));
        turns.map_while(|nth| Some((nth, measure(*cases.get(nth)?)))).collect::<Vec<_>>()
    };
    let mut figures: Vec<_> = thread::scope(|scope| {
        let cores = thread::available_parallelism().map_or(1, usize::from);
        let workers: Vec<_> = (0..cores).map(|_| scope.spawn(work)).collect();
        workers.into_iter().flat_map(|worker| worker.join().expect("a replay")).collect()
    });
    figures.sort_by_key(|(nth, _)| *nth);
    figures.into_iter().map(|(_, figures)| figures).collect()
}

fn measure(case: Case) -> Figures {
    let mut child = Command::new(env::current_exe().expect("this program"));
    child.env(CASE, serde_json::json!(case).to_string()).stderr(Stdio::inherit());
    let output = child.output().expect("a process");
    let figures: Figures = serde_json::from_slice(&output.stdout).expect("a replay's figures");
    eprintln!("{case:?}: {:.0} s of CPU", figures.cpu);
    figures
}

fn average(floods: Floods, figure: impl Fn(&Figures) -> f64) -> f64 {
    mean(floods.iter().map(figure))
}

fn worst(floods: Floods, figure: impl Fn(&Figures) -> f64) -> f64 {
    floods.iter().map(figure).fold(0.0, f64::max)
}

fn minutes(seconds: f64) -> String {
    format!("{:.1} min", seconds / 60.0)
}

fn print_figures(set_ups: &[Floods], flooders: &[usize]) {
    let mut table = Table::new([
        "",
        "Utilisation",
        "Flooder's wait",
        "Others' wait",
        "Theirs for 64 chips or more",
        "Preempted",
        "Most stops of a job",
        "Lost",
        "99% of guaranteed jobs' waits",
        "Their worst",
    ]);
    for ((name, _), floods) in SET_UPS.iter().zip(set_ups) {
        let own = floods.iter().zip(flooders).map(|(it, &flooder)| it.by_team[flooder]);
        table.row([
            (*name).to_owned(),
            format!("{:.1}%", 100.0 * average(floods, |it| it.utilisation)),
            minutes(mean(own)),
            minutes(average(floods, |it| it.others)),
            minutes(average(floods, |it| it.large)),
            format!("{:.0}", average(floods, |it| it.preemptions)),
            format!("{:.0}", worst(floods, |it| it.most_stops)),
            format!("{:.2}%", 100.0 * average(floods, |it| it.lost)),
            minutes(worst(floods, |it| it.guaranteed[0])),
            minutes(worst(floods, |it| it.guaranteed[1])),
        ]);
    }
    table.print();
}

fn print_targets(set_ups: &[Floods], all: Floods) {
    let &[none, fixed, weights, queues] = set_ups else { panic!("four set-ups") };
    let each = |theirs: Floods, ratio: &dyn Fn(&Figures, &Figures) -> f64| {
        mean(queues.iter().zip(theirs).map(|(ours, theirs)| ratio(ours, theirs)))
    };
    let against_none = |wait: fn(&Figures) -> f64| average(queues, wait) / average(none, wait);
    // A team that waits in neither set-up gives NaN, which `max` passes over.
    let worst_team = |ours: &Figures, theirs: &Figures| {
        ours.by_team.iter().zip(&theirs.by_team).map(|(a, b)| a / b).fold(0.0, f64::max)
    };
    let utilisation = each(none, &|ours, theirs| ours.utilisation / theirs.utilisation);

    let mut targets = Targets::new();
    targets.at_least("Utilisation, against no queues", utilisation, 0.96, "x");
    for (what, measured, limit, unit) in [
        ("Chip time lost to preemption", 100.0 * average(queues, |it| it.lost), 2.0, "%"),
        ("The same, with no guarantees", 100.0 * average(weights, |it| it.lost), 0.0, "%"),
        ("Others' wait, against no queues", against_none(|it| it.others), 0.3, "x"),
        ("Theirs for 64 chips or more", against_none(|it| it.large), 1.4, "x"),
        ("Any team's wait, against fixed shares", each(fixed, &worst_team), 1.0, "x"),
        ("The slowest replay", worst(all, |it| it.wall), 120.0, " s"),
        ("The most CPU time of a replay", worst(all, |it| it.cpu), 120.0, " s"),
        ("The most memory of a replay", worst(all, |it| it.mebibytes), 200.0, " MiB"),
    ] {
        targets.at_most(what, measured, limit, unit);
    }
    targets.print();
}

fn print_forecasts(set_ups: &[Floods]) {
    let mut table = Table::new([
        "",
        "Waiting jobs asked about",
        "Given a time",
        "Started by then",
        "Median error",
        "Earliest tenth",
        "Latest tenth",
    ]);
    for ((name, _), floods) in SET_UPS.iter().zip(set_ups) {
        let asked: usize = floods.iter().map(|it| it.asked).sum();
        let mut errors: Vec<_> = floods.iter().flat_map(|it| &it.errors).collect();
        errors.sort_unstable();
        let percent = |part: usize, whole: usize| format!("{}%", part * 100 / whole.max(1));
        let at = |tenth: usize| {
            errors.get(errors.len() * tenth / 10).map_or(String::new(), |it| format!("{it:+} s"))
        };
        let in_time = errors.iter().filter(|&&&error| error <= 0).count();
        let shares = [percent(errors.len(), asked), percent(in_time, errors.len())];
        let cells = [(*name).to_owned(), asked.to_string()].into_iter().chain(shares);
        table.row(cells.chain([5, 1, 9].map(at)));
    }
    table.print();
}
