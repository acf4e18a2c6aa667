//! kube-scheduler's extender protocol.
//!
//! Calls are parsed by borrowing, and Node objects are echoed unparsed. A reply is in the form
//! that was asked, and holds only nodes that were offered: the scheduler doesn't check.

use std::{borrow::Cow, collections::BTreeMap, sync::Arc};

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::{wire, workload};
use crate::{model::Worker, planner::Verdict};

/// The most refused nodes that a reply gives a reason for. The reason is the same for all, and
/// writing it thousands of times would cost more than the rest of the call.
const REASONS: usize = 100;

#[derive(Clone, Deserialize, Serialize, PartialEq, Eq, PartialOrd, Ord)]
struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

/// The body of `/filter` and `/prioritize`.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Args<'a> {
    #[serde(alias = "pod")]
    pod: wire::Pod,
    #[serde(borrow, alias = "nodes")]
    nodes: Option<NodeList<'a>>,
    #[serde(borrow, alias = "nodenames", alias = "nodeNames")]
    node_names: Option<Vec<Text<'a>>>,
}

#[derive(Deserialize, Serialize)]
struct NodeList<'a> {
    #[serde(borrow, default, deserialize_with = "wire::or_default")]
    items: Vec<&'a RawValue>,
}

#[derive(Deserialize)]
struct Identified<'a> {
    #[serde(borrow)]
    metadata: Identity<'a>,
}

#[derive(Deserialize)]
struct Identity<'a> {
    #[serde(borrow, default)]
    name: Cow<'a, str>,
    #[serde(borrow, default)]
    uid: Cow<'a, str>,
}

/// A pod, and the nodes that passed the scheduler's own filters.
pub struct Offer<'a> {
    /// Absent if the pod asks for no chips. The scheduler calls even for a request of 0.
    pub worker: Option<Arc<Worker>>,
    names: Vec<Text<'a>>,
    nodes: Option<Vec<&'a RawValue>>,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "PascalCase")]
pub struct FilterReply<'a> {
    nodes: Option<NodeList<'a>>,
    node_names: Option<Vec<&'a str>>,
    failed_nodes: BTreeMap<&'a str, &'a str>,
    /// No preemption by the scheduler would change our answer.
    failed_and_unresolvable_nodes: BTreeMap<&'a str, &'a str>,
    error: &'a str,
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
pub struct HostScore<'a> {
    host: &'a str,
    score: u8,
}

impl<'a> Offer<'a> {
    pub fn parse(body: &'a [u8]) -> serde_json::Result<Self> {
        let args: Args = wire::parse(body)?;
        let worker = workload::worker(&args.pod).map(Arc::new);
        let (names, nodes) = match (args.node_names, args.nodes) {
            (None, Some(NodeList { items })) => {
                let name = |node: &&'a RawValue| {
                    serde_json::from_str(node.get())
                        .map(|node: Identified| Text(node.metadata.name))
                };
                (items.iter().map(name).collect::<Result<_, _>>()?, Some(items))
            }
            (names, _) => (names.unwrap_or_default(), None),
        };
        Ok(Self { worker, names, nodes })
    }

    pub fn names(&self) -> Vec<&str> {
        self.names.iter().map(|name| &*name.0).collect()
    }

    /// The verdict for a pod that is none of our business.
    pub fn pass_all(&self) -> Verdict {
        Verdict { passed: (0..self.names.len()).collect(), reason: String::new() }
    }

    pub fn reply<'r>(&'r self, verdict: &'r Verdict) -> FilterReply<'r> {
        let passed = || verdict.passed.iter().copied();
        let refused = (0..self.names.len()).filter(|at| verdict.passed.binary_search(at).is_err());
        // The scheduler shows reasons only if no node passes, so a long list of them is wasted.
        let is_wasted =
            !verdict.passed.is_empty() && self.names.len() > verdict.passed.len() + REASONS;
        FilterReply {
            nodes: self
                .nodes
                .as_ref()
                .map(|nodes| NodeList { items: passed().map(|at| nodes[at]).collect() }),
            node_names: self
                .nodes
                .is_none()
                .then(|| passed().map(|at| &*self.names[at].0).collect()),
            failed_and_unresolvable_nodes: refused
                .take(if is_wasted { 0 } else { REASONS })
                .map(|at| (&*self.names[at].0, &*verdict.reason))
                .collect(),
            ..FilterReply::default()
        }
    }

    pub fn scores(&self, scores: impl IntoIterator<Item = u8>) -> Vec<HostScore<'_>> {
        let pairs = self.names.iter().zip(scores);
        pairs.map(|(name, score)| HostScore { host: &name.0, score }).collect()
    }
}

