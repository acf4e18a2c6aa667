//! Tells a search which pieces it need not judge, since judging is most of its cost.

use std::collections::BinaryHeap;

use ahash::HashMap;

use crate::model::Name;

/// Pieces that compete with each other, and how many of them make a site.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Contest<'a> {
    /// Absent for whole slices.
    pub(super) block: Option<&'a Name>,
    pub(super) places: usize,
}

/// The ranks of the best pieces that fit, as many in each contest as make one site.
#[derive(Default)]
pub(super) struct Shortlist<'a, Rank>(HashMap<Contest<'a>, BinaryHeap<Rank>>);

impl<'a, Rank: Ord + Copy> Shortlist<'a, Rank> {
    /// The rank that a later piece has to beat, once every place is filled.
    pub(super) fn cutoff(&self, contest: Contest<'a>) -> Option<Rank> {
        self.0.get(&contest).filter(|ranks| ranks.len() == contest.places)?.peek().copied()
    }

    pub(super) fn add(&mut self, contest: Contest<'a>, rank: Rank) {
        let ranks = self.0.entry(contest).or_default();
        ranks.push(rank);
        if ranks.len() > contest.places {
            ranks.pop();
        }
    }
}
