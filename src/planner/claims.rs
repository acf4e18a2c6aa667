//! Makes and drops claims, and rebuilds them from where pods are.

use std::{cmp::Reverse, collections::BTreeSet};

use super::{
    Gang, GangId, Milestone, Planner, Reason, Site,
    fit::soundness,
    gang::{Claim, Fate},
    search::Find,
};
use crate::model::{Name, SliceId, Worker};

impl Planner {
    /// Gives a gang the site that a search found, displacing its victims.
    pub(super) fn award(&mut self, id: &GangId, find: Find) {
        let Find { mut site, victims, .. } = find;
        let unformed = matches!(site.id, SliceId::Partition(_));
        if unformed {
            site.id = SliceId::Dynamic(self.name_slice(id, &site.partitions));
        }
        let site = Site::find(&self.inventory, site.shape, site.id, site.partitions);
        if let Some(gang) = self.gangs.get(id).filter(|gang| gang.claim.is_none())
            && let Some(first) = gang.waiting().next()
        {
            self.outbox.tell(first, Reason::SliceClaimed, format!("its gang holds {}", site.id));
            let since = gang.waiting().map(|pod| pod.created).min().unwrap_or(self.now);
            self.outbox.milestones.push(Milestone::Claimed(self.now.since(since)));
        }
        self.seize(id, Claim { unformed, ..Claim::new(site, self.now) }, &victims);
    }

    /// Installs a claim over hosts that only these victims stand on.
    pub(super) fn seize(&mut self, id: &GangId, mut claim: Claim, victims: &BTreeSet<GangId>) {
        let gangs = victims.iter().filter_map(|victim| self.gangs.get(victim));
        let pods: BTreeSet<Name> =
            gangs.flat_map(Gang::placed).map(|pod| pod.uid.clone()).collect();
        // If the preemption is called off, they may find that part of their slice has gone.
        for uid in &pods {
            self.member(uid).in_transit = true;
        }
        claim.victims = Some(pods).filter(|pods| !pods.is_empty());
        for gang in victims.iter().chain([id]) {
            self.release(gang);
        }
        self.holders.extend(claim.site.hosts.iter().map(|host| (host.clone(), id.clone())));
        let gang = self.gangs.entry(id.clone()).or_default();
        (gang.claim, gang.wait, gang.reported) = (Some(claim), None, None);
        gang.vacancies.clear();
        self.pending.groups.insert(id.group.clone());
    }

    /// Drops a gang's claim, if it has one.
    pub(super) fn release(&mut self, id: &GangId) {
        let Some(gang) = self.gangs.get_mut(id) else { return };
        let Some(claim) = gang.claim.take() else { return };
        (gang.wait, gang.reservation) = (None, None);
        for host in &claim.site.hosts {
            self.holders.remove(host);
        }
        for pod in &gang.pods {
            if let Some(member) = self.members.get_mut(&pod.uid) {
                (member.sent, member.seat) = (None, None);
            }
        }
        // Victims that are still there get their slices back.
        let spared =
            claim.victims.iter().flatten().filter_map(|uid| self.members.get(uid)?.gang.as_ref());
        self.pending.groups.extend(spared.chain([id]).map(|gang| gang.group.clone()));
        self.pending.queue = true;
        self.pending.slices |= claim.site.slice_name().is_some();
    }

    /// Brings these groups' claims into line with where their pods are.
    pub(super) fn follow_pods(&mut self, groups: &BTreeSet<Name>) {
        let gangs = groups.iter().flat_map(|group| self.gangs_in(group));
        let mut gangs: Vec<_> = gangs
            .map(|(id, gang)| {
                let oldest = gang.placed().map(|pod| pod.created).min();
                (Reverse(gang.running().count()), oldest, id.clone())
            })
            .collect();
        // Where pods of two gangs share a slice, the one with more of them keeps it.
        gangs.sort();
        for (_, _, id) in gangs {
            self.refresh_hosts(&id);
            self.follow(&id);
        }
    }

    /// The members that give a gang the right to the slice that they are on.
    fn anchors<'a>(&'a self, gang: &'a Gang) -> impl Iterator<Item = &'a Worker> {
        let evicted =
            |pod: &Worker| self.members.get(&pod.uid).is_some_and(|m| m.fate == Some(Fate::Evict));
        gang.placed().map(|pod| &**pod).filter(move |pod| !evicted(pod))
    }

