//! The cluster autoscaler: it adds a pool for a pod that no host matches, one host at a time.

use fastrand::Rng;

use crate::{
    cluster::{Cluster, Object},
    fleet::each,
};

pub(crate) fn advance(cluster: &mut Cluster, rng: &mut Rng) {
    if !cluster.settings.autoscales {
        return;
    }
    // It can't see gated pods, which are never marked unschedulable.
    for uid in cluster.uids(|pod| pod.is_waiting() && pod.unschedulable) {
        let shape = cluster.jobs[cluster.pods[&uid].gang.0].shape;
        if cluster.fleet.sites(shape).next().is_none() {
            cluster.log(format!("a pool is ordered for pod {uid}"));
            cluster.count("pool added");
            cluster.fleet.order_pool(shape.pool());
        }
    }
    let next = rng.choice(each(cluster.fleet.unregistered()).collect::<Vec<_>>());
    if let Some(number) = next.filter(|_| rng.usize(..3) == 0) {
        cluster.log(format!("n{number} registers"));
        let host = &mut cluster.fleet.hosts[number];
        (host.registered, host.ready) = (Some(cluster.now), true);
        cluster.changed.push(Object::Node(number));
    }
}
