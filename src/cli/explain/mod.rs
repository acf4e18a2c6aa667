//! `slicekeeper explain`: why a workload waits, or whether a manifest would start.

mod absence;
mod answer;
mod dry_run;

use std::{path::PathBuf, process::ExitCode};

use anyhow::{bail, ensure};
use serde::Serialize;

pub(super) use self::answer::{Answer, Tense};
use self::dry_run::DryRun;
use super::{
    connection::block_on,
    layout::Layout,
    manifest,
    output::Output,
    records::Records,
    target::Target,
    view::{self, ClusterView},
};
use crate::{
    cluster::{lookup, records::Selection},
    model::{Time, Worker},
    planner::report::{Forecast, GangReport, GangState, Title, WorkloadReport, WorkloadState},
};

const EXAMPLES: &str = "\
Examples:
  slicekeeper explain job/train          Why it waits, and what would start it
  slicekeeper explain jobset/llm -n ml
  slicekeeper explain -f train.yaml      Would it start now, where, and whom would it preempt?

With -f it creates nothing, and exits with 1 unless everything in the file would start now.";

/// Say why a workload waits, or whether a manifest would start now
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(super) struct Args {
    /// A pod, job, jobset, lws, statefulset, deployment or raycluster, such as job/train
    #[arg(value_name = "KIND/NAME", required_unless_present = "filename")]
    target: Option<Target>,
    /// A YAML or JSON manifest that is yet to be applied, or - for standard input
    #[arg(short, long, value_name = "FILE", conflicts_with = "target")]
    filename: Option<PathBuf>,
    /// Accelerators to add to the built-in catalogue, for -f
    #[arg(long, value_name = "FILE", conflicts_with = "target")]
    catalog: Option<PathBuf>,
    #[command(flatten)]
    view: view::Args,
    #[command(flatten)]
    output: Output,
}

#[derive(Serialize)]
struct Explanation {
    answers: Vec<Answer>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    workloads: Vec<WorkloadReport>,
    notes: Vec<String>,
}

pub(super) fn run(args: &Args) -> anyhow::Result<ExitCode> {
    let explanation = match (&args.target, &args.filename) {
        (Some(target), _) => block_on(of_target(args, target))?,
        (None, Some(file)) => block_on(of_manifest(args, DryRun::read(file)?))?,
        (None, None) => bail!("name a workload, such as job/train, or pass -f FILE"),
    };
    args.output.print(&explanation, |Explanation { answers, notes, .. }| {
        let mut out = Layout::for_stdout();
        for answer in answers {
            answer.write(&mut out);
        }
        out.caveats(notes);
        out.finish()
    })?;
    let is_no = args.target.is_none() && !explanation.answers.iter().all(Answer::would_start);
    Ok(ExitCode::from(u8::from(is_no)))
}

async fn of_target(args: &Args, target: &Target) -> anyhow::Result<Explanation> {
    let view = ClusterView::load(&args.view).await?;
    let forecast = view.forecast(Vec::new(), Time::now());
    let namespace = view.cluster.namespace.as_str();
    let title = Title { namespace: namespace.into(), workload: target.to_string().into() };
    let is_member = |pod: &Worker| *pod.namespace == *namespace && target.includes(pod);

    let all = forecast.gangs();
    let mut gangs = gangs_of(&all, &is_member);
    view.correct_from_events(&mut gangs).await?;
    view.add_prospects(&forecast, &mut gangs);
    let adds_cluster_details = view.cache.shows_all_hosts();
    let explainer =
        Explainer { forecast: &forecast, all: &all, adds_cluster_details, tense: Tense::Is };
    let mut answers = explainer.answers(&title, &gangs, &is_member);
    for answer in &mut answers {
        if let Some(pod) = answer.pod_with_events() {
            answer.quote(&view.events(namespace, &pod).await?, forecast.now());
        }
    }
    let mut workloads = forecast.workloads();
    workloads.retain(|it| it.title == title || gangs.iter().any(|gang| gang.title == it.title));
    // Its object tells better who has suspended it.
    let between =
        workloads.iter().filter(|it| it.state != WorkloadState::Suspended || !gangs.is_empty());
    answers.extend(between.map(Answer::between_pods));
    // The story is an addition, so a record that can't be read is no error.
    let selection = Selection { namespace: Some(namespace), only_open: false };
    let records = Records::read(&view.cluster, selection, |run| target.had(run)).await;
    let mut runs = records.map(|records| records.runs).unwrap_or_default();
    // Earlier workloads may have had its name.
    let present = gangs.first().map(|gang| gang.lead.run_key());
    let key = present.or_else(|| Some(runs.last()?.spec.workload_key.clone()));
    runs.retain(|run| Some(&run.spec.workload_key) == key.as_ref());
    if answers.is_empty() {
        answers.push(absence::explain(target, title, &view, &all, &mut runs).await?);
    }
    answers[0].tell(&runs, forecast.now());
    Ok(Explanation { answers, workloads, notes: view.caveats(&gangs) })
}

