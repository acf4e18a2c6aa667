//! An API server that lists fixed objects, so that output is the same in every run.

use std::{future::pending, process::Command, sync::Arc, time::Duration};

use axum::{
    Router,
    http::{StatusCode, Uri},
};
use hyper::server::conn::http1;
use hyper_util::{rt::TokioIo, service::TowerToHyperService};
use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};
use tokio::{net::TcpListener, task::JoinHandle};

use crate::support::{
    Node, Workload,
    api::{RUNTIME, collection_of, path_of},
    process::Folder,
    shape::TPU,
    tools,
};

/// Ages are shown in hours from a day on, so this one reads the same for most of an hour.
const AGE: Duration = Duration::from_secs(2 * 86_400 + 3 * 3_600 + 1);

#[derive(Default)]
pub(crate) struct FakeApi {
    objects: Vec<Value>,
    /// Paths that are answered with 403.
    pub(crate) forbidden: Vec<&'static str>,
    /// Paths that are answered with 500.
    pub(crate) failing: Vec<&'static str>,
}

impl FakeApi {
    pub(crate) fn add(&mut self, mut object: Value) {
        let metadata = &mut object["metadata"];
        metadata["uid"] = format!("uid-{}", metadata["name"].as_str().unwrap()).into();
        self.objects.push(object);
    }

    pub(crate) fn add_nodes(&mut self, nodes: Vec<Node>) {
        for node in nodes {
            self.add(node.0);
        }
    }

    /// A Job's pods, one on each of these hosts.
    pub(crate) fn run(&mut self, job: &Workload, hosts: &[String]) {
        for (index, host) in hosts.iter().enumerate() {
            self.run_pod(job, index, host);
        }
    }

    pub(crate) fn run_pod(&mut self, job: &Workload, index: usize, host: &str) {
        let mut pod = admitted(job, index);
        pod["spec"]["nodeName"] = host.into();
        let scheduled = json!({ "type": "PodScheduled", "status": "True" });
        pod["status"] = json!({ "phase": "Running", "conditions": [scheduled] });
        self.add(pod);
    }

    pub(crate) fn queue(&mut self, job: &Workload) {
        (0..job.size).for_each(|index| self.add(admitted(job, index)));
    }

    pub(crate) fn warn(&mut self, object: &str, reason: &str, message: &str) {
        self.add(json!({
            "apiVersion": "v1",
            "kind": "Event",
            "metadata": { "name": object, "namespace": "default" },
            "involvedObject": { "uid": format!("uid-{object}") },
            "type": "Warning",
            "reason": reason,
            "message": message,
        }));
    }

    /// An event that says why a pod waits, in words and as data.
    pub(crate) fn tell_wait(&mut self, pod: &str, message: &str, wait: &Value) {
        self.warn(pod, "WaitingForSlice", message);
        let event = self.objects.last_mut().unwrap();
        event["metadata"]["annotations"] = json!({ "slicekeeper.io/wait": wait.to_string() });
    }

    pub(crate) fn serve(mut self) -> Served {
        let born = json!((Timestamp::now() - AGE).to_string());
        for object in &mut self.objects {
            object["metadata"]["creationTimestamp"] = born.clone();
            object["lastTimestamp"] = born.clone();
            if let Some(scheduled) = object.pointer_mut("/status/conditions/0") {
                scheduled["lastTransitionTime"] = born.clone();
            }
        }
        let api = Arc::new(self);
        let routes = Router::new().fallback(async move |uri: Uri| api.answer(&uri).await);
        let listener = RUNTIME.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let address = listener.local_addr().unwrap();
        let server = RUNTIME.spawn(async move {
            while let Ok((tcp, _)) = listener.accept().await {
                let routes = TowerToHyperService::new(routes.clone());
                tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(tcp), routes));
            }
        });
        let config = json!({
            "current-context": "fake",
            "contexts": [{ "name": "fake", "context": { "cluster": "fake" } }],
            "clusters": [{ "name": "fake", "cluster": { "server": format!("http://{address}") } }],
        });
        let folder = Folder::new();
        folder.write("kubeconfig", config.to_string());
        Served { folder, server }
    }

    async fn answer(&self, uri: &Uri) -> (StatusCode, String) {
        let (path, query) = (uri.path(), uri.query().unwrap_or_default());
        let refusal = |code: StatusCode| {
            (code, json!({ "status": "Failure", "code": code.as_u16() }).to_string())
        };
        if self.forbidden.contains(&path) {
            return refusal(StatusCode::FORBIDDEN);
        } else if self.failing.contains(&path) {
            return (StatusCode::INTERNAL_SERVER_ERROR, "broken".to_owned());
        } else if query.contains("watch=true") {
            return pending().await;
        } else if path.split("/namespaces/").nth(1).is_some_and(|it| it.split('/').count() == 3) {
            let object = self.objects.iter().find(|object| path_of(object) == path);
            return object
                .map_or(refusal(StatusCode::NOT_FOUND), |it| (StatusCode::OK, it.to_string()));
        }
        let is_listed = |object: &&Value| {
            let uid = object["involvedObject"]["uid"].as_str();
            [collection_of(object), crate::support::Kind::of(object).path("")]
                .contains(&path.into())
                && uid.is_none_or(|uid| query.ends_with(uid))
        };
        let items: Vec<_> = self.objects.iter().filter(is_listed).collect();
        (
            StatusCode::OK,
            json!({ "metadata": { "resourceVersion": "1" }, "items": items }).to_string(),
        )
    }
}

fn admitted(job: &Workload, index: usize) -> Value {
    let owner = json!({ "kind": "Job", "name": job.name, "uid": job.name, "controller": true });
    let mut pod = job.clone().tolerating(TPU).pod(index);
    pod["metadata"]["ownerReferences"] = json!([owner]);
    if pod["spec"]["schedulerName"].is_null() {
        pod["spec"]["schedulerName"] = "slicekeeper".into();
    }
    pod
}

/// A time of day differs from run to run.
fn without_time(word: &str) -> String {
    let text = word.trim_end();
    if text.parse::<Timestamp>().is_ok() { word.replace(text, "TIME") } else { word.to_owned() }
}

pub(crate) struct Served {
    pub(crate) folder: Folder,
    server: JoinHandle<()>,
}

impl Served {
    /// A command as it would run in a terminal of 80 columns, against a server with default flags.
    pub(crate) fn command(&self, line: &str) -> Command {
        let mut command = tools::command(tools::slicekeeper());
        command.args(line.split(' ')).current_dir(self.folder.path(""));
        command.envs([("KUBECONFIG", "kubeconfig"), ("COLUMNS", "80")]);
        command.env("SLICEKEEPER_SERVER_FLAGS", "--mode=extender");
        command
    }

    /// Each command, all that it printed, and its exit code unless that is 0.
    pub(crate) fn transcript(&self, lines: &[&str]) -> String {
        let run = |line: &&str| {
            let tools::Output { code, stdout, stderr } = tools::run(&mut self.command(line));
            let code = code.filter(|&code| code != 0).map(|code| format!("[exit {code}]\n"));
            let stdout: String = stdout.split_inclusive([' ', '\n']).map(without_time).collect();
            format!("$ slicekeeper {line}\n{stdout}{stderr}{}", code.unwrap_or_default())
        };
        lines.iter().map(run).collect::<Vec<_>>().join("\n")
    }
}

impl Drop for Served {
    fn drop(&mut self) {
        self.server.abort();
    }
}
