//! Nodes, and how the TPU hosts among them are wired.

use std::ops::Add;

use serde::{Deserialize, Serialize};
use strum::Display;

use super::{
    Labels, Name, Shape, SliceId, Taint, Time, Topology,
    names::{autoscaler, gke},
};

/// A node. Those without TPUs are kept only because pod affinity can refer to them.
#[derive(Clone, Debug, PartialEq)]
pub struct Host {
    pub name: Name,
    pub labels: Labels,
    /// The taints that keep pods away.
    pub taints: Vec<Taint>,
    pub chips: u32,
    pub supply: Supply,
    /// The usable devices in its ResourceSlices, by driver.
    pub devices: Vec<(Name, u32)>,
    pub allocatable: Resources,
    pub outage: Option<Outage>,
    pub created: Time,
    /// When it last turned Ready, unless that was its first boot.
    pub recovered: Option<Time>,
    pub maintenance: Option<Maintenance>,
    pub termination_taint: Option<TerminationTaint>,
    /// Our record of when that taint appeared. It can outlast the taint by a moment.
    pub tainted_at: Option<Time>,
    /// When an operator wants it empty.
    pub drain_by: Option<Time>,
    /// The key of a label or annotation whose time can't be read.
    pub unreadable: Option<&'static str>,
    /// Whether the autoscaler will remove it if it stays empty.
    pub is_unneeded: bool,
    pub protection: Protection,
    /// When the cloud takes the host away.
    pub ends: Option<Time>,
    /// Our record of the workload that its slice is kept for.
    pub kept_for: Option<Name>,
    /// Our copy of the reservations, which one node carries.
    pub reservations: Option<Name>,
    /// Our record of the queues' recent use, which one node carries.
    pub recent_use: Option<Name>,
    /// Absent on a node without TPUs, and on one whose labels make no sense.
    pub wiring: Option<Wiring>,
    /// Where only ResourceSlices can tell its chips: its wiring, had it one chip.
    pub unsized_wiring: Option<Box<Wiring>>,
}

/// What hands out a host's chips.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Supply {
    /// The device plugin, as `google.com/tpu`.
    Plugin,
    /// The DRA driver, through resource claims.
    Driver,
    None,
}

/// Why a host can take no pod at all.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, Display)]
pub enum Outage {
    #[strum(to_string = "is not Ready")]
    NotReady,
    #[strum(to_string = "is cordoned")]
    Cordoned,
    #[strum(to_string = "has chips that are not allocatable")]
    ChipsDown,
}

/// Who keeps the autoscaler from removing a host.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Protection {
    Others,
    Ours,
    None,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Maintenance {
    Scheduled(Time),
    Begun,
}

/// GKE's warning that it is about to stop a host's pods. It may be one that GKE has left behind.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TerminationTaint {
    /// Few taints say when they were added.
    pub added: Option<Time>,
    /// Whether the host also has the label of maintenance that is under way.
    pub is_confirmed: bool,
}

/// What a host's labels say about its interconnect.
#[derive(Clone, Debug, PartialEq)]
pub struct Wiring {
    pub accelerator: Name,
    /// The slice that the host is wired into. An idle dynamic host has none.
    pub slice: Option<(Topology, SliceId)>,
    /// The labelled groups that the host belongs to, smallest first.
    pub partitions: Vec<PartitionLabel>,
    /// Whether the host has no interconnect until a Slice object joins it to others.
    pub dynamic: bool,
    /// The reservation and block, on a dynamic host that has all that GKE needs to join it.
    pub block: Option<Name>,
}

/// A labelled group of hosts.
#[derive(Clone, Debug, PartialEq)]
pub struct PartitionLabel {
    pub topology: Topology,
    /// A [`SliceId::SubSlice`] in a static pool, a [`SliceId::Partition`] on dynamic hosts.
    pub id: SliceId,
    pub health: Health,
}

/// The state of an interconnect, best first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Health {
    Healthy,
    Degraded,
    Unusable,
}

impl Host {
    /// Whether a gang that has left by this time, if by any, is out of the way of its drain.
    pub fn is_open_until(&self, leaves_at: Option<Time>) -> bool {
        self.drain_by.is_none_or(|due| leaves_at.is_some_and(|it| it <= due))
    }

    /// The command that removes its termination taint.
    pub fn untaint_command(&self) -> String {
        format!("kubectl taint nodes {} {}-", self.name, gke::IMPENDING_TERMINATION)
    }

    /// Whether it is up, and an operator or the autoscaler is emptying it now. No tenant can do that.
    pub fn is_being_emptied(&self) -> bool {
        self.outage == Some(Outage::Cordoned)
            || (self.outage != Some(Outage::NotReady)
                && self.taints.iter().any(|taint| taint.key == autoscaler::BEING_DELETED))
    }

    /// The labelled groups that the host belongs to, smallest first.
    pub fn partitions(&self) -> &[PartitionLabel] {
        self.wiring.as_ref().map_or(&[], |wiring| &wiring.partitions)
    }

    pub fn block(&self) -> Option<&Name> {
        self.wiring.as_ref()?.block.as_ref()
    }

    /// The partition that a slice of this topology would use the host in.
    pub fn partition(&self, topology: Topology) -> Option<&PartitionLabel> {
        self.partitions().iter().find(|partition| partition.topology == topology.unit())
    }

    /// The shape of a slice of this topology that is made of hosts like this one.
    pub fn shape(&self, topology: Topology) -> Option<Shape> {
        Shape::new(self.wiring.as_ref()?.accelerator.clone(), topology, self.chips)
    }

    /// Every slice and partition that the host is part of.
    pub fn memberships(&self) -> impl Iterator<Item = (Shape, &SliceId)> {
        let whole = self.wiring.iter().flat_map(|wiring| &wiring.slice);
        let whole = whole.map(|(topology, id)| (*topology, id));
        let parts = self.partitions().iter().map(|partition| (partition.topology, &partition.id));
        whole.chain(parts).filter_map(|(topology, id)| Some((self.shape(topology)?, id)))
    }
}

/// Amounts of the ordinary resources, in thousandths.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Resources {
    pub cpu: u64,
    pub memory: u64,
    pub storage: u64,
    pub pods: u64,
}

/// One of the ordinary resources.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, Display)]
pub enum Resource {
    #[strum(to_string = "CPU")]
    Cpu,
    #[strum(to_string = "ephemeral storage")]
    Storage,
    #[strum(to_string = "memory")]
    Memory,
    #[strum(to_string = "room for pods")]
    Pods,
}

impl Resources {
    /// The first resource of this request that doesn't fit in `allocatable` beside `used`.
    pub fn shortage(self, used: Self, allocatable: Self) -> Option<Resource> {
        let total = self + used;
        [
            (Resource::Cpu, self.cpu, total.cpu > allocatable.cpu),
            (Resource::Memory, self.memory, total.memory > allocatable.memory),
            (Resource::Storage, self.storage, total.storage > allocatable.storage),
            (Resource::Pods, self.pods, total.pods > allocatable.pods),
        ]
        .into_iter()
        .find_map(|(name, requested, over)| (requested > 0 && over).then_some(name))
    }
}

impl Add for Resources {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            cpu: self.cpu.saturating_add(other.cpu),
            memory: self.memory.saturating_add(other.memory),
            storage: self.storage.saturating_add(other.storage),
            pods: self.pods.saturating_add(other.pods),
        }
    }
}
