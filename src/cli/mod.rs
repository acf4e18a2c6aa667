//! The command line. Each command has a module with its `Args` and its `run`.
//!
//! Exit codes: 0 is success, 1 is a command's own "no", and 2 means that it could not do its job.

mod check;
mod completions;
pub mod connection;
mod doctor;
mod drain;
mod explain;
mod fleet;
pub mod history;
mod layout;
pub mod manifest;
pub mod output;
mod policy;
mod records;
mod scheduler_config;
mod selector;
mod serve;
mod settings;
mod simulate;
mod status;
mod target;
mod told;
mod top;
mod ui;
mod ungate;
mod usage;
mod view;

use std::{
    env,
    io::{self, Write},
    path::Path,
    process::ExitCode,
};

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};

use crate::model::names::ours;

const EXAMPLES: &str = "\
Examples:
  slicekeeper check jobs/          Check manifests before applying them
  slicekeeper doctor               Check a cluster, before and after installing
  slicekeeper status -A            See every slice, and who holds it
  slicekeeper ui                   See the same on a web page, with a timeline
  slicekeeper explain job/train    Learn why a job is waiting
  slicekeeper history job/train    Learn what happened to it

Link the program as kubectl-tpu to run it as `kubectl tpu`.";

/// Gives every TPU job on Kubernetes a whole slice or nothing.
#[derive(Parser)]
#[command(version, after_help = EXAMPLES, max_term_width = 100)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

// A command's help is the doc comment of its `Args`.
#[derive(Subcommand)]
enum Command {
    Serve(Box<serve::Args>),
    SchedulerConfig(scheduler_config::Args),
    Status(status::Args),
    Ui(ui::Args),
    Explain(explain::Args),
    History(history::Args),
    Usage(usage::Args),
    Drain(drain::Args),
    Top(top::Args),
    Check(check::Args),
    Doctor(doctor::Args),
    Fleet(fleet::Args),
    Simulate(simulate::Args),
    Ungate(ungate::Args),
    Completions(completions::Args),
}

impl Command {
    fn run(self) -> anyhow::Result<ExitCode> {
        match self {
            Self::Serve(args) => serve::run(*args),
            Self::SchedulerConfig(args) => scheduler_config::run(args),
            Self::Status(args) => status::run(&args),
            Self::Ui(args) => ui::run(&args),
            Self::Explain(args) => explain::run(&args),
            Self::History(args) => history::run(&args),
            Self::Usage(args) => usage::run(&args),
            Self::Drain(args) => drain::run(&args),
            Self::Top(args) => top::run(&args),
            Self::Check(args) => check::run(args),
            Self::Doctor(args) => doctor::run(&args),
            Self::Fleet(args) => fleet::run(args),
            Self::Simulate(args) => simulate::run(&args),
            Self::Ungate(args) => ungate::run(&args),
            Self::Completions(args) => completions::run(args),
        }
    }
}

/// Runs the command that the process's arguments name.
pub fn main() -> ExitCode {
    let typed_as = if is_kubectl_plugin() { "kubectl tpu" } else { ours::NAME };
    let matches = command().bin_name(typed_as).get_matches();
    let cli = Cli::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    cli.command.run().unwrap_or_else(|error| {
        // With stderr gone too, only the exit code is left to tell.
        let _ = writeln!(io::stderr(), "error: {}", one_line(&error));
        ExitCode::from(2)
    })
}

/// Every command and flag, for completions and the generated reference.
pub fn command() -> clap::Command {
    Cli::command()
}

const KUBECTL_PLUGIN: &str = "kubectl-tpu";

fn is_kubectl_plugin() -> bool {
    let program = env::args_os().next().unwrap_or_default();
    Path::new(&program).file_stem().is_some_and(|name| name == KUBECTL_PLUGIN)
}

/// Joins an error and its causes, leaving out a cause that the text so far already quotes.
fn one_line(error: &anyhow::Error) -> String {
    let mut text = error.to_string();
    for cause in error.chain().skip(1).map(ToString::to_string) {
        if !text.contains(&cause) {
            text = format!("{text}: {cause}");
        }
    }
    let lines: Vec<_> = text.lines().map(str::trim).filter(|line| !line.is_empty()).collect();
    output::escape(&lines.join(" ")).into_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_command_is_well_formed_and_has_examples() {
        command().debug_assert();
        for command in command().get_subcommands() {
            let help = command.clone().render_long_help().to_string();
            assert!(help.contains("Example"), "{} has no example", command.get_name());
        }
    }

    #[test]
    fn an_error_is_one_safe_line_that_says_each_cause_once() {
        let error = anyhow::anyhow!("no\n  such \x1b[2Jfile");
        let error = error.context("reading: no\n  such \x1b[2Jfile").context("starting");
        assert_eq!(one_line(&error), r"starting: reading: no such \u{1b}[2Jfile");
    }
}
