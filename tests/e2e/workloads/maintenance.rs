//! Work is moved before it is lost, and no move costs a retry.
//!
//! Each test has a Job without retries and a JobSet without restarts, whose pods crash when a peer goes.

use serde_json::{Value, json};
use slicekeeper::{
    model::names::{gke, ours},
    planner::Wait,
};

use super::{
    JOB_SET, SHAPE, assert_unharmed, assert_untouched, explain, job, max_restarts, run_all, start,
    wait_event, wait_requeued,
};
use crate::{
    support::{
        Cluster, Mode, Owner, Shape, Workload, api::path_of, in_both_modes, nodes, runs::run_as,
        wait_for, wait_until,
    },
    waits::told_under,
};

in_both_modes!(
    gangs_leave_ahead_of_maintenance_and_of_kubectl_drain,
    a_drain_says_whom_it_affects_moves_them_and_can_be_undone,
    movable_jobs_make_room_for_a_large_one
);

fn owners(pods: impl Fn(&str) -> Workload) -> [Owner; 2] {
    let set = Owner::job_set("set").replicated(&pods("workers").needing_peers(), 1);
    [Owner::job(pods("job").needing_peers()), set.spec(&max_restarts(0))]
}

fn pool_of(cluster: &Cluster, owner: &Owner) -> String {
    cluster.wait_whole(&owner.gangs[0])
}

fn gangs_leave_ahead_of_maintenance_and_of_kubectl_drain(mode: Mode) {
    let cluster = start(mode, JOB_SET, 2, &[]);
    let owners = owners(job);
    let runs = run_all(&cluster, &owners);
    cluster.add_nodes(nodes::pools("second", 2, SHAPE));
    let taint = json!({ "key": gke::IMPENDING_TERMINATION, "effect": "NoSchedule" });
    for host in ["pool0-1", "pool1-0"] {
        cluster.patch(&cluster.node(host), &json!({ "spec": { "taints": [taint] } }));
    }
    for (owner, run) in owners.iter().zip(&runs) {
        wait_requeued(&cluster, owner, run);
        assert!(pool_of(&cluster, owner).starts_with("second"));
        wait_event(&cluster, owner, "Moving");
    }

    let runs = owners.each_ref().map(|owner| cluster.wait_run(owner));
    cluster.add_nodes(nodes::pools("third", 2, SHAPE));
    cluster.kubectl(&["cordon", "second0-0", "second1-1"]).success();
    let pod = cluster.pods().into_iter().find(|pod| pod.host() == Some("second0-0")).unwrap();
    let trial = json!({
        "apiVersion": "policy/v1",
        "kind": "Eviction",
        "metadata": { "name": pod.name(), "namespace": pod.namespace() },
        "deleteOptions": { "dryRun": ["All"] },
    });
    cluster.must("POST", &format!("{}/eviction", path_of(&pod)), &trial);
    assert_untouched(&cluster, &[(&owners[0], &runs[0]), (&owners[1], &runs[1])]);

    cluster.kubectl(&["drain", "second0-0", "second1-1", "--timeout=90s"]).success();
    for (owner, run) in owners.iter().zip(&runs) {
        wait_requeued(&cluster, owner, run);
        assert!(pool_of(&cluster, owner).starts_with("third"));
        assert_unharmed(&cluster, owner);
    }
}

