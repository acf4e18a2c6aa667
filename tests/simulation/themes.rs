//! What some seeds add to their scenario: queues, or run limits that invite backfill.

use fastrand::Rng;

use crate::{
    cluster::Cluster,
    scenario::{Job, Manager, STORM, Second},
};

/// Under [`Theme::Deadlock`], no job makes progress before this.
pub(crate) const THAW: Second = STORM + 130;
const CHIPS_PER_HOST: usize = 4;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Theme {
    #[default]
    Plain,
    /// Queues, amid all the usual faults.
    Queues,
    /// Queues, and jobs that don't end for a long time. Only the server fails.
    Deadlock,
    /// Long and short run limits, at one priority. Only the server fails.
    Backfill,
}

/// It has the namespace of its name. Every size is in hosts.
#[derive(Clone, Debug)]
pub(crate) struct Queue {
    pub(crate) name: &'static str,
    pub(crate) guaranteed: usize,
    pub(crate) limit: Option<usize>,
    pub(crate) weight: usize,
    pub(crate) min_run: Second,
}

impl Theme {
    pub(crate) fn has_faults(self) -> bool {
        matches!(self, Self::Plain | Self::Queues)
    }
}

impl Queue {
    fn random(rng: &mut Rng, name: &'static str, fleet: usize) -> Self {
        let guaranteed = [0, fleet / 3, fleet / 2, rng.usize(..=fleet)][rng.usize(..4)];
        Self {
            name,
            guaranteed,
            limit: (rng.usize(..3) == 0).then(|| rng.usize(guaranteed..=fleet)),
            weight: [1, 1, 2, 5][rng.usize(..4)],
            min_run: [0, 10][rng.usize(..2)],
        }
    }

    pub(crate) fn chips(hosts: usize) -> usize {
        hosts * CHIPS_PER_HOST
    }
}

/// Gives a quarter of the seeds queues, and an eighth backfill.
pub(crate) fn apply(cluster: &mut Cluster, seed: u64) {
    let rng = &mut Rng::with_seed(!seed);
    let theme = [Theme::Queues, Theme::Deadlock, Theme::Backfill].get(rng.usize(..8));
    cluster.theme = theme.copied().unwrap_or_default();
    if !cluster.theme.has_faults() {
        calm(cluster, rng);
    }
    match cluster.theme {
        Theme::Plain => return,
        Theme::Queues | Theme::Deadlock => add_queues(cluster, rng),
        Theme::Backfill => add_limits(cluster, rng),
    }
    cluster.log(format!("{:?}: {:?}", cluster.theme, cluster.queues));
}

fn calm(cluster: &mut Cluster, rng: &mut Rng) {
    let settings = &mut cluster.settings;
    (settings.autoscales, settings.provisions, settings.has_fillers) = (false, false, false);
    cluster.reservation = None;
    let more = (0..rng.usize(..4)).map(|_| Job::random(rng, &cluster.fleet, true));
    cluster.jobs.extend(more.collect::<Vec<_>>());
    for job in &mut cluster.jobs {
        (job.max_run, job.max_wait, job.budget, job.provisioning) = (None, None, None, None);
        if job.manager == Manager::Synced {
            job.manager = Manager::Usual;
        }
    }
}

fn add_queues(cluster: &mut Cluster, rng: &mut Rng) {
    // What is bought is judged by lack alone.
    cluster.settings.provisions = false;
    let (names, fleet) = (["red", "blue", "green"], cluster.fleet.hosts.len());
    let listed = names.iter().take(rng.usize(2..=3));
    cluster.queues = listed.map(|name| Queue::random(rng, name, fleet)).collect();
    for job in &mut cluster.jobs {
        job.namespace = names[rng.usize(..3)];
    }
    if let Some(reservation) = &mut cluster.reservation {
        reservation.lends = rng.bool();
    }
}

fn add_limits(cluster: &mut Cluster, rng: &mut Rng) {
    for job in &mut cluster.jobs {
        let is_early = job.arrives < STORM / 3;
        let limit = if is_early || rng.usize(..3) == 0 { rng.i64(70..130) } else { rng.i64(8..25) };
        (job.priority, job.gangs, job.leader_first) = (0, 1, false);
        job.arrives += if is_early { 0 } else { rng.i64(0..STORM) };
        job.max_run = (rng.usize(..10) > 0).then_some(limit);
        job.work = rng.i64(limit / 2..limit * 3 / 2);
    }
}
