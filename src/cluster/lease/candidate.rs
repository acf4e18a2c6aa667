//! Taking, renewing and releasing a Lease of our own, by the rules of client-go's elector.

use std::time::Duration;

use k8s_openapi::{
    api::coordination::v1::{Lease, LeaseSpec},
    apimachinery::pkg::apis::meta::v1::MicroTime,
    jiff::Timestamp,
};
use tokio::time::Instant;

use super::term::{Grant, Holding};

pub(super) const POLL: Duration = Duration::from_secs(1);
/// How long rivals wait for a renewal.
const LEASE_SECONDS: i32 = 15;
/// How long the holder goes on without one. The gap lets its last writes land.
const RENEW_WITHIN: Duration = Duration::from_secs(10);

pub(super) struct Candidate {
    holder: String,
    /// The latest record that existed, and when we first saw it.
    seen: Option<(LeaseSpec, Instant)>,
}

impl Candidate {
    pub(super) fn new(holder: String) -> Self {
        Self { holder, seen: None }
    }

    /// The Lease to write in place of the one `found`, unless a rival holds it.
    /// `stamp` is only written down, never compared.
    pub(super) fn bid(
        &mut self,
        found: Option<Lease>,
        now: Instant,
        stamp: Timestamp,
    ) -> Option<Lease> {
        let Lease { metadata, spec } = found.unwrap_or_default();
        // Deleting a Lease doesn't stop its holder, so the last record stands until it expires.
        if let Some(spec) = spec
            && self.seen.as_ref().is_none_or(|(seen, _)| *seen != spec)
        {
            self.seen = Some((spec, now));
        }
        let (mut spec, since) = self.seen.clone().unwrap_or((LeaseSpec::default(), now));
        let Holding { holder, transitions } = Holding::of(&spec);
        if holder != self.holder {
            let seconds = spec.lease_duration_seconds.unwrap_or(LEASE_SECONDS).unsigned_abs();
            if !holder.is_empty() && now < since + Duration::from_secs(seconds.into()) {
                return None;
            }
            spec.holder_identity = Some(self.holder.clone());
            spec.acquire_time = Some(MicroTime(stamp));
            spec.lease_transitions = Some(transitions.saturating_add(self.seen.is_some().into()));
        }
        spec.lease_duration_seconds = Some(LEASE_SECONDS);
        spec.renew_time = Some(MicroTime(stamp));
        Some(Lease { metadata, spec: Some(spec) })
    }

    /// The Lease with no holder, if it is ours to give up.
    pub(super) fn release(&self, mut lease: Lease) -> Option<Lease> {
        lease.spec.as_mut()?.holder_identity.take_if(|holder| *holder == self.holder)?;
        Some(lease)
    }
}

/// What an accepted bid grants. It counts from before the write, as no rival can.
pub(super) fn grant(written: &Lease, asked: Instant) -> Grant {
    let holding = Holding::of(&written.spec.clone().unwrap_or_default());
    Grant { holding, until: asked + RENEW_WITHIN }
}

#[cfg(test)]
mod tests {
    use super::*;

    struct Clock(Instant);

    impl Clock {
        fn bid(&self, who: &mut Candidate, found: Option<&Lease>, second: u32) -> Option<Lease> {
            let now = self.0 + Duration::from_secs(second.into());
            who.bid(found.cloned(), now, Timestamp::from_second(second.into()).unwrap())
        }
    }

    /// Rivals `a` and `b`, and the Lease that `a` took at second 0.
    fn held_by_a() -> (Clock, Candidate, Candidate, Lease) {
        let clock = Clock(Instant::now());
        let mut a = Candidate::new("a".to_owned());
        let lease = clock.bid(&mut a, None, 0).unwrap();
        (clock, a, Candidate::new("b".to_owned()), lease)
    }

    fn holding(lease: &Lease) -> (String, i32) {
        let Holding { holder, transitions } = Holding::of(lease.spec.as_ref().unwrap());
        (holder, transitions)
    }

    #[test]
    fn a_rival_takes_over_only_after_the_holder_has_stepped_down() {
        let (clock, _, mut b, lease) = held_by_a();
        assert!(grant(&lease, clock.0).until < clock.0 + Duration::from_secs(14));
        assert_eq!(clock.bid(&mut b, Some(&lease), 0), None);
        assert_eq!(clock.bid(&mut b, Some(&lease), 14), None);
        assert_eq!(holding(&clock.bid(&mut b, Some(&lease), 15).unwrap()), ("b".to_owned(), 1));
    }

    #[test]
    fn a_renewal_restarts_the_wait_and_is_conditional() {
        let (clock, mut a, mut b, mut lease) = held_by_a();
        lease.metadata.resource_version = Some("7".to_owned());
        assert_eq!(clock.bid(&mut b, Some(&lease), 0), None);
        let renewed = clock.bid(&mut a, Some(&lease), 9).unwrap();
        assert_eq!(holding(&renewed), ("a".to_owned(), 0));
        assert_eq!(renewed.metadata.resource_version.as_deref(), Some("7"));
        assert_eq!(clock.bid(&mut b, Some(&renewed), 20), None);
    }

    #[test]
    fn an_old_timestamp_does_not_expire_a_lease() {
        let (clock, _, mut b, lease) = held_by_a();
        assert_eq!(clock.bid(&mut b, Some(&lease), 3600), None);
    }

    #[test]
    fn only_the_holder_releases_and_then_anyone_may_take_it() {
        let (clock, a, mut b, lease) = held_by_a();
        assert_eq!(b.release(lease.clone()), None);
        let freed = a.release(lease).unwrap();
        assert_eq!(holding(&clock.bid(&mut b, Some(&freed), 1).unwrap()), ("b".to_owned(), 1));
    }

    #[test]
    fn a_deleted_lease_stays_with_its_holder() {
        let (clock, mut a, mut b, lease) = held_by_a();
        assert_eq!(clock.bid(&mut b, Some(&lease), 0), None);
        assert_eq!(clock.bid(&mut b, None, 1), None);
        assert_eq!(holding(&clock.bid(&mut a, None, 1).unwrap()), ("a".to_owned(), 0));
    }
}
