//! Recognises the pods that belong together, by the labels that their controllers put on them.

use std::{num::NonZeroU32, str::FromStr};

use crate::{
    model::{Demand, Name, Origin, Recreation, Replica, Split, WorkloadKey, names::ours},
    translate::wire::{Metadata, Pod, PodSpec},
};

const JOB_INDEX: &str = "batch.kubernetes.io/job-completion-index";
const KUEUE_GROUP: &str = "kueue.x-k8s.io/pod-group-name";
const EXCLUSIVE_TOPOLOGY: &str = "alpha.jobset.sigs.k8s.io/exclusive-topology";

/// What one kind of controller says about a pod.
struct Group {
    key: String,
    workload: String,
    split: Split,
    size: Option<usize>,
    replica: Option<Replica>,
    workload_key: Option<WorkloadKey>,
    replicated_job: Option<Name>,
    attempt: u32,
    follows_owner: bool,
}

/// How the replicas of a JobSet's replicated job start.
pub(in crate::translate) struct Start {
    /// The fewest that it starts with.
    pub(in crate::translate) count: u32,
    pub(in crate::translate) together: Option<bool>,
}

impl Start {
    pub(in crate::translate) fn of(pod: &Metadata, demand: &Demand, replicas: u32) -> Self {
        let fewest = Self::fewest(pod);
        Self {
            count: fewest.map_or(replicas, |fewest| replicas.min(fewest)),
            // To ask for a least number is to ask that they start together, even on single hosts.
            together: all_or_nothing(pod).or(fewest.map(|_| true)).or(is_multi_host(demand)),
        }
    }

    /// What `min-slices` says.
    pub(in crate::translate) fn fewest(pod: &Metadata) -> Option<u32> {
        pod.annotations.get(ours::MIN_SLICES)?.parse().ok().map(NonZeroU32::get)
    }
}

fn all_or_nothing(pod: &Metadata) -> Option<bool> {
    pod.annotations.get(ours::ALL_OR_NOTHING)?.parse().ok()
}

fn is_multi_host(demand: &Demand) -> Option<bool> {
    demand.shape.hosts().map(|hosts| hosts > 1)
}

/// What pods and Kueue know an object by.
pub(in crate::translate) fn scoped_key(namespace: &str, uid: &str) -> Name {
    format!("{namespace}/{uid}").into()
}

pub(in crate::translate) fn leader_worker_set_key(namespace: &str, name: &str) -> Name {
    format!("{namespace}/lws/{name}").into()
}

/// The unit of a Job or a JobSet.
fn only_workload(pod: &Metadata, uid: &str) -> WorkloadKey {
    WorkloadKey { workload: scoped_key(&pod.namespace, uid), index: 0 }
}

