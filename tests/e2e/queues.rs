//! Queues, lending and backfill on the real control plane. `tests/offline/planning` has the rules.

use serde_json::{Value, json};
use slicekeeper::planner::Wait;

use crate::support::{
    Cluster, Kind, Mode, Object, Shape, Workload, docs, in_both_modes,
    metrics::Scrape,
    nodes,
    process::Folder,
    queues::{self, QUEUE, slices},
    reservations, wait_until,
};
use crate::waits::told_under;

in_both_modes!(
    a_team_borrows_up_to_its_limit_and_is_requeued_when_the_owner_comes,
    a_reclaim_is_finished_by_the_next_decider,
    a_reservation_lends_its_slice_until_its_own_gang_comes,
    a_short_job_backfills_and_explain_tells_the_large_one_when_and_what_to_move,
);

const SHAPE: Shape = Shape::v6e("2x4");
const FLAG: &str = "--starvation-after=1h";

fn start(mode: Mode, pools: usize, queues: &[(&str, Value)]) -> Cluster {
    let mut cluster = Cluster::bare();
    cluster.install_queues();
    cluster.add_nodes(nodes::pools("pool", pools, SHAPE));
    for (name, spec) in queues {
        cluster.create(&queues::manifest(name, spec));
    }
    cluster.serve(mode, &[FLAG]);
    cluster
}

/// A Job that would fail with its first pod.
fn job(team: &str, name: &str) -> Workload {
    Workload::job(name, SHAPE).namespace(team).patch(&json!({ "spec": { "backoffLimit": 0 } }))
}

fn stored(cluster: &Cluster, job: &Workload) -> Object {
    cluster.list(Kind::JOB).into_iter().find(|it| it.name() == job.name).unwrap()
}

#[track_caller]
fn wait_requeued(cluster: &Cluster, job: &Workload) {
    wait_until(&format!("{} to be resumed", job.name), || {
        stored(cluster, job).annotation("slicekeeper.io/was-requeued").is_some()
    });
    assert_eq!(stored(cluster, job).number("/status/failed"), 0);
}

#[track_caller]
fn assert_says(text: &str, part: &str) {
    assert!(text.contains(part), "no {part:?} in: {text}");
}

