//! What the `TpuQueue` definition adds, and a cluster that still has the previous release's.

use serde_json::{Value, json};

use crate::support::{
    Cluster, Kind, Mode, Shape, Workload, chart, nodes,
    queues::{self, QUEUE, slices},
    stays, wait_for, wait_until,
};

const SHAPE: Shape = Shape::v6e("2x2");
const DEFINITION: &str = "tpuqueues.slicekeeper.io";

#[test]
fn an_old_definition_causes_no_endless_writes_and_the_new_one_brings_max_run_and_the_guarantee() {
    let mut cluster = Cluster::bare();
    cluster.install_queues();
    let mut old = Value::clone(&cluster.get(Kind::CRD, DEFINITION).unwrap());
    let fields = &mut old["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"];
    for (part, field) in [("spec", "maxRun"), ("status", "summary")] {
        fields[part]["properties"].as_object_mut().unwrap().remove(field).unwrap();
    }
    cluster.patch(&old, &json!({ "spec": old["spec"] }));
    let manifest = queues::manifest("team", &slices(SHAPE, 1, None));
    let limit = json!({ "spec": { "maxRun": "1h" } });
    wait_until("the old definition to take effect", || {
        let limited = queues::manifest("team", &limit["spec"]);
        cluster.dry_run(&limited).is_ok_and(|it| it["spec"]["maxRun"].is_null())
    });
    cluster.create(&manifest);
    cluster.add_nodes(nodes::single_hosts("host", 1, SHAPE));
    cluster.serve(Mode::Gates, &[]);

    let queue = cluster.wait_share("team", [0, 0, 0]);
    assert_eq!(queue["status"]["problems"], json!(["namespace team does not exist"]));
    // A write that changes nothing leaves no trace on the object, so the API server must count them.
    let writes = || {
        let metrics = cluster.kubectl(&["get", "--raw=/metrics"]).success();
        let is_write = |line: &&str| {
            line.starts_with("apiserver_request_total")
                && line.contains(r#"resource="tpuqueues",scope="resource",subresource="status""#)
        };
        metrics.lines().filter(is_write).collect::<String>()
    };
    let before = wait_for("the write to be counted", || Some(writes()).filter(|it| !it.is_empty()));
    stays("the status is not written again", 3, || writes() == before);
    let report = cluster.slicekeeper(&["doctor", "-o", "json"]).stdout;
    assert!(
        report.contains("lacks spec.maxRun and status.summary") && report.contains("kubectl apply"),
        "{report}"
    );

    let crds = format!("{}/crds/tpuqueues.yaml", chart::path());
    cluster.kubectl(&["apply", "--server-side", "--force-conflicts", "-f", &crds]).success();
    wait_until("the guarantee to show", || {
        cluster.get(QUEUE, "team").unwrap()["status"]["summary"]["guaranteed"] == "4"
    });
    cluster.patch(&manifest, &limit);
    cluster.create_namespace("team", &json!({}));
    let job = Workload::job("job", SHAPE).namespace("team");
    let greedy = job.clone().annotation("slicekeeper.io/max-run", "2h").manifest().unwrap();
    wait_until("a longer run to be refused", || {
        cluster.dry_run(&greedy).is_err_and(|it| it.message.contains("write at most 1h"))
    });
    cluster.place(&job);
    wait_until("the job to get its deadline", || {
        cluster.pods_of(&job)[0].number("/spec/activeDeadlineSeconds") > 3500
    });
    assert_eq!(cluster.wait_share("team", [4, 0, 0])["status"]["problems"], json!([]));
}
