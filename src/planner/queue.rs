//! Serves waiting gangs in order: highest priority first, then oldest.
//!
//! A gang that finds no room blocks nobody, until it has waited `starvation_after`. From then on
//! the site nearest to being free is kept from the gangs behind it. Nothing new starts there, so
//! it can only get nearer.

use std::{
    cmp::Reverse,
    mem::{self, Discriminant},
    sync::Arc,
    time::Duration,
};

use ahash::{HashMap, HashSet};

use super::{
    Flaw, Gang, GangId, Overrun, Planner, Wait, gang::Fate, room::NoRoom, roster::index_of,
    volumes::affinities,
};
use crate::model::{
    Demand, Name, NodeTerm, Recreation, Route, Shape, Split, StatedShape, Time, Worker,
};

/// A ReplicaSet replaces failed pods without a pause and keeps them, which would flood the cluster.
const SHORTEST_REPEATED_WAIT: Duration = Duration::from_mins(1);

/// Gangs that get their slices together or not at all. Usually there is one.
#[derive(Clone, Debug)]
pub(super) struct Ticket {
    pub(super) group: Name,
    pub(super) gangs: Vec<GangId>,
    /// The pod that speaks for them, and stands in for replicas that have no pod yet.
    pub(super) lead: Arc<Worker>,
    pub(super) samples: Vec<Arc<Worker>>,
    pub(super) priority: i32,
    pub(super) since: Time,
}

/// All that a search's outcome depends on, pod affinity aside. Equal tickets fail alike.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Class<'a> {
    demands: Vec<&'a Demand>,
    volumes: Vec<Vec<NodeTerm>>,
    namespace: &'a Name,
    priority: i32,
    slices: usize,
    shape: Option<Shape>,
    /// What decides among shapes, where none is stated.
    origin: Option<(usize, Discriminant<Split>)>,
    may_preempt: bool,
    ends: Option<Time>,
}

impl Planner {
    pub(super) fn serve_queue(&mut self) {
        self.kept.clear();
        self.crowded_out.clear();
        self.clear_abandoned();
        self.rebook();
        let demoted = mem::take(&mut self.pending.demoted);
        let mut tickets = self.tickets();
        self.queued = tickets.iter().map(|ticket| ticket.group.clone()).collect();
        tickets.sort_by_key(|ticket| demoted.contains(&ticket.group));

        let mut dead_ends: HashMap<Class, Wait> = HashMap::default();
        // Classes for which nothing more could be kept but slices that are wholly in use.
        let mut exhausted: HashSet<Class> = HashSet::default();
        let mut scouted = None;
        for ticket in &tickets {
            let class = self.class(ticket);
            let wait = if let Some(wait) = self.hold_up(ticket) {
                wait
            } else {
                let known = dead_ends.get(&class).cloned();
                let NoRoom { wait, is_general } = match known {
                    Some(wait) => NoRoom { wait, is_general: true },
                    None => match self.find_room(ticket, &|_| false) {
                        Ok(finds) => {
                            ticket
                                .gangs
                                .iter()
                                .zip(finds)
                                .for_each(|(id, find)| self.award(id, find));
                            self.rebook();
                            continue;
                        }
                        Err(no_room) => no_room,
                    },
                };
                let starves = ticket.since + self.policy.starvation_after <= self.now;
                if starves && !exhausted.contains(&class) && !self.keep_room(ticket) && is_general {
                    exhausted.insert(class.clone());
                }
                if is_general
                    && dead_ends.insert(class, wait.clone()).is_none()
                    && wait == Wait::Busy
                {
                    self.crowded_out.push(ticket.clone());
                }
                wait
            };
            let scouting = matches!(wait, Wait::NoSlice | Wait::Unfit(Flaw::Selector))
                && ticket.lead.route == Route::Gated
                && self.send_scout(ticket, scouted.get_or_insert_with(|| self.scouted_shapes()));
            self.turn_away(ticket, &if scouting { Wait::Scouting } else { wait });
        }
    }

