//! Required pod affinity and anti-affinity, judged for a whole gang.
//!
//! A gang that has a claim counts as being there already, so two gangs that repel each other are
//! kept apart before either is bound.

use std::{
    cell::{Cell, OnceCell},
    collections::{HashMap, HashSet},
    sync::Arc,
};

use super::{GangId, Planner, site::Piece};
use crate::model::{Host, LabelSelector, Labels, Pod, PodTerm, Worker};

/// The pods that a gang must be near to or far from.
pub(super) struct Neighbours<'a> {
    planner: &'a Planner,
    gang: &'a GangId,
    workers: &'a [Arc<Worker>],
    /// Finding them reads every pod, so it waits until a slice has passed all other checks.
    domains: OnceCell<Domains<'a>>,
    objected: Cell<bool>,
}

type Located<'a> = (&'a Pod, &'a Host);

#[derive(Default)]
struct Domains<'a> {
    /// For each affinity term, its key and the values that satisfy it; `None` if any value does.
    wanted: Vec<(&'a str, Option<HashSet<&'a str>>)>,
    /// By key and value, the pods that rule a domain out.
    barred: HashMap<&'a str, HashMap<&'a str, Vec<Located<'a>>>>,
}

impl<'a> Neighbours<'a> {
    pub(super) fn new(planner: &'a Planner, gang: &'a GangId, workers: &'a [Arc<Worker>]) -> Self {
        Self { planner, gang, workers, domains: OnceCell::new(), objected: Cell::new(false) }
    }

    /// Whether any piece was refused, which makes a search's outcome particular to this gang.
    pub(super) fn objected(&self) -> bool {
        self.objected.get()
    }

    pub(super) fn allow(&self, piece: &Piece) -> bool {
        let Domains { wanted, barred } = self.domains.get_or_init(|| self.survey());
        // Whoever has the piece's chips will have left before the gang arrives.
        let stays =
            |(pod, host): &Located| pod.chips == 0 || !piece.hosts().any(|name| *name == host.name);
        let allows = |host: &Host| {
            wanted.iter().all(|(key, values)| {
                let value = piece.label(host, key);
                value.is_some_and(|v| values.as_ref().is_none_or(|values| values.contains(&*v)))
            }) && barred.iter().all(|(key, domains)| {
                let pods = piece.label(host, key).and_then(|value| domains.get(&*value));
                pods.is_none_or(|pods| !pods.iter().any(stays))
            })
        };
        let allowed = (wanted.is_empty() && barred.is_empty())
            || piece.hosts().filter_map(|name| self.planner.inventory.host(name)).all(allows);
        self.objected.set(self.objected() || !allowed);
        allowed
    }

    fn survey(&self) -> Domains<'a> {
        let inventory = &self.planner.inventory;
        let mut domains = Domains::default();
        let mut bar = |term: &'a PodTerm, (pod, host): Located<'a>| {
            if let Some(value) = host.labels.get(&term.topology_key) {
                let values = domains.barred.entry(&term.topology_key).or_default();
                values.entry(value).or_default().push((pod, host));
            }
        };
        let matching = |term: &'a PodTerm| {
            let pods = inventory.pods().filter(move |pod| self.matches(term, pod));
            pods.filter_map(|pod| self.locate(pod))
        };
        for worker in self.workers {
            for term in &worker.repels {
                matching(term).for_each(|found| bar(term, found));
            }
            for other in inventory.repellers() {
                for term in other.repels.iter().filter(|term| self.matches(term, worker)) {
                    if let Some(found) = self.locate(other) {
                        bar(term, found);
                    }
                }
            }
            for term in &worker.attracts {
                let key = term.topology_key.as_str();
                let values: HashSet<_> =
                    matching(term).filter_map(|(_, host)| host.labels.get(key)).collect();
                // Kubernetes lets the first of a set of pods that attract each other go anywhere.
                let first = values.is_empty() && self.matches(term, worker);
                domains.wanted.push((key, (!first).then_some(values)));
            }
        }
        domains
    }

    fn matches(&self, term: &PodTerm, pod: &Pod) -> bool {
        let namespace_selected = |selector: &LabelSelector| {
            let labels = self.planner.inventory.namespaces.get(&pod.namespace);
            selector.matches(labels.unwrap_or(&Labels::default()))
        };
        term.selector.matches(&pod.labels)
            && (term.namespaces.contains(&pod.namespace)
                || term.namespace_selector.as_ref().is_some_and(namespace_selected))
    }

    /// Where a pod of another gang is, or is about to be.
    fn locate(&self, pod: &'a Pod) -> Option<Located<'a>> {
        let gang = self.planner.gang_of(&pod.uid);
        if gang == Some(self.gang) || pod.is_finished() {
            return None;
        }
        let claimed = || self.planner.gangs.get(gang?)?.site()?.hosts.first();
        Some((pod, self.planner.inventory.host(pod.host().or_else(claimed)?)?))
    }
}