    /// Terminating pods keep a slice for their replacements, unless those are better off elsewhere.
    fn is_worth_keeping(&self, gang: &Gang, site: &Site) -> bool {
        let slice = site.slice_name().and_then(|name| self.inventory.dynamic().get(name));
        self.anchors(gang).any(|pod| pod.is_live() && site.has(pod))
            || self.is_landing(gang)
            || (site.shape.hosts() > 1
                && soundness(&self.inventory, &site.as_piece()).is_ok()
                && slice.is_none_or(|slice| slice.state.is_ready() && !self.is_doomed(slice)))
    }

    fn follow(&mut self, id: &GangId) {
        let Some(gang) = self.gangs.get(id) else { return };
        if let Some(site) = gang.site() {
            let started = self.anchors(gang).any(|pod| site.has(pod));
            if started && !self.is_worth_keeping(gang, site) {
                return self.release(id);
            }
            let is_elsewhere = !started && self.anchors(gang).any(|pod| pod.is_live());
            let may_move = is_elsewhere && !self.is_landing(gang);
            // A claim begins afresh when its first pod arrives, and when its last one leaves.
            let (now, shown) = (self.now, started || self.is_landing(gang));
            if let Some(claim) = self.claim_mut(id).filter(|claim| claim.started != started) {
                *claim = Claim { started, shown, ..Claim::new(claim.site.clone(), now) };
            }
            if !may_move {
                return;
            }
        }

        let gang = &self.gangs[id];
        let mut sites: Vec<(usize, Site)> = Vec::new();
        for pod in self.anchors(gang).filter(|pod| pod.is_live() || gang.claim.is_none()) {
            let weight = usize::from(pod.is_live());
            match sites.iter_mut().find(|(_, site)| site.has(pod)) {
                Some((pods, _)) => *pods += weight,
                None => sites.extend(self.site_under(pod).map(|site| (weight, site))),
            }
        }
        sites.sort_by_key(|(pods, _)| Reverse(*pods));
        let adoptable = sites.into_iter().next().and_then(|(_, site)| {
            let rivals = self.rivals(id, &site)?;
            self.is_worth_keeping(gang, &site).then_some((site, rivals))
        });
        if let Some((site, rivals)) = adoptable {
            let claim = Claim { started: true, shown: true, ..Claim::new(site, self.now) };
            self.seize(id, claim, &rivals);
        }
    }

    /// The claims that must go so that a gang keeps the slice it is on, unless one of them can't.
    fn rivals(&self, id: &GangId, site: &Site) -> Option<BTreeSet<GangId>> {
        let holders = site.hosts.iter().filter_map(|host| self.holders.get(host));
        let rivals: BTreeSet<_> = holders.filter(|holder| *holder != id).collect();
        let outranks = |rival: &GangId| {
            let gang = &self.gangs[rival];
            gang.claim.as_ref().is_some_and(|claim| claim.victims.is_some())
                || gang.placed().next().is_some()
                || self.is_landing(gang)
        };
        (!rivals.iter().copied().any(outranks)).then(|| rivals.into_iter().cloned().collect())
    }

    /// Follows hosts that leave a slice, and those that replace them.
    fn refresh_hosts(&mut self, id: &GangId) {
        let Some(site) = self.gangs.get(id).and_then(Gang::site) else { return };
        let mut fresh = Site::find(
            &self.inventory,
            site.shape.clone(),
            site.id.clone(),
            site.partitions.clone(),
        );
        if fresh == *site {
            return;
        }
        fresh.hosts.retain(|host| self.holders.get(host).is_none_or(|holder| holder == id));
        for host in &site.hosts {
            self.holders.remove(host);
        }
        self.holders.extend(fresh.hosts.iter().map(|host| (host.clone(), id.clone())));
        if let Some(claim) = self.claim_mut(id) {
            claim.site = fresh;
        }
    }

    pub(super) fn claim_mut(&mut self, id: &GangId) -> Option<&mut Claim> {
        self.gangs.get_mut(id)?.claim.as_mut()
    }
}
