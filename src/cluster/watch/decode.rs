//! Decodes lists and watch events so that one unreadable object harms only itself.
//!
//! A custom resource's schema may let in what our types refuse, such as a negative deadline in a
//! Kueue Workload. If that failed the list, one tenant's slip would stop preemption for everybody.

use kube::{
    api::{ObjectList, WatchEvent},
    core::ListMeta,
};
use serde::Deserialize;
use serde_json::value::RawValue;
use tracing::warn;

use crate::translate::index::Indexed;

pub(super) enum Item<T> {
    Whole(T),
    /// It has only its metadata.
    Unreadable(T),
}

/// One page of a list. Only a page that fails as a whole is parsed a second time, object by object.
pub(super) fn page<T: Indexed>(json: &[u8]) -> serde_json::Result<(ListMeta, Vec<Item<T>>)> {
    #[derive(Deserialize)]
    struct Page<'a> {
        metadata: ListMeta,
        #[serde(borrow)]
        items: Vec<&'a RawValue>,
    }
    if let Ok(ObjectList::<T> { metadata, items, .. }) = serde_json::from_slice(json) {
        return Ok((metadata, items.into_iter().map(Item::Whole).collect()));
    }
    let Page { metadata, items } = serde_json::from_slice(json)?;
    Ok((metadata, items.into_iter().filter_map(|raw| item(raw).ok()).collect()))
}

pub(super) fn event<T: Indexed>(line: &str) -> serde_json::Result<WatchEvent<Item<T>>> {
    match serde_json::from_str::<WatchEvent<T>>(line) {
        Ok(event) => map(event, |object| Ok(Item::Whole(object))),
        Err(_) => map(serde_json::from_str(line)?, |raw: Box<RawValue>| item(&raw)),
    }
}

fn map<A, B>(
    event: WatchEvent<A>,
    read: impl Fn(A) -> serde_json::Result<B>,
) -> serde_json::Result<WatchEvent<B>> {
    Ok(match event {
        WatchEvent::Added(object) => WatchEvent::Added(read(object)?),
        WatchEvent::Modified(object) => WatchEvent::Modified(read(object)?),
        WatchEvent::Deleted(object) => WatchEvent::Deleted(read(object)?),
        WatchEvent::Bookmark(bookmark) => WatchEvent::Bookmark(bookmark),
        WatchEvent::Error(status) => WatchEvent::Error(status),
    })
}

fn item<T: Indexed>(raw: &RawValue) -> serde_json::Result<Item<T>> {
    #[derive(Deserialize)]
    struct Identified<'a> {
        #[serde(borrow)]
        metadata: &'a RawValue,
    }
    serde_json::from_str(raw.get()).map(Item::Whole).or_else(|error| {
        let Identified { metadata } = serde_json::from_str(raw.get())?;
        let object: T = serde_json::from_str(&format!(r#"{{"metadata":{metadata}}}"#))?;
        let (namespace, name) = (&object.metadata().namespace, &object.metadata().name);
        warn!(namespace, name, %error, "cannot read this object; keeping what was last known of it");
        Ok(Item::Unreadable(object))
    })
}