pub(super) fn read(pod: &Pod, uid: &Name, demand: &Demand) -> Origin {
    let (pod, spec) = (&pod.metadata, &pod.spec);
    // The leader and the workers of a LeaderWorkerSet have different owners, so labels come first.
    let recognised = by_hand(pod)
        .or_else(|| leader_worker_set(pod, demand))
        .or_else(|| ray(pod))
        .or_else(|| job_set(pod, demand))
        .or_else(|| pod_group(pod, spec))
        .or_else(|| by_owner(pod));
    let mut group = recognised
        .unwrap_or_else(|| Group::new("bare".to_owned(), format!("pod/{}", pod.name), pod));
    let recreation = match pod.controller().map(|owner| owner.kind.as_str()) {
        Some("Job") => Recreation::WithRetries,
        Some("ReplicaSet" | "StatefulSet" | "RayCluster") => Recreation::Always,
        _ => Recreation::Never,
    };

    // A pod that fills a slice needs no siblings, which keeps a fleet of them cheap to follow.
    if demand.shape.hosts() == Some(1) && group.replica.is_none() {
        let retries_share_a_limit =
            demand.max_run.is_some() && recreation == Recreation::WithRetries;
        match group.split {
            Split::ByIndex { index, .. } if retries_share_a_limit => {
                group.key = format!("{}#{index}", group.key);
                (group.split, group.size) = (Split::Never, Some(1));
            }
            _ if retries_share_a_limit => {}
            _ => {
                (group.key, group.split, group.size) =
                    (format!("{}{uid}", Origin::ALONE), Split::Never, Some(1));
            }
        }
    }
    let shape = &demand.shape;
    let topology = shape.topology.map(String::from).unwrap_or_default();
    let accelerator = shape.accelerator.as_deref().unwrap_or_default();
    // The size of a claimant's hosts is worked out later, and must not move it to another group.
    let chips = shape.chips_per_host.filter(|_| !demand.devices.claims_chips()).unwrap_or_default();
    Origin {
        group: format!("{} {} {accelerator} {topology} {chips}", group.key, pod.namespace).into(),
        workload: group.workload.into(),
        owner: pod.controller().map(|owner| owner.uid.as_str().into()),
        recreation,
        failures: number(pod, "batch.kubernetes.io/job-index-failure-count").unwrap_or(0),
        split: group.split,
        size: group.size,
        replica: group.replica,
        task: number(pod, JOB_INDEX),
        follows_owner: group.follows_owner,
        is_exclusive: pod.annotations.get(EXCLUSIVE_TOPOLOGY).is_some(),
        workload_key: group.workload_key,
        replicated_job: group.replicated_job,
        attempt: group.attempt,
    }
}

impl Group {
    fn new(key: String, workload: String, pod: &Metadata) -> Self {
        let ordinal = || number(pod, "apps.kubernetes.io/pod-index");
        let split = match (number(pod, JOB_INDEX), ordinal()) {
            (Some(index), _) => Split::ByIndex { index, first: Some(0) },
            (None, Some(index)) => Split::ByIndex { index, first: None },
            (None, None) => Split::ByFilling,
        };
        Self {
            key,
            workload,
            split,
            size: None,
            replica: None,
            workload_key: None,
            replicated_job: None,
            attempt: 0,
            follows_owner: false,
        }
    }
}

/// Controllers put some facts in labels, some in annotations and some in both.
fn text<'a>(pod: &'a Metadata, key: &str) -> Option<&'a str> {
    pod.labels.get(key).or_else(|| pod.annotations.get(key))
}

fn number<T: FromStr>(pod: &Metadata, key: &str) -> Option<T> {
    text(pod, key)?.parse().ok()
}

fn by_hand(pod: &Metadata) -> Option<Group> {
    let name = pod.labels.get(ours::GANG)?;
    Some(Group::new(format!("gang:{name}"), format!("gang/{name}"), pod))
}

fn leader_worker_set(pod: &Metadata, demand: &Demand) -> Option<Group> {
    let field = |name| text(pod, &format!("leaderworkerset.sigs.k8s.io/{name}"));
    let name = field("name");
    let replica = subgroup(pod, demand);
    // Subgroups that start together are the replicas of one group.
    let of_subgroup = |name| field(name).filter(|_| replica.is_none());
    let by_index = || {
        let subgroup = of_subgroup("subgroup-index").unwrap_or_default();
        Some(format!("{}/{}/{subgroup}", name?, field("group-index")?))
    };
    let key = of_subgroup("subgroup-key")
        .or_else(|| field("group-key"))
        .map(str::to_owned)
        .or_else(by_index)?;
    // Only the workers are told whether their leader has chips.
    let has_cpu_leader =
        field("worker-index") != Some("0") && field("leader-requests-tpus") != Some("true");
    let whole =
        || Some(field("size")?.parse::<usize>().ok()?.saturating_sub(usize::from(has_cpu_leader)));
    let workload_key = || {
        let index = field("group-index")?.parse().ok()?;
        Some(WorkloadKey { workload: leader_worker_set_key(&pod.namespace, name?), index })
    };
    Some(Group {
        workload: format!("leaderworkerset/{}", name.unwrap_or(&key)),
        key: format!("lws:{key}"),
        split: Split::Never,
        size: field("subgroup-size").and_then(|size| size.parse().ok()).or_else(whole),
        replica,
        workload_key: workload_key(),
        replicated_job: None,
        attempt: 0,
        follows_owner: true,
    })
}

