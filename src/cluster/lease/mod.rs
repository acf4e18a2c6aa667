//! Which replica decides.
//!
//! `follower` and `candidate` turn reads of a Lease into a grant with a deadline, and `term`
//! turns grants into roles. All three take the time as an argument; this file does the I/O.
//! Deadlines are on this process's monotonic clock, so clock skew between nodes is harmless.
//!
//! A Lease fences no write: a process that freezes can wake and act before it steps down.

mod candidate;
mod follower;
mod label;
mod name;
mod term;

use std::{convert::Infallible, future::pending, io, pin::pin, process, time::Duration};

use k8s_openapi::{api::coordination::v1::Lease, jiff::Timestamp};
use kube::{Api, Client, api::PostParams};
use tokio::{
    sync::watch,
    time::{Instant, sleep, sleep_until, timeout},
};
use tracing::{info, warn};

use self::{
    candidate::Candidate,
    follower::Follower,
    label::DeciderLabel,
    term::{Grant, Terms},
};
pub use self::{name::LeaseName, term::Role};

/// The longest wait for one round of requests, so that a lost one is tried again in time.
const TIMEOUT: Duration = Duration::from_secs(4);

/// How the replica that decides is chosen.
#[derive(Clone, Debug)]
pub enum Election {
    /// There is only this replica.
    Always,
    /// Decide while the kube-scheduler on the host named `identity` holds its Lease.
    Follow { lease: LeaseName, identity: String },
    /// Decide while holding a Lease of our own. With `label_decider`, mark the decider's pod,
    /// which is named `identity` and is in the Lease's namespace.
    Hold { lease: LeaseName, identity: String, label_decider: bool },
}

/// The default identity. In a pod it is the pod's name.
pub fn host_name() -> io::Result<String> {
    Ok(hostname::get()?.to_string_lossy().into_owned())
}

impl Election {
    /// Publishes this replica's role until `shutdown` ends. Then it publishes `Standby`, and
    /// gives up the Lease and the label; await it to the end, or the next replica waits 15 s.
    pub async fn run(
        self,
        client: Client,
        role: watch::Sender<Role>,
        shutdown: impl Future<Output = ()>,
    ) {
        let leases = |lease: &LeaseName| Api::namespaced(client.clone(), &lease.namespace);
        match self {
            Self::Always => {
                publish(&role, Role::Decider { term: 1 });
                shutdown.await;
                publish(&role, Role::Standby);
            }
            Self::Follow { lease, identity } => {
                let participant = Participant::Follower(Follower::new(identity));
                let mut poller = Poller { api: leases(&lease), lease, participant };
                tokio::select! {
                    () = shutdown => publish(&role, Role::Standby),
                    never = poller.run(&role) => match never {},
                }
            }
            Self::Hold { lease, identity, label_decider } => {
                // Two processes given one identity must not both think that the Lease is theirs.
                let holder =
                    format!("{identity}_{}-{}", process::id(), Timestamp::now().as_nanosecond());
                let label = label_decider
                    .then(|| DeciderLabel::new(client.clone(), &lease.namespace, identity));
                let participant = Participant::Candidate(Candidate::new(holder));
                hold(Poller { api: leases(&lease), lease, participant }, label, &role, shutdown)
                    .await;
            }
        }
    }
}

async fn hold(
    mut poller: Poller,
    label: Option<DeciderLabel>,
    role: &watch::Sender<Role>,
    shutdown: impl Future<Output = ()>,
) {
    let keep_label = async {
        match &label {
            Some(label) => label.follow(role.subscribe()).await,
            None => pending().await,
        }
    };
    tokio::select! {
        () = shutdown => publish(role, Role::Standby),
        never = poller.run(role) => match never {},
        never = keep_label => match never {},
    }
    if let Some(label) = label {
        label.apply(Role::Standby).await;
    }
    if let Err(error) = with_timeout(poller.release()).await {
        warn!(lease = %poller.lease, error, "cannot release the Lease, so it will expire");
    }
}

