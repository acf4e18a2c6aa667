//! A queue's `maxRun`.

use serde_json::{Value, json};

use super::{Scene, outsider};
use crate::support::{Shape, Workload, nodes};

const SHAPE: Shape = Shape::v6e("2x4");
const MAX_RUN: &str = "slicekeeper.io/max-run";

fn with_pools(count: usize) -> Scene {
    Scene::new(&nodes::pools("pool", count, SHAPE))
}

fn set_max_run(scene: &mut Scene, limit: impl Into<Value>) {
    scene.set_queue("team", &json!({ "maxRun": limit.into() }));
    scene.pass(2);
}

fn job(name: &str) -> Workload {
    Workload::job(name, SHAPE).namespace("team")
}

/// The time of day at which each running pod must end.
fn deadlines(scene: &Scene, workload: &Workload) -> Vec<String> {
    let pods = scene.running(workload);
    let ends = pods.iter().map(|pod| pod.annotation("slicekeeper.io/deadline"));
    ends.map(|end| end.map_or("never", |it| &it[11..16]).to_owned()).collect()
}

fn replace_last_pod(scene: &mut Scene, workload: &Workload) {
    let last = scene.running(workload).pop().unwrap();
    scene.patch_pod(last.uid(), &json!({ "status": { "phase": "Failed" } }));
    scene.submit_pods(workload, 1..2);
    scene.pass(2);
}

#[test]
fn it_is_the_default_and_the_most_for_its_own_jobs_and_bare_pods() {
    let mut scene = with_pools(6);
    set_max_run(&mut scene, "2h");
    let owner = json!({ "metadata": { "ownerReferences": [{ "kind": "StatefulSet", "uid": "set", "controller": true }] } });
    for (workload, end) in [
        (job("plain"), "02:00"),
        (outsider("bare", SHAPE).namespace("team"), "02:00"),
        (job("brief").annotation(MAX_RUN, "1h"), "01:00"),
        (job("greedy").annotation(MAX_RUN, "9h"), "02:00"),
        (outsider("service", SHAPE).namespace("team").template(&owner), "never"),
        (job("other").namespace("other"), "never"),
    ] {
        scene.run(&workload);
        scene.pass(2);
        assert_eq!(deadlines(&scene, &workload), [end; 2], "{}", workload.name);
    }
}

#[test]
fn it_spares_a_run_that_has_begun_and_limits_one_that_waits() {
    let mut scene = with_pools(1);
    let (begun, waiting) = (job("begun"), job("waiting"));
    scene.run(&begun);
    scene.submit(&waiting);
    set_max_run(&mut scene, "2h");
    for has_restarted in [false, true] {
        replace_last_pod(&mut scene, &begun);
        assert_eq!(deadlines(&scene, &begun), ["never"; 2], "{has_restarted}");
        scene.restart();
    }
    scene.skip_to("03:00");
    scene.end(&begun);
    scene.pass(2);
    assert_eq!(deadlines(&scene, &waiting), ["05:00"; 2]);
}

#[test]
fn a_retry_keeps_its_runs_deadline_whatever_becomes_of_the_limit_or_the_decider() {
    for limit in [json!("2h"), json!("30m"), json!("9h"), Value::Null] {
        for restarts in [false, true] {
            let (mut scene, job) = (with_pools(1), job("job"));
            set_max_run(&mut scene, "2h");
            scene.run(&job);
            scene.skip_to("01:00");
            set_max_run(&mut scene, limit.clone());
            if restarts {
                scene.restart();
            }
            replace_last_pod(&mut scene, &job);
            assert_eq!(deadlines(&scene, &job), ["02:00"; 2], "{limit} {restarts}");
        }
    }
}
