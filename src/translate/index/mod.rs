//! Turns watched objects into changes to the inventory.

mod device;
mod job_set;
mod node;
mod outcome;
mod owner;
mod resource_quota;

use std::{collections::HashSet, error::Error};

use serde::de::DeserializeOwned;
use serde_json::value::RawValue;
use tracing::warn;

pub use self::{device::device_requests, node::wiring_fault};
use crate::{
    model::{
        Budget, Change, Creator, DynamicSlice, Labels, Name, NodeTerm, Outcome, QuantityError,
        Requirement, Reservation, SliceState, StatedShape, Time, names::ours,
    },
    translate::{
        provisioning, queue,
        reservation::{TpuReservationSpec, TpuReservationStatus},
        wire::{self, Metadata},
        workload,
    },
};

/// An object that placement follows.
pub trait Indexed: DeserializeOwned + Clone + std::fmt::Debug + Send + 'static {
    /// A selector for the labels of those that matter.
    const LABELS: Option<&str> = None;

    fn metadata(&self) -> &Metadata;

    /// What the inventory files it under.
    fn key(&self) -> Name;

    /// The change that gives `key` this state, or removes it.
    fn change(key: Name, object: Option<Self>) -> Change;

    /// How it has ended, if it has and the record of runs needs to know.
    fn outcome(&self, _exists: bool) -> Option<Outcome> {
        None
    }

    /// The change that records this object.
    fn applied(self) -> Change {
        Self::change(self.key(), Some(self))
    }

    /// The change that removes this object.
    fn deleted(&self) -> Change {
        Self::change(self.key(), None)
    }
}

/// The keys that a watch has reported. A relist tells what exists, and this tells what has gone.
#[derive(Debug, Default)]
pub struct Known {
    keys: HashSet<Name>,
    /// During a relist, the keys that it has not shown yet.
    unconfirmed: HashSet<Name>,
}

impl Known {
    pub fn begin_list(&mut self) {
        self.unconfirmed.extend(self.keys.drain());
    }

    pub fn apply<T: Indexed>(&mut self, object: T) -> Change {
        // The inventory keeps the key that it first got, so a second copy would stay too.
        let key = object.key();
        let key =
            self.unconfirmed.take(&key).or_else(|| self.keys.get(&key).cloned()).unwrap_or(key);
        let change = T::change(key.clone(), Some(object));
        // A cluster may have any number of Jobs that are finished or ask for no chips.
        if matches!(
            change,
            Change::Owner(_, None)
                | Change::Admission(_, None)
                | Change::Link(_, None)
                | Change::Top(_, None)
        ) {
            self.keys.remove(&key);
        } else {
            self.keys.insert(key);
        }
        change
    }

    /// Notes that an object still exists, and changes nothing of it.
    pub fn keep<T: Indexed>(&mut self, object: &T) {
        self.keys.extend(self.unconfirmed.take(&object.key()));
    }

    pub fn delete<T: Indexed>(&mut self, object: &T) -> Change {
        self.keys.remove(&object.key());
        object.deleted()
    }

    /// Removes what the list did not show.
    pub fn end_list<T: Indexed>(&mut self) -> Vec<Change> {
        let mut gone: Vec<_> = std::mem::take(&mut self.unconfirmed).into_iter().collect();
        gone.sort();
        gone.into_iter().map(|key| T::change(key, None)).collect()
    }
}

macro_rules! indexed {
    ($kind:ty, $key:expr, $change:path, $read:expr $(, $outcome:expr)?) => {
        impl Indexed for $kind {
            fn metadata(&self) -> &Metadata {
                &self.metadata
            }

            fn key(&self) -> Name {
                $key(&self.metadata)
            }

            fn change(key: Name, object: Option<Self>) -> Change {
                $change(key, object.and_then($read))
            }

            $(fn outcome(&self, exists: bool) -> Option<Outcome> {
                $outcome(self, exists)
            })?
        }
    };
}

/// Decoded late, because one object that a watch can't decode would stop all placement.
pub type TpuReservation = wire::Object<Box<RawValue>, Box<RawValue>>;

indexed!(wire::Node, name, Change::Host, |node| Some(Box::new(node::read(node))));
indexed!(wire::Pod, workload::key, pod, Some, outcome::of_pod);
indexed!(
    wire::Workload,
    workload::key,
    Change::Owner,
    |it| owner::built_in(&it),
    outcome::of_built_in
);
indexed!(
    wire::JobSet,
    workload::key,
    Change::Owner,
    |set| job_set::read(&set),
    outcome::of_job_set
);
indexed!(
    wire::LeaderWorkerSet,
    workload::key,
    Change::Owner,
    |set| owner::leader_worker_set(&set),
    outcome::of_leader_worker_set
);
indexed!(wire::TrainJob, workload::key, Change::Owner, |job| owner::train_job(&job));
indexed!(wire::KueueWorkload, workload::key, Change::Admission, |it| owner::admission(&it));
indexed!(wire::Link, workload::key, Change::Link, |it| owner::parent(&it.metadata));
indexed!(wire::Slice, name, Change::Slice, slice);
indexed!(wire::ProvisioningRequest, path, Change::Request, provisioning::read);
indexed!(wire::Budget, path, Change::Budget, budget);
indexed!(wire::ResourceQuota, path, Change::ResourceQuota, resource_quota::read);
indexed!(TpuReservation, name, Change::Reservation, reservation);
indexed!(queue::Watched, name, Change::Queue, |it| queue::read(it).map(Box::new));
indexed!(wire::Namespace, name, Change::Namespace, |namespace| Some(namespace.metadata.labels));
indexed!(wire::PersistentVolumeClaim, path, Change::VolumeClaim, |claim| Some(
    claim.spec.volume_name.unwrap_or_default().into()
));
indexed!(wire::PersistentVolume, name, Change::Volume, volume);
indexed!(wire::ResourceClaim, path, Change::DeviceClaim, |it| Some(device_requests(&it.spec)));
indexed!(wire::ResourceClaimTemplate, path, Change::DeviceTemplate, |it| Some(device_requests(
    &it.spec.spec
)));
indexed!(wire::DeviceClass, name, Change::DeviceClass, |it| Some(device::class(&it.spec)));
indexed!(wire::ResourceSlice, name, Change::DeviceList, |it| Some(device::list(it.spec)));

