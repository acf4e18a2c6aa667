//! Presents the model's objects as the API server would, and reads them through the real index.

use serde_json::{Value, from_value, json};
use slicekeeper::{
    model::{
        Change,
        names::{MANAGED_BY, gke, ours},
    },
    translate::{
        index::{Indexed, TpuReservation},
        queue,
        wire::{self, Amount, Condition, Metadata, ResourceList},
    },
};

use crate::{
    autoscaler::{Answer, Request},
    cluster::{Cluster, Object, Phase, Pod, Slice, time},
    fillers::{Filler, Resource},
    fleet::DYNAMIC,
    scenario::{Job, Kind, Mode, Second},
    themes::Queue,
    workloads::Workload,
};

pub(crate) fn node_name(host: usize) -> String {
    format!("n{host:02}")
}

pub(crate) fn node_number(name: &str) -> usize {
    name[1..].parse().expect("a node's name")
}

pub(crate) fn job_name(job: usize) -> String {
    format!("job{job}")
}

pub(crate) fn job_number(name: &str) -> usize {
    name.trim_start_matches("job").parse().expect("a job's name")
}

/// A Job's UID is its name, and a JobSet's has to differ.
pub(crate) fn workload_uid(cluster: &Cluster, job: usize) -> String {
    if cluster.jobs[job].kind == Kind::JobSet { format!("set{job}") } else { job_name(job) }
}

/// A partition's id is its first host and its size.
pub(crate) fn partition_id(host: usize, size: usize) -> String {
    format!("{:02}+{size}", host - host % size)
}

/// The change that the watch of an object reports now.
pub(crate) fn change(cluster: &Cluster, object: &Object) -> Change {
    let is_active = |job| cluster.active.contains_key(job);
    match object {
        Object::Node(host) => wire::Node::change(
            node_name(*host).into(),
            cluster.fleet.hosts[*host].registered.map(|at| node(cluster, *host, at)),
        ),
        Object::Request(job, name) => {
            let namespace = cluster.jobs[*job].namespace;
            let found = cluster.requests.get(name).map(|found| request(namespace, name, found));
            wire::ProvisioningRequest::change(format!("{namespace}/{name}").into(), found)
        }
        Object::Pod(uid) => wire::Pod::change(
            uid.to_string().into(),
            cluster.pods.contains_key(uid).then(|| pod(cluster, *uid)),
        ),
        Object::Job(job) => wire::Workload::change(
            job_name(*job).into(),
            is_active(job).then(|| owner(cluster, *job)),
        ),
        Object::JobSet(job) => {
            wire::JobSet::change(format!("set{job}").into(), job_set(cluster, *job))
        }
        Object::Slice(name) => wire::Slice::change(
            name.as_str().into(),
            cluster.slices.get(name).map(|found| slice(name, found)),
        ),
        Object::Budget(job) => {
            wire::Budget::change(format!("budget{job}").into(), budget(cluster, *job))
        }
        Object::Filler(uid) => wire::Pod::change(
            uid.to_string().into(),
            cluster.fillers.get(uid).map(|found| filler(*uid, found)),
        ),
        Object::VolumeClaim(job) => wire::PersistentVolumeClaim::change(
            format!("{}/data{job}", cluster.jobs[*job].namespace).into(),
            volume_claim(cluster, *job),
        ),
    }
}

fn amount(text: &str) -> Amount {
    Amount(text.to_owned())
}

/// Four chips, and this much CPU and memory.
fn resources(cpu: &str, memory: &str) -> ResourceList {
    let [tpu, cpu, memory] = ["4", cpu, memory].map(|text| Some(amount(text)));
    ResourceList { tpu, cpu, memory, ..Default::default() }
}

fn asking_for(limits: ResourceList) -> wire::PodSpec {
    let mut container = wire::Container::default();
    container.resources.limits = limits;
    wire::PodSpec { containers: vec![container], ..Default::default() }
}

/// A worker and a filler each take over half of a host.
fn four_chips() -> wire::PodSpec {
    asking_for(resources("60", "60Gi"))
}

fn filler(uid: usize, filler: &Filler) -> wire::Pod {
    let limits = match filler.fills {
        Resource::Cpu => resources("60", "1Gi"),
        Resource::Memory => resources("1", "60Gi"),
    };
    wire::Pod {
        metadata: Metadata {
            name: format!("filler-{uid}"),
            namespace: "other".to_owned(),
            uid: uid.to_string(),
            ..Default::default()
        },
        spec: wire::PodSpec {
            node_name: Some(node_name(filler.host)),
            priority: Some(filler.priority),
            ..asking_for(ResourceList { tpu: None, ..limits })
        },
        status: wire::PodStatus { phase: "Running".to_owned(), ..Default::default() },
    }
}

