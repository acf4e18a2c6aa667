//! Finds room for one ticket, or the reason that there is none.

use std::{
    cell::Cell,
    collections::{BTreeSet, HashSet},
    slice,
    time::Duration,
};

use super::{
    GangId, Planner, Wait,
    affinity::Neighbours,
    fit::Fit,
    queue::Ticket,
    search::{Find, Found, Reach, Search},
    volumes::Volumes,
};
use crate::model::{Name, Shape};

/// How long a gang that could not start on a slice evicts nobody for another.
const PREEMPTION_PAUSE: Duration = Duration::from_mins(10);

pub(super) type Hosts<'a> = &'a dyn Fn(&Name) -> bool;

pub(super) struct NoRoom {
    pub(super) wait: Wait,
    /// Whether any ticket with the same demands would fail too.
    pub(super) is_general: bool,
}

/// The searches made for one ticket.
pub(super) struct Quest<'a> {
    planner: &'a Planner,
    ticket: &'a Ticket,
    /// Whether pod affinity ruled anything out.
    particular: Cell<bool>,
}

impl Planner {
    /// A site for each of the ticket's gangs, using no `vetoed` host.
    pub(super) fn find_room(&self, ticket: &Ticket, vetoed: Hosts) -> Result<Vec<Find>, NoRoom> {
        let quest = Quest::new(self, ticket);
        let pass = self.pass(ticket);
        let kept =
            |host: &Name| vetoed(host) || (!pass.is_member() && self.is_kept_from(ticket, host));
        let booked = |host: &Name| self.ledger.booker(host, &pass).is_some();
        let barred = |host: &Name| kept(host) || booked(host);

        let may_preempt =
            self.may_preempt(ticket) && self.inventory.has_worker_below(ticket.priority);
        let preempt = |reach| may_preempt.then(|| quest.pick(reach, &barred)).flatten();
        // A reservation holds a number of slices. It may be able to spare these and take others.
        let swap = || {
            let finds = (!self.ledger.is_empty()).then(|| quest.pick(Reach::Vacant, &kept))??;
            self.can_spare(&finds, &pass).then_some(finds)
        };
        let finds = quest.pick(Reach::Vacant, &barred).or_else(swap);
        if let Some(finds) = finds.or_else(|| preempt(Reach::Preempting(ticket.priority))) {
            return Ok(finds);
        }

        let slices = ticket.gangs.len();
        let busy = if slices == 1 { Wait::Busy } else { Wait::TooFew(slices) };
        let nearest = quest.survey(Reach::Eventually, &|_| false);
        let is_free =
            nearest.finds.len() == slices && nearest.finds.iter().all(|find| find.rank.busy == 0);
        let mut hosts = nearest.finds.iter().flat_map(|find| &find.site.hosts);
        let wait = if nearest.finds.is_empty() {
            nearest.miss.map_or(Wait::NoSlice, Wait::Unfit)
        } else if is_free && !self.kept.is_empty() && quest.pick(Reach::Vacant, &booked).is_some() {
            Wait::Kept
        } else if is_free && let Some(name) = hosts.find_map(|host| self.ledger.booker(host, &pass))
        {
            Wait::Reserved(name.clone())
        } else if !self.inventory.budgets.is_empty()
            && preempt(Reach::Unbudgeted(ticket.priority)).is_some()
        {
            Wait::Budget
        } else {
            busy
        };
        Err(NoRoom { wait, is_general: !quest.particular.get() })
    }

    pub(super) fn is_kept_from(&self, ticket: &Ticket, host: &Name) -> bool {
        self.kept.get(host).is_some_and(|group| *group != ticket.group)
    }

