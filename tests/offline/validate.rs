//! `/validate` on pods.

use serde_json::{Value, json};
use slicekeeper::{
    admission::Rules,
    model::names::{gke, ours},
};

use crate::review::{
    ACCELERATOR, Answer, OURSELVES, TOPOLOGY, V6E, annotated, container, pod, request, selecting,
    updated, validated, with,
};

const FLEX: &str = "cloud.google.com/gke-flex-start";
const QUEUED: &str = "cloud.google.com/gke-queued";
const RUN_SECONDS: &str = "cloud.google.com/gke-max-run-duration-seconds";

fn valid() -> Value {
    pod(V6E, "4x4", 4)
}

fn containing(pod: Value, init: &[Value], main: &[Value]) -> Value {
    with(pod, &json!({"spec": {"initContainers": init, "containers": main}}))
}

fn by_affinity(topologies: &[&str], chips: u32) -> Value {
    let rule = |key, values: &[&str]| json!({"key": key, "operator": "In", "values": values});
    let term = json!({"matchExpressions": [rule(ACCELERATOR, &[V6E]), rule(TOPOLOGY, topologies)]});
    let required =
        json!({"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}});
    with(pod("", "", chips), &json!({"spec": {"affinity": {"nodeAffinity": required}}}))
}

fn resources(resources: &Value) -> Value {
    containing(valid(), &[], &[json!({"name": "main", "resources": resources})])
}

fn typed(value: &str) -> Value {
    let env = json!({"env": [{"name": "TPU_ACCELERATOR_TYPE", "value": value}]});
    containing(valid(), &[], &[with(container("main", 4), &env)])
}

fn flex() -> Value {
    selecting(valid(), FLEX, "true")
}

/// Asserts one verdict for all the cases, and gives their messages.
fn messages(verdict: &str, cases: &[(&str, Value)]) -> String {
    let rules = Rules::default();
    let sections = cases.iter().map(|(name, pod)| {
        let answer = validated(&rules, pod);
        assert_eq!(answer.verdict, verdict, "{name}: {}", answer.text);
        format!("# {name}\n{}", answer.text)
    });
    sections.collect::<Vec<_>>().join("\n")
}

#[test]
fn valid_pods_pass_in_silence() {
    let halves = [container("a", 2), container("b", 2)];
    let whole = [container("a", 4)];
    messages(
        "allowed",
        &[
            ("2x4 as one host", pod(V6E, "2x4", 8)),
            ("2x4 as two hosts", pod(V6E, "2x4", 4)),
            ("the longest tpu7x", pod("tpu7x", "4x4x576", 4)),
            ("no shape", pod("", "", 8)),
            ("no topology", pod(V6E, "", 1)),
            ("a topology of an unknown chip", pod("", "3x3", 1)),
            ("no chips", annotated(pod("nonsense", "4X4", 0), ours::MAX_RUN, "soon")),
            (
                "opted out",
                with(pod(V6E, "4X4", 3), &json!({"metadata": {"labels": {ours::IGNORE: "true"}}})),
            ),
            ("two containers on tpu7x", containing(pod("tpu7x", "2x2x2", 4), &[], &halves)),
            ("two containers on what may be tpu7x", containing(pod("", "", 4), &[], &halves)),
            ("an init container that has the host first", containing(valid(), &whole, &whole)),
            (
                "a helper with 0 chips",
                containing(valid(), &[], &[container("a", 0), container("b", 4)]),
            ),
            ("a sub-slice", annotated(valid(), gke::SLICE_TOPOLOGY, "2x4")),
            ("affinity", by_affinity(&["4x4"], 4)),
            ("a choice of topologies", by_affinity(&["2x4", "4x4"], 8)),
            ("the right type", typed("v6e-16")),
            ("a type that kubelet fills in", typed("$(TYPE)")),
            ("now or never", annotated(valid(), ours::MAX_WAIT, "0")),
            ("a long run on demand", annotated(valid(), ours::MAX_RUN, "30d")),
            ("a reservation on demand", selecting(valid(), gke::RESERVATION, "r")),
            (
                "a full week",
                selecting(annotated(flex(), ours::MAX_RUN, "7d"), RUN_SECONDS, "604800"),
            ),
            ("not flex-start", annotated(selecting(valid(), FLEX, "false"), ours::MAX_RUN, "8d")),
        ],
    );
}

fn certainly_wrong() -> Vec<(&'static str, Value)> {
    let halves = [container("a", 2), container("b", 2)];
    let sidecar = [with(container("side", 4), &json!({"restartPolicy": "Always"}))];
    let unequal = json!({"requests": {"google.com/tpu": 2}, "limits": {"google.com/tpu": 4}});
    vec![
        ("part of a host", pod(V6E, "2x4", 2)),
        ("more than a host", pod(V6E, "4x4", 8)),
        ("no shape", pod("", "", 2)),
        ("no topology", pod("tpu-v5p-slice", "", 8)),
        ("no accelerator", pod("", "4x4", 8)),
        ("affinity", by_affinity(&["4x4"], 1)),
        ("a sub-slice of smaller hosts", annotated(pod(V6E, "4x4", 8), gke::SLICE_TOPOLOGY, "2x4")),
        ("two containers", containing(valid(), &[], &halves)),
        ("a sidecar", containing(pod(V6E, "2x4", 4), &sidecar, &[container("main", 4)])),
        ("a small init container", containing(valid(), &halves[..1], &[container("main", 4)])),
        ("half of a tpu7x", pod("tpu7x", "2x2x1", 2)),
        ("a capital X, and too many chips for what was meant", pod(V6E, "4X4", 8)),
        ("no numbers", pod("", "large", 4)),
        ("a misspelt annotation", annotated(valid(), gke::SLICE_TOPOLOGY, "2*4")),
        ("another generation's topology", pod(V6E, "2x2x2", 4)),
        ("unsorted", pod("tpu-v5p-slice", "8x4x4", 4)),
        ("too large", pod("tpu7x", "16x24x28", 4)),
        ("a fraction", pod(V6E, "4x4", "3500m")),
        ("negative", pod(V6E, "4x4", -4)),
        ("a request unlike the limit", resources(&unequal)),
        ("no run", annotated(valid(), ours::MAX_RUN, "0s")),
        ("a run without a unit", annotated(valid(), ours::MAX_RUN, "3600")),
        ("control characters", annotated(valid(), ours::MAX_WAIT, "1h\n\u{1b}[2J")),
        (
            "switches",
            annotated(
                annotated(valid(), ours::ALL_OR_NOTHING, "yes"),
                ours::ALLOW_DEGRADED,
                "False",
            ),
        ),
        ("over a week", annotated(flex(), ours::MAX_RUN, "7d1s")),
        (
            "over a week by selector",
            selecting(selecting(valid(), QUEUED, "true"), RUN_SECONDS, "604801"),
        ),
        ("flex-start in a reservation", selecting(flex(), gke::RESERVATION, "r")),
    ]
}

#[test]
fn refusals_name_the_field_the_value_and_the_fix() {
    insta::assert_snapshot!(messages("refused", &certainly_wrong()));
}

#[test]
fn what_is_doubtful_is_admitted_with_a_warning() {
    insta::assert_snapshot!(messages(
        "warned",
        &[
            ("an unknown accelerator", pod("tpu-v6e", "3x3", 3)),
            ("unsorted on v4", pod("tpu-v4-podslice", "8x4x4", 4)),
            ("past the documented v5p", pod("tpu-v5p-slice", "16x20x28", 4)),
            ("another type", typed("v6e-4")),
            ("a slice larger than its pool", annotated(valid(), gke::SLICE_TOPOLOGY, "8x8")),
            ("no limit", resources(&json!({"requests": {"google.com/tpu": 4}}))),
        ]
    ));
}

#[test]
fn audit_and_the_skip_annotation_turn_refusals_into_warnings() {
    let strict = Rules::default();
    let audit = Rules { audit: true, ..strict.clone() };
    for (name, pod) in certainly_wrong() {
        let refusal = validated(&strict, &pod).text;
        let skipped = annotated(pod.clone(), gke::SKIP_CHECK, "true");
        for Answer { verdict, text } in [validated(&audit, &pod), validated(&strict, &skipped)] {
            assert_eq!((verdict, &text), ("warned", &refusal), "{name}");
        }
    }
}

#[test]
fn only_slicekeeper_touches_protected_annotations() {
    let rules = Rules { audit: true, ..Rules::default() };
    let waivers =
        json!({"labels": {ours::IGNORE: "true"}, "annotations": {gke::SKIP_CHECK: "true"}});
    let plain = with(valid(), &json!({"metadata": waivers}));
    for key in ours::PROTECTED {
        let [empty, held] = ["", "slice"].map(|value| annotated(plain.clone(), key, value));
        assert_eq!(validated(&rules, &empty).verdict, "refused");
        for (old, new) in [(&plain, &empty), (&empty, &held), (&held, &plain)] {
            let answer = updated(&rules, old, new, "user");
            assert_eq!((answer.verdict, answer.text.contains(key)), ("refused", true));
            assert_eq!(updated(&rules, old, new, OURSELVES).verdict, "allowed");
            let unknown = rules.validate(&request(new, Some(old), ""), None).unwrap();
            assert_eq!(unknown.verdict(), "refused");
        }
        let relabelled = annotated(held.clone(), "note", "mine");
        assert_eq!(updated(&rules, &held, &relabelled, "user").verdict, "allowed");
    }
}

#[test]
fn a_stored_pod_can_be_updated_however_wrong_it_is() {
    let rules = Rules::default();
    for (name, pod) in certainly_wrong() {
        assert_eq!(updated(&rules, &valid(), &pod, "user").verdict, "allowed", "{name}");
    }
}

#[test]
fn a_refusal_is_a_whole_review() {
    let reply = Rules::default().validate(&request(&pod(V6E, "4X4", 4), None, "user"), None);
    let message = format!("spec.nodeSelector[{TOPOLOGY}]: \"4X4\" is not a topology; write 4x4");
    let status = json!({"code": 403, "reason": "Forbidden", "message": message});
    let response = json!({"uid": "the-uid", "allowed": false, "status": status});
    assert_eq!(
        json!(reply.unwrap()),
        json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response})
    );
}

