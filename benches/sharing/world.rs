//! Plays a trace against the real planner. Pods bind and terminate at once.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, VecDeque},
    sync::Arc,
    time::Duration,
};

use serde::Deserialize;
use serde_json::{Value, json};
use slicekeeper::{
    model::{AnyPod, Change, Name, Phase, Place, Route, Time, Worker, names::ours},
    planner::{Action, Planner, PodAction, Policy, report::Forecast},
    translate::{index::Indexed, queue, wire, workload},
};

use crate::{
    harness::objects::{EPOCH, applied, job_and_pods},
    support::{Shape, Workload, nodes},
    trace::{POOL, TOPOLOGIES, Trace},
};

/// Arrivals and ends are shown to the planner in batches, this many seconds apart.
pub(crate) const STEP: u64 = 5;
const TICK: u64 = 60;
const FORECAST: u64 = 900;
/// The oldest waiting jobs of one team and shape that the planner sees. Alike jobs start in order, so
/// this hides only some chances to backfill, and spares each pass thousands of entries.
const SHOWN: usize = 16;

pub(crate) struct SetUp {
    pub(crate) pools: u64,
    pub(crate) queues: Vec<Value>,
    /// Whether every job states a `max-run` of twice its length.
    pub(crate) has_limits: bool,
}

#[derive(Default)]
pub(crate) struct Outcome {
    /// When each job began the run that completed.
    pub(crate) starts: Vec<u64>,
    pub(crate) preemptions: usize,
    /// The chip-seconds of runs that were preempted.
    pub(crate) lost: u64,
    /// The waiting jobs whose expected start was asked for.
    pub(crate) asked: usize,
    /// For each that was given a time, the seconds by which it started later.
    pub(crate) errors: Vec<i64>,
}

/// The waiting jobs of one team and shape.
#[derive(Default)]
struct Line {
    shown: usize,
    hidden: VecDeque<usize>,
}

struct World<'a> {
    trace: &'a Trace,
    has_limits: bool,
    planner: Planner,
    now: u64,
    /// The hosts and queues, by name.
    fixtures: BTreeMap<Name, Change>,
    templates: HashMap<&'static str, Vec<Worker>>,
    lines: BTreeMap<(usize, &'static str), Line>,
    /// By job.
    pods: BTreeMap<usize, Vec<Arc<Worker>>>,
    ends: BTreeSet<(u64, usize)>,
    expected: HashMap<usize, Vec<Time>>,
    runs: usize,
    outcome: Outcome,
}

fn time(second: u64) -> Time {
    EPOCH + Duration::from_secs(second)
}

fn policy() -> Policy {
    Policy { step_effort: usize::MAX, ..Policy::default() }
}

pub(crate) fn replay(trace: &Trace, set_up: &SetUp) -> Outcome {
    let mut world = World::new(trace, set_up);
    let mut arrivals = trace.jobs.iter().enumerate().peekable();
    while arrivals.peek().is_some() || !world.pods.is_empty() {
        world.now += STEP;
        assert!(world.now < 100 * trace.end(), "{} jobs never end", world.pods.len());
        let ended: Vec<_> = world.ends.extract_if(..=(world.now, usize::MAX), |_| true).collect();
        for (_, job) in ended {
            world.remove(job);
        }
        while let Some((job, _)) = arrivals.next_if(|(_, job)| job.arrival <= world.now) {
            world.line(job).hidden.push_back(job);
        }
        world.show_more();
        if world.now.is_multiple_of(TICK) {
            world.planner.tick(time(world.now));
        }
        world.settle();
        if set_up.has_limits && world.now.is_multiple_of(FORECAST) && world.now <= trace.end() {
            world.forecast();
        }
    }
    world.outcome
}

fn template(topology: &'static str) -> Vec<Worker> {
    let spec =
        json!({ "schedulingGates": [{ "name": ours::GATE }], "terminationGracePeriodSeconds": 0 });
    let job = Workload::job("job", Shape::v6e(topology)).inside(POOL.topology).pod_spec(&spec);
    let read = |pod| workload::worker(&wire::Pod::deserialize(pod).ok()?);
    job_and_pods(&job, EPOCH).1.iter().filter_map(read).collect()
}

impl<'a> World<'a> {
    fn new(trace: &'a Trace, SetUp { pools, queues, has_limits }: &SetUp) -> Self {
        let pool =
            |number| nodes::sub_sliced_pool(&format!("pool{number}"), POOL, &TOPOLOGIES[..5]);
        let name =
            |object: &Value| Name::from(object["metadata"]["name"].as_str().expect("a name"));
        let hosts =
            (0..*pools).flat_map(pool).map(|node| (name(&node.0), applied::<wire::Node>(&node.0)));
        let queues = queues.iter().map(|queue| {
            let watched: queue::Watched =
                serde_json::from_str(&queue.to_string()).expect("a queue");
            (name(queue), watched.applied())
        });
        let (fixtures, mut planner): (BTreeMap<_, _>, _) =
            (hosts.chain(queues).collect(), Planner::new(policy()));
        fixtures.values().cloned().for_each(|change| planner.apply(change));
        Self {
            trace,
            has_limits: *has_limits,
            planner,
            now: 0,
            fixtures,
            templates: TOPOLOGIES.into_iter().map(|it| (it, template(it))).collect(),
            lines: BTreeMap::new(),
            pods: BTreeMap::new(),
            ends: BTreeSet::new(),
            expected: HashMap::new(),
            runs: 0,
            outcome: Outcome { starts: vec![0; trace.jobs.len()], ..Outcome::default() },
        }
    }

