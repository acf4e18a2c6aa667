//! Counts every TPU host once, under the shape of its pool or cube.

use std::collections::{BTreeMap, HashSet};

use serde::Serialize;
use strum::{Display, EnumIter};

use super::Title;
use crate::{
    model::{Health, Host, Inventory, Name, Outage, Shape, SliceId, Time, Topology, names::gke},
    planner::{
        Placement,
        schedule::{Access, Rights, Snapshot},
    },
};

/// The hosts whose pool or cube has one shape.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ShapeReport {
    pub accelerator: Name,
    pub topology: Topology,
    pub chips_per_host: u32,
    /// Whether these are cubes, which Slice objects join and divide.
    pub dynamic: bool,
    pub slices: Tally,
    pub chips: Tally,
    /// The largest topology that a job could start on now.
    pub largest_free: Option<Topology>,
    pub pools: Vec<Pool>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Tally {
    pub free: u64,
    pub reserved: u64,
    pub claimed: u64,
    pub broken: u64,
}

/// Chips by the state of their host.
pub type Chips = BTreeMap<HostState, u64>;

/// A multi-host node pool, a cube, or a node pool of single hosts.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Pool {
    pub name: Name,
    pub block: Option<Name>,
    /// In the order of their partitions.
    pub hosts: Vec<HostReport>,
    pub missing_hosts: usize,
}

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct HostReport {
    pub name: Name,
    pub state: HostState,
    pub holder: Option<Title>,
    /// When it is to be empty, if it is being drained.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub drain_by: Option<Time>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Display, EnumIter)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum HostState {
    Free,
    /// Free, and set aside for a reservation.
    Reserved,
    /// A pod is bound to it.
    Busy,
    /// A gang holds it, and no pod is bound to it.
    Idle,
    /// Free, and kept for a gang that waits.
    Kept,
    /// Empty, and being drained.
    Draining,
    /// It is up, but in no slice that is whole and healthy.
    Stranded,
    Down,
}

impl ShapeReport {
    /// The chips of the hosts that are in these states.
    pub fn chips_in(&self, states: &[HostState]) -> u64 {
        let hosts = self.pools.iter().flat_map(|pool| &pool.hosts);
        hosts.filter(|host| states.contains(&host.state)).count() as u64
            * u64::from(self.chips_per_host)
    }
}

impl Tally {
    pub fn total(self) -> u64 {
        self.free + self.reserved + self.claimed + self.broken
    }

    fn add(&mut self, state: HostState, count: u64) {
        *match state {
            HostState::Free => &mut self.free,
            HostState::Reserved | HostState::Draining => &mut self.reserved,
            HostState::Busy | HostState::Idle | HostState::Kept => &mut self.claimed,
            HostState::Stranded | HostState::Down => &mut self.broken,
        } += count;
    }
}

/// The shape that a host is counted under, whether it is dynamic, and the host's pool or cube.
pub(super) fn home(host: &Host) -> Option<(Shape, bool, Option<&SliceId>)> {
    let wiring = host.wiring.as_ref()?;
    if wiring.dynamic {
        let cube = host.partition(Topology::CUBE).map(|cube| &cube.id);
        return Some((host.shape(Topology::CUBE)?, true, cube));
    }
    let (topology, id) = wiring.slice.as_ref()?;
    Some((host.shape(*topology)?, false, Some(id)))
}

/// Judges hosts, having checked each slice and partition once.
pub(super) struct Inspector<'a> {
    snapshot: &'a Snapshot<'a>,
    /// The hosts that are in some slice or partition that is whole and healthy.
    usable: HashSet<&'a Name>,
}

fn is_whole(inventory: &Inventory, shape: &Shape, id: &SliceId) -> bool {
    let placement = Placement::find(inventory, shape.clone(), id.clone(), Vec::new());
    placement.as_partition().health(inventory).is_ok_and(|health| health != Health::Unusable)
}

pub(super) fn shapes(snapshot: &Snapshot) -> Vec<ShapeReport> {
    let mut shapes = BTreeMap::<_, BTreeMap<_, Vec<&Host>>>::new();
    for host in snapshot.state.inventory.hosts() {
        if let Some((shape, dynamic, id)) = home(host) {
            shapes.entry((shape, dynamic)).or_default().entry(id).or_default().push(host);
        }
    }
    let inspector = Inspector::new(snapshot);
    shapes
        .into_iter()
        .map(|((shape, dynamic), slices)| inspector.count(&shape, dynamic, slices))
        .collect()
}

