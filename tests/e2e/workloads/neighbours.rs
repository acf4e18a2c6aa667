//! The marks that Kueue and GKE put on pods.

use serde_json::json;

use super::{SHAPE, start};
use crate::support::{Mode, Workload, in_both_modes, start_scheduler};

in_both_modes!(pods_that_name_a_scheduler_of_gke_are_placed);

#[test]
fn kueues_pod_group_annotation_tells_bare_pods_apart() {
    let cluster = start(Mode::Extender, &[], 2, &[]);
    let groups = ["a", "b"].map(|name| {
        Workload::bare_pods(name, SHAPE).annotation("kueue.x-k8s.io/pod-group-name", name)
    });
    for count in 1..=2 {
        for group in &groups {
            cluster.submit_pods(group, [count - 1]);
            cluster.wait_running(group, count);
        }
    }
    assert_ne!(cluster.wait_whole(&groups[0]), cluster.wait_whole(&groups[1]));
}

fn pods_that_name_a_scheduler_of_gke_are_placed(mode: Mode) {
    let names = ["high-throughput-scheduler", "default-scheduler", "first-fit"];
    let cluster = start(mode, &[], names.len(), &[]);
    let config = json!({
        "apiVersion": "kubescheduler.config.k8s.io/v1",
        "kind": "KubeSchedulerConfiguration",
        "clientConnection": { "kubeconfig": cluster.kubeconfig() },
        "profiles": names.map(|name| json!({ "schedulerName": format!("gke.io/{name}") })),
    });
    let _gke = start_scheduler(&cluster.folder.write("gke.json", config.to_string()));

    for name in names {
        let scheduler = json!({ "schedulerName": format!("gke.io/{name}") });
        let gang = Workload::bare_pods(name, SHAPE).label("slicekeeper.io/gang", name);
        let gang = gang.pod_spec(&scheduler);
        let pod = cluster.dry_run(&gang.pod(0)).unwrap();
        let is_ours = pod.is_gated() || pod["spec"]["schedulerName"] == "slicekeeper";
        assert!(is_ours, "a pod for gke.io/{name} bypasses slicekeeper");
        cluster.place(&gang);
    }
}
