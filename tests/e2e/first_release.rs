//! Today's chart upgrades the first release's, in a cluster as that release left it.
//!
//! The objects in `tests/first-release` were stored by that release's binary. The workloads here
//! only name them, and make the pods that come after the upgrade. `chart.tgz` is that release's
//! chart, from `git archive`.

use std::time::Duration;

use k8s_openapi::jiff::Timestamp;
use serde_json::json;

use crate::support::{
    Cluster, Kind, Mode, Object, Release, Shape, SliceController, Workload, chart, gangs::slice_of,
    let_pods_age, nodes, slices::Delays, stays, tools, wait_for, wait_until,
};

/// Two hosts, as is [`DYNAMIC`].
const POOL: Shape = Shape::v6e("2x4");
const DYNAMIC: Shape = Shape::tpu7x("2x2x2");
const HOST: Shape = Shape::v6e("2x2");

const DEADLINE: &str = "slicekeeper.io/deadline";
const DELETION_COST: &str = "controller.kubernetes.io/pod-deletion-cost";

#[test]
fn an_upgrade_with_the_new_crds_honours_what_the_first_release_stored() {
    upgrade(Mode::Extender, Some(&format!("{}/crds", chart::path())));
}

/// Helm never upgrades them, so this is what becomes of anyone who skips that step.
#[test]
fn an_upgrade_without_the_new_crds_honours_what_the_first_release_stored() {
    upgrade(Mode::Gates, None);
}

fn apply_crds(cluster: &Cluster, path: &str) {
    cluster.kubectl(&["apply", "--server-side", "--force-conflicts", "-f", path]).success();
    cluster.kubectl(&["wait", "--for=condition=Established", "-f", path]).success();
}

fn upgrade(mode: Mode, new_crds: Option<&str>) {
    let cluster = Cluster::bare();
    let old_chart = tools::checkout().join("tests/first-release/chart.tgz").display().to_string();
    let old_crds = cluster.helm(&["show", "crds", &old_chart]).success();
    apply_crds(&cluster, &cluster.folder.write("crds.yaml", old_crds));
    let gke = SliceController::start(&cluster);
    add_fleet(&cluster);
    // These come first, because the webhooks would refuse their marks.
    load(&cluster, &gke, mode);
    let stored = cluster.pods();
    // A Slice that the server takes for nobody's goes at once.
    let values = format!("mode={mode},placement.bindTimeout=1h,placement.sliceIdle=0");
    let mut release = Release::install_in(cluster, &old_chart, &values);

    if let Some(path) = new_crds {
        apply_crds(&release.cluster, path);
    }
    // This way, values that the first release lacked don't even get their defaults.
    release.upgrade(&["--reuse-values"]);
    honours(&release.cluster, &gke, &stored);
    release.stop_containers();
}

fn honours(cluster: &Cluster, gke: &SliceController, stored: &[Object]) {
    // The rival is first in the queue and fits every pool, so only what was stored keeps it out.
    let [rival, outsider] = [("rival", POOL), ("outsider", HOST)].map(|(name, shape)| {
        let workload = Workload::bare_pods(name, shape);
        cluster.wait_waiting(&workload);
        workload
    });
    assert_eq!(cluster.wait_whole(&Workload::job("preemptor", POOL)), "preempted");
    let are_kept_out = || [&rival, &outsider].iter().all(|it| cluster.bound_pods_of(it).is_empty());
    stays("held and reserved slices stay empty", 2, are_kept_out);

    a_gang_that_was_part_way_placed_becomes_whole(cluster);
    a_replica_without_pods_gets_its_held_slice(cluster);
    a_replacement_pod_inherits_the_deadline(cluster);
    a_replacement_pod_gets_its_siblings_deletion_cost(cluster);
    the_reservation_serves_its_team(cluster);
    each_slice_serves_the_gang_it_was_formed_for(cluster, gke);

    assert!(are_kept_out());
    let pods = cluster.pods();
    for old in stored.iter().filter(|pod| pod.name() != "squatter-0") {
        let is_live = pods.iter().any(|pod| pod.uid() == old.uid() && pod.is_live());
        assert!(is_live, "{} was evicted", old.name());
    }

    cluster.finish(&Workload::job("partial", POOL));
    assert_eq!(cluster.wait_whole(&rival), "partial");
}

/// In gates mode its only pod is pinned, and unbound while the squatter has the host's port.
fn a_gang_that_was_part_way_placed_becomes_whole(cluster: &Cluster) {
    let job = Workload::job("partial", POOL);
    cluster.remove(&Workload::cpu_pod("squatter", "1"));
    cluster.submit_pods(&job, [1]);
    assert_eq!(cluster.wait_whole(&job), "partial");
}

