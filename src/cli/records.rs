//! What `history` and `usage` share: reading the records with the caller's rights, and printing rows.

use std::io::{self, Write};

use anyhow::bail;
use serde::Serialize;

use super::{connection::Cluster, output};
use crate::{
    cluster::records::{self, Selection, Unlisted},
    model::{FleetDay, Run, Time},
    record::usage,
};

/// Helm adds no CRD in an upgrade.
pub(super) const ADD_RECORD: &str = "to keep one, install the chart, or after an upgrade run `kubectl \
                                     apply --server-side -f charts/slicekeeper/crds/`";

/// The `-o` option of a command that prints rows.
#[derive(Clone, Copy, Debug, clap::Args)]
pub(super) struct Output {
    /// Output format
    #[arg(id = "output", short, long, value_name = "FORMAT", value_enum, default_value_t)]
    pub(super) format: Format,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub(super) enum Format {
    #[default]
    Text,
    Json,
    Csv,
}

#[derive(Default)]
pub(super) struct Records {
    /// Oldest first.
    pub(super) runs: Vec<Run>,
    /// None unless the caller may read those of the whole fleet.
    pub(super) days: Vec<FleetDay>,
    pub(super) notes: Vec<String>,
}

impl Records {
    /// Reads those of a namespace or of all, and keeps the runs that are wanted.
    pub(super) async fn read(
        cluster: &Cluster,
        selection: Selection<'_>,
        is_wanted: impl Fn(&Run) -> bool,
    ) -> Result<Self, Unlisted> {
        let (mut runs, mut spoilt) = (Vec::new(), Vec::new());
        let take = |run: Result<Run, Box<Run>>| match run {
            // A total tells which others no longer count.
            Ok(run) if is_wanted(&run) || !run.status.replaces.is_empty() => runs.push(run),
            Ok(_) => {}
            Err(run) => spoilt.push(format!("{}/{}", run.namespace, run.name)),
        };
        records::list_runs(&cluster.client, selection, take).await?;
        usage::drop_replaced(&mut runs);
        runs.retain(is_wanted);
        runs.sort_by(|a, b| order(a).cmp(&order(b)));
        let spoilt = super::layout::listing(spoilt, 3);
        let note = format!("These records cannot be read, and are left out: {spoilt}.");
        Ok(Self {
            runs,
            days: Vec::new(),
            notes: Vec::from_iter((!spoilt.is_empty()).then_some(note)),
        })
    }

    /// The same with the fleet's days, for a command that can do nothing without them.
    pub(super) async fn require(
        cluster: &Cluster,
        namespace: Option<&str>,
        is_wanted: impl Fn(&Run) -> bool,
    ) -> anyhow::Result<Self> {
        let selection = Selection { namespace, only_open: false };
        let (read, days) = tokio::join!(
            Self::read(cluster, selection, is_wanted),
            records::list_days(&cluster.client)
        );
        match (read, days, namespace) {
            (Err(Unlisted::Missing), ..) => {
                bail!("the cluster has no record of runs; {ADD_RECORD}")
            }
            (Err(Unlisted::Forbidden(_)), _, Some(namespace)) => bail!(
                "you may not list tpuruns in namespace {namespace}; choose another with -n, or ask \
                 a cluster admin for the view role there"
            ),
            (Err(Unlisted::Forbidden(_)), _, None) => {
                bail!(
                    "you may not list tpuruns in all namespaces; leave out -A, or choose one with -n"
                )
            }
            (Err(Unlisted::Failed(failure)), ..) | (_, Err(Unlisted::Failed(failure)), _) => {
                Err(cluster.explain(&failure.into()))
            }
            (Ok(read), days, _) => Ok(Self { days: days.unwrap_or_default(), ..read }),
        }
    }
}

/// Warns of a record that is known to be right only until some time ago.
pub(super) fn silence_note(known_until: Time, now: Time) -> Option<String> {
    let since = known_until.to_the_minute();
    (known_until < now)
        .then(|| format!("No replica has kept the record since {since}; run `slicekeeper doctor`."))
}

/// Runs of one workload can begin in the same second, and then the one that has ended came first.
fn order(run: &Run) -> impl Ord {
    (run.status.submitted, run.status.phase.is_open(), run.status.ended, &run.namespace, &run.name)
}

/// Users' text in a CSV cell. A spreadsheet would take one that starts with a sign for a formula.
#[derive(Serialize)]
#[serde(transparent)]
pub(super) struct Cell(String);

impl Cell {
    pub(super) fn new(text: &str) -> Self {
        let is_formula = text.trim_start().starts_with(['=', '+', '-', '@']);
        Self(format!("{}{}", if is_formula { "'" } else { "" }, output::escape(text)))
    }
}

pub(super) fn csv(
    headings: &[&str],
    rows: impl Iterator<Item = impl Serialize>,
) -> anyhow::Result<String> {
    let mut writer = csv::WriterBuilder::new().has_headers(false).from_writer(Vec::new());
    writer.write_record(headings)?;
    for row in rows {
        writer.serialize(row)?;
    }
    Ok(String::from_utf8(writer.into_inner()?)?)
}

/// Notes go to standard error, where they spoil no file.
pub(super) fn print_csv(csv: &str, notes: &[String]) -> anyhow::Result<()> {
    output::print(csv)?;
    for note in notes {
        writeln!(io::stderr(), "Note: {}", output::escape(note))?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_name_becomes_a_formula() {
        for (name, cell) in [("=1+1", "'=1+1"), (" @a", "' @a"), ("\t-2", "'\\t-2"), ("a=b", "a=b")]
        {
            assert_eq!(Cell::new(name).0, cell);
        }
    }
}
