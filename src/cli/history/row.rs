//! One run, as `history` and `explain` print it.

use serde::Serialize;

use crate::{
    cli::{
        layout::{listing, roughly},
        records::Cell,
    },
    model::{Name, Prospect, Run, RunCause, RunPhase, Time, chip_hours},
};

/// Its JSON is public surface.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(in crate::cli) struct Row<'a> {
    pub(super) namespace: &'a str,
    /// Its TpuRun's.
    name: &'a str,
    pub(super) workload: &'a str,
    pub(super) submitter: Option<&'a str>,
    queue: Option<&'a str>,
    accelerator: Option<&'a str>,
    topology: Option<&'a str>,
    pub(super) chips: u64,
    priority: i32,
    phase: RunPhase,
    pub(super) submitted: Time,
    started: Option<Time>,
    ended: Option<Time>,
    pub(super) wait_seconds: u64,
    pub(super) run_seconds: Option<u64>,
    cause: Option<RunCause>,
    stopped_for: Option<&'a str>,
    stopped_parts: u64,
    slices: &'a [Name],
    chip_hours: f64,
    borrowed_chip_hours: f64,
    interrupted_chip_hours: f64,
    #[serde(flatten)]
    prospect: &'a Prospect,
    #[serde(skip)]
    now: Time,
}

impl<'a> Row<'a> {
    pub(super) const HEADINGS: [&'static str; 22] = [
        "namespace",
        "name",
        "workload",
        "submitter",
        "queue",
        "accelerator",
        "topology",
        "chips",
        "priority",
        "phase",
        "submitted",
        "started",
        "ended",
        "waitSeconds",
        "runSeconds",
        "cause",
        "stoppedFor",
        "stoppedParts",
        "slices",
        "chipHours",
        "borrowedChipHours",
        "interruptedChipHours",
    ];

    pub(in crate::cli) fn new(run: &'a Run, now: Time) -> Self {
        let Run { namespace, name, spec, status, .. } = run;
        let total = run.meter(now).total();
        Self {
            namespace,
            name,
            workload: &spec.workload,
            submitter: spec.payer.submitter.as_deref(),
            queue: spec.payer.queue.as_deref(),
            accelerator: spec.payer.accelerator.as_deref(),
            topology: spec.payer.topology.as_deref(),
            chips: spec.chips,
            priority: spec.priority,
            phase: status.phase,
            submitted: status.submitted,
            started: status.started,
            ended: status.ended,
            wait_seconds: run.wait(now).as_secs(),
            run_seconds: run.length(now).map(|it| it.as_secs()),
            cause: status.cause,
            stopped_for: status.stopped_for.as_deref(),
            stopped_parts: status.stopped_parts,
            slices: &status.slices,
            chip_hours: chip_hours(total.used),
            borrowed_chip_hours: chip_hours(total.borrowed),
            interrupted_chip_hours: chip_hours(status.interrupted_chip_seconds),
            prospect: &status.prospect,
            now,
        }
    }

    /// In the order of [`Self::HEADINGS`].
    pub(super) fn cells(&self) -> impl Serialize + use<> {
        let text = |text: Option<&str>| Cell::new(text.unwrap_or_default());
        (
            [self.namespace, self.name, self.workload].map(Cell::new),
            [self.submitter, self.queue, self.accelerator, self.topology].map(text),
            (self.chips, self.priority, self.phase, self.submitted, self.started, self.ended),
            (self.wait_seconds, self.run_seconds, self.cause, text(self.stopped_for)),
            (self.stopped_parts, Cell::new(&self.slices.join(" "))),
            [self.chip_hours, self.borrowed_chip_hours, self.interrupted_chip_hours],
        )
    }

    /// How it ended or stands, and where it ran.
    pub(in crate::cli) fn outcome(&self) -> String {
        let state = self.cause.map_or_else(|| self.phase.to_string(), |it| it.to_string());
        let details = [
            Some(state + &self.purpose().filter(|_| self.was_interrupted()).unwrap_or_default()),
            self.prospect.position.map(|place| format!("place {place}")),
            (self.prospect.certainty.zip(self.prospect.expected_start))
                .map(|(certainty, start)| certainty.describe(start.since(self.now))),
            self.parts(),
            self.place().map(|place| format!("on {place}")),
        ];
        details.into_iter().flatten().collect::<Vec<_>>().join("; ")
    }

    /// The same as a sentence, for a run that has ended or had parts stopped.
    pub(in crate::cli) fn story(&self) -> Option<String> {
        let ending = match self.cause {
            Some(RunCause::Succeeded) => "succeeded",
            Some(RunCause::Failed) => "failed",
            Some(RunCause::Deleted) => "was deleted",
            Some(RunCause::Restarted) => "lost its pods and restarted",
            Some(RunCause::Suspended) => "was suspended",
            Some(RunCause::MaxWait) => "gave up at its max-wait",
            Some(RunCause::MaxRun) => "was ended at its max-run",
            Some(RunCause::Moved) => "was moved off its slice",
            Some(RunCause::SliceFailed) => "was stopped, because its Slice failed",
            Some(RunCause::Preempted) => "was preempted",
            Some(RunCause::Unknown) => "ended, and slicekeeper did not see why",
            None if self.stopped_parts > 0 => "goes on",
            None => return None,
        };
        let purpose = self.purpose().filter(|_| self.was_interrupted()).unwrap_or_default();
        let place = self.place().map(|place| format!(" on {place}")).unwrap_or_default();
        let ran = self.run_seconds.map(|it| format!(", ran {}{place},", roughly(it)));
        let [ran, parts] =
            [ran, self.parts().map(|it| format!("; {it}"))].map(Option::unwrap_or_default);
        let (when, waited) =
            (self.ended.unwrap_or(self.now).to_the_minute(), roughly(self.wait_seconds));
        Some(format!("{when}: it waited {waited}{ran} and {ending}{purpose}{parts}"))
    }

    fn was_interrupted(&self) -> bool {
        matches!(self.cause, Some(RunCause::Preempted | RunCause::Moved))
    }

    fn purpose(&self) -> Option<String> {
        self.stopped_for.map(|name| format!(" for {name}"))
    }

    fn parts(&self) -> Option<String> {
        let purpose = self.purpose().filter(|_| !self.was_interrupted());
        match self.stopped_parts {
            0 => None,
            1 => Some(format!("a part was stopped{}", purpose.unwrap_or_default())),
            count => {
                let last = purpose.map(|it| format!(", last{it}")).unwrap_or_default();
                Some(format!("parts were stopped {count} times{last}"))
            }
        }
    }

    fn place(&self) -> Option<String> {
        let mut names: Vec<_> = self.slices.iter().take(2).map(ToString::to_string).collect();
        names.extend((self.slices.len() > 2).then(|| "others".to_owned()));
        Some(listing(names, 3)).filter(|it| !it.is_empty())
    }
}
