//! What Kueue has admitted is spared, however far above the pods that is.

use serde_json::{Value, json};
use slicekeeper::{
    model::{Change, names::kinds},
    translate::wire,
};

use super::{Scene, outsider, urgent};
use crate::support::{Shape, Workload, nodes};

const SHAPE: Shape = Shape::v6e("2x4");

/// Metadata for an object whose UID is its name, under a controller of which the same holds.
fn owned(name: &str, kind: &str, owner: &str) -> Value {
    let owners = json!([{ "kind": kind, "name": owner, "uid": owner, "controller": true }]);
    json!({ "name": name, "namespace": "default", "uid": name, "ownerReferences": owners })
}

fn under(kind: &str, owner: &str, workload: Workload) -> Workload {
    let owners = owned("", kind, owner)["ownerReferences"].take();
    workload.template(&json!({ "metadata": { "ownerReferences": owners } }))
}

fn ray() -> Workload {
    under("RayCluster", "cluster", Workload::ray_replica("cluster", 0, SHAPE))
}

/// A scene in which `gang` runs, and Kueue has admitted the object of this kind and name.
fn admitted(gang: &Workload, kind: &str, name: &str) -> Scene {
    let mut scene = Scene::new(&nodes::pool("pool", SHAPE));
    scene.show::<wire::KueueWorkload>(&json!({
        "metadata": owned("kueues", kind, name),
        "spec": { "podSets": [{ "template": gang.pod(0) }] },
        "status": { "conditions": [{ "type": "Admitted", "status": "True" }] },
    }));
    scene.run(gang);
    scene
}

fn is_spared(mut scene: Scene, gang: &Workload) -> bool {
    scene.submit(&urgent(outsider("urgent", SHAPE)));
    scene.runs(gang)
}

#[test]
fn the_chain_of_owners_is_followed_through_rays_kinds() {
    for (kind, name, expected) in [
        ("RayCluster", "cluster", true),
        ("RayJob", "job", true),
        ("AppWrapper", "wrapper", true),
        ("RayJob", "another", false),
    ] {
        let mut scene = admitted(&ray(), kind, name);
        scene.show::<wire::Link>(&json!({ "metadata": owned("cluster", "RayJob", "job") }));
        scene.show::<wire::Link>(&json!({ "metadata": owned("job", "AppWrapper", "wrapper") }));
        // A circle must end the walk.
        scene.show::<wire::Link>(&json!({ "metadata": owned("wrapper", "RayJob", "job") }));
        assert_eq!(is_spared(scene, &ray()), expected, "{kind} {name}");
    }
}

#[test]
fn a_ray_cluster_is_spared_while_its_owner_cannot_be_read() {
    let mut scene = admitted(&ray(), "RayJob", "job");
    scene.planner.apply(Change::Blind(kinds::RAY_CLUSTERS, true));
    assert!(is_spared(scene, &ray()));
}

#[test]
fn a_pods_marks_count_only_where_its_owner_is_of_a_kind_that_is_not_followed() {
    let marks: [fn(Workload) -> Workload; 2] = [
        |it| it.label("workload.codeflare.dev/appwrapper", "wrapper"),
        |it| it.annotation("kueue.x-k8s.io/workload", "kueues"),
    ];
    for mark in marks {
        let foreign = under("JAXJob", "jax", Workload::bare_pods("jax", SHAPE));
        for (gang, expected) in [
            (mark(foreign.clone()), true),
            (foreign, false),
            (mark(Workload::job("job", SHAPE)), false),
        ] {
            assert_eq!(is_spared(admitted(&gang, "AppWrapper", "wrapper"), &gang), expected);
        }
    }
}
