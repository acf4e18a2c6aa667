//! `slicekeeper serve`: wires the webhook, the extender and the controller to one port.

use std::{
    io,
    net::SocketAddr,
    path::PathBuf,
    process::ExitCode,
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use anyhow::Context;
use kube::Client;
use tokio::sync::{oneshot, watch};
use tracing::{info, level_filters::LevelFilter};
use tracing_subscriber::EnvFilter;

use super::{
    connection, manifest,
    policy::{DurationArg, DurationOrOff},
    settings::Settings,
};
use crate::{
    admission::Mode,
    cluster::{
        Sidecar,
        controller::Controller,
        evictions::Evictions,
        governance, identity,
        lease::{self, Election, LeaseName, Role},
        version,
    },
    server::{
        self, App, Server,
        tls::{self, Tls},
    },
};

const EXAMPLES: &str = "\
Example:
  slicekeeper serve --listen 127.0.0.1:10250 --tls-cert tls.crt --tls-key tls.key \\
    --kubeconfig admin.conf

RUST_LOG filters the logs, as in RUST_LOG=slicekeeper=debug.";

/// One thread can watch and write while another answers. The planner runs on neither. More would
/// only cost memory on a large node.
const THREADS: usize = 2;

/// Run the admission webhook and the scheduler extender
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(super) struct Args {
    /// The address and port to serve on
    #[arg(long, value_name = "ADDR")]
    listen: SocketAddr,
    /// The server's certificate, in PEM; reloaded when it changes
    #[arg(long, value_name = "FILE")]
    tls_cert: PathBuf,
    /// The certificate's key, in PEM
    #[arg(long, value_name = "FILE")]
    tls_key: PathBuf,
    /// Let holders of this CA's certificates call the extender; otherwise only loopback may
    #[arg(long, value_name = "FILE")]
    client_ca: Option<PathBuf>,
    /// The cluster to serve [default: the pod's own account]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// Accelerators to add to the built-in catalogue
    #[arg(long, value_name = "FILE")]
    catalog: Option<PathBuf>,
    /// Keep serving this long after SIGTERM, while endpoints are updated
    #[arg(long, value_name = "DURATION", default_value_t = DurationArg(Duration::ZERO))]
    drain_delay: DurationArg,
    /// Keep each run's record this long after it has ended; off keeps no records
    #[arg(long, value_name = "DURATION", default_value = "30d")]
    history: DurationOrOff,
    /// How logs are written to standard error
    #[arg(long, value_enum, default_value_t)]
    log_format: LogFormat,
    #[command(flatten)]
    settings: Settings,
    #[command(flatten)]
    election: ElectionArgs,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Replicas")]
struct ElectionArgs {
    /// Decide only while the kube-scheduler on this host holds this Lease
    #[arg(long, value_name = "NAMESPACE/NAME", conflicts_with = "lease")]
    scheduler_lease: Option<LeaseName>,
    /// That kube-scheduler's secure port, whose health /healthz/scheduler then reports
    #[arg(long, value_name = "ADDR", requires = "scheduler_lease")]
    scheduler_health: Option<SocketAddr>,
    /// Decide only while holding this Lease
    #[arg(long, value_name = "NAMESPACE/NAME")]
    lease: Option<LeaseName>,
    /// This replica's name [default: the host name]
    #[arg(long, value_name = "NAME")]
    identity: Option<String>,
    /// Label this replica's pod slicekeeper.io/decider=true while it holds --lease
    #[arg(long, requires = "lease")]
    label_decider: bool,
}

#[derive(Clone, Copy, Default, clap::ValueEnum)]
enum LogFormat {
    #[default]
    Json,
    Text,
}

pub(super) fn run(args: Args) -> anyhow::Result<ExitCode> {
    let filter =
        EnvFilter::builder().with_default_directive(LevelFilter::INFO.into()).from_env_lossy();
    let logs = tracing_subscriber::fmt().with_env_filter(filter).with_writer(io::stderr);
    match args.log_format {
        LogFormat::Json => logs.json().flatten_event(true).init(),
        LogFormat::Text => logs.with_ansi(false).init(),
    }
    let runtime =
        tokio::runtime::Builder::new_multi_thread().worker_threads(THREADS).enable_all().build()?;
    runtime.block_on(serve(args))?;
    Ok(ExitCode::SUCCESS)
}

async fn serve(args: Args) -> anyhow::Result<()> {
    let terminated = server::termination()?;
    let mut rules = args.settings.rules(manifest::read_catalog(args.catalog.as_deref())?);
    rules.gates_other_schedulers = args.client_ca.is_some();
    let tls = Tls::load(tls::Files {
        cert: args.tls_cert,
        key: args.tls_key,
        client_ca: args.client_ca,
    })?;
    let mut config = connection::server_config(args.kubeconfig.as_deref()).await?;
    // Every caller retries by itself, and a late write is worse than none.
    config.default_retry = false;
    info!(version = env!("CARGO_PKG_VERSION"), mode = ?rules.mode, cluster = %config.cluster_url, "starting");
    let client = connection::client(config)?;
    let sidecar = args.election.scheduler_health.map(Sidecar::new).transpose()?;
    let controller = Controller::new(args.settings.policy())
        .with_lease(args.election.lease())
        .with_history(args.history.0);
    let election = args.election.choose()?;
    let server = Server::bind(args.listen, tls.clone()).await?;

    let mut app = App::new(rules, controller, tls);
    (app.sidecar, app.evictions) = (sidecar, Some(Evictions::new(client.clone())));
    let app = Arc::new(app);
    let (announce, announced) = watch::channel(Role::Standby);
    let (resign, resigned) = oneshot::channel();
    let election = tokio::spawn(
        election.run(client.clone(), announce, async { resigned.await.unwrap_or(()) }),
    );
    tokio::spawn(introduce(client.clone(), app.clone(), serde_json::to_string(&args.settings)?));
    tokio::spawn(follow_governance(client.clone(), app.clone()));
    let minor = app.metrics.kubernetes_minor.clone();
    tokio::spawn(version::follow(client.clone(), move |it| _ = minor.set(it.into())));
    let controller = tokio::spawn({
        let app = app.clone();
        async move { app.controller.run(client, announced, |it| app.metrics.count(it)).await }
    });

    let shutdown = async {
        terminated.await;
        app.draining.store(true, Ordering::Relaxed);
        // The next replica takes over while this one still answers admission.
        resign.send(()).unwrap_or(());
    };
    tokio::select! {
        () = server.serve(app.clone().router(), args.drain_delay.0, shutdown) => {}
        Err(error) = controller => return Err(error).context("the controller stopped"),
    }
    election.await.context("the election stopped")
}

async fn follow_governance(client: Client, app: Arc<App>) {
    let apply = |change| app.rules.write().governance.apply(change);
    governance::follow(client, apply, || app.knows_governance.store(true, Ordering::Relaxed)).await;
}

/// Learns who the server is to the API server, and keeps its pod saying how it runs.
async fn introduce(client: Client, app: Arc<App>, settings: String) {
    let user = identity::review(&client).await;
    // The chart exempts our account in the webhook's own rules, so it can do without a name.
    app.own_user.set(user.username.clone()).unwrap_or(());
    // An observer may change no pod, not even its own. `status` reads its Deployment instead.
    if app.rules.read().mode != Mode::Observe {
        identity::publish(&client, &user, &settings, app.controller.degradations()).await;
    }
}

impl ElectionArgs {
    fn lease(&self) -> Option<LeaseName> {
        self.scheduler_lease.as_ref().or(self.lease.as_ref()).cloned()
    }

    fn choose(self) -> anyhow::Result<Election> {
        let identity = || {
            self.identity
                .map_or_else(lease::host_name, Ok)
                .context("cannot read the host name; pass --identity")
        };
        Ok(match (self.scheduler_lease, self.lease) {
            (Some(lease), _) => Election::Follow { lease, identity: identity()? },
            (None, Some(lease)) => {
                Election::Hold { lease, identity: identity()?, label_decider: self.label_decider }
            }
            (None, None) => Election::Always,
        })
    }
}
