//! A stand-in for the LeaderWorkerSet controller and its pod webhook.
//!
//! One StatefulSet has the leaders, and each leader owns a StatefulSet of its workers. It makes no
//! Service, status or environment variable, and knows no rolling update or exclusive topology.

use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::{
    super::{
        Api, Kind, Object,
        api::Refusal,
        object::merge,
        plane::ControlPlane,
        process::Ticker,
        shape::TPU,
        wait_until,
        webhook::{Verdict, Webhook},
        workload::hash,
    },
    child, define, delete_in_foreground, parse, reconcile, update,
};

const PREFIX: &str = "leaderworkerset.sigs.k8s.io/";

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Spec {
    replicas: u64,
    #[serde(default)]
    startup_policy: StartupPolicy,
    leader_worker_template: Group,
}

#[derive(Default, Deserialize, PartialEq)]
enum StartupPolicy {
    #[default]
    LeaderCreated,
    LeaderReady,
}

/// Its restart policy is the default, `RecreateGroupOnPodRestart`.
#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct Group {
    size: usize,
    leader_template: Option<Value>,
    worker_template: Value,
    sub_group_policy: Option<SubGroups>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct SubGroups {
    sub_group_size: usize,
}

pub(super) fn start(plane: &ControlPlane) -> (Ticker, Webhook) {
    let api = plane.admin();
    let scope = json!({
        "name": "pods.leaderworkerset.x-k8s.io",
        "objectSelector": { "matchExpressions": [{ "key": key("name"), "operator": "Exists" }] },
        "rules": [{
            "apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods"], "operations": ["CREATE"],
        }],
    });
    let webhook = Webhook::serve(plane, Kind::MUTATING_WEBHOOKS, &scope, |request| {
        Verdict::Patch(label_pod(&request["object"].clone().into()))
    });
    let labels = marks(&[("name", "probe"), ("worker-index", "0")]);
    let probe = json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": { "name": "probe-0", "namespace": "default", "labels": labels },
        "spec": { "containers": [{ "name": "main", "image": "probe" }] },
    });
    wait_until("the LeaderWorkerSet webhook to take effect", || {
        api.dry_run(&probe).is_ok_and(|pod| label(&pod, "group-key").is_some())
    });

    define(&api, Kind::LEADER_WORKER_SET);
    (reconcile(api, Kind::LEADER_WORKER_SET, [Kind::STATEFUL_SET, Kind::POD], step), webhook)
}

fn step(api: &Api, set: &Object, [children, pods]: &[Vec<Object>; 2]) -> Result<(), Refusal> {
    let spec: Spec = parse(&set["spec"]);
    let child_of = |owner| children.iter().find(|it| it.is_owned_by(owner));
    let Some(leaders) = child_of(set) else {
        return api.try_create(&leaders(set, &spec)).map(drop);
    };
    if leaders.number("/spec/replicas") != spec.replicas {
        let annotations = marks(&[("replicas", &spec.replicas.to_string())]);
        let metadata = json!({ "annotations": annotations });
        let patch = json!({ "metadata": metadata, "spec": { "replicas": spec.replicas } });
        update(api, leaders, "", patch)?;
    }
    for leader in pods.iter().filter(|pod| pod.is_owned_by(leaders) && !pod.is_terminating()) {
        if let Some(workers) = child_of(leader) {
            if pods.iter().any(|pod| pod.is_owned_by(workers) && pod.is_terminating()) {
                delete_in_foreground(api, leader)?;
            }
        } else if spec.startup_policy == StartupPolicy::LeaderCreated || leader.is("Ready") {
            api.try_create(&workers(set, &spec.leader_worker_template, leader))?;
        }
    }
    Ok(())
}

fn leaders(set: &Object, spec: &Spec) -> Value {
    let group = &spec.leader_worker_template;
    let template = group.leader_template.as_ref().unwrap_or(&group.worker_template);
    let selector = marks(&[("name", set.name()), ("worker-index", "0")]);
    let mut leaders = stateful_set(set, set, group, template, &selector);
    leaders["spec"]["replicas"] = spec.replicas.into();
    leaders["metadata"]["annotations"] = marks(&[("replicas", &spec.replicas.to_string())]);
    leaders
}

