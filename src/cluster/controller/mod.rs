//! Feeds the planner from the watches, and carries out what it decides.
//!
//! ```text
//! watches ─► inbox ─► decider ─► work queue ─► writer
//!                        ▲    └► events
//!                  extender calls
//! ```
//!
//! The decider is locked only on blocking threads, and never across a request. So however long a
//! decision takes, the runtime goes on watching, writing and answering admission. Each term starts
//! from a new decider and fresh lists.

mod coverage;
mod decider;
mod events;
mod recording;
mod scope_record;
mod turns;
mod work_queue;
mod writer;

use std::{
    convert::Infallible,
    future::{pending, ready},
    panic,
    sync::Arc,
    time::Duration,
};

use futures_util::{
    Stream, StreamExt,
    stream::{self, select_all},
};
use kube::Client;
use parking_lot::Mutex;
use tokio::{
    sync::{Notify, Semaphore, mpsc, watch},
    task::spawn_blocking,
    time::{Instant, MissedTickBehavior, interval_at, sleep, timeout},
};

use self::{
    coverage::Coverage,
    decider::{Decider, News},
    events::Events,
    recording::Recording,
    scope_record::ScopeRecord,
    work_queue::Feedback,
    writer::Writer,
};
use crate::{
    cluster::{
        Degradation,
        kinds::{KINDS, Kind, OPEN_RUNS},
        lease::{LeaseName, Role},
        watch::Update,
    },
    model::{Time, names::kinds},
    planner::{Guarded, Milestone, Planner, Policy, TICK, report::Readings},
};

/// How long a new decider lets its predecessor's last bindings and pins arrive.
const HANDOVER: Duration = Duration::from_secs(1);
/// How long the decision loop may be silent before the process counts as hung.
const HUNG: Duration = Duration::from_secs(30);
/// The most updates that wait for the decider. The rest wait in their connections.
const INBOX: usize = 4_096;

type Inbox = mpsc::Receiver<(&'static Kind, Update)>;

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
    lease: Option<LeaseName>,
    /// How long the records of runs are kept. Without it there are none.
    history: Option<Duration>,
    /// The present term's, and none on a standby.
    decider: Mutex<Option<Arc<Mutex<Decider>>>>,
    /// Callers take turns, so that they occupy one thread between them.
    callers: Arc<Semaphore>,
    health: Mutex<Health>,
    degradations: watch::Sender<Vec<Degradation>>,
    wakeup: Notify,
}

/// All that writes to the cluster during a term.
#[derive(Default)]
struct Outlets {
    writer: Writer,
    events: Events,
    recording: Recording,
}

struct Health {
    heartbeat: Instant,
    has_synced: bool,
}

impl Controller {
    pub fn new(policy: Policy) -> Self {
        Self {
            decider: Mutex::new(Some(Arc::new(Mutex::new(Decider::new(policy.clone(), false))))),
            callers: Arc::new(Semaphore::new(1)),
            health: Mutex::new(Health { heartbeat: Instant::now(), has_synced: false }),
            degradations: watch::Sender::default(),
            wakeup: Notify::new(),
            lease: None,
            history: None,
            policy,
        }
    }

    /// Names the replicas' Lease, beside which deciders keep their record of namespaces.
    #[must_use]
    pub fn with_lease(self, lease: Option<LeaseName>) -> Self {
        Self { lease, ..self }
    }

    /// Has deciders put runs on record, and keep the records this long.
    #[must_use]
    pub fn with_history(self, history: Option<Duration>) -> Self {
        Self { history, ..self }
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

    /// What this replica is doing without, now and from now on.
    pub fn degradations(&self) -> watch::Receiver<Vec<Degradation>> {
        self.degradations.subscribe()
    }

    /// Runs work that calls [`Self::with_planner`] or [`Self::readings`] where it may block.
    pub async fn in_turn<T: Send + 'static>(&self, work: impl FnOnce() -> T + Send + 'static) -> T {
        // The work keeps the turn, since it goes on even if its caller hangs up.
        let turn = self.callers.clone().acquire_owned().await;
        apart(move || (work(), turn).0).await
    }

    /// Puts a question to the planner, if this replica decides and its view is current. It blocks.
    pub fn with_planner<T>(
        &self,
        question: impl FnOnce(&mut Planner, Time) -> T,
    ) -> Result<T, Unavailable> {
        let decider = self.decider.lock().clone().ok_or(Unavailable::Standby)?;
        let mut decider = decider.lock();
        let planner = decider.planner().ok_or(Unavailable::Syncing)?;
        let answer = question(planner, Time::now());
        if planner.has_output() || planner.is_behind() {
            self.wakeup.notify_one();
        }
        Ok(answer)
    }