    fn line(&mut self, job: usize) -> &mut Line {
        let job = &self.trace.jobs[job];
        self.lines.entry((job.team, job.shape.topology)).or_default()
    }

    fn show_more(&mut self) {
        let mut next = Vec::new();
        for Line { shown, hidden } in self.lines.values_mut() {
            next.extend(hidden.drain(..SHOWN.saturating_sub(*shown).min(hidden.len())));
        }
        for job in next {
            self.submit(job);
        }
    }

    /// A job that was preempted keeps its age, as a requeued one does.
    fn submit(&mut self, number: usize) {
        self.line(number).shown += 1;
        let job = &self.trace.jobs[number];
        self.runs += 1;
        let group = Name::from(format!("{number}/{}", self.runs));
        let pod = |(index, template): (usize, &Worker)| {
            let mut pod = Worker { created: time(job.arrival), ..template.clone() };
            // The template's unit would make one workload of all jobs, and none could be preempted.
            (pod.origin.group, pod.origin.unit) = (group.clone(), None);
            pod.demand.max_run =
                self.has_limits.then(|| Duration::from_secs(2 * job.run.max(STEP)));
            let common = Arc::make_mut(&mut pod.pod);
            common.uid = format!("{group}/{index}").into();
            common.namespace = self.trace.teams[job.team].as_str().into();
            Arc::new(pod)
        };
        let pods: Vec<_> = self.templates[job.shape.topology].iter().enumerate().map(pod).collect();
        for pod in &pods {
            self.planner.apply(change(pod));
        }
        self.pods.insert(number, pods);
    }

    fn remove(&mut self, job: usize) {
        for pod in self.pods.remove(&job).into_iter().flatten() {
            self.planner.apply(Change::Pod(pod.uid.clone(), None));
        }
    }

    fn settle(&mut self) {
        loop {
            self.show_more();
            self.planner.settle(time(self.now));
            let mut actions = self.planner.take_outbox().actions;
            actions.retain(|action| !matches!(action, Action::ReportStanding { .. }));
            if actions.is_empty() {
                return;
            }
            for action in actions {
                self.carry_out(action);
            }
        }
    }

    fn carry_out(&mut self, action: Action) {
        match action {
            Action::Pod(pod, action) => self.change_pod(&pod.uid, action),
            Action::RecordUse { host, record } => {
                if let Some(Change::Host(_, Some(host))) = self.fixtures.get_mut(&host) {
                    host.recent_use = record;
                }
                self.planner.apply(self.fixtures[&host].clone());
            }
            other => panic!("nothing in a trace calls for {other:?}"),
        }
    }

    fn change_pod(&mut self, uid: &Name, action: PodAction) {
        let [job, _, index] = numbers(uid);
        let pod = self.pods.get_mut(&job).map(|pods| &mut pods[index]);
        let Some(pod) = pod.filter(|pod| pod.uid == *uid) else { return };
        let (worker, mut has_started) = (Arc::make_mut(pod), false);
        match action {
            PodAction::Pin { host, .. } => {
                has_started = index == 0 && !worker.is_bound();
                (worker.route, worker.bound_at) = (Route::Pinned, Some(time(self.now)));
                let common = Arc::make_mut(&mut worker.pod);
                (common.place, common.phase) = (Place::Bound(host), Phase::Running);
            }
            PodAction::Record(record) => worker.marks.hold = record,
            PodAction::Limit { deadline, .. } => worker.marks.deadline = Some(deadline),
            PodAction::Evict => return self.preempt(job),
            other => panic!("nothing in a trace calls for {other:?}"),
        }
        self.planner.apply(change(pod));
        if has_started {
            self.start(job);
        }
    }

    fn start(&mut self, job: usize) {
        self.line(job).shown -= 1;
        self.outcome.starts[job] = self.now;
        self.ends.insert((self.now + self.trace.jobs[job].run, job));
        let expected = self.expected.remove(&job).into_iter().flatten();
        self.outcome.errors.extend(expected.map(|it| (time(self.now).0 - it.0) / 1000));
    }

    /// It starts again from zero.
    fn preempt(&mut self, number: usize) {
        let (job, start) = (&self.trace.jobs[number], self.outcome.starts[number]);
        assert!(self.ends.remove(&(start + job.run, number)), "job {number} was not running");
        self.outcome.preemptions += 1;
        self.outcome.lost += job.chips() * (self.now - start);
        self.remove(number);
        self.submit(number);
    }

    /// Notes what `status` would tell every waiting job now.
    fn forecast(&mut self) {
        let cluster =
            self.fixtures.values().cloned().chain(self.pods.values().flatten().map(change));
        let forecast = Forecast::new(policy(), cluster, time(self.now));
        let mut gangs = forecast.gangs();
        gangs.retain(|gang| gang.lead.is_waiting());
        forecast.add_prospects(&mut gangs, true);
        self.outcome.asked += gangs.len();
        for gang in gangs {
            self.expected
                .entry(numbers(&gang.lead.uid)[0])
                .or_default()
                .extend(gang.expected_start);
        }
    }
}

fn change(pod: &Arc<Worker>) -> Change {
    Change::Pod(pod.uid.clone(), Some(AnyPod::Worker(pod.clone())))
}

/// A pod's UID gives its job, its run and its index.
fn numbers(uid: &str) -> [usize; 3] {
    let numbers: Vec<_> = uid.split('/').flat_map(str::parse).collect();
    numbers.try_into().expect("a pod's UID")
}
