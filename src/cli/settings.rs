//! The server's flags, as far as they change what `status` and `explain` should say.

use clap::{CommandFactory, Parser};

use super::policy::PolicyArgs;
use crate::{
    admission::{Mode, Rules},
    model::catalog::Catalog,
    planner::Policy,
};

#[derive(Clone, Debug, Parser)]
#[command(no_binary_name = true, disable_help_flag = true)]
pub(super) struct Settings {
    #[arg(long)]
    audit: bool,
    #[arg(long, value_enum, default_value_t)]
    mode: Mode,
    #[command(flatten)]
    policy: PolicyArgs,
}

impl Default for Settings {
    fn default() -> Self {
        Self::parse_from::<_, &str>([])
    }
}

impl Settings {
    /// Reads flags that a user typed, in which a mistake must not pass unnoticed.
    pub(super) fn typed(flags: &str) -> Result<Self, String> {
        Self::try_parse_from(flags.split_whitespace()).map_err(|error| {
            let error = error.to_string();
            let cause = error.lines().next().unwrap_or_default().trim_start_matches("error: ");
            format!("{cause}; give --mode, --audit and the placement flags of `serve --help`")
        })
    }

    /// Picks the flags that matter from a server's command line, which may be another release's.
    pub(super) fn picked(args: &[String]) -> Option<Self> {
        let command = Self::command();
        let mut is_wanted = false;
        let wanted = args.iter().filter(|arg| {
            if let Some(flag) = arg.strip_prefix("--") {
                let name = flag.split('=').next();
                is_wanted = command.get_arguments().any(|known| known.get_long() == name);
            }
            is_wanted
        });
        Self::try_parse_from(wanted).ok()
    }

    pub(super) fn policy(&self) -> Policy {
        (&self.policy).into()
    }

    pub(super) fn rules(&self, catalog: Catalog) -> Rules {
        let scheduler_name = self.policy.scheduler_name.clone();
        Rules { catalog, audit: self.audit, mode: self.mode, scheduler_name }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn other_flags_of_a_server_are_passed_over_with_their_values() {
        let line = "serve --listen :1 --mode gates --later=1 --no-preemption --scheduler-name=tpu";
        let settings = Settings::picked(&line.split(' ').map(String::from).collect::<Vec<_>>());
        let settings = settings.unwrap();
        let policy = settings.policy();
        assert_eq!((settings.mode, policy.preemption), (Mode::Gates, false));
        assert_eq!(&*policy.scheduler_name, "tpu");
    }

    #[test]
    fn a_typed_mistake_is_named() {
        assert!(Settings::typed("--no-premption").unwrap_err().contains("--no-premption"));
    }
}
