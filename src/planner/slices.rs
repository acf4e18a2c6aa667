//! The life of the Slice objects that we form: asked for, Ready, idle, deleted.
//!
//! A Slice that we ask for enters the inventory at once, without a UID, so that its hosts are
//! taken before the watch shows it. Slices that others formed are never changed.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use ahash::HashMap;

use super::{Action, GangId, Milestone, Planner, Reason, Site, gang::LANDING_WINDOW};
use crate::model::{
    Change, Creator, DynamicSlice, Name, SliceState, Time, format_duration, names::ours,
};

/// How long the hosts of a failed Slice rank last.
const SUSPECT_FOR: Duration = Duration::from_mins(10);
const LONGEST_BACKOFF: Duration = Duration::from_mins(1);

/// What we remember about our Slices.
#[derive(Debug, Default)]
pub(super) struct SliceWatch {
    notes: BTreeMap<Name, Note>,
    /// Hosts whose last Slice failed, and when.
    pub(super) suspects: HashMap<Name, Time>,
}

#[derive(Debug, Default)]
struct Note {
    /// Whether this process asked for it and has not seen it Ready.
    forming: bool,
    last_ready: Option<Time>,
    idle_since: Option<Time>,
    /// When we decided to delete it.
    doomed: Option<Time>,
    /// Until when a pod that was sent to it before it failed may still arrive.
    landing_until: Time,
    /// Whether a pod that we don't place runs on it.
    squatted: bool,
}

impl Planner {
    pub(super) fn manages(&self, slice: &DynamicSlice) -> bool {
        self.policy.manage_slices && matches!(slice.creator, Creator::Us(_))
    }

    pub(super) fn may_delete(&self, slice: &DynamicSlice) -> bool {
        self.manages(slice) && !self.slices.notes.get(&slice.name).is_some_and(|note| note.squatted)
    }

    pub(super) fn is_doomed(&self, slice: &DynamicSlice) -> bool {
        self.slices.notes.get(&slice.name).is_some_and(|note| note.doomed.is_some())
    }

    /// Whether a recorded claim names a Slice of ours that was never created.
    pub(super) fn is_yet_to_form(&self, name: &str) -> bool {
        self.policy.manage_slices
            && name.starts_with(ours::NAME)
            && !self.inventory.dynamic().contains_key(name)
    }

    /// The same choice gives the same name, so a request that outlives a crash makes no duplicate.
    pub(super) fn name_slice(&self, id: &GangId, partitions: &[Name]) -> Name {
        let name = |attempt: usize| {
            format!("{}-{}", ours::NAME, id.digest(&format!("/{}/{attempt}", partitions.join(","))))
        };
        let is_taken =
            |&attempt: &usize| self.inventory.dynamic().contains_key(name(attempt).as_str());
        name((0..=self.inventory.dynamic().len()).take_while(is_taken).count()).into()
    }

    /// Deletes what is in the way of a claim's Slice, then asks for it. True once it is asked for.
    pub(super) fn form(&mut self, id: &GangId, site: &Site) -> bool {
        let hosts = || site.hosts.iter().filter_map(|name| self.inventory.host(name));
        let covering: BTreeSet<_> = hosts()
            .flat_map(|host| self.inventory.covering(host))
            .map(|s| s.name.clone())
            .collect();
        let is_labelled =
            hosts().any(|host| host.wiring.as_ref().is_some_and(|wiring| wiring.slice.is_some()));
        for name in &covering {
            let note = self.slices.notes.entry(name.clone()).or_default();
            self.pending.slices |= note.doomed.is_none();
            note.doomed.get_or_insert(self.now);
        }
        if is_labelled || !covering.is_empty() {
            return false;
        }

        let name = site.id.name().clone();
        let slice = DynamicSlice {
            name: name.clone(),
            uid: Name::default(),
            accelerator: site.shape.accelerator.clone(),
            topology: site.shape.topology,
            partitions: site.partitions.clone(),
            state: SliceState::Unready,
            creator: Creator::Us(id.digest("").into()),
            created: self.now,
        };
        self.inventory.apply(Change::Slice(name.clone(), Some(slice)));
        self.slices.notes.insert(name, Note { forming: true, ..Note::default() });
        self.pending.slices = true;
        if let Some(claim) = self.claim_mut(id) {
            claim.unformed = false;
        }
        if let Some(first) = self.gangs[id].pods.first() {
            self.outbox.tell(
                first,
                Reason::SliceForming,
                format!("forming {} ({})", site.id, site.shape.topology),
            );
        }
        true
    }

    fn managed_slices(&self) -> Vec<(DynamicSlice, Vec<Name>, Option<GangId>)> {
        let managed = self.inventory.dynamic().values().filter(|slice| self.manages(slice));
        let describe = |slice: &DynamicSlice| {
            let hosts = self.inventory.footprint(slice.topology, &slice.partitions);
            let holds_it = |id: &&GangId| {
                self.gangs[*id].site().and_then(Site::slice_name) == Some(&slice.name)
            };
            let holder =
                hosts.iter().find_map(|host| self.holders.get(host)).filter(holds_it).cloned();
            (slice.clone(), hosts, holder)
        };
        managed.map(describe).collect()
    }

