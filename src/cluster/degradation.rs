//! What the server is doing without. It is shown in a metric, and on its pod for `status`.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::model::names::kinds;

/// Its JSON, which `status` prints and may read from another release, is public surface.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Degradation {
    pub resource: String,
    pub cause: Cause,
    /// What follows for users.
    pub effect: String,
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, strum::IntoStaticStr,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Cause {
    /// The cluster doesn't serve the kind, which is usual.
    Missing,
    Forbidden,
    Failing,
    /// It may be read and not written.
    ReadOnly,
}

impl Degradation {
    /// Most clusters lack some kind, but `--provision` and `--history` were asked for.
    pub fn is_trouble(&self) -> bool {
        self.cause != Cause::Missing
            || [kinds::REQUESTS, kinds::RUNS, kinds::USAGES].contains(&&*self.resource)
    }

    pub(super) fn new(resource: &str, cause: Cause, effect: &str) -> Self {
        Self { resource: resource.to_owned(), cause, effect: effect.to_owned() }
    }
}

impl fmt::Display for Degradation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let lack = match self.cause {
            Cause::Missing => "finds no",
            Cause::Forbidden => "may not read",
            Cause::Failing => "cannot read",
            Cause::ReadOnly => "may not update",
        };
        write!(f, "{lack} {}, so {}", self.resource, self.effect)
    }
}
