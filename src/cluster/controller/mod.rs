//! Feeds the planner from the watches, and carries out what it decides.
//!
//! Each term as decider starts from a new planner and fresh lists. The lock on the planner is
//! never held across a request, so a slow API server slows no filter reply.

mod events;
mod work_queue;
mod writer;

use std::{collections::BTreeSet, convert::Infallible, future::pending, time::Duration};

use futures_util::{StreamExt, stream::select_all};
use kube::Client;
use parking_lot::Mutex;
use tokio::{
    sync::{Notify, watch},
    time::{Instant, MissedTickBehavior, interval, sleep},
};
use tracing::{info, warn};

use self::{events::Events, writer::Writer};
use crate::{
    cluster::{Absence, KINDS, Update, lease::Role},
    model::Time,
    planner::{Milestone, Outbox, Planner, Policy, TICK, report::Readings},
};

/// How long a new decider lets its predecessor's last bindings and pins arrive.
const HANDOVER: Duration = Duration::from_secs(1);
/// How long the decision loop may be silent before the process counts as hung.
const HUNG: Duration = Duration::from_secs(30);

/// Why placement can't answer now.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Unavailable {
    #[error("this slicekeeper replica is not the one that decides")]
    Standby,
    #[error("slicekeeper's view of the cluster is not synced yet")]
    Syncing,
}

pub struct Controller {
    policy: Policy,
    state: Mutex<State>,
    /// Apart from the state, so that probes are answered while a decision hangs.
    health: Mutex<Health>,
    wakeup: Notify,
}

struct State {
    planner: Planner,
    /// The kinds whose picture is incomplete or out of date.
    unsynced: BTreeSet<&'static str>,
    phase: Phase,
    /// The time up to which reservations have been charged.
    charged: Time,
    /// Kept until the next tick, so that no flood of scrapes can hold up decisions.
    readings: Option<Readings>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    Standby,
    /// It is to decide, and has not been able to since then.
    Syncing(Instant),
    Deciding,
}

struct Health {
    heartbeat: Instant,
    has_synced: bool,
}

impl State {
    fn new(policy: &Policy, phase: Phase) -> Self {
        let unsynced = KINDS.iter().map(|kind| kind.plural).collect();
        let planner = Planner::new(policy.clone());
        Self { planner, unsynced, phase, charged: Time::now(), readings: None }
    }
}

impl Controller {
    pub fn new(policy: Policy) -> Self {
        Self {
            state: Mutex::new(State::new(&policy, Phase::Syncing(Instant::now()))),
            health: Mutex::new(Health { heartbeat: Instant::now(), has_synced: false }),
            wakeup: Notify::new(),
            policy,
        }
    }

    /// Whether the decision loop is turning.
    pub fn is_alive(&self) -> bool {
        self.health.lock().heartbeat.elapsed() < HUNG
    }

    /// Whether the caches have ever been synced. Admission needs none, so an outage of the API
    /// server doesn't take a replica out of its Service.
    pub fn has_synced(&self) -> bool {
        self.health.lock().has_synced
    }

    /// Puts a question to the planner, if this replica decides and its view is current.
    pub fn with_planner<T>(
        &self,
        question: impl FnOnce(&mut Planner, Time) -> T,
    ) -> Result<T, Unavailable> {
        let mut state = self.state.lock();
        match state.phase {
            Phase::Standby => return Err(Unavailable::Standby),
            Phase::Syncing(_) => return Err(Unavailable::Syncing),
            Phase::Deciding => {}
        }
        let answer = question(&mut state.planner, Time::now());
        if state.planner.has_output() {
            self.wakeup.notify_one();
        }
        Ok(answer)
    }

    /// The fleet's figures, if this replica decides and its view is current.
    pub fn readings(&self) -> Option<Readings> {
        let State { planner, phase, readings, .. } = &mut *self.state.lock();
        (*phase == Phase::Deciding)
            .then(|| readings.get_or_insert_with(|| planner.readings()).clone())
    }

    /// Follows this replica's role for ever, and has `count` count what happens.
    pub async fn run(
        &self,
        client: Client,
        mut roles: watch::Receiver<Role>,
        count: impl Fn(Milestone),
    ) -> Infallible {
        loop {
            let role = *roles.borrow_and_update();
            let changed = async {
                if roles.changed().await.is_err() {
                    pending::<()>().await;
                }
            };
            tokio::select! {
                biased;
                () = changed => {}
                never = self.term(&client, role, &count) => match never {},
            }
        }
    }

