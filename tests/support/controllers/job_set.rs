//! A stand-in for the JobSet controller, with the feature gates `RestartJob` and `InPlaceRestart`.
//!
//! It makes no Service, and knows no success policy or group. Under `InPlaceRestart`
//! the Job controller replaces failed pods, and no agent counts the attempts.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::{
    super::{
        Api, Kind, Object,
        api::Refusal,
        object::{merge, now},
        process::Ticker,
        workload::hash,
    },
    child, define, delete_in_foreground, exclusive_topology, parse, reconcile, update,
};

const PREFIX: &str = "jobset.sigs.k8s.io/";

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    replicated_jobs: Vec<ReplicatedJob>,
    suspend: bool,
    failure_policy: Option<FailurePolicy>,
    startup_policy: Value,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ReplicatedJob {
    name: String,
    replicas: usize,
    template: Value,
    #[serde(default)]
    depends_on: Vec<Dependency>,
}

#[derive(Deserialize)]
#[serde(tag = "status", content = "name")]
enum Dependency {
    Ready(String),
    Complete(String),
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct FailurePolicy {
    max_restarts: usize,
    restart_strategy: Strategy,
    rules: Vec<Rule>,
}

#[derive(Default, Deserialize, PartialEq)]
enum Strategy {
    #[default]
    Recreate,
    BlockingRecreate,
    InPlaceRestart,
}

/// It matches every failure.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Rule {
    name: String,
    action: Action,
}

#[derive(Clone, Copy, Deserialize)]
enum Action {
    FailJobSet,
    RestartJobSet,
    RestartJobSetAndIgnoreMaxRestarts,
    RestartJob,
    RestartJobAndIgnoreMaxRestarts,
}

#[derive(Default, Deserialize, PartialEq, Serialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    restarts: usize,
    restarts_count_towards_max: usize,
    terminal_state: Option<String>,
    conditions: Vec<Value>,
    /// In the order of the spec.
    #[serde(rename = "replicatedJobsStatus")]
    tallies: Vec<Tally>,
}

/// How many Jobs of a replicated job are in each state, and how often each was restarted alone.
#[derive(Default, Deserialize, PartialEq, Serialize)]
#[serde(default, rename_all = "camelCase")]
struct Tally {
    name: String,
    active: usize,
    ready: usize,
    suspended: usize,
    succeeded: usize,
    failed: usize,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    job_restarts: Vec<usize>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    job_restarts_count_towards_max: Vec<usize>,
}

impl Status {
    /// A condition appears only once it has been true.
    fn set(&mut self, kind: &str, holds: bool, reason: &str) {
        let status = if holds { "True" } else { "False" };
        let new = json!({
            "type": kind, "status": status, "reason": reason, "lastTransitionTime": now(),
        });
        match self.conditions.iter_mut().find(|old| old["type"] == kind) {
            Some(old) if old["status"] == status && old["reason"] == reason => {}
            Some(old) => *old = new,
            None => self.conditions.extend(holds.then_some(new)),
        }
    }

    fn end(&mut self, state: &str, reason: &str) {
        self.set(state, true, reason);
        self.set(RESTARTING, false, &format!("JobSet{state}"));
        self.terminal_state = Some(state.to_owned());
    }

    fn counted_restarts(&self) -> usize {
        let tallies = self.tallies.iter();
        let of_jobs: usize = tallies.flat_map(|it| &it.job_restarts_count_towards_max).sum();
        self.restarts_count_towards_max + of_jobs
    }
}

const RESTARTING: &str = "RestartingJobSet";

/// A Job, and which replica of which replicated job it is.
struct Child<'a> {
    job: &'a Object,
    part: usize,
    index: usize,
}

/// One look at one JobSet.
struct Pass<'a> {
    api: &'a Api,
    set: &'a Object,
    spec: &'a Spec,
    status: Status,
    current: Vec<Child<'a>>,
    /// The Jobs of earlier attempts.
    outdated: Vec<Child<'a>>,
}

pub(super) fn start(api: Api) -> Ticker {
    define(&api, Kind::JOB_SET);
    reconcile(api, Kind::JOB_SET, [Kind::JOB], |api, set, [jobs]| {
        let spec = parse(&set["spec"]);
        let mut pass = Pass::new(api, set, &spec, jobs);
        pass.act()?;
        if pass.status == parse(&set["status"]) {
            return Ok(());
        }
        update(api, set, "/status", json!({ "status": pass.status }))
    })
}