impl<'a> Inspector<'a> {
    pub(super) fn new(snapshot: &'a Snapshot) -> Self {
        let (inventory, mut usable) = (&snapshot.state.inventory, HashSet::new());
        for shape in inventory.wired().shapes() {
            for (id, hosts) in inventory.wired().slices(shape) {
                if !hosts.iter().all(|host| usable.contains(host)) && is_whole(inventory, shape, id)
                {
                    usable.extend(hosts);
                }
            }
        }
        Self { snapshot, usable }
    }

    pub(super) fn state(&self, host: &Host) -> HostState {
        let Self { snapshot, usable } = self;
        let is_used = snapshot.state.inventory.occupants(&host.name).any(|pod| pod.is_bound());
        match snapshot.access(&host.name, Rights::NONE) {
            // A cordon ends no pod.
            _ if is_used && host.outage != Some(Outage::NotReady) => HostState::Busy,
            _ if host.outage.is_some() => HostState::Down,
            _ if !snapshot.is_vacant(&host.name) => HostState::Idle,
            _ if !usable.contains(&host.name) => HostState::Stranded,
            Access::Free | Access::Kept(_) if host.drain_by.is_some() => HostState::Draining,
            Access::Reserved(_) => HostState::Reserved,
            Access::Awaited | Access::Held => HostState::Idle,
            Access::Down => HostState::Down,
            Access::Kept(_) => HostState::Kept,
            Access::Free => HostState::Free,
        }
    }

    fn count(
        &self,
        shape: &Shape,
        dynamic: bool,
        slices: BTreeMap<Option<&SliceId>, Vec<&Host>>,
    ) -> ShapeReport {
        let (mut whole, mut chips) = (Tally::default(), Tally::default());
        let mut pools: Vec<Pool> = Vec::new();
        for (id, mut hosts) in slices {
            hosts.sort_by_cached_key(|host| {
                let partitions = host.partitions().iter().rev();
                let partitions: Vec<_> = partitions.map(|label| natural(label.id.name())).collect();
                (partitions, natural(&host.name))
            });
            let Some(first) = hosts.first() else { continue };
            let pool = Pool {
                name: first.labels.get(gke::NODE_POOL).unwrap_or(&first.name).into(),
                block: first.block().cloned(),
                missing_hosts: shape.hosts().saturating_sub(hosts.len()),
                hosts: (hosts.iter())
                    .map(|host| HostReport {
                        name: host.name.clone(),
                        state: self.state(host),
                        holder: Title::on_host(self.snapshot, &host.name),
                        drain_by: host.drain_by,
                    })
                    .collect(),
            };
            for host in &pool.hosts {
                chips.add(host.state, shape.chips_per_host.into());
            }
            let has = |state| pool.hosts.iter().any(|host| host.state == state);
            let state = if [HostState::Busy, HostState::Idle, HostState::Kept].into_iter().any(has)
            {
                HostState::Busy
            } else if !id.is_some_and(|id| is_whole(&self.snapshot.state.inventory, shape, id)) {
                HostState::Down
            } else if has(HostState::Reserved) || has(HostState::Draining) {
                HostState::Reserved
            } else {
                HostState::Free
            };
            whole.add(state, 1);
            pools.push(pool);
        }
        pools.sort_by_cached_key(|pool| {
            (
                pool.block.as_deref().map(natural),
                natural(&pool.name),
                pool.hosts.first().map(|it| natural(&it.name)),
            )
        });
        if shape.hosts() == 1 {
            pools.dedup_by(|next, kept| {
                let is_same = next.name == kept.name;
                kept.hosts.extend(next.hosts.extract_if(.., |_| is_same));
                is_same
            });
        }
        ShapeReport {
            accelerator: shape.accelerator.clone(),
            topology: shape.topology,
            chips_per_host: shape.chips_per_host,
            dynamic,
            slices: whole,
            chips,
            largest_free: None,
            pools,
        }
    }
}

/// A sort key that puts `pool-2` before `pool-10`.
pub(super) fn natural(name: &str) -> (String, usize, String) {
    let stem = name.trim_end_matches(|c: char| c.is_ascii_digit());
    (stem.to_owned(), name.len(), name[stem.len()..].to_owned())
}
