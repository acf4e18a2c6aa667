//! The annotation that records claims which no pod shows yet.
//!
//! One live pod of a group carries the record for all of it. The format is stored in clusters, so
//! every later release must read it:
//!
//! ```json
//! {"version":1,"claims":[{"replica":0,"part":0,"accelerator":"tpu-v6e-slice",
//!   "topology":"4x4","chipsPerHost":4,"slice":{"pool":"pool-a"}}]}
//! ```

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use serde::{Deserialize, Serialize};

use crate::{
    model::{Creator, Inventory, Name, Route, Shape, SliceId, SliceState, Topology, Worker},
    planner::{
        Outbox, PodAction, Site,
        gang_id::GangId,
        schedule::{Snapshot, may_preempt_on, rebook},
        state::{Claim, Gang, Group, Offer, State, Victims},
    },
};

const VERSION: u32 = 1;
const NO_CLAIMS: &str = r#"{"version":1,"claims":[]}"#;

#[derive(Serialize, Deserialize)]
struct Record {
    version: u32,
    claims: Vec<Hold>,
}

#[derive(Serialize, Deserialize)]
struct Hold {
    replica: u32,
    part: u32,
    #[serde(flatten)]
    site: StoredSite,
}

/// A site, as our annotations name it.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct StoredSite {
    accelerator: Name,
    topology: Topology,
    chips_per_host: u32,
    slice: SliceId,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    partitions: Vec<Name>,
}

impl From<&Site> for StoredSite {
    fn from(site: &Site) -> Self {
        let Site { shape: Shape { accelerator, topology, chips_per_host }, id, partitions, .. } =
            site;
        let (accelerator, slice, partitions) =
            (accelerator.clone(), id.clone(), partitions.clone());
        Self {
            accelerator,
            topology: *topology,
            chips_per_host: *chips_per_host,
            slice,
            partitions,
        }
    }
}

impl StoredSite {
    pub(super) fn find(self, inventory: &Inventory) -> Option<Site> {
        let shape = Shape::new(self.accelerator, self.topology, self.chips_per_host)?;
        Some(Site::find(inventory, shape, self.slice, self.partitions))
    }
}

/// Whether a claim may be acted on only once the cluster records it.
pub(super) fn needs_record(state: &State, id: &GangId, claim: &Claim) -> bool {
    // A hold that was restored stays on record, even if its victims had left by then.
    let is_hidden = || {
        !claim.victims().is_empty()
            || claim.is_recorded()
            || provisioning(state, state.gangs.get(id)).next().is_some()
    };
    state.gangs.startup(&id.group).is_under_way() || (!claim.state().has_started() && is_hidden())
}

/// The waiting members that kube-scheduler will make volumes for before it binds them.
fn provisioning<'a>(state: &'a State, gang: &'a Gang) -> impl Iterator<Item = &'a Arc<Worker>> {
    let is_unbound =
        |key: &Name| state.inventory.volume_claims.get(key).is_some_and(|it| it.is_empty());
    gang.waiting()
        .filter(move |pod| pod.route != Route::Gated && pod.volumes.iter().any(is_unbound))
}

/// Whether a group needs a record, even an empty one, to show that its scheduler asks us.
fn needs_mark(state: &State, key: &Name) -> bool {
    state.gangs.in_group(key).any(|(id, gang)| {
        gang.pods().first().is_some_and(|pod| state.policy.other_scheduler(pod).is_some())
            && state.claims.get(id).is_some_and(|claim| *claim.offer() == Offer::Accepted)
    })
}

/// Whether a group that runs has the record that it will end with.
pub(super) fn is_final(state: &State, key: &Name, group: &Group) -> bool {
    let mut records = group.pods().filter_map(|pod| pod.marks.hold.as_deref()).peekable();
    records.peek().is_some() == needs_mark(state, key) && records.all(|record| record == NO_CLAIMS)
}

/// Keeps the group's record current, and notes when the cluster shows it.
pub(super) fn record_holds(state: &mut State, outbox: &mut Outbox, key: &Name) {
    let Some(group) = state.gangs.group(key) else { return };
    let claims = state.gangs.in_group(key).filter_map(|(id, _)| Some((id, state.claims.get(id)?)));
    let claims = claims.filter(|(id, claim)| needs_record(state, id, claim));
    let (ids, claims): (Vec<_>, Vec<_>) = claims
        .map(|(id, claim)| {
            (id, Hold { replica: id.replica, part: id.part, site: claim.site().into() })
        })
        .unzip();
    let record = Some(Record { version: VERSION, claims })
        .filter(|_| !ids.is_empty() || needs_mark(state, key));
    let text: Option<Name> = record.and_then(|it| serde_json::to_string(&it).ok()).map(Into::into);

    let is_recorded = text.is_some() && group.live().any(|pod| pod.marks.hold == text);
    let mut outdated =
        group.live().filter(|pod| pod.marks.hold.is_some() && pod.marks.hold != text);
    if text.is_some()
        && !is_recorded
        && let Some(pod) =
            outdated.next().or_else(|| group.live().min_by_key(|pod| (pod.created, &pod.name)))
    {
        outbox.act(pod, PodAction::Record(text.clone()));
    }
    for pod in outdated {
        outbox.act(pod, PodAction::Record(None));
    }
    for id in ids.into_iter().filter(|_| is_recorded) {
        state.claims.update(id, Claim::mark_recorded);
    }
}

