//! Pods that get their chips, or other devices, through resource claims.

use serde_json::{Value, json};
use slicekeeper::{
    model::{Change, names::gke},
    planner::{Action, PodAction, Reason},
    translate::wire,
};

use super::{Scene, job_set, outsider, urgent, with_jobs};
use crate::support::{
    Node, Shape, Workload,
    devices::{self, NETWORK_CLASS, NETWORK_DRIVER, TPU_DRIVER},
    nodes, queues,
    shape::{ACCELERATOR, TOPOLOGY},
};

const SHAPE: Shape = Shape::v6e("2x4");
const COUNT_LABEL: &str = "cloud.google.com/gke-accelerator-count";

/// A scene with these hosts of the device plugin and of the driver, and the template `chips`.
fn fleet(plugin: &[Node], mut driver: Vec<Node>) -> Scene {
    let slices = devices::with_driver(&mut driver);
    let mut scene = with_jobs(&[plugin, &driver].concat());
    scene.add_devices(&slices);
    scene.add_devices(&[
        devices::class(TPU_DRIVER, TPU_DRIVER),
        devices::class(NETWORK_CLASS, NETWORK_DRIVER),
        devices::template("chips", TPU_DRIVER, None),
    ]);
    scene
}

fn mixed() -> Scene {
    fleet(&nodes::pool("plugin", SHAPE), nodes::pool("driver", SHAPE))
}

fn claimant(name: &str) -> Workload {
    Workload::job(name, SHAPE)
        .claiming_only("chips")
        .patch(&json!({ "spec": { "backoffLimit": 6 } }))
}

fn was_asked(scene: &Scene, action: &PodAction) -> bool {
    scene.asked.iter().any(|it| matches!(it, Action::Pod(_, asked) if asked == action))
}

#[test]
fn each_kind_of_pod_gets_only_its_kind_of_host() {
    let mut scene = mixed();
    let (first, second) = (outsider("first", SHAPE).claiming_only("chips"), claimant("second"));
    scene.run(&first);
    assert_eq!(scene.pools(&first), ["driver"]);
    scene.restart();
    assert!(scene.refuse(&second).contains("needs 2 tpu-v6e-slice hosts in one 2x4 slice: every"));
    scene.end(&first);
    assert_eq!(scene.pools(&second), ["driver"]);

    let (mut scene, plain) = (mixed(), outsider("plain", SHAPE));
    scene.run(&plain);
    assert_eq!(scene.pools(&plain), ["plugin"]);
    assert!(scene.refuse(&outsider("late", SHAPE)).contains("in use"));
}

#[test]
fn a_class_that_backs_the_resource_opens_its_hosts_to_ordinary_pods() {
    let mut scene = fleet(&[], nodes::pool("driver", SHAPE));
    let plain = outsider("plain", SHAPE);
    assert!(scene.refuse(&plain).contains("does not offer its chips in the way"));
    let mut class = devices::class(TPU_DRIVER, TPU_DRIVER);
    class["spec"]["extendedResourceName"] = "google.com/tpu".into();
    scene.add_devices(&[class]);
    assert!(scene.runs(&plain));
}

#[test]
fn every_form_of_a_claim_for_a_whole_host_is_placed() {
    let asking = |request: Value| {
        let mut template = devices::template("form", TPU_DRIVER, None);
        template["spec"]["spec"]["devices"]["requests"] = json!([request]);
        template
    };
    let choices =
        json!([{ "deviceClassName": "gpu" }, { "deviceClassName": TPU_DRIVER, "count": 4 }]);
    for template in [
        devices::template("form", TPU_DRIVER, Some(4)),
        devices::template("form", "own-class", None),
        asking(json!({ "firstAvailable": choices })),
        // As in v1beta1.
        asking(json!({ "deviceClassName": TPU_DRIVER, "allocationMode": "All" })),
    ] {
        let mut scene = mixed();
        scene.add_devices(&[devices::class("own-class", TPU_DRIVER), template.clone()]);
        let job = Workload::job("job", SHAPE).claiming_only("form");
        scene.submit(&job);
        assert_eq!(scene.pools(&job), ["driver"], "{template}");
    }
    let mut scene = mixed();
    let implicit = Workload::job("job", SHAPE)
        .limit("google.com/tpu", Value::Null)
        .limit("deviceclass.resource.kubernetes.io/tpu.google.com", 4);
    scene.run(&implicit);
    assert_eq!(scene.pools(&implicit), ["driver"]);
}

