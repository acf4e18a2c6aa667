//! Which gang holds which hosts.

use std::collections::{BTreeMap, BTreeSet};

use ahash::HashMap;

use super::claim::Claim;
use crate::{
    model::Name,
    planner::{Site, gang_id::GangId},
};

/// A gang has at most one claim, and a host is in at most one.
///
/// Claims that their gangs are being evicted from are apart. They give a gang no right to the hosts,
/// and yield to any other claim, but keep the hosts from being free.
#[derive(Clone, Debug, Default)]
pub(crate) struct Claims {
    active: HashMap<GangId, Claim>,
    active_by_host: HashMap<Name, GangId>,
    evicting: BTreeMap<GangId, Claim>,
    evicting_by_host: HashMap<Name, BTreeSet<GangId>>,
}

impl Claims {
    pub(crate) fn get(&self, id: &GangId) -> Option<&Claim> {
        self.active.get(id)
    }

    pub(crate) fn contains(&self, id: &GangId) -> bool {
        self.active.contains_key(id)
    }

    pub(crate) fn site(&self, id: &GangId) -> Option<&Site> {
        self.get(id).map(Claim::site)
    }

    pub(crate) fn has_started(&self, id: &GangId) -> bool {
        self.get(id).is_some_and(|claim| claim.state().has_started())
    }

    /// In no order.
    pub(crate) fn iter(&self) -> impl Iterator<Item = (&GangId, &Claim)> {
        self.active.iter()
    }

    /// The gang whose claim a host is in.
    pub(crate) fn claimant(&self, host: &str) -> Option<&GangId> {
        self.active_by_host.get(host)
    }

    /// The gang that is being evicted from a slice that a host is in.
    pub(crate) fn evictee(&self, host: &str) -> Option<&GangId> {
        self.evicting_by_host.get(host)?.first()
    }

    pub(crate) fn update(&mut self, id: &GangId, change: impl FnOnce(&mut Claim)) {
        self.active.get_mut(id).map(change);
    }

    pub(super) fn insert(&mut self, id: &GangId, claim: Claim) {
        self.active_by_host
            .extend(claim.site().hosts.iter().map(|host| (host.clone(), id.clone())));
        self.active.insert(id.clone(), claim);
    }

    pub(super) fn remove(&mut self, id: &GangId) -> Option<Claim> {
        let claim = self.active.remove(id)?;
        for host in &claim.site().hosts {
            self.active_by_host.remove(host);
        }
        Some(claim)
    }

    /// Follows hosts that leave a slice or join it. One that is in another claim stays there.
    pub(crate) fn resize(&mut self, id: &GangId, mut site: Site) {
        let Some(mut claim) = self.remove(id) else { return };
        site.hosts.retain(|host| self.claimant(host).is_none());
        claim.set_site(site);
        self.insert(id, claim);
    }

    pub(crate) fn evicting(&self) -> &BTreeMap<GangId, Claim> {
        &self.evicting
    }

    pub(crate) fn begin_eviction(&mut self, id: &GangId, claim: Claim) {
        self.end_eviction(id);
        for host in &claim.site().hosts {
            self.evicting_by_host.entry(host.clone()).or_default().insert(id.clone());
        }
        self.evicting.insert(id.clone(), claim);
    }

    pub(crate) fn end_eviction(&mut self, id: &GangId) -> Option<Claim> {
        let claim = self.evicting.remove(id)?;
        for host in &claim.site().hosts {
            if self
                .evicting_by_host
                .get_mut(host)
                .is_some_and(|ids| ids.remove(id) && ids.is_empty())
            {
                self.evicting_by_host.remove(host);
            }
        }
        Some(claim)
    }

    pub(super) fn check(&self) {
        let mut hosts = 0;
        for (id, claim) in &self.active {
            for host in &claim.site().hosts {
                assert_eq!(self.claimant(host), Some(id), "{host} is in two claims");
                hosts += 1;
            }
            assert!(
                !claim.state().has_started() || claim.victims().is_empty(),
                "{id:?} started on its victims"
            );
        }
        assert_eq!(hosts, self.active_by_host.len(), "a host outlived its claim");
        let evicting = self.evicting.values().map(|claim| claim.site().hosts.len());
        assert_eq!(evicting.sum::<usize>(), self.evicting_by_host.values().flatten().count());
    }
}
