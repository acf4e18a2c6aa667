//! Clears the way from a claim to running pods: evicts, forms, then wakes or pins.

use std::{
    collections::{HashSet, VecDeque},
    sync::Arc,
    time::Duration,
};

use super::{
    Flaw, Gang, GangId, Milestone, Planner, PodAction, Reason, Site, Wait,
    fit::{accommodates, selects, soundness},
    gang::{Claim, Fate, Landing, fnv},
    site::Piece,
    volumes::{Assignment, Volumes},
};
use crate::model::{Host, Name, Route, Time, Worker};

/// A reason that lasts no longer than this is not worth an event.
const PASSING: Duration = Duration::from_secs(1);

impl Planner {
    pub(super) fn steer(&mut self, key: &Name) {
        self.record_holds(key);
        let ids = self.gang_ids(key);
        let blockers: Vec<_> = ids.iter().map(|id| self.prepare(id)).collect();
        let Some(group) = self.groups.get(key) else { return };

        // No replica starts until all can, since one that fails later may find no other room.
        let awaited = ids.iter().zip(&blockers).filter(|(id, _)| group.assembly.awaits(id));
        let ready = awaited.filter(|(id, blocker)| blocker.is_none() && self.has_claim(id));
        let is_held_back = group.assembly.is_open()
            && ready.count() < group.assembly.replicas as usize
            && !self.has_begun(key);

        for (id, blocker) in ids.iter().zip(blockers) {
            if self.has_claim(id) {
                self.open(id, blocker.or(is_held_back.then_some(Wait::Siblings)));
            }
            self.explain_wait(id);
            self.enforce_run_limit(id);
            self.repair(id);
            if ids.len() > 1 {
                self.price(id);
            }
        }
        self.carry_out_fates(key);
    }

    /// Moves a claim towards being usable, and says what it still waits for.
    fn prepare(&mut self, id: &GangId) -> Option<Wait> {
        let gang = &self.gangs[id];
        let claim = gang.claim.as_ref()?;
        if claim.started {
            let is_unproven = gang.is_only_scouted()
                && !gang.samples.is_empty()
                && (self.intruders(id, &claim.site).next().is_some()
                    || self.trespasses(id, &claim.site)
                    || self.fit(id, gang).judge(self, &claim.site.as_piece()).is_err());
            return is_unproven.then_some(Wait::Scouting);
        }
        if claim.condemned {
            return Some(Wait::Moving);
        }
        if !claim.recorded && self.needs_record(id, claim) {
            return Some(Wait::Recording);
        }
        let is_wired = claim.site.hosts.iter().all(|host| self.is_wired(&claim.site, host));
        let unformed = claim.unformed.then(|| claim.site.clone());
        if self.evict_victims(id) {
            Some(Wait::Preempting)
        } else if let Some(site) = unformed {
            Some(if self.form(id, &site) { Wait::Forming } else { Wait::Clearing })
        } else {
            (!is_wired).then_some(Wait::Forming)
        }
    }

    /// Asks a preemptor's victims to leave. True while any is in its way.
    fn evict_victims(&mut self, id: &GangId) -> bool {
        let gang = &self.gangs[id];
        let Some(Claim { victims: Some(victims), site, .. }) = &gang.claim else { return false };
        let victims = victims.iter().filter_map(|uid| self.inventory.worker(uid));
        let victims: Vec<_> = victims.filter(|pod| pod.is_live()).cloned().collect();
        let is_blocked = !victims.is_empty() || self.intruders(id, site).next().is_some();
        for pod in &victims {
            self.outbox.act(pod, PodAction::Evict);
        }

        let lead = gang.pods.first().or_else(|| self.groups.get(&id.group)?.pods.values().next());
        if let Some(lead) = lead.cloned().filter(|_| !victims.is_empty() && gang.reported.is_none())
        {
            let message =
                format!("evicting {} pods of lower priority from {}", victims.len(), site.id);
            self.outbox.tell(&lead, Reason::Preempting, message);
            for pod in &victims {
                let by = if pod.namespace == lead.namespace {
                    &lead.origin.workload
                } else {
                    "another namespace"
                };
                let message =
                    format!("its gang's hosts go to a gang of priority {} in {by}", lead.priority);
                self.outbox.tell(pod, Reason::Preempted, message);
            }
            let gangs: HashSet<_> = victims.iter().map(|pod| self.gang_of(&pod.uid)).collect();
            let count = gangs.len();
            self.outbox.milestones.extend(std::iter::repeat_n(Milestone::Preempted, count));
            self.gangs
                .entry(id.clone())
                .and_modify(|gang| gang.reported = Some(Reason::Preempting));
        }
        is_blocked
    }

