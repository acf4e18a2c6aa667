//! A planner in a cluster that does at once what it is asked to.
//!
//! Pods are gated unless they name a scheduler. Then the test plays that scheduler.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Range,
    time::Duration,
};

use serde_json::{Value, json};
use slicekeeper::{
    admission::device_change,
    model::{
        Change, Name, QueueStatus, Time, Usage,
        names::{JOB_KEY, JOB_TRACKING, autoscaler, ours},
    },
    planner::{
        Action, HostNotice, Milestone, Notice, Planner, PodAction, Policy, Reason, WorkloadAction,
        WorkloadNotice,
        report::{Forecast, GangReport},
    },
    translate::{
        index::{self, Indexed},
        provisioning, queue, wire, workload,
    },
};

use super::at;
use crate::support::{
    Node, Object, Shape, Workload, queues, reservations,
    shape::{SLICE, TOPOLOGY, TPU},
    slices,
};

#[expect(clippy::struct_excessive_bools, reason = "independent switches")]
pub(super) struct Scene {
    pub(super) planner: Planner,
    pub(super) now: Time,
    /// The Ready reason that each new Slice gets.
    pub(super) outcome: &'static str,
    /// Every Slice that was asked for, oldest first.
    pub(super) formed: Vec<Formed>,
    /// As a disruption budget may.
    pub(super) refuses_evictions: bool,
    /// Whether a pod that is evicted or suspended stays, terminating, until the test ends it.
    pub(super) pods_linger: bool,
    /// Everything that the planner has asked for, oldest first.
    pub(super) asked: Vec<Action>,
    /// Whether its Jobs are workloads. Otherwise they name another controller, and are evicted.
    pub(super) has_job_controller: bool,
    /// As the API server does where we lack the right.
    pub(super) refuses_suspends: bool,
    /// The pods whose names start so are never updated, and the planner is told this answer, if any.
    pub(super) denial: Option<(&'static str, Option<&'static str>)>,
    pub(super) workload_notices: Vec<WorkloadNotice>,
    pub(super) host_notices: Vec<HostNotice>,
    /// Each template and its request, oldest first.
    pub(super) requests: Vec<[Value; 2]>,
    pub(super) requests_made: usize,
    pub(super) milestones: Vec<Milestone>,
    /// The status of each queue.
    pub(super) queue_statuses: BTreeMap<Name, QueueStatus>,
    policy: Policy,
    namespaces: Vec<Value>,
    nodes: Vec<Value>,
    pods: Vec<Value>,
    jobs: Vec<Value>,
    devices: Vec<Change>,
    slices: Vec<Value>,
    reservations: Vec<Value>,
    queues: BTreeMap<String, Value>,
    notices: Vec<Notice>,
    submissions: usize,
}

pub(super) struct Formed {
    pub(super) name: String,
    pub(super) partitions: Vec<String>,
    pub(super) at: Time,
}

impl Scene {
    pub(super) fn new(nodes: &[Node]) -> Self {
        Self::with_policy(nodes, Policy::default())
    }

    pub(super) fn with_policy(nodes: &[Node], policy: Policy) -> Self {
        let mut scene = Self {
            planner: Planner::default(),
            now: wire::parse_time(&at("00:00")).unwrap(),
            outcome: "ACTIVE",
            formed: Vec::new(),
            refuses_evictions: false,
            pods_linger: false,
            asked: Vec::new(),
            has_job_controller: false,
            refuses_suspends: false,
            denial: None,
            workload_notices: Vec::new(),
            host_notices: Vec::new(),
            requests: Vec::new(),
            requests_made: 0,
            policy,
            namespaces: Vec::new(),
            nodes: nodes.iter().map(|node| node.0.clone()).collect(),
            pods: Vec::new(),
            jobs: Vec::new(),
            devices: Vec::new(),
            slices: Vec::new(),
            reservations: Vec::new(),
            queues: BTreeMap::new(),
            milestones: Vec::new(),
            queue_statuses: BTreeMap::new(),
            notices: Vec::new(),
            submissions: 0,
        };
        scene.restart();
        scene
    }

