//! Devices that come through resource claims, described as Google's drivers describe them.

use serde_json::{Value, json};

use super::{Node, Workload, shape::TPU};

pub const VERSION: &str = "resource.k8s.io/v1";
/// The name of the TPU driver, and of its class.
pub const TPU_DRIVER: &str = "tpu.google.com";
pub const NETWORK_CLASS: &str = "netdev.google.com";
pub const NETWORK_DRIVER: &str = "dra.net";

fn object(kind: &str, name: &str, spec: &Value) -> Value {
    json!({ "apiVersion": VERSION, "kind": kind, "metadata": { "name": name }, "spec": spec })
}

pub fn class(name: &str, driver: &str) -> Value {
    let selector = json!({ "cel": { "expression": format!("device.driver == {driver:?}") } });
    object("DeviceClass", name, &json!({ "selectors": [selector] }))
}

/// A claim in the namespace `default` for this many devices of a class, or else for all.
pub fn claim(name: &str, class: &str, count: Option<u32>) -> Value {
    let mode = if count.is_some() { "ExactCount" } else { "All" };
    let exactly = json!({ "deviceClassName": class, "allocationMode": mode, "count": count });
    let requests = json!([{ "name": "devices", "exactly": exactly }]);
    let mut claim = object("ResourceClaim", name, &json!({ "devices": { "requests": requests } }));
    claim["metadata"]["namespace"] = "default".into();
    claim
}

/// A template for such claims.
pub fn template(name: &str, class: &str, count: Option<u32>) -> Value {
    let mut template = claim(name, class, count);
    template["kind"] = "ResourceClaimTemplate".into();
    template["spec"] = json!({ "spec": template["spec"] });
    template
}

/// A node's ResourceSlice.
pub fn slice(node: &str, driver: &str, count: usize) -> Value {
    let device = |index: usize| {
        let attributes = json!({
            "index": { "int": index },
            "uuid": { "string": format!("{node}-{index}") },
            "tpuGen": { "string": "v6e" },
            "chipCount": { "int": count },
        });
        let attributes = (driver == TPU_DRIVER).then_some(attributes);
        json!({ "name": index.to_string(), "attributes": attributes })
    };
    let spec = json!({
        "driver": driver,
        "nodeName": node,
        "pool": { "name": node, "generation": 1, "resourceSliceCount": 1 },
        "devices": (0..count).map(device).collect::<Value>(),
    });
    object("ResourceSlice", &format!("{node}-{driver}"), &spec)
}

/// Replaces these hosts' device plugin with the DRA driver, and returns its ResourceSlices.
pub fn with_driver(nodes: &mut [Node]) -> Vec<Value> {
    let switch = |node: &mut Node| {
        let chips = node.0["status"]["capacity"][TPU].as_str().and_then(|it| it.parse().ok());
        node.label("cloud.google.com/gke-tpu-dra-driver", "true").patch(
            &json!({ "status": { "capacity": { TPU: null }, "allocatable": { TPU: null } } }),
        );
        let name = node.0["metadata"]["name"].as_str().expect("a name");
        slice(name, TPU_DRIVER, chips.expect("a TPU host"))
    };
    nodes.iter_mut().map(switch).collect()
}

impl Workload {
    /// Each pod gets a claim of its own from this template.
    pub fn claiming(self, template: &str) -> Self {
        let mut containers = self.pod_template()["spec"]["containers"].clone();
        containers[0]["resources"]["claims"] = json!([{ "name": "devices" }]);
        let claims = json!([{ "name": "devices", "resourceClaimTemplateName": template }]);
        self.pod_spec(&json!({ "resourceClaims": claims, "containers": containers }))
    }

    /// The same, in place of its `google.com/tpu`.
    pub fn claiming_only(self, template: &str) -> Self {
        self.limit(TPU, Value::Null).claiming(template)
    }
}
