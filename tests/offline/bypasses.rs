//! What admission makes of a pod once a queue or a reservation names its accelerator.

use serde_json::{Value, json};
use slicekeeper::{
    admission::{Mode, Rules},
    model::names::{HOSTNAME, gke, ours},
    translate::{
        index::{Indexed, TpuReservation},
        queue,
    },
};

use crate::{
    review::{
        ACCELERATOR, Answer, OURSELVES, V6E, annotated, mutated, pod, request, selecting, updated,
        validated, with,
    },
    support::{Shape, Workload, queues, reservations},
};

const MODES: [Mode; 2] = [Mode::Extender, Mode::Gates];
const V5E: &str = "tpu-v5-lite-podslice";

fn with_queue(mode: Mode, spec: &Value) -> Rules {
    let mut rules = Rules { mode, ..Rules::default() };
    let text = queues::manifest("team", spec).to_string();
    rules.governance.apply(serde_json::from_str::<queue::Watched>(&text).unwrap().applied());
    rules
}

fn governed(mode: Mode) -> Rules {
    with_queue(mode, &json!({ "quotas": [{ "accelerator": V6E, "limit": 8 }] }))
}

fn plain() -> Value {
    pod(V6E, "2x2", 4)
}

fn requiring(terms: &Value) -> Value {
    let required =
        json!({ "requiredDuringSchedulingIgnoredDuringExecution": { "nodeSelectorTerms": terms } });
    json!({ "spec": { "affinity": { "nodeAffinity": required } } })
}

fn rule(key: &str, operator: &str, values: &[&str]) -> Value {
    json!([{ "key": key, "operator": operator, "values": values }])
}

fn opting_out() -> Value {
    json!({ "metadata": { "labels": { ours::IGNORE: "true" } } })
}

