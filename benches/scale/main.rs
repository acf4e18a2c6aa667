//! How the planner's memory and work grow with the fleet, in process.
//!
//! Each size runs in a process of its own, because an allocator keeps what it has been given.

mod crowd;
#[path = "../harness/mod.rs"]
mod harness;
#[path = "../../tests/support/mod.rs"]
mod support;

use std::{collections::BTreeMap, env, process::Command, time::Duration};

use harness::{
    median,
    objects::{EPOCH, applied, deleted, job_and_pods},
    report::{Table, time, verdict},
    timed, usage,
};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use slicekeeper::{
    model::{Change, Time},
    planner::{Planner, Policy, TICK},
    translate::{extender::Offer, index::Indexed, wire},
};
use support::{Node, Shape, Workload, nodes, tools};

const SHAPE: Shape = Shape::v5p("4x4x4");
/// Pools, each of which runs a gang, and waiting gangs. The second grows the fleet alone, which
/// tells a scan of the fleet from a pass over the queue.
const SIZES: [[usize; 2]; 3] = [[144, 100], [1440, 100], [1440, 1000]];
const NAMESPACES: usize = 10;
const ROUNDS: usize = 25;

/// The limit for what may grow with the fleet or the queue.
const LINEAR: f64 = 12.0;
/// The limit for an event as the fleet grows. It leaves room for deeper trees and colder caches.
const FLAT: f64 = 3.0;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
enum Work {
    FilterPlaced,
    FilterWaiting,
    PodStatus,
    Binding,
    Heartbeat,
    NotReady,
    NewGang,
    NewMember,
    FreedSlice,
    EmptyFleet,
    Tick,
}

impl Work {
    fn name_and_limit(self) -> (&'static str, Option<f64>) {
        match self {
            Self::FilterPlaced => ("Filter, a pod that is placed", Some(LINEAR)),
            Self::FilterWaiting => ("Filter, a pod that waits", Some(LINEAR)),
            Self::PodStatus => ("Event: a pod's status", Some(FLAT)),
            Self::Binding => ("Event: a binding", Some(FLAT)),
            Self::Heartbeat => ("Event: a node's heartbeat", Some(FLAT)),
            Self::NotReady => ("Event: a node goes NotReady", Some(FLAT)),
            Self::NewGang => ("Event: a new gang's first pod", Some(FLAT)),
            Self::NewMember => ("Event: its later pods", Some(FLAT)),
            Self::FreedSlice => ("Event: a slice is freed and given out", Some(FLAT)),
            Self::EmptyFleet => ("Event: a gang arrives in an empty fleet", Some(FLAT)),
            Self::Tick => ("The tick, once a second, in all its steps", None),
        }
    }
}

#[derive(Serialize, Deserialize)]
struct Figures {
    mebibytes: f64,
    medians: BTreeMap<Work, Duration>,
}

fn main() {
    if let Ok(size) = env::var("SIZE") {
        let [pools, waiting] = serde_json::from_str(&size).expect("[pools, waiting] in SIZE");
        return println!("{}", json!(measure(pools, waiting)));
    }
    let [base, wide, large] = SIZES.map(|size| {
        let mut child = Command::new(env::current_exe().expect("own path"));
        let output = tools::run(child.env("SIZE", json!(size).to_string())).success();
        serde_json::from_str::<Figures>(&output).expect("figures")
    });

    let sizes =
        SIZES.map(|[pools, waiting]| format!("{} hosts, {waiting} waiting", pools * SHAPE.hosts()));
    let mut table = Table::new(["", &sizes[0], &sizes[1], &sizes[2], "Target"]);
    let mut row = |name: &str,
                   values: [f64; 3],
                   show: fn(f64) -> String,
                   limits: Option<[f64; 2]>| {
        let growth = [values[1] / values[0], values[2] / values[0]];
        let grown = |at: usize| format!("{} ({:.1}x)", show(values[at + 1]), growth[at]);
        let target = limits.map(|[wide, large]| {
            format!("{wide}x and {large}x: {}", verdict(growth[0] <= wide && growth[1] <= large))
        });
        table.row([name, &show(values[0]), &grown(0), &grown(1), &target.unwrap_or_default()]);
    };
    let all = [&base, &wide, &large];
    row("Memory", all.map(|it| it.mebibytes), |it| format!("{it:.1} MiB"), Some([LINEAR; 2]));
    for work in base.medians.keys() {
        let (name, limit) = work.name_and_limit();
        let seconds = all.map(|it| it.medians[work].as_secs_f64());
        row(name, seconds, |it| time(Duration::from_secs_f64(it)), limit.map(|it| [it, LINEAR]));
    }
    table.print();
    [0, 100].into_iter().for_each(crowd::report);
}

fn measure(pools: usize, waiting: usize) -> Figures {
    let before = usage::resident();
    let mut full = Fleet::new(pools, pools + waiting);
    let mebibytes = usage::resident() - before;

    let hosts = (0..pools).flat_map(|pool| (0..SHAPE.hosts()).map(move |n| host(pool, n)));
    let offer = hosts.collect();
    (0..ROUNDS).for_each(|round| full.turn_over(round, &offer));
    let mut empty = Fleet::new(pools, 0);
    (0..ROUNDS).for_each(|round| empty.start(round));
    let samples = full.samples.into_iter().chain(empty.samples);
    Figures { mebibytes, medians: samples.map(|(work, times)| (work, median(times))).collect() }
}

fn pool_name(pool: usize) -> String {
    format!("gke-tpu-{pool:010}")
}

fn host(pool: usize, index: usize) -> String {
    format!("{}-{index}", pool_name(pool))
}

