//! The record of the namespaces in which pods' marks can be trusted.
//!
//! It is an annotation on a Lease that nobody holds. That is out of tenants' reach, and takes no
//! kind of right that an observer lacks. Without it every namespace is trusted, as in the first
//! release, whose webhook covered them all. Every later release must read the format:
//!
//! ```json
//! {"version":1,"namespaces":["research"]}
//! ```

use std::{collections::BTreeSet, convert::Infallible, future::pending, time::Duration};

use k8s_openapi::api::coordination::v1::Lease;
use kube::{Api, Client, ResourceExt, api::PostParams};
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::{
    sync::watch,
    time::{sleep, timeout},
};
use tracing::warn;

use crate::{
    cluster::lease::LeaseName,
    model::{Name, names::ours},
    planner::Guarded,
};

const VERSION: u32 = 1;
const TIMEOUT: Duration = Duration::from_secs(5);
const RETRY: Duration = Duration::from_secs(1);

#[derive(Serialize, Deserialize)]
struct Stored {
    version: u32,
    namespaces: BTreeSet<Name>,
}

pub(super) struct ScopeRecord {
    api: Api<Lease>,
    name: String,
}

impl ScopeRecord {
    /// The record that lies beside the replicas' own Lease.
    pub(super) fn beside(lease: Option<&LeaseName>, client: &Client) -> Self {
        let (namespace, name) =
            lease.map_or(("kube-system", ours::NAME), |it| (&it.namespace, &it.name));
        Self { api: Api::namespaced(client.clone(), namespace), name: format!("{name}-scope") }
    }

    pub(super) async fn read(&self) -> Guarded {
        let get = || async {
            match self.api.get_opt(&self.name).await {
                // It may well list only a few namespaces, and in the others anyone could forge marks.
                Err(kube::Error::Api(status)) if status.code == 403 => {
                    warn!(
                        lease = self.name,
                        error = status.message,
                        "cannot read the record of guarded namespaces; trusting no pod's marks"
                    );
                    Ok(Some(BTreeSet::new()))
                }
                lease => Ok(lease?.and_then(|it| {
                    it.annotations().get(ours::GUARDED).map(|text| namespaces_in(text))
                })),
            }
        };
        self.persist("read", get).await
    }

    /// Writes each change of `wanted`, for ever.
    pub(super) async fn keep(&self, mut wanted: watch::Receiver<Guarded>) -> Infallible {
        while wanted.changed().await.is_ok() {
            self.persist("write", || self.write(wanted.borrow().clone())).await;
        }
        pending().await
    }

    async fn write(&self, guarded: Guarded) -> kube::Result<Lease> {
        let mut lease = self.api.get_opt(&self.name).await?.unwrap_or_default();
        let text = guarded.map(|namespaces| json!(Stored { version: VERSION, namespaces }));
        lease.annotations_mut().remove(ours::GUARDED);
        lease.annotations_mut().extend(text.map(|it| (ours::GUARDED.to_owned(), it.to_string())));
        match lease.metadata.name.replace(self.name.clone()) {
            Some(name) => self.api.replace(&name, &PostParams::default(), &lease).await,
            None => self.api.create(&PostParams::default(), &lease).await,
        }
    }

    /// Repeats a request until it succeeds.
    async fn persist<T, F>(&self, verb: &str, request: impl Fn() -> F) -> T
    where
        F: Future<Output = kube::Result<T>>,
    {
        let mut last_error = String::new();
        loop {
            let error = match timeout(TIMEOUT, request()).await {
                Ok(Ok(reply)) => return reply,
                Ok(Err(kube::Error::Api(status))) => status.message,
                Ok(Err(error)) => error.to_string(),
                Err(elapsed) => elapsed.to_string(),
            };
            if error != last_error {
                warn!(lease = self.name, error, "cannot {verb} the record of guarded namespaces");
            }
            last_error = error;
            sleep(RETRY).await;
        }
    }
}

/// A record that can't be read vouches for none.
fn namespaces_in(text: &str) -> BTreeSet<Name> {
    let stored = serde_json::from_str::<Stored>(text).ok().filter(|it| it.version == VERSION);
    stored.map(|it| it.namespaces).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use axum::{Router, http::StatusCode};

    use super::*;

    #[tokio::test]
    async fn a_record_that_is_forbidden_vouches_for_none_and_a_missing_one_for_all() {
        for (code, reason, guarded) in
            [(403, "Forbidden", Some(BTreeSet::new())), (404, "NotFound", None)]
        {
            let status = json!({"status": "Failure", "code": code, "reason": reason}).to_string();
            let answer = (StatusCode::from_u16(code).unwrap(), status);
            let client = Client::new(Router::new().fallback(answer), "default");
            assert_eq!(ScopeRecord::beside(None, &client).read().await, guarded);
        }
    }

    #[test]
    fn only_a_record_of_a_known_version_vouches_for_a_namespace() {
        let record = r#"{"version":1,"namespaces":["research"]}"#;
        assert_eq!(namespaces_in(record), ["research".into()].into());
        for text in ["", "{", &record.replace('1', "2")] {
            assert!(namespaces_in(text).is_empty(), "{text}");
        }
    }
}
