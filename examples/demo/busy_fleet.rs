//! A fleet to click through: three teams at work, a made-up week behind them, and room for the docs'
//! examples.

use std::time::Duration;

use fastrand::Rng;
use serde_json::{Value, json};
use slicekeeper::{
    model::{RunCause, Time},
    translate::run,
};

use crate::support::{
    Cluster, Shape, Workload, nodes, queues, reservations,
    runs::{self, RUN},
    shape::NODE_POOL,
    wait_until,
};

const HOUR: Duration = Duration::from_hours(1);
const CUBE: Shape = Shape::v5p("4x4x4");
const SMALL: Shape = Shape::v5p("2x2x4");
/// Each with the chips that it is guaranteed, and a member.
const TEAMS: [(&str, u64, &str); 3] =
    [("language", 128, "alice"), ("speech", 48, "bob"), ("vision", 96, "chen")];
const PAST_JOBS: [&str; 6] = ["pretrain", "finetune", "distil", "eval", "ablate", "export"];

/// A pool's holder: its team, its name, the hours that it has run, and its `max-run`.
type Holder = (&'static str, &'static str, u32, Option<&'static str>);

const POOLS: [(&str, Shape, Option<Holder>); 10] = [
    ("large-0", CUBE, Some(("language", "llm-70b", 13, None))),
    ("large-1", CUBE, Some(("language", "llm-distil", 4, Some("2h")))),
    ("large-2", CUBE, Some(("vision", "video", 7, Some("5h")))),
    ("large-3", CUBE, None),
    ("medium-0", SMALL, Some(("speech", "transcribe", 9, None))),
    ("medium-1", SMALL, Some(("speech", "voices", 3, Some("1h")))),
    ("medium-2", SMALL, Some(("vision", "detector", 5, Some("3h")))),
    ("medium-3", SMALL, Some(("language", "tokenizer", 2, None))),
    ("medium-4", SMALL, None),
    ("medium-5", SMALL, None),
];

fn limited(job: Workload, max_run: Option<&str>) -> Workload {
    max_run.into_iter().fold(job, |job, limit| job.annotation("slicekeeper.io/max-run", limit))
}

fn user(team: &str) -> &'static str {
    TEAMS.iter().find(|(name, ..)| *name == team).expect("a team").2
}

pub(crate) fn add(cluster: &Cluster) {
    cluster.add_nodes(POOLS.iter().flat_map(|&(name, shape, _)| nodes::pool(name, shape)));
    cluster.set_node_ready("medium-4-2", false);
    let now = Time::now();
    let drain =
        json!({ "metadata": { "annotations": { "slicekeeper.io/drain-by": now + 3 * HOUR } } });
    for host in 0..CUBE.hosts() {
        cluster.patch(&cluster.node(&format!("large-3-{host}")), &drain);
    }
    let in_six_hours = (now + 6 * HOUR).0 / 1000;
    let label = json!({ "cloud.google.com/scheduled-maintenance-time": in_six_hours.to_string() });
    cluster.patch(&cluster.node("medium-3-0"), &json!({ "metadata": { "labels": label } }));
    for (team, guaranteed, _) in TEAMS {
        let quota = json!({ "accelerator": CUBE.accelerator, "guaranteed": guaranteed, "limit": 2 * guaranteed });
        cluster.create_namespace(team, &json!({}));
        cluster.create(&queues::manifest(team, &json!({ "quotas": [quota] })));
    }

    let holders = POOLS.iter().filter_map(|&(pool, shape, holder)| {
        let (team, name, hours, max_run) = holder?;
        let job = Workload::job(name, shape).namespace(team).selector(NODE_POOL, pool);
        Some((limited(job, max_run), now - hours * HOUR))
    });
    let holders: Vec<_> = holders.collect();
    cluster.submit_all(holders.iter().map(|(job, _)| job));
    for (job, _) in &holders {
        cluster.wait_whole(job);
    }
    let terms = json!({ "namespaces": ["product"], "end": reservations::in_seconds(3 * 86_400) });
    cluster.create(&reservations::manifest("launch", SMALL, &terms));
    cluster.wait_usage("launch", "Active", 0, 1);
    let waiting = [
        ("vision", "video-hd", CUBE, "4h"),
        ("language", "llm-eval", SMALL, "2h"),
        ("language", "reward", SMALL, "3h"),
    ];
    for (team, name, shape, max_run) in waiting {
        cluster.submit(&limited(Workload::job(name, shape).namespace(team), Some(max_run)));
    }
    let is_ours =
        |run: &Value| TEAMS.iter().any(|(team, ..)| run["metadata"]["namespace"] == *team);
    wait_until("every run to be on record", || {
        cluster.list(RUN).iter().filter(|run| is_ours(run)).count() == holders.len() + waiting.len()
    });

    // A server takes up the record only as it starts.
    cluster.replica().server.kill();
    for (job, since) in &holders {
        backdate(cluster, job, *since);
    }
    for run in cluster.list(RUN).iter().filter(|run| is_ours(run)) {
        cluster.patch(run, &json!({ "spec": { "submitter": user(run.namespace()) } }));
    }
    cluster.create_all(&past_week(now));
    cluster.replica().restart_server();
}

