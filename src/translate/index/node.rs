//! Reads a node, and the wiring that GKE's labels describe.

use std::time::Duration;

use tracing::warn;

use crate::{
    model::{
        Health, Host, Labels, Maintenance, Name, Outage, PartitionLabel, Protection, Resources,
        SliceId, Supply, TerminationTaint, Time, Topology, TopologyError, Wiring,
        names::{autoscaler, gke, ours},
    },
    translate::wire::{self, Amount, Metadata},
};

/// The partitions that a dynamic host must name before GKE's slice controller knows it.
const PARTITION_LEVELS: usize = 5;
/// A node that turns Ready within this time of registering has not failed.
const FIRST_BOOT: Duration = Duration::from_mins(15);

/// Why a TPU host's labels can't be used.
#[derive(Debug, PartialEq, thiserror::Error)]
enum Garbled {
    #[error("it has no {0} label")]
    Missing(&'static str),
    #[error("its topology label is wrong: {0}")]
    Topology(#[from] TopologyError),
    #[error("its {1} chips don't divide its topology, {0}")]
    Indivisible(Topology, u32),
}

pub(super) fn read(wire::Node { metadata, spec, status }: wire::Node) -> Host {
    let millis = |amount: &Option<Amount>| Some(amount.as_ref()?.parse().ok()?.millis());
    let count = |amount| {
        millis(amount).and_then(|millis| u32::try_from(millis / 1000).ok()).filter(|&n| n > 0)
    };
    // The label tells a host's size while its device plugin is down.
    let labelled = || {
        metadata.labels.get(gke::ACCELERATOR)?;
        metadata.labels.get("cloud.google.com/gke-accelerator-count")?.parse().ok()
    };
    let chips = count(&status.capacity.tpu).or_else(labelled).unwrap_or(0);
    let outage =
        if metadata.deletion_timestamp.is_some() || !wire::holds(&status.conditions, "Ready") {
            Some(Outage::NotReady)
        } else if spec.unschedulable {
            Some(Outage::Cordoned)
        } else {
            (count(&status.allocatable.tpu).unwrap_or(0) < chips).then_some(Outage::ChipsDown)
        };
    let unsized_wiring = (chips == 0).then(|| wiring(&metadata, 1).ok().map(Box::new)).flatten();
    let wiring = (chips > 0).then(|| wiring(&metadata, chips)).and_then(|wiring| {
        wiring
            .inspect_err(|fault| warn!(node = metadata.name, %fault, "leaving a TPU host out"))
            .ok()
    });
    let allocatable = &status.allocatable;
    let created = metadata.creation_timestamp.unwrap_or_default();
    let ready = wire::condition(&status.conditions, "Ready").filter(|it| it.status == "True");
    let ends = metadata.annotations.get(gke::TERMINATION).map(wire::parse_time);
    let scheduled = (metadata.labels.get(gke::SCHEDULED_MAINTENANCE))
        .map(|text| text.parse::<i64>().ok()?.checked_mul(1000).map(Time));
    let drain_by = metadata.annotations.get(ours::DRAIN_BY).map(wire::parse_time);
    let is_confirmed = metadata.labels.get(gke::ACTIVE_MAINTENANCE).is_some();
    let has_begun = is_confirmed
        || spec.taints.iter().any(|taint| gke::MAINTENANCE_TAINTS.contains(&taint.key.as_str()));
    let has_chips = chips > 0 || unsized_wiring.is_some();
    Host {
        created,
        recovered: ready.and_then(|it| it.since).filter(|&it| {
            metadata.creation_timestamp.is_some_and(|created| created + FIRST_BOOT < it)
        }),
        maintenance: has_begun
            .then_some(Maintenance::Begun)
            .or(scheduled.flatten().map(Maintenance::Scheduled)),
        termination_taint: (spec.taints.iter())
            .find(|taint| taint.key == gke::IMPENDING_TERMINATION && has_chips)
            .map(|taint| TerminationTaint { added: taint.time_added, is_confirmed }),
        tainted_at: metadata.annotations.get(ours::TAINTED_AT).and_then(wire::parse_time),
        drain_by: drain_by.flatten(),
        unreadable: [
            (gke::TERMINATION, ends),
            (gke::SCHEDULED_MAINTENANCE, scheduled),
            (ours::DRAIN_BY, drain_by),
        ]
        .into_iter()
        .find_map(|(key, time)| (time == Some(None)).then_some(key)),
        is_unneeded: spec.taints.iter().any(|taint| taint.key == autoscaler::DELETION_CANDIDATE),
        protection: match [ours::PROTECTS, autoscaler::SCALE_DOWN_DISABLED]
            .map(|key| metadata.annotations.is_true(key))
        {
            [true, _] => Protection::Ours,
            [false, true] => Protection::Others,
            [false, false] => Protection::None,
        },
        ends: ends.flatten(),
        kept_for: metadata.annotations.get(ours::KEPT_FOR).map(Into::into),
        reservations: metadata.annotations.get(ours::RESERVATIONS).map(Into::into),
        recent_use: metadata.annotations.get(ours::RECENT_USE).map(Into::into),
        name: metadata.name.into(),
        labels: metadata.labels,
        taints: spec
            .taints
            .into_iter()
            .filter(|taint| taint.effect != "PreferNoSchedule")
            .collect(),
        chips,
        supply: if count(&allocatable.tpu).is_some() { Supply::Plugin } else { Supply::None },
        devices: Vec::new(),
        allocatable: Resources {
            cpu: millis(&allocatable.cpu).unwrap_or(0),
            memory: millis(&allocatable.memory).unwrap_or(0),
            storage: millis(&allocatable.storage).unwrap_or(0),
            pods: millis(&allocatable.pods).unwrap_or(u64::MAX),
        },
        outage,
        wiring,
        unsized_wiring,
    }
}

/// Why a TPU host with this many chips is left out, if it is.
pub fn wiring_fault(node: &Metadata, chips: u32) -> Option<String> {
    wiring(node, chips).err().map(|fault| fault.to_string())
}

fn wiring(node: &Metadata, chips: u32) -> Result<Wiring, Garbled> {
    let labels = &node.labels;
    let required = |key| labels.get(key).ok_or(Garbled::Missing(key));
    let accelerator = required(gke::ACCELERATOR)?.into();
    let dynamic = labels.get(gke::TOPOLOGY_MODE) == Some("PROVISION_ONLY");
    let partitions = partitions(labels, dynamic);

    let formed = labels.get(gke::SLICE).filter(|_| labels.get(gke::TOPOLOGY).is_some());
    let slice = if dynamic && formed.is_none() {
        None
    } else {
        let topology: Topology = required(gke::TOPOLOGY)?.parse()?;
        let hosts = topology.hosts(chips).ok_or(Garbled::Indivisible(topology, chips))?;
        let id = match (formed, partitions.iter().find(|partition| partition.topology == topology))
        {
            (Some(name), _) => SliceId::Dynamic(name.into()),
            (None, Some(partition)) => partition.id.clone(),
            (None, None) if hosts == 1 => SliceId::Host(node.name.as_str().into()),
            (None, None) => SliceId::Pool(required(gke::NODE_POOL)?.into()),
        };
        Some((topology, id))
    };

    let is_known = dynamic
        && partitions.len() >= PARTITION_LEVELS
        && node.annotations.get(gke::CREATED_BY_MIG).is_some();
    let block = labels.get(gke::RESERVATION).zip(labels.get(gke::BLOCK)).filter(|_| is_known);
    let block = block.map(|(reservation, block)| format!("{reservation}/{block}").into());
    Ok(Wiring { accelerator, slice, partitions, dynamic, block })
}

/// TPU7x hosts say `gke-tpu-partition-2x2x2-id`, and older ones `gke-tpu-slice-2x4-id`.
fn partitions(labels: &Labels, dynamic: bool) -> Vec<PartitionLabel> {
    let read = |(key, id): (&str, &str)| {
        let stem = key.strip_suffix("-id").filter(|_| !id.is_empty())?;
        let group = stem.strip_prefix("cloud.google.com/gke-tpu-")?;
        let topology =
            group.strip_prefix("partition-").or(group.strip_prefix("slice-"))?.parse().ok()?;
        let health = match labels.get(&format!("{stem}-state")) {
            Some("HEALTHY") => Health::Healthy,
            Some("DEGRADED") => Health::Degraded,
            // Only the slice controller writes states, and static pools may lack one.
            None if !dynamic => Health::Healthy,
            _ => Health::Unusable,
        };
        let id = if dynamic {
            SliceId::Partition(id.into())
        } else {
            SliceId::SubSlice(Name::from(format!(
                "{}/{id}",
                labels.get(gke::NODE_POOL).unwrap_or_default()
            )))
        };
        Some(PartitionLabel { topology, id, health })
    };
    let mut partitions: Vec<_> = labels.iter().filter_map(read).collect();
    partitions.sort_by_key(|partition| partition.topology);
    partitions.dedup_by_key(|partition| partition.topology);
    partitions
}
