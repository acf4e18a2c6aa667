//! `slicekeeper usage`: who used the chips, and what the fleet's time went to.

use std::process::ExitCode;

use serde::Serialize;

use super::{
    connection::{Connection, block_on},
    layout::{BOLD, Layout, Span},
    output,
    policy::DurationArg,
    records::{Cell, Format, Output, Records, csv, print_csv, silence_note},
};
use crate::{
    cluster::records,
    model::{Division, Queue, Run, Time, approximate, chip_hours},
    record::usage::{self, Sum},
};

const EXAMPLES: &str = "\
Examples:
  slicekeeper usage --since 7d --by user -n ml    Who in one namespace used what
  slicekeeper usage --by queue                    All teams, and the whole fleet's time
  slicekeeper usage --by namespace -o csv > month.csv";

const UNKNOWN: &str = "(unknown)";

/// Sum up chip-hours over a period, and show what the fleet's time went to
///
/// It covers all namespaces if you may read them and give no -n, and otherwise one.
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(super) struct Args {
    /// The period, which ends now
    #[arg(long, value_name = "DURATION", default_value = "30d")]
    since: DurationArg,
    /// What each row is
    #[arg(long, value_enum, default_value_t)]
    by: By,
    /// Cover all namespaces, or fail
    #[arg(short = 'A', long)]
    all_namespaces: bool,
    #[command(flatten)]
    connection: Connection,
    #[command(flatten)]
    output: Output,
}

#[derive(Clone, Copy, Default, Serialize, clap::ValueEnum, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "UPPERCASE")]
enum By {
    Queue,
    #[default]
    Namespace,
    User,
    Shape,
}

/// Its JSON is public surface.
#[derive(Serialize)]
struct Usage {
    from: Time,
    to: Time,
    by: By,
    /// Set if it covers only one.
    #[serde(skip_serializing_if = "Option::is_none")]
    namespace: Option<String>,
    rows: Vec<Row>,
    total: Hours,
    #[serde(skip_serializing_if = "Option::is_none")]
    fleet: Option<Fleet>,
    notes: Vec<String>,
}

#[derive(Serialize)]
struct Row {
    name: String,
    #[serde(flatten)]
    hours: Hours,
}

#[derive(Serialize)]
struct Hours {
    #[serde(rename = "chipHours")]
    used: f64,
    #[serde(rename = "borrowedChipHours")]
    borrowed: f64,
    #[serde(rename = "interruptedChipHours")]
    interrupted: f64,
}

/// In chip-hours.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Fleet {
    /// Later than the period's start, if the record began later.
    from: Time,
    chip_hours: f64,
    running: f64,
    starting: f64,
    held_empty: f64,
    reserved: f64,
    broken: f64,
    free: f64,
    unknown: f64,
    #[serde(skip)]
    seconds: Division,
}

impl By {
    fn name(self, run: &Run) -> String {
        let payer = &run.spec.payer;
        match self {
            Self::Queue => payer.queue.as_ref().unwrap_or(&Queue::unlisted().name).to_string(),
            Self::Namespace => run.namespace.to_string(),
            Self::User => payer.submitter.as_deref().unwrap_or(UNKNOWN).to_owned(),
            Self::Shape => match (&payer.accelerator, &payer.topology) {
                (Some(accelerator), Some(topology)) => format!("{accelerator} {topology}"),
                _ => UNKNOWN.to_owned(),
            },
        }
    }
}

impl From<Sum> for Hours {
    fn from(Sum { chip_time, interrupted }: Sum) -> Self {
        let [used, borrowed, interrupted] =
            [chip_time.used, chip_time.borrowed, interrupted].map(chip_hours);
        Self { used, borrowed, interrupted }
    }
}

impl Fleet {
    fn new((seconds, from): (Division, Time)) -> Self {
        let hours = seconds.parts().map(|(_, part)| chip_hours(part));
        let [running, starting, held_empty, reserved, broken, free, unknown] = hours;
        // The sum of the rounded parts, so that what is printed adds up.
        let chip_hours = (hours.iter().sum::<f64>() * 1000.0).round() / 1000.0;
        Self {
            from,
            chip_hours,
            running,
            starting,
            held_empty,
            reserved,
            broken,
            free,
            unknown,
            seconds,
        }
    }
}

