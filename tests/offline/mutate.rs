//! `/mutate`.

use fastrand::Rng;
use serde_json::{Value, json};
use slicekeeper::{
    admission::{Mode, Rules},
    model::names::{autoscaler, gke, ours},
};

use crate::review::{
    V6E, accelerator_types, annotated, container, mutated, pod, request, selecting, validated, with,
};

fn gates() -> Rules {
    Rules { mode: Mode::Gates, ..Rules::default() }
}

fn provisioning(class: &str, rules: Rules) -> Rules {
    Rules { provision_class: Some(class.into()), ..rules }
}

fn with_spec(spec: &Value) -> Value {
    with(pod(V6E, "4x4", 4), &json!({"spec": spec}))
}

#[test]
fn a_tpu_pod_gets_a_toleration_its_type_and_our_scheduler() {
    let before = with_spec(&json!({"schedulerName": "default-scheduler"}));
    let env = json!({"env": [{"name": "TPU_ACCELERATOR_TYPE", "value": "v6e-16"}]});
    let after = with_spec(&json!({
        "schedulerName": "tpus",
        "tolerations": [{"key": "google.com/tpu", "operator": "Exists", "effect": "NoSchedule"}],
        "containers": [with(container("main", 4), &env)],
    }));
    let rules = Rules { scheduler_name: "tpus".to_owned(), ..Rules::default() };
    assert_eq!(mutated(&rules, &before), after);

    let reply = json!(rules.mutate(&request(&before, None, "user")).unwrap());
    assert_eq!(reply["response"]["patchType"], "JSONPatch");
    assert_eq!(reply["response"]["uid"], "the-uid");
}

#[test]
fn everything_else_is_left_exactly_as_it_came() {
    let ignored = json!({"metadata": {"labels": {ours::IGNORE: "true"}}});
    for rules in [Rules::default(), gates()] {
        for object in [
            annotated(pod(V6E, "4x4", 0), ours::MAX_RUN, "1h"),
            with_spec(&json!({"containers": [{"name": "cpu"}]})),
            with(pod(V6E, "4x4", 4), &ignored),
            with(pod(V6E, "4x4", 4), &json!({"apiVersion": "example.com/v1"})),
        ] {
            assert_eq!(mutated(&rules, &object), object);
        }
        let stored = pod(V6E, "4x4", 4);
        let update = rules.mutate(&request(&stored, Some(&stored), "user"));
        assert_eq!(update.unwrap().verdict(), "allowed");
    }
}

#[test]
fn tolerates_only_the_capacity_that_the_pod_selects() {
    let rules = Rules::default();
    let tolerated = |pod: &Value| -> Vec<Value> {
        let tolerations = mutated(&rules, pod)["spec"]["tolerations"].take();
        tolerations.as_array().unwrap().iter().map(|item| item["key"].clone()).collect()
    };
    for capacity in ["spot", "preemptible", "queued", "flex-start"] {
        let key = format!("cloud.google.com/gke-{capacity}");
        let plain = pod(V6E, "4x4", 4);
        let provisioned = selecting(plain.clone(), "cloud.google.com/gke-provisioning", capacity);
        assert_eq!(tolerated(&selecting(plain.clone(), &key, "true")), ["google.com/tpu", &key]);
        assert_eq!(tolerated(&provisioned), ["google.com/tpu", &key]);
        assert_eq!(tolerated(&selecting(plain, &key, "false")), ["google.com/tpu"]);

        let anything =
            with(provisioned, &json!({"spec": {"tolerations": [{"operator": "Exists"}]}}));
        assert_eq!(tolerated(&anything), [Value::Null]);
    }
    for (own, total) in [("present", 1), ("other", 2)] {
        let tolerations = json!({"tolerations": [{"key": "google.com/tpu", "value": own}]});
        assert_eq!(tolerated(&with_spec(&tolerations)).len(), total);
    }
}

#[test]
fn the_type_is_set_only_where_it_is_certain_and_absent() {
    let own = with(
        container("a", 2),
        &json!({"env": [{"name": "TPU_ACCELERATOR_TYPE", "value": "own"}]}),
    );
    let several = json!({"spec": {
        "containers": [own, {"name": "cpu"}, container("b", 2)],
        "initContainers": [container("init", 4)],
    }});
    let rules = Rules::default();
    for (pod, expected) in [
        (with(pod("tpu7x", "2x2x2", 4), &several), &["own", "tpu7x-16", "tpu7x-16"][..]),
        (annotated(pod(V6E, "4x4", 4), gke::SLICE_TOPOLOGY, "2x4"), &["v6e-8"]),
        (pod("tpu-v4-podslice", "8x4x4", 4), &["v4-256"]),
        (pod(V6E, "", 4), &[]),
        (pod("", "4x4", 4), &[]),
        (pod("tpu9", "4x4", 4), &[]),
        (pod(V6E, "4x4x4", 4), &[]),
        (pod(V6E, "4x4", 8), &[]),
    ] {
        assert_eq!(accelerator_types(&mutated(&rules, &pod)), expected, "{pod}");
    }
}