fn volume_claim(cluster: &Cluster, job: usize) -> Option<wire::PersistentVolumeClaim> {
    cluster.jobs[job].provisioning.filter(|_| cluster.active.contains_key(&job))?;
    let mut claim = wire::PersistentVolumeClaim::default();
    claim.spec.volume_name = (!cluster.awaits_volume(job)).then(|| format!("volume{job}"));
    Some(claim)
}

fn condition(kind: &str, holds: bool, reason: &str) -> Condition {
    let status = if holds { "True" } else { "False" }.to_owned();
    Condition { kind: kind.to_owned(), status, reason: reason.to_owned(), since: None }
}

fn node(cluster: &Cluster, number: usize, registered: Second) -> wire::Node {
    let host = &cluster.fleet.hosts[number];
    let mut labels = vec![(gke::NODE_POOL.to_owned(), format!("pool{:02}", host.pool))];
    let mut label = |key: &str, value: &str| labels.push((key.to_owned(), value.to_owned()));
    if let Some(shape) = host.wired {
        label(gke::ACCELERATOR, shape.accelerator);
        label(gke::TOPOLOGY, shape.topology);
        if shape.hosts == 4 {
            label("cloud.google.com/gke-tpu-slice-2x4-id", &((number - host.pool) / 2).to_string());
        }
    } else {
        label(gke::ACCELERATOR, "tpu7x");
        label(gke::TOPOLOGY_MODE, "PROVISION_ONLY");
        label(gke::RESERVATION, "r");
        label(gke::BLOCK, &host.block.to_string());
        for shape in &DYNAMIC[..5] {
            let stem = format!("cloud.google.com/gke-tpu-partition-{}", shape.topology);
            label(&format!("{stem}-id"), &partition_id(number, shape.hosts));
            label(&format!("{stem}-state"), "HEALTHY");
        }
        if let Some((name, shape)) = &host.slice {
            label(gke::SLICE, name);
            label(gke::TOPOLOGY, shape.topology);
        }
    }
    let kept_for = host.kept_for.as_deref().map(|record| (ours::KEPT_FOR, record));
    let capacity = resources("100", "100Gi");
    wire::Node {
        metadata: Metadata {
            name: node_name(number),
            labels: labels.into_iter().collect(),
            creation_timestamp: Some(time(registered.max(-1_000))),
            annotations: kept_for
                .into_iter()
                .chain(host.is_protected.then_some((ours::PROTECTS, "true")))
                .chain([(gke::CREATED_BY_MIG, "mig")])
                .collect(),
            ..Default::default()
        },
        spec: wire::NodeSpec::default(),
        status: wire::NodeStatus {
            capacity: capacity.clone(),
            allocatable: capacity,
            conditions: vec![condition("Ready", host.ready, "")],
        },
    }
}

pub(crate) fn pod(cluster: &Cluster, uid: usize) -> wire::Pod {
    let pod = &cluster.pods[&uid];
    let job = &cluster.jobs[pod.gang.0];
    let selected = job.shape.pool().topology;
    let volume = job.provisioning.map(|_| wire::Volume {
        persistent_volume_claim: Some(wire::ClaimReference {
            claim_name: format!("data{}", pod.gang.0),
        }),
        ..Default::default()
    });
    let scheduled = match pod.bound {
        Some((_, since)) => {
            Some(Condition { since: Some(time(since)), ..condition("PodScheduled", true, "") })
        }
        None => pod.unschedulable.then(|| condition("PodScheduled", false, "Unschedulable")),
    };
    wire::Pod {
        metadata: pod_metadata(cluster, uid, pod),
        spec: wire::PodSpec {
            node_name: pod.bound.map(|(host, _)| node_name(host)),
            node_selector: [(gke::ACCELERATOR, job.shape.accelerator), (gke::TOPOLOGY, selected)]
                .into_iter()
                .collect(),
            scheduler_name: (cluster.mode == Mode::Extender).then(|| ours::NAME.to_owned()),
            scheduling_gates: pod.gated.then(|| vec![wire::Named { name: ours::GATE.to_owned() }]),
            priority: Some(job.priority),
            termination_grace_period_seconds: Some(job.grace),
            preemption_policy: (!job.preempts).then(|| "Never".to_owned()),
            active_deadline_seconds: pod.active_deadline.map(i64::unsigned_abs),
            volumes: volume.into_iter().collect(),
            ..four_chips()
        },
        status: wire::PodStatus {
            phase: match pod.phase {
                Phase::Pending => "Pending",
                Phase::Running => "Running",
                Phase::Succeeded => "Succeeded",
                Phase::Failed => "Failed",
            }
            .to_owned(),
            conditions: scheduled.into_iter().collect(),
            ..Default::default()
        },
    }
}

