//! A stand-in for the pod webhooks and the pod controller behind JobSet's `exclusive-topology`.
//!
//! Pod 0 of each Job leads. It gets affinity to its Job's pods, and anti-affinity to other Jobs'.
//! The other pods are refused until it is bound, and then select its topology domain.

use std::{collections::HashMap, sync::Arc};

use serde_json::{Value, json};

use super::super::{
    Api, Kind, Object,
    api::path_of,
    mirror::Mirror,
    object::merge,
    plane::ControlPlane,
    process::Ticker,
    wait_until,
    webhook::{Verdict, Webhook},
};

/// Its value is the node label that names a domain.
pub const ANNOTATION: &str = "alpha.jobset.sigs.k8s.io/exclusive-topology";
const JOB_KEY: &str = "jobset.sigs.k8s.io/job-key";
const PRIORITY: &str = "jobset.sigs.k8s.io/priority";
const NO_LEADER: &str = "the leader pod is not scheduled";

struct Watches {
    pods: Mirror,
    nodes: Mirror,
}

pub(super) fn start(plane: &ControlPlane) -> (Ticker, Webhook) {
    let api = plane.admin();
    let [pods, nodes] = [Kind::POD, Kind::NODE].map(|kind| Mirror::start(&api, kind));
    let watches = Arc::new(Watches { pods, nodes });
    let is_exclusive = format!(
        "has(object.metadata.annotations) && '{ANNOTATION}' in object.metadata.annotations"
    );
    let scope = json!({
        "name": "pods.jobset.x-k8s.io",
        "matchConditions": [{ "name": "exclusive", "expression": is_exclusive }],
        "rules": [{
            "apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods"], "operations": ["CREATE"],
        }],
    });
    let shared = watches.clone();
    let webhook = Webhook::serve(plane, Kind::MUTATING_WEBHOOKS, &scope, move |request| {
        shared.admit(&request["object"].clone().into())
    });
    let probe = json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": { "name": "probe", "namespace": "default", "annotations": { ANNOTATION: "key" } },
        "spec": { "containers": [{ "name": "main", "image": "probe" }] },
    });
    wait_until("JobSet's pod webhook to take effect", || {
        api.dry_run(&probe).is_err_and(|refusal| refusal.message.contains(NO_LEADER))
    });

    // The real controller looks at a Job's pods only when its leader changes.
    let mut seen = HashMap::new();
    let ticker = Ticker::start(move || {
        let pods = watches.pods.objects();
        for leader in pods.iter().filter(|pod| is_leader(pod) && !pod.is_terminating()) {
            if seen.insert(leader.uid().to_owned(), leader.version()) != Some(leader.version()) {
                watches.delete_followers_if_one_strays(&api, leader, &pods);
            }
        }
    });
    (ticker, webhook)
}

impl Watches {
    fn admit(&self, pod: &Object) -> Verdict {
        let key = pod.annotation(ANNOTATION).expect("the webhook's condition");
        let addition = if is_leader(pod) {
            json!({ "affinity": affinity(pod, key) })
        } else {
            let mut pods = self.pods.objects().into_iter();
            let leader = pods.find(|it| is_leader(it) && it.is_live() && is_sibling(it, pod));
            let Some(domain) = leader.and_then(|leader| self.domain_of(&leader)) else {
                return Verdict::Deny(NO_LEADER.to_owned());
            };
            json!({ "nodeSelector": { key: domain } })
        };
        let mut spec = pod["spec"].clone();
        merge(&mut spec, &addition);
        Verdict::Patch(json!([{ "op": "replace", "path": "/spec", "value": spec }]))
    }

    fn domain_of(&self, leader: &Object) -> Option<String> {
        let node = self.nodes.objects().into_iter().find(|it| Some(it.name()) == leader.host())?;
        node.label(leader.annotation(ANNOTATION)?).map(str::to_owned)
    }

    /// A follower counts even while it terminates, for as long as it has its Job's key.
    fn delete_followers_if_one_strays(&self, api: &Api, leader: &Object, pods: &[Object]) {
        let Some((key, domain)) = leader.annotation(ANNOTATION).zip(self.domain_of(leader)) else {
            return;
        };
        let followers = || pods.iter().filter(|pod| !is_leader(pod) && is_sibling(pod, leader));
        if followers().all(|pod| pod["spec"]["nodeSelector"][key] == domain) {
            return;
        }
        let condition = json!({
            "type": "DisruptionTarget", "status": "True", "reason": "ExclusivePlacementViolation",
        });
        let status = json!({ "status": { "conditions": [condition] } });
        for path in followers().map(|pod| path_of(pod)) {
            // Either fails only if the pod has gone.
            api.send("PATCH", &format!("{path}/status"), &status).ok();
            api.send("DELETE", &path, &Value::Null).ok();
        }
    }
}

fn is_leader(pod: &Object) -> bool {
    pod.annotation(ANNOTATION).is_some()
        && pod.annotation("batch.kubernetes.io/job-completion-index") == Some("0")
}

fn is_sibling(one: &Object, other: &Object) -> bool {
    one.controller_uid() == other.controller_uid() && one.label(JOB_KEY) == other.label(JOB_KEY)
}

fn affinity(leader: &Object, topology_key: &str) -> Value {
    let own =
        |key, operator| json!({ "key": key, "operator": operator, "values": [leader.label(key)] });
    let required = |expressions: Value| {
        json!({ "requiredDuringSchedulingIgnoredDuringExecution": [{
            "labelSelector": { "matchExpressions": expressions },
            "topologyKey": topology_key,
            "namespaceSelector": {},
        }]})
    };
    let any_job = json!({ "key": JOB_KEY, "operator": "Exists" });
    json!({
        "podAffinity": required(json!([own(JOB_KEY, "In")])),
        "podAntiAffinity": required(json!([any_job, own(JOB_KEY, "NotIn"), own(PRIORITY, "In")])),
    })
}
