//! What `explain` says about the gangs of a workload that stand alike.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use crate::{
    cli::{
        history::Row,
        layout::{BOLD, DIM, Layout, Span, listing, roughly},
    },
    cluster::lookup::Event,
    model::{Name, Run, Time, names::ours},
    planner::{
        Flaw, Wait, need,
        report::{
            Footing, Forecast, GangReport, GangState, Miss, Move, Remedy, Title, WorkloadReport,
            WorkloadState,
        },
    },
};

/// The most near misses and events that are printed. JSON has them all.
const SHOWN: usize = 6;
/// A server takes far less than this many seconds to start a gang that has room.
const PROMPT: u64 = 30;

#[derive(Clone, Copy, PartialEq)]
pub(in crate::cli) enum Tense {
    Is,
    /// The workload has not been applied.
    Would,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(in crate::cli) struct Answer {
    #[serde(flatten)]
    title: Title,
    summary: String,
    gangs: Vec<GangReport>,
    near_misses: Vec<Miss>,
    /// The workloads before it in the queue that want the same accelerator.
    ahead: Vec<Title>,
    /// The fewest workloads whose move would make room for it.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    moves: Vec<Title>,
    /// What admission would say of a manifest.
    pub(super) findings: Vec<String>,
    events: Vec<Quote>,
    /// What happened to its last few runs, oldest first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    history: Vec<String>,
    pub(super) advice: Vec<String>,
    #[serde(skip)]
    queue_length: usize,
    #[serde(skip)]
    tense: Tense,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Quote {
    reason: String,
    message: String,
    age_seconds: u64,
}

impl Answer {
    /// An answer that is one sentence about the workload.
    pub(super) fn plain(title: Title, predicate: &str) -> Self {
        Self {
            summary: format!("{} {predicate}.", title.workload),
            title,
            gangs: Vec::new(),
            near_misses: Vec::new(),
            ahead: Vec::new(),
            moves: Vec::new(),
            findings: Vec::new(),
            events: Vec::new(),
            history: Vec::new(),
            advice: Vec::new(),
            queue_length: 0,
            tense: Tense::Is,
        }
    }

    /// For a workload that has slices kept for it, or that was requeued.
    pub(in crate::cli) fn between_pods(report: &WorkloadReport) -> Self {
        let slices = match listing(report.slices.iter().cloned(), 3) {
            none if none.is_empty() => none,
            slices => format!(" ({slices})"),
        };
        let advice = match report.state {
            WorkloadState::Restarting => "Wait for its new pods, which return to these slices.",
            WorkloadState::Starting => "Wait for its controller to create the other parts' pods.",
            WorkloadState::Suspended => "Set spec.suspend to false, unless a queue is to do that.",
            WorkloadState::Requeued => {
                "Wait: slicekeeper resumes it once its pods have gone. If slicekeeper no longer \
                 runs, use `slicekeeper ungate`."
            }
        };
        let answer = Self::plain(report.title.clone(), &format!("is {}{slices}", report.message));
        Self { advice: vec![advice.to_owned()], ..answer }
    }

    /// For a run of like gangs, out of the workload's `total`.
    pub(super) fn new(title: Title, run: &[GangReport], total: usize, tense: Tense) -> Self {
        let share = match GangReport::count(run) {
            _ if total == 1 => String::new(),
            count if count == total => format!("({count} gangs) "),
            count => format!("({count} of {total} gangs) "),
        };
        let usual = || advice(&run[0], tense).map(str::to_owned);
        let advice = run[0].advice.clone().or_else(usual).into_iter().collect();
        let answer = Self::plain(title, &(share + &predicate(run, tense)));
        Self { gangs: run.to_vec(), advice, tense, ..answer }
    }

    /// Adds what only someone who sees the whole cluster can know.
    pub(super) fn add_cluster_details(&mut self, forecast: &Forecast, all: &[GangReport]) {
        let gang = &self.gangs[0];
        self.queue_length = forecast.queue_length();
        let is_rival = |other: &&GangReport| {
            other.position.zip(gang.position).is_some_and(|(theirs, own)| theirs < own)
                && other.title != gang.title
                && other.accelerator.iter().zip(&gang.accelerator).all(|(a, b)| a == b)
        };
        let mut seen = BTreeSet::new();
        let rivals = all.iter().filter(is_rival).map(|other| &other.title);
        self.ahead = rivals.filter(|title| seen.insert(*title)).cloned().collect();

        if let Some(remedy) = forecast.remedy(gang) {
            self.advice.extend(advise_on(&remedy, &self.title.namespace));
            self.moves = match remedy {
                Remedy::Coming(moves, _) => moves.into_iter().map(|it| it.title).collect(),
                Remedy::Possible { all, .. } => all,
            };
        }
        self.near_misses = forecast.misses(gang);
        let mend = self.near_misses.iter().take(2).find_map(|it| Some((&it.slice, it.advice?)));
        if let Some((slice, advice)) =
            mend.filter(|(_, it)| !self.advice.iter().any(|own| own == it))
        {
            self.advice.push(format!("For {slice}: {advice}"));
        }
        if matches!(gang.wait, Some(Wait::NoSlice | Wait::Scouting | Wait::Unfit(Flaw::Selector)))
            && self.near_misses.is_empty()
        {
            let shapes = forecast.shapes().into_iter().map(|shape| {
                let topology =
                    if shape.dynamic { "cubes".into() } else { shape.topology.to_string() };
                format!("{} {topology} ({} chips a host)", shape.accelerator, shape.chips_per_host)
            });
            self.advice.push(match listing(shapes, SHOWN) {
                none if none.is_empty() => "The cluster has no TPU hosts.".to_owned(),
                shapes => format!("The cluster has {shapes}."),
            });
        }
    }

    /// The UID of a pod whose events would add something.
    pub(super) fn pod_with_events(&self) -> Option<Name> {
        let gang = self.gangs.first().filter(|gang| gang.state != GangState::Running)?;
        let is_explained = |wait: &Wait| !wait.is_private() && *wait != Wait::Scouting;
        let unbound = gang.pods.iter().find(|pod| !pod.is_bound());
        (!gang.wait.as_ref().is_some_and(is_explained))
            .then(|| unbound.unwrap_or(&gang.lead).uid.clone())
    }

    /// Keeps the last warning of each kind.
    pub(super) fn quote(&mut self, events: &[Event], now: Time) {
        let warnings = events.iter().enumerate().filter(|(_, event)| event.is_warning);
        let last: BTreeMap<_, _> = warnings.map(|(at, event)| (&event.reason, at)).collect();
        let quote = |at: usize| Quote {
            reason: events[at].reason.clone(),
            message: events[at].message.clone(),
            age_seconds: now.since(events[at].time).as_secs(),
        };
        self.events = last.into_values().collect::<BTreeSet<_>>().into_iter().map(quote).collect();
    }

    pub(super) fn tell(&mut self, runs: &[Run], now: Time) {
        self.history = runs.iter().filter_map(|run| Row::new(run, now).story()).collect();
        if let Some(earlier) = self.history.len().checked_sub(SHOWN).filter(|&extra| extra > 0) {
            let workload = &self.title.workload;
            let gist =
                format!("{} earlier runs are in `slicekeeper history {workload}`", earlier + 1);
            self.history.splice(..=earlier, [gist]);
        }
    }

    pub(super) fn would_start(&self) -> bool {
        let starts = |state| matches!(state, GangState::Startable | GangState::Starting);
        self.gangs.first().is_some_and(|gang| starts(gang.state))
    }

    pub(in crate::cli) fn summary(&self) -> &str {
        &self.summary
    }

    /// What follows the summary, as lines under headings. Most have none.
    pub(in crate::cli) fn sections(&self) -> Vec<(&'static str, Vec<String>)> {
        let misses = self.near_misses.iter().map(|miss| format!("{} {}", miss.slice, miss.cause));
        let events = self.events.iter().map(|Quote { reason, message, age_seconds }| {
            format!("{reason}, {} ago: {message}", roughly(*age_seconds))
        });
        let first = self.gangs.first();
        vec![
            ("Admission", self.findings.clone()),
            ("Nearest", first_few(misses)),
            (
                "Queue",
                self.queue().into_iter().chain(first.and_then(|it| it.behind.clone())).collect(),
            ),
            ("Start", first.and_then(start).into_iter().collect()),
            ("Quota", first.and_then(GangReport::quota).into_iter().collect()),
            ("Preempts", first_few(self.victims().into_iter())),
            ("Moves", first_few(self.coming_moves().into_iter())),
            ("Terms", self.terms()),
            ("History", self.history.clone()),
            ("Events", first_few(events)),
            ("Next", self.advice.clone()),
        ]
    }

    pub(super) fn write(&self, out: &mut Layout) {
        out.section();
        out.hanging(Vec::new(), &Span::new(&self.summary, BOLD));
        let mut rows = Vec::new();
        for (heading, lines) in self.sections() {
            let headings = [heading].into_iter().chain(std::iter::repeat(""));
            rows.extend(
                headings.zip(lines).map(|(it, line)| vec![Span::new(it, DIM), Span::plain(line)]),
            );
        }
        out.table(&[], &rows);
    }

    fn queue(&self) -> Option<String> {
        let gang = self.gangs.first()?;
        let place = match (gang.position?, self.queue_length) {
            (_, 0) if gang.state != GangState::Waiting => return None,
            (position, 0) => position.to_string(),
            (position, length) => format!("{position} of {length}"),
        };
        let age = (self.tense == Tense::Is).then(|| format!(", for {}", roughly(gang.age_seconds)));
        let ahead = self.ahead.iter().map(|title| title.seen_from(&self.title.namespace));
        let ahead = (!self.ahead.is_empty()).then(|| format!(", behind {}", listing(ahead, 3)));
        let [age, ahead] = [age, ahead].map(Option::unwrap_or_default);
        Some(format!("place {place} at priority {}{age}{ahead}", gang.priority))
    }

    fn victims(&self) -> BTreeSet<String> {
        let victims = self.gangs.iter().flat_map(|gang| &gang.victims);
        victims.map(|title| title.seen_from(&self.title.namespace)).collect()
    }

    fn coming_moves(&self) -> Vec<String> {
        let moves = self.gangs.iter().flat_map(|gang| &gang.moves);
        moves.map(|it| describe(it, &self.title.namespace)).collect()
    }

    fn terms(&self) -> Vec<String> {
        let Some(gang) = self.gangs.first() else { return Vec::new() };
        let terms = [
            gang.footing.zip(gang.queue.as_ref()).map(|(footing, queue)| match footing {
                Footing::Guaranteed => format!("it is guaranteed by queue {queue}"),
                Footing::Borrowing => {
                    format!("it is borrowing, beyond the guarantee of queue {queue}")
                }
            }),
            gang.top.then(|| "it has been put first among its priority".to_owned()),
            gang.reservation.as_ref().map(|name| format!("it counts against reservation {name}")),
            gang.wait_left_seconds.map(|it| format!("it fails if it waits {} more", roughly(it))),
            gang.run_left_seconds.map(|it| match gang.bound_pods {
                0 => format!("it may run for {} once it starts", roughly(it)),
                _ => format!("it has {} left to run", roughly(it)),
            }),
        ];
        terms.into_iter().flatten().collect()
    }
}

fn describe(Move { title, to }: &Move, namespace: &str) -> String {
    format!("{} to {to}", title.seen_from(namespace))
}

fn advise_on(remedy: &Remedy, namespace: &str) -> Vec<String> {
    const SCATTERED: &str = "Enough hosts are free, but scattered.";
    let names = |titles: &[Title]| listing(titles.iter().map(|it| it.seen_from(namespace)), SHOWN);
    match remedy {
        Remedy::Coming(moves, wait) => {
            let moves = listing(moves.iter().map(|it| describe(it, namespace)), SHOWN);
            vec![format!("{SCATTERED} In {}, slicekeeper moves {moves}.", roughly(wait.as_secs()))]
        }
        Remedy::Possible { all, unwilling } => vec![
            format!("{SCATTERED} Moving {} would make room.", names(all)),
            if unwilling.is_empty() {
                "They have agreed to move, but one has moved within the hour, is protected by a \
                 disruption budget or could be failed by a stop, or preemption is off."
                    .to_owned()
            } else {
                format!(
                    "For slicekeeper to do that, the pods of {} need the annotation {}: \"true\".",
                    names(unwilling),
                    ours::MOVABLE
                )
            },
        ],
    }
}

fn start(gang: &GangReport) -> Option<String> {
    let outlook = gang.outlook().filter(|_| gang.state == GangState::Waiting)?;
    Some(match (gang.expected_start, gang.told.estimated_start) {
        (Some(time), _) => format!("it {outlook}, by {time}"),
        (None, Some(time)) => {
            format!("it {outlook}, around {}, going by earlier runs", time.to_the_minute())
        }
        (None, None) => outlook,
    })
}

fn first_few(lines: impl ExactSizeIterator<Item = String>) -> Vec<String> {
    match lines.len().checked_sub(SHOWN) {
        Some(1..) => {
            let others = format!("and {} more", lines.len() - SHOWN + 1);
            lines.take(SHOWN - 1).chain([others]).collect()
        }
        _ => lines.collect(),
    }
}

/// The summary, without its subject.
fn predicate(run: &[GangReport], tense: Tense) -> String {
    let gang = &run[0];
    let slices = match listing(run.iter().filter_map(|gang| gang.slice.clone()), 3) {
        unseen if unseen.is_empty() => "its hosts".to_owned(),
        slices => slices,
    };
    let need = need(&gang.lead.demand.shape);
    let cause = gang.message.as_deref().unwrap_or("slicekeeper has not said why");
    let would = tense == Tense::Would;
    match gang.state {
        GangState::Waiting if would => format!("would wait. It {need}: {cause}"),
        GangState::Waiting if gang.reason.is_none() && gang.message.is_some() => {
            format!("is waiting. Its last event says: {cause}")
        }
        GangState::Waiting => format!("is waiting. It {need}: {cause}"),
        GangState::Startable | GangState::Starting if would => {
            format!("would start now on {slices}")
        }
        GangState::Startable => format!("can start now on {slices}"),
        GangState::Starting => format!("is starting on {slices}"),
        GangState::Overdue if would => format!("would fail at once: {cause}"),
        GangState::Overdue => format!("is out of time: {cause}"),
        GangState::Running => format!("runs on {slices}"),
        GangState::Incomplete => {
            let (bound, hosts) = (gang.bound_pods, gang.hosts.unwrap_or_default());
            let why = stuck_pod(gang).map(|wait| format!(": {wait}")).unwrap_or_default();
            format!("holds {slices}, but is incomplete, with {bound} of {hosts} pods bound{why}")
        }
        GangState::Split if gang.placed_by_others => format!("is split: {cause}"),
        GangState::Split => "is split: it has pods outside any slice that it holds".to_owned(),
        GangState::Preempted => "is being preempted".to_owned(),
        GangState::Moving => "is being moved to another slice".to_owned(),
        GangState::Ending => "is terminating".to_owned(),
    }
}

/// The terminating pod that keeps an incomplete gang's missing pod from being made.
fn stuck_pod(gang: &GangReport) -> Option<&Wait> {
    gang.wait.as_ref().filter(|wait| matches!(wait, Wait::Terminating(_)))
}

fn advice(gang: &GangReport, tense: Tense) -> Option<&'static str> {
    match gang.state {
        GangState::Waiting => gang.wait.as_ref().map(Wait::advice),
        GangState::Startable if tense == Tense::Is && gang.age_seconds > PROMPT => Some(
            "If this lasts, check that slicekeeper and its scheduler run, and read their logs.",
        ),
        GangState::Incomplete => Some(stuck_pod(gang).map_or(
            "It needs a pod on every host. Check its size, and its controller's events.",
            Wait::advice,
        )),
        GangState::Split if gang.placed_by_others => {
            Some("Let slicekeeper place it, then delete its pods so that it starts on one slice.")
        }
        GangState::Split => Some("Delete its pods, so that it starts afresh on one slice."),
        _ => None,
    }
}
