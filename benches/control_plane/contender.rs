//! The ways to place a Job that are compared.

use std::fmt;

use serde_json::{Value, json};

use crate::{
    scenario::SHAPE,
    support::{
        Cluster, Controller, Kind, Mode, Workload,
        shape::{ACCELERATOR, NODE_POOL, TPU},
        wait_until,
    },
};

const KUEUE_QUEUE: &str = "slices";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Contender {
    /// Each Job already names its hosts, so nothing is left to decide.
    Limit,
    /// The stock scheduler, which knows nothing of slices.
    Scheduler,
    /// Pod affinity and anti-affinity on the node pool, as JobSet's exclusive placement has it.
    Affinity,
    /// The real Kueue, with topology-aware scheduling by node pool.
    Kueue,
    Gates,
    Extender,
}

impl Contender {
    pub(crate) const NAMED: [(&str, Self); 6] = [
        ("limit", Self::Limit),
        ("scheduler", Self::Scheduler),
        ("affinity", Self::Affinity),
        ("kueue", Self::Kueue),
        ("gates", Self::Gates),
        ("extender", Self::Extender),
    ];

    pub(crate) fn controllers(self) -> &'static [Controller] {
        if self == Self::Kueue { &[Controller::Kueue] } else { &[] }
    }

    pub(crate) fn start(self, cluster: &mut Cluster) {
        if matches!(self, Self::Gates | Self::Extender) {
            cluster.install_records();
        }
        match self {
            Self::Limit | Self::Scheduler | Self::Affinity => cluster.start_default_scheduler(),
            Self::Kueue => {
                cluster.start_default_scheduler();
                create_kueue_queue(cluster);
            }
            Self::Gates => cluster.serve(Mode::Gates, &[]),
            Self::Extender => cluster.serve(Mode::Extender, &[]),
        }
    }

    /// The Job as this contender's user would write it. Only the limit may look at `pool`.
    pub(crate) fn adapt(self, job: Workload, pool: &str) -> Workload {
        let required = |rule| json!({ "requiredDuringSchedulingIgnoredDuringExecution": rule });
        let affinity = match self {
            Self::Gates | Self::Extender => return job,
            Self::Scheduler => Value::Null,
            Self::Kueue => {
                let labels = json!({ "kueue.x-k8s.io/queue-name": KUEUE_QUEUE });
                let job = job.annotation("kueue.x-k8s.io/podset-required-topology", NODE_POOL);
                return job.tolerating(TPU).patch(&json!({ "metadata": { "labels": labels } }));
            }
            Self::Limit => {
                let term = |host| {
                    let values = [format!("{pool}-{host}")];
                    json!({ "matchFields": [{ "key": "metadata.name", "operator": "In", "values": values }] })
                };
                let terms: Vec<_> = (0..job.size).map(term).collect();
                json!({ "nodeAffinity": required(json!({ "nodeSelectorTerms": terms })) })
            }
            Self::Affinity => {
                let pool_of = |operator| {
                    let rules = json!([
                        { "key": "app", "operator": "Exists" },
                        { "key": "app", "operator": operator, "values": [job.name] },
                    ]);
                    let selector = json!({ "matchExpressions": rules });
                    required(json!([{ "labelSelector": selector, "topologyKey": NODE_POOL }]))
                };
                json!({ "podAffinity": pool_of("In"), "podAntiAffinity": pool_of("NotIn") })
            }
        };
        job.tolerating(TPU).pod_spec(&json!({ "affinity": affinity }))
    }
}

fn create_kueue_queue(cluster: &Cluster) {
    let levels = [NODE_POOL, "kubernetes.io/hostname"].map(|label| json!({ "nodeLabel": label }));
    let flavor =
        json!({ "nodeLabels": { ACCELERATOR: SHAPE.accelerator }, "topologyName": KUEUE_QUEUE });
    let ample =
        json!({ "name": KUEUE_QUEUE, "resources": [{ "name": TPU, "nominalQuota": "1M" }] });
    let quota = json!({
        "namespaceSelector": {},
        "resourceGroups": [{ "coveredResources": [TPU], "flavors": [ample] }],
    });
    let version = Kind::KUEUE_WORKLOAD.0;
    for (kind, namespace, spec) in [
        ("Topology", "", json!({ "levels": levels })),
        ("ResourceFlavor", "", flavor),
        ("ClusterQueue", "", quota),
        ("LocalQueue", "default", json!({ "clusterQueue": KUEUE_QUEUE })),
    ] {
        let metadata = json!({ "name": KUEUE_QUEUE, "namespace": namespace });
        cluster.create(
            &json!({ "apiVersion": version, "kind": kind, "metadata": metadata, "spec": spec }),
        );
    }
    wait_until("Kueue's queue to be active", || {
        cluster.get(Kind(version, "ClusterQueue"), KUEUE_QUEUE).is_some_and(|it| it.is("Active"))
    });
}

impl fmt::Display for Contender {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(match self {
            Self::Limit => "the limit",
            Self::Scheduler => "kube-scheduler alone",
            Self::Affinity => "pod affinity",
            Self::Kueue => "Kueue",
            Self::Gates => "gates mode",
            Self::Extender => "extender mode",
        })
    }
}
