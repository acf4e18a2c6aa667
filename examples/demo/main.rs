//! slicekeeper on a real control plane with simulated TPU nodes. Run it with `make demo`.

mod busy_fleet;
#[path = "../../tests/support/mod.rs"]
mod support;

use std::{
    env, fs,
    path::{Path, PathBuf},
    process::Command,
    thread,
};

use clap::Parser;
use serde_json::json;
use support::{
    Cluster, Mode, Shape, SliceController, Workload,
    browser::{Browser, Page},
    nodes, queues,
    shape::{NODE_POOL, SLICE_TOPOLOGY, TPU},
    slices::{Delays, ready_reason},
    tools, wait_for, wait_until,
};

const SHAPE: Shape = Shape::v6e("4x4");

#[derive(Parser)]
struct Args {
    /// Leave a busy fleet running, for the page and for kubectl, until Ctrl-C
    #[arg(long)]
    keep: bool,
    /// Run in gates mode instead of extender mode
    #[arg(long)]
    gates: bool,
    /// Only draw the page of the busy fleet into this PNG file
    #[arg(long, value_name = "FILE")]
    screenshot: Option<PathBuf>,
}

fn main() {
    let args = Args::parse();
    println!("Starting etcd, kube-apiserver, kube-scheduler and the Job controller on loopback.");
    if let Some(file) = &args.screenshot {
        return screenshot(file);
    }
    println!("The cluster has 8 simulated v6e 4x4 slices of 4 hosts. Each job needs a whole one.");
    without_slicekeeper();

    let mode = if args.gates { Mode::Gates } else { Mode::Extender };
    let cluster = with_slicekeeper(mode);
    let gke = SliceController::start(&cluster);
    whole_slices(&cluster);
    let borrower = reclaim(&cluster);
    restart(&cluster);
    partial_request(&cluster);
    dynamic_slice(&cluster, &gke);
    look_around(&cluster, mode);

    heading("What happened to the borrower");
    cluster.wait_record(&borrower, "Preempted");
    show(&cluster, mode, &format!("history job/{}", borrower.name));
    if args.keep {
        keep(&cluster, mode);
    }
    heading("All of it on one page");
    let file = tools::slicekeeper().with_file_name("demo.html");
    let saved = tools::run(slicekeeper(&cluster, mode).args(["ui", "--save"]).arg(&file));
    saved.success();
    println!("Open file://{}", fs::canonicalize(file).expect("a saved page").display());
    println!("For a live page and a fleet to try things on, run: make demo ARGS=--keep");
}

fn with_slicekeeper(mode: Mode) -> Cluster {
    let mut cluster = Cluster::bare();
    cluster.install_queues();
    cluster.install_reservations();
    cluster.install_records();
    cluster.serve(mode, &["--slice-idle=2s"]);
    cluster
}

fn slicekeeper(cluster: &Cluster, mode: Mode) -> Command {
    let mut command = tools::command(tools::slicekeeper());
    command.env("KUBECONFIG", cluster.kubeconfig());
    // A server in a pod would publish this.
    command.env("SLICEKEEPER_SERVER_FLAGS", format!("--mode={mode}"));
    command
        .envs(env::vars().filter(|(name, _)| ["TERM", "NO_COLOR", "COLUMNS"].contains(&&**name)));
    command
}

fn show(cluster: &Cluster, mode: Mode, line: &str) {
    println!("$ slicekeeper {line}");
    let status = slicekeeper(cluster, mode).args(line.split(' ')).status();
    assert!(status.expect("start slicekeeper").success());
}

fn serve_page(cluster: &Cluster, mode: Mode) -> Page {
    let mut command = slicekeeper(cluster, mode);
    command.arg("ui");
    Page::serve(command)
}

fn keep(cluster: &Cluster, mode: Mode) -> ! {
    heading("Adding three busy teams with a made-up week behind them, and some spare hosts");
    busy_fleet::add(cluster);
    busy_fleet::add_spare_hosts(cluster);
    let page = serve_page(cluster, mode);
    println!("The page is at {}", page.url);

    heading(
        "The cluster is yours until Ctrl-C. To follow docs/tutorial.md, paste in another terminal:",
    );
    let folder = |program: PathBuf| fs::canonicalize(program.with_file_name("")).expect("a folder");
    let [ours, kubectl] = [tools::slicekeeper(), tools::path("kubectl")].map(folder);
    println!("export KUBECONFIG='{}'", cluster.kubeconfig());
    println!("export PATH='{}':'{}':\"$PATH\"", ours.display(), kubectl.display());
    println!("export SLICEKEEPER_SERVER_FLAGS=--mode={mode}");
    loop {
        thread::park();
    }
}

fn screenshot(file: &Path) {
    let cluster = with_slicekeeper(Mode::Gates);
    busy_fleet::add(&cluster);
    let (page, browser) = (serve_page(&cluster, Mode::Gates), Browser::start());
    browser.open(&page.url);
    browser.wait_text("#timeline .past", "pretrain");
    fs::write(file, browser.screenshot()).expect("write the picture");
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
    heading("A server loses all its pods, while a job waits for a slice of its shape");
    let shape = Shape::v6e("2x4");
    cluster.add_nodes(nodes::pool("serve", shape));
    let (server, job) = (Workload::deployment("server", shape), Workload::job("batch", shape));
    let slice = cluster.place(&server);
    cluster.enqueue(&job);
    for pod in cluster.pods_of(&server) {
        cluster.delete(&pod);
    }
    assert_eq!(cluster.wait_whole(&server), slice, "it should return to its slice");
    println!("The slice {slice} is held for the server's new pods, and the job still waits.");
}

/// Returns the borrower that was preempted.
fn reclaim(cluster: &Cluster) -> Workload {
    heading("The team research is guaranteed one slice, and the fleet is full");
    let others = json!({ "namespaces": ["default"], "minRun": 0 });
    let specs = [("others", others), ("research", queues::slices(SHAPE, 1, None))];
    for (name, spec) in specs {
        cluster.create(&queues::manifest(name, &spec));
    }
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
    Workload::job(victim, SHAPE)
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

    show(cluster, mode, "status");
    println!();
    show(cluster, mode, "explain job/train");
}
