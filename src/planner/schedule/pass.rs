//! One pass over the queue.
//!
//! Entries have their turns in order. One that finds no room blocks nobody, until it has waited
//! `starvation_after` or waits only for a `minRun`. From then on room is kept from those behind it.

use ahash::{HashMap, HashSet, RandomState};

use super::{
    Decision, Plan,
    queue::{self, Class, Entry, Need},
    reservations,
    rights::{self, rights},
    room::{DeadEnds, Finder, Room, find_free},
    search::HostSet,
    sharing::Terms,
    shortfall::{self, OpenBuyers},
    snapshot::{Access, Rights, Snapshot},
};
use crate::{
    model::{Route, StatedShape, names::kinds},
    planner::{
        Flaw, Wait,
        gang_id::GangId,
        state::{Purpose, Round},
    },
};

/// The effort of an entry's turn, searches aside.
const TURN: usize = 40;

/// Serves entries one after another, each in what the earlier ones have left.
pub(crate) struct Pass<'a> {
    snapshot: Snapshot<'a>,
    /// The hosts that have come free since the pass began. Entries that it has passed go first.
    is_late: HostSet<'a>,
    decisions: Vec<Decision>,
    crowded_out: Vec<Entry>,
    refusals: HashMap<Class<'a>, Refusal>,
    findings: Findings,
    /// The shapes for which a scout is waiting. Each has one at a time.
    scouted: Option<HashSet<&'a StatedShape>>,
    buyers: OpenBuyers,
    /// The last entry that has been counted as awaited.
    awaited: Option<GangId>,
}

/// What a pass has learned, and takes along from one step to the next.
#[derive(Debug, Default)]
pub(crate) struct Findings {
    /// By the digest of a [`Need`], which borrows from one step's entries.
    dead_ends: HashMap<u64, DeadEnds>,
}

impl Findings {
    fn key(need: &Need) -> u64 {
        RandomState::with_seeds(0, 0, 0, 0).hash_one(need)
    }
}

/// What an entry was told, and any other of its class would be.
#[derive(Clone)]
struct Refusal {
    wait: Wait,
    /// False once nothing is left to keep but slices that are wholly in use.
    has_room_to_keep: bool,
}

impl<'a> Pass<'a> {
    pub(crate) fn begin(snapshot: &Snapshot<'a>, queue: &[Entry]) -> Self {
        let mut snapshot = snapshot.clone();
        snapshot.overlay.set_aside.begin_pass();
        shortfall::earmark_purchases(&mut snapshot, queue);
        Self::resume(reservations::rebook(&snapshot), &|_| false, Findings::default())
    }

    /// Goes on with a pass that ran out of effort, and whose decisions have been carried out.
    pub(crate) fn resume(snapshot: Snapshot<'a>, is_late: HostSet<'a>, findings: Findings) -> Self {
        Self {
            buyers: OpenBuyers::new(snapshot.state),
            snapshot,
            is_late,
            decisions: Vec::new(),
            crowded_out: Vec::new(),
            refusals: HashMap::default(),
            findings,
            scouted: None,
            awaited: None,
        }
    }

    /// Serves the first entry, and more until the effort is spent.
    pub(crate) fn serve(mut self, queue: &'a [Entry], effort: usize) -> (Plan, Findings) {
        let mut served = 0;
        for entry in queue {
            self.take_turn(entry);
            self.snapshot.spend(TURN);
            served += 1;
            if self.snapshot.effort() >= effort {
                break;
            }
        }
        let Self { snapshot, decisions, crowded_out, findings, .. } = self;
        let plan = Plan {
            decisions,
            served,
            effort: snapshot.effort(),
            overlay: snapshot.overlay,
            crowded_out,
        };
        (plan, findings)
    }

    fn take_turn(&mut self, entry: &'a Entry) {
        if !self.is_due(entry) {
            return;
        }
        if entry.is_preempting {
            return self.offer_free_slice(entry);
        }
        if let Some(hold_up) = entry.hold_up(self.snapshot.state) {
            if matches!(hold_up.wait, Wait::Blind(_)) {
                self.defer(entry);
            }
            return self.refuse(entry, &hold_up.wait, hold_up.is_lasting);
        }
        if let Err(wait) = self.place(entry) {
            let wait = self.seek_hosts(entry, &wait).unwrap_or(wait);
            self.refuse(entry, &wait, true);
        }
    }

