//! The record of runs, and users who have the rights of one namespace.

use std::{fs, ops::Range};

use serde_json::{Value, json};
use slicekeeper::model::{Meter, Payer, Run, RunCause, RunPhase, RunSpec, RunStatus, Time, Use};

use super::{Cluster, Kind, Object, Workload, tools, wait_for, wait_until};

pub const RUN: Kind = Kind("slicekeeper.io/v1alpha1", "TpuRun");

/// The record of a Job that succeeded on a pool, in the queue that is named like its namespace.
pub fn succeeded(job: &Workload, user: &str, pool: &str, period: Range<Time>) -> Run {
    let Workload { name, namespace, shape, .. } = job;
    let (hosts, chips) = (job.size as u64, (job.size * shape.chips_per_host) as u64);
    let mut chip_seconds = Meter::starting(period.start);
    chip_seconds.run_on(Use { used: chips, borrowed: 0 }, period.end);
    let payer = Payer {
        submitter: Some(user.into()),
        queue: Some(namespace.as_str().into()),
        accelerator: Some(shape.accelerator.into()),
        topology: Some(shape.topology.into()),
    };
    let spec = RunSpec {
        workload: format!("job/{name}").into(),
        workload_key: format!("{namespace}/{name:0>36}").into(),
        payer,
        chips,
        hosts,
        ..RunSpec::default()
    };
    let status = RunStatus {
        phase: RunPhase::Ended,
        submitted: period.start,
        started: Some(period.start),
        ended: Some(period.end),
        cause: Some(RunCause::Succeeded),
        slices: vec![pool.into()],
        chip_seconds,
        ..RunStatus::default()
    };
    let name = format!("{name}-0123456789").into();
    Run { namespace: namespace.as_str().into(), name, spec, status, top: None }
}

impl Cluster {
    /// Installs the chart's CRDs. A server that already runs takes a few seconds to notice.
    pub fn install_records(&self) {
        for yaml in [
            include_str!("../../charts/slicekeeper/crds/tpuusages.yaml"),
            include_str!("../../charts/slicekeeper/crds/tpuruns.yaml"),
        ] {
            self.create_crd(&serde_saphyr::from_str(yaml).expect("valid YAML"));
        }
        wait_until("runs to be served", || self.answers(&RUN.path("")));
    }

    /// Waits for a run of this workload that has this phase or cause.
    #[track_caller]
    pub fn wait_record(&self, workload: &Workload, state: &str) -> Object {
        wait_for(&format!("a run of {} that is {state}", workload.name), || {
            self.list(RUN).into_iter().find(|run| {
                run.text("/spec/workload").ends_with(&format!("/{}", workload.name))
                    && [run.text("/status/phase"), run.text("/status/cause")].contains(&state)
            })
        })
    }

    /// A kubeconfig for a user who has the `edit` role in the namespace `default`.
    pub fn add_editor(&mut self, user: &str) -> String {
        self.never_reuse();
        // The controller that would aggregate the role is not among those that the rig runs.
        let roles = self.list(Kind("rbac.authorization.k8s.io/v1", "ClusterRole"));
        let is_part = |role: &&Object| {
            let label = |to| role.label(&format!("rbac.authorization.k8s.io/aggregate-to-{to}"));
            label("edit").or(label("view")).is_some()
        };
        let granted: Vec<_> =
            roles.iter().filter(is_part).flat_map(|it| it.items("/rules")).collect();
        let edit = roles.iter().find(|role| role.name() == "edit").expect("the edit role");
        self.patch(edit, &json!({ "rules": granted }));
        self.kubectl(&["create", "rolebinding", "editor", "--clusterrole=edit", "--user", user])
            .success();

        let text = fs::read_to_string(self.kubeconfig()).expect("a kubeconfig");
        let mut config: Value = serde_json::from_str(&text).expect("JSON");
        config["users"][0]["user"]["as"] = user.into();
        let path = self.folder.write("editor", config.to_string());
        wait_until("the role to take effect", || {
            run_as(&path, "kubectl", &["get", "tpuruns"]).code == Some(0)
        });
        path
    }
}

/// Runs `kubectl` or `slicekeeper` with a kubeconfig.
pub fn run_as(kubeconfig: &str, program: &str, args: &[&str]) -> tools::Output {
    let path = if program == "slicekeeper" { tools::slicekeeper() } else { tools::path(program) };
    tools::run(tools::command(path).env("KUBECONFIG", kubeconfig).args(args))
}
