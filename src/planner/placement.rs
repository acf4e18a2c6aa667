//! Placements: the sets of hosts that a gang could be given.

use std::{borrow::Cow, cmp::Ordering, iter, sync::Arc};

use super::Flaw;
use crate::model::{
    Health, Host, Inventory, Listing, Maintenance, Name, Pod, Shape, SliceId, SliceState,
    StatedShape, Topology, Worker, names::gke,
};

/// The most chips that GKE joins into one dynamic slice.
const LARGEST_DYNAMIC_SLICE: u32 = 9_216;

/// A slice that exists, or partitions that could form one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Placement {
    pub(crate) shape: Shape,
    pub(crate) id: SliceId,
    /// The hosts that are present, in order. A broken slice has fewer than its shape needs.
    pub(crate) hosts: Vec<Name>,
    /// The partitions of a dynamic slice.
    pub(crate) partitions: Vec<Name>,
}

impl Placement {
    /// The placement under this name, with the hosts that it has now.
    pub(super) fn find(
        inventory: &Inventory,
        shape: Shape,
        id: SliceId,
        mut partitions: Vec<Name>,
    ) -> Self {
        if let SliceId::Dynamic(name) = &id
            && let Some(slice) = inventory.dynamic().get(name)
        {
            partitions.clone_from(&slice.partitions);
        }
        let hosts = if partitions.is_empty() {
            inventory.members(&shape, &id).cloned().collect()
        } else {
            inventory.footprint(shape.topology, &partitions)
        };
        Self { shape, id, hosts, partitions }
    }

    /// The slice that a placed pod is on.
    pub(super) fn under(inventory: &Inventory, pod: &Worker) -> Option<Self> {
        let (host, topology) = (inventory.host(pod.host()?)?, pod.demand.shape.topology);
        let wiring = host.wiring.as_ref()?;
        let sub_slice = host.partitions().iter().find(|label| Some(label.topology) == topology);
        let (topology, id) = match (sub_slice, &wiring.slice) {
            (Some(label), _) if !wiring.dynamic => (label.topology, label.id.clone()),
            (_, Some(whole)) => whole.clone(),
            // GKE removes the labels before the object.
            (_, None) => {
                let slice = inventory.covering(host).find(|s| s.state == SliceState::Deleting)?;
                (slice.topology, SliceId::Dynamic(slice.name.clone()))
            }
        };
        Some(Self::find(inventory, host.shape(topology)?, id, Vec::new()))
    }

    pub(crate) fn contains(&self, host: &str) -> bool {
        self.hosts.binary_search_by(|candidate| (**candidate).cmp(host)).is_ok()
    }

    /// Whether a pod is bound or pinned to one of its hosts.
    pub(super) fn has(&self, pod: &Pod) -> bool {
        pod.host().is_some_and(|host| self.contains(host))
    }

    /// The name of its Slice object, if it is a dynamic slice.
    pub(crate) fn slice_name(&self) -> Option<&Name> {
        matches!(self.id, SliceId::Dynamic(_)).then(|| self.id.name())
    }

    /// Whether a host has its interconnect: for a dynamic slice, it is Ready and GKE says so there.
    pub(super) fn is_wired(&self, inventory: &Inventory, host: &str) -> bool {
        let Some(name) = self.slice_name() else { return true };
        let wiring = inventory.host(host).and_then(|host| host.wiring.as_ref()?.slice.as_ref());
        let slice = inventory.dynamic().get(name);
        wiring.is_some_and(|(_, id)| *id == self.id)
            && slice.map_or(!inventory.slice_api, |slice| slice.state.is_ready())
    }

    /// Whether one of its hosts has the mark that we write once a gang has been whole there.
    pub(super) fn shows_a_run(&self, inventory: &Inventory) -> bool {
        self.as_partition().present(inventory).any(|host| host.kept_for.is_some())
    }

    /// The pods that take its chips.
    pub(super) fn occupants<'a>(
        &'a self,
        inventory: &'a Inventory,
    ) -> impl Iterator<Item = &'a Arc<Pod>> {
        self.hosts.iter().flat_map(|host| inventory.occupants(host))
    }

    pub(super) fn as_partition(&self) -> Partition<'_> {
        Partition {
            shape: &self.shape,
            id: Cow::Borrowed(&self.id),
            hosts: Hosts::Listed(Cow::Borrowed(&self.hosts)),
            size: self.shape.hosts(),
            occupied: 0,
        }
    }
}

/// The hosts that are judged together: one cube of a slice of several, or else a whole slice.
pub(crate) struct Partition<'a> {
    /// The shape of the slice that they would serve.
    pub(super) shape: &'a Shape,
    pub(super) id: Cow<'a, SliceId>,
    hosts: Hosts<'a>,
    /// The hosts that it should have.
    pub(super) size: usize,
    /// At least this many of them have an occupant. It lets a search pass over it unseen.
    pub(super) occupied: usize,
}

