//! Finds the gangs that run on several slices, whoever placed them, and what that wastes.

use std::{
    collections::{BTreeMap, HashSet},
    sync::Arc,
    time::Duration,
};

use serde::Serialize;

use super::{GangReport, GangState, Title, Told, advice::why_not_ours};
use crate::{
    model::{Inventory, Name, Split, Worker},
    planner::{Placement, gang_id::GangId, state::State},
};

/// The most slices that a message names.
const NAMED: usize = 3;

/// What split gangs come to across the fleet.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Splits {
    pub gangs: u64,
    /// Those under their pods, and those of the empty hosts beside them, which no gang can use.
    pub stranded_chips: u64,
}

/// The running pods of one gang that are on one slice.
type Fragment<'a> = (Placement, Vec<&'a Arc<Worker>>);

/// Pods that should be on as few slices as they fill, and are on more.
struct Scattered<'a>(Vec<Fragment<'a>>);

impl<'a> Scattered<'a> {
    fn pods(&self) -> impl Iterator<Item = &'a Arc<Worker>> {
        self.0.iter().flat_map(|(_, pods)| pods).copied()
    }

    /// The hosts that one slice has.
    fn hosts(&self) -> usize {
        self.0.first().map_or(1, |(placement, _)| placement.shape.hosts())
    }

    /// Pods that any slice will do for can make up several gangs.
    fn gangs(&self) -> usize {
        self.pods().count().div_ceil(self.hosts())
    }

    fn stranded_hosts<'b>(&'b self, inventory: &'b Inventory) -> impl Iterator<Item = &'b Name> {
        let is_empty = |name: &&Name| {
            inventory.host(name).is_some_and(|host| host.outage.is_none())
                && inventory.occupants(name).next().is_none()
        };
        let empty = self.0.iter().flat_map(|(placement, _)| &placement.hosts).filter(is_empty);
        self.0.iter().flat_map(|(_, pods)| pods).filter_map(|pod| pod.host()).chain(empty)
    }
}

pub(super) fn total(state: &State) -> Splits {
    let all: Vec<_> = ours(state).chain(others(state)).collect();
    let hosts: HashSet<_> = all.iter().flat_map(|it| it.stranded_hosts(&state.inventory)).collect();
    let hosts = hosts.into_iter().filter_map(|name| state.inventory.host(name));
    Splits {
        gangs: all.iter().map(|it| it.gangs() as u64).sum(),
        stranded_chips: hosts.map(|host| u64::from(host.chips)).sum(),
    }
}

/// Those that we don't place, which are in no other report.
pub(super) fn reports(state: &State) -> Vec<GangReport> {
    let mut reports: Vec<_> = others(state).filter_map(|it| report(state, &it)).collect();
    reports.sort_by(|a, b| (&a.title, &a.lead.name).cmp(&(&b.title, &b.lead.name)));
    reports
}

fn report(state: &State, gang: &Scattered) -> Option<GangReport> {
    let pods: Vec<_> = gang.pods().cloned().collect();
    let (lead, (placement, _)) = (pods.first()?.clone(), gang.0.first()?);
    let mut slices: Vec<_> = gang.0.iter().take(NAMED).map(|(it, _)| it.id.to_string()).collect();
    slices.extend((gang.0.len() > NAMED).then(|| format!("{} more", gang.0.len() - NAMED)));
    let (last, slices) = slices.split_last()?;
    let (slices, cause) = (slices.join(", "), why_not_ours(state, &lead));
    Some(GangReport {
        title: Title::of(&lead),
        state: GangState::Split,
        accelerator: Some(placement.shape.accelerator.clone()),
        topology: Some(placement.shape.topology),
        hosts: Some(gang.hosts()),
        bound_pods: pods.len(),
        priority: lead.priority,
        age_seconds: state.clock.now().since(pods.iter().map(|pod| pod.created).min()?).as_secs(),
        slice: None,
        reservation: None,
        position: None,
        reason: None,
        message: Some(format!("others placed it on {slices} and {last}, because {cause}")),
        victims: Vec::new(),
        moves: Vec::new(),
        top: false,
        wait_left_seconds: None,
        run_left_seconds: None,
        placed_by_others: true,
        expected_start: None,
        unlimited_holder: None,
        queue: None,
        footing: None,
        behind: None,
        told: Told::default(),
        starts_in: Duration::ZERO,
        expected_hosts: Vec::new(),
        advice: None,
        wait: None,
        id: GangId { group: lead.origin.group.clone(), replica: lead.replica(), ordinal: 0 },
        lead,
        pods,
    })
}

