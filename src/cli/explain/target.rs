//! The `KIND/NAME` that `explain` is asked about.

use std::{fmt, str::FromStr};

use anyhow::bail;
use serde_json::Value;

use super::answer::Answer;
use crate::{
    cli::view::ClusterView,
    cluster::lookup,
    model::{Time, Worker, names::ours},
    planner::report::{GangReport, Title},
};

/// Each kind's name, kubectl's short name for it, and where the API serves it.
const KINDS: [(&str, &str, Option<&str>); 12] = [
    ("pod", "po", Some("api/v1")),
    ("job", "job", Some("apis/batch/v1")),
    ("jobset", "js", Some("apis/jobset.x-k8s.io/v1alpha2")),
    ("leaderworkerset", "lws", Some("apis/leaderworkerset.x-k8s.io/v1")),
    ("statefulset", "sts", Some("apis/apps/v1")),
    ("deployment", "deploy", Some("apis/apps/v1")),
    ("replicaset", "rs", Some("apis/apps/v1")),
    ("raycluster", "raycluster", Some("apis/ray.io/v1")),
    ("trainjob", "trainjob", Some("apis/trainer.kubeflow.org/v1alpha1")),
    ("pathwaysjob", "pathwaysjob", Some("apis/pathways-job.pathways.domain/v1")),
    // These are labels on pods.
    ("gang", "gang", None),
    ("podgroup", "podgroup", None),
];

#[derive(Clone, Debug)]
pub(super) struct Target {
    kind: String,
    name: String,
    api: Option<&'static str>,
}

impl FromStr for Target {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (kind, name) = text.split_once('/').ok_or("write KIND/NAME, such as job/train")?;
        // The name becomes part of a URL.
        let is_allowed = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
        if !name.starts_with(|c: char| c.is_ascii_alphanumeric()) || !name.chars().all(is_allowed) {
            return Err("a name has only letters, digits, dashes and dots");
        }
        // `kubectl get -o name` adds the API group.
        let kind = kind.split('.').next().unwrap_or_default().to_lowercase();
        let known = KINDS.into_iter().find(|(full, short, _)| {
            kind == *short || kind == *full || kind.strip_suffix('s') == Some(full)
        });
        let (kind, api) = known.map_or((kind, None), |(full, _, api)| (full.to_owned(), api));
        Ok(Self { kind, name: name.to_owned(), api })
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.kind, self.name)
    }
}

impl Target {
    /// Whether a pod is the target or one of its own, namespaces aside.
    pub(super) fn includes(&self, pod: &Worker) -> bool {
        let Self { kind, name, .. } = self;
        let label = |key| pod.labels.get(key);
        match kind.as_str() {
            "pod" => *pod.name == **name,
            "job" if label("batch.kubernetes.io/job-name") == Some(name) => true,
            "deployment" if let Some(hash) = label("pod-template-hash") => {
                pod.name.starts_with(&format!("{name}-{hash}-"))
                    || *pod.origin.workload == format!("replicaset/{name}-{hash}")
                    || *pod.origin.workload == self.to_string()
            }
            // Its pods go by the name of its Deployment.
            "replicaset" if let Some(hash) = label("pod-template-hash") => {
                let deployment = pod.origin.workload.strip_prefix("deployment/");
                deployment.is_some_and(|it| *name == format!("{it}-{hash}"))
                    || *pod.origin.workload == self.to_string()
            }
            // Each makes a JobSet of its own name.
            "trainjob" | "pathwaysjob" => *pod.origin.workload == format!("jobset/{name}"),
            _ => pod.origin.workload.split_once('/') == Some((kind, name)),
        }
    }

