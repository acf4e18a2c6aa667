//! `slicekeeper drain`: marks hosts that are to be empty by some time. The server does the rest.

mod choice;
mod report;

use std::{
    io::{self, Write},
    process::ExitCode,
    time::Duration,
};

use anyhow::{anyhow, bail, ensure};
use futures_util::{StreamExt, TryStreamExt, stream};
use k8s_openapi::api::core::v1::Node;
use kube::{
    Api,
    api::{Patch, PatchParams},
};
use serde_json::json;
use tokio::time::timeout;

use self::{choice::When, report::Report};
use super::{
    connection::{Cluster, block_on},
    output::{Output, escape},
    view::{self, ClusterView},
};
use crate::model::{Change, Host, Name, Time, names::ours};

const PATCHES_AT_ONCE: usize = 16;
/// How often `--wait` looks.
const INTERVAL: Duration = Duration::from_secs(1);

const EXAMPLES: &str = "\
Examples:
  slicekeeper drain pool-a --by 2h --dry-run            See whom it would affect
  slicekeeper drain pool-a --by 2030-01-31T06:00:00Z    Have the pool empty by then
  slicekeeper drain pool-a --by 10m --wait              Return once it is empty
  slicekeeper drain pool-a --undo                       Put it back in use";

/// Empty a node pool or a node by some time, at no cost of a retry
///
/// Until then, its slices take only runs whose max-run ends first. One grace period before the time,
/// each gang that is still there is moved to a free slice, or else requeued. Nothing is cordoned, and
/// disruption budgets hold. The hosts then take no gang until you undo the drain. You need the right
/// to patch nodes.
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(super) struct Args {
    /// The node pools or nodes. With --undo, the default is all that are being drained
    #[arg(value_name = "POOL|NODE", required_unless_present = "undo")]
    names: Vec<String>,
    /// When they are to be empty: a duration such as 90m, or a time such as 2030-01-31T06:00:00Z
    #[arg(long, value_name = "WHEN", required_unless_present = "undo", allow_hyphen_values = true)]
    by: Option<When>,
    /// Put the hosts back in use
    #[arg(long, conflicts_with_all = ["by", "wait"])]
    undo: bool,
    /// Say what would happen, and change nothing
    #[arg(long, conflicts_with = "wait")]
    dry_run: bool,
    /// Show progress until the hosts are empty. It exits with 1 if the drain is undone first
    #[arg(long)]
    wait: bool,
    #[command(flatten)]
    view: view::Args,
    #[command(flatten)]
    output: Output,
}

pub(super) fn run(args: &Args) -> anyhow::Result<ExitCode> {
    let by = args.by.map(|when| when.at(Time::now())).transpose()?;
    block_on(drain(args, by))
}

async fn drain(args: &Args, by: Option<Time>) -> anyhow::Result<ExitCode> {
    let mut view = ClusterView::load(&args.view).await?;
    ensure!(
        view.cache.shows_all_hosts(),
        "you may not list nodes and the pods of all namespaces; ask a cluster admin to run this"
    );
    ensure!(
        args.undo || !view.settings.policy().only_observes(),
        "the server is in observe mode, so it would move nothing; use `kubectl drain`"
    );
    let present = view.forecast(Vec::new(), Time::now());
    let mut hosts = choice::hosts(present.inventory(), &args.names)?;
    hosts.retain(|host| by.or(host.drain_by).is_some());
    let names: Vec<Name> = hosts.iter().map(|host| host.name.clone()).collect();
    let marked = |host: &&Host| {
        Change::Host(host.name.clone(), Some(Host { drain_by: by, ..(*host).clone() }.into()))
    };
    let after = view.forecast_after(hosts.iter().map(marked).collect(), Time::now());
    let affected = if args.undo { Vec::new() } else { after.evacuees(&names) };
    if !args.dry_run {
        // A trial first, so that a right which covers only some of them changes none.
        mark(&view.cluster, &names, by, &PatchParams::default().dry_run()).await?;
        let outcome = mark(&view.cluster, &names, by, &PatchParams::default()).await;
        outcome
            .map_err(|error| error.context("only some hosts were changed, so run this again"))?;
    }
    let report = Report { hosts: names, by, dry_run: args.dry_run, affected };
    args.output.print(&report, |report| report.render(after.now()))?;
    let is_done = !args.wait || wait(&mut view, &report.hosts).await?;
    Ok(if is_done { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

async fn mark(
    cluster: &Cluster,
    hosts: &[Name],
    by: Option<Time>,
    params: &PatchParams,
) -> anyhow::Result<()> {
    let nodes = Api::<Node>::all(cluster.client.clone());
    let patch = Patch::Merge(json!({"metadata": {"annotations": {ours::DRAIN_BY: by}}}));
    let send = async |host: &Name| match nodes.patch_metadata(host, params, &patch).await {
        Err(kube::Error::Api(status)) if status.code == 403 => {
            Err(anyhow!("you may not patch node {host}; ask a cluster admin to run this"))
        }
        // A node that has gone is as empty as can be.
        Err(kube::Error::Api(status)) if status.code == 404 => Ok(()),
        outcome => outcome.map(drop).map_err(|error| cluster.explain(&error)),
    };
    stream::iter(hosts).map(send).buffer_unordered(PATCHES_AT_ONCE).try_collect().await
}

/// Tells of each change until the hosts are empty. False if their drain is undone first.
async fn wait(view: &mut ClusterView, hosts: &[Name]) -> anyhow::Result<bool> {
    let (mut last, mut was_draining) = (String::new(), false);
    loop {
        if let Ok(error) = timeout(INTERVAL, view.cache.follow()).await {
            bail!(view.cluster.describe(&error));
        }
        let forecast = view.forecast(Vec::new(), Time::now());
        let (inventory, left) = (forecast.inventory(), forecast.evacuees(hosts));
        let is_draining =
            hosts.iter().any(|it| inventory.host(it).is_some_and(|it| it.drain_by.is_some()));
        let (news, outcome) = match view.cache.outage() {
            Some(error) => {
                (format!("This is out of date: {}.", view.cluster.describe(error)), None)
            }
            None if left.is_empty() => ("The hosts are empty.".to_owned(), Some(true)),
            None if was_draining && !is_draining => {
                ("The drain was undone.".to_owned(), Some(false))
            }
            None => (report::progress(inventory, hosts, &left), None),
        };
        if news != last {
            // The exit code is still wanted if the terminal has gone.
            let _ = writeln!(io::stderr(), "{}", escape(&news));
        }
        if let Some(is_empty) = outcome {
            return Ok(is_empty);
        }
        (last, was_draining) = (news, was_draining || is_draining);
    }
}
