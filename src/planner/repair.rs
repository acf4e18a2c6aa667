//! Deals with gangs that have pods on hosts and can't become whole.
//!
//! Evicting is not restarting. An eviction that only corrects our own placement is made where the
//! pod's controller will recreate it; otherwise the trouble is reported and the pod left alone.

use std::sync::Arc;

use super::{
    Gang, GangId, Planner, Reason, Site, Wait,
    gang::{Fate, PROVISIONING_WINDOW},
    roster::replica_of,
};
use crate::model::{Outage, Place, Recreation, Time, Worker, format_duration};

/// The bind timeouts that a pinned pod gets while kube-scheduler has not refused it. It may be behind
/// thousands of others, or waiting for a volume to be made.
const UNTRIED_TIMEOUTS: u32 = 10;

impl Planner {
    pub(super) fn repair(&mut self, id: &GangId) {
        if self.gangs[id].running().next().is_none() {
            return;
        }
        self.correct_strays(id);
        self.correct_scout(id);
        self.correct_pins(id);
        self.watch_completeness(id);
    }

    /// The running members that are not already to be evicted.
    fn staying<'a>(&'a self, gang: &'a Gang) -> impl Iterator<Item = &'a Arc<Worker>> {
        gang.running()
            .filter(|pod| self.members.get(&pod.uid).is_some_and(|m| m.fate != Some(Fate::Evict)))
    }

    fn is_overdue(&self, pod: &Worker) -> bool {
        let placed = self.members.get(&pod.uid).and_then(|member| member.placed_at);
        let timeout = self.policy.bind_timeout;
        let patience = if pod.is_bound() || pod.unschedulable {
            timeout
        } else if pod.volumes.is_empty() {
            timeout.saturating_mul(UNTRIED_TIMEOUTS)
        } else {
            timeout.saturating_mul(UNTRIED_TIMEOUTS).max(PROVISIONING_WINDOW)
        };
        placed.is_some_and(|placed| placed + patience <= self.now)
    }

    /// A pod that lands late can find that its gang has moved, or that its slice has a new holder.
    fn correct_strays(&mut self, id: &GangId) {
        let gang = &self.gangs[id];
        let is_home = |pod: &Worker| gang.site().is_some_and(|site| site.has(pod));
        // One that has arrived is no stray, even if a new label renames the slice under it.
        for pod in gang.running().filter(|pod| is_home(pod)) {
            self.members.entry(pod.uid.clone()).and_modify(|member| member.in_transit = false);
        }

        let mut strays: Vec<_> = self
            .staying(gang)
            .filter(|pod| !is_home(pod) && self.members[&pod.uid].in_transit)
            .filter(|pod| {
                pod.host().and_then(|host| self.inventory.host(host)?.wiring.as_ref()).is_some()
            })
            .cloned()
            .collect();
        // Until it is known where the members on their way end up, either slice may be the gang's.
        if strays.is_empty() || (!gang.has_started() && self.is_landing(gang)) {
            return;
        }
        let victims = self.promised_evictions();
        strays.retain(|pod| !victims.contains(&pod.uid));
        self.correct(
            id,
            &strays,
            Reason::PlacementFailed,
            "it landed on a slice that its gang does not hold",
        );
    }

    /// A scout that has landed makes its slice the gang's, if the rest of the gang can follow.
    fn correct_scout(&mut self, id: &GangId) {
        let gang = &self.gangs[id];
        let scouts: Vec<_> = self.staying(gang).cloned().collect();
        let Some(scout) = scouts.first().filter(|_| gang.is_only_scouted()) else { return };
        if gang.claim.is_some() && !matches!(gang.reason(), Some(Wait::Scouting | Wait::Siblings)) {
            if let Some(group) = self.groups.get_mut(&id.group) {
                group.assembly.started.insert(replica_of(scout));
            }
        } else if self.is_overdue(scout) {
            self.correct(
                id,
                &scouts,
                Reason::PlacementFailed,
                "the slice that it landed on can't be claimed whole",
            );
        }
    }

    /// A pin can't be undone, so a pod that can't bind to its host has to be replaced.
    fn correct_pins(&mut self, id: &GangId) {
        let gang = &self.gangs[id];
        let is_stuck = |pod: &&Arc<Worker>| match &pod.place {
            Place::Pinned(host) => {
                self.is_overdue(pod)
                    || self.inventory.host(host).is_none_or(|host| host.outage.is_some())
            }
            Place::Open | Place::Bound(_) => false,
        };
        let mut pods: Vec<_> = self.staying(gang).filter(is_stuck).cloned().collect();
        let Some(host) = pods.first().and_then(|pod| pod.host()) else { return };
        let cause = format!("a pod of its gang can't bind to {host}, which it is pinned to");
        // A gang that has been running keeps its slice, and only the replacement goes. After a
        // restart, only the age of its other pods tells.
        let predates = |pod: &Arc<Worker>| {
            pod.bound_at
                .is_some_and(|bound| bound + self.policy.incomplete_after <= pods[0].created)
        };
        let was_whole = gang.claim.as_ref().is_some_and(|claim| claim.was_whole);
        let has_stalled = self.histories.get(id).is_some_and(|history| history.stalled.is_some());
        if !was_whole && (has_stalled || !gang.running().any(predates)) {
            if self.is_landing(gang) && !pods.iter().any(|pod| self.is_overdue(pod)) {
                return;
            }
            pods = self.staying(gang).cloned().collect();
        }
        self.correct(id, &pods, Reason::PlacementFailed, &cause);
    }