    /// Replaces the planner with one that knows only what the cluster shows.
    pub(super) fn restart(&mut self) {
        let guarded = self.planner.guarded();
        self.planner = Planner::new(Policy { audits_caches: true, ..self.policy.clone() });
        self.planner.recall_guarded(guarded);
        self.list().into_iter().for_each(|change| self.planner.apply(change));
    }

    fn list(&self) -> Vec<Change> {
        [Change::SliceApi(true), Change::RequestApi(true), Change::DeviceApi(true)]
            .into_iter()
            .chain(self.nodes.iter().map(applied::<wire::Node>))
            .chain(self.pods.iter().map(applied::<wire::Pod>))
            .chain(self.namespaces.iter().map(applied::<wire::Namespace>))
            .chain(self.jobs.iter().map(applied::<wire::Workload>))
            .chain(self.devices.iter().cloned())
            .chain(self.slices.iter().map(applied::<wire::Slice>))
            .chain(self.requests.iter().map(|[_, it]| applied::<wire::ProvisioningRequest>(it)))
            .chain(self.reservations.iter().map(applied::<index::TpuReservation>))
            .chain(self.queues.values().map(applied::<queue::Watched>))
            .collect()
    }

    pub(super) fn forecast(&self) -> Forecast {
        Forecast::new(self.policy.clone(), self.list(), self.now)
    }

    /// What `explain` knows of the workload's first gang.
    pub(super) fn prospects(&self, workload: &Workload) -> GangReport {
        let (forecast, pod) = (self.forecast(), self.pods_of(workload).remove(0));
        let mut gangs = forecast.gangs();
        gangs.retain(|gang| gang.pods.iter().any(|it| *it.uid == *pod.uid()));
        forecast.add_prospects(&mut gangs, true);
        gangs.remove(0)
    }

    pub(super) fn set_queue(&mut self, name: &str, spec: &Value) {
        let queue = self.stored(queues::manifest(name, spec));
        self.planner.apply(applied::<queue::Watched>(&queue));
        self.queues.insert(name.to_owned(), queue);
        self.settle();
    }

    /// Replaces the planner with one that can't list the queues.
    pub(super) fn restart_without_queues(&mut self) {
        self.queues.clear();
        self.restart();
        self.planner.apply(Change::Blind("tpuqueues", true));
    }

    /// How many nodes have an annotation.
    pub(super) fn node_annotations(&self, key: &str) -> usize {
        self.nodes.iter().filter(|node| node["metadata"]["annotations"][key].is_string()).count()
    }

    pub(super) fn restart_with(&mut self, policy: Policy) {
        self.policy = policy;
        self.restart();
    }

    /// Creates a namespace, or replaces its labels.
    pub(super) fn label_namespace(&mut self, name: &str, labels: &Value) {
        let namespace = json!({ "metadata": { "name": name, "labels": labels } });
        self.planner.apply(applied::<wire::Namespace>(&namespace));
        self.namespaces.push(namespace);
    }

    /// Replaces the planner with one that can't list the reservations.
    pub(super) fn restart_without_reservations(&mut self) {
        let hidden = std::mem::take(&mut self.reservations);
        self.restart();
        self.planner.apply(Change::Blind("tpureservations", true));
        self.reservations = hidden;
    }

    /// Gives an object what the API server would.
    fn stored(&self, mut object: Value) -> Value {
        let uid = format!("{}-{}", object["metadata"]["name"].as_str().unwrap(), self.now.0);
        object["metadata"]["uid"] = uid.into();
        object["metadata"]["creationTimestamp"] = wire::format_time(self.now).into();
        object
    }

    pub(super) fn add_nodes(&mut self, nodes: &[Node]) {
        for Node(node) in nodes {
            self.planner.apply(applied::<wire::Node>(node));
            self.nodes.push(node.clone());
        }
    }

    /// Creates or replaces claims, their templates, device classes and ResourceSlices.
    pub(super) fn add_devices(&mut self, objects: &[Value]) {
        for object in objects {
            let change = device_change(object, "default")
                .unwrap_or_else(|| applied::<wire::ResourceSlice>(object));
            self.planner.apply(change.clone());
            self.devices.push(change);
        }
        self.settle();
    }

