//! The statuses of our resources that no longer say what is so.

use super::queues;
use crate::{
    model::names::kinds,
    planner::{Action, state::State},
};

pub(crate) fn outdated_statuses(state: &State) -> Vec<Action> {
    let (inventory, mut actions) = (&state.inventory, Vec::new());
    if !inventory.is_unsynced(kinds::RESERVATIONS) {
        actions.extend(inventory.reservations.values().filter_map(|reservation| {
            let usage = state.set_aside.bookings().usage(reservation, state.clock.now());
            (reservation.reported != Some(usage))
                .then(|| Action::ReportUsage { reservation: reservation.name.clone(), usage })
        }));
    }
    if !inventory.is_unsynced(kinds::QUEUES) {
        let mut queue_statuses = queues::queue_statuses(state);
        actions.extend(inventory.queues.iter().filter_map(|queue| {
            let queue_status = queue_statuses
                .remove(&queue.name)
                .filter(|it| queue.reported.as_ref() != Some(it))?;
            Some(Action::ReportQueueStatus { queue: queue.name.clone(), queue_status })
        }));
    }
    actions
}
