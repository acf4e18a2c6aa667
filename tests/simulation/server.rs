//! The real planner, with watches that lag and writes that are late or lost.

use std::{
    collections::{BTreeSet, VecDeque},
    hash::Hash,
};

use slicekeeper::{
    model::{Change, names::ours},
    planner::{Action, Overrun, Planner, PodAction, WorkloadAction},
    translate::wire::format_time,
};

use crate::{
    autoscaler,
    checker::Checker,
    cluster::{Cluster, Object, Phase, Pod, time},
    fleet::each,
    gke, jobs, record,
    scenario::{LAG, Second},
    wire, workloads,
};

pub(crate) const WATCHES: usize = 8;
/// How long the real writer lets the watch take to show a write before it sends it again.
const ECHO: Second = 5;

pub(crate) struct Server {
    pub(crate) planner: Planner,
    /// Events keep their order within one watch, and have none across watches.
    watches: [VecDeque<(Second, Object, Change)>; WATCHES],
    /// The last event of each watch, which may come again.
    last: [Option<Change>; WATCHES],
    /// The writes under way, and when each was last asked for.
    pub(crate) writes: Vec<(Second, Action)>,
    /// The Slices and requests that were created, and when.
    created: Vec<(Second, Action)>,
}

fn watch_of(object: &Object) -> usize {
    match object {
        Object::Node(_) => 0,
        Object::Pod(_) | Object::Filler(_) => 1,
        Object::Job(_) => 2,
        Object::Slice(_) => 3,
        Object::Budget(_) => 4,
        Object::VolumeClaim(_) => 5,
        Object::JobSet(_) => 6,
        Object::Request(..) => 7,
    }
}

/// Everything that exists.
fn objects(cluster: &Cluster) -> impl Iterator<Item = Object> {
    let jobs = cluster.active.keys().copied().flat_map(Object::of_job);
    each(cluster.fleet.those(|host| host.registered.is_some()))
        .map(Object::Node)
        .chain(cluster.pods.keys().copied().map(Object::Pod))
        .chain(cluster.fillers.keys().copied().map(Object::Filler))
        .chain(cluster.slices.keys().cloned().map(Object::Slice))
        .chain(cluster.requests.iter().map(|(name, it)| Object::Request(it.job, name.clone())))
        .chain(jobs)
}

/// What anyone finds who lists the cluster now.
pub(crate) fn list(cluster: &Cluster) -> impl Iterator<Item = Change> {
    [Change::SliceApi(cluster.fleet.is_dynamic), Change::RequestApi(true)]
        .into_iter()
        .chain(objects(cluster).map(|object| wire::change(cluster, &object)))
        .chain(wire::reservation(cluster))
        .chain(wire::queues(cluster))
}

impl Server {
    /// A new process, which knows only what it lists.
    pub(crate) fn start(cluster: &mut Cluster) -> Self {
        let mut planner = Planner::new(cluster.settings.policy());
        list(cluster).for_each(|change| planner.apply(change));
        cluster.changed.clear();
        let mut server = Self {
            planner,
            watches: Default::default(),
            last: Default::default(),
            writes: Vec::new(),
            created: Vec::new(),
        };
        server.tick(cluster);
        server
    }

    pub(crate) fn tick(&mut self, cluster: &mut Cluster) {
        self.planner.tick(time(cluster.now));
        self.collect(cluster);
    }

    pub(crate) fn settle(&mut self, cluster: &mut Cluster) {
        self.planner.settle(time(cluster.now));
        self.collect(cluster);
    }

    /// Queues an event for each change to the cluster.
    pub(crate) fn observe(&mut self, cluster: &mut Cluster) {
        for object in std::mem::take(&mut cluster.changed) {
            let change = wire::change(cluster, &object);
            self.watches[watch_of(&object)].push_back((cluster.now, object, change));
        }
    }

    pub(crate) fn backlog(&self) -> usize {
        self.watches.iter().map(VecDeque::len).sum()
    }

    /// Delivers up to `count` events of one watch that happened at or before `by`.
    pub(crate) fn deliver(
        &mut self,
        cluster: &mut Cluster,
        watch: usize,
        count: usize,
        by: Second,
    ) {
        let due = self.watches[watch].iter().take(count).take_while(|(at, ..)| *at <= by).count();
        for (_, _, change) in self.watches[watch].drain(..due) {
            self.last[watch] = Some(change.clone());
            self.planner.apply(change);
        }
        if due > 0 {
            self.settle(cluster);
        }
    }

    pub(crate) fn repeat(&mut self, cluster: &mut Cluster, watch: usize) {
        if let Some(change) = self.last[watch].clone() {
            self.planner.apply(change);
            self.settle(cluster);
        }
    }

