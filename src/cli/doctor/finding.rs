//! What a check has to say. Anything but good news comes with its fix.

use serde::Serialize;
use strum::AsRefStr;

use super::api::Unseen;
use crate::cli::layout::listing;

/// The names are public surface.
#[derive(Clone, Copy, Serialize, AsRefStr)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub(super) enum Check {
    Versions,
    Crds,
    Rights,
    Server,
    Decider,
    Sidecar,
    Certificate,
    Webhook,
    Nodes,
    Sharing,
    Neighbours,
}

#[derive(Clone, Copy, PartialEq, Serialize, AsRefStr)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub(super) enum Level {
    Ok,
    /// What the check needs could not be read.
    Skipped,
    /// Some feature, host or pod is left out, or something will break later.
    Warning,
    /// TPU pods are, or would be, refused or not placed.
    Problem,
}

/// A finding, and the check that made it.
#[derive(Serialize)]
pub(super) struct Entry {
    pub(super) check: Check,
    #[serde(flatten)]
    pub(super) finding: Finding,
}

#[derive(Serialize)]
pub(super) struct Finding {
    pub(super) level: Level,
    pub(super) message: String,
    pub(super) fix: Option<String>,
}

impl Finding {
    pub(super) fn ok(message: impl Into<String>) -> Self {
        Self { level: Level::Ok, message: message.into(), fix: None }
    }

    pub(super) fn skipped(message: impl Into<String>, fix: impl Into<String>) -> Self {
        Self { level: Level::Skipped, message: message.into(), fix: Some(fix.into()) }
    }

    pub(super) fn warning(message: impl Into<String>, fix: impl Into<String>) -> Self {
        Self { level: Level::Warning, ..Self::skipped(message, fix) }
    }

    pub(super) fn problem(message: impl Into<String>, fix: impl Into<String>) -> Self {
        Self { level: Level::Problem, ..Self::skipped(message, fix) }
    }
}

impl From<&Unseen> for Finding {
    fn from(unseen: &Unseen) -> Self {
        match unseen {
            Unseen::Forbidden(action) => {
                Self::skipped(format!("You may not {action}."), "Run doctor as a cluster admin.")
            }
            Unseen::Failed(action, cause) => Self::skipped(
                format!("Cannot {action}: {cause}."),
                "Run doctor again once the API server answers that.",
            ),
        }
    }
}

/// Such as `1 host` and `2 hosts`.
pub(super) fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// The first few names, and how many more there are.
pub(super) fn some_of(names: impl IntoIterator<Item = impl ToString>) -> String {
    listing(names.into_iter().map(|name| name.to_string()), 3)
}
