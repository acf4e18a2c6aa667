//! The pods that must share one slice, and what they have been told.

use std::{sync::Arc, time::Duration};

use crate::{
    model::{Name, Route, Time, Worker},
    planner::{Reason, Wait},
};

/// Longer than the usual grace period, for which a slice may be only partly free.
const HAND_OVER: Duration = Duration::from_secs(45);

#[derive(Clone, Debug, Default)]
pub(crate) struct Gang {
    /// The members that are live or still on a host, first index first.
    pods: Vec<Arc<Worker>>,
    samples: Vec<Arc<Worker>>,
    at_stake: AtStake,
    is_finishing: bool,
    /// Whether it has a scout on a host, and another member has had a host beside it.
    is_scout_followed: bool,
    pub(super) status: Status,
}

impl Gang {
    /// Takes new members. True if it waits, and an earlier search for it no longer holds.
    pub(super) fn set_pods(&mut self, pods: Vec<Arc<Worker>>, is_finishing: bool) -> bool {
        let mut samples: Vec<Arc<Worker>> = Vec::new();
        for pod in pods.iter().filter(|pod| pod.host().is_none()) {
            if !samples.iter().any(|sample| sample.asks_as(pod)) {
                samples.push(pod.clone());
            }
        }
        let is_same =
            samples.iter().map(|it| &it.demand).eq(self.samples.iter().map(|it| &it.demand));
        let was_full = self.is_full();
        (self.pods, self.samples, self.is_finishing) = (pods, samples, is_finishing);
        let is_scout = |pod: &Arc<Worker>| pod.route == Route::Scout;
        self.is_scout_followed = self.placed().any(is_scout)
            && (self.is_scout_followed || !self.running().all(is_scout));
        self.at_stake = AtStake {
            priority: self.running().map(|pod| pod.priority).max(),
            chips: self.running().map(|pod| u64::from(pod.chips)).sum(),
            grace: self.running().map(|pod| pod.grace).max().unwrap_or_default(),
        };
        let has_filled = self.is_full() && !was_full;
        !(self.samples.is_empty() || is_same && self.status.is_answered && !has_filled)
    }

    /// Whether it has a live pod for each host of the slice that it states.
    pub(crate) fn is_full(&self) -> bool {
        let hosts = self.pods.first().and_then(|pod| pod.demand.shape.hosts());
        hosts.is_some_and(|hosts| hosts <= self.pods.iter().filter(|pod| pod.is_live()).count())
    }

    pub(crate) fn pods(&self) -> &[Arc<Worker>] {
        &self.pods
    }

    /// One waiting member for each distinct set of constraints.
    pub(crate) fn samples(&self) -> &[Arc<Worker>] {
        &self.samples
    }

    pub(crate) fn waiting(&self) -> impl Iterator<Item = &Arc<Worker>> {
        self.pods.iter().filter(|pod| pod.is_waiting())
    }

    /// When its oldest waiting member was created.
    pub(crate) fn waiting_since(&self) -> Option<Time> {
        self.waiting().map(|pod| pod.created).min()
    }

    /// The members that take up a host, terminating ones included.
    pub(crate) fn placed(&self) -> impl Iterator<Item = &Arc<Worker>> {
        self.pods.iter().filter(|pod| pod.host().is_some())
    }

    /// The members that have a host and are not leaving it.
    pub(crate) fn running(&self) -> impl Iterator<Item = &Arc<Worker>> {
        self.placed().filter(|pod| pod.is_live())
    }

    /// The highest priority among its members.
    pub(crate) fn priority(&self) -> Option<i32> {
        self.pods.iter().map(|pod| pod.priority).max()
    }

    /// Whether all that it has had on its slice is a pod that kube-scheduler placed unaided.
    pub(crate) fn is_only_scouted(&self) -> bool {
        !self.is_scout_followed
            && self.placed().next().is_some()
            && self.placed().all(|pod| pod.route == Route::Scout)
    }

    /// Whether a member has completed, so that it is short for a good reason.
    pub(crate) fn is_finishing(&self) -> bool {
        self.is_finishing
    }

    pub(crate) fn at_stake(&self) -> AtStake {
        self.at_stake
    }

    pub(crate) fn status(&self) -> &Status {
        &self.status
    }
}

