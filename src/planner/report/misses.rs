//! Why each slice of a waiting gang's shape is not the gang's.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use serde::Serialize;

use super::{
    Title,
    capacity::natural,
    gangs::{GangReport, GangState},
};
use crate::{
    model::{Host, Maintenance, Name, Topology, format_roughly, names::gke},
    planner::{
        Flaw,
        gang_id::GangId,
        placement::{Full, Partition},
        schedule::{
            Access, Entry, Rights, Search, Snapshot, accommodates, broken_budget, may_preempt_on,
            rights, search_for, spared_until,
        },
    },
};

/// A slice, partition or block that the gang can't have, and why.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Miss {
    /// Such as `node pool a`.
    pub slice: String,
    /// The rest of a sentence, such as `is held by job/train`.
    pub cause: String,
    /// What would mend the slice, if it has a flaw.
    #[serde(skip)]
    pub advice: Option<&'static str>,
}

impl Miss {
    fn new(slice: String, cause: String) -> Self {
        Self { slice, cause, advice: None }
    }
}

/// Less is nearer to serving the gang: the hosts that are in its way, with unwanted slices last.
type Distance = (bool, usize);

/// Examines partitions for one entry of the queue.
struct Inquiry<'a> {
    snapshot: &'a Snapshot<'a>,
    entry: &'a Entry,
    rights: &'a Rights,
    search: Search<'a>,
}

pub(super) fn misses(snapshot: &Snapshot, gang: &GangReport) -> Vec<Miss> {
    let is_stuck = matches!(gang.state, GangState::Waiting | GangState::Incomplete);
    let Some(entry) = &Entry::new(snapshot.state, vec![gang.id.clone()]).filter(|_| is_stuck)
    else {
        return Vec::new();
    };
    let rights = &rights(snapshot, entry);
    let inquiry =
        Inquiry { snapshot, entry, rights, search: search_for(snapshot, entry, &gang.id, rights) };
    match snapshot.placement(&gang.id) {
        Some(placement) => inquiry.damage(&placement.as_partition()).into_iter().collect(),
        None if gang.state == GangState::Waiting => inquiry.survey(),
        None => Vec::new(),
    }
}