#[test]
fn a_host_that_states_no_size_is_sized_by_its_resource_slice() {
    let large = Shape { chips_per_host: 8, ..SHAPE };
    let mut hosts = [nodes::pool("small", SHAPE), nodes::single_hosts("large", 2, large)].concat();
    for host in &mut hosts {
        host.unlabel(COUNT_LABEL);
    }
    let mut scene = fleet(&[], hosts);
    let [one, other] = ["one", "other"].map(|name| claimant(name).size(1));
    let pair = claimant("pair");
    scene.submit_all(&[one.clone(), pair.clone(), other.clone()]);
    for _ in 0..2 {
        assert_eq!(scene.pools(&pair), ["small"]);
        assert_eq!([scene.hosts(&one), scene.hosts(&other)], [["large-0"], ["large-1"]]);
        let chips = scene.planner.inventory().workers().map(|pod| pod.chips);
        assert_eq!(chips.sum::<u32>(), 24);
        scene.restart();
        scene.pass(5);
    }
}

#[test]
fn a_host_that_has_lost_a_chip_is_down_and_no_smaller() {
    let whole = devices::slice("driver-0", TPU_DRIVER, 4);
    let [mut dropped, mut tainted, mut superseded] = [(); 3].map(|()| whole.clone());
    dropped["spec"]["devices"].as_array_mut().unwrap().truncate(2);
    tainted["spec"]["devices"][1]["taints"] = json!([{ "key": "ill", "effect": "NoSchedule" }]);
    superseded["spec"] = dropped["spec"].clone();
    superseded["metadata"]["name"] = "newer".into();
    superseded["spec"]["pool"]["generation"] = 2.into();
    for fault in [dropped, tainted, superseded] {
        let mut hosts = nodes::pool("driver", SHAPE);
        hosts[0].unlabel(COUNT_LABEL);
        let (mut scene, gang) = (fleet(&[], hosts), outsider("gang", SHAPE).claiming_only("chips"));
        scene.add_devices(std::slice::from_ref(&fault));
        assert!(scene.refuse(&gang).contains("chips that are not allocatable"), "{fault}");
        let mut mended = fault;
        mended["spec"]["devices"] = whole["spec"]["devices"].clone();
        scene.add_devices(&[mended]);
        assert!(scene.runs(&gang));
    }
}

#[test]
fn a_claim_for_part_of_a_host_is_never_placed_and_buys_nothing() {
    for hosts in [nodes::pool("driver", SHAPE), Vec::new()] {
        let mut scene = fleet(&[], hosts);
        scene.add_devices(&[devices::template("half", TPU_DRIVER, Some(2))]);
        let job = claimant("half").claiming("half");
        assert_eq!(scene.refuse(&job), "a claim for 2 chips is not for the whole of a host");
        assert!(!was_asked(&scene, &PodAction::Scout));
    }
}

#[test]
fn a_gang_waits_for_a_template_that_comes_late_and_outlives_it() {
    let mut scene = mixed();
    let job = Workload::job("job", SHAPE).claiming_only("late");
    assert!(scene.refuse(&job).ends_with("no resource claim or template called late"));
    scene.add_devices(&[devices::template("late", TPU_DRIVER, None)]);
    assert_eq!(scene.pools(&job), ["driver"]);

    scene.planner.apply(Change::DeviceTemplate("default/late".into(), None));
    assert!(scene.refuse(&claimant("next")).contains("in use"));
}

#[test]
fn a_pod_that_claims_no_chips_is_released_once_its_own_claim_shows_that() {
    let mut scene = mixed();
    scene.add_devices(&[devices::template("gpu", "gpu.example.com", Some(1))]);
    let pod = outsider("pod", SHAPE).size(1).claiming_only("gpu");
    scene.submit(&pod);
    assert!(scene.pods_of(&pod)[0].is_gated());

    let made = json!([{ "name": "devices", "resourceClaimName": "made" }]);
    let uid = scene.pods_of(&pod)[0].uid().to_owned();
    scene.patch_pod(&uid, &json!({ "status": { "resourceClaimStatuses": made } }));
    scene.add_devices(&[devices::claim("made", "gpu.example.com", Some(1))]);
    // The class could still be one for TPUs.
    assert!(scene.pods_of(&pod)[0].is_gated());
    scene.add_devices(&[devices::class("gpu.example.com", "gpu.example.com")]);
    let released = &scene.pods_of(&pod)[0];
    assert!(!released.is_gated() && released.host().is_none());
    assert_eq!(scene.told(&pod, Reason::WaitingForSlice), None);
}

