//! Reads and writes the records of runs and of the fleet's time.

use std::io;

use axum::http::Method;
use futures_util::{AsyncBufReadExt, StreamExt, TryStreamExt};
use http_body_util::BodyExt;
use jiff::Timestamp;
use kube::{
    Client,
    api::{ListParams, ObjectList, WatchParams},
    core::request,
};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};

use super::{
    cache::TIMEOUT,
    lookup,
    request::{Failure, send},
    watch::{SILENCE, STEADY, WATCH_SECONDS},
    write::{self, JSON, MERGE},
};
use crate::{
    model::{
        FleetDay, Name, Run,
        names::{kinds, ours},
    },
    record::{Novelty, Write},
    translate::run::{self, API_VERSION, Stored},
};

/// A page is held whole while it is parsed.
const PAGE: u32 = 500;

/// Why records can't be listed or changed.
#[derive(Debug)]
pub enum Unlisted {
    /// The CRD is not installed.
    Missing,
    Forbidden(Failure),
    Failed(Failure),
}

impl From<Failure> for Unlisted {
    fn from(failure: Failure) -> Self {
        match failure.code() {
            Some(404) => Self::Missing,
            Some(403) => Self::Forbidden(failure),
            _ => Self::Failed(failure),
        }
    }
}

/// Which runs to list.
#[derive(Clone, Copy, Default)]
pub struct Selection<'a> {
    pub namespace: Option<&'a str>,
    pub only_open: bool,
}

fn collection(plural: &str, namespace: Option<&str>) -> String {
    let scope = namespace.map(|name| format!("namespaces/{name}/")).unwrap_or_default();
    format!("/apis/{API_VERSION}/{scope}{plural}")
}

/// Gives each run to `take`, or a stand-in for one that can't be read. Returns the list's version.
pub async fn list_runs(
    client: &Client,
    selection: Selection<'_>,
    mut take: impl FnMut(Result<Run, Box<Run>>),
) -> Result<String, Unlisted> {
    let label_selector = selection.only_open.then(|| format!("{}=true", ours::OPEN));
    let params = ListParams { label_selector, ..ListParams::default() };
    let path = collection(kinds::RUNS, selection.namespace);
    Ok(list(client, &path, params, |stored| take(run::read(stored))).await?)
}

/// Sets or removes the time at which `top` put a run first.
pub async fn set_top(client: &Client, run: &Run, at: Option<Timestamp>) -> Result<(), Unlisted> {
    let path = format!("{}/{}", collection(kinds::RUNS, Some(&run.namespace)), run.name);
    let body = json!({"metadata": {"annotations": {ours::TOP: at.map(|it| it.to_string())}}});
    Ok(write::send(client, write::Write { method: Method::PATCH, path, media: MERGE, body })
        .await?)
}

/// Gives `take` each change since a list: a run's namespace and name, and the run unless it has gone
/// or can't be read. Returns when it is time to list again.
pub async fn watch_runs(
    client: &Client,
    namespace: Option<&str>,
    mut version: String,
    mut take: impl FnMut((Name, Name), Option<Run>),
) -> Unlisted {
    #[derive(Deserialize)]
    struct Event {
        r#type: String,
        object: Stored,
    }
    let requests = request::Request::new(collection(kinds::RUNS, namespace));
    let mut watch = async || -> Result<(), Failure> {
        let get = requests.watch(&WatchParams::default().timeout(WATCH_SECONDS), &version);
        let body = send(client, get.map_err(kube::Error::BuildRequest)?).await?;
        let mut lines = body.into_data_stream().map_err(io::Error::other).into_async_read().lines();
        while let Some(line) = lines.next().await {
            let line = line.map_err(kube::Error::ReadEvents)?;
            let Event { r#type, object } =
                serde_json::from_str(&line).map_err(kube::Error::SerdeError)?;
            let key =
                (object.metadata.namespace.as_str().into(), object.metadata.name.as_str().into());
            match r#type.as_str() {
                "ADDED" | "MODIFIED" => take(key, run::read(&object).ok()),
                "DELETED" => take(key, None),
                "BOOKMARK" => {}
                _ => {
                    return Err(
                        kube::Error::ReadEvents(io::Error::other("the watch has expired")).into()
                    );
                }
            }
            version = object.metadata.resource_version;
        }
        Ok(())
    };
    loop {
        match timeout(SILENCE, watch()).await {
            Ok(Ok(())) => sleep(STEADY).await,
            Ok(Err(failure)) => return failure.into(),
            Err(_) => return Failure::timed_out().into(),
        }
    }
}