    /// Finds the Slices that have formed, failed or timed out.
    pub(super) fn inspect_slices(&mut self) {
        let now = self.now;
        self.slices.suspects.retain(|_, failed| now < *failed + SUSPECT_FOR);
        let gone: Vec<_> = self
            .slices
            .notes
            .extract_if(.., |name, _| !self.inventory.dynamic().contains_key(name))
            .collect();
        // Slices that can't be listed any more may well still be there.
        let is_served = self.inventory.slice_api;
        for (name, _) in gone.into_iter().filter(|_| is_served) {
            let on_it = self.gangs.iter().find(|(_, gang)| {
                gang.has_started() && gang.site().and_then(Site::slice_name) == Some(&name)
            });
            if let Some(id) = on_it.map(|(id, _)| id.clone()) {
                self.evict_gang(&id, Reason::SliceFailed, &format!("Slice {name} was deleted"));
            }
        }

        for (slice, hosts, holder) in self.managed_slices() {
            let occupants = || hosts.iter().flat_map(|host| self.inventory.occupants(host));
            let is_used = occupants().any(|pod| pod.is_bound());
            let squatted = occupants().any(|pod| self.gang_of(&pod.uid).is_none());
            let landings = holder.iter().flat_map(|id| self.landings(&self.gangs[id]));
            let landing_until = landings.map(|it| it.until).fold(now, Time::max);
            let note = self.slices.notes.entry(slice.name.clone()).or_default();
            note.squatted = squatted;
            let timeout = self.policy.slice_timeout;
            let cause = match slice.state {
                SliceState::Active | SliceState::Degraded => {
                    note.last_ready = Some(now);
                    if std::mem::take(&mut note.forming) {
                        self.outbox
                            .milestones
                            .push(Milestone::SliceFormed(now.since(slice.created)));
                    }
                    continue;
                }
                // A health probe that fails for a while is no reason to end a running job.
                SliceState::Unready
                    if is_used || now < note.last_ready.unwrap_or(slice.created) + timeout =>
                {
                    continue;
                }
                SliceState::Unready => format!("was not Ready within {}", format_duration(timeout)),
                SliceState::Failed => "failed".to_owned(),
                SliceState::Deleting => "is being deleted".to_owned(),
            };
            if note.doomed.is_none() {
                note.doomed = Some(now);
                note.landing_until = landing_until;
                if slice.state != SliceState::Deleting {
                    self.outbox.milestones.push(Milestone::SliceFailed);
                    self.slices.suspects.extend(hosts.into_iter().map(|host| (host, now)));
                }
            }
            if let Some(id) = holder {
                self.lose_slice(&id, &format!("Slice {} {cause}", slice.name));
            }
        }
    }

    fn lose_slice(&mut self, id: &GangId, cause: &str) {
        let gang = &self.gangs[id];
        if gang.has_started() {
            return self.evict_gang(id, Reason::SliceFailed, cause);
        }
        if gang.claim.as_ref().is_none_or(|claim| claim.condemned) {
            return;
        }
        if let Some(first) = gang.pods.first() {
            self.outbox.tell(
                first,
                Reason::SliceFailed,
                format!("{cause}; other partitions come first now"),
            );
        }
        self.condemn(id);
        self.pending.groups.insert(id.group.clone());
        let now = self.now;
        let history = self.history(id);
        history.retry_at =
            now + Duration::from_secs(1 << history.failures.min(6)).min(LONGEST_BACKOFF);
        history.failures = history.failures.saturating_add(1);
    }

    /// Asks for the Slices that claims need, and for the deletion of those that nobody does.
    pub(super) fn sweep_slices(&mut self) {
        let now = self.now;
        for (slice, hosts, holder) in self.managed_slices() {
            let occupants = || hosts.iter().flat_map(|host| self.inventory.occupants(host));
            let is_idle = holder.is_none() && occupants().next().is_none();
            // Pods get their grace period to checkpoint. One on a dead host never finishes leaving.
            let is_clear = occupants().all(|pod| pod.gone_by.is_some_and(|gone| gone <= now));
            let note = self.slices.notes.entry(slice.name.clone()).or_default();
            let is_clear = is_clear && note.landing_until <= now;
            note.idle_since = is_idle.then(|| note.idle_since.unwrap_or(now));
            let is_unwanted = |since| slice.uid.is_empty() || since + self.policy.slice_idle <= now;
            if note.idle_since.is_some_and(is_unwanted) {
                note.doomed.get_or_insert(now);
            }

            let DynamicSlice { name, uid, partitions, creator, state, .. } = slice;
            match (note.doomed, holder.and_then(|id| self.gangs[&id].site()), creator) {
                (None, Some(site), Creator::Us(gang)) if uid.is_empty() => {
                    self.outbox.actions.push(Action::CreateSlice {
                        name,
                        shape: site.shape.clone(),
                        partitions,
                        gang,
                    });
                }
                (Some(since), ..) if uid.is_empty() && since + LANDING_WINDOW <= now => {
                    self.apply(Change::Slice(name, None));
                }
                (Some(_), ..) if !uid.is_empty() && is_clear && state != SliceState::Deleting => {
                    self.outbox.actions.push(Action::DeleteSlice { name, uid });
                }
                _ => {}
            }
        }
    }
}
