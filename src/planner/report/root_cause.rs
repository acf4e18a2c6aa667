//! The cause that would keep a gang waiting if the others went.
//!
//! A [`Wait`] says what stops a gang now, and in words that anyone may read. Where waiting for that
//! to pass would not help, this says what would.

use crate::{
    model::{Name, Worker, names::gke},
    planner::{
        Flaw, Wait,
        schedule::{Entry, Scope, Snapshot, limit_too_low, rights, search_for},
        state::State,
    },
};

pub(super) struct RootCause {
    pub(super) message: String,
    pub(super) advice: String,
    /// Whether no holder's end would start the gang.
    pub(super) is_final: bool,
}

impl RootCause {
    fn never(cause: &str, advice: &str) -> Self {
        let message = format!("it will never start as things are: {cause}");
        Self { message, advice: advice.to_owned(), is_final: true }
    }
}

/// `sees_volumes` is false for a reader who may not list volume claims.
pub(super) fn find(
    snapshot: &Snapshot,
    entry: &Entry,
    wait: &Wait,
    sees_volumes: bool,
) -> Option<RootCause> {
    let state = snapshot.state;
    let may_grow = state.policy.provision_class.is_some() || *wait == Wait::Scouting;
    if let Some(claim) = missing_claim(state, entry).filter(|_| sees_volumes) {
        let cause = format!("its volume claim {claim} does not exist");
        Some(RootCause::never(&cause, "Create the claim, or correct its name."))
    } else if let Some((queue, need, limit)) = limit_too_low(snapshot, entry) {
        let cause = format!("it needs {need} chips, and the limit of queue {queue} is {limit}");
        Some(RootCause::never(&cause, "Ask for fewer chips, or have the queue's limit raised."))
    } else if *wait == Wait::Unfit(Flaw::Selector)
        && !may_grow
        && let Some((key, value)) = unmatched_label(state, &entry.lead)
    {
        let cause = format!("its node selector asks for {key}={value}, which no host has");
        let advice = "Correct the selector, or add nodes that have the label, unless the cluster \
                      autoscaler is adding them.";
        Some(RootCause::never(&cause, advice))
    } else if matches!(wait, Wait::TooFew(_))
        && !may_grow
        && let Some(fleet) = too_small_fleet(snapshot, entry)
    {
        let cause = format!(
            "its {} replicas start together, and the fleet has only {fleet} usable",
            entry.gangs.len()
        );
        let advice = "Add slices, ask for fewer replicas, or start with fewer through \
                      slicekeeper.io/min-slices.";
        Some(RootCause::never(
            &format!("{cause} {}", if fleet == 1 { "slice" } else { "slices" }),
            advice,
        ))
    } else if matches!(wait, Wait::Busy | Wait::TooFew(_)) {
        let name = booking_in_the_way(snapshot, entry)?;
        let message = format!("reservation {name} has reserved the slices that it could preempt");
        Some(RootCause {
            message,
            advice: Wait::Reserved(name).advice().to_owned(),
            is_final: false,
        })
    } else {
        None
    }
}

fn missing_claim<'a>(state: &'a State, entry: &Entry) -> Option<&'a str> {
    let pods = entry.gangs.iter().flat_map(|id| state.gangs.get(id).waiting());
    let mut keys = pods.flat_map(|pod| &pod.volumes);
    let key = keys.find(|key| !state.inventory.volume_claims.contains_key(*key))?;
    key.split('/').next_back()
}

/// GKE adds the labels of a Slice once that is formed.
fn unmatched_label<'a>(state: &State, pod: &'a Worker) -> Option<(&'a str, &'a str)> {
    pod.demand.node_selector.iter().find(|(key, value)| {
        ![gke::SLICE, gke::TOPOLOGY].contains(key) && !state.inventory.may_have_label(key, value)
    })
}

/// The slices that would serve an entry in an empty fleet, if they are too few.
fn too_small_fleet(snapshot: &Snapshot, entry: &Entry) -> Option<usize> {
    let empty = snapshot.without_kept_hosts().without_reservations();
    let rights = rights(&empty, entry);
    let search = search_for(&empty, entry, &entry.head, &rights);
    let fleet = search.run(Scope::Eventually, entry.gangs.len()).proposals.len();
    (fleet < entry.gangs.len()).then_some(fleet)
}

fn booking_in_the_way(snapshot: &Snapshot, entry: &Entry) -> Option<Name> {
    let bookings = Some(snapshot.bookings()).filter(|it| !it.all().is_empty())?;
    entry.may_preempt(snapshot.state).then_some(())?;
    let unbooked = snapshot.without_reservations();
    let rights = rights(&unbooked, entry);
    let search = search_for(&unbooked, entry, &entry.head, &rights);
    let placements = search.run(Scope::Preempting(entry.priority), entry.gangs.len()).proposals;
    (placements.len() == entry.gangs.len()).then_some(())?;
    let mut victims = placements.iter().flat_map(|it| &it.victims);
    let mut hosts =
        placements.iter().filter(|it| !it.victims.is_empty()).flat_map(|it| &it.placement.hosts);
    victims
        .find_map(|id| bookings.of_gang(id))
        .or_else(|| hosts.find_map(|it| bookings.of_host(it)))
        .cloned()
}
