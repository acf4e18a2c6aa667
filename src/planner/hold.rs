//! The annotation that records claims which no pod shows yet.
//!
//! One live pod of a group carries the record for all of it. The format is stored in clusters, so
//! every later release must read it:
//!
//! ```json
//! {"version":1,"claims":[{"replica":0,"part":0,"accelerator":"tpu-v6e-slice",
//!   "topology":"4x4","chipsPerHost":4,"slice":{"pool":"pool-a"}}]}
//! ```

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::{
    GangId, Planner, PodAction, Site,
    gang::{Claim, Landing},
};
use crate::model::{Name, Shape, SliceId, Topology};

const VERSION: u32 = 1;
pub(super) const NO_CLAIMS: &str = r#"{"version":1,"claims":[]}"#;

#[derive(Serialize, Deserialize)]
struct Record {
    version: u32,
    claims: Vec<Entry>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Entry {
    replica: u32,
    part: u32,
    accelerator: Name,
    topology: Topology,
    chips_per_host: u32,
    slice: SliceId,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    partitions: Vec<Name>,
}

impl Planner {
    /// Whether a claim may be acted on only once the cluster records it.
    pub(super) fn needs_record(&self, id: &GangId, claim: &Claim) -> bool {
        let assembling = self.groups.get(&id.group).is_some_and(|group| group.assembly.is_open());
        // A hold that was restored stays on record, even if its victims had left by then.
        let is_slow =
            || self.gangs.get(id).is_some_and(|it| self.provisioning(it).next().is_some());
        assembling || ((claim.victims.is_some() || claim.recorded || is_slow()) && !claim.started)
    }

    /// Whether a group needs a record, even an empty one, to show that its scheduler asks us.
    pub(super) fn needs_mark(&self, key: &Name) -> bool {
        let mut gangs = self.gangs_in(key).map(|(_, gang)| gang);
        gangs.any(|gang| {
            gang.pods.first().is_some_and(|pod| self.other_scheduler(pod).is_some())
                && gang.claim.as_ref().is_some_and(|claim| claim.shown)
        })
    }

    /// Keeps the group's record current, and notes when the cluster shows it.
    pub(super) fn record_holds(&mut self, key: &Name) {
        let Some(group) = self.groups.get(key) else { return };
        let claims = self.gangs_in(key).filter_map(|(id, gang)| Some((id, gang.claim.as_ref()?)));
        let claims = claims.filter(|(id, claim)| self.needs_record(id, claim));
        let (ids, claims): (Vec<_>, Vec<_>) =
            claims.map(|(id, claim)| (id.clone(), entry(id, &claim.site))).unzip();
        let record = Some(Record { version: VERSION, claims })
            .filter(|_| !ids.is_empty() || self.needs_mark(key));
        let text: Option<Name> =
            record.and_then(|r| serde_json::to_string(&r).ok()).map(Into::into);

        let live = || group.pods.values().filter(|pod| pod.is_live());
        let is_recorded = text.is_some() && live().any(|pod| pod.marks.hold == text);
        let mut carriers = live().filter(|pod| pod.marks.hold.is_some() && pod.marks.hold != text);
        if text.is_some()
            && !is_recorded
            && let Some(pod) =
                carriers.next().or_else(|| live().min_by_key(|pod| (pod.created, &pod.name)))
        {
            self.outbox.act(pod, PodAction::Record(text.clone()));
        }
        for pod in carriers {
            self.outbox.act(pod, PodAction::Record(None));
        }
        for id in ids.iter().filter(|_| is_recorded) {
            if let Some(claim) = self.claim_mut(id) {
                claim.recorded = true;
            }
        }
    }

    /// Takes up what an earlier process recorded. Later records are our own, and may be stale.
    pub(super) fn restore_holds(&mut self) {
        for key in self.groups.keys().cloned().collect::<Vec<_>>() {
            let Some(group) = self.groups.get_mut(&key) else { continue };
            let live = || group.pods.values().filter(|pod| pod.is_live());
            let priority = live().map(|pod| pod.priority).max().unwrap_or_default();
            let entries = live()
                .filter_map(|pod| serde_json::from_str::<Record>(pod.marks.hold.as_ref()?).ok())
                .find(|record| record.version == VERSION)
                .map(|record| record.claims);

            let assembly = &mut group.assembly;
            if !assembly.started.is_empty() {
                // What isn't in the record started, and may have finished, before our time.
                assembly.inherited = Some(entries.iter().flatten().map(|it| it.replica).collect());
            }
            for entry in entries.into_iter().flatten() {
                let id = GangId { group: key.clone(), replica: entry.replica, part: entry.part };
                self.restore(&id, entry, priority);
            }
        }
    }

    fn restore(&mut self, id: &GangId, entry: Entry, priority: i32) -> Option<()> {
        let awaited = self.groups.get(&id.group)?.assembly.awaits(id);
        let gang = self.gangs.get(id);
        gang.map_or(awaited, |gang| gang.claim.is_none() && gang.waiting().next().is_some())
            .then_some(())?;

        let shape = Shape::new(entry.accelerator, entry.topology, entry.chips_per_host)?;
        let site = Site::find(&self.inventory, shape, entry.slice, entry.partitions);
        let tenants = site.hosts.iter().flat_map(|host| self.tenants(host));
        let victims: BTreeSet<GangId> = tenants.map(Option::<&_>::cloned).collect::<Option<_>>()?;
        let may_go = |victim| self.policy.preemption && self.may_displace(victim, priority);
        victims.iter().all(may_go).then_some(())?;

        let unformed = site.slice_name().is_some_and(|name| self.is_yet_to_form(name));
        // They may have been passed already, until kube-scheduler asks about them again.
        let passed = self.gangs.get(id).filter(|_| victims.is_empty() && !unformed);
        let passed: Vec<_> =
            passed.into_iter().flat_map(|it| self.provisioning(it)).cloned().collect();
        let shown = !passed.is_empty();
        self.seize(
            id,
            Claim { unformed, shown, recorded: true, ..Claim::new(site, self.now) },
            &victims,
        );
        for pod in passed {
            self.member(&pod.uid).sent = Some(Landing::new(self.now, true));
        }
        Some(())
    }
}

fn entry(id: &GangId, site: &Site) -> Entry {
    Entry {
        replica: id.replica,
        part: id.part,
        accelerator: site.shape.accelerator.clone(),
        topology: site.shape.topology,
        chips_per_host: site.shape.chips_per_host,
        slice: site.id.clone(),
        partitions: site.partitions.clone(),
    }
}
