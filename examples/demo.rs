//! slicekeeper on a real control plane with simulated TPU nodes. Run it with `make demo`.

#[path = "../tests/support/mod.rs"]
mod support;

use std::{env, thread};

use clap::Parser;
use serde_json::json;
use support::{
    Cluster, Mode, Shape, SliceController, Workload, nodes, queues,
    shape::{NODE_POOL, SLICE_TOPOLOGY, TPU},
    slices::{Delays, ready_reason},
    tools, wait_for, wait_until,
};

const SHAPE: Shape = Shape::v6e("4x4");

#[derive(Parser)]
struct Args {
    /// Leave the cluster running for kubectl, until Ctrl-C
    #[arg(long)]
    keep: bool,
    /// Run in gates mode instead of extender mode
    #[arg(long)]
    gates: bool,
}

fn main() {
    let args = Args::parse();
    println!("Starting etcd, kube-apiserver, kube-scheduler and the Job controller on loopback.");
    println!("The cluster has 8 simulated v6e 4x4 slices of 4 hosts. Each job needs a whole one.");
    without_slicekeeper();

    let mut cluster = Cluster::bare();
    let gke = SliceController::start(&cluster);
    cluster.install_queues();
    let mode = if args.gates { Mode::Gates } else { Mode::Extender };
    cluster.serve(mode, &["--slice-idle=2s"]);
    whole_slices(&cluster);
    restart(&cluster);
    reclaim(&cluster);
    partial_request(&cluster);
    dynamic_slice(&cluster, &gke);
    look_around(&cluster, mode);

    if args.keep {
        prepare_for_the_docs(&cluster);
        heading("The cluster is yours until Ctrl-C. In another terminal:");
        println!("export KUBECONFIG='{}'", cluster.kubeconfig());
        println!("export SLICEKEEPER_SERVER_FLAGS=--mode={mode}");
        println!("'{}' status --watch", tools::slicekeeper().display());
        println!("'{}' get pods --output wide", tools::path("kubectl").display());
        loop {
            thread::park();
        }
    }
}

/// Adds what the examples for reservations, time limits and fleets need.
fn prepare_for_the_docs(cluster: &Cluster) {
    const FLEX_START: &str = "cloud.google.com/gke-flex-start";
    cluster.install_reservations();
    let mut lent = nodes::pool("flex", SHAPE);
    for node in &mut lent {
        node.label(FLEX_START, "true").taint(FLEX_START, "true");
    }
    let small = nodes::single_hosts("small", 4, Shape::v6e("1x1").chips_per_host(1));
    cluster.add_nodes([lent, small].concat());

    heading("Also added: the TpuReservation CRD, a flex-start slice and four one-chip hosts");
    println!("Nothing runs in the pods. To end one:");
    println!(
        r#"kubectl patch pod NAME --subresource=status -p '{{"status":{{"phase":"Succeeded"}}}}'"#
    );
}

fn heading(text: &str) {
    println!("\n== {text}\n");
}

fn twelve_jobs() -> Vec<Workload> {
    (1..=12).map(|number| Workload::job(&format!("job-{number:02}"), SHAPE)).collect()
}

fn submit_together(cluster: &Cluster, jobs: &[Workload]) {
    cluster.add_nodes(nodes::pools("slice", 8, SHAPE));
    cluster.create_all(&jobs.iter().filter_map(Workload::manifest).collect::<Vec<_>>());
    wait_until("all 32 hosts to be taken", || {
        cluster.pods().iter().filter(|pod| pod.phase() == "Running").count() == 32
    });
}

/// Prints where each job is, and returns those that can run.
fn report<'a>(
    cluster: &Cluster,
    jobs: &'a [Workload],
    why: impl Fn(&Workload) -> String,
) -> Vec<&'a Workload> {
    let mut whole = Vec::new();
    for job in jobs {
        let slices = cluster.slices_of(job);
        let names = slices.keys().map(String::as_str).collect::<Vec<_>>().join(", ");
        let (state, detail) = match slices.len() {
            0 => ("waiting", why(job)),
            1 if cluster.is_running(job) => {
                whole.push(job);
                ("whole", names)
            }
            _ => ("SPLIT", format!("{} of 4 pods, on {names}", cluster.bound_pods_of(job).len())),
        };
        println!("{}  {state:<7}  {detail}", job.name);
    }
    println!("\nAll 32 hosts are taken, and {} of {} jobs can run.", whole.len(), jobs.len());
    whole
}

fn without_slicekeeper() {
    let mut cluster = Cluster::bare();
    cluster.start_default_scheduler();
    heading("12 jobs, with kube-scheduler alone");
    let jobs: Vec<_> = twelve_jobs().into_iter().map(|job| job.tolerating(TPU)).collect();
    submit_together(&cluster, &jobs);
    report(&cluster, &jobs, |_| "no host is free".to_owned());
}

