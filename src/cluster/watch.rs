//! Follows one collection as a stream of changes.
//!
//! kube's watcher says neither when it has resumed nor what `Retry-After` it got, and placement
//! needs both.

use std::{io, mem, time::Duration};

use axum::http::Request;
use futures_util::{
    AsyncBufReadExt, StreamExt, TryStreamExt,
    stream::{self, BoxStream},
};
use http_body_util::BodyExt;
use kube::{
    Client,
    api::{ListParams, ObjectList, WatchEvent, WatchParams},
    client::Body,
    core::request,
};
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::request::{Failure, send};
use crate::{
    model::{Change, Outcome},
    translate::index::{Indexed, Known},
};

/// A page is held whole while it is parsed, and a Node can take 20 KiB.
const PAGE: u32 = 250;
const WATCH_SECONDS: u32 = 60;
/// A connection that dies silently is noticed after this long.
const SILENCE: Duration = Duration::from_secs(WATCH_SECONDS as u64 + 5);
const FIRST_RETRY: Duration = Duration::from_millis(250);
const LONGEST_RETRY: Duration = Duration::from_secs(4);
/// How far throttling may put the picture behind: half of the time that a pod gets to show on its host.
const TOLERATED_LAG: Duration = Duration::from_secs(5);
/// How long a watch that was further behind gets to deliver what it missed.
const CATCH_UP: Duration = Duration::from_secs(1);

pub(super) struct Collection {
    pub(super) path: String,
    /// Whether a cluster may lack it, or gain it later.
    pub(super) may_be_missing: bool,
}

/// What a stream reports.
#[derive(Debug)]
pub(super) enum Update {
    Changed(Change),
    /// It comes just before the change that it explains.
    Ended(Outcome),
    /// The changes so far make a complete and current picture.
    Synced,
    /// So they do, and the cluster doesn't serve the kind. The stream keeps trying.
    Missing,
    /// The picture may be out of date until one of those two.
    Lost(Failure),
}

enum Stage {
    /// With the token of the next page, after the first.
    List(Option<String>),
    Connect,
    Watch(BoxStream<'static, io::Result<String>>),
}

/// When the next `Synced` is due.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Recovery {
    AfterList,
    /// A list is no proof where it is the watch that fails.
    AfterConnect,
    AfterCatchUp,
    At(Instant),
    Done,
}

struct Follower {
    client: Client,
    collection: Collection,
    known: Known,
    /// The resource version that the picture has reached.
    version: String,
    stage: Stage,
    recovery: Recovery,
    is_missing: bool,
    /// The wait before the next request.
    pause: Duration,
    backoff: Duration,
    /// The time lost to 429s in a row.
    throttled_for: Duration,
}

/// Lists, then watches for ever. After any failure but a 429 it lists again.
pub(super) fn follow<T: Indexed>(
    client: Client,
    collection: Collection,
) -> BoxStream<'static, Update> {
    let follower = Follower {
        client,
        collection,
        known: Known::default(),
        version: String::new(),
        stage: Stage::List(None),
        recovery: Recovery::AfterList,
        is_missing: false,
        pause: Duration::ZERO,
        backoff: Duration::ZERO,
        throttled_for: Duration::ZERO,
    };
    let batches = stream::unfold(follower, |mut follower| async {
        let updates = follower.next::<T>().await.unwrap_or_else(|it| follower.failed::<T>(it));
        Some((stream::iter(updates), follower))
    });
    batches.flatten().boxed()
}

impl Follower {
    async fn next<T: Indexed>(&mut self) -> Result<Vec<Update>, Failure> {
        if !self.pause.is_zero() {
            sleep(mem::take(&mut self.pause)).await;
        }
        let step = match &mut self.stage {
            Stage::List(token) => {
                let token = token.clone();
                timeout(SILENCE, self.list::<T>(token)).await
            }
            Stage::Connect => timeout(SILENCE, self.connect()).await,
            Stage::Watch(lines) => {
                let now = Instant::now();
                let due = if let Recovery::At(due) = self.recovery { due } else { now + SILENCE };
                let line = if now < due { timeout_at(due, lines.next()).await.ok() } else { None };
                return match line {
                    Some(Some(line)) => self.event::<T>(&line.map_err(kube::Error::ReadEvents)?),
                    None if self.recovery != Recovery::Done => Ok(self.synced()),
                    Some(None) | None => {
                        self.stage = Stage::Connect;
                        Ok(Vec::new())
                    }
                };
            }
        };
        let updates = step.map_err(|_| Failure::timed_out())??;
        self.throttled_for = Duration::ZERO;
        Ok(updates)
    }

