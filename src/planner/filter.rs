//! Answers kube-scheduler about one pod.

use std::sync::Arc;

use ahash::HashSet;

use super::{
    Flaw, GangId, Planner, Wait,
    fit::accommodates,
    gang::{Claim, Landing},
};
use crate::model::{Host, Name, Outage, Time, Worker};

/// The highest score that an extender should give.
const TOP_SCORE: u8 = 10;

/// Which of the offered nodes a pod may go to.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Verdict {
    /// Positions in the offer, in order.
    pub passed: Vec<usize>,
    /// Why the others are refused.
    pub reason: String,
}

impl Verdict {
    fn passing(offer: &[&str], reason: String, passes: impl Fn(&str) -> bool) -> Self {
        Self { passed: (0..offer.len()).filter(|&at| passes(offer[at])).collect(), reason }
    }

    fn refusing(reason: String) -> Self {
        Self { passed: Vec::new(), reason }
    }
}

/// A slice's hosts have like names, so their range rules out most of a fleet at once.
fn is_among(sorted: &[&str], name: &str) -> bool {
    let Some((first, last)) = sorted.first().zip(sorted.last()) else { return false };
    (*first..=*last).contains(&name) && sorted.binary_search(&name).is_ok()
}

impl Planner {
    /// Decides where a pod may go, claiming a slice for its gang if it has none.
    pub fn filter(&mut self, pod: &Arc<Worker>, offer: &[&str], now: Time) -> Verdict {
        let Some(pod) = self.catch_up(pod, now) else {
            return Verdict::refusing("the pod has been deleted".to_owned());
        };
        if !self.places(&pod) {
            let reason =
                format!("the pod's {} TPU chips are not the whole of this host", pod.chips);
            let is_ignored = self.ignores(&pod);
            return Verdict::passing(offer, reason, |node| {
                is_ignored || self.is_whole_host(&pod, node)
            });
        }
        if let Some(host) = pod.host() {
            return Verdict::passing(offer, "the pod has another host".to_owned(), |node| {
                node == &**host
            });
        }
        let Some(id) = self.waiting_gang(&pod) else {
            return Verdict::refusing("the pod is ending".to_owned());
        };
        self.heed_offer(&id, &pod, offer);

        // Judging the offer can end the gang, as when it has no time left to wait.
        let Some(gang) = self.waiting_gang(&pod).and_then(|id| self.gangs.get(&id)) else {
            return Verdict::refusing("the pod is ending".to_owned());
        };
        let opening = gang.opening;
        let verdict = if let Some(wait) = gang.reason() {
            Verdict::refusing(wait.message(&pod.demand.shape))
        } else {
            let vacancies = self.vacancies(gang);
            let assignment = self.assignment(gang, &vacancies);
            let hosts = vacancies.iter().filter(|host| assignment.allows(&pod, host));
            let hosts: Vec<_> = hosts.map(|host| &*host.name).collect();
            let reason = "not a free host of the slice that the pod's gang holds".to_owned();
            Verdict::passing(offer, reason, |node| is_among(&hosts, node))
        };
        let passed = !verdict.passed.is_empty();
        let claims = &self.inventory.volume_claims;
        let is_unbound = |key| claims.get(key).is_none_or(|volume: &Name| volume.is_empty());
        let landing = Landing::new(now, pod.volumes.iter().any(is_unbound));
        let member = self.member(&pod.uid);
        (member.sent, member.refused_at) =
            (passed.then_some(landing), (!passed).then_some(opening));
        if let Some(claim) = self.claim_mut(&id) {
            claim.shown |= passed;
        }
        verdict
    }

    /// Scores nodes for a pod: its gang's slice first, then the tightest fit. It commits nothing.
    pub fn prioritize(&self, pod: &Worker, offer: &[&str]) -> Vec<u8> {
        let site = self.gang_of(&pod.uid).and_then(|id| self.gangs.get(id)?.site());
        let score = |node: &&str| {
            if site.is_some_and(|site| site.contains(node)) {
                return TOP_SCORE;
            }
            let Some(host) =
                self.inventory.host(node).filter(|_| !self.holders.contains_key(*node))
            else {
                return 0;
            };
            // A point for each group around the host that is already broken up.
            let is_broken =
                |(shape, id)| self.inventory.members(&shape, id).any(|host| !self.is_vacant(host));
            let broken = host.memberships().map(is_broken).filter(|&broken| broken).count();
            u8::try_from(1 + broken).unwrap_or(u8::MAX).min(TOP_SCORE - 1)
        };
        offer.iter().map(score).collect()
    }

