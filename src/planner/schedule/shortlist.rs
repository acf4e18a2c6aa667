//! Tells a search which partitions it need not judge, since judging is most of its cost.

use std::collections::BinaryHeap;

use ahash::HashMap;

use crate::model::Name;

/// Partitions that compete with each other, and how many of them make a placement.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct RankingGroup<'a> {
    /// Absent for whole slices.
    pub(super) block: Option<&'a Name>,
    pub(super) places: usize,
}

/// The ranks of the best partitions that fit, as many in each ranking group as make one placement.
#[derive(Default)]
pub(super) struct Shortlist<'a, Rank>(HashMap<RankingGroup<'a>, BinaryHeap<Rank>>);

impl<'a, Rank: Ord + Copy> Shortlist<'a, Rank> {
    /// The rank that a later partition has to beat, once every place is filled.
    pub(super) fn cutoff(&self, ranking_group: RankingGroup<'a>) -> Option<Rank> {
        self.0
            .get(&ranking_group)
            .filter(|ranks| ranks.len() == ranking_group.places)?
            .peek()
            .copied()
    }

    pub(super) fn add(&mut self, ranking_group: RankingGroup<'a>, rank: Rank) {
        let ranks = self.0.entry(ranking_group).or_default();
        ranks.push(rank);
        if ranks.len() > ranking_group.places {
            ranks.pop();
        }
    }
}
