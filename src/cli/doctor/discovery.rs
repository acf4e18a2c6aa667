//! Which of the kinds that matter a cluster serves, and in which versions.

use std::collections::BTreeSet;

use serde_json::Value;

use super::api::{Api, items, text};
use crate::cluster::{KINDS, Kind};

pub(super) const OUR_GROUP: &str = "slicekeeper.io";
pub(super) const DEVICES: &str = "resource.k8s.io";
pub(super) const SCHEDULING: &str = "scheduling.k8s.io";

/// Each kind as its `apiVersion` and plural.
pub(super) struct Apis(Vec<(String, String)>);

impl Apis {
    /// Takes the list of groups.
    pub(super) async fn discover(api: Api<'_>, groups: &Value) -> anyhow::Result<Self> {
        let followed = KINDS.iter().map(|kind| group_of(kind.api_version));
        let wanted: BTreeSet<_> =
            followed.filter(|it| !is_built_in(it)).chain([DEVICES, SCHEDULING]).collect();
        let groups =
            items(&groups["groups"]).iter().filter(|it| wanted.contains(text(&it["name"])));
        let mut served = Vec::new();
        for version in groups.flat_map(|group| items(&group["versions"])) {
            let version = text(&version["groupVersion"]);
            let kinds = api.send(&format!("/apis/{version}"), None).await;
            let kinds: Value = kinds.map_err(|error| api.0.describe(&error))?;
            let plurals = items(&kinds["resources"]).iter().map(|kind| text(&kind["name"]));
            served.extend(plurals.map(|plural| (version.to_owned(), plural.to_owned())));
        }
        Ok(Self(served))
    }

    /// The versions in which a kind is served, the preferred one first.
    pub(super) fn versions(&self, group: &str, plural: &str) -> impl Iterator<Item = &str> {
        let matching = self.0.iter().filter(move |it| group_of(&it.0) == group && it.1 == plural);
        matching.map(|(version, _)| version.as_str())
    }

    pub(super) fn serves(&self, kind: &Kind) -> bool {
        let group = group_of(kind.api_version);
        is_built_in(group)
            || self.versions(group, kind.plural).any(|it| kind.versions().any(|ours| ours == it))
    }
}

pub(super) fn group_of(api_version: &str) -> &str {
    api_version.split_once('/').map_or("", |(group, _)| group)
}

/// The groups that every cluster has are those without a domain.
pub(super) fn is_built_in(group: &str) -> bool {
    !group.contains('.')
}
