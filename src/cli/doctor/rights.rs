//! The rights that installing takes and that the server needs, and asking the cluster about them.

use std::fmt;

use futures_util::{StreamExt, TryStreamExt, stream};
use serde::Serialize;
use serde_json::{Value, json};

use super::{
    api::{Api, Seen},
    discovery::{Apis, OUR_GROUP, group_of},
    installation::Installation,
};
use crate::{
    admission::Mode,
    cluster::{KINDS, Kind},
    model::{WorkloadKind, names::kinds},
};

const REVIEWS: &str = "authorization.k8s.io/v1";
const CONCURRENT_REVIEWS: usize = 8;

/// Serialised, it is a review's `resourceAttributes`.
#[derive(Default, Serialize)]
pub(super) struct Right {
    verb: &'static str,
    group: &'static str,
    resource: &'static str,
    subresource: &'static str,
    namespace: String,
    name: String,
    /// What follows for users without it, where placement goes on all the same.
    #[serde(skip)]
    pub(super) loss: Option<&'static str>,
}

/// The resource may have a subresource after a slash.
fn right(verb: &'static str, group: &'static str, resource: &'static str) -> Right {
    let (resource, subresource) = resource.split_once('/').unwrap_or((resource, ""));
    Right { verb, group, resource, subresource, ..Right::default() }
}

impl fmt::Display for Right {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let slash = if self.subresource.is_empty() { "" } else { "/" };
        write!(f, "{} {}{slash}{}", self.verb, self.resource, self.subresource)?;
        if self.name.is_empty() { Ok(()) } else { write!(f, "/{}", self.name) }
    }
}

/// The chart's objects that only a cluster admin can usually create.
fn to_install() -> Vec<Right> {
    let objects = [
        ("apiextensions.k8s.io", "customresourcedefinitions"),
        ("rbac.authorization.k8s.io", "clusterroles"),
        ("rbac.authorization.k8s.io", "clusterrolebindings"),
        ("admissionregistration.k8s.io", "mutatingwebhookconfigurations"),
        ("admissionregistration.k8s.io", "validatingwebhookconfigurations"),
        ("admissionregistration.k8s.io", "validatingadmissionpolicies"),
        ("admissionregistration.k8s.io", "validatingadmissionpolicybindings"),
        ("scheduling.k8s.io", "priorityclasses"),
        ("flowcontrol.apiserver.k8s.io", "flowschemas"),
    ];
    objects.into_iter().map(|(group, resource)| right("create", group, resource)).collect()
}

/// What a server with these settings does in a cluster with these kinds.
fn to_serve(installation: &Installation, apis: &Apis) -> Vec<Right> {
    let Installation { mode, policy, .. } = installation;
    let writes = *mode != Mode::Observe;
    let provisions = policy.provision_class.is_some();
    let mut rights = Vec::new();
    for kind in KINDS.iter().filter(|kind| apis.serves(kind)) {
        let (group, plural) = (group_of(kind.api_version), kind.plural);
        let verbs: &[_] = match plural {
            kinds::REQUESTS if !provisions => continue,
            kinds::REQUESTS => &["create", "delete"],
            kinds::SLICES if policy.manage_slices => &["create", "delete"],
            "jobs" | "nodes" | "pods" | kinds::JOB_SETS => &["patch"],
            _ => &[],
        };
        rights.extend(
            ["list", "watch"].map(|verb| Right { loss: kind.loss(), ..right(verb, group, plural) }),
        );
        rights.extend(verbs.iter().filter(|_| writes).map(|verb| right(verb, group, plural)));
        if writes && (group == OUR_GROUP || plural == "pods") {
            rights.push(Right { subresource: "status", ..right("patch", group, plural) });
        }
    }
    if writes {
        rights.extend(to_stop(apis));
    }
    let creates = [
        ("events", writes),
        ("pods/eviction", writes),
        ("podtemplates", writes && provisions),
        ("pods/binding", installation.sidecar_image().is_some()),
    ];
    let creates = creates.into_iter().filter(|(_, is_needed)| *is_needed);
    rights.extend(creates.map(|(resource, _)| right("create", "", resource)));
    if let Some(lease) = installation.lease() {
        for name in [lease.name.clone(), format!("{}-scope", lease.name)] {
            rights.extend(["get", "update"].map(|verb| Right {
                namespace: lease.namespace.clone(),
                name: name.clone(),
                ..right(verb, "coordination.k8s.io", "leases")
            }));
        }
    }
    rights
}

/// The rights that only some ways of taking a slice back need.
fn to_stop(apis: &Apis) -> Vec<Right> {
    let mut rights = vec![
        (
            right("delete", "", "pods"),
            "--max-grace has no effect, and a borrower can hold up a guarantee for ever",
        ),
        (
            right("patch", "batch", "jobs/status"),
            "a requeued Job may never finish on Kubernetes 1.32.0-9, 1.33.0-5 or 1.34.0-1",
        ),
    ];
    let trainer = Kind::of(WorkloadKind::TrainJob);
    if apis.serves(trainer) {
        let patch = right("patch", group_of(trainer.api_version), trainer.plural);
        rights.push((patch, "a TrainJob is stopped by evicting its pods"));
    }
    rights.into_iter().map(|(right, loss)| Right { loss: Some(loss), ..right }).collect()
}

/// The rights that the server lacks or, with none installed, that the caller lacks to install one.
///
/// A review is a question. The API server stores nothing.
pub(super) async fn denied(
    api: Api<'_>,
    installation: Option<&Installation>,
    apis: &Apis,
) -> Seen<Vec<Right>> {
    let (kind, subject, rights) = match installation {
        None => ("SelfSubjectAccessReview", json!({}), to_install()),
        Some(it @ Installation { namespace, .. }) => {
            let all = "system:serviceaccounts";
            let subject = json!({
                "user": format!("system:serviceaccount:{namespace}:{}", it.account()),
                "groups": [all, format!("{all}:{namespace}"), "system:authenticated"],
            });
            ("SubjectAccessReview", subject, to_serve(it, apis))
        }
    };
    let path = format!("/apis/{REVIEWS}/{}s", kind.to_lowercase());
    let review = async |right: Right| {
        let mut review = json!({"apiVersion": REVIEWS, "kind": kind, "spec": subject});
        review["spec"]["resourceAttributes"] = json!(right);
        let reply = api.send(&path, Some(&review)).await;
        let reply: Value = reply.map_err(|error| api.unseen(format!("create a {kind}"), &error))?;
        Ok((reply["status"]["allowed"] != true).then_some(right))
    };
    let answers = stream::iter(rights).map(review).buffered(CONCURRENT_REVIEWS);
    Ok(answers.try_collect::<Vec<_>>().await?.into_iter().flatten().collect())
}