    /// Whether a host has its interconnect: for a dynamic slice, it is Ready and GKE says so there.
    fn is_wired(&self, site: &Site, host: &str) -> bool {
        let Some(name) = site.slice_name() else { return true };
        let wiring =
            self.inventory.host(host).and_then(|host| host.wiring.as_ref()?.slice.as_ref());
        let slice = self.inventory.dynamic().get(name);
        wiring.is_some_and(|(_, id)| *id == site.id)
            && slice.map_or(!self.inventory.slice_api, |slice| slice.state.is_ready())
    }

    /// The hosts of a gang's claim that a member could go to now, in order.
    pub(super) fn vacancies<'a>(&'a self, gang: &'a Gang) -> Vec<&'a Host> {
        let Some(site) = gang.site() else { return Vec::new() };
        let seats: HashSet<_> =
            gang.waiting().filter_map(|pod| self.members.get(&pod.uid)?.seat.as_ref()).collect();
        let is_open = |name: &&Name| {
            !seats.contains(name)
                && self.inventory.occupants(name).next().is_none()
                && self.is_wired(site, name)
        };
        let hosts = site.hosts.iter().filter(is_open).filter_map(|name| self.inventory.host(name));
        hosts.filter(|host| host.outage.is_none()).collect()
    }

    /// Which of the vacancies its waiting members need for their volumes.
    pub(super) fn assignment<'a>(
        &'a self,
        gang: &'a Gang,
        vacancies: &[&'a Host],
    ) -> Assignment<'a> {
        let unseated = gang
            .waiting()
            .filter(|pod| self.members.get(&pod.uid).is_none_or(|m| m.seat.is_none()));
        Volumes::of(&self.inventory, unseated.map(|pod| &**pod)).assign(vacancies.iter().copied())
    }

    /// Lets a gang's waiting pods onto its slice, unless something blocks it.
    fn open(&mut self, id: &GangId, blocker: Option<Wait>) {
        let now = self.now;
        let waiting: Vec<_> =
            self.gangs[id].waiting().filter(|pod| !pod.gated_by_others).cloned().collect();
        let (wait, vacancies) = match blocker {
            Some(wait) => (Some(wait), Vec::new()),
            None if waiting.is_empty() => (None, Vec::new()),
            None => {
                self.pin(id, &waiting);
                self.outlook(id, &waiting)
            }
        };
        let Some(gang) = self.gangs.get_mut(id) else { return };
        let is_unblocked = gang.reason().is_some() && wait.is_none();
        if is_unblocked || vacancies.iter().any(|host| gang.vacancies.binary_search(host).is_err())
        {
            gang.opening = now.max(Time(gang.opening.0 + 1));
        }
        let has_room = !vacancies.is_empty();
        gang.vacancies = vacancies;
        if gang.reason() != wait.as_ref()
            && let Some(claim) = &mut gang.claim
        {
            claim.since = now;
        }
        gang.set_wait(wait, now);

        // kube-scheduler retries a refused pod when the pod changes, not when our mind does.
        let opening = gang.opening;
        for pod in waiting.iter().filter(|pod| has_room && pod.marks.wake != Some(opening)) {
            if self.member(&pod.uid).refused_at.is_some_and(|refused| refused < opening) {
                self.outbox.act(pod, PodAction::Wake(opening));
            }
        }
    }

    /// Whether a worker can run on a host of its gang's slice.
    fn suits(&self, pod: &Worker, piece: &Piece, host: &Host) -> Result<(), Flaw> {
        if !selects(pod, piece, host) {
            return Err(Flaw::Selector);
        }
        accommodates(self, pod, host).map(drop)
    }

    /// Gives each gated pod a host, and asks for its pin.
    fn pin(&mut self, id: &GangId, waiting: &[Arc<Worker>]) {
        let gang = &self.gangs[id];
        let Some(piece) = gang.site().map(Site::as_piece) else { return };
        let vacancies = self.vacancies(gang);
        let assignment = self.assignment(gang, &vacancies);
        let mut vacancies = VecDeque::from(vacancies);
        let mut seats = Vec::new();
        for pod in waiting.iter().filter(|pod| pod.route == Route::Gated) {
            let Some(member) = self.members.get(&pod.uid).filter(|member| member.fate.is_none())
            else {
                continue;
            };
            let suits =
                |host: &Host| host.outage.is_none() && self.suits(pod, &piece, host).is_ok();
            let host = match &member.seat {
                Some(seat) => self
                    .inventory
                    .host(seat)
                    .filter(|host| suits(host) && self.inventory.occupants(seat).next().is_none()),
                None => vacancies
                    .iter()
                    .position(|host| assignment.allows(pod, host) && suits(host))
                    .and_then(|at| vacancies.remove(at)),
            };
            // A seat that has gone bad stays the pod's until its pin can no longer arrive.
            if host.is_some() || !member.is_landing(self.now) {
                seats.push((pod, host.map(|host| host.name.clone())));
            }
        }
        for (pod, seat) in seats {
            let now = self.now;
            let member = self.member(&pod.uid);
            (member.sent, member.seat) =
                (seat.as_ref().map(|_| Landing::new(now, false)), seat.clone());
            if let Some(host) = seat {
                self.outbox.act(
                    pod,
                    PodAction::Pin { host, terms: pod.demand.node_terms.as_slice().into() },
                );
            }
        }
    }

    /// Why the pods that have no seat wait, and which hosts are open to them.
    fn outlook(&self, id: &GangId, waiting: &[Arc<Worker>]) -> (Option<Wait>, Vec<Name>) {
        let gang = &self.gangs[id];
        let unseated =
            waiting.iter().find(|pod| self.members.get(&pod.uid).is_none_or(|m| m.seat.is_none()));
        let (Some(pod), Some(claim)) = (unseated, &gang.claim) else { return (None, Vec::new()) };
        let (site, piece) = (&claim.site, claim.site.as_piece());
        let (mut open, mut flaw) = (Vec::new(), None);
        for host in self.vacancies(gang) {
            match self.suits(pod, &piece, host) {
                Ok(()) => open.push(host.name.clone()),
                Err(found) => flaw = flaw.or(Some(found)),
            }
        }
        if !open.is_empty() {
            return (claim.vetoed.then_some(Wait::NotOffered), open);
        }
        let unwired =
            site.hosts.iter().any(|host| !self.is_wired(site, host)).then_some(Flaw::SliceNotReady);
        let flaw = flaw.or(soundness(&self.inventory, &piece).err()).or(unwired);
        let mut occupants = site.hosts.iter().flat_map(|host| self.inventory.occupants(host));
        let wait = match flaw {
            Some(flaw) => Wait::Damaged(flaw),
            None if occupants.any(|pod| !pod.is_live()) => Wait::Predecessor,
            None => Wait::Full,
        };
        (Some(wait), open)
    }

    /// A ReplicaSet that shrinks removes its cheapest pods. With one cost for each slice, it empties
    /// one slice before it breaks the next.
    fn price(&mut self, id: &GangId) {
        let gang = &self.gangs[id];
        let Some(site) = gang.site().filter(|site| site.shape.hosts() > 1) else { return };
        for pod in gang.running().filter(|pod| pod.marks.lacks_cost) {
            // Any number will do that is positive as an i32, and the same after a restart.
            self.outbox.act(pod, PodAction::Cost((fnv(site.id.name()) >> 33) as u32));
        }
    }

    /// Gives each waiting pod one event for each reason.
    fn explain_wait(&mut self, id: &GangId) {
        let gang = &self.gangs[id];
        let Some((wait, _)) = gang.wait.as_ref().filter(|(_, since)| *since + PASSING <= self.now)
        else {
            return;
        };
        for pod in gang.waiting() {
            let member = self.members.entry(pod.uid.clone()).or_default();
            if member.seat.is_none() && member.told.as_ref() != Some(wait) {
                member.told = Some(wait.clone());
                self.outbox.tell_wait(pod, wait);
            }
        }
    }

    fn carry_out_fates(&mut self, key: &Name) {
        for pod in self
            .groups
            .get(key)
            .into_iter()
            .flat_map(|group| group.pods.values())
            .filter(|pod| pod.is_live())
        {
            match self.members.get(&pod.uid).and_then(|member| member.fate) {
                Some(Fate::Evict) => self.outbox.act(pod, PodAction::Evict),
                Some(Fate::Fail(limit)) if !pod.is_bound() => {
                    self.outbox.act(pod, PodAction::Fail(limit));
                }
                Some(Fate::Scout) if pod.route == Route::Gated => {
                    self.outbox.act(pod, PodAction::Scout);
                }
                _ => {}
            }
        }
    }
}