fn hosts(pool: usize) -> Vec<Node> {
    nodes::pool(&pool_name(pool), SHAPE)
}

/// Gangs are a second apart, so they are served in the order of their numbers.
fn gang(number: usize) -> (Value, Vec<Value>) {
    let job = Workload::job(&format!("job-{number}"), SHAPE)
        .namespace(&format!("team-{}", number % NAMESPACES))
        .pod_spec(&json!({ "schedulerName": "slicekeeper" }));
    job_and_pods(&job, EPOCH + Duration::from_secs(number as u64))
}

/// From the bytes of a filter call to those of the reply. Gives how many hosts pass.
fn passed(planner: &mut Planner, call: &str, now: Time) -> usize {
    let offer = Offer::parse(call.as_bytes()).expect("a valid call");
    let verdict = planner.filter(offer.worker.as_ref().expect("chips"), &offer.names(), now);
    std::hint::black_box(serde_json::to_vec(&offer.reply(&verdict)).expect("a reply"));
    verdict.passed.len()
}

struct Fleet {
    planner: Planner,
    now: Time,
    pools: usize,
    /// Running and waiting.
    gangs: usize,
    samples: BTreeMap<Work, Vec<Duration>>,
}

impl Fleet {
    /// Gang `n` runs on pool `n`. The rest wait, most for long enough to have room kept for them.
    fn new(pools: usize, gangs: usize) -> Self {
        let mut planner = Planner::new(Policy::default());
        for node in (0..pools).flat_map(hosts) {
            planner.apply(applied::<wire::Node>(&node.0));
        }
        for number in 0..gangs {
            let (job, pods) = gang(number);
            planner.apply(applied::<wire::Workload>(&job));
            for (index, mut pod) in pods.into_iter().enumerate() {
                if number < pools {
                    pod["spec"]["nodeName"] = host(number, index).into();
                    pod["status"]["phase"] = "Running".into();
                }
                planner.apply(applied::<wire::Pod>(&pod));
            }
        }
        let now = EPOCH + Duration::from_secs(gangs as u64);
        planner.tick(now);
        while planner.is_behind() {
            planner.settle(now);
        }
        planner.take_outbox();
        Self { planner, now, pools, gangs, samples: BTreeMap::new() }
    }

    /// A gang arrives, and is given a free slice.
    fn start(&mut self, number: usize) {
        let (job, pods) = gang(number);
        self.planner.apply(applied::<wire::Workload>(&job));
        self.event(Work::EmptyFleet, &pods[0], wire::Pod::applied);
        let pool = (0..SHAPE.hosts()).map(|index| host(number, index).into()).collect();
        let call = json!({ "Pod": pods[0], "NodeNames": Value::Array(pool) }).to_string();
        assert_eq!(passed(&mut self.planner, &call, self.now), 1);
    }

    /// One gang arrives, the one on `pool` ends, and the head of the queue takes its place.
    fn turn_over(&mut self, pool: usize, offer: &Value) {
        let (job, arrivals) = gang(self.gangs + pool);
        self.planner.apply(applied::<wire::Workload>(&job));
        for (index, pod) in arrivals.iter().enumerate() {
            let work = if index == 0 { Work::NewGang } else { Work::NewMember };
            self.event(work, pod, wire::Pod::applied);
        }
        assert_eq!(self.filter(Work::FilterWaiting, &arrivals[0], offer), 0);

        let (job, leavers) = gang(pool);
        self.planner.apply(deleted::<wire::Workload>(&job));
        for pod in &leavers[1..] {
            self.planner.apply(deleted::<wire::Pod>(pod));
        }
        self.planner.settle(self.now);
        self.event(Work::FreedSlice, &leavers[0], |pod: wire::Pod| pod.deleted());

        let (_, mut successors) = gang(self.pools + pool);
        // A call that offers the fleet empties the processor's caches, so the calls come first.
        for pod in &successors {
            assert_eq!(self.filter(Work::FilterPlaced, pod, offer), 1);
        }
        for (index, pod) in successors.iter_mut().enumerate() {
            pod["spec"]["nodeName"] = host(pool, index).into();
            self.event(Work::Binding, pod, wire::Pod::applied);
        }
        for pod in &mut successors {
            pod["status"]["phase"] = "Running".into();
            self.event(Work::PodStatus, pod, wire::Pod::applied);
        }

        let node = &mut hosts(pool)[0];
        self.event(Work::Heartbeat, &node.0, wire::Node::applied);
        self.event(Work::NotReady, &node.ready(false).0, wire::Node::applied);
        self.planner.apply(applied::<wire::Node>(&node.ready(true).0));
        self.now = self.now + TICK;
        self.record(Work::Tick, |planner, now| {
            planner.tick(now);
            while planner.is_behind() {
                planner.settle(now);
            }
        });
    }

    /// From the bytes of a watch event to the writes that follow from it.
    fn event<T: Indexed>(&mut self, work: Work, object: &Value, change: impl Fn(T) -> Change) {
        let text = object.to_string();
        self.record(work, |planner, now| {
            planner.apply(change(serde_json::from_str(&text).expect("a valid object")));
            planner.settle(now);
        });
    }

    fn filter(&mut self, work: Work, pod: &Value, offer: &Value) -> usize {
        let body = json!({ "Pod": pod, "NodeNames": offer }).to_string();
        self.record(work, |planner, now| passed(planner, &body, now))
    }

    fn record<T>(&mut self, work: Work, step: impl FnOnce(&mut Planner, Time) -> T) -> T {
        let ((outcome, _), took) =
            timed(|| (step(&mut self.planner, self.now), self.planner.take_outbox()));
        self.samples.entry(work).or_default().push(took);
        outcome
    }
}