    fn watch_completeness(&mut self, id: &GangId) {
        let now = self.now;
        let gang = &self.gangs[id];
        let Some(site) = gang.site().filter(|_| gang.has_started()) else { return };
        let is_up = |pod: &&Arc<Worker>| {
            let host = pod.host().and_then(|host| self.inventory.host(host));
            pod.is_bound() && host.is_some_and(|host| host.outage != Some(Outage::NotReady))
        };
        let (present, hosts) = (gang.running().filter(is_up).count(), site.shape.hosts());
        // Members finish at different times, and those that remain are not waiting for anyone.
        let is_short = present < hosts && (!gang.finishing || gang.waiting().next().is_some());
        let Some(gang) = self.gangs.get_mut(id) else { return };
        let Some(claim) = &mut gang.claim else { return };
        claim.short_since = is_short.then(|| claim.short_since.unwrap_or(now));
        if present >= hosts {
            (claim.was_whole, gang.reported) = (true, None);
            if let Some(history) = self.histories.get_mut(id) {
                (history.failures, history.stalled) = (0, None);
            }
        } else if claim.short_since.is_some_and(|since| since + self.policy.incomplete_after <= now)
        {
            let after = format_duration(self.policy.incomplete_after);
            let cause = format!(
                "its gang has been incomplete for {after}: {present} of {hosts} pods are on their hosts"
            );
            if self.policy.evict_incomplete {
                let pods: Vec<_> = self.staying(&self.gangs[id]).cloned().collect();
                self.correct(id, &pods, Reason::GangIncomplete, &cause);
            } else {
                self.report(id, Reason::GangIncomplete, &cause);
            }
        }
    }

    /// Whether their controllers would recreate all of these pods.
    pub(super) fn would_come_back(&self, pods: &[Arc<Worker>]) -> bool {
        pods.iter().all(|pod| match pod.origin.recreation {
            Recreation::Never => false,
            Recreation::Always => true,
            Recreation::WithRetries => self.owner(pod).is_some_and(|job| {
                job.retries >= pods.len()
                    && job.retries_per_index.is_none_or(|limit| pod.origin.failures < limit)
            }),
        })
    }

    /// Evicts pods that will come back. A gang that has none left then leaves its slice.
    fn correct(&mut self, id: &GangId, pods: &[Arc<Worker>], reason: Reason, cause: &str) {
        if pods.is_empty() {
            return;
        }
        if !self.would_come_back(pods) {
            return self.report(
                id,
                reason,
                &format!("{cause}; nothing would recreate the pods, so delete or resubmit them"),
            );
        }
        self.evict(pods, reason, cause);
        let gang = &self.gangs[id];
        if let Some(site) = gang
            .site()
            .filter(|_| gang.has_started() && self.staying(gang).next().is_none())
            .cloned()
        {
            self.abandon(id, site);
        }
    }

    fn abandon(&mut self, id: &GangId, site: Site) {
        // Members that were terminating already would claim the slice again.
        for pod in self.gangs[id].placed() {
            self.members.entry(pod.uid.clone()).or_default().fate = Some(Fate::Evict);
        }
        self.stall(id, &site);
        self.release(id);
        self.abandoned.insert(id.clone(), (site, self.now));
    }

    /// Opens the abandoned slices whose gangs' evictions have taken effect.
    pub(super) fn clear_abandoned(&mut self) {
        self.abandoned.retain(|id, (site, _)| {
            self.gangs.get(id).is_some_and(|gang| gang.running().any(|pod| site.has(pod)))
        });
    }

    /// Lets a gang take its slice back if it can't be made to leave. A disruption budget that
    /// waits for the gang's missing pods would otherwise keep them waiting for ever.
    pub(super) fn call_off_refused_evictions(&mut self) {
        let is_overdue = |since: Time| since + self.policy.bind_timeout <= self.now;
        let refused: Vec<_> =
            self.abandoned.extract_if(.., |_, (_, since)| is_overdue(*since)).collect();
        for (id, (site, _)) in refused {
            let members = self.gangs.get(&id).into_iter().flat_map(Gang::running);
            // A Slice that has been deleted meanwhile leaves nothing to take back.
            let may_stay = |pod: &&Arc<Worker>| site.has(pod) && self.site_under(pod).is_some();
            for pod in members.filter(may_stay).collect::<Vec<_>>() {
                self.members.entry(pod.uid.clone()).and_modify(|member| member.fate = None);
                let message = "its eviction is called off: a disruption budget may be refusing it";
                self.outbox.tell(pod, Reason::PlacementFailed, message);
            }
        }
    }

    /// Evicts a gang whether or not it will come back.
    pub(super) fn evict_gang(&mut self, id: &GangId, reason: Reason, cause: &str) {
        let pods: Vec<_> = self.staying(&self.gangs[id]).cloned().collect();
        self.evict(&pods, reason, cause);
        self.release(id);
    }

    fn evict(&mut self, pods: &[Arc<Worker>], reason: Reason, cause: &str) {
        for pod in pods {
            self.member(&pod.uid).fate = Some(Fate::Evict);
            self.outbox.tell(pod, reason, format!("evicted: {cause}"));
        }
    }

    fn report(&mut self, id: &GangId, reason: Reason, message: &str) {
        let Some(gang) = self.gangs.get_mut(id) else { return };
        if gang.reported.is_none_or(|last| last != reason && last != Reason::GangIncomplete) {
            gang.reported = Some(reason);
            gang.pods
                .iter()
                .filter(|pod| pod.is_live())
                .for_each(|pod| self.outbox.tell(pod, reason, message));
        }
    }
}
