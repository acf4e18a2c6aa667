//! The annotation that lets a JobSet start with fewer replicas than it has.

use std::num::NonZeroU32;

use super::{Fault, Finding, Template, fault::annotation_field};
use crate::model::names::ours;

pub(super) fn finding(template: &Template) -> Option<Finding> {
    let Template { pod, kind, replicas, .. } = template;
    let annotations = &pod.metadata.annotations;
    let text = annotations.get(ours::MIN_SLICES)?;
    let fault = match text.parse().map(NonZeroU32::get) {
        Err(_) => Fault::MinSlices(text.to_owned()),
        Ok(_) if annotations.get(ours::ALL_OR_NOTHING) == Some("false") => Fault::MinSlicesApart,
        // A replicated job without replicas is switched off.
        Ok(fewest) if kind == "JobSet" && (1..fewest).contains(replicas) => {
            Fault::MinSlicesAboveReplicas { fewest, replicas: *replicas }
        }
        Ok(_) => return None,
    };
    Some(fault.at(annotation_field(ours::MIN_SLICES)))
}