fn ours(state: &State) -> impl Iterator<Item = Scattered<'_>> {
    let doubtful = state.gangs.iter().filter(|(id, gang)| {
        !state
            .claims
            .placement(id)
            .is_some_and(|placement| gang.running().all(|pod| placement.has(pod)))
    });
    doubtful.filter_map(|(_, gang)| on_several(&state.inventory, gang.running()))
}

fn others(state: &State) -> impl Iterator<Item = Scattered<'_>> {
    let mut replicas = BTreeMap::<_, Vec<_>>::new();
    let pods = state.inventory.workers().filter(|pod| pod.demand.shape.hosts() != Some(1));
    for pod in pods.filter(|pod| pod.is_live() && !state.places(pod)) {
        replicas.entry((&pod.origin.group, pod.replica())).or_default().push(pod);
    }
    replicas.into_values().flat_map(|mut pods| {
        pods.sort_by_key(|pod| (pod.index(), &pod.name));
        in_replica(&state.inventory, &pods).unwrap_or_default()
    })
}

/// Divides a replica's pods into gangs as placement would have, and keeps the split ones.
fn in_replica<'a>(inventory: &Inventory, pods: &[&'a Arc<Worker>]) -> Option<Vec<Scattered<'a>>> {
    let (first, owner) = pods.first().map(|pod| (pod, inventory.owner(pod)))?;
    let hosts = pods.iter().find_map(|pod| slice_under(inventory, pod))?.shape.hosts();
    let size = first.origin.size.or(owner.map(|it| it.size)).unwrap_or(0).max(pods.len());
    let origin = match first.origin.split {
        Split::ByIndex { index, first } if size > hosts => {
            first.or(owner.map(|it| it.first_index)).unwrap_or(index)
        }
        Split::ByFilling if size > hosts => {
            return Some(vec![part_filled(inventory, pods, hosts)?]);
        }
        _ => return Some(vec![on_several(inventory, pods.iter().copied())?]),
    };
    let run = |pod: &Worker| Some(pod.index()?.saturating_sub(origin) as usize / hosts);
    let gangs = pods.chunk_by(|a, b| run(a) == run(b));
    Some(gangs.filter_map(|gang| on_several(inventory, gang.iter().copied())).collect())
}

fn on_several<'a>(
    inventory: &Inventory,
    gang: impl Iterator<Item = &'a Arc<Worker>>,
) -> Option<Scattered<'a>> {
    Some(Scattered(fragments(inventory, gang))).filter(|it| it.0.len() > 1)
}

/// The interchangeable pods on slices that they don't fill, if the waiting ones won't mend that.
fn part_filled<'a>(
    inventory: &Inventory,
    pods: &[&'a Arc<Worker>],
    hosts: usize,
) -> Option<Scattered<'a>> {
    let mut partial = fragments(inventory, pods.iter().copied());
    partial.retain(|(placement, pods)| pods.len() < placement.shape.hosts());
    let partial = Scattered(partial);
    let unsettled = partial.pods().count() + pods.iter().filter(|pod| !pod.is_bound()).count();
    (partial.0.len() > unsettled.div_ceil(hosts)).then_some(partial)
}

fn fragments<'a>(
    inventory: &Inventory,
    pods: impl Iterator<Item = &'a Arc<Worker>>,
) -> Vec<Fragment<'a>> {
    let mut fragments: Vec<Fragment> = Vec::new();
    for pod in pods.filter(|pod| pod.is_bound()) {
        match fragments.iter_mut().rfind(|(placement, _)| placement.has(pod)) {
            Some((_, pods)) => pods.push(pod),
            None => fragments
                .extend(slice_under(inventory, pod).map(|placement| (placement, vec![pod]))),
        }
    }
    fragments
}

/// A pod that has a single host for its slice needs no sibling, wherever those are.
fn slice_under(inventory: &Inventory, pod: &Worker) -> Option<Placement> {
    Placement::under(inventory, pod).filter(|placement| placement.shape.hosts() > 1)
}
