//! Replays a trace of host faults on the real planner, and counts the jobs that they interrupt.
//!
//! The trace has the columns `day`, `host` and `event`, which is `fault_start` or `fault_end`.

mod harness;
#[path = "../tests/support/mod.rs"]
mod support;

use std::{
    collections::{BTreeMap, HashMap},
    fs,
    sync::Arc,
    time::Duration,
};

use fastrand::Rng;
use harness::{
    objects::{EPOCH, applied, job_and_pods},
    report::Table,
    setting,
};
use serde::Deserialize;
use serde_json::json;
use slicekeeper::{
    model::{AnyPod, Change, Name, Phase, Place, Route, Time, Worker, parse_duration},
    planner::{Action, Planner, PodAction, Policy},
    translate::{wire, workload},
};
use support::{Node, Shape, Workload, nodes};

const SHAPE: Shape = Shape::v6e("4x4");
const POOLS: u32 = 100;
const DAY: Duration = Duration::from_hours(24);
const MEMORIES: [&str; 6] = ["0", "6h", "1d", "3d", "7d", "30d"];
/// Faults take a part of the slices, so much more would make the queue grow without end.
const LOADS: [f64; 2] = [0.5, 0.75];

#[derive(Clone, Copy)]
enum Event {
    Fault { host: usize, begins: bool },
    Arrival(Duration),
    End(usize),
}

fn main() {
    let path: String = setting("TRACE", String::new());
    let trace = fs::read_to_string(&path)
        .unwrap_or_else(|error| panic!("TRACE={path}: {error}; name a trace of host faults"));
    let faults: Vec<_> = trace.lines().skip(1).map(fault).collect();
    let seeds: u32 = setting("SEEDS", 3);

    let headings = LOADS.map(|load| format!("Interrupted at {:.0}% load", load * 100.0));
    let mut table = Table::new(["Memory", &headings[0], &headings[1]]);
    for memory in MEMORIES {
        let fault_memory = parse_duration(memory).expect("a duration");
        let [light, heavy] = LOADS.map(|load| {
            let policy = Policy { fault_memory, ..Policy::default() };
            let runs = (0..seeds).map(|seed| Replay::new(policy.clone()).run(&faults, load, seed));
            format!("{:.0}", f64::from(runs.sum::<u32>()) / f64::from(seeds))
        });
        table.row([memory, &light, &heavy]);
    }
    table.print();
}

fn fault(line: &str) -> (Time, Event) {
    let read = || {
        let [day, host, event] = *line.split_whitespace().collect::<Vec<_>>() else { return None };
        let host = host.parse().ok().filter(|&host| host < POOLS as usize * SHAPE.hosts())?;
        let at = EPOCH
            + Duration::try_from_secs_f64(day.parse::<f64>().ok()? * DAY.as_secs_f64()).ok()?;
        Some((at, Event::Fault { host, begins: event == "fault_start" }))
    };
    read().unwrap_or_else(|| panic!("{line:?} is not a day, a host below 400 and an event"))
}

struct Replay {
    planner: Planner,
    now: Time,
    /// By time, then by a serial number.
    events: BTreeMap<(Time, usize), Event>,
    serial: usize,
    hosts: Vec<Node>,
    /// The faults that each host has, since they overlap.
    faults: HashMap<usize, u32>,
    templates: Vec<Worker>,
    /// By number: what is left of a job's length, and its pods.
    jobs: HashMap<usize, (Duration, Vec<Arc<Worker>>)>,
    /// By host: the job on it, and when that ends.
    running: HashMap<Name, (usize, Time)>,
}

impl Replay {
    fn new(policy: Policy) -> Self {
        let mut hosts = nodes::pools("pool", POOLS as usize, SHAPE);
        let mut planner = Planner::new(policy);
        for host in &mut hosts {
            host.patch(&json!({ "metadata": { "creationTimestamp": wire::format_time(EPOCH) } }));
            host.patch(&readiness(true, EPOCH));
            planner.apply(applied::<wire::Node>(&host.0));
        }
        let gate = json!({ "schedulingGates": [{ "name": "slicekeeper.io/placement" }] });
        let (_, pods) = job_and_pods(&Workload::job("job", SHAPE).pod_spec(&gate), EPOCH);
        let read = |pod| workload::worker(&wire::Pod::deserialize(pod).ok()?);
        let templates = pods.iter().filter_map(read).collect();
        let (events, faults, jobs, running) = Default::default();
        Self { planner, now: EPOCH, events, serial: 0, hosts, faults, templates, jobs, running }
    }

