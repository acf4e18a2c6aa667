//! The requests that `doctor` makes. One that fails costs only the checks that need its answer.

use std::time::Duration;

use axum::http::{Method, Request, header::CONTENT_TYPE};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;
use tokio::time::timeout;

use crate::{cli::connection::Cluster, cluster::FetchError, translate::wire::or_default};

/// Longer than the API server waits for any webhook, so that it is the one to say what hangs.
const TIMEOUT: Duration = Duration::from_secs(65);

pub(super) type Seen<T> = Result<T, Unseen>;

/// Why something is not known. Each has what was tried, such as `list nodes`.
#[derive(Clone)]
pub(super) enum Unseen {
    Forbidden(String),
    Failed(String, String),
}

#[derive(Deserialize)]
#[serde(bound = "T: DeserializeOwned")]
struct Page<T> {
    #[serde(default)]
    metadata: Value,
    #[serde(default = "Vec::new", deserialize_with = "or_default")]
    items: Vec<T>,
}

#[derive(Clone, Copy)]
pub(super) struct Api<'a>(pub(super) &'a Cluster);

impl Api<'_> {
    /// Sends a GET, or with a body a POST.
    pub(super) async fn send<T: DeserializeOwned>(
        self,
        path: &str,
        body: Option<&Value>,
    ) -> Result<T, FetchError> {
        let failed = |error| FetchError::Request(Box::new(error));
        let method = if body.is_some() { Method::POST } else { Method::GET };
        let request = Request::builder().method(method).uri(path);
        let request = request.header(CONTENT_TYPE, "application/json");
        let request = request.body(body.map(Value::to_string).unwrap_or_default().into_bytes());
        let request = request.map_err(|error| failed(kube::Error::HttpError(error)))?;
        let reply = timeout(TIMEOUT, self.0.client.request(request)).await;
        reply.map_err(|_| FetchError::Timeout("objects"))?.map_err(failed)
    }

    /// An object, or null if there is none.
    pub(super) async fn get(self, path: &str, what: &str) -> Seen<Value> {
        match self.send(path, None).await {
            Err(error) if status(&error).is_some_and(|it| it.code == 404) => Ok(Value::Null),
            reply => reply.map_err(|error| self.unseen(format!("read {what}"), &error)),
        }
    }

    /// What `pick` keeps of a collection. It is read a page at a time, so a fleet's size is no burden.
    pub(super) async fn list<T: DeserializeOwned, U>(
        self,
        path: &str,
        pick: impl Fn(T) -> Option<U>,
    ) -> Seen<Vec<U>> {
        let (path, filter) = path.split_once('?').unwrap_or((path, ""));
        let (mut kept, mut next) = (Vec::new(), String::new());
        loop {
            let page = self.send(&format!("{path}?limit=500&continue={next}&{filter}"), None).await;
            let plural = path.rsplit('/').next().unwrap_or_default();
            let page: Page<T> =
                page.map_err(|error| self.unseen(format!("list {plural}"), &error))?;
            kept.extend(page.items.into_iter().filter_map(&pick));
            text(&page.metadata["continue"]).clone_into(&mut next);
            if next.is_empty() {
                return Ok(kept);
            }
        }
    }

    pub(super) fn unseen(self, action: String, error: &FetchError) -> Unseen {
        if status(error).is_some_and(|it| it.code == 403) {
            return Unseen::Forbidden(action);
        }
        Unseen::Failed(action, self.0.describe(error).to_string())
    }
}

/// The API server's answer, if there was one.
pub(super) fn status(error: &FetchError) -> Option<&kube::core::Status> {
    match error {
        FetchError::Request(error) if let kube::Error::Api(status) = &**error => Some(status),
        _ => None,
    }
}

/// A field's text. A missing field is empty.
pub(super) fn text(field: &Value) -> &str {
    field.as_str().unwrap_or_default()
}

/// A field's items. A missing field has none.
pub(super) fn items(field: &Value) -> &[Value] {
    field.as_array().map_or(&[], Vec::as_slice)
}

pub(super) fn name(object: &Value) -> &str {
    text(&object["metadata"]["name"])
}
