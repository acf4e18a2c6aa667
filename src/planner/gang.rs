//! What placement remembers about groups, gangs and their members.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use super::{Overrun, Reason, Site, Wait, toll::Toll};
use crate::model::{Name, Route, Time, Worker};

/// How long after a filter reply or a pin the pod may still turn up on the host.
pub(super) const LANDING_WINDOW: Duration = Duration::from_secs(10);
/// The same for a pod whose volumes must be made first. kube-scheduler waits 10 minutes for them.
pub(super) const PROVISIONING_WINDOW: Duration = Duration::from_secs(610);

/// A pod's way to a host, which the cluster doesn't show.
#[derive(Clone, Copy, Debug)]
pub(super) struct Landing {
    pub(super) until: Time,
    pub(super) is_provisioning: bool,
}

impl Landing {
    pub(super) fn new(now: Time, is_provisioning: bool) -> Self {
        let window = if is_provisioning { PROVISIONING_WINDOW } else { LANDING_WINDOW };
        Self { until: now + window, is_provisioning }
    }
}

/// Names a gang: a group, the replica within it, and the part of that replica.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct GangId {
    pub group: Name,
    pub replica: u32,
    pub part: u32,
}

impl GangId {
    /// A short name that is the same in every process and every release.
    pub(super) fn digest(&self, salt: &str) -> String {
        let text = format!("{}/{}/{}{salt}", self.group, self.replica, self.part);
        format!("{:016x}", fnv(&text))
    }
}

/// 64-bit FNV-1a. Its results are stored in clusters, and std's hashers may change.
pub(super) fn fnv(text: &str) -> u64 {
    text.bytes().fold(0xcbf2_9ce4_8422_2325, |hash, byte| {
        (hash ^ u64::from(byte)).wrapping_mul(0x0100_0000_01b3)
    })
}

/// The pods that are dealt into gangs together.
#[derive(Debug, Default)]
pub(super) struct Group {
    /// By UID, finished pods included.
    pub(super) pods: BTreeMap<Name, Arc<Worker>>,
    /// The pods that one replica has, or should have.
    pub(super) size: usize,
    pub(super) assembly: Assembly,
}

impl Group {
    /// Nothing is held for the missing pods of a workload that has no live one left.
    pub(super) fn is_wanted(&self) -> bool {
        self.pods.values().any(|pod| pod.is_live())
    }
}

/// How far replicas that start together have come.
#[derive(Debug, Default)]
pub(super) struct Assembly {
    /// The replicas that start together; 0 where each starts by itself.
    pub(super) replicas: u32,
    /// The replicas that need nothing held for them any more.
    pub(super) started: BTreeSet<u32>,
    /// The replicas that an earlier decider still held slices for. All others started in its time.
    pub(super) inherited: Option<BTreeSet<u32>>,
}

impl Assembly {
    /// The replicas that have yet to start. Their count comes from a label, so never collect them.
    pub(super) fn awaited(&self) -> impl Iterator<Item = u32> {
        let all = 0..if self.inherited.is_some() { 0 } else { self.replicas };
        let inherited = self.inherited.iter().flat_map(|held| held.range(..self.replicas)).copied();
        all.chain(inherited).filter(|replica| !self.started.contains(replica))
    }

    pub(super) fn is_open(&self) -> bool {
        match self.inherited {
            Some(_) => self.awaited().next().is_some(),
            None => self.started.len() < self.replicas as usize,
        }
    }

    /// Whether a slice must be held for this gang, even if it has no pods yet.
    pub(super) fn awaits(&self, gang: &GangId) -> bool {
        gang.part == 0
            && gang.replica < self.replicas
            && !self.started.contains(&gang.replica)
            && self.inherited.as_ref().is_none_or(|held| held.contains(&gang.replica))
    }
}

/// The pods that must share one slice.
#[derive(Debug, Default)]
pub(super) struct Gang {
    /// The members that are live or still on a host, first index first.
    pub(super) pods: Vec<Arc<Worker>>,
    /// One waiting member for each distinct demand.
    pub(super) samples: Vec<Arc<Worker>>,
    /// What preempting it would cost.
    pub(super) toll: Toll,
    pub(super) claim: Option<Claim>,
    /// Why its waiting members wait, and since when that has been the reason.
    pub(super) wait: Option<(Wait, Time)>,
    /// Moves forward whenever a pod that was refused has a new chance.
    pub(super) opening: Time,
    /// The hosts that were open to its members when it was last steered, in order.
    pub(super) vacancies: Vec<Name>,
    /// The reservation that its claim counts against.
    pub(super) reservation: Option<Name>,
    /// Whether a member has completed, so that it is short for a good reason.
    pub(super) finishing: bool,
    /// What it last got an event for, so that it gets one and not one a second.
    pub(super) reported: Option<Reason>,
}

