//! Numbers each unbroken stretch of deciding.

use k8s_openapi::api::coordination::v1::LeaseSpec;
use tokio::time::Instant;

/// Whether this replica decides.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Role {
    #[default]
    Standby,
    /// Nobody else has decided since `term` began. In a new term, what is in memory may be stale,
    /// even for a receiver that never saw the `Standby` in between.
    Decider { term: u64 },
}

/// The right to decide for a while.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Grant {
    pub(super) holding: Holding,
    pub(super) until: Instant,
}

/// One acquisition of a Lease. The count shows a loss and a regain that fell between two reads.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Holding {
    pub(super) holder: String,
    pub(super) transitions: i32,
}

impl Holding {
    pub(super) fn of(spec: &LeaseSpec) -> Self {
        Self {
            holder: spec.holder_identity.clone().unwrap_or_default(),
            transitions: spec.lease_transitions.unwrap_or(0),
        }
    }
}

#[derive(Default)]
pub(super) struct Terms {
    term: u64,
    grant: Option<Grant>,
}

impl Terms {
    /// Takes the outcome of a successful look at the Lease.
    pub(super) fn update(&mut self, grant: Option<Grant>, now: Instant) {
        let grant = grant.filter(|grant| now < grant.until);
        if let Some(new) = &grant
            && !self.grant.as_ref().is_some_and(|old| now < old.until && old.holding == new.holding)
        {
            self.term += 1;
        }
        self.grant = grant;
    }

    pub(super) fn deadline(&self) -> Option<Instant> {
        self.grant.as_ref().map(|grant| grant.until)
    }

    pub(super) fn role(&self, now: Instant) -> Role {
        match self.deadline() {
            Some(deadline) if now < deadline => Role::Decider { term: self.term },
            _ => Role::Standby,
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn any_break_starts_a_new_term() {
        let start = Instant::now();
        let at = |seconds| start + Duration::from_secs(seconds);
        let mut terms = Terms::default();
        for (why, now, grant, term) in [
            ("acquired", 0, Some(("a", 0, 10)), Some(1)),
            ("renewed in time", 9, Some(("a", 0, 19)), Some(1)),
            ("renewed late", 19, Some(("a", 0, 29)), Some(2)),
            ("the scheduler restarted", 20, Some(("b", 0, 30)), Some(3)),
            ("lost and regained unseen", 21, Some(("b", 2, 31)), Some(4)),
            ("lost", 22, None, None),
            ("regained", 23, Some(("b", 2, 33)), Some(5)),
            ("answered after the grant ended", 50, Some(("b", 2, 45)), None),
        ] {
            let grant = grant.map(|(holder, transitions, until)| Grant {
                holding: Holding { holder: holder.to_owned(), transitions },
                until: at(until),
            });
            terms.update(grant, at(now));
            let expected = term.map_or(Role::Standby, |term| Role::Decider { term });
            assert_eq!(terms.role(at(now)), expected, "{why}");
            assert_eq!(terms.role(at(now + 10)), Role::Standby, "{why}, then silence");
        }
    }
}
