//! Lays text out for a terminal. All text enters as a [`Span`], which escapes it.

use std::{env, fmt::Write, io, iter, time::Duration};

pub(super) use clap::builder::styling::{AnsiColor, Style};

use super::output::{escape, use_colour};
use crate::model::format_roughly;

pub(super) const BOLD: Style = Style::new().bold();
pub(super) const DIM: Style = Style::new().dimmed();
pub(super) const GOOD: Style = AnsiColor::Green.on_default();
pub(super) const DOUBTFUL: Style = AnsiColor::Yellow.on_default();
pub(super) const BAD: Style = AnsiColor::Red.on_default().bold();

const GAP: usize = 2;
/// Text is not wrapped into a narrower column than this.
const NARROWEST: usize = 16;

/// Text in one style.
#[derive(Clone, Default)]
pub(super) struct Span {
    text: String,
    style: Style,
}

impl Span {
    pub(super) fn new(text: impl AsRef<str>, style: Style) -> Self {
        Self { text: escape(text.as_ref()).into_owned(), style }
    }

    pub(super) fn plain(text: impl AsRef<str>) -> Self {
        Self::new(text, Style::new())
    }

    pub(super) fn blank(width: usize) -> Self {
        Self::plain(" ".repeat(width))
    }

    pub(super) fn width(&self) -> usize {
        self.text.chars().count()
    }

    /// Breaks it between words. A word that is too long gets a line to itself.
    fn wrap(&self, width: usize) -> Vec<Self> {
        let mut lines: Vec<Self> = Vec::new();
        for word in self.text.split(' ') {
            match lines.last_mut().filter(|line| line.width() + word.chars().count() < width) {
                Some(line) => line.text.extend([" ", word]),
                None => lines.push(Self { text: word.to_owned(), style: self.style }),
            }
        }
        lines
    }
}

pub(super) struct Layout {
    text: String,
    /// Absent in a pipe, where a line that is never wrapped is easier to search.
    pub(super) width: Option<usize>,
    colour: bool,
}

impl Layout {
    pub(super) fn for_stdout() -> Self {
        let stated = env::var("COLUMNS").ok().and_then(|columns| columns.parse().ok());
        let measured = || terminal_size::terminal_size_of(io::stdout()).map(|(it, _)| it.0.into());
        let width = stated.filter(|&columns| columns > 0).or_else(measured);
        Self { text: String::new(), width, colour: use_colour() }
    }

    pub(super) fn finish(self) -> String {
        self.text
    }

    /// Leaves an empty line, unless this is the top or there is one.
    pub(super) fn section(&mut self) {
        if !self.text.is_empty() && !self.text.ends_with("\n\n") {
            self.text.push('\n');
        }
    }

    pub(super) fn line(&mut self, spans: &[Span]) {
        for run in spans.chunk_by(|a, b| a.style == b.style) {
            let style = if self.colour { run[0].style } else { Style::new() };
            let text: String = run.iter().map(|span| span.text.as_str()).collect();
            let _ = write!(self.text, "{style}{text}{style:#}");
        }
        self.text.truncate(self.text.trim_end_matches(' ').len());
        self.text.push('\n');
    }

    /// Writes `head`, then `body` in the space that is left beside it or, failing that, below.
    pub(super) fn hanging(&mut self, mut head: Vec<Span>, body: &Span) {
        let width = self.width.unwrap_or(usize::MAX);
        let mut indent = head.iter().map(Span::width).sum();
        if indent > 2 * GAP && width.saturating_sub(indent) < NARROWEST.min(body.width()) {
            self.line(&head);
            indent = 2 * GAP;
            head = vec![Span::blank(indent)];
        }
        for line in body.wrap(width.saturating_sub(indent)) {
            head.push(line);
            self.line(&head);
            head = vec![Span::blank(indent)];
        }
    }

    /// Columns as wide as their cells. The last is wrapped, and one without any text is left out.
    pub(super) fn table(&mut self, headings: &[&str], rows: &[Vec<Span>]) {
        let columns = 0..rows.first().map_or(0, Vec::len);
        let columns: Vec<_> =
            columns.filter(|&at| rows.iter().any(|r| r[at].width() > 0)).collect();
        let Some((&last, others)) = columns.split_last() else { return };
        let headings: Vec<_> = headings.iter().map(|text| Span::new(text, BOLD)).collect();
        let rows = || iter::once(&headings).filter(|row| !row.is_empty()).chain(rows);
        let widest = |at: usize| rows().map(|row| row[at].width()).max().unwrap_or(0);
        let widths: Vec<_> = others.iter().map(|&at| (at, widest(at) + GAP)).collect();
        self.section();
        for row in rows() {
            let padded = |&(at, width): &(usize, usize)| {
                [row[at].clone(), Span::blank(width - row[at].width())]
            };
            self.hanging(widths.iter().flat_map(padded).collect(), &row[last]);
        }
    }

    pub(super) fn caveats(&mut self, caveats: &[String]) {
        let row = |caveat| vec![Span::new("Note:", DOUBTFUL), Span::plain(caveat)];
        self.table(&[], &caveats.iter().map(row).collect::<Vec<_>>());
    }
}

/// Seconds as a reader wants them, such as `3h5m`.
pub(super) fn roughly(seconds: u64) -> String {
    format_roughly(Duration::from_secs(seconds))
}

/// `a`, `a and b`, `a, b and c`, or the first `most` and the number of others.
pub(super) fn listing(items: impl IntoIterator<Item = String>, most: usize) -> String {
    let mut items: Vec<_> = items.into_iter().collect();
    if items.len() > most {
        let others = items.split_off(most).len();
        items.push(format!("{others} more"));
    }
    match items.split_last() {
        Some((last, [])) => last.clone(),
        Some((last, others)) => format!("{} and {last}", others.join(", ")),
        None => String::new(),
    }
}
