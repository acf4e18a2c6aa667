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
    model::{Change, WorkloadKind},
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
    need: Need,
    follow: fn(&'static Self, Client, Option<String>) -> BoxStream<'static, Update>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Need {
    Always,
    /// A custom resource, which a cluster may lack or gain later.
    IfServed,
    /// Another project's, which placement can also do without the right to read.
    IfAllowed,
}

/// Why placement goes on without a kind.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Absence {
    NotServed,
    Forbidden,
}

/// What a stream reports.
#[derive(Debug)]
pub enum Update {
    Changed(Change),
    /// The changes so far make a complete and current picture.
    Synced,
    /// The kind is done without. This is said once, though the stream keeps trying.
    Absent(Absence),
    /// The picture can't be trusted until the next `Synced`.
    Lost(Box<watcher::Error>),
}

const fn kind<T: Indexed>(
    group: &'static str,
    version: &'static str,
    plural: &'static str,
) -> Kind {
    Kind { group, version, plural, need: Need::Always, follow: follow::<T> }
}

pub(super) const SLICES: Kind =
    Kind { need: Need::IfServed, ..kind::<wire::Slice>("accelerator.gke.io", "v1beta1", "slices") };
pub(super) const RESERVATIONS: Kind = Kind {
    need: Need::IfServed,
    ..kind::<index::TpuReservation>("slicekeeper.io", "v1alpha1", "tpureservations")
};

const JOBS: Kind = kind::<wire::Workload>("batch", "v1", "jobs");
const JOB_SETS: Kind = Kind {
    need: Need::IfAllowed,
    ..kind::<wire::JobSet>("jobset.x-k8s.io", "v1alpha2", "jobsets")
};
const LEADER_WORKER_SETS: Kind = Kind {
    need: Need::IfAllowed,
    ..kind::<wire::LeaderWorkerSet>("leaderworkerset.x-k8s.io", "v1", "leaderworkersets")
};
const KUEUE_WORKLOADS: Kind = Kind {
    need: Need::IfAllowed,
    ..kind::<wire::KueueWorkload>("kueue.x-k8s.io", "v1beta2", "workloads")
};

/// Everything that placement follows.
pub static KINDS: [Kind; 14] = [
    kind::<wire::Node>("", "v1", "nodes"),
    kind::<wire::Pod>("", "v1", "pods"),
    kind::<wire::Namespace>("", "v1", "namespaces"),
    kind::<wire::PersistentVolumeClaim>("", "v1", "persistentvolumeclaims"),
    kind::<wire::PersistentVolume>("", "v1", "persistentvolumes"),
    JOBS,
    kind::<wire::Workload>("apps", "v1", "statefulsets"),
    kind::<wire::Workload>("apps", "v1", "replicasets"),
    kind::<wire::Budget>("policy", "v1", "poddisruptionbudgets"),
    SLICES,
    RESERVATIONS,
    JOB_SETS,
    LEADER_WORKER_SETS,
    KUEUE_WORKLOADS,
];

impl Kind {
    pub fn of(workload: WorkloadKind) -> &'static Self {
        match workload {
            WorkloadKind::Job => &JOBS,
            WorkloadKind::JobSet => &JOB_SETS,
            WorkloadKind::LeaderWorkerSet => &LEADER_WORKER_SETS,
        }
    }

    /// Whether placement goes on without the right to read it.
    pub(super) fn may_be_forbidden(&self) -> bool {
        self.need == Need::IfAllowed
    }

    pub(super) fn api_version(&self) -> String {
        format!("{}/{}", self.group, self.version)
    }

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
    let state = Follower {
        kind,
        api,
        events: None,
        known: Known::default(),
        delay: Duration::ZERO,
        absence: None,
    };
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
    /// What was last reported, until a watch works.
    absence: Option<Absence>,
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
            Some(Ok(Event::InitApply(seen))) => {
                vec![Update::Changed(self.known.apply(seen.object))]
            }
            Some(Ok(Event::Apply(seen))) => {
                self.absence = None;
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
                self.failed(error)
            }
            None => {
                self.events = None;
                Vec::new()
            }
        }
    }

    fn failed(&mut self, error: watcher::Error) -> Vec<Update> {
        use watcher::Error::{InitialListFailed, WatchError, WatchStartFailed};

        let (code, is_list) = match &error {
            InitialListFailed(kube::Error::Api(status)) => (status.code, true),
            WatchStartFailed(kube::Error::Api(status)) | WatchError(status) => (status.code, false),
            _ => return vec![Update::Lost(error.into())],
        };
        let absence = match code {
            404 if is_list && self.kind.need != Need::Always => Absence::NotServed,
            403 if self.kind.may_be_forbidden() => Absence::Forbidden,
            _ => return vec![Update::Lost(error.into())],
        };
        let is_news = self.absence.replace(absence) != Some(absence);
        let mut updates = Vec::from_iter(is_news.then_some(Update::Absent(absence)));
        if is_list {
            updates.extend(self.kind.synced(self.known.end_list::<T>(), false));
        } else {
            // It may list but not watch, so its lists are all that there is.
            self.delay = LONGEST_RETRY;
        }
        updates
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
