//! How each gang stands.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use serde::Serialize;

use super::{Move, Title};
use crate::{
    model::{
        Certainty, Name, QuotaUse, SliceId, Time, Topology, Worker,
        names::{gke, ours},
    },
    planner::{
        Overrun, Placement, Wait,
        gang_id::GangId,
        schedule::{Decision, Entry, Snapshot},
        state::{Gang, Hold, Order, State},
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
    /// Those that move, or would, to make room for it.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub moves: Vec<Move>,
    /// Whether `top` has put it first.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub top: bool,
    /// What is left of `max-wait`, while it waits.
    pub wait_left_seconds: Option<u64>,
    /// What is left of `max-run`.
    pub run_left_seconds: Option<u64>,
    /// Such a gang is reported only if it is split.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub placed_by_others: bool,
    /// When it will have its slice at the latest, if nothing else arrives.
    pub expected_start: Option<Time>,
    /// The holder that has no run limit, if that is why there is no such time.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unlimited_holder: Option<Title>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub queue: Option<Name>,
    /// How it stands in its queue's guarantee. One that waits outside it, or has a reservation, has none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub footing: Option<Footing>,
    /// Which queue has its turn first, and why.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub behind: Option<String>,
    #[serde(flatten)]
    pub told: Told,
    /// The time until its expected or estimated start.
    #[serde(skip)]
    pub starts_in: Duration,
    /// The hosts that it gets at its expected start.
    #[serde(skip)]
    pub expected_hosts: Vec<Name>,
    /// What to do, where the reason's usual advice would not help.
    #[serde(skip)]
    pub advice: Option<String>,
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

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Footing {
    /// No other queue may stop it.
    Guaranteed,
    /// A guaranteed gang may take its slice back.
    Borrowing,
}

/// What the decider has recorded for its run.
#[derive(Clone, Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Told {
    /// An estimate. `expectedStart` is only ever a time that run limits assure.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub estimated_start: Option<Time>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub no_start: Option<Name>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub quota: Option<QuotaUse>,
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
    /// It is being stopped, and another slice is held for it.
    Moving,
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
            self.moves.clear();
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

    /// Whether it is listed with the queue, and not with the holders.
    pub fn is_queued(&self) -> bool {
        let is_unplaced = self.state >= GangState::Startable && self.bound_pods == 0;
        self.position.is_some() || (is_unplaced && self.slice.is_none())
    }

    /// When it will start, or why nobody can tell, in words.
    pub fn outlook(&self) -> Option<String> {
        let unknown = |holder: &Title| {
            // Such a controller replaces whatever a limit would end.
            let is_service = ["deployment/", "statefulset/", "leaderworkerset/"]
                .iter()
                .any(|kind| holder.workload.starts_with(kind));
            let cause = if is_service { "runs until it is scaled down" } else { "has no max-run" };
            format!("no start time, as {} {cause}", holder.seen_from(&self.title.namespace))
        };
        let known = self.expected_start.map(|_| Certainty::By);
        let known = known.or(self.told.estimated_start.map(|_| Certainty::About));
        (known.map(|certainty| certainty.describe(self.starts_in)))
            .or(self.unlimited_holder.as_ref().map(unknown))
            .or(self.told.no_start.as_ref().map(|cause| format!("no start time, as {cause}")))
    }

    /// Whether two gangs of a workload stand alike, so that one line can tell of both.
    pub fn is_like(&self, other: &Self) -> bool {
        (&self.title, self.state, self.topology, &self.message, &self.reservation)
            == (&other.title, other.state, other.topology, &other.message, &other.reservation)
            && self.footing == other.footing
    }
}

/// What the pass over the queue made of a gang.
#[derive(Clone, Copy, Default)]
struct Turn<'a> {
    position: Option<usize>,
    wait: Option<&'a Wait>,
    overrun: Option<Overrun>,
}

