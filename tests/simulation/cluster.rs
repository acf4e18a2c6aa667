//! The truth: what the model's API server holds.

use std::collections::BTreeMap;

use fastrand::Rng;
use slicekeeper::model::Time;

use crate::{
    fleet::{Fleet, Hosts, Shape},
    scenario::{Job, Mode, Reservation, Second},
};

/// A job, and one of its gangs.
pub(crate) type Gang = (usize, usize);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Phase {
    Pending,
    Running,
    Succeeded,
    Failed,
}

#[derive(Clone, Debug)]
pub(crate) struct Pod {
    pub(crate) gang: Gang,
    /// Its place in its gang.
    pub(crate) rank: usize,
    pub(crate) created: Second,
    pub(crate) phase: Phase,
    pub(crate) gated: bool,
    pub(crate) pin: Option<usize>,
    /// Its host, and since when.
    pub(crate) bound: Option<(usize, Second)>,
    pub(crate) gone_by: Option<Second>,
    pub(crate) unschedulable: bool,
    pub(crate) active_deadline: Option<Second>,
    pub(crate) annotations: BTreeMap<&'static str, String>,
}

impl Pod {
    pub(crate) fn is_finished(&self) -> bool {
        matches!(self.phase, Phase::Succeeded | Phase::Failed)
    }

    pub(crate) fn is_live(&self) -> bool {
        !self.is_finished() && self.gone_by.is_none()
    }

    /// The host that it is bound or pinned to, until it finishes.
    pub(crate) fn host(&self) -> Option<usize> {
        self.bound.map(|(host, _)| host).or(self.pin).filter(|_| !self.is_finished())
    }

    pub(crate) fn is_waiting(&self) -> bool {
        self.is_live() && self.host().is_none()
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Slice {
    pub(crate) uid: usize,
    pub(crate) shape: Shape,
    pub(crate) hosts: Hosts,
    pub(crate) partitions: Vec<String>,
    /// The gang's key, on a Slice of ours.
    pub(crate) formed_for: Option<String>,
    pub(crate) created: Second,
    pub(crate) reason: &'static str,
    pub(crate) deleting: bool,
}

/// Names an object that has changed.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Object {
    Node(usize),
    Pod(usize),
    Job(usize),
    Slice(String),
    Budget(usize),
}

pub(crate) struct Cluster {
    pub(crate) mode: Mode,
    pub(crate) now: Second,
    pub(crate) fleet: Fleet,
    pub(crate) jobs: Vec<Job>,
    /// The jobs that have arrived and not ended, with the evictions that each budget still allows.
    pub(crate) active: BTreeMap<usize, Option<usize>>,
    pub(crate) pods: BTreeMap<usize, Pod>,
    pub(crate) slices: BTreeMap<String, Slice>,
    pub(crate) reservation: Option<Reservation>,
    /// What has changed since the watches last looked.
    pub(crate) changed: Vec<Object>,
    pub(crate) journal: Vec<String>,
    pub(crate) tally: BTreeMap<&'static str, usize>,
    verbose: bool,
    uids: usize,
}

/// The instant of a simulated second.
pub(crate) fn time(second: Second) -> Time {
    Time((1_800_000_000 + second) * 1000)
}

impl Cluster {
    pub(crate) fn random(rng: &mut Rng, mode: Mode, verbose: bool) -> Self {
        let fleet = Fleet::random(rng);
        let jobs: Vec<_> = (0..rng.usize(3..=9)).map(|_| Job::random(rng, &fleet)).collect();
        let reservation = Reservation::random(rng, &fleet);
        if verbose {
            let pools: Vec<_> = fleet.hosts.iter().map(|host| (host.pool, host.block)).collect();
            println!("each host's pool and block: {pools:?}\n{reservation:?}");
            jobs.iter().enumerate().for_each(|(number, job)| println!("job{number}: {job:?}"));
        }
        Self {
            mode,
            now: 0,
            fleet,
            jobs,
            active: BTreeMap::new(),
            pods: BTreeMap::new(),
            slices: BTreeMap::new(),
            reservation,
            changed: Vec::new(),
            journal: Vec::new(),
            tally: BTreeMap::new(),
            verbose,
            uids: 0,
        }
    }

    pub(crate) fn log(&mut self, line: String) {
        if self.verbose {
            println!("{:>4}s {line}", self.now);
        }
        self.journal.push(line);
    }

    pub(crate) fn count(&mut self, what: &'static str) {
        *self.tally.entry(what).or_default() += 1;
    }

    pub(crate) fn new_uid(&mut self) -> usize {
        self.uids += 1;
        self.uids
    }

    pub(crate) fn edit_pod(&mut self, uid: usize, edit: impl FnOnce(&mut Pod)) {
        edit(self.pods.get_mut(&uid).expect("the pod exists"));
        self.changed.push(Object::Pod(uid));
    }

    /// Only a pod that runs gets a grace period.
    pub(crate) fn delete_pod(&mut self, uid: usize) {
        let pod = &self.pods[&uid];
        if pod.bound.is_some() && !pod.is_finished() {
            let gone_by = self.now + self.jobs[pod.gang.0].grace;
            self.edit_pod(uid, |pod| pod.gone_by = pod.gone_by.or(Some(gone_by)));
        } else {
            self.remove_pod(uid);
        }
    }

    pub(crate) fn remove_pod(&mut self, uid: usize) {
        self.pods.remove(&uid);
        self.changed.push(Object::Pod(uid));
    }

    pub(crate) fn uids(&self, test: impl Fn(&Pod) -> bool) -> Vec<usize> {
        self.pods.iter().filter(|(_, pod)| test(pod)).map(|(uid, _)| *uid).collect()
    }

    /// The hosts that pods are bound or pinned to.
    pub(crate) fn occupied(&self) -> Hosts {
        self.pods.values().filter_map(Pod::host).fold(0, |hosts, host| hosts | 1 << host)
    }

    /// The slice that a pod of this shape would be part of on a host, if it is wired for one.
    pub(crate) fn slice_at(&self, host: usize, shape: Shape) -> Option<Hosts> {
        if !self.fleet.is_dynamic {
            return self.fleet.sites(shape).find(|site| site >> host & 1 == 1);
        }
        let covers = |slice: &&Slice| slice.hosts >> host & 1 == 1 && slice.shape == shape;
        self.slices.values().find(covers).map(|slice| slice.hosts)
    }
}
