//! Prometheus metrics. Their names and labels are public surface; `docs/reference.md` lists them.
//!
//! A request touches only handles that were resolved at start. Figures about the fleet are read
//! from the planner at a scrape and kept nowhere, so a replica that stops deciding drops them.

use std::{
    collections::{BTreeSet, HashSet},
    sync::atomic::AtomicU64,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use prometheus_client::{
    encoding::text,
    metrics::{counter::Counter, family::Family, gauge::Gauge, histogram::Histogram},
    registry::Registry,
};
use strum::IntoEnumIterator;

use super::queue_metrics::{self, QueueMetrics, WAIT_BUCKETS};
use crate::{
    cluster::Degradation,
    model::{Name, Time, names::ours},
    planner::{
        Charge, Milestone, StopCause,
        report::{HostState, Readings},
    },
};

pub const CONTENT_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";

const REQUEST_BUCKETS: [f64; 12] =
    [0.000_25, 0.000_5, 0.001, 0.002_5, 0.005, 0.01, 0.025, 0.05, 0.1, 0.5, 1.0, 5.0];
const FORMATION_BUCKETS: [f64; 8] = [1.0, 5.0, 15.0, 30.0, 60.0, 120.0, 300.0, 600.0];

type Labels<const N: usize> = [(&'static str, String); N];

/// The verdicts and latency of one route.
pub struct Route {
    verdicts: Vec<(&'static str, Counter)>,
    latency: Histogram,
}

impl Route {
    pub fn observe(&self, verdict: &str, since: Instant) {
        self.latency.observe(since.elapsed().as_secs_f64());
        let counter = self.verdicts.iter().find(|(name, _)| *name == verdict);
        debug_assert!(counter.is_some(), "{verdict} is not a verdict of this route");
        counter.map(|(_, counter)| counter.inc());
    }
}

/// What one process has counted since it started.
pub struct Metrics {
    pub mutate: Route,
    pub validate: Route,
    pub evict: Route,
    pub filter: Route,
    pub prioritize: Route,
    pub preempt: Route,
    pub kubernetes_minor: Gauge,
    waits: Histogram,
    preemptions: Counter,
    restarts: Counter,
    requeues: Counter,
    moves: Counter,
    stops: Vec<(StopCause, Counter)>,
    formations: Histogram,
    slice_failures: Counter,
    reserved: Family<Labels<2>, Counter<f64, AtomicU64>>,
    /// The reservations that have series in `reserved`.
    charged: Mutex<BTreeSet<Name>>,
    queues: QueueMetrics,
    registry: Registry,
}

impl Default for Metrics {
    fn default() -> Self {
        let requests = Family::<[(&str, &str); 2], Counter>::default();
        let latencies: Family<[(&str, &str); 1], Histogram> =
            Family::new_with_constructor(|| Histogram::new(REQUEST_BUCKETS));
        let route = |name, verdicts: &[&'static str]| Route {
            verdicts: (verdicts.iter().chain(&["error"]))
                .map(|&it| (it, requests.get_or_create_owned(&[("route", name), ("verdict", it)])))
                .collect(),
            latency: latencies.get_or_create_owned(&[("route", name)]),
        };
        let mut registry = Registry::with_prefix(ours::NAME);
        let stops = Family::<[(&str, &str); 1], Counter>::default();
        let stop_counters = StopCause::ALL
            .map(|(cause, word)| (cause, stops.get_or_create_owned(&[("cause", word)])));
        registry.register("stopped_parts", "Parts that were taken off their hosts", stops);
        let mut metrics = Self {
            mutate: route("mutate", &["allowed", "patched", "warned"]),
            validate: route("validate", &["allowed", "warned", "refused"]),
            evict: route("evict", &["allowed", "refused"]),
            filter: route("filter", &["allowed", "refused", "unavailable"]),
            prioritize: route("prioritize", &["allowed"]),
            preempt: route("preempt", &["allowed", "refused", "unavailable"]),
            kubernetes_minor: Gauge::default(),
            waits: Histogram::new(WAIT_BUCKETS),
            preemptions: Counter::default(),
            restarts: Counter::default(),
            requeues: Counter::default(),
            moves: Counter::default(),
            stops: stop_counters.into(),
            formations: Histogram::new(FORMATION_BUCKETS),
            slice_failures: Counter::default(),
            reserved: Family::default(),
            charged: Mutex::default(),
            queues: QueueMetrics::new(&mut registry),
            registry,
        };
        let Self { registry, waits, preemptions, formations, slice_failures, reserved, .. } =
            &mut metrics;
        registry.register("requests", "Admission and extender requests", requests);
        registry.register("request_duration_seconds", "Time to answer a request", latencies);
        registry.register("gang_wait_seconds", "Time until a gang got a slice", waits.clone());
        registry.register("preempted_gangs", "Gangs evicted by preemption", preemptions.clone());
        registry.register("slice_formation_seconds", "Time to form a Slice", formations.clone());
        registry.register("slice_failures", "Slices that failed", slice_failures.clone());
        registry.register("reserved_chip_seconds", "Booked chip time", reserved.clone());
        let Self { registry, restarts, requeues, moves, .. } = &mut metrics;
        registry.register("kept_restarts", "Restarts that had slices held", restarts.clone());
        registry.register("requeued_workloads", "Workloads suspended to requeue", requeues.clone());
        registry.register("moved_gangs", "Gangs sent to another slice", moves.clone());
        let minor = metrics.kubernetes_minor.clone();
        metrics.registry.register(
            "kubernetes_minor_version",
            "The API server's minor version",
            minor,
        );
        metrics
    }
}

impl Metrics {
    pub fn count(&self, milestone: Milestone) {
        match milestone {
            Milestone::Claimed(wait, queue) => {
                self.waits.observe(wait.as_secs_f64());
                queue.inspect(|queue| self.queues.observe_wait(queue, wait));
            }
            Milestone::Lost { queue, accelerator, chip_seconds } => {
                self.queues.add_loss(&queue, &accelerator, chip_seconds);
            }
            Milestone::Used(queues, uses) => self.queues.add_uses(&queues, &uses),
            Milestone::Preempted => drop(self.preemptions.inc()),
            Milestone::SliceFormed(time) => self.formations.observe(time.as_secs_f64()),
            Milestone::SliceFailed => drop(self.slice_failures.inc()),
            Milestone::RestartKept => drop(self.restarts.inc()),
            Milestone::Requeued => drop(self.requeues.inc()),
            Milestone::Moved => drop(self.moves.inc()),
            Milestone::Charged(charges) => self.charge(&charges),
            Milestone::Stopped { cause, .. } => {
                self.stops.iter().filter(|(of, _)| *of == cause).for_each(|(_, it)| _ = it.inc());
            }
        }
    }

    /// Adds to every reservation's totals, and forgets those that have been deleted.
    pub fn charge(&self, charges: &[Charge]) {
        let labels = |name: &Name, usage: &str| {
            [("reservation", name.to_string()), ("usage", usage.to_owned())]
        };
        let mut known = self.charged.lock();
        let current: BTreeSet<_> = charges.iter().map(|it| it.reservation.clone()).collect();
        for gone in known.difference(&current) {
            self.reserved.remove(&labels(gone, "used"));
            self.reserved.remove(&labels(gone, "unused"));
        }
        *known = current;
        for Charge { reservation, used, unused } in charges {
            self.reserved.get_or_create(&labels(reservation, "used")).inc_by(*used);
            self.reserved.get_or_create(&labels(reservation, "unused")).inc_by(*unused);
        }
    }

    /// The reply to a scrape. Only a replica that decides has `readings`.
    pub fn render(
        &self,
        readings: Option<&Readings>,
        degradations: &[Degradation],
        certificate_expiry: Option<Time>,
    ) -> String {
        let mut moment = Registry::with_prefix(ours::NAME);
        let decides = gauge(readings.is_some().into());
        moment.register("decider", "1 on the replica that decides placement", decides);
        let degraded = Family::<Labels<2>, Gauge<u64, AtomicU64>>::default();
        for Degradation { resource, cause, .. } in degradations {
            let cause = <&str>::from(cause).to_owned();
            degraded.get_or_create(&[("resource", resource.clone()), ("cause", cause)]).set(1);
        }
        moment.register("degraded", "1 for each kind that placement is doing without", degraded);
        if let Some(expiry) = certificate_expiry {
            let (name, help) = ("certificate_expiry_timestamp_seconds", "End of the certificate");
            moment.register(name, help, seconds(expiry.since(Time(0))));
        }
        if let Some(readings) = readings {
            register_fleet(&mut moment, readings);
        }
        let mut encoded = String::new();
        for registry in [&self.registry, &moment] {
            text::encode_registry(&mut encoded, registry).expect("a String takes any text");
        }
        to_prometheus_format(&encoded)
    }
}

fn gauge(value: u64) -> Gauge<u64, AtomicU64> {
    let gauge = Gauge::<u64, AtomicU64>::default();
    gauge.set(value);
    gauge
}

fn seconds(duration: Duration) -> Gauge<u64, AtomicU64> {
    gauge(duration.as_secs())
}

fn register_fleet(registry: &mut Registry, readings: &Readings) {
    let chips = Family::<Labels<3>, Gauge<u64, AtomicU64>>::default();
    for ((accelerator, topology), counts) in &readings.chips {
        for state in HostState::iter() {
            let labels = [
                ("accelerator", accelerator.to_string()),
                ("topology", topology.to_string()),
                ("state", state.to_string()),
            ];
            chips.get_or_create(&labels).set(counts.get(&state).copied().unwrap_or(0));
        }
    }
    let waiting = Family::<[(&str, &str); 1], Gauge<u64, AtomicU64>>::default();
    for (reason, count) in &readings.waiting {
        waiting.get_or_create(&[("reason", reason)]).set(*count);
    }
    let passed_over = Family::<Labels<1>, Gauge<u64, AtomicU64>>::default();
    for host in &readings.passed_over {
        passed_over.get_or_create(&[("host", host.to_string())]).set(1);
    }
    let queued = Family::<Labels<2>, Gauge<u64, AtomicU64>>::default();
    for (queue, accelerator, share) in &readings.shares {
        queued.get_or_create(&queue_metrics::account(queue, accelerator)).set(share.waiting);
    }
    registry.register("queue_waiting_chips", "Chips that a queue's waiting gangs ask for", queued);
    registry.register("host_passed_over", "1 for each host that keeps refusing pods", passed_over);
    registry.register("chips", "TPU chips", chips);
    let (split, stranded) = (gauge(readings.splits.gangs), gauge(readings.splits.stranded_chips));
    registry.register("split_gangs", "Gangs that run on several slices", split);
    registry.register("split_stranded_chips", "Chips that split gangs keep from use", stranded);
    registry.register("waiting_gangs", "Gangs that have a waiting pod", waiting);
    let (wait, idle) = (seconds(readings.longest_wait), seconds(readings.longest_idle_claim));
    registry.register("longest_wait_seconds", "Age of the oldest waiting pod", wait);
    registry.register("longest_idle_claim_seconds", "Longest hold on an unfilled slice", idle);
}

/// Turns `OpenMetrics` text into Prometheus's older format, which every scraper and promtool read.
/// They differ here only in that the older one has `_total` in a counter's comments too.
fn to_prometheus_format(text: &str) -> String {
    let counters =
        text.lines().filter_map(|it| it.strip_prefix("# TYPE ")?.strip_suffix(" counter"));
    let counters: HashSet<_> = counters.collect();
    let convert = |line: &str| match line.splitn(4, ' ').collect::<Vec<_>>()[..] {
        ["#", kind, name, rest] if counters.contains(name) => {
            format!("# {kind} {name}_total {rest}\n")
        }
        _ => format!("{line}\n"),
    };
    text.lines().map(convert).collect()
}
