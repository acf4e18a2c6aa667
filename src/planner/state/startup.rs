//! How far the replicas that start together have come.

use std::collections::BTreeSet;

use crate::planner::gang_id::GangId;

#[derive(Clone, Debug, Default)]
pub(crate) struct Startup {
    /// 0 where each starts by itself. It comes from a label, so it must never size anything.
    replicas: u32,
    /// The replicas that need nothing held for them any more.
    started: BTreeSet<u32>,
    /// The replicas whose Jobs have completed.
    completed: BTreeSet<u32>,
    /// The replicas that an earlier decider still held slices for. All others started in its time.
    inherited: Option<BTreeSet<u32>>,
}

impl Startup {
    pub(super) const NONE: &Self = &Self {
        replicas: 0,
        started: BTreeSet::new(),
        completed: BTreeSet::new(),
        inherited: None,
    };

    /// How many start together.
    pub(crate) fn replicas(&self) -> usize {
        self.replicas as usize - self.completed.range(..self.replicas).count()
    }

    /// The replicas that have yet to start.
    pub(crate) fn awaited(&self) -> impl Iterator<Item = u32> {
        let all = 0..if self.inherited.is_some() { 0 } else { self.replicas };
        let inherited = self.inherited.iter().flat_map(|held| held.range(..self.replicas)).copied();
        all.chain(inherited).filter(|&replica| !self.is_done(replica))
    }

    /// Once it is over, each replica fends for itself.
    pub(crate) fn is_under_way(&self) -> bool {
        match self.inherited {
            Some(_) => self.awaited().next().is_some(),
            None => self.started.difference(&self.completed).count() < self.replicas(),
        }
    }

    pub(crate) fn has_begun(&self) -> bool {
        self.started.difference(&self.completed).next().is_some()
    }

    fn is_done(&self, replica: u32) -> bool {
        self.started.contains(&replica) || self.completed.contains(&replica)
    }

    /// Whether a slice must be held for this gang, even if it has no pods yet.
    pub(crate) fn awaits(&self, gang: &GangId) -> bool {
        gang.ordinal == 0
            && gang.replica < self.replicas
            && !self.is_done(gang.replica)
            && self.inherited.as_ref().is_none_or(|held| held.contains(&gang.replica))
    }

    pub(super) fn set_replicas(&mut self, replicas: u32) {
        self.replicas = replicas;
    }

    pub(super) fn set_completed(&mut self, replicas: Vec<u32>) {
        self.completed = replicas.into_iter().collect();
    }

    /// For replicas that have all been evicted, and must start together again.
    pub(crate) fn begin_again(&mut self) {
        (self.started, self.inherited) = Default::default();
    }

    pub(crate) fn mark_started(&mut self, replica: u32) {
        self.started.insert(replica);
    }

    /// Takes up an earlier decider's record. What it lacks has started, and may have finished.
    pub(crate) fn inherit(&mut self, held: BTreeSet<u32>) {
        self.inherited = self.has_begun().then_some(held);
    }
}
