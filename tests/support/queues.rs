//! Queues, as operators write them.

use serde_json::{Value, json};

use super::{Cluster, Kind, Object, Shape, object::merge, wait_for, wait_until};

pub const QUEUE: Kind = Kind("slicekeeper.io/v1alpha1", "TpuQueue");

/// For the namespace of its name, unless `spec` says otherwise.
pub fn manifest(name: &str, spec: &Value) -> Value {
    let mut manifest = json!({
        "apiVersion": QUEUE.0,
        "kind": QUEUE.1,
        "metadata": { "name": name },
        "spec": { "namespaces": [name] },
    });
    merge(&mut manifest["spec"], spec);
    manifest
}

/// A spec that counts slices of a shape, and whose workloads are not spared.
pub fn slices(shape: Shape, guaranteed: usize, limit: Option<usize>) -> Value {
    let chips = |slices: usize| slices * shape.hosts() * shape.chips_per_host;
    let quota = json!({ "accelerator": shape.accelerator, "guaranteed": chips(guaranteed), "limit": limit.map(chips) });
    json!({ "quotas": [quota], "minRun": 0 })
}

impl Cluster {
    /// Installs the chart's CRD. A server that already runs takes a few seconds to notice.
    pub fn install_queues(&self) {
        let yaml = include_str!("../../charts/slicekeeper/crds/tpuqueues.yaml");
        self.create_crd(&serde_saphyr::from_str(yaml).expect("valid YAML"));
        wait_until("queues to be served", || self.answers(&QUEUE.path("")));
    }

    /// Waits until a queue's status has these chips used, borrowed and waiting.
    #[track_caller]
    pub fn wait_share(&self, name: &str, chips: [u64; 3]) -> Object {
        wait_for(&format!("queue {name} to report {chips:?}"), || {
            let shown = |queue: &Object| {
                ["used", "borrowed", "waiting"].map(|it| queue["status"][it].as_u64())
            };
            self.get(QUEUE, name).filter(|queue| shown(queue) == chips.map(Some))
        })
    }
}