    /// Says, for each node, whether kube-scheduler may evict the pods with these UIDs from it.
    ///
    /// It would take single pods out of gangs, and evict for pods that we then refuse. So it may
    /// evict only pods without TPUs, and only from hosts that this pod may go to.
    pub fn allow_preemption(
        &mut self,
        pod: &Arc<Worker>,
        plans: &[(&str, Vec<&str>)],
        now: Time,
    ) -> Vec<bool> {
        let Some(pod) = self.catch_up(pod, now) else { return vec![false; plans.len()] };
        let id = self.waiting_gang(&pod);
        let gang = id.as_ref().map(|id| &self.gangs[id]).filter(|gang| gang.reason().is_none());
        let hosts: HashSet<&str> =
            gang.iter().flat_map(|gang| self.vacancies(gang)).map(|host| &*host.name).collect();
        let may_go = |node| {
            if self.places(&pod) {
                self.policy.preemption && hosts.contains(node)
            } else {
                self.is_whole_host(&pod, node)
            }
        };
        let has_no_chips = |uid: &&str| self.inventory.worker(uid).is_none();
        let allowed: Vec<_> = plans
            .iter()
            .map(|(node, victims)| {
                self.ignores(&pod) || (may_go(node) && victims.iter().all(has_no_chips))
            })
            .collect();
        // A host that is nominated for one member drops out of the offers to the others.
        if let Some(claim) = id.and_then(|id| self.claim_mut(&id)) {
            claim.shown |= allowed.contains(&true);
        }
        allowed
    }

    /// Brings decisions up to date for a pod that a scheduler asks about, and gives our copy of it.
    fn catch_up(&mut self, pod: &Arc<Worker>, now: Time) -> Option<Arc<Worker>> {
        self.now = now;
        self.hear_of(pod);
        // The scheduler would not be asking if its last attempt were still under way.
        if self.members.get_mut(&pod.uid).and_then(|member| member.sent.take()).is_some() {
            self.pending.groups.insert(self.inventory.worker(&pod.uid)?.origin.group.clone());
        }
        self.settle(now);
        self.inventory.worker(&pod.uid).cloned()
    }

    fn waiting_gang(&self, pod: &Worker) -> Option<GangId> {
        let id = self.gang_of(&pod.uid)?;
        self.gangs.get(id)?.waiting().any(|member| member.uid == pod.uid).then(|| id.clone())
    }

    fn is_whole_host(&self, pod: &Worker, node: &str) -> bool {
        let is_whole =
            |host: &Host| host.chips == pod.chips && host.outage != Some(Outage::ChipsDown);
        self.inventory.host(node).is_some_and(is_whole)
    }

    /// kube-scheduler knows things that we don't. Before the first pod goes to a slice, the whole
    /// of it must be on offer, and so must the slices of the replicas that start with it.
    fn heed_offer(&mut self, id: &GangId, pod: &Worker, offer: &[&str]) {
        let gang = &self.gangs[id];
        let is_new = |claim: &Claim| !claim.shown && !claim.started;
        if !gang.claim.as_ref().is_some_and(is_new)
            || gang.reason().is_some_and(|wait| *wait != Wait::NotOffered)
        {
            return;
        }
        let offered: HashSet<&str> = offer.iter().copied().collect();
        // A crowded host is not offered until the scheduler has preempted on it, and a pod with a
        // local volume is offered no host but its own.
        let is_excused = |name: &str| {
            let verdict = self.inventory.host(name).map(|host| accommodates(self, pod, host));
            matches!(verdict, Some(Ok(true) | Err(Flaw::Volume)))
        };
        let is_vetoed = |name: &Name| !offered.contains(&**name) && !is_excused(name);

        let together = self.groups[&id.group].assembly.awaits(id)
            && pod.attracts.is_empty()
            && !self.has_begun(&id.group);
        let judged = self.gangs_in(&id.group).filter(|(other, gang)| {
            *other == id
                || (together
                    && gang.samples.first().is_none_or(|sample| sample.demand == pod.demand))
        });
        let vetoed = judged.filter(|(_, gang)| {
            gang.claim
                .as_ref()
                .is_some_and(|claim| is_new(claim) && claim.site.hosts.iter().any(is_vetoed))
        });
        let vetoed: Vec<_> = vetoed.map(|(id, _)| id.clone()).collect();

        // A claim that cost evictions is not given up for what may be a passing state.
        let may_move = vetoed
            .iter()
            .all(|id| self.gangs[id].claim.as_ref().is_some_and(|claim| claim.victims.is_none()));
        let is_refused = !vetoed.is_empty();
        let ticket = self.ticket(vetoed).filter(|_| may_move);
        let finds = ticket.as_ref().and_then(|ticket| self.find_room(ticket, &is_vetoed).ok());
        let finds = finds.filter(|finds| finds.iter().all(|find| find.victims.is_empty()));
        let stays_refused = is_refused && finds.is_none();
        for (id, find) in
            ticket.iter().flat_map(|ticket| &ticket.gangs).zip(finds.into_iter().flatten())
        {
            self.award(id, find);
        }
        if let Some(claim) = self.claim_mut(id).filter(|claim| claim.vetoed != stays_refused) {
            claim.vetoed = stays_refused;
            self.pending.groups.insert(id.group.clone());
        }
        self.settle(self.now);
    }
}
