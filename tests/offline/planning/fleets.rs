//! What real fleets and their other controllers bring about.

use std::time::Duration;

use serde_json::json;
use slicekeeper::{planner::Reason, translate::wire::format_time};

use super::{Scene, outsider, scheduled_by, with_jobs};
use crate::support::{
    Shape, Workload, nodes,
    shape::{ACCELERATOR, TOPOLOGY},
    slices,
};

const PAIR: Shape = Shape::v6e("2x4");

#[test]
fn a_job_that_allows_several_shapes_takes_one_that_is_free_even_if_it_must_be_formed() {
    let (fixed, formed) = (Shape::v6e("4x4"), Shape::tpu7x("2x2x4"));
    let term = |shape: Shape| {
        let rule = |key, value| json!({ "key": key, "operator": "In", "values": [value] });
        let rules = [rule(ACCELERATOR, shape.accelerator), rule(TOPOLOGY, shape.topology)];
        json!({ "matchExpressions": rules })
    };
    let terms = json!({ "nodeSelectorTerms": [term(fixed), term(formed)] });
    let required = json!({ "requiredDuringSchedulingIgnoredDuringExecution": terms });
    let spec = json!({ "nodeSelector": null, "affinity": { "nodeAffinity": required } });
    let either = |name| Workload::job(name, fixed).pod_spec(&spec);

    let mut scene = Scene::new(&[nodes::pool("pool", fixed), nodes::cube("cube", "b")].concat());
    scene.run(&outsider("holder", fixed));
    // A search that fails for a pod which names no topology must not answer for one that does.
    scene.refuse(&Workload::job("any", fixed).pod_spec(&json!({ "nodeSelector": null })));
    scene.run(&either("either"));
    assert_eq!(scene.formed[0].partitions, [nodes::partition_id("cube", "2x2x4", 0)]);
    scene.restart();
    scene.run(&either("next"));
    assert_eq!(scene.formed.len(), 2);
}

#[test]
fn no_slice_is_formed_for_the_workloads_of_kueues_slice_controller() {
    let shape = Shape::tpu7x("2x2x2");
    let level = "cloud.google.com/gke-tpu-partition-2x2x2-id";
    let kueues = |name| {
        outsider(name, shape).annotation("kueue.x-k8s.io/podset-slice-required-topology", level)
    };
    let mut scene = Scene::new(&nodes::cube("cube", "b"));
    let (stranger, gang) = (kueues("stranger").namespace("other"), kueues("gang"));
    scene.refuse(&stranger);
    assert!(scene.refuse(&gang).contains("Kueue's slice controller"));

    let mut slice = slices::manifest("theirs", "2x2x2", &[nodes::partition_id("cube", "2x2x2", 0)]);
    slice["metadata"]["annotations"] = json!({
        "accelerator.gke.io/owner-workload-namespace": "default",
        "accelerator.gke.io/owner-workload-name": "gang",
    });
    scene.add_slice(slice);
    scene.pass(5);
    assert!(scene.runs(&gang) && scene.formed.is_empty());
    scene.run(&outsider("ours", shape));
}

#[test]
fn dead_nodes_beside_a_pools_new_hosts_are_passed_over() {
    let mut scene = Scene::new(&nodes::pool("pool", PAIR));
    let mut new = nodes::pool("pool", PAIR);
    for (nth, host) in new.iter_mut().enumerate() {
        let metadata =
            json!({ "name": format!("new-{nth}"), "creationTimestamp": format_time(scene.now) });
        host.patch(&json!({ "metadata": metadata }));
        let conditions = json!([{ "type": "Ready", "status": "Unknown" }]);
        scene
            .patch_node(&format!("pool-{nth}"), &json!({ "status": { "conditions": conditions } }));
    }
    scene.add_nodes(&new);
    for name in ["first", "after-a-restart"] {
        let gang = outsider(name, PAIR);
        scene.run(&gang);
        assert_eq!(scene.hosts(&gang), ["new-0", "new-1"]);
        scene.end(&gang);
        scene.restart();
    }
}

#[test]
fn a_job_that_is_not_indexed_frees_a_slice_when_it_shrinks() {
    let mut scene = with_jobs(&nodes::pools("p", 3, PAIR));
    let job = Workload::job("job", PAIR)
        .size(6)
        .patch(&json!({ "spec": { "completionMode": "NonIndexed" } }));
    scene.run(&job);
    scene.patch_job("job", &json!({ "spec": { "parallelism": 4 } }));
    for pod in scene.pods_of(&job) {
        if matches!(pod.host(), Some("p0-0" | "p1-0")) {
            scene.remove_pod(pod.uid());
        }
    }
    scene.pass(5);
    assert_eq!(scene.pods_of(&job).len(), 3, "one pod is evicted");
    scene.submit_pods(&job, 0..1);
    assert_eq!((scene.running(&job).len(), scene.pools(&job).len()), (4, 2));
    scene.run(&outsider("next", PAIR));
}

#[test]
fn a_claim_outlasts_its_timeout_only_while_the_scheduler_is_busy_with_other_pods() {
    let mut scene = Scene::new(&nodes::pool("pool", PAIR));
    let [gang, other] = [outsider("gang", PAIR), outsider("other", Shape::v5e("2x4"))]
        .map(|workload| scheduled_by("slicekeeper", workload));
    scene.submit_all(&[other.clone(), gang.clone()]);
    for _ in 0..2 * 120 {
        scene.offer(&other, 0, &[]);
        scene.planner.tick(scene.now);
        scene.now = scene.now + Duration::from_millis(500);
    }
    scene.step();
    assert_eq!(scene.told(&gang, Reason::PlacementFailed), None);
    scene.pass(3);
    assert!(scene.told(&gang, Reason::PlacementFailed).unwrap().starts_with("no pod reached"));
}