enum Participant {
    Follower(Follower),
    Candidate(Candidate),
}

struct Poller {
    api: Api<Lease>,
    lease: LeaseName,
    participant: Participant,
}

impl Poller {
    async fn run(&mut self, role: &watch::Sender<Role>) -> Infallible {
        let mut terms = Terms::default();
        let mut last_error = None;
        let mut pause = Duration::ZERO;
        loop {
            let round = async {
                sleep(pause).await;
                with_timeout(self.poll()).await
            };
            match step_down_if_late(round, &terms, role).await {
                Ok(grant) => {
                    terms.update(grant, Instant::now());
                    last_error = None;
                }
                Err(error) if last_error.as_ref() == Some(&error) => {}
                Err(error) => {
                    warn!(lease = %self.lease, error, "cannot use the Lease");
                    last_error = Some(error);
                }
            }
            publish(role, terms.role(Instant::now()));
            pause = match self.participant {
                Participant::Follower(_) => follower::POLL,
                Participant::Candidate(_) => candidate::POLL,
            };
        }
    }

    async fn poll(&mut self) -> kube::Result<Option<Grant>> {
        let asked = Instant::now();
        let found = self.api.get_opt(&self.lease.name).await?;
        let candidate = match &mut self.participant {
            Participant::Follower(follower) => {
                return Ok(follower.see(found, asked, Instant::now()));
            }
            Participant::Candidate(candidate) => candidate,
        };
        let exists = found.is_some();
        let Some(mut bid) = candidate.bid(found, Instant::now(), Timestamp::now()) else {
            return Ok(None);
        };
        bid.metadata.name = Some(self.lease.name.clone());
        // The bid keeps the resourceVersion that was read, so only one of two rivals succeeds.
        let written = if exists {
            self.api.replace(&self.lease.name, &PostParams::default(), &bid).await
        } else {
            self.api.create(&PostParams::default(), &bid).await
        };
        written.map(|lease| Some(candidate::grant(&lease, asked)))
    }

    async fn release(&self) -> kube::Result<()> {
        let Participant::Candidate(candidate) = &self.participant else { return Ok(()) };
        loop {
            let found = self.api.get_opt(&self.lease.name).await?;
            let Some(freed) = found.and_then(|lease| candidate.release(lease)) else {
                return Ok(());
            };
            match self.api.replace(&self.lease.name, &PostParams::default(), &freed).await {
                // A renewal that shutdown cut short has landed since the read.
                Err(kube::Error::Api(status)) if status.code == 409 => {}
                other => return other.map(drop),
            }
        }
    }
}

/// Awaits `work`, and steps down on time even if the API server keeps it waiting.
async fn step_down_if_late<T>(
    work: impl Future<Output = T>,
    terms: &Terms,
    role: &watch::Sender<Role>,
) -> T {
    let mut work = pin!(work);
    if let Some(deadline) = terms.deadline() {
        tokio::select! {
            biased;
            () = sleep_until(deadline) => publish(role, Role::Standby),
            outcome = &mut work => return outcome,
        }
    }
    work.await
}

async fn with_timeout<T>(requests: impl Future<Output = kube::Result<T>>) -> Result<T, String> {
    match timeout(TIMEOUT, requests).await {
        Ok(Ok(value)) => Ok(value),
        Ok(Err(kube::Error::Api(status))) => Err(status.message),
        Ok(Err(error)) => Err(error.to_string()),
        Err(_) => Err(format!("the API server did not answer in {} s", TIMEOUT.as_secs())),
    }
}

fn publish(sender: &watch::Sender<Role>, role: Role) {
    if sender.send_if_modified(|current| std::mem::replace(current, role) != role) {
        match role {
            Role::Decider { term } => info!(term, "this replica decides"),
            Role::Standby => info!("this replica stands by"),
        }
    }
}
