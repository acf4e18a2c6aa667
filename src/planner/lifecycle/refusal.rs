//! What becomes of a gang when the cluster refuses a write that it needs in order to start.

use super::{
    disruption::{Cause, disrupt, report, staying},
    purchase,
    review::give_way,
    transition::{Event, advance},
};
use crate::planner::{
    Action, Outbox, PodAction, Reason,
    gang_id::GangId,
    state::{ClaimState, State},
};

/// `answer` is the API server's, which names the webhook or policy.
pub(crate) fn note_refusal(
    state: &mut State,
    outbox: &mut Outbox,
    action: &Action,
    answer: &str,
) -> Option<()> {
    if let Action::CreateRequest { name, spec } = action {
        return purchase::note_refused(state, outbox, name, spec, answer);
    }
    let (id, write) = dependant(state, action)?;
    let (claim, now) = (state.claims.get(&id)?, state.clock.uptime());
    let (reason, why) = (Reason::PlacementFailed, &format!("{write} was refused: {answer}"));
    match claim.state() {
        pending if pending.is_pending() => {
            let message = format!("its gang gives up {}, because {why}", claim.site().id);
            outbox.tell(state.gangs.representative(&id)?, reason, message);
            advance(state, &id, Event::Unsound);
            give_way(state, &id);
        }
        // Only some of its pods were let through.
        ClaimState::Starting { short_since: Some(since) }
            if matches!(action, Action::Pod(_, PodAction::Pin { .. }))
                && state.clock.has_reached(since + state.policy.bind_timeout) =>
        {
            let pods = staying(state, &id);
            disrupt(state, outbox, &pods, Cause::Misplaced { gang: &id, reason, why });
        }
        ClaimState::Releasing { .. } | ClaimState::Running => return None,
        _ => {
            report(state, outbox, &id, reason, why);
            return None;
        }
    }
    state.histories.entry(&id, now).note_refusal();
    state.agenda.add_group(&id.group);
    Some(())
}

/// The gang that can't start without an action, and the action in words.
fn dependant(state: &State, action: &Action) -> Option<(GangId, String)> {
    let (id, write) = match action {
        Action::Pod(
            pod,
            PodAction::Pin { .. } | PodAction::Wake(_) | PodAction::Record(Some(_)),
        ) => (state.gangs.of_pod(&pod.uid)?, format!("an update of pod {}", pod.name)),
        Action::CreateSlice { name, .. } => {
            let (id, _) =
                state.claims.iter().find(|(_, it)| it.site().slice_name() == Some(name))?;
            (id, format!("the creation of Slice {name}"))
        }
        _ => return None,
    };
    Some((id.clone(), write))
}
