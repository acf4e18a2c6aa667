//! etcd and kube-apiserver. They are slow to start, so tests take turns on a few.

use std::{ops::Deref, thread};

use parking_lot::{Condvar, Mutex};
use serde_json::{Value, json};

use super::{
    Api, Kind, Object,
    api::{in_parallel, path_of},
    chart, devices,
    pki::{self, Authority},
    process::{Folder, Port, Process},
    tools, wait_until,
};

/// The most control planes that one test program runs, however many cores the machine has.
const MOST_AT_ONCE: usize = 6;

const ADMIN_TOKEN: &str = "admin";
/// Signs in as the chart's ServiceAccount.
pub(super) const SERVER_TOKEN: &str = "server";

/// What is deleted between tests, besides custom resources. Webhooks go first, because their
/// server is gone, and namespaces last, because no controller empties them.
const WIPED: [Kind; 25] = [
    Kind::MUTATING_WEBHOOKS,
    Kind::VALIDATING_WEBHOOKS,
    Kind("batch/v1", "CronJob"),
    Kind::JOB,
    Kind("apps/v1", "Deployment"),
    Kind("apps/v1", "ReplicaSet"),
    Kind::STATEFUL_SET,
    Kind("apps/v1", "ControllerRevision"),
    Kind::POD,
    Kind::POD_TEMPLATE,
    Kind(devices::VERSION, "ResourceClaim"),
    Kind(devices::VERSION, "ResourceClaimTemplate"),
    Kind(devices::VERSION, "ResourceSlice"),
    Kind(devices::VERSION, "DeviceClass"),
    Kind("policy/v1", "PodDisruptionBudget"),
    Kind("v1", "PersistentVolumeClaim"),
    Kind("v1", "PersistentVolume"),
    Kind("v1", "ResourceQuota"),
    Kind("storage.k8s.io/v1", "StorageClass"),
    Kind::PRIORITY_CLASS,
    Kind::NODE,
    Kind::EVENT,
    Kind::LEASE,
    Kind::CRD,
    Kind::NAMESPACE,
];

pub struct ControlPlane {
    pub api_server: Process,
    _etcd: Process,
    /// Signs the API server's certificate, and those of the servers that it calls.
    pub authority: Authority,
    /// The path of the administrator's kubeconfig.
    pub kubeconfig: String,
    pub port: Port,
    _etcd_ports: [Port; 2],
    _folder: Folder,
}

impl ControlPlane {
    fn start() -> Self {
        let (folder, authority, port) = (Folder::new(), Authority::new(), Port::reserve());
        let etcd_ports = [Port::reserve(), Port::reserve()];
        let [clients, peers] = etcd_ports.each_ref().map(|port| format!("http://{port}"));

        let mut etcd = tools::command(tools::path("etcd"));
        etcd.args(["--data-dir", &folder.path("etcd"), "--logger=zap", "--log-level=warn"]);
        etcd.args(["--listen-client-urls", &clients, "--advertise-client-urls", &clients]);
        etcd.args(["--listen-peer-urls", &peers, "--initial-advertise-peer-urls", &peers]);
        etcd.arg(format!("--initial-cluster=default={peers}"));
        if cfg!(target_arch = "aarch64") {
            etcd.env("ETCD_UNSUPPORTED_ARCH", "arm64");
        }

        let tokens =
            format!("{ADMIN_TOKEN},admin,1,system:masters\n{SERVER_TOKEN},{},2\n", chart::ACCOUNT);
        let (identity, signer) = (authority.issue(), pki::key());
        let mut server = tools::command(tools::path("kube-apiserver"));
        for (flag, content) in [
            ("tls-cert-file", identity.certificate),
            ("tls-private-key-file", identity.key),
            ("service-account-key-file", signer.public_key_pem()),
            ("service-account-signing-key-file", signer.serialize_pem()),
            ("token-auth-file", tokens),
        ] {
            server.arg(format!("--{flag}={}", folder.write(flag, content)));
        }
        server.args([
            &format!("--etcd-servers={clients}"),
            &format!("--secure-port={}", port.number()),
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            "--endpoint-reconciler-type=none",
            // With any other range, a webhook's Service would be dialled off this machine.
            "--service-cluster-ip-range=127.77.0.0/24",
            "--service-account-issuer=https://127.0.0.1",
            "--authorization-mode=RBAC",
            "--allow-privileged",
            // Each of these needs a controller that isn't run.
            "--disable-admission-plugins=ServiceAccount,TaintNodesByCondition",
        ]);
        server.env("GOGC", "300");

        let kubeconfig = kubeconfig(&port, &authority, ADMIN_TOKEN);
        let plane = Self {
            _etcd: Process::start("etcd", etcd),
            api_server: Process::start("kube-apiserver", server),
            kubeconfig: folder.write("kubeconfig", kubeconfig),
            authority,
            port,
            _etcd_ports: etcd_ports,
            _folder: folder,
        };
        plane.wait_until_ready();
        chart::grant_rights(&plane.admin());
        plane
    }

