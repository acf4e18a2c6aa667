//! `slicekeeper doctor`: what would keep slicekeeper from working in a cluster.
//!
//! `gather` reads the cluster into `Facts`, and the functions of `checks` judge those.

mod api;
mod checks;
mod discovery;
mod facts;
mod finding;
mod gather;
mod installation;
mod probe;
mod rights;

use std::process::ExitCode;

use serde::Serialize;

use self::{
    finding::{Entry, Finding, Level, counted},
    installation::Installation,
};
use super::{
    connection::{Connection, block_on},
    layout::{BAD, DIM, DOUBTFUL, GOOD, Layout, Span},
    output::Output,
};

const EXAMPLES: &str = "\
Examples:
  slicekeeper doctor                 Before installing, and again after
  slicekeeper doctor -n research     Try the webhook from this namespace

It changes nothing. Exits 0 if it finds no problem, 1 if it finds one, and 2 if it cannot reach
the cluster.";

/// Check a cluster before or after an install, and say how to fix what is wrong
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(super) struct Args {
    #[command(flatten)]
    connection: Connection,
    #[command(flatten)]
    output: Output,
}

pub(super) fn run(args: &Args) -> anyhow::Result<ExitCode> {
    let facts = block_on(async { gather::facts(&args.connection.connect().await?).await })?;
    let report = Report { installation: facts.installation(), findings: checks::all(&facts) };
    args.output.print(&report, Report::text)?;
    Ok(ExitCode::from(u8::from(report.count(Level::Problem) > 0)))
}

#[derive(Serialize)]
struct Report<'a> {
    installation: Option<&'a Installation>,
    findings: Vec<Entry>,
}

impl Report<'_> {
    fn count(&self, level: Level) -> usize {
        self.findings.iter().filter(|entry| entry.finding.level == level).count()
    }

    fn text(&self) -> String {
        let mut rows = Vec::new();
        for Entry { check, finding: Finding { level, message, fix } } in &self.findings {
            let style = match level {
                Level::Ok => GOOD,
                Level::Skipped => DIM,
                Level::Warning => DOUBTFUL,
                Level::Problem => BAD,
            };
            let (level, check) = (Span::new(level, style), Span::plain(check));
            rows.push(vec![level, check, Span::plain(message)]);
            let below =
                |fix| vec![Span::default(), Span::default(), Span::plain(format!("Fix: {fix}"))];
            rows.extend(fix.as_ref().map(below));
        }
        let mut layout = Layout::for_stdout();
        layout.table(&[], &rows);
        layout.section();
        let [problems, warnings, skipped] =
            [Level::Problem, Level::Warning, Level::Skipped].map(|level| self.count(level));
        let (problems, warnings) = (counted(problems, "problem"), counted(warnings, "warning"));
        layout.line(&[Span::plain(format!("{problems}, {warnings}, {skipped} skipped"))]);
        layout.finish()
    }
}
