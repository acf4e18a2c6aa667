//! Turns runs back into the demand that caused them.

use std::{collections::BTreeMap, time::Duration};

use crate::{
    cli::records::{Cell, csv},
    model::{Run, RunCause, Time, format_duration, share},
};

const HEADINGS: [&str; 12] = [
    "submitted",
    "namespace",
    "accelerator",
    "topology",
    "hosts",
    "seconds",
    "name",
    "priority",
    "max-run",
    "chips-per-host",
    "tasks",
    "parallelism",
];

/// CSV for `simulate --runs` from runs in order, and the number of workloads that it leaves out.
pub fn for_simulate(runs: &[Run], now: Time) -> anyhow::Result<(String, usize)> {
    let mut workloads = BTreeMap::<_, Vec<_>>::new();
    for run in runs {
        workloads.entry((&run.namespace, &run.spec.workload_key)).or_default().push(run);
    }
    let mut rows: Vec<_> = workloads.values().filter_map(|runs| row(runs, now)).collect();
    rows.sort_by_key(|(submitted, _)| *submitted);
    Ok((csv(&HEADINGS, rows.iter())?, workloads.len() - rows.len()))
}

/// A simulation makes its own interruptions, so only the last attempt that ran counts.
fn row(runs: &[&Run], now: Time) -> Option<(Time, impl serde::Serialize + use<>)> {
    let last = runs.iter().rfind(|run| run.status.started.is_some())?;
    let (spec, payer) = (&last.spec, &last.spec.payer);
    let (hosts, seconds, tasks) = match (spec.sweep, last.chips_per_task()) {
        (Some(sweep), Some(chips)) => {
            let kept = |run: &&Run| {
                run.meter(now).total().used.saturating_sub(run.status.interrupted_chip_seconds)
            };
            let work = runs.iter().map(kept).fold(0, u64::saturating_add);
            // Nobody knows how many tasks an unfinished sweep has got through.
            let is_whole = last.status.cause == Some(RunCause::Succeeded);
            let tasks = if is_whole { sweep.tasks } else { sweep.parallelism };
            let all = tasks.saturating_mul(chips);
            let seconds = share(work.saturating_add(all / 2), 1, all);
            (sweep.hosts_per_task, seconds, Some((tasks, sweep.parallelism)))
        }
        _ => (spec.hosts, last.length(now)?.as_secs(), None),
    };
    let shape = [Cell::new(payer.accelerator.as_ref()?), Cell::new(payer.topology.as_ref()?)];
    let max_run = spec.max_run_seconds.map(|it| format_duration(Duration::from_secs(it)));
    let cells = (
        (Cell::new(&last.namespace), shape, hosts, seconds.max(1), Cell::new(&spec.workload)),
        (spec.priority, max_run, spec.chips.checked_div(spec.hosts)?, tasks.unzip()),
    );
    Some((runs.first()?.status.submitted, cells))
}
