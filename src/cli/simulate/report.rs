//! What `simulate` prints. The `Serialize` types are its JSON, so their fields are public surface.

use std::{collections::BTreeMap, time::Duration};

use serde::Serialize;

use crate::{
    cli::layout::{BAD, Layout, Span, listing, roughly},
    model::{Name, format_roughly},
    replay::{Figures, Row, Summary},
};

/// The most reasons that the text gives for runs that were not served.
const MOST_REASONS: usize = 10;

#[derive(Serialize)]
pub(super) struct Report {
    #[serde(flatten)]
    pub(super) replayed: Replayed,
    /// The set-up without its changes, if that was replayed too.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) baseline: Option<Replayed>,
    pub(super) notes: Vec<String>,
}

/// What became of the runs on one set-up.
#[derive(Serialize)]
pub(super) struct Replayed {
    #[serde(flatten)]
    pub(super) summary: Summary,
    pub(super) unserved: Vec<Unserved>,
}

#[derive(Serialize)]
pub(super) struct Unserved {
    pub(super) line: usize,
    pub(super) name: Option<String>,
    pub(super) namespace: Name,
    pub(super) reason: String,
}

type Cell<T> = fn(&T) -> String;

const TOTALS: [(&str, Cell<Summary>); 12] = [
    ("Chips", |it| it.chips.to_string()),
    ("Runs served", |it| served(&it.total)),
    ("Until the last end", |it| roughly(it.span_seconds)),
    ("Utilisation", |it| percent(it.total.utilisation)),
    ("  until the last submission", |it| {
        it.utilisation_until_last_submission.map_or_else(|| NONE.to_owned(), percent)
    }),
    ("Mean wait", |it| wait(&it.total, it.total.mean_wait_seconds)),
    ("95% wait at most", |it| wait(&it.total, it.total.p95_wait_seconds)),
    ("Longest wait", |it| wait(&it.total, it.total.max_wait_seconds)),
    ("Interruptions", |it| it.total.interruptions.to_string()),
    ("  of which moves", |it| it.total.moves.to_string()),
    ("Interrupted chip-hours", |it| format!("{:.1}", it.total.interrupted_chip_hours)),
    ("Ended by max-run", |it| it.total.timed_out.to_string()),
];

const COLUMNS: [(&str, Cell<Figures>); 5] = [
    ("RUNS", served),
    ("UTILISATION", |it| percent(it.utilisation)),
    ("MEAN WAIT", |it| wait(it, it.mean_wait_seconds)),
    ("LONGEST", |it| wait(it, it.max_wait_seconds)),
    ("INTERRUPTED CHIP-HOURS", |it| format!("{:.1}", it.interrupted_chip_hours)),
];

const NONE: &str = "-";

fn served(Figures { runs, unserved_runs, .. }: &Figures) -> String {
    match unserved_runs {
        0 => runs.to_string(),
        _ => format!("{} of {runs}", runs - unserved_runs),
    }
}

fn percent(part: f64) -> String {
    format!("{:.1}%", 100.0 * part)
}

fn wait(figures: &Figures, seconds: f64) -> String {
    let wait = Duration::try_from_secs_f64(seconds.round()).ok();
    let wait = wait.filter(|_| figures.runs > figures.unserved_runs);
    wait.map_or_else(|| NONE.to_owned(), format_roughly)
}

impl Report {
    pub(super) fn text(&self) -> String {
        let mut out = Layout::for_stdout();
        let total = |(name, cell): (&str, Cell<Summary>)| {
            let cells = self.set_ups().map(|it| Span::plain(cell(&it.summary)));
            [Span::plain(name)].into_iter().chain(cells).collect()
        };
        let headings: &[_] = if self.baseline.is_some() { &["", "BEFORE", "AFTER"] } else { &[] };
        out.table(headings, &TOTALS.map(total));
        self.rows(&mut out, "QUEUE", |it| &it.queues);
        self.rows(&mut out, "SHAPE", |it| &it.shapes);
        if let Some(baseline) = &self.baseline {
            unserved(&mut out, "NOT SERVED BEFORE", &baseline.unserved);
            unserved(&mut out, "NOT SERVED AFTER", &self.replayed.unserved);
        } else {
            unserved(&mut out, "NOT SERVED", &self.replayed.unserved);
        }
        out.caveats(&self.notes);
        out.finish()
    }

    fn set_ups(&self) -> impl Iterator<Item = &Replayed> {
        self.baseline.iter().chain([&self.replayed])
    }

    /// A figure that differs between two set-ups is shown as `before -> after`.
    fn rows(&self, out: &mut Layout, heading: &str, of: fn(&Summary) -> &[Row]) {
        let mut names = Vec::new();
        let mut figures = BTreeMap::new();
        for (nth, set_up) in self.set_ups().enumerate() {
            for Row { name, figures: own } in of(&set_up.summary) {
                let each = figures.entry(name).or_insert_with(|| {
                    names.push(name);
                    vec![None; self.set_ups().count()]
                });
                each[nth] = Some(own);
            }
        }
        let row = |name: &String| {
            let cell = |(_, cell): (_, Cell<Figures>)| {
                let text = |it: Option<&Figures>| it.map_or_else(|| NONE.to_owned(), cell);
                let mut texts: Vec<_> = figures[name].iter().copied().map(text).collect();
                texts.dedup();
                Span::plain(texts.join(" -> "))
            };
            [Span::plain(name)].into_iter().chain(COLUMNS.map(cell)).collect()
        };
        let headings: Vec<_> = [heading].into_iter().chain(COLUMNS.map(|it| it.0)).collect();
        out.table(&headings, &names.into_iter().map(row).collect::<Vec<_>>());
    }
}

/// Runs that wait for the same reason share a row.
fn unserved(out: &mut Layout, heading: &str, runs: &[Unserved]) {
    let mut by_reason = BTreeMap::<_, Vec<_>>::new();
    for run in runs {
        by_reason.entry(&run.reason).or_default().push(run);
    }
    let mut groups: Vec<_> = by_reason.into_iter().collect();
    groups.sort_by_key(|(_, runs)| (std::cmp::Reverse(runs.len()), runs[0].line));
    let label = |run: &&Unserved| match &run.name {
        Some(name) => format!("{name} (line {})", run.line),
        None => format!("line {}", run.line),
    };
    let row = |(reason, runs): &(&String, Vec<&Unserved>)| {
        vec![Span::new(listing(runs.iter().map(label), 2), BAD), Span::plain(reason)]
    };
    let mut rows: Vec<_> = groups.iter().take(MOST_REASONS).map(row).collect();
    let others: usize = groups.iter().skip(MOST_REASONS).map(|(_, runs)| runs.len()).sum();
    if others > 0 {
        rows.push(vec![Span::new(format!("{others} more"), BAD), Span::plain("see -o json")]);
    }
    out.table(&[heading, "REASON"], &rows);
}