    /// A new client with every right.
    pub fn admin(&self) -> Api {
        self.client(ADMIN_TOKEN)
    }

    pub fn client(&self, token: &str) -> Api {
        Api::new(&format!("https://{}", self.port), &self.authority.pem(), Some(token))
    }

    /// The text of a kubeconfig for the holder of a token.
    pub fn kubeconfig_for(&self, token: &str) -> String {
        kubeconfig(&self.port, &self.authority, token)
    }

    pub fn wait_until_ready(&self) {
        let api = self.admin();
        self.api_server.wait_until_ready(|| {
            api.answers("/readyz")
                && ["default", "kube-system"]
                    .iter()
                    .all(|name| api.answers(&format!("/api/v1/namespaces/{name}")))
        });
    }

    /// Nothing else is connected by now, so what is deleted stays deleted.
    fn wipe(&self) {
        let api = self.admin();
        for kind in WIPED {
            if kind == Kind::CRD {
                for crd in api.list(kind) {
                    let (group, version) =
                        (crd.text("/spec/group"), crd.text("/spec/versions/0/name"));
                    let kind = Kind(&format!("{group}/{version}"), crd.text("/spec/names/kind"));
                    // One that is already being deleted may be gone by now.
                    if !crd.is_terminating() {
                        remove_all(&api, kind);
                    }
                }
            }
            remove_all(&api, kind);
        }
    }
}

pub fn kubeconfig(port: &Port, authority: &Authority, token: &str) -> String {
    let cluster = json!({
        "server": format!("https://{port}"),
        "certificate-authority-data": k8s_openapi::ByteString(authority.pem().into()),
    });
    let config = json!({
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{ "name": "test", "cluster": cluster }],
        "users": [{ "name": "test", "user": { "token": token } }],
        "contexts": [{ "name": "test", "context": { "cluster": "test", "user": "test" } }],
        "current-context": "test",
    });
    config.to_string()
}

fn remove_all(api: &Api, kind: Kind) {
    wait_until(&format!("every {} of the last test to go", kind.1), || {
        let mut left = api.list(kind);
        left.retain(|object| !is_built_in(kind, object));
        in_parallel(&left, |object| remove(api, kind, object));
        left.is_empty()
    });
}

/// Refusals are ignored: the caller looks again.
fn remove(api: &Api, kind: Kind, object: &Object) {
    let path = path_of(object);
    // The API server itself takes a definition's finalizer off.
    if kind != Kind::CRD && !object.items("/metadata/finalizers").is_empty() {
        api.send("PATCH", &path, &json!({ "metadata": { "finalizers": null } })).ok();
    }
    let now = json!({ "gracePeriodSeconds": 0, "propagationPolicy": "Background" });
    api.send("DELETE", &path, &now).ok();
    if kind == Kind::NAMESPACE {
        let emptied =
            json!({ "metadata": { "name": object.name() }, "spec": { "finalizers": [] } });
        api.send("PUT", &format!("{path}/finalize"), &emptied).ok();
    }
}

fn is_built_in(kind: Kind, object: &Object) -> bool {
    let name = object.name();
    match kind.1 {
        "Namespace" => name == "default" || name.starts_with("kube-"),
        "PriorityClass" => name.starts_with("system-"),
        "Lease" => name.starts_with("apiserver-"),
        _ => false,
    }
}

struct Pool {
    idle: Vec<ControlPlane>,
    lent: usize,
}

static POOL: Mutex<Pool> = Mutex::new(Pool { idle: Vec::new(), lent: 0 });
static RETURNED: Condvar = Condvar::new();

/// Sole use of an empty control plane, which goes back to the pool on drop unless the test failed.
pub struct Loan {
    plane: Option<ControlPlane>,
    pub reusable: bool,
}

impl Loan {
    pub fn take() -> Self {
        let mut pool = POOL.lock();
        RETURNED.wait_while(&mut pool, |pool| pool.lent == MOST_AT_ONCE);
        pool.lent += 1;
        let mut loan = Self { plane: pool.idle.pop(), reusable: true };
        drop(pool);
        match &loan.plane {
            Some(plane) => plane.wipe(),
            None => loan.plane = Some(ControlPlane::start()),
        }
        loan
    }
}

impl Deref for Loan {
    type Target = ControlPlane;

    fn deref(&self) -> &ControlPlane {
        self.plane.as_ref().expect("held until drop")
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        let reusable = self.reusable && !thread::panicking();
        let plane = self.plane.take().filter(|plane| reusable && plane.admin().answers("/readyz"));
        let mut pool = POOL.lock();
        pool.idle.extend(plane);
        pool.lent -= 1;
        RETURNED.notify_one();
    }
}