fn a_drain_says_whom_it_affects_moves_them_and_can_be_undone(mode: Mode) {
    let mut cluster = Cluster::with_controllers(JOB_SET);
    cluster.install_records();
    cluster.add_nodes(nodes::pools("pool", 2, SHAPE));
    cluster.serve(mode, &[]);
    let owners = owners(job);
    let runs = run_all(&cluster, &owners);
    cluster.add_nodes(nodes::pool("spare", SHAPE));
    let tenant = cluster.add_editor("alice");
    let refusal = |args: &[&str]| cluster.slicekeeper(args).failure();
    assert!(refusal(&["drain", "pool0", "pol1", "--by", "1h"]).contains("pool1"));
    assert!(refusal(&["drain", "pool0", "--by", "2020-01-01T00:00:00Z"]).contains("in the past"));
    assert!(
        run_as(&tenant, "slicekeeper", &["drain", "pool0", "--by", "1h"])
            .failure()
            .contains("may not")
    );
    let plan = cluster.words("drain pool0 pool1 --by 1h --dry-run");
    assert!(plan.contains("spare is free") && plan.contains("is requeued in 59m"), "{plan}");
    assert_eq!(cluster.node("pool0-0").annotation(ours::DRAIN_BY), None);

    cluster.words("drain pool0 pool1 --by now --wait");
    for (owner, run) in owners.iter().zip(&runs) {
        wait_requeued(&cluster, owner, run);
    }
    assert!(cluster.words("status -A").contains("drained"));
    assert_eq!(cluster.node("pool0-0")["spec"]["unschedulable"], Value::Null);
    cluster.wait_record(&owners[0].gangs[0], "Moved");
    assert!(cluster.words("history job/job").contains("Moved for a drain"));

    cluster.words("drain pool0 --undo");
    let mut pools = owners.each_ref().map(|owner| pool_of(&cluster, owner));
    pools.sort();
    assert_eq!(pools, ["pool0", "spare"]);
    for owner in &owners {
        assert_unharmed(&cluster, owner);
    }
}

fn movable_jobs_make_room_for_a_large_one(mode: Mode) {
    let (whole, half) = (Shape::v6e("4x4"), Shape::v6e("2x4"));
    let small = |name: &str| super::fragile(Workload::job(name, half).inside("4x4"));
    let mut cluster = Cluster::with_controllers(JOB_SET);
    let flag = "--starvation-after=1s";
    cluster.serve(mode, &[flag]);
    let owners = owners(|name| small(name).annotation(ours::MOVABLE, "true").using_grace(8));
    cluster.add_nodes(nodes::sub_sliced_pool("a", whole, &["2x4"]));
    let runs = run_all(&cluster, &owners);
    let in_pool = |pool| small(pool).selector(gke::NODE_POOL, pool);
    for pool in ["b", "c"] {
        cluster.add_nodes(nodes::sub_sliced_pool(pool, whole, &["2x4"]));
        cluster.place(&in_pool(pool));
    }
    let large = Workload::job("large", whole);
    cluster.submit(&large);
    told_under(flag, &cluster, &[&large], &Wait::MakingRoom);
    assert_eq!(cluster.wait_whole(&large), "a");
    for (owner, run) in owners.iter().zip(&runs) {
        wait_requeued(&cluster, owner, run);
        cluster.wait_run(owner);
        assert_unharmed(&cluster, owner);
        wait_event(&cluster, owner, "Moving");
    }
}

#[test]
fn only_an_administrator_can_put_a_workload_first() {
    let mut cluster = Cluster::with_controllers(JOB_SET);
    cluster.install_records();
    cluster.add_nodes(nodes::pool("pool", SHAPE));
    cluster.serve(Mode::Gates, &[]);
    let tenant = cluster.add_editor("alice");
    let (holder, owners) = (job("holder"), owners(job));
    cluster.place(&holder);
    cluster.enqueue(&job("first"));
    for owner in &owners {
        cluster.apply(owner);
    }
    assert!(
        run_as(&tenant, "slicekeeper", &["top", "job/job"]).failure().contains("may not change")
    );
    assert!(cluster.slicekeeper(&["top", "job/jbo"]).failure().contains("there is no job/jbo"));
    assert!(cluster.slicekeeper(&["top", "job/holder"]).failure().contains("is not waiting"));

    for line in ["top jobset/set", "top job/job", "top job/job --undo"] {
        cluster.words(line);
    }
    let answer = explain(&cluster, "jobset/set");
    assert!(answer.contains("place 1 of 3") && answer.contains("put first"), "{answer}");
    let position =
        || Some(cluster.wait_record(&job("first"), "Waiting").number("/status/position"));
    wait_for("the server's order", || position().filter(|it| *it == 2));
    cluster.finish(&holder);
    wait_until("the JobSet to start", || cluster.is_running(&owners[1].gangs[0]));
}
