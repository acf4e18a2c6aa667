//! Who the webhook says has submitted a workload.

use serde_json::{Value, json};
use slicekeeper::admission::Rules;

use super::{PAIR, job};
use crate::support::Workload;

const KEY: &str = "slicekeeper.io/submitter";
const CRON: &str = "system:serviceaccount:kube-system:cronjob-controller";

/// The object as it would be stored.
fn admit(mut object: Value, old: Option<&Value>, user: &str) -> Value {
    let group = object["apiVersion"].as_str().unwrap().rsplit_once('/').map_or("", |it| it.0);
    let review = json!({"request": {
        "uid": "1",
        "kind": {"group": group, "kind": object["kind"]},
        "operation": if old.is_some() { "UPDATE" } else { "CREATE" },
        "userInfo": {"username": user},
        "object": object,
        "oldObject": old,
    }});
    let reply = json!(Rules::default().mutate(review.to_string().as_bytes()).unwrap());
    if let Some(encoded) = reply["response"].get("patch") {
        let k8s_openapi::ByteString(patch) = serde_json::from_value(encoded.clone()).unwrap();
        let patch: json_patch::Patch = serde_json::from_slice(&patch).unwrap();
        json_patch::patch(&mut object, &patch).unwrap();
    }
    object
}

fn signed(mut object: Value, name: &str) -> Value {
    object["metadata"]["annotations"][KEY] = name.into();
    object
}

fn submitter(object: &Value) -> Option<&str> {
    object["metadata"]["annotations"][KEY].as_str()
}

#[test]
fn only_the_creator_is_named_and_nothing_else_changes() {
    let manifest = job("a").manifest().unwrap();
    let stored = admit(signed(manifest.clone(), "bob"), None, "alice");
    assert_eq!(stored, signed(manifest.clone(), "alice"));
    for update in [manifest.clone(), signed(manifest.clone(), "bob")] {
        assert_eq!(admit(update, Some(&stored), "bob"), stored);
    }
    assert_eq!(submitter(&admit(stored, Some(&manifest), "bob")), None);

    let bare = Workload::bare_pods("bare", PAIR).pod(0);
    assert_eq!(submitter(&admit(signed(bare, "bob"), None, "alice")), Some("alice"));
}

#[test]
fn a_workload_without_tpus_is_left_alone() {
    let mut plain = job("a").manifest().unwrap();
    plain["spec"]["template"]["spec"]["containers"][0]["resources"] = json!({});
    assert_eq!(admit(plain.clone(), None, "alice"), plain);
}

#[test]
fn only_a_controller_can_pass_a_workload_off_as_its_owners() {
    let mut child = signed(job("a").manifest().unwrap(), "forged in the template");
    child["metadata"]["ownerReferences"] =
        json!([{"kind": "CronJob", "name": "nightly", "uid": "1", "controller": true}]);
    assert_eq!(submitter(&admit(child.clone(), None, CRON)), None);
    for tenant in ["mallory", "system:serviceaccount:default:robot"] {
        assert_eq!(submitter(&admit(child.clone(), None, tenant)), Some(tenant));
    }
}
