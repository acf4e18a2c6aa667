//! Resumes the workloads that the server suspended and is no longer there to resume.

use kube::{
    Api, ResourceExt,
    api::{DynamicObject, ObjectMeta},
};
use serde::Serialize;

use super::metadata_where;
use crate::{
    cli::connection::Cluster,
    cluster::{self, Kind},
    model::{WorkloadKind, WorkloadRef, names::ours},
    planner::{Action, WorkloadAction},
};

/// A controller's status updates conflict with a guarded write, but soon end once it is suspended.
const ATTEMPTS: usize = 5;

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Report {
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(super) resumed: Vec<WorkloadName>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(super) still_suspended: Vec<Failure>,
    /// The resources that the caller may not list.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(super) unchecked: Vec<&'static str>,
}

#[derive(Serialize)]
pub(super) struct WorkloadName {
    pub(super) namespace: String,
    /// Such as `job/train`.
    pub(super) workload: String,
}

#[derive(Serialize)]
pub(super) struct Failure {
    #[serde(flatten)]
    pub(super) name: WorkloadName,
    pub(super) error: String,
}

pub(super) async fn all(
    cluster: &Cluster,
    namespace: Option<&str>,
    dry_run: bool,
) -> kube::Result<Report> {
    let mut report = Report::default();
    let is_marked =
        |it: &ObjectMeta| it.annotations.iter().any(|it| it.contains_key(ours::REQUEUED));
    for kind in [WorkloadKind::Job, WorkloadKind::JobSet, WorkloadKind::TrainJob] {
        let marked = match metadata_where(&api(cluster, kind, namespace), is_marked).await {
            Err(kube::Error::Api(status)) if matches!(status.code, 403 | 404) => {
                report.unchecked.extend((status.code == 403).then_some(Kind::of(kind).plural));
                continue;
            }
            marked => marked?,
        };
        for object in marked {
            let (namespace, name) = (object.namespace().unwrap_or_default(), object.name_any());
            let outcome = resume(cluster, kind, &namespace, &name, dry_run).await;
            let workload = format!("{}/{name}", kind.to_string().to_lowercase());
            let name = WorkloadName { namespace, workload };
            match outcome {
                Ok(was_ours) => report.resumed.extend(was_ours.then_some(name)),
                Err(kube::Error::Api(status)) if status.code == 404 => {}
                Err(error) => {
                    let error = cluster.explain(&error).to_string();
                    report.still_suspended.push(Failure { name, error });
                }
            }
        }
    }
    Ok(report)
}

fn api(cluster: &Cluster, kind: WorkloadKind, namespace: Option<&str>) -> Api<DynamicObject> {
    super::api(cluster, Kind::of(kind), &kind.to_string(), namespace)
}

/// Resumes a workload if the suspension is ours, and tells whether it was.
async fn resume(
    cluster: &Cluster,
    kind: WorkloadKind,
    namespace: &str,
    name: &str,
    dry_run: bool,
) -> kube::Result<bool> {
    let api = api(cluster, kind, Some(namespace));
    let mut retries = 1..ATTEMPTS;
    loop {
        let object = api.get(name).await?;
        let is_marked = object.annotations().contains_key(ours::REQUEUED);
        let is_ours = is_marked && object.data["spec"]["suspend"] == true;
        if dry_run || !is_marked {
            return Ok(is_ours);
        }
        let uid = object.uid().unwrap_or_default().into();
        let action = Action::Workload {
            workload: WorkloadRef { kind, namespace: namespace.into(), name: name.into(), uid },
            version: object.resource_version().unwrap_or_default().into(),
            // Left in place, the mark would make a later suspend look like ours.
            action: if is_ours { WorkloadAction::Resume } else { WorkloadAction::Unmark },
        };
        match cluster::carry_out(&cluster.client, &action).await.map_err(Into::into) {
            Err(kube::Error::Api(status)) if status.code == 409 && retries.next().is_some() => {}
            outcome => return outcome.map(|()| is_ours),
        }
    }
}
