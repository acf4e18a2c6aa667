//! Tells a search which pieces it need not judge, since judging is most of its cost.

use std::collections::BinaryHeap;

use ahash::HashMap;

use super::search::Rank;
use crate::model::Name;

/// Pieces that compete with each other, and how many of them make a site.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Field<'a> {
    /// Absent for whole slices.
    pub(super) block: Option<&'a Name>,
    pub(super) places: usize,
}

/// The ranks of the best pieces that fit, as many in each field as make one site.
#[derive(Default)]
pub(super) struct Shortlist<'a>(HashMap<Field<'a>, BinaryHeap<Rank>>);

impl<'a> Shortlist<'a> {
    /// The rank that a later piece has to beat, once every place is filled.
    pub(super) fn cutoff(&self, field: Field<'a>) -> Option<Rank> {
        self.0.get(&field).filter(|ranks| ranks.len() == field.places)?.peek().copied()
    }

    pub(super) fn add(&mut self, field: Field<'a>, rank: Rank) {
        let ranks = self.0.entry(field).or_default();
        ranks.push(rank);
        if ranks.len() > field.places {
            ranks.pop();
        }
    }
}
