//! Tables in Markdown, so that they can go into the docs as they are.

use std::time::Duration;

pub struct Table(Vec<Vec<String>>);

impl Table {
    pub fn new(headings: impl IntoIterator<Item: ToString>) -> Self {
        let mut table = Self(Vec::new());
        table.row(headings);
        table
    }

    pub fn row(&mut self, cells: impl IntoIterator<Item: ToString>) {
        self.0.push(cells.into_iter().map(|cell| cell.to_string()).collect());
    }

    pub fn print(&self) {
        let width = |column: usize| self.0.iter().map(|row| row[column].chars().count()).max();
        let widths: Vec<_> = (0..self.0[0].len()).filter_map(width).collect();
        let rule = widths.iter().map(|&width| "-".repeat(width)).collect();
        println!();
        for row in [&self.0[0], &rule].into_iter().chain(&self.0[1..]) {
            let cells = row.iter().zip(&widths).map(|(cell, width)| format!("{cell:width$}"));
            println!("| {} |", cells.collect::<Vec<_>>().join(" | "));
        }
    }
}

/// Figures beside their limits. A miss is reported and fails nothing, because times are noisy.
pub struct Targets(Table);

impl Targets {
    pub fn new() -> Self {
        Self(Table::new(["Target", "Measured", "Limit", ""]))
    }

    pub fn at_most(&mut self, what: &str, measured: f64, limit: f64, unit: &str) {
        let figures = [format!("{measured:.2}{unit}"), format!("at most {limit}{unit}")];
        self.0.row([what, &figures[0], &figures[1], verdict(measured <= limit)]);
    }

    pub fn at_least(&mut self, what: &str, measured: f64, limit: f64, unit: &str) {
        let figures = [format!("{measured:.3}{unit}"), format!("at least {limit}{unit}")];
        self.0.row([what, &figures[0], &figures[1], verdict(measured >= limit)]);
    }

    pub fn ratio(&mut self, what: &str, ours: Duration, theirs: Duration, limit: f64) {
        self.at_most(what, ours.div_duration_f64(theirs), limit, "x");
    }

    pub fn print(&self) {
        self.0.print();
    }
}

pub fn verdict(is_met: bool) -> &'static str {
    if is_met { "met" } else { "MISSED" }
}

pub fn time(duration: Duration) -> String {
    format!("{duration:.1?}")
}