impl<'a> Pass<'a> {
    fn new(api: &'a Api, set: &'a Object, spec: &'a Spec, jobs: &'a [Object]) -> Self {
        let mut status: Status = parse(&set["status"]);
        let tallies = &mut status.tallies;
        tallies.resize_with(spec.replicated_jobs.len(), Tally::default);

        let (mut current, mut outdated) = (Vec::new(), Vec::new());
        for (part, (replicated, tally)) in spec.replicated_jobs.iter().zip(tallies).enumerate() {
            for job in jobs.iter().filter(|job| job.is_owned_by(set)) {
                if label(job, "replicatedjob-name") != replicated.name {
                    continue;
                }
                let number = |key| label(job, key).parse::<usize>().expect("a number");
                let index = number("job-index");
                let is_outdated = number("restart-attempt") < status.restarts
                    || number("job-restart-attempt") < tally.restarts_of(index);
                let list = if is_outdated { &mut outdated } else { &mut current };
                list.push(Child { job, part, index });
            }
            tally.name.clone_from(&replicated.name);
            tally.count(&current.iter().filter(|it| it.part == part).collect::<Vec<_>>());
        }
        Self { api, set, spec, status, current, outdated }
    }

    fn act(&mut self) -> Result<(), Refusal> {
        if self.status.terminal_state.is_some() {
            let mut left = self.current.iter().filter(|it| !it.job.is_finished());
            return left.try_for_each(|it| delete_in_foreground(self.api, it.job));
        }
        self.outdated.iter().try_for_each(|it| delete_in_foreground(self.api, it.job))?;

        let tallies = &self.status.tallies;
        let ready: usize = tallies.iter().map(|it| it.ready).sum();
        let succeeded: usize = tallies.iter().map(|it| it.succeeded).sum();
        let all = self.replicas_before(self.spec.replicated_jobs.len());
        if !self.spec.suspend && ready + succeeded == all {
            self.status.set(RESTARTING, false, "JobsReady");
        }
        if let Some(&Child { part, index, .. }) = self.current.iter().find(|it| it.job.is("Failed"))
        {
            self.apply_failure_policy(part, index);
        } else if succeeded == all {
            self.status.end("Completed", "AllJobsCompleted");
        } else if self.spec.suspend {
            self.suspend()?;
        } else {
            self.run()?;
        }
        Ok(())
    }

    fn apply_failure_policy(&mut self, part: usize, index: usize) {
        let status = &mut self.status;
        let Some(policy) = &self.spec.failure_policy else {
            return status.end("Failed", "FailedJobs");
        };
        let rule = policy.rules.first();
        let action = rule.map_or(Action::RestartJobSet, |rule| rule.action);
        let counts = matches!(action, Action::RestartJobSet | Action::RestartJob);
        if counts && status.counted_restarts() >= policy.max_restarts {
            return status.end("Failed", "ReachedMaxRestarts");
        }
        match action {
            Action::FailJobSet => status.end("Failed", "FailJobSetFailurePolicyAction"),
            Action::RestartJobSet | Action::RestartJobSetAndIgnoreMaxRestarts => {
                status.restarts += 1;
                status.restarts_count_towards_max += usize::from(counts);
                let reason = rule.map(|rule| format!("FailurePolicy_{}", rule.name));
                status.set(RESTARTING, true, reason.as_deref().unwrap_or("DefaultFailurePolicy"));
            }
            Action::RestartJob | Action::RestartJobAndIgnoreMaxRestarts => {
                let raise = |restarts: &mut Vec<usize>| {
                    restarts.resize(self.spec.replicated_jobs[part].replicas, 0);
                    restarts[index] += 1;
                };
                let tally = &mut status.tallies[part];
                raise(&mut tally.job_restarts);
                if counts {
                    raise(&mut tally.job_restarts_count_towards_max);
                }
            }
        }
    }

    /// `InOrder` holds no Job back from being created suspended; `dependsOn` does.
    fn suspend(&mut self) -> Result<(), Refusal> {
        for part in 0..self.spec.replicated_jobs.len() {
            if self.has_dependencies_met(part) {
                self.create_jobs(part)?;
            }
            self.pass_suspend_on(part)?;
        }
        self.status.set("Suspended", true, "SuspendedJobs");
        self.status.set(RESTARTING, false, "JobSetSuspended");
        Ok(())
    }

    fn run(&mut self) -> Result<(), Refusal> {
        let in_order = self.spec.startup_policy["startupPolicyOrder"] == "InOrder";
        let mut is_starting = false;
        for part in 0..self.spec.replicated_jobs.len() {
            if !is_starting && self.has_dependencies_met(part) {
                self.create_jobs(part)?;
                self.pass_suspend_on(part)?;
                is_starting = in_order && !self.has_started(part);
            }
        }
        if in_order {
            for (stage, holds) in [("InProgress", is_starting), ("Completed", !is_starting)] {
                let kind = format!("StartupPolicy{stage}");
                self.status.set(&kind, holds, &format!("InOrder{kind}"));
            }
        }
        if !is_starting {
            self.status.set("Suspended", false, "ResumeJobs");
        }
        Ok(())
    }

    fn has_started(&self, part: usize) -> bool {
        let tally = &self.status.tallies[part];
        tally.ready + tally.succeeded + tally.failed == self.spec.replicated_jobs[part].replicas
    }

