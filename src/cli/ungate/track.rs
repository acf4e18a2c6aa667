//! Gives pods back the Job controller's finalizer, which the server took off for a stop that it never
//! finished. Without it, their Job would not count them when they succeed.

use k8s_openapi::api::core::v1::Pod;
use kube::{Api, ResourceExt, api::ObjectMeta};
use serde::Serialize;

use super::{Failure, PodName, metadata_where};
use crate::{
    cli::connection::Cluster,
    cluster,
    model::names::ours,
    planner::{Action, PodAction, PodRef},
};

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Report {
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(super) tracked: Vec<PodName>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(super) still_untracked: Vec<Failure>,
}

pub(super) async fn all(cluster: &Cluster, pods: &Api<Pod>, dry_run: bool) -> kube::Result<Report> {
    let mut report = Report::default();
    for pod in metadata_where(pods, is_untracked).await? {
        let (namespace, name) = (pod.namespace().unwrap_or_default(), pod.name_any());
        let uid = pod.uid().unwrap_or_default().into();
        let pod = PodRef { namespace: namespace.as_str().into(), name: name.as_str().into(), uid };
        let action = Action::Pod(pod, PodAction::Track);
        let outcome =
            if dry_run { Ok(()) } else { cluster::carry_out(&cluster.client, &action).await };
        let pod = PodName { namespace, name };
        match outcome.map_err(Into::into) {
            Ok(()) => report.tracked.push(pod),
            Err(kube::Error::Api(status)) if status.code == 404 => {}
            Err(error) => report
                .still_untracked
                .push(Failure { pod, error: cluster.explain(&error).to_string() }),
        }
    }
    Ok(report)
}

/// The API server lets no terminating pod gain a finalizer.
fn is_untracked(pod: &ObjectMeta) -> bool {
    pod.annotations.iter().any(|it| it.contains_key(ours::UNTRACKED))
        && pod.owner_references.iter().flatten().any(|owner| owner.kind == "Job")
        && pod.deletion_timestamp.is_none()
}
