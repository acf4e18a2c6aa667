//! Divides the groups on the agenda into gangs afresh, and notes the gangs that have ended.

use std::collections::BTreeSet;

use super::restart::note_end;
use crate::{
    model::Name,
    planner::{Outbox, gang_id::GangId, grouping, state::State},
};

/// Calls `enqueue` for each gang that has something new to ask of the queue. Returns the groups.
pub(crate) fn regroup(
    state: &mut State,
    outbox: &mut Outbox,
    enqueue: impl Fn(&mut State, &GangId),
) -> BTreeSet<Name> {
    let groups = state.agenda.take_groups();
    for key in &groups {
        let Some(group) = state.gangs.group(key) else { continue };
        let (size, gangs) = grouping::divide(state, key, group);
        for id in state.gangs.ids(key).iter().filter(|id| !gangs.contains_key(id)) {
            note_end(state, outbox, id);
        }
        for id in state.regroup(key, size, gangs) {
            enqueue(state, &id);
        }
    }
    groups
}