    /// Lets a preemptor take a slice that has come free, in place of waiting for its victims. They
    /// may have a day's grace, and a later job would otherwise start first.
    fn offer_free_slice(&mut self, entry: &Entry) {
        let snapshot = &self.snapshot;
        let Some(site) = snapshot.site(&entry.head) else { return };
        // At its queue's limit, it needs its victims' chips and not only their hosts.
        let is_past_limit =
            || snapshot.headroom(&entry.lead.namespace, &site.shape.accelerator) < 0;
        let free = find_free(snapshot, &entry.head).filter(|it| it.site.hosts != site.hosts);
        if let Some(free) = free.filter(|_| !is_past_limit()) {
            let rights = rights(snapshot, entry);
            self.grant(entry, Room { own: vec![free], others: Vec::new() }, &rights);
        }
    }

    /// Of an entry's two turns, one counts.
    fn is_due(&self, entry: &Entry) -> bool {
        let snapshot = &self.snapshot;
        let is_owed = || rights::is_owed(snapshot, entry, &rights(snapshot, entry));
        match entry.round {
            Round::Open => true,
            Round::Owed => is_owed(),
            Round::Again => snapshot.site(&entry.head).is_none() && !is_owed(),
        }
    }

    /// Whether an entry's queue would have room for it after its earlier entries.
    fn has_headroom(&self, entry: &Entry, within_guarantee: bool) -> bool {
        let snapshot = &self.snapshot;
        if snapshot.state.inventory.queues.is_empty() || self.awaited.as_ref() == Some(&entry.head)
        {
            return true;
        }
        let rights = rights(snapshot, entry);
        let is_owed = |terms: &Terms| rights.recall.is_some() || terms.stays_guaranteed();
        let terms = rights::terms(snapshot, entry, &rights);
        terms.is_empty()
            || terms.iter().any(|it| it.overshoot() == 0 && (!within_guarantee || is_owed(it)))
    }

    /// Keeps an entry's part of its queue's limit from the entries behind it.
    fn keep_chips(&mut self, entry: &Entry) {
        let snapshot = &self.snapshot;
        if snapshot.state.inventory.queues.is_empty() || self.awaited.as_ref() == Some(&entry.head)
        {
            return;
        }
        let terms = rights::terms(snapshot, entry, &rights(snapshot, entry));
        let possible = terms.iter().find(|it| it.limit().is_none_or(|limit| it.need() <= limit));
        let Some((account, chips)) = possible.map(|it| (it.account().clone(), it.need())) else {
            return;
        };
        drop(terms);
        self.snapshot.overlay.set_aside.add_awaited(account, chips);
        self.awaited = Some(entry.head.clone());
    }

    /// Has the autoscaler add what an entry lacks. Gives the reason to wait, if it is doing so.
    fn seek_hosts(&mut self, entry: &'a Entry, wait: &Wait) -> Option<Wait> {
        let (state, Entry { head, lead, .. }) = (self.snapshot.state, entry);
        if state.buyer(head, lead).is_none() {
            return self.scout(entry, wait).then_some(Wait::Scouting);
        } else if !self.has_headroom(entry, false) {
            return None;
        }
        if let Some(shortfall) = self.buyers.shortfall(&mut self.snapshot, entry, wait) {
            self.decisions.push(Decision::Provision(shortfall));
            self.keep_chips(entry);
        }
        self.buyers.wait_of(&self.snapshot, entry, wait)
    }