/// What a gang's running pods come to. A search for victims asks this of thousands of gangs.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct AtStake {
    pub(crate) priority: Option<i32>,
    pub(crate) chips: u64,
    pub(crate) grace: Duration,
}

/// What a gang's pods, and kube-scheduler, have been told. It keeps us from repeating ourselves.
#[derive(Clone, Debug, Default)]
#[allow(clippy::struct_excessive_bools, reason = "each is a separate thing that was told")]
pub(crate) struct Status {
    /// Why its members wait, and since when. For people only: no decision reads it.
    wait: Option<(Wait, Time)>,
    /// Since when there have been free hosts that are kept for others, while it is not told so.
    kept_since: Option<Time>,
    /// Whether the queue's last answer holds for any pods with the same demands.
    is_answered: bool,
    /// Whether that answer was that the fleet could not serve it even if it were empty.
    is_hopeless: bool,
    /// The last trouble that it got an event for.
    reported: Option<Reason>,
    /// Whether it has been told why a move that is due is not made.
    is_move_refused: bool,
    /// The hosts that were last free for its members, in order.
    vacancies: Vec<Name>,
    was_closed: bool,
    /// Moves forward whenever a pod that was refused has a new chance.
    opening: Time,
}

impl Status {
    pub(crate) fn wait(&self) -> Option<&Wait> {
        self.wait.as_ref().map(|(wait, _)| wait)
    }

    /// The reason, if it has been the same since `time`.
    pub(crate) fn wait_since(&self, time: Time) -> Option<&Wait> {
        self.wait.as_ref().filter(|(_, since)| *since <= time).map(|(wait, _)| wait)
    }

    pub(crate) fn set_wait(&mut self, wait: Option<Wait>, now: Time) {
        if self.wait() != wait.as_ref() {
            self.wait = wait.map(|wait| (wait, now));
        }
    }

    pub(crate) fn is_hopeless(&self) -> bool {
        self.is_hopeless
    }

    pub(crate) fn set_hopeless(&mut self, is_hopeless: bool) {
        self.is_hopeless = is_hopeless;
    }

    pub(crate) fn turn_away(&mut self, wait: Wait, is_lasting: bool, now: Time) {
        // Hosts are kept for a moment at each hand-over, which is no news to a long queue.
        let was_crowded_out = matches!(self.wait(), Some(Wait::Busy | Wait::TooFew(_)));
        let is_kept = was_crowded_out && wait == Wait::Kept;
        self.kept_since = is_kept.then(|| self.kept_since.unwrap_or(now));
        if self.kept_since.is_none_or(|since| since + HAND_OVER <= now) {
            self.set_wait(Some(wait), now);
        }
        self.is_answered = is_lasting;
    }

    pub(crate) fn reported(&self) -> Option<Reason> {
        self.reported
    }

    pub(crate) fn set_reported(&mut self, reason: Option<Reason>) {
        self.reported = reason;
    }

    pub(crate) fn is_move_refused(&self) -> bool {
        self.is_move_refused
    }

    pub(crate) fn set_move_refused(&mut self, is_refused: bool) {
        self.is_move_refused = is_refused;
    }

    pub(crate) fn opening(&self) -> Time {
        self.opening
    }

    /// Notes where its members may go now.
    pub(crate) fn set_vacancies(&mut self, hosts: Vec<Name>, is_closed: bool, now: Time) {
        let has_more = hosts.iter().any(|host| self.vacancies.binary_search(host).is_err());
        if has_more || (self.was_closed && !is_closed) {
            self.opening = now.max(Time(self.opening.0 + 1));
        }
        (self.vacancies, self.was_closed) = (hosts, is_closed);
    }

    pub(super) fn begin_claim(&mut self) {
        *self = Self { opening: self.opening, ..Self::default() };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_hand_over_changes_no_reason_and_hosts_that_stay_kept_do() {
        let mut status = Status::default();
        for (second, found, told) in [
            (0, Wait::Busy, Wait::Busy),
            (10, Wait::Kept, Wait::Busy),
            (40, Wait::Busy, Wait::Busy),
            (60, Wait::Kept, Wait::Busy),
            (105, Wait::Kept, Wait::Kept),
            (106, Wait::Kept, Wait::Kept),
            (107, Wait::Busy, Wait::Busy),
        ] {
            status.turn_away(found, true, Time(second * 1000));
            assert_eq!(status.wait(), Some(&told), "at {second}s");
        }
    }
}
