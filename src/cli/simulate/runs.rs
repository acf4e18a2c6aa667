//! Reads the CSV file of runs.

use std::{collections::BTreeSet, path::Path, time::Duration};

use anyhow::{anyhow, bail, ensure};
use csv::{Position, Reader, ReaderBuilder, StringRecord};

use super::cells::{self, Numbers};
use crate::{
    cli::{connection, layout::listing, manifest},
    model::{
        Name, Shape, Topology,
        catalog::{Catalog, Support},
    },
    replay::Run,
};

const REQUIRED: [&str; 6] =
    ["submitted", "namespace", "accelerator", "topology", "hosts", "seconds"];
const OPTIONAL: [&str; 8] = [
    "name",
    "priority",
    "max-run",
    "checkpoint",
    "movable",
    "tasks",
    "parallelism",
    "chips-per-host",
];
const MOST_TASKS: i64 = 1_000_000;
const MOST_HOSTS: i64 = 1_000_000;
/// The rows in which the header is looked for, since a title may come first.
const HEADER_ROWS: usize = 20;

pub(super) struct RunFile {
    pub(super) runs: Vec<Run>,
    /// For each run: its line, and its name if it has one.
    pub(super) labels: Vec<(usize, Option<String>)>,
    /// What was passed over or assumed.
    pub(super) notes: Vec<String>,
}

/// A file whose header has been found. Its rows can be read only once the fleet is known.
pub(super) struct Table {
    file: String,
    text: String,
    delimiter: u8,
    header: StringRecord,
    columns: Vec<String>,
}

/// The sizes of host that a run may mean.
pub(super) struct HostSizes<'a> {
    pub(super) fleet: BTreeSet<Shape>,
    pub(super) catalog: &'a Catalog,
}

fn reader(text: &str, delimiter: u8) -> Reader<&[u8]> {
    let mut builder = ReaderBuilder::new();
    builder.delimiter(delimiter).has_headers(false).flexible(true).from_reader(text.as_bytes())
}

/// A known column's name if the heading is that in another case or spelling, such as `maxRun`.
fn column(heading: &str) -> String {
    let letters = |it: &str| it.replace(|c: char| !c.is_alphanumeric(), "").to_lowercase();
    let known = REQUIRED.into_iter().chain(OPTIONAL).find(|it| letters(it) == letters(heading));
    known.unwrap_or(heading.trim()).to_owned()
}

impl Table {
    pub(super) fn open(path: &Path) -> anyhow::Result<Self> {
        let text = manifest::read_text(path).map_err(|error| error.in_file(path))?;
        let file = manifest::display_name(path);
        let missing = |row: &StringRecord| -> Vec<_> {
            let columns: BTreeSet<_> = row.iter().map(column).collect();
            REQUIRED.into_iter().filter(|it| !columns.contains(*it)).map(String::from).collect()
        };
        let rows = [b',', b';', b'\t'].into_iter().flat_map(|delimiter| {
            let rows = reader(&text, delimiter).into_records().take(HEADER_ROWS).flatten();
            rows.map(move |row| (delimiter, row))
        });
        let (delimiter, header) =
            rows.min_by_key(|(_, row)| missing(row).len()).unwrap_or_default();
        ensure!(
            missing(&header).is_empty(),
            "{file}: no column is headed {}; the first row must name the columns, as in {}",
            listing(missing(&header), REQUIRED.len()).replace(" and ", " or "),
            REQUIRED.join(","),
        );
        let columns: Vec<_> = header.iter().map(column).collect();
        for name in REQUIRED.into_iter().chain(OPTIONAL) {
            let count = columns.iter().filter(|it| *it == name).count();
            ensure!(count < 2, "{file}: {count} columns are headed {name}; keep one");
        }
        Ok(Self { file, text, delimiter, header, columns })
    }