    /// The fleet's figures, if this replica decides and its view is current. It blocks.
    pub fn readings(&self) -> Option<Readings> {
        let decider = self.decider.lock().clone()?;
        decider.lock().readings()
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
            *self.decider.lock() = None;
            return self.stand_by(client).await;
        }
        let decider =
            Arc::new(Mutex::new(Decider::new(self.policy.clone(), self.history.is_some())));
        *self.decider.lock() = Some(decider.clone());
        let outlets = Outlets::default();
        let (sender, inbox) = mpsc::channel(INBOX);
        let (record, guarded) =
            (ScopeRecord::beside(self.lease.as_ref(), client), watch::Sender::default());
        let follow = async {
            // No pod can be read until it is known whose marks to trust.
            let (stored, decider) = (record.read().await, decider.clone());
            guarded.send_replace(stored.clone());
            apart(move || decider.lock().recall_guarded(stored)).await;
            let forward = async {
                let mut updates = updates(client, &self.policy);
                while let Some(update) = updates.next().await
                    && sender.send(update).await.is_ok()
                {}
            };
            tokio::join!(record.keep(guarded.subscribe()), forward).0
        };
        tokio::select! {
            never = follow => never,
            never = self.decide(decider.clone(), inbox, &outlets, &guarded, count) => never,
            never = outlets.writer.run(client) => never,
            never = outlets.events.run(client) => never,
            never = outlets.recording.run(client, &decider, self.history) => never,
        }
    }

    /// A standby syncs once, to prove that it could take over, and keeps nothing.
    async fn stand_by(&self, client: &Client) -> Infallible {
        let (mut coverage, mut updates) = (Coverage::new(), updates(client, &self.policy));
        while !self.has_synced() {
            if let Ok(Some((kind, update))) = timeout(TICK, updates.next()).await {
                coverage.note(kind, update);
            }
            self.publish(coverage.degradations());
            self.beat(coverage.suffices(Instant::now()));
        }
        drop(updates);
        self.publish(Vec::new());
        loop {
            self.beat(true);
            sleep(TICK).await;
        }
    }

    async fn decide(
        &self,
        decider: Arc<Mutex<Decider>>,
        mut inbox: Inbox,
        Outlets { writer, events, recording }: &Outlets,
        guarded: &watch::Sender<Guarded>,
        count: &impl Fn(Milestone),
    ) -> Infallible {
        let mut ticks = interval_at(Instant::now() + HANDOVER, TICK);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut has_taken_over = false;
        loop {
            let mut updates = Vec::new();
            let is_tick = tokio::select! {
                biased;
                _ = ticks.tick() => true,
                _ = inbox.recv_many(&mut updates, INBOX) => false,
                () = self.wakeup.notified() => false,
            };
            // No deadline may pass on a picture that is older than it need be.
            updates.extend(std::iter::from_fn(|| inbox.try_recv().ok()).take(INBOX));
            has_taken_over |= is_tick;
            let decider = decider.clone();
            if !has_taken_over {
                apart(move || decider.lock().take_in(updates)).await;
                continue;
            }
            let feedback = if is_tick { writer.feedback() } else { Feedback::default() };
            let (outbox, is_behind, degradations, to_record) = apart(move || {
                let mut decider = decider.lock();
                let outbox = decider.step(News { updates, feedback, is_tick });
                let is_behind = decider.planner().is_some_and(|planner| planner.is_behind());
                let to_record = decider.planner().filter(|_| is_tick).map(|it| it.guarded());
                (outbox, is_behind, is_tick.then(|| decider.degradations()), to_record)
            })
            .await;
            if let Some(record) = to_record.filter(|it| *it != *guarded.borrow()) {
                guarded.send_replace(record);
            }
            if is_behind {
                self.wakeup.notify_one();
            }
            self.beat(outbox.is_some());
            if let Some(unread) = degradations {
                let unrecorded = Vec::from_iter(recording.degradation());
                self.publish([unread, writer.degradations(), unrecorded].concat());
            }
            let outbox = outbox.unwrap_or_default();
            writer.submit(outbox.actions);
            events.submit_for_workloads(outbox.workload_notices);
            events.submit_for_hosts(outbox.host_notices);
            events.submit(outbox.notices);
            outbox.milestones.into_iter().for_each(count);
        }
    }

    fn beat(&self, is_synced: bool) {
        let mut health = self.health.lock();
        health.heartbeat = Instant::now();
        health.has_synced |= is_synced;
    }

    fn publish(&self, degradations: Vec<Degradation>) {
        if *self.degradations.borrow() != degradations {
            self.degradations.send_replace(degradations);
        }
    }
}

fn updates(
    client: &Client,
    policy: &Policy,
) -> impl Stream<Item = (&'static Kind, Update)> + Unpin + use<> {
    let follow = |kind: &'static Kind| {
        let updates = if kind.plural == kinds::REQUESTS && policy.provision_class.is_none() {
            stream::iter([Update::Synced]).boxed()
        } else {
            kind.follow(client.clone(), None)
        };
        updates.map(move |update| (kind, update))
    };
    let tops = follow(&OPEN_RUNS).filter(|(_, update)| ready(matches!(update, Update::Changed(_))));
    stream::select(select_all(KINDS.iter().map(follow)), tops)
}

/// Runs work on a thread that may block.
async fn apart<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    match spawn_blocking(work).await {
        Ok(output) => output,
        Err(error) if error.is_panic() => panic::resume_unwind(error.into_panic()),
        // The runtime is shutting down.
        Err(_) => pending().await,
    }
}