/// Takes up what an earlier process recorded. Later records are our own, and may be stale.
pub(crate) fn restore_holds(state: &mut State) {
    let read = |(key, group): (&Name, &Group)| {
        let mut records = group
            .live()
            .filter_map(|pod| serde_json::from_str::<Record>(pod.marks.hold.as_ref()?).ok());
        let holds = records.find(|record| record.version == VERSION).map(|record| record.claims);
        (key.clone(), holds.unwrap_or_default())
    };
    let records: Vec<_> = state.gangs.groups().map(read).collect();
    // Whether a hold's victims may be displaced depends on how far their own groups have started.
    for (key, holds) in &records {
        state.gangs.update_startup(key, |startup| {
            startup.inherit(holds.iter().map(|it| it.replica).collect());
        });
    }
    for (key, holds) in records {
        for hold in holds {
            let id = GangId { group: key.clone(), replica: hold.replica, part: hold.part };
            restore(state, &id, hold);
        }
    }
}

fn restore(state: &mut State, id: &GangId, hold: Hold) -> Option<()> {
    let is_wanted = if state.gangs.contains(id) {
        !state.claims.contains(id) && state.gangs.get(id).waiting().next().is_some()
    } else {
        state.gangs.startup(&id.group).awaits(id)
    };
    let site = hold.site.find(&state.inventory).filter(|_| is_wanted)?;
    let snapshot = Snapshot::of(state);
    let tenants = site.hosts.iter().flat_map(|host| snapshot.tenants(host));
    let victims: BTreeSet<GangId> = tenants.map(Option::<&_>::cloned).collect::<Option<_>>()?;
    // Those that have begun to leave no longer show why they were chosen.
    let staying = victims.iter().filter(|victim| !state.is_going(victim));
    let may_preempt = || {
        state.policy.preemption
            && (staying.clone().next().is_none()
                || may_preempt_on(&rebook(&snapshot), id, &site.shape, staying))
    };
    (victims.is_empty() || may_preempt()).then_some(())?;

    let is_vacant = victims.is_empty();
    let victims = snapshot.victims(&site, victims);
    state.claim(id, site, victims);
    state.claims.update(id, Claim::mark_recorded);
    // Pods may have been passed already, until kube-scheduler asks about them again.
    if is_vacant && !state.claims.get(id)?.is_unformed() {
        let now = state.clock.uptime();
        for pod in provisioning(state, state.gangs.get(id)).cloned().collect::<Vec<_>>() {
            state.members.update(&pod.uid, |member| member.pass(true, now));
            state.claims.update(id, |claim| claim.set_offer(Offer::Accepted));
        }
    }
    Some(())
}

/// A Slice names the gang that it is being formed for, which shows that gang's claim. A decider has
/// no need of this, since its search leads the gang back there.
pub(crate) fn restore_formed_slices(state: &mut State) {
    let inventory = &state.inventory;
    let waiting = state.gangs.iter().filter(|(id, gang)| {
        !state.claims.contains(id) && gang.placed().next().is_none() && !gang.samples().is_empty()
    });
    let mut waiting: BTreeMap<_, _> = waiting.map(|(id, _)| (id.digest(""), id.clone())).collect();
    let forming = inventory.dynamic().values().filter(|slice| slice.state == SliceState::Unready);
    let claims = forming.filter_map(|slice| {
        let Creator::Us(digest) = &slice.creator else { return None };
        let hosts = inventory.footprint(slice.topology, &slice.partitions);
        let shape = inventory.host(hosts.first()?)?.shape(slice.topology)?;
        let id = SliceId::Dynamic(slice.name.clone());
        Some((waiting.remove(&**digest)?, Site::find(inventory, shape, id, Vec::new())))
    });
    for (id, site) in claims.collect::<Vec<_>>() {
        let snapshot = Snapshot::of(state);
        if site.hosts.iter().all(|host| snapshot.is_vacant(host)) {
            state.claim(&id, site, Victims::default());
        }
    }
}
