//! The flags that set placement's rules.

use std::{fmt, str::FromStr, time::Duration};

use clap::builder::NonEmptyStringValueParser;
use serde::{Deserialize, Serialize};

use crate::{
    model::{
        DurationError, format_duration,
        names::{autoscaler, ours},
        parse_duration,
    },
    planner::Policy,
};

/// A duration as a flag, such as `90s` or `1h30m`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub(super) struct DurationArg(pub(super) Duration);

impl FromStr for DurationArg {
    type Err = DurationError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        parse_duration(text).map(Self)
    }
}

impl fmt::Display for DurationArg {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format_duration(self.0))
    }
}

impl From<DurationArg> for String {
    fn from(duration: DurationArg) -> Self {
        duration.to_string()
    }
}

impl TryFrom<String> for DurationArg {
    type Error = DurationError;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse()
    }
}

/// A duration, or `off`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub(super) struct DurationOrOff(pub(super) Option<Duration>);

impl FromStr for DurationOrOff {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let duration = (text != "off").then(|| parse_duration(text)).transpose();
        duration.map(Self).map_err(|error| format!("{error}, or off"))
    }
}

impl fmt::Display for DurationOrOff {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.0.map(format_duration).as_deref().unwrap_or("off"))
    }
}

impl From<DurationOrOff> for String {
    fn from(duration: DurationOrOff) -> Self {
        duration.to_string()
    }
}

impl TryFrom<String> for DurationOrOff {
    type Error = String;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse()
    }
}

/// A timeout of nothing would give every claim up as it is made.
fn timeout(text: &str) -> Result<DurationArg, String> {
    match text.parse() {
        Ok(DurationArg(Duration::ZERO)) => Err("a timeout must be at least 1s".to_owned()),
        other => other.map_err(|error| error.to_string()),
    }
}

#[derive(Clone, Debug, PartialEq, clap::Args, Serialize, Deserialize)]
#[command(next_help_heading = "Placement")]
#[serde(default, rename_all = "kebab-case")]
#[expect(clippy::struct_excessive_bools, reason = "each is a flag")]
pub(super) struct PolicyArgs {
    /// The scheduler name that TPU pods are given in extender mode
    #[arg(long, value_name = "NAME", default_value = ours::NAME)]
    pub(super) scheduler_name: String,
    /// Never preempt, whether for a priority, a queue or a reservation
    #[arg(long)]
    no_preemption: bool,
    /// Never create or delete a Slice; use only those that others form
    #[arg(long)]
    no_slice_management: bool,
    /// Evict a gang that stays incomplete, if its controller will recreate it
    #[arg(long)]
    evict_incomplete: bool,
    /// Give up a slice on which no pod binds, or a pin that kube-scheduler refuses, after this long
    #[arg(long, value_name = "DURATION", value_parser = timeout, default_value_t = DurationArg(Policy::default().bind_timeout))]
    bind_timeout: DurationArg,
    /// Report a gang that has been short of pods for this long
    #[arg(long, value_name = "DURATION", value_parser = timeout, default_value_t = DurationArg(Policy::default().incomplete_after))]
    incomplete_after: DurationArg,
    /// Keep hosts free for a gang that has waited this long
    #[arg(long, value_name = "DURATION", default_value_t = DurationArg(Policy::default().starvation_after))]
    starvation_after: DurationArg,
    /// Keep an idle Slice this long, for a restart or the next gang of its shape
    #[arg(long, value_name = "DURATION", default_value_t = DurationArg(Policy::default().slice_idle))]
    slice_idle: DurationArg,
    /// Delete a Slice that is not Ready in this time, and try other partitions
    #[arg(long, value_name = "DURATION", value_parser = timeout, default_value_t = DurationArg(Policy::default().slice_timeout))]
    slice_timeout: DurationArg,
    /// Reserve slices this long before a reservation starts
    #[arg(long, value_name = "DURATION", default_value_t = DurationArg(Policy::default().reservation_lead))]
    reservation_lead: DurationArg,
    /// Hold a restarting workload's slices this long; 0 turns it off
    #[arg(long, value_name = "DURATION", default_value_t = DurationArg(Policy::default().restart_grace))]
    restart_grace: DurationArg,
    /// Move a gang that has lacked a host this long to a free slice; off never does
    #[arg(long, value_name = "DURATION", default_value_t = DurationOrOff(Policy::default().move_after))]
    move_after: DurationOrOff,
    /// Let a borrower's disruption budget or grace period delay a guaranteed or reserved gang at most this long
    #[arg(long, value_name = "DURATION", value_parser = timeout, default_value_t = DurationArg(Policy::default().max_grace))]
    max_grace: DurationArg,
    /// Ask the cluster autoscaler for each slice that a gang lacks
    #[arg(long)]
    provision: bool,
    /// The class of those requests, unless a pod selects queued provisioning
    #[arg(long, value_name = "NAME", default_value = autoscaler::BEST_EFFORT_CLASS, value_parser = NonEmptyStringValueParser::new())]
    provision_class: String,
}

impl Default for PolicyArgs {
    fn default() -> Self {
        parse_flags([]).expect("every flag has a default")
    }
}

/// Reads a group of flags from outside the command line.
pub(super) fn parse_flags<'a, T: clap::Args>(
    words: impl IntoIterator<Item = &'a str>,
) -> Result<T, clap::Error> {
    let command = clap::Command::new("").no_binary_name(true).disable_help_flag(true);
    T::from_arg_matches(&T::augment_args(command).try_get_matches_from(words)?)
}

impl From<&PolicyArgs> for Policy {
    fn from(args: &PolicyArgs) -> Self {
        Self {
            scheduler_name: args.scheduler_name.as_str().into(),
            preemption: !args.no_preemption,
            manage_slices: !args.no_slice_management,
            evict_incomplete: args.evict_incomplete,
            bind_timeout: args.bind_timeout.0,
            incomplete_after: args.incomplete_after.0,
            starvation_after: args.starvation_after.0,
            slice_idle: args.slice_idle.0,
            slice_timeout: args.slice_timeout.0,
            reservation_lead: args.reservation_lead.0,
            restart_grace: args.restart_grace.0,
            move_after: args.move_after.0,
            max_grace: args.max_grace.0,
            provision_class: args.provision.then(|| args.provision_class.as_str().into()),
            ..Policy::default()
        }
    }
}