    fn has_dependencies_met(&self, part: usize) -> bool {
        let parts = &self.spec.replicated_jobs;
        let find = |name| parts.iter().position(|it| it.name == name).expect("a replicated job");
        parts[part].depends_on.iter().all(|dependency| match dependency {
            Dependency::Ready(name) => self.has_started(find(name.as_str())),
            Dependency::Complete(name) => {
                let other = find(name.as_str());
                self.status.tallies[other].succeeded == parts[other].replicas
            }
        })
    }

    fn pass_suspend_on(&self, part: usize) -> Result<(), Refusal> {
        let suspend = self.spec.suspend;
        let mut jobs = self.current.iter().filter(|it| it.part == part).map(|it| it.job);
        jobs.try_for_each(|job| {
            if job.is_finished() || job.is_suspended() == suspend {
                return Ok(());
            }
            if !suspend && !job["status"]["startTime"].is_null() {
                // That changes the Job, so another pass follows and resumes it.
                return update(
                    self.api,
                    job,
                    "/status",
                    json!({ "status": { "startTime": null } }),
                );
            }
            update(self.api, job, "", json!({ "spec": { "suspend": suspend } }))
        })
    }

    fn create_jobs(&self, part: usize) -> Result<(), Refusal> {
        let strategy = self.spec.failure_policy.as_ref().map(|it| &it.restart_strategy);
        if strategy == Some(&Strategy::BlockingRecreate) && !self.outdated.is_empty() {
            return Ok(());
        }
        for index in 0..self.spec.replicated_jobs[part].replicas {
            let mut jobs = self.current.iter().chain(&self.outdated);
            if !jobs.any(|it| (it.part, it.index) == (part, index)) {
                self.api.try_create(&self.job(part, index))?;
            }
        }
        Ok(())
    }

    fn replicas_before(&self, part: usize) -> usize {
        self.spec.replicated_jobs[..part].iter().map(|it| it.replicas).sum()
    }

    fn job(&self, part: usize, index: usize) -> Value {
        let (set, replicated) = (self.set, &self.spec.replicated_jobs[part]);
        let name = format!("{}-{}-{index}", set.name(), replicated.name);
        let all = self.replicas_before(self.spec.replicated_jobs.len());
        let position = self.replicas_before(part) + index;
        let texts = [
            ("jobset-name", set.name().to_owned()),
            ("jobset-uid", set.uid().to_owned()),
            ("replicatedjob-name", replicated.name.clone()),
            ("group-name", "default".to_owned()),
            ("job-key", hash((set.namespace(), &name))),
        ];
        let numbers = [
            ("replicatedjob-replicas", replicated.replicas),
            ("global-replicas", all),
            ("group-replicas", all),
            ("job-index", index),
            ("job-global-index", position),
            ("job-group-index", position),
            ("restart-attempt", self.status.restarts),
            ("job-restart-attempt", self.status.tallies[part].restarts_of(index)),
        ];
        let marks: Map<_, _> = (texts.into_iter())
            .chain(numbers.map(|(key, number)| (key, number.to_string())))
            .map(|(key, value)| (format!("{PREFIX}{key}"), value.into()))
            .collect();
        let mut metadata = json!({ "labels": marks, "annotations": marks });
        if let Some(key) = set.annotation(exclusive_topology::ANNOTATION) {
            metadata["annotations"][exclusive_topology::ANNOTATION] = key.into();
        }
        let template = json!({ "metadata": metadata, "spec": { "subdomain": set.name() } });
        let spec = json!({ "suspend": self.spec.suspend, "template": template });

        let mut job = replicated.template.clone();
        merge(&mut job, &child(set, Kind::JOB, &name));
        merge(&mut job, &json!({ "metadata": metadata, "spec": spec }));
        let pod = &mut job["spec"]["template"];
        pod["metadata"]["labels"][format!("{PREFIX}priority")] = self.priority_of(pod).into();
        job
    }

    /// The real controller labels each pod with this from a webhook.
    fn priority_of(&self, pod: &Value) -> String {
        let name = pod["spec"]["priorityClassName"].as_str();
        let class = name.and_then(|name| self.api.get(Kind::PRIORITY_CLASS, name));
        class.map_or_else(|| "0".to_owned(), |class| class["value"].to_string())
    }
}

impl Tally {
    fn restarts_of(&self, index: usize) -> usize {
        self.job_restarts.get(index).copied().unwrap_or_default()
    }

    fn count(&mut self, children: &[&Child]) {
        let count = |test: fn(&Object) -> bool| children.iter().filter(|it| test(it.job)).count();
        self.succeeded = count(|job| job.is("Complete"));
        self.failed = count(|job| job.is("Failed"));
        self.active = count(|job| !job.is_finished() && job.number("/status/active") > 0);
        self.suspended = count(|job| !job.is_finished() && job.is_suspended());
        self.ready = count(|job| {
            let pods = job.number("/status/ready") + job.number("/status/succeeded");
            !job.is_finished() && pods >= job.number("/spec/parallelism")
        });
    }
}

fn label<'a>(job: &'a Object, key: &str) -> &'a str {
    job.label(&format!("{PREFIX}{key}")).expect("a label that this stand-in wrote")
}
