//! Answers kube-scheduler about one pod.

use std::sync::Arc;

use ahash::HashSet;

use super::{
    Planner,
    gang_id::GangId,
    intake, lifecycle,
    schedule::{Decision, Entry, Proposal, Snapshot, find_room, may_be_withheld},
    state::{Claim, Member, Obstacle, Offer, State, Victims},
};
use crate::model::{Name, Outage, Time, Worker};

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
        Self {
            passed: (0..).zip(offer).filter_map(|(at, node)| passes(node).then_some(at)).collect(),
            reason,
        }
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
        if !self.state.places(&pod) {
            let reason =
                format!("the pod's {} TPU chips are not the whole of this host", pod.chips);
            let is_exempt = self.state.is_exempt(&pod);
            return Verdict::passing(offer, reason, |node| {
                is_exempt || is_whole_host(&self.state, &pod, node)
            });
        }
        if let Some(host) = pod.host() {
            return Verdict::passing(offer, "the pod has another host".to_owned(), |node| {
                node == &**host
            });
        }
        if let Some(id) = waiting_gang(&self.state, &pod) {
            self.heed_offer(&id, &pod, offer);
        }
        // Heeding the offer can end the gang, as when it has no time left to wait.
        let Some(id) = waiting_gang(&self.state, &pod) else {
            return Verdict::refusing("the pod is ending".to_owned());
        };

        let state = &mut self.state;
        let (hosts, status) =
            (lifecycle::open_hosts(state, &id, &pod), state.gangs.get(&id).status());
        let reason = status.wait().map_or_else(
            || {
                let reason = if state.claims.contains(&id) {
                    "not a free host of the slice that the pod's gang holds"
                } else {
                    "the pod's gang has yet to have its turn in the queue"
                };
                reason.to_owned()
            },
            |wait| wait.message(&pod.demand.shape),
        );
        let mut verdict = Verdict::passing(offer, reason, |node| is_among(&hosts, node));
        let refused_at = verdict.passed.is_empty().then(|| status.opening());
        state.members.update(&pod.uid, |member| member.set_refused(refused_at));
        if refused_at.is_none() {
            let is_unbound =
                |key| state.inventory.volume_claims.get(key).is_none_or(|it| it.is_empty());
            let (is_provisioning, at) = (pod.volumes.iter().any(is_unbound), state.clock.uptime());
            state.members.update(&pod.uid, |member| member.pass(is_provisioning, at));
            state.claims.update(&id, |claim| claim.set_offer(Offer::Accepted));
            lifecycle::choose_host(state, &id, &pod, offer, &mut verdict.passed);
            self.settle(now);
        }
        verdict
    }

    /// Whether a filter reply for this pod should wait, so that kube-scheduler takes up the rest of
    /// its gang only once they are nominated. It soon turns false, whatever becomes of the writes.
    pub fn is_nominating(&self, pod: &Worker, now: Time) -> bool {
        lifecycle::is_nominating(&self.state, pod, now)
    }

    /// Scores nodes for a pod: its gang's slice first, then the tightest fit. It commits nothing.
    pub fn prioritize(&self, pod: &Worker, offer: &[&str]) -> Vec<u8> {
        let (State { inventory, gangs, claims, .. }, snapshot) =
            (&self.state, Snapshot::of(&self.state));
        let placement = gangs.of_pod(&pod.uid).and_then(|id| claims.placement(id));
        let score = |node: &&str| {
            if placement.is_some_and(|placement| placement.contains(node)) {
                return TOP_SCORE;
            }
            let Some(host) = inventory.host(node).filter(|_| claims.claimant(node).is_none())
            else {
                return 0;
            };
            // A point for each group around the host that is already broken up.
            let is_broken =
                |(shape, id)| inventory.members(&shape, id).any(|host| !snapshot.is_vacant(host));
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
        let state = &mut self.state;
        let id = waiting_gang(state, &pod).filter(|_| state.policy.preemption);
        let hosts =
            id.as_ref().map(|id| lifecycle::open_hosts(state, id, &pod)).unwrap_or_default();
        let may_go = |node: &str| {
            if state.places(&pod) {
                is_among(&hosts, node)
            } else {
                is_whole_host(state, &pod, node)
            }
        };
        let has_no_chips = |uid: &&str| state.inventory.worker(uid).is_none();
        let allows = |(node, victims): &(&str, Vec<&str>)| {
            state.is_exempt(&pod) || (may_go(node) && victims.iter().all(has_no_chips))
        };
        let allowed: Vec<_> = plans.iter().map(allows).collect();
        // A host that is nominated for one member drops out of the offers to the others.
        // kube-scheduler nominates none on which it evicts nobody.
        let evicts =
            plans.iter().zip(&allowed).any(|((_, victims), &it)| it && !victims.is_empty());
        if let Some(id) = id.filter(|_| evicts) {
            state.claims.update(&id, |claim| claim.set_offer(Offer::Accepted));
        }
        allowed
    }

    /// Brings decisions up to date for a pod that a scheduler asks about, and gives our copy of it.
    fn catch_up(&mut self, pod: &Arc<Worker>, now: Time) -> Option<Arc<Worker>> {
        let state = &mut self.state;
        state.clock.set(now);
        state.routing.note_call(state.clock.uptime());
        intake::hear_of(state, &mut self.outbox, pod);
        // The scheduler would not be asking if its last attempt were still under way.
        state.slices.stop_expecting(&pod.uid);
        if state.members.get(&pod.uid).binding().is_some() {
            state.members.update(&pod.uid, Member::end_binding);
            state.agenda.add_group(&state.inventory.worker(&pod.uid)?.origin.group);
        }
        self.settle(now);
        self.state.inventory.worker(&pod.uid).cloned()
    }

    /// kube-scheduler knows things that we don't. Before the first pod goes to a slice, the whole
    /// of it must be on offer, and so must the slices of the replicas that start with it.
    fn heed_offer(&mut self, id: &GangId, pod: &Worker, offer: &[&str]) {
        let state = &mut self.state;
        let awaits_offer = |claim: &Claim| {
            claim.admits().is_ok() || claim.obstacle() == Some(Obstacle::NotOffered)
        };
        if !state
            .claims
            .get(id)
            .is_some_and(|claim| *claim.offer() != Offer::Accepted && awaits_offer(claim))
        {
            return;
        }
        let (offer, moves) = judge_offer(state, id, pod, offer);
        for decision in moves {
            lifecycle::carry_out(state, &mut self.outbox, decision);
        }
        if state.claims.get(id).is_some_and(|claim| *claim.offer() != offer) {
            state.claims.update(id, |claim| claim.set_offer(offer));
            state.agenda.add_group(&id.group);
        }
        let now = state.clock.now();
        self.settle(now);
    }
}

