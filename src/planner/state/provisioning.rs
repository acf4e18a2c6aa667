//! Who asks the autoscaler for slices, and how that has gone.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::LazyLock,
    time::Duration,
};

use crate::{
    model::{Inventory, Name, Request, Worker, names::ours},
    planner::{clock::Uptime, gang_id::fnv},
};

const FIRST_BACKOFF: Duration = Duration::from_secs(10);
const LONGEST_BACKOFF: Duration = Duration::from_mins(10);
/// How long a requester's failures outlive its wait.
const KEPT_FOR: Duration = Duration::from_mins(10);

/// The gangs that start together, for which slices are bought.
///
/// A request is named `slicekeeper-REQUESTER-PART-N`, by digests. Names are stored in clusters, and are
/// all that ties a request to its gangs. So a new decider asks for nothing twice.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Requester {
    pub(crate) namespace: Name,
    stem: Name,
}

impl Requester {
    pub(super) fn new(namespace: &Name, digest: &str) -> Self {
        Self { namespace: namespace.clone(), stem: format!("{}-{digest}", ours::NAME).into() }
    }

    /// One that no gang is.
    pub(crate) fn unknown() -> Self {
        Self::new(&"".into(), "")
    }

    pub(crate) fn named(namespace: &Name, request: &str) -> Option<Self> {
        Some(Self { namespace: namespace.clone(), stem: request.rsplitn(3, '-').nth(2)?.into() })
    }

    pub(crate) fn of(request: &Request) -> Option<Self> {
        Self::named(&request.namespace, &request.name)
    }

    /// How the names begin of its requests for pods like this one.
    pub(crate) fn prefix(&self, pod: &Worker) -> String {
        let job = pod.origin.replicated_job.as_deref().unwrap_or_default();
        format!("{}-{:06x}-", self.stem, fnv(job) >> 40)
    }

    pub(crate) fn requests<'a>(
        &self,
        inventory: &'a Inventory,
    ) -> impl Iterator<Item = &'a Request> + use<'a> {
        inventory.requests_named(&self.namespace, &self.stem)
    }

    pub(crate) fn requests_for<'a>(
        &self,
        inventory: &'a Inventory,
        pod: &Worker,
    ) -> impl Iterator<Item = &'a Request> + use<'a> {
        inventory.requests_named(&self.namespace, &self.prefix(pod))
    }
}

#[derive(Clone, Debug, Default)]
pub(crate) struct RequestState {
    /// Whether it has requests, or is asking for them.
    is_open: bool,
    /// Whether a slice that it lacks has been bought, and is on its way.
    is_expecting: bool,
    /// Since when it has had some of its slices bought, and lacked others.
    partial_since: Option<Uptime>,
    /// Since when every pass has found it waiting.
    waiting_since: Option<Uptime>,
    /// It holds nothing and asks for nothing before this.
    paused_until: Uptime,
    /// It makes no new request before this.
    retry_at: Uptime,
    failures: u32,
    /// The last trouble that it got an event for, by the request's name or UID.
    told: BTreeMap<Name, Name>,
    seen: Uptime,
}

impl RequestState {
    pub(crate) fn set_open(&mut self, is_open: bool) {
        self.is_open = is_open;
    }

    pub(crate) fn set_expecting(&mut self, is_expecting: bool) {
        self.is_expecting = is_expecting;
    }

    pub(crate) fn is_expecting(&self) -> bool {
        self.is_expecting
    }

    /// Notes whether it holds only some of its slices, and says since when.
    pub(crate) fn set_partial(&mut self, is_partial: bool) -> Option<Uptime> {
        self.partial_since = is_partial.then(|| self.partial_since.unwrap_or(self.seen));
        self.partial_since
    }

    pub(crate) fn pause(&mut self, span: Duration) {
        (self.paused_until, self.partial_since) = (self.seen + span, None);
        self.failures = self.failures.saturating_add(1);
    }

    pub(crate) fn is_paused(&self, now: Uptime) -> bool {
        now < self.paused_until
    }

    pub(crate) fn has_waited(&self, span: Duration) -> bool {
        self.waiting_since.is_some_and(|since| since + span <= self.seen)
    }

    pub(crate) fn may_ask(&self, now: Uptime) -> bool {
        self.retry_at <= now
    }

    /// Requests that fail together count once. Gives the pause.
    pub(crate) fn back_off(&mut self) -> Duration {
        if self.may_ask(self.seen) {
            self.failures = self.failures.saturating_add(1);
        }
        let factor = 2_u32.saturating_pow(self.failures.saturating_sub(1));
        let pause = FIRST_BACKOFF.saturating_mul(factor).min(LONGEST_BACKOFF);
        self.retry_at = self.seen + pause;
        pause
    }

    pub(crate) fn has_had_trouble(&self) -> bool {
        self.failures > 0
    }

    /// Notes a request's trouble. True if that is news.
    pub(crate) fn tell(&mut self, request: &Name, trouble: &Name) -> bool {
        self.told.insert(request.clone(), trouble.clone()).as_ref() != Some(trouble)
    }
}

#[derive(Clone, Debug, Default)]
pub(crate) struct RequestStates {
    all: BTreeMap<Requester, RequestState>,
    /// Those that the present pass over the queue has found waiting.
    waiting: BTreeSet<Requester>,
}

impl RequestStates {
    pub(crate) fn get(&self, requester: &Requester) -> &RequestState {
        static BLANK: LazyLock<RequestState> = LazyLock::new(RequestState::default);
        self.all.get(requester).unwrap_or_else(|| &BLANK)
    }

    /// Notes that a requester waits `now`, which keeps its requests from being swept.
    pub(crate) fn waits(&mut self, requester: &Requester, now: Uptime) -> &mut RequestState {
        self.waiting.insert(requester.clone());
        let request_state = self.all.entry(requester.clone()).or_default();
        request_state.seen = now;
        request_state.waiting_since.get_or_insert(now);
        request_state
    }

    pub(crate) fn open(&self) -> impl Iterator<Item = &Requester> {
        self.all.iter().filter(|(_, it)| it.is_open).map(|(requester, _)| requester)
    }

    pub(crate) fn is_waiting(&self, requester: &Requester) -> bool {
        self.waiting.contains(requester)
    }

    /// Closes those that the last pass did not find waiting, and forgets those that are long gone.
    pub(crate) fn begin_pass(&mut self, now: Uptime) {
        let waiting = std::mem::take(&mut self.waiting);
        self.all.retain(|requester, request_state| {
            if !waiting.contains(requester) {
                (request_state.is_open, request_state.is_expecting) = (false, false);
                (request_state.partial_since, request_state.waiting_since) = (None, None);
            }
            now < request_state.seen.max(request_state.paused_until).max(request_state.retry_at)
                + KEPT_FOR
        });
    }
}
