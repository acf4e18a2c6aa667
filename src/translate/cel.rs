//! The rules with which the API server refuses a bad resource of ours.

use serde::Serialize;

#[derive(Serialize)]
pub(super) struct Rule {
    rule: String,
    message: String,
}

pub(super) fn rule(rule: impl Into<String>, message: impl Into<String>) -> Rule {
    Rule { rule: rule.into(), message: message.into() }
}

pub(super) fn namespaces() -> [Rule; 1] {
    [rule(
        "self.all(name, name.matches('^[a-z0-9]([-a-z0-9]*[a-z0-9])?$'))",
        "list each namespace by its exact name; there are no wildcards",
    )]
}
