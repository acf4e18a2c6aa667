//! The ProvisioningRequests in which we ask the cluster autoscaler for one slice each.

use std::time::Duration;

use super::{Demand, Name, Time, WorkloadRef};

/// A request of ours, as the cluster shows it.
#[derive(Clone, Debug, PartialEq)]
pub struct Request {
    pub namespace: Name,
    pub name: Name,
    pub uid: Name,
    pub created: Time,
    pub progress: Progress,
}

/// What the autoscaler has made of a request. Each text quotes it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Progress {
    Open,
    /// It has asked the cloud for hosts, which may never come.
    Provisioned(Time),
    /// It counts on hosts that exist or are on their way. They may be the request's own, bought by
    /// an attempt whose answer was lost.
    Found(Time, Name),
    /// It books the request's hosts no longer.
    Expired(Time, Name),
    Failed(Name),
}

impl Request {
    /// Whether it has, or may have, added hosts.
    pub fn is_provisioned(&self) -> bool {
        !matches!(self.progress, Progress::Open | Progress::Failed(_))
    }
}

/// All that a new request says.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct RequestSpec {
    pub namespace: Name,
    pub owner: RequestOwner,
    pub class: Name,
    /// How long the hosts are wanted for, in a class that asks.
    pub run: Option<Duration>,
    pub hosts: usize,
    /// Its node terms keep the autoscaler from counting on hosts that exist.
    pub demand: Demand,
    pub chips: u32,
    /// The names of volume claims.
    pub volumes: Vec<Name>,
}

/// The object with which a request is deleted, if we are not there to do it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum RequestOwner {
    Workload(WorkloadRef),
    Pod { name: Name, uid: Name },
}
