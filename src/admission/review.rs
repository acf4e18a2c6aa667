//! The AdmissionReview protocol: reads a request, applies the rules and builds the reply.

use std::collections::HashSet;

use json_patch::Patch;
use k8s_openapi::{ByteString, apimachinery::pkg::apis::meta::v1::DeleteOptions};
use serde::{Deserialize, Serialize, de::IgnoredAny};
use serde_json::{Value, value::RawValue};

use super::{
    Fault, Finding, Mode, Rules, Template, containers,
    fault::annotation_field,
    patch,
    submitter::{self, User},
    templates,
};
use crate::{
    model::{
        Labels,
        names::{gke, ours},
    },
    translate::{
        wire::{self, Pod, or_default},
        workload::request,
    },
};

/// Real reviews have some thousands of keys and values.
const MOST_NODES: usize = 200_000;

/// A body that is not an AdmissionReview, and so can't be answered with one.
#[derive(Debug, thiserror::Error)]
#[error("the body is not an AdmissionReview: {0}")]
pub struct MalformedReview(#[from] serde_json::Error);

#[derive(Deserialize)]
struct Review<T> {
    request: Request<T>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Request<T> {
    uid: String,
    #[serde(default, deserialize_with = "or_default")]
    kind: Kind,
    operation: Operation,
    #[serde(default, deserialize_with = "or_default")]
    namespace: String,
    #[serde(default, deserialize_with = "or_default")]
    user_info: User,
    #[serde(default, deserialize_with = "or_default")]
    name: String,
    #[serde(default, deserialize_with = "or_default")]
    dry_run: bool,
    object: Option<T>,
    old_object: Option<T>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Kind {
    group: String,
    kind: String,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
enum Operation {
    Create,
    Update,
    #[serde(other)]
    Other,
}

impl<'a, T: Deserialize<'a>> Request<T> {
    fn parse(body: &'a [u8]) -> serde_json::Result<Self> {
        wire::parse(body).map(|review: Review<T>| review.request)
    }

    fn is_for_pod(&self) -> bool {
        self.kind.group.is_empty() && self.kind.kind == "Pod"
    }
}

/// A review of a pod's eviction.
#[derive(Debug)]
pub struct Eviction {
    uid: String,
    /// The pod's namespace and name. None for a dry run, and for an eviction of our own.
    pub pod: Option<(String, String)>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct EvictionObject {
    delete_options: Option<DeleteOptions>,
}

impl Eviction {
    pub fn parse(review: &[u8], own_user: Option<&str>) -> Result<Self, MalformedReview> {
        let request = Request::<EvictionObject>::parse(review)?;
        // `kubectl drain --dry-run=server` says so only in the object.
        let options = request.object.and_then(|it| it.delete_options?.dry_run);
        let is_real = !request.dry_run && options.is_none_or(|it| it.is_empty());
        let is_others = own_user != Some(&request.user_info.username);
        let pod = (is_real && is_others).then_some((request.namespace, request.name));
        Ok(Self { uid: request.uid, pod })
    }

    pub fn reply(self, must_wait: bool) -> Reply {
        let mut reply = Reply::new(self.uid, &[]);
        if must_wait {
            let message = "slicekeeper is moving the pod's gang, so that no retry is spent".into();
            let status = Status { code: 429, reason: "TooManyRequests", message };
            (reply.response.allowed, reply.response.status) = (false, Some(status));
        }
        reply
    }
}

impl Rules {
    /// Answers `/mutate`. It refuses no fault, since other webhooks may yet put the pod right.
    pub fn mutate(&self, review: &[u8]) -> Result<Reply, MalformedReview> {
        if wire::has_more_nodes(review, MOST_NODES) {
            return self.oversized(review);
        }
        let request = match Request::<Pod>::parse(review) {
            Ok(request) if request.is_for_pod() => request,
            parsed => {
                let request = Request::<Value>::parse(review)?;
                return match parsed.err().filter(|_| request.is_for_pod()) {
                    Some(error) => Ok(Reply::unchecked(request.uid, &error)),
                    None => self.mutate_workload(request),
                };
            }
        };
        let pod = request.object.filter(|_| request.operation == Operation::Create);
        let changes = pod.map(|pod| {
            let mut injections = self.injections(&pod);
            let user = Some(&request.user_info).filter(|_| self.mode != Mode::Observe);
            injections.extend(user.and_then(|user| submitter::of_pod(&pod, user)));
            patch(&pod, &injections)
        });
        Reply::patched(request.uid, &changes.unwrap_or_default())
    }

    fn mutate_workload(&self, request: Request<Value>) -> Result<Reply, MalformedReview> {
        let Request { uid, operation, user_info, object, old_object, .. } = request;
        let is_due = self.mode != Mode::Observe && operation != Operation::Other;
        let changes = (object.filter(|_| is_due))
            .map(|object| submitter::of_workload(&object, old_object.as_ref(), &user_info));
        Reply::patched(uid, &changes.unwrap_or_default())
    }

    /// Answers `/validate`. Only `own_user` may change a protected annotation.
    pub fn validate(
        &self,
        review: &[u8],
        own_user: Option<&str>,
    ) -> Result<Reply, MalformedReview> {
        if wire::has_more_nodes(review, MOST_NODES) {
            return self.oversized(review);
        }
        let request = Request::<&RawValue>::parse(review)?;
        let Some(object) = request.object.filter(|_| request.operation != Operation::Other) else {
            return Ok(Reply::new(request.uid, &[]));
        };
        let findings = if request.kind.group == "resource.k8s.io" {
            let claim = serde_json::from_str(object.get());
            claim.map(|claim| self.claim_findings(&claim)).map_err(Unreadable::from)
        } else if !request.is_for_pod() {
            self.workload_findings(object, request.old_object, &request.namespace)
        } else if request.operation == Operation::Create {
            self.new_pod_findings(object, &request)
        } else if own_user == Some(&request.user_info.username) {
            Ok(Vec::new())
        } else {
            self.updated_pod_findings(object, request.old_object)
        };
        Ok(match findings {
            Ok(findings) => self.reply(request.uid, findings),
            Err(error) => Reply::unchecked(request.uid, &error),
        })
    }

    /// No pod may get past the rules by its size. A workload may, since its pods are checked.
    fn oversized(&self, review: &[u8]) -> Result<Reply, MalformedReview> {
        let request = Request::<IgnoredAny>::parse(review)?;
        let mut finding = Fault::ReviewSize(MOST_NODES).at("object");
        if !request.is_for_pod() {
            finding.waive();
        }
        Ok(self.reply(request.uid, vec![finding]))
    }

    /// An observer is called only by webhooks that another mode has left behind, and refuses nothing.
    fn reply(&self, uid: String, mut findings: Vec<Finding>) -> Reply {
        if self.mode == Mode::Observe {
            findings.iter_mut().for_each(Finding::waive);
        }
        Reply::new(uid, &findings)
    }

    fn new_pod_findings<T>(
        &self,
        object: &RawValue,
        request: &Request<T>,
    ) -> Result<Vec<Finding>, Unreadable> {
        let template = Template::from(serde_json::from_str::<Pod>(object.get())?);
        let mut findings = tampering(&template.pod, &Labels::default());
        findings.extend(self.findings(&template));
        // A kubelet runs its static pod whatever we say. Refusing the copy would only hide it from us.
        if !request.user_info.username.starts_with("system:node:") {
            findings.extend(self.new_pod_bypasses(&template.pod));
            findings.extend(self.run_above_queue(&template, &request.namespace));
        }
        Ok(findings)
    }

    fn updated_pod_findings(
        &self,
        new: &RawValue,
        old: Option<&RawValue>,
    ) -> Result<Vec<Finding>, Unreadable> {
        let old: Pod = serde_json::from_str(old.map_or("{}", RawValue::get))?;
        let new: Pod = serde_json::from_str(new.get())?;
        let mut findings = tampering(&new, &old.metadata.annotations);
        findings.extend(submitter::tampering(&old, &new));
        findings.extend(self.update_bypasses(&old, &new));
        findings.extend(self.raised_run(&old, &new));
        Ok(findings)
    }

    fn workload_findings(
        &self,
        object: &RawValue,
        old: Option<&RawValue>,
        namespace: &str,
    ) -> Result<Vec<Finding>, Unreadable> {
        let read = |raw: &RawValue| -> Result<_, Unreadable> {
            Ok(templates(&serde_json::from_str::<Value>(raw.get())?)?)
        };
        let old = old.and_then(|old| read(old).ok()).unwrap_or_default();
        let old: HashSet<_> = old.iter().map(Demand::of).collect();
        let mut all = Vec::new();
        for template in &read(object)? {
            let mut findings = self.findings(template);
            findings.extend(self.template_bypasses(template));
            findings.extend(self.run_above_queue(template, namespace));
            // What is already stored must stay open to scaling, suspending and deleting.
            if old.contains(&Demand::of(template)) {
                findings.iter_mut().for_each(Finding::waive);
            }
            all.extend(findings);
        }
        Ok(all)
    }
}

#[derive(Debug, thiserror::Error)]
enum Unreadable {
    #[error(transparent)]
    Json(#[from] serde_json::Error),
    #[error(transparent)]
    Field(#[from] super::UnreadableField),
}

/// What a template asks of the TPU fleet.
#[derive(PartialEq, Eq, Hash)]
struct Demand<'a> {
    chips: Vec<Option<u64>>,
    accelerator: Option<&'a str>,
    selected_topology: Option<&'a str>,
    slice_topology: Option<&'a str>,
}

impl<'a> Demand<'a> {
    fn of(Template { pod, .. }: &'a Template) -> Self {
        let mut chips: Vec<_> =
            containers::with_chips(&pod.spec).map(containers::TpuContainer::chips).collect();
        chips.sort_unstable();
        Self {
            chips,
            accelerator: request::selected(&pod.spec, gke::ACCELERATOR),
            selected_topology: request::selected(&pod.spec, gke::TOPOLOGY),
            slice_topology: request::topology(pod),
        }
    }
}

/// Changes to the annotations that placement trusts on a TPU pod. `--audit` waives none.
fn tampering(pod: &Pod, before: &Labels) -> Vec<Finding> {
    // Any pod with claims could be given a TPU toleration later, and then be taken for a worker.
    if !request::may_use_chips(&pod.spec) && pod.spec.resource_claims.is_empty() {
        return Vec::new();
    }
    let changed = |key: &&str| pod.metadata.annotations.get(key) != before.get(key);
    let keys = ours::PROTECTED.into_iter().filter(changed);
    keys.map(|key| Fault::Protected.at(annotation_field(key))).collect()
}

/// A whole AdmissionReview, ready to be sent back.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Reply {
    api_version: &'static str,
    kind: &'static str,
    response: Response,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
struct Response {
    uid: String,
    allowed: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    status: Option<Status>,
    #[serde(skip_serializing_if = "Option::is_none")]
    patch: Option<ByteString>,
    #[serde(skip_serializing_if = "Option::is_none")]
    patch_type: Option<&'static str>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    warnings: Vec<String>,
}

#[derive(Debug, Serialize)]
struct Status {
    code: u16,
    reason: &'static str,
    message: String,
}

impl Reply {
    /// `allowed`, `patched`, `warned` or `refused`.
    pub fn verdict(&self) -> &'static str {
        match &self.response {
            Response { allowed: false, .. } => "refused",
            Response { patch: Some(_), .. } => "patched",
            Response { warnings, .. } if !warnings.is_empty() => "warned",
            Response { .. } => "allowed",
        }
    }

    fn new(uid: String, findings: &[Finding]) -> Self {
        let texts = |refuses| {
            let chosen = findings.iter().filter(|finding| finding.refuses() == refuses);
            chosen.map(ToString::to_string).collect::<Vec<_>>()
        };
        let (refusals, warnings) = (texts(true), texts(false));
        let allowed = refusals.is_empty();
        // Not 422 Invalid: kubectl would print that status's causes in place of its message.
        let status = (!allowed).then(|| Status {
            code: 403,
            reason: "Forbidden",
            message: refusals.join("\n"),
        });
        let response = Response { uid, allowed, status, patch: None, patch_type: None, warnings };
        Self { api_version: "admission.k8s.io/v1", kind: "AdmissionReview", response }
    }

    fn patched(uid: String, patch: &Patch) -> Result<Self, MalformedReview> {
        let mut reply = Self::new(uid, &[]);
        if !patch.is_empty() {
            reply.response.patch = Some(ByteString(serde_json::to_vec(patch)?));
            reply.response.patch_type = Some("JSONPatch");
        }
        Ok(reply)
    }

    /// An object that we can't read is not certainly wrong. The API server judges its types.
    fn unchecked(uid: String, error: &dyn std::error::Error) -> Self {
        let mut reply = Self::new(uid, &[]);
        reply.response.warnings.push(format!("slicekeeper can't read this object: {error}"));
        reply
    }
}
