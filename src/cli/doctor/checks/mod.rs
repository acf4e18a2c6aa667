//! The checks. Each is a pure function from the facts to its findings, and has none if it doesn't
//! apply.

mod certificate;
mod crds;
mod neighbours;
mod nodes;
mod server;
mod sharing;
mod versions;
mod webhook;

use super::{
    facts::Facts,
    finding::{Check, Entry, Finding},
};

/// The error ends a check early, with one finding.
type Verdict = Result<Vec<Finding>, Finding>;

pub(super) fn all(facts: &Facts) -> Vec<Entry> {
    let verdicts = [
        (Check::Versions, versions::cluster(facts)),
        (Check::Crds, Ok(crds::check(facts))),
        (Check::Rights, server::rights(facts)),
        (Check::Server, server::replicas(facts)),
        (Check::Decider, server::decider(facts)),
        (Check::Sidecar, versions::sidecar(facts)),
        (Check::Certificate, certificate::check(facts)),
        (Check::Webhook, webhook::check(facts)),
        (Check::Nodes, nodes::check(facts)),
        (Check::Sharing, sharing::check(facts)),
        (Check::Neighbours, Ok(neighbours::check(facts))),
    ];
    let entries = |(check, verdict): (Check, Verdict)| {
        let findings = verdict.unwrap_or_else(|finding| vec![finding]);
        findings.into_iter().map(move |finding| Entry { check, finding })
    };
    verdicts.into_iter().flat_map(entries).collect()
}

/// The findings or, if there are none, the good news.
fn or_ok(mut findings: Vec<Finding>, news: impl Into<String>) -> Vec<Finding> {
    if findings.is_empty() {
        findings.push(Finding::ok(news));
    }
    findings
}