fn a_replica_without_pods_gets_its_held_slice(cluster: &Cluster) {
    let replicas = Workload::job_set("train", POOL, 2);
    cluster.submit_pods(&replicas[1], 0..2);
    assert_eq!(cluster.wait_whole(&replicas[0]), "train0");
    assert_eq!(cluster.wait_whole(&replicas[1]), "train1");
}

fn a_replacement_pod_inherits_the_deadline(cluster: &Cluster) {
    let job = Workload::job("limited", POOL).annotation("slicekeeper.io/max-run", "18000d");
    let (deadline, pod) = replace_last_pod(cluster, &job, DEADLINE);
    assert_eq!(pod.annotation(DEADLINE), Some(&*deadline));

    let seconds = |time: &str| time.parse::<Timestamp>().unwrap().as_second();
    let bound = pod.condition("PodScheduled").unwrap()["lastTransitionTime"].as_str().unwrap();
    assert_eq!(pod["spec"]["activeDeadlineSeconds"], seconds(&deadline) - seconds(bound));
}

fn a_replacement_pod_gets_its_siblings_deletion_cost(cluster: &Cluster) {
    let (cost, pod) = replace_last_pod(cluster, &replica_set(), DELETION_COST);
    assert_eq!(pod.annotation(DELETION_COST), Some(&*cost));
}

fn the_reservation_serves_its_team(cluster: &Cluster) {
    cluster.wait_usage("booked", "Active", 0, 1);
    assert_eq!(cluster.place(&Workload::job("member", HOST).namespace("team")), "booked-0");
    cluster.wait_usage("booked", "Active", 1, 0);
}

fn each_slice_serves_the_gang_it_was_formed_for(cluster: &Cluster, gke: &SliceController) {
    gke.set_delays(Delays::default());
    let used = ["wired", "forming"].map(|name| cluster.wait_whole(&dynamic_gang(name)));
    let history = gke.history();
    assert_eq!(history.iter().map(Object::name).collect::<Vec<_>>(), used);
    assert!(used.iter().all(|name| gke.slice(name).is_some_and(|it| !it.is_terminating())));
}

/// Replaces a workload's last pod, which the stored cluster lacks. Returns an annotation as the
/// first release wrote it on the pod's sibling, and the new pod once it has that annotation too.
fn replace_last_pod(cluster: &Cluster, workload: &Workload, annotation: &str) -> (String, Object) {
    let sibling = cluster.pods_of(workload).pop().unwrap();
    cluster.submit_pods(workload, [workload.size - 1]);
    cluster.wait_running(workload, workload.size);
    let pod = wait_for(annotation, || {
        cluster.pods_of(workload).pop().filter(|pod| pod.annotation(annotation).is_some())
    });
    let [old, new] = [&sibling, &pod].map(|pod| slice_of(&cluster.node(pod.host().unwrap()), POOL));
    assert_eq!(new, old);
    (sibling.annotation(annotation).unwrap().to_owned(), pod)
}

/// Two gangs. The cluster doesn't serve their owner's version, so no controller touches them.
fn replica_set() -> Workload {
    let owner = json!({
        "apiVersion": "apps/v1beta2",
        "kind": "ReplicaSet",
        "name": "serve",
        "uid": "serve",
        "controller": true,
    });
    Workload::bare_pods("serve", POOL)
        .size(4)
        .template(&json!({ "metadata": { "ownerReferences": [owner] } }))
}

/// A Slice records a digest of its gang's key, and this key has no UID in it.
fn dynamic_gang(name: &str) -> Workload {
    Workload::bare_pods(name, DYNAMIC).label("slicekeeper.io/gang", name)
}

fn add_fleet(cluster: &Cluster) {
    for pool in ["limited", "partial", "preempted", "serve0", "serve1", "train0", "train1"] {
        cluster.add_nodes(nodes::pool(pool, POOL));
    }
    cluster.add_nodes(nodes::single_hosts("booked", 1, HOST));
    cluster.add_nodes(nodes::cubes("b", 1));
}

/// Creates the stored objects, each in the state that it had.
fn load(cluster: &Cluster, gke: &SliceController, mode: Mode) {
    cluster.load(&format!("first-release/{mode}.yaml"), |stored| {
        if Kind::of(stored) == Kind::SLICE && !stored.is("Ready") {
            gke.set_delays(Delays { activation: Duration::MAX, ..Delays::default() });
        }
        let created = cluster.create(stored);
        match Kind::of(stored).1 {
            "Slice" if stored.is("Ready") => wait_until("the Slice to form again", || {
                gke.slice(stored.name()).is_some_and(|slice| slice.is("NodeLabeled"))
            }),
            "Slice" => drop(gke.wait_for_reason(stored.name(), "ACTIVATING")),
            "TpuReservation" => drop(cluster.patch_status(&created, &stored["status"])),
            // The API server gives new ages, and the rival must stay the oldest.
            "Pod" if stored.name() == "rival-1" => let_pods_age(),
            _ => {}
        }
        created
    });
}
