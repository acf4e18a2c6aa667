//! Finds the best sites for one gang.
//!
//! 1. List the pieces of each shape that the gang could have.
//! 2. Drop those that are out of reach or already beaten, then those that don't fit.
//! 3. Join cubes of one block into sites, where the shape needs several.
//! 4. Rank the sites.

use std::{
    cell::{Cell, OnceCell},
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
};

use super::{
    Flaw, GangId, Planner, Site,
    fit::{Blemishes, Fit},
    packing::{Gauge, Slack, block_of},
    shortlist::{Field, Shortlist},
    site::{self, Piece},
    toll::Toll,
};
use crate::model::{Creator, Name, Shape, SliceId, Split, StatedShape, names::TPU};

/// Which hosts a search may take.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Reach {
    Vacant,
    /// Also those of gangs below this priority, as far as disruption budgets allow.
    Preempting(i32),
    /// The same, as if there were no budgets. It tells whether budgets are the obstacle.
    Unbudgeted(i32),
    /// Any, the least busy first: where the gang could go if it waited long enough.
    Eventually,
}

/// One gang's search. It changes nothing.
pub(super) struct Search<'a> {
    pub(super) planner: &'a Planner,
    /// Absent when looking for a reservation.
    pub(super) gang: Option<&'a GangId>,
    pub(super) stated: &'a StatedShape,
    /// The shape that the gang's siblings have taken.
    pub(super) shape: Option<&'a Shape>,
    /// The gang's pods, which decide among shapes where none is stated.
    pub(super) pods: usize,
    pub(super) fit: Fit<'a>,
    pub(super) off_limits: &'a dyn Fn(&Name) -> bool,
    /// Victims that the gang's sibling replicas have already paid for.
    pub(super) fallen: &'a BTreeSet<GangId>,
}

/// A site that a search found.
#[derive(Clone, Debug)]
pub(super) struct Find {
    pub(super) site: Site,
    pub(super) victims: BTreeSet<GangId>,
    pub(super) rank: Rank,
}

/// Less is better. Sites of equal rank go by name.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
#[expect(clippy::struct_excessive_bools, reason = "a sort key")]
pub(super) struct Rank {
    /// The hosts that are in use, under [`Reach::Eventually`].
    pub(super) busy: usize,
    /// For a reservation, whose pods are unknown: a host has a taint that admission doesn't cover.
    pub(super) tainted: bool,
    toll: Toll,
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
pub(super) struct Found {
    pub(super) finds: Vec<Find>,
    pub(super) miss: Option<Flaw>,
}

struct Candidate<'a> {
    piece: Piece<'a>,
    victims: BTreeSet<GangId>,
    rank: Rank,
}

