//! Marks a TPU workload with whoever created it.
//!
//! Only the object's own annotations change, and never a template, so a GitOps tool finds all that
//! it declared as it left it. What a controller makes of a workload gets no mark: the record of
//! runs follows its owners to one.

use json_patch::Patch;
use serde::Deserialize;
use serde_json::Value;

use super::{
    fault::{Fault, Finding, annotation_field},
    inject::{Injection, patch},
    opted_out,
    templates::{Template, templates},
};
use crate::{
    model::names::ours,
    translate::{
        owners,
        wire::{Metadata, Pod, or_default},
        workload::request,
    },
};

/// Who made a request.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct User {
    pub(super) username: String,
    #[serde(deserialize_with = "or_default")]
    groups: Vec<String>,
}

impl User {
    /// Anyone can name an owner, and a tenant can act as any account of its own namespace.
    fn may_speak_for_owner(&self, namespace: &str) -> bool {
        let account = self.username.strip_prefix("system:serviceaccount:");
        account.is_some_and(|account| account.split(':').next() != Some(namespace))
            || self.username == "system:kube-controller-manager"
            || self.groups.iter().any(|group| group == "system:masters")
    }
}

/// For a new pod that asks for chips. One that has a controller belongs to that.
pub(super) fn of_pod<'a>(pod: &Pod, user: &'a User) -> Option<Injection<'a>> {
    let is_wanted = pod.metadata.controller().is_none()
        && !opted_out(pod)
        && request::may_use_chips(&pod.spec)
        && !user.username.is_empty();
    change(&pod.metadata, Some(&user.username)).filter(|_| is_wanted)
}

pub(super) fn tampering(old: &Pod, new: &Pod) -> Option<Finding> {
    let [before, after] = [old, new].map(|pod| pod.metadata.annotations.get(ours::SUBMITTER));
    (before != after && request::may_use_chips(&new.spec))
        .then(|| Fault::Protected.at(annotation_field(ours::SUBMITTER)))
}

/// Gives a new workload its mark, and an old one the mark that it had.
pub(super) fn of_workload(object: &Value, old: Option<&Value>, user: &User) -> Patch {
    let read = |object: &Value| Metadata::deserialize(&object["metadata"]).unwrap_or_default();
    let (metadata, old) = (read(object), old.map(read));
    let is_child = metadata.controller().is_some_and(|owner| owners::api_of(&owner.kind).is_some())
        && user.may_speak_for_owner(&metadata.namespace);
    let is_ours = |it: &Template| it.asks_for_chips() && !opted_out(&it.pod);
    let is_marked = || !is_child && templates(object).is_ok_and(|all| all.iter().any(is_ours));
    let wanted = match &old {
        Some(old) => old.annotations.get(ours::SUBMITTER),
        None => Some(&*user.username).filter(|name| !name.is_empty() && is_marked()),
    };
    let change = change(&metadata, wanted);
    patch(&Pod { metadata, ..Pod::default() }, change.as_slice())
}

fn change<'a>(metadata: &Metadata, wanted: Option<&'a str>) -> Option<Injection<'a>> {
    match wanted {
        _ if metadata.annotations.get(ours::SUBMITTER) == wanted => None,
        Some(name) => Some(Injection::Annotation(ours::SUBMITTER, name)),
        None => Some(Injection::Strip(ours::SUBMITTER)),
    }
}