    /// Drops a watch's events, and gives the present state of everything in their place.
    pub(crate) fn relist(&mut self, cluster: &mut Cluster, watch: usize) {
        let missed = self.watches[watch].drain(..).map(|(_, object, _)| object);
        let listed: BTreeSet<_> =
            missed.chain(objects(cluster).filter(|object| watch_of(object) == watch)).collect();
        for object in &listed {
            self.planner.apply(wire::change(cluster, object));
        }
        self.last[watch] = None;
        self.tick(cluster);
    }

    /// Makes a write arrive. Any may arrive twice, except that nothing is created again at once.
    pub(crate) fn send(&mut self, cluster: &mut Cluster, checker: &mut Checker, action: Action) {
        if matches!(action, Action::CreateSlice { .. } | Action::CreateRequest { .. }) {
            self.created.push((cluster.now, action.clone()));
        }
        perform(cluster, checker, action);
    }

    /// Takes the planner's output. A newer write to an object replaces one of its kind that waits.
    pub(crate) fn collect(&mut self, cluster: &mut Cluster) {
        self.planner.check();
        let outbox = self.planner.take_outbox();
        for notice in outbox.notices {
            cluster.log(format!(
                "pod {} is told {:?}: {}",
                notice.pod.uid, notice.reason, notice.message
            ));
        }
        for notice in outbox.workload_notices {
            let name = notice.workload.name;
            cluster.log(format!("{name} is told {:?}: {}", notice.reason, notice.message));
        }
        self.created.retain(|(at, _)| cluster.now < at + ECHO);
        let is_due = |action: &Action| {
            !matches!(
                action,
                Action::ReportUsage { .. }
                    | Action::ReportStanding { .. }
                    | Action::CopyReservations { .. }
                    | Action::RecordUse { .. }
            ) && self.created.iter().all(|(_, created)| created != action)
        };
        for action in outbox.actions.into_iter().filter(is_due) {
            // As text, since the derived hash changes whenever a variant is added.
            format!("{} {action:?}", cluster.now).hash(&mut cluster.digest);
            match &action {
                Action::Pod(pod, PodAction::Evict) => {
                    cluster.condemned.push(pod.uid.parse().expect("a UID"));
                }
                Action::Workload { workload, action: WorkloadAction::Suspend(_), .. } => {
                    cluster.to_suspend.push(wire::job_number(&workload.name));
                }
                _ => {}
            }
            let same =
                self.writes.iter_mut().find(|(_, queued)| match (queued, &action) {
                    (Action::Pod(a, first), Action::Pod(b, second)) => {
                        a.uid == b.uid
                            && std::mem::discriminant(first) == std::mem::discriminant(second)
                    }
                    (
                        Action::Workload { workload: a, .. },
                        Action::Workload { workload: b, .. },
                    ) => a == b,
                    (Action::MarkHost { host: a, .. }, Action::MarkHost { host: b, .. })
                    | (Action::Protect { host: a, .. }, Action::Protect { host: b, .. })
                    | (
                        Action::CreateRequest { name: a, .. },
                        Action::CreateRequest { name: b, .. },
                    ) => a == b,
                    (queued, action) => queued == action,
                });
            match same {
                Some((_, queued)) => *queued = action,
                None => self.writes.push((cluster.now, action)),
            }
        }
    }
}

/// Does to the cluster what the API server would.
fn perform(cluster: &mut Cluster, checker: &mut Checker, action: Action) {
    match action {
        Action::Pod(pod, action) => {
            let uid = pod.uid.parse().expect("a UID");
            if cluster.pods.contains_key(&uid) {
                cluster.log(format!("pod {uid}: {action:?}"));
                perform_on_pod(cluster, checker, uid, action);
            }
        }
        Action::CreateSlice { name, shape, partitions, gang } => {
            cluster.log(format!("Slice {name} is asked for on {partitions:?}"));
            let partitions = partitions.iter().map(ToString::to_string).collect();
            gke::create(
                cluster,
                &name,
                &shape.topology.to_string(),
                partitions,
                Some(gang.to_string()),
            );
        }
        Action::DeleteSlice { name, uid } => {
            cluster.log(format!("Slice {name} is deleted"));
            gke::delete(cluster, &name, &uid);
        }
        Action::Workload { workload, version, action } => {
            workloads::perform(
                cluster,
                checker,
                wire::job_number(&workload.name),
                &version,
                action,
            );
        }
        Action::CreateRequest { name, spec } => autoscaler::create(cluster, checker, &name, &spec),
        Action::DeleteRequest { name, uid, .. } => autoscaler::delete(cluster, &name, &uid),
        Action::MarkHost { host, .. } | Action::Protect { host, .. }
            if cluster.fleet.hosts[wire::node_number(&host)].registered.is_none() => {}
        Action::Protect { host, is_on } => {
            let host = wire::node_number(&host);
            cluster.log(format!("n{host} is protected: {is_on}"));
            cluster.fleet.hosts[host].is_protected = is_on;
            cluster.changed.push(Object::Node(host));
        }
        Action::MarkHost { host, record } => {
            let host = wire::node_number(&host);
            cluster.log(format!("n{host} is marked {record:?}"));
            cluster.fleet.hosts[host].kept_for = record.map(|text| text.to_string());
            cluster.changed.push(Object::Node(host));
        }
        Action::ReportUsage { .. }
        | Action::ReportStanding { .. }
        | Action::CopyReservations { .. }
        | Action::RecordUse { .. } => {}
    }
}

