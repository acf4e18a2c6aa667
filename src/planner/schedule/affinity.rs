//! Required pod affinity and anti-affinity, judged for a whole gang on a whole slice.
//!
//! A gang that has a claim counts as being there already, so two gangs that repel each other are
//! kept apart before either is bound.

use std::{
    cell::{Cell, OnceCell},
    collections::{HashMap, HashSet},
    sync::Arc,
};

use super::snapshot::Snapshot;
use crate::{
    model::{Host, LabelSelector, Labels, Pod, PodTerm, Recreation, Worker},
    planner::{Flaw, gang_id::GangId, placement::Partition, state::Gang},
};

/// The pods that a gang must be near to or far from.
pub(super) struct Neighbours<'a> {
    snapshot: &'a Snapshot<'a>,
    id: &'a GangId,
    gang: &'a Gang,
    /// A member for each distinct set of constraints.
    samples: &'a [Arc<Worker>],
    /// Finding them reads every pod, so it waits until a slice has passed all other checks.
    rules: OnceCell<Rules<'a>>,
    objected: Cell<bool>,
}

type Located<'a> = (&'a Pod, &'a Host);

/// Pods of other gangs, by the value that their hosts have for one topology key.
#[derive(Default)]
struct Domains<'a>(HashMap<&'a str, Vec<Located<'a>>>);

#[derive(Default)]
struct Rules<'a> {
    near: Vec<Attraction<'a>>,
    /// By topology key.
    apart: HashMap<&'a str, Domains<'a>>,
    /// Topology keys by which members repel each other, and the domains that they need.
    spread: Vec<(&'a str, usize)>,
}

/// One affinity term.
struct Attraction<'a> {
    key: &'a str,
    others: Domains<'a>,
    /// Whether a member meets it, so that any one domain will do.
    is_met_within: bool,
}

impl<'a> Domains<'a> {
    fn add(&mut self, key: &str, (pod, host): Located<'a>) {
        if let Some(value) = host.labels.get(key) {
            self.0.entry(value).or_default().push((pod, host));
        }
    }

    /// Whether a pod is in a host's domain. Whoever has the partition's chips will have left.
    fn filter(&self, key: &str, partition: &Partition, host: &Host) -> bool {
        let stays = |(pod, host): &Located| {
            pod.chips == 0 || !partition.hosts().any(|name| *name == host.name)
        };
        let pods = partition.label(host, key).and_then(|value| self.0.get(&*value));
        pods.is_some_and(|pods| pods.iter().any(stays))
    }
}

impl<'a> Neighbours<'a> {
    pub(super) fn new(snapshot: &'a Snapshot, id: &'a GangId, samples: &'a [Arc<Worker>]) -> Self {
        let gang = snapshot.state.gangs.get(id);
        Self { snapshot, id, gang, samples, rules: OnceCell::new(), objected: Cell::new(false) }
    }

    /// Whether any partition was refused, which makes a search's outcome particular to this gang.
    pub(super) fn objected(&self) -> bool {
        self.objected.get()
    }

    /// Whether it must be near pods that are nowhere.
    pub(super) fn seeks_nobody(&self) -> bool {
        let mut near = self.samples.iter().flat_map(|pod| self.attractions(pod));
        near.any(|it| it.others.0.is_empty() && !it.is_met_within)
    }

    pub(super) fn judge(&self, partition: &Partition) -> Result<(), Flaw> {
        self.check(partition).inspect_err(|_| self.objected.set(true))
    }

    fn check(&self, partition: &Partition) -> Result<(), Flaw> {
        let Rules { near, apart, spread } = self.rules.get_or_init(|| self.rules());
        let hosts = || partition.present(&self.snapshot.state.inventory);
        for Attraction { key, others, is_met_within } in near {
            if hosts().all(|host| others.filter(key, partition, host)) {
                continue;
            }
            let domains: Option<HashSet<_>> =
                hosts().map(|host| partition.label(host, key)).collect();
            match domains.filter(|_| *is_met_within) {
                Some(domains) if domains.len() > 1 => return Err(Flaw::OwnAffinity),
                Some(_) => {}
                None => return Err(Flaw::PodAffinity),
            }
        }
        let is_barred = apart
            .iter()
            .any(|(key, others)| hosts().any(|host| others.filter(key, partition, host)));
        // A host without the label is in a domain of its own.
        let is_cramped = |&(key, needed): &(&str, usize)| {
            let domains = hosts().map(|host| partition.label(host, key).ok_or(&host.name));
            let elsewhere = partition.shape.hosts() - partition.size;
            domains.collect::<HashSet<_>>().len() + elsewhere < needed.min(partition.shape.hosts())
        };
        if is_barred || spread.iter().any(is_cramped) { Err(Flaw::PodAffinity) } else { Ok(()) }
    }