impl Inquiry<'_> {
    fn damage(&self, partition: &Partition) -> Option<Miss> {
        let flaw = self.search.fit.judge(self.snapshot.state, partition).err()?;
        let (_, cause) = self.describe(flaw, partition);
        Some(Miss { slice: partition.id.to_string(), cause, advice: Some(flaw.advice()) })
    }

    fn survey(&self) -> Vec<Miss> {
        let search = &self.search;
        let shapes = search.shapes();
        let mut misses: Vec<(Distance, Miss)> = Vec::new();
        for shape in &shapes {
            let mut blocks: BTreeMap<Name, (usize, usize)> = BTreeMap::new();
            let mut seen: HashSet<Name> = HashSet::new();
            for partition in search.partitions(shape, Full::While(&|_| true)) {
                // A partition under a Slice of the same shape would only repeat it.
                if partition.is_unformed() && partition.hosts().all(|host| seen.contains(host)) {
                    continue;
                }
                seen.extend(partition.hosts().cloned());
                let obstacle = self.obstacle(&partition);
                let is_part = partition.size < shape.hosts();
                if let Some(block) =
                    self.hosts(&partition).find_map(Host::block).filter(|_| is_part)
                {
                    let (free, needed) = blocks.entry(block.clone()).or_default();
                    *free += usize::from(obstacle.is_none());
                    *needed = shape.hosts() / partition.size;
                }
                let free = || ((false, 0), Miss::new(self.name(&partition), "is free".to_owned()));
                misses.extend(obstacle.or_else(|| (!is_part).then(free)));
            }
            let mut blocks: Vec<_> = blocks.into_iter().collect();
            blocks.sort_by_key(|(_, (free, _))| *free);
            for (block, (free, needed)) in blocks {
                let cause = format!("has {free} of the {needed} cubes free");
                misses.insert(0, ((false, 0), Miss::new(format!("block {block}"), cause)));
            }
        }
        // Blocks keep their order, which is by free cubes.
        misses.sort_by_cached_key(|(far, miss)| (*far, (far.1 > 0).then(|| natural(&miss.slice))));
        misses.into_iter().map(|(_, miss)| miss).collect()
    }

    /// A cube goes by its node pool, as on the map. Its partition id means nothing to a reader.
    fn name(&self, partition: &Partition) -> String {
        let is_cube = partition.is_unformed() && partition.shape.topology.unit() == Topology::CUBE;
        let pool = self.hosts(partition).find_map(|host| host.labels.get(gke::NODE_POOL));
        pool.filter(|_| is_cube)
            .map_or_else(|| partition.id.to_string(), |pool| format!("cube {pool}"))
    }

    fn hosts<'h>(&'h self, partition: &'h Partition) -> impl Iterator<Item = &'h Host> {
        partition.present(&self.snapshot.state.inventory)
    }

    /// What keeps the gang off a partition, if anything does.
    fn obstacle(&self, partition: &Partition) -> Option<(Distance, Miss)> {
        let flaw = self.search.fit.judge(self.snapshot.state, partition).err();
        let causes = [flaw.map(|flaw| self.describe(flaw, partition)), self.occupation(partition)];
        let (hosts, causes): (Vec<_>, Vec<_>) = causes.into_iter().flatten().unzip();
        let distance =
            (matches!(flaw, Some(Flaw::Selector | Flaw::ChipSource)), hosts.into_iter().sum());
        let (slice, advice) = (self.name(partition), flaw.map(Flaw::advice));
        (!causes.is_empty())
            .then(|| (distance, Miss { slice, cause: causes.join(" and "), advice }))
    }

    /// The number of hosts that have a flaw, and words that name the first of them.
    fn describe(&self, flaw: Flaw, partition: &Partition) -> (usize, String) {
        let (state, search) = (self.snapshot.state, &self.search);
        let is_culprit = |host: &&Host| match flaw {
            Flaw::Volume => false,
            Flaw::Down(_) => host.outage.is_some(),
            Flaw::Maintenance => host.maintenance == Some(Maintenance::Begun),
            Flaw::Expiring => search.fit.ends.zip(host.ends).is_some_and(|(run, host)| host < run),
            _ => (search.fit.workers.iter()).any(|pod| accommodates(state, pod, host) == Err(flaw)),
        };
        let culprits: Vec<_> = self.hosts(partition).filter(is_culprit).collect();
        let (size, present) = (partition.size, self.hosts(partition).count());
        let cause = match (flaw, culprits.first()) {
            (Flaw::Down(outage), Some(host)) => {
                let up = present - culprits.len();
                format!("has {up} of {size} hosts up ({} {outage})", host.name)
            }
            (Flaw::MissingHosts | Flaw::ExtraHosts, _) if present != size => {
                return (size.abs_diff(present), format!("has {present} of {size} hosts"));
            }
            (Flaw::Expiring, Some(Host { name, ends: Some(ends), .. })) => {
                format!("{flaw} ({name}, in {})", format_roughly(ends.since(state.clock.now())))
            }
            (Flaw::Selector, _) if let Some((key, value)) = self.unmatched(partition) => {
                return (size, format!("lacks the label {key}={value}, which the pod selects"));
            }
            (Flaw::Taint, Some(host)) => format!("{flaw} ({} on {})", self.taint(host), host.name),
            (_, Some(host)) => format!("{flaw} ({})", host.name),
            (_, None) => return (size, flaw.to_string()),
        };
        (culprits.len(), cause)
    }

    fn unmatched(&self, partition: &Partition) -> Option<(&str, &str)> {
        let mut labels =
            self.search.fit.workers.iter().flat_map(|pod| pod.demand.node_selector.iter());
        labels.find(|(key, value)| {
            self.hosts(partition).any(|host| partition.label(host, key).as_deref() != Some(value))
        })
    }

    fn taint<'h>(&self, host: &'h Host) -> &'h str {
        let mut untolerated = host.taints.iter().filter(|taint| {
            (self.search.fit.workers.iter())
                .any(|pod| !pod.demand.tolerations.iter().any(|t| t.tolerates(taint)))
        });
        untolerated.next().map_or("", |taint| &taint.key)
    }

    /// The number of hosts that others have or are promised, and who they are.
    fn occupation(&self, partition: &Partition) -> Option<(usize, String)> {
        let Self { snapshot, entry, rights, .. } = *self;
        let state = snapshot.state;
        let name = |title: &Title| title.seen_from(&entry.lead.namespace);
        let busy: Vec<_> = partition.hosts().filter(|host| !snapshot.is_vacant(host)).collect();
        if busy.is_empty() {
            let cause = match partition.hosts().map(|host| snapshot.access(host, rights)).min()? {
                Access::Reserved(reservation) => {
                    format!("is reserved for {reservation}")
                }
                Access::Kept(group) => format!(
                    "is kept for {}",
                    name(&Title::of(state.gangs.group(group)?.pods().next()?))
                ),
                Access::Awaited => {
                    let kept = partition.hosts().find_map(|host| snapshot.holds().of_host(host))?;
                    format!(
                        "is held for {}",
                        name(&Title::of_workload(state.inventory.workload(&kept.workload_key)?))
                    )
                }
                Access::Held | Access::Down | Access::Free => return None,
            };
            return Some((0, cause));
        }

        let users: BTreeSet<_> =
            busy.iter().filter_map(|host| Title::on_host(snapshot, host)).collect();
        let users = match users.len() {
            0..=2 => users.iter().map(name).collect::<Vec<_>>().join(" and "),
            count => format!("{count} workloads"),
        };
        let tenants: Option<BTreeSet<_>> =
            busy.iter().flat_map(|host| snapshot.tenants(host)).collect();
        let is_there = |id: &&GangId| {
            state.claims.contains(id) || state.gangs.get(id).placed().next().is_some()
        };
        let cause = match tenants {
            None => format!("is used by {users}, outside slicekeeper"),
            Some(gangs) if !gangs.iter().any(is_there) => format!("would go to {users}"),
            Some(gangs) => format!("is held by {users}{}", self.protection(partition, &gangs)),
        };
        Some((busy.len(), cause))
    }

    /// What keeps a gang with a better right from preempting these.
    fn protection(&self, partition: &Partition, gangs: &BTreeSet<&GangId>) -> String {
        let Self { snapshot, entry, .. } = *self;
        let state = snapshot.state;
        let mut queues = gangs.iter().map(|id| &state.queue_of(id).name);
        let other_queue = queues.find(|it| **it != state.queue_of(&entry.head).name);
        let outranks = entry.may_preempt(snapshot.state)
            && may_preempt_on(snapshot, &entry.head, partition.shape, gangs.iter().copied());
        let budget =
            || broken_budget(snapshot.state, gangs.iter().copied(), &snapshot.promised_evictions());
        if let Some(reservation) = gangs.iter().find_map(|id| snapshot.bookings().of_gang(id)) {
            format!(" under reservation {reservation}")
        } else if outranks && let Some(budget) = budget() {
            format!(" under disruption budget {}/{}", budget.namespace, budget.name)
        } else if let Some(queue) = other_queue {
            let spared =
                gangs.iter().map(|id| spared_until(state, id).since(state.clock.now())).max();
            let guarantees = snapshot.guarantees();
            match spared.filter(|left| !left.is_zero() && state.places.is_guaranteed(&entry.head)) {
                _ if gangs.iter().any(|id| guarantees.covers_gang(id)) => {
                    format!(" within the guarantee of queue {queue}")
                }
                Some(left) => format!(" of queue {queue}, spared for {}", format_roughly(left)),
                None => format!(" of queue {queue}"),
            }
        } else {
            String::new()
        }
    }
}