/// Borrowed where possible, since a search looks at every partition and keeps one.
enum Hosts<'a> {
    Labelled(&'a std::collections::BTreeSet<Name>),
    Listed(Cow<'a, [Name]>),
}

impl Partition<'_> {
    pub(super) fn hosts(&self) -> impl Iterator<Item = &Name> {
        let (labelled, listed) = match &self.hosts {
            Hosts::Labelled(hosts) => (Some(*hosts), [].as_slice()),
            Hosts::Listed(hosts) => (None, &**hosts),
        };
        labelled.into_iter().flatten().chain(listed)
    }

    /// The hosts that are in the cluster.
    pub(super) fn present<'a>(&self, inventory: &'a Inventory) -> impl Iterator<Item = &'a Host> {
        self.hosts().filter_map(|name| inventory.host(name))
    }

    /// The health of its worst partition, if every host is present, up and not in maintenance.
    pub(super) fn health(&self, inventory: &Inventory) -> Result<Health, Flaw> {
        let (mut present, mut health) = (0, Health::Healthy);
        for host in self.present(inventory) {
            if let Some(outage) = host.outage {
                return Err(Flaw::Down(outage));
            }
            if host.maintenance == Some(Maintenance::Begun) {
                return Err(Flaw::Maintenance);
            }
            present += usize::from(host.chips == self.shape.chips_per_host);
            if let Some(partition) = host.partition(self.shape.topology) {
                health = health.max(partition.health);
            }
        }
        match present.cmp(&self.size) {
            Ordering::Less => Err(Flaw::MissingHosts),
            Ordering::Equal => Ok(health),
            Ordering::Greater => Err(Flaw::ExtraHosts),
        }
    }

    /// Whether it is a partition, which no Slice has wired yet.
    pub(super) fn is_unformed(&self) -> bool {
        matches!(*self.id, SliceId::Partition(_))
    }

    /// A host's label as it will be when pods arrive: GKE adds two once a Slice is Ready.
    pub(super) fn label<'a>(&'a self, host: &'a Host, key: &str) -> Option<Cow<'a, str>> {
        match (&*self.id, key) {
            (SliceId::Dynamic(name) | SliceId::Partition(name), gke::SLICE) => {
                Some((**name).into())
            }
            (SliceId::Dynamic(_) | SliceId::Partition(_), gke::TOPOLOGY) => {
                Some(self.shape.topology.to_string().into())
            }
            _ => host.labels.get(key).map(Cow::Borrowed),
        }
    }
}

/// The shapes in the fleet that agree with what is stated, best first for `pods` pods.
pub(super) fn shapes(inventory: &Inventory, stated: &StatedShape, pods: usize) -> Vec<Shape> {
    let mut shapes: Vec<Shape> = inventory
        .wired()
        .shapes()
        .filter_map(|shape| {
            // A slice of several cubes has no label of its own until it is formed.
            let cubes = stated.topology.filter(|topology| topology.unit() == shape.topology);
            let topology = cubes.unwrap_or(shape.topology);
            Shape::new(shape.accelerator.clone(), topology, shape.chips_per_host)
        })
        .filter(|shape| stated.admits(shape))
        .collect();
    shapes.sort_by_key(|shape| (shape.hosts() != pods, shape.hosts(), shape.clone()));
    shapes.dedup();
    shapes
}

/// Which partitions to list of those that have an occupant on every host, as most of a loaded fleet
/// has.
#[derive(Clone, Copy)]
pub(crate) enum Full<'a> {
    None,
    /// Those whose occupants all have less than this priority, the lowest first.
    Below(i32),
    /// Any, for as long as this accepts their size.
    While(&'a dyn Fn(usize) -> bool),
}

/// The partitions that could serve `shape`. Full ones come after the others of their kind.
///
/// Only a pod that states its topology can use part of a pool, because its runtime otherwise takes
/// the topology from the host.
pub(super) fn partitions<'a: 'f, 'f>(
    inventory: &'a Inventory,
    shape: &'a Shape,
    topology_stated: bool,
    may_form: bool,
    full: Full<'f>,
) -> impl Iterator<Item = Partition<'a>> {
    let labelled = move |of: &Shape| {
        let size = of.hosts();
        let full: Box<dyn Iterator<Item = Listing>> = match full {
            Full::None => Box::new(iter::empty()),
            Full::Below(priority) => Box::new(inventory.full_slices_below(of, priority)),
            Full::While(is_wanted) => {
                let mut full = inventory.full_slices(of);
                Box::new(iter::from_fn(move || is_wanted(size).then(|| full.next())?))
            }
        };
        let full = full.map(|listing| (listing, listing.1.len()));
        inventory.open_slices_with_load(of).chain(full).map(move |((id, hosts), occupied)| {
            Partition {
                shape,
                id: Cow::Borrowed(id),
                hosts: Hosts::Labelled(hosts),
                size,
                occupied,
            }
        })
    };
    let is_whole = move |partition: &Partition| {
        let first = partition.hosts().next().and_then(|name| inventory.host(name)?.wiring.as_ref());
        first.and_then(|wiring| wiring.slice.as_ref()).is_some_and(|(_, id)| *id == *partition.id)
    };
    let wired = labelled(shape).filter(move |partition| match *partition.id {
        SliceId::Host(_) | SliceId::Pool(_) => true,
        SliceId::SubSlice(_) => topology_stated || is_whole(partition),
        // Where Slice objects can be read, they are the authority and not the labels.
        SliceId::Dynamic(_) => !inventory.slice_api,
        SliceId::Partition(_) => false,
    });
    let formed = inventory
        .dynamic()
        .values()
        .filter(|slice| slice.topology == shape.topology && slice.accelerator == shape.accelerator)
        .map(move |slice| Partition {
            shape,
            id: Cow::Owned(SliceId::Dynamic(slice.name.clone())),
            hosts: Hosts::Listed(inventory.footprint(slice.topology, &slice.partitions).into()),
            size: shape.hosts(),
            occupied: 0,
        });
    let formable = may_form && can_be_formed(shape.topology);
    let unformed = formable.then(|| labelled(&shape.unit()).filter(Partition::is_unformed));
    wired.chain(formed).chain(unformed.into_iter().flatten())
}

/// Smaller topologies can be formed wherever partition labels name them.
fn can_be_formed(topology: Topology) -> bool {
    topology.cubes().is_none()
        || (topology.dimensions().is_sorted() && topology.chips() <= LARGEST_DYNAMIC_SLICE)
}
