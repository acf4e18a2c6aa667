//! `slicekeeper completions`.

use std::process::ExitCode;

use clap_complete::Shell;

use super::output;
use crate::model::names::ours;

const EXAMPLES: &str = "\
Examples:
  source <(slicekeeper completions bash)
  slicekeeper completions zsh > \"${fpath[1]}/_slicekeeper\"
  slicekeeper completions fish > ~/.config/fish/completions/slicekeeper.fish";

/// Print a shell's completion script
#[derive(Clone, Copy, clap::Args)]
#[command(after_help = EXAMPLES)]
pub(super) struct Args {
    /// The shell to write for
    shell: Shell,
}

pub(super) fn run(args: Args) -> anyhow::Result<ExitCode> {
    let program = if super::is_kubectl_plugin() { super::KUBECTL_PLUGIN } else { ours::NAME };
    // Not straight to stdout: clap_complete panics on a closed pipe.
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut super::command(), program, &mut script);
    output::print(&String::from_utf8(script)?)?;
    Ok(ExitCode::SUCCESS)
}
