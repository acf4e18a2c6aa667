//! A trace of GPU jobs, read as TPU jobs. Its columns are `submit_seconds`, `team`, `gpus` and
//! `run_seconds`.

use std::{collections::BTreeSet, fs};

use slicekeeper::model::approximate;

use crate::support::Shape;

/// A GPU becomes a host, and a job takes the smallest of these that has as many.
pub(crate) const TOPOLOGIES: [&str; 6] = ["2x2", "2x4", "4x4", "4x8", "8x8", "8x16"];
pub(crate) const POOL: Shape = Shape::v6e("8x16");

/// Times are in seconds.
#[derive(Clone)]
pub(crate) struct Job {
    pub(crate) arrival: u64,
    pub(crate) team: usize,
    pub(crate) shape: Shape,
    pub(crate) run: u64,
}

pub(crate) struct Trace {
    /// In order of arrival.
    pub(crate) jobs: Vec<Job>,
    pub(crate) teams: Vec<String>,
}

impl Job {
    pub(crate) fn chips(&self) -> u64 {
        (self.shape.hosts() * self.shape.chips_per_host) as u64
    }
}

impl Trace {
    pub(crate) fn read(path: &str) -> Self {
        let text = fs::read_to_string(path)
            .unwrap_or_else(|error| panic!("TRACE={path}: {error}; name a trace of jobs"));
        let rows: Vec<Vec<_>> =
            text.lines().skip(1).map(|line| line.split('\t').collect()).collect();
        let teams: BTreeSet<_> = rows.iter().filter_map(|row| row.get(1).copied()).collect();
        let read = |row: &[&str]| {
            let &[arrival, team, gpus, run] = row else { return None };
            let gpus: usize = gpus.parse().ok()?;
            Some(Job {
                arrival: arrival.parse().ok()?,
                team: teams.iter().position(|it| *it == team)?,
                shape: TOPOLOGIES.into_iter().map(Shape::v6e).find(|it| it.hosts() >= gpus)?,
                run: run.parse().ok()?,
            })
        };
        let job = |row: &Vec<_>| {
            read(row).unwrap_or_else(|| panic!("{path}: {row:?} is not a job of at most 32 GPUs"))
        };
        let mut jobs: Vec<_> = rows.iter().map(job).collect();
        jobs.sort_by_key(|job| job.arrival);
        Self { jobs, teams: (0..teams.len()).map(|team| format!("team-{team}")).collect() }
    }

    /// The last arrival.
    pub(crate) fn end(&self) -> u64 {
        self.jobs.last().map_or(0, |job| job.arrival)
    }

    /// The size of fleet of which these jobs ask for the nearest to this part.
    pub(crate) fn pools_for(&self, load: f64) -> u64 {
        let work: u64 = self.jobs.iter().map(|job| job.shape.hosts() as u64 * job.run).sum();
        let pools = approximate(work) / approximate(self.end() * POOL.hosts() as u64) / load;
        (1..u64::MAX).find(|&count| approximate(count) + 0.5 > pools).unwrap_or(1)
    }

    /// With the first team's jobs sent this many times over.
    pub(crate) fn flooded(self, times: usize) -> Self {
        let copies = |job: Job| vec![job.clone(); if job.team == 0 { times } else { 1 }];
        Self { jobs: self.jobs.into_iter().flat_map(copies).collect(), teams: self.teams }
    }
}