fn a_team_borrows_up_to_its_limit_and_is_requeued_when_the_owner_comes(mode: Mode) {
    let queues = [("red", slices(SHAPE, 1, Some(2))), ("blue", slices(SHAPE, 2, None))];
    let cluster = start(mode, 3, &queues);
    let [own, borrower, extra] = ["own", "borrower", "extra"].map(|name| job("red", name));
    cluster.place(&own.clone().priority(10));
    cluster.place(&borrower);
    cluster.submit(&extra);
    let text =
        told_under(FLAG, &cluster, &[&extra], &Wait::Limit { queue: "red".into(), chips: 16 });
    assert_says(&text, "queue red is at its limit of 16 chips");
    cluster.wait_share("red", [16, 8, 8]);
    let table = cluster.kubectl(&["get", "tpuqueues"]).success();
    let table = table.split_whitespace().collect::<Vec<_>>().join(" ");
    assert_says(&table, "NAME GUARANTEED USED BORROWED WAITING");
    assert_says(&table, "red 8 16 8 8");

    cluster.place(&job("blue", "first"));
    let (second, folder) = (job("blue", "second"), Folder::new());
    let file = folder.write("second.json", second.manifest().unwrap().to_string());
    assert_says(&cluster.words(&format!("explain -f {file}")), "Preempts job/borrower in red");
    cluster.place(&second);
    wait_requeued(&cluster, &borrower);
    cluster.assert_undisturbed(&[&own]);
    cluster.wait_share("red", [8, 0, 16]);
    assert_says(&cluster.words("status -A"), "blue tpu-v6e-slice 16/16 0 0");
    for event in cluster.events().iter().filter(|event| event.namespace() == "red") {
        assert!(!event.text("/message").contains("second"), "{}", event.text("/message"));
    }

    let scrape = Scrape::of(cluster.replica());
    scrape.check();
    for usage in ["used", "borrowed", "lost"] {
        let series = format!(
            r#"queue_{usage}_chip_seconds_total{{queue="red",accelerator="tpu-v6e-slice"}}"#
        );
        assert!(scrape.whole(&series) > 0, "{usage}");
    }
    assert_eq!(scrape.whole(r#"queue_wait_seconds_count{queue="blue"}"#), 2);
}

fn a_reclaim_is_finished_by_the_next_decider(mode: Mode) {
    let mut queues = [("red", slices(SHAPE, 0, None)), ("blue", slices(SHAPE, 1, None))];
    queues[0].1["minRun"] = "1h".into();
    let cluster = start(mode, 2, &queues);
    let (spared, victim, owner) =
        (job("red", "spared"), job("red", "victim"), job("blue", "owner"));
    cluster.place(&spared.clone().priority(10));
    let slice = cluster.place(&victim);
    cluster.kubelet.hold_terminating(true);
    cluster.submit(&owner);
    told_under(FLAG, &cluster, &[&owner], &Wait::MinRun);
    cluster
        .kubectl(&["patch", "tpuqueue/red", "--type=merge", r#"-p={"spec":{"minRun":0}}"#])
        .success();
    wait_until("the victim to be suspended", || stored(&cluster, &victim).is_suspended());

    cluster.replica().restart_server();
    cluster.wait_share("blue", [8, 0, 0]);
    cluster.kubelet.hold_terminating(false);
    assert_eq!(cluster.wait_whole(&owner), slice);
    wait_requeued(&cluster, &victim);
    cluster.assert_undisturbed(&[&spared]);
}

fn a_reservation_lends_its_slice_until_its_own_gang_comes(mode: Mode) {
    let mut cluster = Cluster::bare();
    cluster.install_reservations();
    cluster.add_nodes(nodes::pool("pool", SHAPE));
    cluster.create(&reservations::manifest(
        "booking",
        SHAPE,
        &json!({ "lend": true, "end": null }),
    ));
    cluster.serve(mode, &[]);
    let borrower = job("other", "borrower").priority(1000);
    cluster.place(&borrower);
    cluster.wait_usage("booking", "Active", 0, 0);
    assert_says(&cluster.words("status"), "no end; lends, 1 lent");

    cluster.place(&job("team", "member"));
    wait_requeued(&cluster, &borrower);
    cluster.wait_usage("booking", "Active", 1, 0);
}

fn a_short_job_backfills_and_explain_tells_the_large_one_when_and_what_to_move(mode: Mode) {
    let large = Workload::job("large", Shape::v6e("4x4"));
    let small = |name: &str, pool: &str, run: &str| {
        let job =
            Workload::job(name, SHAPE).inside("4x4").annotation("slicekeeper.io/max-run", run);
        job.selector("cloud.google.com/gke-nodepool", pool)
    };
    let cluster = Cluster::with_flags(mode, &["--starvation-after=0"]);
    cluster.add_nodes(
        ["a", "b"].into_iter().flat_map(|it| nodes::sub_sliced_pool(it, large.shape, &["2x4"])),
    );
    cluster.place(&small("holder", "a", "2h"));
    let roamer = small("roamer", "b", "3h").without_selector("cloud.google.com/gke-nodepool");
    cluster.place(&small("filler", "a", "1h"));
    cluster.place(&roamer);
    cluster.remove(&small("filler", "a", "1h"));
    cluster.enqueue(&large);

    let long = small("long", "a", "150m");
    cluster.submit(&long);
    assert_says(&cluster.wait_waiting(&long), "kept for a gang that is ahead");
    let answer = cluster.words("explain job/large --server-flags=--starvation-after=0");
    assert_says(&answer, "Start it starts within 2h");
    assert_says(&answer, "Moving job/roamer would make room");
    cluster.place(&small("short", "a", "90m"));

    let status: Value =
        serde_json::from_str(&cluster.words("status -ojson --server-flags=--starvation-after=0"))
            .unwrap();
    let gang = status["gangs"].as_array().unwrap().iter().find(|it| it["workload"] == "job/large");
    let start = gang.unwrap()["expectedStart"].as_str().unwrap().to_owned();
    let [early, late] = [7_100, 7_240].map(reservations::in_seconds);
    assert!((early..late).contains(&start), "{start}");
}

#[test]
fn a_queue_that_makes_no_sense_is_refused_and_the_documented_ones_are_not() {
    let cluster = Cluster::bare();
    cluster.install_queues();
    let quota = |quota: Value| json!({ "quotas": [quota] });
    for (spec, cause) in [
        (slices(SHAPE, 2, Some(1)), "guaranteed is above limit"),
        (json!({ "weight": 0 }), "spec.weight"),
        (json!({ "namespaces": [] }), "at least 1 items"),
        (json!({ "namespaces": ["team-*"] }), "no wildcards"),
        (json!({ "minRun": 10 }), "such as 90s or 1h30m"),
        (json!({ "minRun": "1.5h" }), "such as 90s or 1h30m"),
        (json!({ "minRun": "" }), "such as 90s or 1h30m"),
        (quota(json!({ "accelerator": "tpu7x", "limit": -1 })), "spec.quotas[0].limit"),
        (quota(json!({ "guaranteed": 4 })), "accelerator: Required"),
        (
            json!({ "quotas": [{ "accelerator": "tpu7x" }, { "accelerator": "tpu7x" }] }),
            "Duplicate",
        ),
    ] {
        let refusal = cluster.dry_run(&queues::manifest("team", &spec)).err();
        let refusal = refusal.unwrap_or_else(|| panic!("{spec}"));
        assert!(refusal.message.contains(cause), "{spec}: {}", refusal.message);
    }
    cluster.create(&queues::manifest("quoted", &json!({ "minRun": "0" })));

    let folder = Folder::new();
    for line in ["  weight: 2", "  minRun: 30m"] {
        let file = folder.write("queues.yaml", docs::example("queues.md", line));
        cluster.kubectl(&["apply", "-f", &file]).success();
    }
    assert_eq!(cluster.list(QUEUE).len(), 4);
}