    pub(super) fn reserve(&mut self, name: &str, shape: Shape, spec: &Value) {
        let reservation = self.stored(reservations::manifest(name, shape, spec));
        self.planner.apply(applied::<index::TpuReservation>(&reservation));
        self.reservations.push(reservation);
        self.settle();
    }

    /// Creates the workload's pods. A Job that is submitted again gets retries.
    pub(super) fn submit(&mut self, workload: &Workload) {
        self.submit_pods(workload, 0..workload.size);
    }

    pub(super) fn submit_all(&mut self, workloads: &[Workload]) {
        for workload in workloads {
            self.submit(workload);
        }
    }

    pub(super) fn submit_pods(&mut self, workload: &Workload, indexes: Range<usize>) {
        self.add_pods(workload, indexes);
        self.settle();
    }

    /// Creates pods, and lets no time pass.
    pub(super) fn add_pods(&mut self, workload: &Workload, indexes: Range<usize>) {
        let gated = json!({ "schedulingGates": [{ "name": "slicekeeper.io/placement" }] });
        let mut workload = workload.clone().tolerating(TPU);
        if workload.pod(0)["spec"]["schedulerName"].is_null() {
            workload = workload.pod_spec(&gated);
        }
        let job = workload.manifest().map(|mut job| {
            job["metadata"]["uid"] = workload.name.clone().into();
            if !self.has_job_controller {
                job["spec"]["managedBy"] = "example.com/scene".into();
            } else if let Some(known) = self.job(&workload) {
                return known;
            }
            self.planner.apply(applied::<wire::Workload>(&job));
            self.jobs.push(job.clone());
            Object::from(job)
        });
        self.submissions += 1;
        for index in indexes {
            let mut pod = match &job {
                Some(job) => workload.pod_of_job(job, index),
                None => workload.pod(index),
            };
            if self.has_job_controller && job.as_ref().is_some_and(|job| job["kind"] == "Job") {
                pod["metadata"]["finalizers"] = json!([JOB_TRACKING]);
            }
            let name = format!("{}-{index}-{}", workload.name, self.submissions);
            pod["metadata"]["name"] = name.into();
            let pod = self.stored(pod);
            self.planner.apply(applied::<wire::Pod>(&pod));
            self.pods.push(pod);
        }
    }

    /// Offers hosts to the workload's nth pod, and returns those that pass.
    pub(super) fn offer(&mut self, workload: &Workload, nth: usize, hosts: &[&str]) -> Vec<String> {
        let pod = workload::worker(&read(&self.pods_of(workload)[nth])).unwrap();
        let verdict = self.planner.filter(&pod.into(), hosts, self.now);
        self.obey();
        verdict.passed.into_iter().map(|at| hosts[at].to_owned()).collect()
    }

    pub(super) fn bind(&mut self, workload: &Workload, nth: usize, host: &str) {
        let bound = json!({ "spec": { "nodeName": host }, "status": { "phase": "Running" } });
        self.patch_pod(self.pods_of(workload)[nth].uid(), &bound);
    }

    /// Shows the planner an object that the scene has no other use for. A restart forgets it.
    pub(super) fn show<T: Indexed>(&mut self, object: &Value) {
        self.planner.apply(applied::<T>(object));
    }

    /// Submits a gang that must start at once.
    #[track_caller]
    pub(super) fn run(&mut self, workload: &Workload) {
        self.submit(workload);
        let reason = self.told(workload, Reason::WaitingForSlice);
        assert!(self.runs(workload), "{} waits: {reason:?}", workload.name);
    }

    /// Submits a gang that must not start, and returns why it doesn't.
    #[track_caller]
    pub(super) fn refuse(&mut self, workload: &Workload) -> String {
        self.submit(workload);
        assert!(!self.runs(workload), "{} started", workload.name);
        self.told(workload, Reason::WaitingForSlice).expect("a reason")
    }

