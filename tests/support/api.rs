//! A blocking JSON client for the API server.

use std::{
    sync::{
        Arc, LazyLock,
        atomic::{AtomicU64, Ordering},
    },
    thread,
};

use axum::http::{
    Request,
    header::{CONTENT_TYPE, WARNING},
};
use rustls::pki_types::{CertificateDer, pem::PemObject};
use serde_json::{Value, json};
use tokio::runtime::Runtime;

use super::{
    Object,
    wait::{PATIENCE, wait_until},
};

/// Drives every connection and watch, so that tests need no `async`.
pub static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().expect("start a runtime"));

/// An `apiVersion` and a `kind`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Kind<'a>(pub &'a str, pub &'a str);

impl<'a> Kind<'a> {
    pub const CRD: Self = Self("apiextensions.k8s.io/v1", "CustomResourceDefinition");
    pub const EVENT: Self = Self("v1", "Event");
    pub const JOB: Self = Self("batch/v1", "Job");
    pub const JOB_SET: Self = Self("jobset.x-k8s.io/v1alpha2", "JobSet");
    pub const KUEUE_WORKLOAD: Self = Self("kueue.x-k8s.io/v1beta2", "Workload");
    pub const LEADER_WORKER_SET: Self = Self("leaderworkerset.x-k8s.io/v1", "LeaderWorkerSet");
    pub const LEASE: Self = Self("coordination.k8s.io/v1", "Lease");
    pub const NAMESPACE: Self = Self("v1", "Namespace");
    pub const NODE: Self = Self("v1", "Node");
    pub const POD: Self = Self("v1", "Pod");
    pub const POD_TEMPLATE: Self = Self("v1", "PodTemplate");
    pub const PRIORITY_CLASS: Self = Self("scheduling.k8s.io/v1", "PriorityClass");
    pub const SLICE: Self = Self("accelerator.gke.io/v1beta1", "Slice");
    pub const STATEFUL_SET: Self = Self("apps/v1", "StatefulSet");
    pub const MUTATING_WEBHOOKS: Self =
        Self("admissionregistration.k8s.io/v1", "MutatingWebhookConfiguration");
    pub const VALIDATING_WEBHOOKS: Self =
        Self("admissionregistration.k8s.io/v1", "ValidatingWebhookConfiguration");

    pub fn of(object: &'a Value) -> Self {
        let field = |name| object[name].as_str().unwrap_or_else(|| panic!("no {name}: {object}"));
        Self(field("apiVersion"), field("kind"))
    }

    /// The path of the collection in a namespace, or with "" across the cluster.
    pub fn path(self, namespace: &str) -> String {
        let Self(version, kind) = self;
        let root = if version.contains('/') { "apis" } else { "api" };
        let name = kind.to_lowercase();
        let plural = match name.strip_suffix('y') {
            Some(stem) => format!("{stem}ies"),
            None if name.ends_with('s') => format!("{name}es"),
            None => format!("{name}s"),
        };
        match namespace {
            "" => format!("/{root}/{version}/{plural}"),
            _ => format!("/{root}/{version}/namespaces/{namespace}/{plural}"),
        }
    }

    /// A list's items, with the `apiVersion` and `kind` that the API server leaves out.
    pub fn items_of(self, list: &Object) -> Vec<Object> {
        let complete = |mut item: Value| {
            item["apiVersion"] = self.0.into();
            item["kind"] = self.1.into();
            item.into()
        };
        list.items("/items").iter().cloned().map(complete).collect()
    }
}

/// The path of the collection that an object belongs in. A namespaced one must name its namespace.
pub fn collection_of(object: &Value) -> String {
    Kind::of(object).path(object["metadata"]["namespace"].as_str().unwrap_or_default())
}

pub fn path_of(object: &Value) -> String {
    format!("{}/{}", collection_of(object), object["metadata"]["name"].as_str().expect("a name"))
}

/// A request that was refused, or with code 0 one that got no answer.
#[derive(Debug)]
pub struct Refusal {
    pub code: u16,
    pub message: String,
}

/// A client of one server. Methods that return no `Result` panic on a refusal.
#[derive(Clone)]
pub struct Api {
    pub(super) client: kube::Client,
    newest_pod: Arc<AtomicU64>,
}

impl Api {
    pub fn new(url: &str, authority_pem: &str, token: Option<&str>) -> Self {
        let mut config = kube::Config::new(url.parse().expect("a URL"));
        let roots = CertificateDer::pem_slice_iter(authority_pem.as_bytes());
        config.root_cert = Some(roots.map(|root| root.expect("a certificate").to_vec()).collect());
        config.auth_info.token = token.map(Into::into);
        Self::with(config)
    }

    /// A client of a server that has no TLS.
    pub fn plain(url: &str) -> Self {
        let mut config = kube::Config::new(url.parse().expect("a URL"));
        config.root_cert = Some(Vec::new());
        Self::with(config)
    }

    fn with(mut config: kube::Config) -> Self {
        config.default_retry = false;
        let _runtime = RUNTIME.enter();
        Self { client: config.try_into().expect("a client"), newest_pod: Arc::default() }
    }