impl Gang {
    pub(super) fn waiting(&self) -> impl Iterator<Item = &Arc<Worker>> {
        self.pods.iter().filter(|pod| pod.is_waiting())
    }

    /// The members that take up a host, terminating ones included.
    pub(super) fn placed(&self) -> impl Iterator<Item = &Arc<Worker>> {
        self.pods.iter().filter(|pod| pod.host().is_some())
    }

    /// The members that have a host and are not leaving it.
    pub(super) fn running(&self) -> impl Iterator<Item = &Arc<Worker>> {
        self.placed().filter(|pod| pod.is_live())
    }

    /// The highest priority among its members.
    pub(super) fn priority(&self) -> Option<i32> {
        self.pods.iter().map(|pod| pod.priority).max()
    }

    /// Whether all that it has on a host is a pod that kube-scheduler placed unaided.
    pub(super) fn is_only_scouted(&self) -> bool {
        self.placed().next().is_some() && self.placed().all(|pod| pod.route == Route::Scout)
    }

    pub(super) fn site(&self) -> Option<&Site> {
        self.claim.as_ref().map(|claim| &claim.site)
    }

    pub(super) fn has_started(&self) -> bool {
        self.claim.as_ref().is_some_and(|claim| claim.started)
    }

    pub(super) fn reason(&self) -> Option<&Wait> {
        self.wait.as_ref().map(|(wait, _)| wait)
    }

    pub(super) fn set_wait(&mut self, wait: Option<Wait>, now: Time) {
        if self.reason() != wait.as_ref() {
            self.wait = wait.map(|wait| (wait, now));
        }
    }
}

/// A slice held for one gang.
#[derive(Debug)]
#[expect(clippy::struct_excessive_bools, reason = "these facts are independent")]
pub(super) struct Claim {
    pub(super) site: Site,
    /// When it last made progress.
    pub(super) since: Time,
    /// Whether a member is bound or pinned to it.
    pub(super) started: bool,
    /// Whether every host has had a member at once.
    pub(super) was_whole: bool,
    /// Whether kube-scheduler has accepted it. From then on, its offers can't veto it.
    pub(super) shown: bool,
    /// Whether kube-scheduler's latest offer lacked one of its hosts.
    pub(super) vetoed: bool,
    /// Whether it is to be dropped as soon as no member can still land on it.
    pub(super) condemned: bool,
    /// Whether its Slice has yet to be asked for.
    pub(super) unformed: bool,
    /// Whether an annotation in the cluster shows it.
    pub(super) recorded: bool,
    /// The pods that must leave, if it was taken by preemption.
    pub(super) victims: Option<BTreeSet<Name>>,
    /// Since when its gang has been short of members.
    pub(super) short_since: Option<Time>,
}

impl Claim {
    pub(super) fn new(site: Site, now: Time) -> Self {
        Self {
            site,
            since: now,
            started: false,
            was_whole: false,
            shown: false,
            vetoed: false,
            condemned: false,
            unformed: false,
            recorded: false,
            victims: None,
            short_since: None,
        }
    }
}

/// What we have done with one pod.
#[derive(Debug, Default)]
pub(super) struct Member {
    pub(super) gang: Option<GangId>,
    /// Set when we pass it or ask for its pin.
    pub(super) sent: Option<Landing>,
    /// The host that we are pinning it to.
    pub(super) seat: Option<Name>,
    /// The gang's opening when the pod was last refused. A later opening wakes it.
    pub(super) refused_at: Option<Time>,
    /// When we first saw it on a host.
    pub(super) placed_at: Option<Time>,
    /// Whether we have let it go or displaced it, and not yet seen it on a slice that its gang holds.
    pub(super) in_transit: bool,
    pub(super) fate: Option<Fate>,
    /// The last reason that it got an event for.
    pub(super) told: Option<Wait>,
}

impl Member {
    /// Whether it may be on its way to a host that the cluster doesn't show yet.
    pub(super) fn is_landing(&self, now: Time) -> bool {
        self.sent.is_some_and(|sent| now < sent.until)
    }
}

/// A decision about one pod that stands until the cluster shows it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Fate {
    Evict,
    Fail(Overrun),
    Scout,
}

/// What outlives a gang's pods, so that their replacements inherit it.
#[derive(Debug, Default)]
pub(super) struct History {
    /// The end of its run limit, and the Job that would retry past it.
    pub(super) deadline: Option<(Time, Option<Name>)>,
    /// Hosts that it could not start on. Others are tried first.
    pub(super) shunned: BTreeSet<Name>,
    /// When it last held a slice and could not start.
    pub(super) stalled: Option<Time>,
    /// The Slices that failed to form for it in a row.
    pub(super) failures: u32,
    /// It is not placed before this.
    pub(super) retry_at: Time,
    /// When it last had a member.
    pub(super) seen: Time,
}
