//! What admission and `check` make of resource claims.

use serde_json::{Value, json};
use slicekeeper::{
    admission::{Mode, Rules},
    model::names::ours,
};

use crate::{
    program::run,
    review::{annotated, mutated, request},
    support::{
        Shape, Workload,
        devices::{self, TPU_DRIVER},
    },
};

fn claimant(topology: &'static str) -> Workload {
    Workload::job("job", Shape::v6e(topology)).claiming_only("chips")
}

fn unselective() -> Workload {
    claimant("4x4").pod_spec(&json!({ "nodeSelector": null }))
}

/// The refusal of a new object, if any.
fn refusal(object: &Value) -> Option<String> {
    let reply = Rules::default().validate(&request(object, None, "user"), None).unwrap();
    json!(reply)["response"]["status"]["message"].as_str().map(str::to_owned)
}

#[test]
fn a_claimant_is_gated_in_either_mode_and_gets_the_toleration_and_the_type() {
    for (mode, topology, name) in [(Mode::Extender, "4x4", "v6e-16"), (Mode::Gates, "2x4", "v6e-8")]
    {
        let rules = Rules { mode, provision_class: Some("class".into()), ..Rules::default() };
        let pod = mutated(&rules, &claimant(topology).pod(0));
        let spec = &pod["spec"];
        assert_eq!(spec["schedulingGates"], json!([{ "name": ours::GATE }]));
        assert_eq!(spec["tolerations"][0]["key"], "google.com/tpu");
        let variables = json!([{ "name": "TPU_ACCELERATOR_TYPE", "value": name }]);
        assert_eq!(spec["containers"][0]["env"], variables);
        assert!(spec["schedulerName"].is_null() && pod["metadata"]["annotations"].is_null());
        assert_eq!(mutated(&rules, &pod), pod);
    }
}

#[test]
fn a_pod_with_claims_and_no_sign_of_tpus_is_left_alone_but_may_forge_nothing() {
    let rule = json!({ "key": "cloud.google.com/gke-tpu-accelerator", "operator": "DoesNotExist" });
    let terms = json!({ "nodeSelectorTerms": [{ "matchExpressions": [rule] }] });
    let avoids =
        json!({ "nodeAffinity": { "requiredDuringSchedulingIgnoredDuringExecution": terms } });
    let spec = json!({ "affinity": avoids, "tolerations": [{ "operator": "Exists" }] });
    let pod = unselective().pod_spec(&spec).pod(0);
    assert_eq!(mutated(&Rules::default(), &pod), pod);
    assert_eq!(refusal(&pod), None);
    assert!(refusal(&annotated(pod, ours::HOLD, "{}")).unwrap().contains("only slicekeeper"));
}

#[test]
fn a_count_that_no_host_has_is_refused() {
    for make in [devices::claim, devices::template] {
        let message = refusal(&make("half", TPU_DRIVER, Some(2))).unwrap();
        assert!(message.ends_with("allocationMode: All, or a count of 1, 4 or 8"), "{message}");
        for (class, count) in [(TPU_DRIVER, None), (TPU_DRIVER, Some(4)), ("gpu", Some(2))] {
            assert_eq!(refusal(&make("sound", class, count)), None);
        }
    }
}

#[test]
fn check_judges_a_pod_with_the_templates_in_its_files() {
    let chips = |class, count| Some(devices::template("chips", class, count));
    for (job, template, expected) in [
        (claimant("4x4"), chips(TPU_DRIVER, None), Some(vec![])),
        (claimant("4x4"), chips(TPU_DRIVER, Some(4)), Some(vec![])),
        (claimant("4x4"), chips(TPU_DRIVER, Some(1)), Some(vec!["refusal whole-host"])),
        (claimant("4x4").size(3), chips(TPU_DRIVER, None), Some(vec!["warning worker-count"])),
        (claimant("4x4"), None, Some(vec!["warning resource-claim"])),
        (unselective(), chips(TPU_DRIVER, None), Some(vec!["warning resource-claim"])),
        (claimant("4x4"), chips("gpu", Some(2)), None),
        (unselective(), None, None),
    ] {
        let objects = job.manifest().into_iter().chain(template);
        let input = objects.map(|it| it.to_string()).collect::<Vec<_>>().join("\n");
        let report = run(&["check", "-o", "json"], &input).json();
        let found = report["objects"][0]["findings"].as_array().map(|findings| {
            let words = |it: &Value| format!("{} {}", it["severity"], it["rule"]).replace('"', "");
            findings.iter().map(words).collect::<Vec<_>>().join(", ")
        });
        assert_eq!(found, expected.map(|it| it.join(", ")), "{input}");
    }
}