/// Each as a patch, with the field that its refusal must name.
fn ways() -> [(Value, &'static str); 6] {
    [
        (opting_out(), "metadata.labels[slicekeeper.io/ignore]"),
        (json!({ "spec": { "nodeName": "a" } }), "spec.nodeName"),
        (json!({ "spec": { "schedulerName": "volcano" } }), "spec.schedulerName"),
        (
            json!({ "spec": { "nodeSelector": { HOSTNAME: "a" } } }),
            "spec.nodeSelector[kubernetes.io/hostname]",
        ),
        (
            requiring(&json!([{ "matchExpressions": rule(HOSTNAME, "In", &["a"]) }])),
            "spec.affinity",
        ),
        (
            requiring(&json!([{ "matchFields": rule("metadata.name", "In", &["a"]) }])),
            "spec.affinity",
        ),
    ]
}

fn created(rules: &Rules, pod: &Value) -> Answer {
    validated(rules, &mutated(rules, pod))
}

fn job(pod: &Value) -> Value {
    let template = json!({ "metadata": pod["metadata"], "spec": pod["spec"] });
    json!({ "apiVersion": "batch/v1", "kind": "Job", "spec": { "template": template } })
}

#[test]
fn each_way_around_placement_is_refused_only_for_a_governed_accelerator() {
    for mode in MODES {
        let rules = governed(mode);
        let audit = Rules { audit: true, ..rules.clone() };
        let ungoverned = [Rules { mode, ..Rules::default() }, with_queue(mode, &json!({}))];
        assert_eq!(created(&rules, &plain()).verdict, "allowed");
        for (way, field) in ways() {
            let around = annotated(with(plain(), &way), gke::SKIP_CHECK, "true");
            let Answer { verdict, text } = created(&rules, &around);
            assert!(verdict == "refused" && text.starts_with(field), "{way}: {text}");
            assert_eq!(text.lines().count(), 1, "{text}");
            assert_eq!(created(&audit, &around).verdict, "warned", "{way}");
            assert_eq!(
                created(&rules, &with(pod(V5E, "2x2", 4), &way)).verdict,
                "allowed",
                "{way}"
            );
            assert_eq!(
                created(&rules, &with(pod(V6E, "2x2", 0), &way)).verdict,
                "allowed",
                "{way}"
            );
            for rules in &ungoverned {
                assert_eq!(created(rules, &around).verdict, "allowed", "{way}");
            }
        }
    }
}

#[test]
fn a_pod_is_governed_unless_its_selectors_rule_the_accelerator_out() {
    let rules = governed(Mode::Gates);
    let term = |operator, values: &[&str]| json!({ "matchExpressions": rule(ACCELERATOR, operator, values) });
    let pool = json!({ "matchExpressions": rule(gke::NODE_POOL, "In", &["a"]) });
    for (terms, verdict) in [
        (json!([term("In", &[V5E])]), "allowed"),
        (json!([term("NotIn", &[V6E])]), "allowed"),
        (json!([term("In", &[V5E, V6E])]), "refused"),
        (json!([term("In", &[V5E]), pool]), "refused"),
        (json!([term("Exists", &[])]), "refused"),
        (json!([]), "refused"),
    ] {
        let around = with(with(pod("", "2x2", 4), &requiring(&terms)), &opting_out());
        assert_eq!(created(&rules, &around).verdict, verdict, "{terms}");
    }
    let either = requiring(&json!([{ "matchExpressions": rule(HOSTNAME, "In", &["a", "b"]) }]));
    assert_eq!(created(&rules, &with(plain(), &either)).verdict, "allowed");
}

#[test]
fn a_reservation_governs_until_it_has_expired_or_is_deleted() {
    let mut rules = Rules::default();
    let manifest = reservations::manifest("launch", Shape::v6e("4x4"), &json!({}));
    let stored = |phase: &str| {
        let text = with(manifest.clone(), &json!({ "status": { "phase": phase } })).to_string();
        serde_json::from_str::<TpuReservation>(&text).unwrap()
    };
    for (change, verdict) in [
        (stored("Waiting").applied(), "refused"),
        (stored("Expired").applied(), "allowed"),
        (stored("Active").applied(), "refused"),
        (stored("Active").deleted(), "allowed"),
    ] {
        rules.governance.apply(change);
        assert_eq!(created(&rules, &with(plain(), &opting_out())).verdict, verdict);
    }
}

#[test]
fn an_edit_may_open_no_way_and_an_older_pod_stays_editable() {
    let rules = governed(Mode::Gates);
    let gated = mutated(&rules, &plain());
    assert_eq!(mutated(&rules, &gated), gated);
    let ungated = json!({ "spec": { "schedulingGates": null } });
    let unmarked = json!({ "metadata": { "labels": { ours::GOVERNED: null } } });
    let host = json!({ "spec": { "nodeSelector": { HOSTNAME: "a" } } });
    for edit in [opting_out(), ungated, unmarked, host] {
        let edited = with(gated.clone(), &edit);
        assert_eq!(updated(&rules, &gated, &edited, "tenant").verdict, "refused", "{edit}");
        assert_eq!(updated(&rules, &gated, &edited, OURSELVES).verdict, "allowed", "{edit}");
    }
    let pool = selecting(gated.clone(), gke::NODE_POOL, "a");
    assert_eq!(updated(&rules, &gated, &pool, "tenant").verdict, "allowed");
    for (way, _) in ways() {
        let older = with(plain(), &way);
        let noted = annotated(older.clone(), "note", "a");
        assert_eq!(updated(&rules, &older, &noted, "tenant").verdict, "allowed", "{way}");
    }
}

#[test]
fn a_workload_is_refused_at_once_unless_it_is_stored_or_its_accelerator_is_open() {
    for mode in MODES {
        let rules = governed(mode);
        assert_eq!(validated(&rules, &job(&plain())).verdict, "allowed");
        for (way, field) in ways() {
            let around = job(&with(plain(), &way));
            let Answer { verdict, text } = validated(&rules, &around);
            assert!(
                verdict == "refused" && text.starts_with(&format!("spec.template.{field}")),
                "{text}"
            );
            let suspended = with(around.clone(), &json!({ "spec": { "suspend": true } }));
            assert_eq!(updated(&rules, &around, &suspended, "kueue").verdict, "warned");
            assert_eq!(validated(&rules, &job(&with(pod("", "2x2", 4), &way))).verdict, "warned");
        }
    }
}

#[test]
fn beside_an_operators_own_scheduler_a_pod_of_any_profile_is_gated_and_admitted() {
    let rules = Rules { gates_other_schedulers: true, ..governed(Mode::Extender) };
    let profile = json!({ "spec": { "schedulerName": "batch" } });
    let stored = mutated(&rules, &with(plain(), &profile));
    assert_eq!(stored["spec"]["schedulingGates"], json!([{ "name": ours::GATE }]));
    assert_eq!(validated(&rules, &stored).verdict, "allowed");
    let ungoverned = mutated(&rules, &with(pod(V5E, "2x2", 4), &profile));
    assert_eq!(ungoverned["spec"]["schedulingGates"], Value::Null);
}

#[test]
fn a_kubelet_may_show_its_static_pod() {
    let copy = with(plain(), &json!({ "spec": { "nodeName": "a" } }));
    let reply = governed(Mode::Gates).validate(&request(&copy, None, "system:node:a"), None);
    assert_eq!(reply.unwrap().verdict(), "allowed");
}

#[test]
fn a_max_run_above_the_queues_is_refused_where_a_user_wrote_it() {
    let rules = with_queue(Mode::Gates, &json!({ "maxRun": "2h" }));
    let inside = |object: Value| with(object, &json!({ "metadata": { "namespace": "team" } }));
    let stating = |limit| annotated(plain(), ours::MAX_RUN, limit);
    let owned =
        json!({ "metadata": { "ownerReferences": [{ "kind": "Any", "controller": true }] } });
    for object in [stating("3h"), job(&stating("3h"))] {
        let Answer { verdict, text } = validated(&rules, &inside(object.clone()));
        assert!(verdict == "refused" && text.ends_with("queue team; write at most 2h"), "{text}");
        assert_eq!(validated(&rules, &object).verdict, "allowed");
        assert_eq!(validated(&rules, &with(inside(object), &owned)).verdict, "allowed");
    }
    let service =
        with(job(&stating("3h")), &json!({ "apiVersion": "apps/v1", "kind": "Deployment" }));
    for object in [stating("2h"), plain(), service] {
        assert_eq!(validated(&rules, &inside(object)).verdict, "allowed");
    }
}

#[test]
fn a_pods_max_run_may_be_lowered_but_not_raised_or_removed() {
    let rules = Rules::default();
    let stored = mutated(&rules, &annotated(plain(), ours::MAX_RUN, "2h"));
    for (limit, verdict) in
        [(json!("1h"), "allowed"), (json!("8h"), "refused"), (Value::Null, "refused")]
    {
        let edited = with(
            stored.clone(),
            &json!({ "metadata": { "annotations": { ours::MAX_RUN: limit } } }),
        );
        assert_eq!(updated(&rules, &stored, &edited, "tenant").verdict, verdict, "{limit}");
    }
}

#[test]
fn a_pod_that_has_claims_and_only_tolerates_tpus_may_choose_its_own_host() {
    let gpu = Workload::bare_pods("gpu", Shape::v6e("2x2"))
        .claiming_only("gpu")
        .tolerating("google.com/tpu");
    let with_selector = |selector: Value| {
        let spec = json!({ "nodeSelector": null, "nodeName": "host" });
        gpu.clone().pod_spec(&spec).pod_spec(&json!({ "nodeSelector": selector })).pod(0)
    };
    for mode in MODES {
        assert_eq!(validated(&governed(mode), &with_selector(json!({}))).verdict, "allowed");
        let selective = with_selector(json!({ ACCELERATOR: V6E, gke::TOPOLOGY: "2x2" }));
        assert_eq!(validated(&governed(mode), &selective).verdict, "refused");
    }
}
