//! Whether slicekeeper is still installed, which a hook can't tell from being run.
//!
//! Whatever applies all that `helm template` prints also starts the hook that is meant for
//! uninstalling.

use k8s_openapi::api::admissionregistration::v1::{
    MutatingWebhookConfiguration, ValidatingWebhookConfiguration,
};
use kube::{Api, Client};

/// Whether either webhook configuration of this name exists, and is not on its way out.
pub(super) async fn has_webhooks(client: &Client, name: &str) -> kube::Result<bool> {
    let mutating: Api<MutatingWebhookConfiguration> = Api::all(client.clone());
    let validating: Api<ValidatingWebhookConfiguration> = Api::all(client.clone());
    let found = [
        mutating.get_metadata_opt(name).await?.map(|it| it.metadata),
        validating.get_metadata_opt(name).await?.map(|it| it.metadata),
    ];
    Ok(found.iter().flatten().any(|it| it.deletion_timestamp.is_none()))
}

/// The name becomes part of a URL.
pub(super) fn object_name(text: &str) -> Result<String, &'static str> {
    let is_allowed = |c: char| matches!(c, 'a'..='z' | '0'..='9' | '-' | '.');
    if text.starts_with(|c: char| c.is_ascii_alphanumeric()) && text.chars().all(is_allowed) {
        Ok(text.to_owned())
    } else {
        Err("a name has only lower-case letters, digits, dashes and dots")
    }
}