    fn place(&mut self, entry: &'a Entry) -> Result<(), Wait> {
        let (class, is_starving) =
            (entry.class(&self.snapshot), entry.is_starving(self.snapshot.state));
        let keeps =
            |wait: &Wait| is_starving || (entry.round == Round::Owed && *wait == Wait::MinRun);
        let known = self.refusals.get(&class).cloned();
        if let Some(known) = known.as_ref().filter(|it| !(keeps(&it.wait) && it.has_room_to_keep)) {
            return Err(known.wait.clone());
        }
        let rights = rights(&self.snapshot, entry);
        let key = Findings::key(&entry.need(&self.snapshot, &rights));
        let dead_ends = self.findings.dead_ends.remove(&key).unwrap_or_default();
        let finder = Finder::new(entry, &rights, &dead_ends);
        let wait = match known.as_ref().map(|known| known.wait.clone()) {
            Some(wait) => wait,
            None => match finder.find_room(&self.snapshot, &|_| false) {
                Ok(room) => {
                    self.grant(entry, room, &rights);
                    self.findings.dead_ends.insert(key, dead_ends);
                    return Ok(());
                }
                Err(wait) => wait,
            },
        };
        let has_room_to_keep = match wait {
            Wait::NoSlice | Wait::Unfit(_) => false,
            _ if !keeps(&wait) => true,
            Wait::Limit { .. } => {
                self.keep_chips(entry);
                false
            }
            _ if !self.has_headroom(entry, entry.round == Round::Owed) => true,
            _ => {
                let has_kept = finder.keep_room(&mut self.snapshot, wait == Wait::MinRun);
                if has_kept {
                    self.keep_chips(entry);
                }
                has_kept
            }
        };
        if finder.speaks_for_class() {
            self.crowded_out.extend((known.is_none() && wait == Wait::Busy).then(|| entry.clone()));
            self.refusals.insert(class, Refusal { wait: wait.clone(), has_room_to_keep });
        }
        self.findings.dead_ends.insert(key, dead_ends);
        Err(wait)
    }

    fn grant(&mut self, entry: &Entry, Room { own, others }: Room, rights: &Rights) {
        let (state, snapshot) = (self.snapshot.state, &mut self.snapshot);
        if own.iter().chain(&others).flat_map(|it| &it.site.hosts).any(self.is_late) {
            return self.defer(entry);
        }
        let unhurried = Rights { leaves_at: None, ..rights.clone() };
        for (id, placement) in entry.gangs.iter().zip(own) {
            let (site, victims) = placement.into_claim(snapshot, id);
            let is_backfill = snapshot.overlay.set_aside.keeps_any()
                && (site.hosts.iter())
                    .any(|it| matches!(snapshot.access(it, &unhurried), Access::Kept(_)));
            snapshot.grant(id, &site, &victims);
            self.decisions.push(Decision::Grant(id.clone(), site, victims));
            self.decisions.extend(is_backfill.then(|| Decision::Backfill(id.clone())));
        }
        let span = state.policy.incomplete_after;
        for other in others {
            if let Some(kept) =
                state.kept_slice(&entry.head, &entry.lead, other.site, Purpose::Start, span)
            {
                snapshot.keep_slice(kept);
            }
        }
        reservations::note_grants(snapshot, &entry.gangs);
    }

    /// Leaves an entry's requests as they are, until a later pass.
    fn defer(&mut self, entry: &Entry) {
        let buyer = self.snapshot.state.buyer(&entry.head, &entry.lead);
        self.decisions.extend(buyer.map(Decision::Defer));
    }

    /// Sends a scout if no node could take the entry. True if it does.
    fn scout(&mut self, entry: &'a Entry, wait: &Wait) -> bool {
        let (state, Entry { group, lead, .. }) = (self.snapshot.state, entry);
        if !matches!(wait, Wait::NoSlice | Wait::Unfit(Flaw::Selector))
            || lead.route != Route::Gated
            // It may have a request that we can't see.
            || state.inventory.is_blind(kinds::REQUESTS)
            || !self.has_headroom(entry, false)
        {
            return false;
        }
        let scouted = self.scouted.get_or_insert_with(|| {
            let waiting = state.agenda.queued().iter().flat_map(|key| state.gangs.in_group(key));
            let scouts = waiting.filter_map(|(_, gang)| queue::scout_of(state, gang));
            scouts.map(|pod| &pod.demand.shape).collect()
        });
        let is_due = !scouted.contains(&lead.demand.shape) && entry.may_scout(&self.snapshot);
        if is_due {
            scouted.insert(&lead.demand.shape);
            self.decisions.push(Decision::Scout { group: group.clone(), pod: lead.uid.clone() });
        }
        is_due
    }

    fn refuse(&mut self, entry: &Entry, wait: &Wait, is_lasting: bool) {
        let state = self.snapshot.state;
        for id in entry.siblings_to_revoke(state) {
            self.snapshot.give_back(&id);
            self.decisions.push(Decision::Revoke(id));
        }
        let refuse =
            |id: &GangId| Decision::Refuse { gang: id.clone(), wait: wait.clone(), is_lasting };
        self.decisions.extend(entry.gangs.iter().map(refuse));
        if entry.is_overdue(state) && !matches!(wait, Wait::Blind(_)) {
            self.decisions.extend(entry.gangs.iter().cloned().map(Decision::Expire));
        }
    }
}