    /// Deletes the workload's pods.
    pub(super) fn end(&mut self, workload: &Workload) {
        for pod in self.pods.extract_if(.., |pod| workload.owns(&pod.clone().into())) {
            self.planner.apply(read::<wire::Pod>(&pod).deleted());
        }
        self.settle();
    }

    /// Ends the workload's running pods in a phase, and leaves them in the cluster.
    pub(super) fn exit(&mut self, workload: &Workload, phase: &str) {
        for pod in self.running(workload) {
            self.patch_pod(pod.uid(), &json!({ "status": { "phase": phase } }));
        }
        self.settle();
    }

    pub(super) fn pods_of(&self, workload: &Workload) -> Vec<Object> {
        self.pods.iter().cloned().map(Object::from).filter(|pod| workload.owns(pod)).collect()
    }

    pub(super) fn running(&self, workload: &Workload) -> Vec<Object> {
        self.pods_of(workload).into_iter().filter(|pod| pod.phase() == "Running").collect()
    }

    /// The hosts of the workload's running pods, in the order that the pods were created.
    pub(super) fn hosts(&self, workload: &Workload) -> Vec<String> {
        self.running(workload).iter().filter_map(Object::host).map(str::to_owned).collect()
    }

    pub(super) fn pools(&self, workload: &Workload) -> Vec<String> {
        let pool = |host: &String| host.rsplit_once('-').unwrap().0.to_owned();
        self.hosts(workload).iter().map(pool).collect::<BTreeSet<_>>().into_iter().collect()
    }

    pub(super) fn runs(&self, workload: &Workload) -> bool {
        self.running(workload).len() == workload.size
    }

    /// The newest event with this reason on any of the workload's pods.
    pub(super) fn told(&self, workload: &Workload, reason: Reason) -> Option<String> {
        let prefix = format!("{}-", workload.name);
        let mut notices = self.notices.iter();
        let notice = notices.rfind(|it| it.reason == reason && it.pod.name.starts_with(&prefix));
        notice.map(|notice| notice.message.clone())
    }

    pub(super) fn usage(&self, reservation: &str) -> Usage {
        self.planner.usage(&self.planner.inventory().reservations[reservation])
    }

    pub(super) fn used<const N: usize>(&self, reservations: [&str; N]) -> [usize; N] {
        reservations.map(|name| self.usage(name).used)
    }

    pub(super) fn skip_to(&mut self, time: &str) {
        self.now = wire::parse_time(&at(time)).unwrap();
        self.settle();
    }

    /// Lets a few seconds pass, which is enough for any decision and its consequences.
    fn settle(&mut self) {
        self.pass(5);
    }

    pub(super) fn pass(&mut self, seconds: u64) {
        for _ in 0..seconds {
            self.planner.tick(self.now);
            self.obey();
            while self.planner.is_behind() {
                self.step();
            }
            self.skip(1);
        }
    }

    /// Moves the clock, and decides nothing.
    pub(super) fn skip(&mut self, seconds: u64) {
        self.now = self.now + Duration::from_secs(seconds);
    }

    pub(super) fn step(&mut self) {
        self.planner.settle(self.now);
        self.obey();
    }

    fn obey(&mut self) {
        self.planner.check();
        let outbox = self.planner.take_outbox();
        self.notices.extend(outbox.notices);
        self.milestones.extend(outbox.milestones);
        self.workload_notices.extend(outbox.workload_notices);
        self.host_notices.extend(outbox.host_notices);
        self.asked.extend(outbox.actions.iter().cloned());
        outbox.actions.into_iter().for_each(|action| self.carry_out(action));
    }

