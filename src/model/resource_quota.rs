//! A ResourceQuota, as far as it can keep a gang's pods from being created.

use super::{Name, Requirement, Worker};

#[derive(Clone, Debug, PartialEq)]
pub struct ResourceQuota {
    pub name: Name,
    /// What a pod's priority class must meet for the quota to cover it.
    pub priority_classes: Vec<Requirement>,
    /// What is left of each limit that it sets, in thousandths.
    pub left: Vec<(QuotaResource, u64)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum QuotaResource {
    Pods,
    Chips,
    Cpu,
    Memory,
}

impl ResourceQuota {
    /// Whether it has room for `count` more pods like this one of its namespace.
    pub fn has_room(&self, pod: &Worker, count: usize) -> bool {
        let fits = |&(resource, left): &(QuotaResource, u64)| {
            let each = match resource {
                QuotaResource::Pods => pod.resources.pods,
                QuotaResource::Chips if pod.demand.devices.claims_chips() => 0,
                QuotaResource::Chips => u64::from(pod.chips) * 1000,
                QuotaResource::Cpu => pod.resources.cpu,
                QuotaResource::Memory => pod.resources.memory,
            };
            each.saturating_mul(count as u64) <= left
        };
        !self.priority_classes.iter().all(|rule| rule.accepts(pod.priority_class.as_deref()))
            || self.left.iter().all(fits)
    }
}
