//! The server's flags, as far as they change what `status` and `explain` should say.
//!
//! The server publishes them as JSON, keyed by flag. The reader may be of another release, so an
//! unknown key is passed over and a missing one has its default.

use clap::{Args, Command};
use serde::{Deserialize, Serialize};

use super::{
    policy::{PolicyArgs, parse_flags},
    selector::SelectorArg,
};
use crate::{
    admission::{Mode, Rules},
    model::catalog::Catalog,
    planner::Policy,
};

#[derive(Clone, Debug, Default, PartialEq, Args, Serialize, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub(super) struct Settings {
    /// Turn every refusal into a warning
    #[arg(long)]
    audit: bool,
    /// How admitted pods are handed to placement
    #[arg(long, value_enum, default_value_t)]
    mode: Mode,
    /// Place pods only in the namespaces that this label selector matches; give the webhooks the same
    #[arg(long, value_name = "JSON", default_value = "{}")]
    namespace_selector: SelectorArg,
    #[command(flatten)]
    #[serde(flatten)]
    policy: PolicyArgs,
}

impl Settings {
    /// Reads flags that a user typed, in which a mistake must not pass unnoticed.
    pub(super) fn typed(flags: &str) -> Result<Self, String> {
        parse_flags(flags.split_whitespace()).map_err(|error| {
            let error = error.to_string();
            let cause = error.lines().next().unwrap_or_default().trim_start_matches("error: ");
            format!("{cause}; give --mode, --audit and the placement flags of `serve --help`")
        })
    }

    /// Picks the flags that matter from the command line of a server that has published nothing.
    pub(super) fn picked(args: &[String]) -> Option<Self> {
        let command = Self::augment_args(Command::new(""));
        let mut is_wanted = false;
        let wanted = args.iter().filter(|arg| {
            if let Some(flag) = arg.strip_prefix("--") {
                let name = flag.split('=').next();
                is_wanted = command.get_arguments().any(|known| known.get_long() == name);
            }
            is_wanted
        });
        parse_flags(wanted.map(String::as_str)).ok()
    }

    pub(super) fn policy(&self) -> Policy {
        let selector = || self.namespace_selector.selector().clone();
        Policy { namespaces: (self.mode != Mode::Observe).then(selector), ..(&self.policy).into() }
    }

    pub(super) fn rules(&self, catalog: Catalog) -> Rules {
        let scheduler_name = self.policy.scheduler_name.clone();
        Rules {
            catalog,
            audit: self.audit,
            mode: self.mode,
            scheduler_name,
            provision_class: self.policy().provision_class,
            ..Rules::default()
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn other_flags_of_a_server_are_passed_over_with_their_values() {
        let line = "serve --listen :1 --mode gates --later=1 --no-preemption --scheduler-name=tpu --max-grace=20m";
        let settings = Settings::picked(&line.split(' ').map(String::from).collect::<Vec<_>>());
        let settings = settings.unwrap();
        let policy = settings.policy();
        assert_eq!((settings.mode, policy.preemption), (Mode::Gates, false));
        assert_eq!(&*policy.scheduler_name, "tpu");
        assert_eq!(policy.max_grace.as_secs(), 1200);
    }

    #[test]
    fn every_flag_is_published_under_its_name_and_read_back() {
        let settings = Settings::typed("--mode=gates --audit --slice-idle=1h30m").unwrap();
        let published = serde_json::to_value(&settings).unwrap();
        let command = Settings::augment_args(Command::new(""));
        for flag in command.get_arguments().filter_map(clap::Arg::get_long) {
            assert!(!published[flag].is_null(), "{flag}");
        }
        assert_eq!(serde_json::from_value::<Settings>(published).unwrap(), settings);
    }

    #[test]
    fn keeping_slices_and_moving_gangs_can_be_turned_off() {
        for (flags, grace, move_after) in [
            ("", 120, Some(120)),
            ("--restart-grace=0 --move-after=off", 0, None),
            ("--restart-grace=5m --move-after=0", 300, Some(0)),
        ] {
            let published = serde_json::to_string(&Settings::typed(flags).unwrap()).unwrap();
            let policy = serde_json::from_str::<Settings>(&published).unwrap().policy();
            assert_eq!(policy.restart_grace.as_secs(), grace, "{flags}");
            assert_eq!(policy.move_after.map(|it| it.as_secs()), move_after, "{flags}");
        }
        assert!(Settings::typed("--move-after=never").unwrap_err().contains("or off"));
    }

    #[test]
    fn a_typed_mistake_is_named() {
        assert!(Settings::typed("--no-premption").unwrap_err().contains("--no-premption"));
    }
}