    pub(super) fn read(&self, sizes: &HostSizes) -> anyhow::Result<RunFile> {
        let mut read = RunFile { runs: Vec::new(), labels: Vec::new(), notes: self.ignored() };
        let (mut tasks, mut lacks_zone) = (0, false);
        for record in reader(&self.text, self.delimiter).into_records() {
            let record = record?;
            let start = |row: &StringRecord| row.position().map(Position::byte);
            // Files that were joined repeat their header.
            if start(&record) < start(&self.header)
                || record == self.header
                || record.iter().all(|cell| cell.trim().is_empty())
            {
                continue;
            }
            let row = Row { table: self, line: self.line(&record), record: &record };
            let (run, has_zone) = row.run(sizes)?;
            lacks_zone |= !has_zone;
            tasks += i64::from(run.tasks);
            ensure!(
                tasks <= MOST_TASKS,
                "{}:{}: the runs have more than {MOST_TASKS} tasks; replay a shorter period",
                self.file,
                row.line
            );
            read.labels.push((row.line, row.cell("name").map(|(_, name)| name.to_owned())));
            read.runs.push(run);
        }
        ensure!(!read.runs.is_empty(), "{}: it has a header and no runs", self.file);
        read.notes.extend(lacks_zone.then(|| "Times without a zone were read as UTC.".to_owned()));
        Ok(read)
    }

    /// A record's position is before any empty lines that lead up to it.
    fn line(&self, record: &StringRecord) -> usize {
        let Some(position) = record.position() else { return 0 };
        let [line, byte] = [position.line(), position.byte()].map(|it| it.try_into().unwrap_or(0));
        line + self.text.as_bytes().iter().skip(byte).take_while(|&&it| it == b'\n').count()
    }

    fn ignored(&self) -> Vec<String> {
        let is_unknown = |name: &&String| {
            !name.is_empty() && !REQUIRED.iter().chain(&OPTIONAL).any(|known| known == name)
        };
        let unknown = listing(self.columns.iter().filter(is_unknown).cloned(), 10);
        let note = format!(
            "These columns were ignored: {unknown}. The optional ones are {}.",
            listing(OPTIONAL.map(String::from), OPTIONAL.len())
        );
        if unknown.is_empty() { Vec::new() } else { vec![note] }
    }
}

struct Row<'a> {
    table: &'a Table,
    line: usize,
    record: &'a StringRecord,
}

