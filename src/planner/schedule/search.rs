//! Finds the best sites for one gang.
//!
//! 1. List the pieces of each shape that the gang could have.
//! 2. Drop those that are out of scope or already beaten, then those that don't fit.
//! 3. Join cubes of one block into sites, where the shape needs several.
//! 4. Rank the sites.

use std::{
    cell::{Cell, OnceCell},
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
};

use super::{
    fit::{Drawbacks, Fit},
    packing::{Packing, Slack},
    preemption,
    shortlist::{Contest, Shortlist},
    snapshot::{Access, Rights, Snapshot},
};
use crate::{
    model::{
        Creator, Name, Shape, SliceId, Split, StatedShape,
        names::{TPU, ours},
    },
    planner::{
        Flaw, Site,
        gang_id::GangId,
        site::{self, Piece},
        state::{Cost, Victims},
    },
};

/// Which of the hosts that are held a search may take.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Scope {
    Vacant,
    /// Those of gangs below this priority, as far as disruption budgets allow.
    Preempting(i32),
    /// The same, as if there were no budgets. It tells whether budgets are the obstacle.
    Unbudgeted(i32),
    /// The same, and as if Kueue had admitted nothing.
    Unprotected(i32),
    /// Any, the least busy first: where the gang could go if it waited long enough.
    Eventually,
}

pub(super) type HostSet<'a> = &'a dyn Fn(&Name) -> bool;

/// One gang's search.
pub(crate) struct Search<'a> {
    pub(super) snapshot: &'a Snapshot<'a>,
    pub(super) gang: Option<&'a GangId>,
    pub(super) stated: &'a StatedShape,
    /// The shape that the gang's siblings have taken.
    pub(super) shape: Option<&'a Shape>,
    /// The gang's pods, which decide among shapes where none is stated.
    pub(super) pods: usize,
    pub(crate) fit: Fit<'a>,
    pub(super) rights: &'a Rights,
    pub(super) excluded: HostSet<'a>,
    /// Victims that the gang's sibling replicas have already paid for.
    pub(super) paid_for: &'a BTreeSet<GangId>,
}

/// A site that a search found.
#[derive(Clone, Debug)]
pub(crate) struct Placement {
    pub(crate) site: Site,
    pub(crate) victims: BTreeSet<GangId>,
    pub(super) rank: Rank,
}

impl Placement {
    /// The site as a gang would claim it, and its victims.
    pub(crate) fn into_claim(self, snapshot: &Snapshot, id: &GangId) -> (Site, Victims) {
        let (state, victims) = (snapshot.state, snapshot.victims(&self.site, self.victims));
        let Site { shape, id: mut slice, partitions, .. } = self.site;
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
        (Site::find(&state.inventory, shape, slice, partitions), victims)
    }
}

/// Less is better. Sites of equal rank go by name.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
#[expect(clippy::struct_excessive_bools, reason = "a sort key")]
pub(super) struct Rank {
    /// The hosts that are in use, under [`Scope::Eventually`].
    pub(super) busy: usize,
    /// For a reservation, whose pods are unknown: a host has a taint that admission doesn't cover.
    pub(super) tainted: bool,
    cost: Cost,
    /// Slices are kept for the workload, and this is not one of them.
    is_away: bool,
    crowded: bool,
    suspect: bool,
    degraded: bool,
    covered: bool,
    unformed: bool,
    formed_for_another: bool,
    slack: Slack,
}

/// The best sites, which don't overlap, and the nearest miss among the rest.
#[derive(Default)]
pub(crate) struct Found {
    pub(crate) placements: Vec<Placement>,
    pub(super) miss: Option<Flaw>,
}

struct Candidate<'a> {
    piece: Piece<'a>,
    victims: BTreeSet<GangId>,
    rank: Rank,
}

impl<'a> Search<'a> {
    /// For no gang in particular: one with no rights, which fits any host.
    pub(crate) fn anonymous(
        snapshot: &'a Snapshot,
        stated: &'a StatedShape,
        excluded: HostSet<'a>,
    ) -> Self {
        let (fit, rights, paid_for) = (Fit::default(), Rights::NONE, const { &BTreeSet::new() });
        Self { snapshot, gang: None, stated, shape: None, pods: 0, fit, rights, excluded, paid_for }
    }

