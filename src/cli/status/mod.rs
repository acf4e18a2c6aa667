//! `slicekeeper status`: the fleet, who holds it, and who waits.

mod map;
mod splits;
pub(super) mod summary;
mod tables;

use std::{
    io::{self, IsTerminal},
    process::ExitCode,
    time::{Duration, Instant},
};

use serde::Serialize;
use tokio::time::timeout;

use self::map::Keys;
pub(super) use self::{
    map::shape_name,
    tables::{details, place, reservation_terms, shape_of},
};
use super::{
    connection::block_on,
    layout::{BOLD, Layout, Span},
    output::{self, Format, Output, Pipe},
    view::{self, ClusterView, SERVERS_REFRESH},
};
use crate::{
    cluster::Degradation,
    model::Time,
    planner::report::{
        GangReport, HostAlert, QueueReport, ReservationReport, ShapeReport, Splits, Title,
        WorkloadReport,
    },
};

const REFRESH: Duration = Duration::from_secs(2);
const RUNS_REFRESH: Duration = Duration::from_secs(6);
/// Moves the cursor home, and erases from there.
const CLEAR_SCREEN: &str = "\x1b[H\x1b[J";

const EXAMPLES: &str = "\
Examples:
  slicekeeper status               The fleet, and this namespace's gangs
  slicekeeper status -A --watch    Every gang, kept up to date
  slicekeeper status -A -o json | jq '.gangs[] | select(.state == \"waiting\")'";

/// Show every slice, who holds it, and who waits
///
/// It reads the cluster with your own rights and runs the server's placement code, so it needs no
/// server. Slices are counted across the cluster; gangs are those of one namespace unless given -A.
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(super) struct Args {
    #[command(flatten)]
    view: view::Args,
    /// List the gangs of all namespaces
    #[arg(short = 'A', long)]
    all_namespaces: bool,
    /// Keep the output up to date
    #[arg(short, long)]
    watch: bool,
    #[command(flatten)]
    output: Output,
}

#[derive(Serialize)]
struct Status {
    #[serde(skip)]
    summary: Option<String>,
    shapes: Vec<ShapeReport>,
    reservations: Vec<ReservationReport>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    queues: Vec<QueueReport>,
    gangs: Vec<GangReport>,
    #[serde(skip_serializing_if = "Option::is_none")]
    splits: Option<Splits>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    workloads: Vec<WorkloadReport>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    hosts: Vec<HostAlert>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    degraded: Vec<Degradation>,
    notes: Vec<String>,
    /// The one namespace whose gangs are listed.
    #[serde(skip)]
    namespace: Option<String>,
    /// The gangs of other namespaces.
    #[serde(skip)]
    unlisted: usize,
    #[serde(skip)]
    sees_nodes: bool,
}

pub(super) fn run(args: &Args) -> anyhow::Result<ExitCode> {
    block_on(async {
        let mut view = ClusterView::load(&args.view).await?;
        if args.watch {
            watch(&mut view, args).await?;
        } else {
            args.output.print(&Status::take(&view, args).await, Status::text)?;
        }
        Ok(ExitCode::SUCCESS)
    })
}

/// Redraws a terminal, and appends to anything else.
async fn watch(view: &mut ClusterView, args: &Args) -> anyhow::Result<()> {
    let (mut shown, mut servers_read) = (String::new(), Instant::now());
    let mut runs_read = Instant::now();
    loop {
        if servers_read.elapsed() >= SERVERS_REFRESH {
            view.refresh_servers().await;
            servers_read = Instant::now();
        }
        if runs_read.elapsed() >= RUNS_REFRESH {
            view.refresh_runs().await;
            runs_read = Instant::now();
        }
        let status = Status::take(view, args).await;
        let frame = match args.output.format {
            Format::Json => output::json(&status)?,
            Format::Text if io::stdout().is_terminal() => screenful(&status.text()),
            Format::Text => status.text() + "\n",
        };
        if frame != shown && output::print(&frame)? == Pipe::Closed {
            return Ok(());
        }
        shown = frame;
        if let Ok(error) = timeout(REFRESH, view.cache.follow()).await {
            return Err(view.cluster.describe(&error));
        }
    }
}

