//! The hosts that a gang's volumes tie its pods to.

use ahash::HashMap;

use crate::model::{Host, Inventory, Name, NodeTerm, Worker};

/// The node affinities of one pod's volumes.
pub(super) fn affinities<'a>(
    inventory: &'a Inventory,
    pod: &'a Worker,
) -> impl Iterator<Item = &'a [NodeTerm]> {
    pod.volumes.iter().filter_map(|claim| inventory.volume_terms(claim))
}

pub(super) fn reaches<'a>(
    affinities: impl IntoIterator<Item = &'a [NodeTerm]>,
    host: &Host,
) -> bool {
    let accepts = |term: &NodeTerm| term.matches(&host.name, |key| host.labels.get(key));
    affinities.into_iter().all(|terms| terms.iter().any(accepts))
}

/// The pods whose volumes have a node affinity. Those with equal affinities are together.
#[derive(Default)]
pub(crate) struct Volumes<'a>(Vec<(Vec<&'a [NodeTerm]>, Vec<&'a Name>)>);

/// A host for each pod that can use only some of a slice's.
#[derive(Default)]
pub(crate) struct Assignment<'a> {
    host_of: HashMap<&'a Name, &'a Name>,
    pod_on: HashMap<&'a Name, &'a Name>,
    /// The pods that no host is left for.
    pub(super) unserved: usize,
}

impl<'a> Volumes<'a> {
    pub(crate) fn of(inventory: &'a Inventory, pods: impl IntoIterator<Item = &'a Worker>) -> Self {
        let mut groups: HashMap<Vec<_>, Vec<_>> = HashMap::default();
        for pod in pods {
            let key: Vec<_> = affinities(inventory, pod).collect();
            if !key.is_empty() {
                groups.entry(key).or_default().push(&pod.uid);
            }
        }
        let mut groups: Vec<_> = groups.into_iter().collect();
        groups.sort_by(|(_, a), (_, b)| a.cmp(b));
        Self(groups)
    }

    /// Serves the pods with the fewest choices first. That serves as many as can be, because hosts,
    /// zones and regions nest.
    pub(crate) fn assign(&self, hosts: impl Iterator<Item = &'a Host>) -> Assignment<'a> {
        let mut assignment = Assignment::default();
        if self.0.is_empty() {
            return assignment;
        }
        let hosts: Vec<_> = hosts.collect();
        let choices = self.0.iter().map(|(affinities, pods)| {
            let reached = hosts.iter().filter(|host| reaches(affinities.iter().copied(), host));
            (reached.map(|host| &host.name).collect::<Vec<_>>(), pods)
        });
        let mut tied: Vec<_> = choices.filter(|(choices, _)| choices.len() < hosts.len()).collect();
        tied.sort_by_key(|(choices, _)| choices.len());
        for (choices, pods) in tied {
            let mut choices = choices.into_iter();
            for &pod in pods {
                if let Some(host) = choices.find(|host| !assignment.pod_on.contains_key(host)) {
                    assignment.host_of.insert(pod, host);
                    assignment.pod_on.insert(host, pod);
                } else {
                    assignment.unserved += 1;
                }
            }
        }
        assignment
    }
}

impl Assignment<'_> {
    /// Whether a pod can take a host and leave the others theirs.
    pub(crate) fn allows(&self, pod: &Worker, host: &Host) -> bool {
        match self.host_of.get(&pod.uid) {
            Some(own) => **own == host.name,
            None => !self.pod_on.contains_key(&host.name),
        }
    }
}