/// The Eviction API. A budget covers only the pods that run.
fn evict(cluster: &mut Cluster, checker: &mut Checker, uid: usize) {
    let Pod { gang: (job, _), phase, .. } = cluster.pods[&uid];
    let budget = cluster.active.get(&job).copied().flatten().filter(|_| phase == Phase::Running);
    if budget == Some(0) {
        cluster.log(format!("pod {uid} is saved by its budget"));
        cluster.count("eviction refused");
        return checker.eviction_refused(cluster, uid);
    }
    checker.evicting(cluster, uid);
    if let Some(allowed) = budget {
        cluster.set_budget(job, allowed - 1);
    }
    cluster.delete_pod(uid);
}

fn perform_on_pod(cluster: &mut Cluster, checker: &mut Checker, uid: usize, action: PodAction) {
    let pod = cluster.pods[&uid].clone();
    let annotate = |cluster: &mut Cluster, key, value: Option<String>| {
        cluster.edit_pod(uid, |pod| match value {
            Some(value) => drop(pod.annotations.insert(key, value)),
            None => drop(pod.annotations.remove(key)),
        });
    };
    match action {
        PodAction::Wake(opening) => annotate(cluster, ours::WAKE, Some(opening.0.to_string())),
        PodAction::Record(record) => {
            let holds = record.as_ref().map(|text| record::read(cluster, pod.gang, text));
            cluster.pods.entry(uid).and_modify(|pod| pod.holds = holds.unwrap_or_default());
            annotate(cluster, ours::HOLD, record.map(|text| text.to_string()));
        }
        PodAction::Pin { host, .. } if pod.gated => {
            let pin = (wire::node_number(&host), cluster.now);
            cluster.edit_pod(uid, |pod| (pod.gated, pod.pin) = (false, Some(pin)));
            annotate(cluster, ours::PIN, Some(host.to_string()));
        }
        PodAction::Scout if pod.gated => {
            let shape = cluster.jobs[pod.gang.0].shape;
            let known = cluster
                .fleet
                .those(|host| host.registered.is_some_and(|at| at + 4 * LAG < cluster.now));
            assert!(
                cluster.fleet.sites(shape).all(|site| site & known == 0),
                "a scout was sent though {shape:?} exists"
            );
            cluster.edit_pod(uid, |pod| (pod.gated, pod.is_scout) = (false, true));
            annotate(cluster, ours::PIN, Some(String::new()));
        }
        PodAction::Evict if pod.is_live() => evict(cluster, checker, uid),
        PodAction::Limit { deadline, after } => {
            let after = i64::try_from(after.as_secs()).expect("a short limit");
            // The API server refuses this. A late view can take a restart's old pods for new ones.
            if pod.active_deadline.is_some_and(|own| own < after) {
                return assert!(!pod.is_live(), "a deadline was loosened");
            }
            cluster.edit_pod(uid, |pod| pod.active_deadline = Some(after));
            annotate(cluster, ours::DEADLINE, Some(format_time(deadline)));
        }
        PodAction::Fail(limit) => {
            checker.failing(cluster, &pod, limit);
            cluster.count(if limit == Overrun::MaxWait {
                "max-wait passed"
            } else {
                "retry came after max-run"
            });
            jobs::end(cluster, pod.gang.0, "fails");
        }
        PodAction::Untrack { .. }
        | PodAction::Track
        | PodAction::Delete { .. }
        | PodAction::Unlink => {
            panic!("no pod here needs {action:?}")
        }
        PodAction::Cost(_) => panic!("pod {uid} is no ReplicaSet's"),
        PodAction::Nominate(_) => panic!("pod {uid} is in too small a fleet to be nominated"),
        PodAction::Unmark => panic!("pod {uid} has no marks but ours"),
        PodAction::Ungate => panic!("pod {uid} was let go without a slice"),
        PodAction::Pin { .. } | PodAction::Scout | PodAction::Evict => {}
    }
}