fn whole_slices(cluster: &Cluster) {
    heading("The same 12 jobs, with slicekeeper");
    let jobs = twelve_jobs();
    submit_together(cluster, &jobs);
    let whole = report(cluster, &jobs, |job| cluster.wait_waiting(job));
    assert_eq!(whole.len(), 8, "every slice should run one job");

    let waiting: Vec<_> = jobs.iter().filter(|job| !cluster.is_running(job)).collect();
    cluster.finish(whole[0]);
    let next =
        wait_for("a waiting job to run", || waiting.iter().find(|job| cluster.is_running(job)));
    println!("{} finishes, and {} takes {}.", whole[0].name, next.name, cluster.wait_whole(next));
}

fn restart(cluster: &Cluster) {
    heading("A job loses all its pods, while three others wait");
    let job = twelve_jobs().into_iter().find(|job| cluster.is_running(job)).expect("a running job");
    let slice = cluster.wait_whole(&job);
    for pod in cluster.pods_of(&job) {
        cluster.end_pod(&pod, "Failed");
    }
    let kept = wait_for("the slice to be kept", || {
        let events = cluster.events().into_iter();
        events.filter(|it| it["reason"] == "SlicesKept").last()
    });
    println!("{} is told: {}.", job.name, kept.text("/message"));
    println!("After four failures, the Job controller backs off for 80 seconds.");
    assert_eq!(cluster.wait_whole(&job), slice, "it should return to its slice");
    println!("Its new pods return to {slice}, and nobody else got in between.");
}

fn reclaim(cluster: &Cluster) {
    heading("The team research is guaranteed one slice, and the fleet is full");
    let others = json!({ "namespaces": ["default"], "minRun": 0 });
    let specs = [("others", others), ("research", queues::slices(SHAPE, 1, None))];
    let created = specs.map(|(name, spec)| cluster.create(&queues::manifest(name, &spec)));
    cluster.wait_share("others", [128, 128, 48]);

    let job = Workload::job("owed", SHAPE).namespace("research");
    let slice = cluster.place(&job);
    let requeued = wait_for("a borrower to be requeued", || {
        cluster.events().into_iter().find(|it| it["reason"] == "Requeued")
    });
    let victim = requeued.text("/involvedObject/name");
    println!(
        "Its job takes {slice} back. {victim} had borrowed it, and is requeued with no retry lost."
    );
    cluster.wait_share("others", [112, 112, 64]);
    cluster.wait_share("research", [16, 0, 0]);
    print!("\n$ kubectl get tpuqueues\n{}", cluster.kubectl(&["get", "tpuqueues"]).success());

    // The scenes that follow have no queues.
    cluster.finish(&job);
    cluster.wait_share("others", [128, 128, 48]);
    for queue in &created {
        cluster.delete(queue);
    }
}

fn partial_request(cluster: &Cluster) {
    heading("A job that asks for 2 of a host's 4 chips");
    let job = Workload::job("half", SHAPE).limit(TPU, 2).manifest().expect("a Job");
    println!("{}", cluster.try_create(&job).expect_err("a refusal").message);
}

fn dynamic_slice(cluster: &Cluster, gke: &SliceController) {
    heading("A TPU7x job that asks for 4x4x8, on three idle cubes with no interconnect");
    cluster.add_nodes(nodes::cubes("b1", 3));
    let second = std::time::Duration::from_secs(1);
    gke.set_delays(Delays { activation: second, deactivation: second, ..Delays::default() });
    let job = Workload::job("large", Shape::tpu7x("4x4x8")).annotation(SLICE_TOPOLOGY, "4x4x8");
    cluster.submit(&job);

    let slice = wait_for("a Slice", || gke.slices().pop());
    println!("slicekeeper creates Slice {} from {}.", slice.name(), slice["spec"]["partitionIds"]);
    let name = cluster.wait_whole(&job);
    let state = gke.slice(&name).expect("the job's Slice");
    println!("It becomes {}, and all {} pods run on it.", ready_reason(&state), job.size);

    cluster.finish(&job);
    wait_until("the Slice to go", || gke.slices().is_empty());
    println!(
        "The job finishes. After 2 idle seconds the Slice is deleted, and its cubes are free."
    );
}

fn look_around(cluster: &Cluster, mode: Mode) {
    heading("A host fails, and two more TPU7x jobs arrive");
    cluster.set_node_ready("b1-c2-5", false);
    let dynamic = |name, topology| {
        Workload::job(name, Shape::tpu7x(topology)).annotation(SLICE_TOPOLOGY, topology)
    };
    let (tune, train) = (dynamic("tune", "2x4x4"), dynamic("train", "4x4x8"));
    cluster.submit(&tune.clone().selector(NODE_POOL, "b1-c0"));
    cluster.wait_whole(&tune);
    cluster.submit(&train);
    cluster.wait_waiting(&train);

    for line in ["status", "explain job/train"] {
        println!("$ slicekeeper {line}");
        let mut command = tools::command(tools::slicekeeper());
        command.args(line.split(' ')).env("KUBECONFIG", cluster.kubeconfig());
        // A server in a pod would publish this.
        command.env("SLICEKEEPER_SERVER_FLAGS", format!("--mode={mode}"));
        command.envs(
            env::vars().filter(|(name, _)| ["TERM", "NO_COLOR", "COLUMNS"].contains(&&**name)),
        );
        assert!(command.status().expect("start slicekeeper").success());
        println!();
    }
}
