//! `slicekeeper top`: puts a waiting workload first, by a mark on the record of its run.

use std::{process::ExitCode, time::Duration};

use anyhow::{anyhow, bail, ensure};
use jiff::Timestamp;
use serde::Serialize;
use tokio::time::sleep;

use super::{
    connection::{Cluster, Connection, block_on},
    output::{Output, escape},
    records::ADD_RECORD,
    target::Target,
    told::PROMPT,
};
use crate::{
    cluster::{
        lookup,
        records::{self, Selection, Unlisted},
    },
    model::{Name, Run, RunPhase},
};

const EXAMPLES: &str = "\
Examples:
  slicekeeper top job/deadline -n research    Let it start before its team's other jobs
  slicekeeper top job/deadline --undo         Give it back the place that its age gives it";

/// Put a waiting workload first among its priority in its queue
///
/// It overtakes no higher priority, and gains no right that the head of its queue lacks. That lasts for
/// its present run. You need the right to patch tpuruns, which the chart gives to no tenant.
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(super) struct Args {
    /// The workload, such as job/train or jobset/pretrain
    #[arg(value_name = "KIND/NAME")]
    target: Target,
    /// Take back an earlier `top`
    #[arg(long)]
    undo: bool,
    #[command(flatten)]
    connection: Connection,
    #[command(flatten)]
    output: Output,
}

#[derive(Serialize)]
struct Report {
    namespace: Name,
    workload: Name,
    /// The name of its TpuRun.
    run: Name,
    priority: i32,
    top: bool,
}

pub(super) fn run(args: &Args) -> anyhow::Result<ExitCode> {
    args.output.print(&block_on(top(args))?, render)?;
    Ok(ExitCode::SUCCESS)
}

async fn top(Args { target, undo, connection, .. }: &Args) -> anyhow::Result<Report> {
    let cluster = connection.connect().await?;
    let run = open_run(&cluster, target).await?;
    let waits = run.status.phase == RunPhase::Waiting || run.status.prospect.position.is_some();
    ensure!(waits || *undo, "{target} is not waiting, so it has no place in the queue to change");
    let at = (!undo).then(Timestamp::now);
    records::set_top(&cluster.client, &run, at)
        .await
        .map_err(|it| describe(&cluster, it, "change"))?;
    let Run { namespace, name, spec, .. } = run;
    Ok(Report {
        namespace,
        workload: spec.workload,
        run: name,
        priority: spec.priority,
        top: !undo,
    })
}

/// Waits for the record of a workload that has only just been created.
async fn open_run(cluster: &Cluster, target: &Target) -> anyhow::Result<Run> {
    let Cluster { client, namespace, .. } = cluster;
    for _ in 0..PROMPT {
        let mut found = None;
        let take =
            |run: Result<Run, _>| found = run.ok().filter(|it| target.had(it)).or(found.take());
        let selection = Selection { namespace: Some(namespace), only_open: true };
        records::list_runs(client, selection, take)
            .await
            .map_err(|it| describe(cluster, it, "list"))?;
        if let Some(run) = found {
            return Ok(run);
        }
        let Some(path) = target.path(namespace) else { break };
        let object = lookup::object(client, &path).await.map_err(|it| cluster.describe(&it))?;
        if object.is_some_and(|it| it.is_null()) {
            bail!(
                "there is no {target} in namespace {namespace}; check the name, or choose another with -n"
            );
        }
        sleep(Duration::from_secs(1)).await;
    }
    bail!(
        "{target} has no run that waits in namespace {namespace}; see why with `slicekeeper explain \
         {target}`, and check that the server's --history is not off"
    )
}

fn describe(cluster: &Cluster, error: Unlisted, verb: &str) -> anyhow::Error {
    match error {
        Unlisted::Missing => anyhow!("the cluster has no record of runs; {ADD_RECORD}"),
        Unlisted::Forbidden(_) => anyhow!(
            "you may not {verb} tpuruns in namespace {}; ask a cluster admin to run this",
            cluster.namespace
        ),
        Unlisted::Failed(failure) => cluster.explain(&failure.into()),
    }
}

fn render(Report { workload, priority, top, .. }: &Report) -> String {
    let workload = escape(workload);
    if *top {
        format!("{workload} now goes first among priority {priority} in its queue.\n")
    } else {
        format!("{workload} has the place that its age gives it.\n")
    }
}