/// Moves the claims that are not wholly on offer to slices that are, or says what the offer lacks.
fn judge_offer(state: &State, id: &GangId, pod: &Worker, offer: &[&str]) -> (Offer, Vec<Decision>) {
    let offered: HashSet<&str> = offer.iter().copied().collect();
    let is_withheld =
        |host: &Name| !offered.contains(&**host) && !may_be_withheld(state, pod, host);

    let is_together = state.gangs.startup(&id.group).awaits(id)
        && pod.attracts.is_empty()
        && !state.has_begun(&id.group);
    let judged = state.gangs.in_group(&id.group).filter(|(other, gang)| {
        *other == id
            || (is_together && gang.samples().first().is_none_or(|it| it.demand == pod.demand))
    });
    let refused = judged.filter_map(|(id, _)| {
        let claim = state.claims.get(id).filter(|claim| *claim.offer() != Offer::Accepted)?;
        Some((id, claim, claim.placement().hosts.iter().find(|host| is_withheld(host))?))
    });
    let refused: Vec<_> = refused.collect();
    let Some(&(_, _, lacking)) = refused.first() else { return (Offer::Untested, Vec::new()) };

    let snapshot = Snapshot::of(state);
    let grant = |(id, proposal): (GangId, Proposal)| {
        let is_free = proposal.victims.is_empty() && proposal.for_limit.is_empty();
        let placement = proposal.into_placement(state, &id);
        is_free.then_some(Decision::Grant(id, placement, Victims::default()))
    };
    let moves = || {
        // A claim that cost evictions is not given up for what may be a passing state.
        let ids =
            refused.iter().map(|&(id, claim, _)| claim.victims().is_empty().then(|| id.clone()));
        let entry = Entry::new(state, ids.collect::<Option<_>>()?)?;
        let proposals = find_room(&snapshot, &entry, &is_withheld)?.own;
        entry.gangs.into_iter().zip(proposals).map(grant).collect::<Option<Vec<_>>>()
    };
    moves().map_or_else(|| (Offer::Lacked(lacking.clone()), Vec::new()), |it| (Offer::Untested, it))
}

fn waiting_gang(state: &State, pod: &Worker) -> Option<GangId> {
    let id = state.gangs.of_pod(&pod.uid)?;
    state.gangs.get(id).waiting().any(|member| member.uid == pod.uid).then(|| id.clone())
}

fn is_whole_host(state: &State, pod: &Worker, node: &str) -> bool {
    let host = state.inventory.host(node);
    host.is_some_and(|host| host.chips == pod.chips && host.outage != Some(Outage::ChipsDown))
}
