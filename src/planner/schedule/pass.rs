//! One pass over the queue.
//!
//! Waiting gangs are served by priority, then age. One that finds no room blocks nobody, until it has
//! waited `starvation_after`. From then on the site nearest to being free is kept from the gangs
//! behind it. Nothing new starts there, so it can only get nearer.

use ahash::{HashMap, HashSet};

use super::{
    Decision, Plan,
    queue::{self, Class, Entry, Need},
    reservations,
    room::{DeadEnds, Finder, Room},
    search::HostSet,
    shortfall::{self, OpenBuyers},
    snapshot::Snapshot,
};
use crate::{
    model::{Route, StatedShape, names::kinds},
    planner::{
        Flaw, Wait,
        gang_id::GangId,
        state::{Purpose, State},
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
    dead_ends: HashMap<Need<'a>, DeadEnds>,
    /// The shapes for which a scout is waiting. Each has one at a time.
    scouted: Option<HashSet<&'a StatedShape>>,
    buyers: OpenBuyers,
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
        Self::resume(reservations::rebook(&snapshot), &|_| false)
    }

    /// Goes on with a pass that ran out of effort, and whose decisions have been carried out.
    pub(crate) fn resume(snapshot: Snapshot<'a>, is_late: HostSet<'a>) -> Self {
        Self {
            buyers: OpenBuyers::new(snapshot.state),
            snapshot,
            is_late,
            decisions: Vec::new(),
            crowded_out: Vec::new(),
            refusals: HashMap::default(),
            dead_ends: HashMap::default(),
            scouted: None,
        }
    }

    /// Serves the first entry, and more until the effort is spent.
    pub(crate) fn serve(mut self, queue: &'a [Entry], effort: usize) -> Plan {
        let mut served = 0;
        for entry in queue {
            self.take_turn(entry);
            self.snapshot.spend(TURN);
            served += 1;
            if self.snapshot.effort() >= effort {
                break;
            }
        }
        let Self { snapshot, decisions, crowded_out, .. } = self;
        Plan {
            decisions,
            served,
            effort: snapshot.effort(),
            overlay: snapshot.overlay,
            crowded_out,
        }
    }

    fn take_turn(&mut self, entry: &'a Entry) {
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

    /// Has the autoscaler add what an entry lacks. Gives the reason to wait, if it is doing so.
    fn seek_hosts(&mut self, entry: &'a Entry, wait: &Wait) -> Option<Wait> {
        let (state, Entry { head, lead, .. }) = (self.snapshot.state, entry);
        if state.buyer(head, lead).is_none() {
            return self.scout(entry, wait).then_some(Wait::Scouting);
        }
        self.decisions.extend(
            self.buyers.shortfall(&mut self.snapshot, entry, wait).map(Decision::Provision),
        );
        self.buyers.wait_of(&self.snapshot, entry, wait)
    }

    fn place(&mut self, entry: &'a Entry) -> Result<(), Wait> {
        let State { policy, clock, .. } = self.snapshot.state;
        let (class, is_starving) =
            (entry.class(&self.snapshot), entry.since + policy.starvation_after <= clock.now());
        let known = self.refusals.get(&class).cloned();
        if let Some(known) = known.as_ref().filter(|it| !(is_starving && it.has_room_to_keep)) {
            return Err(known.wait.clone());
        }
        let rights = reservations::rights(&self.snapshot, entry);
        let dead_ends = self.dead_ends.entry(entry.need(&self.snapshot, &rights)).or_default();
        let finder = Finder::new(entry, &rights, dead_ends);
        let wait = match known.as_ref().map(|known| known.wait.clone()) {
            Some(wait) => wait,
            None => match finder.find_room(&self.snapshot, &|_| false) {
                Ok(room) => {
                    self.grant(entry, room);
                    return Ok(());
                }
                Err(wait) => wait,
            },
        };
        let has_room_to_keep = !matches!(wait, Wait::NoSlice | Wait::Unfit(_))
            && (!is_starving || finder.keep_room(&mut self.snapshot));
        if finder.speaks_for_class() {
            self.crowded_out.extend((known.is_none() && wait == Wait::Busy).then(|| entry.clone()));
            self.refusals.insert(class, Refusal { wait: wait.clone(), has_room_to_keep });
        }
        Err(wait)
    }

    fn grant(&mut self, entry: &Entry, Room { own, others }: Room) {
        let (state, snapshot) = (self.snapshot.state, &mut self.snapshot);
        if own.iter().chain(&others).flat_map(|it| &it.site.hosts).any(self.is_late) {
            return self.defer(entry);
        }
        for (id, placement) in entry.gangs.iter().zip(own) {
            let (site, victims) = placement.into_claim(snapshot, id);
            snapshot.grant(id, &site, &victims);
            self.decisions.push(Decision::Grant(id.clone(), site, victims));
        }
        let span = state.policy.incomplete_after;
        for other in others {
            if let Some(kept) = state.kept_slice(&entry.lead, other.site, Purpose::Start, span) {
                snapshot.overlay.set_aside.keep_slice(kept);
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
