//! Judges the promises from nodes' labels and pods alone. It shares no code with the product.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use super::load::Run;
use crate::support::{Object, Shape, Workload, gangs::slice_of, shape::TOPOLOGY, wait::PATIENCE};

type Hosts = BTreeSet<String>;
/// How long a server has been ready in all. Nothing falls due while there is none.
type Uptime = Duration;

pub(super) struct Promises {
    now: Uptime,
    nodes: BTreeMap<String, Object>,
    /// By host: when it was last in a slice that a gang was on.
    last_used: BTreeMap<String, Uptime>,
    /// By gang: since when it has had a pod without a host.
    waiting: BTreeMap<String, Uptime>,
    /// By gang: since when a pod of it has waited while another of its run had a host.
    partial: BTreeMap<String, Uptime>,
    /// By UID: the live pods that had a host at the last check.
    running: BTreeMap<String, Placed>,
    /// By gang: the evictions that no gang of higher priority has yet profited from.
    debts: BTreeMap<String, (Placed, Uptime)>,
    pub(super) preemptions: usize,
}

#[derive(Clone, Debug)]
struct Placed {
    gang: String,
    priority: i32,
    pool_topology: &'static str,
}

pub(super) fn holds_host(pod: &Object) -> bool {
    pod.host().is_some() && !matches!(pod.phase(), "Succeeded" | "Failed")
}

/// Keeps a clock running for each of these names, and stops all others.
fn keep_clocks(clocks: &mut BTreeMap<String, Uptime>, now: Uptime, names: Vec<&String>) {
    let start = |name: &String| (name.clone(), clocks.get(name).copied().unwrap_or(now));
    *clocks = names.into_iter().map(start).collect();
}

impl Promises {
    pub(super) fn new(nodes: &[Object]) -> Self {
        Self {
            now: Uptime::ZERO,
            nodes: nodes.iter().map(|node| (node.name().to_owned(), node.clone())).collect(),
            last_used: nodes.iter().map(|node| (node.name().to_owned(), Uptime::ZERO)).collect(),
            waiting: BTreeMap::new(),
            partial: BTreeMap::new(),
            running: BTreeMap::new(),
            debts: BTreeMap::new(),
            preemptions: 0,
        }
    }

    pub(super) fn is_settled(&self) -> bool {
        self.debts.is_empty()
    }

    fn is_overdue(&self, since: Uptime) -> bool {
        since + PATIENCE <= self.now
    }

    /// `served` is how long a server has been ready since the last check.
    pub(super) fn check(&mut self, served: Duration, runs: &[Run], pods: &[Object]) {
        self.now += served;
        let mut tenants = BTreeMap::new();
        for pod in pods.iter().filter(|pod| holds_host(pod)) {
            let other = tenants.insert(pod.host(), pod.name());
            assert_eq!(other, None, "the host of {} is given twice", pod.name());
        }
        for pod in runs.iter().filter(|run| !run.is_ending).flat_map(|run| run.pods(pods)) {
            assert!(pod.is_live() || !pod.is_tracked(), "stopping {} spent a retry", pod.name());
        }
        self.check_slices(runs, pods);
        self.check_waiting(runs, pods);
        self.check_evictions(runs, pods);
    }

    /// The slices of a shape in the pools of a topology.
    fn slices(&self, shape: Shape, pool_topology: &str) -> Vec<Hosts> {
        let mut slices = BTreeMap::<_, Hosts>::new();
        for node in self.nodes.values().filter(|node| node.label(TOPOLOGY) == Some(pool_topology)) {
            slices.entry(slice_of(node, shape)).or_default().insert(node.name().to_owned());
        }
        slices.into_values().collect()
    }

