//! Pods with volumes, which kube-scheduler binds only where and when the volume is there.
//!
//! No volume controller runs here. Each test does to the claims what one would.

use serde_json::json;

use crate::support::{
    Cluster, Kind, Mode, Object, Shape, SliceController, Workload, nodes, stays, wait_for,
};

const CLAIM: Kind = Kind("v1", "PersistentVolumeClaim");
const CLASS: &str = "on-demand";

/// Creates a claim whose volume is made only once kube-scheduler has chosen a host.
fn create_claim(cluster: &Cluster, name: &str) -> Object {
    cluster.create_if_absent(&json!({
        "apiVersion": "storage.k8s.io/v1",
        "kind": "StorageClass",
        "metadata": { "name": CLASS },
        "provisioner": "example.com/disks",
        "volumeBindingMode": "WaitForFirstConsumer",
    }));
    cluster.create(&json!({
        "apiVersion": CLAIM.0,
        "kind": CLAIM.1,
        "metadata": { "name": name, "namespace": "default" },
        "spec": {
            "storageClassName": CLASS,
            "accessModes": ["ReadWriteOnce"],
            "resources": { "requests": { "storage": "1Gi" } },
        },
    }))
}

/// Binds a claim to a new volume that only this host can reach.
fn provision(cluster: &Cluster, claim: &Object, host: &str) {
    let on_host = json!({ "key": "kubernetes.io/hostname", "operator": "In", "values": [host] });
    let terms = json!([{ "matchExpressions": [on_host] }]);
    cluster.create(&json!({
        "apiVersion": "v1",
        "kind": "PersistentVolume",
        "metadata": { "name": claim.name() },
        "spec": {
            "storageClassName": CLASS,
            "accessModes": ["ReadWriteOnce"],
            "capacity": { "storage": "1Gi" },
            "local": { "path": "/mnt/disk" },
            "claimRef": { "namespace": "default", "name": claim.name(), "uid": claim.uid() },
            "nodeAffinity": { "required": { "nodeSelectorTerms": terms } },
        },
    }));
    let metadata = json!({ "annotations": { "pv.kubernetes.io/bind-completed": "yes" } });
    cluster.patch(claim, &json!({ "metadata": metadata, "spec": { "volumeName": claim.name() } }));
    cluster.patch_status(claim, &json!({ "phase": "Bound" }));
}

fn mounting(workload: &Workload, claim: &Object) -> Workload {
    let volume = json!({ "name": "data", "persistentVolumeClaim": { "claimName": claim.name() } });
    workload.clone().pod_spec(&json!({ "volumes": [volume] }))
}

/// Waits until kube-scheduler asks for a claim's volume, and names the host that it chose.
fn wait_chosen_host(cluster: &Cluster, claim: &Object) -> String {
    wait_for("kube-scheduler to ask for a volume", || {
        let claim = cluster.get(CLAIM, &format!("default/{}", claim.name()))?;
        claim.annotation("volume.kubernetes.io/selected-node").map(str::to_owned)
    })
}

#[test]
fn no_pod_is_pinned_to_the_host_that_has_its_siblings_volume() {
    let shape = Shape::v6e("2x4");
    let cluster = Cluster::start(Mode::Gates);
    let claim = create_claim(&cluster, "data");
    provision(&cluster, &claim, "a-0");
    // The hosts come last, so that both pods are known when the first is pinned.
    let gang = Workload::bare_pods("gang", shape);
    cluster.submit_pods(&gang, [0]);
    cluster.submit_pods(&mounting(&gang, &claim), [1]);
    cluster.wait_waiting(&gang);
    cluster.add_nodes(nodes::pool("a", shape));

    let host = wait_for("the pod without a volume to bind", || {
        cluster.pods_of(&gang)[0].host().map(str::to_owned)
    });
    assert_eq!(host, "a-1");
    assert_eq!(cluster.wait_whole(&gang), "a");
}

/// While kube-scheduler waits for a volume, nothing on the pod shows that it has a host.
#[test]
fn a_slice_stays_while_kube_scheduler_waits_for_its_pods_volumes() {
    let mut cluster = Cluster::bare();
    let gke = SliceController::start(&cluster);
    cluster.add_nodes(nodes::cubes("b", 1));
    cluster.serve(Mode::Extender, &["--bind-timeout", "3s", "--slice-idle", "1s"]);
    let gang = Workload::bare_pods("gang", Shape::tpu7x("2x2x2"));
    let claims = ["data-0", "data-1"].map(|name| create_claim(&cluster, name));
    for (index, claim) in claims.iter().enumerate() {
        cluster.submit_pods(&mounting(&gang, claim), [index]);
    }
    let hosts = claims.each_ref().map(|claim| wait_chosen_host(&cluster, claim));
    let slice = gke.history().remove(0);

    // Longer than both flags and the 10 s in which an ordinary binding arrives, all together.
    stays("the Slice stays", 15, || gke.slice(slice.name()).is_some_and(|it| !it.is_terminating()));
    for (claim, host) in claims.iter().zip(&hosts) {
        provision(&cluster, claim, host);
    }
    assert_eq!(cluster.wait_whole(&gang), slice.name());
    assert_eq!(gke.history().len(), 1);
}
