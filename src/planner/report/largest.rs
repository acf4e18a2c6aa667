//! The largest job that could start now, found by the search that places gangs.

use std::collections::{BTreeSet, HashMap, HashSet};

use super::capacity::ShapeReport;
use crate::{
    model::{Host, Name, Shape, StatedShape, Topology},
    planner::schedule::{Scope, Search, Snapshot},
};

/// For a job that has no reservation, preempts nobody and fits any host.
pub(super) fn largest_free(snapshot: &Snapshot, report: &ShapeReport) -> Option<Topology> {
    let inventory = &snapshot.state.inventory;
    let own: HashSet<_> =
        report.pools.iter().flat_map(|pool| &pool.hosts).map(|host| &host.name).collect();
    let search = |topology, count| {
        let Some(shape) = Shape::new(report.accelerator.clone(), topology, report.chips_per_host)
        else {
            return Vec::new();
        };
        let (stated, is_other) = (StatedShape::from(&shape), |host: &Name| !own.contains(host));
        Search::anonymous(snapshot, &stated, &is_other).run(Scope::Vacant, count).proposals
    };

    let labelled = inventory.wired().shapes().filter(|shape| {
        shape.accelerator == report.accelerator && shape.chips_per_host == report.chips_per_host
    });
    let mut topologies: BTreeSet<_> = labelled.map(|shape| shape.topology).collect();
    if report.dynamic {
        let mut blocks: HashMap<_, u32> = HashMap::new();
        for cube in search(Topology::CUBE, usize::MAX) {
            let host = cube.placement.hosts.first().and_then(|name| inventory.host(name));
            *blocks.entry(host.and_then(Host::block)).or_default() += 1;
        }
        topologies.extend((1..=blocks.into_values().max().unwrap_or(0)).filter_map(of_cubes));
    }
    topologies.into_iter().rev().find(|&topology| !search(topology, 1).is_empty())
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