#[test]
fn a_claimant_leaves_a_host_that_states_no_size_ahead_of_maintenance() {
    let mut hosts = nodes::pool("driver", SHAPE);
    hosts[0].unlabel(COUNT_LABEL);
    let mut scene = fleet(&[], hosts);
    scene.run(&claimant("job"));
    let taint = json!({ "key": gke::IMPENDING_TERMINATION, "effect": "NoSchedule" });
    scene.patch_node("driver-0", &json!({ "spec": { "taints": [taint] } }));
    scene.pass(2);
    assert_eq!(scene.suspended(), ["job/job"]);
}

#[test]
fn a_claimant_that_another_scheduler_placed_takes_its_host() {
    let mut scene = mixed();
    let spec = json!({
        "nodeName": "driver-0",
        "nodeSelector": { ACCELERATOR: null, TOPOLOGY: null },
        "tolerations": [{ "operator": "Exists" }],
    });
    let stranger = Workload::bare_pods("stranger", SHAPE).claiming_only("chips").pod_spec(&spec);
    scene.show::<wire::Pod>(&stranger.pod(0));
    assert!(scene.refuse(&urgent(claimant("job"))).contains("in use"));
}

#[test]
fn claimants_preempt_and_count_against_limits() {
    let mut scene = fleet(&nodes::pool("plugin", SHAPE), nodes::pool("driver", SHAPE));
    let (low, high) = (claimant("low"), urgent(claimant("high")));
    scene.run(&low);
    scene.run(&high);
    assert_eq!(scene.suspended(), ["job/low"]);

    scene.set_queue("default", &queues::slices(SHAPE, 0, Some(1)));
    assert!(scene.refuse(&outsider("plain", SHAPE)).contains("limit of 8 chips"));
}

#[test]
fn the_replicated_jobs_of_a_job_set_of_claimants_start_together() {
    let mut scene = fleet(&nodes::pool("plugin", SHAPE), nodes::pools("driver", 2, SHAPE));
    let holder = outsider("holder", SHAPE).claiming_only("chips");
    scene.run(&holder);
    let workers = Workload::job_set("set", SHAPE, 1).remove(0).claiming_only("chips");
    let mut set = job_set(std::slice::from_ref(&workers), &json!({}));
    let jobs = set["spec"]["replicatedJobs"].as_array_mut().unwrap();
    jobs.push(jobs[0].clone());
    jobs[1]["name"] = "later".into();
    scene.show::<wire::JobSet>(&set);
    scene.refuse(&workers);
    scene.end(&holder);
    assert!(scene.runs(&workers));
}

#[test]
fn a_gang_with_other_claims_goes_only_to_hosts_that_have_them() {
    let mut scene = fleet(&nodes::pools("p", 3, SHAPE), Vec::new());
    let interfaces = [("p1-0", 2), ("p1-1", 1), ("p2-0", 2), ("p2-1", 2)];
    scene.add_devices(&interfaces.map(|(host, count)| devices::slice(host, NETWORK_DRIVER, count)));
    scene.add_devices(&[devices::template("network", NETWORK_CLASS, Some(2))]);
    let [first, second] = ["first", "second"].map(|it| outsider(it, SHAPE).claiming("network"));
    scene.run(&first);
    assert_eq!(scene.pools(&first), ["p2"]);
    scene.refuse(&second);
    scene.run(&outsider("plain", SHAPE));

    scene.end(&first);
    scene.end(&second);
    scene.add_devices(&[devices::template("many", NETWORK_CLASS, Some(3))]);
    let greedy = outsider("greedy", SHAPE).claiming("many");
    assert!(scene.refuse(&greedy).contains("without the other devices that the pod claims"));
}

#[test]
fn claims_that_cannot_be_judged_keep_no_ordinary_pod_waiting() {
    let mut scene = fleet(&nodes::pools("p", 3, SHAPE), Vec::new());
    let mut remote = devices::slice("fabric", NETWORK_DRIVER, 1);
    remote["spec"]["nodeName"].take();
    scene.add_devices(&[
        remote,
        devices::template("remote", NETWORK_CLASS, None),
        devices::template("unknown", "no-such-class", None),
    ]);
    scene.run(&outsider("remote", SHAPE).claiming("remote"));
    scene.run(&outsider("unknown", SHAPE).claiming("unknown"));

    let forbidden = outsider("forbidden", SHAPE).claiming("hidden");
    scene.refuse(&forbidden);
    scene.planner.apply(Change::DeviceApi(false));
    scene.pass(2);
    assert!(scene.runs(&forbidden));
}

#[test]
fn a_claimant_scouts_where_only_the_other_kind_of_host_exists() {
    let mut scene = fleet(&nodes::pool("plugin", SHAPE), Vec::new());
    scene.submit(&claimant("job"));
    assert!(was_asked(&scene, &PodAction::Scout));
}