    /// Sends any request. A PATCH is a JSON merge patch, or a strategic one to a pod's status,
    /// so that its other conditions are kept.
    pub fn send(&self, method: &str, path: &str, body: &Value) -> Result<String, Refusal> {
        let content_type = match method {
            "PATCH" if path.contains("/pods/") && path.ends_with("/status") => {
                "application/strategic-merge-patch+json"
            }
            "PATCH" => "application/merge-patch+json",
            _ => "application/json",
        };
        let body = if body.is_null() { Vec::new() } else { body.to_string().into_bytes() };
        let request =
            Request::builder().method(method).uri(path).header(CONTENT_TYPE, content_type);
        let reply = self.client.request_text(request.body(body).expect("a valid request"));
        match RUNTIME.block_on(async { tokio::time::timeout(PATIENCE, reply).await }) {
            Ok(Ok(text)) => Ok(text),
            Ok(Err(kube::Error::Api(status))) => {
                Err(Refusal { code: status.code, message: status.message })
            }
            Ok(Err(error)) => Err(Refusal { code: 0, message: error.to_string() }),
            Err(timeout) => Err(Refusal { code: 0, message: timeout.to_string() }),
        }
    }

    /// [`Self::send`], for a reply in JSON.
    pub fn request(&self, method: &str, path: &str, body: &Value) -> Result<Object, Refusal> {
        let text = self.send(method, path, body)?;
        let reply = Object::from(serde_json::from_str::<Value>(&text).expect("a reply in JSON"));
        if reply["kind"] == "Pod" {
            self.newest_pod.fetch_max(reply.version(), Ordering::Relaxed);
        }
        Ok(reply)
    }

    /// The newest version of any pod that this client has written or read.
    pub(super) fn newest_pod(&self) -> u64 {
        self.newest_pod.load(Ordering::Relaxed)
    }

    #[track_caller]
    pub fn must(&self, method: &str, path: &str, body: &Value) -> Object {
        match self.request(method, path, body) {
            Ok(reply) => reply,
            Err(refusal) => panic!("{method} {path}: {refusal:?}"),
        }
    }

    /// Whether a GET succeeds, as of `/readyz`.
    pub fn answers(&self, path: &str) -> bool {
        self.send("GET", path, &Value::Null).is_ok()
    }

    /// The object called `name` or `namespace/name`, if there is one.
    #[track_caller]
    pub fn get(&self, kind: Kind, name: &str) -> Option<Object> {
        let (namespace, name) = name.split_once('/').unwrap_or(("", name));
        match self.request("GET", &format!("{}/{name}", kind.path(namespace)), &Value::Null) {
            Ok(object) => Some(object),
            Err(Refusal { code: 404, .. }) => None,
            Err(refusal) => panic!("GET {kind:?} {name}: {refusal:?}"),
        }
    }

    /// Every object of a kind, in all namespaces.
    #[track_caller]
    pub fn list(&self, kind: Kind) -> Vec<Object> {
        kind.items_of(&self.must("GET", &kind.path(""), &Value::Null))
    }

    pub fn try_create(&self, object: &Value) -> Result<Object, Refusal> {
        self.request("POST", &collection_of(object), object)
    }

    /// What admission makes of an object. Nothing is stored.
    pub fn dry_run(&self, object: &Value) -> Result<Object, Refusal> {
        self.request("POST", &format!("{}?dryRun=All", collection_of(object)), object)
    }

    /// The refusal or the warnings that creating an object would bring.
    pub fn objections(&self, object: &Value) -> Vec<String> {
        if let Err(refusal) = self.dry_run(object) {
            return vec![refusal.message];
        }
        let request = Request::post(format!("{}?dryRun=All", collection_of(object)));
        let request = request
            .header(CONTENT_TYPE, "application/json")
            .body(object.to_string().into_bytes().into());
        let reply = RUNTIME.block_on(self.client.send(request.expect("a valid request")));
        let reply = reply.expect("a reply");
        let warnings = reply.headers().get_all(WARNING).iter();
        warnings.map(|warning| String::from_utf8_lossy(warning.as_bytes()).into_owned()).collect()
    }

    #[track_caller]
    pub fn create(&self, object: &Value) -> Object {
        self.must("POST", &collection_of(object), object)
    }

    /// Creates many objects, several at a time and so in no fixed order.
    pub fn create_all(&self, objects: &[Value]) {
        in_parallel(objects, |object| drop(self.create(object)));
    }

    /// Creates a CustomResourceDefinition and waits until its kind is served.
    #[track_caller]
    pub fn create_crd(&self, definition: &Value) {
        let definition = self.create(definition);
        wait_until(&format!("{} to be established", definition.name()), || {
            self.get(Kind::CRD, definition.name()).is_some_and(|crd| crd.is("Established"))
        });
    }

    #[track_caller]
    pub fn patch(&self, object: &Value, patch: &Value) -> Object {
        self.must("PATCH", &path_of(object), patch)
    }

    #[track_caller]
    pub fn patch_status(&self, object: &Value, status: &Value) -> Object {
        self.must("PATCH", &format!("{}/status", path_of(object)), &json!({ "status": status }))
    }

    /// Deletes as kubectl does: gracefully, and with dependents following.
    #[track_caller]
    pub fn delete(&self, object: &Value) {
        self.must("DELETE", &path_of(object), &json!({ "propagationPolicy": "Background" }));
    }
}

pub(super) fn in_parallel<T: Sync>(items: &[T], work: impl Fn(&T) + Sync) {
    thread::scope(|scope| {
        for share in items.chunks(items.len().div_ceil(4).max(1)) {
            scope.spawn(|| share.iter().for_each(&work));
        }
    });
}
