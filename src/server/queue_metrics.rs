//! The metrics that account for each queue.

use std::{collections::BTreeSet, sync::atomic::AtomicU64, time::Duration};

use parking_lot::Mutex;
use prometheus_client::{
    metrics::{counter::Counter, family::Family, histogram::Histogram},
    registry::Registry,
};

use crate::{model::Name, planner::QueueUse};

pub(super) const WAIT_BUCKETS: [f64; 10] =
    [1.0, 5.0, 15.0, 60.0, 300.0, 900.0, 3_600.0, 14_400.0, 43_200.0, 86_400.0];

type Account = [(&'static str, String); 2];
type ChipSeconds = Family<Account, Counter<f64, AtomicU64>>;

pub(super) struct QueueMetrics {
    used: ChipSeconds,
    borrowed: ChipSeconds,
    idle: ChipSeconds,
    lost: ChipSeconds,
    waits: Family<[(&'static str, String); 1], Histogram>,
    /// The queues and accelerators that have series.
    known: Mutex<BTreeSet<(Name, Name)>>,
}

pub(super) fn account(queue: &str, accelerator: &str) -> Account {
    [("queue", queue.to_owned()), ("accelerator", accelerator.to_owned())]
}

impl QueueMetrics {
    pub(super) fn new(registry: &mut Registry) -> Self {
        let mut chip_seconds = |name: &str, help: &str| {
            let family = ChipSeconds::default();
            registry.register(format!("queue_{name}_chip_seconds"), help, family.clone());
            family
        };
        let metrics = Self {
            used: chip_seconds("used", "Chip time that a queue held"),
            borrowed: chip_seconds("borrowed", "Chip time held above the guarantee"),
            idle: chip_seconds("idle", "Chip time held without a whole gang on it"),
            lost: chip_seconds("lost", "Chip time of runs that were preempted"),
            waits: Family::new_with_constructor(|| Histogram::new(WAIT_BUCKETS)),
            known: Mutex::default(),
        };
        let help = "Time until a queue's gang got a slice";
        registry.register("queue_wait_seconds", help, metrics.waits.clone());
        metrics
    }

    pub(super) fn observe_wait(&self, queue: &str, wait: Duration) {
        self.waits.get_or_create(&[("queue", queue.to_owned())]).observe(wait.as_secs_f64());
    }

    pub(super) fn add_loss(&self, queue: &str, accelerator: &str, chip_seconds: f64) {
        self.lost.get_or_create(&account(queue, accelerator)).inc_by(chip_seconds);
    }

    /// Adds to the totals of the queues that exist, and forgets all others.
    pub(super) fn add_uses(&self, queues: &BTreeSet<Name>, uses: &[QueueUse]) {
        let families = [&self.used, &self.borrowed, &self.idle, &self.lost];
        let mut known = self.known.lock();
        for (queue, accelerator) in known.extract_if(.., |(queue, _)| !queues.contains(queue)) {
            self.waits.remove(&[("queue", queue.to_string())]);
            for family in families {
                family.remove(&account(&queue, &accelerator));
            }
        }
        for QueueUse { queue, accelerator, used, borrowed, idle } in uses {
            known.insert((queue.clone(), accelerator.clone()));
            for (family, amount) in families.into_iter().zip([*used, *borrowed, *idle, 0.0]) {
                family.get_or_create(&account(queue, accelerator)).inc_by(amount);
            }
        }
    }
}
