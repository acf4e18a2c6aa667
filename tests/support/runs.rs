//! The record of runs, and users who have the rights of one namespace.

use std::fs;

use serde_json::{Value, json};

use super::{Cluster, Kind, Object, Workload, tools, wait_for, wait_until};

pub const RUN: Kind = Kind("slicekeeper.io/v1alpha1", "TpuRun");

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
        self.kubectl(&["create", "rolebinding", user, "--clusterrole=edit", "--user", user])
            .success();

        let text = fs::read_to_string(self.kubeconfig()).expect("a kubeconfig");
        let mut config: Value = serde_json::from_str(&text).expect("JSON");
        config["users"][0]["user"]["as"] = user.into();
        let path = self.folder.write(user, config.to_string());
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