#[test]
fn gates_mode_gates_what_the_default_scheduler_would_place() {
    let (ours, theirs) = (json!({"name": ours::GATE}), json!({"name": "kueue.x-k8s.io/admission"}));
    for (spec, expected) in [
        (json!({}), json!([ours])),
        (json!({"schedulerName": "default-scheduler"}), json!([ours])),
        (json!({"nodeSelector": {"kubernetes.io/hostname": "host"}}), json!([ours])),
        (json!({"schedulingGates": [theirs]}), json!([theirs, ours])),
        (json!({"schedulingGates": [ours, theirs]}), json!([ours, theirs])),
        (json!({"nodeName": "host"}), Value::Null),
        (json!({"schedulerName": "volcano"}), Value::Null),
    ] {
        let after = mutated(&gates(), &with_spec(&spec));
        assert_eq!(after["spec"]["schedulingGates"], expected, "{spec}");
        assert_eq!(after["spec"]["schedulerName"], spec["schedulerName"], "{spec}");
    }
    let other = mutated(&Rules::default(), &with_spec(&json!({"schedulerName": "volcano"})));
    assert_eq!(other["spec"]["schedulerName"], "volcano");
}

#[test]
fn a_scheduler_that_gke_filled_in_counts_as_the_default_one() {
    for name in [
        "optimize-utilization-scheduler",
        "high-throughput-scheduler",
        "default-scheduler",
        "first-fit",
    ] {
        let pod = with_spec(&json!({"schedulerName": format!("gke.io/{name}")}));
        assert_eq!(mutated(&Rules::default(), &pod)["spec"]["schedulerName"], "slicekeeper");
        let gated = mutated(&gates(), &pod);
        assert_eq!(gated["spec"]["schedulerName"], pod["spec"]["schedulerName"]);
        assert_eq!(gated["spec"]["schedulingGates"], json!([{"name": ours::GATE}]));
    }
}

#[test]
fn with_provisioning_the_autoscaler_is_told_to_leave_a_visible_pod_alone() {
    let annotations = |rules: Rules, pod: &Value| {
        let rules = provisioning(autoscaler::BEST_EFFORT_CLASS, rules);
        mutated(&rules, pod)["metadata"]["annotations"].clone()
    };
    let plain = pod(V6E, "4x4", 4);
    let told = json!({
        autoscaler::SAFE_TO_EVICT: "false",
        autoscaler::CONSUMES: ours::NAME,
        autoscaler::CLASS: autoscaler::BEST_EFFORT_CLASS,
    });
    assert_eq!(annotations(Rules::default(), &plain), told);
    assert_eq!(annotations(gates(), &plain), Value::Null);

    let queued = with_spec(&json!({"nodeSelector": {gke::QUEUED: "true"}}));
    let willing = annotated(queued, autoscaler::SAFE_TO_EVICT, "true");
    assert_eq!(annotations(Rules::default(), &willing), json!({autoscaler::SAFE_TO_EVICT: "true"}));
}

#[test]
fn a_pod_tolerates_queued_hosts_where_every_request_is_for_them() {
    let after = mutated(&provisioning(autoscaler::QUEUED_CLASS, gates()), &pod(V6E, "4x4", 4));
    assert_eq!(after["spec"]["tolerations"][1]["key"], gke::QUEUED);
}

#[test]
fn max_run_never_loosens_the_pods_own_deadline() {
    for (limit, own, expected) in [
        ("1h", None, Some(3600)),
        ("1h", Some(7200), Some(3600)),
        ("1h", Some(60), Some(60)),
        ("99999d", None, Some(i32::MAX)),
        ("0", None, None),
        ("soon", Some(60), Some(60)),
    ] {
        let pod =
            annotated(with_spec(&json!({"activeDeadlineSeconds": own})), ours::MAX_RUN, limit);
        let after = mutated(&Rules::default(), &pod);
        assert_eq!(after["spec"]["activeDeadlineSeconds"], json!(expected), "{limit}");
    }
}

#[test]
fn a_manifest_exported_from_a_live_pod_is_valid() {
    let rules = Rules { audit: true, ..Rules::default() };
    let waivers =
        json!({"labels": {ours::IGNORE: "true"}, "annotations": {gke::SKIP_CHECK: "true"}});
    for metadata in [json!({"annotations": {}}), waivers] {
        let fresh = with(pod(V6E, "4x4", 4), &json!({"metadata": metadata}));
        let exported =
            ours::PROTECTED.iter().fold(fresh.clone(), |pod, key| annotated(pod, key, "x"));
        let admitted = mutated(&rules, &exported);
        assert_eq!(admitted, mutated(&rules, &fresh));
        assert_eq!(validated(&rules, &admitted).verdict, "allowed");
    }
}