    /// Keeps the sites that are nearest to being free for a ticket that has waited long. True if
    /// that keeps a free host.
    pub(super) fn keep_room(&mut self, ticket: &Ticket) -> bool {
        let pass = self.pass(ticket);
        let barred =
            |host: &Name| self.kept.contains_key(host) || self.ledger.booker(host, &pass).is_some();
        let finds = Quest::new(self, ticket).survey(Reach::Eventually, &barred).finds;
        // Nothing is kept for what the fleet could never serve.
        if finds.len() < ticket.gangs.len() {
            return false;
        }
        let keeps_free_host = finds.iter().any(|find| find.rank.busy < find.site.hosts.len());
        let hosts = finds.into_iter().flat_map(|find| find.site.hosts);
        self.kept.extend(hosts.map(|host| (host, ticket.group.clone())));
        keeps_free_host
    }

    pub(super) fn may_preempt(&self, ticket: &Ticket) -> bool {
        let mut stalls = ticket.gangs.iter().filter_map(|id| self.histories.get(id)?.stalled);
        self.policy.preemption
            && ticket.samples.iter().chain([&ticket.lead]).all(|pod| pod.demand.may_preempt)
            // A pod can't run without its volumes, and a mistyped claim never comes.
            && self.waiting_in(ticket).flat_map(|pod| &pod.volumes).all(|key| self.inventory.volume_claims.contains_key(key))
            && stalls.all(|stalled| stalled + PREEMPTION_PAUSE <= self.now)
    }
}

impl<'a> Quest<'a> {
    pub(super) fn new(planner: &'a Planner, ticket: &'a Ticket) -> Self {
        Self { planner, ticket, particular: Cell::new(false) }
    }

    /// Runs `look` with the search for one of the ticket's gangs.
    pub(super) fn with_search<T>(
        &self,
        id: &GangId,
        shape: Option<&Shape>,
        off_limits: Hosts,
        fallen: &BTreeSet<GangId>,
        look: impl FnOnce(&Search) -> T,
    ) -> T {
        let Self { planner, ticket, .. } = *self;
        let fit = match planner.gangs.get(id).filter(|gang| !gang.samples.is_empty()) {
            Some(gang) => planner.fit(id, gang),
            None => Fit {
                workers: slice::from_ref(&ticket.lead),
                ends: planner.run_end(id, &ticket.lead),
                volumes: Volumes::of(&planner.inventory, [&*ticket.lead]),
                neighbours: None,
            },
        };
        let search = Search {
            planner,
            gang: Some(id),
            stated: &ticket.lead.demand.shape,
            shape: shape.or_else(|| planner.shape_taken(&ticket.group)),
            pods: planner.groups.get(&ticket.group).map_or(1, |group| group.size),
            fit,
            off_limits,
            fallen,
        };
        let outcome = look(&search);
        if search.fit.neighbours.as_ref().is_some_and(Neighbours::objected) {
            self.particular.set(true);
        }
        outcome
    }

    /// As many sites as the ticket needs, in one search that takes all its gangs to be alike.
    fn survey(&self, reach: Reach, off_limits: Hosts) -> Found {
        let gangs = &self.ticket.gangs;
        self.with_search(&gangs[0], None, off_limits, &BTreeSet::new(), |search| {
            search.run(reach, gangs.len())
        })
    }

    /// A site for each gang, chosen one after another so that each packs against the last.
    fn pick(&self, reach: Reach, off_limits: Hosts) -> Option<Vec<Find>> {
        let Ticket { gangs, samples, lead, .. } = self.ticket;
        let is_uniform =
            samples.iter().all(|pod| pod.demand == lead.demand && pod.attracts.is_empty());
        if gangs.len() > 1 && is_uniform && self.survey(reach, off_limits).finds.len() < gangs.len()
        {
            return None;
        }
        let (mut finds, mut taken, mut fallen) =
            (Vec::<Find>::new(), HashSet::new(), BTreeSet::new());
        for id in gangs {
            let shape = finds.first().map(|find| &find.site.shape);
            let barred = |host: &Name| off_limits(host) || taken.contains(host);
            let find = self
                .with_search(id, shape, &barred, &fallen, |search| search.run(reach, 1))
                .finds
                .pop()?;
            taken.extend(find.site.hosts.iter().cloned());
            fallen.extend(find.victims.iter().cloned());
            finds.push(find);
        }
        Some(finds)
    }
}
