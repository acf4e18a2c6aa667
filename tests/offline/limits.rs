//! The bounds on what one user can hand to admission and to `check`.

use std::fs;

use serde_json::{Value, json};
use slicekeeper::{admission::Rules, model::names::gke};

use crate::{
    program::run,
    review::{Answer, V6E, annotated, pod, request, validated, with},
    support::tools,
};

const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";
const AFFINITIES: [&str; 3] = ["nodeAffinity", "podAffinity", "podAntiAffinity"];

/// A valid pod with this many terms of one affinity, each of which lists this many values.
fn with_terms(affinity: &str, terms: usize, values: usize) -> Value {
    let rule = json!({"key": "k", "operator": "NotIn", "values": vec!["v"; values]});
    let selector = json!({"matchExpressions": [rule]});
    let required = if affinity == "nodeAffinity" {
        json!({"nodeSelectorTerms": vec![selector; terms]})
    } else {
        json!(vec![json!({"labelSelector": selector, "topologyKey": "zone"}); terms])
    };
    with(pod(V6E, "2x2", 4), &json!({"spec": {"affinity": {affinity: {REQUIRED: required}}}}))
}

fn job(template: &Value) -> Value {
    json!({"apiVersion": "batch/v1", "kind": "Job", "spec": {"template": template}})
}

#[test]
fn an_affinity_is_admitted_up_to_its_limits_and_refused_past_them() {
    let rules = Rules::default();
    for affinity in AFFINITIES {
        assert_eq!(validated(&rules, &with_terms(affinity, 100, 50)).verdict, "allowed");
        for (terms, values, cause) in [(101, 1, "101 terms"), (1, 5001, "5001 values")] {
            let pod = with_terms(affinity, terms, values);
            for (object, path) in [(job(&pod), "spec.template."), (pod, "")] {
                let Answer { verdict, text } = validated(&rules, &object);
                let start = format!("{path}spec.affinity.{affinity}.{REQUIRED}: {cause}");
                assert!(verdict == "refused" && text.starts_with(&start), "{text}");
            }
        }
    }
}

#[test]
fn only_an_administrator_can_waive_the_limits_of_an_affinity() {
    let pod = annotated(with_terms("podAntiAffinity", 3000, 1), gke::SKIP_CHECK, "true");
    assert_eq!(validated(&Rules::default(), &pod).verdict, "refused");
    assert_eq!(validated(&Rules { audit: true, ..Rules::default() }, &pod).verdict, "warned");

    let outcome = run(&["check", "-o", "json"], job(&pod).to_string());
    assert_eq!(outcome.json()["objects"][0]["findings"][0]["rule"], "affinity-size");
    assert_eq!(outcome.code, 1);
}

#[test]
fn a_review_too_intricate_to_read_lets_no_pod_in_and_keeps_no_workload_out() {
    let rules = Rules::default();
    let pod = with(pod(V6E, "2x2", 4), &json!({"spec": {"volumes": vec![json!({}); 200_000]}}));
    let mutated = rules.mutate(&request(&pod, None, "user")).unwrap().into();
    for (Answer { verdict, text }, expected) in [
        (mutated, "refused"),
        (validated(&rules, &pod), "refused"),
        (validated(&rules, &job(&pod)), "warned"),
    ] {
        assert!(verdict == expected && text.contains("over 200000 keys and values"), "{text}");
    }
}

#[test]
fn check_stays_within_512_mib_on_files_made_to_swell() {
    let list = |item: &str, count| format!("[{}{item}]", format!("{item},").repeat(count));
    let long = "k".repeat(100_000);
    let job_set = r#""apiVersion": "jobset.x-k8s.io/v1alpha2", "kind": "JobSet""#;
    for (text, outcome) in [
        ("- a: 0\n".repeat(1 << 20), "is past a limit"),
        (format!(r#"{{"items": {}}}"#, list(r#"{"a":0}"#, 1_900_000)), "is past a limit"),
        ("{}".repeat(900_000), "is past a limit"),
        (format!(r#"{{"kind": "{long}List", "items": {}}}"#, list("{}", 10_000)), "it has no kind"),
        (format!(r#"{{"kind": "A", "{long}": {}}}"#, list("0", 10_000)), "1 checked"),
        (
            format!(r#"{{{job_set}, "spec": {{"replicatedJobs": {}}}}}"#, list("{}", 400_000)),
            "over 10000 pod templates",
        ),
    ] {
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(&file, &text).unwrap();
        let mut check = tools::command("sh");
        check.args(["-c", r#"ulimit -d 524288 && exec "$0" check "$1""#]);
        let output = tools::run(check.arg(tools::slicekeeper()).arg(file.path()));
        assert!(output.stdout.contains(outcome), "{text:.40}: {}", output.stderr);
    }
}