#[test]
fn what_is_not_a_review_is_an_error_on_both_routes() {
    let rules = Rules::default();
    let whole = request(&valid(), None, "user");
    let deep = "[".repeat(100_000);
    let nested = format!(
        r#"{{"request": {{"uid": "u", "operation": "CREATE", "x": {deep}{}}}}}"#,
        "]".repeat(100_000)
    );
    let bodies = ["", "{}", "null", r#"{"request": {}}"#, &deep, &nested].map(str::as_bytes);
    for body in bodies.into_iter().chain([&whole[..whole.len() - 1]]) {
        assert!(rules.mutate(body).is_err() && rules.validate(body, None).is_err());
    }
}

#[test]
fn brackets_in_text_are_not_nesting() {
    let pod = annotated(valid(), "note", &r#"\"[{"#.repeat(10_000));
    assert_eq!(validated(&Rules::default(), &pod).verdict, "allowed");
}

#[test]
fn an_object_that_cannot_be_read_is_left_to_the_api_server() {
    let rules = Rules::default();
    let body =
        request(&with(valid(), &json!({"spec": {"activeDeadlineSeconds": -1}})), None, "user");
    for reply in [rules.mutate(&body), rules.validate(&body, None)] {
        let answer = Answer::from(reply.unwrap());
        assert_eq!((answer.verdict, answer.text.contains("`-1`")), ("warned", true));
    }
}
