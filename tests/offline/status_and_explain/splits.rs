//! Gangs that run on several slices.

use insta::assert_snapshot;
use serde_json::{Value, json};

use super::fake_api::FakeApi;
use crate::support::{Shape, Workload, nodes, tools};

/// Two hosts.
const SHAPE: Shape = Shape::v6e("2x4");

fn fleet() -> FakeApi {
    let mut cluster = FakeApi::default();
    cluster.add_nodes(nodes::pools("p", 4, SHAPE));
    cluster
}

fn stock(job: Workload) -> Workload {
    job.pod_spec(&json!({ "schedulerName": "default-scheduler" }))
}

fn hosts(names: &str) -> Vec<String> {
    names.split(' ').map(|name| format!("p{name}")).collect()
}

#[test]
fn a_gang_that_others_place_is_called_split() {
    let mut cluster = fleet();
    cluster.run(&stock(Workload::job("stock", SHAPE)), &hosts("0-0 1-0"));
    let opted_out = Workload::job("opted-out", SHAPE).label("slicekeeper.io/ignore", "true");
    cluster.run(&opted_out, &hosts("1-1 2-0"));
    cluster.run(&stock(Workload::job("whole", SHAPE)), &hosts("3-0 3-1"));
    let lines = ["status", "explain job/stock", "explain job/opted-out", "explain job/whole"];
    assert_snapshot!(cluster.serve().transcript(&lines));
}

#[test]
fn pods_are_divided_into_gangs_before_any_is_counted() {
    let job = || Workload::job("job", SHAPE);
    let indexed = |job: Workload, index: usize| {
        job.label("batch.kubernetes.io/job-completion-index", &index.to_string())
    };
    let any_host = Workload::job("job", Shape::v6e("2x2")).pod_spec(&json!({"nodeSelector": null}));
    for (job, is_indexed, placed, expected) in [
        (job(), true, "0-0 1-0", Some((1, 16))),
        (stock(job()), true, "0-0 0-1 1-0 1-1", None),
        // Both slices are full, and each has half of two gangs.
        (stock(job()), true, "0-0 1-0 0-1 1-1", Some((2, 16))),
        (stock(job()), false, "0-0 1-0 0-1 1-1", None),
        (stock(job()), false, "0-0 0-1 1-0", None),
        (stock(job()), false, "0-0 0-1 1-0 2-0", Some((1, 16))),
        (stock(any_host.clone()), false, "0-0 1-0", Some((1, 16))),
        (stock(any_host), false, "0-0 -single-0 -single-1", None),
    ] {
        let mut cluster = fleet();
        cluster.add_nodes(nodes::single_hosts("p-single", 2, Shape::v6e("2x2")));
        for (index, host) in hosts(placed).iter().enumerate() {
            let job = if is_indexed { indexed(job.clone(), index) } else { job.clone() };
            cluster.run_pod(&job, index, host);
        }
        let status = tools::run(&mut cluster.serve().command("status -ojson")).success();
        let splits = &serde_json::from_str::<Value>(&status).unwrap()["splits"];
        let expected =
            expected.map(|(gangs, chips)| json!({"gangs": gangs, "strandedChips": chips}));
        assert_eq!(*splits, json!(expected), "{placed}, indexed: {is_indexed}");
    }
}

#[test]
fn status_names_the_holders_under_an_observer() {
    let mut cluster = fleet();
    cluster.run(&Workload::job("whole", SHAPE), &hosts("0-0 0-1"));
    let status = cluster.serve().transcript(&["status --server-flags=--mode=observe"]);
    assert!(status.contains("in observe mode"), "{status}");
    assert!(status.contains("PLACED BY OTHERS\nA  job/whole"), "{status}");
    assert!(!status.contains("No gang runs"), "{status}");
}
