//! Drops a claim that no pod has reached and that has gone bad or run out of time.

use std::{collections::BTreeSet, sync::Arc};

use super::{
    Gang, GangId, Planner, Reason, Site, Wait, affinity::Neighbours, fit::Fit, gang::Claim,
    volumes::Volumes,
};
use crate::model::{Name, Pod, Time, format_duration};

impl Planner {
    pub(super) fn review(&mut self, id: &GangId) {
        let Some(gang) = self.gangs.get(id) else { return };
        let Some(claim) = gang.claim.as_ref().filter(|claim| !claim.started) else { return };
        if !claim.condemned {
            match self.latecomers(id, gang, claim).filter(|_| self.is_sound(id, gang, claim)) {
                None => self.condemn(id),
                Some(_) if self.due(gang, claim).is_some_and(|due| due <= self.now) => {
                    self.lapse(id);
                }
                Some(more) => {
                    if let Some(Claim { victims: Some(victims), .. }) = self.claim_mut(id) {
                        victims.extend(more);
                    }
                }
            }
        }
        let gang = &self.gangs[id];
        if gang.claim.as_ref().is_some_and(|claim| claim.condemned) && !self.is_landing(gang) {
            self.release(id);
        }
    }

    pub(super) fn condemn(&mut self, id: &GangId) {
        if let Some(claim) = self.claim_mut(id).filter(|claim| !claim.started) {
            claim.condemned = true;
        }
    }

    /// How the gang's waiting pods are judged against hosts.
    pub(super) fn fit<'a>(&'a self, id: &'a GangId, gang: &'a Gang) -> Fit<'a> {
        Fit {
            workers: &gang.samples,
            ends: gang.samples.first().and_then(|pod| self.run_end(id, pod)),
            neighbours: Some(Neighbours::new(self, id, &gang.samples, &gang.pods)),
            volumes: Volumes::of(&self.inventory, gang.waiting().map(|pod| &**pod)),
        }
    }

    fn is_sound(&self, id: &GangId, gang: &Gang, claim: &Claim) -> bool {
        let lost_its_slice = self.inventory.slice_api
            && !claim.unformed
            && claim
                .site
                .slice_name()
                .is_some_and(|name| !self.inventory.dynamic().contains_key(name));
        !lost_its_slice
            && !gang.waiting().any(|pod| pod.gated_by_others)
            && self.fit(id, gang).judge(self, &claim.site.as_piece()).is_ok()
    }

    /// The pods of other gangs that have chips on a site.
    pub(super) fn intruders<'a>(
        &'a self,
        id: &'a GangId,
        site: &'a Site,
    ) -> impl Iterator<Item = &'a Arc<Pod>> {
        let occupants = site.hosts.iter().flat_map(|host| self.inventory.occupants(host));
        occupants.filter(move |pod| self.gang_of(&pod.uid) != Some(id))
    }

    /// Pods that reached a preemptor's hosts after it chose them, and must go too.
    /// `None` if there is one that it can't remove.
    fn latecomers(&self, id: &GangId, gang: &Gang, claim: &Claim) -> Option<BTreeSet<Name>> {
        let mut more = BTreeSet::new();
        for pod in self.intruders(id, &claim.site) {
            if !claim.victims.as_ref()?.contains(&pod.uid) {
                let theirs = self.gang_of(&pod.uid)?;
                self.may_displace(theirs, gang.priority()?).then_some(())?;
                more.extend(self.gangs[theirs].placed().map(|pod| pod.uid.clone()));
            }
        }
        Some(more)
    }

    /// When a claim that makes no more progress is given up.
    fn due(&self, gang: &Gang, claim: &Claim) -> Option<Time> {
        let policy = &self.policy;
        let provisioned =
            self.landings(gang).filter(|it| it.is_provisioning).map(|it| it.until).max();
        let due = match gang.reason() {
            Some(Wait::Siblings) => return None,
            Some(Wait::Clearing | Wait::Forming) => {
                claim.since + policy.slice_timeout + policy.bind_timeout
            }
            Some(Wait::Preempting | Wait::Predecessor) => {
                let leaving =
                    claim.site.hosts.iter().flat_map(|host| self.inventory.occupants(host));
                leaving.filter_map(|pod| pod.gone_by).fold(claim.since, Time::max)
                    + policy.bind_timeout
            }
            // The controller of a large JobSet takes minutes to create every replica's pods.
            _ if gang.pods.is_empty() => claim.since + policy.incomplete_after,
            _ => claim.since + policy.bind_timeout,
        };
        provisioned.max(Some(due))
    }

    /// Our idea of fit was wrong, or nothing acts on the claim. Let others have a turn.
    fn lapse(&mut self, id: &GangId) {
        let gang = &self.gangs[id];
        let Some(site) = gang.site().cloned() else { return };
        if let Some(first) = gang.waiting().next() {
            let timeout = format_duration(self.policy.bind_timeout);
            let message =
                format!("no pod reached {} within {timeout}; other slices come first now", site.id);
            self.outbox.tell(first, Reason::PlacementFailed, message);
        }
        self.stall(id, &site);
        self.condemn(id);
        self.pending.demoted.insert(id.group.clone());

        let begun = self.has_begun(&id.group);
        let Some(group) = self.groups.get_mut(&id.group).filter(|g| g.assembly.awaits(id)) else {
            return;
        };
        if begun {
            group.assembly.started.insert(id.replica);
        } else {
            self.gang_ids(&id.group).iter().for_each(|sibling| self.condemn(sibling));
            self.pending.groups.insert(id.group.clone());
        }
    }

    /// Remembers that a gang could not start on a site.
    pub(super) fn stall(&mut self, id: &GangId, site: &Site) {
        let now = self.now;
        let history = self.history(id);
        history.shunned.extend(site.hosts.iter().cloned());
        history.stalled = Some(now);
    }
}
