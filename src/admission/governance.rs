//! What the cluster's queues and reservations mean for admission.
//!
//! An accelerator is *governed* once a queue's quota or a reservation names it. With neither in the
//! cluster nothing is governed, and a pod is judged by its manifest alone.

use std::collections::BTreeMap;

use crate::{
    model::{Change, Name, NodeTerm, Queues, Reservation, Stage, names::gke},
    translate::wire::PodSpec,
};

#[derive(Clone, Debug, Default)]
pub struct Governance {
    queues: Queues,
    /// The accelerator of each reservation that has not expired, by the reservation's name.
    reserved: BTreeMap<Name, Name>,
}

impl Governance {
    /// Records a change to a queue or a reservation, and passes over any other.
    pub fn apply(&mut self, change: Change) {
        match change {
            Change::Queue(name, queue) => self.queues.set(name, queue.map(|queue| *queue)),
            Change::Reservation(name, reservation) => {
                let holds =
                    |it: &Reservation| it.reported.is_none_or(|it| it.stage != Stage::Expired);
                match reservation.filter(holds).and_then(|it| it.shape.accelerator) {
                    Some(accelerator) => self.reserved.insert(name, accelerator),
                    None => self.reserved.remove(&name),
                };
            }
            _ => {}
        }
    }

    pub fn queues(&self) -> &Queues {
        &self.queues
    }

    /// The governed accelerators. One that several objects name comes several times.
    pub fn accelerators(&self) -> impl Iterator<Item = &Name> {
        self.queues.iter().flat_map(|queue| queue.quotas.keys()).chain(self.reserved.values())
    }

    /// A governed accelerator on whose hosts the pod could run. One that selects only a node pool
    /// or a host, or nothing, could run on any.
    pub(super) fn within_reach_of(&self, spec: &PodSpec) -> Option<&Name> {
        let allows = |term: &NodeTerm, accelerator: &str| {
            let mut rules = term.match_expressions.iter().filter(|it| it.key == gke::ACCELERATOR);
            rules.all(|rule| rule.accepts(Some(accelerator)))
        };
        let (selected, terms) = (spec.node_selector.get(gke::ACCELERATOR), spec.node_terms());
        self.accelerators().find(|&accelerator| match selected {
            Some(selected) => selected == &**accelerator,
            None => terms.is_empty() || terms.iter().any(|term| allows(term, accelerator)),
        })
    }
}
