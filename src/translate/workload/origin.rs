//! Recognises the pods that belong together, by the labels that their controllers put on them.

use std::str::FromStr;

use crate::{
    model::{Demand, Name, Origin, Recreation, Replica, Split, Worker, names::ours},
    translate::wire::{Metadata, Pod, PodSpec},
};

const JOB_INDEX: &str = "batch.kubernetes.io/job-completion-index";
const ALONE: &str = "pod:";

/// What one kind of controller says about a pod.
struct Group {
    key: String,
    workload: String,
    split: Split,
    size: Option<usize>,
    replica: Option<Replica>,
}

pub(super) fn read(pod: &Pod, uid: &Name, demand: &Demand) -> Origin {
    let (pod, spec) = (&pod.metadata, &pod.spec);
    // The leader and the workers of a LeaderWorkerSet have different owners, so labels come first.
    let recognised = by_hand(pod)
        .or_else(|| leader_worker_set(pod))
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
                    (format!("{ALONE}{uid}"), Split::Never, Some(1));
            }
        }
    }
    let shape = &demand.shape;
    let topology = shape.topology.map(String::from).unwrap_or_default();
    let accelerator = shape.accelerator.as_deref().unwrap_or_default();
    let chips = shape.chips_per_host.unwrap_or_default();
    Origin {
        group: format!("{} {} {accelerator} {topology} {chips}", group.key, pod.namespace).into(),
        workload: group.workload.into(),
        owner: pod.controller().map(|owner| owner.uid.as_str().into()),
        recreation,
        failures: number(pod, "batch.kubernetes.io/job-index-failure-count").unwrap_or(0),
        split: group.split,
        size: group.size,
        replica: group.replica,
    }
}

/// Whether a pod is a group by itself.
pub(super) fn stands_alone(worker: &Worker) -> bool {
    worker.origin.group.starts_with(ALONE)
}

impl Group {
    fn new(key: String, workload: String, pod: &Metadata) -> Self {
        let ordinal = || number(pod, "apps.kubernetes.io/pod-index");
        let split = match (number(pod, JOB_INDEX), ordinal()) {
            (Some(index), _) => Split::ByIndex { index, first: Some(0) },
            (None, Some(index)) => Split::ByIndex { index, first: None },
            (None, None) => Split::ByFilling,
        };
        Self { key, workload, split, size: None, replica: None }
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

fn leader_worker_set(pod: &Metadata) -> Option<Group> {
    let field = |name| text(pod, &format!("leaderworkerset.sigs.k8s.io/{name}"));
    let name = field("name");
    let by_index = || {
        Some(format!(
            "{}/{}/{}",
            name?,
            field("group-index")?,
            field("subgroup-index").unwrap_or_default()
        ))
    };
    let key = field("subgroup-key")
        .or_else(|| field("group-key"))
        .map(str::to_owned)
        .or_else(by_index)?;
    // Only the workers are told whether their leader has chips.
    let has_cpu_leader =
        field("worker-index") != Some("0") && field("leader-requests-tpus") != Some("true");
    let whole =
        || Some(field("size")?.parse::<usize>().ok()?.saturating_sub(usize::from(has_cpu_leader)));
    Some(Group {
        workload: format!("leaderworkerset/{}", name.unwrap_or(&key)),
        key: format!("lws:{key}"),
        split: Split::Never,
        size: field("subgroup-size").and_then(|size| size.parse().ok()).or_else(whole),
        replica: None,
    })
}

fn ray(pod: &Metadata) -> Option<Group> {
    let cluster = pod.labels.get("ray.io/cluster")?;
    let group = pod.labels.get("ray.io/group").unwrap_or_default();
    let replica =
        pod.labels.get("ray.io/worker-group-replica-name").or(pod.labels.get("replicaIndex"));
    Some(Group {
        key: format!("ray:{cluster}/{group}/{}", replica.unwrap_or_default()),
        workload: format!("raycluster/{cluster}"),
        split: if replica.is_some() { Split::Never } else { Split::ByFilling },
        size: None,
        replica: None,
    })
}

fn job_set(pod: &Metadata, demand: &Demand) -> Option<Group> {
    let field = |name| text(pod, &format!("jobset.sigs.k8s.io/{name}"));
    let name = field("jobset-name")?;
    let index = field("job-index")?.parse().ok()?;
    let [set, job, attempt] = ["jobset-uid", "replicatedjob-name", "restart-attempt"]
        .map(|name| field(name).unwrap_or_default());
    let mut group =
        Group::new(format!("jobset:{name}/{set}/{job}/{attempt}"), format!("jobset/{name}"), pod);

    let count = field("replicatedjob-replicas").and_then(|count| count.parse().ok()).unwrap_or(1);
    let chosen = pod.annotations.get(ours::ALL_OR_NOTHING).and_then(|choice| choice.parse().ok());
    let together = chosen.or(demand.shape.hosts().map(|hosts| hosts > 1));
    if count > 1 && index < count && together != Some(false) {
        group.replica = Some(Replica { index, count, together });
    } else {
        group.key = format!("{}/{index}", group.key);
    }
    Some(group)
}

fn pod_group(pod: &Metadata, spec: &PodSpec) -> Option<Group> {
    let native = spec.scheduling_group.as_ref().and_then(|group| group.pod_group_name.as_deref());
    let name = native.or(pod.labels.get("kueue.x-k8s.io/pod-group-name"))?;
    let size = number(pod, "kueue.x-k8s.io/pod-group-total-count");
    Some(Group { size, ..Group::new(format!("podgroup:{name}"), format!("podgroup/{name}"), pod) })
}

fn by_owner(pod: &Metadata) -> Option<Group> {
    if let Some(owner) = pod.controller() {
        let workload = format!("{}/{}", owner.kind.to_lowercase(), owner.name);
        return Some(Group::new(format!("owner:{}", owner.uid), workload, pod));
    }
    // An orphaned pod keeps its Job's labels.
    let uid = pod.labels.get("batch.kubernetes.io/controller-uid")?;
    let name = pod.labels.get("batch.kubernetes.io/job-name").unwrap_or(uid);
    Some(Group::new(format!("owner:{uid}"), format!("job/{name}"), pod))
}
