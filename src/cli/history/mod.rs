//! `slicekeeper history`: what happened to each run.

mod for_simulate;
mod row;

use std::process::ExitCode;

use serde::Serialize;

pub use self::for_simulate::for_simulate;
pub(super) use self::row::Row;
use super::{
    connection::{Connection, block_on},
    layout::{Layout, Span, roughly},
    output,
    policy::DurationArg,
    records::{Format, Output, Records, csv, print_csv},
    target::Target,
};
use crate::{
    model::{Run, RunPhase, Time},
    record::usage,
};

const EXAMPLES: &str = "\
Examples:
  slicekeeper history job/train              Its runs, even if it has been deleted
  slicekeeper history --user alice --since 1d
  slicekeeper history -A -o csv > runs.csv
  slicekeeper history -A --since 7d --for-simulate > week.csv";

/// List runs: when and where each ran, how long it waited, and why it ended
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(super) struct Args {
    /// Only the runs of this workload, such as job/train
    #[arg(value_name = "KIND/NAME")]
    target: Option<Target>,
    /// Only those that this user submitted; the part before an @ will do
    #[arg(long, value_name = "NAME")]
    user: Option<String>,
    /// Only those that had not ended this long ago
    #[arg(long, value_name = "DURATION")]
    since: Option<DurationArg>,
    /// List the runs of all namespaces
    #[arg(short = 'A', long)]
    all_namespaces: bool,
    /// Print CSV for `simulate --runs`, with a row for each workload
    #[arg(long, conflicts_with = "output")]
    for_simulate: bool,
    #[command(flatten)]
    connection: Connection,
    #[command(flatten)]
    output: Output,
}

#[derive(Serialize)]
struct History<'a> {
    runs: Vec<Row<'a>>,
    notes: Vec<String>,
}

impl Args {
    fn wants(&self, run: &Run, now: Time) -> bool {
        let submitter = run.spec.payer.submitter.as_deref().unwrap_or_default();
        let is_user = |user: &str| submitter == user || submitter.split('@').next() == Some(user);
        let is_total = run.status.phase == RunPhase::Total;
        self.target.as_ref().is_none_or(|target| is_total || target.had(run))
            && self.user.as_deref().is_none_or(is_user)
            && self.since.zip(run.status.ended).is_none_or(|(since, ended)| now - since.0 <= ended)
    }
}

pub(super) fn run(args: &Args) -> anyhow::Result<ExitCode> {
    let now = Time::now();
    let (Records { mut runs, days, mut notes }, namespace) = block_on(async {
        let cluster = args.connection.connect().await?;
        let namespace = (!args.all_namespaces).then(|| cluster.namespace.clone());
        let records = Records::require(&cluster, namespace.as_deref(), |it| args.wants(it, now));
        Ok((records.await?, namespace))
    })?;
    let totals = runs.extract_if(.., |run| run.status.phase == RunPhase::Total);
    let summed = totals.map(|total| total.status.runs).fold(0, u64::saturating_add);
    if summed > 0 {
        notes.push(format!(
            "To bound the number of records, {summed} older runs are now only in the totals of \
             `slicekeeper usage`."
        ));
    }
    let until = usage::known_until(&days, now);
    if args.for_simulate {
        let (text, left_out) = for_simulate(&runs, until)?;
        notes.extend((left_out > 0).then(|| {
            format!(
                "Workloads that have not run, or whose shape is unknown, are left out: {left_out}."
            )
        }));
        print_csv(&text, &notes)?;
        return Ok(ExitCode::SUCCESS);
    }
    let history = History { runs: runs.iter().map(|run| Row::new(run, until)).collect(), notes };
    match args.output.format {
        Format::Text => drop(output::print(&history.text(args, namespace.as_deref()))?),
        Format::Json => drop(output::print(&output::json(&history)?)?),
        Format::Csv => {
            print_csv(&csv(&Row::HEADINGS, history.runs.iter().map(Row::cells))?, &history.notes)?;
        }
    }
    Ok(ExitCode::SUCCESS)
}

impl History<'_> {
    fn text(&self, args: &Args, namespace: Option<&str>) -> String {
        let mut out = Layout::for_stdout();
        let cells = |row: &Row| {
            let span = |seconds: Option<u64>| Span::plain(seconds.map(roughly).unwrap_or_default());
            vec![
                Span::plain(if namespace.is_none() { row.namespace } else { "" }),
                Span::plain(row.workload),
                Span::plain(row.submitter.unwrap_or_default()),
                Span::plain(row.chips.to_string()),
                Span::plain(row.submitted.to_the_minute().trim_end_matches(" UTC")),
                span(Some(row.wait_seconds)),
                span(row.run_seconds),
                Span::plain(row.outcome()),
            ]
        };
        let headings =
            ["NAMESPACE", "WORKLOAD", "USER", "CHIPS", "QUEUED (UTC)", "WAITED", "RAN", "OUTCOME"];
        out.table(&headings, &self.runs.iter().map(cells).collect::<Vec<_>>());
        if self.runs.is_empty() {
            let of = args.target.as_ref().map(|it| format!(" of {it}")).unwrap_or_default();
            let by = args.user.as_ref().map(|it| format!(" by {it}")).unwrap_or_default();
            let since = args.since.map(|it| format!(" for the last {it}")).unwrap_or_default();
            let place = namespace.map(|it| format!(" in {it}")).unwrap_or_default();
            out.line(&[Span::plain(format!("No run{of}{by} is on record{place}{since}."))]);
        }
        out.caveats(&self.notes);
        out.finish()
    }
}