    /// Queues a gang. It needs no search if the last pass found every slice busy for one like it.
    pub(super) fn enqueue(&mut self, id: &GangId) {
        let is_hopeless = |ticket: Ticket| {
            let class = self.class(&ticket);
            // The finding can be a tick old, which is too old to fail a pod on.
            ticket.lead.max_wait.is_none()
                && self.hold_up(&ticket).is_none()
                && self.crowded_out.iter().any(|earlier| self.class(earlier) == class)
        };
        let is_alone = self.groups.get(&id.group).is_some_and(|group| !group.assembly.is_open());
        if self.pending.queue
            || !is_alone
            || !self.ticket(vec![id.clone()]).is_some_and(is_hopeless)
        {
            self.pending.queue = true;
        } else if let Some(gang) = self.gangs.get_mut(id) {
            gang.set_wait(Some(Wait::Busy), self.now);
        }
    }

    /// The queue, in order.
    pub(super) fn tickets(&self) -> Vec<Ticket> {
        let mut tickets = Vec::new();
        for (key, group) in self.queued.iter().filter_map(|key| self.groups.get_key_value(key)) {
            let assembly = &group.assembly;
            if assembly.is_open() && group.is_wanted() {
                let ids = assembly.awaited().map(|replica| GangId {
                    group: key.clone(),
                    replica,
                    part: 0,
                });
                let missing = ids.filter(|id| !self.has_claim(id));
                // The count comes from a label. More than there are hosts can't be served anyway.
                tickets
                    .extend(self.ticket(missing.take(self.inventory.hosts().len() + 2).collect()));
            }
            for (id, gang) in self.gangs_in(key) {
                if gang.claim.is_none() && !gang.samples.is_empty() && !assembly.awaits(id) {
                    tickets.extend(self.ticket(vec![id.clone()]));
                }
            }
        }
        tickets.sort_by(|a, b| {
            let order = |t: &'_ Ticket| (Reverse(t.priority), t.since);
            let name = |t| -> (&Name, &Name, &GangId) {
                let Ticket { lead, gangs, .. }: &Ticket = t;
                (&lead.namespace, &lead.origin.workload, &gangs[0])
            };
            order(a).cmp(&order(b)).then_with(|| name(a).cmp(&name(b)))
        });
        tickets
    }

    pub(super) fn ticket(&self, ids: Vec<GangId>) -> Option<Ticket> {
        let group = ids.first()?.group.clone();
        let gangs = || ids.iter().filter_map(|id| self.gangs.get(id));
        let samples: Vec<_> = gangs().flat_map(|gang| &gang.samples).cloned().collect();
        // JobSet narrows its followers' selectors to their leader's slice, so only a leader will do.
        let stand_in = || {
            self.gangs_in(&group)
                .filter_map(|(_, gang)| gang.pods.first())
                .min_by_key(|pod| index_of(pod))
        };
        let lead = samples.first().or_else(stand_in)?.clone();
        let priority = gangs().filter_map(Gang::priority).max().unwrap_or(lead.priority);
        let since =
            gangs().flat_map(Gang::waiting).map(|pod| pod.created).min().unwrap_or(lead.created);
        Some(Ticket { group, gangs: ids, lead, samples, priority, since })
    }

