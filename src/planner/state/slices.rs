//! What we remember about the Slice objects that we form.

use std::{collections::BTreeMap, mem, time::Duration};

use ahash::HashMap;

use crate::{model::Name, planner::clock::Uptime};

/// How long the hosts of a failed Slice rank last.
const SUSPECT_FOR: Duration = Duration::from_mins(10);

#[derive(Debug, Default)]
pub(crate) struct Slices {
    notes: BTreeMap<Name, SliceNote>,
    /// Hosts whose last Slice failed, and when.
    suspects: HashMap<Name, Uptime>,
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct SliceNote {
    /// Whether this process asked for it and has not seen it Ready.
    is_forming: bool,
    /// When it was last Ready, or else created.
    last_well: Option<Uptime>,
    idle_since: Option<Uptime>,
    deletion: Option<Deletion>,
    has_foreign_pod: bool,
}

/// Our decision to delete a Slice.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Deletion {
    pub(crate) since: Uptime,
    /// Until then, a pod that was sent to it may still arrive.
    pub(crate) not_before: Uptime,
}

impl SliceNote {
    pub(crate) fn begin_forming(&mut self) {
        *self = Self { is_forming: true, ..Self::default() };
    }

    /// True if it has only now formed.
    pub(crate) fn mark_ready(&mut self, now: Uptime) -> bool {
        self.last_well = Some(now);
        mem::take(&mut self.is_forming)
    }

    pub(crate) fn unready_since(&mut self, created: Uptime) -> Uptime {
        *self.last_well.get_or_insert(created)
    }

    /// Notes whether it is idle, and says since when.
    pub(crate) fn set_idle(&mut self, is_idle: bool, now: Uptime) -> Option<Uptime> {
        self.idle_since = is_idle.then(|| self.idle_since.unwrap_or(now));
        self.idle_since
    }

    pub(crate) fn deletion(self) -> Option<Deletion> {
        self.deletion
    }

    /// True unless that had been decided already.
    pub(crate) fn delete(&mut self, now: Uptime, not_before: Uptime) -> bool {
        let is_news = self.deletion.is_none();
        self.deletion.get_or_insert(Deletion { since: now, not_before });
        is_news
    }

    /// Whether a pod that we don't place runs on it.
    pub(crate) fn has_foreign_pod(self) -> bool {
        self.has_foreign_pod
    }

    pub(crate) fn set_foreign_pod(&mut self, has_one: bool) {
        self.has_foreign_pod = has_one;
    }
}

impl Slices {
    pub(crate) fn get(&self, name: &str) -> SliceNote {
        self.notes.get(name).copied().unwrap_or_default()
    }

    pub(crate) fn entry(&mut self, name: &Name) -> &mut SliceNote {
        self.notes.entry(name.clone()).or_default()
    }

    pub(crate) fn is_suspect(&self, host: &str) -> bool {
        self.suspects.contains_key(host)
    }

    pub(crate) fn suspect(&mut self, hosts: Vec<Name>, now: Uptime) {
        self.suspects.extend(hosts.into_iter().map(|host| (host, now)));
    }

    /// Forgets old failures, and returns the Slices that have gone.
    pub(crate) fn expire(&mut self, exists: impl Fn(&Name) -> bool, now: Uptime) -> Vec<Name> {
        self.suspects.retain(|_, failed| now < *failed + SUSPECT_FOR);
        self.notes.extract_if(.., |name, _| !exists(name)).map(|(name, _)| name).collect()
    }
}
