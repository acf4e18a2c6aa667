//! Follows each kind of object as a stream of changes.

use std::{borrow::Cow, time::Duration};

use futures_util::{
    StreamExt,
    stream::{self, BoxStream},
};
use kube::{
    Api, Client, Resource,
    api::ObjectMeta,
    core::DynamicResourceScope,
    runtime::watcher::{self, Event},
};
use serde::{Deserialize, Deserializer};
use tokio::time::sleep;

use crate::{
    model::Change,
    translate::{
        index::{self, Indexed, Known},
        wire,
    },
};

/// A page is held whole while it is parsed, and a Node can take 20 KiB.
const PAGE: u32 = 250;
/// A connection that dies silently is noticed after this many seconds.
const WATCH_SECONDS: u32 = 60;
const FIRST_RETRY: Duration = Duration::from_millis(250);
const LONGEST_RETRY: Duration = Duration::from_secs(4);

/// One kind of object that placement follows.
pub struct Kind {
    pub group: &'static str,
    pub version: &'static str,
    pub plural: &'static str,
    /// Whether it is a custom resource, which a cluster may lack or gain later.
    optional: bool,
    follow: fn(&'static Self, Client, Option<String>) -> BoxStream<'static, Update>,
}

/// What a stream reports.
#[derive(Debug)]
pub enum Update {
    Changed(Change),
    /// The changes so far make a complete and current picture.
    Synced,
    /// The picture can't be trusted until the next `Synced`.
    Lost(Box<watcher::Error>),
}

const fn kind<T: Indexed>(
    group: &'static str,
    version: &'static str,
    plural: &'static str,
) -> Kind {
    Kind { group, version, plural, optional: false, follow: follow::<T> }
}

pub(super) const SLICES: Kind =
    Kind { optional: true, ..kind::<wire::Slice>("accelerator.gke.io", "v1beta1", "slices") };
pub(super) const RESERVATIONS: Kind = Kind {
    optional: true,
    ..kind::<index::TpuReservation>("slicekeeper.io", "v1alpha1", "tpureservations")
};

/// Everything that placement follows.
pub static KINDS: [Kind; 11] = [
    kind::<wire::Node>("", "v1", "nodes"),
    kind::<wire::Pod>("", "v1", "pods"),
    kind::<wire::Namespace>("", "v1", "namespaces"),
    kind::<wire::PersistentVolumeClaim>("", "v1", "persistentvolumeclaims"),
    kind::<wire::PersistentVolume>("", "v1", "persistentvolumes"),
    kind::<wire::Workload>("batch", "v1", "jobs"),
    kind::<wire::Workload>("apps", "v1", "statefulsets"),
    kind::<wire::Workload>("apps", "v1", "replicasets"),
    kind::<wire::Budget>("policy", "v1", "poddisruptionbudgets"),
    SLICES,
    RESERVATIONS,
];

impl Kind {
    /// Lists, then watches for ever, in one namespace or in all. After any error it lists again.
    pub fn follow(
        &'static self,
        client: Client,
        namespace: Option<String>,
    ) -> BoxStream<'static, Update> {
        (self.follow)(self, client, namespace)
    }

    /// The path of the whole collection.
    pub(super) fn path(&self) -> String {
        format!("/apis/{}/{}/{}", self.group, self.version, self.plural)
    }

    /// The end of a list, which also tells whether the cluster serves Slices.
    fn synced(&self, gone: Vec<Change>, is_served: bool) -> Vec<Update> {
        let served = (self.plural == SLICES.plural).then_some(Change::SliceApi(is_served));
        gone.into_iter().chain(served).map(Update::Changed).chain([Update::Synced]).collect()
    }
}

fn follow<T: Indexed>(
    kind: &'static Kind,
    client: Client,
    namespace: Option<String>,
) -> BoxStream<'static, Update> {
    let api: Api<Watched<T>> = match namespace {
        Some(namespace) => Api::namespaced_with(client, &namespace, &kind),
        None => Api::all_with(client, &kind),
    };
    let state =
        Follower { kind, api, events: None, known: Known::default(), delay: Duration::ZERO };
    let batches = stream::unfold(state, |mut state| async {
        Some((stream::iter(state.next().await), state))
    });
    batches.flatten().boxed()
}

struct Follower<T: Indexed> {
    kind: &'static Kind,
    api: Api<Watched<T>>,
    events: Option<BoxStream<'static, watcher::Result<Event<Watched<T>>>>>,
    known: Known,
    delay: Duration,
}

impl<T: Indexed> Follower<T> {
    async fn next(&mut self) -> Vec<Update> {
        if self.events.is_none() && !self.delay.is_zero() {
            sleep(self.delay).await;
        }
        let events = self.events.get_or_insert_with(|| {
            let config = watcher::Config::default().page_size(PAGE).timeout(WATCH_SECONDS);
            watcher::watcher(self.api.clone(), config).boxed()
        });
        match events.next().await {
            Some(Ok(Event::Init)) => {
                self.known.begin_list();
                Vec::new()
            }
            Some(Ok(Event::InitApply(seen) | Event::Apply(seen))) => {
                vec![Update::Changed(self.known.apply(seen.object))]
            }
            Some(Ok(Event::Delete(seen))) => vec![Update::Changed(self.known.delete(&seen.object))],
            Some(Ok(Event::InitDone)) => {
                self.delay = Duration::ZERO;
                self.kind.synced(self.known.end_list::<T>(), true)
            }
            // The watcher would resume by itself, but would not say when it had caught up.
            Some(Err(error)) => {
                self.events = None;
                self.delay = (self.delay * 2).clamp(FIRST_RETRY, LONGEST_RETRY);
                match &error {
                    watcher::Error::InitialListFailed(kube::Error::Api(status))
                        if self.kind.optional && status.code == 404 =>
                    {
                        self.kind.synced(self.known.end_list::<T>(), false)
                    }
                    _ => vec![Update::Lost(error.into())],
                }
            }
            None => {
                self.events = None;
                Vec::new()
            }
        }
    }
}

/// Lets kube's watcher carry one of our narrow types. All that it reads is the resource version.
#[derive(Clone, Debug)]
struct Watched<T> {
    meta: ObjectMeta,
    object: T,
}

impl<'de, T: Indexed> Deserialize<'de> for Watched<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let object = T::deserialize(deserializer)?;
        let resource_version = Some(object.metadata().resource_version.clone());
        Ok(Self { meta: ObjectMeta { resource_version, ..ObjectMeta::default() }, object })
    }
}

impl<T> Resource for Watched<T> {
    type DynamicType = &'static Kind;
    type Scope = DynamicResourceScope;

    fn kind<'a>(kind: &'a &'static Kind) -> Cow<'a, str> {
        kind.plural.into()
    }

    fn group<'a>(kind: &'a &'static Kind) -> Cow<'a, str> {
        kind.group.into()
    }

    fn version<'a>(kind: &'a &'static Kind) -> Cow<'a, str> {
        kind.version.into()
    }

    fn plural<'a>(kind: &'a &'static Kind) -> Cow<'a, str> {
        kind.plural.into()
    }

    fn meta(&self) -> &ObjectMeta {
        &self.meta
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.meta
    }
}
