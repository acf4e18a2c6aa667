//! The largest job that could start now, found by the search that places gangs.

use std::collections::{BTreeSet, HashMap, HashSet};

use super::ShapeReport;
use crate::{
    model::{Name, Shape, StatedShape, Topology},
    planner::{
        Planner,
        fit::Fit,
        packing::block_of,
        reservations::Pass,
        search::{Find, Reach, Search},
    },
};

impl Planner {
    /// For a job that has no reservation, preempts nobody and fits any host.
    pub(super) fn largest_free(&self, report: &ShapeReport) -> Option<Topology> {
        let hosts = report.pools.iter().flat_map(|pool| &pool.hosts).map(|host| &host.name);
        let pass = Pass::default();
        let open: HashSet<&Name> = hosts
            .filter(|host| !self.kept.contains_key(*host))
            .filter(|host| self.ledger.booker(host, &pass).is_none())
            .collect();
        let search = |topology, count| {
            let shape = Shape::new(report.accelerator.clone(), topology, report.chips_per_host);
            shape.map(|shape| self.free_sites(&shape, &open, count)).unwrap_or_default()
        };

        let labelled = self.inventory.wired().shapes().filter(|shape| {
            shape.accelerator == report.accelerator && shape.chips_per_host == report.chips_per_host
        });
        let mut topologies: BTreeSet<_> = labelled.map(|shape| shape.topology).collect();
        if report.dynamic {
            let mut blocks: HashMap<_, u32> = HashMap::new();
            for cube in search(Topology::CUBE, usize::MAX) {
                let host = cube.site.hosts.first().and_then(|name| self.inventory.host(name));
                *blocks.entry(host.and_then(block_of)).or_default() += 1;
            }
            topologies.extend((1..=blocks.into_values().max().unwrap_or(0)).filter_map(of_cubes));
        }
        topologies.into_iter().rev().find(|&topology| !search(topology, 1).is_empty())
    }

    fn free_sites(&self, shape: &Shape, open: &HashSet<&Name>, count: usize) -> Vec<Find> {
        let search = Search {
            planner: self,
            gang: None,
            stated: &StatedShape::from(shape),
            shape: Some(shape),
            pods: shape.hosts(),
            fit: Fit::default(),
            off_limits: &|host| !open.contains(host),
            fallen: &BTreeSet::new(),
        };
        search.run(Reach::Vacant, count).finds
    }
}

/// The most compact topology of this many cubes.
fn of_cubes(cubes: u32) -> Option<Topology> {
    let pairs = (1..=cubes.isqrt()).flat_map(|b| (1..=b).map(move |a| (a, b)));
    let boxes = pairs.map(|(a, b)| (a, b, cubes / (a * b)));
    let (a, b, c) = boxes
        .filter(|&(a, b, c)| a * b * c == cubes && b <= c)
        .min_by_key(|&(a, b, c)| a + b + c)?;
    format!("{}x{}x{}", 4 * a, 4 * b, 4 * c).parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cubes_are_stacked_as_compactly_as_their_number_allows() {
        for (cubes, topology) in [(1, "4x4x4"), (7, "4x4x28"), (8, "8x8x8"), (144, "16x24x24")] {
            assert_eq!(of_cubes(cubes).unwrap().to_string(), topology);
        }
    }
}
