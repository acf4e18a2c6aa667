//! The cluster autoscaler, real or stood in for, and the cloud that it buys hosts from.

mod cloud;
mod fit;
mod guard;
mod real;
mod stand_in;

use std::{path::PathBuf, thread, time::Duration};

use self::{cloud::Cloud, guard::Guard, real::Real, stand_in::StandIn};
pub use self::{
    cloud::{Pool, QUEUED},
    stand_in::condition,
};
use super::{
    super::{Api, Kind, Object, plane::Loan, wait_until},
    real::{documents, find, folder},
};

pub const REQUEST: Kind = Kind("autoscaling.x-k8s.io/v1", "ProvisioningRequest");
pub const BEST_EFFORT_CLASS: &str = "best-effort-atomic-scale-up.autoscaling.x-k8s.io";
pub const QUEUED_CLASS: &str = "queued-provisioning.gke.io";

/// Pod annotation: the request that the pod waits for.
pub const CONSUMES: &str = "autoscaling.x-k8s.io/consume-provisioning-request";
/// Pod annotation: the age below which it causes no scale-up.
pub const SCALE_UP_DELAY: &str = "cluster-autoscaler.kubernetes.io/pod-scale-up-delay";
/// Node annotation: with `true`, the node is never removed.
pub const SCALE_DOWN_DISABLED: &str = "cluster-autoscaler.kubernetes.io/scale-down-disabled";
/// Taint: the node is unneeded.
pub const CANDIDATE: &str = "DeletionCandidateOfClusterAutoscaler";
/// Taint: the node's removal has begun.
pub const TO_BE_DELETED: &str = "ToBeDeletedByClusterAutoscaler";

/// The pause between two looks at the cluster.
const SCAN_INTERVAL: Duration = Duration::from_millis(200);

/// It does nothing until it is started, so that a test can set its scene first.
pub struct Autoscaler {
    running: Option<Running>,
    /// The real one's program, if that is to run.
    program: Option<(PathBuf, Guard)>,
    cloud: Cloud,
    api: Api,
    kubeconfig: String,
}

enum Running {
    Real(Box<Real>),
    StandIn(StandIn),
}

impl Autoscaler {
    /// Defines [`REQUEST`], and adds the hosts that the pools begin with.
    pub(in super::super) fn install(plane: &mut Loan, pools: Vec<Pool>) -> Self {
        // Only GKE's own autoscaler knows queued pools.
        let root = folder("autoscaler").filter(|_| !pools.iter().any(Pool::is_queued));
        let [program, definitions] =
            ["manager", "crds.yaml"].map(|file| Some(find(root.as_ref()?, file)));
        let api = plane.admin();
        if let Some(definitions) = definitions {
            for definition in documents(&definitions) {
                api.create_crd(&definition);
            }
            // ConfigMaps are not wiped.
            plane.reusable = false;
            real::configure(&api, &pools);
        } else {
            api.create_crd(&serde_saphyr::from_str(include_str!("crd.yaml")).expect("valid YAML"));
        }
        // It is in effect once the cloud's later webhook is.
        let program = program.map(|program| (program, Guard::install(plane)));
        let (cloud, kubeconfig) = (Cloud::open(plane, pools), plane.kubeconfig.clone());
        Self { running: None, program, cloud, api, kubeconfig }
    }

    /// It marks unneeded hosts, but no test lasts until it removes them.
    pub fn start(&mut self) {
        self.run(Duration::from_mins(10));
    }

    /// Like [`Self::start`], but it removes what has been unneeded for a second.
    pub fn start_shrinking(&mut self) {
        self.run(Duration::from_secs(1));
    }

    fn run(&mut self, unneeded_time: Duration) {
        self.stop();
        self.running = Some(match &self.program {
            Some((program, guard)) => {
                let start = || Real::start(program, &self.kubeconfig, unneeded_time);
                Running::Real(guard.hold_requests(start).into())
            }
            None => Running::StandIn(StandIn::start(&self.api, self.cloud.pools(), unneeded_time)),
        });
    }

    /// Requests then go unanswered, or get the answer that the test writes.
    pub fn stop(&mut self) {
        self.running = None;
    }

    /// While sold out, the cloud refuses a pool's new hosts.
    pub fn set_sold_out(&self, pool: &str, sold_out: bool) {
        self.cloud.set_sold_out(pool, sold_out);
    }

    pub fn requests(&self) -> Vec<Object> {
        self.api.list(REQUEST)
    }

    /// Waits until it has had the time to buy or remove all that it would in the cluster as it is.
    #[track_caller]
    pub fn settle(&self) {
        let running = self.running.as_ref().expect("a running autoscaler");
        let scans = || match running {
            Running::Real(real) => real.scans(),
            Running::StandIn(stand_in) => stand_in.scans(),
        };
        // The real one ignores pods and requests until they are two seconds old.
        let enough = scans() + if self.program.is_some() { 20 } else { 8 };
        wait_until("the autoscaler to look again", || scans() >= enough);
    }

    /// Checks that this many hosts get bought in all, and no more. Removed ones still count.
    #[track_caller]
    pub fn assert_bought(&self, hosts: usize) {
        wait_until(&format!("{hosts} hosts to be bought"), || self.cloud.sales().len() >= hosts);
        self.settle();
        assert_eq!(self.cloud.sales().len(), hosts, "the number of hosts bought");
    }
}

impl Drop for Autoscaler {
    fn drop(&mut self) {
        if !thread::panicking() {
            return;
        }
        eprintln!("\n--- ProvisioningRequests (hosts bought for: {:?})", self.cloud.sales());
        if let Ok(list) = self.api.request("GET", &REQUEST.path(""), &serde_json::Value::Null) {
            for request in REQUEST.items_of(&list) {
                eprintln!("{} {} {}", request.name(), request["spec"], request["status"]);
            }
        }
    }
}