impl Search<'_> {
    /// The shapes that the gang could have, best first.
    pub(super) fn shapes(&self) -> Vec<Shape> {
        if let Some(shape) = self.shape {
            return vec![shape.clone()];
        }
        let mut shapes = site::shapes(&self.planner.inventory, self.stated, self.pods);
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
    pub(super) fn run(&self, reach: Reach, count: usize) -> Found {
        let mut found = Found::default();
        for shape in &self.shapes() {
            let candidates = self.candidates(shape, reach, count, &mut found.miss);
            found.finds = self.choose(shape, candidates, reach, count, &mut found.miss);
            if !found.finds.is_empty() {
                break;
            }
        }
        found
    }

    /// Up to `count` sites, of whichever shapes have the least busy ones.
    pub(super) fn run_over_all_shapes(&self, reach: Reach, count: usize) -> Vec<Find> {
        let mut finds = Vec::new();
        for shape in self.shapes() {
            let candidates = self.candidates(&shape, reach, count, &mut None);
            finds.extend(self.choose(&shape, candidates, reach, count, &mut None));
        }
        finds.sort_by_key(|find| find.rank.busy);
        finds.truncate(count);
        finds
    }

    pub(super) fn pieces<'s>(
        &'s self,
        shape: &'s Shape,
        wants_full: impl Fn(usize) -> bool + Copy,
    ) -> impl Iterator<Item = Piece<'s>> {
        let may_form = self.planner.policy.manage_slices && self.planner.inventory.slice_api;
        site::pieces(
            &self.planner.inventory,
            shape,
            self.stated.topology.is_some(),
            may_form,
            wants_full,
        )
    }

    fn candidates<'s>(
        &'s self,
        shape: &'s Shape,
        reach: Reach,
        count: usize,
        miss: &mut Option<Flaw>,
    ) -> Vec<Candidate<'s>> {
        let planner = self.planner;
        let is_up =
            |name: &Name| planner.inventory.host(name).is_some_and(|it| it.outage.is_none());
        let is_free =
            |host: &Name| planner.is_vacant(host) && is_up(host) && !(self.off_limits)(host);
        let mut gauge = Gauge::new(planner, &is_free);
        let shunned = self.gang.and_then(|id| planner.histories.get(id)).map(|h| &h.shunned);
        let is_suspect = |host: &Name| {
            planner.slices.suspects.contains_key(host) || shunned.is_some_and(|s| s.contains(host))
        };
        let is_tainted = |name: &Name| {
            let host = planner.inventory.host(name);
            host.is_some_and(|host| host.taints.iter().any(|taint| taint.key != TPU))
        };
        let digest = self.gang.map(|id| id.digest("")).unwrap_or_default();
        // Where sites can overlap or break a budget, a runner-up may be needed.
        let wants_only_the_best = count == 1 && matches!(reach, Reach::Vacant | Reach::Eventually);
        let (mut candidates, mut shortlist) = (Vec::new(), Shortlist::default());
        // One wholly busy slice is as good as another, so a few are enough.
        let whole_slices = Cell::new(0);
        let wants_full = |size| match reach {
            Reach::Vacant => false,
            Reach::Eventually => size < shape.hosts() || whole_slices.get() < count,
            Reach::Preempting(_) | Reach::Unbudgeted(_) => true,
        };
        let mut displaceable = HashMap::new();
        for piece in self.pieces(shape, wants_full) {
            let Some((victims, busy)) = self.reach(&piece, reach, &mut displaceable) else {
                continue;
            };
            if busy == shape.hosts() && whole_slices.get() >= count {
                continue;
            }
            // The rank is filled in from the cheapest part to the dearest, and can only get worse.
            let field = self.field(&piece);
            let cutoff = shortlist.cutoff(field).filter(|_| wants_only_the_best);
            let is_beaten = |rank: Rank| cutoff.is_some_and(|cutoff| cutoff <= rank);
            let rank = Rank { busy, unformed: piece.is_unformed(), ..Rank::default() };
            if is_beaten(rank) {
                continue;
            }
            let rank = Rank {
                tainted: self.gang.is_none() && piece.hosts().any(is_tainted),
                toll: planner.toll(victims.difference(self.fallen)),
                suspect: piece.hosts().any(is_suspect),
                formed_for_another: self.formed_for(&piece).is_some_and(|key| **key != *digest),
                slack: match planner.policy.rival_packing.zip(piece.hosts().next()) {
                    Some((rank, first)) => Slack::arbitrary(rank(first, planner.now)),
                    None => gauge.slack(&piece),
                },
                ..rank
            };
            if is_beaten(rank) {
                continue;
            }
            let rank = match self.fit.judge(planner, &piece) {
                Ok(Blemishes { crowded, degraded, covered }) => {
                    Rank { crowded, degraded, covered, ..rank }
                }
                Err(flaw) => {
                    *miss = (*miss).max(Some(flaw));
                    continue;
                }
            };
            whole_slices.update(|found| found + usize::from(piece.size == shape.hosts()));
            shortlist.add(field, rank);
            let is_ideal = rank == Rank { slack: Slack::none(&piece), ..Rank::default() };
            candidates.push(Candidate { piece, victims, rank });
            if is_ideal && wants_only_the_best {
                break;
            }
        }
        candidates
    }

    fn field(&self, piece: &Piece) -> Field<'_> {
        let places = piece.shape.hosts() / piece.size;
        let first = piece.hosts().next().filter(|_| places > 1);
        Field { block: first.and_then(|name| block_of(self.planner.inventory.host(name)?)), places }
    }

    /// The gangs that taking the piece displaces and its busy hosts, if it is within reach.
    /// A large gang stands on thousands of pieces, so `displaceable` remembers each verdict.
    fn reach<'s>(
        &'s self,
        piece: &Piece,
        reach: Reach,
        displaceable: &mut HashMap<&'s GangId, bool>,
    ) -> Option<(BTreeSet<GangId>, usize)> {
        let planner = self.planner;
        let (mut victims, mut busy) = (BTreeSet::new(), 0);
        for host in piece.hosts() {
            if (self.off_limits)(host) {
                return None;
            }
            match reach {
                Reach::Vacant if planner.tenants(host).all(|t| self.is_own(t)) => {}
                Reach::Vacant => return None,
                Reach::Eventually => busy += usize::from(!planner.is_vacant(host)),
                Reach::Preempting(priority) | Reach::Unbudgeted(priority) => {
                    for tenant in planner.tenants(host) {
                        let tenant = tenant?;
                        if !victims.contains(tenant) {
                            let sibling = self.gang.is_some_and(|id| id.group == tenant.group);
                            let judge = || !sibling && planner.may_displace(tenant, priority);
                            if !*displaceable.entry(tenant).or_insert_with(judge) {
                                return None;
                            }
                            victims.insert(tenant.clone());
                        }
                    }
                }
            }
        }
        Some((victims, busy))
    }

    /// The gang that we formed the piece's Slice for. After a restart, it finds its way back.
    fn formed_for(&self, piece: &Piece) -> Option<&Name> {
        let SliceId::Dynamic(name) = &*piece.id else { return None };
        match &self.planner.inventory.dynamic().get(name)?.creator {
            Creator::Us(key) => Some(key),
            Creator::Anyone | Creator::Workload => None,
        }
    }

    /// A gang that moves may keep hosts of the claim that it leaves.
    fn is_own(&self, tenant: Option<&GangId>) -> bool {
        tenant.is_some_and(|id| {
            Some(id) == self.gang
                && self.planner.gangs.get(id).is_some_and(|gang| gang.placed().next().is_none())
        })
    }

    /// Turns candidates into the best `count` sites.
    fn choose(
        &self,
        shape: &Shape,
        mut candidates: Vec<Candidate>,
        reach: Reach,
        count: usize,
        miss: &mut Option<Flaw>,
    ) -> Vec<Find> {
        let planner = self.planner;
        // Cubes of one victim stay adjacent, so that a run of them evicts few gangs.
        candidates.sort_by(|a, b| {
            (a.rank, &a.victims, &a.piece.id).cmp(&(b.rank, &b.victims, &b.piece.id))
        });
        let promised = OnceCell::new();
        let affordable = |parts: &[&Candidate]| {
            !matches!(reach, Reach::Preempting(_)) || planner.inventory.budgets.is_empty() || {
                let victims: BTreeSet<_> =
                    parts.iter().flat_map(|part| &part.victims).chain(self.fallen).collect();
                let promised = promised.get_or_init(|| planner.promised_evictions());
                planner.broken_budget(victims, promised).is_none()
            }
        };

        let mut sites: Vec<Vec<&Candidate>> = Vec::new();
        let mut blocks: BTreeMap<Option<&Name>, Vec<&Candidate>> = BTreeMap::new();
        for candidate in &candidates {
            let Field { block, places } = self.field(&candidate.piece);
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
        let mut holds_together = |find: &Find| {
            let verdict = self.fit.holds_together(planner, &find.site.as_piece());
            *miss = (*miss).max(verdict.err());
            verdict.is_ok()
        };
        let finds = disjoint.map(|(rank, parts)| join(shape, parts, rank));
        finds
            .filter(|find| find.site.partitions.len() < 2 || holds_together(find))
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
            toll: self.planner.toll(victims.into_iter().filter(|id| !self.fallen.contains(id))),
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
fn join(shape: &Shape, parts: &[&Candidate], rank: Rank) -> Find {
    let pieces = || parts.iter().map(|part| &part.piece);
    let mut hosts: Vec<Name> = pieces().flat_map(Piece::hosts).cloned().collect();
    let mut partitions: Vec<Name> =
        pieces().filter(|piece| piece.is_unformed()).map(|piece| piece.id.name().clone()).collect();
    hosts.sort();
    partitions.sort();
    let id = parts[0].piece.id.clone().into_owned();
    let victims = parts.iter().flat_map(|part| &part.victims).cloned().collect();
    Find { site: Site { shape: shape.clone(), id, hosts, partitions }, victims, rank }
}
