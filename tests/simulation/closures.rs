//! Hosts that have to be emptied: by `slicekeeper drain`, for GKE's maintenance, or by `kubectl drain`.

use fastrand::Rng;
use slicekeeper::model::names::ours;

use crate::{
    cluster::{Cluster, Object, time},
    fleet::{Hosts, each},
    scenario::{STORM, Second},
    themes::Theme,
};

/// How long a host stays closed.
const CLOSED_FOR: Second = 70;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Closure {
    pub(crate) kind: ClosureKind,
    pub(crate) since: Second,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ClosureKind {
    Drain {
        by: Second,
    },
    /// GKE has set its taint and its label.
    Maintenance,
    /// It is cordoned, and its pods' evictions are asked for.
    Eviction,
}

impl Closure {
    /// When the stop of a pod with this grace period is due.
    pub(crate) fn stop_at(self, grace: Second) -> Second {
        match self.kind {
            ClosureKind::Drain { by } => self.since.max(by - grace),
            ClosureKind::Maintenance | ClosureKind::Eviction => self.since,
        }
    }
}

/// One second of closing hosts and opening them again. Returns those that have changed.
pub(crate) fn advance(cluster: &mut Cluster, rng: &mut Rng) -> Hosts {
    if cluster.theme != Theme::Closures {
        return 0;
    }
    let (now, before) = (cluster.now, cluster.fleet.closed());
    let is_over = |it: Closure| it.since + CLOSED_FOR <= now;
    for host in each(cluster.fleet.those(|host| host.closure.is_some_and(is_over))) {
        set(cluster, host, None);
    }
    let host = rng.usize(..cluster.fleet.hosts.len());
    if now < STORM && cluster.fleet.hosts[host].closure.is_none() && rng.usize(..15) == 0 {
        let drain = ClosureKind::Drain { by: now + rng.i64(0..30) };
        let kind = [drain, ClosureKind::Maintenance, ClosureKind::Eviction][rng.usize(..3)];
        set(cluster, host, Some(Closure { kind, since: now }));
    }
    // This is what our webhook does each time that the drain tries a pod.
    let cordoned =
        cluster.fleet.those(|it| it.closure.is_some_and(|it| it.kind == ClosureKind::Eviction));
    let asked = cluster.uids(|pod| {
        pod.is_live()
            && pod.bound.is_some_and(|(host, _)| cordoned >> host & 1 == 1)
            && !pod.annotations.contains_key(ours::EVICTION_ASKED)
    });
    for uid in asked {
        cluster.edit_pod(uid, |pod| {
            pod.annotations.insert(ours::EVICTION_ASKED, time(now).to_string());
        });
    }
    before ^ cluster.fleet.closed()
}

fn set(cluster: &mut Cluster, host: usize, closure: Option<Closure>) {
    cluster.log(format!("n{host} is closed: {closure:?}"));
    cluster.fleet.hosts[host].closure = closure;
    cluster.changed.push(Object::Node(host));
}
