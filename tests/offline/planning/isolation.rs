//! The cluster refuses a gang's writes, or a kind can't be read, and other gangs carry on.

use std::time::Duration;

use serde_json::json;
use slicekeeper::{
    model::Change,
    planner::{Action, PodAction, PodRef, Policy, Reason},
};

use super::{Scene, at, member, outsider, urgent};
use crate::support::{Shape, Workload, nodes};

const SHAPE: Shape = Shape::v6e("2x4");
const DYNAMIC: Shape = Shape::tpu7x("2x2x2");
const DENIAL: &str = r#"admission webhook "guard.example.com" denied the request"#;

fn one_slice() -> Scene {
    Scene::new(&nodes::pool("p", SHAPE))
}

fn set_unsynced(scene: &mut Scene, kind: &'static str, is_unsynced: bool) {
    scene.planner.apply(Change::Blind(kind, is_unsynced));
    scene.pass(5);
}

#[test]
fn denied_gangs_yield_to_a_younger_one_and_run_once_the_denial_ends() {
    let mut scene = one_slice();
    scene.denial = Some(("denied", Some(DENIAL)));
    // Enough of them that one's pause is always over.
    let denied: Vec<_> = (0..8).map(|nth| outsider(&format!("denied{nth}"), SHAPE)).collect();
    for gang in &denied {
        scene.submit(gang);
    }
    scene.pass(600);
    let younger = outsider("younger", SHAPE);
    scene.submit(&younger);
    scene.pass(10);
    assert!(scene.runs(&younger));
    assert!(scene.told(&denied[0], Reason::PlacementFailed).unwrap().ends_with(DENIAL));

    scene.denial = None;
    scene.pass(70);
    scene.end(&younger);
    assert!(denied.iter().any(|gang| scene.runs(gang)));
}

#[test]
fn a_gang_whose_pins_never_arrive_yields_when_its_claim_lapses() {
    let (mut scene, younger) = (one_slice(), outsider("younger", SHAPE));
    scene.denial = Some(("older", None));
    scene.submit(&outsider("older", SHAPE));
    scene.refuse(&younger);
    scene.pass(70);
    assert!(scene.runs(&younger));
}

#[test]
fn a_gang_with_one_denied_pin_does_not_keep_half_a_slice() {
    let (mut scene, younger) = (one_slice(), outsider("younger", SHAPE));
    let job = Workload::job("job", SHAPE).patch(&json!({ "spec": { "backoffLimit": 6 } }));
    scene.denial = Some(("job-1", Some(DENIAL)));
    scene.submit(&job);
    assert_eq!(scene.running(&job).len(), 1);
    scene.refuse(&younger);
    scene.pass(70);
    assert!(scene.runs(&younger));
    assert!(scene.told(&job, Reason::PlacementFailed).unwrap().ends_with(DENIAL));
}

#[test]
fn a_slice_stays_held_while_a_slow_pin_is_under_way() {
    let (mut scene, slow) = (one_slice(), outsider("slow", SHAPE));
    scene.denial = Some(("slow", None));
    scene.submit(&slow);
    let (younger, pod) = (outsider("younger", SHAPE), &scene.pods_of(&slow)[0]);
    let pod =
        PodRef { namespace: "default".into(), name: pod.name().into(), uid: pod.uid().into() };
    let pin = Action::Pod(pod, PodAction::Pin { host: "p-0".into(), terms: [].into() });
    scene.refuse(&younger);
    for _ in 0..90 {
        scene.planner.note_sending(&pin, scene.now);
        scene.pass(1);
    }
    assert!(!scene.runs(&younger));
    scene.pass(15);
    assert!(scene.runs(&younger));
}

#[test]
fn nobody_is_evicted_or_suspended_while_what_protects_them_cannot_be_read() {
    for kind in ["poddisruptionbudgets", "workloads"] {
        for has_job_controller in [false, true] {
            let (mut scene, low) = (one_slice(), Workload::job("low", SHAPE));
            scene.has_job_controller = has_job_controller;
            set_unsynced(&mut scene, kind, true);
            scene.run(&low);
            let high = urgent(outsider("high", SHAPE));
            assert!(scene.refuse(&high).ends_with(&format!("cannot read {kind}")));
            assert!(scene.runs(&low));
            set_unsynced(&mut scene, kind, false);
            assert!(scene.runs(&high));
        }
    }
}

