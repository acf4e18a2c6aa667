//! How long runs take, going by those that have ended.

use std::time::Duration;

use ahash::HashMap;

use crate::model::{Name, Payer, Topology, Worker};

/// With fewer runs to go by, a wider set is tried first.
const ENOUGH: usize = 3;

/// In seconds, shortest first.
type Sample = Vec<u32>;

#[derive(Debug, Default)]
struct Namespace {
    by_shape: HashMap<(Option<Name>, Option<Topology>), Sample>,
    all: Sample,
}

#[derive(Debug, Default)]
pub struct Lengths {
    namespaces: HashMap<Name, Namespace>,
    all: Sample,
}

impl Lengths {
    /// From each run's namespace, shape and seconds.
    pub fn new<'a>(runs: impl Iterator<Item = (&'a Name, &'a Payer, u32)>) -> Self {
        let mut runs: Vec<_> = runs.collect();
        runs.sort_unstable_by_key(|&(.., seconds)| seconds);
        let mut lengths = Self::default();
        for (namespace, payer, seconds) in runs {
            let own = lengths.namespaces.entry(namespace.clone()).or_default();
            let topology = payer.topology.as_ref().and_then(|it| it.parse().ok());
            own.by_shape.entry((payer.accelerator.clone(), topology)).or_default().push(seconds);
            own.all.push(seconds);
            lengths.all.push(seconds);
        }
        lengths
    }

    /// A quantile of the runs that lasted longer than this pod's has: those of its namespace and
    /// shape, or else of its namespace, or else of the cluster.
    pub fn of(&self, pod: &Worker, elapsed: Duration, quantile: f64) -> Option<Duration> {
        let (own, stated) = (self.namespaces.get(&pod.namespace), &pod.demand.shape);
        let alike =
            own.and_then(|it| it.by_shape.get(&(stated.accelerator.clone(), stated.topology)));
        let longer = |sample: &'_ Sample| {
            sample.len() - sample.partition_point(|&it| u64::from(it) <= elapsed.as_secs())
        };
        let mut samples = alike.into_iter().chain(own.map(|it| &it.all)).chain([&self.all]);
        let plenty = samples.clone().find(|it| longer(it) >= ENOUGH);
        let Some(sample) = plenty.or_else(|| samples.find(|it| longer(it) > 0)) else {
            // It has outlasted them all, so it may well last as long again.
            return (!self.all.is_empty()).then(|| elapsed.mul_f64(1.0 + 2.0 * quantile));
        };
        let longer = &sample[sample.len() - longer(sample)..];
        #[expect(
            clippy::cast_possible_truncation,
            clippy::cast_precision_loss,
            clippy::cast_sign_loss,
            reason = "a fraction of a small count"
        )]
        let nth = (longer.len() as f64 * quantile) as usize;
        longer.get(nth).map(|&seconds| Duration::from_secs(seconds.into()))
    }
}
