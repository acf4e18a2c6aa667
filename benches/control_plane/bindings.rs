//! Counts bindings, at the least cost to the control plane that is being timed.

use std::{
    collections::HashSet,
    pin::pin,
    sync::mpsc,
    time::{Duration, Instant},
};

use futures_util::StreamExt;
use k8s_openapi::api::core::v1::Pod;
use kube::{
    Api, Client, Config,
    config::{KubeConfigOptions, Kubeconfig},
    core::PartialObjectMeta,
    runtime::{WatchStreamExt, watcher},
};
use tokio::task::JoinHandle;

use crate::support::api::RUNTIME;

/// How long no pod at all may be bound before the benchmark gives up.
const STALL: Duration = Duration::from_mins(2);

/// A watch on the metadata of bound pods, which gets one small event for each.
pub(crate) struct Bindings {
    times: mpsc::Receiver<Instant>,
    task: JoinHandle<()>,
}

impl Bindings {
    /// Without a namespace, it watches all.
    pub(crate) fn watch(kubeconfig: &str, namespace: Option<&'static str>) -> Self {
        let kubeconfig = Kubeconfig::read_from(kubeconfig).expect("a kubeconfig");
        let (sender, times) = mpsc::channel();
        let task = RUNTIME.spawn(async move {
            let config =
                Config::from_custom_kubeconfig(kubeconfig, &KubeConfigOptions::default()).await;
            let client = Client::try_from(config.expect("a context")).expect("a client");
            let pods: Api<PartialObjectMeta<Pod>> = match namespace {
                Some(namespace) => Api::namespaced(client, namespace),
                None => Api::all(client),
            };
            let bound = watcher::Config::default().fields("spec.nodeName!=");
            let mut pods = pin!(watcher(pods, bound).applied_objects());
            let mut seen = HashSet::new();
            while let Some(pod) = pods.next().await {
                if pod.is_ok_and(|pod| seen.insert(pod.metadata.uid)) {
                    sender.send(Instant::now()).ok();
                }
            }
        });
        Self { times, task }
    }

    /// Waits for this many more bindings, and says when the last one showed.
    pub(crate) fn wait_for(&self, count: usize) -> Instant {
        let next = |bound| {
            let time = self.times.recv_timeout(STALL);
            time.unwrap_or_else(|_| panic!("binding stopped after {bound} of {count} pods"))
        };
        (0..count).map(next).max().expect("at least one pod")
    }
}

impl Drop for Bindings {
    fn drop(&mut self) {
        self.task.abort();
    }
}
