//! Deciding while the kube-scheduler beside us holds its Lease.
//!
//! Another scheduler can get the Lease in two ways, and each has its guard:
//!
//! - It expires, no sooner than its duration after the last renewal. We stop well before that,
//!   counting from the last read that did not yet show that renewal.
//! - It is released, and taken at once. So a read is good only for [`FRESH`], and a new holder's
//!   follower waits that long before it starts.

use std::time::Duration;

use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use tokio::time::Instant;

use super::term::{Grant, Holding};

pub(super) const POLL: Duration = Duration::from_millis(500);
const FRESH: Duration = Duration::from_secs(4);

pub(super) struct Follower {
    host: String,
    last: Option<Read>,
}

struct Read {
    spec: LeaseSpec,
    asked: Instant,
    /// The record was written after this. Unknown until we have seen it change.
    written_after: Option<Instant>,
    /// When this holding was first seen.
    held_since: Instant,
}

impl Follower {
    pub(super) fn new(host: String) -> Self {
        Self { host, last: None }
    }

    /// Takes the answer, received `now`, to a read that was sent at `asked`.
    pub(super) fn see(
        &mut self,
        lease: Option<Lease>,
        asked: Instant,
        now: Instant,
    ) -> Option<Grant> {
        let spec = lease.and_then(|lease| lease.spec).unwrap_or_default();
        let holding = Holding::of(&spec);
        let last = self.last.take();
        let written_after = last
            .as_ref()
            .and_then(|last| if last.spec == spec { last.written_after } else { Some(last.asked) });
        let held_since = last
            .filter(|last| Holding::of(&last.spec) == holding)
            .map_or(now, |last| last.held_since);
        let seconds = spec.lease_duration_seconds.and_then(|seconds| seconds.try_into().ok());
        let duration = Duration::from_secs(seconds.unwrap_or(0));
        self.last = Some(Read { spec, asked, written_after, held_since });

        let ours = holding.holder.rsplit_once('_').is_some_and(|(host, _)| host == self.host);
        let alone = holding.transitions == 0 || now >= held_since + FRESH;
        let until = (written_after? + duration * 2 / 3).min(asked + FRESH);
        (ours && alone).then_some(Grant { holding, until })
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::{apimachinery::pkg::apis::meta::v1::MicroTime, jiff::Timestamp};

    use super::*;

    /// A read: its second, and the record's holder, transitions and renewal.
    type Step = (u64, &'static str, i32, i64);

    /// The second until which the follower on `pod-a` may decide, after each read.
    fn deadlines(steps: &[Step]) -> Vec<Option<u64>> {
        let start = Instant::now();
        let mut follower = Follower::new("pod-a".to_owned());
        let see = |&(second, holder, transitions, renewal): &Step| {
            let spec = LeaseSpec {
                holder_identity: Some(holder.to_owned()),
                lease_duration_seconds: Some(15),
                lease_transitions: Some(transitions),
                renew_time: Some(MicroTime(Timestamp::from_second(renewal).unwrap())),
                ..LeaseSpec::default()
            };
            let now = start + Duration::from_secs(second);
            let grant =
                follower.see(Some(Lease { spec: Some(spec), ..Lease::default() }), now, now);
            grant.map(|grant| (grant.until - start).as_secs())
        };
        steps.iter().map(see).collect()
    }

    #[test]
    fn a_record_of_unknown_age_grants_nothing_until_it_is_renewed() {
        let steps = [(0, "pod-a_1", 0, 0), (1, "pod-a_1", 0, 0), (2, "pod-a_1", 0, 2)];
        assert_eq!(deadlines(&steps), [None, None, Some(6)]);
    }

    #[test]
    fn stops_before_the_lease_of_a_dead_scheduler_expires() {
        let steps =
            [(0, "", 0, 0), (1, "pod-a_1", 0, 1), (8, "pod-a_1", 0, 1), (14, "pod-a_1", 0, 1)];
        assert_eq!(deadlines(&steps), [None, Some(5), Some(10), Some(10)]);
    }

    #[test]
    fn a_renewal_seen_after_an_outage_may_be_as_old_as_the_outage() {
        assert_eq!(deadlines(&[(0, "pod-a_1", 0, 0), (60, "pod-a_1", 0, 2)]), [None, Some(10)]);
    }

    #[test]
    fn a_successor_waits_until_its_predecessor_must_have_stopped() {
        let steps = [
            (0, "pod-b_1", 0, 0),
            (1, "pod-a_2", 1, 1),
            (4, "pod-a_2", 1, 3),
            (5, "pod-a_2", 1, 5),
        ];
        assert_eq!(deadlines(&steps), [None, None, None, Some(9)]);
    }

    #[test]
    fn a_similar_host_name_is_another_host() {
        for holder in ["pod-ab_1", "pod-a", "x-pod-a_1", "pod-a_b_1"] {
            assert_eq!(deadlines(&[(0, holder, 0, 0), (1, holder, 0, 1)]), [None, None]);
        }
    }
}