pub(super) fn run(args: &Args) -> anyhow::Result<ExitCode> {
    let now = Time::now();
    let from = (now - args.since.0).max(Time::default());
    let (Records { runs, days, mut notes }, namespace) = block_on(async {
        let cluster = args.connection.connect().await?;
        let is_wide = args.all_namespaces
            || (args.connection.namespace.is_none()
                && records::may_list_all(&cluster.client).await);
        let namespace = (!is_wide).then(|| cluster.namespace.clone());
        let is_wanted = |run: &Run| run.status.ended.is_none_or(|ended| from <= ended);
        Ok((Records::require(&cluster, namespace.as_deref(), is_wanted).await?, namespace))
    })?;
    let until = usage::known_until(&days, now);
    notes.extend(silence_note(until, now));
    let mut sums = Vec::from_iter(usage::sums(&runs, from, until, |run| args.by.name(run)));
    sums.sort_by_key(|(_, sum)| std::cmp::Reverse(sum.chip_time.used));
    let total = sums.iter().map(|&(_, sum)| sum).fold(Sum::default(), Sum::plus).into();
    let usage = Usage {
        from,
        to: now,
        by: args.by,
        rows: sums.into_iter().map(|(name, sum)| Row { name, hours: sum.into() }).collect(),
        total,
        fleet: usage::fleet(&days, from, now).filter(|_| namespace.is_none()).map(Fleet::new),
        namespace,
        notes,
    };
    match args.output.format {
        Format::Text => drop(output::print(&usage.text())?),
        Format::Json => drop(output::print(&output::json(&usage)?)?),
        Format::Csv => {
            let headings = ["name", "chipHours", "borrowedChipHours", "interruptedChipHours"];
            let cells = |Row { name, hours }: &Row| {
                (Cell::new(name), hours.used, hours.borrowed, hours.interrupted)
            };
            print_csv(&csv(&headings, usage.rows.iter().map(cells))?, &usage.notes)?;
        }
    }
    Ok(ExitCode::SUCCESS)
}

impl Usage {
    fn text(&self) -> String {
        let mut out = Layout::for_stdout();
        let place = self.namespace.as_deref().unwrap_or("all namespaces");
        let since = self.from.to_the_minute();
        let heading = if self.rows.is_empty() {
            format!("No run in {place} has used a chip since {since}.")
        } else {
            format!("Chip-hours in {place} since {since}")
        };
        out.line(&[Span::new(heading, BOLD)]);
        let figure = |hours: f64| Span::plain(format!("{hours:>11.2}"));
        let row = |name: &str, it: &Hours| {
            vec![Span::plain(name), figure(it.used), figure(it.borrowed), figure(it.interrupted)]
        };
        let mut rows: Vec<_> = self.rows.iter().map(|it| row(&it.name, &it.hours)).collect();
        rows.extend((rows.len() > 1).then(|| row("total", &self.total)));
        out.table(&[&self.by.to_string(), "       USED", "   BORROWED", "INTERRUPTED"], &rows);

        if let Some(Fleet { from, seconds, .. }) = &self.fleet {
            out.section();
            out.line(&[Span::new(
                format!("The fleet's time since {}", from.to_the_minute()),
                BOLD,
            )]);
            let row = |(name, part): (&str, u64)| {
                let percent = 100.0 * approximate(part) / approximate(seconds.total().max(1));
                vec![
                    Span::plain(name),
                    figure(chip_hours(part)),
                    Span::plain(format!("{percent:>5.1}%")),
                ]
            };
            let parts = seconds.parts().into_iter().chain([("total", seconds.total())]);
            out.table(&["STATE", " CHIP-HOURS", " SHARE"], &parts.map(row).collect::<Vec<_>>());
        }
        out.caveats(&self.notes);
        out.finish()
    }
}
