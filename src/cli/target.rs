//! The `KIND/NAME` that a command is asked about.

use std::{fmt, str::FromStr};

use crate::{
    model::{Run, Worker},
    translate::owners,
};

/// kubectl's short names.
const SHORT: [(&str, &str); 6] = [
    ("po", "pod"),
    ("js", "jobset"),
    ("lws", "leaderworkerset"),
    ("sts", "statefulset"),
    ("deploy", "deployment"),
    ("rs", "replicaset"),
];

/// Where the API serves a kind whose pods can be told from others'.
fn api_of(kind: &str) -> Option<&'static str> {
    match kind {
        "pod" => Some("api/v1"),
        "cronjob" | "raycronjob" | "rayjob" | "rayservice" => None,
        _ => owners::api_of(kind),
    }
}

#[derive(Clone, Debug)]
pub(super) struct Target {
    pub(super) kind: String,
    pub(super) name: String,
    pub(super) api: Option<&'static str>,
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
        // A gang and a pod group are labels on pods.
        let is_known = |kind: &&str| api_of(kind).is_some() || ["gang", "podgroup"].contains(kind);
        let full = SHORT.into_iter().find(|(short, _)| kind == *short).map(|(_, full)| full);
        let kind = full.or(kind.strip_suffix('s').filter(is_known)).unwrap_or(&kind).to_owned();
        let api = api_of(&kind);
        Ok(Self { kind, name: name.to_owned(), api })
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.kind, self.name)
    }
}

impl Target {
    /// Its path in the API, unless it is only a label on pods or of a kind that we don't know.
    pub(super) fn path(&self, namespace: &str) -> Option<String> {
        Some(format!("/{}/namespaces/{namespace}/{}s/{}", self.api?, self.kind, self.name))
    }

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

    /// Whether a run is of the target. A pod's is, only if the pod has no controller.
    pub(super) fn had(&self, run: &Run) -> bool {
        let Some((kind, name)) = run.spec.workload.split_once('/') else { return false };
        match (self.kind.as_str(), kind) {
            ("trainjob" | "pathwaysjob", "jobset") => name == self.name,
            (own, _) => own == kind && name == self.name,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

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