impl<'a> FilterReply<'a> {
    /// The scheduler retries the pod after a back-off, and preempts nobody for it.
    pub fn error(error: &'a str) -> Self {
        Self { error, ..Self::default() }
    }
}

/// The body of `/preempt`.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct PreemptArgs<'a> {
    pod: wire::Pod,
    #[serde(borrow)]
    node_name_to_victims: Option<BTreeMap<String, Option<Victims<Identified<'a>>>>>,
    node_name_to_meta_victims: Option<BTreeMap<String, Option<Victims<Victim>>>>,
}

#[derive(Deserialize, Serialize)]
#[serde(bound(deserialize = "T: Deserialize<'de>"))]
struct Victims<T> {
    /// Kubernetes 1.38 also names nodes on which it would evict nobody.
    #[serde(rename = "Pods", default = "Vec::new", deserialize_with = "wire::or_default")]
    pods: Vec<T>,
    #[serde(rename = "NumPDBViolations", default)]
    violations: i64,
}

impl<T> Victims<T> {
    fn reduced(victims: Option<Self>, victim: impl Fn(T) -> Victim) -> Victims<Victim> {
        let Self { pods, violations } = victims.unwrap_or(Self { pods: Vec::new(), violations: 0 });
        Victims { pods: pods.into_iter().map(victim).collect(), violations }
    }
}

#[derive(Deserialize, Serialize)]
struct Victim {
    #[serde(rename = "UID")]
    uid: String,
}

/// A pod, and whom the scheduler would evict for it on each node.
#[derive(Serialize)]
pub struct Preemption {
    #[serde(skip)]
    pub worker: Option<Arc<Worker>>,
    #[serde(rename = "NodeNameToMetaVictims")]
    plans: BTreeMap<String, Victims<Victim>>,
}

impl Preemption {
    pub fn parse(body: &[u8]) -> serde_json::Result<Self> {
        let args: PreemptArgs = wire::parse(body)?;
        let by_uid = |pod: Identified| Victim { uid: pod.metadata.uid.into_owned() };
        let full = args.node_name_to_victims.into_iter().flatten();
        let full = full.map(|(node, victims)| (node, Victims::reduced(victims, by_uid)));
        let meta = args.node_name_to_meta_victims.into_iter().flatten();
        let plans = full
            .chain(meta.map(|(node, victims)| (node, Victims::reduced(victims, |it| it))))
            .collect();
        Ok(Self { worker: workload::worker(&args.pod).map(Arc::new), plans })
    }

    /// Each node, with the UIDs of its victims.
    pub fn plans(&self) -> Vec<(&str, Vec<&str>)> {
        let plans = self.plans.iter();
        plans
            .map(|(node, victims)| (&**node, victims.pods.iter().map(|pod| &*pod.uid).collect()))
            .collect()
    }

    /// Keeps the plans that are allowed, in the order of [`Self::plans`]. What is left is the reply.
    pub fn retain(&mut self, allowed: Vec<bool>) {
        let mut allowed = allowed.into_iter();
        self.plans.retain(|_, _| allowed.next().unwrap_or(false));
    }
}