    fn rules(&self) -> Rules<'a> {
        let inventory = &self.snapshot.state.inventory;
        let mut rules = Rules::default();
        let mut bar = |term: &'a PodTerm, found| {
            rules.apart.entry(&term.topology_key).or_default().add(&term.topology_key, found);
        };
        for other in inventory.repellers() {
            self.snapshot.spend(other.repels.len() * self.gang.pods().len());
            let repels = |term: &&PodTerm| {
                self.gang.waiting().chain(self.samples).any(|pod| self.matches(term, pod))
            };
            for term in other.repels.iter().filter(repels) {
                self.locate(other).into_iter().for_each(|found| bar(term, found));
            }
        }
        for pod in self.samples {
            for term in &pod.repels {
                self.others(std::slice::from_ref(term)).for_each(|found| bar(term, found));
                rules.spread.extend(self.spread(pod, term));
            }
            rules.near.extend(self.attractions(pod));
        }
        rules
    }

    /// kube-scheduler counts only the pods that meet all of a pod's terms.
    fn attractions(&self, pod: &'a Worker) -> Vec<Attraction<'a>> {
        if pod.attracts.is_empty() {
            return Vec::new();
        }
        let meets_all = |other: &Pod| pod.attracts.iter().all(|term| self.matches(term, other));
        let found: Vec<_> = self.others(&pod.attracts).collect();
        // The first of a set of pods that attract each other may go anywhere.
        let is_met_within = (found.is_empty() && meets_all(pod))
            || self
                .gang
                .pods()
                .iter()
                .any(|member| member.attracts != pod.attracts && meets_all(member));
        let attraction = |term: &'a PodTerm| {
            let mut others = Domains::default();
            for &located in &found {
                others.add(&term.topology_key, located);
            }
            Attraction { key: &term.topology_key, others, is_met_within }
        };
        pod.attracts.iter().map(attraction).collect()
    }

    /// The domains that a pod and the members that it repels need between them.
    fn spread(&self, pod: &Worker, term: &'a PodTerm) -> Option<(&'a str, usize)> {
        let repelled = || {
            let others = self.gang.pods().iter().filter(|it| it.is_live() && it.uid != pod.uid);
            others.filter(|member| self.matches(term, member))
        };
        if let Some(pods) = self.self_repelling_pods(pod, term) {
            return Some((&term.topology_key, pods));
        }
        repelled().next()?;
        let mutual = repelled().filter(|it| it.repels.contains(term) && self.matches(term, pod));
        Some((&term.topology_key, 1 + mutual.count().max(1)))
    }

    /// How many pods a template will make that all repel each other, if it is such a one. The first
    /// of them would otherwise bind alone, on a slice that the rest can't join.
    fn self_repelling_pods(&self, pod: &Worker, term: &PodTerm) -> Option<usize> {
        let is_per_pod = |key: &str| key.ends_with("index") || key.ends_with("pod-name");
        if !self.matches(term, pod) || term.selector.keys().any(is_per_pod) {
            return None;
        }
        // A LeaderWorkerSet's leader, whose StatefulSet has no lineage, differs from its workers.
        match self.snapshot.state.inventory.owner(pod) {
            Some(owner) => owner.lineage.as_ref().map(|_| owner.size),
            None => pod
                .demand
                .shape
                .hosts()
                .filter(|_| pod.origin.recreation == Recreation::WithRetries),
        }
    }

    /// The pods of other gangs that meet all these terms.
    fn others(&self, terms: &'a [PodTerm]) -> impl Iterator<Item = Located<'a>> {
        let pods = self.snapshot.state.inventory.pods();
        self.snapshot.spend(pods.len());
        let pods = pods.filter(|pod| terms.iter().all(|term| self.matches(term, pod)));
        pods.filter_map(|pod| self.locate(pod))
    }

    fn matches(&self, term: &PodTerm, pod: &Pod) -> bool {
        let namespace_selected = |selector: &LabelSelector| {
            let labels = self.snapshot.state.inventory.namespaces.get(&pod.namespace);
            selector.matches(labels.unwrap_or(&Labels::default()))
        };
        (term.namespaces.contains(&pod.namespace)
            || term.namespace_selector.as_ref().is_some_and(namespace_selected))
            && term.selector.matches(&pod.labels)
    }

    /// Where a pod of another gang is, or is about to be.
    fn locate(&self, pod: &'a Pod) -> Option<Located<'a>> {
        let gang = self.snapshot.state.gangs.of_pod(&pod.uid);
        if gang == Some(self.id) || pod.is_finished() {
            return None;
        }
        let claimed = || self.snapshot.placement(gang?)?.hosts.first();
        Some((pod, self.snapshot.state.inventory.host(pod.host().or_else(claimed)?)?))
    }
}
