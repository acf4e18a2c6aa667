//! How each gang stands.

use std::{collections::BTreeSet, sync::Arc};

use serde::Serialize;

use super::{Forecast, Title};
use crate::{
    model::{Name, Outage, SliceId, Topology, Worker},
    planner::{
        Gang, GangId, Overrun, Site, Wait,
        gang::{Claim, Fate},
    },
};

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct GangReport {
    #[serde(flatten)]
    pub title: Title,
    pub state: GangState,
    pub accelerator: Option<Name>,
    pub topology: Option<Topology>,
    /// The hosts that it needs, if its shape is known.
    pub hosts: Option<usize>,
    pub bound_pods: usize,
    pub priority: i32,
    /// The age of its oldest waiting pod, or of its oldest pod if none waits.
    pub age_seconds: u64,
    /// The slice that it holds or, if it is startable, would get.
    pub slice: Option<String>,
    pub reservation: Option<Name>,
    /// Its place in the queue, from 1.
    pub position: Option<usize>,
    /// A fixed word for why it waits.
    pub reason: Option<&'static str>,
    pub message: Option<String>,
    /// The workloads that it preempts or, if it is startable, would.
    pub victims: Vec<Title>,
    /// What is left of `max-wait`, while it waits.
    pub wait_left_seconds: Option<u64>,
    /// What is left of `max-run`.
    pub run_left_seconds: Option<u64>,
    #[serde(skip)]
    pub wait: Option<Wait>,
    /// The pod that speaks for it: a waiting one, if there is any.
    #[serde(skip)]
    pub lead: Arc<Worker>,
    #[serde(skip)]
    pub pods: Vec<Arc<Worker>>,
    #[serde(skip)]
    pub(super) id: GangId,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum GangState {
    Running,
    /// It holds a slice, and its pods are on their way there.
    Starting,
    /// It holds a slice, and has too few pods on hosts that are up.
    Incomplete,
    /// It has pods outside any slice that it holds.
    Split,
    Preempted,
    /// All of its pods are terminating.
    Ending,
    /// It holds nothing yet, but there is room for it.
    Startable,
    Waiting,
    /// It is past `max-wait` or `max-run`, so its waiting pods are to be failed.
    Overdue,
}

impl GangReport {
    /// Takes the server's word for why the gang waits, or admits that nobody has said.
    pub fn overrule(&mut self, wait: Option<Wait>) {
        if self.state == GangState::Startable {
            (self.slice, self.reservation, self.victims) = (None, None, Vec::new());
        }
        self.state = GangState::Waiting;
        self.reason = wait.as_ref().map(Wait::reason);
        self.message = wait.as_ref().map(Wait::to_string);
        self.wait = wait;
    }

    /// The slices that these like gangs have or need. Pods on hosts that can't be seen are each
    /// dealt into a gang of their own, so the gangs can't just be counted.
    pub fn count(run: &[Self]) -> usize {
        let pods: usize = run.iter().map(|gang| gang.pods.len()).sum();
        match run.first().filter(|gang| gang.slice.is_none() && gang.bound_pods > 0) {
            Some(Self { hosts: Some(hosts), .. }) => pods.div_ceil(*hosts),
            _ => run.len(),
        }
    }

    /// Whether two gangs of a workload stand alike, so that one line can tell of both.
    pub fn is_like(&self, other: &Self) -> bool {
        (&self.title, self.state, self.topology, &self.message, &self.reservation)
            == (&other.title, other.state, other.topology, &other.message, &other.reservation)
    }
}

impl Forecast {
    /// Gangs that hold a slice, then the queue in order.
    pub fn gangs(&self) -> Vec<GangReport> {
        let ids: BTreeSet<_> = self.facts.keys().chain(self.planner.gangs.keys()).collect();
        let mut gangs: Vec<_> = ids.into_iter().filter_map(|id| self.gang(id)).collect();
        gangs.sort_by(|a, b| {
            let order = |gang: &GangReport| (gang.position, gang.state >= GangState::Startable);
            (order(a), &a.title, &a.lead.name).cmp(&(order(b), &b.title, &b.lead.name))
        });
        gangs
    }

    fn gang(&self, id: &GangId) -> Option<GangReport> {
        let planner = &self.planner;
        let (fact, gang) = (self.facts.get(id), planner.gangs.get(id));
        let overrun = fact.and_then(|fact| self.overrun(&fact.pods));
        let pods = if overrun.is_some() { &fact?.pods } else { &gang?.pods };
        let waiting = || pods.iter().filter(|pod| pod.is_waiting());
        let lead = waiting().next().or(pods.first()).or_else(|| planner.spokesman(id))?;

        let held = fact.and_then(|fact| fact.site.as_ref());
        let claim = gang.and_then(|gang| gang.claim.as_ref());
        let gated = waiting().any(|pod| pod.gated_by_others).then_some(Wait::Gated);
        let wait = gang.and_then(Gang::reason).cloned().or(gated);
        let state = match gang.filter(|_| overrun.is_none()) {
            None => GangState::Overdue,
            Some(gang) if !pods.is_empty() && waiting().next().is_none() => {
                self.progress(gang, held)
            }
            Some(_) if claim.is_some_and(|claim| Some(&claim.site) != held) => GangState::Startable,
            Some(_) if wait.is_none() => GangState::Starting,
            Some(_) => GangState::Waiting,
        };
        let wait = wait.filter(|_| state == GangState::Waiting);
        let prospect = claim.filter(|_| state == GangState::Startable);
        let site = prospect.map(|claim| &claim.site).or(held);
        let stated = &lead.demand.shape;
        let oldest = waiting().map(|pod| pod.created).min();
        let oldest = oldest.or(pods.iter().map(|pod| pod.created).min()).unwrap_or(lead.created);
        Some(GangReport {
            title: Title::of(pods.first().unwrap_or(lead)),
            state,
            accelerator: site.map(|s| s.shape.accelerator.clone()).or(stated.accelerator.clone()),
            topology: site.map(|site| site.shape.topology).or(stated.topology),
            hosts: site.map(|site| site.shape.hosts()).or(stated.hosts()),
            bound_pods: pods.iter().filter(|pod| pod.is_bound() && pod.is_live()).count(),
            priority: pods.iter().map(|pod| pod.priority).max().unwrap_or(lead.priority),
            age_seconds: planner.now.since(oldest).as_secs(),
            slice: site.map(|site| self.name_site(site, prospect.is_some())),
            reservation: match prospect {
                Some(_) => gang?.reservation.clone(),
                None => fact.and_then(|fact| fact.reservation.clone()),
            },
            position: fact.and_then(|fact| fact.position),
            reason: wait.as_ref().map(Wait::reason),
            message: overrun.map(|o| o.message().to_owned()).or(wait.as_ref().map(Wait::to_string)),
            victims: claim.map(|claim| self.victims(claim)).unwrap_or_default(),
            wait_left_seconds: (lead.max_wait)
                .filter(|_| state == GangState::Waiting && held.is_none())
                .map(|limit| (oldest + limit).since(planner.now).as_secs()),
            run_left_seconds: planner.run_end(id, lead).map(|end| end.since(planner.now).as_secs()),
            wait,
            lead: lead.clone(),
            pods: pods.clone(),
            id: id.clone(),
        })
    }

    /// The state of a gang that has no waiting pod.
    fn progress(&self, gang: &Gang, held: Option<&Site>) -> GangState {
        let is_astray = |pod: &Arc<Worker>| {
            !held.is_some_and(|site| site.has(pod)) && self.planner.site_under(pod).is_some()
        };
        let is_up = |pod: &&Arc<Worker>| {
            let host = pod.host().and_then(|host| self.inventory().host(host));
            host.is_some_and(|host| host.outage != Some(Outage::NotReady))
        };
        let up = gang.running().filter(is_up).count();
        if gang.pods.iter().any(|pod| self.preempted.contains(&pod.uid)) {
            GangState::Preempted
        } else if gang.running().next().is_none() {
            GangState::Ending
        } else if gang.running().any(is_astray) {
            GangState::Split
        } else if gang.running().any(|pod| !pod.is_bound()) {
            GangState::Starting
        } else if !gang.finishing && held.is_some_and(|site| up < site.shape.hosts()) {
            GangState::Incomplete
        } else {
            GangState::Running
        }
    }

    fn overrun(&self, pods: &[Arc<Worker>]) -> Option<Overrun> {
        pods.iter().find_map(|pod| match self.planner.members.get(&pod.uid)?.fate? {
            Fate::Fail(limit) => Some(limit),
            Fate::Evict | Fate::Scout => None,
        })
    }

    fn victims(&self, claim: &Claim) -> Vec<Title> {
        let planner = &self.planner;
        let gangs = claim.victims.iter().flatten().filter_map(|uid| planner.gang_of(uid));
        let titles = gangs.filter_map(|id| planner.spokesman(id)).map(|pod| Title::of(pod));
        titles.collect::<BTreeSet<_>>().into_iter().collect()
    }

    /// A Slice that exists only in this forecast goes by its partitions.
    fn name_site(&self, site: &Site, is_prospect: bool) -> String {
        let object = site.slice_name().and_then(|name| self.inventory().dynamic().get(name));
        let exists = object.is_some_and(|slice| !slice.uid.is_empty());
        match &site.partitions[..] {
            [only] if is_prospect && !exists => {
                format!("a new Slice of {}", SliceId::Partition(only.clone()))
            }
            [_, _, ..] if is_prospect && !exists => {
                format!("a new Slice of {} cubes", site.partitions.len())
            }
            _ => site.id.to_string(),
        }
    }
}