/// A pod's place among multi-host subgroups that start together.
fn subgroup(pod: &Metadata, demand: &Demand) -> Option<Replica> {
    let field = |name| number::<u32>(pod, &format!("leaderworkerset.sigs.k8s.io/{name}"));
    let pods =
        field("subgroup-size").filter(|&pods| pods > 1 && demand.shape.hosts() != Some(1))?;
    // A leader that is left over makes no subgroup of its own.
    let (index, count) = (field("subgroup-index")?, field("size")? / pods);
    let together = all_or_nothing(pod).or(is_multi_host(demand));
    (count > 1 && index < count && together != Some(false)).then_some(Replica {
        index,
        count,
        together,
    })
}

fn ray(pod: &Metadata) -> Option<Group> {
    let cluster = pod.labels.get("ray.io/cluster")?;
    let group = pod.labels.get("ray.io/group").unwrap_or_default();
    let replica =
        pod.labels.get("ray.io/worker-group-replica-name").or(pod.labels.get("replicaIndex"));
    let key = format!("ray:{cluster}/{group}/{}", replica.unwrap_or_default());
    let split = if replica.is_some() { Split::Never } else { Split::ByFilling };
    Some(Group { split, ..Group::new(key, format!("raycluster/{cluster}"), pod) })
}

fn job_set(pod: &Metadata, demand: &Demand) -> Option<Group> {
    let field = |name| text(pod, &format!("jobset.sigs.k8s.io/{name}"));
    let name = field("jobset-name")?;
    let index = field("job-index")?.parse().ok()?;
    let [set, job, attempt] = ["jobset-uid", "replicatedjob-name", "restart-attempt"]
        .map(|name| field(name).unwrap_or_default());
    let mut group =
        Group::new(format!("jobset:{name}/{set}/{job}/{attempt}"), format!("jobset/{name}"), pod);

    group.workload_key = field("jobset-uid").map(|uid| only_workload(pod, uid));
    group.replicated_job = field("replicatedjob-name").map(Into::into);
    group.follows_owner = true;
    group.attempt = attempt.parse().unwrap_or(0);

    let replicas = field("replicatedjob-replicas").and_then(|text| text.parse().ok()).unwrap_or(1);
    let Start { count, together } = Start::of(pod, demand, replicas);
    if replicas > 1 && index < replicas && together != Some(false) {
        group.replica = Some(Replica { index, count, together });
    } else {
        group.key = format!("{}/{index}", group.key);
    }
    Some(group)
}

fn pod_group(pod: &Metadata, spec: &PodSpec) -> Option<Group> {
    let native = spec.scheduling_group.as_ref().and_then(|group| group.pod_group_name.as_deref());
    let name = native.or(pod.annotations.get(KUEUE_GROUP)).or(pod.labels.get(KUEUE_GROUP))?;
    let size = number(pod, "kueue.x-k8s.io/pod-group-total-count");
    Some(Group { size, ..Group::new(format!("podgroup:{name}"), format!("podgroup/{name}"), pod) })
}

fn by_owner(pod: &Metadata) -> Option<Group> {
    if let Some(owner) = pod.controller() {
        let workload = format!("{}/{}", owner.kind.to_lowercase(), owner.name);
        let workload_key = (owner.kind == "Job").then(|| only_workload(pod, &owner.uid));
        return Some(Group {
            workload_key,
            follows_owner: true,
            ..Group::new(format!("owner:{}", owner.uid), workload, pod)
        });
    }
    // An orphaned pod keeps its Job's labels.
    let uid = pod.labels.get("batch.kubernetes.io/controller-uid")?;
    let name = pod.labels.get("batch.kubernetes.io/job-name").unwrap_or(uid);
    Some(Group::new(format!("owner:{uid}"), format!("job/{name}"), pod))
}
