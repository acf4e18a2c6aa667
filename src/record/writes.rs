//! The record's writes that have yet to be made. Namespaces take turns, so that a flood in one, or
//! a quota that refuses its records, holds up no other.

use std::{
    collections::{BTreeMap, VecDeque},
    ops::Bound,
    time::Duration,
};

use ahash::HashMap;

use crate::model::{FleetDay, Name, Run, Time};

/// How long a namespace is passed over after one of its writes has failed.
const RETRY: Duration = Duration::from_secs(5);

/// Each is safe to repeat.
#[derive(Clone, Debug, PartialEq)]
pub enum Write {
    /// Creates or replaces a record.
    Run {
        run: Box<Run>,
        novelty: Novelty,
    },
    DeleteRun {
        namespace: Name,
        name: Name,
    },
    Day(FleetDay),
    DeleteDay(Name),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Novelty {
    /// Something may have been stored under its name.
    Known,
    New,
    /// New, and its submitter may yet be found among its workload's owners.
    Unsigned,
}

impl Write {
    /// Its object's namespace, which is empty for the fleet's days, and name.
    fn target(&self) -> (Name, Name) {
        match self {
            Self::Run { run, .. } => (run.namespace.clone(), run.name.clone()),
            Self::DeleteRun { namespace, name } => (namespace.clone(), name.clone()),
            Self::Day(day) => (Name::default(), day.name()),
            Self::DeleteDay(name) => (Name::default(), name.clone()),
        }
    }
}

/// A namespace's writes go in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Urgency {
    /// It makes room. A namespace adds no record until it has.
    Tidying,
    /// A crash would lose what it tells.
    Event,
    Routine,
}

/// A write that has been taken. Hand it back to [`Recorder::finish`](super::Recorder::finish).
#[derive(Clone, Debug)]
pub struct Turn {
    pub write: Write,
    urgency: Urgency,
    since: Time,
}

#[derive(Debug, Default)]
struct Lane {
    /// The latest for each object.
    waiting: HashMap<Name, Turn>,
    /// By urgency. A name whose write has been dropped or hastened is skipped.
    order: [VecDeque<Name>; 3],
    retry_at: Time,
}

/// One write is under way at a time, so those of a lane arrive in order.
#[derive(Debug, Default)]
pub(super) struct Writes {
    lanes: BTreeMap<Name, Lane>,
    last_served: Name,
    under_way: Option<(Urgency, Time)>,
}

impl Writes {
    pub(super) fn push(&mut self, write: Write, urgency: Urgency, now: Time) {
        let (namespace, name) = write.target();
        let lane = self.lanes.entry(namespace).or_default();
        let mut turn = Turn { write, urgency, since: now };
        let earlier = lane.waiting.remove(&name);
        if earlier.as_ref().is_none_or(|it| urgency < it.urgency) {
            lane.order[urgency as usize].push_back(name.clone());
        }
        if let Some(earlier) = earlier {
            (turn.urgency, turn.since) = (urgency.min(earlier.urgency), earlier.since);
            match (&earlier.write, &mut turn.write) {
                (Write::Run { novelty: Novelty::Known, .. }, _) => {}
                (Write::Run { novelty: first, .. }, Write::Run { novelty, .. }) => {
                    *novelty = *first;
                }
                // The cluster never had it.
                (Write::Run { .. }, Write::DeleteRun { .. }) => return,
                _ => {}
            }
        }
        lane.waiting.insert(name, turn);
    }

    /// The record of this name that is yet to be written.
    pub(super) fn waiting(&mut self, namespace: &str, name: &str) -> Option<&mut Run> {
        match &mut self.lanes.get_mut(namespace)?.waiting.get_mut(name)?.write {
            Write::Run { run, .. } => Some(run),
            _ => None,
        }
    }

