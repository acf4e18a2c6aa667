//! A trace of GPU jobs, read as TPU jobs. Its columns are `submit_seconds`, `team`, `gpus` and
//! `run_seconds`.

use std::{collections::BTreeSet, fs, time::Duration};

use slicekeeper::{
    model::{Name, Time, approximate},
    replay::Run,
};

use crate::{
    harness::objects::{self, EPOCH},
    support::Shape,
};

/// A GPU becomes a host, and a job takes the smallest of these that has as many.
pub(crate) const TOPOLOGIES: [&str; 6] = ["2x2", "2x4", "4x4", "4x8", "8x8", "8x16"];
pub(crate) const POOL: Shape = Shape::v6e("8x16");
pub(crate) const POOL_CHIPS: u64 = 128;
/// The part of the fleet that the jobs ask for, before any flood.
const LOAD: f64 = 0.9;
/// A team that floods sends each of its jobs this many times.
const FLOOD: usize = 3;

pub(crate) struct Trace {
    /// In order of arrival.
    jobs: Vec<Run>,
    /// Their namespaces. Teams are numbered in the order of their names in the trace.
    pub(crate) teams: Vec<Name>,
}

impl Trace {
    pub(crate) fn read(path: &str) -> Self {
        let text = fs::read_to_string(path)
            .unwrap_or_else(|error| panic!("TRACE={path}: {error}; name a trace of jobs"));
        let rows = || text.lines().skip(1).map(|line| line.split('\t').collect::<Vec<_>>());
        let names: BTreeSet<_> = rows().filter_map(|row| row.get(1).copied()).collect();
        let teams: Vec<Name> = (0..names.len()).map(|it| format!("team-{it}").into()).collect();
        let shapes = TOPOLOGIES.map(|topology| objects::shape(Shape::v6e(topology)));
        let read = |row: &[&str]| {
            let &[arrival, team, gpus, length] = row else { return None };
            let [arrival, length] = [arrival, length].map(|it| it.parse().map(Duration::from_secs));
            let gpus: usize = gpus.parse().ok()?;
            let team = teams[names.iter().position(|it| *it == team)?].clone();
            let shape = shapes.iter().find(|it| it.hosts() >= gpus)?.clone();
            Some(Run::new(EPOCH + arrival.ok()?, team, shape, length.ok()?))
        };
        let job = |row: Vec<_>| {
            read(&row).unwrap_or_else(|| panic!("{path}: {row:?} is not a job of at most 32 GPUs"))
        };
        let mut jobs: Vec<_> = rows().map(job).collect();
        jobs.sort_by_key(|job| job.submitted);
        Self { jobs, teams }
    }

    pub(crate) fn len(&self) -> usize {
        self.jobs.len()
    }

    /// The last arrival.
    pub(crate) fn end(&self) -> Time {
        self.jobs.last().map_or(EPOCH, |job| job.submitted)
    }

    /// Each team's chip-seconds.
    pub(crate) fn work(&self) -> Vec<u64> {
        let of = |team: &Name| {
            let jobs = self.jobs.iter().filter(|job| job.namespace == *team);
            jobs.map(|job| job.chips() * job.length.as_secs()).sum()
        };
        self.teams.iter().map(of).collect()
    }

    /// The size of fleet of which the jobs ask for the nearest to [`LOAD`].
    pub(crate) fn pools(&self) -> u64 {
        let each = self.end().since(EPOCH).as_secs() * POOL_CHIPS;
        let pools = approximate(self.work().iter().sum()) / approximate(each) / LOAD;
        (1..u64::MAX).find(|&count| approximate(count) + 0.5 > pools).unwrap_or(1)
    }

    /// The jobs, with one team's flood. Each may state a `max-run` of twice its length.
    pub(crate) fn runs(&self, flooder: usize, has_limits: bool) -> Vec<Run> {
        let copies = |job: &Run| {
            let max_run = has_limits.then(|| (2 * job.length).max(Duration::from_secs(1)));
            let times = if job.namespace == self.teams[flooder] { FLOOD } else { 1 };
            vec![Run { max_run, ..job.clone() }; times]
        };
        self.jobs.iter().flat_map(copies).collect()
    }
}
