//! `status` and `explain` against a live cluster.

use std::{fs, os::unix::fs::symlink};

use serde_json::{Value, json};

use crate::support::{
    Cluster, Mode, Shape, Workload, in_both_modes, nodes, process::Process, tools, wait_until,
};

in_both_modes!(what_is_foretold_happens);

const PAIR: Shape = Shape::v6e("2x4");

fn what_is_foretold_happens(mode: Mode) {
    let cluster = Cluster::start(mode);
    let flags = format!("--server-flags=--mode={mode}");
    let mut watch = tools::command(tools::slicekeeper());
    watch.args(["status", "-A", "--watch", &flags]).env("KUBECONFIG", cluster.kubeconfig());
    let watch = Process::start("status --watch", watch);
    wait_until("the first frame", || watch.log().contains("The cluster has no TPU hosts."));
    cluster.add_nodes(nodes::pools("pool", 2, PAIR));

    let foretell = |job: &Workload| {
        let file = cluster.folder.write("job.json", job.manifest().unwrap().to_string());
        let text = cluster.slicekeeper(&["explain", "-f", &file, "-ojson", &flags]).success();
        serde_json::from_str::<Value>(&text).unwrap()["answers"][0]["gangs"][0].take()
    };
    // The last job's PriorityClass comes with a workload that asks for no TPUs.
    cluster.submit(&Workload::cpu_pod("cpu", "1").priority(9));
    let jobs = [
        (Workload::job("low", PAIR).namespace("other"), json!([])),
        (Workload::job("high", PAIR).priority(9), json!([])),
        (
            Workload::job("urgent", PAIR).priority(9),
            json!([{ "namespace": "other", "workload": "job/low" }]),
        ),
    ];
    for (job, victims) in &jobs {
        let foretold = foretell(job);
        assert_eq!(foretold["victims"], *victims);
        assert!(cluster.pods_of(job).is_empty(), "explain -f created pods");
        cluster.submit(job);
        assert_eq!(foretold["slice"], format!("node pool {}", cluster.wait_whole(job)));
    }
    wait_until("the watch to show the preemptor", || {
        watch.log().lines().any(|line| line.contains("job/urgent") && line.contains("running"))
    });
}

#[test]
fn a_tenant_learns_why_from_events_and_is_told_what_is_hidden() {
    let cluster = Cluster::start(Mode::Gates);
    cluster.add_nodes(nodes::pool("a", PAIR));
    let (secret, own) =
        (Workload::job("secret", PAIR).namespace("other"), Workload::job("own", PAIR));
    cluster.submit(&secret);
    cluster.wait_whole(&secret);
    cluster.submit(&own);
    cluster.wait_waiting(&own);

    let mut config: Value =
        serde_json::from_str(&fs::read_to_string(cluster.kubeconfig()).unwrap()).unwrap();
    config["users"][0]["user"]["as"] = "tenant".into();
    let config = cluster.folder.write("tenant", config.to_string());
    // It is run as kubectl runs a plugin.
    symlink(tools::slicekeeper(), cluster.folder.path("kubectl-tpu")).unwrap();
    let tpu = |args: &[&str]| {
        let mut kubectl = tools::command(tools::path("kubectl"));
        kubectl.env("PATH", cluster.folder.path("")).env("KUBECONFIG", &config);
        tools::run(kubectl.arg("tpu").args(args))
    };
    let error = tpu(&["status"]).failure();
    assert!(error.contains("may not list pods") && error.lines().count() == 1, "{error}");

    cluster
        .kubectl(&["create", "role", "tenant", "--verb=list", "--resource=pods,events"])
        .success();
    cluster
        .kubectl(&["create", "rolebinding", "tenant", "--role=tenant", "--user=tenant"])
        .success();
    wait_until("the role to take effect", || tpu(&["status"]).code == Some(0));
    for args in [["status", "-A"], ["explain", "job/own"]] {
        let text = tpu(&args).success();
        for expected in
            ["every usable slice is in use", "You may not list nodes", "pods only in default"]
        {
            assert!(text.contains(expected), "{text}");
        }
        assert!(!text.contains("secret"), "{text}");
    }
    // Without the right to watch, it says so and does not show a frozen picture for ever.
    assert!(tpu(&["status", "--watch"]).failure().contains("cannot watch"));
    cluster.kubectl(&["delete", "role/tenant", "rolebinding/tenant"]).success();
}
