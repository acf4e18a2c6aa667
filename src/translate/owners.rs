//! The kinds that can be a TPU workload, or own one.

/// Each kind's name in lower case, and where the API serves it.
const KINDS: [(&str, &str); 13] = [
    ("job", "apis/batch/v1"),
    ("cronjob", "apis/batch/v1"),
    ("deployment", "apis/apps/v1"),
    ("replicaset", "apis/apps/v1"),
    ("statefulset", "apis/apps/v1"),
    ("jobset", "apis/jobset.x-k8s.io/v1alpha2"),
    ("leaderworkerset", "apis/leaderworkerset.x-k8s.io/v1"),
    ("pathwaysjob", "apis/pathways-job.pathways.domain/v1"),
    ("raycluster", "apis/ray.io/v1"),
    ("raycronjob", "apis/ray.io/v1"),
    ("rayjob", "apis/ray.io/v1"),
    ("rayservice", "apis/ray.io/v1"),
    ("trainjob", "apis/trainer.kubeflow.org/v1alpha1"),
];

/// Such as `apis/batch/v1` for `Job` or `job`.
pub fn api_of(kind: &str) -> Option<&'static str> {
    KINDS.into_iter().find(|(name, _)| name.eq_ignore_ascii_case(kind)).map(|(_, api)| api)
}
