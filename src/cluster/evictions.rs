//! Asks the decider to move a gang whose pod someone else wants to evict.
//!
//! Any replica may get the review, and only the decider follows the cluster. So this reads the pod
//! and its host afresh, and leaves its request on the pod.

use kube::Client;

use super::{
    request::Failure,
    write::{self, stops},
};
use crate::{
    model::{Change, Route, Time, Worker},
    planner::PodRef,
    translate::{index::Indexed, wire, workload},
};

pub struct Evictions(Client);

impl Evictions {
    pub fn new(client: Client) -> Self {
        Self(client)
    }

    /// The pod of this name, if there is one and it asks for chips.
    pub async fn worker(&self, namespace: &str, name: &str) -> Result<Option<Worker>, Failure> {
        // Both come from whoever sent the review, and become part of a URL.
        let is_name = |text: &str| {
            text.starts_with(|c: char| c.is_ascii_alphanumeric())
                && text.chars().all(|c| c.is_ascii_alphanumeric() || "-.".contains(c))
        };
        if !(is_name(namespace) && is_name(name)) {
            return Ok(None);
        }
        let pods = format!("/api/v1/namespaces/{namespace}/pods");
        let Some(pod) = stops::read::<wire::Pod>(&self.0, &pods, name).await? else {
            return Ok(None);
        };
        // Of the pods that have resource claims, we pin only those that claim chips.
        let claimant = || workload::claimant(&pod).filter(|it| it.route == Route::Pinned);
        Ok(workload::worker(&pod).or_else(claimant))
    }

    /// False, with nothing changed, if the pod's host is not being emptied. It fails if a disruption
    /// budget would refuse the eviction.
    pub async fn ask_for_move(&self, pod: &Worker) -> Result<bool, Failure> {
        let Some(node) = pod.node() else { return Ok(false) };
        let node = stops::read::<wire::Node>(&self.0, "/api/v1/nodes", node).await?;
        if !matches!(node.map(Indexed::applied), Some(Change::Host(_, Some(it))) if it.is_being_emptied())
        {
            return Ok(false);
        }
        let (now, pod) = (Time::now().max(pod.created), PodRef::from(&**pod));
        stops::try_eviction(&self.0, &pod).await?;
        write::send(&self.0, stops::eviction_mark(&pod, now)).await?;
        Ok(true)
    }
}
