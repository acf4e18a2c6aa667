//! What we have done with each pod, where the cluster doesn't show it yet.

use std::{sync::LazyLock, time::Duration};

use ahash::HashMap;

use crate::{
    model::{Name, Route, Time, Worker},
    planner::{
        Overrun, Placement, Wait,
        clock::{Clock, Uptime},
    },
};

/// How long after a filter reply or a pin the pod may still turn up on the host.
pub(crate) const BINDING_WINDOW: Duration = Duration::from_secs(10);
/// The same for a pod whose volumes must be made first. kube-scheduler waits 10 minutes for them.
pub(crate) const PROVISIONING_WINDOW: Duration = Duration::from_secs(610);

/// A binding that may be on its way: we have offered the pod a host, and the cluster doesn't show it
/// there yet. kube-scheduler calls such a pod assumed.
#[derive(Clone, Copy, Debug)]
pub(crate) struct InFlightBinding {
    pub(crate) until: Uptime,
    pub(crate) is_provisioning: bool,
}

/// A decision about one pod that stands until the cluster shows it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Order {
    Fail(Overrun),
    Scout,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Member {
    binding: Option<InFlightBinding>,
    /// The slice that it was on its way to when it left another gang.
    brought: Option<Box<Placement>>,
    /// The host that we are pinning it to.
    pin: Option<Name>,
    /// The host that kube-scheduler is to try first, and since when.
    nominee: Option<(Name, Uptime)>,
    /// Whether the cluster has ever shown a nomination for it.
    was_nominated: bool,
    /// The gang's opening when the pod was last refused. A later opening wakes it.
    refused_at: Option<Time>,
    /// When we first saw it on a host.
    placed_at: Option<Uptime>,
    /// Whether we have let it go or displaced it, and not yet seen it on a slice that its gang holds.
    may_be_stray: bool,
    /// Whether it is to leave its slice for good, so that it gives its gang no right to that.
    is_leaving: bool,
    order: Option<Order>,
    /// The last reason that it got an event for.
    told: Option<Wait>,
}

impl Member {
    pub(crate) fn binding(&self) -> Option<InFlightBinding> {
        self.binding
    }

    pub(crate) fn is_in_flight(&self, clock: Clock) -> bool {
        self.binding.is_some_and(|binding| !clock.has_reached(binding.until))
    }

    pub(crate) fn brought(&self, clock: Clock) -> Option<&Placement> {
        self.brought.as_deref().filter(|_| self.is_in_flight(clock))
    }

    pub(crate) fn bring(&mut self, placement: Placement) {
        self.brought = Some(placement.into());
    }

    /// Notes that kube-scheduler may bind it.
    pub(crate) fn pass(&mut self, is_provisioning: bool, now: Uptime) {
        let window = if is_provisioning { PROVISIONING_WINDOW } else { BINDING_WINDOW };
        self.binding = Some(InFlightBinding { until: now + window, is_provisioning });
    }

    /// Notes the answer to a filter call: the gang's opening if it was refused.
    pub(crate) fn set_refused(&mut self, opening: Option<Time>) {
        self.refused_at = opening;
    }

    pub(crate) fn was_refused_before(&self, opening: Time) -> bool {
        self.refused_at.is_some_and(|refused| refused < opening)
    }

    pub(crate) fn pin(&self) -> Option<&Name> {
        self.pin.as_ref()
    }

    pub(crate) fn pin_to(&mut self, host: Name, now: Uptime) {
        self.pin = Some(host);
        self.pass(false, now);
    }

    pub(crate) fn prolong_pin(&mut self, now: Uptime) {
        if self.pin.is_some() {
            self.pass(false, now);
        }
    }

    pub(crate) fn nominee(&self) -> Option<&Name> {
        self.nominee.as_ref().map(|(host, _)| host)
    }

    pub(crate) fn was_nominated(&self) -> bool {
        self.was_nominated
    }

    /// When it was given a host that the cluster has yet to show.
    pub(crate) fn nominating_since(&self) -> Option<Uptime> {
        let is_needed = !self.was_nominated && self.binding.is_none();
        self.nominee.as_ref().filter(|_| is_needed).map(|&(_, since)| since)
    }

    pub(crate) fn set_nominee(&mut self, host: Option<Name>, now: Uptime) {
        if self.nominee() != host.as_ref() {
            self.nominee = host.map(|host| (host, now));
        }
    }

    pub(crate) fn end_binding(&mut self) {
        (self.binding, self.brought) = (None, None);
    }

    /// Forgets that it was passed or pinned.
    pub(crate) fn recall(&mut self) {
        (self.binding, self.brought, self.pin) = (None, None, None);
    }

    pub(crate) fn placed_at(&self) -> Option<Uptime> {
        self.placed_at
    }

    pub(crate) fn may_be_stray(&self) -> bool {
        self.may_be_stray
    }

    pub(super) fn displace(&mut self) {
        self.may_be_stray = true;
    }

    pub(crate) fn arrive(&mut self) {
        self.may_be_stray = false;
    }

    pub(crate) fn order(&self) -> Option<Order> {
        self.order
    }

    pub(crate) fn is_leaving(&self) -> bool {
        self.is_leaving
    }

    pub(crate) fn set_leaving(&mut self, is_leaving: bool) {
        self.is_leaving = is_leaving;
    }

    pub(crate) fn set_order(&mut self, order: Option<Order>) {
        self.order = order;
    }

    /// Notes why it waits. True if that is news to it.
    pub(crate) fn tell(&mut self, wait: &Wait) -> bool {
        self.pin.is_none() && self.told.replace(wait.clone()).as_ref() != Some(wait)
    }
}

/// By pod UID.
#[derive(Clone, Debug, Default)]
pub(crate) struct Members(HashMap<Name, Member>);

impl Members {
    /// Nothing has been done with a pod that we don't know.
    pub(crate) fn get(&self, uid: &str) -> &Member {
        static UNKNOWN: LazyLock<Member> = LazyLock::new(Member::default);
        self.0.get(uid).unwrap_or_else(|| &UNKNOWN)
    }

    pub(crate) fn update<T>(
        &mut self,
        uid: &str,
        change: impl FnOnce(&mut Member) -> T,
    ) -> Option<T> {
        self.0.get_mut(uid).map(change)
    }

    /// Takes in how a pod stands, and whether it has just joined its gang.
    pub(super) fn observe(&mut self, pod: &Worker, has_joined: bool, now: Uptime) {
        let member = self.0.entry(pod.uid.clone()).or_default();
        if has_joined {
            // Whoever refused it before we knew it, or in another gang, may be out of date.
            member.refused_at =
                (pod.unschedulable || member.refused_at.is_some()).then(Time::default);
            member.pin = None;
        }
        member.was_nominated |= pod.nominated.is_some();
        if pod.host().is_none() {
            member.may_be_stray = true;
        } else if member.placed_at.is_none() {
            member.may_be_stray |= pod.route == Route::Scout;
            member.placed_at = Some(now);
        }
    }

    pub(super) fn remove(&mut self, uid: &str) {
        self.0.remove(uid);
    }
}