/// As much as fits, since a frame that scrolled would lose its top.
fn screenful(text: &str) -> String {
    let height = terminal_size::terminal_size_of(io::stdout()).map(|(_, it)| usize::from(it.0));
    let mut lines: Vec<_> = text.lines().map(str::to_owned).collect();
    if let Some(height) = height.filter(|&height| lines.len() >= height) {
        let cut = lines.split_off(height.saturating_sub(2)).len();
        lines.push(format!("({cut} more lines)"));
    }
    format!("{CLEAR_SCREEN}{}\n", lines.join("\n"))
}

impl Status {
    async fn take(view: &ClusterView, args: &Args) -> Self {
        let forecast = view.forecast(Vec::new(), Time::now());
        let namespace = (!args.all_namespaces).then(|| view.cluster.namespace.clone());
        let is_listed =
            |title: &Title| namespace.as_deref().is_none_or(|it| *it == *title.namespace);
        let (mut gangs, unlisted): (Vec<_>, Vec<_>) =
            forecast.gangs().into_iter().partition(|gang| is_listed(&gang.title));
        let mut workloads = forecast.workloads();
        workloads.retain(|workload| is_listed(&workload.title));
        let notes = view.complete(&forecast, &mut gangs).await;
        let queues = view.cache.shows_all_hosts().then(|| forecast.queues());
        let reservations = view.cache.shows_all_hosts().then(|| forecast.reservations());
        let shapes = forecast.shapes();
        let summary = if view.cache.shows_all_hosts() {
            summary::of_fleet(&shapes, &[&gangs[..], &unlisted].concat())
        } else {
            Some(summary::of_namespace(&view.cluster.namespace, &gangs))
        };
        Self {
            summary,
            shapes,
            reservations: reservations.unwrap_or_default(),
            queues: queues.unwrap_or_default(),
            gangs,
            splits: Some(forecast.splits()).filter(|it| it.gangs > 0),
            workloads,
            hosts: forecast.host_alerts(),
            degraded: view.degradations(),
            notes,
            namespace,
            unlisted: unlisted.len(),
            sees_nodes: !view.cache.cannot_list("nodes"),
        }
    }

    fn lists(&self, title: &Title) -> bool {
        self.gangs.iter().any(|gang| gang.title == *title)
            || self.workloads.iter().any(|workload| workload.title == *title)
    }

    fn text(&self) -> String {
        let mut out = Layout::for_stdout();
        let keys = Keys::new(&self.shapes, self.namespace.as_deref());
        for line in self.summary.iter().cloned().chain(summary::quotas(&self.gangs)) {
            out.hanging(Vec::new(), &Span::new(line, BOLD));
        }
        // Early, because `--watch` shows only what fits the screen.
        out.caveats(&self.notes);
        if self.shapes.is_empty() && self.sees_nodes {
            out.section();
            out.line(&[Span::plain("The cluster has no TPU hosts.")]);
        }
        tables::shapes(&mut out, &self.shapes);
        splits::write(&mut out, self.splits);
        map::draw(&mut out, &self.shapes, &keys);
        tables::hosts(&mut out, &self.hosts, self.namespace.as_deref());
        tables::reservations(&mut out, &self.reservations);
        tables::queues(&mut out, &self.queues);
        tables::gangs(&mut out, &self.gangs, &keys, self.namespace.is_none());
        tables::workloads(&mut out, &self.workloads, &keys, self.namespace.is_none());
        let strangers: Vec<_> = keys.titles().filter(|title| !self.lists(title)).collect();
        tables::strangers(&mut out, &strangers, &keys, self.namespace.is_none());

        let is_empty = self.gangs.is_empty() && strangers.is_empty();
        let absence = match (&self.namespace, is_empty, self.unlisted) {
            (None, true, _) => Some("No gang runs or waits.".to_owned()),
            (Some(namespace), true, 0) => Some(format!("No gang runs or waits in {namespace}.")),
            (_, _, 0) => None,
            (_, _, 1) => Some("-A also lists 1 gang in another namespace.".to_owned()),
            (_, _, count) => Some(format!("-A also lists {count} gangs in other namespaces.")),
        };
        if let Some(absence) = absence {
            out.section();
            out.line(&[Span::plain(absence)]);
        }
        out.finish()
    }
}
