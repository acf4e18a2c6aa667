//! What a search finds, and how its finds are ranked.

use std::{cmp::Reverse, collections::BTreeSet};

use super::{fit::Drawbacks, packing::Slack, preemption, snapshot::Snapshot, victim_order::Cost};
use crate::{
    model::{
        Creator, DynamicSlice, Host, Name, Shape, SliceId, Time, WorkloadKey,
        names::{TPU, ours},
    },
    planner::{
        Placement,
        gang_id::GangId,
        placement::Partition,
        state::{History, State},
    },
};

/// A placement that a search found.
#[derive(Clone, Debug)]
pub(crate) struct Proposal {
    pub(crate) placement: Placement,
    pub(crate) victims: BTreeSet<GangId>,
    /// Gangs on other slices that must stop too, to make room under their queue's limit.
    pub(crate) for_limit: BTreeSet<GangId>,
    pub(super) rank: Rank,
}

impl Proposal {
    /// The placement as a gang would claim it.
    pub(crate) fn into_placement(self, state: &State, id: &GangId) -> Placement {
        let Placement { shape, id: mut slice, partitions, .. } = self.placement;
        if matches!(slice, SliceId::Partition(_)) {
            // The same choice gives the same name, so a request that outlives a crash makes no duplicate.
            let name = |attempt: usize| {
                format!(
                    "{}-{}",
                    ours::NAME,
                    id.digest(&format!("/{}/{attempt}", partitions.join(",")))
                )
            };
            let is_taken =
                |&attempt: &usize| state.inventory.dynamic().contains_key(&*name(attempt));
            slice = SliceId::Dynamic(name((0..usize::MAX).take_while(is_taken).count()).into());
        }
        Placement::find(&state.inventory, shape, slice, partitions)
    }
}

/// Less is better. Placements of equal rank go by name.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
#[expect(clippy::struct_excessive_bools, reason = "a sort key")]
pub(super) struct Rank {
    /// When it could be had, in the scopes that go by that.
    pub(super) ready_at: Option<Time>,
    /// The hosts that are in use, in the scopes that wait for them.
    pub(super) busy: usize,
    /// For a reservation, whose pods are unknown: a host has a taint that admission doesn't cover.
    pub(super) tainted: bool,
    /// For a reclaim: some victim is guaranteed, and goes only if no borrower will do.
    pub(super) stops_guaranteed: bool,
    /// For a reclaim: how many tiers of their own queues would go before its victims.
    pub(super) seniority: usize,
    pub(super) cost: Cost,
    /// Slices are kept for the workload, and this is not one of them.
    pub(super) is_away: bool,
    pub(super) crowded: bool,
    pub(super) suspect: bool,
    /// Maintenance would end the run before its limit.
    pub(super) interrupted: bool,
    pub(super) degraded: bool,
    pub(super) failed_lately: bool,
    pub(super) maintenance: Option<Reverse<Time>>,
    pub(super) unneeded: bool,
    pub(super) covered: bool,
    pub(super) unformed: bool,
    pub(super) formed_for_another: bool,
    pub(super) slack: Slack,
}

/// A partition that is in a search's scope, and fits.
pub(super) struct Candidate<'a> {
    pub(super) partition: Partition<'a>,
    pub(super) victims: BTreeSet<GangId>,
    pub(super) rank: Rank,
}

/// What draws one gang to some hosts or away from them, whether or not they suit its pods.
pub(super) struct Preferences<'a> {
    snapshot: &'a Snapshot<'a>,
    /// The gang's history and digest. A reservation has neither.
    gang: Option<(&'a History, String)>,
    /// Its workload, if slices are kept for that.
    home: Option<&'a WorkloadKey>,
}

impl<'a> Preferences<'a> {
    pub(super) fn new(
        snapshot: &'a Snapshot,
        gang: Option<&GangId>,
        workload_key: Option<&'a WorkloadKey>,
    ) -> Self {
        Self {
            snapshot,
            gang: gang.map(|id| (snapshot.state.histories.get(id), id.digest(""))),
            home: workload_key
                .filter(|workload_key| snapshot.holds().of_workload(workload_key).next().is_some()),
        }
    }