pub(super) fn gangs(
    planned: &Snapshot,
    queue: &[Entry],
    decisions: &[Decision],
) -> Vec<GangReport> {
    let state = planned.state;
    let ids = state.gangs.iter().map(|(id, _)| id).chain(planned.claimants());
    let mut turns: BTreeMap<_, Turn> = ids.map(|id| (id, Turn::default())).collect();
    for (id, position) in
        queue.iter().zip(1..).flat_map(|(it, nth)| it.gangs.iter().map(move |id| (id, nth)))
    {
        turns.entry(id).and_modify(|turn| turn.position = Some(position));
    }
    // Replicas give their slices back for the reason that their siblings are refused next.
    let mut refused = Vec::new();
    for decision in decisions {
        match decision {
            Decision::Revoke(gang) => refused.push(gang),
            Decision::Refuse { gang, wait, .. } => {
                for id in refused.drain(..).chain([gang]) {
                    turns.entry(id).and_modify(|turn| turn.wait = Some(wait));
                }
            }
            Decision::Expire(gang) => {
                turns.entry(gang).and_modify(|turn| turn.overrun = Some(Overrun::MaxWait));
            }
            Decision::Grant(..)
            | Decision::Backfill(_)
            | Decision::TakePlace(..)
            | Decision::Assess { .. }
            | Decision::Provision(_)
            | Decision::Defer(_)
            | Decision::DelayScaleUp(..)
            | Decision::Scout { .. } => {}
        }
    }
    let present = Snapshot::of(state);
    let preempted = present.promised_evictions();
    let mut gangs: Vec<_> =
        turns.into_iter().filter_map(|(id, turn)| report(planned, id, turn, &preempted)).collect();
    gangs.sort_by(|a, b| {
        let order = |gang: &GangReport| (gang.position, gang.state >= GangState::Startable);
        (order(a), &a.title, &a.lead.name).cmp(&(order(b), &b.title, &b.lead.name))
    });
    gangs
}

fn report(
    planned: &Snapshot,
    id: &GangId,
    turn: Turn,
    preempted: &BTreeSet<&Name>,
) -> Option<GangReport> {
    let (cluster, now) = (planned.state, planned.state.clock.now());
    let gang = cluster.gangs.get(id);
    let pods = gang.pods();
    let lead = gang.waiting().next().or_else(|| cluster.gangs.representative(id))?;
    let (held, claim) = (cluster.claims.placement(id), planned.claim(id));
    let overrun = turn.overrun.or_else(|| pods.iter().find_map(|pod| overrun(cluster, pod)));
    let gated = gang.waiting().any(|pod| pod.gated_by_others).then_some(&Wait::Gated);
    // A gang whose slice would be taken from it goes back into the queue.
    let ousted = (held.is_some() && claim.is_none()).then_some(&Wait::Busy);
    let wait = turn.wait.or(ousted).or(gang.status().wait()).or(gated);
    let state = if overrun.is_some() {
        GangState::Overdue
    } else if gang.waiting().next().is_none() && destination(&Snapshot::of(cluster), id).is_some() {
        GangState::Moving
    } else if pods.iter().any(|pod| preempted.contains(&pod.uid)) && gang.waiting().next().is_none()
    {
        GangState::Preempted
    } else if !pods.is_empty() && gang.waiting().next().is_none() {
        progress(cluster, gang, held)
    } else if claim.is_some_and(|(placement, _)| Some(placement) != held) {
        GangState::Startable
    } else if wait.is_some() {
        GangState::Waiting
    } else {
        GangState::Starting
    };
    let (wait, is_prospect) =
        (wait.filter(|_| state == GangState::Waiting), state == GangState::Startable);
    let stuck = cluster.stuck_member(id).filter(|_| state == GangState::Incomplete);
    let stuck = stuck.map(|pod| Wait::Terminating(pod.name.clone()));
    let wait = wait.or(stuck.as_ref());
    let placement = if is_prospect { planned.placement(id) } else { held };
    let bookings = if is_prospect { planned.bookings() } else { cluster.set_aside.bookings() };
    let stated = &lead.demand.shape;
    let (victims, moves) = claim.map(|(_, pods)| displaced(planned, pods)).unwrap_or_default();
    let oldest = gang.waiting_since();
    let oldest = oldest.or(pods.iter().map(|pod| pod.created).min()).unwrap_or(lead.created);
    Some(GangReport {
        title: Title::of(pods.first().unwrap_or(lead)),
        state,
        accelerator: placement
            .map(|it| it.shape.accelerator.clone())
            .or(stated.accelerator.clone()),
        topology: placement.map(|placement| placement.shape.topology).or(stated.topology),
        hosts: placement.map(|placement| placement.shape.hosts()).or(stated.hosts()),
        bound_pods: pods.iter().filter(|pod| pod.is_bound() && pod.is_live()).count(),
        priority: gang.priority().unwrap_or(lead.priority),
        age_seconds: now.since(oldest).as_secs(),
        slice: placement.map(|placement| name_placement(cluster, placement, is_prospect)),
        reservation: bookings.of_gang(id).cloned(),
        position: turn.position,
        reason: wait.map(Wait::reason),
        message: overrun.map(|it| it.message().to_owned()).or(wait.map(Wait::to_string)),
        victims,
        moves,
        top: gang.waiting().next().is_some() && cluster.inventory.topped_at(lead).is_some(),
        wait_left_seconds: (lead.max_wait)
            .filter(|_| state == GangState::Waiting && held.is_none())
            .map(|limit| (oldest + limit).since(now).as_secs()),
        run_left_seconds: cluster.run_end(id, lead).map(|end| end.since(now).as_secs()),
        placed_by_others: false,
        expected_start: None,
        unlimited_holder: None,
        queue: (!cluster.inventory.queues.is_empty()).then(|| cluster.queue_of(id).name.clone()),
        footing: footing(cluster, id),
        behind: None,
        told: Told::default(),
        starts_in: Duration::ZERO,
        expected_hosts: Vec::new(),
        advice: None,
        wait: wait.cloned(),
        lead: lead.clone(),
        pods: pods.to_vec(),
        id: id.clone(),
    })
}