    fn carry_out(&mut self, action: Action) {
        if let Some((prefix, answer)) = self.denial
            && matches!(&action, Action::Pod(pod, _) if pod.name.starts_with(prefix))
        {
            return answer.map_or((), |it| self.planner.note_refusal(&action, it, self.now));
        }
        match action {
            Action::Pod(pod, action) => self.change_pod(&pod.uid, action),
            Action::CreateSlice { name, shape, partitions, gang } => {
                let partitions: Vec<_> = partitions.iter().map(Name::to_string).collect();
                let mut slice = slices::manifest(&name, &shape.topology.to_string(), &partitions);
                slice["metadata"]["labels"] = json!({ "slicekeeper.io/managed": "true" });
                slice["metadata"]["annotations"] = json!({ "slicekeeper.io/formed-for": gang });
                self.add_slice(slice);
                self.formed.push(Formed { name: name.to_string(), partitions, at: self.now });
            }
            Action::DeleteSlice { name, .. } => self.remove_slice(&name),
            Action::ReportUsage { .. } => {}
            Action::ReportQueueStatus { queue, queue_status } => {
                self.queue_statuses.insert(queue, queue_status);
            }
            Action::RecordUse { host, record } => {
                let annotations = json!({ "slicekeeper.io/recent-use": record });
                self.patch_node(&host, &json!({ "metadata": { "annotations": annotations } }));
            }
            Action::Workload { workload, action, .. } => self.change_job(&workload.name, action),
            Action::Protect { host, is_on } => {
                let annotations = json!({ "slicekeeper.io/protected": is_on.then_some("true") });
                self.patch_node(&host, &json!({ "metadata": { "annotations": annotations } }));
            }
            Action::CreateRequest { name, spec } => {
                if self.requests.iter().all(|[_, it]| it["metadata"]["name"] != *name) {
                    let manifests = provisioning::manifests(&name, &spec, &json!({}));
                    self.requests.push(manifests.map(|it| self.stored(it)));
                    self.requests_made += 1;
                    let metadata = json!({ "metadata": { "namespace": spec.namespace } });
                    self.patch_request(self.requests.len() - 1, &metadata);
                }
            }
            Action::DeleteRequest { uid, .. } => {
                for [_, it] in self.requests.extract_if(.., |[_, it]| it["metadata"]["uid"] == *uid)
                {
                    self.planner.apply(read::<wire::ProvisioningRequest>(&it).deleted());
                }
            }
            Action::MarkHost { host, record } => {
                let patch =
                    json!({ "metadata": { "annotations": { "slicekeeper.io/kept-for": record } } });
                self.patch_node(&host, &patch);
            }
            Action::DateTaint { host, at } => {
                self.patch_node(
                    &host,
                    &json!({ "metadata": { "annotations": { ours::TAINTED_AT: at } } }),
                );
            }
            Action::CopyReservations { host, record } => {
                let annotations = json!({ "slicekeeper.io/reservations": record });
                self.patch_node(&host, &json!({ "metadata": { "annotations": annotations } }));
            }
        }
    }

    pub(super) fn patch_request(&mut self, nth: usize, patch: &Value) {
        json_patch::merge(&mut self.requests[nth][1], patch);
        self.planner.apply(applied::<wire::ProvisioningRequest>(&self.requests[nth][1]));
    }

    /// The hosts that we keep from being scaled down.
    pub(super) fn protected(&self) -> Vec<&str> {
        let nodes = self.nodes.iter().map(|node| &node["metadata"]);
        let protected = nodes.filter(|it| it["annotations"]["slicekeeper.io/protected"] == "true");
        protected.filter_map(|it| it["name"].as_str()).collect()
    }

    fn change_job(&mut self, name: &str, action: WorkloadAction) {
        let (mark, spec) = match action {
            WorkloadAction::Suspend(_) if self.refuses_suspends => return,
            WorkloadAction::Suspend(mark) => (Some(mark), json!({ "suspend": true })),
            WorkloadAction::Resume => {
                let metadata = json!({ "annotations": { "slicekeeper.io/was-requeued": "true" } });
                let status = json!({ "startTime": wire::format_time(self.now) });
                self.patch_job(name, &json!({ "metadata": metadata, "status": status }));
                (None, json!({ "suspend": false }))
            }
            WorkloadAction::Unmark => (None, json!({})),
            WorkloadAction::WaiveMaxWait => {
                let metadata = json!({ "annotations": { "slicekeeper.io/was-requeued": "true" } });
                return self.patch_job(name, &json!({ "metadata": metadata }));
            }
        };
        let metadata = json!({ "annotations": { "slicekeeper.io/requeued": mark } });
        self.patch_job(name, &json!({ "metadata": metadata, "spec": spec }));
        self.stop_pods(|pod| mark.is_some() && pod["metadata"]["labels"]["app"] == name);
    }