fn pod(uid: Name, pod: Option<wire::Pod>) -> Change {
    match pod {
        Some(pod) => Change::Pod(uid, workload::read(&pod)),
        None => Change::PodDeleted(uid),
    }
}

fn name(metadata: &Metadata) -> Name {
    metadata.name.as_str().into()
}

fn path(metadata: &Metadata) -> Name {
    format!("{}/{}", metadata.namespace, metadata.name).into()
}

fn slice(wire::Slice { metadata, spec, status }: wire::Slice) -> Option<DynamicSlice> {
    let ready = wire::condition(&status.conditions, "Ready");
    let state = match ready.map(|ready| (ready.status.as_str(), ready.reason.as_str())) {
        _ if metadata.deletion_timestamp.is_some() => SliceState::Deleting,
        Some(("True", "ACTIVE_DEGRADED")) => SliceState::Degraded,
        Some(("True", _)) => SliceState::Active,
        // A Slice that nobody deleted deactivates only after a critical fault.
        Some((_, "FAILED" | "SliceCreationFailed" | "DEACTIVATING")) => SliceState::Failed,
        _ => SliceState::Unready,
    };
    let annotations = &metadata.annotations;
    let controlled = ["accelerator.gke.io/owner-workload-name", "cloud.google.com/managed-by"];
    let creator = if metadata.labels.is_true(ours::MANAGED) {
        Creator::Us(annotations.get(ours::FORMED_FOR).unwrap_or_default().into())
    } else if controlled.iter().any(|key| annotations.get(key).is_some()) {
        Creator::Workload(
            annotations.get("accelerator.gke.io/owner-workload-namespace").map(Into::into),
        )
    } else {
        Creator::Anyone
    };
    Some(DynamicSlice {
        name: name(&metadata),
        uid: workload::key(&metadata),
        accelerator: spec.accelerator.into(),
        topology: spec.topology.parse().ok()?,
        partitions: spec.partition_ids.into_iter().map(Name::from).collect(),
        state,
        creator,
        created: metadata.creation_timestamp.unwrap_or_default(),
    })
}

fn budget(wire::Budget { metadata, spec, status }: wire::Budget) -> Option<Budget> {
    Some(Budget {
        selector: spec.selector?,
        namespace: metadata.namespace.into(),
        name: metadata.name.into(),
        allowed: status.disruptions_allowed,
    })
}

fn reservation(TpuReservation { metadata, spec, status }: TpuReservation) -> Option<Reservation> {
    let created = metadata.creation_timestamp.unwrap_or_default();
    let time = |text: &str| wire::parse_time(text).ok_or(format!("{text:?} is not a time"));
    let ceiling = |amount: wire::Amount| match amount.parse() {
        Ok(quantity) => Ok(quantity.millis()),
        Err(QuantityError::TooLarge) => Ok(u64::MAX),
        Err(fault) => Err(format!("{:?} {fault}", amount.0)),
    };
    let read = || -> Result<_, Box<dyn Error>> {
        let spec: TpuReservationSpec = serde_json::from_str(spec.get())?;
        Ok(Reservation {
            name: name(&metadata),
            created,
            shape: StatedShape {
                accelerator: Some(spec.accelerator.into()),
                topology: Some(spec.topology.parse()?),
                chips_per_host: spec.chips_per_host,
            },
            count: spec.count,
            namespaces: spec.namespaces.into_iter().map(Name::from).collect(),
            start: spec.start.as_deref().map_or(Ok(created), time)?,
            end: spec.end.as_deref().map_or(Ok(Time::NEVER), time)?,
            lends: spec.lend.unwrap_or(false),
            cpu: spec.cpu.map(ceiling).transpose()?,
            memory: spec.memory.map(ceiling).transpose()?,
            reported: serde_json::from_str(status.get()).ok().and_then(TpuReservationStatus::usage),
        })
    };
    read()
        .inspect_err(|fault| warn!(reservation = metadata.name, %fault, "ignoring a reservation"))
        .ok()
}

fn volume(volume: wire::PersistentVolume) -> Option<Vec<NodeTerm>> {
    let required = volume.spec.node_affinity.and_then(|affinity| affinity.required);
    required
        .map(|selector| selector.node_selector_terms)
        .or_else(|| zone_terms(&volume.metadata.labels))
}

/// Older volumes give their zones in a label, joined by `__`.
fn zone_terms(labels: &Labels) -> Option<Vec<NodeTerm>> {
    const ZONE: &str = "topology.kubernetes.io/zone";
    let zones = labels.get(ZONE).or(labels.get("failure-domain.beta.kubernetes.io/zone"))?;
    let values = zones.split("__").map(str::to_owned).collect();
    let rule = Requirement { key: ZONE.to_owned(), operator: "In".to_owned(), values };
    Some(vec![NodeTerm { match_expressions: vec![rule], ..NodeTerm::default() }])
}
