//! The ways to place a Job that are compared.

use std::fmt;

use serde_json::{Value, json};

use crate::support::{
    Cluster, Mode, Workload,
    shape::{NODE_POOL, TPU},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Contender {
    /// Each Job already names its hosts, so nothing is left to decide.
    Limit,
    /// The stock scheduler, which knows nothing of slices.
    Scheduler,
    /// Pod affinity and anti-affinity on the node pool, as JobSet's exclusive placement has it.
    Affinity,
    Gates,
    Extender,
}

impl Contender {
    pub(crate) fn named(name: &str) -> Self {
        match name {
            "limit" => Self::Limit,
            "scheduler" => Self::Scheduler,
            "affinity" => Self::Affinity,
            "gates" => Self::Gates,
            "extender" => Self::Extender,
            _ => panic!(
                "CONTENDERS has {name:?}; use limit, scheduler, affinity, gates, extender, restart"
            ),
        }
    }

    pub(crate) fn start(self, cluster: &mut Cluster) {
        match self {
            Self::Limit | Self::Scheduler | Self::Affinity => cluster.start_default_scheduler(),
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

impl fmt::Display for Contender {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(match self {
            Self::Limit => "the limit",
            Self::Scheduler => "kube-scheduler alone",
            Self::Affinity => "pod affinity",
            Self::Gates => "gates mode",
            Self::Extender => "extender mode",
        })
    }
}
