//! Finding a cluster as kubectl does, and saying in one line why it can't be used.

use std::{
    env,
    error::Error,
    io, iter,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{anyhow, bail};
use kube::{
    Client, Config,
    client::AuthError,
    config::{ExecConfig, KubeConfigOptions, Kubeconfig, KubeconfigError},
};

use crate::cluster::FetchError;

/// kubectl's connection options, to flatten into a command's `Args`.
#[derive(Clone, Debug, Default, clap::Args)]
pub struct Connection {
    /// The kubeconfig file [default: $KUBECONFIG, then ~/.kube/config, then the pod's own account]
    #[arg(long, value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,
    /// The kubeconfig context to use
    #[arg(long, value_name = "NAME")]
    pub context: Option<String>,
    /// The namespace to look in
    #[arg(short, long, value_parser = namespace)]
    pub namespace: Option<String>,
}

/// A cluster that a command talks to.
#[derive(Clone)]
pub struct Cluster {
    pub client: Client,
    /// The namespace of `-n`, else the context's.
    pub namespace: String,
    server: String,
    /// As `HOST:PORT`, since its URL may hold a password.
    proxy: Option<String>,
    plugin: Option<ExecConfig>,
}

impl Connection {
    /// Makes a client. It sends nothing yet.
    pub async fn connect(&self) -> anyhow::Result<Cluster> {
        let mut config = self.config().await?;
        // Someone is waiting at a terminal.
        config.connect_timeout = Some(Duration::from_secs(10));
        Ok(Cluster {
            namespace: self.namespace.clone().unwrap_or_else(|| config.default_namespace.clone()),
            server: config.cluster_url.to_string().trim_end_matches('/').to_owned(),
            proxy: (config.proxy_url.as_ref())
                .and_then(|url| url.authority()?.as_str().rsplit('@').next().map(str::to_owned)),
            plugin: config.auth_info.exec.clone(),
            client: client(config)?,
        })
    }

    async fn config(&self) -> anyhow::Result<Config> {
        let files = self.kubeconfig.clone().map_or_else(ambient_files, |file| vec![file]);
        if !files.is_empty() {
            return from_files(&files, self.context.clone()).await;
        }
        if self.context.is_some() || env::var_os("KUBERNETES_SERVICE_HOST").is_none() {
            bail!(
                "found no kubeconfig; pass --kubeconfig FILE, set KUBECONFIG, or run \
                 `gcloud container clusters get-credentials CLUSTER`"
            );
        }
        in_cluster()
    }
}

impl Cluster {
    /// The URL of its API server.
    pub fn server(&self) -> &str {
        &self.server
    }

    /// The same as [`Self::explain`], for a read that may also time out.
    pub fn describe(&self, error: &FetchError) -> anyhow::Error {
        match error {
            FetchError::Request(error) => self.explain(error),
            FetchError::Timeout(_) => anyhow!("{error}"),
        }
    }

    /// Turns a failed request into one line that ends with the fix.
    pub fn explain(&self, error: &kube::Error) -> anyhow::Error {
        let server = &self.server;
        if let Some(failure) = plugin_failure(self.plugin.as_ref(), error) {
            return failure;
        }
        let root = causes(error).last().unwrap_or(error);
        let refused = causes(error)
            .filter_map(|cause| cause.downcast_ref::<io::Error>())
            .any(|cause| cause.kind() == io::ErrorKind::ConnectionRefused);
        match error {
            kube::Error::Api(status) => match status.code {
                401 => anyhow!("{server} refused your credentials; log in to the cluster again"),
                403 => anyhow!("{}; ask a cluster admin for a role that allows it", status.message),
                code => anyhow!("{server} answered {code}: {}", status.message),
            },
            kube::Error::Auth(cause) => {
                anyhow!("cannot get credentials for {server}: {cause}; log in to the cluster again")
            }
            kube::Error::Service(_) if let Some(proxy) = &self.proxy => anyhow!(
                "cannot reach {server} through the proxy {proxy}: {root}; check that the proxy runs"
            ),
            _ if refused => anyhow!(
                "{server} refused the connection; start the cluster, or choose another with --context"
            ),
            kube::Error::Service(_) | kube::Error::HyperError(_) => {
                anyhow!("cannot reach {server}: {root}; check with `kubectl cluster-info`")
            }
            _ => anyhow!("a request to {server} failed: {error}"),
        }
    }
}

/// The server's settings: this file's current context, or else its pod's account. It never picks
/// up an ambient kubeconfig, because it writes to whatever cluster it is given.
pub async fn server_config(kubeconfig: Option<&Path>) -> anyhow::Result<Config> {
    match kubeconfig {
        Some(file) => from_files(&[file.to_owned()], None).await,
        None => in_cluster(),
    }
}

/// Makes a client from settings.
pub fn client(config: Config) -> anyhow::Result<Client> {
    let plugin = config.auth_info.exec.clone();
    Client::try_from(config).map_err(|error| {
        plugin_failure(plugin.as_ref(), &error).unwrap_or_else(|| {
            anyhow!(error).context("cannot use the cluster's credentials; check the kubeconfig")
        })
    })
}

fn causes(error: &kube::Error) -> impl Iterator<Item = &(dyn Error + 'static)> {
    iter::successors(Some(error as &dyn Error), |&error| error.source())
}

/// Says why the kubeconfig's exec plugin gave no credentials. What it printed to standard output
/// may be secret, and is left out.
fn plugin_failure(plugin: Option<&ExecConfig>, error: &kube::Error) -> Option<anyhow::Error> {
    let ExecConfig { command, install_hint, .. } = plugin?;
    let what = match causes(error).find_map(|cause| cause.downcast_ref())? {
        AuthError::AuthExecStart(cause) if cause.kind() == io::ErrorKind::NotFound => {
            let hint = install_hint.as_deref().unwrap_or("install it, or put it on your PATH");
            format!("is not installed; {hint}")
        }
        AuthError::AuthExecStart(cause) => format!("cannot be run: {cause}"),
        // One that may ask questions has written to the terminal itself.
        AuthError::AuthExecRun { out, .. } => match String::from_utf8_lossy(&out.stderr).trim() {
            "" => format!("failed ({}); log in to the cluster again", out.status),
            message => format!("failed ({}): {message}", out.status),
        },
        AuthError::AuthExecParse(_) | AuthError::ExecPluginFailed => {
            "printed no credentials; run it by hand to see why".to_owned()
        }
        _ => return None,
    };
    Some(anyhow!("the kubeconfig's credential plugin {:?} {what}", command.as_ref()?))
}

/// Runs a command's requests on the current thread.
pub fn block_on<T>(work: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(work)
}

/// The files of `KUBECONFIG`, or the one at home. Like kubectl, it passes over missing ones.
fn ambient_files() -> Vec<PathBuf> {
    let mut files: Vec<_> = match env::var_os("KUBECONFIG").filter(|list| !list.is_empty()) {
        Some(list) => env::split_paths(&list).collect(),
        None => env::home_dir().map(|home| home.join(".kube/config")).into_iter().collect(),
    };
    files.retain(|file| file.exists());
    files
}

async fn from_files(files: &[PathBuf], context: Option<String>) -> anyhow::Result<Config> {
    let mut merged = Kubeconfig::default();
    for file in files {
        merged =
            Kubeconfig::read_from(file).and_then(|next| merged.merge(next)).map_err(|error| {
                let cause = match error {
                    KubeconfigError::ReadConfig(cause, _) => cause.to_string(),
                    // The lines after the first quote the file, which holds secrets.
                    other => other.to_string().lines().next().unwrap_or_default().to_owned(),
                };
                let file = file.display();
                anyhow!(
                    "cannot read kubeconfig {file}: {cause}; name a valid one with --kubeconfig"
                )
            })?;
    }
    let options = KubeConfigOptions { context, ..KubeConfigOptions::default() };
    Config::from_custom_kubeconfig(merged, &options).await.map_err(|error| match error {
        KubeconfigError::CurrentContextNotSet => {
            anyhow!("the kubeconfig has no current context; run `kubectl config use-context NAME`")
        }
        KubeconfigError::LoadContext(name) => {
            anyhow!("the kubeconfig has no context {name:?}; see `kubectl config get-contexts`")
        }
        other => anyhow!("cannot use the kubeconfig: {other}; see `kubectl config view`"),
    })
}

fn in_cluster() -> anyhow::Result<Config> {
    Config::incluster().map_err(|error| {
        anyhow!("found no pod ServiceAccount ({error}); outside a pod, pass --kubeconfig FILE")
    })
}

/// A namespace becomes part of a URL, so only a real name may pass.
pub(super) fn namespace(text: &str) -> Result<String, &'static str> {
    let allowed = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-';
    if (1..=63).contains(&text.len()) && text.chars().all(allowed) {
        Ok(text.to_owned())
    } else {
        Err("a namespace has 1 to 63 lower-case letters, digits and dashes")
    }
}
