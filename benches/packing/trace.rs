//! Seeded traces of jobs. Most jobs are small, and most chip time goes to large ones.

use std::{f64::consts::TAU, time::Duration};

use fastrand::Rng;
use slicekeeper::replay::Run;

use crate::{
    harness::objects::{self, EPOCH},
    support::Shape,
};

/// Each topology, and its share of the jobs in percent.
pub(crate) const MIX: [(&str, usize); 9] = [
    ("2x2x1", 30),
    ("2x2x2", 20),
    ("2x2x4", 15),
    ("2x4x4", 10),
    ("4x4x4", 12),
    ("4x4x8", 6),
    ("4x8x8", 4),
    ("8x8x8", 2),
    ("8x8x16", 1),
];
/// The longest run, in medians.
const LONGEST_RUN: u32 = 24;

/// Poisson arrivals, at the rate at which these jobs ask for `load` of the hosts. Run times are
/// log-normal around `median`, with a sigma of 1, whatever the job's size.
pub(crate) fn generate(
    seed: u64,
    jobs: usize,
    hosts: usize,
    load: f64,
    median: Duration,
) -> Vec<Run> {
    let mut rng = Rng::with_seed(seed);
    let deck: Vec<_> = MIX.iter().flat_map(|&(topology, share)| [topology].repeat(share)).collect();
    let draw = |_| {
        let shape = Shape::tpu7x(deck[rng.usize(..deck.len())]);
        let normal = (2.0 * exponential(&mut rng)).sqrt() * (TAU * rng.f64()).cos();
        (shape, median.mul_f64(normal.exp()).min(median * LONGEST_RUN), exponential(&mut rng))
    };
    let draws: Vec<_> = (0..jobs).map(draw).collect();

    let work: Duration =
        draws.iter().map(|(shape, run, _)| run.mul_f64(shape.hosts() as f64)).sum();
    let mean_gap = work.div_f64(hosts as f64 * load * draws.iter().map(|it| it.2).sum::<f64>());
    let mut arrival = EPOCH;
    let job = |(shape, run, gap)| {
        arrival = arrival + mean_gap.mul_f64(gap);
        Run::new(arrival, "default".into(), objects::shape(shape), run)
    };
    draws.into_iter().map(job).collect()
}

fn exponential(rng: &mut Rng) -> f64 {
    -(1.0 - rng.f64()).ln()
}