    async fn list<T: Indexed>(&mut self, token: Option<String>) -> Result<Vec<Update>, Failure> {
        if token.is_none() {
            self.known.begin_list();
        }
        let params = ListParams { continue_token: token, ..ListParams::default().limit(PAGE) };
        let page = self.get(|requests| requests.list(&params)).await?.collect_bytes().await?;
        let ObjectList::<T> { metadata, items, .. } =
            serde_json::from_slice(&page).map_err(kube::Error::SerdeError)?;
        let mut updates: Vec<_> = items.into_iter().flat_map(|it| self.report(it, true)).collect();
        if let Some(token) = metadata.continue_.filter(|token| !token.is_empty()) {
            self.stage = Stage::List(Some(token));
            return Ok(updates);
        }
        (self.stage, self.version) =
            (Stage::Connect, metadata.resource_version.unwrap_or_default());
        updates.extend(self.known.end_list::<T>().into_iter().map(Update::Changed));
        if self.recovery == Recovery::AfterList {
            updates.extend(self.synced());
        }
        Ok(updates)
    }

    async fn connect(&mut self) -> Result<Vec<Update>, Failure> {
        let (params, version) =
            (WatchParams::default().timeout(WATCH_SECONDS), self.version.clone());
        let body = self.get(|requests| requests.watch(&params, &version)).await?;
        let lines = body.into_data_stream().map_err(io::Error::other).into_async_read().lines();
        (self.stage, self.backoff) = (Stage::Watch(lines.boxed()), Duration::ZERO);
        match self.recovery {
            Recovery::AfterConnect => return Ok(self.synced()),
            Recovery::AfterCatchUp => self.recovery = Recovery::At(Instant::now() + CATCH_UP),
            Recovery::AfterList | Recovery::At(_) | Recovery::Done => {}
        }
        Ok(Vec::new())
    }

    fn get(
        &self,
        build: impl FnOnce(request::Request) -> Result<Request<Vec<u8>>, request::Error>,
    ) -> impl Future<Output = Result<Body, Failure>> + Send {
        let (client, request) = (&self.client, build(request::Request::new(&self.collection.path)));
        async move { send(client, request.map_err(kube::Error::BuildRequest)?).await }
    }

    fn event<T: Indexed>(&mut self, line: &str) -> Result<Vec<Update>, Failure> {
        let (object, exists): (T, _) =
            match serde_json::from_str(line).map_err(kube::Error::SerdeError)? {
                WatchEvent::Added(object) | WatchEvent::Modified(object) => (object, true),
                WatchEvent::Deleted(object) => (object, false),
                WatchEvent::Bookmark(bookmark) => {
                    self.version = bookmark.metadata.resource_version;
                    return Ok(Vec::new());
                }
                WatchEvent::Error(status) => return Err(kube::Error::Api(status).into()),
            };
        self.version.clone_from(&object.metadata().resource_version);
        Ok(self.report(object, exists))
    }

    fn report<T: Indexed>(&mut self, object: T, exists: bool) -> Vec<Update> {
        let outcome = object.outcome(exists).map(Update::Ended);
        let change = if exists { self.known.apply(object) } else { self.known.delete(&object) };
        outcome.into_iter().chain([Update::Changed(change)]).collect()
    }

    fn synced(&mut self) -> Vec<Update> {
        (self.recovery, self.is_missing) = (Recovery::Done, false);
        vec![Update::Synced]
    }

