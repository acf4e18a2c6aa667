//! Fills a fresh cluster with one Job for each pool: a few one at a time, and the rest at once.

use std::{
    collections::{BTreeMap, BTreeSet},
    thread,
    time::{Duration, Instant},
};

use serde_json::{Value, json};

use crate::{
    bindings::Bindings,
    contender::Contender,
    harness::{median, usage},
    support::{Cluster, Kind, Shape, Workload, nodes, queues},
};

pub(crate) const SHAPE: Shape = Shape::v5p("4x4x4");
/// The Jobs that are sent one at a time.
pub(crate) const SINGLES: usize = 9;
/// Lets the work that follows a binding, such as events, end before the next clock starts.
pub(crate) const PAUSE: Duration = Duration::from_millis(300);

pub(crate) struct Scenario {
    pub(crate) cluster: Cluster,
    pub(crate) pools: usize,
    /// Each has a namespace and a `TpuQueue`. With none, all Jobs are in `default`.
    teams: usize,
    contender: Contender,
}

pub(crate) struct Outcome {
    /// The Jobs that have every host of one pool.
    pub(crate) whole: usize,
    pub(crate) one_job: Duration,
    pub(crate) burst: Duration,
    /// By program.
    pub(crate) burst_cpu: BTreeMap<String, Duration>,
    /// By anyone, over the whole scenario. Creating and binding make two.
    pub(crate) writes_per_pod: f64,
    /// slicekeeper's peak, in MiB.
    pub(crate) peak_memory: Option<f64>,
}

/// It makes host names about as long as GKE's.
pub(crate) fn pool_name(index: usize) -> String {
    format!("gke-tpu-{index:010}")
}

fn team_name(index: usize) -> String {
    format!("team-{index}")
}

fn add_teams(cluster: &Cluster, teams: usize) {
    cluster.install_queues();
    for name in (0..teams).map(team_name) {
        cluster.create_namespace(&name, &json!({}));
        cluster.create(&queues::manifest(&name, &queues::slices(SHAPE, 1, None)));
    }
}

impl Scenario {
    pub(crate) fn prepare(contender: Contender, pools: usize, teams: usize) -> Self {
        Self::prepare_with(contender, pools, teams, |cluster| contender.start(cluster))
    }

    pub(crate) fn prepare_with(
        contender: Contender,
        pools: usize,
        teams: usize,
        start: impl FnOnce(&mut Cluster),
    ) -> Self {
        let mut cluster = Cluster::with_controllers(contender.controllers());
        cluster.never_reuse();
        cluster.stop_watching();
        cluster.add_nodes((0..pools).flat_map(|index| nodes::pool(&pool_name(index), SHAPE)));
        if teams > 0 {
            add_teams(&cluster, teams);
        }
        start(&mut cluster);
        Self { cluster, pools, teams, contender }
    }

    pub(crate) fn run(&self) -> Outcome {
        let job = |index: usize| {
            let team = index.checked_rem(self.teams).map_or_else(|| "default".into(), team_name);
            let job = Workload::job(&format!("job-{index}"), SHAPE).namespace(&team);
            self.contender.adapt(job, &pool_name(index)).manifest().expect("a Job")
        };
        let jobs: Vec<_> = (0..self.pools).map(job).collect();
        let bindings = Bindings::watch(self.cluster.kubeconfig(), None);
        let place = |jobs: &[Value]| {
            let start = Instant::now();
            self.cluster.create_all(jobs);
            bindings.wait_for(jobs.len() * SHAPE.hosts()) - start
        };

        let earlier_writes = self.pod_writes();
        // The first Job also waits for the scheduler to start, which the median leaves out.
        let one_job = median(jobs[..SINGLES].chunks(1).map(|job| {
            let took = place(job);
            thread::sleep(PAUSE);
            took
        }));
        let before = usage::cpu_of_children();
        let burst = place(&jobs[SINGLES..]);
        let after = usage::cpu_of_children();

        let server = self.cluster.replicas.first().map(|replica| replica.server.id());
        let peak_memory = server.map(usage::peak_resident);
        let spent = |(name, cpu): (String, Duration)| {
            let spent = cpu.saturating_sub(*before.get(&name)?);
            Some((name, spent))
        };
        let burst_cpu = after.into_iter().filter_map(spent).collect();
        let writes_per_pod =
            (self.pod_writes() - earlier_writes) / (self.pools * SHAPE.hosts()) as f64;
        Outcome { whole: self.whole_jobs(), one_job, burst, burst_cpu, writes_per_pod, peak_memory }
    }

    /// The API server's own count of requests that write a pod, its status or its binding.
    fn pod_writes(&self) -> f64 {
        let metrics = self.cluster.send("GET", "/metrics", &Value::Null).expect("metrics");
        let count = |line: &str| {
            let (labels, count) =
                line.strip_prefix("apiserver_request_total{")?.rsplit_once(' ')?;
            let is_write = ["POST", "PUT", "PATCH"].iter().any(|verb| labels.contains(verb));
            count.parse::<f64>().ok().filter(|_| is_write && labels.contains(r#",resource="pods""#))
        };
        metrics.lines().filter_map(count).sum()
    }

    fn whole_jobs(&self) -> usize {
        let pods = self.cluster.list(Kind::POD);
        let mut hosts = BTreeMap::<_, BTreeSet<_>>::new();
        for pod in &pods {
            hosts.entry(pod.label("app")).or_default().extend(pod.host());
        }
        let is_whole = |hosts: &&BTreeSet<&str>| {
            let pools = hosts.iter().filter_map(|host| Some(host.rsplit_once('-')?.0));
            hosts.len() == SHAPE.hosts() && pools.collect::<BTreeSet<_>>().len() == 1
        };
        hosts.values().filter(is_whole).count()
    }
}