fn workers(set: &Object, group: &Group, leader: &Object) -> Value {
    let inherit = |name| (name, label(leader, name).expect("a label from the webhook"));
    let selector = marks(&["name", "group-index", "group-key"].map(inherit));
    let mut annotations = marks(&[("leader-name", leader.name())]);
    if leader.items("/spec/containers").iter().any(|it| !it["resources"]["limits"][TPU].is_null()) {
        annotations[key("leader-requests-tpus")] = "true".into();
    }
    let spec = json!({
        "replicas": group.size - 1,
        "ordinals": { "start": 1 },
        "template": { "metadata": { "annotations": annotations } },
    });
    let mut workers = stateful_set(set, leader, group, &group.worker_template, &selector);
    merge(&mut workers, &json!({ "metadata": { "labels": selector }, "spec": spec }));
    workers
}

/// What the StatefulSets of leaders and of workers have in common. Each is named after its owner.
fn stateful_set(
    set: &Object,
    owner: &Object,
    group: &Group,
    template: &Value,
    selector: &Value,
) -> Value {
    let revision = hash(set["spec"]["leaderWorkerTemplate"].to_string());
    let labels = marks(&[("name", set.name()), ("template-revision-hash", &revision)]);
    let mut annotations = marks(&[("size", &group.size.to_string())]);
    if let Some(policy) = &group.sub_group_policy {
        annotations[key("subgroup-size")] = policy.sub_group_size.to_string().into();
        annotations[key("subgroup-policy-type")] = "LeaderWorker".into();
    }
    let mut template = template.clone();
    merge(&mut template["metadata"], &json!({ "labels": labels, "annotations": annotations }));
    merge(&mut template["metadata"]["labels"], selector);

    let mut object = child(owner, Kind::STATEFUL_SET, owner.name());
    object["metadata"]["labels"] = labels;
    object["spec"] = json!({
        "serviceName": set.name(),
        "podManagementPolicy": "Parallel",
        "selector": { "matchLabels": selector },
        "template": template,
    });
    object
}

/// The JSON patch that adds the labels which differ between the pods of one StatefulSet.
fn label_pod(pod: &Object) -> Value {
    let (parent, ordinal) = pod.name().rsplit_once('-').expect("a StatefulSet's pod");
    let mut labels = pod["metadata"]["labels"].clone();
    let (leader, worker) = if label(pod, "worker-index") == Some("0") {
        let group_key = hash((pod.namespace(), pod.name()));
        merge(&mut labels, &marks(&[("group-index", ordinal), ("group-key", &group_key)]));
        (pod.name(), 0)
    } else {
        labels[key("worker-index")] = ordinal.into();
        (parent, ordinal.parse::<usize>().expect("an ordinal"))
    };
    let number = |name| pod.annotation(&key(name)).and_then(|it| it.parse::<usize>().ok());
    if let Some((size, subgroup_size)) = number("size").zip(number("subgroup-size")) {
        // A leader that is left over joins the first subgroup as an extra.
        let index = (worker.saturating_sub(size % subgroup_size) / subgroup_size).to_string();
        let subgroup_key = hash((leader, &index));
        merge(&mut labels, &marks(&[("subgroup-index", &index), ("subgroup-key", &subgroup_key)]));
    }
    json!([{ "op": "replace", "path": "/metadata/labels", "value": labels }])
}

fn key(name: &str) -> String {
    format!("{PREFIX}{name}")
}

fn label<'a>(pod: &'a Object, name: &str) -> Option<&'a str> {
    pod.label(&key(name))
}

fn marks(pairs: &[(&str, &str)]) -> Value {
    pairs.iter().map(|&(name, value)| (key(name), value.into())).collect::<Map<_, _>>().into()
}
