//! Withdraws the server's ProvisioningRequests, and lifts its protection from nodes.

use k8s_openapi::api::core::v1::Node;
use kube::{
    Api, ResourceExt,
    api::{DynamicObject, ObjectMeta},
    core::PartialObjectMeta,
};
use serde::Serialize;

use super::{api, metadata_where};
use crate::{
    cli::connection::Cluster,
    cluster::{self, REQUESTS},
    model::names::{MANAGED_BY, ours},
    planner::Action,
};

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Report {
    /// Such as `node/a` or `provisioningrequest/a in team`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(super) released: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(super) still_held: Vec<Failure>,
}

#[derive(Serialize)]
pub(super) struct Failure {
    pub(super) object: String,
    pub(super) error: String,
}

/// Nodes belong to no namespace, so they are left alone if one is named.
pub(super) async fn all(
    cluster: &Cluster,
    namespace: Option<&str>,
    dry_run: bool,
) -> kube::Result<Report> {
    let requests: Api<DynamicObject> = api(cluster, &REQUESTS, "ProvisioningRequest", namespace);
    let is_ours = |it: &ObjectMeta| {
        it.labels.iter().flatten().any(|(key, value)| key == MANAGED_BY && value == ours::NAME)
    };
    let withdraw = |it: PartialObjectMeta<DynamicObject>| {
        let [namespace, name, uid] = [it.namespace(), it.metadata.name.clone(), it.uid()]
            .map(|it| it.unwrap_or_default().into());
        (
            format!("provisioningrequest/{name} in {namespace}"),
            Action::DeleteRequest { namespace, name, uid },
        )
    };
    let mut actions: Vec<_> =
        if_allowed(metadata_where(&requests, is_ours).await)?.into_iter().map(withdraw).collect();
    if namespace.is_none() {
        let nodes: Api<Node> = Api::all(cluster.client.clone());
        let is_protected =
            |it: &ObjectMeta| it.annotations.iter().any(|it| it.contains_key(ours::PROTECTS));
        for node in if_allowed(metadata_where(&nodes, is_protected).await)? {
            let host = node.name_any().into();
            actions.push((format!("node/{host}"), Action::Protect { host, is_on: false }));
        }
    }

    let mut report = Report::default();
    for (object, action) in actions {
        let outcome =
            if dry_run { Ok(()) } else { cluster::carry_out(&cluster.client, &action).await };
        match outcome.map_err(Into::into) {
            Ok(()) => report.released.push(object),
            Err(kube::Error::Api(status)) if status.code == 404 => {}
            Err(error) => report
                .still_held
                .push(Failure { object, error: cluster.explain(&error).to_string() }),
        }
    }
    Ok(report)
}

/// Whoever may only free pods can go on doing so.
fn if_allowed<T>(list: kube::Result<Vec<T>>) -> kube::Result<Vec<T>> {
    match list {
        Err(kube::Error::Api(status)) if matches!(status.code, 403 | 404) => Ok(Vec::new()),
        list => list,
    }
}