    fn stop_pods(&mut self, is_chosen: impl Fn(&Value) -> bool) {
        let chosen: Vec<_> = self.pods.iter().filter(|pod| is_chosen(pod)).cloned().collect();
        for pod in chosen.into_iter().map(Object::from) {
            let grace = pod["spec"]["terminationGracePeriodSeconds"].as_u64().unwrap_or(30);
            if !(self.pods_linger && pod.phase() == "Running") {
                self.remove_pod(pod.uid());
            } else if pod["metadata"]["deletionTimestamp"].is_null() {
                let due = wire::format_time(self.now + Duration::from_secs(grace));
                self.patch_pod(pod.uid(), &json!({ "metadata": { "deletionTimestamp": due } }));
            }
        }
    }

    pub(super) fn remove_pod(&mut self, uid: &str) {
        for pod in self.pods.extract_if(.., |pod| pod["metadata"]["uid"] == uid) {
            self.planner.apply(read::<wire::Pod>(&pod).deleted());
        }
    }

    /// The running pods that are not terminating.
    pub(super) fn staying(&self, workload: &Workload) -> usize {
        let pods = self.running(workload);
        pods.iter().filter(|pod| pod["metadata"]["deletionTimestamp"].is_null()).count()
    }

    pub(super) fn job(&self, workload: &Workload) -> Option<Object> {
        self.jobs
            .iter()
            .find(|job| job["metadata"]["name"] == workload.name)
            .cloned()
            .map(Object::from)
    }

    /// Leaves the planner with a Job's pods, as if they had come before the Job.
    pub(super) fn forget_job(&mut self, job: &Workload) {
        self.jobs.retain(|it| it["metadata"]["name"] != job.name.as_str());
        self.restart();
    }

    pub(super) fn patch_job(&mut self, name: &str, patch: &Value) {
        for job in self.jobs.iter_mut().filter(|job| job["metadata"]["name"] == name) {
            json_patch::merge(job, patch);
            self.planner.apply(applied::<wire::Workload>(job));
        }
    }

    pub(super) fn patch_node(&mut self, name: &str, patch: &Value) {
        for node in self.nodes.iter_mut().filter(|node| node["metadata"]["name"] == name) {
            json_patch::merge(node, patch);
            self.planner.apply(applied::<wire::Node>(node));
        }
    }

    /// Deletes a workload's pods while no decider is up.
    pub(super) fn end_unseen(&mut self, workload: &Workload) {
        self.pods.retain(|pod| !workload.owns(&pod.clone().into()));
        self.restart();
        self.settle();
    }