async fn of_manifest(args: &Args, dry_run: DryRun) -> anyhow::Result<Explanation> {
    let catalog = manifest::read_catalog(args.catalog.as_deref())?;
    let view = ClusterView::load(&args.view).await?;
    ensure!(
        view.cache.shows_all_hosts(),
        "only someone who may list all nodes and pods can tell what is free; ask a cluster admin \
         for a role that allows it, or use `slicekeeper check`"
    );
    let classes = lookup::priority_classes(&view.cluster.client).await;
    let classes = classes.map_err(|error| view.cluster.describe(&error))?;
    let (rules, now) = (view.settings.rules(catalog), Time::now());
    let (submissions, pods) =
        dry_run.submit(&rules, classes.as_deref(), &view.cluster.namespace, now);

    let forecast = view.forecast(pods, now);
    let all = forecast.gangs();
    let explainer = Explainer {
        forecast: &forecast,
        all: &all,
        adds_cluster_details: true,
        tense: Tense::Would,
    };
    let mut submitted = gangs_of(&all, &|pod| submissions.iter().any(|it| it.includes(pod)));
    view.add_prospects(&forecast, &mut submitted);
    let mut answers = Vec::new();
    for submission in submissions {
        let is_member = |pod: &Worker| submission.includes(pod);
        let mut own =
            explainer.answers(&submission.title, &gangs_of(&submitted, &is_member), &is_member);
        if own.is_empty() {
            let outcome =
                if submission.is_refused { "would be refused" } else { "would create no TPU pod" };
            own.push(Answer::plain(submission.title.clone(), outcome));
        }
        own[0].findings = submission.findings;
        answers.extend(own);
    }
    let mut notes = view.caveats(&submitted);
    if classes.is_none() {
        notes.push("You may not list priorityclasses, so priority 0 is assumed.".to_owned());
    }
    Ok(Explanation { answers, workloads: Vec::new(), notes })
}

/// The gangs that have such a pod, those that stand alike together and the worst off first.
fn gangs_of(all: &[GangReport], is_member: &dyn Fn(&Worker) -> bool) -> Vec<GangReport> {
    let is_own =
        |gang: &&GangReport| gang.pods.iter().chain([&gang.lead]).any(|pod| is_member(pod));
    let mut gangs: Vec<_> = all.iter().filter(is_own).cloned().collect();
    gangs.sort_by_key(|gang| (std::cmp::Reverse(gang.state), gang.topology, gang.reason));
    gangs
}

/// All that an answer draws on.
pub(super) struct Explainer<'a> {
    pub(super) forecast: &'a Forecast,
    pub(super) all: &'a [GangReport],
    /// Whether to add what only someone who sees the whole cluster can know.
    pub(super) adds_cluster_details: bool,
    pub(super) tense: Tense,
}

impl Explainer<'_> {
    /// One answer for each way in which a workload's gangs stand, or one if it has only pods that
    /// others place.
    pub(super) fn answers(
        &self,
        title: &Title,
        gangs: &[GangReport],
        is_member: &dyn Fn(&Worker) -> bool,
    ) -> Vec<Answer> {
        if gangs.is_empty() {
            return self.outsider(title, is_member).into_iter().collect();
        }
        let total = gangs.chunk_by(GangReport::is_like).map(GangReport::count).sum();
        let answer = |run: &[GangReport]| {
            let mut answer = Answer::new(title.clone(), run, total, self.tense);
            let is_stuck = matches!(run[0].state, GangState::Waiting | GangState::Incomplete);
            if is_stuck && self.adds_cluster_details {
                answer.add_cluster_details(self.forecast, self.all);
            }
            answer
        };
        gangs.chunk_by(GangReport::is_like).map(answer).collect()
    }

    fn outsider(&self, title: &Title, is_member: &dyn Fn(&Worker) -> bool) -> Option<Answer> {
        let inventory = self.forecast.inventory();
        let pods = inventory.pods().filter_map(|pod| inventory.worker(&pod.uid));
        let pod = pods.filter(|pod| pod.is_live() && is_member(pod)).min_by_key(|pod| &pod.name)?;
        let verb = if self.tense == Tense::Is { "is not" } else { "would not be" };
        let cause = self.forecast.why_not_ours(pod)?;
        Some(Answer::plain(title.clone(), &format!("{verb} placed by slicekeeper: {cause}")))
    }
}