    fn expect(&mut self, at: Time, event: Event) {
        self.serial += 1;
        self.events.insert((at, self.serial), event);
    }

    /// Jobs of one slice arrive at random, and run for a day on average.
    fn run(mut self, faults: &[(Time, Event)], load: f64, seed: u32) -> u32 {
        let mut rng = Rng::with_seed(seed.into());
        // The trace's numbering says nothing about wiring.
        rng.shuffle(&mut self.hosts);
        let mut exponential = |mean: Duration| mean.mul_f64(-(1.0 - rng.f64()).ln());
        let (mut at, last) = (EPOCH, faults.iter().map(|(at, _)| *at).max().unwrap_or(EPOCH));
        while at < last {
            at = at + exponential(DAY.div_f64(load * f64::from(POOLS)));
            self.expect(at, Event::Arrival(exponential(DAY)));
        }
        for &(at, event) in faults {
            self.expect(at, event);
        }

        let mut interrupted = 0;
        while let Some(((now, _), event)) = self.events.pop_first() {
            self.now = now;
            match event {
                Event::Arrival(length) => self.submit(length),
                Event::End(job) => self.remove(job),
                Event::Fault { host, begins } => interrupted += u32::from(self.fault(host, begins)),
            }
            self.start_jobs();
        }
        interrupted
    }

    /// True if it interrupts a job, which then queues again for the rest of its length.
    fn fault(&mut self, host: usize, begins: bool) -> bool {
        let faults = self.faults.entry(host).or_default();
        *faults = if begins { *faults + 1 } else { faults.saturating_sub(1) };
        let node = &self.hosts[host].patch(&readiness(*faults == 0, self.now)).0;
        self.planner.apply(applied::<wire::Node>(node));
        let name = node["metadata"]["name"].as_str().expect("a name");
        let Some(&(job, ends)) = self.running.get(name).filter(|_| begins) else { return false };
        self.remove(job);
        self.submit(ends.since(self.now));
        true
    }

    fn submit(&mut self, length: Duration) {
        self.serial += 1;
        let (job, group) = (self.serial, Name::from(self.serial.to_string()));
        let pod = |(index, template): (usize, &Worker)| {
            let mut pod = Worker { created: self.now, ..template.clone() };
            pod.origin.group = group.clone();
            Arc::make_mut(&mut pod.pod).uid = format!("{job}/{index}").into();
            Arc::new(pod)
        };
        let pods: Vec<_> = self.templates.iter().enumerate().map(pod).collect();
        for pod in &pods {
            self.planner.apply(Change::Pod(pod.uid.clone(), Some(AnyPod::Worker(pod.clone()))));
        }
        self.jobs.insert(job, (length, pods));
    }

    fn remove(&mut self, job: usize) {
        for pod in self.jobs.remove(&job).map(|(_, pods)| pods).unwrap_or_default() {
            pod.host().map(|host| self.running.remove(host));
            self.planner.apply(Change::Pod(pod.uid.clone(), None));
        }
    }

    /// Binds the pods that the planner pins.
    fn start_jobs(&mut self) {
        self.planner.settle(self.now);
        for action in self.planner.take_outbox().actions {
            let Action::Pod(pod, PodAction::Pin { host, .. }) = action else { continue };
            let numbers: Vec<usize> = pod.uid.split('/').flat_map(str::parse).collect();
            let (length, pods) = self.jobs.get_mut(&numbers[0]).expect("a job");
            let (ends, bound) = (self.now + *length, Arc::make_mut(&mut pods[numbers[1]]));
            bound.route = Route::Pinned;
            let common = Arc::make_mut(&mut bound.pod);
            (common.place, common.phase) = (Place::Bound(host.clone()), Phase::Running);
            self.planner
                .apply(Change::Pod(pod.uid, Some(AnyPod::Worker(pods[numbers[1]].clone()))));
            self.running.insert(host, (numbers[0], ends));
            if numbers[1] == 0 {
                self.expect(ends, Event::End(numbers[0]));
            }
        }
        self.planner.settle(self.now);
    }
}

fn readiness(is_ready: bool, since: Time) -> serde_json::Value {
    let (status, since) = (if is_ready { "True" } else { "False" }, wire::format_time(since));
    json!({ "status": { "conditions": [{ "type": "Ready", "status": status, "lastTransitionTime": since }] } })
}