fn pod_metadata(cluster: &Cluster, uid: usize, pod: &Pod) -> Metadata {
    const INDEX: &str = "batch.kubernetes.io/job-completion-index";
    let (number, gang) = pod.gang;
    let job = &cluster.jobs[number];
    let name = job_name(number);
    let mut labels = vec![("job", name.clone())];
    match job.kind {
        Kind::Plain => {}
        Kind::Indexed => labels.push((INDEX, (gang * job.shape.hosts + pod.rank).to_string())),
        Kind::JobSet => labels.extend([
            (INDEX, pod.rank.to_string()),
            ("jobset.sigs.k8s.io/jobset-name", name.clone()),
            ("jobset.sigs.k8s.io/jobset-uid", workload_uid(cluster, number)),
            ("jobset.sigs.k8s.io/replicatedjob-name", "workers".to_owned()),
            ("jobset.sigs.k8s.io/restart-attempt", pod.attempt.to_string()),
            ("jobset.sigs.k8s.io/job-index", gang.to_string()),
            ("jobset.sigs.k8s.io/replicatedjob-replicas", job.gangs.to_string()),
        ]),
    }
    let limits = [(ours::MAX_RUN, job.max_run), (ours::MAX_WAIT, job.max_wait)];
    let limits = limits.into_iter().filter_map(|(key, limit)| Some((key, format!("{}s", limit?))));
    let sub_slice =
        job.shape.sub_slice.then(|| (gke::SLICE_TOPOLOGY, job.shape.topology.to_owned()));
    Metadata {
        name: format!("{name}-{gang}-{}-{uid}", pod.rank),
        namespace: job.namespace.to_owned(),
        uid: uid.to_string(),
        creation_timestamp: Some(time(pod.created)),
        deletion_timestamp: pod.gone_by.map(time),
        labels: labels.into_iter().collect(),
        annotations: pod.annotations.clone().into_iter().chain(limits).chain(sub_slice).collect(),
        owner_references: vec![wire::OwnerReference {
            kind: "Job".to_owned(),
            name: name.clone(),
            uid: name,
            controller: true,
        }],
        ..Default::default()
    }
}

/// One Job stands for all of a JobSet's, which are alike.
fn owner(cluster: &Cluster, number: usize) -> wire::Workload {
    let job = &cluster.jobs[number];
    let mut object = json!({
        "metadata": {"name": job_name(number), "namespace": job.namespace, "uid": job_name(number)},
        "spec": job_spec(job),
    });
    if let Some(workload) = cluster.workloads.get(&number) {
        let is_stopped = if workload.is_stopped { "True" } else { "False" };
        object["status"] = json!({
            "startTime": wire::format_time(time(workload.started)),
            "conditions": [{"type": "Suspended", "status": is_stopped}],
        });
        if job.kind == Kind::JobSet {
            let (name, uid) = (job_name(number), workload_uid(cluster, number));
            object["metadata"]["ownerReferences"] =
                json!([{"kind": "JobSet", "name": name, "uid": uid, "controller": true}]);
        } else {
            show_suspension(&mut object, workload);
        }
    } else {
        object["spec"]["managedBy"] = json!("example.com/another-controller");
    }
    from_value(object).expect("a Job")
}

fn job_set(cluster: &Cluster, number: usize) -> Option<wire::JobSet> {
    let job = &cluster.jobs[number];
    let workload = cluster.workloads.get(&number).filter(|_| job.kind == Kind::JobSet)?;
    let uid = workload_uid(cluster, number);
    let workers =
        json!({"name": "workers", "replicas": job.gangs, "template": {"spec": job_spec(job)}});
    let mut object = json!({
        "metadata": {"name": job_name(number), "namespace": job.namespace, "uid": uid},
        "spec": {"replicatedJobs": [workers]},
        "status": {"restarts": workload.attempt},
    });
    show_suspension(&mut object, workload);
    Some(from_value(object).expect("a JobSet"))
}

