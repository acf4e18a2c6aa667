//! Backfill delays nobody past the start that was expected.
//!
//! The promise is whatever `status` would have told the first gang in the queue.

use std::collections::BTreeMap;

use slicekeeper::planner::report::Forecast;

use super::{Checker, PATIENCE};
use crate::{
    cluster::{Cluster, Gang, time},
    fleet::Hosts,
    scenario::{LAG, SLICE_TIMEOUT, STARVATION, Second},
    server,
    themes::Theme,
    wire,
};

#[derive(Default)]
pub(super) struct Watch {
    promise: Option<Promise>,
}

struct Promise {
    gang: Gang,
    /// When its pods were made. Later ones are another run's.
    created: Second,
    start: Second,
    /// The hosts that others have started on since.
    overtaken: Hosts,
}

fn expected_start(cluster: &Cluster, job: usize) -> Option<Second> {
    let forecast =
        Forecast::new(cluster.settings.policy(), server::list(cluster), time(cluster.now));
    let mut gangs = forecast.gangs();
    gangs.retain(|gang| gang.title.workload.split('/').any(|it| it == wire::job_name(job)));
    forecast.add_prospects(&mut gangs, true);
    let start = gangs.first().filter(|gang| gang.position == Some(1))?.expected_start?;
    Some((start.0 - time(0).0) / 1000)
}

impl Watch {
    pub(super) fn starting(&mut self, cluster: &mut Cluster, gang: Gang, slice: Hosts) {
        if let Some(kept) = self.promise.take_if(|promise| promise.gang == gang) {
            cluster.count("started when expected");
            if kept.overtaken & slice != 0 {
                cluster.count("backfilled");
            }
        } else if let Some(promise) = &mut self.promise {
            promise.overtaken |= slice;
        }
    }
}

impl Checker {
    pub(super) fn check_backfill(&mut self, cluster: &Cluster, waiters: &BTreeMap<Gang, Second>) {
        let (now, promise) = (cluster.now, &mut self.backfill.promise);
        promise.take_if(|it| waiters.get(&it.gang) != Some(&it.created));
        if let Some(Promise { gang, start, .. }) = promise {
            let formation = if cluster.fleet.is_dynamic { SLICE_TIMEOUT } else { 0 };
            assert!(
                now <= *start + formation + PATIENCE,
                "gang {gang:?} was expected to start by {start}s"
            );
        } else if cluster.theme == Theme::Backfill && now % 4 == 0 {
            let queued = waiters.iter().filter(|(gang, _)| !self.slices.contains_key(gang));
            let first = queued.min_by_key(|(_, created)| **created);
            let starving = first.filter(|(_, created)| *created + STARVATION + 2 * LAG <= now);
            *promise = starving.and_then(|(&gang, &created)| {
                Some(Promise {
                    gang,
                    created,
                    start: expected_start(cluster, gang.0)?,
                    overtaken: 0,
                })
            });
        }
    }
}