    /// No gang is split, and none shares a host of its slice with another's.
    fn check_slices(&mut self, runs: &[Run], pods: &[Object]) {
        let mut holders = BTreeMap::new();
        for (run, gang) in
            runs.iter().flat_map(|run| run.owner.gangs.iter().map(move |gang| (run, gang)))
        {
            let live = pods.iter().filter(|pod| gang.owns(pod) && pod.is_live());
            let hosts: Hosts = live.filter_map(Object::host).map(str::to_owned).collect();
            if hosts.is_empty() {
                continue;
            }
            let slice = self
                .slices(gang.shape, run.pool_topology)
                .into_iter()
                .find(|it| it.is_superset(&hosts));
            for host in slice.unwrap_or_else(|| panic!("{} is split over {hosts:?}", gang.name)) {
                self.last_used.insert(host.clone(), self.now);
                let other = holders.insert(host, &gang.name);
                assert_eq!(other, None, "{} shares its slice", gang.name);
            }
        }
    }

    /// No run waits while enough slices stand free, and none stays placed in part.
    fn check_waiting(&mut self, runs: &[Run], pods: &[Object]) {
        let waits = |gang: &&Workload| {
            pods.iter().any(|pod| gang.owns(pod) && pod.is_live() && pod.host().is_none())
        };
        let open = || runs.iter().filter(|run| !run.is_ending);
        let names = |run| -> Vec<&String> {
            let Run { owner, .. }: &Run = run;
            owner.gangs.iter().filter(waits).map(|gang| &gang.name).collect()
        };
        let has_begun = |run: &&Run| run.pods(pods).any(holds_host);
        keep_clocks(&mut self.waiting, self.now, open().flat_map(names).collect());
        keep_clocks(
            &mut self.partial,
            self.now,
            open().filter(has_begun).flat_map(names).collect(),
        );

        for (gang, since) in &self.partial {
            assert!(!self.is_overdue(*since), "{gang} waits while the rest of its run is placed");
        }
        for run in open() {
            let gang = &run.owner.gangs[0];
            if self.waiting.get(&gang.name).is_some_and(|since| self.is_overdue(*since)) {
                let mut free = self.slices(gang.shape, run.pool_topology);
                free.retain(|hosts| hosts.iter().all(|host| self.is_overdue(self.last_used[host])));
                assert!(
                    free.len() < run.owner.gangs.len(),
                    "{} waits while {free:?} stand free",
                    gang.name
                );
            }
        }
    }

    /// After every stop, a gang of higher priority starts in a pool like the victim's. It need not
    /// be the same pool, since a preemptor takes whichever slice comes free first.
    fn check_evictions(&mut self, runs: &[Run], pods: &[Object]) {
        let mut running = BTreeMap::new();
        for (run, gang) in
            runs.iter().flat_map(|run| run.owner.gangs.iter().map(move |gang| (run, gang)))
        {
            for pod in pods.iter().filter(|pod| gang.owns(pod) && pod.is_live()) {
                if pod.host().is_none() {
                    continue;
                }
                let Run { priority, pool_topology, .. } = *run;
                let placed = Placed { gang: gang.name.clone(), priority, pool_topology };
                running.insert(pod.uid().to_owned(), placed);
            }
        }
        let is_open = |name: &String| {
            runs.iter()
                .any(|run| !run.is_ending && run.owner.gangs.iter().any(|it| it.name == *name))
        };
        for (uid, victim) in &self.running {
            if !running.contains_key(uid) && is_open(&victim.gang) {
                let debt = (victim.clone(), self.now);
                self.preemptions +=
                    usize::from(self.debts.insert(victim.gang.clone(), debt).is_none());
            }
        }
        for (_, newcomer) in running.iter().filter(|(uid, _)| !self.running.contains_key(*uid)) {
            self.debts.retain(|_, (victim, _)| {
                victim.pool_topology != newcomer.pool_topology
                    || victim.priority >= newcomer.priority
            });
        }
        for (victim, since) in self.debts.values() {
            assert!(!self.is_overdue(*since), "evicted in vain: {victim:?}");
        }
        self.running = running;
    }
}
