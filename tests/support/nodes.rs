//! Nodes labelled as GKE labels them. Host 3 of pool `a` is called `a-3`.

use serde_json::{Value, json};

use super::{
    Shape,
    object::{merge, now},
    shape::{
        ACCELERATOR, BLOCK, CREATED_BY_MIG, NODE_POOL, PARTITIONS, RESERVATION, TOPOLOGY,
        TOPOLOGY_MODE, TPU,
    },
};

/// Labels that every GKE node has and placement has no use for.
const GKE_LABELS: [(&str, &str); 21] = [
    ("beta.kubernetes.io/arch", "amd64"),
    ("beta.kubernetes.io/os", "linux"),
    ("cloud.google.com/gke-boot-disk", "hyperdisk-balanced"),
    ("cloud.google.com/gke-container-runtime", "containerd"),
    ("cloud.google.com/gke-cpu-scaling-level", "180"),
    ("cloud.google.com/gke-logging-variant", "DEFAULT"),
    ("cloud.google.com/gke-max-pods-per-node", "110"),
    ("cloud.google.com/gke-memory-gb-scaling-level", "737"),
    ("cloud.google.com/gke-netd-ready", "true"),
    ("cloud.google.com/gke-os-distribution", "cos"),
    ("cloud.google.com/gke-provisioning", "standard"),
    ("cloud.google.com/gke-stack-type", "IPV4"),
    ("cloud.google.com/private-node", "false"),
    ("failure-domain.beta.kubernetes.io/region", "us-east5"),
    ("failure-domain.beta.kubernetes.io/zone", "us-east5-a"),
    ("iam.gke.io/gke-metadata-server-enabled", "true"),
    ("kubernetes.io/arch", "amd64"),
    ("kubernetes.io/os", "linux"),
    ("topology.gke.io/zone", "us-east5-a"),
    ("topology.kubernetes.io/region", "us-east5"),
    ("topology.kubernetes.io/zone", "us-east5-a"),
];

/// A node that is yet to be created. It is Ready, and has 100 CPUs and 400Gi of memory.
#[derive(Clone)]
pub struct Node(pub Value);

impl Node {
    /// A node without TPUs.
    pub fn plain(name: &str) -> Self {
        let mut node =
            Self(json!({ "apiVersion": "v1", "kind": "Node", "metadata": { "name": name } }));
        for (key, value) in GKE_LABELS {
            node.label(key, value);
        }
        node.label("kubernetes.io/hostname", name).ready(true);
        node.resource("cpu", "100").resource("memory", "400Gi").resource("pods", "110");
        node
    }

    pub(super) fn tpu(pool: &str, index: usize, shape: Shape) -> Self {
        let (chips, machine) = (shape.chips_per_host.to_string(), shape.machine_type());
        let mut node = Self::plain(&format!("{pool}-{index}"));
        node.label(NODE_POOL, pool)
            .label(ACCELERATOR, shape.accelerator)
            .label(TOPOLOGY, shape.topology)
            .label("cloud.google.com/gke-accelerator-count", &chips)
            .label("cloud.google.com/machine-family", machine.split('-').next().unwrap_or_default())
            .label("beta.kubernetes.io/instance-type", &machine)
            .label("node.kubernetes.io/instance-type", &machine)
            .resource(TPU, &chips)
            .taint(TPU, "present");
        node
    }

    /// Applies a JSON merge patch.
    pub fn patch(&mut self, patch: &Value) -> &mut Self {
        merge(&mut self.0, patch);
        self
    }

    pub fn label(&mut self, key: &str, value: &str) -> &mut Self {
        self.patch(&json!({ "metadata": { "labels": { key: value } } }))
    }

    pub fn unlabel(&mut self, key: &str) -> &mut Self {
        self.patch(&json!({ "metadata": { "labels": { key: null } } }))
    }

    pub fn annotation(&mut self, key: &str, value: &str) -> &mut Self {
        self.patch(&json!({ "metadata": { "annotations": { key: value } } }))
    }

    /// Sets both capacity and allocatable.
    pub fn resource(&mut self, name: &str, amount: &str) -> &mut Self {
        self.patch(
            &json!({ "status": { "capacity": { name: amount }, "allocatable": { name: amount } } }),
        )
    }

    /// Adds a `NoSchedule` taint.
    pub fn taint(&mut self, key: &str, value: &str) -> &mut Self {
        let mut taints = self.0["spec"]["taints"].as_array().cloned().unwrap_or_default();
        taints.push(json!({ "key": key, "value": value, "effect": "NoSchedule" }));
        self.patch(&json!({ "spec": { "taints": taints } }))
    }

    /// Sets the condition alone, without the taint that a real cluster adds a little later.
    pub fn ready(&mut self, ready: bool) -> &mut Self {
        self.patch(&json!({ "status": readiness(ready) }))
    }
}

pub(super) fn readiness(ready: bool) -> Value {
    let status = if ready { "True" } else { "False" };
    json!({ "conditions": [{ "type": "Ready", "status": status, "lastTransitionTime": now() }] })
}

/// A node pool that is one slice.
pub fn pool(name: &str, shape: Shape) -> Vec<Node> {
    (0..shape.hosts()).map(|index| Node::tpu(name, index, shape)).collect()
}

/// Pools called `{prefix}0`, `{prefix}1` and so on.
pub fn pools(prefix: &str, count: usize, shape: Shape) -> Vec<Node> {
    (0..count).flat_map(|index| pool(&format!("{prefix}{index}"), shape)).collect()
}

/// A node pool in which every host is a slice of its own.
pub fn single_hosts(name: &str, count: usize, shape: Shape) -> Vec<Node> {
    assert_eq!(shape.hosts(), 1, "{shape:?} is not a single host");
    (0..count).map(|index| Node::tpu(name, index, shape)).collect()
}

/// A pool whose hosts are also labelled with smaller slices. See [`partition_id`].
pub fn sub_sliced_pool(name: &str, shape: Shape, topologies: &[&'static str]) -> Vec<Node> {
    let mut nodes = pool(name, shape);
    for &topology in topologies {
        let part = Shape { topology, ..shape };
        for (index, node) in nodes.iter_mut().enumerate() {
            node.label(
                &part.partition_label(),
                &partition_id(name, topology, index / part.hosts()),
            );
        }
    }
    nodes
}

/// 16 healthy, idle TPU7x hosts for dynamic slicing, in the cloud reservation `reservation`.
pub fn cube(name: &str, block: &str) -> Vec<Node> {
    let mut nodes = sub_sliced_pool(name, Shape::tpu7x("4x4x4"), &PARTITIONS);
    for node in &mut nodes {
        node.unlabel(TOPOLOGY)
            .label(TOPOLOGY_MODE, "PROVISION_ONLY")
            .label(RESERVATION, "reservation")
            .label(BLOCK, block)
            .label("cloud.google.com/gce-topology-subblock", name)
            .annotation(CREATED_BY_MIG, name);
        for topology in PARTITIONS {
            node.label(&Shape::tpu7x(topology).state_label(), "HEALTHY");
        }
    }
    nodes
}

/// Cubes of one block, called `{block}-c0`, `{block}-c1` and so on.
pub fn cubes(block: &str, count: usize) -> Vec<Node> {
    (0..count).flat_map(|index| cube(&format!("{block}-c{index}"), block)).collect()
}

/// The id of a pool's nth partition or sub-slice of a topology. Each takes consecutive hosts.
pub fn partition_id(pool: &str, topology: &str, nth: usize) -> String {
    format!("{pool}-{topology}-{nth}")
}