    /// The shapes that the gang could have, best first.
    pub(crate) fn shapes(&self) -> Vec<Shape> {
        if let Some(shape) = self.shape {
            return vec![shape.clone()];
        }
        let mut shapes = site::shapes(&self.snapshot.state.inventory, self.stated, self.pods);
        // Pods that may well be one job wait for a slice that holds them all, if there is any.
        let holds_all = |shape: &Shape| match self.fit.workers.first().map(|pod| pod.origin.split) {
            Some(Split::Never) => shape.hosts() >= self.pods,
            Some(Split::ByIndex { .. }) => shape.hosts() == self.pods,
            Some(Split::ByFilling) | None => false,
        };
        if shapes.iter().any(holds_all) {
            shapes.retain(|shape| shape.hosts() >= self.pods);
        }
        shapes
    }

    /// Up to `count` sites of the best shape that has any.
    pub(crate) fn run(&self, scope: Scope, count: usize) -> Found {
        let mut found = Found::default();
        for shape in &self.shapes() {
            let candidates = self.candidates(shape, scope, count, &mut found.miss);
            found.placements = self.choose(shape, candidates, scope, count, &mut found.miss);
            if !found.placements.is_empty() {
                break;
            }
        }
        found
    }

    /// Up to `count` sites, of whichever shapes have the least busy ones.
    pub(super) fn run_over_all_shapes(&self, scope: Scope, count: usize) -> Vec<Placement> {
        let mut placements = Vec::new();
        for shape in self.shapes() {
            let candidates = self.candidates(&shape, scope, count, &mut None);
            placements.extend(self.choose(&shape, candidates, scope, count, &mut None));
        }
        placements.sort_by_key(|placement| placement.rank.busy);
        placements.truncate(count);
        placements
    }

