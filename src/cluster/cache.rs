//! Lists the cluster with a caller's own rights, and notes what those hide.

use std::{collections::HashMap, time::Duration};

use futures_util::{
    StreamExt,
    future::try_join_all,
    stream::{BoxStream, SelectAll},
};
use kube::{Client, runtime::watcher};
use tokio::time::timeout;

use super::{Absence, KINDS, Kind, Update};
use crate::model::{Change, Name};

/// How long the API server may take over one page of a list.
pub(super) const TIMEOUT: Duration = Duration::from_secs(30);
const CLUSTER_SCOPED: [&str; 5] =
    ["nodes", "namespaces", "persistentvolumes", "slices", "tpureservations"];

/// A kind that the caller may not list everywhere.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Hidden {
    pub resource: &'static str,
    /// The namespace in which it could be listed after all.
    pub visible_in: Option<String>,
}

#[derive(Debug, thiserror::Error)]
pub enum FetchError {
    #[error(transparent)]
    Request(Box<kube::Error>),
    #[error("the API server did not list {0} within {TIMEOUT:?}; check `kubectl cluster-info`")]
    Timeout(&'static str),
    #[error(transparent)]
    Watch(Box<watcher::Error>),
}

impl From<Box<watcher::Error>> for FetchError {
    fn from(error: Box<watcher::Error>) -> Self {
        match *error {
            watcher::Error::InitialListFailed(error)
            | watcher::Error::WatchStartFailed(error)
            | watcher::Error::WatchFailed(error) => Self::Request(error.into()),
            _ => Self::Watch(error),
        }
    }
}

impl FetchError {
    fn is_forbidden(&self) -> bool {
        let Self::Request(error) = self else { return false };
        matches!(&**error, kube::Error::Api(status) if status.code == 403)
    }
}

type Updates = BoxStream<'static, (&'static str, Update)>;

/// The latest state of every object that the caller can see.
#[derive(Default)]
pub struct Cache {
    objects: HashMap<(&'static str, Option<Name>), Change>,
    pub hidden: Vec<Hidden>,
    /// They watch only once they are polled again.
    streams: SelectAll<Updates>,
    /// The kinds whose watch has broken, and why.
    lost: HashMap<&'static str, FetchError>,
}

impl Cache {
    /// Lists every kind: everywhere, or else in `namespace`, or else not at all.
    pub async fn load(client: &Client, namespace: &str) -> Result<Self, FetchError> {
        let lists = KINDS.iter().map(async |kind| {
            // Most clusters lack such a kind, and a refusal doesn't tell whether this one has it.
            let hidden = |visible_in| {
                (!kind.may_be_forbidden()).then_some(Hidden { resource: kind.plural, visible_in })
            };
            if let Some(list) = list(kind, client, None).await? {
                return Ok::<_, FetchError>((Some(list), None));
            }
            if CLUSTER_SCOPED.contains(&kind.plural) {
                return Ok((None, hidden(None)));
            }
            let list = list(kind, client, Some(namespace)).await?;
            let visible_in = list.as_ref().map(|_| namespace.to_owned());
            Ok((list, hidden(visible_in)))
        });
        let mut cache = Self::default();
        for (kind, (list, hidden)) in KINDS.iter().zip(try_join_all(lists).await?) {
            cache.hidden.extend(hidden);
            if let Some((changes, stream)) = list {
                for change in changes {
                    cache.record(kind.plural, change);
                }
                cache.streams.push(stream);
            }
        }
        Ok(cache)
    }

    /// Changes that bring an empty planner to this state.
    pub fn changes(&self) -> impl Iterator<Item = Change> {
        // Pods come last, so that none is enrolled twice for its namespace's sake.
        let is_pod = |change: &&Change| matches!(change, Change::Pod(..));
        let others = self.objects.values().filter(move |change| !is_pod(change));
        others.chain(self.objects.values().filter(is_pod)).cloned()
    }

    /// Whether nothing at all can be seen of a kind.
    pub fn cannot_list(&self, resource: &str) -> bool {
        self.hidden.iter().any(|hidden| hidden.resource == resource && hidden.visible_in.is_none())
    }

    /// Whether every node and pod can be seen, without which no host can be called free.
    pub fn shows_all_hosts(&self) -> bool {
        !self.hidden.iter().any(|hidden| matches!(hidden.resource, "nodes" | "pods"))
    }

    /// Why the picture is out of date, while it is.
    pub fn outage(&self) -> Option<&FetchError> {
        self.lost.iter().min_by_key(|(kind, _)| **kind).map(|(_, error)| error)
    }

    /// Keeps up with the cluster until it is cancelled, or the caller may not watch.
    pub async fn follow(&mut self) -> FetchError {
        while let Some((kind, update)) = self.streams.next().await {
            match update {
                Update::Changed(change) => self.record(kind, change),
                Update::Synced => drop(self.lost.remove(kind)),
                Update::Absent(_) => {}
                Update::Lost(error) => match FetchError::from(error) {
                    error if error.is_forbidden() => return error,
                    error => drop(self.lost.insert(kind, error)),
                },
            }
        }
        std::future::pending().await
    }

    fn record(&mut self, kind: &'static str, change: Change) {
        let (key, exists) = match &change {
            Change::Host(key, object) => (Some(key), object.is_some()),
            Change::Pod(key, object) => (Some(key), object.is_some()),
            Change::Owner(key, object) => (Some(key), object.is_some()),
            Change::Admission(key, object) => (Some(key), object.is_some()),
            Change::Slice(key, object) => (Some(key), object.is_some()),
            Change::Budget(key, object) => (Some(key), object.is_some()),
            Change::Reservation(key, object) => (Some(key), object.is_some()),
            Change::Namespace(key, object) => (Some(key), object.is_some()),
            Change::VolumeClaim(key, object) => (Some(key), object.is_some()),
            Change::Volume(key, object) => (Some(key), object.is_some()),
            Change::SliceApi(holds) | Change::Blind(_, holds) => (None, *holds),
        };
        let key = (kind, key.cloned());
        if exists {
            self.objects.insert(key, change);
        } else {
            self.objects.remove(&key);
        }
    }
}

/// One kind's objects and the stream that would follow them, unless listing them is forbidden.
async fn list(
    kind: &'static Kind,
    client: &Client,
    namespace: Option<&str>,
) -> Result<Option<(Vec<Change>, Updates)>, FetchError> {
    let mut stream = kind.follow(client.clone(), namespace.map(str::to_owned));
    let mut changes = Vec::new();
    loop {
        let update = timeout(TIMEOUT, stream.next()).await;
        match update.map_err(|_| FetchError::Timeout(kind.plural))? {
            Some(Update::Changed(change)) => changes.push(change),
            Some(Update::Absent(Absence::Forbidden)) => return Ok(None),
            Some(Update::Absent(Absence::NotServed)) => {}
            Some(Update::Lost(error)) => {
                let error = FetchError::from(error);
                return if error.is_forbidden() { Ok(None) } else { Err(error) };
            }
            Some(Update::Synced) | None => {
                return Ok(Some((changes, stream.map(|update| (kind.plural, update)).boxed())));
            }
        }
    }
}
