//! Queues: the namespaces that share a guarantee, a limit and a weight.

use std::{collections::BTreeMap, sync::LazyLock, time::Duration};

use ahash::HashMap;

use super::{Name, Time};

#[derive(Clone, Debug, PartialEq)]
pub struct Queue {
    pub name: Name,
    pub created: Time,
    pub namespaces: Vec<Name>,
    /// By accelerator.
    pub quotas: BTreeMap<Name, Quota>,
    /// At least 1.
    pub weight: u32,
    /// How long other queues spare each of its workloads.
    pub min_run: Duration,
    /// The `max-run` of its Jobs, JobSets and bare pods that state none, and the most that they get.
    pub max_run: Option<Duration>,
    /// What its status says.
    pub reported: Option<QueueStatus>,
}

/// In chips.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Quota {
    pub guaranteed: u64,
    pub limit: Option<u64>,
}

/// How a queue stands.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct QueueStatus {
    /// By accelerator.
    pub shares: BTreeMap<Name, Share>,
    /// By accelerator, as its spec has them.
    pub guarantees: BTreeMap<Name, u64>,
    /// What is wrong with its spec, in sentences.
    pub problems: Vec<String>,
    /// Its workloads that could not be made to give borrowed chips back, and why.
    pub unmovable: Vec<String>,
}

/// In chips.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Share {
    pub used: u64,
    /// The part of `used` that is above the guarantee.
    pub borrowed: u64,
    pub waiting: u64,
}

impl Queue {
    pub const DEFAULT_MIN_RUN: Duration = Duration::from_mins(10);

    /// That of the namespaces that no queue lists. No object can have its name.
    pub fn unlisted() -> &'static Self {
        static UNLISTED: LazyLock<Queue> = LazyLock::new(|| Queue {
            name: "(default)".into(),
            created: Time::default(),
            namespaces: Vec::new(),
            quotas: BTreeMap::new(),
            weight: 1,
            min_run: Queue::DEFAULT_MIN_RUN,
            max_run: None,
            reported: None,
        });
        &UNLISTED
    }

    pub fn has_limit(&self) -> bool {
        self.quotas.values().any(|quota| quota.limit.is_some())
    }

    pub fn guarantees(&self) -> BTreeMap<Name, u64> {
        self.quotas.iter().map(|(name, quota)| (name.clone(), quota.guaranteed)).collect()
    }

    pub fn quota(&self, accelerator: &str) -> Quota {
        self.quotas.get(accelerator).copied().unwrap_or_default()
    }
}

/// Every namespace is in exactly one queue.
#[derive(Clone, Debug, Default)]
pub struct Queues {
    by_name: BTreeMap<Name, Queue>,
    /// The oldest queue that lists each namespace.
    by_namespace: HashMap<Name, Name>,
}

impl Queues {
    /// Whether the cluster has no queue object, so that nothing is shared.
    pub fn is_empty(&self) -> bool {
        self.by_name.is_empty()
    }

    /// Those that are objects, by name.
    pub fn iter(&self) -> impl Iterator<Item = &Queue> {
        self.by_name.values()
    }

    pub fn named(&self, name: &str) -> &Queue {
        self.by_name.get(name).unwrap_or_else(|| Queue::unlisted())
    }

    pub fn of(&self, namespace: &str) -> &Queue {
        self.by_namespace.get(namespace).map_or_else(|| Queue::unlisted(), |it| self.named(it))
    }

    /// Whether a queue says the same as the one of its name, its status aside.
    pub fn has_spec(&self, queue: &Queue) -> bool {
        *self.named(&queue.name)
            == Queue { reported: self.named(&queue.name).reported.clone(), ..queue.clone() }
    }

    /// Adds, replaces or removes the queue of a name.
    pub fn set(&mut self, name: Name, queue: Option<Queue>) {
        let is_same = queue.as_ref().is_some_and(|queue| self.has_spec(queue));
        match queue {
            Some(queue) => self.by_name.insert(name, queue),
            None => self.by_name.remove(&name),
        };
        if is_same {
            return;
        }
        let mut oldest_last: Vec<_> = self.by_name.values().collect();
        oldest_last.sort_by_key(|queue| std::cmp::Reverse((queue.created, &queue.name)));
        self.by_namespace = (oldest_last.into_iter())
            .flat_map(|queue| queue.namespaces.iter().map(|it| (it.clone(), queue.name.clone())))
            .collect();
    }
}