    async fn term(&self, client: &Client, role: Role, count: &impl Fn(Milestone)) -> Infallible {
        if role == Role::Standby {
            *self.state.lock() = State::new(&self.policy, Phase::Standby);
            return self.stand_by(client).await;
        }
        *self.state.lock() = State::new(&self.policy, Phase::Syncing(Instant::now()));
        let (writer, events) = (Writer::default(), Events::default());
        tokio::select! {
            never = self.follow(client) => never,
            never = self.decide(&writer, &events, count) => never,
            never = writer.run(client) => never,
            never = events.run(client) => never,
        }
    }

    /// A standby syncs once, to prove that it could take over, and then keeps nothing.
    async fn stand_by(&self, client: &Client) -> Infallible {
        let prove = async {
            let synced = async {
                while !self.has_synced() && !self.state.lock().unsynced.is_empty() {
                    self.wakeup.notified().await;
                }
            };
            tokio::select! {
                biased;
                () = synced => self.health.lock().has_synced = true,
                never = self.follow(client) => match never {},
            }
            *self.state.lock() = State::new(&self.policy, Phase::Standby);
            pending().await
        };
        let beat = async {
            loop {
                self.health.lock().heartbeat = Instant::now();
                sleep(TICK).await;
            }
        };
        tokio::select! {
            never = prove => never,
            never = beat => never,
        }
    }

    async fn follow(&self, client: &Client) -> Infallible {
        let streams = KINDS
            .iter()
            .map(|kind| kind.follow(client.clone(), None).map(|update| (kind.plural, update)));
        let mut updates = select_all(streams);
        while let Some((kind, update)) = updates.next().await {
            let mut state = self.state.lock();
            match update {
                Update::Changed(change) => state.planner.apply(change),
                Update::Synced => drop(state.unsynced.remove(kind)),
                Update::Absent(Absence::NotServed) => {
                    info!(kind, "the cluster does not serve this kind; placing without it");
                }
                Update::Absent(Absence::Forbidden) => {
                    warn!(kind, "no right to list and watch this kind; placing without it");
                }
                Update::Lost(error) => {
                    warn!(kind, %error, "cannot follow the cluster; deciding nothing until it is listed again");
                    state.unsynced.insert(kind);
                    if state.phase == Phase::Deciding {
                        state.phase = Phase::Syncing(Instant::now());
                    }
                }
            }
            self.wakeup.notify_one();
        }
        pending().await
    }

    async fn decide(
        &self,
        writer: &Writer,
        events: &Events,
        count: &impl Fn(Milestone),
    ) -> Infallible {
        sleep(HANDOVER).await;
        let mut ticks = interval(TICK);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            let is_tick = tokio::select! {
                biased;
                _ = ticks.tick() => true,
                () = self.wakeup.notified() => false,
            };
            let outbox = self.step(is_tick);
            writer.submit(outbox.actions);
            events.submit_for_workloads(outbox.workload_notices);
            events.submit(outbox.notices);
            outbox.milestones.into_iter().for_each(count);
        }
    }

    fn step(&self, is_tick: bool) -> Outbox {
        let State { planner, unsynced, phase, charged, readings } = &mut *self.state.lock();
        let mut health = self.health.lock();
        health.heartbeat = Instant::now();
        if !unsynced.is_empty() {
            return Outbox::default();
        }
        health.has_synced = true;
        drop(health);

        let previous = std::mem::replace(phase, Phase::Deciding);
        if let Phase::Syncing(since) = previous {
            info!(nodes = planner.inventory().hosts().len(), "synced; deciding");
            planner.excuse(since.elapsed());
            // Nobody knows how reservations were used meanwhile.
            *charged = Time::now();
        }
        let now = Time::now();
        if !is_tick && previous == Phase::Deciding {
            planner.settle(now);
            return planner.take_outbox();
        }
        let charges = planner.charges(std::mem::replace(charged, now), now);
        planner.tick(now);
        *readings = None;
        let mut outbox = planner.take_outbox();
        outbox.milestones.push(Milestone::Charged(charges));
        outbox
    }
}