fn backdate(cluster: &Cluster, job: &Workload, since: Time) {
    let bound = json!({ "type": "PodScheduled", "status": "True", "lastTransitionTime": since });
    for pod in cluster.pods_of(job) {
        cluster.patch_status(&pod, &json!({ "conditions": [bound] }));
    }
    let status = json!({ "submitted": since, "started": since, "chipSeconds": [{ "at": since }] });
    cluster.patch(&cluster.wait_record(job, "Running"), &json!({ "status": status }));
}

/// The same records every time, which lead up to each pool's holder.
fn past_week(now: Time) -> Vec<Value> {
    let (mut rng, mut records) = (Rng::with_seed(5), Vec::new());
    for (pool, shape, holder) in POOLS {
        let (mut next_team, _, hours, _) = holder.unwrap_or(("", "", 1, None));
        let mut end = now - hours * HOUR;
        while end > now - 7 * 24 * HOUR {
            let (team, _, user) = TEAMS[rng.usize(..TEAMS.len())];
            let name = format!("{}-{}", PAST_JOBS[rng.usize(..PAST_JOBS.len())], records.len());
            let start = end - Duration::from_mins(rng.u64(90..420));
            let job = Workload::job(&name, shape).namespace(team);
            let mut run = runs::succeeded(&job, user, pool, start..end);
            if !["", team].contains(&next_team) && rng.u8(..3) == 0 {
                run.status.cause = Some(RunCause::Preempted);
                run.status.stopped_for = Some(format!("queue {next_team}").into());
                run.status.interrupted_chip_seconds = run.status.chip_seconds.total().used;
            }
            records.push(run::manifest(&run));
            let is_idle = rng.u8(..3) == 0;
            next_team = if is_idle { "" } else { team };
            end = start - Duration::from_mins(if is_idle { rng.u64(20..240) } else { 0 });
        }
    }
    records
}

/// The idle hosts that the tutorial and the examples for time limits and task fleets run on.
pub(crate) fn add_spare_hosts(cluster: &Cluster) {
    const FLEX_START: &str = "cloud.google.com/gke-flex-start";
    let mut lent = nodes::pool("flex", Shape::v6e("4x4"));
    for node in &mut lent {
        node.label(FLEX_START, "true").taint(FLEX_START, "true");
    }
    let tiny = nodes::single_hosts("tiny", 4, Shape::v6e("1x1").chips_per_host(1));
    cluster.add_nodes([nodes::pools("spare-", 2, Shape::v5e("4x4")), lent, tiny].concat());
}