    fn failed<T: Indexed>(&mut self, failure: Failure) -> Vec<Update> {
        self.backoff = (self.backoff * 2).clamp(FIRST_RETRY, LONGEST_RETRY);
        self.pause = self.backoff.max(failure.retry_after);
        if failure.code() == Some(429) {
            return self.throttled(failure);
        }
        let stage = mem::replace(&mut self.stage, Stage::List(None));
        let is_missing = failure.code() == Some(404) && self.collection.may_be_missing;
        self.recovery = match stage {
            Stage::Connect if !is_missing => Recovery::AfterConnect,
            _ => Recovery::AfterList,
        };
        if mem::replace(&mut self.is_missing, is_missing) && is_missing {
            Vec::new()
        } else if is_missing {
            self.known.begin_list();
            let gone = self.known.end_list::<T>().into_iter().map(Update::Changed);
            gone.chain([Update::Missing]).collect()
        } else {
            vec![Update::Lost(failure)]
        }
    }

    /// The same request is made again, since a list would only add to the API server's load.
    fn throttled(&mut self, failure: Failure) -> Vec<Update> {
        let is_listing = matches!(self.stage, Stage::List(_));
        if !is_listing {
            self.stage = Stage::Connect;
        }
        self.throttled_for += self.pause;
        let is_behind = self.throttled_for > TOLERATED_LAG && !self.is_missing;
        if !is_listing && (is_behind || self.recovery != Recovery::Done) {
            self.recovery = Recovery::AfterCatchUp;
        }
        Vec::from_iter(is_behind.then_some(Update::Lost(failure)))
    }
}

#[cfg(test)]
mod tests {
    use std::{convert::Infallible, sync::Arc};

    use axum::{
        Router,
        body::Body,
        http::{StatusCode, Uri},
        response::IntoResponse,
    };
    use parking_lot::Mutex;

    use super::*;
    use crate::translate::wire;

    /// What is asked and reported in 20 s, each with its second. The first requests get these codes.
    async fn transcript(codes: &'static [u16], retry_after: &'static str) -> String {
        let (log, start) = (Arc::new(Mutex::new(Vec::new())), Instant::now());
        let note = {
            let log = log.clone();
            move |what: &str| log.lock().push(format!("{what}@{}", start.elapsed().as_secs()))
        };
        let (codes, asked) = (Arc::new(Mutex::new(codes.iter())), note.clone());
        let answer = async move |uri: Uri| {
            let is_watch = uri.to_string().contains("watch=true");
            asked(if is_watch { "watch" } else { "list" });
            let code = StatusCode::from_u16(*codes.lock().next().unwrap_or(&200)).unwrap();
            let body = if !code.is_success() {
                "not now".into()
            } else if is_watch {
                Body::from_stream(stream::pending::<Result<String, Infallible>>())
            } else {
                r#"{"metadata":{"resourceVersion":"7"},"items":[]}"#.into()
            };
            (code, [("retry-after", retry_after)], body).into_response()
        };
        let client = Client::new(Router::new().fallback(answer), "default");
        let collection = Collection { path: "/things".into(), may_be_missing: true };
        let updates = follow::<wire::Node>(client, collection).for_each(async |update| {
            note(format!("{update:?}").split('(').next().unwrap());
        });
        timeout(Duration::from_secs(20), updates).await.unwrap_err();
        log.lock().join(" ")
    }

    #[tokio::test(start_paused = true)]
    async fn a_throttled_request_is_made_again_when_the_server_says() {
        assert_eq!(transcript(&[200, 429], "3").await, "list@0 Synced@0 watch@0 watch@3");
        assert_eq!(transcript(&[429], "3").await, "list@0 list@3 Synced@3 watch@3");
    }

    #[tokio::test(start_paused = true)]
    async fn a_long_throttle_is_reported_and_costs_no_list() {
        let expected = "list@0 Synced@0 watch@0 Lost@0 watch@9 Synced@10";
        assert_eq!(transcript(&[200, 429], "9").await, expected);
    }

    #[tokio::test(start_paused = true)]
    async fn a_list_is_no_recovery_while_the_watch_fails() {
        let expected =
            "list@0 Synced@0 watch@0 Lost@0 list@2 watch@2 Lost@2 list@4 watch@4 Synced@4";
        assert_eq!(transcript(&[200, 503, 200, 503], "2").await, expected);
    }

    #[tokio::test(start_paused = true)]
    async fn a_missing_kind_is_reported_once_and_found_later() {
        let expected = "list@0 Missing@0 list@2 list@4 Synced@4 watch@4";
        assert_eq!(transcript(&[404, 404], "2").await, expected);
    }
}
