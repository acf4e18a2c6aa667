//! Restarts a JobSet of 16 slices in a full fleet, with a queue behind it.

use std::{
    ops::Range,
    time::{Duration, Instant},
};

use serde_json::{Value, json};

use crate::{
    bindings::Bindings,
    contender::Contender,
    harness::{median, usage},
    scenario::{SHAPE, pool_name},
    support::{Cluster, Controller, Owner, Workload, nodes},
};

pub(crate) const SLICES: usize = 16;
const RESTARTS: usize = 3;
const QUEUE: usize = 10;
/// Jobs that ask for no TPU. They name another controller, so that they have no pods.
const BYSTANDERS: usize = 10_000;

pub(crate) struct Outcome {
    /// From a pod's failure to the last new binding.
    pub(crate) restart: Duration,
    /// slicekeeper's, in MiB.
    pub(crate) peak_memory: Option<f64>,
}

pub(crate) fn measure(contender: Contender, pools: usize) -> Outcome {
    let mut cluster = Cluster::with_controllers(&[Controller::JobSet]);
    cluster.never_reuse();
    cluster.add_nodes((0..pools).flat_map(|index| nodes::pool(&pool_name(index), SHAPE)));
    let bystander = |nth| {
        let job =
            Workload::job(&format!("bystander-{nth}"), SHAPE).limit("google.com/tpu", Value::Null);
        job.patch(&json!({ "spec": { "managedBy": "example.com/other" } }))
            .manifest()
            .expect("a Job")
    };
    cluster.create_all(&(0..BYSTANDERS).map(bystander).collect::<Vec<_>>());
    contender.start(&mut cluster);

    let job = |name: &str, pool| {
        let job = Workload::job(name, SHAPE).patch(&json!({ "spec": { "backoffLimit": 0 } }));
        contender.adapt(job, &pool_name(pool))
    };
    let set =
        Owner::job_set("train").spec(&json!({ "failurePolicy": { "maxRestarts": RESTARTS } }));
    // Only a replicated job of its own can name a replica's hosts.
    let set = if contender == Contender::Limit {
        (0..SLICES).fold(set, |set, pool| set.replicated(&job(&format!("w{pool}"), pool), 1))
    } else {
        set.replicated(&job("workers", 0), SLICES)
    };
    let bindings = Bindings::watch(cluster.kubeconfig(), Some("default"));
    cluster.apply(&set);
    bindings.wait_for(SLICES * SHAPE.hosts());
    let jobs = |pools: Range<usize>| {
        let manifest = |pool| job(&format!("job-{pool}"), pool).manifest();
        cluster.create_all(&pools.filter_map(manifest).collect::<Vec<_>>());
    };
    jobs(SLICES..pools);
    bindings.wait_for((pools - SLICES) * SHAPE.hosts());
    // The limit is spared the queue, which its scheduler would try again whenever a pod goes.
    if contender != Contender::Limit {
        jobs(pools..pools + QUEUE);
    }

    let slices = cluster.wait_run(&set).slices;
    let restart = median((0..RESTARTS).map(|_| {
        let start = Instant::now();
        cluster.fail_pod(&set.gangs[0]);
        let took = bindings.wait_for(SLICES * SHAPE.hosts()) - start;
        assert_eq!(cluster.wait_run(&set).slices, slices, "{contender}: the JobSet moved");
        took
    }));
    let peak_memory = cluster.replicas.first().map(|it| usage::peak_resident(it.server.id()));
    Outcome { restart, peak_memory }
}
