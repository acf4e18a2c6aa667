//! Chooses the machine type that a fleet's tasks run on.

use super::error::FleetError;
use crate::{
    model::{
        Topology,
        catalog::{Accelerator, Catalog, Machine},
    },
    translate::wire::Amount,
};

const GIB: u64 = 1 << 30;
/// What GKE keeps from pods: the width of each tier, and the ten-thousandths taken of it.
const CPU_TIERS: [(u64, u64); 4] = [(1, 600), (1, 100), (2, 50), (u64::MAX, 25)];
const MEMORY_TIERS: [(u64, u64); 5] =
    [(4, 2500), (4, 2000), (8, 1000), (112, 600), (u64::MAX, 200)];
const EVICTION_BYTES: u64 = 100 << 20;

/// What one task needs.
#[derive(Clone, Debug)]
pub(super) struct Needs {
    pub(super) chips: u32,
    pub(super) cpu: Option<Amount>,
    pub(super) memory: Option<Amount>,
}

/// A machine type that is a whole slice by itself.
#[derive(Clone, Copy, Debug)]
pub(super) struct Worker<'a> {
    pub(super) accelerator: &'a Accelerator,
    pub(super) machine: &'a Machine,
    pub(super) topology: Topology,
    /// It was asked for by name, and the shape alone would also select another machine type.
    pub(super) has_twin: bool,
}

impl<'a> Worker<'a> {
    /// The accelerator's machine type with the fewest chips that a task fits.
    pub(super) fn smallest(
        catalog: &'a Catalog,
        name: &str,
        needs: &Needs,
    ) -> Result<Self, FleetError> {
        let accelerator = catalog.accelerator(name).ok_or_else(|| {
            let nearest = catalog.nearest(name).to_owned();
            FleetError::UnknownAccelerator { name: name.to_owned(), nearest }
        })?;
        let mut workers: Vec<_> = Self::all(accelerator).collect();
        workers.sort_by_key(|worker| worker.machine.chips);
        let largest = workers.last().ok_or_else(|| FleetError::NoSingleHost(name.to_owned()))?;
        workers.iter().copied().find(|worker| worker.fits(needs)).ok_or_else(|| largest.too_small())
    }

    /// The machine type called `name`, if a task fits it.
    pub(super) fn named(
        catalog: &'a Catalog,
        name: &str,
        needs: &Needs,
    ) -> Result<Self, FleetError> {
        let all = || catalog.accelerators().iter().flat_map(Self::all);
        let worker = all().find(|worker| worker.machine.name == name).ok_or_else(|| {
            let known: Vec<_> = all().map(|worker| worker.machine.name.as_str()).collect();
            FleetError::UnknownMachine { name: name.to_owned(), known: known.join(", ") }
        })?;
        let alike = Self::all(worker.accelerator).filter(|other| other.topology == worker.topology);
        let worker = Self { has_twin: alike.count() > 1, ..worker };
        if worker.fits(needs) { Ok(worker) } else { Err(worker.too_small()) }
    }

    fn all(accelerator: &'a Accelerator) -> impl Iterator<Item = Self> {
        accelerator.machines.iter().filter_map(move |machine| {
            Some(Self { accelerator, machine, topology: machine.single_host()?, has_twin: false })
        })
    }

    /// Whether the task states a need that the catalogue has no figure for.
    pub(super) fn is_unmeasured(self, needs: &Needs) -> bool {
        (needs.cpu.is_some() && self.machine.cpus.is_none())
            || (needs.memory.is_some() && self.machine.memory_gib.is_none())
    }

    fn fits(self, needs: &Needs) -> bool {
        let within = |need: &Option<Amount>, millis: Option<u64>| {
            let need = need.as_ref().and_then(|amount| amount.parse().ok());
            need.zip(millis).is_none_or(|(need, millis)| need.millis() <= millis)
        };
        needs.chips <= self.machine.chips
            && within(&needs.cpu, self.millicores())
            && within(&needs.memory, self.bytes().map(|bytes| bytes.saturating_mul(1000)))
    }

    fn millicores(self) -> Option<u64> {
        Some(allocatable(self.machine.cpus?, 1000, &CPU_TIERS))
    }

    fn bytes(self) -> Option<u64> {
        Some(
            allocatable(self.machine.memory_gib?, GIB, &MEMORY_TIERS)
                .saturating_sub(EVICTION_BYTES),
        )
    }

    fn too_small(self) -> FleetError {
        let mut room = vec![counted(self.machine.chips, "chip")];
        room.extend(self.millicores().map(|millis| format!("{} CPUs", millis / 1000)));
        room.extend(self.bytes().map(|bytes| format!("{}Gi of memory", bytes / GIB)));
        FleetError::TooLarge { largest: self.machine.name.clone(), room: room.join(", ") }
    }
}

/// What is left for pods of `capacity` units, each of `scale` parts.
fn allocatable(capacity: u32, scale: u64, tiers: &[(u64, u64)]) -> u64 {
    let mut rest = u64::from(capacity);
    let left = tiers.iter().map(|&(width, share)| {
        let units = rest.min(width);
        rest -= units;
        units * scale - (units * scale).saturating_mul(share) / 10_000
    });
    left.sum()
}

pub(super) fn counted(count: u32, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