/// A pod, often an invalid one, with fields that no version of our types has.
fn random_pod(rng: &mut Rng) -> Value {
    let mut pick = |choices: Value| rng.choice(choices.as_array().unwrap()).unwrap().clone();
    let mut containers = || {
        let env =
            json!([null, [], [{"name": "A", "future": 1}], [{"name": "TPU_ACCELERATOR_TYPE"}]]);
        let extra = json!({"env": pick(env), "restartPolicy": pick(json!([null, "Always"])), "future": [1]});
        let chosen = with(container("c", pick(json!([0, 2, 4, 4, "4e0", 8, "1500m"]))), &extra);
        pick(json!([[], [chosen], [{"name": "cpu"}, chosen], [chosen, chosen]]))
    };
    let (main, init) = (containers(), containers());
    let parts = json!({
        "metadata": {"future": {"a/b": 1}, "annotations": {
            ours::MAX_RUN: pick(json!([null, "1h", "0", "9d"])),
            ours::HOLD: pick(json!([null, "", "slice"])),
        }},
        "spec": {
            "future": {"list": [null]},
            "containers": main,
            "initContainers": pick(json!([null, init])),
            "nodeName": pick(json!([null, null, "host"])),
            "nodeSelector": {"cloud.google.com/gke-spot": pick(json!([null, "true"]))},
            "schedulerName": pick(json!([null, "", "default-scheduler", "other"])),
            "schedulingGates": pick(json!([null, [], [{"name": "other", "future": 1}]])),
            "tolerations": pick(json!([null, [], [{"key": "k", "future": 1}], [{"operator": "Exists"}]])),
            "activeDeadlineSeconds": pick(json!([null, 1, 99_999])),
        },
    });
    let shapes = [(V6E, "2x4"), (V6E, "4X4"), ("tpu7x", "4x4x4"), ("tpu9", ""), ("", "")];
    let (accelerator, topology) = rng.choice(shapes).unwrap();
    with(pod(accelerator, topology, 4), &parts)
}

/// Whether `after` has everything that `before` has, in the same place.
fn keeps(before: &Value, after: &Value) -> bool {
    const OURS_TO_CHANGE: [&str; 3] = ["schedulerName", "activeDeadlineSeconds", ours::HOLD];
    match before {
        Value::Object(fields) => fields.iter().all(|(key, value)| {
            OURS_TO_CHANGE.contains(&key.as_str()) || keeps(value, &after[key])
        }),
        Value::Array(items) => items.iter().enumerate().all(|(at, item)| keeps(item, &after[at])),
        _ => before == after,
    }
}

#[test]
fn mutating_twice_changes_nothing_and_unknown_fields_survive() {
    let queued = provisioning(autoscaler::QUEUED_CLASS, Rules::default());
    for rules in [Rules::default(), gates(), queued] {
        let mut patched = 0;
        for seed in 0..500 {
            let before = random_pod(&mut Rng::with_seed(seed));
            let once = mutated(&rules, &before);
            assert!(keeps(&before, &once), "seed {seed}: {before} became {once}");
            assert_eq!(mutated(&rules, &once), once, "seed {seed}");
            patched += u32::from(once != before);
        }
        assert!(patched > 250, "only {patched} pods were patched");
    }
}

#[test]
fn every_spelling_of_a_quantity_reads_the_same() {
    let rules = Rules::default();
    let outcome = |amount: Value| {
        let admitted = mutated(&rules, &pod(V6E, "2x4", amount));
        let answer = validated(&rules, &admitted);
        (answer.verdict, answer.text, accelerator_types(&admitted).concat())
    };
    let mut rng = Rng::with_seed(7);
    for _ in 0..300 {
        let (chips, count) = (rng.u32(0..=9), rng.usize(0..6));
        let zeros = "0".repeat(count);
        let forms = [
            format!("{chips}.{zeros}"),
            format!("{chips}{zeros}e-{count}"),
            format!("0.{zeros}{chips}E+{}", count + 1),
            format!("{chips}000m"),
            format!("0.00{chips}k"),
            format!("{}Ki", f64::from(chips) / 1024.0),
        ];
        let spelling =
            rng.choice(["", "+", "00"]).unwrap().to_owned() + &rng.choice(forms).unwrap();
        assert_eq!(outcome(json!(spelling)), outcome(json!(chips)), "{spelling}");
    }
}

#[test]
fn an_observer_changes_and_refuses_nothing() {
    let rules = Rules { mode: Mode::Observe, ..Rules::default() };
    let wrong = annotated(pod(V6E, "4x4", 3), ours::HOLD, "mine");
    assert_eq!(mutated(&rules, &wrong), wrong);
    let verdict =
        |rules: &Rules| rules.validate(&request(&wrong, None, "user"), None).unwrap().verdict();
    assert_eq!([verdict(&gates()), verdict(&rules)], ["refused", "warned"]);
}