    fn change_pod(&mut self, uid: &str, action: PodAction) {
        let annotated = |key: &str, value| json!({ "annotations": { key: value } });
        let patch = match action {
            PodAction::Pin { host, .. } => json!({
                "metadata": annotated("slicekeeper.io/pin", json!(host)),
                "spec": { "schedulingGates": null, "nodeName": host },
                "status": { "phase": "Running", "conditions": [{
                    "type": "PodScheduled",
                    "status": "True",
                    "lastTransitionTime": wire::format_time(self.now),
                }] },
            }),
            PodAction::Record(record) => {
                json!({ "metadata": annotated("slicekeeper.io/hold", json!(record)) })
            }
            PodAction::Limit { deadline, after } => json!({
                "metadata": annotated("slicekeeper.io/deadline", wire::format_time(deadline).into()),
                "spec": { "activeDeadlineSeconds": after.as_secs() },
            }),
            PodAction::Fail(_) => json!({ "status": { "phase": "Failed" } }),
            PodAction::Scout => json!({
                "metadata": annotated("slicekeeper.io/pin", json!("")),
                "spec": { "schedulingGates": null },
            }),
            PodAction::Ungate => json!({ "spec": { "schedulingGates": null } }),
            PodAction::Unmark => {
                let marks: Value = ours::PROTECTED.into_iter().map(|key| (key, ())).collect();
                json!({ "metadata": { "annotations": marks } })
            }
            PodAction::Evict | PodAction::Untrack { is_forced: false }
                if self.refuses_evictions =>
            {
                return;
            }
            PodAction::Evict => return self.stop_pods(|pod| pod["metadata"]["uid"] == uid),
            PodAction::Wake(opening) => {
                json!({ "metadata": annotated("slicekeeper.io/wake", opening.0.to_string().into()) })
            }
            PodAction::Nominate(host) => json!({ "status": { "nominatedNodeName": host } }),
            PodAction::Untrack { .. } => {
                json!({ "metadata": { "finalizers": null, "annotations": { ours::UNTRACKED: "true" } } })
            }
            PodAction::Track => {
                let annotations = json!({ ours::UNTRACKED: null });
                json!({ "metadata": { "finalizers": [JOB_TRACKING], "annotations": annotations } })
            }
            PodAction::Delete { grace } => {
                json!({ "metadata": { "deletionTimestamp": wire::format_time(self.now + grace) } })
            }
            PodAction::Unlink => json!({ "metadata": { "labels": { JOB_KEY: null } } }),
            PodAction::DelayScaleUp(is_on) => {
                let delay = json!(is_on.then_some(autoscaler::UNTIL_FURTHER_NOTICE));
                json!({ "metadata": annotated(autoscaler::SCALE_UP_DELAY, delay) })
            }
            PodAction::Cost(_) => panic!("no pod here needs {action:?}"),
        };
        self.patch_pod(uid, &patch);
    }

    pub(super) fn patch_pod(&mut self, uid: &str, patch: &Value) {
        for pod in self.pods.iter_mut().filter(|pod| pod["metadata"]["uid"] == uid) {
            json_patch::merge(pod, patch);
            self.planner.apply(applied::<wire::Pod>(pod));
        }
    }

    pub(super) fn add_slice(&mut self, slice: Value) {
        let name = slice["metadata"]["name"].as_str().unwrap().to_owned();
        assert!(!self.has_slice(&name), "{name} exists already");
        self.slices.push(self.stored(slice));
        self.report(&name, self.outcome);
    }

    pub(super) fn remove_slice(&mut self, name: &str) {
        for slice in self.slices.extract_if(.., |it| it["metadata"]["name"] == name) {
            self.planner.apply(read::<wire::Slice>(&slice).deleted());
        }
        let labels = json!({ SLICE: null, TOPOLOGY: null });
        self.label_nodes(|labels| labels[SLICE] == name, &labels);
    }

    pub(super) fn has_slice(&self, name: &str) -> bool {
        self.slices.iter().any(|slice| slice["metadata"]["name"] == name)
    }

    /// Gives a Slice a Ready reason. Its hosts are labelled the first time that it is Ready.
    pub(super) fn report(&mut self, name: &str, reason: &str) {
        let slice = self.slices.iter_mut().find(|it| it["metadata"]["name"] == name).unwrap();
        let status = slices::ready_status(reason);
        slice["status"] =
            json!({ "conditions": [{ "type": "Ready", "status": status, "reason": reason }] });
        self.planner.apply(applied::<wire::Slice>(slice));
        if status == "True" {
            let spec = slice["spec"].clone();
            let ids = spec["partitionIds"].as_array().unwrap();
            let is_part =
                |labels: &Value| labels.as_object().unwrap().values().any(|it| ids.contains(it));
            self.label_nodes(is_part, &json!({ SLICE: name, TOPOLOGY: spec["topology"] }));
        }
    }

    fn label_nodes(&mut self, is_chosen: impl Fn(&Value) -> bool, labels: &Value) {
        for node in self.nodes.iter_mut().filter(|node| is_chosen(&node["metadata"]["labels"])) {
            json_patch::merge(&mut node["metadata"]["labels"], labels);
            self.planner.apply(applied::<wire::Node>(node));
        }
    }
}

fn read<T: Indexed>(object: &Value) -> T {
    serde_json::from_str(&object.to_string()).unwrap()
}

fn applied<T: Indexed>(object: &Value) -> Change {
    read::<T>(object).applied()
}
