//! What makes a slice hard to take back. Each seed gets a few of these, and some get none.

use fastrand::Rng;

use crate::{
    api::{Refusal, Write},
    budgets::Budget,
    cluster::Cluster,
    quota::Quota,
    scenario::{FailurePolicy, Job, Kind, Manager, Mode, STORM},
    themes::Theme,
};

pub(crate) fn apply(cluster: &mut Cluster, rng: &mut Rng) {
    if cluster.mode == Mode::Extender && rng.usize(..24) == 0 {
        cluster.settings.other_nodes = 500;
    }
    if cluster.theme == Theme::Backfill {
        return;
    }
    for job in cluster.jobs.iter_mut().filter(|job| job.manager != Manager::Foreign) {
        divide(job, rng);
        make_fragile(job, rng);
    }
    if cluster.theme.has_faults() {
        add_trouble(cluster, rng);
    }
}

/// Makes some workloads out of parts that can stop alone.
fn divide(job: &mut Job, rng: &mut Rng) {
    match (job.kind, rng.usize(..3)) {
        // A sweep of independent tasks.
        (Kind::Indexed, 0) if job.shape.hosts <= 4 => {
            (job.has_subdomain, job.gangs, job.max_run) = (false, rng.usize(2..=4), None);
        }
        (Kind::JobSet, 0) if job.gangs > 1 => job.min_slices = Some(rng.usize(1..job.gangs)),
        // A ReplicaSet's pods have no index, so the model can tell its gangs apart only on single hosts.
        (Kind::Plain, 0 | 1) => {
            (job.kind, job.manager, job.has_subdomain) = (Kind::Deployment, Manager::Usual, false);
            job.gangs = if job.shape.hosts == 1 { rng.usize(1..=3) } else { 1 };
            (job.max_run, job.max_wait) = (None, None);
        }
        _ => {}
    }
}

fn make_fragile(job: &mut Job, rng: &mut Rng) {
    job.is_fragile = rng.bool();
    if job.is_batch() {
        job.retries = [0, 0, 2, 1_000][rng.usize(..4)];
        job.failure_policy = match rng.usize(..12) {
            0 => FailurePolicy::FailOnShutdown,
            1 | 2 => FailurePolicy::IgnoreDisruption,
            _ => FailurePolicy::None,
        };
    }
}

fn add_trouble(cluster: &mut Cluster, rng: &mut Rng) {
    let any = rng.usize(..cluster.jobs.len());
    let namespace = cluster.jobs[any].namespace;
    let pods = cluster.jobs[any].gangs * cluster.jobs[any].shape.hosts;
    // `--max-grace` applies only between queues, so those seeds get the first two more often.
    let kinds = if cluster.theme == Theme::Queues && rng.bool() { 2 } else { 12 };
    match rng.usize(..kinds) {
        // One budget covers a namespace, and allows about one job's pods.
        0 => {
            for job in cluster.jobs.iter_mut().filter(|job| job.namespace == namespace) {
                job.budget = Some(cluster.budgets.len());
            }
            cluster.budgets.push(Budget::new(pods + rng.usize(..2)));
        }
        // Victims save their work for a long time.
        1 => {
            for job in cluster.jobs.iter_mut().filter(|job| job.priority == 0) {
                job.grace = 90;
            }
        }
        // A victim's pods stay for longer than any preemptor should wait.
        2 => cluster.jobs[any].overstay = 150,
        3 => cluster.quota = Some(Quota { namespace, hard: rng.usize(1..=2 * pods), used: 0 }),
        4 | 5 => {
            let write = [Write::Suspend, Write::Resume, Write::Untrack][rng.usize(..3)];
            cluster.settings.refusal = Some(Refusal { write, until: STORM + rng.i64(0..40) });
        }
        6 => {
            let start = rng.i64(0..STORM);
            cluster.settings.outage = start..start + rng.i64(25..80);
        }
        _ => {}
    }
}