    pub(super) fn waiting_in<'a>(
        &'a self,
        ticket: &'a Ticket,
    ) -> impl Iterator<Item = &'a Arc<Worker>> {
        ticket.gangs.iter().filter_map(|id| self.gangs.get(id)).flat_map(Gang::waiting)
    }

    fn class<'a>(&self, ticket: &'a Ticket) -> Class<'a> {
        let affinities = self.waiting_in(ticket).flat_map(|pod| affinities(&self.inventory, pod));
        Class {
            volumes: affinities.map(<[_]>::to_vec).collect(),
            demands: ticket.samples.iter().chain([&ticket.lead]).map(|pod| &pod.demand).collect(),
            namespace: &ticket.lead.namespace,
            priority: ticket.priority,
            slices: ticket.gangs.len(),
            shape: self.shape_taken(&ticket.group).cloned(),
            origin: self
                .groups
                .get(&ticket.group)
                .filter(|_| ticket.lead.demand.shape.topology.is_none())
                .map(|group| (group.size, mem::discriminant(&ticket.lead.origin.split))),
            may_preempt: self.may_preempt(ticket),
            ends: self.run_end(&ticket.gangs[0], &ticket.lead),
        }
    }

    /// What keeps a ticket from being served even if there is room.
    pub(super) fn hold_up(&self, ticket: &Ticket) -> Option<Wait> {
        ticket.gangs.iter().find_map(|id| {
            let gang = self.gangs.get(id)?;
            if gang.waiting().any(|pod| pod.gated_by_others) {
                Some(Wait::Gated)
            } else if gang.running().next().is_some() {
                Some(Wait::Displaced)
            } else if gang.waiting().any(|pod| self.is_scout(pod)) {
                Some(Wait::Scouting)
            } else {
                let history = self.histories.get(id)?;
                (self.now < history.retry_at).then_some(Wait::BackingOff)
            }
        })
    }

    fn turn_away(&mut self, ticket: &Ticket, wait: &Wait) {
        let assembling =
            self.groups.get(&ticket.group).is_some_and(|g| g.assembly.awaits(&ticket.gangs[0]));
        if assembling && !self.has_begun(&ticket.group) {
            for id in self.gang_ids(&ticket.group) {
                if !self.gangs[&id].has_started() {
                    self.release(&id);
                }
            }
        }
        for id in &ticket.gangs {
            if let Some(gang) = self.gangs.get_mut(id) {
                gang.set_wait(Some(wait.clone()), self.now);
            }
        }
        // Creation times are cut to whole seconds, so a wait may be up to one shorter than it seems.
        let is_over = |limit: Duration| {
            limit.is_zero() || ticket.since + limit + Duration::from_secs(1) <= self.now
        };
        let floor = match ticket.lead.origin.recreation {
            Recreation::Always => SHORTEST_REPEATED_WAIT,
            Recreation::Never | Recreation::WithRetries => Duration::ZERO,
        };
        let limit = ticket.lead.max_wait.map(|limit| limit.max(floor));
        if *wait != Wait::Gated && limit.is_some_and(is_over) {
            ticket.gangs.iter().for_each(|id| self.fail_waiting(id, Overrun::MaxWait));
        }
    }

    fn is_scout(&self, pod: &Worker) -> bool {
        pod.route == Route::Scout
            || self.members.get(&pod.uid).is_some_and(|m| m.fate == Some(Fate::Scout))
    }

    fn scouted_shapes(&self) -> HashSet<StatedShape> {
        let scouts = self.gangs.values().flat_map(Gang::waiting).filter(|pod| self.is_scout(pod));
        scouts.map(|pod| pod.demand.shape.clone()).collect()
    }

    /// The autoscaler can't see gated pods, so one is released where no node could take it.
    fn send_scout(&mut self, ticket: &Ticket, scouted: &mut HashSet<StatedShape>) -> bool {
        let pod = &ticket.lead;
        let may_go = pod.is_waiting()
            && !scouted.contains(&pod.demand.shape)
            && self.would_come_back(std::slice::from_ref(pod))
            && !self.inventory.hosts().any(|host| {
                host.chips >= pod.chips
                    && pod.demand.selects(&host.name, |key| host.labels.get(key))
            });
        if may_go {
            scouted.insert(pod.demand.shape.clone());
            self.member(&pod.uid).fate = Some(Fate::Scout);
            self.pending.groups.insert(ticket.group.clone());
        }
        may_go
    }
}
