//! The record of runs, as researchers and administrators meet it.

use serde_json::{Value, json};

use crate::support::{
    Cluster, Kind, Mode, Release, Shape, Workload,
    browser::Page,
    chart, nodes, queues,
    runs::{RUN, run_as},
    wait_for, wait_until,
};

const PAIR: Shape = Shape::v6e("2x4");

fn json_of(text: &str) -> Value {
    serde_json::from_str(text).unwrap()
}

#[test]
fn a_researcher_sees_a_place_and_a_start_and_later_reads_why_she_was_preempted() {
    let mut cluster = Cluster::bare();
    cluster.install_records();
    cluster.install_queues();
    cluster.create(&queues::manifest("default", &queues::slices(PAIR, 0, Some(3))));
    cluster.create(&queues::manifest("speech", &queues::slices(PAIR, 1, None)));
    cluster.serve(Mode::Gates, &[]);
    cluster.add_nodes(nodes::pool("a", PAIR));
    let config = cluster.add_editor("alice");
    let kubectl = |args: &[&str]| run_as(&config, "kubectl", args);
    let tpu =
        |line: &str| run_as(&config, "slicekeeper", &line.split(' ').collect::<Vec<_>>()).success();

    let rival = |name| Workload::job(name, PAIR).namespace("speech");
    let holder = rival("secret-holder").annotation("slicekeeper.io/max-run", "2h");
    cluster.place(&holder);
    let night = Workload::job("night", PAIR);
    let file = cluster.folder.write("night.json", night.manifest().unwrap().to_string());
    kubectl(&["apply", "-f", &file]).success();
    let status =
        wait_for("a start time", || Some(tpu("status")).filter(|it| it.contains("starts")));
    let explained = tpu("explain job/night");
    for expected in ["1  job/night", "within ", "with 0 guaranteed and a limit of 24"] {
        assert!(status.contains(expected), "{status}");
    }
    assert!(explained.contains("place 1") && explained.contains("within "), "{explained}");
    assert!(!status.contains("Note") && !explained.contains("Note"), "{status}{explained}");
    let run = cluster.wait_record(&night, "Waiting");
    assert!(kubectl(&["delete", "tpurun", run.name()]).failure().contains("forbidden"));
    // Applying it again finds no drift, and nobody can sign it with another name.
    kubectl(&["diff", "-f", &file]).success();
    kubectl(&["annotate", "--overwrite", "job/night", "slicekeeper.io/submitter=bob"]).success();
    assert!(kubectl(&["get", "job/night", "-ojson"]).success().contains("submitter\": \"alice"));

    cluster.finish(&holder);
    cluster.wait_record(&night, "Running");
    cluster.place(&rival("secret-urgent"));
    cluster.wait_record(&night, "Preempted");
    cluster.wait_record(&night, "Waiting");

    // By the next day the events have expired, the Job is gone, and another server decides.
    cluster.replica().restart_server();
    kubectl(&["delete", "job/night"]).success();
    wait_until("her last run to end", || !tpu("history").contains("Waiting"));
    let seen = kubectl(&["get", "events,tpuruns", "-oyaml"]).success();
    kubectl(&["delete", "events", "--all"]).success();
    let story = tpu("explain job/night");
    assert!(story.contains("was preempted for queue speech"), "{story}");
    let first = &json_of(&tpu("history job/night -ojson"))["runs"][0];
    assert_eq!((&first["submitter"], &first["cause"]), (&json!("alice"), &json!("Preempted")));
    assert_eq!(json_of(&tpu("usage --by user -ojson"))["rows"][0]["name"], "alice");
    let all = [status, explained, seen, story, tpu("history"), tpu("usage")].join("\n");
    assert!(!all.contains("secret"), "{all}");

    let fleet = json_of(&cluster.slicekeeper(&["usage", "--by=queue", "-ojson"]).success());
    assert_eq!(fleet["rows"].as_array().unwrap().len(), 2, "{fleet}");
    assert!(fleet["fleet"]["running"].as_f64() > Some(0.0), "{fleet}");
}

#[test]
fn placement_goes_on_without_the_crds_and_the_record_catches_up() {
    let cluster = Cluster::start(Mode::Gates);
    cluster.add_nodes(nodes::pools("pool", 2, PAIR));
    let (early, serving) = (Workload::job("early", PAIR), Workload::deployment("serving", PAIR));
    cluster.place(&early);
    cluster.place(&serving);
    assert!(cluster.slicekeeper(&["history"]).failure().contains("crds/"));
    assert!(cluster.slicekeeper(&["status"]).success().contains("no record of runs"));
    let page = Page::of(cluster.kubeconfig()).html();
    assert!(page.contains("no record of runs") && page.contains("job/early"), "{page}");
    cluster.finish(&early);
    wait_until("the run to be logged", || cluster.replica().server.log().contains("a run ended"));

    cluster.install_records();
    let run = cluster.wait_record(&serving, "Running");
    assert_eq!(run.text("/spec/workload"), "deployment/serving");
    assert!(!run.text("/spec/submitter").is_empty(), "{run:?}");
    assert!(run.items("/metadata/managedFields").len() <= 1);
    cluster.delete(&run);
    cluster.remove(&serving);
    assert_eq!(cluster.wait_record(&serving, "Deleted").name(), run.name());
}

#[test]
fn a_cron_jobs_runs_are_its_creators() {
    let mut cluster = Cluster::bare();
    cluster.install_records();
    cluster.serve(Mode::Gates, &[]);
    let config = cluster.add_editor("carol");
    let nightly = Workload::job("nightly-1", PAIR);
    let template = json!({ "spec": nightly.manifest().unwrap()["spec"] });
    let cron = json!({
        "apiVersion": "batch/v1",
        "kind": "CronJob",
        "metadata": { "name": "nightly" },
        "spec": { "schedule": "0 0 * * *", "jobTemplate": template },
    });
    let file = cluster.folder.write("cron.json", cron.to_string());
    run_as(&config, "kubectl", &["apply", "--server-side", "-f", &file]).success();
    run_as(&config, "kubectl", &["diff", "--server-side", "-f", &file]).success();
    // This makes the Job as the CronJob's controller would.
    cluster.kubectl(&["create", "job", "nightly-1", "--from=cronjob/nightly"]).success();
    assert_eq!(cluster.wait_record(&nightly, "Waiting").text("/spec/submitter"), "carol");
}

#[test]
fn an_observer_records_what_others_place() {
    let mut release = Release::install_in(Cluster::bare(), &chart::path(), "mode=observe");
    release.start_containers();
    let cluster = &release.cluster;
    cluster.add_nodes(nodes::pool("a", PAIR));
    let forged = json!({ "metadata": { "annotations": { "slicekeeper.io/submitter": "bob" } } });
    let job = Workload::job("seen", PAIR).tolerating("google.com/tpu").patch(&forged);
    cluster.place(&job);
    cluster.wait_record(&job, "Running");
    cluster.finish(&job);
    assert_eq!(cluster.wait_record(&job, "Succeeded").text("/spec/submitter"), "");
    assert_eq!(cluster.list(RUN).len(), 1);
    assert!(
        cluster.list(Kind::EVENT).iter().all(|it| it.text("/source/component") != "slicekeeper")
    );

    let runs = cluster.slicekeeper(&["history", "-A", "--for-simulate"]).success();
    let file = cluster.folder.write("runs.csv", runs);
    let replayed =
        json_of(&cluster.slicekeeper(&["simulate", "--runs", &file, "-ojson"]).success());
    assert!(replayed["utilisation"].as_f64() > Some(0.0), "{replayed}");
}
