//! What `drain` says.

use std::collections::BTreeSet;

use serde::Serialize;

use crate::{
    cli::layout::{BAD, BOLD, DOUBTFUL, GOOD, Layout, Span, listing},
    model::{Inventory, Name, Time, format_roughly},
    planner::report::{Evacuee, Fate},
};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Report {
    pub(super) hosts: Vec<Name>,
    /// None if their drain is undone.
    pub(super) by: Option<Time>,
    pub(super) dry_run: bool,
    pub(super) affected: Vec<Evacuee>,
}

impl Report {
    pub(super) fn render(&self, now: Time) -> String {
        let mut out = Layout::for_stdout();
        out.hanging(Vec::new(), &Span::new(self.summary(now), BOLD));
        let row = |Evacuee { title, slice, fate }: &Evacuee| {
            let (namespace, workload) =
                (Span::plain(&title.namespace), Span::plain(&title.workload));
            vec![
                namespace,
                workload,
                Span::plain(slice.as_deref().unwrap_or_default()),
                describe(fate, now),
            ]
        };
        let rows: Vec<_> = self.affected.iter().map(row).collect();
        if !rows.is_empty() {
            out.section();
            out.table(&["NAMESPACE", "WORKLOAD", "SLICE", "WHAT HAPPENS"], &rows);
        }
        out.finish()
    }

    fn summary(&self, now: Time) -> String {
        let hosts = listing(self.hosts.iter().map(ToString::to_string), 2);
        let verb = match self.hosts.len() {
            0 => return "None of these hosts is being drained.".to_owned(),
            _ if self.dry_run => "would be",
            1 => "is",
            _ => "are",
        };
        let Some(by) = self.by else { return format!("{hosts} {verb} back in use.") };
        let nobody = if self.affected.is_empty() { " Nothing runs there now." } else { "" };
        format!("{hosts} {verb} draining, to be empty {}, by {by}.{nobody}", from_now(by, now))
    }
}

fn from_now(time: Time, now: Time) -> String {
    if time <= now { "now".to_owned() } else { format!("in {}", format_roughly(time.since(now))) }
}

fn describe(fate: &Fate, now: Time) -> Span {
    match fate {
        Fate::Ends => Span::new("ends in time by itself", GOOD),
        Fate::Moves { at, to } => {
            Span::new(format!("moves {}; {to} is free", from_now(*at, now)), GOOD)
        }
        Fate::Requeues { at } => Span::new(
            format!("is requeued {}, unless a slice comes free", from_now(*at, now)),
            DOUBTFUL,
        ),
        Fate::Stays { reason } => Span::new(format!("is not moved: {reason}"), BAD),
    }
}

/// One line, which changes only when a host comes free or a workload turns out to be stuck.
pub(super) fn progress(inventory: &Inventory, hosts: &[Name], left: &[Evacuee]) -> String {
    let empty = hosts.iter().filter(|host| inventory.occupants(host).next().is_none()).count();
    let name = |it: &Evacuee| match &it.fate {
        Fate::Stays { reason } => format!("{} (not moved: {reason})", it.title),
        Fate::Ends | Fate::Moves { .. } | Fate::Requeues { .. } => it.title.to_string(),
    };
    let names = listing(left.iter().map(name).collect::<BTreeSet<_>>(), 3);
    format!("{empty} of {} hosts are empty; waiting for {names}.", hosts.len())
}