impl Row<'_> {
    /// Also says whether its time has a zone.
    fn run(&self, sizes: &HostSizes) -> anyhow::Result<(Run, bool)> {
        let Table { file, columns, delimiter, .. } = self.table;
        // A stray separator moves every later value into the wrong column.
        if self.record.iter().skip(columns.len()).any(|cell| !cell.trim().is_empty()) {
            bail!(
                "{file}:{}: column {}: the row has more cells than the header; put quotes around \
                 any value that contains {:?}",
                self.line,
                columns.len() + 1,
                char::from(*delimiter)
            );
        }
        let numbers = if *delimiter == b',' { Numbers::DecimalPoint } else { Numbers::Unknown };
        let count = |name, most| self.optional(name, |it| numbers.whole::<u32>(it, 1..=most));
        let span = |name| self.optional(name, |it| numbers.duration(it));

        let (submitted, has_zone) = self.required("submitted", cells::time)?;
        let namespace = self.required("namespace", |text| {
            connection::namespace(text).map_err(|rule| format!("is not a namespace; {rule}"))
        })?;
        let accelerator = self.required("accelerator", |text| Ok(Name::from(text)))?;
        let topology: Topology = self.required("topology", |text| {
            text.parse().map_err(|_| "is not a topology; write it as in 2x4 or 4x4x8".to_owned())
        })?;
        let stated = self.optional("chips-per-host", |text| {
            let shape = Shape::new(accelerator.clone(), topology, numbers.whole(text, 1..=1024)?);
            shape.ok_or_else(|| format!("does not divide the chips of a {topology} slice"))
        })?;
        let (shape, slices) = self.required("hosts", |text| {
            let shapes = stated.map_or_else(|| sizes.of(&accelerator, topology), |it| vec![it]);
            divide(numbers.whole(text, 1..=MOST_HOSTS)?, &shapes)
        })?;
        let length = self.required("seconds", |text| numbers.duration(text))?;
        let priorities = i32::MIN.into()..=i32::MAX.into();
        let tasks = count("tasks", MOST_TASKS)?.unwrap_or(1);
        let is_set = |it: &Duration| !it.is_zero();
        let run = Run {
            slices,
            priority: self.optional("priority", |it| numbers.whole(it, priorities))?.unwrap_or(0),
            max_run: span("max-run")?.filter(is_set),
            checkpoint: span("checkpoint")?.filter(is_set),
            is_movable: self.optional("movable", cells::flag)?.unwrap_or(false),
            tasks,
            parallelism: count("parallelism", i32::MAX.into())?.unwrap_or(tasks),
            ..Run::new(submitted, namespace.into(), shape, length)
        };
        Ok((run, has_zone))
    }

    /// A column's position and its text, unless that is empty.
    fn cell(&self, name: &str) -> Option<(usize, &str)> {
        let position = self.table.columns.iter().position(|column| column == name)?;
        let text = self.record.get(position)?.trim();
        // An apostrophe keeps a spreadsheet from taking a cell such as -5 for a formula.
        Some((position, text.strip_prefix('\'').unwrap_or(text))).filter(|it| !it.1.is_empty())
    }

    fn optional<T>(
        &self,
        name: &str,
        parse: impl FnOnce(&str) -> Result<T, String>,
    ) -> anyhow::Result<Option<T>> {
        let Some((_, text)) = self.cell(name) else { return Ok(None) };
        let quoted = || text.chars().take(60).collect::<String>();
        parse(text).map(Some).map_err(|fault| self.error(name, &format!("{:?} {fault}", quoted())))
    }

    fn required<T>(
        &self,
        name: &str,
        parse: impl FnOnce(&str) -> Result<T, String>,
    ) -> anyhow::Result<T> {
        let empty = || self.error(name, "it is empty; fill it in, or remove the row");
        self.optional(name, parse)?.ok_or_else(empty)
    }

    fn error(&self, name: &str, fault: &str) -> anyhow::Error {
        let Table { file, columns, .. } = self.table;
        let column = columns.iter().take_while(|it| *it != name).count() + 1;
        anyhow!("{file}:{}: column {column} ({name}): {fault}", self.line)
    }
}

impl HostSizes<'_> {
    /// The shapes that a slice could have, likeliest first: the fleet's, and then the catalogue's.
    fn of(&self, accelerator: &Name, topology: Topology) -> Vec<Shape> {
        let is_like = |it: &&Shape| {
            it.accelerator == *accelerator && [topology, topology.unit()].contains(&it.topology)
        };
        let in_fleet = self.fleet.iter().filter(is_like).map(|it| it.chips_per_host);
        let machines =
            self.catalog.accelerator(accelerator).into_iter().flat_map(|it| &it.machines);
        let known = machines.filter(|it| it.support(topology) != Support::Impossible);
        let mut sizes: Vec<_> = in_fleet.chain(known.map(|machine| machine.chips)).collect();
        if sizes.is_empty() {
            // No slice can serve it, which is reported. Any size will do for that.
            sizes = vec![4, topology.chips()];
        }
        sizes.into_iter().filter_map(|it| Shape::new(accelerator.clone(), topology, it)).collect()
    }
}

/// The first shape of which these hosts are whole slices, and how many.
fn divide(hosts: u32, shapes: &[Shape]) -> Result<(Shape, u32), String> {
    let slices = |shape: &Shape| {
        let each = shape.topology.hosts(shape.chips_per_host)?;
        hosts.is_multiple_of(each).then(|| (shape.clone(), hosts / each))
    };
    shapes.iter().find_map(slices).ok_or_else(|| {
        let sizes: BTreeSet<_> = shapes.iter().map(|it| it.hosts().to_string()).collect();
        let sizes = Vec::from_iter(sizes).join(" or ");
        format!("is not a number of whole slices; write a multiple of {sizes}, the hosts in one")
    })
}