/// False only if the caller's rights are known not to cover all namespaces.
pub async fn may_list_all(client: &Client) -> bool {
    let path = collection(kinds::RUNS, None) + "?limit=1";
    !matches!(lookup::object(client, &path).await, Ok(None))
}

pub async fn list_days(client: &Client) -> Result<Vec<FleetDay>, Unlisted> {
    let (path, mut days) = (collection(kinds::USAGES, None), Vec::new());
    list(client, &path, ListParams::default(), |it| days.extend(run::read_day(it))).await?;
    Ok(days)
}

async fn list(
    client: &Client,
    path: &str,
    params: ListParams,
    mut take: impl FnMut(&Stored),
) -> Result<String, Failure> {
    let mut params = params.limit(PAGE);
    loop {
        let get = request::Request::new(path).list(&params).map_err(kube::Error::BuildRequest)?;
        let page = async { Ok::<_, Failure>(send(client, get).await?.collect_bytes().await?) };
        let page = timeout(TIMEOUT, page).await.map_err(|_| Failure::timed_out())??;
        let ObjectList::<Stored> { metadata, items, .. } =
            serde_json::from_slice(&page).map_err(kube::Error::SerdeError)?;
        items.iter().for_each(&mut take);
        params.continue_token = metadata.continue_.filter(|token| !token.is_empty());
        if params.continue_token.is_none() {
            return Ok(metadata.resource_version.unwrap_or_default());
        }
    }
}

pub(super) async fn carry_out(client: &Client, write: &Write) -> Result<(), Failure> {
    let runs = |namespace| collection(kinds::RUNS, Some(namespace));
    let days = collection(kinds::USAGES, None);
    match write {
        Write::Run { run, novelty } => {
            put(
                client,
                runs(&run.namespace),
                &run.name,
                run::manifest(run),
                *novelty != Novelty::Known,
            )
            .await
        }
        Write::DeleteRun { namespace, name } => delete(client, &runs(namespace), name).await,
        Write::Day(day) => put(client, days, &day.name(), run::day_manifest(day), false).await,
        Write::DeleteDay(name) => delete(client, &days, name).await,
    }
}

/// Creates or replaces, trying the likelier first. So a record that was edited or deleted is mended.
async fn put(
    client: &Client,
    collection: String,
    name: &str,
    mut object: Value,
    is_new: bool,
) -> Result<(), Failure> {
    // This clears the list of field managers, which would be larger than the record.
    object["metadata"]["managedFields"] = json!([{}]);
    let fields = ["/spec", "/status", "/metadata/labels", "/metadata/managedFields"];
    let set = |path| Some(json!({"op": "add", "path": path, "value": object.pointer(path)?}));
    let replace = write::Write {
        method: Method::PATCH,
        path: format!("{collection}/{name}"),
        media: "application/json-patch+json",
        body: fields.into_iter().filter_map(set).collect(),
    };
    let create = write::Write { method: Method::POST, path: collection, media: JSON, body: object };
    let (first, code, second) =
        if is_new { (create, 409, replace) } else { (replace, 404, create) };
    match write::send(client, first).await {
        Err(failure) if failure.code() == Some(code) => write::send(client, second).await,
        outcome => outcome,
    }
}

async fn delete(client: &Client, collection: &str, name: &str) -> Result<(), Failure> {
    let (method, path) = (Method::DELETE, format!("{collection}/{name}"));
    match write::send(client, write::Write { method, path, media: JSON, body: json!({}) }).await {
        Err(failure) if failure.code() == Some(404) => Ok(()),
        outcome => outcome,
    }
}