#[test]
fn evictions_that_have_begun_pause_without_the_budgets() {
    let (mut scene, low) = (one_slice(), outsider("low", SHAPE));
    scene.run(&low);
    scene.refuses_evictions = true;
    let high = urgent(outsider("high", SHAPE));
    scene.refuse(&high);
    scene.refuses_evictions = false;
    set_unsynced(&mut scene, "poddisruptionbudgets", true);
    assert!(scene.runs(&low));
    set_unsynced(&mut scene, "poddisruptionbudgets", false);
    assert!(scene.runs(&high));
}

#[test]
fn an_incomplete_gang_stays_without_the_budgets() {
    let policy = Policy { evict_incomplete: true, ..Policy::default() };
    let mut scene = Scene::with_policy(&nodes::pool("p", SHAPE), policy);
    let job = Workload::job("job", SHAPE).patch(&json!({ "spec": { "backoffLimit": 6 } }));
    scene.submit_pods(&job, 0..1);
    set_unsynced(&mut scene, "poddisruptionbudgets", true);
    scene.skip_to("00:11");
    assert_eq!(scene.running(&job).len(), 1);
    set_unsynced(&mut scene, "poddisruptionbudgets", false);
    assert_eq!(scene.running(&job), []);
}

#[test]
fn only_gangs_with_volumes_wait_for_them_and_none_runs_out_of_time() {
    for kind in ["persistentvolumeclaims", "persistentvolumes"] {
        let mut scene = Scene::new(&nodes::pools("p", 2, SHAPE));
        set_unsynced(&mut scene, kind, true);
        let mount = json!([{ "name": "data", "persistentVolumeClaim": { "claimName": "data" } }]);
        let mounting = outsider("mounting", SHAPE).pod_spec(&json!({ "volumes": mount }));
        let mounting = mounting.annotation("slicekeeper.io/max-wait", "0");
        assert!(scene.refuse(&mounting).ends_with(&format!("cannot read {kind}")));
        scene.run(&outsider("plain", SHAPE));
        set_unsynced(&mut scene, kind, false);
        assert!(scene.runs(&mounting));
    }
}

#[test]
fn only_dynamic_hosts_wait_for_the_slices_and_no_slice_is_deleted_unseen() {
    let mut scene = Scene::new(&[nodes::cube("c", "block"), nodes::pool("p", SHAPE)].concat());
    let (first, second) = (outsider("first", DYNAMIC), outsider("second", DYNAMIC));
    scene.run(&first);
    set_unsynced(&mut scene, "slices", true);
    scene.end(&first);
    assert!(scene.refuse(&second).ends_with("cannot read slices"));
    scene.run(&outsider("static", SHAPE));
    scene.now = scene.now + Duration::from_mins(5);
    scene.pass(70);
    assert!(scene.has_slice(&scene.formed[0].name));
    set_unsynced(&mut scene, "slices", false);
    assert!(scene.runs(&second));
}

#[test]
fn only_a_job_set_that_has_not_been_seen_waits_for_the_job_sets() {
    let mut scene = Scene::new(&nodes::pools("p", 2, SHAPE));
    set_unsynced(&mut scene, "jobsets", true);
    let set = Workload::job_set("set", SHAPE, 1).remove(0);
    assert!(scene.refuse(&set).ends_with("cannot read jobsets"));
    scene.run(&outsider("plain", SHAPE));
}

#[test]
fn a_new_decider_keeps_the_reservations_that_the_last_one_knew() {
    let mut scene = Scene::new(&nodes::pools("p", 3, SHAPE));
    scene.reserve("launch", SHAPE, &json!({ "count": 2, "end": at("05:00") }));
    scene.restart_without_reservations();
    scene.run(&outsider("first", SHAPE));
    let second = outsider("second", SHAPE);
    assert!(scene.refuse(&second).contains("reservation launch"));
    scene.run(&member("member", SHAPE));

    // The list that works at last shows none.
    set_unsynced(&mut scene, "tpureservations", false);
    assert!(scene.runs(&second));
    assert!(scene.planner.inventory().hosts().all(|host| host.reservations.is_none()));
}

#[test]
fn the_stored_form_of_the_reservations_is_read() {
    let copy = r#"{"version":1,"reservations":[{"name":"launch","created":0,
        "accelerator":"tpu-v6e-slice","topology":"2x4","chipsPerHost":null,"count":1,
        "namespaces":["team"],"start":0,"end":4102444800000,"cpu":null,"memory":null}]}"#;
    let mut hosts = nodes::pool("p", SHAPE);
    hosts[1].annotation("slicekeeper.io/reservations", copy);
    let mut scene = Scene::new(&hosts);
    scene.restart_without_reservations();
    assert!(scene.refuse(&outsider("other", SHAPE)).contains("reservation launch"));
}