fn job_spec(job: &Job) -> Value {
    json!({
        "parallelism": job.shape.hosts * if job.kind == Kind::JobSet { 1 } else { job.gangs },
        "backoffLimit": 1_000,
        "template": {"spec": {"containers": [{"resources": {"limits": {"google.com/tpu": "4"}}}]}},
    })
}

fn show_suspension(object: &mut Value, workload: &Workload) {
    object["metadata"]["resourceVersion"] = json!(workload.version.to_string());
    object["spec"]["suspend"] = json!(workload.suspension.is_some());
    object["metadata"]["annotations"] =
        json!({ours::WAS_REQUEUED: workload.was_requeued.to_string()});
    if let Some(mark) = &workload.mark {
        object["metadata"]["annotations"][ours::REQUEUED] = json!(mark);
    }
}

fn slice(name: &str, slice: &Slice) -> wire::Slice {
    let ours = slice.formed_for.iter();
    wire::Slice {
        metadata: Metadata {
            name: name.to_owned(),
            uid: slice.uid.to_string(),
            creation_timestamp: Some(time(slice.created)),
            deletion_timestamp: slice.deleting.then(|| time(slice.created)),
            labels: ours.clone().map(|_| (ours::MANAGED, "true")).collect(),
            annotations: ours.map(|gang| (ours::FORMED_FOR, gang.as_str())).collect(),
            ..Default::default()
        },
        spec: wire::SliceSpec {
            accelerator: "tpu7x".to_owned(),
            topology: slice.shape.topology.to_owned(),
            partition_ids: slice.partitions.clone(),
        },
        status: wire::Conditions {
            conditions: vec![condition("Ready", slice.reason == "ACTIVE", slice.reason)],
        },
    }
}

fn request(namespace: &str, name: &str, request: &Request) -> wire::ProvisioningRequest {
    let answer = request.answer.map(|answer| match answer {
        Answer::Provisioned(at) => {
            Condition { since: Some(time(at)), ..condition("Provisioned", true, "") }
        }
        Answer::Expired => condition("BookingExpired", true, "Expired"),
        Answer::Failed => condition("Failed", true, "Failed"),
    });
    let conditions = answer.map(|condition| wire::Answer { condition, message: String::new() });
    wire::ProvisioningRequest {
        metadata: Metadata {
            name: name.to_owned(),
            namespace: namespace.to_owned(),
            uid: request.uid.to_string(),
            creation_timestamp: Some(time(request.created)),
            labels: [(MANAGED_BY, ours::NAME)].into_iter().collect(),
            ..Default::default()
        },
        status: wire::Answers { conditions: conditions.into_iter().collect() },
        ..Default::default()
    }
}

fn budget(cluster: &Cluster, job: usize) -> Option<wire::Budget> {
    let allowed = (*cluster.active.get(&job)?)?;
    let budget = json!({
        "metadata": {"namespace": cluster.jobs[job].namespace},
        "spec": {"selector": {"matchLabels": {"job": job_name(job)}}},
        "status": {"disruptionsAllowed": allowed},
    });
    Some(from_value(budget).expect("a budget"))
}

pub(crate) fn reservation(cluster: &Cluster) -> Option<Change> {
    let reservation = cluster.reservation.as_ref()?;
    let [start, end] = [reservation.start, reservation.end].map(|at| wire::format_time(time(at)));
    let object = json!({
        "metadata": {"name": "booked"},
        "spec": {
            "accelerator": reservation.shape.accelerator, "topology": reservation.shape.topology,
            "count": reservation.count, "namespaces": [reservation.namespace], "start": start, "end": end,
            "lend": reservation.lends,
        },
    });
    Some(
        serde_json::from_str::<TpuReservation>(&object.to_string())
            .expect("a reservation")
            .applied(),
    )
}

pub(crate) fn queues(cluster: &Cluster) -> impl Iterator<Item = Change> {
    let accelerator = if cluster.fleet.is_dynamic { "tpu7x" } else { "tpu-v6e-slice" };
    cluster.queues.iter().map(move |Queue { name, guaranteed, limit, weight, min_run }| {
        let quota = json!({"accelerator": accelerator, "guaranteed": Queue::chips(*guaranteed), "limit": limit.map(Queue::chips)});
        let spec = json!({"namespaces": [name], "quotas": [quota], "weight": weight, "minRun": format!("{min_run}s")});
        let object = json!({"metadata": {"name": name}, "spec": spec}).to_string();
        serde_json::from_str::<queue::Watched>(&object).expect("a queue").applied()
    })
}