fn footing(state: &State, id: &GangId) -> Option<Footing> {
    if state.places.is_guaranteed(id) {
        return Some(Footing::Guaranteed);
    }
    let is_listed = !state.inventory.queues.is_empty()
        && state.claims.contains(id)
        && state.set_aside.bookings().of_gang(id).is_none()
        && !state.is_going(id);
    is_listed.then_some(Footing::Borrowing)
}

/// The state of a gang that has no waiting pod.
fn progress(state: &State, gang: &Gang, held: Option<&Placement>) -> GangState {
    let is_astray = |pod: &Arc<Worker>| {
        !held.is_some_and(|placement| placement.has(pod))
            && Placement::under(&state.inventory, pod).is_some()
    };
    let up = gang.running().filter(|pod| state.inventory.is_up(pod)).count();
    if gang.running().next().is_none() {
        GangState::Ending
    } else if gang.running().any(is_astray) {
        GangState::Split
    } else if gang.running().any(|pod| !pod.is_bound()) {
        GangState::Starting
    } else if !gang.is_finishing() && held.is_some_and(|placement| up < placement.shape.hosts()) {
        GangState::Incomplete
    } else {
        GangState::Running
    }
}

/// The limit for which a pod is to be failed.
pub(super) fn overrun(state: &State, pod: &Worker) -> Option<Overrun> {
    match state.members.get(&pod.uid).order()? {
        Order::Fail(limit) => Some(limit),
        Order::Scout => None,
    }
}

/// The hold on the slice that a gang is to move to.
fn destination<'a>(snapshot: &'a Snapshot, id: &GangId) -> Option<&'a Hold> {
    let State { gangs, inventory, .. } = snapshot.state;
    let workload_key = gangs.workload_key(&id.group)?;
    let from = || Placement::under(inventory, gangs.get(id).placed().next()?);
    let mut holds = snapshot.holds().of_workload(workload_key);
    holds.find(|hold| hold.departure.is_some() && from().is_some_and(|it| hold.departs_from(&it)))
}

/// The workloads of these pods that are preempted, and those that move.
fn displaced(planned: &Snapshot, pods: &BTreeSet<Name>) -> (Vec<Title>, Vec<Move>) {
    let (state, mut victims, mut moves) = (planned.state, BTreeSet::new(), BTreeSet::new());
    for id in pods.iter().filter_map(|uid| state.gangs.of_pod(uid)).collect::<BTreeSet<_>>() {
        match destination(planned, id) {
            Some(hold) => moves.extend(Move::of(state, hold)),
            None => victims.extend(state.gangs.representative(id).map(|pod| Title::of(pod))),
        }
    }
    (Vec::from_iter(victims), Vec::from_iter(moves))
}

/// A Slice that exists only in this forecast goes by its partitions.
fn name_placement(state: &State, placement: &Placement, is_prospect: bool) -> String {
    let is_new = is_prospect
        && placement.slice_name().is_some_and(|it| !state.inventory.dynamic().contains_key(it));
    match placement.partitions.as_slice() {
        [only] if is_new => format!("a new Slice of {}", SliceId::Partition(only.clone())),
        [_, _, ..] if is_new => format!("a new Slice of {} cubes", placement.partitions.len()),
        _ => placement.id.to_string() + &cubes(state, placement).unwrap_or_default(),
    }
}

/// Where a Slice of ours is, since its name is only a digest. A cube is a node pool.
fn cubes(state: &State, placement: &Placement) -> Option<String> {
    placement.slice_name().filter(|name| name.starts_with(ours::NAME))?;
    let pool = |host: &Name| state.inventory.host(host)?.labels.get(gke::NODE_POOL);
    let pools: BTreeSet<_> = placement.hosts.iter().filter_map(pool).collect();
    Some(match (pools.first()?, pools.len() - 1) {
        (only, 0) => format!(" in cube {only}"),
        (first, others) => format!(" in cube {first} and {others} more"),
    })
}
