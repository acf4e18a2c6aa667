//! kube-scheduler: it offers hosts, assumes its choice, and binds a little later.
//!
//! It is lazier than the real one. A pod that the extender refused is tried again only when the
//! pod or its offer changes, so a wake-up that is owed and not sent leaves the pod waiting.

use std::{collections::BTreeMap, sync::Arc};

use fastrand::Rng;
use slicekeeper::translate::workload;

use crate::{
    cluster::{Cluster, Phase, Pod, time},
    fleet::{Hosts, each},
    scenario::{STORM, Second},
    server::Server,
    wire,
};

#[derive(Default)]
pub(crate) struct Scheduler {
    /// By pod: the host that it is being bound to, and since when.
    assumed: BTreeMap<usize, (usize, Second)>,
    /// By pod: its offer and its annotations when it was refused.
    parked: BTreeMap<usize, (Hosts, BTreeMap<&'static str, String>)>,
}

impl Scheduler {
    /// The pods that it would try now, with the hosts that pass its own filters.
    pub(crate) fn runnable(&self, cluster: &Cluster) -> Vec<(usize, Hosts)> {
        let bound =
            cluster.pods.values().filter(|pod| !pod.is_finished()).filter_map(|pod| pod.bound);
        let taken = bound
            .chain(self.assumed.values().copied())
            .fold(cluster.fleet.broken(), |hosts, (host, _)| hosts | 1 << host);
        let pending = cluster.pods.iter().filter(|(uid, pod)| {
            pod.is_live() && !pod.gated && pod.bound.is_none() && !self.assumed.contains_key(uid)
        });
        let mut selections = BTreeMap::new();
        let offers = pending.map(|(&uid, pod)| {
            let selected = *selections.entry(pod.gang.0).or_insert_with(|| selected(cluster, pod));
            (uid, selected & pod.pin.map_or(Hosts::MAX, |host| 1 << host) & !taken)
        });
        let is_parked = |uid, offer| {
            self.parked.get(&uid).is_some_and(|(then, marks)| {
                *then == offer && *marks == cluster.pods[&uid].annotations
            })
        };
        offers.filter(|&(uid, offer)| offer != 0 && !is_parked(uid, offer)).collect()
    }

    pub(crate) fn try_pod(
        &mut self,
        cluster: &mut Cluster,
        server: &mut Server,
        (uid, offer): (usize, Hosts),
        rng: &mut Rng,
    ) {
        let mut hosts: Vec<_> = each(offer).collect();
        if cluster.pods[&uid].pin.is_none() {
            let worker = Arc::new(workload::worker(&wire::pod(cluster, uid)).expect("a TPU pod"));
            let names: Vec<_> = hosts.iter().map(|&host| wire::node_name(host)).collect();
            let names: Vec<_> = names.iter().map(String::as_str).collect();
            let verdict = server.planner.filter(&worker, &names, time(cluster.now));
            server.collect(cluster);
            hosts = verdict.passed.iter().map(|&at| hosts[at]).collect();
            if hosts.is_empty() {
                cluster.log(format!("pod {uid} is refused: {}", verdict.reason));
            }
        }
        if let Some(host) = rng.choice(hosts) {
            cluster.log(format!("pod {uid} is assumed on n{host}"));
            self.parked.remove(&uid);
            self.assumed.insert(uid, (host, cluster.now));
        } else {
            self.parked.insert(uid, (offer, cluster.pods[&uid].annotations.clone()));
            if !cluster.pods[&uid].unschedulable {
                cluster.edit_pod(uid, |pod| pod.unschedulable = true);
            }
        }
    }

    /// The pods whose binding was begun at or before `by`.
    pub(crate) fn binding(&self, by: Second) -> Vec<usize> {
        self.assumed.iter().filter(|(_, (_, since))| *since <= by).map(|(uid, _)| *uid).collect()
    }

    pub(crate) fn bind(&mut self, cluster: &mut Cluster, uid: usize, rng: &mut Rng) {
        let (host, _) = self.assumed.remove(&uid).expect("the pod was assumed");
        let is_refused = cluster.now < STORM && rng.usize(..25) == 0;
        if cluster.pods.get(&uid).is_some_and(Pod::is_live) && !is_refused {
            let now = cluster.now;
            cluster.log(format!("pod {uid} is bound to n{host}"));
            cluster
                .edit_pod(uid, |pod| (pod.bound, pod.phase) = (Some((host, now)), Phase::Running));
        }
    }
}

/// The hosts whose labels match a pod's selector.
fn selected(cluster: &Cluster, pod: &Pod) -> Hosts {
    let shape = cluster.jobs[pod.gang.0].shape;
    let topology = if shape.sub_slice { "4x4" } else { shape.topology };
    let hosts = cluster.fleet.hosts.iter().enumerate();
    let labelled = hosts.filter(|(_, host)| {
        host.wired
            .or(host.slice.as_ref().map(|(_, shape)| *shape))
            .is_some_and(|shape| shape.topology == topology)
    });
    labelled.map(|(number, _)| 1 << number).sum()
}