    pub(crate) fn pieces<'s>(
        &'s self,
        shape: &'s Shape,
        wants_full: impl Fn(usize) -> bool + Copy,
    ) -> impl Iterator<Item = Piece<'s>> {
        let may_form =
            self.snapshot.state.policy.manage_slices && self.snapshot.state.inventory.slice_api;
        site::pieces(
            &self.snapshot.state.inventory,
            shape,
            self.stated.topology.is_some(),
            may_form,
            wants_full,
        )
    }

    fn candidates<'s>(
        &'s self,
        shape: &'s Shape,
        scope: Scope,
        count: usize,
        miss: &mut Option<Flaw>,
    ) -> Vec<Candidate<'s>> {
        let state = self.snapshot.state;
        let is_free = |host: &Name| self.access(host) == Some(Access::Free);
        let mut packing = Packing::new(&state.inventory, &is_free);
        let history = self.gang.map(|id| state.histories.get(id));
        let is_suspect = |host: &Name| {
            state.slices.is_suspect(host) || history.is_some_and(|it| it.avoids(host))
        };
        let (kept, unit) = (self.snapshot.kept_slices(), self.rights.unit.as_ref());
        let has_home = unit.is_some_and(|unit| kept.of_unit(unit).next().is_some());
        let is_home = |host: &Name| kept.of_host(host).map(|it| &it.unit) == unit;
        let is_tainted = |name: &Name| {
            let host = state.inventory.host(name);
            host.is_some_and(|host| host.taints.iter().any(|taint| taint.key != TPU))
        };
        let digest = self.gang.map(|id| id.digest("")).unwrap_or_default();
        // Where sites can overlap or break a budget, a runner-up may be needed.
        let wants_only_the_best = count == 1 && matches!(scope, Scope::Vacant | Scope::Eventually);
        let (mut candidates, mut shortlist) = (Vec::new(), Shortlist::default());
        // One wholly busy slice is as good as another, so a few are enough.
        let whole_slices = Cell::new(0);
        let wants_full = |size| match scope {
            Scope::Vacant => false,
            Scope::Eventually => size < shape.hosts() || whole_slices.get() < count,
            Scope::Preempting(_) | Scope::Unbudgeted(_) | Scope::Unprotected(_) => true,
        };
        let mut displaceable = HashMap::new();
        for piece in self.pieces(shape, wants_full) {
            let Some((victims, busy)) = self.price(&piece, scope, &mut displaceable) else {
                continue;
            };
            if busy == shape.hosts() && whole_slices.get() >= count {
                continue;
            }
            // The rank is filled in from the cheapest part to the dearest, and can only get worse.
            let contest = self.contest(&piece);
            let cutoff = shortlist.cutoff(contest).filter(|_| wants_only_the_best);
            let is_beaten = |rank: Rank| cutoff.is_some_and(|cutoff| cutoff <= rank);
            let rank = Rank { busy, unformed: piece.is_unformed(), ..Rank::default() };
            if is_beaten(rank) {
                continue;
            }
            let rank = Rank {
                tainted: self.gang.is_none() && piece.hosts().any(is_tainted),
                cost: preemption::cost(state, &victims, self.paid_for),
                is_away: has_home && !piece.hosts().all(is_home),
                suspect: piece.hosts().any(is_suspect),
                formed_for_another: self.formed_for(&piece).is_some_and(|key| **key != *digest),
                slack: match state.policy.rival_packing.zip(piece.hosts().next()) {
                    Some((rank, first)) => Slack::arbitrary(rank(first, state.clock.now())),
                    None => packing.slack(&piece),
                },
                ..rank
            };
            if is_beaten(rank) {
                continue;
            }
            let rank = match self.fit.judge(state, &piece) {
                Ok(Drawbacks { crowded, degraded, covered }) => {
                    Rank { crowded, degraded, covered, ..rank }
                }
                Err(flaw) => {
                    *miss = (*miss).max(Some(flaw));
                    continue;
                }
            };
            whole_slices.update(|found| found + usize::from(piece.size == shape.hosts()));
            shortlist.add(contest, rank);
            let is_ideal = rank == Rank { slack: Slack::none(&piece), ..Rank::default() };
            candidates.push(Candidate { piece, victims, rank });
            if is_ideal && wants_only_the_best {
                break;
            }
        }
        candidates
    }

    fn contest(&self, piece: &Piece) -> Contest<'_> {
        let places = piece.shape.hosts() / piece.size;
        let first = piece.hosts().next().filter(|_| places > 1);
        Contest {
            block: first.and_then(|name| self.snapshot.state.inventory.host(name)?.block()),
            places,
        }
    }

    /// The gangs that taking the piece displaces and its busy hosts, if it is in scope.
    /// A large gang stands on thousands of pieces, so `displaceable` remembers each verdict.
    fn price<'s>(
        &'s self,
        piece: &Piece,
        scope: Scope,
        displaceable: &mut HashMap<&'s GangId, bool>,
    ) -> Option<(BTreeSet<GangId>, usize)> {
        let snapshot = self.snapshot;
        let (mut victims, mut busy) = (BTreeSet::new(), 0);
        for host in piece.hosts() {
            match (self.access(host)?, scope) {
                (Access::Reserved(_) | Access::Kept(_), _)
                | (Access::Awaited(_), Scope::Vacant) => return None,
                // A host that is down is a flaw, which the fit reports.
                (Access::Free | Access::Down, _) => {}

                (Access::Held, Scope::Vacant) => {
                    snapshot.tenants(host).all(|tenant| self.is_own(tenant)).then_some(())?;
                }
                (Access::Held | Access::Awaited(_), Scope::Eventually) => busy += 1,
                (
                    access,
                    Scope::Preempting(priority)
                    | Scope::Unbudgeted(priority)
                    | Scope::Unprotected(priority),
                ) => {
                    if matches!(access, Access::Awaited(theirs) if theirs >= priority) {
                        return None;
                    }
                    for tenant in snapshot.tenants(host) {
                        let tenant = tenant?;
                        if !victims.contains(tenant) {
                            let judge = || self.may_displace(tenant, priority, scope);
                            displaceable.entry(tenant).or_insert_with(judge).then_some(())?;
                            victims.insert(tenant.clone());
                        }
                    }
                }
            }
        }
        Some((victims, busy))
    }

    fn may_displace(&self, tenant: &GangId, priority: i32, scope: Scope) -> bool {
        let state = self.snapshot.state;
        let is_sibling = self.gang.is_some_and(|id| id.group == tenant.group)
            || (self.rights.unit.is_some()
                && self.rights.unit.as_ref() == state.gangs.unit(&tenant.group));
        !is_sibling
            && preemption::outranks(self.snapshot, tenant, priority)
            && (matches!(scope, Scope::Unprotected(_)) || !preemption::is_protected(state, tenant))
    }

    fn access(&self, host: &Name) -> Option<Access<'_>> {
        (!(self.excluded)(host)).then(|| self.snapshot.access(host, self.rights))
    }

    /// The gang that we formed the piece's Slice for. After a restart, it finds its way back.
    fn formed_for(&self, piece: &Piece) -> Option<&Name> {
        let SliceId::Dynamic(name) = &*piece.id else { return None };
        match &self.snapshot.state.inventory.dynamic().get(name)?.creator {
            Creator::Us(key) => Some(key),
            Creator::Anyone | Creator::Workload => None,
        }
    }

    /// A gang that moves may keep hosts of the claim that it leaves.
    fn is_own(&self, tenant: Option<&GangId>) -> bool {
        tenant.is_some_and(|id| {
            Some(id) == self.gang && self.snapshot.state.gangs.get(id).placed().next().is_none()
        })
    }

    /// Turns candidates into the best `count` sites.
    fn choose(
        &self,
        shape: &Shape,
        mut candidates: Vec<Candidate>,
        scope: Scope,
        count: usize,
        miss: &mut Option<Flaw>,
    ) -> Vec<Placement> {
        let state = self.snapshot.state;
        // Cubes of one victim stay adjacent, so that a run of them evicts few gangs.
        candidates.sort_by(|a, b| {
            (a.rank, &a.victims, &a.piece.id).cmp(&(b.rank, &b.victims, &b.piece.id))
        });
        let promised = OnceCell::new();
        let affordable = |parts: &[&Candidate]| {
            !matches!(scope, Scope::Preempting(_)) || state.inventory.budgets.is_empty() || {
                let victims: BTreeSet<_> =
                    parts.iter().flat_map(|part| &part.victims).chain(self.paid_for).collect();
                let promised = promised.get_or_init(|| self.snapshot.promised_evictions());
                preemption::broken_budget(state, victims, promised).is_none()
            }
        };

        let mut sites: Vec<Vec<&Candidate>> = Vec::new();
        let mut blocks: BTreeMap<Option<&Name>, Vec<&Candidate>> = BTreeMap::new();
        for candidate in &candidates {
            let Contest { block, places } = self.contest(&candidate.piece);
            let parts = blocks.entry(block).or_default();
            parts.push(candidate);
            if !affordable(parts) {
                parts.pop();
            } else if parts.len() == places {
                sites.push(std::mem::take(parts));
            }
        }
        if blocks.values().any(|parts| !parts.is_empty()) {
            *miss = (*miss).max(Some(Flaw::SmallBlock));
        }

        let mut ranked: Vec<_> = sites.iter().map(|parts| (self.rank(parts), parts)).collect();
        ranked.sort_by_key(|(rank, _)| *rank);
        // An idle Slice overlaps the partitions under it.
        let mut taken = HashSet::new();
        let disjoint = ranked.into_iter().filter(|(_, parts)| {
            let hosts = || parts.iter().flat_map(|part| part.piece.hosts());
            hosts().all(|host| !taken.contains(host)) && hosts().all(|host| taken.insert(host))
        });
        let mut holds_together = |placement: &Placement| {
            let verdict = self.fit.holds_together(state, &placement.site.as_piece());
            *miss = (*miss).max(verdict.err());
            verdict.is_ok()
        };
        let placements = disjoint.filter_map(|(rank, parts)| join(shape, parts, rank));
        placements
            .filter(|placement| placement.site.partitions.len() < 2 || holds_together(placement))
            .take(count)
            .collect()
    }

    /// A site ranks as its worst part does, with the costs of all its parts.
    fn rank(&self, parts: &[&Candidate]) -> Rank {
        if let [only] = parts {
            return only.rank;
        }
        let victims: BTreeSet<_> = parts.iter().flat_map(|part| &part.victims).collect();
        let any = |test: fn(&Rank) -> bool| parts.iter().any(|part| test(&part.rank));
        Rank {
            busy: parts.iter().map(|part| part.rank.busy).sum(),
            cost: preemption::cost(self.snapshot.state, victims, self.paid_for),
            is_away: any(|rank| rank.is_away),
            tainted: any(|rank| rank.tainted),
            crowded: any(|rank| rank.crowded),
            suspect: any(|rank| rank.suspect),
            degraded: any(|rank| rank.degraded),
            covered: any(|rank| rank.covered),
            unformed: true,
            formed_for_another: false,
            slack: parts.iter().map(|part| part.rank.slack).min().unwrap_or_default(),
        }
    }
}

/// An unformed site goes by its first partition until it is claimed.
fn join(shape: &Shape, parts: &[&Candidate], rank: Rank) -> Option<Placement> {
    let pieces = || parts.iter().map(|part| &part.piece);
    let mut hosts: Vec<Name> = pieces().flat_map(Piece::hosts).cloned().collect();
    let mut partitions: Vec<Name> =
        pieces().filter(|piece| piece.is_unformed()).map(|piece| piece.id.name().clone()).collect();
    hosts.sort();
    partitions.sort();
    let id = parts.first()?.piece.id.clone().into_owned();
    let victims = parts.iter().flat_map(|part| &part.victims).cloned().collect();
    Some(Placement { site: Site { shape: shape.clone(), id, hosts, partitions }, victims, rank })
}
