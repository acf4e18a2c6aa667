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

enum Reply {
    Code(u16),
    /// A list, or a watch that ends after these lines.
    Text(&'static str),
    /// A watch whose connection breaks after these lines.
    Broken(&'static str),
}

/// What is asked and reported in 20 s, each with its second. The first requests get these codes.
async fn transcript(codes: &[u16], retry_after: &'static str) -> String {
    scripted(codes.iter().copied().map(Reply::Code).collect(), retry_after).await
}

async fn scripted(replies: Vec<Reply>, retry_after: &'static str) -> String {
    let paths = vec!["/things".into()];
    following(Collection { paths, may_be_missing: true, group: None }, replies, retry_after).await
}

async fn following(
    collection: Collection,
    replies: Vec<Reply>,
    retry_after: &'static str,
) -> String {
    let (log, start) = (Arc::new(Mutex::new(Vec::new())), Instant::now());
    let note = {
        let log = log.clone();
        move |what: &str| log.lock().push(format!("{what}@{}", start.elapsed().as_secs()))
    };
    let (replies, asked) = (Arc::new(Mutex::new(replies.into_iter())), note.clone());
    let answer = async move |uri: Uri| {
        let is_watch = uri.to_string().contains("watch=true");
        let from = uri.query().and_then(|it| it.split("resourceVersion=").nth(1));
        asked(&match from {
            Some("7") => "watch".to_owned(),
            Some(version) => format!("watch:{version}"),
            None if uri.path() == "/things" => "list".to_owned(),
            None => uri.path().to_owned(),
        });
        let (code, body) = match replies.lock().next().unwrap_or(Reply::Code(200)) {
            Reply::Code(200) if is_watch => {
                (200, Body::from_stream(stream::pending::<Result<String, Infallible>>()))
            }
            Reply::Code(200) => (200, r#"{"metadata":{"resourceVersion":"7"},"items":[]}"#.into()),
            Reply::Code(code) => (code, "not now".into()),
            Reply::Text(text) => (200, text.into()),
            Reply::Broken(text) => {
                let reset = io::Error::from(io::ErrorKind::ConnectionReset);
                (200, Body::from_stream(stream::iter([Ok(text), Err(reset)])))
            }
        };
        (StatusCode::from_u16(code).unwrap(), [("retry-after", retry_after)], body).into_response()
    };
    let client = Client::new(Router::new().fallback(answer), "default");
    let updates = follow::<wire::Node>(client, collection).for_each(async |update| {
        note(&match update {
            Update::Changed(Change::Host(name, Some(_))) => format!("+{name}"),
            Update::Changed(Change::Host(name, None)) => format!("-{name}"),
            update => format!("{update:?}").split('(').next().unwrap().to_owned(),
        });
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
    let expected = "list@0 Synced@0 watch@0 Lost@0 list@2 watch@2 Lost@2 list@4 watch@4 Synced@4";
    assert_eq!(transcript(&[200, 410, 200, 410], "2").await, expected);
}

const ADDED: &str =
    concat!(r#"{"type":"ADDED","object":{"metadata":{"name":"a","resourceVersion":"8"}}}"#, "\n");

#[tokio::test(start_paused = true)]
async fn a_watch_resumes_where_it_was_unless_its_version_is_gone() {
    let after = |reply| scripted(vec![Reply::Code(200), reply], "0");
    let start = "list@0 Synced@0 watch@0";
    assert_eq!(
        after(Reply::Broken(ADDED)).await,
        format!("{start} +a@0 Lost@0 watch:8@0 Synced@1")
    );
    for reply in [Reply::Code(503), Reply::Text(r#"{"type":"ADD"#)] {
        assert_eq!(after(reply).await, format!("{start} Lost@0 watch@0 Synced@1"));
    }
    for status in [
        r#"{"type":"ERROR","object":{"code":410,"reason":"Expired"}}"#,
        r#"{"type":"ERROR","object":{"code":504,"details":{"causes":[{"reason":"ResourceVersionTooLarge"}]}}}"#,
    ] {
        assert_eq!(
            after(Reply::Text(status)).await,
            format!("{start} Lost@0 list@0 Synced@0 watch@0")
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_watch_that_keeps_ending_at_once_backs_off() {
    let replies = [Reply::Code(200)].into_iter().chain((0..1000).map(|_| Reply::Text("")));
    let expected = "list@0 Synced@0 watch@0 watch@0 watch@0 watch@1 watch@3 watch@7 watch@11 watch@15 watch@19";
    assert_eq!(scripted(replies.collect(), "0").await, expected);
}

#[tokio::test(start_paused = true)]
async fn an_unreadable_object_stays_as_it_was_last_known_and_harms_no_other() {
    let list = r#"{"metadata":{"resourceVersion":"7"},"items":[
            {"metadata":{"name":"bad"},"spec":{"taints":1}}, {"metadata":1}, {"metadata":{"name":"b"}}]}"#;
    let events = concat!(
        r#"{"type":"MODIFIED","object":{"metadata":{"name":"b","resourceVersion":"8"},"spec":{"taints":1}}}"#,
        "\n",
        r#"{"type":"DELETED","object":{"metadata":{"name":"bad","resourceVersion":"9"},"spec":{"taints":1}}}"#,
    );
    let relist = r#"{"metadata":{"resourceVersion":"7"},"items":[{"metadata":{"name":"b"},"spec":{"taints":1}}]}"#;
    let replies =
        vec![Reply::Text(list), Reply::Text(events), Reply::Code(410), Reply::Text(relist)];
    let expected = "list@0 +b@0 Synced@0 watch@0 -bad@0 watch:9@0 Lost@0 list@0 watch@0 Synced@0";
    assert_eq!(scripted(replies, "0").await, expected);
}

#[tokio::test(start_paused = true)]
async fn a_missing_kind_is_reported_once_and_found_later() {
    let expected = "list@0 Missing@0 list@2 list@4 Synced@4 watch@4";
    assert_eq!(transcript(&[404, 404], "2").await, expected);
}

#[tokio::test(start_paused = true)]
async fn an_older_version_is_followed_and_an_unknown_one_is_a_failure() {
    let after = |replies| {
        let paths = vec!["/g/v2/".into(), "/g/v1/".into()];
        following(Collection { paths, may_be_missing: true, group: Some("/g") }, replies, "0")
    };
    let codes = |codes: &[u16]| codes.iter().copied().map(Reply::Code).collect::<Vec<_>>();
    let (neither, found) = ("/g/v2/@0 /g/v1/@0", "/g/v2/@0 Synced@0 watch@0");
    assert_eq!(after(codes(&[404])).await, format!("{neither} Synced@0 watch@0"));
    assert_eq!(after(codes(&[404, 404, 404])).await, format!("{neither} /g@0 Missing@0 {found}"));
    // An upgrade takes the old version away. What was known stands until the new one is listed.
    assert_eq!(after(codes(&[404, 200, 404])).await, format!("{neither} Synced@0 watch@0 {found}"));

    let mut replies = codes(&[404, 404]);
    replies
        .push(Reply::Text(r#"{"name":"g","versions":[{"groupVersion":"g/v3","version":"v3"}]}"#));
    assert_eq!(after(replies).await, format!("{neither} /g@0 Lost@0 {found}"));
}