    pub(super) fn weigh(&self, partition: &Partition, rank: Rank) -> Rank {
        let State { inventory, slices, rejections, .. } = self.snapshot.state;
        let is_tainted = |host: &Host| host.taints.iter().any(|taint| taint.key != TPU);
        let is_home = |host: &Name| {
            self.snapshot.holds().of_host(host).map(|it| &it.workload_key) == self.home
        };
        let is_suspect = |host: &Name| {
            slices.is_suspect(host)
                || rejections.contains(host)
                || self.gang.as_ref().is_some_and(|(history, _)| history.avoids(host))
        };
        // After a restart, a gang finds its way back to the Slice that we formed for it.
        let is_anothers = |slice: &DynamicSlice| matches!(&slice.creator, Creator::Us(key) if self.gang.as_ref().is_none_or(|(_, own)| **own != **key));
        Rank {
            tainted: self.gang.is_none() && partition.present(inventory).any(is_tainted),
            is_away: self.home.is_some() && !partition.hosts().all(is_home),
            suspect: partition.hosts().any(is_suspect),
            formed_for_another: matches!(&*partition.id, SliceId::Dynamic(name) if inventory.dynamic().get(name).is_some_and(is_anothers)),
            ..rank
        }
    }
}

impl Rank {
    pub(super) fn with(self, drawbacks: Drawbacks, has_run_limit: bool) -> Self {
        let Drawbacks { crowded, degraded, covered, failed_lately, maintenance, unneeded } =
            drawbacks;
        let interrupted = maintenance.is_some() && has_run_limit;
        Self {
            crowded,
            interrupted,
            degraded,
            failed_lately,
            maintenance,
            unneeded,
            covered,
            ..self
        }
    }

    /// A placement ranks as its worst partition does, with the costs of all of them.
    pub(super) fn of_placement(
        state: &State,
        members: &[&Candidate],
        earlier_victims: &BTreeSet<GangId>,
    ) -> Self {
        if let [only] = members {
            return only.rank;
        }
        let victims: BTreeSet<_> = members.iter().flat_map(|member| &member.victims).collect();
        let any = |test: fn(&Self) -> bool| members.iter().any(|member| test(&member.rank));
        Self {
            ready_at: members.iter().filter_map(|member| member.rank.ready_at).max(),
            stops_guaranteed: any(|rank| rank.stops_guaranteed),
            seniority: members.iter().map(|member| member.rank.seniority).max().unwrap_or_default(),
            busy: members.iter().map(|member| member.rank.busy).sum(),
            cost: preemption::cost(state, victims, earlier_victims),
            is_away: any(|rank| rank.is_away),
            tainted: any(|rank| rank.tainted),
            crowded: any(|rank| rank.crowded),
            suspect: any(|rank| rank.suspect),
            interrupted: any(|rank| rank.interrupted),
            degraded: any(|rank| rank.degraded),
            failed_lately: any(|rank| rank.failed_lately),
            maintenance: members.iter().filter_map(|member| member.rank.maintenance).max(),
            unneeded: any(|rank| rank.unneeded),
            covered: any(|rank| rank.covered),
            unformed: true,
            formed_for_another: false,
            slack: members.iter().map(|member| member.rank.slack).min().unwrap_or_default(),
        }
    }
}

/// An unformed placement goes by its first partition until it is claimed.
pub(super) fn join(shape: &Shape, members: &[&Candidate], rank: Rank) -> Option<Proposal> {
    let partitions = || members.iter().map(|member| &member.partition);
    let mut hosts: Vec<Name> = partitions().flat_map(Partition::hosts).cloned().collect();
    let mut partitions: Vec<Name> = partitions()
        .filter(|partition| partition.is_unformed())
        .map(|partition| partition.id.name().clone())
        .collect();
    hosts.sort();
    partitions.sort();
    let id = members.first()?.partition.id.clone().into_owned();
    let victims = members.iter().flat_map(|member| &member.victims).cloned().collect();
    Some(Proposal {
        placement: Placement { shape: shape.clone(), id, hosts, partitions },
        victims,
        for_limit: BTreeSet::new(),
        rank,
    })
}
