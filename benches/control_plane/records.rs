//! What the record of runs costs: in a burst, with a full archive, and under a still queue.

use std::{thread, time::Duration};

use serde_json::Value;
use slicekeeper::{model::Time, record::MOST_RECORDS, translate::run};

use crate::{
    contender::Contender,
    harness::{report::Targets, timed, usage},
    scenario::{Outcome, SHAPE, Scenario, pool_name},
    support::{
        Cluster, Mode, Shape, Workload, nodes,
        runs::{self, RUN},
        tools,
        wait::wait_within,
    },
};

const TEAMS: usize = 10;
const WAITING: usize = 1_500;
const STILL: Duration = Duration::from_mins(1);

pub(crate) fn burst(pools: usize, stored: usize, flags: &[&str]) -> (Outcome, Scenario) {
    let scenario = Scenario::prepare_with(Contender::Gates, pools, 0, |cluster| {
        cluster.install_records();
        store(cluster, stored, pools);
        cluster.serve(Mode::Gates, flags);
    });
    (scenario.run(), scenario)
}

pub(crate) fn compare_bursts(pools: usize, targets: &mut Targets) {
    let [off, on] = [&["--history=off"][..], &[]].map(|flags| burst(pools, 0, flags).0.burst);
    println!("A burst takes {off:.1?} without records, and {on:.1?} with.");
    targets.ratio("records: burst, against none", on, off, 1.1);
}

/// With as many records as are ever kept, once the burst's own have been added.
pub(crate) fn measure_archive(pools: usize, targets: &mut Targets) {
    let (_, Scenario { cluster, .. }) = burst(pools, MOST_RECORDS - pools, &[]);
    wait_within(Duration::from_mins(5), "the records to be taken up and added to", || {
        thread::sleep(Duration::from_secs(2));
        let open = cluster.must("GET", &RUN.path("default"), &Value::Null);
        (open.items("/items").len() == pools).then_some(())
    });
    let memory = usage::peak_resident(cluster.replica().server.id());
    targets.at_most("records: peak memory with a full archive", memory, 44.0, " MiB");
    for command in ["history -A", "history -A -ojson", "usage -A"] {
        let (took, memory) = cost(&cluster, command);
        targets.at_most(&format!("{command}: time"), took.as_secs_f64(), 5.0, " s");
        targets.at_most(&format!("{command}: memory"), memory, 200.0, " MiB");
    }
}

/// Records of runs that ended in the last week.
fn store(cluster: &Cluster, count: usize, pools: usize) {
    let record = |nth: usize| {
        let started = Time::now() - Duration::from_secs(3_600 + 30 * nth as u64);
        let job = Workload::job(&format!("experiment-{nth}"), SHAPE)
            .namespace(&format!("past-{}", nth % TEAMS));
        let (user, period) =
            (format!("user-{}@example.com", nth % 70), started..started + Duration::from_mins(50));
        let mut manifest =
            run::manifest(&runs::succeeded(&job, &user, &pool_name(nth % pools), period));
        manifest["metadata"]["managedFields"] = serde_json::json!([{}]);
        manifest
    };
    for team in 0..TEAMS {
        cluster.create_namespace(&format!("past-{team}"), &serde_json::json!({}));
    }
    cluster.create_all(&(0..count).map(record).collect::<Vec<_>>());
}

/// A command's time, and its peak memory in MiB as last read before it exits.
fn cost(cluster: &Cluster, line: &str) -> (Duration, f64) {
    let mut command = tools::command(tools::slicekeeper());
    command.args(line.split(' ')).env("KUBECONFIG", cluster.kubeconfig());
    let (memory, took) = timed(|| {
        let mut child = command.stdout(std::process::Stdio::piped()).spawn().expect("a process");
        let mut stdout = child.stdout.take().expect("a pipe");
        let drain = thread::spawn(move || std::io::copy(&mut stdout, &mut std::io::sink()));
        let mut memory = 0.0;
        while let Some(peak) = usage::peak_resident_if_running(child.id()) {
            memory = peak;
            thread::sleep(Duration::from_millis(2));
        }
        assert!(child.wait().expect("an exit").success(), "{line} failed");
        drain.join().expect("a reader").expect("output");
        memory
    });
    (took, memory)
}

/// With a long queue behind one holder, once every run has been told its place.
pub(crate) fn measure_still_queue(targets: &mut Targets) {
    let (mut cluster, shape) = (Cluster::bare(), Shape::v6e("2x2"));
    cluster.never_reuse();
    cluster.stop_watching();
    cluster.install_records();
    cluster.add_nodes(nodes::single_hosts("host", 1, shape));
    cluster.serve(Mode::Gates, &[]);
    let job = |nth| Workload::job(&format!("job-{nth:04}"), shape).manifest().expect("a Job");
    cluster.create_all(&(0..=WAITING).map(job).collect::<Vec<_>>());
    wait_within(Duration::from_mins(15), "every run to have a place", || {
        thread::sleep(Duration::from_secs(10));
        let mut places: Vec<_> =
            cluster.list(RUN).iter().filter_map(|it| it["status"]["position"].as_u64()).collect();
        places.sort_unstable();
        places.into_iter().eq(1..=WAITING as u64).then_some(())
    });
    let versions = || -> Vec<Value> {
        cluster.list(RUN).iter().map(|it| it["metadata"]["resourceVersion"].clone()).collect()
    };
    let before = versions();
    thread::sleep(STILL);
    let written = before.iter().zip(&versions()).filter(|(before, after)| before != after).count();
    targets.at_most("records: runs written in a still minute", written as f64, 0.0, "");
}
