//! A stand-in for GKE's slice controller, written from its published rules.
//!
//! It shares no code with the product, so that a mistake there is not repeated here.

mod lifecycle;
mod rules;

use std::{mem, sync::Arc, thread, time::Duration};

use parking_lot::Mutex;
use serde_json::{Value, json};

use self::lifecycle::{Controls, Lifecycle};
use super::{
    Api, Cluster, Kind, Object,
    mirror::Mirror,
    process::Ticker,
    wait_for, wait_until,
    webhook::{Verdict, Webhook},
};

/// How long each stage takes. All are zero at first, and [`Duration::MAX`] holds a stage until it
/// is set lower again.
#[derive(Clone, Copy, Default)]
pub struct Delays {
    /// From `ACTIVATING` to Ready.
    pub activation: Duration,
    /// From Ready to the labels on the nodes.
    pub labelling: Duration,
    /// From `DEACTIVATING` to gone.
    pub deactivation: Duration,
}

/// What goes wrong with a Slice that passed every check.
#[derive(Clone, Copy, PartialEq)]
pub enum Fault {
    /// It stays `ACTIVATING`.
    Hang,
    /// It ends with this reason, such as `FAILED`.
    Report(&'static str),
}

/// Installs the Slice CRD and serves it until drop.
///
/// Dropping it fails the test if it refused a Slice, unless the test took that refusal.
pub struct SliceController {
    api: Api,
    slices: Arc<Mirror>,
    controls: Arc<Mutex<Controls>>,
    /// Apart from `controls`, which is locked during the very requests that the webhook reviews.
    denials: Arc<Mutex<Vec<String>>>,
    _ticker: Ticker,
    _webhook: Webhook,
}

impl SliceController {
    pub fn start(cluster: &Cluster) -> Self {
        let (api, denials) = (cluster.plane.admin(), Arc::default());
        let webhook = serve_webhook(cluster, Arc::clone(&denials));
        api.create_crd(&serde_saphyr::from_str(include_str!("crd.yaml")).expect("valid YAML"));
        wait_until("the Slice webhook to take effect", || {
            let refusal = api.dry_run(&manifest("probe", "1x1", &[])).err();
            refusal.is_some_and(|it| it.message.contains("not a TPU7x topology"))
        });

        let slices = Arc::new(Mirror::start(&api, Kind::SLICE));
        let controls = Arc::<Mutex<Controls>>::default();
        let mut lifecycle = Lifecycle::new(api.clone());
        let ticker = Ticker::start({
            let (slices, controls) = (slices.clone(), controls.clone());
            move || lifecycle.pass(&slices.objects(), &mut controls.lock())
        });
        Self { api, slices, controls, denials, _ticker: ticker, _webhook: webhook }
    }

    pub fn set_delays(&self, delays: Delays) {
        self.controls.lock().delays = delays;
    }

    /// Spoils the next Slice to pass its checks. Call it again for the one after.
    pub fn fail_next(&self, fault: Fault) {
        self.controls.lock().faults.push_back(fault);
    }

    /// Gives a formed Slice another Ready reason, such as `FAILED`. Its nodes keep their labels.
    pub fn report(&self, slice: &str, reason: &str) {
        self.controls.lock().reports.insert(slice.to_owned(), reason.to_owned());
        self.wait_for_reason(slice, reason);
    }

    /// Creates a Slice as a user would, and waits until its nodes are labelled.
    #[track_caller]
    pub fn form(&self, name: &str, topology: &str, partition_ids: &[String]) -> Object {
        self.api.create(&manifest(name, topology, partition_ids));
        wait_for(&format!("Slice {name} to form"), || {
            self.slice(name).filter(|it| it.is("NodeLabeled"))
        })
    }

    #[track_caller]
    pub fn wait_for_reason(&self, slice: &str, reason: &str) -> Object {
        wait_for(&format!("Slice {slice} to be {reason}"), || {
            self.slice(slice).filter(|slice| ready_reason(slice) == reason)
        })
    }

    /// The Slices that exist, from a watch. Cheap to poll.
    pub fn slices(&self) -> Vec<Object> {
        self.slices.objects()
    }

    pub fn slice(&self, name: &str) -> Option<Object> {
        self.slices().into_iter().find(|slice| slice.name() == name)
    }

    /// Every Slice so far as it was created, oldest first.
    pub fn history(&self) -> Vec<Object> {
        self.controls.lock().seen.clone()
    }

    /// Takes the record of Slices that broke a rule, each as `name: why`. Faults are not in it.
    pub fn take_refusals(&self) -> Vec<String> {
        let mut refusals = mem::take(&mut *self.denials.lock());
        refusals.append(&mut self.controls.lock().refusals);
        refusals
    }
}

impl Drop for SliceController {
    fn drop(&mut self) {
        let refusals = self.take_refusals();
        if thread::panicking() {
            eprintln!("\n--- Slices (refused: {refusals:?})");
            for slice in self.slices() {
                eprintln!("{} {} {}", slice.name(), slice["spec"], ready_reason(&slice));
            }
        } else {
            assert!(refusals.is_empty(), "GKE would have refused these Slices: {refusals:#?}");
        }
    }
}

pub fn manifest(name: &str, topology: &str, partition_ids: &[String]) -> Value {
    json!({
        "apiVersion": Kind::SLICE.0,
        "kind": Kind::SLICE.1,
        "metadata": { "name": name },
        "spec": { "type": "tpu7x", "topology": topology, "partitionIds": partition_ids },
    })
}

/// The reason of a Slice's Ready condition, or "" if it has none yet.
pub fn ready_reason(slice: &Object) -> &str {
    slice.condition("Ready").and_then(|ready| ready["reason"].as_str()).unwrap_or_default()
}

/// The status that goes with a Ready reason.
pub fn ready_status(reason: &str) -> &'static str {
    match reason {
        "ACTIVE" | "ACTIVE_DEGRADED" => "True",
        "SliceNotCreated" | "SliceHealthProbeFailed" | "UNKNOWN" => "Unknown",
        _ => "False",
    }
}

fn serve_webhook(cluster: &Cluster, denials: Arc<Mutex<Vec<String>>>) -> Webhook {
    let scope = json!({
        "name": "slices.accelerator.gke.io",
        "rules": [{
            "apiGroups": ["accelerator.gke.io"],
            "apiVersions": ["*"],
            "resources": ["slices"],
            "operations": ["CREATE", "UPDATE"],
        }],
    });
    Webhook::serve(&cluster.plane, Kind::VALIDATING_WEBHOOKS, &scope, move |request| {
        let slice = Object::from(request["object"].clone());
        let Err(complaint) = rules::admit(&slice, &request["oldObject"]) else {
            return Verdict::Allow;
        };
        if request["dryRun"] != true {
            denials.lock().push(format!("{}: {complaint}", slice.name()));
        }
        Verdict::Deny(complaint)
    })
}
