//! No label, annotation or order of calls aborts the process or sizes an allocation.

use serde_json::json;
use slicekeeper::{planner::Reason, translate::wire};

use super::{Scene, outsider, scheduled_by};
use crate::support::{Shape, Workload, nodes, shape::SLICE_TOPOLOGY};

const SHAPE: Shape = Shape::v6e("2x4");

#[test]
fn a_gang_that_ends_while_its_offer_is_judged_is_refused() {
    let mut scene = Scene::new(&nodes::pool("p", SHAPE));
    let gang = outsider("gang", SHAPE).annotation("slicekeeper.io/max-wait", "0").limit("cpu", "8");
    let gang = scheduled_by("slicekeeper", gang);
    scene.submit_pods(&gang, 0..1);
    let filler = Workload::cpu_pod("filler", "1000").pod_spec(&json!({ "nodeName": "p-0" }));
    scene.show::<wire::Pod>(&filler.pod(0));

    assert!(scene.offer(&gang, 0, &["p-1"]).is_empty());
    scene.pass(1);
    assert!(scene.told(&gang, Reason::MaxWaitExceeded).is_some());
}

#[test]
fn huge_numbers_on_a_started_job_set_leave_its_hold_standing() {
    let numbers = ["2000000000", "4294967295", "18446744073709551615"];
    let keys = [
        "jobset.sigs.k8s.io/replicatedjob-replicas",
        "batch.kubernetes.io/job-completion-index",
        "batch.kubernetes.io/job-index-failure-count",
    ];
    for (key, number) in keys.iter().flat_map(|key| numbers.map(|number| (key, number))) {
        let mut scene = Scene::new(&nodes::pools("p", 2, SHAPE));
        let replicas = Workload::job_set("set", SHAPE, 2);
        scene.run(&replicas[0]);
        for pod in scene.pods_of(&replicas[0]) {
            scene.patch_pod(pod.uid(), &json!({ "metadata": { "labels": { *key: number } } }));
        }
        scene.restart();
        scene.pass(5);
        assert!(scene.runs(&replicas[0]), "{key}={number}");
        if number.parse::<u32>().is_ok() {
            scene.refuse(&outsider("rival", SHAPE));
        }
    }
}

#[test]
fn huge_numbers_on_waiting_pods_stop_nobody_else() {
    let huge = "4294967295";
    let gang = || outsider("gang", SHAPE).label("slicekeeper.io/gang", "gang");
    let group = |field: &str| {
        Workload::leader_worker_group("set", 0, SHAPE)
            .label(&format!("leaderworkerset.sigs.k8s.io/{field}"), huge)
    };
    let replica = Workload::job_set("set", SHAPE, 2).remove(0);
    for odd in [
        replica.label("jobset.sigs.k8s.io/replicatedjob-replicas", huge),
        gang().label("apps.kubernetes.io/pod-index", huge),
        gang().annotation(SLICE_TOPOLOGY, "1024x1024x1024"),
        gang().annotation("slicekeeper.io/max-run", "18446744073709551615s"),
        gang().annotation("slicekeeper.io/max-wait", "18446744073709551615s"),
        group("size"),
        group("subgroup-size"),
        Workload::bare_pods("group", SHAPE)
            .label("kueue.x-k8s.io/pod-group-name", "group")
            .annotation("kueue.x-k8s.io/pod-group-total-count", huge),
    ] {
        let mut scene = Scene::new(&nodes::pools("p", 3, SHAPE));
        scene.submit(&odd);
        scene.restart();
        scene.skip_to("00:02");
        scene.run(&outsider("other", SHAPE));
    }
}
