//! The controllers that people install to run TPU workloads.
//!
//! Each is a stand-in, unless `SLICEKEEPER_CONTROLLERS` names a folder with the real ones. Where
//! the two differ, the stand-in is wrong. Stand-ins share no code with the product.

pub mod autoscaler;
mod exclusive_topology;
mod job_set;
mod kueue;
mod leader_worker_set;
mod real;

use serde::de::DeserializeOwned;
use serde_json::{Value, json};

pub use self::{
    exclusive_topology::ANNOTATION as EXCLUSIVE_TOPOLOGY, kueue::QUEUE, real::VARIABLE,
};
use super::{
    Api, Kind, Object,
    api::{Refusal, path_of},
    mirror::Mirror,
    plane::Loan,
    process::Ticker,
    webhook::Webhook,
};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Controller {
    JobSet,
    LeaderWorkerSet,
    /// For Jobs only, with ample quota in the queue [`QUEUE`] of the namespace `default`.
    Kueue,
}

/// A controller that runs until drop.
pub(super) enum Running {
    Real(Box<real::Manager>),
    StandIn { loops: Vec<Ticker>, _webhook: Option<Webhook> },
}

impl Running {
    pub(super) fn set_down(&self, down: bool) {
        match self {
            Self::Real(manager) => manager.set_down(down),
            Self::StandIn { loops, .. } => loops.iter().for_each(|it| it.set_paused(down)),
        }
    }
}

impl Controller {
    /// Installs its resources and webhooks, and starts it.
    pub(super) fn start(self, plane: &mut Loan) -> Running {
        if let Some(folder) = real::folder(real::folder_name(self)) {
            // They leave Services, which are not wiped.
            plane.reusable = false;
            return Running::Real(Box::new(real::Manager::start(self, &folder, plane)));
        }
        let (loops, webhook) = match self {
            Self::JobSet => {
                let (pods, webhook) = exclusive_topology::start(plane);
                (vec![job_set::start(plane.admin()), pods], Some(webhook))
            }
            Self::LeaderWorkerSet => {
                let (sets, webhook) = leader_worker_set::start(plane);
                (vec![sets], Some(webhook))
            }
            Self::Kueue => (vec![kueue::start(plane.admin())], None),
        };
        Running::StandIn { loops, _webhook: webhook }
    }
}

/// Defines a namespaced kind that has a status and accepts any field.
pub fn define(api: &Api, kind: Kind) {
    let (group, version) = kind.0.split_once('/').expect("a group");
    let plural = format!("{}s", kind.1.to_lowercase());
    let schema = json!({ "type": "object", "x-kubernetes-preserve-unknown-fields": true });
    api.create_crd(&json!({
        "apiVersion": Kind::CRD.0,
        "kind": Kind::CRD.1,
        "metadata": { "name": format!("{plural}.{group}") },
        "spec": {
            "group": group,
            "scope": "Namespaced",
            "names": { "kind": kind.1, "plural": plural },
            "versions": [{
                "name": version,
                "served": true,
                "storage": true,
                "subresources": { "status": {} },
                "schema": { "openAPIV3Schema": schema },
            }],
        },
    }));
}

/// Calls `step` for each live object of the first kind, with all objects of the other kinds,
/// whenever any of them has changed or a write was refused.
fn reconcile<const N: usize>(
    api: Api,
    kind: Kind<'static>,
    others: [Kind<'static>; N],
    step: impl Fn(&Api, &Object, &[Vec<Object>; N]) -> Result<(), Refusal> + Send + 'static,
) -> Ticker {
    let (own, others) = (Mirror::start(&api, kind), others.map(|it| Mirror::start(&api, it)));
    let (mut settled, mut complaint) = (None, String::new());
    Ticker::start(move || {
        let versions = Some((own.version(), others.each_ref().map(Mirror::version)));
        if settled == versions {
            return;
        }
        settled = versions;
        let (own, others) = (own.objects(), others.each_ref().map(Mirror::objects));
        for object in own.iter().filter(|object| !object.is_terminating()) {
            let Err(refusal) = step(&api, object, &others) else { continue };
            settled = None;
            // The other refusals only say that the watches are behind.
            if !matches!(refusal.code, 404 | 409) && refusal.message != complaint {
                complaint = refusal.message;
                eprintln!("the stand-in for {} {} was refused: {complaint}", kind.1, object.name());
            }
        }
    })
}

/// Reads a part of an object. One that is absent reads as `{}`.
fn parse<T: DeserializeOwned>(part: &Value) -> T {
    let part = if part.is_null() { &json!({}) } else { part };
    T::deserialize(part).unwrap_or_else(|error| panic!("a stand-in can't read {part}: {error}"))
}

/// An object that has only its kind, its name and the controller that owns it.
fn child(owner: &Object, kind: Kind, name: &str) -> Value {
    let reference = json!({
        "apiVersion": owner["apiVersion"],
        "kind": owner["kind"],
        "name": owner.name(),
        "uid": owner.uid(),
        "controller": true,
        "blockOwnerDeletion": true,
    });
    let metadata =
        json!({ "name": name, "namespace": owner.namespace(), "ownerReferences": [reference] });
    json!({ "apiVersion": kind.0, "kind": kind.1, "metadata": metadata })
}

/// Patches an object, or with `/status` its status, unless it has changed since it was read.
fn update(api: &Api, object: &Object, subresource: &str, mut patch: Value) -> Result<(), Refusal> {
    patch["metadata"]["resourceVersion"] = object.version().to_string().into();
    api.send("PATCH", &(path_of(object) + subresource), &patch).map(drop)
}

/// Deletes an object so that it stays until its dependents are gone.
fn delete_in_foreground(api: &Api, object: &Object) -> Result<(), Refusal> {
    if object.is_terminating() {
        return Ok(());
    }
    let options =
        json!({ "propagationPolicy": "Foreground", "preconditions": { "uid": object.uid() } });
    api.send("DELETE", &path_of(object), &options).map(drop)
}
