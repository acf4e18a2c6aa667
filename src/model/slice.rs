//! Shapes, the names of slices, and GKE's Slice objects.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::{Name, Time, Topology};

/// Accelerator, topology and chips per host. Together they fix the number of hosts.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Shape {
    pub accelerator: Name,
    pub topology: Topology,
    pub chips_per_host: u32,
}

impl Shape {
    /// The shape, unless hosts of this size don't divide the topology.
    pub fn new(accelerator: Name, topology: Topology, chips_per_host: u32) -> Option<Self> {
        topology.hosts(chips_per_host).map(|_| Self { accelerator, topology, chips_per_host })
    }

    /// The hosts in a slice of this shape.
    pub fn hosts(&self) -> usize {
        (self.topology.chips() / self.chips_per_host) as usize
    }

    /// The shape of the partitions that a dynamic slice of this shape is formed from.
    #[must_use]
    pub fn unit(&self) -> Self {
        Self { topology: self.topology.unit(), ..self.clone() }
    }
}

/// As much of a shape as a pod or a reservation states.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct StatedShape {
    pub accelerator: Option<Name>,
    pub topology: Option<Topology>,
    pub chips_per_host: Option<u32>,
}

impl StatedShape {
    /// Whether `shape` agrees with everything that is stated.
    pub fn admits(&self, shape: &Shape) -> bool {
        self.accelerator.as_ref().is_none_or(|stated| *stated == shape.accelerator)
            && self.topology.is_none_or(|stated| stated == shape.topology)
            && self.chips_per_host.is_none_or(|stated| stated == shape.chips_per_host)
    }

    /// The hosts in a slice, if enough is stated to tell.
    pub fn hosts(&self) -> Option<usize> {
        Some(self.topology?.hosts(self.chips_per_host?)? as usize)
    }

    /// The chips of each host for a gang of `pods`, where neither the gang nor the fleet tells. On
    /// GKE, hosts that share a slice have four, and a host that is a slice has up to eight.
    pub fn likely_host_size(&self, pods: usize) -> u32 {
        match self.topology.map(Topology::chips) {
            Some(chips @ ..4) => chips,
            Some(8) if pods == 1 => 8,
            _ => 4,
        }
    }
}

impl From<&Shape> for StatedShape {
    fn from(shape: &Shape) -> Self {
        Self {
            accelerator: Some(shape.accelerator.clone()),
            topology: Some(shape.topology),
            chips_per_host: Some(shape.chips_per_host),
        }
    }
}

/// Names a group of hosts among those of one shape. Its serialized form is stored on pods.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum SliceId {
    /// A host that is a slice by itself.
    Host(Name),
    /// A multi-host node pool.
    Pool(Name),
    /// A labelled part of a pool, as `pool/id`.
    SubSlice(Name),
    /// A dynamic slice, by the name of its Slice object.
    Dynamic(Name),
    /// Dynamic hosts that could be wired together, by their partition id.
    Partition(Name),
}

impl SliceId {
    /// The name, whatever the kind.
    pub fn name(&self) -> &Name {
        let (Self::Host(name)
        | Self::Pool(name)
        | Self::SubSlice(name)
        | Self::Dynamic(name)
        | Self::Partition(name)) = self;
        name
    }
}

impl fmt::Display for SliceId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let kind = match self {
            Self::Host(_) => "host",
            Self::Pool(_) => "node pool",
            Self::SubSlice(_) => "sub-slice",
            Self::Dynamic(_) => "Slice",
            Self::Partition(_) => "partition",
        };
        write!(f, "{kind} {}", self.name())
    }
}

/// A Slice object: a request to GKE to wire partitions together, and how far that has come.
#[derive(Clone, Debug, PartialEq)]
pub struct DynamicSlice {
    pub name: Name,
    /// Empty until the API server has the object.
    pub uid: Name,
    pub accelerator: Name,
    pub topology: Topology,
    pub partitions: Vec<Name>,
    pub state: SliceState,
    pub creator: Creator,
    pub created: Time,
}

/// Where a Slice is in its life.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SliceState {
    /// Not Ready, for a reason that may pass. Reasons that we don't know count as this.
    Unready,
    Active,
    Degraded,
    /// It will never be Ready again.
    Failed,
    Deleting,
}

impl SliceState {
    /// Whether pods can run on the Slice.
    pub fn is_ready(self) -> bool {
        matches!(self, Self::Active | Self::Degraded)
    }
}

/// Who formed a Slice.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Creator {
    /// We did, for the gang with this key.
    Us(Name),
    /// A person or a tool did, for any pod that fits.
    Anyone,
    /// Another controller did, for one workload of its own, in this namespace if it says so.
    Workload(Option<Name>),
}
