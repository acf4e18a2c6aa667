//! Finds who submitted a workload whose own object doesn't say, by following its owners.

use kube::Client;
use serde::Deserialize;

use super::lookup;
use crate::{
    model::{Name, Run, names::ours},
    translate::{owners, wire::Metadata},
};

/// A Ray cluster may belong to a job, which may belong to a schedule. Owners can also form a circle.
const MOST_OWNERS: usize = 4;

/// None if an owner has gone or can't be read. A record is not held up for its submitter.
pub(super) async fn find(client: &Client, run: &Run) -> Option<Name> {
    let (kind, name) = run.spec.workload.split_once('/')?;
    let (mut kind, mut name, mut uid) = (kind.to_owned(), name.to_owned(), run.workload_uid());
    for _ in 0..MOST_OWNERS {
        // The name may come from a label or an owner reference, and becomes part of a URL.
        if !name.chars().all(|c| c.is_ascii_alphanumeric() || "-.".contains(c)) {
            return None;
        }
        let path =
            format!("/{}/namespaces/{}/{kind}s/{name}", owners::api_of(&kind)?, run.namespace);
        let object = lookup::object(client, &path).await.ok()??;
        let metadata = Metadata::deserialize(&object["metadata"]).ok()?;
        if uid.is_some_and(|uid| *uid != *metadata.uid) {
            return None;
        }
        // The webhook leaves ReplicaSets alone, because a Deployment copies its annotations to them.
        if let Some(submitter) =
            metadata.annotations.get(ours::SUBMITTER).filter(|_| kind != "replicaset")
        {
            return Some(submitter.into());
        }
        let owner = metadata.controller()?;
        (kind, name, uid) =
            (owner.kind.to_lowercase(), owner.name.clone(), Some(owner.uid.as_str().into()));
    }
    None
}
