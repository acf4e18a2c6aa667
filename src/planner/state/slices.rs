//! What we remember about the Slice objects that we form.

use std::{collections::BTreeMap, mem, sync::LazyLock, time::Duration};

use ahash::HashMap;

use crate::{model::Name, planner::clock::Uptime};

/// How long the hosts of a failed Slice rank last.
const SUSPECT_FOR: Duration = Duration::from_mins(10);

#[derive(Clone, Debug, Default)]
pub(crate) struct Slices {
    notes: BTreeMap<Name, SliceNote>,
    /// Hosts whose last Slice failed, and when.
    suspects: HashMap<Name, Uptime>,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct SliceNote {
    /// Whether this process asked for it and has not seen it Ready.
    is_forming: bool,
    /// When it was last Ready, or else created.
    last_well: Option<Uptime>,
    idle_since: Option<Uptime>,
    /// When we decided to delete it.
    doomed_at: Option<Uptime>,
    /// The pods that were on their way to it then, and until when each may arrive.
    expected: Vec<(Name, Uptime)>,
    is_stuck: bool,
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

    pub(crate) fn doomed_at(&self) -> Option<Uptime> {
        self.doomed_at
    }

    /// Decides to delete it. True unless that had been decided already.
    pub(crate) fn doom(&mut self, now: Uptime, expected: Vec<(Name, Uptime)>) -> bool {
        let is_news = self.doomed_at.is_none();
        if is_news {
            (self.doomed_at, self.expected) = (Some(now), expected);
        }
        is_news
    }

    pub(crate) fn expected(&self, now: Uptime) -> impl Iterator<Item = &Name> {
        self.expected.iter().filter(move |(_, until)| now < *until).map(|(uid, _)| uid)
    }

    /// Whether a pod that we can't remove runs on it, so that it can't be deleted.
    pub(crate) fn is_stuck(&self) -> bool {
        self.is_stuck
    }

    pub(crate) fn set_stuck(&mut self, is_stuck: bool) {
        self.is_stuck = is_stuck;
    }
}

impl Slices {
    pub(crate) fn get(&self, name: &str) -> &SliceNote {
        static BLANK: LazyLock<SliceNote> = LazyLock::new(SliceNote::default);
        self.notes.get(name).unwrap_or_else(|| &BLANK)
    }

    pub(crate) fn entry(&mut self, name: &Name) -> &mut SliceNote {
        self.notes.entry(name.clone()).or_default()
    }

    /// Notes that a pod is on its way to no doomed Slice.
    pub(crate) fn stop_expecting(&mut self, pod: &Name) {
        for note in self.notes.values_mut() {
            note.expected.retain(|(uid, _)| uid != pod);
        }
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
