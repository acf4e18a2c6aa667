//! An API server that has fixed objects, and answers a dry run and reviews of rights as told.

use std::sync::Arc;

use axum::{
    Router,
    http::{Method, StatusCode, Uri},
};
use serde_json::{Value, json};
use tokio::net::TcpListener;

use crate::support::{
    Kind,
    api::{RUNTIME, collection_of, path_of},
    process::Folder,
    tools::{self, Output},
};

/// The time on this API server, which `doctor` must go by.
pub(super) const NOW: &str = "2100-01-01T00:00:00Z";
/// Small, so that every longer list has to be followed to its end.
const PAGE: usize = 3;

#[derive(Clone)]
pub(super) struct Stub {
    pub(super) version: &'static str,
    pub(super) objects: Vec<Value>,
    /// Custom kinds besides those of the CRDs in `objects`, each as `apiVersion` and plural.
    pub(super) kinds: Vec<(String, String)>,
    /// What admission merges into the spec of a pod, or its refusal.
    pub(super) admission: Result<Value, &'static str>,
    /// The resources on which a review finds no right, such as `pods`, `delete pods` or `pods/status`.
    pub(super) denied: Vec<&'static str>,
    /// The requests whose paths end in these are answered with that code.
    pub(super) refused: Vec<(&'static str, StatusCode)>,
}

impl Stub {
    pub(super) fn empty() -> Self {
        Self {
            version: "v1.34.3-gke.1200",
            objects: Vec::new(),
            kinds: Vec::new(),
            admission: Ok(json!({ "schedulerName": "default-scheduler" })),
            denied: Vec::new(),
            refused: Vec::new(),
        }
    }

    /// Adds an object, and serves its kind.
    pub(super) fn add(&mut self, object: Value) {
        let kind = Kind::of(&object);
        let plural = kind.path("").rsplit('/').next().unwrap().to_owned();
        self.kinds.push((kind.0.to_owned(), plural));
        self.objects.push(object);
    }

    /// The first object of a kind.
    pub(super) fn first(&mut self, kind: &str) -> &mut Value {
        self.objects.iter_mut().find(|object| object["kind"] == kind).unwrap()
    }

    pub(super) fn patch(&mut self, kind: &str, patch: &Value) {
        json_patch::merge(self.first(kind), patch);
    }

    pub(super) fn remove(&mut self, kind: &str) {
        self.objects.retain(|object| !object["kind"].as_str().unwrap().ends_with(kind));
    }

    pub(super) fn doctor(mut self, flags: &[&str]) -> Output {
        for crd in self.objects.iter().filter(|it| Kind::of(it) == Kind::CRD) {
            let [group, version, plural] = ["/group", "/versions/0/name", "/names/plural"]
                .map(|field| crd["spec"].pointer(field).unwrap().as_str().unwrap());
            self.kinds.push((format!("{group}/{version}"), plural.to_owned()));
        }
        let stub = Arc::new(self);
        let routes = Router::new().fallback(async move |method: Method, uri: Uri, body: String| {
            let (code, reply) = stub.answer(&method, &uri, &body);
            (code, reply.to_string())
        });
        let listener = RUNTIME.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let server = RUNTIME.spawn(axum::serve(listener, routes).into_future());
        let config = json!({
            "current-context": "stub",
            "contexts": [{ "name": "stub", "context": { "cluster": "stub" } }],
            "clusters": [{ "name": "stub", "cluster": { "server": url } }],
        });
        let folder = Folder::new();
        let mut command = tools::command(tools::slicekeeper());
        command.args(["doctor", "--kubeconfig", &folder.write("config", config.to_string())]);
        let output = tools::run(command.args(flags).env("COLUMNS", "100"));
        server.abort();
        Output { stdout: output.stdout.replace(&url, "URL"), ..output }
    }

    fn answer(&self, method: &Method, uri: &Uri, body: &str) -> (StatusCode, Value) {
        let (path, query) = (uri.path(), uri.query().unwrap_or_default());
        let refusal = |code: StatusCode, message: &str| {
            (code, json!({ "status": "Failure", "code": code.as_u16(), "message": message }))
        };
        if let Some((_, code)) = self.refused.iter().find(|(end, _)| path.ends_with(end)) {
            return refusal(*code, "no");
        }
        let mut sent: Value = serde_json::from_str(body).unwrap_or_default();
        let reply = match method.as_str() {
            "GET" => self.read(path, query),
            "POST" if path.ends_with("accessreviews") => {
                let resource = sent["spec"]["resourceAttributes"]["resource"].as_str().unwrap();
                let verb = sent["spec"]["resourceAttributes"]["verb"].as_str().unwrap();
                let part = sent["spec"]["resourceAttributes"]["subresource"].as_str().unwrap();
                let names = [
                    resource.to_owned(),
                    format!("{verb} {resource}"),
                    format!("{resource}/{part}"),
                ];
                let is_denied = names.iter().any(|it| self.denied.contains(&it.as_str()));
                Some(json!({ "status": { "allowed": !is_denied } }))
            }
            "POST" if query == "dryRun=All" => match &self.admission {
                Ok(spec) => {
                    let stored = json!({ "metadata": { "creationTimestamp": NOW }, "spec": spec });
                    json_patch::merge(&mut sent, &stored);
                    Some(sent)
                }
                Err(message) => return refusal(StatusCode::INTERNAL_SERVER_ERROR, message),
            },
            _ => panic!("doctor must change nothing, and sent {method} {uri}"),
        };
        reply.map_or(refusal(StatusCode::NOT_FOUND, "not found"), |it| (StatusCode::OK, it))
    }

    fn read(&self, path: &str, query: &str) -> Option<Value> {
        let served = self.kinds.iter().filter(|it| path == format!("/apis/{}", it.0));
        let served: Vec<_> = served.map(|(_, plural)| json!({ "name": plural })).collect();
        let group = |(version, _): &(String, String)| json!({ "name": version.split('/').next(), "versions": [{ "groupVersion": version }] });
        let Some(start) = query.split('&').find_map(|pair| pair.strip_prefix("continue=")) else {
            return match path {
                "/version" => Some(json!({ "gitVersion": self.version })),
                "/apis" => {
                    Some(json!({ "groups": self.kinds.iter().map(group).collect::<Value>() }))
                }
                _ if !served.is_empty() => Some(json!({ "resources": served })),
                _ => self.objects.iter().find(|object| path_of(object) == path).cloned(),
            };
        };
        let start = start.parse().unwrap_or(0);
        let is_listed = |it: &&Value| path == collection_of(it) || path == Kind::of(it).path("");
        let rest: Vec<_> = self.objects.iter().filter(is_listed).skip(start).collect();
        let next = (rest.len() > PAGE).then(|| (start + PAGE).to_string());
        Some(json!({ "metadata": { "continue": next }, "items": rest[..rest.len().min(PAGE)] }))
    }
}
