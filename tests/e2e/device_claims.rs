//! Resource claims, on the real kube-scheduler and resource-claim controller.

use serde_json::{Value, json};
use slicekeeper::planner::Wait;

use crate::{
    support::{
        Cluster, Kind, Mode, Node, Shape, Workload,
        devices::{self, NETWORK_CLASS, NETWORK_DRIVER, TPU_DRIVER},
        in_both_modes, nodes,
    },
    waits,
};

const SHAPE: Shape = Shape::v6e("2x4");
const GPU: &str = "gpu.example.com";

in_both_modes!(claims_are_served_in_a_fleet_of_both_kinds_of_host);

fn claims_are_served_in_a_fleet_of_both_kinds_of_host(mode: Mode) {
    let mut cluster = Cluster::bare();
    cluster.install_records();
    let mut hosts = nodes::pools("driver", 2, SHAPE);
    cluster.create_all(&devices::with_driver(&mut hosts));
    cluster.add_nodes([hosts, nodes::pools("plugin", 2, SHAPE), vec![Node::plain("gpu")]].concat());
    cluster.create_all(&[
        devices::class(TPU_DRIVER, TPU_DRIVER),
        devices::class(NETWORK_CLASS, NETWORK_DRIVER),
        devices::class(GPU, GPU),
        devices::slice("plugin1-0", NETWORK_DRIVER, 2),
        devices::slice("plugin1-1", NETWORK_DRIVER, 2),
        devices::slice("gpu", GPU, 2),
    ]);
    cluster.start_default_scheduler();
    cluster.serve(mode, &[]);
    cluster.create_all(&[
        devices::template("chips", TPU_DRIVER, None),
        devices::template("one", TPU_DRIVER, Some(1)),
        devices::template("network", NETWORK_CLASS, None),
        devices::template("gpu", GPU, Some(1)),
    ]);
    let half = cluster.objections(&devices::template("half", TPU_DRIVER, Some(2)));
    assert!(half.concat().contains("must take a whole TPU host"), "{half:?}");

    let claimant = |name| Workload::job(name, SHAPE).claiming_only("chips");
    let (low, other) = (claimant("low"), claimant("other").priority(5));
    let networked = Workload::job("networked", SHAPE).claiming("network");
    let partial = Workload::job("partial", SHAPE).claiming_only("one");
    let mistyped = Workload::job("mistyped", SHAPE).claiming_only("chisp");
    cluster.submit_all([&partial, &mistyped, &low, &other, &networked]);
    let slice = cluster.wait_whole(&low);
    assert!(slice.starts_with("driver") && cluster.wait_whole(&other).starts_with("driver"));
    assert_eq!(cluster.wait_whole(&networked), "plugin1");
    let variable = json!({ "name": "TPU_ACCELERATOR_TYPE", "value": "v6e-8" });
    assert!(cluster.pods_of(&low)[0].items("/spec/containers/0/env").contains(&variable));
    waits::told(&cluster, &[&partial], &Wait::PartialClaim(1));
    waits::told(&cluster, &[&mistyped], &Wait::UnknownClaim("chisp".into()));
    assert_eq!(cluster.wait_record(&low, "Running")["spec"]["chips"], 8);
    let claims = cluster.list(Kind(devices::VERSION, "ResourceClaim"));
    let own = claims.iter().filter(|claim| claim.name().starts_with("low-"));
    let chips = own.map(|claim| claim.items("/status/allocation/devices/results").len());
    assert_eq!(chips.collect::<Vec<_>>(), [4, 4]);

    cluster.replica().restart_server();
    let urgent = claimant("urgent").priority(10);
    cluster.submit(&urgent);
    assert_eq!(cluster.wait_whole(&urgent), slice);

    // One that tolerates the TPU taint is gated until its claim shows that it wants a GPU.
    let on_gpu = |name| {
        let pod = Workload::bare_pods(name, SHAPE).size(1).claiming_only("gpu");
        pod.pod_spec(&json!({ "nodeSelector": Value::Null }))
    };
    let (doubtful, plain) = (on_gpu("doubtful").tolerating("google.com/tpu"), on_gpu("plain"));
    assert!(cluster.dry_run(&doubtful.pod(0)).unwrap().is_gated());
    cluster.submit(&doubtful);
    assert_eq!(cluster.wait_running(&doubtful, 1)[0].host(), Some("gpu"));

    cluster.replica().kill();
    cluster.submit(&plain);
    assert_eq!(cluster.wait_running(&plain, 1)[0].host(), Some("gpu"));
    assert!(cluster.dry_run(&claimant("late").pod(0)).is_err());
}