    /// Says why a workload has no TPU pod, which its object and that object's events may tell.
    pub(super) async fn explain_absence(
        &self,
        title: Title,
        view: &ClusterView,
        gangs: &[GangReport],
    ) -> anyhow::Result<Answer> {
        const NO_PODS: &str = "has no TPU pod that waits or runs";
        const LIST: &str = "`slicekeeper status -A` lists all";
        let Self { kind, name, api } = self;
        let namespace = &view.cluster.namespace;
        let object = match api {
            Some(api) => {
                let path = format!("/{api}/namespaces/{namespace}/{kind}s/{name}");
                let object = lookup::object(&view.cluster.client, &path).await;
                object.map_err(|error| view.cluster.describe(&error))?
            }
            None => Some(Value::Null),
        };
        let Some(object) = object else { return Ok(Answer::plain(title, NO_PODS)) };
        let Some(uid) = object["metadata"]["uid"].as_str() else {
            let twin = gangs.iter().find(|gang| gang.pods.iter().any(|pod| self.includes(pod)));
            match twin {
                Some(twin) => {
                    bail!("found no {self} in {namespace}; try -n {}", twin.title.namespace)
                }
                None if api.is_none() => {
                    bail!("no TPU pod in {namespace} belongs directly to {self}; {LIST}")
                }
                None => bail!("found no {self} in {namespace}; {LIST}"),
            }
        };
        let state =
            stop_reason(&object).map(|state| format!(": it is {state}")).unwrap_or_default();
        let mut answer = Answer::plain(title, &format!("{NO_PODS}{state}"));
        answer.quote(&view.events(namespace, uid).await?, Time::now());
        Ok(answer)
    }
}

/// How an object's status says that it has stopped, if it does.
fn stop_reason(object: &Value) -> Option<String> {
    const STOPS: [&str; 5] = ["Complete", "Completed", "Succeeded", "Failed", "Suspended"];
    if object["spec"]["suspend"] == true
        && object["metadata"]["annotations"][ours::REQUEUED].is_string()
    {
        return Some("requeued by slicekeeper, which will resume it".to_owned());
    }
    if object["spec"]["suspend"] == true
        && let Some(queue) = object["metadata"]["labels"]["kueue.x-k8s.io/queue-name"].as_str()
    {
        return Some(format!("suspended until Kueue admits it from its queue {queue}"));
    }
    let status = &object["status"];
    let conditions = status["conditions"].as_array().into_iter().flatten();
    let holding = conditions.filter(|it| it["status"] == "True").map(|it| (&it["type"], it));
    let mut claims = holding.chain([(&status["phase"], status)]);
    let (state, source) = claims.find(|(state, _)| STOPS.iter().any(|stop| *state == stop))?;
    let state = state.as_str()?;
    Some(match source["message"].as_str().filter(|_| state == "Failed") {
        Some(message) => format!("{state} ({message})"),
        None => state.to_owned(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_suspension_is_put_down_to_whoever_made_it() {
        let status = serde_json::json!({"conditions": [{"type": "Suspended", "status": "True"}]});
        let mut job = serde_json::json!({"spec": {"suspend": true}, "status": status});
        assert_eq!(stop_reason(&job).unwrap(), "Suspended");
        job["metadata"]["labels"]["kueue.x-k8s.io/queue-name"] = "batch".into();
        assert!(stop_reason(&job).unwrap().ends_with("Kueue admits it from its queue batch"));
        job["metadata"]["annotations"][ours::REQUEUED] = "job/urgent".into();
        assert!(stop_reason(&job).unwrap().starts_with("requeued"));
    }

    #[test]
    fn kinds_are_spelled_as_kubectl_allows() {
        for (text, read) in [
            ("job.batch/a.b", "job/a.b"),
            ("Pods/a", "pod/a"),
            ("lws/a", "leaderworkerset/a"),
            ("sts/a", "statefulset/a"),
            ("mpijob/a", "mpijob/a"),
        ] {
            assert_eq!(text.parse::<Target>().unwrap().to_string(), read);
        }
        for text in ["train", "job/", "job/..", "job/a/b", "job/a?watch"] {
            assert!(text.parse::<Target>().is_err(), "{text}");
        }
    }
}
