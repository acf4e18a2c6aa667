//! A queue whose lanes are served in turn, so that a long or slow one holds up no other.

use std::{
    collections::{HashMap, VecDeque},
    hash::Hash,
};

/// How many items may be under way at once.
#[derive(Clone, Copy)]
pub(super) struct Limits {
    pub(super) per_lane: usize,
    /// From this many in all, only a lane that has none under way may start one.
    pub(super) shared: usize,
    pub(super) total: usize,
}

pub(super) struct Turns<K, T> {
    limits: Limits,
    /// The lanes that have an item waiting or under way.
    lanes: HashMap<K, Lane<T>>,
    /// Those that have one waiting, next first.
    order: VecDeque<K>,
    waiting: usize,
    under_way: usize,
}

struct Lane<T> {
    waiting: VecDeque<T>,
    under_way: usize,
}

impl<K: Clone + Eq + Hash, T> Turns<K, T> {
    pub(super) fn new(limits: Limits) -> Self {
        Self { limits, lanes: HashMap::new(), order: VecDeque::new(), waiting: 0, under_way: 0 }
    }

    pub(super) fn push(&mut self, key: K, item: T) {
        let empty = || Lane { waiting: VecDeque::new(), under_way: 0 };
        let lane = self.lanes.entry(key.clone()).or_insert_with(empty);
        if lane.waiting.is_empty() {
            self.order.push_back(key);
        }
        lane.waiting.push_back(item);
        self.waiting += 1;
    }

    /// While more than `most` wait, drops the oldest of the longest lane. Each lane keeps one.
    pub(super) fn shed(&mut self, most: usize) {
        while self.waiting > most
            && let Some(lane) = self.lanes.values_mut().max_by_key(|lane| lane.waiting.len())
            && lane.waiting.len() > 1
        {
            lane.waiting.pop_front();
            self.waiting -= 1;
        }
    }

    /// The next item that may start. Report its end with [`Self::finish`].
    pub(super) fn start(&mut self) -> Option<(K, T)> {
        let most = match self.under_way {
            all if all >= self.limits.total => return None,
            all if all >= self.limits.shared => 1,
            _ => self.limits.per_lane,
        };
        let at = self.order.iter().position(|key| self.lanes[key].under_way < most)?;
        let key = self.order.remove(at)?;
        let lane = self.lanes.get_mut(&key)?;
        let item = lane.waiting.pop_front()?;
        if !lane.waiting.is_empty() {
            self.order.push_back(key.clone());
        }
        lane.under_way += 1;
        (self.waiting, self.under_way) = (self.waiting - 1, self.under_way + 1);
        Some((key, item))
    }

    pub(super) fn finish(&mut self, key: &K) {
        let Some(lane) = self.lanes.get_mut(key) else { return };
        lane.under_way -= 1;
        self.under_way -= 1;
        if lane.under_way == 0 && lane.waiting.is_empty() {
            self.lanes.remove(key);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each character is an item in the lane of that name.
    fn queue(items: &str) -> Turns<char, usize> {
        let mut turns = Turns::new(Limits { per_lane: 3, shared: 4, total: 6 });
        items.chars().enumerate().for_each(|(item, lane)| turns.push(lane, item));
        turns
    }

    fn started(turns: &mut Turns<char, usize>) -> String {
        std::iter::from_fn(|| turns.start()).map(|(lane, _)| lane).collect()
    }

    #[test]
    fn lanes_take_turns_within_their_limits() {
        assert_eq!(started(&mut queue("aaaaa")), "aaa");
        assert_eq!(started(&mut queue("aaaaabbbbb")), "abab");
        assert_eq!(started(&mut queue("abcdefgh")), "abcdef");
    }

    #[test]
    fn a_lane_moves_while_stuck_ones_fill_the_shared_room() {
        let mut turns = queue("aaaaabbbbb");
        started(&mut turns);
        for item in 0..3 {
            turns.push('c', item);
        }
        for _ in 0..3 {
            assert_eq!(started(&mut turns), "c");
            turns.finish(&'c');
        }
    }

    #[test]
    fn the_longest_lane_pays_for_an_overflow() {
        let mut turns = queue("abbbbb");
        turns.shed(3);
        let left: Vec<_> = std::iter::from_fn(|| turns.start()).collect();
        assert_eq!(left, [('a', 0), ('b', 4), ('b', 5)]);
    }
}