    pub(super) fn start(&mut self, now: Time) -> Option<Turn> {
        self.lanes.retain(|_, lane| !lane.waiting.is_empty());
        let after = (Bound::Excluded(&self.last_served), Bound::Unbounded);
        let mut lanes = self.lanes.range::<Name, _>(after).chain(&self.lanes);
        self.last_served = lanes.find(|(_, lane)| lane.retry_at <= now)?.0.clone();
        let Lane { waiting, order, .. } = self.lanes.get_mut(&self.last_served)?;
        let mut names = order.iter_mut().flat_map(|it| std::iter::from_fn(|| it.pop_front()));
        let turn = names.find_map(|name| waiting.remove(&name))?;
        self.under_way = Some((turn.urgency, turn.since));
        Some(turn)
    }

    /// A write that has failed stays first in its lane.
    pub(super) fn finish(&mut self, mut turn: Turn, is_done: bool, now: Time) {
        self.under_way = None;
        if is_done {
            return;
        }
        // It may have been stored all the same.
        if let Write::Run { novelty, .. } = &mut turn.write {
            *novelty = Novelty::Known;
        }
        let (namespace, name) = turn.write.target();
        let lane = self.lanes.entry(namespace).or_default();
        lane.retry_at = now + RETRY;
        if !lane.waiting.contains_key(&name) {
            lane.order[turn.urgency as usize].push_front(name.clone());
            lane.waiting.insert(name, turn);
        }
    }

    pub(super) fn is_tidying(&self, namespace: &Name) -> bool {
        let is_sending = self.last_served == *namespace
            && self.under_way.is_some_and(|(urgency, _)| urgency == Urgency::Tidying);
        let is_tidying = |lane: &Lane| {
            lane.order[Urgency::Tidying as usize].iter().any(|it| lane.waiting.contains_key(it))
        };
        is_sending || self.lanes.get(namespace).is_some_and(is_tidying)
    }

    /// When the oldest event happened that is not stored yet. A lane that fails doesn't count, or
    /// one tenant's quota would stop the clock for all.
    pub(super) fn oldest_event(&self, now: Time) -> Option<Time> {
        let lanes = self.lanes.values().filter(|lane| lane.retry_at + RETRY <= now);
        let waiting = lanes.flat_map(|lane| lane.waiting.values()).map(|it| (it.urgency, it.since));
        let events = waiting.chain(self.under_way).filter(|it| it.0 == Urgency::Event);
        events.map(|(_, since)| since).min()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn put(namespace: &str, name: &str, is_new: bool) -> Write {
        let run = Run { namespace: namespace.into(), name: name.into(), ..Run::default() };
        Write::Run { run: run.into(), novelty: if is_new { Novelty::New } else { Novelty::Known } }
    }

    /// The names that are tried, in order. Writes to the namespace `refusing` fail.
    fn sent(writes: &mut Writes, now: Time, refusing: &str) -> String {
        let mut names = Vec::new();
        while let Some(turn) = writes.start(now) {
            let (namespace, name) = turn.write.target();
            names.push(name);
            writes.finish(turn, *namespace != *refusing, now);
        }
        names.join(" ")
    }

    #[test]
    fn namespaces_take_turns_and_one_that_fails_holds_up_no_other() {
        let mut writes = Writes::default();
        for name in ["a1", "a2", "b1", "b2", "b3", "c1"] {
            writes.push(put(&name[..1], name, true), Urgency::Event, Time(0));
        }
        assert_eq!(sent(&mut writes, Time(0), "a"), "a1 b1 c1 b2 b3");
        assert_eq!(sent(&mut writes, Time(0) + RETRY, ""), "a1 a2");
    }

    #[test]
    fn an_object_gets_one_write_and_none_if_it_came_and_went() {
        let mut writes = Writes::default();
        let delete = |name: &str| Write::DeleteRun { namespace: "a".into(), name: name.into() };
        for (write, urgency) in [
            (put("a", "routine", false), Urgency::Routine),
            (put("a", "hastened", false), Urgency::Routine),
            (put("a", "hastened", false), Urgency::Event),
            (put("a", "brief", true), Urgency::Event),
            (put("a", "brief", false), Urgency::Event),
            (delete("brief"), Urgency::Tidying),
            (delete("old"), Urgency::Tidying),
        ] {
            writes.push(write, urgency, Time(0));
        }
        assert_eq!(sent(&mut writes, Time(0), ""), "old hastened routine");
    }
}
