//! Plays a trace against the real planner. GKE, the scheduler and the kubelet all act at once.

use std::collections::{BTreeSet, HashMap};

use serde_json::{Value, json};
use slicekeeper::{
    model::{Change, Name, Time, Topology, names::ours},
    planner::{Action, Planner, PodAction, Policy},
    translate::wire,
};

use crate::{
    harness::objects::{EPOCH, applied, deleted, job_and_pods},
    support::{
        Node, Workload, nodes,
        shape::{SLICE, TOPOLOGY},
    },
    trace::Job,
};

/// One block, which is as many as a slice can span.
pub(crate) const CUBES: usize = 144;
pub(crate) const HOSTS_PER_CUBE: usize = 16;

/// The place of a host in the fleet. Host 3 of cube 12 is called `block-c12-3`.
pub(crate) fn position(host: &str) -> usize {
    let (cube, index) = host.trim_start_matches("block-c").split_once('-').expect("a host's name");
    let [cube, index] = [cube, index].map(|part| part.parse::<usize>().expect("a number"));
    cube * HOSTS_PER_CUBE + index
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Event {
    End(usize),
    Arrival(usize),
}

struct World<'a> {
    planner: Planner,
    now: Time,
    trace: &'a [Job],
    agenda: BTreeSet<(Time, Event)>,
    /// By position.
    hosts: Vec<Host>,
    /// By the job's number: its Job and its pods.
    live: HashMap<usize, (Value, Vec<Value>)>,
    starts: Vec<Option<Time>>,
}

struct Host {
    node: Node,
    slice: Option<Name>,
    job: Option<usize>,
}

/// When each job started. It checks that each had one whole Slice to itself.
pub(crate) fn replay(trace: &[Job], policy: Policy) -> Vec<Time> {
    let hosts = nodes::cubes("block", CUBES).into_iter();
    let arrivals =
        trace.iter().enumerate().map(|(number, job)| (job.arrival, Event::Arrival(number)));
    let mut world = World {
        planner: Planner::new(policy),
        now: EPOCH,
        trace,
        agenda: arrivals.collect(),
        hosts: hosts.map(|node| Host { node, slice: None, job: None }).collect(),
        live: HashMap::new(),
        starts: vec![None; trace.len()],
    };
    world.planner.apply(Change::SliceApi(true));
    for host in &world.hosts {
        world.planner.apply(applied::<wire::Node>(&host.node.0));
    }
    while world.starts.contains(&None) {
        let (now, event) = world.agenda.pop_first().expect("a job waits in an empty fleet");
        world.now = now;
        match event {
            Event::Arrival(number) => world.submit(number),
            Event::End(number) => world.end(number),
        }
        world.settle();
    }
    world.starts.into_iter().flatten().collect()
}

impl World<'_> {
    fn submit(&mut self, number: usize) {
        let workload = Workload::job(&number.to_string(), self.trace[number].shape)
            .pod_spec(&json!({ "schedulingGates": [{ "name": ours::GATE }] }));
        let (job, pods) = job_and_pods(&workload, self.now);
        self.planner.apply(applied::<wire::Workload>(&job));
        for pod in &pods {
            self.planner.apply(applied::<wire::Pod>(pod));
        }
        self.live.insert(number, (job, pods));
    }

    fn end(&mut self, number: usize) {
        let (job, pods) = self.live.remove(&number).expect("a running job");
        self.planner.apply(deleted::<wire::Workload>(&job));
        for pod in &pods {
            self.hosts[position(pod["spec"]["nodeName"].as_str().expect("a host"))].job = None;
            self.planner.apply(deleted::<wire::Pod>(pod));
        }
    }

    /// There are no ticks. Only an event frees room, and each makes the planner serve its queue.
    fn settle(&mut self) {
        loop {
            self.planner.settle(self.now);
            let actions = self.planner.take_outbox().actions;
            if actions.is_empty() {
                return;
            }
            for action in actions {
                match action {
                    Action::CreateSlice { name, shape, partitions, gang } => {
                        self.form(&name, shape.topology, &partitions, &gang);
                    }
                    Action::DeleteSlice { name, .. } => self.dissolve(name),
                    Action::Pod(pod, PodAction::Pin { host, .. }) => self.bind(&pod.name, &host),
                    other => panic!("nothing in a trace calls for {other:?}"),
                }
            }
        }
    }

    fn form(&mut self, name: &Name, topology: Topology, partitions: &[Name], gang: &str) {
        for host in self.planner.inventory().footprint(topology, partitions) {
            let host = &mut self.hosts[position(&host)];
            assert_eq!(host.slice.replace(name.clone()), None, "Slices overlap");
            host.node.label(SLICE, name).label(TOPOLOGY, &topology.to_string());
            self.planner.apply(applied::<wire::Node>(&host.node.0));
        }
        self.planner.apply(applied::<wire::Slice>(&json!({
            "metadata": {
                "name": name,
                "uid": name,
                "creationTimestamp": wire::format_time(self.now),
                "labels": { ours::MANAGED: "true" },
                "annotations": { ours::FORMED_FOR: gang },
            },
            "spec": { "type": "tpu7x", "topology": topology, "partitionIds": partitions },
            "status": { "conditions": [{ "type": "Ready", "status": "True", "reason": "ACTIVE" }] },
        })));
    }

    fn dissolve(&mut self, name: Name) {
        for host in self.hosts.iter_mut().filter(|host| host.slice.as_ref() == Some(&name)) {
            assert_eq!(host.job, None, "{name} was deleted under a job");
            host.slice = None;
            host.node.unlabel(SLICE).unlabel(TOPOLOGY);
            self.planner.apply(applied::<wire::Node>(&host.node.0));
        }
        self.planner.apply(Change::Slice(name, None));
    }

    fn bind(&mut self, pod: &str, host: &str) {
        let (number, index) = pod.split_once('-').expect("a pod's name");
        let [number, index] = [number, index].map(|part| part.parse::<usize>().expect("a number"));
        assert_eq!(self.hosts[position(host)].job.replace(number), None, "{host} is taken");

        let (_, pods) = self.live.get_mut(&number).expect("a waiting job");
        let bound = json!({
            "metadata": { "annotations": { ours::PIN: host } },
            "spec": { "nodeName": host, "schedulingGates": null },
            "status": { "phase": "Running" },
        });
        json_patch::merge(&mut pods[index], &bound);
        self.planner.apply(applied::<wire::Pod>(&pods[index]));

        if pods.iter().rev().all(|pod| pod["spec"]["nodeName"].is_string()) {
            let slice = self.hosts[position(host)].slice.as_ref().expect("a Slice under the job");
            let is_whole =
                |host: &Host| (host.slice.as_ref() == Some(slice)) == (host.job == Some(number));
            assert!(self.hosts.iter().all(is_whole), "job {number} doesn't fill one Slice");
            self.starts[number] = Some(self.now);
            self.agenda.insert((self.now + self.trace[number].run, Event::End(number)));
        }
    }
}
